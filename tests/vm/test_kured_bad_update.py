"""An update after which a node is Ready, and a DaemonSet's pod on it is not. Each tool has one slot."""

from tests.vm.harness import workloads
from tests.vm.harness.cluster import holds
from tests.vm.harness.kured import FLAG
from tests.vm.harness.machine import PackageMachine
from tests.vm.harness.waiting import until

_UPDATE = "/etc/tmpfiles.d/broken.conf"
_SERVE = "while [ -e /host/broken ]; do /busybox sleep 5; done; exec /busybox httpd -f -p 80"
_DAEMON = {
    "args": ["sh", "-c", _SERVE],
    "readinessProbe": {"tcpSocket": {"port": 80}, "timeoutSeconds": 10},
    "volumeMounts": [{"name": "run", "mountPath": "/host"}],
}
_VOLUMES = [{"name": "run", "hostPath": {"path": "/run"}}]


def test_it_reaches_every_host_under_kured_and_one_under_haulout(cluster, fleet, kured, pool):
    guests = fleet.take(2, PackageMachine)
    with workloads.running(cluster, "DaemonSet", _DAEMON, pods=2, volumes=_VOLUMES):
        kured.install(guests)
        rebooted = _update(guests)
        until("kured has rebooted both", lambda: rebooted() == guests and not kured.is_locked())
        nodes = [cluster.node(guest) for guest in guests]
        assert all(holds(node, "Ready") and not node["spec"].get("unschedulable") for node in nodes)
        until("the DaemonSet serves nowhere", lambda: not workloads.ready(cluster))

        imported = kured.imported()
        kured.uninstall()
        for guest in guests:
            guest.run(f"rm {_UPDATE} /run/broken")
        until("the hosts are mended", lambda: len(workloads.ready(cluster)) == 2)

        imported["spec"]["disruption"]["rebootTimeoutSeconds"] = 240
        pool.apply_manifest(imported)
        rebooted = _update(guests)
        (first,) = until("Haulout has rebooted one", rebooted)
        (other,) = (guest for guest in guests if guest is not first)
        outcome = pool.wait_for_outcome(first)
        assert outcome["result"] == "Unhealthy"
        assert "default/work" in outcome["explanation"]
        until("the pool has stalled", lambda: holds({"status": pool.status()}, "Stalled"))
        assert pool.packages(other)["rebootNeeded"] == "Yes"
        assert "attempt" not in cluster.host(other)["spec"]
        assert (rebooted(), len(workloads.ready(cluster))) == ([first], 1)
        assert cluster.node(first)["spec"]["unschedulable"]

        other.run(f"rm {_UPDATE} {FLAG}")
        until("the other no longer asks", lambda: pool.packages(other)["rebootNeeded"] == "No")
        first.run(f"rm {_UPDATE} /run/broken")


def _update(guests):
    """It takes effect at the next boot. Returns a function that lists the guests that have begun one."""
    starts = {guest: guest.machine.kernel_boots for guest in guests}
    for guest in guests:
        guest.write(_UPDATE, "f /run/broken\n")
        guest.run(f"touch {FLAG}")
    return lambda: [guest for guest in guests if guest.machine.kernel_boots > starts[guest]]
