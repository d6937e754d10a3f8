"""A replacement starts before the eviction, and no pod stays detached however the drain ends."""

import pytest

from haulout.api import names
from haulout.api.external.workloads import Pod
from haulout.api.host import Step
from tests.simulation.admin import health
from tests.simulation.link import Mishap
from tests.simulation.workloads import App, surging
from tests.simulation.world import World


def start(world, app, size=2, **spec):
    world.settled_pool("w", size, **spec)
    world.workloads.add(app)
    world.run(10)
    world.began = world.ledger.revision
    return app


def stuck_in_a_surge(world, **spec):
    """The replacement never becomes ready."""
    app = start(world, surging(prefers=("w-1",)), **spec)
    app.starts = False
    world.admin.request("w", "reboot", "w-1")
    world.run_until(lambda: world.workloads.detached())
    world.run(15)
    return app


def ready_counts(world):
    """Every number of ready pods that there has been since the start."""
    ready, counts = set(), set()
    for entry in world.ledger.entries:
        if entry.kind == "Pod" and entry.key.startswith("shop/"):
            (ready.add if entry.new and entry.new.decode(Pod).serving else ready.discard)(entry.key)
        if entry.revision >= world.began:
            counts.add(len(ready))
    return counts


def pods(world):
    return [pod.name for pod in world.api.all(Pod) if pod.metadata.namespace == "shop"]


@pytest.mark.parametrize(("replicas", "min_available"), [(1, 1), (1, None), (3, 3), (3, None)])
def test_a_rollout_never_takes_a_ready_replica_away(world, replicas, min_available):
    start(world, surging("solo", replicas, min_available, prefers=("w-1",) * replicas))
    world.roll_out("w")
    world.finish()
    assert (world.verdict("w"), world.reboots(), world.events("GivenBack")) == ("Ready", [1, 1], [])
    assert ready_counts(world) == {replicas, replicas + 1}


def test_two_drains_at_once_surge_the_same_deployment(world, admin):
    admin.drain_rule("solo", behavior="Surge")
    start(world, surging("solo", 4, 4, labels={}), 4, disruption={"maxUnavailable": 2})
    admin.request("w", "reboot")
    world.finish()
    assert (world.reboots(), world.most_in_slots(), min(ready_counts(world))) == ([1] * 4, 2, 4)


def test_the_ready_pods_are_recorded_before_the_surge_lowers_their_count(world):
    stuck_in_a_surge(world)
    assert [each.ready for each in world.host("w-1").spec.moved.workloads] == [1]
    assert world.api.peek("ReplicaSet", "shop/solo")["status"]["readyReplicas"] == 0
    assert [each.reason for each in world.host("w-1").status.blockers] == ["AwaitingReplacement"]


def _crash_and_pause(world):
    world.stop_controller()
    world.admin.pause("w")
    world.start_controller(after=30)


@pytest.mark.parametrize(
    "end",
    [
        lambda world: world.run_until(lambda: world.events("GivenBack")),
        lambda world: world.admin.pause("w"),
        lambda world: world.admin.delete("HostPool", "w"),
        lambda world: world.api.merge("Node", "w-1", {"metadata": {"labels": {names.SKIP_LABEL: ""}}}),
        _crash_and_pause,
    ],
    ids=["timeout", "pause", "deleted pool", "skipped node", "crash"],
)
def test_a_drain_that_ends_early_gives_the_pod_back(world, end):
    stuck_in_a_surge(world)
    end(world)
    world.run(45)
    assert (world.workloads.detached(), pods(world), ready_counts(world)) == ([], ["solo-1"], {1})


