"""The loop with small planners of its own, so that each test shows one thing about it."""

import asyncio
from dataclasses import replace
from datetime import timedelta

import pytest
from structlog.testing import capture_logs

from haulout.api import names
from haulout.api.external.core import Namespace, Node
from haulout.api.external.workloads import Pod
from haulout.api.meta import ObjectMeta
from haulout.api.pool import HostPool, PoolSpec
from haulout.api.selectors import Selector
from haulout.controller import loop, priority
from haulout.controller.loop import Loop, in_turns
from haulout.controller.metrics import Metrics
from haulout.kube.interface import ApiError
from haulout.plan.core.actions import Create, Event, Evict, Patch, key_of
from haulout.plan.core.result import Plan
from haulout.plan.core.snapshot import Query, Settings
from haulout.runtime import inputs, proof
from haulout.runtime.applier import Applier
from haulout.runtime.clock import SteadyClock, utc_now
from haulout.runtime.inputs import read_until_settled
from tests.support.memory_api import MemoryApi
from tests.support.running import running
from tests.support.waiting import eventually_async


class Rig:
    def __init__(self, nodes):
        self.api, self.snapshots = MemoryApi(), []
        self.applier = Applier(self.api, Settings())
        for number in range(nodes):
            self.api.put(Node(metadata=ObjectMeta(f"n{number}")))

    def looping(self, planner):
        def recording(snapshot, now):
            self.snapshots.append(snapshot)
            return planner(snapshot, now)

        return running(Loop(self.api, self.applier, recording, Metrics({}, utc_now), SteadyClock()).run())

    def cordoned(self):
        return {node.name for node in self.api.all(Node) if node.spec.unschedulable}

    def before_each_patch(self, hook):
        patch = self.api.patch

        async def hooked(kind, name, *arguments, **options):
            await hook(name)
            return await patch(kind, name, *arguments, **options)

        self.api.patch = hooked

    async def falls_quiet(self):
        counts = []
        await eventually_async(
            lambda: counts.append(len(self.snapshots)) or counts[-3:] == counts[-1:] * 3, 10
        )


def cordon_all(snapshot, now):
    return Plan(
        [
            Patch(node, {"spec": {"unschedulable": True}}, events=(Event(node, "Cordoned", "closed"),))
            for node in snapshot.read(Node)
            if not node.spec.unschedulable
        ]
    )


async def test_writes_run_within_a_bound_once_each_and_then_it_is_quiet():
    rig, in_flight, sizes = Rig(100), set(), []

    async def take_a_while(name):
        in_flight.add(name)
        sizes.append(len(in_flight))
        await asyncio.sleep(0.001)
        in_flight.remove(name)

    rig.before_each_patch(take_a_while)
    async with rig.looping(cordon_all):
        await eventually_async(lambda: len(rig.api.all("Event")) == 100)
        await rig.falls_quiet()
    assert (len(rig.cordoned()), len(sizes), max(sizes)) == (100, 100, loop.WRITES_AT_ONCE)
    assert len(rig.snapshots) < 6


async def test_a_heartbeat_wakes_nothing_and_a_burst_wakes_once():
    rig = Rig(50)
    async with rig.looping(lambda snapshot, now: snapshot.read(Node) and Plan()):
        await rig.falls_quiet()
        passes, store = len(rig.snapshots), rig.applier.cache.stores[Query(Node)]
        rig.api.merge(Node, "n0", {"status": {"capacity": {"cpu": "2"}}})
        await eventually_async(lambda: store.resource_version == "51")
        await rig.falls_quiet()
        assert len(rig.snapshots) == passes
        for node in rig.api.all(Node):
            rig.api.merge(Node, node.name, {"metadata": {"labels": {"a": "b"}}})
        await rig.falls_quiet()
        assert len(rig.snapshots) == passes + 1


