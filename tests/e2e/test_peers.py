"""The controller and the relay as processes, each with only its own roles, on real API servers.

HyperShift, NodeHealthCheck and bootc-operator do not run: the tests write what they would.
The real operators run in tests/peers.
"""

import signal as signals
from datetime import UTC, datetime, timedelta

import pytest

from haulout.api import names
from haulout.api.external import openshift
from haulout.api.external.bootc_operator import THRESHOLD_ANNOTATION
from haulout.api.external.core import micro_time
from haulout.integrations.nhc import PAUSE_ANNOTATION, PAUSE_REQUEST
from haulout.manifests import rbac
from haulout.relay.plan import CONTROL_PLANE_SIGNAL
from haulout.sandbox.registry import registry
from tests.support.hosting import BLUE, WORKERS, management_cluster, put, relay_command
from tests.support.waiting import eventually
from tests.unit.peers.support import (
    NAMESPACE,
    NEW,
    bootc_pool,
    cluster_version,
    condition,
    foreign_crds,
    health_check,
    hosted_cluster,
    machines,
    versions,
)

OURS = f"/apis/{names.API_VERSION}"
CHECK = "/apis/remediation.medik8s.io/v1alpha1/nodehealthchecks/workers"
HEARTBEAT = f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases/{openshift.RELAY_LEASE}"


@pytest.fixture
def start(cluster):
    processes = []

    def start(*words):
        processes.append(cluster.supervisor.start_haulout(f"peers-{words[0]}", *words))
        return processes[-1]

    cluster.apply(*rbac.manifests(NAMESPACE), *rbac.relay_in_tenant(NAMESPACE))
    yield start
    for process in processes:
        process.check()
        if process.running:
            process.stop()
        print(process.log.read_text())


def get(plane, path):
    reply = plane.http.get(path)
    assert reply.is_success, reply.text
    return reply.json()


def pause_requests(cluster):
    return get(cluster, CHECK)["spec"].get("pauseRequests", [])


def test_a_hosted_upgrade_pauses_health_checks_and_a_sick_tenant_is_labelled(cluster, kubelet, start):
    tenant = cluster
    tenant.install(foreign_crds("nodehealthchecks"))
    kubelet.add_node("node-1", {"pool": "workers", openshift.NODE_POOL_LABEL: "workers"})
    symptoms = [{"type": "KernelDeadlock", "status": "True", "duration": "1s"}]
    tenant.apply(health_check(pauseRequests=["theirs"], unhealthyConditions=symptoms))

    def tenant_shows(states, paused):
        found = get(tenant, f"{OURS}/upgradesignals")["items"]
        assert [each["spec"]["state"] for each in found] == states
        assert pause_requests(tenant) == (["theirs", PAUSE_REQUEST] if paused else ["theirs"])
        return True

    with management_cluster() as management:
        start("controller", "--kubeconfig", tenant.kubeconfig_for(rbac.CONTROLLER), "--nhc-settle-seconds=1")
        relay = start(*relay_command(management, tenant))

        def labelled(value):
            labels = [get(management, path)["metadata"].get("labels", {}) for path in (BLUE, WORKERS)]
            return [each.get(openshift.UPGRADE_READY_LABEL) for each in labels] == [value, value]

        eventually(lambda: tenant_shows(["Inactive", "Inactive"], paused=False) and labelled("true"))

        # A stage of which the tenant itself shows nothing.
        put(management, BLUE, hosted_cluster(NEW))
        eventually(lambda: tenant_shows(["Active", "Inactive"], paused=True))
        put(management, BLUE, hosted_cluster(NEW, version=versions("Completed", "Completed", image=NEW)))
        eventually(lambda: tenant_shows(["Inactive", "Inactive"], paused=False))

        # An older Cluster API arrives late, and replaces machines while the NodePool says nothing.
        management.install(foreign_crds("machinedeployments"))
        deployment = "/apis/cluster.x-k8s.io/v1beta1/namespaces/clusters-blue/machinedeployments/workers"
        put(
            management,
            deployment,
            machines("MachineDeployment", {"replicas": 2, "updatedReplicas": 1}, "v1beta1"),
        )
        eventually(lambda: tenant_shows(["Inactive", "Active"], paused=True))
        management.request("DELETE", deployment)
        eventually(lambda: tenant_shows(["Inactive", "Inactive"], paused=False))

        node = get(tenant, "/api/v1/nodes/node-1")
        deadlock = condition("KernelDeadlock", "True", since=datetime.now(UTC))
        conditions = [*node["status"]["conditions"], deadlock]
        tenant.request("PATCH", "/api/v1/nodes/node-1/status", {"status": {"conditions": conditions}})
        eventually(lambda: labelled("false"))
        assert "node-1" in get(management, BLUE)["metadata"]["annotations"][openshift.BLOCKERS_ANNOTATION]

        # With the management cluster gone, nothing renews a heartbeat that is aged by hand.
        management.api_server.stop()
        eventually(lambda: "no heartbeat" in relay.log.read_text() and "cannot read" in relay.log.read_text())
        aged = micro_time(datetime.now(UTC) - timedelta(minutes=1))
        tenant.request("PATCH", HEARTBEAT, {"spec": {"renewTime": aged}})
        eventually(lambda: tenant_shows(["Unknown", "Inactive"], paused=True))
        assert (
            "management cluster"
            in get(tenant, f"{OURS}/upgradesignals/{CONTROL_PLANE_SIGNAL}")["spec"]["reason"]
        )
        assert get(tenant, HEARTBEAT)["spec"]["renewTime"] == aged
        assert relay.stop(signals.SIGTERM) == 0