@pytest.mark.parametrize("write", range(12))
def test_a_pool_that_is_deleted_at_any_write_of_a_surge_goes_after_its_detached_pod(world, write):
    start(world, surging(prefers=("w-1",))).starts = bool(write % 2)
    world.admin.request("w", "reboot", "w-1")
    world.run_to("w-1", Step.DRAINING)
    last = world.effects + write
    world.run(60, until=lambda: world.effects >= last)
    world.admin.delete("HostPool", "w")
    world.fate_of_effect = lambda number, author: Mishap.CRASH_AFTER if number == last + 3 else None
    world.run_until(lambda: world.pool("w") is None)
    assert (world.workloads.detached(), min(ready_counts(world))) == ([], 1)


def test_a_deleted_pool_does_not_wait_for_a_pod_that_another_drain_has_taken_over(world, admin):
    start(world, surging(prefers=("w-1",))).starts = False
    admin.start_maintenance("w-1")
    world.run_until(lambda: world.workloads.detached())
    world.mishap_for = lambda author, what: Mishap.LOST_REQUEST if what.startswith("patch Pod") else None
    admin.delete("HostPool", "w")
    world.run_until(lambda: world.step_of("w-1") is Step.DRAINING and world.host("w-1").spec.pool != "w")
    world.mishap_for = lambda author, what: None
    world.run(60)
    assert (world.pool("w"), len(world.workloads.detached())) == (None, 1)
    admin.end_maintenance("w-1")
    world.finish()
    assert (world.workloads.detached(), pods(world)) == ([], ["solo-1"])


def test_the_pool_that_took_over_a_detached_pod_goes_only_after_it(world, admin):
    start(world, surging(prefers=("w-1",))).starts = False
    admin.create_pool("b")
    admin.start_maintenance("w-1")
    world.run_until(lambda: world.workloads.detached())
    world.mishap_for = lambda author, what: Mishap.LOST_REQUEST if what.startswith("patch Pod") else None
    admin.label("w-1", "pool", "b")
    admin.delete("HostPool", "w")
    world.run_until(lambda: world.pool("w") is None)
    admin.end_maintenance("w-1")
    admin.delete("HostPool", "b")
    world.run(5)
    world.mishap_for = lambda author, what: None
    world.run_until(lambda: world.pool("b") is None)
    assert world.workloads.detached() == []


def test_a_pool_that_cannot_be_read_gives_the_pod_back():
    world = World(judged=False)  # The judges cannot read such a pool either.
    stuck_in_a_surge(world)
    world.admin.edit("w", disruption={"minReadySeconds": "soon"})
    world.run(45)
    assert (world.workloads.detached(), pods(world), ready_counts(world)) == ([], ["solo-1"], {1})


def test_a_deleted_node_takes_its_pod_along_and_the_replacement_stays(world):
    app = stuck_in_a_surge(world)
    world.admin.delete("Node", "w-1")
    app.starts = True
    world.finish()
    assert pods(world) == ["solo-2"]


def test_a_late_eviction_misses_a_pod_that_was_given_back(world):
    start(world, surging(min_available=None, prefers=("w-1",)))
    held = []

    async def hold_up(*request):
        held.append(request)

    evict, world.api.evict = world.api.evict, hold_up
    world.admin.request("w", "reboot", "w-1")
    world.run_until(lambda: held)
    world.admin.pause("w")
    world.run(30)
    with pytest.raises(Exception, match="ResourceVersion in the precondition"):
        evict(*held[0]).send(None)
    assert pods(world) == ["solo-1"]


def test_pods_are_deleted_at_the_timeout_if_the_pool_says_so(world):
    stuck_in_a_surge(world, disruption={"drain": {"timeoutSeconds": 100, "onTimeout": "DeletePods"}})
    world.finish()
    assert (world.reboots(), pods(world)) == ([1, 0], ["solo-2"])


