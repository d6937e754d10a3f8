"""People borrow nodes through the budget."""

import pytest

from haulout.api import names
from haulout.api.external.core import Node
from haulout.api.host import Step
from haulout.api.maintenance import HostMaintenance
from haulout.sandbox.hosts.machine import Fate
from tests.simulation.admin import health
from tests.simulation.scenarios.maintenance_steps import borrow, give_back, status
from tests.simulation.workloads import App


def true_conditions(node):
    return [each for each in names.LIFECYCLE_CONDITIONS if node.has(each)]


@pytest.mark.parametrize("driver", ["bootc", "bottlerocket", "external"])
def test_a_node_is_drained_lent_and_taken_back_without_a_reboot(world, driver):
    closed = {"windows": [{"start": "03:00", "end": "03:01"}], "paused": True}
    world.settled_pool("w", 2, driver, rollout=closed)
    world.workloads.add(App("web", prefers=("w-1",)))
    before = world.appearance()
    name = borrow(world, "w-1")
    assert [pod["spec"]["nodeName"] for pod in world.api.all("Pod") if "web" in pod["metadata"]["name"]] == [
        "w-2"
    ]
    assert (status(world, name).pool, world.cordoned()) == ("w", ["w-1"])
    world.run(5)
    assert (world.verdict("w"), world.reason("w", "UpToDate")) == ("Reconciling", "AllUpdated")
    assert world.reason("w", "UpgradeReady") == "MaintenanceInProgress"
    give_back(world, "w-1")
    assert (world.reboots(), world.appearance(), world.verdict("w")) == ([0, 0], before, "Ready")


def test_an_invalid_pool_still_lends_its_nodes(world):
    world.settled_pool("w", 2, rollout={"windows": [{"start": "03:00", "end": "04:00", "timeZone": "Mars"}]})
    assert world.reason("w", "Stalled") == "InvalidSpec"
    borrow(world, "w-1")
    give_back(world, "w-1")


def test_nodes_in_no_pool_take_turns_under_the_clusters_cap(world):
    world.add_node("a")
    world.add_node("b")
    before = world.appearance()
    first, second = borrow(world, "a"), world.admin.start_maintenance("b")
    world.run(100)
    assert status(world, first).pool == ""
    assert status(world, second).condition("Ready").reason == "ClusterBudgetSpent"
    world.admin.end_maintenance("a")
    world.run_until(lambda: status(world, second).has("Ready"))
    give_back(world, "b")
    assert (world.most_in_slots(), world.appearance(), world.api.all("ManagedHost")) == (1, before, [])


def test_a_pool_without_hosts_does_not_raise_the_cap(world):
    world.add_node("a")
    world.add_node("b")
    world.admin.create_pool("empty", disruption={"maxUnavailable": 2})
    borrow(world, "a")
    second = world.admin.start_maintenance("b")
    world.run(100)
    assert status(world, second).condition("Ready").reason == "ClusterBudgetSpent"


def test_a_control_plane_node_in_no_pool_waits_for_the_others_to_be_healthy(world):
    nodes = [world.add_node(name, labels={names.ETCD_LABEL: ""}) for name in "abc"]
    nodes[2].sicken()
    world.run(10)
    name = world.admin.start_maintenance("a")
    world.run(100)
    assert (status(world, name).condition("Ready").reason, world.cordoned()) == (
        "ControlPlaneUnavailable",
        [],
    )
    nodes[2].sicken(healthy=True)
    world.run_until(lambda: status(world, name).has("Ready"))


def test_a_node_that_is_switched_off_is_neither_repaired_nor_updated_nor_counted_in_a_storm(world):
    world.admin.install_health_check()
    policy = health("Reboot", maxUnhealthy=1)
    lent, sick, _ = world.settled_pool("w", 3, health=policy, disruption={"maxUnavailable": 2})
    borrow(world, "w-1")
    lent.machine.power_off()
    world.run(600)
    assert world.node("w-1").metadata.labels[names.NO_REMEDIATION_LABEL] == "true"
    assert world.reason("w", "Degraded") == "Healthy"
    sick.sicken()
    world.run(600)
    assert world.reboots() == [0, 1, 0]
    world.roll_out("w")
    lent.machine.power_cut()
    world.run(1500)
    assert (world.reboots(), world.staged()) == ([0, 2, 1], [])
    give_back(world, "w-1")
    assert world.reboots() == [1, 2, 1]


def test_a_dead_node_can_be_borrowed_once_its_repair_has_failed(world):
    dead, _ = world.settled_pool("w", 2, health=health("Reboot"))
    world.workloads.add(App("web", prefers=("w-1",)))
    world.run(10)
    dead.machine.power_off()
    world.run_until(lambda: world.events("RepairExhausted"))
    name = borrow(world, "w-1")
    assert not any(
        each.new.decode(HostMaintenance).status.has("Stalled")
        for each in world.ledger.history("HostMaintenance", name)
    )
    dead.machine.power_cut()
    give_back(world, "w-1")


