"""A bootc host on which greenboot checks each boot, and may change the default image."""

import pytest

from haulout.sandbox.hosts.machine import Fate, Timing
from tests.unit.agent.rig import started


def test_a_fallback_of_the_boot_loader_is_not_explained_by_greenboots_last_good_check():
    rig = started(timing=Timing(failing=0))
    rig.machine.has_greenboot = True
    rig.reboot()
    rig.reboot(rig.prepare(rig.publish(Fate.BOOT_LOADER)))
    assert "boot loader" in rig.report.claim.explanation
    assert rig.machine.next_release == rig.installed.id


@pytest.mark.parametrize("greenboot_runs_after", [0, 3, 200])
@pytest.mark.parametrize("reboot", ["requested", "unplanned", "failed finalization", "boot loader"])
def test_greenboot_queues_no_downgrade_for_an_image_that_was_not_booted(reboot, greenboot_runs_after):
    rig = started(timing=Timing(failing=greenboot_runs_after))
    rig.machine.has_greenboot = True
    running = rig.publish()
    rig.update(running)
    rig.run(300)
    fates = {"failed finalization": Fate.FINALIZATION, "boot loader": Fate.BOOT_LOADER}
    desired = rig.prepare(rig.publish(fates.get(reboot, Fate.GOOD)))
    if reboot == "unplanned":
        rig.machine.reboot()
    else:
        rig.grant(desired if reboot in fates else None)
    rig.run(300)
    assert (len(rig.machine.boots), rig.machine.release) == (3, running.id)
    assert (rig.machine.next_release, rig.report.armed) == (running.id, False)
    assert reboot != "requested" or not any("fallback" in line for *_, line in rig.machine.journal)


def test_a_host_that_fell_back_is_not_released_before_greenboot_has_run():
    rig = started(timing=Timing(failing=60))
    rig.machine.has_greenboot = True
    rig.reboot(rig.prepare(rig.publish(Fate.BOOT_LOADER)))
    rig.release()
    rig.time += 120
    rig.machine.advance()
    assert rig.machine.next_release == rig.installed.id


def fallen_back(greenboot_runs_after):
    rig = started(timing=Timing(failing=greenboot_runs_after))
    rig.machine.has_greenboot = True
    rig.reboot(rig.prepare(rig.publish(Fate.BOOT_LOADER)))
    rig.end_attempt()
    return rig


def test_a_greenboot_that_hangs_is_named_and_does_not_prevent_a_reboot():
    rig = fallen_back(greenboot_runs_after=50000)
    rig.desire(rig.publish())
    rig.run(400)
    assert rig.report.error
    assert "greenboot" in rig.report.error.message
    rig.grant()
    rig.run(100)
    assert (len(rig.machine.boots), rig.machine.release) == (3, rig.installed.id)


@pytest.mark.parametrize("then", ["an update", "a reboot"])
def test_a_host_that_fell_back_is_not_rebooted_before_greenboot_has_run(then):
    """greenboot would drop what is staged, and make the failed image the default again."""
    rig = fallen_back(greenboot_runs_after=40)
    wanted = rig.publish() if then == "an update" else rig.installed
    rig.grant(rig.desire(wanted) if then == "an update" else None)
    rig.run(30)
    assert (len(rig.machine.boots), rig.report.prepared) == (2, "")
    assert then == "a reboot" or rig.report.staging
    rig.run(600)
    assert (len(rig.machine.boots), rig.machine.release, rig.machine.next_release) == (
        3,
        wanted.id,
        wanted.id,
    )