async def test_a_write_that_hangs_holds_back_no_other_and_is_not_repeated(monkeypatch):
    monkeypatch.setattr(loop, "PATIENCE_SECONDS", 0.1)
    rig, release, tries = Rig(2), asyncio.Event(), []

    async def hang(name):
        if name == "n0":
            tries.append(name)
            await release.wait()

    rig.before_each_patch(hang)
    async with rig.looping(cordon_all):
        await eventually_async(rig.cordoned)
        rig.api.put(Node(metadata=ObjectMeta("late")))
        await eventually_async(lambda: rig.cordoned() == {"n1", "late"})
        release.set()
        await eventually_async(lambda: "n0" in rig.cordoned())
    assert tries == ["n0"]


async def test_it_gets_over_an_outage_in_mid_write():
    rig, outage = Rig(1), ["patch", "get", "get"]

    def intercept(verb, *_):
        if outage[:1] == [verb]:
            raise ApiError(0, outage.pop(0))

    rig.api.intercept = intercept
    async with rig.looping(cordon_all):
        await eventually_async(rig.cordoned)
        await rig.falls_quiet()
    assert rig.snapshots[-1].api_regained_at is not None
    assert len(rig.snapshots) < 15


async def test_an_eviction_runs_in_the_background_and_its_answer_wakes_the_loop():
    rig, release = Rig(1), asyncio.Event()
    rig.api.evict = lambda *_: release.wait()

    def planner(snapshot, now):
        plan = cordon_all(snapshot, now)
        plan.actions += [] if snapshot.evictions else [Evict("d", "default", "web", "uid")]
        return plan

    async with rig.looping(planner):
        await eventually_async(rig.cordoned)
        await rig.falls_quiet()
        assert rig.snapshots[1].evictions["d"]["uid"].code is None
        release.set()
        await eventually_async(lambda: rig.snapshots[-1].evictions["d"]["uid"].code == 200)


async def test_watches_follow_what_the_planner_asks_for(monkeypatch):
    monkeypatch.setattr(inputs, "LINGER_SECONDS", 0.1)
    rig = Rig(1)

    def planner(snapshot, now):
        for node in snapshot.read(Node):
            snapshot.read(Pod, fields=f"spec.nodeName={node.name}")
        return Plan()

    async with rig.looping(planner):
        await eventually_async(lambda: len(rig.applier.cache.stores) == 2)
        rig.api.remove(Node, "n0")
        await eventually_async(lambda: list(rig.applier.cache.stores) == [Query(Node)])


async def test_a_wake_up_comes_and_one_in_the_past_does_not_spin():
    rig, due = Rig(0), utc_now() + timedelta(seconds=0.3)
    async with rig.looping(lambda snapshot, now: Plan(wake=due)):
        await eventually_async(lambda: len(rig.snapshots) > 1)
        await rig.falls_quiet()
    assert len(rig.snapshots) < 6


async def test_a_bug_is_logged_once_and_ends_nothing():
    rig = Rig(1)

    def planner(snapshot, now):
        if snapshot.read(Node).get("n0"):
            raise KeyError("bug")
        return cordon_all(snapshot, now)

    with capture_logs() as logs:
        async with rig.looping(planner):
            await rig.falls_quiet()
            rig.api.put(Node(metadata=ObjectMeta("other")))
            await rig.falls_quiet()
            rig.api.remove(Node, "n0")
            await eventually_async(rig.cordoned)
    assert [entry["event"] for entry in logs if entry["log_level"] == "error"] == ["planning failed"]


def test_pools_take_turns():
    def create(name):
        return Create(Node(metadata=ObjectMeta(name, labels={names.POOL_LABEL: name[0]})))

    ordered = in_turns(map(create, ["a1", "a2", "a3", "b1", "b2"]))
    assert [write.object.name for write in ordered] == ["a1", "b1", "a2", "b2", "a3"]


async def test_a_command_reads_until_nothing_new_is_asked_for():
    api, code = Rig(2).api, 403

    def intercept(verb, kind, key):
        if kind == "Namespace":
            raise ApiError(code, "no")

    def compute(snapshot):
        pods = [snapshot.read(Pod, fields=f"spec.nodeName={node.name}") for node in snapshot.read(Node)]
        return [each.known for each in pods], snapshot.read(Namespace).error

    api.intercept = intercept
    result, _ = await read_until_settled(api, compute, Settings())
    assert result == ([True, True], "no")
    code = 0
    with pytest.raises(ApiError):
        await read_until_settled(api, compute, Settings())


