"""ostree fails while it turns the staged image into a boot entry, during the shutdown."""

import pytest

from tests.vm.harness import swappiness

_CLASH = "/etc/clash"


@pytest.mark.parametrize("policy", ["RebootOnly", "AllowSoftReboot"])
def test_the_old_image_returns_with_the_old_files(registry, pool, guest, policy):
    old = swappiness.settle(pool, guest, 11, disruption={"rebootPolicy": policy})
    before = guest.boots()
    # ostree cannot merge a local file into an /etc that has a folder of the same name.
    guest.write(_CLASH, "local\n")
    release = registry.publish("unmergeable", {f"{_CLASH}/default": "from the image\n"})

    pool.change(release.image, swappiness.files(13))
    outcome = pool.wait_for_outcome(guest)
    pool.wait_until_in_service(guest)

    assert [(boot.release, boot.swappiness) for boot in guest.boots()[len(before) :]] == [(old.name, "11")]
    assert swappiness.in_effect(guest) == (11, 11)
    assert (guest.release(), guest.default_release()) == (old.name, old.name)
    assert outcome["result"] == "FellBack"
    assert "newly defaults to directory 'clash'" in outcome["explanation"]
    assert "power" not in outcome["explanation"]
    assert guest.haulout_units() == []
