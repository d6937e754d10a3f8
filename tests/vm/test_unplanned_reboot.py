"""Somebody reboots a host that has an image staged."""

from tests.vm.harness.pool import closed_window


def test_an_unplanned_reboot_does_not_apply_a_staged_image(registry, pool, guest):
    before = guest.boots()
    release = registry.publish("unplanned")
    # Staging goes on outside a window, and the reboot does not.
    pool.create([guest], release.image, rollout={"windows": [closed_window()]})
    pool.wait_until_staged(guest, release)
    assert guest.release("staged") == release.name

    guest.reboot()
    assert guest.boots()[-1].release == before[-1].release

    pool.edit(rollout={"windows": None})
    pool.wait_until_deployed(release)
    assert [boot.release for boot in guest.boots()[len(before) :]] == [before[-1].release, release.name]
