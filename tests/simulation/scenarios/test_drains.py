"""Drains that wait, time out, or are interfered with."""

import pytest

from haulout.api import names
from haulout.api.host import Step
from haulout.kube.interface import ApiError
from tests.simulation.admin import DRAIN_TIMEOUT, health
from tests.simulation.workloads import NAMESPACE, App


def evictions(world):
    """(seconds, pod) for each pod that Haulout has sent away."""
    ours = (entry for entry in world.ledger.entries if entry.kind == "Pod" and entry.author.is_haulout)
    return [(entry.seconds, entry.key.removeprefix(f"{NAMESPACE}/")) for entry in ours]


def start(world, size, *apps, **spec):
    world.settled_pool("w", size, **spec)
    for app in apps:
        world.workloads.add(app)
    world.run(10)
    world.roll_out("w")


def lonely(node="w-1", **options):
    return App("lonely", min_available=1, prefers=(node,), **options)


def test_pods_leave_in_the_order_of_the_rules_and_some_stay(world, admin):
    admin.drain_rule("storage", behavior="Drain", order=100)
    admin.drain_rule("first", behavior="Drain", order=-1)
    admin.drain_rule("monitor", behavior="Skip")
    start(world, 1, App("storage"), App("web"), App("first"), App("monitor", fate="stays"))
    world.finish()
    times, pods = zip(*evictions(world), strict=True)
    assert pods == ("first-1", "web-1", "storage-1")
    assert min(times[1] - times[0], times[2] - times[1]) >= 2, "each batch is gone before the next begins"


def test_a_blocked_host_is_given_back_three_times_then_left_until_its_budget_changes(world, admin):
    start(world, 2, lonely(operated=True))
    world.settle()
    assert (world.reboots(), world.cordoned(), world.verdict("w")) == ([0, 1], [], "Stalled")
    slots = [each for each in world.events("SlotGiven") if each.about.name == "w-1"]
    assert len(slots) == 3
    assert "PDB shop/lonely can never allow an eviction" in world.message("w", "Stalled")
    assert not any(outcome.failed for outcome in world.state("w").outcomes)
    admin.api.merge("PodDisruptionBudget", f"{NAMESPACE}/lonely", {"spec": {"minAvailable": 0}})
    world.finish()
    assert world.reboots() == [1, 1]


def test_a_retry_tries_a_blocked_host_again(world, admin):
    start(world, 2, lonely(operated=True))
    world.settle()
    admin.request("w", "retry")
    world.finish()
    assert (len(world.events("SlotGiven")), world.verdict("w")) == (7, "Stalled")


def test_delete_pods_goes_past_a_budget_but_not_past_a_pod_that_is_waited_for(world):
    job = App("job", fate="finishes", labels={names.DRAIN_LABEL: "wait-completed"}, runs_for=600)
    start(world, 1, lonely(), job, disruption={"drain": {"onTimeout": "DeletePods"}})
    world.run_to("w-1", Step.DRAINING)
    began = world.timeline.seconds
    world.finish()
    ((at, pod),) = evictions(world)
    assert (pod, round(at - began), world.reboots()) == ("lonely-1", DRAIN_TIMEOUT, [1])
    assert world.nodes["w-1"].requested_boots[0].at > 600


def test_a_drain_that_even_deleting_cannot_end_calls_for_a_person(world, admin):
    apps = App("stuck", prefers=("w-1",)), App("web", prefers=("w-2",))
    start(world, 2, *apps, disruption={"drain": {"onTimeout": "DeletePods"}})
    admin.api.merge("Pod", f"{NAMESPACE}/stuck-1", {"metadata": {"finalizers": ["example.org/never"]}})
    world.finish()
    assert (world.verdict("w"), "shop/stuck-1" in world.message("w", "Stalled")) == ("Stalled", True)


