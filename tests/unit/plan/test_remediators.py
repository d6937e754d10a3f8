"""Living with remediators. The test plays their part."""

import pytest

from haulout.api.external.core import Node
from tests.unit.plan.board import B, Board, image
from tests.unit.plan.test_repairs import HEALTH, STEPS, fences, healthy, sicken

ONLY_FENCING = {"health": HEALTH["health"] | {"repairs": STEPS[1:], "maxUnhealthy": "100%"}}
TIMED_OUT = "remediation.medik8s.io/nhc-timed-out"
MACHINE = {"metadata": {"annotations": {"machine.openshift.io/machine": "ops/m1"}}}


def fencing(**disruption):
    board = sicken(healthy(spec=ONLY_FENCING).edit({"disruption": disruption}))
    board.api.merge("Fence", "ops/n1", {"metadata": {"finalizers": ["fence.example/undo"]}})
    return board


def say(board, **conditions):
    status = {"conditions": [{"type": type_, "status": value} for type_, value in conditions.items()]}
    board.api.merge("Fence", "ops/n1", {"status": status})
    return board.settle()


def let_go(board):
    board.api.merge("Fence", "ops/n1", {"metadata": {"finalizers": None}})
    return board.settle()


def test_the_slot_and_the_cordon_stay_until_the_taint_is_gone_too():
    board = fencing()
    taint = {"key": "node.kubernetes.io/out-of-service", "effect": "NoExecute"}
    board.api.merge(Node, "n1", {"spec": {"taints": [taint]}})
    board.set_condition("n1", "True")
    assert let_go(board.settle()).slots() == board.cordoned() == ["n1"]
    board.api.merge(Node, "n1", {"spec": {"taints": None}})
    assert board.settle().slots() == board.cordoned() == []


def test_a_remediator_that_never_lets_go_costs_the_slot_only_until_a_deadline():
    board = fencing()
    board.set_condition("n1", "True")
    assert board.settle().wait(899).slots() == ["n1"]
    assert (board.wait(2).slots(), board.cordoned()) == ([], ["n1"])
    assert board.says("Stalled") == "True RemediationStuck"
    assert let_go(board).cordoned() == []


@pytest.mark.parametrize(("gate_is_met", "stalled"), [(True, "False None"), (False, "True Held")])
def test_readiness_gates_count_only_once_the_remediator_has_lifted_its_taints(gate_is_met, stalled):
    board = fencing(readinessGates=[{"conditionType": "Storage"}])
    board.set_condition("n1", "True")
    (fence,) = fences(board.settle())
    assert "deletionTimestamp" in fence["metadata"]
    assert let_go(board).wait(100).cordoned() == ["n1"]
    board.set_condition("n1", str(gate_is_met), "Storage")
    assert (board.wait(101).says("Stalled"), bool(board.cordoned())) == (stalled, not gate_is_met)


def test_a_dead_node_does_not_wait_behind_a_fence_that_has_done_its_work():
    board = sicken(healthy(spec=ONLY_FENCING), "n1", "n2")
    assert board.slots() == ["n1"]
    assert say(board, Succeeded="True").at("Remediating") == ["n1", "n2"]


def test_a_node_that_still_serves_does_wait_behind_it():
    conditions = [{"type": "Ready", "status": "Unknown"}, {"type": "KernelDeadlock", "status": "True"}]
    board = healthy(spec=ONLY_FENCING).edit({"health": {"unhealthyConditions": conditions}})
    board.set_condition("n2", "True", "KernelDeadlock")
    assert say(sicken(board), Succeeded="True").slots() == ["n1"]


@pytest.mark.parametrize(("ready", "at_once"), [("Unknown", True), ("False", False)])
def test_a_pod_that_will_not_leave_a_silent_node_does_not_delay_its_fence(ready, at_once):
    board = healthy(spec=ONLY_FENCING)
    board.add_pod("n1", **{"haulout.dev/drain": "wait-completed"})
    board.set_condition("n1", ready)
    assert bool(fences(board.settle().wait(301))) == at_once
    assert fences(board.wait(121))


def test_a_node_whose_machine_is_being_deleted_is_not_returned_to_service():
    board = say(fencing(), PermanentNodeDeletionExpected="True")
    board.set_condition("n1", "True")
    (fence,) = fences(board.settle())
    assert ("deletionTimestamp" in fence["metadata"], board.cordoned()) == (False, ["n1"])
    assert board.wait(3600).cordoned() == ["n1"]


def test_the_cordon_of_an_update_stays_on_a_node_whose_machine_is_being_deleted():
    board = healthy()
    board.api.merge(Node, "n1", MACHINE)
    board.put("Machine", "m1", {}, namespace="ops", finalizers=["machine"])
    assert board.edit(image(B)).at("Granted") == ["n1"]
    board.api.remove("Machine", "ops/m1")
    assert (board.settle().slots(), board.cordoned()) == ([], ["n1"])


def test_that_cordon_also_stays_when_the_pool_cannot_be_planned():
    board = healthy()
    board.api.merge(Node, "n1", MACHINE)
    board.put("Machine", "m1", {}, namespace="ops", finalizers=["machine"])
    assert board.edit(image(B)).at("Granted") == ["n1"]
    board.api.missing.add("QuarantinedRelease")
    board.api.remove("Machine", "ops/m1")
    assert (board.wait(120).slots(), board.cordoned()) == ([], ["n1"])


def test_it_also_stays_then_if_only_a_remediator_tells_of_the_deletion():
    board = healthy(spec=ONLY_FENCING).edit(image(B))
    assert board.at("Granted") == ["n1"]
    board.api.missing.add("QuarantinedRelease")
    board.put("Fence", "n1", {}, namespace="ops")
    say(board, PermanentNodeDeletionExpected="True")
    assert (board.wait(120).slots(), board.cordoned()) == ([], ["n1"])


def test_a_node_that_never_comes_back_keeps_its_slot_only_until_a_deadline():
    board = fencing().edit(image(B))
    board.api.remove(Node, "n1")
    assert board.settle().wait(1700).slots() == ["n1"]
    assert board.wait(101).slots() == ["n2"]
    assert "RepairInterrupted" in board.events


def test_the_object_of_a_deleted_node_does_not_hold_its_successor():
    board = say(fencing(), Succeeded="True")
    board.api.remove(Node, "n1")
    (fence,) = fences(board.settle())
    assert {"deletionTimestamp", TIMED_OUT} <= {*fence["metadata"], *fence["metadata"]["annotations"]}
    board.add_node("n1", {"pool": "workers"}, age=0)
    (woken,) = fences(board.settle())
    assert woken["metadata"]["resourceVersion"] != fence["metadata"]["resourceVersion"]
    assert board.edit(image(B)).at("Granted") == ["n1"]


def test_a_repair_that_is_held_between_two_steps_gives_up_its_slot():
    board = sicken(healthy()).claim("n1").edit({"health": {"paused": True}}).wait(101)
    assert board.slots() == ["n1"]
    assert (board.wait(1801).slots(), board.cordoned()) == ([], ["n1"])


def test_an_external_pool_that_could_never_repair_says_so_at_once():
    board = Board(1, {"bootc": None, "external": {}, "health": {}})
    assert board.says("Degraded") == "True InvalidSpec"
    assert "needs a Template step" in board.message("Degraded")
