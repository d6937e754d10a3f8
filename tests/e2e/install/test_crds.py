"""The CRDs, as the real API server enforces them."""

import copy
from datetime import UTC, datetime
from functools import reduce

import msgspec
import pytest

from haulout.api import limits
from haulout.api.gate import HealthGate
from haulout.api.host import ManagedHost
from haulout.api.maintenance import HostMaintenance
from haulout.api.policy import DrainRule, PlatformConfig, QuarantinedRelease, UpgradeSignal
from haulout.api.pool import HostPool
from haulout.api.release import path_problem
from haulout.api.selectors import Selector
from haulout.api.serials import migrated
from haulout.api.state import HostRevision
from haulout.manifests import validation as rules
from haulout.manifests.crds import KINDS, OWN_KINDS, USER_KINDS, schema_of
from tests.e2e.install.objects import TIME, manifest, path_of, pool

DIGEST = "sha256:" + "a" * 64
TEMPLATE = {"apiVersion": "x.example/v1", "kind": "FenceTemplate", "namespace": "n", "name": "t"}


def with_files(*files):
    return pool(bootc={"image": "os", "files": [{"path": "/etc/a", "content": "", **f} for f in files]})


def bottlerocket(version):
    return pool(bootc=None, bottlerocket={"version": version})


def sentinel(**fields):
    return pool(bootc=None, packages={"sentinel": fields})


def window(**fields):
    return pool(rollout={"windows": [{"start": "00:00", "end": "23:59", **fields}]})


def repair(action="Template", **fields):
    return pool(health={"repairs": [{"action": action, **fields}]})


def drain(**behavior):
    return manifest(DrainRule, {"drain": behavior})


def gate(**resource):
    check = {"apiVersion": "v1", "kind": "Node", "name": "a", "expression": "true"}
    return manifest(HealthGate, {"resource": check | resource})


def quarantine(**spec):
    return manifest(QuarantinedRelease, spec)


def maintenance(**spec):
    return manifest(HostMaintenance, {"nodeName": "node-7", "reason": "Replace a disk", **spec})


def expression(**fields):
    return {"matchExpressions": [{"key": "k", "operator": "In", "values": ["v"], **fields}]}


@pytest.fixture
def submit(shared_control_plane):
    """What the API server would store, or its refusal."""

    def dry_run(obj):
        options = {"dryRun": "All", "fieldValidation": "Strict"}
        return shared_control_plane.http.post(path_of(obj), json=obj, params=options)

    return dry_run


