"""A deleted Node hides no failure."""

import pytest

from haulout.api import names
from haulout.api.host import Step
from haulout.sandbox.hosts.machine import Fate, Power
from tests.simulation.admin import FIRST_IMAGE
from tests.simulation.cloud import Cloud
from tests.simulation.verdicts import DEFAULT_TIMES, quarantined, results, soaking


@pytest.mark.parametrize("replacements", [0, 100])
@pytest.mark.parametrize("budget", [1, "100%"])
@pytest.mark.parametrize("driver", ["bootc", "bottlerocket"])
def test_an_image_that_never_boots_destroys_two_hosts_of_a_cloud(world, driver, budget, replacements):
    world.settled_pool("w", 6, driver, disruption=DEFAULT_TIMES | {"maxUnavailable": budget})
    cloud = Cloud(world, replacements=replacements)
    world.roll_out("w", Fate.HANG)
    world.finish()
    assert (len(cloud.destroyed), sum(world.reboots()), quarantined(world)) == (2, 2, True)


def test_a_node_that_is_deleted_while_no_controller_runs_counts(world):
    world.settled_pool("w", 3, disruption=DEFAULT_TIMES)
    Cloud(world)
    world.roll_out("w", Fate.HANG)
    world.run_to("w-1", Step.GRANTED)
    world.stop_controller()
    world.start_controller(after=600)
    world.finish()
    assert results(world) == ["w-1 NeverReturned", "w-2 NeverReturned"]


def test_an_autoscaler_that_removes_a_host_which_never_came_up_does_not_excuse_it(world, admin):
    world.settled_pool("w", 3)
    world.roll_out("w", Fate.HANG)
    world.run_to("w-1", Step.REBOOTING)
    admin.taint("w-1", names.AUTOSCALER_TAINTS[0])
    world.run_to("w-1", None)
    admin.delete("Node", "w-1")
    world.finish()
    assert (results(world)[0], quarantined(world)) == ("w-1 NeverReturned", True)


def test_a_node_that_registers_again_on_the_release_is_not_held_against_it(world, admin):
    (node,) = world.settled_pool("w", 1)
    world.roll_out("w")
    world.run_until(lambda: node.machine.power is Power.BOOTING)
    admin.delete("Node", "w-1")
    world.run_until(lambda: node.machine.power is Power.UP)
    node.kubelet.register()
    world.finish()
    assert (results(world), world.verdict("w"), world.reboots()) == (["w-1 Inconclusive"], "Ready", [1])


def taint(admin):
    admin.taint("w-1", names.AUTOSCALER_TAINTS[0])


def cordon(admin):
    admin.cordon("w-1")


@pytest.mark.parametrize("remove", [taint, cordon])
@pytest.mark.parametrize(("notice", "result"), [(True, "Inconclusive"), (False, "Unhealthy")])
def test_going_down_in_the_soak_counts_unless_a_notice_came_first(world, admin, remove, notice, result):
    node = soaking(world)
    if notice:
        remove(admin)
    node.machine.power_off()
    world.run(50)
    remove(admin)
    world.run(5)
    admin.delete("Node", "w-1")
    world.finish()
    assert results(world) == [f"w-1 {result}", "w-2 Succeeded", "w-3 Succeeded"]


def test_deleting_a_healthy_node_in_its_soak_is_inconclusive(world, admin):
    soaking(world, 2)
    admin.delete("Node", "w-1")
    world.finish()
    assert results(world) == ["w-1 Inconclusive", "w-2 Succeeded"]


def test_a_host_that_dies_in_its_soak_while_no_controller_runs_counts(world):
    node = soaking(world)
    Cloud(world)
    world.stop_controller()
    world.start_controller(after=90)
    node.machine.power_off()
    world.run(100)
    assert results(world) == ["w-1 Unhealthy"]


@pytest.mark.parametrize("patience", [60, 400], ids=["before the timeout", "after it"])
@pytest.mark.parametrize("cause", ["rollback", "deletion", "reboot"])
def test_a_rollback_or_reboot_that_loses_hosts_to_the_cloud_stops(world, admin, cause, patience):
    spec = {"crashTolerance": {"onTrip": "Rollback"}, "deletion": {"thresholdPercent": 100}}
    nodes = world.settled_pool("w", 6, **spec)
    if cause != "reboot":
        image = world.roll_out("w")
        world.run_until(lambda: len(results(world)) == 5)
    cloud = Cloud(world, patience=patience)
    for node in nodes:
        node.machine.fates[admin.release_of(FIRST_IMAGE)] = Fate.HANG
    if cause == "rollback":
        admin.quarantine(image)
    elif cause == "deletion":
        admin.delete("HostPool", "w")
    else:
        admin.request("w", "reboot")
    world.finish()
    assert (len(cloud.destroyed), "their Nodes have been deleted" in world.message("w", "Stalled")) == (
        2,
        True,
    )
    for node in nodes:
        node.machine.fates.clear()
    before = sum(world.reboots())
    admin.request("w", "retry")
    world.finish()
    assert sum(world.reboots()) > before
