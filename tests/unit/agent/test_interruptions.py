"""The agent is killed, or the power is cut, before and after every one of its effects."""

import itertools

import pytest

from haulout.agent.filesystem import Entry
from haulout.api.host import Revert
from haulout.api.release import File, files_digest
from haulout.sandbox.hosts.machine import Fate, Why
from tests.unit.agent.rig import KINDS, READS, Killed, started

OLD = (File("/etc/kept.conf", "one\n"), File("/etc/dropped.d/a.conf", "a\n"))
NEW = (File("/etc/kept.conf", "two\n"), File("/etc/hosts", "ours\n"))
OWN = {"/etc/hosts": "the host's own\n"}


def contents(files):
    return OWN | {file.path: file.content for file in files}


def interrupted(kind, scenario, accident=lambda rig: None):
    """Runs the scenario once for each point at which it can be interrupted."""
    for point in itertools.count():
        rig = started(kind)
        rig.machine.files.write("/etc/hosts", Entry(OWN["/etc/hosts"].encode()))
        rig.old, rig.new = (OLD, NEW) if rig.bootc else ((), ())
        if rig.old:
            rig.update(rig.installed, *rig.old)
        rig.machine.requests.clear()
        rig.earlier_boots = len(rig.machine.boots)
        passed = []

        def tap(moment, arguments, rig=rig, passed=passed, point=point):
            if READS.isdisjoint(word for word in arguments if isinstance(word, str)):
                passed.append((moment, arguments[:4]))
                if len(passed) == point + 1:
                    accident(rig)
                    raise Killed

        rig.tap = tap
        try:
            scenario(rig)
        except AssertionError as error:
            error.add_note(f"interrupted at {passed[point : point + 1]}")
            raise
        if len(passed) <= point:
            assert point > 10
            return


def attempt(rig, release):
    """As the controller would: a grant that an unplanned boot outran is given again."""
    desired = rig.desire(release, *rig.new)
    while True:
        rig.until(lambda: rig.report.prepared == desired.id)
        grant = rig.reboot(desired, revert=Revert(20, 600))
        if rig.report.claim and rig.report.claim.grant == grant.id:
            break
    rig.run(40)
    rig.end_attempt()
    rig.run(5)


def assert_consistent(rig, release, files):
    report, machine = rig.report, rig.machine
    assert (machine.release, machine.next_release) == (release.id, release.id)
    assert (rig.etc(), report.files_digest) == (contents(files), files_digest(files))
    assert release.matches(report.booted)
    assert (report.boot, report.armed, report.error) == (machine.boot, False, None)
    assert machine.files.names("/var/lib/haulout/update") == []


@pytest.mark.parametrize("kind", KINDS)
def test_an_update_survives_a_kill(kind):
    def scenario(rig):
        new = rig.publish()
        attempt(rig, new)
        assert_consistent(rig, new, rig.new)
        assert len(rig.machine.requests) == 1
        assert [boot.why for boot in rig.machine.boots[rig.earlier_boots :]] == [Why.REQUESTED]

    interrupted(kind, scenario)


@pytest.mark.parametrize("fate", [Fate.BOOT_LOADER, Fate.GREENBOOT, Fate.KUBELET])
def test_a_fallback_survives_a_kill(fate):
    def scenario(rig):
        attempt(rig, rig.publish(fate))
        assert_consistent(rig, rig.installed, rig.old)
        assert len(rig.machine.requests) == 1
        assert rig.report.claim.explanation

    interrupted("BOOTC_1_16", scenario)


@pytest.mark.parametrize("kind", ["BOOTC_1_16", "BOTTLEROCKET"])
def test_undoing_and_leaving_survive_a_kill(kind):
    def scenario(rig):
        settings = dict(getattr(rig.machine, "settings", {}))
        rig.machine.refuses_reboots = True
        grant = rig.grant(rig.prepare(rig.publish(), *rig.new))
        rig.until(
            lambda: rig.report.claim and rig.report.claim.grant == grant.id and not rig.report.may_reboot
        )
        assert_consistent(rig, rig.installed, rig.old)
        rig.release()
        assert not rig.bootc or rig.machine.staged is None
        assert getattr(rig.machine, "settings", {}) == settings

    interrupted(kind, scenario)


def test_a_look_past_the_waves_survives_a_kill():
    def scenario(rig):
        rig.desire(rig.publish(wave=1))
        rig.until(lambda: rig.report.error)
        assert (rig.machine.settings["ignore-waves"], rig.machine.inactive) == (False, None)
        assert {report.offered for report in rig.reports} == {(rig.installed.id,)}

    interrupted("BOTTLEROCKET", scenario)


@pytest.mark.parametrize("kind", ["BOOTC_1_16", "BOTTLEROCKET"])
@pytest.mark.parametrize("accident", ["power_cut", "reboot"])
def test_an_update_ends_whole_or_not_at_all_after_an_unplanned_boot(kind, accident):
    def scenario(rig):
        new = rig.publish()
        attempt(rig, new)
        arrived = rig.machine.release == new.id
        assert_consistent(rig, *((new, rig.new) if arrived else (rig.installed, rig.old)))
        assert len(rig.machine.requests) <= 1

    interrupted(kind, scenario, lambda rig: getattr(rig.machine, accident)())


def test_a_change_of_files_ends_whole_or_not_at_all_after_a_power_cut():
    def scenario(rig):
        attempt(rig, rig.installed)
        arrived = rig.report.files_digest == files_digest(NEW)
        assert_consistent(rig, rig.installed, NEW if arrived else OLD)

    interrupted("BOOTC_1_16", scenario, lambda rig: rig.machine.power_cut())
