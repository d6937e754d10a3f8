import msgspec
import pytest

from haulout.api.external.core import Lease, Node
from haulout.api.external.openshift import ClusterVersion, MachineConfigPool
from haulout.api.policy import UpgradeSignal
from haulout.plan.core.snapshot import LOADING, Input
from haulout.plan.model.upgrades import machine_config_upgrade, read_upgrades
from tests.support.snapshots import snapshot_of
from tests.unit.peers.support import (
    ABSENT,
    DENIED,
    NOW,
    cluster_version,
    condition,
    later,
    lease,
    manifest,
    node,
    signal,
)

KINDS = (UpgradeSignal, ClusterVersion, MachineConfigPool)
WORKERS = {"matchLabels": {"pool": "workers"}}


def states(*objects, inputs=()):
    upgrades = read_upgrades(snapshot_of(*objects, inputs=inputs), NOW)
    return {upgrade.source: "Unknown" if upgrade.unknown else "Active" for upgrade in upgrades.active}


def config_pool(wanted="a", updated=3, updating="False", **spec):
    spec = {"nodeSelector": WORKERS, "configuration": {"name": wanted}, **spec}
    status = {
        "configuration": {"name": "a"},
        "machineCount": 3,
        "updatedMachineCount": updated,
        "conditions": [condition("Updating", updating)],
    }
    return manifest(MachineConfigPool.API_VERSION, MachineConfigPool.KIND, "worker", spec, status)


CASES = {
    "active signal": ([signal("s")], "Active"),
    "inactive signal": ([signal("s", "Inactive")], None),
    "unknown signal": ([signal("s", "Unknown")], "Unknown"),
    "live heartbeat": ([signal("s", "Inactive", heartbeatLease="h"), lease("h", later(-29))], None),
    "expired heartbeat": ([signal("s", "Inactive", heartbeatLease="h"), lease("h", later(-30))], "Unknown"),
    "active but dead": ([signal("s", heartbeatLease="h"), lease("h", later(-99))], "Unknown"),
    "missing heartbeat": ([signal("s", "Inactive", heartbeatLease="h"), lease("other")], "Unknown"),
    "install not begun": ([cluster_version()], None),
    "installing": ([cluster_version("Partial", conditions=[condition("Progressing", "True")])], None),
    "upgrading": ([cluster_version("Partial", "Completed")], "Active"),
    "superseded attempt": ([cluster_version("Completed", "Partial", "Completed")], None),
    "new settings": ([cluster_version("Completed", conditions=[condition("Progressing", "True")])], None),
    "refused request": ([cluster_version("Completed", desiredUpdate={"version": "5.0.0"})], None),
    "unseen request": (
        [cluster_version("Completed", generation=2, desiredUpdate={"version": "5.0.0"})],
        "Unknown",
    ),
    "unseen other edit": ([cluster_version("Completed", generation=2)], None),
    "new machine config": ([config_pool("b")], "Active"),
    "paused machine config": ([config_pool("b", updated=0, paused=True)], None),
    "machines catching up": ([config_pool(updated=2, updating="True")], "Active"),
    "a dead node does not excuse itself": ([config_pool(updating="True")], None),
}


@pytest.mark.parametrize(("objects", "state"), CASES.values(), ids=CASES)
def test_what_counts_as_an_upgrade(objects, state):
    source = f"{objects[0]['kind']}/{objects[0]['metadata']['name']}"
    assert states(*objects) == ({source: state} if state else {})


@pytest.mark.parametrize("kind", KINDS)
def test_an_input_is_absent_unknown_or_loading(kind):
    assert states(inputs={kind: ABSENT}) == {}
    assert states(inputs={kind: DENIED}) == {kind.KIND: "Unknown"}
    assert states(inputs={kind: Input(malformed={"x": "odd"})}) == {f"{kind.KIND}/x": "Unknown"}
    assert read_upgrades(snapshot_of(inputs={kind: LOADING}), NOW).loading


def test_a_heartbeat_is_awaited_and_wakes_at_its_expiry():
    objects = signal("s", "Inactive", heartbeatLease="h"), lease("h", later(-10))
    assert read_upgrades(snapshot_of(*objects), NOW).wake == later(20)
    assert read_upgrades(snapshot_of(*objects, inputs={Lease: LOADING}), NOW).loading
    assert states(*objects, inputs={Lease: DENIED}) == {"UpgradeSignal/s": "Unknown"}


def test_a_heartbeat_name_cannot_change_the_query():
    snapshot = snapshot_of(signal("s", "Inactive", heartbeatLease="a,metadata.name!=b"))
    assert read_upgrades(snapshot, NOW).active[0].unknown
    assert not any(query.kind is Lease for query in snapshot.asked)


@pytest.mark.parametrize(
    ("selector", "covered"),
    [({}, [True, True]), (WORKERS, [True, False]), ({"matchLabels": {"no key": "x"}}, [True, True])],
)
def test_a_signal_covers_its_nodes_or_all_if_that_is_in_doubt(selector, covered):
    [upgrade] = read_upgrades(snapshot_of(signal("s", nodeSelector=selector)), NOW).active
    nodes = [msgspec.convert(node("n", {"pool": pool}), Node) for pool in ("workers", "infra")]
    assert [upgrade.covers(each) for each in nodes] == covered


@pytest.mark.parametrize(
    ("annotations", "updating"),
    [
        ({}, False),
        ({"currentConfig": "a", "desiredConfig": "a", "state": "Done"}, False),
        ({"currentConfig": "a", "desiredConfig": ""}, False),
        ({"currentConfig": "a", "desiredConfig": "b"}, True),
        ({"state": "Working"}, True),
        ({"desiredDrain": "uncordon-a", "lastAppliedDrain": "drain-a"}, True),
        ({"desiredDrain": "uncordon-a", "lastAppliedDrain": "uncordon-a"}, False),
    ],
)
def test_a_node_in_mid_update_covers_only_itself(annotations, updating):
    one, other = (msgspec.convert(node(name, **annotations), Node) for name in "ab")
    upgrade = machine_config_upgrade(one)
    assert bool(upgrade and upgrade.covers(one)) == updating
    assert not (upgrade and upgrade.covers(other))