async def test_a_proof_overlaps_a_slow_write_and_is_not_used_after_it(monkeypatch):
    monkeypatch.setattr(proof, "_GOOD_FOR", timedelta(0))
    rig, release, lists, seen = Rig(2), asyncio.Event(), [], []
    rig.api.intercept = lambda verb, *_: verb == "list" and lists.append(verb)

    async def hang(name):
        seen.append((name, len(lists)))
        await release.wait()

    def planner(snapshot, now):
        snapshot.vital.add(Query(Node))
        writes = cordon_all(snapshot, now).actions
        return Plan([replace(write, needs_proof=write.object.name == "n1") for write in writes])

    rig.before_each_patch(hang)
    monkeypatch.setattr(loop, "PATIENCE_SECONDS", 60)
    async with rig.looping(planner):
        await eventually_async(lambda: len(lists) == 2, 10)
        release.set()
        await eventually_async(lambda: len(rig.cordoned()) == 2)
    assert seen == [("n0", 1), ("n1", 3)]


@pytest.mark.parametrize("planning_share", [1000, 1e-9], ids=["cheap passes", "scarce passes"])
async def test_a_pass_does_not_wait_for_a_report_of_progress(monkeypatch, planning_share):
    monkeypatch.setattr(loop, "_PLANNING_SHARE", planning_share)
    monkeypatch.setattr(loop, "PATIENCE_SECONDS", 60)
    rig, tries = Rig(0), []
    pool = HostPool(metadata=ObjectMeta("pool"), spec=PoolSpec(Selector()))

    async def hang(name):
        tries.append(name)
        if name == "pool":
            await asyncio.Event().wait()

    def planner(snapshot, now):
        return Plan([Patch(pool, {"status": {}}, "status", lazy=True), *cordon_all(snapshot, now).actions])

    rig.before_each_patch(hang)
    async with rig.looping(planner):
        await eventually_async(lambda: tries)
        rig.api.put(Node(metadata=ObjectMeta("late")))
        await eventually_async(rig.cordoned, 10)
    assert tries == ["pool", "late"]


def cordon_one_and_label_the_other(snapshot, now):
    plan = cordon_all(snapshot, now)
    plan.actions = [write for write in plan.actions if write.object.name == "n0"]
    if (other := snapshot.read(Node).get("n1")) and not other.metadata.labels:
        plan.actions.append(Patch(other, {"metadata": {"labels": {"bulk": "work"}}}))
        plan.low_priority.add(key_of(other))
    return plan


def labelled_and_events(rig):
    return sum(bool(node.metadata.labels) for node in rig.api.all(Node)), len(rig.api.all("Event"))


async def test_bulk_work_and_events_wait_while_hosts_are_moving(monkeypatch):
    monkeypatch.setattr(priority, "QUIET_SECONDS", 600)
    monkeypatch.setattr(priority, "LONGEST_WAIT_SECONDS", 600)
    rig = Rig(2)
    async with rig.looping(cordon_one_and_label_the_other):
        await eventually_async(rig.cordoned)
        await rig.falls_quiet()
    assert labelled_and_events(rig) == (0, 0)


@pytest.mark.parametrize("never_reached", ["QUIET_SECONDS", "LONGEST_WAIT_SECONDS"])
async def test_they_go_when_it_is_quiet_or_they_have_waited_long_enough(monkeypatch, never_reached):
    monkeypatch.setattr(priority, never_reached, 600)
    rig = Rig(2)
    async with rig.looping(cordon_one_and_label_the_other):
        await eventually_async(lambda: labelled_and_events(rig) == (1, 1), 30)


