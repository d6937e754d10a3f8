"""The real NodeHealthCheck operator beside the real controller, relay and agents, on simulated hosts.

Where a test says that Haulout protects a node, it begins with the control: before Haulout has started, the
operator fences the same node in the same state.
"""

import signal as signals
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from haulout.api import names
from haulout.api.external import openshift
from haulout.api.external.core import micro_time
from haulout.integrations.nhc import PAUSE_ANNOTATION, PAUSE_REQUEST
from haulout.kube.interface import ApiError
from haulout.manifests import rbac
from haulout.sandbox.cluster import TAG, TIMING
from haulout.sandbox.hosts.machine import Power
from haulout.sandbox.processes import Supervisor
from tests.peers.node_health_check import Operator, find, version_of
from tests.support.hosting import BLUE, WORKERS, management_cluster, put, relay_command
from tests.support.waiting import eventually
from tests.unit.peers.support import NEW, condition, hosted_cluster, node_pool, signal, versions

pytestmark = pytest.mark.timeout(600)

NODE, OTHER = "node-01", "node-02"
SETTLE_SECONDS = 5
# The operator's own words.
PAUSED, LEASED, EXCLUDED = "because of pause requests", "lease is already taken", "Exclude from Remediation"


@pytest.fixture(scope="session", autouse=True)
def built(pytestconfig):
    binary, config = find()
    with pytestconfig.pluginmanager.getplugin("capturemanager").global_and_fixture_disabled():
        print(f"\nnode-healthcheck-operator {version_of(binary)}")
    return binary, config


@pytest.fixture
def lease_namespace():
    return None


@pytest.fixture
def nhc(built, cluster, sandbox, lease_namespace):
    sandbox.add_hosts("workers", 3)
    environment = {"LEASE_NAMESPACE": lease_namespace} if lease_namespace else {}
    with Supervisor() as supervisor:
        yield Operator(cluster, supervisor, *built, **environment)
        print(*next(supervisor.logs.iterdir()).read_text().splitlines()[-40:], sep="\n")
        supervisor.check()


@pytest.fixture
def leases(lease_namespace):
    return f"/apis/coordination.k8s.io/v1/namespaces/{lease_namespace or names.NODE_LEASE_NAMESPACE}/leases"


@pytest.fixture
def holders(cluster, leases):
    """By node, who holds its Lease."""
    return lambda: {
        lease["metadata"]["name"].removeprefix("node-"): lease["spec"]["holderIdentity"]
        for lease in cluster.request("GET", leases)["items"]
    }


@pytest.fixture
def management(cluster, sandbox):
    cluster.apply(*rbac.relay_in_tenant(names.DEFAULT_NAMESPACE))
    with management_cluster() as plane:
        yield plane


def begin(sandbox, *flags):
    sandbox.begin(f"--nhc-settle-seconds={SETTLE_SECONDS}", *flags, spare_replicas=6)


def start_relay(sandbox, management):
    return sandbox.supervisor.start_haulout("relay", *relay_command(management, sandbox.plane))


def recover(sandbox, nhc, node):
    sandbox.machines[node].timing = TIMING
    sandbox.cut_power(node)
    nhc.until_phase("Enabled")
    assert nhc.fences() == []
    nhc.forget()


def is_fenced_when_sick(sandbox, nhc, node=NODE):
    sandbox.set_health(node, False)
    nhc.until_fenced(node)
    nhc.until_phase("Remediating")


def is_fenced_when_down(sandbox, nhc):
    boot_slowly(sandbox)
    sandbox.cut_power(NODE)
    nhc.until_fenced(NODE)
    nhc.until_phase("Remediating")


def boot_slowly(sandbox):
    """A boot then lasts until the test ends it with `cut_power`."""
    for machine in sandbox.machines.values():
        machine.timing = replace(TIMING, boot=3600)


