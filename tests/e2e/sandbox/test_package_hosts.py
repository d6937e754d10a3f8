"""A `packages` pool under the real controller, with agents that see real files and a real lock."""

from haulout.sandbox.hosts.distributions import Distribution
from tests.support.waiting import eventually

KERNEL = "6.12.2-1"


def test_a_host_is_drained_and_rebooted_into_its_kernel_unless_dpkg_runs(sandbox, kubectl):
    free, busy = (
        sandbox.machines[name] for name in sandbox.add_hosts("debian", 2, distribution=Distribution.DEBIAN)
    )
    for machine in (free, busy):
        machine.install_kernel(KERNEL)
    busy.hold_lock()
    sandbox.begin(spare_replicas=4)
    sandbox.create_pool("debian", packages={})

    sandbox.until("the reboot to be over", lambda: free.release == KERNEL and not sandbox.witness.out())

    eventually(
        lambda: "PackageManagerRunning" in str(kubectl.json("get", "managedhost", busy.name)["status"])
    )
    assert sandbox.witness.reboots() == {free.name: 1, busy.name: 0}
