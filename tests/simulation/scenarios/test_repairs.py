"""Unhealthy nodes are repaired, unless an upgrade or a common cause explains them."""

import dataclasses

import pytest

from haulout.api import names
from haulout.api.host import Step
from haulout.sandbox.hosts.machine import Fate, Power
from tests.simulation import remediator
from tests.simulation.admin import REBOOT_TIMEOUT, health
from tests.simulation.workloads import App


def seconds_until_slot(world, node="w-1"):
    began = world.timeline.seconds
    world.run_to(node, Step.DRAINING)
    return pytest.approx(world.timeline.seconds - began, abs=5)


def test_a_sick_host_is_rebooted_after_its_time_and_returns_to_service(world):
    nodes = world.settled_pool("w", 2, health=health("Reboot", "Template"))
    world.workloads.add(App("web", prefers=("w-1",)))
    world.run(10)
    nodes[0].sicken()
    assert seconds_until_slot(world) == 32
    world.run(2)
    assert (world.cordoned(), world.reason("w", "UpgradeReady")) == (["w-1"], "UnhealthyNodes")
    world.finish()
    assert (world.reboots(), world.remediator.fenced, world.cordoned()) == ([1, 0], [], [])
    assert world.reason("w", "UpgradeReady") == "AllHealthy"


@pytest.mark.parametrize("dead", [False, True])
def test_an_inhibitor_holds_a_repair_unless_its_host_has_gone_silent(world, dead):
    (node,) = world.settled_pool("w", 1, health=health("Template", upgradeHoldSeconds=1000))
    node.inhibit("fwupd")
    world.run(40)
    node.machine.power_off() if dead else node.sicken()
    world.run(900)
    assert bool(world.remediator.fenced) == dead
    assert dead or "fwupd" in world.message("w", "RepairHeld")
    world.run(200)
    assert world.remediator.fenced == ["w-1"]


def test_nothing_is_repaired_without_health_or_for_a_short_illness(world):
    (plain,), (watched,) = world.settled_pool("a", 1), world.settled_pool("b", 1, health=health("Reboot"))
    plain.sicken()
    watched.sicken()
    world.run(20)
    watched.sicken(healthy=True)
    world.finish()
    assert world.most_in_slots() == 0


@pytest.mark.parametrize("driver", ["bootc", "external"])
def test_a_reboot_that_no_agent_claims_escalates_to_the_remediator(world, driver):
    (node,) = world.settled_pool("w", 1, driver, health=health("Reboot", "Template"))
    node.machine.power_off()
    world.run_until(lambda: world.api.all(remediator.KIND))
    (remediation,) = world.api.all(remediator.KIND)
    assert (remediation["metadata"]["name"], remediation["spec"]) == ("w-1", {"by": "ipmi"})
    world.finish()
    assert (world.reboots(), world.remediator.fenced, node.machine.power) == ([0], ["w-1"], Power.UP)
    assert (world.api.all(remediator.KIND), world.cordoned()) == ([], [])


def test_a_deposed_leaders_late_remediation_is_deleted_at_once(world):
    (node,) = world.settled_pool("w", 1, health=health("Template"))
    world.depose_at = f"create {remediator.KIND}"
    node.sicken()
    world.run_to("w-1", Step.REMEDIATING)
    world.run(1)
    node.sicken(healthy=True)
    world.finish()
    # A quick successor has made and removed one of its own by then.
    *_, created, removed = world.ledger.history(remediator.KIND, "fence/w-1")
    assert (created.old, created.author != removed.author) == (None, True)
    assert (removed.new, removed.seconds - created.seconds < 1) == (None, True)
    assert (world.remediator.fenced, world.host("w-1").spec.remediations) == ([], ())


def test_a_late_copy_of_a_remediation_is_deleted_in_a_later_slot_too(world, admin):
    policy = {"health": health("Template", maxRepairsPerDay=1), "disruption": {"minReadySeconds": 3}}
    (node,) = world.settled_pool("w", 1, "bottlerocket", **policy)
    node.machine.timing = dataclasses.replace(node.machine.timing, boot=1)
    world.depose_at = f"create {remediator.KIND}"
    world.late_write_lands = lambda: world.step_of("w-1") is Step.REBOOTING
    node.sicken()
    world.run_to("w-1", Step.REMEDIATING)
    admin.request("w", "reboot")
    world.run_to("w-1", Step.REBOOTING)
    world.finish()
    created = [entry for entry in world.ledger.history(remediator.KIND, "fence/w-1") if entry.old is None]
    assert (len(created), world.remediator.fenced, world.verdict("w")) == (2, ["w-1"], "Ready")
    assert "once: a remediation object for w-1 arrives after its repair has ended" in world.transcript()


