"""No wrong clock, and no step of one, reboots a host or judges a release."""

from dataclasses import replace
from datetime import timedelta

import pytest

from haulout.api.host import Step
from haulout.api.policy import QuarantinedRelease
from haulout.sandbox.hosts.machine import Fate
from tests.simulation.admin import ADMIN, health

HOURS = 3 * 3600
SLOW_HEALTH = health(
    "Reboot",
    unhealthyConditions=[{"type": "Ready", "status": "False", "forSeconds": 300}],
    maxUnhealthy="100%",
)
every_step = pytest.mark.parametrize(
    ("leader", "server"), [(HOURS, 0), (-HOURS, 0), (0, HOURS), (0, -HOURS), (HOURS, HOURS), (-HOURS, -HOURS)]
)


def hand_over_and_forget(world, offset):
    """The worst case: both clocks are off, and the last leader's time is lost. Only serials keep order."""
    world.stop_controller()
    world.clocks.leader_offset = world.clocks.server_offset = offset
    world.clocks.last_reading = None
    world.start_controller()
    world.run(1)


@pytest.mark.parametrize(("before", "after"), [(HOURS, 0), (180, 0), (0, 180)])
def test_one_request_reboots_each_host_once_across_a_handover(unjudged, before, after):
    world = unjudged
    world.settled_pool("w", 2)
    hand_over_and_forget(world, before)
    world.admin.request("w", "reboot")
    world.run_until(lambda: world.state("w").requests)
    hand_over_and_forget(world, after)
    world.settle()
    assert (world.reboots(), world.verdict("w")) == ([1, 1], "Ready")


def test_a_request_counts_although_the_last_reboot_seems_to_be_later(unjudged):
    world = unjudged
    world.settled_pool("w", 1)
    for offset in (HOURS, 0):
        hand_over_and_forget(world, offset)
        world.admin.request("w", "reboot")
        world.settle()
    assert world.reboots() == [2]


def test_a_request_from_before_serials_is_served_once_whatever_its_time(unjudged):
    world = unjudged
    world.settled_pool("w", 1)
    world.stop_controller()
    api, serials = world.ledger.as_(ADMIN), dict.fromkeys(("servedSerial", "joinedSerial", "seenSerial"))
    api.merge("ManagedHost", "w-1", {"spec": serials})
    request = {"kind": "reboot", "token": "old", "at": world.api.timestamp(HOURS)}
    api.merge("HostPoolState", "w", {"spec": {"requests": [request]}})
    world.start_controller()
    world.settle()
    assert world.reboots() == [1]
    world.admin.request("w", "reboot")
    world.settle()
    assert world.reboots() == [2]


@pytest.mark.parametrize(("failed", "lifted"), [(HOURS, 0), (0, HOURS)])
def test_a_lifted_quarantine_forgets_the_old_failures_and_no_new_ones(unjudged, failed, lifted):
    world = unjudged
    world.settled_pool("w", 3)
    hand_over_and_forget(world, failed)
    world.roll_out("w", Fate.BOOT_LOADER)
    world.settle()
    assert world.api.all(QuarantinedRelease)
    hand_over_and_forget(world, lifted)
    world.admin.pause("w")
    world.admin.lift_quarantines()
    world.run(60)
    assert not world.api.all(QuarantinedRelease)
    hand_over_and_forget(world, 0)
    before = sum(world.reboots())
    world.admin.pause("w", False)
    world.admin.request("w", "retry")
    world.settle()
    assert world.api.all(QuarantinedRelease)
    assert 0 < sum(world.reboots()) - before <= 2


def test_one_retry_is_one_more_try_whatever_its_time(unjudged):
    world = unjudged
    node, _ = world.settled_pool("w", 2, crashTolerance={"failureThreshold": 5, "sampleSize": 5})
    node.machine.fates[world.admin.release_of(world.roll_out("w"))] = Fate.BOOT_LOADER
    world.settle()
    hand_over_and_forget(world, HOURS)
    world.admin.request("w", "retry")
    world.run_until(lambda: world.state("w").requests)
    hand_over_and_forget(world, 0)
    world.settle()
    assert world.reboots() == [2, 1]


