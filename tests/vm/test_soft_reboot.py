"""An update that restarts only user space."""

from tests.vm.harness import swappiness


def test_a_soft_reboot_changes_the_image_and_keeps_the_kernel(registry, pool, guest):
    before, kernel_boots = guest.boots(), guest.machine.kernel_boots
    release = registry.publish("soft")

    pool.create([guest], release.image, swappiness.files(19), disruption={"rebootPolicy": "AllowSoftReboot"})
    pool.wait_until_deployed(release)

    assert guest.boots()[len(before) :] == [(before[-1].kernel, release.name, "19")]
    assert guest.machine.kernel_boots == kernel_boots
    assert guest.status()["booted"]["image"]["imageDigest"] == release.digest
    assert guest.default_release() == release.name
    assert guest.haulout_units() == []
