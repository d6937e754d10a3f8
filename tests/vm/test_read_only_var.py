"""A soft reboot leaves /var read-only, where the kubelet and the revert both keep their state."""

from tests.vm.harness import bootc_system
from tests.vm.harness.waiting import until

_DROP_IN = "/usr/lib/systemd/system/ostree-remount.service.d/read-only.conf"


def test_a_soft_reboot_that_leaves_var_read_only_is_reverted(registry, pool, guest):
    before, kernel_boots = guest.boots(), guest.machine.kernel_boots
    old = before[-1].release
    release = registry.publish(
        "read-only", {_DROP_IN: "[Service]\nExecStart=mount -o remount,bind,ro /var\n"}
    )

    pool.create(
        [guest],
        release.image,
        bootc={"revertAfterSeconds": 90},
        disruption={"rebootPolicy": "AllowSoftReboot"},
    )
    until("the release runs", lambda: guest.run(f"cat {bootc_system.NAME_FILE}") == release.name)
    assert guest.machine.kernel_boots == kernel_boots
    outcome = pool.wait_for_outcome(guest)
    pool.wait_until_in_service(guest)

    assert outcome["result"] == "FellBack"
    assert "read-only file system" in outcome["explanation"]
    assert guest.machine.kernel_boots == kernel_boots + 1
    assert (guest.release(), guest.default_release()) == (old, old)
