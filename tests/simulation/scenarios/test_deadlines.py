"""No host keeps a slot for ever, or is drained without end."""

import pytest

from haulout.api import names
from haulout.api.host import Step
from tests.simulation.admin import FIRST_IMAGE, health
from tests.simulation.scenarios.test_drains import lonely, start
from tests.simulation.workloads import App

HOUR = {"drain": {"timeoutSeconds": 3600}}


def drains_of(world, node):
    return sum(each.about.name == node for each in world.events("SlotGiven"))


def taint(world, present):
    world.admin.taint("w-1", names.AUTOSCALER_TAINTS[0], present)


INTERRUPTIONS = {
    "not ready": lambda world, on: world.nodes["w-1"].kubelet.set_ready(not on),
    "inhibitor": lambda world, on: world.nodes["w-1"].inhibit("backup" if on else None),
    "autoscaler": taint,
    "upgrade": lambda world, on: world.admin.signal("Active" if on else "Inactive"),
}


@pytest.mark.parametrize("interrupt", INTERRUPTIONS.values(), ids=INTERRUPTIONS)
def test_every_abandoned_drain_is_one_of_three_tries(world, interrupt):
    start(world, 2, lonely(operated=True), disruption=HOUR)
    world.run_to("w-1", Step.DRAINING)
    for _ in range(10):
        world.run(100)
        interrupt(world, True)
        world.run(40)
        interrupt(world, False)
    world.run(600)
    assert (drains_of(world, "w-1"), world.cordoned(), world.reason("w", "Stalled")) == (3, [], "GivenUp")


def test_the_tries_are_forgotten_when_the_host_no_longer_needs_the_update(world, admin):
    start(world, 2, lonely(operated=True))
    world.run_until(lambda: world.host("w-1").spec.backoff)
    admin.move("w", FIRST_IMAGE)
    world.finish()
    assert (world.verdict("w"), world.host("w-1").spec.backoff) == ("Ready", None)


def test_a_pause_is_not_a_try(world, admin):
    start(world, 2, lonely(operated=True), disruption=HOUR)
    for _ in range(4):
        world.run_until(lambda: "w-1" in world.cordoned(), within=300)
        admin.pause("w")
        world.run_to("w-1", None)
        admin.pause("w", False)
    assert world.host("w-1").spec.backoff is None


def test_a_node_that_keeps_recovering_during_its_repairs_drain_meets_the_daily_limit(world):
    (node,) = world.settled_pool("w", 1, health=health("Reboot"))
    world.workloads.add(App("web"))
    world.run(10)
    for _ in range(10):
        node.blink(60)
        world.run(100)
    assert (drains_of(world, "w-1"), world.reboots()) == (3, [0])


def refuse(world, test):
    world.refuses = lambda what, patch: what == "patch Node w-1" and test(patch.get("spec", {}))


REFUSALS = {"the cordon": lambda spec: spec.get("unschedulable"), "every write": lambda spec: True}


@pytest.mark.parametrize("test", REFUSALS.values(), ids=REFUSALS)
def test_a_node_that_cannot_be_cordoned_gives_its_slot_to_the_others(world, test):
    world.settled_pool("w", 2)
    refuse(world, test)
    world.roll_out("w")
    world.finish()
    assert (world.reboots(), drains_of(world, "w-1"), world.step_of("w-1")) == ([0, 1], 3, None)
    assert "a policy denied the request" in world.message("w", "Stalled")


def test_so_does_one_whose_lease_cannot_be_taken(world, admin):
    world.settled_pool("w", 2)
    admin.take_lease("w-1", 1)
    world.refuses = lambda what, patch: what == "patch Lease node-w-1"
    world.run(5)
    world.roll_out("w")
    world.finish()
    assert (world.reboots(), "Lease medik8s-leases/node-w-1" in world.message("w", "Stalled")) == (
        [0, 1],
        True,
    )


def test_so_does_a_repair(world):
    (node,) = world.settled_pool("w", 1, health=health("Reboot"))
    refuse(world, REFUSALS["the cordon"])
    node.sicken()
    world.run(600)
    assert (world.step_of("w-1"), world.reboots(), world.verdict("w")) == (None, [0], "Stalled")
    assert "a policy denied the request" in world.message("w", "Stalled")


def test_a_node_that_cannot_be_uncordoned_gives_up_its_slot_and_calls_for_a_person(world):
    start(world, 2)
    refuse(world, lambda spec: spec.get("unschedulable", True) is None)
    world.run(900)
    assert (world.step_of("w-1"), world.cordoned(), world.reason("w", "Stalled")) == (
        None,
        ["w-1"],
        "WriteRefused",
    )
    refuse(world, lambda spec: False)
    world.finish()
    assert (world.reboots(), world.cordoned()) == ([1, 1], [])


def keep_uncordoning(world):
    def lift(entry):
        if entry.key == "w-1" and entry.new.raw["spec"].get("unschedulable"):
            world.timeline.after(0.01, lambda: world.admin.cordon("w-1", False))

    world.ledger.listen("Node", lift)


def test_a_fight_over_the_cordon_ends(world):
    world.settled_pool("w", 2)
    keep_uncordoning(world)
    world.roll_out("w")
    world.finish()
    assert (world.reboots(), "does not stay cordoned" in world.message("w", "Stalled")) == ([0, 1], True)
    assert len(world.events("Recordoned")) == 9


def test_a_fight_over_the_cordon_of_a_failed_host_slows_down(world):
    (node,) = world.settled_pool("w", 1, "external", health=health("Template"))
    world.remediator.works = False
    node.sicken()
    world.settle()
    keep_uncordoning(world)
    world.admin.cordon("w-1", False)
    world.run(3600)
    assert 10 < len(world.events("Recordoned")) < 25
    assert "Something keeps uncordoning the node" in str(world.host("w-1").status.blockers)
