"""Trouble that is the host's own says nothing about the release."""

import pytest

from haulout.api.host import Result, Step
from haulout.sandbox.hosts.machine import Fate
from tests.simulation.admin import files
from tests.simulation.verdicts import quarantined, results
from tests.simulation.workloads import App


def cut_power_before_the_shutdown(world, name):
    world.run_to(name, Step.REBOOTING)
    world.nodes[name].machine.power_cut()
    world.run_to(name, None)


@pytest.mark.parametrize("with_files", [False, True])
def test_an_image_that_a_power_cut_loses_is_tried_once_more(world, admin, with_files):
    (node,) = world.settled_pool("w", 1)
    image = admin.publish()
    admin.edit("w", bootc={"image": image, "files": files(a="1") if with_files else None})
    cut_power_before_the_shutdown(world, "w-1")
    world.finish()
    assert (results(world), world.running()) == (["w-1 Inconclusive", "w-1 Succeeded"], [image])
    assert (world.verdict("w"), len(node.files)) == ("Ready", with_files)


def test_it_is_not_tried_a_third_time(world):
    world.settled_pool("w", 1)
    world.roll_out("w")
    for _ in range(2):
        cut_power_before_the_shutdown(world, "w-1")
    world.finish()
    assert (results(world), quarantined(world)) == (["w-1 Inconclusive"] * 2, False)
    assert (world.reason("w", "Stalled"), world.cordoned()) == ("HostFailed", [])


@pytest.mark.parametrize("timeout", [180, 1800])
@pytest.mark.parametrize("kind", ["bootc", "soft", "bottlerocket"])
def test_a_host_that_ignores_its_reboot_is_disarmed_and_the_rest_go_on(world, kind, timeout):
    policy = "AllowSoftReboot" if kind == "soft" else "RebootOnly"
    driver = "bootc" if kind == "soft" else kind
    nodes = world.settled_pool(
        "w", 3, driver, disruption={"rebootTimeoutSeconds": timeout, "rebootPolicy": policy}
    )
    machine = nodes[0].machine
    machine.ignores_reboots = True
    world.roll_out("w")
    world.finish()
    assert results(world) == ["w-1 Inconclusive", "w-2 Succeeded", "w-3 Succeeded"]
    assert (machine.next_release, len(machine.requests), world.cordoned()) == (machine.release, 1, [])
    assert "did not reboot. That is the host's problem" in world.message("w", "Stalled")


def test_a_requested_reboot_that_is_ignored_does_not_pass_for_done(world, admin):
    (node,) = world.settled_pool("w", 1)
    node.machine.ignores_reboots = True
    admin.request("w", "reboot")
    world.finish()
    assert (world.reason("w", "Stalled"), world.cordoned()) == ("GivenUp", [])


def test_three_inconclusive_updates_stall_the_pool_and_slow_start_goes_on(world, admin):
    nodes = world.settled_pool("w", 5, disruption={"maxUnavailable": "100%"})
    for node in nodes:
        node.machine.ignores_reboots = True
    world.roll_out("w")
    world.settle(quiet=2000)
    assert results(world) == [f"w-{n} Inconclusive" for n in (1, 2, 3)]
    assert (world.verdict("w"), quarantined(world), world.most_in_slots()) == ("Stalled", False, 1)
    assert "3 updates were inconclusive" in world.message("w", "Stalled")
    for node in nodes:
        node.machine.ignores_reboots = False
    admin.request("w", "retry")
    world.finish()
    assert world.verdict("w") == "Ready"


@pytest.mark.parametrize("change", ["release", "reboot"])
def test_nothing_starts_on_a_host_that_already_fails_a_readiness_gate(world, admin, change):
    nodes = world.settled_pool("w", 2, disruption={"readinessGates": [{"conditionType": "GPU"}]})
    world.roll_out("w") if change == "release" else admin.request("w", "reboot")
    world.settle()
    assert (world.most_in_slots(), world.reason("w", "Stalled")) == (0, "ReadinessGateUnmet")
    assert "GPU=True" in world.message("w", "Stalled")
    for node in nodes:
        node.kubelet.report(GPU="True")
    world.finish()
    assert world.reboots() == [1, 1]


def test_a_gate_that_the_drain_itself_fails_does_not_loop(world):
    (node,) = world.settled_pool("w", 1, disruption={"readinessGates": [{"conditionType": "Storage"}]})
    node.kubelet.report(Storage="True")
    world.workloads.add(App("storage"))

    def follow_cordon(_):
        world.timeline.after(0.5, lambda: node.kubelet.report(Storage=str(not world.cordoned())))

    world.ledger.listen("Node", follow_cordon)
    world.roll_out("w")
    world.finish()
    assert (world.reason("w", "Stalled"), world.reboots(), world.cordoned()) == ("GivenUp", [0], [])


def test_a_host_that_goes_back_by_itself_after_an_inconclusive_update_is_not_updated_again(world):
    node, *others = world.settled_pool("w", 3)
    world.roll_out("w", Fate.UNHEALTHY)
    world.run_to("w-1", Step.REBOOTING)
    for other in others:
        other.sicken()
    world.run_until(lambda: world.host("w-1").spec.last_outcome)
    assert world.host("w-1").spec.last_outcome.result is Result.INCONCLUSIVE
    node.machine.swap_entries()
    node.machine.power_cut()
    for other in others:
        other.sicken(healthy=True)
    world.run(900)
    assert len(node.machine.requests) == 1