def test_an_update_that_fails_under_the_autoscaler_still_holds_a_repair_until_its_deadline(world):
    (node,) = world.settled_pool("w", 1, health=health("Reboot"))
    world.roll_out("w")
    world.run_to("w-1", Step.REBOOTING)
    claimed = world.timeline.seconds
    world.run_to("w-1", Step.SOAKING)
    world.admin.taint("w-1", names.AUTOSCALER_TAINTS[0])
    world.run(1)
    node.sicken()
    world.run(10)
    assert [outcome.result for outcome in world.state("w").outcomes] == ["Inconclusive"]
    world.admin.taint("w-1", names.AUTOSCALER_TAINTS[0], False)
    world.run_to("w-1", Step.DRAINING)
    assert world.timeline.seconds - claimed == pytest.approx(REBOOT_TIMEOUT, abs=5)


def test_an_update_that_fails_under_the_autoscaler_is_not_tried_again_when_the_node_stays(world):
    world.settled_pool("w", 1, "bottlerocket", health=health("Template"))
    world.roll_out("w", Fate.HANG)
    world.run_to("w-1", Step.REBOOTING)
    world.admin.taint("w-1", names.AUTOSCALER_TAINTS[0])
    world.run(2 * REBOOT_TIMEOUT)
    world.admin.taint("w-1", names.AUTOSCALER_TAINTS[0], False)
    world.finish()
    assert (world.reboots(), world.reason("w", "Stalled")) == ([1], "Quarantined")


def test_out_of_steps_the_host_is_left_for_a_person_and_a_new_symptom_is_no_recovery(world):
    (node,) = world.settled_pool("w", 1, health=health("Template", "Reboot"))
    world.remediator.works = False
    node.machine.fates[node.machine.release] = Fate.HANG
    node.sicken()
    world.finish()
    assert (world.reboots(), len(world.events("SlotGiven")), world.cordoned()) == ([1], 1, ["w-1"])
    assert world.reason("w", "Stalled") == "RepairExhausted"


def test_the_daily_limit_holds_across_recoveries_and_restarts(world):
    (node,) = world.settled_pool("w", 1, health=health("Reboot", maxRepairsPerDay=2))
    for _ in range(3):
        node.sicken()
        world.settle()
        world.restart_controller()
    assert (world.reboots(), world.reason("w", "Stalled")) == ([2], "RepairExhausted")
    world.run(24 * 3600)
    assert (world.reboots(), world.verdict("w")) == ([3], "Ready")


def test_paused_repairs_start_no_further_step(world, admin):
    (node,) = world.settled_pool("w", 1, health=health("Reboot", "Template"))
    node.machine.fates[node.machine.release] = Fate.UNHEALTHY
    node.sicken()
    world.run_to("w-1", Step.REBOOTING)
    admin.edit("w", health={"paused": True})
    world.settle()
    assert (world.remediator.fenced, world.reason("w", "RepairHeld")) == ([], "Paused")


def test_a_paused_rollout_still_repairs_and_an_excluded_node_is_left(world, admin):
    nodes = world.settled_pool("w", 2, rollout={"paused": True}, health=health("Reboot", maxUnhealthy=2))
    admin.label("w-2", names.NO_REMEDIATION_LABEL, "true")
    for node in nodes:
        node.sicken()
    world.finish()
    assert world.reboots() == [1, 0]


def test_a_due_repair_takes_the_slot_of_an_update_with_no_grant(world):
    nodes = world.settled_pool("w", 2, health=health("Reboot"), disruption={"drain": {"timeoutSeconds": 900}})
    for name in ("w-1", "w-2"):
        world.workloads.add(App(name, min_available=1, prefers=(name,)))
    world.run(10)
    world.roll_out("w")
    world.run_to("w-1", Step.DRAINING)
    nodes[1].sicken()
    assert seconds_until_slot(world, "w-2") == 32
    assert world.step_of("w-1") is None


def test_no_repair_starts_in_a_storm_or_before_it_has_settled(world):
    nodes = world.settled_pool("w", 4, health=health("Reboot", settleSeconds=200))
    nodes[0].sicken()
    nodes[1].sicken()
    world.settle()
    assert (world.most_in_slots(), world.reason("w", "RepairHeld")) == (0, "TooManyUnhealthy")
    nodes[1].sicken(healthy=True)
    world.run(100)
    assert world.reason("w", "RepairHeld") == "Settling"
    world.restart_controller()
    assert seconds_until_slot(world) == 102


def test_a_zone_that_fails_is_not_repaired_and_another_is(world, admin):
    nodes = world.settled_pool("w", 5, health=health("Reboot", maxUnhealthy="100%"))
    for node, zone in zip(nodes, "xxxyy", strict=True):
        admin.label(node.name, names.ZONE_LABEL, zone)
    for node in nodes[:4]:
        node.sicken()
    world.settle()
    assert (world.reboots(), world.reason("w", "RepairHeld")) == ([0, 0, 0, 1, 0], "TooManyUnhealthy")


def test_it_settles_after_losing_the_api_server(world):
    (node,) = world.settled_pool("w", 1, health=health("Reboot", settleSeconds=200))
    node.sicken()
    world.run(10)
    world.controller.lose_api(7)
    assert seconds_until_slot(world) == 207


