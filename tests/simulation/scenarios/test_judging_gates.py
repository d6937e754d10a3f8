"""How a HealthGate judges a release."""

import dataclasses

import pytest

from haulout.api import names
from haulout.api.host import Result, Step
from haulout.api.policy import QuarantinedRelease
from tests.simulation.admin import FIRST_IMAGE
from tests.simulation.scenarios.gate_scenes import (
    DOWN,
    FIRING,
    QUIET,
    outcome,
    prometheus_gate,
    roll_out_errors,
)
from tests.simulation.workloads import App


def test_an_image_that_boots_but_fails_a_gate_is_quarantined_after_two_hosts(world):
    world.settled_pool("w", 6, disruption={"maxUnavailable": 3})
    world.gates.add("errors")
    roll_out_errors(world)
    world.finish()
    (quarantine,) = world.api.all(QuarantinedRelease)
    assert sum(world.reboots()) == 2
    assert [each.result for each in quarantine.spec.evidence] == [Result.UNHEALTHY] * 2
    assert "HealthGate errors fails" in quarantine.spec.evidence[0].explanation

    fixed = world.roll_out("w")  # The gate still fails for those two, and must not hold their fix.
    world.finish()
    assert (world.running(), world.verdict("w")) == ([fixed] * 6, "Ready")


def test_a_query_is_asked_for_each_node_by_name(world):
    world.settled_pool("w", 3, disruption={"maxUnavailable": 2})
    prometheus_gate(world, 'errors{node="$node"}', judgesRelease=True)
    bad = world.admin.release_of(world.roll_out("w"))
    world.gates.prometheus = lambda query: (
        FIRING if world.nodes[query.split('"')[1]].machine.release == bad else QUIET
    )
    world.run_until(lambda: world.api.all(QuarantinedRelease))
    assert sum(world.reboots()) == 2


def test_a_failure_that_ends_before_the_deadline_is_no_failure(world):
    world.settled_pool("w", 1)
    world.gates.rebuild_seconds = 120
    world.gates.add("storage", judgesRelease=True)
    world.roll_out("w")
    world.run_to("w-1", Step.SOAKING)
    world.run(60)
    assert (world.step_of("w-1"), world.cordoned()) == (Step.SOAKING, [])
    world.finish()
    assert outcome(world, "w-1").result is Result.SUCCEEDED


def test_unknown_never_blames_the_release(world):
    world.settled_pool("w", 2)
    prometheus_gate(world, judgesRelease=True)
    world.roll_out("w")
    world.run_to("w-1", Step.REBOOTING)
    world.gates.prometheus = lambda query: DOWN
    world.run(600)
    assert (outcome(world, "w-1").result, world.reboots(), world.cordoned()) == (
        Result.INCONCLUSIVE,
        [1, 0],
        [],
    )
    world.gates.prometheus = lambda query: QUIET
    world.run_until(lambda: world.verdict("w") == "Ready")
    assert (world.reboots(), world.api.all(QuarantinedRelease)) == ([1, 1], [])


def test_a_gate_that_had_not_passed_before_the_drain_blames_nobody(world):
    world.settled_pool("w", 1)
    roll_out_errors(world)
    world.run_to("w-1", Step.REBOOTING)
    world.gates.add("errors")
    world.finish()
    assert (outcome(world, "w-1").result, world.api.all(QuarantinedRelease)) == (Result.INCONCLUSIVE, [])


def test_the_verdict_survives_a_change_of_leader(world):
    world.settled_pool("w", 1)
    world.gates.add("errors")
    roll_out_errors(world)
    world.run_to("w-1", Step.SOAKING)
    world.restart_controller()
    world.finish()
    assert outcome(world, "w-1").result is Result.UNHEALTHY


def test_a_host_is_not_blamed_for_the_drain_of_another(world):
    world.settled_pool("w", 3, disruption={"maxUnavailable": 2, "drain": {"timeoutSeconds": 3000}})
    waits = {names.DRAIN_LABEL: "wait-completed"}
    world.workloads.add(App("job", fate="finishes", labels=waits, prefers=("w-3",), runs_for=5000))
    prometheus_gate(world, judgesRelease=True, passingSeconds=5)
    world.roll_out("w")
    world.run_to("w-3", Step.DRAINING)
    world.gates.prometheus = lambda query: FIRING
    world.run(600)
    assert (world.step_of("w-2"), world.step_of("w-3")) == (Step.SOAKING, Step.DRAINING)
    assert "judged once w-3 is back" in world.message("w")


