import msgspec
import pytest

from haulout.api import names
from haulout.api.external import openshift
from haulout.api.external.core import Lease, Node
from haulout.api.external.medik8s import NodeHealthCheck
from haulout.api.pool import HostPool
from haulout.plan.core.actions import Create, Delete, Patch
from haulout.plan.core.snapshot import LOADING
from haulout.relay.plan import CONTROL_PLANE_SIGNAL, ClusterName, plan_relay
from tests.support.snapshots import snapshot_of
from tests.unit.peers.support import (
    ABSENT,
    DENIED,
    NEW,
    NOW,
    OLD,
    condition,
    health_check,
    history,
    hosted_cluster,
    hypershift,
    later,
    lease,
    machines,
    manifest,
    node,
    node_pool,
    signal,
    stamp,
    versions,
)

HEARTBEAT = lease(openshift.RELAY_LEASE, later(-10))
TAG = "registry.example/release:{}"
PROGRESSING = [condition("Progressing", "True")]
NEW_VERSION = condition("UpdatingVersion", "True")


def relay(above, below=(HEARTBEAT,), *, inputs=(), reached=NOW):
    management, tenant = snapshot_of(*above, inputs=inputs), snapshot_of(*below, inputs=inputs)
    return plan_relay(ClusterName("clusters", "blue"), management, tenant, reached, NOW)


def signals(*above, inputs=()):
    return {write.object.name: write.object.spec for write in relay(above, inputs=inputs).tenant}


def relayed(*above):
    """The signals that a tenant holds once the relay has caught up."""
    created = [write.object for write in relay(above).tenant]
    return [{"apiVersion": obj.API_VERSION, "kind": obj.KIND, **msgspec.to_builtins(obj)} for obj in created]


def control_plane(release=OLD, **status):
    status = {"versionStatus": versions("Completed"), "version": "9.9.9", **status}
    return hypershift("HostedControlPlane", "blue", {"releaseImage": release}, status, "clusters-blue")


def in_place(target):
    versions = {"nodePoolCurrentConfigVersion": "a", "nodePoolTargetConfigVersion": target}
    annotations = {f"hypershift.openshift.io/{key}": value for key, value in versions.items() if value}
    return machines("MachineSet", annotations=annotations)


CONTROL_PLANES = {
    "at rest": ([hosted_cluster(), control_plane()], "Inactive"),
    "installing": (
        [
            hosted_cluster(
                version=versions("Partial"), controlPlaneVersion=history("Partial"), conditions=PROGRESSING
            )
        ],
        "Inactive",
    ),
    "requested": ([hosted_cluster(NEW)], "Active"),
    "requested but blocked": (
        [hosted_cluster(NEW, conditions=[condition("Progressing", "False", "Blocked")])],
        "Inactive",
    ),
    "requested for next week": ([hosted_cluster(NEW, {"pausedUntil": stamp(later(604800))})], "Inactive"),
    "requested and paused": ([hosted_cluster(NEW, {"pausedUntil": "true"}), control_plane(NEW)], "Inactive"),
    "requested, and the pause is over": ([hosted_cluster(NEW, {"pausedUntil": stamp(NOW)})], "Active"),
    "paused halfway": (
        [hosted_cluster(spec={"pausedUntil": "true"}, version=versions("Partial", "Completed"))],
        "Active",
    ),
    "requested for the control plane": (
        [hosted_cluster(spec={"controlPlaneRelease": {"image": NEW}})],
        "Active",
    ),
    "the same digest in a mirror": ([hosted_cluster(OLD.replace("registry", "mirror"))], "Inactive"),
    "the running version by tag": ([hosted_cluster(TAG.format("4.20.0-x86_64"))], "Inactive"),
    "another version by tag": ([hosted_cluster(TAG.format("4.20.1-multi"))], "Active"),
    "one tag after another": (
        [hosted_cluster(TAG.format("b"), version=versions("Completed", image=TAG.format("a")))],
        "Active",
    ),
    "a tag that says nothing": ([hosted_cluster(TAG.format("stable"))], "Inactive"),
    "the same, progressing": ([hosted_cluster(TAG.format("stable"), conditions=PROGRESSING)], "Active"),
    "management side": ([hosted_cluster(controlPlaneVersion=history("Partial", "Completed"))], "Active"),
    "version operator, no longer progressing": (
        [
            hosted_cluster(
                version=versions("Partial", "Completed"), conditions=[condition("Progressing", "False")]
            )
        ],
        "Active",
    ),
    "superseded attempt": (
        [hosted_cluster(version=versions("Completed", "Partial", "Completed"))],
        "Inactive",
    ),
    "only the control plane knows yet": (
        [hosted_cluster(), control_plane(versionStatus=versions("Partial", "Completed"))],
        "Active",
    ),
    "stale history": (
        [hosted_cluster(conditions=[condition("ClusterVersionProgressing", "Unknown")])],
        "Unknown",
    ),
    "no such cluster": ([], "Unknown"),
}


