"""An image rolls across a pool."""

import pytest

from haulout.api import names
from haulout.api.host import ManagedHost, Step
from haulout.sandbox.hosts.bootc import Generation
from haulout.sandbox.hosts.machine import Timing
from tests.simulation.admin import FIRST_IMAGE, STABLE, files
from tests.simulation.node import FILES
from tests.simulation.workloads import App


@pytest.mark.parametrize(("budget", "at_once"), [(1, 1), (2, 2), ("50%", 3)])
def test_every_host_reboots_once_and_the_budget_is_used_in_full(world, budget, at_once):
    world.settled_pool("w", 5, disruption={"maxUnavailable": budget})
    world.workloads.add(App("web", 3, min_available=2))
    before = world.appearance()
    image = world.roll_out("w")
    world.finish()
    assert (world.running(), world.reboots()) == ([image] * 5, [1] * 5)
    assert world.most_in_slots() == at_once
    assert world.appearance() == before
    status = world.pool("w").status
    assert (world.verdict("w"), status.updated_count, status.deployed_revision) == (
        "Ready",
        5,
        status.target_revision,
    )


def test_hosts_stage_ahead_of_their_slots_a_few_at_a_time_and_go_in_name_order(world):
    world.settled_pool("w", 4, rollout={"maxStaging": 2})
    world.roll_out("w")
    world.run_to("w-1", Step.REBOOTING)
    world.run(12)
    assert world.staged() == ["w-2", "w-3", "w-4"]
    world.finish()

    def downloading(host):
        desired, attempt = host.spec.desired, host.spec.attempt
        return desired and not attempt and host.status.agent.prepared != desired.id

    assert world.most_at_once(downloading, ManagedHost) == 2
    assert world.reboot_order() == ["w-1", "w-2", "w-3", "w-4"]


@pytest.mark.parametrize("generation", [each for each in Generation if each > Generation.NO_LOCK])
def test_an_unplanned_reboot_does_not_apply_what_is_staged(world, admin, generation):
    node = world.add_node("w-1", labels={"pool": "w"}, generation=generation)
    admin.create_pool("w", rollout={"windows": [{"start": "13:00", "end": "14:00"}]})
    image = world.roll_out("w")
    world.run(100)
    node.machine.reboot()
    world.run(200)
    assert world.running() == [FIRST_IMAGE]
    world.finish()
    assert (world.running(), world.reboots()) == ([image], [1])


def test_an_unplanned_reboot_in_mid_pull_applies_nothing_even_with_the_agent_down(world, admin):
    node = world.add_node("w-1", labels={"pool": "w"})
    admin.create_pool("w")
    world.roll_out("w")
    world.run_until(lambda: node.machine.staged)
    node.stop_agent()
    node.machine.reboot()
    world.run(200)
    assert (len(node.machine.boots), world.running()) == (2, [FIRST_IMAGE])


def test_a_host_with_a_block_inhibitor_is_not_cordoned_and_its_holder_is_named(world, admin):
    inhibited, _ = world.settled_pool("w", 2)
    inhibited.inhibit("fwupd")
    world.run(30)
    image = world.roll_out("w")
    world.settle()
    assert world.reboots() == [0, 1]
    assert world.most_at_once(lambda node: node.name == "w-1" and node.spec.unschedulable) == 0
    assert "fwupd (It is busy)" in world.message("w")
    inhibited.inhibit(None)
    world.finish()
    assert (world.running(), world.reboots()) == ([image, image], [1, 1])


def test_a_tag_is_followed_and_a_failed_look_up_keeps_the_last_digest(world, admin):
    first = admin.publish(tags=[STABLE])
    world.add_pool("w", 1, bootc={"image": STABLE})
    world.settle()
    world.catalog.outage = "connection refused"
    second = admin.publish(tags=[STABLE])
    world.settle()
    assert (world.running(), world.reason("w", "Degraded")) == ([first], "TagResolutionError")
    assert world.pool("w").status.target_digest == admin.release_of(first)
    world.catalog.outage = ""
    world.finish()
    assert (world.running(), world.reboots(), world.reason("w", "Degraded")) == ([second], [2], "Healthy")


