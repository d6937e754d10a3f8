"""Remediators that go on after they are told to stop, or delete the Node."""

import dataclasses

import pytest

from haulout.api import names
from haulout.api.host import Step
from haulout.sandbox.hosts.machine import Fate, Power
from tests.simulation import remediator
from tests.simulation.admin import FIRST_IMAGE, health

SLOW = health("Template")
SLOW["repairs"][0]["timeoutSeconds"] = 600


def repair_during_a_rollout(world, style, **spec):
    world.remediator.style = style
    nodes = world.settled_pool("w", 2, health=SLOW, **spec)
    nodes[0].sicken()
    world.run_to("w-1", Step.REMEDIATING)
    world.admin.request("w", "reboot", "w-2")
    return nodes


@pytest.mark.parametrize("style", remediator.STYLES)
def test_the_slot_and_the_cordon_stay_until_the_remediator_has_let_go(world, style):
    repair_during_a_rollout(world, style)
    world.run(1)

    def is_kept():
        node = world.node("w-1")
        new = node is None or node.metadata.uid != world.host("w-1").spec.node_uid
        return world.step_of("w-1") and not world.step_of("w-2") and (new or node.spec.unschedulable)

    world.run_until(lambda: not (world.api.all(remediator.KIND) and is_kept()))
    assert world.api.all(remediator.KIND) == []
    world.finish()
    assert (world.remediator.fenced, world.reboots(), world.cordoned()) == (["w-1"], [0, 1], [])


def test_self_node_remediation_still_fences_a_node_that_is_long_back(world):
    repair_during_a_rollout(world, remediator.SelfNodeRemediation)
    world.run(remediator.ASSUMED_REBOOTED_SECONDS + 3)
    node = world.node("w-1")
    assert node.has("Ready")
    assert names.OUT_OF_SERVICE_TAINT in [taint.key for taint in node.spec.taints]
    assert (world.cordoned(), world.step_of("w-2")) == (["w-1"], None)


@pytest.mark.parametrize("late", [False, True])
def test_metal3_restores_our_marks_and_they_are_still_removed(world, admin, late):
    world.remediator.style = remediator.Metal3
    (node,) = world.settled_pool("w", 1, health=SLOW, disruption={"drain": {"loadBalancerWaitSeconds": 1}})
    theirs = dict(zip(names.AUTOSCALER_SHIELDS, ("false", "true"), strict=False))
    admin.patch_node("w-1", {"metadata": {"annotations": theirs}})
    before = world.appearance()
    node.sicken()
    world.run_until(lambda: node.machine.power is Power.OFF)
    if late:
        node.machine.timing = dataclasses.replace(node.machine.timing, boot=900)
    world.finish()
    assert bool(world.events("RepairInterrupted")) == late
    assert (world.appearance(), world.verdict("w")) == (before, "Ready")


def test_metal3_brings_back_no_annotation_of_an_earlier_node_of_that_name(world, admin):
    world.remediator.style = remediator.Metal3
    (node,) = world.settled_pool("w", 1, health=SLOW)
    admin.patch_node("w-1", {"metadata": {"annotations": {names.AUTOSCALER_SHIELDS[0]: "false"}}})
    admin.request("w", "reboot")
    world.run_to("w-1", Step.SOAKING)
    admin.delete("Node", "w-1")
    node.kubelet.register()
    world.settle()
    node.sicken()
    world.finish()
    assert world.remediator.fenced == ["w-1"]
    assert names.AUTOSCALER_SHIELDS[0] not in world.node("w-1").metadata.annotations


class SlowToLetGo(remediator.FenceAgents):
    def let_go(self):
        self.world.timeline.after(60, super().let_go)


def test_a_rollback_that_mends_what_a_repair_could_not_also_waits_for_the_remediator(world):
    world.remediator.style = SlowToLetGo
    world.settled_pool("w", 1, health=health("Template"))
    world.roll_out("w", Fate.UNHEALTHY)
    world.settle()
    world.admin.move("w", FIRST_IMAGE)
    world.run_until(lambda: "deletionTimestamp" in world.api.all(remediator.KIND)[0]["metadata"])
    world.run(50)
    assert (world.reboots(), world.step_of("w-1"), world.cordoned()) == ([2], Step.REBOOTING, ["w-1"])
    world.finish()
    assert (world.reboots(), world.remediator.fenced, world.cordoned()) == ([2], ["w-1"], [])