def test_a_node_that_someone_uncordons_is_cordoned_and_drained_again(world, admin):
    start(world, 1, App("web"))
    world.run_until(lambda: evictions(world))
    world.controller.stall("Node", 1)
    admin.cordon("w-1", False)
    world.finish()
    assert [pod for _, pod in evictions(world)] == ["web-1", "web-2"]
    assert (len(world.events("Recordoned")), world.reboots(), world.cordoned()) == (1, [1], [])


def test_a_grant_is_not_given_on_a_stale_view_of_the_node(world, admin):
    start(world, 1, App("web"))
    world.run_until(lambda: evictions(world))
    world.controller.stall("Node", 60)
    admin.cordon("w-1", False)
    world.finish()
    assert (world.reboots(), world.promises.excused) == ([1], 0)


def test_a_pod_that_comes_straight_back_is_evicted_once_and_reported(world):
    start(world, 1, App("sticky", prefers=("w-1",), ignores_cordon=True))
    world.finish()
    assert ([pod for _, pod in evictions(world)], world.reboots()) == (["sticky-1"], [1])
    assert any(note.warning and "sticky-2" in note.message for note in world.notes)


def test_hosts_that_can_drain_go_first(world):
    start(world, 3, lonely(), disruption={"drain": {"onTimeout": "DeletePods"}})
    world.finish()
    assert world.reboot_order() == ["w-2", "w-3", "w-1"]


def test_two_hosts_that_compete_for_one_budget_do_not_drain_together(world):
    world.settled_pool("w", 5, disruption={"maxUnavailable": 2}, rollout={"maxStaging": "100%"})
    world.workloads.add(App("web", 2, min_available=1, prefers=("w-2", "w-3")))
    world.run(10)
    world.roll_out("w")
    world.run_until(lambda: len(world.events("SlotGiven")) == 3)
    assert [note.about.name for note in world.events("SlotGiven")] in (
        ["w-1", "w-2", "w-4"],
        ["w-1", "w-4", "w-2"],
    )


def test_waiting_for_a_pod_to_complete_does_not_count_toward_the_timeout(world, admin):
    admin.drain_rule("job", behavior="WaitCompleted")
    start(world, 1, App("job", fate="finishes", runs_for=10 * DRAIN_TIMEOUT))
    world.run(5 * DRAIN_TIMEOUT)
    assert "shop/job-1: The drain is waiting for the pod to finish" in world.message("w")
    world.finish()
    assert (len(world.events("SlotGiven")), evictions(world), world.reboots()) == (1, [], [1])


def test_a_rules_timeout_counts_from_the_start_of_the_drain_across_restarts(world, admin):
    admin.drain_rule("game", behavior="WaitCompleted", timeoutSeconds=500)
    start(world, 1, App("game"))
    world.run_to("w-1", Step.DRAINING)
    began = world.timeline.seconds
    world.run(300)
    world.restart_controller()
    world.finish()
    assert [(round(at - began), pod) for at, pod in evictions(world)] == [(500, "game-1")]


def test_do_not_disrupt_waits_and_that_wait_does_count(world):
    start(world, 1, App("precious", fate="finishes", annotations={names.DO_NOT_DISRUPT: "true"}))
    world.finish()
    assert (len(world.events("SlotGiven")), world.reboots(), world.verdict("w")) == (3, [0], "Stalled")


def test_a_broken_rule_holds_the_drain_and_is_named(world, admin):
    selector = {"matchExpressions": [{"key": "not a key", "operator": "Exists"}]}
    admin.put("DrainRule", "typo", {"drain": {"behavior": "Skip"}, "pods": [{"selector": selector}]})
    start(world, 1, App("web"), disruption={"drain": {"onTimeout": "DeletePods"}})
    world.run(3 * DRAIN_TIMEOUT)
    assert (evictions(world), "DrainRule typo" in world.message("w")) == ([], True)
    admin.delete("DrainRule", "typo")
    world.finish()
    assert world.reboots() == [1]


