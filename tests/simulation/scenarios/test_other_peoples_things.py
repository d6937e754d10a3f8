"""Cordons, pods, Leases and annotations that are not Haulout's."""

import pytest

from haulout.api import names
from haulout.api.host import Step
from tests.simulation.admin import health
from tests.simulation.scenarios.test_drains import evictions, start
from tests.simulation.workloads import NAMESPACE, App

SHIELDS = (
    "cluster-autoscaler.kubernetes.io/scale-down-disabled",
    "karpenter.sh/do-not-disrupt",
    "karpenter.sh/do-not-repair",
)


def test_a_node_that_someone_else_cordoned_is_not_updated_and_is_named(world, admin):
    world.settled_pool("w", 3, disruption={"maxUnavailable": 2})
    admin.cordon("w-1")
    world.roll_out("w")
    world.settle()
    assert (world.reboots(), world.staged(), world.most_in_slots()) == ([0, 1, 1], [], 1)
    assert "w-1: Someone else has cordoned the node" in world.message("w", "Stalled")
    admin.cordon("w-1", False)
    world.finish()
    assert world.reboots() == [1, 1, 1]


@pytest.mark.parametrize(("policy", "reboots"), [({}, 0), ({"cordonedNodes": "Proceed"}, 1)])
def test_a_technician_may_stop_the_kubelet_of_a_cordoned_node(world, admin, policy, reboots):
    (node,) = world.settled_pool("w", 1, health=health("Reboot"), disruption=policy)
    admin.cordon("w-1")
    node.sicken()
    world.finish()
    assert (world.reboots(), world.cordoned()) == ([reboots], ["w-1"])


@pytest.mark.parametrize("on_timeout", ["GiveBack", "DeletePods"])
def test_a_pod_with_no_controller_holds_its_node_and_is_named(world, admin, on_timeout):
    apps = App("bare", bare=True, fate="stays", prefers=("w-1",)), App("web", prefers=("w-1",))
    start(world, 2, *apps, disruption={"drain": {"onTimeout": on_timeout}})
    world.settle()
    assert (world.reboots(), evictions(world), world.reason("w", "Stalled")) == ([0, 1], [], "PodUnmanaged")
    assert "shop/bare-1" in world.host("w-1").status.blockers[0].message
    admin.api.remove("Pod", f"{NAMESPACE}/bare-1")
    world.finish()
    assert world.reboots() == [1, 1]


def test_one_that_lands_just_before_the_cordon_ends_the_drain(world):
    start(world, 1, App("web"))
    world.run_to("w-1", Step.DRAINING)
    world.workloads.add(App("bare", bare=True, fate="stays"))
    world.finish()
    assert (world.reboots(), evictions(world), world.cordoned()) == ([0], [], [])
    assert "shop/bare-1" in world.message("w", "Stalled")


@pytest.mark.parametrize("way", ["setting", "rule", "label"])
def test_its_owner_can_let_it_go(world, admin, way):
    if way == "rule":
        admin.drain_rule("bare", behavior="Drain")
    labels = {names.DRAIN_LABEL: "drain"} if way == "label" else {}
    drain = {"unmanagedPods": "Evict"} if way == "setting" else {}
    start(world, 1, App("bare", bare=True, labels=labels), disruption={"drain": drain})
    world.finish()
    assert (world.reboots(), [pod for _, pod in evictions(world)]) == ([1], ["bare-1"])


def test_a_repair_reboots_under_it_and_does_not_destroy_it(world):
    (node,) = world.settled_pool("w", 1, health=health("Reboot"))
    world.workloads.add(App("bare", bare=True, fate="stays"))
    world.run(10)
    node.sicken()
    world.finish()
    assert (world.reboots(), len(world.workloads.on("w-1"))) == ([1], 1)


def test_a_maintenance_lease_is_obeyed_without_node_health_check(world, admin):
    world.settled_pool("w", 1)
    admin.take_lease("w-1", 500)
    world.roll_out("w")
    world.run(490)
    assert (world.most_in_slots(), "another holds the node's Lease" in world.message("w")) == (0, True)
    world.run_to("w-1", Step.REBOOTING)
    assert world.api.all("Lease")[0]["spec"]["holderIdentity"] == "haulout"


def test_no_lease_is_made_where_nothing_would_heed_it(world):
    start(world, 1)
    world.finish()
    assert (world.ledger.by_object["Lease"], world.api.peek("Namespace", names.NODE_LEASE_NAMESPACE)) == (
        {},
        None,
    )


@pytest.mark.parametrize("when", ["before", "during"])
@pytest.mark.parametrize("shield", SHIELDS)
def test_a_shield_that_was_false_is_set_and_then_put_back(world, admin, shield, when):
    start(world, 1)
    if when == "during":
        world.run_to("w-1", Step.REBOOTING)
    admin.patch_node("w-1", {"metadata": {"annotations": {shield: "false"}}})
    world.run_to("w-1", Step.SOAKING)
    assert [world.node("w-1").metadata.annotations.get(each) for each in SHIELDS] == ["true"] * 3
    world.finish()
    annotations = world.node("w-1").metadata.annotations
    assert {key: annotations[key] for key in SHIELDS if key in annotations} == {shield: "false"}
