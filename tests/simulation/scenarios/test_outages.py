"""While something else is already down, Haulout takes nothing that the cluster cannot spare."""

import pytest

from haulout.api import names
from haulout.api.host import Step
from haulout.sandbox.hosts.machine import Fate
from tests.simulation import remediator
from tests.simulation.admin import health
from tests.simulation.daemon_sets import Daemon
from tests.simulation.scenarios.test_drains import evictions
from tests.simulation.workloads import App

HOUR = {"drain": {"timeoutSeconds": 3600}}
FENCE = health("Template", maxUnhealthy="100%")
FENCE["repairs"][0]["timeoutSeconds"] = 600


def add_member(world, name):
    return world.add_node(name, labels={"pool": "w", names.ETCD_LABEL: ""})


def control_plane(world, size=3):
    nodes = [add_member(world, f"w-{number + 1}") for number in range(size)]
    world.admin.create_pool("w", health=FENCE)
    world.daemon_sets.add(Daemon("etcd", static=True, only_on=names.ETCD_LABEL))
    world.settle(20)
    return nodes


def lose_a_member(world, size=3):
    control_plane(world, size)[0].machine.power_off()
    world.admin.delete("Node", "w-1")
    world.roll_out("w")
    world.settle()


def test_a_member_that_a_remediator_loses_holds_the_others(world):
    world.remediator.style = remediator.Metal3
    node, *_ = control_plane(world)
    node.machine.fates[node.machine.release] = Fate.HANG
    node.sicken()
    world.run_to("w-1", Step.REMEDIATING)
    world.roll_out("w")
    world.run(3000)
    assert (world.reboots(), world.reason("w", "Stalled")) == ([0, 0, 0], "EtcdUnhealthy")


@pytest.mark.parametrize("way_out", ["a replacement", "a retry of that node"])
def test_a_deleted_member_holds_the_others_until(world, way_out):
    lose_a_member(world)
    world.admin.request("w", "retry")
    world.settle()
    assert world.reboots() == [0, 0, 0]
    assert "haulout retry w --node w-1" in world.message("w", "Stalled")
    if way_out == "a replacement":
        add_member(world, "w-4")
    else:
        world.admin.request("w", "retry", "w-1")
    world.finish()
    assert (world.verdict("w"), world.reboots()[1:3]) == ("Ready", [1, 1])


def test_the_fourth_member_of_a_replacement_may_go(world):
    lose_a_member(world, size=4)
    assert world.reboots() == [0, 1, 1, 1]


@pytest.mark.parametrize("other", ["tainted", "dead"])
def test_the_only_usable_node_evicts_nothing_for_an_operators_pdb(world, other):
    world.settled_pool("w", 1, disruption=HOUR)
    node = world.add_node("other")
    if other == "dead":
        node.machine.power_off()
    else:
        world.admin.taint("other", "node-role.kubernetes.io/control-plane")
    world.run(400)
    here = {"pool": "w"}  # The simulated scheduler ignores that taint.
    world.workloads.add(App("db", 2, 1, operated=True, node_selector=here))
    world.workloads.add(App("shop", node_selector=here))
    world.run(10)
    world.roll_out("w")
    world.run(600)
    assert (evictions(world), world.verdict("w")) == ([], "Stalled")


def test_the_last_live_node_waits_for_the_dead_one(world):
    (dead,) = world.settled_pool("a", 1)
    world.settled_pool("b", 1)
    world.workloads.add(App("web", 2, prefers=("b-1", "b-1")))
    dead.cut_off()
    world.run(400)
    world.roll_out("b")
    world.run(600)
    assert (evictions(world), world.verdict("b")) == ([], "Stalled")
    assert "a-1" in world.message("b", "Stalled")
    dead.cut_off(False)
    world.finish()
    assert world.reboots() == [0, 1]


def zones(world, **spec):
    for number, zone in enumerate("xxyyyy"):
        world.add_node(f"w-{number + 1}", labels={"pool": "w", names.ZONE_LABEL: zone})
    world.admin.create_pool("w", health=FENCE, **spec)
    world.settle(20)


def test_a_zone_of_two_that_goes_dark_during_a_reboot_is_not_fenced(world):
    zones(world, disruption={"maxUnavailable": 2, "rebootTimeoutSeconds": 1800})
    world.roll_out("w")
    world.run_to("w-1", Step.REBOOTING)
    world.run(5)
    for name in ("w-1", "w-2"):
        world.nodes[name].machine.power_off()
    world.run(200)
    assert (world.remediator.fenced, world.reason("w", "RepairHeld")) == ([], "TooManyUnhealthy")


def test_a_node_that_was_parked_is_no_zone_outage(world):
    zones(world)
    world.admin.cordon("w-1")
    world.admin.label("w-1", names.SKIP_LABEL, "true")
    world.nodes["w-1"].machine.power_off()
    world.run(3600)
    world.nodes["w-2"].sicken()
    world.run(600)
    assert world.remediator.fenced == ["w-2"]


def test_a_repair_takes_the_slot_of_another_pools_drain(world):
    world.settled_pool("a", 2, disruption=HOUR)
    deadlock = [{"type": "KernelDeadlock", "status": "True", "forSeconds": 30}]
    sick, _ = world.settled_pool("b", 2, health=health("Reboot", unhealthyConditions=deadlock))
    labels = {names.DRAIN_LABEL: "wait-completed"}
    world.workloads.add(App("job", fate="finishes", labels=labels, runs_for=20000, prefers=("a-1",)))
    world.run(5)
    world.admin.request("a", "reboot", "a-1")
    world.run_to("a-1", Step.DRAINING)
    sick.kubelet.report(KernelDeadlock="True")
    world.run(120)
    assert (world.reboots(), world.most_in_slots()) == ([0, 0, 1, 0], 1)


def test_the_taint_leaves_open_half_of_the_nodes_that_pods_can_select(world):
    world.settled_pool("w", 8)
    for number in (2, 3, 4, 8):
        world.admin.label(f"w-{number}", "gpu", "yes")
    world.roll_out("w")
    world.run_to("w-1", Step.REBOOTING)
    world.workloads.add(App("model", 6, node_selector={"gpu": "yes"}))
    assert len(world.workloads.on("w-8")) == 3