def test_a_host_that_hangs_after_its_update_is_lent_only_once_it_can_no_longer_revert(world):
    world.settled_pool("w", 2)
    world.roll_out("w", Fate.HANG)
    world.run_until(lambda: world.events("NeverReturned"))
    until = world.host("w-1").may_revert_until
    assert until > world.timeline.now()
    borrow(world, "w-1")
    assert until <= world.timeline.now()


def test_it_goes_after_a_repair_and_before_updates(world):
    *_, sick = world.settled_pool("w", 4, health=health("Reboot"))
    world.roll_out("w")
    world.run_to("w-1", Step.REBOOTING)
    sick.sicken()
    world.admin.edit("w", disruption={"minReadySeconds": 100})
    name = world.admin.start_maintenance("w-3")
    world.run_until(lambda: status(world, name).has("Ready"))
    assert world.reboot_order() == ["w-1", "w-4"]
    give_back(world, "w-3")


def test_it_goes_after_a_rollback(world):
    world.settled_pool("w", 3, crashTolerance={"onTrip": "Rollback"})
    image = world.roll_out("w", Fate.GOOD)
    world.run_to("w-2", Step.REBOOTING)
    world.admin.quarantine(image)
    borrow(world, "w-3")
    assert world.reboots() == [2, 2, 0]


def test_requests_for_one_node_share_a_slot_until_the_last_ends(world):
    world.settled_pool("w", 2)
    first, second = borrow(world, "w-1"), borrow(world, "w-1", reason="Flash the firmware")
    world.admin.delete("HostMaintenance", first)
    world.run(100)
    assert [each.name for each in world.api.all(HostMaintenance)] == [second]
    assert (len(world.events("SlotGiven")), world.cordoned()) == (1, ["w-1"])
    give_back(world, "w-1")


def test_the_node_returns_only_once_it_is_healthy_and_keeps_its_slot_for_the_soak(world):
    node, _ = world.settled_pool("w", 2, disruption={"minReadySeconds": 50})
    name = borrow(world, "w-1")
    node.sicken()
    world.run(10)
    world.admin.end_maintenance("w-1")
    world.run(100)
    assert (status(world, name).phase, world.step_of("w-1"), world.cordoned()) == (
        "Returning",
        Step.RETURNING,
        ["w-1"],
    )
    node.sicken(healthy=True)
    world.run(45)
    assert (status(world, name).phase, world.step_of("w-1"), world.cordoned()) == (
        "Returning",
        Step.SOAKING,
        [],
    )
    give_back(world, "w-1")


@pytest.mark.parametrize("step", [Step.RETURNING, Step.SOAKING])
def test_a_node_that_does_not_come_back_is_kept_cordoned_and_then_repaired(world, step):
    node, _ = world.settled_pool("w", 2, health=health("Reboot"))
    borrow(world, "w-1")
    if step is Step.RETURNING:
        node.kubelet.set_ready(False)
    world.admin.end_maintenance("w-1")
    world.run_to("w-1", step)
    node.kubelet.set_ready(False)
    world.run_until(lambda: world.events("NotReturned"))
    world.run(1)
    assert (world.cordoned(), world.reboots()) == (["w-1"], [0, 0])
    give_back(world, "w-1")
    assert world.reboots() == [1, 0]


def test_an_overdue_request_keeps_its_slot_and_calls_for_a_person(world):
    world.settled_pool("w", 2)
    name = borrow(world, "w-1", expectedSeconds=100)
    world.run(90)
    assert not status(world, name).has("Overdue")
    world.finish()
    assert (status(world, name).has("Overdue"), status(world, name).has("Ready")) == (True, True)
    assert (world.reason("w", "Stalled"), world.cordoned()) == ("MaintenanceOverdue", ["w-1"])
    world.admin.api.merge("HostMaintenance", name, {"spec": {"expectedSeconds": 100_000}})
    world.run(5)
    assert (status(world, name).has("Overdue"), world.verdict("w")) == (False, "Reconciling")


def test_a_pool_that_waits_for_a_node_in_overdue_maintenance_calls_for_a_person(world):
    world.settled_pool("w", 1)
    world.add_node("spare")
    borrow(world, "spare", expectedSeconds=100)
    world.admin.label("spare", "pool", "w")
    world.finish()
    assert world.reason("w", "Stalled") == "MaintenanceOverdue"
    give_back(world, "spare")
    assert world.host("spare").spec.pool == "w"


def test_a_drain_that_keeps_timing_out_is_given_up_until_a_new_request(world):
    world.settled_pool("w", 2)
    world.workloads.add(
        App("db", fate="finishes", annotations={names.DO_NOT_DISRUPT: "true"}, prefers=("w-1",))
    )
    world.run(10)
    name = world.admin.start_maintenance("w-1")
    world.settle()
    assert (status(world, name).condition("Stalled").reason, world.cordoned()) == ("GivenUp", [])
    world.admin.end_maintenance("w-1")
    world.admin.start_maintenance("w-1")
    world.run(10)
    assert world.step_of("w-1") is Step.DRAINING


