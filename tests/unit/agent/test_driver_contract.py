"""What holds for every driver, and for every generation of bootc."""

from itertools import count, groupby

import pytest

from haulout.api.agent_report import ErrorReason
from haulout.api.host import ManagedHost
from haulout.sandbox.hosts.machine import Fate, Timing, Why
from tests.unit.agent.rig import EPOCH, KINDS, NODE, PACKAGE_KINDS, Killed, Rig, managed_host, started

every_kind = pytest.mark.parametrize("kind", KINDS)
every_host = pytest.mark.parametrize("kind", [*KINDS, *PACKAGE_KINDS])
"""Also those that Haulout only reboots."""


@every_kind
def test_an_update_is_one_reboot_and_three_writes(kind):
    rig = started(kind)
    new = rig.publish()
    desired = rig.prepare(new)
    assert rig.machine.next_release == rig.installed.id

    grant = rig.reboot(desired)
    rig.end_attempt()
    rig.run(600)

    assert [(boot.why, boot.release) for boot in rig.machine.boots[1:]] == [(Why.REQUESTED, new.id)]
    assert rig.machine.requests == [grant.boot]
    prepared, claimed, booted = rig.reports
    assert (prepared.prepared, prepared.armed, prepared.claim) == (desired.id, False, None)
    assert (claimed.may_reboot, claimed.armed) == (True, True)
    assert new.matches(booted.booted)
    assert (booted.claim.grant, booted.claim.boots_since) == (grant.id, 1)
    assert (booted.boot, booted.prepared, booted.armed, booted.error) == (rig.machine.boot, "", False, None)


@every_kind
def test_neither_idling_nor_a_restart_writes(kind):
    rig = started(kind)
    rig.prepare(rig.publish())
    rig.run(200)
    rig.reports.clear()
    rig.tap = lambda moment, arguments: moment != "before patch" or pytest.fail("it wrote")
    rig.run(600)
    rig.kill()
    rig.run(600)


@every_kind
def test_only_a_slow_download_is_reported(kind):
    rig = started(kind, timing=Timing(download=60))
    desired = rig.desire(rig.publish())
    rig.run(20)
    rig.kill()
    rig.until(lambda: rig.report.prepared)
    stages = [stage for stage, _ in groupby((each.staging, each.prepared) for each in rig.reports)]
    assert stages == [(desired.id, ""), ("", desired.id)]


@every_kind
@pytest.mark.parametrize("accident", ["reboot", "power_cut"])
def test_an_unplanned_reboot_applies_nothing(kind, accident):
    rig = started(kind)
    new = rig.publish()
    desired = rig.prepare(new)
    getattr(rig.machine, accident)()
    rig.until(lambda: len(rig.machine.boots) == 2 and rig.report.boot == rig.machine.boot)
    assert rig.machine.release == rig.installed.id
    assert not rig.report.prepared or rig.machine.staged_release == new.id

    rig.until(lambda: rig.report.prepared == desired.id)
    rig.reboot(desired)
    assert rig.machine.release == new.id


@every_kind
def test_the_lock_is_checked_on_every_step(kind):
    rig = started(kind)
    rig.prepare(rig.publish())
    if rig.bootc:
        rig.machine.staged.locked = False
    else:
        rig.machine.request("POST", "/actions/activate-update")
    rig.run(35)
    assert rig.machine.next_release == rig.installed.id


@every_kind
def test_a_change_of_mind_in_a_long_download_takes_effect(kind):
    rig = started(kind, timing=Timing(download=100))
    first, second = rig.publish(), rig.publish()
    abandoned = rig.desire(first)
    rig.run(20)
    rig.reboot(rig.prepare(second))
    assert rig.machine.release == second.id
    assert abandoned.id not in [report.prepared for report in rig.reports]
    assert not rig.bootc or rig.time < 150  # bootc's pull can be stopped, so it is.


@every_kind
def test_a_plain_reboot_applies_nothing(kind):
    rig = started(kind)
    rig.prepare(rig.publish())
    rig.reboot()
    assert [(boot.release, boot.soft) for boot in rig.machine.boots[1:]] == [(rig.installed.id, False)]


@every_kind
def test_a_plain_reboot_does_not_wait_for_a_download(kind):
    rig = started(kind, timing=Timing(download=500))
    rig.desire(rig.publish())
    rig.run(20)
    rig.reboot()
    assert rig.time < 60
    assert rig.machine.release == rig.installed.id


