"""What a HealthGate holds, and what it never holds."""

import dataclasses
from itertools import pairwise

import pytest

from haulout.api.host import Result, Step
from haulout.api.maintenance import HostMaintenance
from haulout.plan.core.snapshot import Snapshot
from haulout.plan.model.timers import no_timer_is_running
from haulout.sandbox.hosts.machine import Fate
from tests.simulation.admin import FIRST_IMAGE, health
from tests.simulation.gates import KIND, URL
from tests.simulation.scenarios.gate_scenes import (
    FIRING,
    FOR_EVER,
    closed_pool,
    outcome,
    prometheus_gate,
    refuse,
    slots,
    uncordons,
)


def test_the_next_host_waits_until_the_storage_has_rebuilt(world):
    world.settled_pool("w", 3)
    world.gates.rebuild_seconds = 500
    world.gates.add("storage")
    image = world.roll_out("w")
    world.run_to("w-1", Step.SOAKING)
    world.run(100)
    assert (world.reboots(), world.cordoned()) == ([1, 0, 0], [])
    assert (
        'HealthGate storage fails: the expression is false for Report storage (status.health is "WARN")'
        in world.message("w")
    )
    world.finish()
    assert world.running() == [image] * 3


def test_a_stale_pass_admits_nobody(world):
    """The storage says OK throughout the reboot, and reports the damage only after the soak."""
    world.settled_pool("w", 2)
    world.gates.report_seconds, world.gates.rebuild_seconds = 200, 600
    world.gates.add("storage", passingSeconds=250)
    world.roll_out("w")
    world.finish()
    assert slots(world)[1] - uncordons(world)[0] > 600


def test_the_pass_that_returns_a_host_which_fell_back_admits_no_other(world):
    world.settled_pool("w", 3, disruption={"maxUnavailable": 2})
    world.gates.report_seconds = FOR_EVER
    world.gates.add("storage")
    world.roll_out("w", Fate.BOOT_LOADER)
    world.finish()
    assert slots(world)[1] - uncordons(world)[0] >= 30


def test_the_count_starts_at_the_return_of_a_host_that_registers_again_outside_its_pool(world, admin):
    node, _ = world.settled_pool("w", 2)
    world.gates.report_seconds = FOR_EVER
    world.gates.add("storage", passingSeconds=100)
    world.roll_out("w")
    world.run_to("w-1", Step.REBOOTING)
    admin.delete("Node", "w-1")
    world.run(1)
    node.kubelet.register()
    admin.label("w-1", "pool", "none")
    world.finish()
    assert slots(world)[1] - uncordons(world)[0] > 99


def test_one_pass_admits_one_host_whatever_the_budgets(world):
    world.settings = dataclasses.replace(world.settings, max_unavailable="100%")
    world.restart_controller()
    for pool in "ab":
        world.settled_pool(pool, 2, disruption={"maxUnavailable": 2})
    world.gates.report_seconds = FOR_EVER
    world.gates.add("storage")
    world.run(100)
    for pool in "ab":
        world.admin.request(pool, "reboot")
    world.finish()
    times = slots(world)
    assert world.reboots() == [1] * 4
    assert all(later - earlier >= 30 for earlier, later in pairwise(times))


@pytest.mark.parametrize("borrowed", ["a-2", "b-1"])
def test_a_slot_that_it_does_not_hold_restarts_the_count_within_the_same_pass(world, admin, borrowed):
    world.settings = dataclasses.replace(world.settings, max_unavailable="100%")
    world.restart_controller()
    for pool in "ab":
        world.settled_pool(pool, 3, disruption={"maxUnavailable": 2})
    world.gates.report_seconds = FOR_EVER
    world.gates.add("storage")
    admin.pause("a")
    admin.request("a", "reboot", "a-1")
    world.run(100)
    admin.start_maintenance(borrowed)
    admin.pause("a", False)
    world.run(100)
    maintenance, reboot = slots(world)
    assert reboot - maintenance >= 30


def test_the_count_starts_again_when_a_node_returns_by_itself(world):
    _, other = world.settled_pool("w", 2)
    world.gates.report_seconds = FOR_EVER
    world.gates.add("storage", passingSeconds=300)
    world.run(400)
    world.admin.cordon(other.name)
    world.run(10)
    world.admin.cordon(other.name, False)
    world.roll_out("w")
    world.run(290)
    assert (slots(world), "The next host may start at" in world.message("w")) == ([], True)
    world.run_to("w-1", Step.DRAINING)


def test_a_new_leader_counts_again(world):
    world.settled_pool("w", 1)
    world.gates.add("storage", passingSeconds=100)
    world.run(500)
    world.restart_controller()
    world.roll_out("w")
    world.run(99)
    assert slots(world) == []
    world.run(20)
    assert len(slots(world)) == 1


def test_the_controllers_time_does_not_jump_during_the_count(world):
    world.settled_pool("w", 1)
    world.gates.add("storage", passingSeconds=100)
    for seconds, may_jump in ((50, False), (60, True)):
        world.run(seconds)
        snapshot = Snapshot(world.controller.applier.cache.inputs())
        assert no_timer_is_running(snapshot, world.controller.clock.now()) == may_jump


def test_expedite_does_not_lift_it_and_after_an_hour_it_calls_for_a_person(world, admin):
    closed_pool(world)
    world.roll_out("w")
    world.run(20)
    admin.request("w", "expedite")
    world.run(3000)
    assert (world.verdict("w"), world.staged()) == ("Reconciling", ["w-1", "w-2"])
    world.restart_controller()
    world.run(700)
    assert (world.reason("w", "Stalled"), world.reboots()) == ("HealthGateStuck", [0, 0])
    admin.delete("HealthGate", "storage")
    world.finish()
    assert world.reboots() == [1, 1]