def test_a_node_can_be_borrowed_while_its_pool_is_being_deleted(world):
    world.settled_pool("w", 2)
    world.admin.delete("HostPool", "w")
    world.run_until(lambda: world.host("w-1").spec.offboarding_since)
    borrow(world, "w-1")
    world.run(60)
    assert world.pool("w") is None
    give_back(world, "w-1")


def test_a_rollout_needs_neither_the_new_crd_nor_leave_to_write_conditions(world):
    """As when the controller is upgraded before its CRDs and its role."""
    world.api.missing.add("HostMaintenance")
    world.refuses = lambda what, patch: what.startswith("patch Node") and "status" in patch
    world.settled_pool("w", 2)
    world.roll_out("w")
    world.finish()
    assert (world.reboots(), world.verdict("w"), world.events("GivenBack")) == ([1, 1], "Ready", [])


@pytest.mark.parametrize("cause", ["Update", "Maintenance"])
def test_every_slot_shows_in_the_nodes_conditions_in_three_writes(world, cause):
    world.settled_pool("w", 2)
    world.workloads.add(App("web", prefers=("w-1",)))
    world.run(10)
    if cause == "Update":
        world.roll_out("w")
    else:
        borrow(world, "w-1")
    give_back(world, "w-1")
    ours = [each for each in world.ledger.history("Node", "w-1") if each.author.is_haulout]
    written = [each.new.decode(Node) for each in ours if each.old.raw["status"] != each.new.raw["status"]]
    assert list(map(true_conditions, written)) == [
        ["MaintenanceInProgress", "DrainInProgress"],
        ["MaintenanceInProgress", "Drained"],
        [],
    ]
    assert written[0].condition("Drained").reason == f"Haulout{cause}"
    assert [each.type for each in world.node("w-1").status.conditions] == ["Ready"]


def test_a_repair_does_not_call_a_node_drained_while_pods_are_left_on_it(world):
    node, _ = world.settled_pool("w", 2, health=health("Reboot"))
    world.workloads.add(App("bare", fate="finishes", bare=True, prefers=("w-1",)))
    world.run(10)
    node.sicken()
    world.run_to("w-1", Step.REBOOTING)
    world.run(1)
    assert true_conditions(world.node("w-1")) == ["MaintenanceInProgress"]


def test_a_condition_that_someone_else_has_set_is_left_as_it_is(world):
    node, _ = world.settled_pool("w", 2)
    node.kubelet.report(MaintenanceInProgress="True")
    borrow(world, "w-1")
    give_back(world, "w-1")
    assert true_conditions(world.node("w-1")) == ["MaintenanceInProgress"]


def start_a_slow_drain(world, paused):
    world.settled_pool("w", 2, rollout={"paused": paused})
    world.workloads.add(App("db", min_available=1, prefers=("w-1",)))
    world.run(10)
    world.admin.start_maintenance("w-1")
    world.run_until(world.cordoned)


def test_a_pause_is_not_named_as_the_reason_why_maintenance_was_given_back(world):
    start_a_slow_drain(world, paused=True)
    world.admin.end_maintenance("w-1")
    world.finish()
    (entry,) = world.api.peek("ManagedHost", "w-1")["history"]["disruptions"].values()
    assert "GivenBack" in entry
    assert "paused" not in entry


@pytest.mark.parametrize("paused", [False, True])
def test_an_abandoned_drain_is_one_of_its_tries_even_in_a_paused_pool(world, paused):
    start_a_slow_drain(world, paused)
    world.admin.taint("w-1", names.AUTOSCALER_TAINTS[0])
    world.run_until(lambda: world.events("GivenBack"))
    assert world.host("w-1").spec.backoff.tries == 1


def test_a_request_for_maintenance_gives_an_expedite_nothing_to_lift(world):
    world.settled_pool("w", 2, rollout={"windows": [{"start": "03:00", "end": "03:01"}]})
    borrow(world, "w-1")
    world.admin.start_maintenance("w-2")
    world.run(10)
    world.admin.request("w", "expedite")
    world.run(10)
    (request,) = world.pool("w").status.requests
    assert request.effect == ""
    assert "no host needs an update or a reboot" in request.refusal


def test_a_dead_node_and_a_live_one_may_get_their_slots_in_one_pass(world):
    """The cap does not hold a node that is down, so the order of the two writes makes no difference."""
    world.settled_pool("a", 1)
    world.settled_pool("b", 1)[0].machine.power_off()
    world.run(120)
    for _ in range(6):
        world.stop_controller()
        requests = [world.admin.start_maintenance(node) for node in ("a-1", "b-1")]
        world.start_controller()
        world.run(60)
        assert [status(world, name).has("Ready") for name in requests] == [True, True]
        world.admin.end_maintenance("a-1")
        world.admin.end_maintenance("b-1")
        world.run(600)
