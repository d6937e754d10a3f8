"""A kernel package whose kernel cannot mount the root file system."""

from tests.vm.harness import debs
from tests.vm.harness.cluster import HAULOUT_API
from tests.vm.harness.waiting import until

_BROKEN = "99.0.0-broken"
_IMAGE = f"/boot/vmlinuz-{_BROKEN}"


def _hooks(action, folder):
    """What Debian's kernel packages do, except that no initramfs is made."""
    return f"""export INITRD=No
linux-update-symlinks {action} {_BROKEN} {_IMAGE}
run-parts --exit-on-error --arg={_BROKEN} --arg={_IMAGE} /etc/kernel/{folder}"""


def test_a_kernel_that_does_not_boot_is_quarantined(cluster, pool, apt_guest):
    guest, before = apt_guest, apt_guest.boots()
    good, name = before[-1].release, f"linux-image-{_BROKEN}"
    scripts = _hooks("install", "postinst.d"), _hooks("remove", "postrm.d")
    guest.run(f"dpkg --install {debs.build(guest, name, *scripts, {_IMAGE: f'/boot/vmlinuz-{good}'})}")

    pool.apply(
        [guest], packages={}, disruption={"rebootTimeoutSeconds": 120}, crashTolerance={"failureThreshold": 1}
    )

    until("the kernel panics", lambda: b"Unable to mount root" in guest.machine.console.read_bytes())
    assert pool.wait_for_outcome(guest)["result"] == "NeverReturned"
    (ban,) = until("it is quarantined", lambda: cluster.find(f"{HAULOUT_API}/quarantinedreleases")["items"])
    assert ban["spec"]["version"] == _BROKEN

    # Its owner brings the host back by hand. GRUB would start the broken kernel again.
    guest.machine.boot_previous_kernel()
    pool.wait_until_in_service(guest)
    cluster.haulout("reboot", pool.name, f"--node={guest.name}", "--yes")
    until("the reboot is held", lambda: f"would boot the kernel {_BROKEN}" in pool.message("Stalled"))
    assert "attempt" not in cluster.host(guest)["spec"]
    assert [boot.release for boot in guest.boots()[len(before) :]] == [good]

    cluster.haulout("cancel", pool.name)
    guest.run(f"dpkg --remove {name}")
    until("the next kernel is the good one", lambda: pool.packages(guest).get("nextKernel") == good)
    cluster.haulout("quarantine", "--lift", _BROKEN)