@every_kind
@pytest.mark.parametrize("flaw", [{"boot": "an-earlier-boot"}, {"host_uid": "from-a-backup"}, None])
def test_a_grant_for_something_else_is_not_claimed(kind, flaw):
    rig = started(kind)
    earlier, desired = rig.prepare(rig.publish()), rig.prepare(rig.publish())
    rig.grant(desired, **flaw) if flaw else rig.grant(earlier)
    rig.run(120)
    assert (rig.report.claim, rig.machine.requests) == (None, [])
    assert rig.machine.next_release == rig.installed.id


@every_kind
def test_a_refused_reboot_is_undone_and_renounced(kind):
    rig = started(kind)
    new = rig.publish()
    desired = rig.prepare(new)
    rig.machine.refuses_reboots = True
    rig.grant(desired)
    rig.until(lambda: rig.report.claim and rig.report.claim.renounced)
    assert "reboot" in rig.report.claim.explanation
    assert (rig.report.armed, rig.machine.next_release) == (False, rig.installed.id)

    rig.machine.refuses_reboots = False
    rig.run(120)
    assert rig.machine.requests == []

    rig.reboot(desired)
    assert rig.machine.release == new.id


@every_kind
@pytest.mark.parametrize("withdrawn", [False, True])
def test_once_asked_it_waits_and_then_disarms_a_host_that_stays_up(kind, withdrawn):
    rig = started(kind)
    new = rig.publish()
    rig.machine.ignores_reboots = True
    rig.grant(rig.prepare(new))
    rig.run(20)
    rig.kill()
    rig.run(500)
    assert (rig.report.may_reboot, rig.report.armed, rig.machine.next_release) == (True, True, new.id)
    if withdrawn:
        rig.end_attempt()
    rig.run(40 if withdrawn else 200)
    assert (len(rig.machine.requests), rig.machine.next_release) == (1, rig.installed.id)
    assert (rig.report.may_reboot, rig.report.armed, rig.report.claim.reboot_ignored) == (False, False, True)


def test_a_host_that_is_stuck_in_its_shutdown_keeps_its_claim():
    rig = started(timing=Timing(shutdown=2000))
    rig.grant(rig.prepare(rig.publish()))
    rig.run(20)
    rig.end_attempt()
    rig.run(700)
    assert (rig.report.may_reboot, rig.report.armed) == (True, True)


@every_kind
@pytest.mark.parametrize("retry", [True, False], ids=["retry", "repair"])
def test_a_new_grant_for_the_same_boot_is_a_new_claim(kind, retry):
    rig = started(kind)
    new = rig.publish()
    rig.machine.ignores_reboots = True
    rig.grant(rig.prepare(new))
    rig.run(20)
    rig.end_attempt()

    rig.machine.ignores_reboots = False
    grant = rig.reboot(rig.prepare(new) if retry else None)
    assert rig.report.claim.grant == grant.id
    assert rig.machine.release == (new if retry else rig.installed).id


@every_kind
def test_a_slow_shutdown_changes_nothing(kind):
    rig = started(kind, timing=Timing(shutdown=200))
    new = rig.publish()
    rig.update(new)
    assert (len(rig.machine.requests), len(rig.reports), rig.machine.release) == (1, 3, new.id)


@every_kind
@pytest.mark.parametrize("fate", [Fate.BOOT_LOADER, Fate.FINALIZATION, Fate.GREENBOOT])
def test_a_release_that_fell_back_is_not_tried_again(kind, fate):
    rig = started(kind)
    bad = rig.publish(fate)
    rig.grant(rig.prepare(bad))
    rig.run(600)
    report = rig.report
    assert rig.installed.matches(report.booted)
    assert report.claim.explanation
    assert report.claim.boots_since == len(rig.machine.boots) - 1
    assert (report.prepared, report.armed, report.error) == ("", False, None)
    assert (rig.machine.staged_release, rig.machine.next_release) == (None, rig.installed.id)
    assert len(rig.machine.requests) == 1

    rig.machine.fates[bad.id] = Fate.GOOD
    rig.update(bad)
    assert rig.machine.release == bad.id


@every_kind
def test_going_back_is_an_update(kind):
    rig = started(kind)
    original = rig.report.booted
    rig.update(rig.publish())
    rig.update(original)
    assert (rig.machine.release, rig.report.booted.id) == (rig.installed.id, original.id)


