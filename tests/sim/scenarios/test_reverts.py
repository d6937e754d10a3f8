"""A host that no agent can reach returns by itself, and never serves on the files of a failed update."""

import pytest

from haulout.api import names
from haulout.api.host import Result, Step
from haulout.api.policy import QuarantinedRelease
from haulout.sandbox.hosts.machine import KUBELET_POISON, Fate, Power, Timing, Why
from tests.sim.admin import FIRST_IMAGE, files, health

DEFAULT_TIMEOUT = {"rebootTimeoutSeconds": None}


def whys(node):
    return [boot.why for boot in node.machine.boots[1:]]


def results(world):
    return [outcome.result for outcome in world.state("w").outcomes]


@pytest.mark.parametrize("fault", ["kubelet", "network", "files"])
def test_a_release_that_leaves_no_agent_is_reverted_and_quarantined_after_two_hosts(world, admin, fault):
    nodes = world.settled_pool("w", 4, disruption=DEFAULT_TIMEOUT)
    if fault == "files":
        admin.edit("w", bootc={"files": files(kubelet=KUBELET_POISON)})
    else:
        image = world.roll_out("w", Fate.KUBELET if fault == "kubelet" else Fate.GOOD)
    for node in nodes if fault == "network" else ():
        bad = admin.release_of(image)
        node.machine.listeners.append(
            lambda machine, node=node, bad=bad: node.cut_off(machine.release == bad)
        )
    world.finish()

    assert [whys(node) for node in nodes] == [[Why.REQUESTED, Why.REVERT]] * 2 + [[], []]
    booted, reverted = nodes[0].machine.boots[1:]
    assert 900 < reverted.at - booted.at < 1000
    assert (world.running(), world.cordoned()) == ([FIRST_IMAGE] * 4, [])
    (quarantine,) = world.api.all(QuarantinedRelease)
    assert [each.result for each in quarantine.spec.evidence] == [Result.FELL_BACK] * 2
    assert ("bad flag" in quarantine.spec.evidence[0].explanation) == (fault != "network")


def test_zero_turns_the_revert_off(world):
    (node,) = world.settled_pool("w", 1, bootc={"revertAfterSeconds": 0})
    world.roll_out("w", Fate.KUBELET)
    world.finish()
    assert (whys(node), results(world)) == ([Why.REQUESTED], [Result.NEVER_RETURNED])


@pytest.mark.parametrize("seconds", [1000, 1400, 5000])
@pytest.mark.parametrize("restart", [False, True])
def test_a_revert_during_a_loss_of_the_api_server_blames_no_release(world, admin, seconds, restart):
    node = world.add_node("w-1", labels={"pool": "w"}, timing=Timing(boot=seconds / 20 + 20))
    admin.create_pool("w", disruption=DEFAULT_TIMEOUT)
    world.settle(quiet=20)
    image = world.roll_out("w")
    world.run_to("w-1", Step.REBOOTING)
    world.lose_api(seconds)
    if restart:
        node.stop_agent()
        world.run(seconds + 20)
        world.restart_controller()
        node.stop_agent(False)
    world.finish()
    assert whys(node) == [Why.REQUESTED, Why.REVERT, Why.REQUESTED]
    assert (world.running(), results(world)) == ([image], [Result.SUCCEEDED])
    assert world.api.all(QuarantinedRelease) == []


def test_a_short_loss_of_the_api_server_excuses_no_revert(world):
    world.settled_pool("w", 1, disruption=DEFAULT_TIMEOUT)
    world.roll_out("w", Fate.KUBELET)
    world.run_to("w-1", Step.REBOOTING)
    world.lose_api(100)
    world.finish()
    assert (results(world), world.reboots()) == ([Result.FELL_BACK], [1])


def test_outages_earn_a_host_three_tries_and_no_more(world):
    (node,) = world.settled_pool("w", 1)
    node.machine.listeners.append(
        lambda machine: (
            machine.stopping_for is Why.REQUESTED and machine.power is Power.BOOTING and world.lose_api(200)
        )
    )
    world.roll_out("w")
    world.finish()
    assert (world.reboots(), world.reason("w", "Stalled"), results(world)) == ([3], "GivenUp", [])


def test_a_skipped_host_keeps_its_cordon_and_its_agent_while_it_may_still_revert(world, admin):
    (node,) = world.settled_pool("w", 1, disruption=DEFAULT_TIMEOUT)
    image = world.roll_out("w")
    world.run_until(lambda: node.machine.power is Power.BOOTING)
    node.machine.power_off()
    admin.label("w-1", names.SKIP_LABEL, "true")
    world.run(2300)
    assert world.cordoned() == ["w-1"]
    node.machine.power_cut()
    world.finish()
    assert (whys(node), world.running(), world.cordoned()) == ([Why.POWER_CUT], [image], [])


@pytest.mark.parametrize("meanwhile", ["nothing", "the window closes", "the pool is deleted", "repairs"])
def test_a_host_that_fell_back_onto_the_new_files_stays_cordoned_and_reboots_once_more(
    world, admin, meanwhile
):
    spec = {"health": health("Reboot")} if meanwhile == "repairs" else {}
    (node,) = world.settled_pool("w", 1, **spec)
    admin.edit("w", bootc={"image": admin.publish(), "files": files(swappiness="13")})
    world.run_to("w-1", Step.REBOOTING)
    node.machine.power_cut()
    if meanwhile == "the window closes":
        admin.edit("w", rollout={"windows": [{"start": "03:00", "end": "04:00"}]})
    elif meanwhile == "the pool is deleted":
        admin.delete("HostPool", "w")
    world.run_until(lambda: node.machine.power is Power.UP)
    assert node.booted_files != {}
    world.run_until(lambda: not world.cordoned())
    assert (whys(node), node.booted_files) == ([Why.POWER_CUT, Why.REQUESTED], {})
    world.finish()
    assert world.reboots() == [1]


def test_the_second_reboot_is_not_asked_for_again_and_again(world, admin):
    (node,) = world.settled_pool("w", 1)
    admin.edit("w", bootc={"image": admin.publish(), "files": files(swappiness="13")})
    world.run_to("w-1", Step.REBOOTING)
    node.machine.power_cut()
    node.machine.ignores_reboots = True
    world.settle()
    assert (len(node.machine.requests), world.cordoned(), world.verdict("w")) == (2, ["w-1"], "Stalled")
