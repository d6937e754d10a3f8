"""A host is verified only when its DaemonSet and static pods are ready again."""

import pytest

from haulout.api.host import Step
from haulout.sandbox.hosts.machine import Timing
from tests.simulation.admin import FIRST_IMAGE
from tests.simulation.daemon_sets import Daemon
from tests.simulation.verdicts import DEFAULT_TIMES, breaking, quarantined, results, soaking
from tests.simulation.workloads import App


def test_a_node_that_joins_on_a_release_with_a_broken_pod_does_not_prove_it(world, admin):
    network = world.daemon_sets.add(Daemon("network"))
    world.settled_pool("w", 6, disruption={"maxUnavailable": "100%"})
    image = breaking(world, network)
    world.run_to("w-1", Step.REBOOTING)
    world.add_node("w-new", labels={"pool": "w"}, image=image)
    world.finish()
    assert (sum(world.reboots()), quarantined(world)) == (2, True)


@pytest.mark.parametrize("size", [1, 3])
def test_a_daemon_set_that_never_worked_in_another_pool_excuses_nothing(world, size):
    network = world.daemon_sets.add(Daemon("network", broken_on={f"x-{n}" for n in range(1, 6)}))
    world.settled_pool("w", size)
    world.settled_pool("x", 5)
    breaking(world, network)
    world.finish()
    assert (results(world), quarantined(world)) == (["w-1 Unhealthy"], True)


@pytest.mark.parametrize(
    ("where", "result"), [(["w-1"], "Unhealthy"), (["w-1", "w-2", "w-3"], "Inconclusive")]
)
def test_a_pod_that_flaps_counts_only_if_it_is_steady_elsewhere(world, where, result):
    logs = world.daemon_sets.add(Daemon("logs"))
    soaking(world)
    for broken_on in [set(where), set()] * 4:
        logs.broken_on = broken_on
        world.wake_pods()
        world.run(5)
    assert results(world) == [f"w-1 {result}"]


def test_daemon_sets_that_are_upgraded_during_the_soak_do_not_fail_it(world):
    daemons = [world.daemon_sets.add(Daemon(f"daemon{number}")) for number in range(5)]
    soaking(world)
    for daemon in daemons:
        daemon.revision = "2"
        world.daemon_sets.replace_pod(daemon, "w-1")
        world.run(10)
    world.finish()
    assert results(world)[0] == "w-1 Succeeded"


@pytest.mark.parametrize("check", ["Ready", "GPU"])
def test_a_check_that_every_node_begins_to_fail_does_not_blame_the_release(world, admin, check):
    world.daemon_sets.add(Daemon("network"))
    soaking(world)
    for node in world.nodes.values():
        node.blink(360) if check == "Ready" else node.kubelet.report(GPU="False")
    admin.edit("w", disruption={"readinessGates": [{"conditionType": "GPU"}] if check == "GPU" else None})
    world.run(320)
    assert (results(world), quarantined(world)) == (["w-1 Inconclusive"], False)


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize("stale_for", [3, 150])
def test_a_release_that_breaks_a_node_pod_is_quarantined(world, static, stale_for):
    for number in (1, 2, 3, 4):
        world.add_node(
            f"w-{number}", labels={"pool": "w"}, timing=Timing(boot=10)
        )  # Too quick to show as down.
    world.admin.create_pool("w", disruption={"maxUnavailable": 2})
    network = world.daemon_sets.add(Daemon("network", static, start_seconds=stale_for))
    world.run(200)
    breaking(world, network)
    world.finish()
    assert (results(world), quarantined(world)) == (["w-1 Unhealthy", "w-2 Unhealthy"], True)
    assert world.cordoned() == ["w-1", "w-2"]
    assert "kube-system/network" in world.state("w").outcomes[0].explanation


def test_a_node_pod_that_fails_in_the_soak_fails_the_host(world):
    network = world.daemon_sets.add(Daemon("network"))
    soaking(world)
    network.broken_on.add("w-1")
    world.wake_pods()
    world.finish()
    assert (results(world), world.cordoned()) == (["w-1 Unhealthy"], ["w-1"])


def test_a_second_release_that_does_not_fix_the_pod_is_not_proven(world):
    network = world.daemon_sets.add(Daemon("network"))
    world.settled_pool("w", 3)
    breaking(world, network)
    world.settle()
    breaking(world, network)
    world.settle()
    assert (results(world), world.reboots()) == (["w-1 Unhealthy", "w-1 Inconclusive"], [2, 0, 0])
    world.admin.move("w", FIRST_IMAGE)
    world.finish()
    assert (world.verdict("w"), world.cordoned()) == ("Ready", [])


def test_deleting_the_object_of_such_a_host_does_not_forget_its_pods(world, admin):
    network = world.daemon_sets.add(Daemon("network"))
    world.settled_pool("w", 3, crashTolerance={"failureThreshold": 5}, disruption={"maxUnavailable": 2})
    breaking(world, network)
    world.run_until(lambda: results(world))
    admin.pause("w")
    admin.delete("ManagedHost", "w-1")
    world.finish()
    assert world.cordoned() == ["w-1"]


@pytest.mark.parametrize("how", ["before", "everywhere", "by its own rollout", "deleted", "ignored"])
def test_a_daemon_sets_own_trouble_does_not_blame_the_release(world, admin, how):
    network = world.daemon_sets.add(Daemon("network", broken_on={"1"} if how == "before" else {"2"}))
    ignored = {"ignoredPods": {"matchLabels": {"app": "network"}}} if how == "ignored" else {}
    world.settled_pool("w", 3, disruption=ignored)
    world.roll_out("w")
    world.run_to("w-1", Step.REBOOTING)
    if how == "by its own rollout":
        network.revision = "2"
        world.daemon_sets.replace_pod(network, "w-1")
    else:
        network.broken_on.add("1" if how == "everywhere" else "w-1")
        world.wake_pods()
    if how == "deleted":
        world.daemon_sets.remove(network)
    world.finish()
    first = "Inconclusive" if how in ("everywhere", "by its own rollout") else "Succeeded"
    assert results(world) == [f"w-1 {first}", "w-2 Succeeded", "w-3 Succeeded"]
    assert (world.verdict("w"), world.cordoned(), world.reboots()) == ("Ready", [], [1, 1, 1])


def test_a_node_pod_that_needs_an_evicted_pod_of_the_only_node_gets_it(world):
    network = world.daemon_sets.add(Daemon("network"))
    world.settled_pool("w", 1, disruption=DEFAULT_TIMES)
    world.workloads.add(App("dns"))
    world.run(10)
    breaking(world, network)
    world.run_to("w-1", Step.REBOOTING)
    world.run_until(lambda: not world.cordoned(), within=400)
    world.run(400)
    network.broken_on.clear()
    world.wake_pods()
    world.finish()
    assert results(world) == ["w-1 Succeeded"]
