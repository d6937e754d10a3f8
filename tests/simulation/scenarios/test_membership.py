"""Which pool holds which node."""

import pytest

from haulout.api import names
from haulout.api.host import Step
from tests.simulation.admin import FIRST_IMAGE


def test_hosts_that_already_run_the_target_join_without_a_reboot(world):
    world.add_pool("w", 2)
    world.add_node("other")
    world.finish()
    assert [node.managed for node in world.nodes.values()] == [True, True, False]
    assert (sorted(world.api.objects["ManagedHost"]), world.reboots()) == (["w-1", "w-2"], [0, 0, 0])


def test_a_node_that_two_pools_select_stays_and_a_new_one_joins_neither(world, admin):
    world.settled_pool("a", 1)
    admin.create_pool("b", nodeSelector={"matchLabels": {"pool": "a"}}, bootc={"image": admin.publish()})
    world.add_node("new", labels={"pool": "a"})
    world.settle()
    assert (world.host("a-1").spec.pool, world.host("new"), world.reboots()) == ("a", None, [0, 0])
    assert [world.reason(pool, "Degraded") for pool in "ab"] == ["NodeConflict"] * 2
    admin.delete("HostPool", "a")
    world.finish()
    assert (world.reboots(), world.reason("b", "Degraded")) == ([1, 1], "Healthy")


@pytest.mark.parametrize("label", ["pool", names.SKIP_LABEL])
@pytest.mark.parametrize(("step", "reboots"), [(Step.DRAINING, 0), (Step.REBOOTING, 1), (Step.SOAKING, 1)])
def test_a_node_that_leaves_finishes_a_claimed_reboot_and_is_released_as_found(
    world, admin, label, step, reboots
):
    world.settled_pool("w", 2)
    world.roll_out("w")
    world.run_to("w-1", step)
    admin.label("w-1", label, "true")
    world.finish()
    assert (world.reboots(), world.staged(), world.host("w-1")) == ([reboots, 1], [], None)
    assert world.appearance()["w-1"] == ({"pool": "w", label: "true"}, None, {})


def test_a_deleted_node_frees_its_slot(world, admin):
    nodes = world.settled_pool("w", 2)
    world.roll_out("w")
    world.run_to("w-1", Step.REBOOTING)
    nodes[0].machine.power_off()
    admin.delete("Node", "w-1")
    world.run(5)
    assert world.step_of("w-1") is None
    world.run_until(lambda: world.step_of("w-2"), within=10)
    world.finish()
    assert (world.reboots(), world.verdict("w"), world.host("w-1")) == ([0, 1], "Ready", None)
    assert [outcome.result for outcome in world.state("w").outcomes] == ["NeverReturned", "Succeeded"]


def test_a_node_recreated_under_its_name_is_a_new_host(world, admin):
    (node,) = world.settled_pool("w", 1)
    image = world.roll_out("w")
    world.run_to("w-1", Step.DRAINING)
    old = world.host("w-1")
    admin.delete("Node", "w-1")
    node.kubelet.register()
    world.run(0.5)
    assert world.running() == [FIRST_IMAGE]
    world.finish()
    assert world.host("w-1").metadata.uid != old.metadata.uid
    assert (world.running(), world.reboots()) == ([image], [1])


def test_a_malformed_foreign_object_and_an_invalid_pool_stop_no_other_pool(world, admin):
    world.settled_pool("w", 1)
    admin.api.put({"kind": "Node", "metadata": {"name": "odd"}, "spec": {"unschedulable": "perhaps"}})
    admin.create_pool("broken", bootc={"image": "Not An Image"})
    world.roll_out("w")
    world.settle()
    assert (world.reboots(), world.reason("broken", "Degraded")) == ([1], "InvalidSpec")