def test_a_host_that_is_reinstalled_under_its_name_is_not_held_by_its_old_fence(world, admin):
    (node,) = world.settled_pool("w", 1, health=health("Template"))
    node.machine.fates[node.machine.release] = Fate.HANG
    node.sicken()
    world.settle()
    admin.delete("Node", "w-1")
    world.settle()
    assert len(world.api.all(remediator.KIND)) == 1, "its finalizer stays while there is no Node"
    node.machine.fates.clear()
    node.machine.power_cut()
    world.run(100)
    node.kubelet.register()
    world.roll_out("w")
    world.finish()
    assert (world.api.all(remediator.KIND), world.reboots(), world.verdict("w")) == ([], [1], "Ready")


class NeverLetsGo(remediator.FenceAgents):
    def say(self, succeeded):
        pass

    def let_go(self):
        pass


def test_a_node_that_waits_for_its_remediator_without_a_record_counts_against_the_budget(world, admin):
    world.remediator.style = NeverLetsGo
    nodes = world.settled_pool("w", 2, health=health("Template"))
    nodes[0].sicken()
    world.run_to("w-1", Step.REMEDIATING)
    admin.request("w", "reboot", "w-2")
    world.run(60)
    admin.delete("Node", "w-1")
    nodes[0].kubelet.register()
    world.run_until(lambda: world.host("w-1") is None)
    world.run(30)
    assert (world.host("w-1"), world.cordoned(), world.reboots()) == (None, ["w-1"], [0, 0])


def test_a_cordon_that_is_set_just_as_our_marks_are_restored_is_a_listed_race(world):
    repair_during_a_rollout(world, remediator.Metal3)
    world.run_until(lambda: world.node("w-1") is None)
    world.run_until(
        lambda: world.node("w-1") and names.MARKS_ANNOTATION in world.node("w-1").metadata.annotations
    )
    world.admin.cordon("w-1")
    world.finish()
    assert (world.cordoned(), world.promises.excused) == ([], 1)


def test_a_host_that_could_not_report_its_repair_during_an_outage_is_not_fenced(world):
    node, *_ = world.settled_pool("w", 4, health=health("Reboot", "Template"))
    world.admin.request("w", "repair", "w-1")
    world.run_to("w-1", Step.REBOOTING)
    world.controller.lose_api(200)
    node.partition(225)
    node.cut_off()
    world.timeline.after(225, lambda: node.cut_off(False))
    world.finish()
    assert (world.events("RepairEscalated"), world.reboots()) == ([], [1, 0, 0, 0])


def test_a_deleted_pool_names_the_node_that_waits_for_its_remediator(world, admin):
    world.remediator.style = NeverLetsGo
    (node,) = world.settled_pool("w", 1, health=health("Template"))
    node.sicken()
    world.run_to("w-1", Step.REMEDIATING)
    world.run(60)
    admin.delete("Node", "w-1")
    node.kubelet.register()
    world.run_until(lambda: world.host("w-1") is None)
    admin.delete("HostPool", "w")
    world.run(30)
    assert "The Node w-1 has registered again" in world.message("w", "Deleting")


def test_a_deleted_pool_does_not_wait_for_a_fenced_node_to_register_again(world, admin):
    world.remediator.works = False
    (node,) = world.settled_pool("w", 1, health=health("Template"))
    node.sicken()
    world.run_until(lambda: world.events("RepairExhausted"))
    admin.delete("Node", "w-1")
    admin.delete("HostPool", "w")
    world.run(60)
    assert world.pool("w") is None
    node.kubelet.register()
    world.finish()
    (left,) = world.api.all(remediator.KIND)
    assert left["metadata"]["deletionTimestamp"]
    assert world.remediator.fenced == []

    admin.create_pool("w", health=health("Template"))
    node.sicken(healthy=True)
    world.finish()
    assert world.api.all(remediator.KIND) == []
