"""A host that no agent can reach returns by itself, and never serves on the files of a failed update."""

import pytest

from haulout.api import names
from haulout.api.host import Result, Step
from haulout.api.policy import QuarantinedRelease
from haulout.sandbox.hosts.machine import KUBELET_POISON, Fate, Power, Timing, Why
from tests.simulation.admin import FIRST_IMAGE, files, health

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


def test_an_image_on_which_only_the_agent_cannot_reach_the_api_server_is_reverted(world, admin):
    (node,) = world.settled_pool("w", 1, disruption=DEFAULT_TIMEOUT)
    bad = admin.release_of(world.roll_out("w"))
    node.machine.listeners.append(lambda machine: node.partition(5000 if machine.release == bad else 0))
    world.finish()
    assert (whys(node), results(world)) == ([Why.REQUESTED, Why.REVERT], [Result.FELL_BACK])
    assert "reach the API server" in world.state("w").outcomes[0].explanation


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
    assert (world.running(), results(world)) == ([image], [Result.INCONCLUSIVE, Result.SUCCEEDED])
    assert world.api.all(QuarantinedRelease) == []


def test_a_host_that_reverted_during_a_loss_of_the_api_server_is_not_one_of_the_two(world, admin):
    first, *others = world.settled_pool("w", 4, disruption=DEFAULT_TIMEOUT | {"maxUnavailable": 3})
    world.roll_out("w", Fate.UNHEALTHY)
    world.run_to("w-1", Step.REBOOTING)
    admin.label("w-1", "pool", "none")
    world.lose_api(1400)
    world.run(8000)
    assert whys(first) == [Why.REQUESTED, Why.REVERT]
    assert [Why.REQUESTED in whys(each) for each in others] == [True, True, False]
    assert len(world.api.all(QuarantinedRelease)) == 1


def test_a_short_loss_of_the_api_server_excuses_no_revert(world):
    world.settled_pool("w", 1, disruption=DEFAULT_TIMEOUT)
    world.roll_out("w", Fate.KUBELET)
    world.run_to("w-1", Step.REBOOTING)
    world.lose_api(100)
    world.finish()
    assert (results(world), world.reboots()) == ([Result.FELL_BACK], [1])


def test_failed_requests_excuse_no_revert(world):
    world.settled_pool("w", 4, disruption=DEFAULT_TIMEOUT)
    world.roll_out("w", Fate.KUBELET)
    for _ in range(10):
        world.run(400)
        world.controller.lose_api(1)
    world.finish()
    assert (world.reboots(), len(world.api.all(QuarantinedRelease))) == ([1, 1, 0, 0], 1)


@pytest.mark.parametrize("agent_starts", [False, True])
@pytest.mark.parametrize("labelled", [False, True])
def test_a_node_that_registers_again_is_not_in_service_while_it_may_revert(
    world, admin, labelled, agent_starts
):
    (node,) = world.settled_pool("w", 1, disruption=DEFAULT_TIMEOUT)
    world.roll_out("w")
    world.run_until(lambda: node.machine.power is Power.BOOTING)
    admin.delete("Node", "w-1")
    node.stop_agent(not agent_starts)
    world.run(100)
    node.kubelet.labels = node.kubelet.labels if labelled else {}
    node.kubelet.register()
    world.run(600)
    assert world.cordoned() == ([] if agent_starts else ["w-1"])
    world.settle(3000)
    assert whys(node) == [Why.REQUESTED] + [Why.REVERT] * (not agent_starts)
    assert world.cordoned() == []


def test_a_node_that_registers_again_while_it_may_revert_counts_against_the_budget(world, admin):
    first, _ = world.settled_pool("w", 2, rollout={"maxStaging": 2})
    world.roll_out("w")
    world.run_to("w-1", Step.REBOOTING)
    admin.delete("Node", "w-1")
    first.kubelet.register()
    world.finish()
    assert (world.most_at_once(lambda node: node.spec.unschedulable), world.reboots()) == (1, [1, 1])


@pytest.mark.parametrize("how", ["skip", "abandon"])
def test_a_host_that_is_let_go_on_the_new_files_keeps_its_cordon(world, admin, how):
    (node,) = world.settled_pool("w", 1)
    admin.edit("w", bootc={"image": admin.publish(), "files": files(swappiness="13")})
    world.run_to("w-1", Step.REBOOTING)
    node.machine.power_cut()
    if how == "skip":
        admin.label("w-1", names.SKIP_LABEL, "true")
    else:
        admin.edit("w", deletion={"policy": "Abandon"})
        admin.delete("HostPool", "w")
    world.finish()
    assert (world.host("w-1"), world.cordoned()) == (None, ["w-1"])
    assert "Reboot it, then uncordon it" in world.events("ReleaseIncomplete")[0].message


def test_outages_earn_a_host_three_tries_and_no_more(world):
    (node,) = world.settled_pool("w", 1)
    node.machine.listeners.append(
        lambda machine: (
            machine.stopping_for is Why.REQUESTED and machine.power is Power.BOOTING and world.lose_api(200)
        )
    )
    world.roll_out("w")
    world.finish()
    assert (world.reboots(), world.reason("w", "Stalled"), results(world)) == (
        [3],
        "GivenUp",
        [Result.INCONCLUSIVE] * 3,
    )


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
    assert (whys(node), world.running(), world.cordoned()) == ([Why.POWER_CUT], [image], ["w-1"])


@pytest.mark.parametrize(
    "meanwhile", ["the release is quarantined", "the window closes", "the pool is deleted", "repairs"]
)
def test_a_host_that_fell_back_onto_the_new_files_stays_cordoned_and_reboots_once_more(
    world, admin, meanwhile
):
    spec = {"health": health("Reboot")} if meanwhile == "repairs" else {}
    (node,) = world.settled_pool("w", 1, **spec)
    image = admin.publish()
    admin.edit("w", bootc={"image": image, "files": files(swappiness="13")})
    world.run_to("w-1", Step.REBOOTING)
    node.machine.power_cut()
    if meanwhile == "the window closes":
        admin.edit("w", rollout={"windows": [{"start": "03:00", "end": "04:00"}]})
    elif meanwhile == "the pool is deleted":
        admin.delete("HostPool", "w")
    else:
        admin.quarantine(image)
    world.run_until(lambda: node.machine.power is Power.UP)
    assert node.booted_files != {}
    world.run_until(lambda: not world.cordoned())
    assert (whys(node), node.booted_files) == ([Why.POWER_CUT, Why.REQUESTED], {})
    world.run(3600)
    assert world.reboots() == [1]


def test_the_second_reboot_is_not_asked_for_again_and_again(world, admin):
    (node,) = world.settled_pool("w", 1)
    admin.edit("w", bootc={"image": admin.publish(), "files": files(swappiness="13")})
    world.run_to("w-1", Step.REBOOTING)
    node.machine.power_cut()
    node.machine.ignores_reboots = True
    world.settle(quiet=20_000)
    # The update is asked for twice, and then the plain reboot three times.
    assert (len(node.machine.requests), world.cordoned(), world.verdict("w")) == (5, ["w-1"], "Stalled")
