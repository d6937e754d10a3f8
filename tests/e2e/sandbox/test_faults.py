"""One rollout, through everything that can happen to real processes."""

import signal

from haulout.api import names
from haulout.sandbox.cluster import TAG
from tests.support.foreign import foreign_crd
from tests.support.waiting import eventually

LEASE = f"/apis/coordination.k8s.io/v1/namespaces/{names.DEFAULT_NAMESPACE}/leases/{names.LEADER_LEASE}"

# Another project's kind, which Haulout reads. Its schema here lets anything in.
MALFORMED = {
    "apiVersion": "remediation.medik8s.io/v1alpha1",
    "kind": "NodeHealthCheck",
    "metadata": {"name": "malformed"},
    "spec": {"selector": ["not", "a", "selector"], "pauseRequests": 7},
}


def test_each_host_reboots_once_drained_and_within_the_budget(sandbox, cluster):
    cluster.install([foreign_crd(MALFORMED["apiVersion"], MALFORMED["kind"], "Cluster")])
    cluster.apply(MALFORMED)
    hosts = sandbox.add_hosts("workers", 6)
    sandbox.begin()
    witness, first = sandbox.witness, sandbox.controller
    sandbox.create_pool("workers")
    sandbox.until_ready("workers")
    second = sandbox.start_controller("second-controller")

    def leader():
        return cluster.request("GET", LEASE)["spec"]["holderIdentity"]

    def rebooted():
        return {name for name, reboots in witness.reboots().items() if reboots}

    def until_cordon(nth):
        sandbox.until(f"cordon {nth}", lambda: len(witness.out() | rebooted()) >= nth)

    def kill_agents():
        for node in sandbox.nodes.values():
            if node.agent:
                node.agent.stop(signal.SIGKILL)

    digest = sandbox.registry.push(TAG)
    sandbox.until("a download", lambda: any(machine.units for machine in sandbox.machines.values()))
    kill_agents()

    # The leader is frozen with a host in a slot, and wakes up with its old view after it has been deposed.
    until_cordon(1)
    first_identity = leader()
    first.send(signal.SIGSTOP)
    sandbox.registry.take_away()
    eventually(lambda: leader() != first_identity)
    eventually(lambda: sandbox.reason("workers", "Degraded") == "TagResolutionError")
    assert sandbox.pools.items["workers"].status.target_digest == digest
    sandbox.registry.bring_back()
    until_cordon(2)
    first.send(signal.SIGCONT)

    sandbox.until("a reboot to be asked for", lambda: len(rebooted()) >= 3)
    kill_agents()
    second.stop(signal.SIGKILL)
    eventually(lambda: leader() == first_identity)

    until_cordon(4)
    cluster.compact()

    # Compacted again while it is down, so that no watch can resume where it was.
    until_cordon(5)
    cluster.api_server.stop(signal.SIGKILL)
    cluster.compact()
    cluster.restart_api_server()

    sandbox.until_ready("workers", digest)
    assert witness.releases() == dict.fromkeys(hosts, digest)
    assert witness.reboots() == dict.fromkeys(hosts, 1)
    assert witness.most_out == 1
    assert witness.fewest_ready >= sandbox.min_available
    assert "malformed object" in first.log.read_text()
