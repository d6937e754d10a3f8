"""The controller runs in its pods, and the one that leads is on the node to be drained."""

from haulout.api import names
from tests.vm.harness.cluster import NAMESPACE, holds
from tests.vm.harness.waiting import until

_LEASE = f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases/{names.LEADER_LEASE}"


def test_the_controller_drains_its_own_node_and_hands_over(cluster, registry, pool, two_guests):
    def replicas():
        return cluster.pods(NAMESPACE, "app.kubernetes.io/component=controller")

    def leader():
        holder = cluster.request("GET", _LEASE)["spec"].get("holderIdentity", "")
        return next((pod for pod in replicas() if holder.startswith(pod["metadata"]["name"])), None)

    before = {guest: guest.boots() for guest in two_guests}
    release = registry.publish("own-pod")
    with cluster.controller_in_pods():
        until("both replicas are ready", lambda: sum(holds(pod, "Ready") for pod in replicas()) == 2)
        first = until("a replica leads", leader)
        (drained,) = (guest for guest in two_guests if guest.name == first["spec"]["nodeName"])
        (other,) = set(two_guests) - {drained}

        pool.create([drained], release.image)
        pool.wait_until_deployed(release)

        assert leader()["spec"]["nodeName"] == other.name
        assert first["metadata"]["name"] not in [pod["metadata"]["name"] for pod in replicas()]
        for pod in replicas():
            assert [status["restartCount"] for status in pod["status"]["containerStatuses"]] == [0]
    assert [boot.release for boot in drained.boots()[len(before[drained]) :]] == [release.name]
    assert other.boots() == before[other]
    assert not cluster.node(drained)["spec"].get("unschedulable")