def update_one_host(sandbox, reboot_timeout=600):
    """Returns the first host of a rollout once it is down, and the new digest."""
    sandbox.create_pool("workers", disruption={"rebootTimeoutSeconds": reboot_timeout})
    sandbox.until_ready("workers")
    boot_slowly(sandbox)
    digest = sandbox.registry.push(TAG)
    (node,) = eventually(lambda: [n for n, m in sandbox.machines.items() if m.power is Power.BOOTING], 120)
    return node, digest


def test_it_fences_nothing_while_an_upgrade_is_signalled_and_does_afterwards(cluster, sandbox, nhc, kubectl):
    cluster.apply(signal("kubeadm"))
    is_fenced_when_sick(sandbox, nhc)
    recover(sandbox, nhc, NODE)

    begin(sandbox)
    nhc.until_phase("Paused")
    sandbox.set_health(NODE, False)
    nhc.until_it_spares(NODE, PAUSED)

    ended = datetime.now(UTC).replace(microsecond=0)
    kubectl("delete", "upgradesignal", "kubeadm")
    nhc.until_fenced(NODE)
    fence = kubectl.json("get", "fence", NODE, "--namespace=fence")
    fenced = datetime.fromisoformat(fence["metadata"]["creationTimestamp"])
    assert fenced >= ended + timedelta(seconds=SETTLE_SECONDS)


def test_a_stuck_upgrade_does_not_pause_it_for_ever(cluster, sandbox, nhc):
    begin(sandbox, "--nhc-max-pause-seconds=20")
    cluster.apply(signal("kubeadm"))
    nhc.until_phase("Paused")
    sandbox.set_health(NODE, False)
    nhc.until_it_spares(NODE, PAUSED)
    nhc.until_fenced(NODE)


def test_the_relay_pauses_it_for_upgrades_that_the_tenant_cannot_see(sandbox, nhc, management, kubectl):
    kubectl("label", "nodes", "--all", f"{openshift.NODE_POOL_LABEL}=workers")
    put(management, BLUE, hosted_cluster(NEW))
    is_fenced_when_sick(sandbox, nhc)
    recover(sandbox, nhc, NODE)

    def states():
        return [each["spec"]["state"] for each in kubectl.json("get", "upgradesignals")["items"]]

    begin(sandbox)
    relay = start_relay(sandbox, management)
    nhc.until_phase("Paused")
    sandbox.set_health(NODE, False)
    nhc.until_it_spares(NODE, PAUSED)

    put(management, WORKERS, node_pool("workers", condition("UpdatingVersion", "True")))
    put(management, BLUE, hosted_cluster(NEW, version=versions("Completed", "Completed", image=NEW)))
    eventually(lambda: states() == ["Inactive", "Active"])
    eventually(lambda: "relay-control-plane" not in nhc.check["metadata"]["annotations"][PAUSE_ANNOTATION])
    nhc.look_again()
    nhc.until_it_spares(NODE, PAUSED)

    put(management, WORKERS, node_pool())
    nhc.until_fenced(NODE)
    eventually(lambda: f"{NODE}: It is being remediated" in blockers(management))
    recover(sandbox, nhc, NODE)
    eventually(lambda: not blockers(management))

    # Without its heartbeat, nobody knows whether an upgrade is running.
    relay.stop()
    nhc.until_phase("Paused")
    sandbox.set_health(NODE, False)
    nhc.until_it_spares(NODE, PAUSED)
    relay.start()
    nhc.until_fenced(NODE)


def blockers(management):
    annotations = management.request("GET", BLUE)["metadata"].get("annotations", {})
    return annotations.get(openshift.BLOCKERS_ANNOTATION, "")


