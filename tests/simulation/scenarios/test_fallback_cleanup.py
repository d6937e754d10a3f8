"""greenboot can re-arm an image that failed to boot, so the agent must outlast it, even on a new Node."""

import pytest

from haulout.sandbox.hosts.machine import Fate, Power, Timing
from tests.simulation.scenarios.maintenance_steps import borrow

MOMENTS = ["during the reboot", "after the fallback", "back in service"]


def fall_back(world):
    """A minute after the boot loader's fallback, greenboot will make the bad image the default again."""
    node = world.add_node("w-1", labels={"pool": "w"}, timing=Timing(boot=10, failing=60))
    node.machine.has_greenboot = True
    world.admin.create_pool("w", disruption={"rebootTimeoutSeconds": None})
    world.settle()
    world.roll_out("w", Fate.BOOT_LOADER)
    world.run_until(lambda: node.machine.power is Power.BOOTING)
    return node


def run_until_reported(world):
    world.run_until(lambda: world.host("w-1").status.agent.claim.explanation)


def fall_back_and_register_outside_the_pool(world, moment):
    node = fall_back(world)
    if moment != "during the reboot":
        run_until_reported(world)
    if moment == "back in service":
        world.run_until(lambda: not world.cordoned())
    world.admin.delete("Node", "w-1")
    node.kubelet.labels = {}
    node.kubelet.register()
    run_until_reported(world)
    return node


@pytest.mark.parametrize("moment", MOMENTS)
def test_a_node_that_registers_again_has_an_agent_until_that_has_cleaned_up(world, moment):
    node = fall_back_and_register_outside_the_pool(world, moment)
    world.finish()
    assert node.machine.next_release == node.machine.release
    assert (world.host("w-1"), world.cordoned(), world.events("ReleaseIncomplete")) == (None, [], [])


@pytest.mark.parametrize("moment", MOMENTS)
def test_an_agent_that_does_not_answer_is_given_five_minutes(world, moment):
    fall_back_and_register_outside_the_pool(world, moment).stop_agent()
    world.run(280)
    assert world.host("w-1")
    world.finish()
    assert world.host("w-1") is None
    assert "the next boot of w-1 may try" in world.events("ReleaseIncomplete")[0].message


def test_a_node_that_is_lent_after_a_fallback_does_not_wait_for_its_agent(world, admin):
    node = fall_back(world)
    run_until_reported(world)
    borrow(world, "w-1")
    node.stop_agent()
    old = world.host("w-1").metadata.uid
    admin.delete("Node", "w-1")
    node.kubelet.register()
    world.run(30)
    assert world.host("w-1").metadata.uid != old


def test_an_old_fallback_is_not_reported_when_a_host_is_lost_later(world, admin):
    node = fall_back(world)
    world.settle()
    borrow(world, "w-1")
    node.machine.power_off()
    world.run(100)
    admin.end_maintenance("w-1")
    world.run(4000)
    admin.delete("Node", "w-1")
    world.finish()
    assert (world.host("w-1"), world.events("ReleaseIncomplete")) == (None, [])
