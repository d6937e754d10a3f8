"""What the agent leaves on a host for an update: the old deployment's files, and the timer that reverts."""

import pytest

from haulout.agent.filesystem import Entry
from haulout.api.host import Revert
from haulout.api.release import File, files_digest
from haulout.sandbox.hosts.machine import KUBELET_POISON, Fate, Power, Timing, Why
from tests.unit.agent.rig import kill_at, started

REVERT = Revert(after_seconds=100, within_seconds=300)
OLD = File("/etc/sysctl.d/swap.conf", "vm.swappiness = 11\n")
NEW = File("/etc/sysctl.d/swap.conf", "vm.swappiness = 13\n")


@pytest.fixture
def rig():
    """A host with the file OLD. `booted_with` has the content of /etc at each later boot."""
    rig = started(timing=Timing(shutdown=10))
    rig.update(rig.installed, OLD)
    rig.booted_with = []
    rig.machine.listeners.append(lambda each: each.power is Power.UP and rig.booted_with.append(rig.etc()))
    return rig


def whys(rig):
    return [boot.why for boot in rig.machine.boots[2:]]


def assert_back_as_it_was(rig):
    assert (rig.machine.release, rig.machine.next_release) == (rig.installed.id, rig.installed.id)
    assert rig.booted_with[-1] == rig.etc() == {OLD.path: OLD.content}
    assert (rig.report.files_digest, rig.report.unwanted_files) == (files_digest([OLD]), False)
    assert rig.machine.files.names("/var/lib/haulout") == ["state.json"]


def run_without_agent(rig, seconds):
    rig.time += seconds
    rig.machine.advance()


@pytest.mark.parametrize("soft", [False, True])
@pytest.mark.parametrize("greenboot_runs_after", [None, 3, 500])
def test_an_image_that_breaks_the_kubelet_is_reverted_once(rig, soft, greenboot_runs_after):
    if greenboot_runs_after:
        rig.machine.has_greenboot, rig.machine.timing = True, Timing(failing=greenboot_runs_after)
    rig.reboot(rig.prepare(rig.publish(Fate.KUBELET), NEW), soft=soft, revert=REVERT)
    rig.run(1000)
    assert whys(rig) == [Why.REQUESTED, Why.REVERT]
    assert_back_as_it_was(rig)
    assert rig.report.claim.reverted
    assert rig.report.claim.explanation.endswith('"command failed" err="bad flag"')


@pytest.mark.parametrize("with_image", [False, True])
def test_files_that_break_the_kubelet_are_reverted(rig, with_image):
    release = rig.publish() if with_image else rig.installed
    rig.reboot(rig.prepare(release, NEW, File("/etc/kubelet.conf", KUBELET_POISON)), revert=REVERT)
    rig.run(1000)
    assert (whys(rig), rig.report.claim.reverted) == ([Why.REQUESTED, Why.REVERT], True)
    assert_back_as_it_was(rig)


def test_a_host_whose_old_kubelet_fails_too_is_not_rebooted_again(rig):
    rig.grant(rig.prepare(rig.publish(Fate.KUBELET)), revert=REVERT)
    rig.machine.fates[rig.installed.id] = Fate.KUBELET
    rig.run(5000)
    assert whys(rig) == [Why.REQUESTED, Why.REVERT]


def test_a_good_update_is_confirmed_and_leaves_nothing(rig):
    new = rig.publish()
    rig.reboot(rig.prepare(new, NEW), revert=REVERT)
    rig.run(1000)
    assert (whys(rig), rig.machine.release, rig.report.claim.reverted) == ([Why.REQUESTED], new.id, False)
    assert (rig.etc(), rig.machine.files.names("/var/lib/haulout")) == (
        {NEW.path: NEW.content},
        ["state.json"],
    )


def test_without_a_timer_the_host_stays_on_the_new_image(rig):
    bad = rig.publish(Fate.KUBELET)
    rig.grant(rig.prepare(bad))
    rig.run(5000)
    assert (whys(rig), rig.machine.release) == ([Why.REQUESTED], bad.id)


def test_an_agent_that_starts_during_the_revert_does_not_report_the_new_image(rig):
    new = rig.publish()
    rig.grant(rig.prepare(new, NEW), revert=REVERT)
    rig.until(lambda: rig.machine.power is Power.BOOTING)
    run_without_agent(rig, 105)
    assert rig.machine.stopping_for is Why.REVERT
    rig.run(60)
    assert not any(new.matches(report.booted) for report in rig.reports)
    assert_back_as_it_was(rig)


def test_a_host_that_is_switched_on_long_after_its_update_does_not_revert(rig):
    rig.grant(rig.prepare(rig.publish(Fate.KUBELET)), revert=REVERT)
    rig.until(lambda: rig.machine.power is Power.BOOTING)
    rig.machine.power_off()
    run_without_agent(rig, 1000)
    rig.machine.power_cut()
    rig.run(1000)
    assert whys(rig) == [Why.POWER_CUT]


def test_a_renounced_update_takes_its_safeguards_along(rig):
    rig.machine.refuses_reboots = True
    rig.grant(rig.prepare(rig.publish(), NEW), revert=REVERT)
    rig.until(lambda: rig.report.claim.renounced)
    assert (rig.etc(), rig.machine.active_units) == ({OLD.path: OLD.content}, set())


@pytest.mark.parametrize("soft", [False, True])
@pytest.mark.parametrize("fate", [Fate.FINALIZATION, Fate.BOOT_LOADER, Fate.GREENBOOT])
def test_the_old_deployment_never_boots_with_the_new_files(rig, fate, soft):
    rig.grant(rig.prepare(rig.publish(fate), NEW, File("/etc/added", "")), soft=soft, revert=REVERT)
    rig.run(1000)
    assert_back_as_it_was(rig)
    assert (len(rig.machine.requests), rig.report.claim.reverted) == (2, False)


def test_files_that_a_power_cut_left_in_effect_are_reported_until_the_next_boot(rig):
    desired = rig.prepare(rig.publish(), NEW)
    kill_at(rig, "after run", "reboot", then=rig.machine.power_cut)
    rig.reboot(desired, revert=REVERT)
    assert (rig.booted_with[-1][NEW.path], rig.etc()) == (NEW.content, {OLD.path: OLD.content})
    rig.kill()
    rig.end_attempt()
    assert rig.report.unwanted_files
    rig.reboot()
    assert_back_as_it_was(rig)


def test_a_saved_file_is_readable_only_by_its_owner(rig):
    rig.machine.files.write("/etc/private.d/key", Entry(b"secret", 0o644))
    rig.grant(rig.prepare(rig.publish(), File("/etc/private.d/key", "other")))
    rig.until(lambda: rig.machine.power is Power.STOPPING)
    folder = "/var/lib/haulout/update"
    saved = [rig.machine.files.read(f"{folder}/{name}") for name in rig.machine.files.names(folder)]
    assert [entry.mode for entry in saved if entry.data == b"secret"] == [0o600]