NODE_IS_FIXED = "nodeName cannot change; create another HostMaintenance"
REFUSED = [
    (pool("a" * 64), "a pool's name has at most 63 characters"),
    (pool(bootc=None), "set exactly one of bootc, bottlerocket, packages and external"),
    (pool(external={}), "set exactly one of bootc, bottlerocket, packages and external"),
    (maintenance(nodeName="Node 7"), "must be the name of a Node"),
    (maintenance(reason=" "), "must say what the node is needed for"),
    (pool(nodeSelector=None), "spec.nodeSelector: Required"),
    *[
        (pool(disruption={"maxUnavailable": share}), "must be a number of at least 1")
        for share in (0, -1, "0%", "101%", "5", "a%", "", "5%\n")
    ],
    (pool(rollout={"maxStaging": -1}), "must be a number of at least 0, or a percentage from 0% to 100%"),
    (pool(health={"maxUnhealthy": "1.5%"}), "a percentage from 0% to 100%"),
    (
        pool(disruption={"maxUnavailable": 0}),
        "must be a number of at least 1, or a percentage from 1% to 100%",
    ),
    (pool(disruption={"topologyKey": "a b"}), "must be a label key"),
    (with_files({"path": "/etcetera/a"}), "must be under /etc"),
    (with_files({"path": "/etc/a\nb"}), "must not contain a control character"),
    (with_files({"path": "/etc/../a"}), "must not have an empty, '.' or '..' component"),
    (with_files({"path": "/etc/" + "a" * 256}), "must not have a component of more than 255 bytes"),
    (with_files({}, {}), "two files have the same path"),
    (manifest(PlatformConfig, {"files": [{"path": "/etc/a", "content": ""}] * 2}), "the same path"),
    *[
        (with_files({"mode": mode}), "must be permission bits in octal, such as '0644'")
        for mode in ("0844", "4755", "rw-", "")
    ],
    (with_files({"mode": 420}), "must be of type string"),
    (with_files(*[{"path": f"/etc/{n}"} for n in range(limits.FILES + 1)]), f"at most {limits.FILES} items"),
    (with_files({"content": "a" * (limits.FILE_LENGTH + 1)}), "content: Too long"),
    (bottlerocket("1.20"), "must be a version such as 1.20.3, or latest"),
    *[
        (sentinel(**fields), "set exactly one of path and command")
        for fields in ({}, {"path": ""}, {"command": []}, {"path": "/a", "command": ["b"]})
    ],
    (sentinel(path="run/a"), "must be an absolute path"),
    (sentinel(path="/a\nb"), "must not contain a control character"),
    (sentinel(command=[""]), "must begin with a program"),
    (
        pool(bootc=None, packages={}, crashTolerance={"onTrip": "Rollback"}),
        "a packages pool has no rollback, so crashTolerance.onTrip must be Halt",
    ),
    (window(start="24:00"), "must be HH:MM, from 00:00 to 23:59"),
    (window(end="4:00"), "must be HH:MM"),
    (window(days=["Saturday"]), "supported values"),
    (pool(crashTolerance={"failureThreshold": 11}), "failureThreshold must not be above sampleSize"),
    (pool(crashTolerance={"sampleSize": 1}), "failureThreshold must not be above sampleSize"),
    (
        pool(bootc={"image": "os", "revertAfterSeconds": 1800}),
        "bootc.revertAfterSeconds must be below disruption.rebootTimeoutSeconds",
    ),
    *[
        (
            pool(bootc=None, external={}, health=health),
            "an external pool has no agent to reboot its nodes, so health.repairs needs a Template step",
        )
        for health in ({}, {"repairs": [{"action": "Reboot"}]})
    ],
    (repair(), "a Template step needs a templateRef"),
    (repair("Reboot", templateRef=TEMPLATE), "only a Template step has a templateRef"),
    (repair(templateRef=TEMPLATE | {"kind": "Fence"}), "must be a kind whose name ends in Template"),
    (repair(templateRef=TEMPLATE | {"kind": "Template"}), "must be a kind whose name ends in Template"),
    (repair(templateRef=TEMPLATE | {"apiVersion": "../v1"}), "must be GROUP/VERSION"),
    (pool(nodeSelector={"matchLabels": {"a b": "c"}}), "every key must be a label key"),
    (pool(nodeSelector={"matchLabels": {"a": "b c"}}), "every value must be a label value"),
    (pool(nodeSelector=expression(key="-")), "must be a label key"),
    (manifest(PlatformConfig, {"poolSelector": expression(values=["-"])}), "must be a label value"),
    (
        manifest(UpgradeSignal, {"state": "Active", "nodeSelector": expression(values=[])}),
        "In and NotIn need values; Exists and DoesNotExist take none",
    ),
    (
        manifest(
            DrainRule, {"drain": {"behavior": "Skip"}, "pods": [{"selector": expression(operator="Exists")}]}
        ),
        "Exists and DoesNotExist take none",
    ),
    (drain(behavior="Skip", order=1), "order is only for behavior Drain or Surge"),
    (drain(behavior="Drain", timeoutSeconds=1), "timeoutSeconds is only for behavior WaitCompleted"),
    (manifest(HealthGate, {}), "set exactly one of resource and prometheus"),
    (gate(selector={}), "set exactly one of name and selector"),
    (gate(kind="Secret"), "a gate never reads Secrets"),
    (gate(apiVersion="../v1"), "must be VERSION or GROUP/VERSION"),
    (gate(namespace="a/b"), "must be the name of a namespace"),
    (
        manifest(HealthGate, {"prometheus": {"url": "http://a:b@p.example", "query": "up"}}),
        "must be an http or https URL, with no login and no query",
    ),
    (quarantine(), "set exactly one of digest, version and revision"),
    (quarantine(digest=DIGEST, version="1.2.3"), "set exactly one of digest, version and revision"),
    (quarantine(digest=DIGEST[:19]), "must be a whole digest: sha256: and 64 lower-case hex digits"),
    *[
        (
            quarantine(version=version),
            "must be a version such as 1.20.3, without a leading v, or a kernel as `uname -r` prints it",
        )
        for version in ("v1.2.3", "linux-image-6.1.0-37-amd64")
    ],
    (quarantine(revision=""), "must be the name of a HostRevision"),
]
DRIVER_IS_FIXED = (
    "a pool cannot change between bootc, bottlerocket, packages and external; create another pool"
)


