import pytest

from haulout.api.external.access import Role
from haulout.api.pool import HostPool
from haulout.integrations.pull_secrets import allow_pull_secrets
from tests.support.memory_api import MemoryApi
from tests.support.snapshots import perform, snapshot_of
from tests.unit.peers.support import DENIED, NAMESPACE, manifest

MALFORMED = manifest(HostPool.API_VERSION, "HostPool", "broken", {}, resourceVersion="1")


def pool(name, secret=None):
    bootc = {"image": "os", "pullSecretRef": secret and {"name": secret}}
    return manifest(HostPool.API_VERSION, "HostPool", name, {"nodeSelector": {}, "bootc": bootc})


def rules(*names):
    return [{"verbs": ["get"], "apiGroups": [""], "resources": ["secrets"], "resourceNames": list(names)}]


def role(present):
    return manifest(Role.API_VERSION, "Role", "haulout-pull-secrets", namespace=NAMESPACE) | {
        "rules": present
    }


@pytest.mark.parametrize(
    ("pools", "before", "after"),
    [
        ([pool("a")], None, None),
        ([pool("a", "y"), pool("b", "x"), pool("c", "x")], None, rules("x", "y")),
        ([pool("a", "x")], rules("x", "y"), rules("x")),
        ([pool("a")], rules("x"), None),
        ([pool("a")], rules(), None),
        ([pool("a", "x"), MALFORMED], rules("y"), rules("x", "y")),
    ],
)
def test_agents_may_read_exactly_the_secrets_that_pools_name(pools, before, after):
    api = MemoryApi()
    api.put(role(before))
    if write := allow_pull_secrets(snapshot_of(*api.all("Role"), *pools)):
        perform(api, write)
    assert api.all("Role")[0].get("rules") == after
    assert allow_pull_secrets(snapshot_of(*api.all("Role"), *pools)) is None


def test_nothing_is_taken_away_while_pools_cannot_be_read():
    assert allow_pull_secrets(snapshot_of(role(rules("x")), inputs={HostPool: DENIED})) is None