def test_a_slow_shutdown_is_not_a_reboot_and_a_quick_one_is(world, admin):
    world.add_node("w-1", labels={"pool": "w"}, timing=Timing(shutdown=100, boot=1))
    admin.create_pool("w")
    world.roll_out("w")
    world.run_to("w-1", Step.REBOOTING)
    world.run(95)
    assert (world.step_of("w-1"), world.cordoned()) == (Step.REBOOTING, ["w-1"])
    world.finish()
    assert world.most_at_once(lambda node: node.has("Ready", "False") or node.has("Ready", "Unknown")) == 0
    assert world.verdict("w") == "Ready"


def test_a_soft_reboot_keeps_the_kernel_and_still_counts(world):
    (node,) = world.settled_pool("w", 1, disruption={"rebootPolicy": "AllowSoftReboot"})
    kernel_boot, image = node.machine.boot_id, world.roll_out("w")
    world.finish()
    assert (world.running(), node.machine.boot_id, world.verdict("w")) == ([image], kernel_boot, "Ready")


def test_a_host_stays_cordoned_until_its_readiness_gates_are_met(world):
    (node,) = world.settled_pool("w", 1, disruption={"readinessGates": [{"conditionType": "GPU"}]})
    node.kubelet.report(GPU="True")
    world.roll_out("w")
    world.run_to("w-1", Step.REBOOTING)
    node.kubelet.report(GPU="False")
    world.run_until(lambda: node.reboots)
    world.run(30)
    assert world.cordoned() == ["w-1"]
    assert "GPU=True is not met" in world.message("w")
    node.kubelet.report(GPU="True")
    world.finish()
    assert (world.verdict("w"), world.cordoned()) == ("Ready", [])


def test_files_are_written_after_the_drain_and_put_back_when_dropped(world, admin):
    first, second = world.settled_pool("w", 2)
    admin.edit("w", bootc={"files": files(a="1")})
    world.run_to("w-1", Step.SOAKING)
    assert (first.files, second.files) == ({f"{FILES}a": "1"}, {})
    world.settle()
    admin.edit("w", bootc={"files": None})
    world.finish()
    assert (first.files, second.files, world.reboots()) == ({}, {}, [2, 2])


def test_a_to_b_to_c_ends_on_c_and_hosts_that_were_not_granted_b_skip_it(world):
    world.settled_pool("w", 3)
    world.workloads.add(App("web", prefers=("w-2",)))
    world.roll_out("w")
    world.run_to("w-2", Step.DRAINING)
    last = world.roll_out("w")
    world.finish()
    assert (world.running(), world.reboots()) == ([last] * 3, [2, 1, 1])


def test_reverting_unstages_and_reboots_only_the_hosts_that_left(world, admin):
    world.settled_pool("w", 3)
    world.roll_out("w")
    world.run_to("w-1", Step.SOAKING)
    assert world.staged() == ["w-2", "w-3"]
    admin.move("w", FIRST_IMAGE)
    world.finish()
    assert (world.running(), world.reboots(), world.staged()) == ([FIRST_IMAGE] * 3, [2, 0, 0], [])


@pytest.mark.parametrize(("step", "reboots"), [(Step.DRAINING, [0, 0]), (Step.REBOOTING, [1, 0])])
def test_a_pause_gives_back_a_host_with_no_grant_and_lets_a_reboot_end(world, admin, step, reboots):
    world.settled_pool("w", 2)
    world.workloads.add(App("web", prefers=("w-1",)))
    world.run(10)
    world.roll_out("w")
    world.run_until(lambda: world.step_of("w-1") is step and world.cordoned())
    admin.pause("w")
    world.settle()
    assert (world.reboots(), world.cordoned(), world.reason("w", "UpToDate")) == (reboots, [], "Paused")
    admin.pause("w", False)
    world.finish()
    assert world.reboots() == [1, 1]


