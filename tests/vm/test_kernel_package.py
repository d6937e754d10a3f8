"""apt installs a newer kernel, and the host asks for a reboot in Debian's own way."""

from tests.vm.harness import containers, debian
from tests.vm.harness.cluster import holds
from tests.vm.harness.waiting import until

_AUTOMATIC_REBOOT = "/etc/apt/apt.conf.d/99reboot"


def test_a_new_kernel_gets_one_drained_reboot(cluster, pool, apt_guest):
    guest, before = apt_guest, apt_guest.boots()
    _start_pod(cluster)
    pool.apply([guest], packages={}, disruption={"drain": {"unmanagedPods": "Evict"}})
    until("the host needs no reboot", lambda: pool.packages(guest).get("rebootNeeded") == "No")

    with cluster.history("/api/v1/nodes") as nodes:
        guest.run(f"DEBIAN_FRONTEND=noninteractive apt-get install --yes {debian.NEWER_KERNEL}/*.deb")
        kernel = guest.run("linux-version list | linux-version sort | tail -n 1")
        until("the host asks", lambda: pool.packages(guest).get("nextKernel") == kernel)
        assert any(kernel in name for name in pool.packages(guest)["packages"])
        until("the pod is evicted", lambda: not cluster.pods("default"))
        assert nodes[-1][guest.name]["status"]["nodeInfo"]["bootID"] == before[-1].kernel
        outcome = pool.wait_for_outcome(guest)
        pool.wait_until_in_service(guest)

    assert kernel != before[-1].release
    assert [boot.release for boot in guest.boots()[len(before) :]] == [kernel]
    assert (outcome["result"], outcome["release"]) == ("Succeeded", kernel)
    states = (state[guest.name] for state in nodes)
    back = next(node for node in states if node["status"]["nodeInfo"]["kernelVersion"] == kernel)
    assert back["spec"]["unschedulable"]
    assert pool.packages(guest)["rebootNeeded"] == "No"


def test_a_host_that_reboots_itself_is_refused(pool, apt_guest):
    apt_guest.write(_AUTOMATIC_REBOOT, 'Unattended-Upgrade { Automatic-Reboot "true"; };\n')

    pool.apply([apt_guest], packages={})

    error = until("the agent reports an error", lambda: pool.report(apt_guest).get("error"))
    assert error["reason"] == "Refused"
    assert "Automatic-Reboot" in error["message"]
    apt_guest.run(f"rm {_AUTOMATIC_REBOOT}")
    until("the host is accepted", lambda: "error" not in pool.report(apt_guest))


def _start_pod(cluster):
    idle = {"name": "idle", "image": containers.BUSYBOX, "imagePullPolicy": "Never"}
    spec = {"containers": [idle], "terminationGracePeriodSeconds": 1}
    cluster.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "idle"}, "spec": spec})
    until("the pod runs", lambda: all(holds(pod, "Ready") for pod in cluster.pods("default")))