async def test_they_wait_for_as_long_as_an_eviction_is_unanswered(monkeypatch):
    monkeypatch.setattr(priority, "QUIET_SECONDS", 0.001)
    monkeypatch.setattr(priority, "LONGEST_WAIT_SECONDS", 600)
    rig, release = Rig(2), asyncio.Event()
    rig.api.evict = lambda *_: release.wait()

    def planner(snapshot, now):
        plan = cordon_one_and_label_the_other(snapshot, now)
        plan.actions += [] if snapshot.evictions else [Evict("d", "default", "web", "uid")]
        return plan

    async with rig.looping(planner):
        await eventually_async(rig.cordoned)
        await rig.falls_quiet()
        assert labelled_and_events(rig) == (0, 0)
        release.set()
        await eventually_async(lambda: labelled_and_events(rig) == (1, 1))


def label_some_and_cordon_the_late(snapshot, now):
    """Bulk work, for at most 20 nodes at once and for none once `stop` exists."""
    nodes = snapshot.read(Node)
    plan = Plan([write for write in cordon_all(snapshot, now).actions if write.object.name == "late"])
    for node in [] if nodes.get("stop") else sorted(nodes, key=lambda node: node.name)[:20]:
        if not node.metadata.labels and node.name != "late":
            plan.actions.append(Patch(node, {"metadata": {"labels": {"bulk": "work"}}}))
            plan.low_priority.add(key_of(node))
    return plan


@pytest.mark.parametrize(
    ("news", "tries_before", "tries_after"),
    [([], 2, 2), (["first"], 2, 3), (["stop"], loop.WRITES_AT_ONCE, loop.WRITES_AT_ONCE)],
    ids=["it is not repeated", "more waits for its results", "the rest is dropped when it is not wanted"],
)
async def test_a_host_does_not_wait_for_bulk_work_under_way(monkeypatch, news, tries_before, tries_after):
    monkeypatch.setattr(loop, "PATIENCE_SECONDS", 60)
    rig, release, tries = Rig(19 if "stop" in news else 2), asyncio.Event(), []

    async def hang(name):
        if name != "late":
            tries.append(name)
            await release.wait()

    rig.before_each_patch(hang)
    async with rig.looping(label_some_and_cordon_the_late):
        await eventually_async(lambda: tries)
        for name in (*news, "late"):
            rig.api.put(Node(metadata=ObjectMeta(name)))
        await eventually_async(lambda: rig.api.all("Event"), 10)
        await rig.falls_quiet()
        assert len(tries) == tries_before
        release.set()
        await eventually_async(lambda: labelled_and_events(rig) == (tries_after, 1))
        await rig.falls_quiet()
    assert len(tries) == tries_after


async def test_a_batch_sends_only_what_one_plan_asked_for(monkeypatch):
    """A later plan does not know what the batch has used up of a limit such as `maxStaging`."""
    monkeypatch.setattr(loop, "WRITES_AT_ONCE", 1)
    monkeypatch.setattr(loop, "PATIENCE_SECONDS", 60)
    rig, release, tries = Rig(2), asyncio.Event(), []

    def planner(snapshot, now):
        nodes = snapshot.read(Node)
        chosen = "n1" if nodes.get("late") else "n0"
        taken = any(node.metadata.labels.get("role") == "chosen" for node in nodes)
        labels = {name: "chosen" if name == chosen and not taken else "other" for name in ("n0", "n1")}
        bare = [node for node in nodes if node.name in labels and not node.metadata.labels]
        writes = [Patch(node, {"metadata": {"labels": {"role": labels[node.name]}}}) for node in bare]
        return Plan(writes, low_priority=set(map(key_of, bare)))

    rig.before_each_patch(lambda name: tries.append(name) or release.wait())
    async with rig.looping(planner):
        await eventually_async(lambda: tries)
        rig.api.put(Node(metadata=ObjectMeta("late")))
        await rig.falls_quiet()
        release.set()
        await eventually_async(lambda: labelled_and_events(rig)[0] == 2)
    assert [rig.api.peek(Node, name).metadata.labels["role"] for name in tries] == ["chosen", "other"]