def test_it_holds_only_the_pools_that_it_selects(world, admin):
    for pool in "ab":
        world.settled_pool(pool, 1)
    admin.api.merge("HostPool", "a", {"metadata": {"labels": {"storage": "yes"}}})
    world.gates.add("storage", poolSelector={"matchLabels": {"storage": "yes"}})
    world.gates.degrade(FOR_EVER)
    for pool in "ab":
        admin.request(pool, "reboot")
    world.finish()
    assert world.reboots() == [0, 1]


def test_it_never_holds_a_host_that_has_begun(world):
    world.settled_pool("w", 2)
    world.gates.add("storage")
    world.roll_out("w")
    world.run_to("w-1", Step.DRAINING)
    world.gates.degrade(FOR_EVER)
    world.finish()
    assert (world.reboots(), world.cordoned(), outcome(world, "w-1").result) == ([1, 0], [], Result.SUCCEEDED)


def test_it_never_holds_a_repair(world):
    node, *_ = closed_pool(world, health=health("Reboot"))
    node.sicken()
    world.finish()
    assert world.reboots() == [1, 0]


def test_it_never_holds_the_rollback_of_a_host_that_is_down(world):
    world.settled_pool("w", 2, crashTolerance={"onTrip": "Rollback"})
    world.gates.add("storage")
    world.roll_out("w", Fate.UNHEALTHY)
    world.run_to("w-1", Step.REBOOTING)
    world.gates.degrade(FOR_EVER)
    world.finish()
    assert (world.running(), world.reboots()) == ([FIRST_IMAGE] * 2, [2, 0])


@pytest.mark.parametrize(("gate", "reboots"), [("storage", [1, 0]), ("errors", [2, 0])])
def test_the_rollback_of_a_serving_host_waits_only_for_gates_that_do_not_judge(world, admin, gate, reboots):
    world.settled_pool("w", 2, crashTolerance={"onTrip": "Rollback"})
    world.gates.add(gate)
    image = world.roll_out("w")
    world.run_until(lambda: outcome(world, "w-1"))
    world.gates.raises_errors = lambda release: True
    world.gates.degrade(FOR_EVER)
    admin.quarantine(image)
    world.finish()
    assert world.reboots() == reboots


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda world: world.admin.delete(KIND, "storage"), "no Report is named storage"),
        (lambda world: (world.api.missing.add(KIND), world.controller.relist()), "is not installed"),
        (lambda world: refuse(world, KIND), "HealthGate storage is unknown"),
        (lambda world: refuse(world, "HealthGate"), "HealthGate objects cannot be read"),
        (
            lambda world: (world.api.missing.add("HealthGate"), world.controller.relist()),
            "The CRD of HealthGate is not installed",
        ),
        (
            lambda world: world.admin.put("HealthGate", "new", {"passingSeconds": "soon"}),
            "HealthGate new cannot work",
        ),
    ],
)
def test_what_cannot_be_read_holds_updates_and_no_repair(world, spoil, reason):
    node, _ = world.settled_pool("w", 2, health=health("Reboot"))
    world.gates.add("storage")
    world.run(60)
    spoil(world)
    world.roll_out("w")
    world.run(300)
    assert (world.reboots(), reason in world.message("w")) == ([0, 0], True)
    node.sicken()
    world.run(600)
    assert world.reboots() == [1, 0]


@pytest.mark.parametrize(
    ("spec", "problem"),
    [
        ({"resource": {"expression": "object.status.health =="}}, "syntax error at line 1"),
        ({"resource": {"expression": "node == 'a'", "name": "absent"}}, "it needs judgesRelease"),
        ({"resource": {"apiVersion": "v1", "kind": "Secret"}}, "never reads Secrets"),
        ({"resource": None, "prometheus": {"url": URL, "query": "up"}}, "controller.prometheusURLs"),
        ({"resource": None, "prometheus": {"url": URL, "query": "up{node=$node}"}}, "needs judgesRelease"),
    ],
)
def test_a_gate_that_cannot_work_says_so_at_once(world, admin, spec, problem):
    read = []
    world.api.intercept = lambda verb, kind, key: read.append(kind)
    world.gates.add("storage")
    admin.api.merge("HealthGate", "storage", {"spec": spec})
    world.run(2)
    condition = world.gates.gate("storage").condition
    assert (condition.status, condition.reason) == ("Unknown", "InvalidSpec")
    assert problem in condition.message
    assert (len(world.events("GateInvalid")), "Secret" in read) == (1, False)


def test_a_silent_watch_does_not_hide_a_failure(world):
    world.settled_pool("w", 1)
    world.gates.add("storage")
    world.run(60)
    world.controller.stall(KIND, 600)
    world.gates.degrade(FOR_EVER)
    world.roll_out("w")
    world.run(300)
    assert slots(world) == []


def test_polling_writes_nothing_and_a_slot_needs_an_answer_from_after_the_count(world):
    world.settled_pool("w", 2)
    prometheus_gate(world, passingSeconds=25)
    world.run(60)
    written = world.last_write
    world.run(200)
    assert world.last_write == written
    world.roll_out("w")
    world.run_until(lambda: uncordons(world))
    world.run(24.5)
    world.gates.prometheus = lambda query: FIRING
    world.run(100)
    assert (len(slots(world)), world.gates.gate("errors").passing) == (1, "False")


def test_maintenance_is_not_held_but_its_requester_is_told_of_the_gate(world):
    closed_pool(world)
    name = world.admin.start_maintenance("w-1")
    world.run(60)
    ready = world.api.peek(HostMaintenance, name).status.condition("Ready")
    assert (ready.status, "HealthGate storage does not pass" in ready.message) == ("True", True)
