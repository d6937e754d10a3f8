"""A release after which no agent can start, so the host must go back by itself."""

from tests.vm.harness import swappiness
from tests.vm.harness.waiting import until

_BROKEN = "KUBELET_ARGS=--no-such-flag\n"
# Long enough, under emulation, for the kubelet to have started and logged its error.
_REVERT = {"revertAfterSeconds": 150}


def test_an_image_that_breaks_the_kubelet_is_reverted(registry, pool, guest):
    old = swappiness.settle(pool, guest, 11, bootc=_REVERT)
    before = guest.boots()
    release = registry.publish("broken", {"/usr/lib/kubernetes/kubelet.env": _BROKEN})

    pool.change(release.image, swappiness.files(13))

    _assert_reverted(pool, guest, before, tried=release, old=old)


def test_files_that_break_the_kubelet_are_reverted(pool, guest):
    old = swappiness.settle(pool, guest, 11, bootc=_REVERT)
    before = guest.boots()

    pool.change(old.image, {**swappiness.files(13), "/etc/kubernetes/kubelet.env": _BROKEN})

    _assert_reverted(pool, guest, before, tried=old, old=old)
    assert guest.run("find /etc -name kubelet.env") == ""


def _assert_reverted(pool, guest, before, *, tried, old):
    outcome = pool.wait_for_outcome(guest)
    pool.wait_until_in_service(guest)
    until("the revert's units are gone", lambda: guest.haulout_units() == [])

    boots = [(boot.release, boot.swappiness) for boot in guest.boots()[len(before) :]]
    assert boots == [(tried.name, "13"), (old.name, "11")]
    assert outcome["result"] == "FellBack"
    assert "unknown flag: --no-such-flag" in outcome["explanation"]
    assert swappiness.in_effect(guest) == (11, 11)
    assert (guest.default_release(), guest.release("staged")) == (old.name, None)
    assert guest.run("systemctl list-units --no-legend --state=active 'haulout-revert.*'") == ""