def test_a_paused_pool_stages_nothing(world):
    world.settled_pool("w", 2, rollout={"paused": True})
    world.roll_out("w")
    world.finish()
    assert (world.staged(), world.reboots()) == ([], [0, 0])


def test_a_changed_budget_applies_at_once(world, admin):
    world.settled_pool("w", 4)
    for name in ("w-2", "w-3", "w-4"):
        world.workloads.add(App(name, min_available=1, prefers=(name,)))
    world.roll_out("w")
    world.run_to("w-2", Step.DRAINING)
    admin.edit("w", disruption={"maxUnavailable": 3})
    world.run(1)
    assert world.cordoned() == ["w-2", "w-3", "w-4"]
    admin.edit("w", disruption={"maxUnavailable": 2})
    world.run(1)
    assert len(world.cordoned()) == 2


def test_an_administrators_cordon_stays_and_uses_the_budget(world, admin):
    world.settled_pool("w", 2, disruption={"cordonedNodes": "Proceed"})
    admin.cordon("w-2")
    world.roll_out("w")
    world.settle()
    assert (world.reboots(), world.cordoned(), world.verdict("w")) == ([0, 1], ["w-2"], "Stalled")
    assert "w-2" in world.message("w", "Stalled")
    admin.cordon("w-2", False)
    world.finish()
    assert world.reboots() == [1, 1]


def test_dead_hosts_that_use_up_the_budget_are_named_and_can_be_skipped(world, admin):
    nodes = world.settled_pool("w", 2)
    nodes[0].machine.power_off()
    world.run(60)
    world.roll_out("w")
    world.settle()
    assert (world.reboots(), world.verdict("w")) == ([0, 0], "Stalled")
    assert "w-1" in world.message("w", "Stalled")
    admin.label("w-1", names.SKIP_LABEL, "true")
    world.finish()
    status = world.pool("w").status
    assert (world.reboots(), world.verdict("w"), status.node_count, status.skipped_count) == (
        [0, 1],
        "Ready",
        1,
        1,
    )


def test_one_control_plane_node_at_a_time_across_pools(world, admin):
    for pool in "ab":
        for node in world.settled_pool(pool, 2, disruption={"maxUnavailable": 2}):
            admin.label(node.name, names.CONTROL_PLANE_LABELS[0], "")
        world.roll_out(pool)
    world.finish()
    assert (world.reboots(), world.most_in_slots()) == ([1] * 4, 1)


def test_a_grant_that_arrives_after_it_was_withdrawn_does_nothing(world, admin):
    (node,) = world.settled_pool("w", 1)
    world.roll_out("w")
    world.run_to("w-1", Step.GRANTED)
    granted = world.api.objects["ManagedHost"]["w-1"]
    node.partition(30)
    admin.pause("w")
    world.run(60)
    node.agent.replay(granted)
    world.finish()
    assert (world.reboots(), world.cordoned()) == ([0], [])


def test_a_refused_host_says_why_and_holds_no_other_back(world):
    nodes = world.add_pool("w", 2)
    nodes[0].machine.active_units.add("zincati.service")
    world.roll_out("w")
    world.finish()
    assert (world.reboots(), world.verdict("w")) == ([0, 1], "Stalled")
    assert "zincati" in world.message("w", "Stalled")


def test_a_slot_that_a_deposed_leader_gives_late_is_taken_back_before_its_cordon(world, admin):
    world.settled_pool("w", 2, rollout={"maxStaging": 2})
    admin.signal("Active")
    world.roll_out("w")
    world.run(60)
    world.depose_at = "patch ManagedHost w-1"
    admin.signal("Inactive")
    world.run_until(lambda: world.controller is None)
    # Its successor finds w-1 blocked, and chooses w-2.
    world.workloads.add(App("lonely", min_available=1, prefers=("w-1",)))
    world.stop_controller()
    world.start_controller(after=6)
    admin.edit("w", disruption={"minReadySeconds": 100})
    world.run_until(lambda: world.most_in_slots() == 2, within=60)
    world.run(1)
    assert (world.step_of("w-1"), world.most_at_once(lambda node: node.spec.unschedulable)) == (None, 1)