@pytest.mark.parametrize("other_node", ["closes during the surge", "does not exist"])
def test_so_are_those_that_no_other_node_could_replace(world, admin, other_node):
    app, drain = (
        surging("solo", 2, None, prefers=("w-1",) * 2),
        {"timeoutSeconds": 100, "onTimeout": "DeletePods"},
    )
    start(world, app, 1 if other_node == "does not exist" else 2, disruption={"drain": drain})
    app.starts = False
    admin.request("w", "reboot", "w-1")
    if other_node == "closes during the surge":
        world.run_until(lambda: world.workloads.detached())
        admin.cordon("w-2")
    world.run(90)
    assert {"solo-1", "solo-2"} <= set(pods(world))
    world.finish()
    assert (world.reboots()[0], world.workloads.detached()) == (1, [])


def test_a_replacement_without_room_is_named(world):
    start(world, surging(prefers=("w-1",)))
    world.workloads.capacity = 0
    world.admin.request("w", "reboot", "w-1")
    world.run(30)
    assert "its replacement shop/solo-2 cannot be scheduled" in world.host("w-1").status.blockers[0].message
    world.finish()
    assert (world.verdict("w"), pods(world), ready_counts(world)) == ("Stalled", ["solo-1"], {1})


@pytest.mark.parametrize(
    ("size", "deployment", "words"),
    [(2, {"strategy": {"type": "Recreate"}}, "has the strategy Recreate"), (1, {}, "no other node can take")],
)
def test_a_surge_that_cannot_work_leaves_the_node_uncordoned_until_the_pod_may_be_evicted(
    world, size, deployment, words
):
    app = start(world, surging(min_available=None, deployment=deployment, prefers=("w-1",)), size)
    world.admin.request("w", "reboot", "w-1")
    world.settle()
    assert words in world.message("w", "Stalled")
    assert world.most_in_slots() == 0
    app.surges = False
    world.api.merge("Pod", "shop/solo-1", {"metadata": {"labels": {names.DRAIN_LABEL: "drain"}}})
    world.finish()
    assert world.reboots()[0] == 1


def test_a_blocked_drain_suggests_a_surge_and_following_the_advice_ends_it(world):
    app = start(world, App("solo", 1, 1, deployment={}, prefers=("w-1",)))
    world.admin.request("w", "reboot", "w-1")
    world.settle()
    assert "haulout.dev/drain=surge" in world.message("w", "Stalled")
    app.surges = True
    world.api.merge("Pod", "shop/solo-1", {"metadata": {"labels": {names.DRAIN_LABEL: "surge"}}})
    world.finish()
    assert (world.reboots(), min(ready_counts(world))) == ([1, 0], 1)


def test_a_repair_does_not_wait_for_a_surge_on_a_dead_node(world):
    stuck_in_a_surge(world, health=health("Template"))
    world.nodes["w-1"].machine.power_off()
    world.finish()
    assert world.remediator.fenced


def test_nor_does_maintenance_once_its_node_stops_answering(world, admin):
    app = start(world, surging("solo", 1, None, prefers=("w-1",)))
    app.starts = False
    admin.start_maintenance("w-1")
    world.run_until(lambda: world.workloads.detached())
    world.nodes["w-1"].machine.power_off()
    world.run(100)
    assert world.api.peek("Pod", "shop/solo-1")["metadata"]["deletionTimestamp"]
    assert world.host("w-1").spec.attempt.step is Step.IN_MAINTENANCE


def test_a_refusal_to_detach_or_give_back_is_reported(world):
    def refuse_pods(what, patch):
        return what.startswith("patch Pod")

    start(world, surging(prefers=("w-1",))).starts = False
    world.refuses = refuse_pods
    world.admin.request("w", "reboot", "w-1")
    world.run(30)
    assert [each.reason for each in world.host("w-1").status.blockers] == ["DetachRefused"]
    world.refuses = lambda what, patch: False
    world.run_until(lambda: world.workloads.detached())
    world.refuses = refuse_pods
    world.admin.pause("w")
    world.run_to("w-1", None)
    world.run(200)
    assert "cannot write Pod shop/solo-1" in world.message("w", "Stalled")
    world.refuses = lambda what, patch: False
    world.finish()
    assert pods(world) == ["solo-1"]