def test_shields_are_set_for_their_time_and_only_ours_are_removed(world, admin):
    start(world, 2, App("web", prefers=("w-1",)), disruption={"drain": {"loadBalancerWaitSeconds": 30}})
    admin.label("w-2", names.LOAD_BALANCER_LABEL, "theirs")
    admin.patch_node("w-2", {"metadata": {"annotations": {names.DO_NOT_DISRUPT: "true"}}})
    world.run_until(world.cordoned)
    cordoned_at = world.timeline.seconds
    assert names.LOAD_BALANCER_LABEL in world.node("w-1").metadata.labels
    world.run_to("w-1", Step.SOAKING)
    world.run(5)
    assert set(names.AUTOSCALER_SHIELDS) <= world.node("w-1").metadata.annotations.keys()
    world.finish()
    assert round(evictions(world)[0][0] - cordoned_at) == 30
    theirs = world.node("w-2").metadata
    assert (theirs.labels[names.LOAD_BALANCER_LABEL], theirs.annotations[names.DO_NOT_DISRUPT]) == (
        "theirs",
        "true",
    )


def lose_the_api(world, seconds):
    world.controller.lose_api(seconds)
    world.run(seconds)


def stop_the_controller(world, seconds):
    world.stop_controller()
    world.run(seconds)
    world.start_controller()


def lose_sight_of_pods(world, seconds, kind="Pod"):
    def refuse(verb, kind_name, key):
        if kind_name == kind:
            raise ApiError(500, "etcd is busy")

    admit, world.api.intercept = world.api.intercept, refuse
    world.controller.relist()
    world.run(seconds)
    world.api.intercept = admit


def test_so_long_as_pods_cannot_be_read_a_drain_does_not_earn_the_right_to_delete_them(world):
    web = App("web", replicas=2, min_available=1, prefers=("w-1", "w-1"))
    start(world, 2, web, disruption={"drain": {"onTimeout": "DeletePods"}})
    world.run_until(world.cordoned)
    lose_sight_of_pods(world, 2 * DRAIN_TIMEOUT)
    world.finish()
    (first, _), (second, _), *_ = evictions(world)
    assert second - first > 1


def test_waiting_for_a_pod_to_complete_does_not_use_up_the_time_that_an_outage_adds(world, admin):
    admin.drain_rule("web", behavior="Drain", order=100)
    admin.drain_rule("job", behavior="WaitCompleted")
    world.add_node("spare")
    web = App("web", replicas=2, min_available=1, prefers=("w-1", "w-1"))
    job = App("job", fate="finishes", runs_for=900, prefers=("w-1",))
    start(world, 1, web, job, disruption={"drain": {"onTimeout": "DeletePods"}})
    world.run_until(world.cordoned)
    stop_the_controller(world, 400)
    world.finish()
    (first, _), (second, _), *_ = evictions(world)
    assert second - first > 1


@pytest.mark.parametrize("interrupt", [lose_the_api, stop_the_controller])
@pytest.mark.parametrize("on_timeout", ["DeletePods", "GiveBack"])
def test_a_drain_whose_time_ran_out_while_haulout_was_away_still_gets_its_try(world, interrupt, on_timeout):
    web = App("web", replicas=2, min_available=1, prefers=("w-1", "w-1"))
    start(world, 2, web, disruption={"drain": {"onTimeout": on_timeout}})
    world.run_until(world.cordoned)
    interrupt(world, 2 * DRAIN_TIMEOUT)
    world.finish()
    (first, _), (second, _), *_ = evictions(world)
    assert second - first > 1, "the second pod must wait for the replacement of the first"
    assert world.reboot_order() == ["w-1", "w-2"]


@pytest.mark.parametrize("interrupt", [lose_the_api, stop_the_controller, lose_sight_of_pods])
def test_so_does_the_drain_of_a_repair(world, admin, interrupt):
    world.settled_pool("w", 2, health=health("Reboot"))
    world.workloads.add(App("web", prefers=("w-1",)))
    world.run(10)
    admin.request("w", "repair", "w-1")
    world.run_until(world.cordoned)
    interrupt(world, 300)
    world.finish()
    assert ([pod for _, pod in evictions(world)], world.reboots()) == (["web-1"], [1, 0])