def test_kinds_installed_later_are_read_and_a_stuck_upgrade_ends_its_pause(cluster, kubelet, start):
    kubelet.add_node("node-1", {"pool": "workers"})
    account = cluster.kubeconfig_for(rbac.CONTROLLER)
    start("controller", "--kubeconfig", account, "--nhc-max-pause-seconds=3")
    eventually(lambda: get(cluster, HEARTBEAT.replace(openshift.RELAY_LEASE, names.LEADER_LEASE)))
    cluster.install(foreign_crds("nodehealthchecks", "clusterversions"))
    cluster.apply(health_check())
    put(
        cluster,
        "/apis/config.openshift.io/v1/clusterversions/version",
        cluster_version("Partial", "Completed"),
    )

    def reasons():
        events = get(cluster, "/api/v1/events?fieldSelector=involvedObject.kind=NodeHealthCheck")["items"]
        return sorted(event["reason"] for event in events)

    eventually(lambda: reasons() == ["PauseExpired", "Paused"])
    assert pause_requests(cluster) == []
    assert "ClusterVersion/version" in get(cluster, CHECK)["metadata"]["annotations"][PAUSE_ANNOTATION]


def test_a_bootc_node_pool_from_creation_to_deletion(cluster, kubectl, haulout, start):
    theirs, ours = "/apis/node.bootc.dev/v1alpha1/bootcnodepools/workers", f"{OURS}/hostpools/workers"
    cluster.install(foreign_crds("bootcnodepools"))
    with registry(cluster.supervisor) as images:
        first, second = images.push("1"), images.push("2")
        start("controller", "--kubeconfig", cluster.kubeconfig_for(rbac.CONTROLLER), "--adopt-bootc-pools")
        cluster.apply(bootc_pool(f"{images.repository}:1", rollout={"maxUnavailable": "50%"}))
        kubectl("wait", "--for=condition=UpToDate", "bootcnodepool/workers", "--timeout=60s")
        status = get(cluster, theirs)["status"]
        assert (status["targetDigest"], status["nodeCount"], status["observedGeneration"]) == (first, 0, 1)

        cluster.request("PATCH", ours, {"spec": {"disruption": {"minReadySeconds": 7}}})
        edit = {"image": {"ref": f"{images.repository}:2"}, "rollout": None}
        cluster.request(
            "PATCH", theirs, {"spec": edit, "metadata": {"annotations": {THRESHOLD_ANNOTATION: "0"}}}
        )
        kubectl("wait", "--for=condition=UpToDate", "bootcnodepool/workers", "--timeout=60s")
        assert get(cluster, theirs)["status"]["targetDigest"] == second
        spec = get(cluster, ours)["spec"]
        assert (spec["disruption"]["maxUnavailable"], spec["disruption"]["minReadySeconds"]) == (1, 7)
        assert (spec["disruption"]["drain"]["timeoutSeconds"], spec["deletion"]["thresholdPercent"]) == (0, 0)

        haulout("pause", "workers")
        assert get(cluster, theirs)["spec"]["rollout"]["paused"]
        eventually(lambda: get(cluster, ours)["spec"]["rollout"]["paused"])

        uid = get(cluster, ours)["metadata"]["uid"]
        cluster.request("DELETE", ours)
        eventually(lambda: get(cluster, ours)["metadata"]["uid"] != uid)
        restored = "/api/v1/events?fieldSelector=reason=Restored"
        eventually(lambda: get(cluster, restored)["items"])

        kubectl("delete", "bootcnodepool/workers", "--timeout=60s")
        assert get(cluster, f"{OURS}/hostpools")["items"] == []
        images.take_away()


@pytest.mark.parametrize(
    ("name", "message"),
    [("blue", "is not NAMESPACE/NAME"), ("clusters/blue", "pass --management-kubeconfig")],
)
def test_the_relay_does_not_guess_its_management_cluster(cluster, haulout, name, message):
    haulout.environment.pop("KUBERNETES_SERVICE_HOST", None)
    done = haulout("relay", "--kubeconfig", cluster.kubeconfig, "--hosted-cluster", name, check=False)
    assert (done.returncode, message in done.stderr) == (1, True)
