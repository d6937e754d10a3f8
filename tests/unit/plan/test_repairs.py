from datetime import timedelta

import pytest

from haulout.api.external.core import Lease, Node, micro_time
from tests.unit.plan.board import B, Board, image, proven

TEMPLATE = {"apiVersion": "fence.example/v1", "kind": "FenceTemplate", "namespace": "ops", "name": "ipmi"}
STEPS = [
    {"action": "Reboot", "timeoutSeconds": 100},
    {"action": "Template", "timeoutSeconds": 200, "templateRef": TEMPLATE},
]
HEALTH = {"health": {"repairs": STEPS, "maxUnhealthy": 1, "settleSeconds": 50, "upgradeHoldSeconds": 1000}}
LEASE = "medik8s-leases/node-n1"


def healthy(hosts=3, spec=None, **template):
    board = proven(hosts, HEALTH | (spec or {}))
    board.put("FenceTemplate", "ipmi", {"template": {"spec": {"agent": "ipmi"}}}, namespace="ops", **template)
    return board.settle()


def sicken(board, *nodes):
    for node in nodes or ["n1"]:
        board.set_condition(node, "Unknown")
    return board.settle().wait(301)


def fences(board):
    return board.api.all("Fence")


def test_a_repair_is_due_only_after_its_time():
    board = healthy()
    board.set_condition("n1", "False")
    assert board.settle().wait(299).slots() == []
    assert (board.wait(2).at("Granted"), board.cordoned()) == (["n1"], ["n1"])
    assert (board.reboot("n1").cordoned(), board.says("Ready")) == ([], "True AllUpdated")