@pytest.mark.parametrize("kind", ["Pod", "DrainRule"])
def test_a_repair_that_cannot_ask_pods_to_leave_calls_for_a_person(world, admin, kind):
    world.settled_pool("w", 2, health=health("Reboot"))
    world.workloads.add(App("web", prefers=("w-1",)))
    world.run(10)
    admin.request("w", "repair", "w-1")
    world.run_until(world.cordoned)
    lose_sight_of_pods(world, 1000, kind)
    assert (world.reboots(), world.reason("w", "Stalled")) == ([0, 0], "DrainHeld")
    assert f"{kind} objects cannot be read" in world.message("w", "Stalled")
    world.finish()
    assert ([pod for _, pod in evictions(world)], world.reboots()) == (["web-1"], [1, 0])


def test_a_broken_rule_holds_a_repair_too(world, admin):
    selector = {"matchExpressions": [{"key": "not a key", "operator": "Exists"}]}
    admin.put("DrainRule", "typo", {"drain": {"behavior": "Skip"}, "pods": [{"selector": selector}]})
    world.settled_pool("w", 2, health=health("Reboot"))
    world.workloads.add(App("web", prefers=("w-1",)))
    world.run(10)
    admin.request("w", "repair", "w-1")
    world.settle()
    world.restart_controller()
    world.settle()
    assert (world.reboots(), len(world.events("SlotGiven")), len(world.events("Stalled"))) == ([0, 0], 1, 1)
    assert "DrainRule typo" in world.message("w", "Stalled")
    admin.delete("DrainRule", "typo")
    world.finish()
    assert ([pod for _, pod in evictions(world)], world.reboots()) == (["web-1"], [1, 0])


@pytest.mark.parametrize("kind", ["Pod", "DrainRule"])
def test_a_dead_host_is_fenced_while_another_cannot_be_drained(world, admin, kind):
    _, dead, _ = world.settled_pool("w", 3, health=health("Template", maxUnhealthy="100%"))
    world.workloads.add(App("web", prefers=("w-1",)))
    world.run(10)
    admin.request("w", "repair", "w-1")
    world.run_until(world.cordoned)
    dead.machine.power_off()
    lose_sight_of_pods(world, 600, kind)
    assert [each.about.name for each in world.events("Repaired")] == ["w-2"]


def test_a_read_that_fails_for_a_moment_between_repair_steps_only_delays_the_next(world, admin):
    policy = health("Reboot", "Template", maxUnhealthy="100%")
    policy["repairs"][0]["timeoutSeconds"] = 200
    node, _ = world.settled_pool("w", 2, health=policy)
    node.machine.ignores_reboots = True
    admin.request("w", "repair", "w-1")
    world.run_to("w-1", Step.REBOOTING)
    world.run(195)
    lose_sight_of_pods(world, 15)
    world.run_to("w-1", Step.REMEDIATING)
    assert (world.events("Stalled"), len(world.events("SlotGiven"))) == ([], 1)


@pytest.mark.parametrize("action", ["Reboot", "Template"])
def test_a_repair_does_not_begin_on_a_stale_view_of_the_pods(world, admin, action):
    world.settled_pool("w", 2, health=health(action), disruption={"maxUnavailable": 2})
    world.roll_out("w")
    world.run_to("w-1", Step.REBOOTING)
    world.run(5)  # The pods of w-2 are watched from here on, as it is next in line.
    world.controller.stall("Pod", 100)
    world.workloads.add(App("web", prefers=("w-2",)))
    world.run(1)
    admin.request("w", "repair", "w-2")
    world.finish()
    assert (evictions(world)[0][1], world.promises.excused) == ("web-1", 0)