@pytest.mark.parametrize(("objects", "state"), CONTROL_PLANES.values(), ids=CONTROL_PLANES)
def test_the_control_planes_signal(objects, state):
    spec = signals(*objects)[CONTROL_PLANE_SIGNAL]
    assert (spec.state, spec.heartbeat_lease) == (state, openshift.RELAY_LEASE)


def test_the_relay_looks_again_when_a_pause_ends():
    assert later(60) in relay([hosted_cluster(NEW, {"pausedUntil": stamp(later(60))})]).deadlines


def test_the_signal_names_the_furthest_stage():
    tenant = [HEARTBEAT, *relayed(hosted_cluster(NEW))]
    [write] = relay([hosted_cluster(NEW, controlPlaneVersion=history("Partial", "Completed"))], tenant).tenant
    assert write.patch["metadata"]["annotations"] == {
        "haulout.dev/stage": "the control plane is moving to 4.20.1"
    }


OUTDATED = {"replicas": 4, "upToDateReplicas": 1}
NODE_POOLS = {
    "at rest": (
        [node_pool(), machines("MachineDeployment", {"replicas": 3, "upToDateReplicas": 3})],
        "Inactive",
    ),
    "version": ([node_pool("workers", NEW_VERSION)], "Active"),
    "config": ([node_pool("workers", condition("UpdatingConfig", "True"))], "Active"),
    "template": ([node_pool("workers", condition("UpdatingPlatformMachineTemplate", "True"))], "Active"),
    "first creation": ([node_pool("workers", NEW_VERSION, version="")], "Inactive"),
    "paused": ([node_pool("workers", NEW_VERSION, pausedUntil="true")], "Inactive"),
    "paused for now": ([node_pool("workers", NEW_VERSION, pausedUntil=stamp(later(5)))], "Inactive"),
    "pause over": ([node_pool("workers", NEW_VERSION, pausedUntil=stamp(NOW))], "Active"),
    "not paused": ([node_pool("workers", NEW_VERSION, pausedUntil="false")], "Active"),
    "degraded": (
        [node_pool("workers", condition("UpdatingConfig", "False", "InplaceUpgradeFailed"))],
        "Active",
    ),
    "silent replacement": ([node_pool(), machines("MachineDeployment", OUTDATED)], "Active"),
    "another pool's": ([node_pool(), machines("MachineDeployment", OUTDATED, name="infra")], "Inactive"),
    "scaling up": (
        [
            node_pool(),
            machines("MachineDeployment", OUTDATED | {"conditions": [condition("RollingOut", "False")]}),
        ],
        "Inactive",
    ),
    "silent update in place": ([node_pool(), in_place("b")], "Active"),
    "updated in place": ([node_pool(), in_place("a")], "Inactive"),
    "a deployment's machine set": ([node_pool(), in_place(None)], "Inactive"),
}


@pytest.mark.parametrize(("objects", "state"), NODE_POOLS.values(), ids=NODE_POOLS)
def test_a_node_pools_signal(objects, state):
    found = signals(hosted_cluster(), *objects, node_pool("theirs", NEW_VERSION, clusterName="green"))
    assert {name: spec.state for name, spec in found.items()} == {
        CONTROL_PLANE_SIGNAL: "Inactive",
        "relay-nodepool-workers": state,
    }
    assert found["relay-nodepool-workers"].node_selector.match_labels == {
        openshift.NODE_POOL_LABEL: "workers"
    }


def test_older_cluster_api_is_read_where_the_newer_is_not_served():
    older = machines("MachineDeployment", {"replicas": 3, "updatedReplicas": 2}, "v1beta1")
    found = signals(hosted_cluster(), node_pool(), older, inputs={openshift.MachineDeployment: ABSENT})
    assert found["relay-nodepool-workers"].state == "Active"


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (openshift.HostedControlPlane, CONTROL_PLANE_SIGNAL),
        (openshift.MachineDeployment, "relay-nodepool-workers"),
        (openshift.MachineSet, "relay-nodepool-workers"),
    ],
)
def test_a_missing_kind_is_fine_and_an_unreadable_one_is_unknown(kind, name):
    objects = hosted_cluster(), node_pool()
    assert signals(*objects, inputs={kind: ABSENT})[name].state == "Inactive"
    assert signals(*objects, inputs={kind: DENIED})[name].state == "Unknown"
    assert signals(*objects, inputs={kind: LOADING}) == {}


def kinds_written(plan):
    return [(type(write), write.object.KIND) for write in plan.tenant]


def test_the_heartbeat_vouches_only_for_current_signals_and_a_fresh_answer():
    tenant = [HEARTBEAT, *relayed(hosted_cluster())]
    assert kinds_written(relay([hosted_cluster()], tenant)) == [(Patch, "Lease")]
    assert kinds_written(relay([hosted_cluster(NEW)], tenant)) == [(Patch, "UpgradeSignal")]
    for reached in (None, later(-10)):
        assert relay([hosted_cluster()], tenant, reached=reached).tenant == []


def test_the_first_heartbeat_comes_before_the_first_signal():
    assert kinds_written(relay([hosted_cluster()], [])) == [(Create, "Lease")]