def test_a_node_that_it_lists_for_ever_does_not_block_upgrades(sandbox, nhc, management, kubectl):
    begin(sandbox)
    start_relay(sandbox, management)
    for node in (NODE, OTHER):
        kubectl("label", "node", node, f"{names.NO_REMEDIATION_LABEL}=true")
        sandbox.set_health(node, False)
    eventually(lambda: sorted(nhc.listed) == [NODE, OTHER] and OTHER in blockers(management))

    kubectl("label", "node", OTHER, "pool-")
    kubectl("delete", "node", NODE)
    eventually(lambda: nhc.check["status"]["observedNodes"] == 1)
    assert sorted(nhc.listed) == [NODE, OTHER]
    eventually(lambda: not blockers(management))


def test_it_leaves_alone_a_node_that_haulout_is_rebooting(cluster, sandbox, nhc, leases, holders):
    is_fenced_when_down(sandbox, nhc)
    recover(sandbox, nhc, NODE)

    begin(sandbox)
    node, digest = update_one_host(sandbox)
    sandbox.controller.stop()  # The Lease must do without it.
    assert (node, holders()) == (NODE, {NODE: "haulout"})
    nhc.until_it_spares(NODE, LEASED)

    # The same Lease, as a controller whose clock is 30 s ahead of the operator's would write it now.
    lease = cluster.request("GET", f"{leases}/node-{NODE}")
    written, renewed = lease["metadata"]["creationTimestamp"], lease["spec"]["renewTime"]
    dated = datetime.now(UTC) + (datetime.fromisoformat(renewed) - datetime.fromisoformat(written))
    ahead = {"spec": {"renewTime": micro_time(dated + timedelta(seconds=30))}}
    cluster.request("PATCH", f"{leases}/node-{NODE}", ahead)
    nhc.look_again()
    nhc.until_it_spares(NODE, LEASED)

    for machine in sandbox.machines.values():
        machine.timing = TIMING
    sandbox.controller.start()
    sandbox.cut_power(NODE)
    sandbox.until_ready("workers", digest)
    eventually(lambda: holders() == {})
    assert (nhc.ever_fenced(), nhc.pause_requests) == ([], [])
    is_fenced_when_sick(sandbox, nhc)


def test_it_fences_a_host_that_does_not_return_from_its_reboot(sandbox, nhc, holders):
    begin(sandbox)
    node, _ = update_one_host(sandbox, reboot_timeout=45)
    nhc.until_it_spares(node, LEASED)
    nhc.until_fenced(node)
    assert holders() == {node: "NodeHealthCheck-workers"}


def test_it_leaves_alone_a_node_in_maintenance(cluster, sandbox, nhc, haulout, leases, holders):
    is_fenced_when_down(sandbox, nhc)
    recover(sandbox, nhc, NODE)

    begin(sandbox)
    sandbox.create_pool("workers", external={}, disruption={"rebootTimeoutSeconds": 10})
    sandbox.until_ready("workers")
    haulout("maintenance", "start", NODE, "--reason=Replace a disk")
    boot_slowly(sandbox)
    sandbox.cut_power(NODE)
    nhc.until_it_spares(NODE, EXCLUDED)
    assert holders() == {NODE: "haulout"}

    # Maintenance can outlast the Lease of a controller that is down.
    sandbox.stop_controller()
    cluster.request("DELETE", f"{leases}/node-{NODE}")
    nhc.look_again()
    nhc.until_it_spares(NODE, EXCLUDED)
    sandbox.controller.start()

    # Its neighbours are still looked after.
    is_fenced_when_sick(sandbox, nhc, OTHER)
    recover(sandbox, nhc, OTHER)

    haulout("maintenance", "end", NODE, "--no-wait")
    nhc.until_fenced(NODE)


