"""A broken host does not wait for a window, and is not put back into service."""

import pytest

from haulout.api import names
from haulout.api.host import Step
from haulout.sandbox.hosts.machine import Fate
from tests.simulation.admin import FIRST_IMAGE
from tests.simulation.verdicts import CLOSED, soaking


def broken_on_a_weekday(world, **spec):
    """The first host is healthy on the release, and the second is broken by it. Then the window closes."""
    nodes = world.settled_pool("w", 3, **spec)
    image = world.roll_out("w")
    nodes[1].machine.fates[world.admin.release_of(image)] = Fate.UNHEALTHY
    world.run_to("w-2", Step.REBOOTING)
    world.admin.edit("w", rollout=CLOSED)
    world.run(1000)
    return image


@pytest.mark.parametrize("how", ["rollback", "undo", "fixed release"])
def test_a_broken_host_does_not_wait_for_a_window(world, admin, how):
    tolerance = {"failureThreshold": 1, "onTrip": "Rollback" if how == "rollback" else "Halt"}
    bad = broken_on_a_weekday(world, crashTolerance=tolerance)
    good = world.roll_out("w") if how == "fixed release" else FIRST_IMAGE
    if how == "undo":
        admin.request("w", "undo")
    world.run(1000)
    assert (world.running(), world.cordoned()) == ([bad, good, FIRST_IMAGE], [])
    assert "window is closed" in world.message("w")
    admin.request("w", "expedite")
    world.run(1000)
    assert world.running() == [good] * 3


def test_status_says_why_a_rollback_waits(world):
    broken_on_a_weekday(world, crashTolerance={"failureThreshold": 1, "onTrip": "Rollback"})
    said = world.message("w", "Stalled").partition("The rollback of w-1 is waiting.")[2]
    assert ("w-1: The maintenance window is closed" in said, "haulout expedite w" in said) == (True, True)


def test_expedite_lifts_the_window_for_reboots_that_were_requested_before_it(world, admin):
    world.settled_pool("w", 2, rollout=CLOSED)
    for request, reboots in (("reboot", 0), ("expedite", 1), ("reboot", 1), ("expedite", 2)):
        admin.request("w", request)
        world.run(1000)
        assert world.reboots() == [reboots] * 2


@pytest.mark.parametrize("how", ["skip", "relabel", "abandon"])
def test_a_broken_node_that_leaves_its_pool_stays_cordoned(world, admin, how):
    broken_on_a_weekday(world)
    if how == "abandon":
        admin.edit("w", deletion={"policy": "Abandon"})
        admin.delete("HostPool", "w")
    else:
        admin.label("w-2", *((names.SKIP_LABEL, "true") if how == "skip" else ("pool", "none")))
    world.run(1000)
    assert (world.host("w-2"), world.cordoned()) == (None, ["w-2"])
    assert "Fix it, then uncordon it" in world.events("ReleaseIncomplete")[0].message


def test_a_node_that_is_skipped_as_it_fails_its_soak_is_cordoned(world, admin):
    soaking(world).sicken()
    world.run(60)
    admin.label("w-1", names.SKIP_LABEL, "true")
    world.finish()
    assert (world.host("w-1"), world.cordoned()) == (None, ["w-1"])