@pytest.mark.parametrize("kind", [openshift.HostedCluster, openshift.NodePool])
def test_a_blind_relay_stops_its_heartbeat_and_then_says_why(kind):
    above = [hosted_cluster(), node_pool()]
    assert relay(above, [HEARTBEAT, *relayed(*above)], inputs={kind: DENIED}).tenant == []
    [write] = relay(above, [], inputs={kind: DENIED}).tenant
    assert (write.object.spec.state, "forbidden" in write.object.spec.reason) == ("Unknown", True)


def test_only_the_signal_of_a_deleted_node_pool_is_removed():
    tenant = [HEARTBEAT, *relayed(hosted_cluster(), node_pool()), signal("by-a-script")]
    [write] = relay([hosted_cluster()], tenant).tenant
    assert (type(write), write.object.name) == (Delete, "relay-nodepool-workers")


def host_pool(ready, name="web", generation=1, **metadata):
    said = [
        condition("UpgradeReady", ready, "UnhealthyNodes", message="n1 is down") | {"observedGeneration": 1}
    ]
    spec, status = {"nodeSelector": {}, "external": {}}, {"conditions": said if ready else []}
    return manifest(names.API_VERSION, "HostPool", name, spec, status, generation=generation, **metadata)


def sick(seconds, pool="workers"):
    return node("n1", {"pool": pool}, "Unknown", later(-seconds))


LISTED = {"unhealthyNodes": [{"name": "n1"}]}
TENANTS = {
    "empty": ([], None),
    "ready pool": ([host_pool("True")], None),
    "sick pool": ([host_pool("False")], "HostPool web: UnhealthyNodes: n1 is down"),
    "silent pool": ([host_pool(None)], "has not yet reported"),
    "edited pool": ([host_pool("True", generation=2)], "has not yet reported"),
    "unhealthy node": ([health_check(), sick(300)], "n1: It is unhealthy"),
    "suspect node": ([health_check(), sick(299)], None),
    "unselected node": ([health_check(), sick(300, "infra")], None),
    "unhealthy while paused": ([health_check(pauseRequests=["x"]), sick(300)], "n1: It is unhealthy"),
    "listed": ([health_check(status=LISTED), sick(1)], "n1: It is unhealthy"),
    "listed before a pause": ([health_check(status=LISTED, pauseRequests=["x"]), sick(1)], None),
    "listed, and since deleted": ([health_check(status=LISTED)], None),
    "listed, and no longer selected": ([health_check(status=LISTED), sick(300, "infra")], None),
    "being remediated": (
        [health_check(status={"unhealthyNodes": [{"name": "n1", "remediations": [{"started": "x"}]}]})],
        "n1: It is being remediated",
    ),
}


@pytest.mark.parametrize(("objects", "blocker"), TENANTS.values(), ids=TENANTS)
def test_upgrade_ready_goes_on_the_cluster_and_its_node_pools(objects, blocker):
    writes = relay(
        [hosted_cluster(), node_pool(), node_pool("theirs", clusterName="green")], objects
    ).management
    assert [write.object.name for write in writes] == ["workers", "blue"]
    for metadata in (write.patch["metadata"] for write in writes):
        assert metadata["labels"][openshift.UPGRADE_READY_LABEL] == ("false" if blocker else "true")
        said = metadata["annotations"][openshift.BLOCKERS_ANNOTATION]
        assert blocker in said if blocker else said is None


def test_it_wakes_when_a_node_turns_unhealthy_or_a_pause_ends():
    plan = relay([hosted_cluster(), node_pool(pausedUntil=stamp(later(5)))], [health_check(), sick(100)])
    assert sorted(plan.deadlines) == [later(5), later(200)]


@pytest.mark.parametrize("kind", [HostPool, NodeHealthCheck, Node])
def test_an_unreadable_tenant_is_not_ready(kind):
    [write] = relay([hosted_cluster()], [health_check()], inputs={kind: DENIED, Lease: DENIED}).management
    assert write.patch["metadata"]["labels"][openshift.UPGRADE_READY_LABEL] == "false"
    assert relay([hosted_cluster()], [health_check()], inputs={kind: LOADING}).management == []


def test_pending_rollouts_are_named_and_then_nothing_more_is_written():
    pending = {names.PENDING_LABEL: "true"}
    pools = [
        host_pool("True", "b", labels=pending),
        host_pool("True", "a", labels=pending),
        host_pool("True"),
    ]
    cluster = hosted_cluster()
    metadata = relay([cluster], pools).management[0].patch["metadata"]
    assert metadata["labels"][names.PENDING_LABEL] == "true"
    assert metadata["annotations"][openshift.PENDING_POOLS_ANNOTATION] == "a,b"
    cluster["metadata"] |= {
        "labels": metadata["labels"],
        "annotations": {openshift.PENDING_POOLS_ANNOTATION: "a,b"},
    }
    assert relay([cluster], pools).management == []
    assert relay([cluster], []).management[0].patch["metadata"]["labels"][names.PENDING_LABEL] is None