@every_step
@pytest.mark.parametrize("handover", [False, True])
def test_a_step_during_a_reboot_is_no_verdict(unjudged, leader, server, handover):
    world = unjudged
    world.settled_pool("w", 2)
    world.roll_out("w")
    world.run_to("w-1", Step.REBOOTING)
    world.clocks.step(leader, server)
    if handover:
        world.restart_controller()
    world.run(900)
    assert [outcome.result for outcome in world.state("w").outcomes] == ["Succeeded"] * 2


@every_step
def test_a_step_neither_shortens_nor_prevents_the_wait_for_a_repair(unjudged, leader, server):
    world = unjudged
    (node,) = world.settled_pool("w", 1, health=SLOW_HEALTH)
    node.sicken()
    world.run(100)
    world.clocks.step(leader, server)
    world.run(50)
    world.restart_controller()
    world.run(140)
    assert world.step_of("w-1") is None
    world.run(60)
    assert world.step_of("w-1")


@pytest.mark.parametrize(("leader", "server"), [(HOURS, 0), (0, HOURS)])
def test_one_clock_cannot_open_a_window(world, leader, server):
    world.settled_pool("w", 1, rollout={"windows": [{"start": "15:00", "end": "16:00"}]})
    world.roll_out("w")
    world.run(60)
    world.clocks.step(leader, server)
    world.restart_controller()
    world.run(HOURS - 300)
    assert world.reboots() == [0]
    world.settle()
    assert world.reboots() == [1]


@pytest.mark.parametrize("step", [180, -180])
def test_the_controllers_time_returns_to_the_time_of_day(unjudged, step):
    world = unjudged
    world.settled_pool("w", 1)
    world.clocks.step(step, step)
    for number in range(200):
        world.admin.label("w-1", "nudge", str(number))
        world.run(10)
    assert world.controller.clock.lag == timedelta(0)


def test_a_slow_kubelet_clock_does_not_shorten_the_wait_or_the_upgrade_hold(world):
    (node,) = world.settled_pool("w", 1, health=SLOW_HEALTH)
    node.kubelet.clock_offset = -HOURS
    world.admin.signal("Active")
    node.sicken()
    world.run(890)
    assert world.step_of("w-1") is None
    world.run(30)
    assert world.step_of("w-1")


def test_a_monitor_that_renews_its_transition_time_does_not_put_off_the_repair(world):
    (node,) = world.settled_pool("w", 1, health=SLOW_HEALTH)
    node.sicken()
    for minute in range(6):
        world.run(55)
        bad = {"type": "Ready", "status": "False", "lastTransitionTime": world.api.timestamp()}
        if not world.host("w-1").spec.unhealthy:
            world.admin.patch_node("w-1", {"status": {"conditions": [bad]}})
        if minute == 2:
            world.restart_controller()
    assert world.events("Unhealthy")


@pytest.mark.parametrize("spec", [{}, {"health": SLOW_HEALTH}])
def test_a_flapping_node_gets_one_event_and_degrades_its_pool_until_it_stops(world, spec):
    node, _ = world.settled_pool("w", 2, **spec)
    for _ in range(5):
        node.blink(100)
        world.run(150)
    assert (len(world.events("NodeFlapping")), world.reason("w", "Degraded")) == (1, "NodeFlapping")
    assert "w-1" in world.message("w", "Degraded")
    world.run(1800)
    assert (world.reason("w", "Degraded"), world.reboots()) == ("Healthy", [0, 0])


def test_reboots_that_were_asked_for_are_not_flapping(world):
    (node,) = world.settled_pool("w", 1)
    node.machine.timing = replace(node.machine.timing, boot=90)
    for _ in range(3):
        world.admin.request("w", "reboot")
        world.run(300)
    assert (world.reboots(), world.events("NodeFlapping")) == ([3], [])