async def test_an_urgent_write_waits_only_for_the_bulk_write_of_its_own_object(monkeypatch):
    monkeypatch.setattr(loop, "PATIENCE_SECONDS", 60)
    rig, releases, tries = Rig(2), {"n0": asyncio.Event(), "n1": asyncio.Event()}, []

    def planner(snapshot, now):
        if snapshot.read(Node).get("late"):
            return Plan([write for write in cordon_all(snapshot, now).actions if write.object.name == "n0"])
        return label_some_and_cordon_the_late(snapshot, now)

    rig.before_each_patch(lambda name: tries.append(name) or releases[name].wait())
    async with rig.looping(planner):
        await eventually_async(lambda: len(tries) == 2)
        rig.api.put(Node(metadata=ObjectMeta("late")))
        await rig.falls_quiet()
        releases["n0"].set()
        await eventually_async(rig.cordoned, 10)
    assert tries == ["n0", "n1", "n0"]


@pytest.mark.parametrize("still_wanted", [True, False])
async def test_a_proof_does_not_age_while_a_scarce_pass_waits_for_a_batch(monkeypatch, still_wanted):
    monkeypatch.setattr(loop, "_PLANNING_SHARE", 1e-9)
    monkeypatch.setattr(loop, "PATIENCE_SECONDS", 60)
    monkeypatch.setattr(priority, "LONGEST_WAIT_SECONDS", 0)
    rig, release, never, passes_when_proving = Rig(2), asyncio.Event(), asyncio.Event(), []
    real_list = rig.api.list

    async def slow_list(*arguments, **options):
        passes_when_proving.append(len(rig.snapshots))
        await release.wait()
        return await real_list(*arguments, **options)

    def planner(snapshot, now):
        snapshot.vital.add(Query(Node))
        plan = cordon_one_and_label_the_other(snapshot, now)
        plan.actions = [replace(write, needs_proof=not plan.can_wait(write)) for write in plan.actions]
        if plan.actions:
            rig.api.list = slow_list
        if passes_when_proving and not still_wanted:
            plan.actions = list(filter(plan.can_wait, plan.actions))
        return plan

    rig.before_each_patch(lambda name: never.wait())
    async with rig.looping(planner):
        await eventually_async(lambda: passes_when_proving)
        rig.api.put(Node(metadata=ObjectMeta("late")))
        await eventually_async(lambda: len(rig.snapshots) > passes_when_proving[0], 10)
        release.set()
        await eventually_async(lambda: len(rig.snapshots) > passes_when_proving[0] + 1, 10)


async def test_no_pass_competes_with_a_short_proof(monkeypatch):
    monkeypatch.setattr(loop, "PROOF_PATIENCE_SECONDS", 60)
    rig, release, asked = Rig(1), asyncio.Event(), asyncio.Event()
    real_list = rig.api.list

    async def slow_list(*arguments, **options):
        asked.set()
        await release.wait()
        return await real_list(*arguments, **options)

    def planner(snapshot, now):
        snapshot.vital.add(Query(Node))
        if snapshot.read(Node).known:
            rig.api.list = slow_list
        return Plan([replace(write, needs_proof=True) for write in cordon_all(snapshot, now).actions])

    async with rig.looping(planner):
        await asked.wait()
        passes = len(rig.snapshots)
        rig.api.put(Node(metadata=ObjectMeta("late")))
        await rig.falls_quiet()
        assert len(rig.snapshots) == passes
        release.set()
        await eventually_async(lambda: len(rig.cordoned()) == 2)


def test_a_write_that_needs_a_proof_never_waits_with_the_bulk_work():
    node = Node(metadata=ObjectMeta("n"))
    plan = Plan(low_priority={key_of(node)})
    assert [plan.can_wait(Patch(node, {}, needs_proof=grave)) for grave in (False, True)] == [True, False]


def test_writes_that_need_a_proof_go_first_in_their_queue():
    writes = [Patch(Node(metadata=ObjectMeta(name)), {}, needs_proof=name == "c") for name in "abc"]
    assert [write.object.name for write in in_turns(writes)] == ["c", "a", "b"]