@pytest.mark.parametrize(("obj", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_a_bad_spec_is_refused_in_plain_words(submit, obj, message):
    reply = submit(obj)
    assert reply.status_code == 422
    assert message in reply.json()["message"]


def test_every_rule_has_a_case():
    published = {rule.message for group in (rules.SPEC | rules.LABEL_SYNTAX).values() for rule in group}
    assert published - {message for _, message in REFUSED} == {DRIVER_IS_FIXED, NODE_IS_FIXED}


@pytest.mark.parametrize(
    "obj",
    [
        pool("a" * 63),
        pool(bootc=None, external={}),
        bottlerocket("latest"),
        bottlerocket("1.20.3"),
        pool(disruption={"maxUnavailable": "100%"}, rollout={"maxStaging": "0%"}, health={"maxUnhealthy": 0}),
        pool(disruption={"rebootTimeoutSeconds": 1, "minReadySeconds": 0, "drain": {"timeoutSeconds": 0}}),
        pool(crashTolerance={"failureThreshold": 10}),
        with_files({"mode": "600"}, {"path": "/etc/.hidden/..d/é f"}),
        window(),
        repair(templateRef=TEMPLATE),
        drain(behavior="Drain", order=-5),
        drain(behavior="WaitCompleted", timeoutSeconds=1),
        pool(bootc=None, packages={}),
        sentinel(path="/run/a"),
        sentinel(command=["needs-reboot", ""]),
        quarantine(version="1.20.3"),
        quarantine(version="6.12.43+deb13-cloud-amd64"),
        quarantine(version="5.14.0-427.el9.x86_64"),
        quarantine(revision="workers-7-c9f2a"),
    ],
)
def test_a_good_spec_is_accepted_and_means_the_same_once_defaulted(submit, obj):
    reply = submit(obj)
    assert reply.status_code == 201, reply.text
    (kind,) = (kind for kind in KINDS if obj["kind"] == kind.KIND)
    assert msgspec.convert(reply.json(), kind).spec == msgspec.convert(obj, kind).spec


def test_the_largest_pool_fits_the_budget_for_rules(submit):
    terms = range(limits.SELECTOR_TERMS)
    obj = with_files(*[{"path": f"/etc/{'a' * 250}/{'b' * 250}{n}"} for n in range(limits.FILES)])
    obj["spec"]["nodeSelector"] = {
        "matchLabels": {f"{'k' * 60}{n}": "v" * 63 for n in terms},
        "matchExpressions": [{"key": "k", "operator": "In", "values": ["v" * 63] * 256} for _ in terms],
    }
    assert submit(obj).status_code == 201


def test_the_server_and_the_planner_agree_on_paths(submit):
    tails = ["a", "", "a/", "/a", ".", "..", "a/./b", "a/..", "...", "a b", "a\tb", "a\u200bb", "a\xa0b", "é"]
    for path in ["etc/a", "/etc", *(f"/etc/{tail}" for tail in [*tails, "a" * 255, "a" * 256])]:
        assert submit(with_files({"path": path})).is_success == (path_problem(path) is None), path


def test_the_server_and_the_planner_agree_on_labels(submit):
    for word in ["", "a", "a_b.C-1", "_a", "a-", "é", "a/b", "A/b", "a/b/c", "a.b/", "a" * 63, "a" * 64]:
        for selector in ({"matchLabels": {word: "v"}}, expression(key=word), expression(values=[word])):
            accepted = submit(pool(nodeSelector=selector)).is_success
            usable = len(word) < 64 and msgspec.convert(selector, Selector).problem() is None
            assert accepted == usable, selector


WELL_FORMED = {"path": "/etc/a", "start": "01:00", "end": "02:00", "digest": DIGEST, "operator": "In"}


def sample(schema, name=""):
    """A value with every field set."""
    if name in WELL_FORMED:
        return WELL_FORMED[name]
    match schema:
        case {"default": value} if schema.get("type") != "object":
            return value
        case {"enum": [first, *_]}:
            return first
        case {"format": "date-time"}:
            return TIME
        case {"type": "object"}:
            return {key: sample(value, key) for key, value in schema.get("properties", {}).items()}
        case {"type": "array"}:
            return [sample(schema["items"])]
        case {"type": "integer"}:
            return 1
    return "a"


def leaves(value, path=()):
    if not isinstance(value, dict | list):
        yield path, value
        return
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        yield from leaves(inner, (*path, key))


@pytest.mark.parametrize("kind", USER_KINDS)
def test_whatever_is_accepted_decodes(submit, kind):
    spec = sample(schema_of(kind)["properties"]["spec"])
    for exclusive in ("bottlerocket", "packages", "external", "version", "revision"):
        spec.pop(exclusive, None)
    spec.get("drain", {}).pop("timeoutSeconds", None)
    if kind is HealthGate:
        del spec["prometheus"], spec["resource"]["name"]
    if kind is HostPool:
        spec["health"]["repairs"] = [{"action": "Template", "timeoutSeconds": 1, "templateRef": TEMPLATE}]
    assert (reply := submit(manifest(kind, spec))).is_success, reply.text
    odd_times = ["2026-01-02T03:04:05,5Z", "2026-01-02T03:04:05+99:99", "0000-01-01T00:00:00Z", f"{TIME}T1"]
    for (*parents, key), usual in leaves(spec):
        odd = odd_times if usual == TIME else [1.0, 1e30, -1] if type(usual) is int else ["", None]
        for value in odd:
            changed = copy.deepcopy(spec)
            reduce(lambda outer, step: outer[step], parents, changed)[key] = value
            if (reply := submit(manifest(kind, changed))).is_success:
                msgspec.json.decode(reply.content, type=kind)


def walk(schema, path=""):
    yield path, schema
    for name, inner in schema.get("properties", {}).items():
        yield from walk(inner, f"{path}.{name}")
    for inner in filter(None, (schema.get("items"), schema.get("additionalProperties"))):
        yield from walk(inner, f"{path}[]")


@pytest.mark.parametrize("kind", KINDS)
def test_every_list_and_string_is_bounded(kind):
    for path, schema in walk(schema_of(kind)):
        if path.count(".") > 1 and (
            schema.get("type") in ("string", "array") or "additionalProperties" in schema
        ):
            assert schema.keys() & {"maxLength", "maxItems", "maxProperties", "enum"}, path


@pytest.mark.parametrize("kind", KINDS)
def test_nothing_that_haulout_writes_has_a_default_but_the_counts(kind):
    for path, schema in walk(schema_of(kind)):
        if kind in OWN_KINDS or (path.startswith(".status.") and not path.endswith("Count")):
            assert "default" not in schema, path


@pytest.mark.parametrize("kind", KINDS)
def test_every_bound_survives_being_read_as_a_float(kind):
    for path, schema in walk(schema_of(kind)):
        assert max(abs(schema.get(bound, 0)) for bound in ("minimum", "maximum")) < 2**53, path


@pytest.mark.parametrize("year", [1970, 2026, 9999])
def test_the_serial_after_a_migrated_one_can_be_stored(submit, year):
    serial = migrated(None, datetime(year, 1, 1, tzinfo=UTC)) + 1
    spec = {"pool": "p", "driver": "bootc", "nodeUID": "u", "servedAt": TIME, "servedSerial": serial}
    reply = submit(manifest(ManagedHost, spec))
    assert reply.status_code == 201, reply.text
    assert msgspec.json.decode(reply.content, type=ManagedHost).spec.served_serial == serial


def test_a_pool_shows_its_defaults(submit):
    spec = submit(pool()).json()["spec"]
    assert spec["disruption"]["drain"]["timeoutSeconds"] == 3600
    assert spec["rollout"]["platformChanges"] == "RequireApproval"
    assert "health" not in spec


def edit(cluster, obj, patch):
    headers = {"Content-Type": "application/merge-patch+json"}
    return cluster.http.patch(f"{path_of(obj)}/x", json=patch, headers=headers)


@pytest.mark.parametrize(
    ("old", "new"), [("bootc", "external"), ("bottlerocket", "bootc"), ("external", "bottlerocket")]
)
def test_a_pool_keeps_its_driver(cluster, old, new):
    drivers = {"bootc": {"image": "os"}, "bottlerocket": {"version": "latest"}, "external": {}}
    obj = pool(**{"bootc": None, old: drivers[old]})
    cluster.request("POST", path_of(obj), obj)
    assert DRIVER_IS_FIXED in edit(cluster, obj, {"spec": {old: None, new: drivers[new]}}).text
    assert edit(cluster, obj, {"spec": {"rollout": {"paused": True}}}).is_success


def test_a_request_for_maintenance_keeps_its_node(cluster):
    obj = maintenance()
    cluster.request("POST", path_of(obj), obj)
    assert NODE_IS_FIXED in edit(cluster, obj, {"spec": {"nodeName": "node-8"}}).text
    assert edit(cluster, obj, {"spec": {"expectedSeconds": 60}}).is_success


def test_a_revision_cannot_change(cluster):
    obj = manifest(HostRevision, sample(schema_of(HostRevision)["properties"]["spec"]))
    cluster.request("POST", path_of(obj), obj)
    assert "a revision cannot change" in edit(cluster, obj, {"spec": {"files": []}}).text
    assert edit(cluster, obj, {"metadata": {"labels": {"a": "b"}}}).is_success


def test_kubectl_lists_every_kind_by_category_with_its_columns(cluster, kubectl, tmp_path):
    attempt = {
        "id": "1",
        "cause": "Update",
        "step": "Draining",
        "startedAt": TIME,
        "since": TIME,
        "hostUID": "u",
    }
    spec = {"pool": "p", "driver": "bootc", "nodeUID": "u", "servedAt": TIME, "attempt": attempt}
    host = manifest(ManagedHost, spec)
    for obj in (host, pool()):
        cluster.request("POST", path_of(obj), obj)
    blockers = [{"reason": "BudgetExhausted", "message": "m"}]
    cluster.request("PATCH", f"{path_of(host)}/x/status", {"status": {"blockers": blockers}})
    listing = kubectl("get", "haulout", "--cache-dir", tmp_path).stdout
    rows = [line.split() for line in listing.splitlines() if "/x" in line]
    assert sorted(row[:-1] for row in rows) == [
        ["hostpool.haulout.dev/x", "0", "0", "0", "0"],
        ["managedhost.haulout.dev/x", "p", "Draining", "Update", "BudgetExhausted"],
    ]