@pytest.mark.parametrize("lease_namespace", [None, "ops"])
def test_each_waits_for_the_others_lease(sandbox, nhc, haulout, holders, lease_namespace, kubectl):
    if lease_namespace:
        sandbox.plane.apply(*rbac.controller(names.DEFAULT_NAMESPACE, lease_namespace))
    begin(sandbox, *([f"--node-lease-namespace={lease_namespace}"] if lease_namespace else []))
    sandbox.create_pool("workers", external={})
    sandbox.until_ready("workers")
    nhc.edit(healthyDelay="-1s")  # It keeps a node that has recovered, so that only its Lease is in the way.
    is_fenced_when_sick(sandbox, nhc)
    sandbox.set_health(NODE, True)
    haulout("maintenance", "start", NODE, "--reason=Replace a disk", "--no-wait")
    eventually(lambda: "NodeHealthCheck-workers holds the node's Lease" in haulout("explain", NODE).stdout)
    assert (holders(), sandbox.witness.out()) == ({NODE: "NodeHealthCheck-workers"}, set())

    nhc.edit(healthyDelay=None)
    kubectl("wait", "hostmaintenances", "--all", "--for=condition=Ready", "--timeout=60s")
    assert (holders(), nhc.fences()) == ({NODE: "haulout"}, [])

    nhc.forget()
    sandbox.stop_controller()
    kubectl("label", "node", NODE, f"{names.NO_REMEDIATION_LABEL}-")
    sandbox.set_health(NODE, False)
    nhc.until_it_spares(NODE, LEASED)


def test_its_webhook_takes_pauses_during_a_remediation(cluster, sandbox, nhc, kubectl, haulout):
    step = {"remediationTemplate": nhc.check["spec"]["remediationTemplate"], "order": 1, "timeout": "10m"}
    nhc.edit(remediationTemplate=None, escalatingRemediations=[step])
    begin(sandbox)
    is_fenced_when_sick(sandbox, nhc)
    with pytest.raises(ApiError, match="prohibited due to running remediation"):
        nhc.edit(selector={"matchLabels": {"pool": "others"}})
    spec = nhc.check["spec"]

    nhc.edit(pauseRequests=["theirs"])
    cluster.apply(signal("kubeadm"))
    eventually(lambda: nhc.pause_requests == ["theirs", PAUSE_REQUEST])
    kubectl("delete", "upgradesignal", "kubeadm")
    eventually(lambda: nhc.pause_requests == ["theirs"])
    nhc.edit(pauseRequests=None)
    nhc.until_phase("Remediating")

    cluster.apply(signal("kubeadm"))
    nhc.until_phase("Paused")
    sandbox.set_health(NODE, True)
    sandbox.set_health(OTHER, False)
    eventually(
        lambda: f'Node matches unhealthy condition\t{{"node": "{OTHER}"' in nhc.process.log.read_text()
    )
    assert nhc.fences() == [NODE], "a paused check keeps the object of a node that has recovered"

    sandbox.stop_controller()
    haulout("release", "--all", "--yes")
    nhc.until_fenced(OTHER)
    assert (nhc.check["spec"], nhc.check["metadata"].get("annotations", {})) == (spec, {})
    assert "write refused" not in sandbox.controller.log.read_text()


@pytest.mark.parametrize("outage", ["down", "hung"])
def test_a_pause_that_its_webhook_cannot_answer_holds_nothing_else_up(cluster, sandbox, nhc, haulout, outage):
    begin(sandbox)
    sandbox.create_pool("workers", external={})
    sandbox.until_ready("workers")
    if outage == "down":
        nhc.process.stop()
    else:
        nhc.process.send(signals.SIGSTOP)
    cluster.apply(signal("kubeadm", nodeSelector={"matchLabels": {"kubernetes.io/hostname": OTHER}}))
    eventually(lambda: "failed calling webhook" in sandbox.controller.log.read_text())
    haulout("maintenance", "start", NODE, "--reason=Replace a disk")
    assert nhc.pause_requests == []

    if outage == "down":
        nhc.process.start()
    else:
        nhc.process.send(signals.SIGCONT)
    eventually(lambda: nhc.pause_requests == [PAUSE_REQUEST], 120)
    sandbox.set_health(OTHER, False)
    nhc.until_it_spares(OTHER, PAUSED)