@every_kind
def test_a_host_on_the_target_stages_nothing_and_can_be_rebooted(kind):
    rig = started(kind)
    desired = rig.prepare(rig.installed)
    assert rig.machine.staged_release is None
    rig.reboot(desired)
    assert rig.machine.release == rig.installed.id


@every_kind
def test_a_missing_release_is_one_steady_error(kind):
    rig = started(kind)
    desired = rig.desire(rig.unpublished())
    rig.run(1000)
    rig.kill()
    rig.run(4000)
    assert (rig.report.error.reason, rig.report.error.desired) == (ErrorReason.RELEASE_NOT_FOUND, desired.id)
    assert len([report for report in rig.reports if not report.staging]) == 1

    rig.end_attempt()
    assert rig.report.error is None


@every_kind
def test_a_wiped_status_is_written_again_with_the_claim(kind):
    rig = started(kind)
    rig.update(rig.publish())
    before = rig.report
    rig.api.merge(ManagedHost, NODE, {"status": None})
    rig.kill()
    rig.until(lambda: rig.report)
    assert rig.report == before


@every_kind
def test_release_finishes_a_claimed_reboot_first(kind):
    rig = started(kind)
    new = rig.publish()
    rig.grant(rig.prepare(new))
    rig.until(lambda: rig.report.claim)
    rig.release()
    assert rig.machine.release == new.id


@every_kind
def test_a_host_that_is_leaving_claims_nothing(kind):
    rig = started(kind)
    rig.grant(rig.prepare(rig.publish()))
    rig.set(offboarding_since=EPOCH)
    rig.run(60)
    assert (rig.report.released, rig.report.claim, rig.report.prepared) == (True, None, "")
    assert rig.machine.next_release == rig.installed.id


@every_host
def test_a_host_is_reported_as_soon_as_it_has_an_object(kind):
    rig = Rig(kind)
    rig.api.remove(ManagedHost, NODE)
    rig.run(60)
    rig.api.put(managed_host())
    rig.step()
    assert rig.report.boot == rig.machine.boot
    assert rig.installed.matches(rig.report.booted)
    assert bool(rig.report.booted.version) != rig.bootc


@every_host
def test_a_plain_grant_is_one_reboot(kind):
    rig = started(kind, timing=Timing(shutdown=100))
    grant = rig.reboot()
    rig.run(700)
    assert (rig.machine.requests, rig.machine.release) == ([grant.boot], rig.installed.id)
    assert (rig.report.claim.grant, rig.report.claim.boots_since, rig.report.error) == (grant.id, 1, None)


@every_host
def test_an_idle_host_is_not_written_about(kind):
    rig = started(kind)
    rig.run(200)
    rig.kill()
    rig.run(400)
    assert rig.reports == []


@every_host
@pytest.mark.parametrize("flaw", [{"boot": "an-earlier-boot"}, {"host_uid": "from-a-backup"}])
def test_a_plain_grant_for_something_else_is_not_claimed(kind, flaw):
    rig = started(kind)
    rig.grant(**flaw)
    rig.run(120)
    assert (rig.report.claim, rig.machine.requests) == (None, [])


@every_host
@pytest.mark.parametrize("trap", ["refuses_reboots", "ignores_reboots"])
def test_a_plain_reboot_that_does_not_happen_is_renounced(kind, trap):
    rig = started(kind)
    setattr(rig.machine, trap, True)
    rig.grant()
    rig.until(lambda: rig.report.claim and rig.report.claim.renounced)
    assert rig.report.claim.reboot_ignored == (trap == "ignores_reboots")
    setattr(rig.machine, trap, False)
    rig.run(120)
    assert len(rig.machine.boots) == 1
    rig.reboot()


@every_host
def test_an_idle_host_is_released(kind):
    rig = started(kind)
    rig.release()
    assert (rig.report.error, rig.machine.requests) == (None, [])


@pytest.mark.parametrize("kind", ["BOOTC_1_16", "DEBIAN", "DNF5"])
def test_an_agent_killed_at_any_point_of_a_plain_reboot_asks_once(kind):
    for point in count():
        rig, moments = started(kind), count()

        def tap(*_, point=point, moments=moments):
            if next(moments) == point:
                raise Killed

        rig.tap = tap
        grant = rig.reboot()
        passed = next(moments)
        rig.tap = lambda *_: None
        rig.run(60)
        assert rig.machine.requests == [grant.boot]
        if passed <= point:
            break
    assert point > 10