def test_a_gate_that_holds_both_a_repair_and_an_update_is_named_once():
    board = healthy()
    board.api.merge(
        Node, "n1", {"spec": {"taints": [{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]}}
    )
    blockers = sicken(board.edit(image(B))).host("n1").status.blockers
    assert [blocker.reason for blocker in blockers] == ["BeingRemoved", "Unhealthy"]


def test_steps_escalate_and_a_change_of_symptom_is_no_recovery():
    board = sicken(healthy()).reboot("n1", ready="False")
    assert fences(board) == []
    (fence,) = fences(board.wait(101))
    assert (fence["metadata"]["name"], fence["spec"]) == ("n1", {"agent": "ipmi"})
    (fence,) = fences(board.wait(201))
    assert "remediation.medik8s.io/nhc-timed-out" in fence["metadata"]["annotations"]
    assert (board.slots(), board.cordoned(), board.says("Stalled")) == ([], ["n1"], "True RepairExhausted")
    board.set_condition("n1", "True")
    assert (fences(board.settle()), board.cordoned()) == ([], [])


def test_an_unclaimed_reboot_is_passed_over_and_a_failed_remediation_ends_its_step():
    board = sicken(healthy()).wait(31)
    assert board.host("n1").spec.grant is None
    board.api.merge("Fence", "ops/n1", {"status": {"conditions": [{"type": "Succeeded", "status": "False"}]}})
    assert board.settle().says("Stalled") == "True RepairExhausted"
    assert board.ask("retry", "t").at("Granted") == ["n1"]


def test_an_external_pool_goes_straight_to_its_template():
    multiple = {"annotations": {"remediation.medik8s.io/multiple-templates-support": ""}}
    board = healthy(spec={"bootc": None, "external": {}}, **multiple)
    board.api.merge(Node, "n1", {"metadata": {"annotations": {"machine.openshift.io/machine": "ops/m1"}}})
    board.put("Machine", "m1", {}, namespace="ops")
    (fence,) = fences(sicken(board))
    assert fence["metadata"]["name"].startswith("n1-")
    assert [owner["kind"] for owner in fence["metadata"]["ownerReferences"]] == ["ManagedHost", "Machine"]
    assert "haulout.dev/managed" not in board.traces("n1")


def test_anothers_remediation_object_is_left_alone():
    board = healthy()
    board.put("Fence", "n1", {}, namespace="ops")
    before = fences(board)
    sicken(board).wait(31).wait(201).set_condition("n1", "True")
    assert fences(board.settle()) == before


def test_a_remediation_of_ours_that_no_repair_asks_for_is_deleted():
    board = sicken(healthy()).wait(31)
    (fence,) = fences(board)
    board.set_condition("n1", "True")
    assert (fences(board.settle()), board.host("n1").spec.remediations) == ([], ())
    ours = {key: fence["metadata"][key] for key in ("namespace", "labels", "annotations")}
    board.put("Fence", "n1", {}, **ours)
    assert (fences(board.settle()), board.cordoned()) == ([], [])


def test_a_missing_template_is_reported_before_it_is_needed():
    assert "FenceTemplate ops/ipmi does not exist" in Board(1, HEALTH).message("Degraded")


def test_the_daily_limit_holds_across_recoveries():
    board = healthy().edit({"health": {"maxRepairsPerDay": 2}})
    for _ in range(2):
        sicken(board).reboot("n1")
    assert (sicken(board).slots(), board.says("Stalled")) == ([], "True RepairExhausted")


def signal(state):
    return lambda board: board.put("UpgradeSignal", "cp", {"state": state, "reason": "1.33 to 1.34"})


def machine_config(board):
    board.api.merge(
        Node, "n1", {"metadata": {"annotations": {"machineconfiguration.openshift.io/state": "Working"}}}
    )


@pytest.mark.parametrize(
    ("arrange", "says", "slots"),
    [
        (signal("Inactive"), "False None", ["n1"]),
        (signal("Active"), "True UpgradeInProgress", []),
        (signal("Unknown"), "True UpgradeUnknown", []),
        (machine_config, "True UpgradeInProgress", []),
        (lambda board: board.unreadable.add("UpgradeSignal"), "True UpgradeUnknown", []),
        (lambda board: board.edit({"health": {"paused": True}}), "True Paused", []),
        (lambda board: board.edit({"rollout": {"paused": True}}), "False None", ["n1"]),
        (lambda board: board.set_condition("n2", "False"), "True TooManyUnhealthy", []),
        (
            lambda board: board.label("n1", "remediation.medik8s.io/exclude-from-remediation", "true"),
            "False None",
            [],
        ),
    ],
)
def test_what_holds_a_repair(arrange, says, slots):
    board = healthy()
    arrange(board)
    assert (sicken(board).says("RepairHeld"), board.slots()) == (says, slots)


def test_an_upgrade_holds_until_it_has_settled_or_its_time_is_up():
    board = healthy()
    signal("Active")(board)
    assert "UpgradeSignal/cp" in sicken(board).message("RepairHeld")
    board.api.remove("UpgradeSignal", "cp")
    assert board.settle().wait(49).says("RepairHeld") == "True Settling"
    signal("Active")(board)
    assert board.wait(640).slots() == []
    assert board.wait(20).slots() == ["n1"]


@pytest.mark.parametrize(
    ("in_zone", "sick", "held"), [(4, 3, True), (6, 3, False), (2, 2, True), (2, 1, False), (1, 1, False)]
)
def test_a_zone_that_mostly_fails_is_a_storm(in_zone, sick, held):
    board = healthy(7).edit({"health": {"maxUnhealthy": "100%"}})
    for index in range(1, in_zone + 1):
        board.label(f"n{index}", "topology.kubernetes.io/zone", "a")
    assert sicken(board, *(f"n{index}" for index in range(1, sick + 1))).slots() == ([] if held else ["n1"])


def test_our_own_update_holds_a_repair_until_its_deadline_whatever_the_other_limits():
    board = sicken(healthy().edit(image(B)).claim("n1"))
    assert (board.wait(1400).says("RepairHeld"), board.host("n1").spec.attempt.cause) == (
        "True UpgradeInProgress",
        "Update",
    )
    assert board.wait(101).host("n1").spec.attempt.cause == "Repair"


def test_a_due_repair_takes_the_slot_of_an_update_with_no_grant():
    board = healthy()
    for node in ("n1", "n2", "n3"):
        board.add_pod(node, f"web-{node}")
    assert sicken(board.edit(image(B)), "n3").slots() == board.cordoned() == ["n3"]
    assert board.wait(121).at("Granted") == ["n3"]


def test_updates_wait_for_an_upgrade_and_stall_if_it_never_ends():
    board = proven()
    signal("Active")(board)
    assert (board.edit(image(B)).slots(), board.says("Stalled")) == ([], "False None")
    assert board.wait(7201).says("Stalled") == "True UpgradeStuck"


@pytest.mark.parametrize(
    ("arrange", "says"),
    [
        (lambda board: None, "True AllHealthy"),
        (lambda board: board.set_condition("n1", "False"), "False UnhealthyNodes"),
        (lambda board: board.edit(image(B)), "False RolloutInProgress"),
        (
            lambda board: sicken(board.edit({"disruption": {"minReadySeconds": 9}})).reboot("n1"),
            "False RepairInProgress",
        ),
    ],
)
def test_upgrade_ready(arrange, says):
    board = healthy()
    arrange(board)
    assert board.settle().says("UpgradeReady") == says


def test_the_node_lease_is_held_for_the_slot_and_anothers_is_respected():
    board = proven(2)
    board.api.missing.discard("NodeHealthCheck")
    theirs = {
        "holderIdentity": "NodeHealthCheck-x",
        "leaseDurationSeconds": 600,
        "renewTime": micro_time(board.now),
    }
    board.put("Lease", "node-n1", theirs, namespace="medik8s-leases")
    assert board.edit(image(B)).slots() == ["n2"]
    assert board.api.peek("Namespace", "medik8s-leases")
    assert [lease.spec.holder_identity for lease in board.api.all(Lease)] == ["NodeHealthCheck-x", "haulout"]
    board.roll()
    assert board.wait(601).api.peek(Lease, LEASE).spec.lease_transitions == 1
    assert (board.roll(), board.api.all(Lease)) == (["n1"], [])


def test_a_host_that_repairs_could_not_mend_is_not_the_trial_of_a_release():
    board = Board(3, {"health": {"maxUnhealthy": 1}, "disruption": {"maxUnavailable": 2}})
    assert sicken(board).wait(31).edit(image(B)).roll() == ["n2", "n3"]


def test_a_repair_must_leave_the_host_fit_even_if_its_symptom_is_gone():
    board = healthy().edit(
        {"health": {"unhealthyConditions": [{"type": "KernelDeadlock", "status": "True"}]}}
    )
    board.set_condition("n1", "True", "KernelDeadlock")
    board.settle().wait(301).claim("n1").set_condition("n1", "False", "KernelDeadlock")
    board.set_condition("n1", "False")
    assert board.settle().reboot("n1", ready="False").cordoned() == ["n1"]
    assert fences(board.wait(101))


@pytest.mark.parametrize(("other_control_plane_is_out", "slots"), [(False, ["n3"]), (True, ["n1"])])
def test_a_slot_is_taken_for_a_repair_only_if_the_repair_can_then_have_it(other_control_plane_is_out, slots):
    board = healthy().edit(
        {"health": {"unhealthyConditions": [{"type": "KernelDeadlock", "status": "True"}]}}
    )
    for node in ("n1", "n2", "n3"):
        board.add_pod(node, f"web-{node}")
    for node in ("n3", "other"):
        board.label(node, "node-role.kubernetes.io/control-plane", "")
    board.cordon("other", other_control_plane_is_out)
    board.edit(image(B)).set_condition("n3", "True", "KernelDeadlock")
    assert board.settle().wait(301).slots() == slots


def test_a_repair_takes_the_slots_of_another_domain():
    board = healthy(spec={"disruption": {"maxUnavailable": 3, "topologyKey": "zone"}})
    board.label("n3", "zone", "b")
    for node in ("n1", "n2"):
        board.add_pod(node, f"web-{node}")
    assert board.edit(image(B)).slots() == ["n1", "n2"]
    assert sicken(board, "n3").slots() == ["n3"]


def test_the_daily_limit_holds_for_a_node_that_is_recreated():
    board = sicken(healthy().edit({"health": {"maxRepairsPerDay": 1}}))
    board.api.remove(Node, "n1")
    board.add_node("n1", {"pool": "workers"})
    assert (sicken(board.settle()).slots(), board.says("Stalled")) == ([], "True RepairExhausted")


def test_a_remediation_object_that_will_not_go_is_named():
    board = sicken(healthy()).wait(31)
    board.api.merge("Fence", "ops/n1", {"metadata": {"finalizers": ["fence.example/undo"]}})
    board.set_condition("n1", "True")
    assert sicken(board.settle()).wait(900).says("Stalled") == "True RemediationStuck"
    assert "Fence ops/n1" in board.message("Degraded")


@pytest.mark.parametrize(
    ("arrange", "reason"),
    [
        (lambda board: sicken(board, "n1", "n2"), "TooManyUnhealthy"),
        (lambda board: sicken(board).claim("n1").edit({"health": {"paused": True}}).wait(101), "Paused"),
    ],
)
def test_a_repair_that_only_a_person_can_free_stalls_the_pool(arrange, reason):
    assert arrange(healthy()).says("Stalled") == f"True {reason}"


def test_going_back_is_not_held_by_an_upgrade():
    board = proven().edit(image(B))
    board.roll(limit=1)
    signal("Active")(board)
    assert board.ask("undo", "t").roll() == ["n1"]


def test_a_node_that_bootc_operator_manages_is_neither_updated_nor_repaired():
    board = healthy(1)
    board.label("n1", "bootc.dev/managed", "")
    assert (board.edit(image(B)).slots(), board.says("Stalled")) == ([], "True ManagedElsewhere")
    assert sicken(board).slots() == []
    board.label("n1", "bootc.dev/managed", None)
    assert board.settle().slots() == ["n1"]


def about_to_remediate():
    board = healthy(spec={"health": HEALTH["health"] | {"repairs": STEPS[1:]}})
    board.set_condition("n1", "Unknown")
    board.settle().wait(299)
    board.now += timedelta(seconds=2)
    while not board.at("Remediating"):
        board.step()
    return board


def test_a_node_uncordoned_just_before_its_remediation_is_cordoned_again_first():
    board = about_to_remediate()
    board.cordon("n1", False)
    board.step()
    assert (fences(board), board.cordoned()) == ([], ["n1"])
    assert len(fences(board.settle())) == 1


def test_an_upgrade_that_begins_just_before_a_remediation_holds_it():
    board = about_to_remediate()
    signal("Active")(board)
    assert fences(board.settle().wait(300)) == []
    board.api.remove("UpgradeSignal", "cp")
    assert len(fences(board.settle().wait(51))) == 1