def test_a_release_whose_first_host_closes_the_gate_for_all_is_quarantined_and_rolled_back(world):
    nodes = world.settled_pool(
        "w", 4, disruption={"maxUnavailable": 2}, crashTolerance={"onTrip": "Rollback"}
    )
    prometheus_gate(world, judgesRelease=True)
    bad = world.admin.release_of(world.roll_out("w"))
    world.gates.prometheus = lambda query: FIRING if bad in (n.machine.release for n in nodes) else QUIET
    world.run(900)
    assert (len(world.api.all(QuarantinedRelease)), world.reboots()) == (1, [2, 0, 0, 0])
    assert world.running() == [FIRST_IMAGE] * 4


def quarantined(world):
    return [each.spec.digest for each in world.api.all(QuarantinedRelease)]


@pytest.mark.parametrize("cause", ["lent", "down"])
def test_a_release_is_not_blamed_while_another_node_is_out_for_a_cause_of_its_own(world, cause):
    *_, other = world.settled_pool("w", 4, disruption={"maxUnavailable": 2})
    prometheus_gate(world, judgesRelease=True)
    world.roll_out("w")
    world.run_to("w-1", Step.REBOOTING)
    world.admin.start_maintenance("w-4") if cause == "lent" else other.sicken()
    world.gates.prometheus = lambda query: FIRING
    world.run(900)
    assert (outcome(world, "w-1").result, quarantined(world)) == (Result.INCONCLUSIVE, [])
    assert "w-4" in outcome(world, "w-1").explanation


def test_a_gate_for_the_whole_cluster_judges_one_release_at_a_time(world):
    world.settings = dataclasses.replace(world.settings, max_unavailable="100%")
    nodes = world.settled_pool("a", 3)
    world.settled_pool("b", 3)
    prometheus_gate(world, judgesRelease=True)
    bad = world.admin.release_of(world.roll_out("a"))
    world.roll_out("b")
    world.gates.prometheus = lambda query: FIRING if bad in (n.machine.release for n in nodes) else QUIET
    world.run(1500)
    assert quarantined(world) == [bad]


@pytest.mark.parametrize(("hosts", "trips"), [(2, True), (4, False)])
def test_errors_that_close_the_gate_only_after_several_hosts(world, hosts, trips):
    """After many successes, one failure is too little to roll them all back."""
    nodes = world.settled_pool("w", 6)
    prometheus_gate(world, judgesRelease=True)
    bad = world.admin.release_of(world.roll_out("w"))
    world.gates.prometheus = lambda _: (
        FIRING if sum(n.machine.release == bad for n in nodes) >= hosts else QUIET
    )
    world.run(1500)
    assert (sum(world.reboots()), quarantined(world), world.verdict("w")) == (hosts, [bad] * trips, "Stalled")
    assert trips or f"since the update of w-{hosts}" in world.message("w", "Stalled")


def test_a_host_that_a_gate_holds_by_name_keeps_no_other_from_a_slot(world):
    world.settings = dataclasses.replace(world.settings, max_unavailable=1)
    world.settled_pool("w", 3)
    prometheus_gate(world, 'errors{node="$node"}', judgesRelease=True)
    world.gates.prometheus = lambda query: FIRING if "w-1" in query else QUIET
    world.roll_out("w")
    world.run(900)
    assert (world.reboots(), "for w-1" in world.message("w")) == ([0, 1, 1], True)
    world.gates.prometheus = lambda query: QUIET
    world.run_until(lambda: world.verdict("w") == "Ready")


def test_one_hosts_own_fault_does_not_quarantine_a_release_under_a_budget_of_one(world):
    first, *_ = world.settled_pool("w", 3)
    prometheus_gate(world, 'errors{node="$node"}', judgesRelease=True)
    world.roll_out("w")
    world.gates.prometheus = lambda query: FIRING if "w-1" in query and first.reboots else QUIET
    world.run(1200)
    assert (world.reboots(), quarantined(world)) == ([1, 1, 1], [])