def test_haulouts_own_update_holds_a_repair_until_its_deadline(world):
    world.settled_pool("w", 1, health=health("Template", upgradeHoldSeconds=1))
    world.roll_out("w", Fate.HANG)
    world.run_to("w-1", Step.REBOOTING)
    world.run(REBOOT_TIMEOUT - 5)
    assert (world.api.all(remediator.KIND), world.reason("w", "RepairHeld")) == ([], "UpgradeInProgress")
    world.finish()
    assert world.remediator.fenced == ["w-1"]


def test_a_failed_update_holds_no_repair_once_the_host_has_passed_a_later_soak(world, admin):
    (node,) = world.settled_pool("w", 1, health=health("Template"), disruption={"rebootTimeoutSeconds": 1800})
    world.roll_out("w", Fate.BOOT_LOADER)
    world.run_to("w-1", Step.REBOOTING)
    world.run_to("w-1", None)
    assert world.host("w-1").spec.last_outcome.failed
    admin.request("w", "reboot")
    world.run_until(lambda: world.host("w-1").spec.last_outcome.succeeded)
    node.sicken()
    assert seconds_until_slot(world) == 30


def test_a_host_that_sickens_before_its_grant_gives_up_its_slot_and_lease(world, admin):
    admin.install_health_check()
    (node,) = world.settled_pool("w", 1)
    world.add_node("elsewhere")
    world.workloads.add(App("lonely", min_available=1, prefers=("w-1",)))
    world.run(10)
    world.roll_out("w")
    world.run_until(world.cordoned)
    assert [lease["metadata"]["name"] for lease in world.api.all("Lease")] == ["node-w-1"]
    node.sicken()
    world.run(10)
    assert (world.step_of("w-1"), world.api.all("Lease")) == (None, [])


@pytest.mark.parametrize(
    ("state", "reason"), [("Active", "UpgradeInProgress"), ("Unknown", "UpgradeUnknown")]
)
def test_a_signal_holds_a_repair_until_it_has_settled(world, admin, state, reason):
    (node,) = world.settled_pool("w", 1, health=health("Reboot"))
    admin.signal(state)
    node.sicken()
    world.run(300)
    assert (world.reason("w", "RepairHeld"), "UpgradeSignal/upgrade" in world.message("w", "RepairHeld")) == (
        reason,
        True,
    )
    admin.signal("Inactive")
    assert seconds_until_slot(world) == 30


@pytest.mark.parametrize("source", ["signal", "dead relay", "machine config", "cluster version"])
def test_a_stuck_upgrade_holds_a_repair_only_so_long(world, admin, source):
    (node,) = world.settled_pool("w", 1, health=health("Reboot", upgradeHoldSeconds=500))
    if source == "signal":
        admin.signal("Active")
    elif source == "dead relay":
        admin.put("UpgradeSignal", "relayed", {"state": "Inactive", "heartbeatLease": "relay"})
    elif source == "machine config":
        admin.patch_node(
            "w-1", {"metadata": {"annotations": {f"{names.MACHINE_CONFIG_PREFIX}state": "Working"}}}
        )
    else:
        history = [{"state": "Partial", "version": "4.20"}, {"state": "Completed", "version": "4.19"}]
        admin.api.missing.discard("ClusterVersion")
        admin.api.put(
            {"kind": "ClusterVersion", "metadata": {"name": "version"}, "status": {"history": history}}
        )
        world.controller.relist()
    node.sicken()
    assert seconds_until_slot(world) == 502


def test_a_signal_holds_updates_only_on_its_nodes_and_then_stalls_the_pool(world, admin):
    world.settled_pool("w", 2)
    admin.label("w-1", "rack", "old")
    admin.signal("Active", rack="old")
    world.roll_out("w")
    world.run(7000)
    assert (world.reboots(), world.verdict("w")) == ([0, 1], "Reconciling")
    world.finish()
    assert "UpgradeSignal/upgrade" in world.message("w", "Stalled")


def test_a_signal_does_not_hold_a_rollback(world, admin):
    world.settled_pool("w", 2, crashTolerance={"onTrip": "Rollback"})
    image = world.roll_out("w")
    world.run_to("w-1", Step.SOAKING)
    admin.signal("Active")
    admin.quarantine(image)
    world.finish()
    assert world.reboots() == [2, 0]


def test_no_slot_is_taken_while_another_holds_the_nodes_lease(world, admin):
    admin.install_health_check()
    world.settled_pool("w", 1)
    admin.take_lease("w-1", 500)
    world.roll_out("w")
    world.run(100)
    assert "another holds the node's Lease" in world.message("w")
    assert seconds_until_slot(world) == 401
    world.finish()
    assert (world.reboots(), world.api.all("Lease")) == ([1], [])


def test_a_health_check_is_paused_for_an_upgrade_even_with_no_pool(world, admin):
    def requests():
        return world.api.peek("NodeHealthCheck", "workers")["spec"]["pauseRequests"]

    admin.install_health_check()
    world.add_node("n")
    admin.signal("Active")
    world.run(100)
    admin.signal("Inactive")
    world.run(290)
    assert requests() == ["somebody else", "haulout.dev/upgrade"]
    world.run(20)
    assert requests() == ["somebody else"]
    admin.signal("Active")
    world.run(14390)
    assert len(requests()) == 2
    world.finish()
    assert requests() == ["somebody else"]
