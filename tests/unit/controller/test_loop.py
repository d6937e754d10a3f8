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
from haulout.controller import loop
from haulout.controller.loop import in_turns
from haulout.kube.interface import ApiError
from haulout.plan.core.actions import Create, Evict, Patch
from haulout.plan.core.result import Plan
from haulout.plan.core.snapshot import Query, Settings
from haulout.runtime import inputs, proof
from haulout.runtime.clock import utc_now
from haulout.runtime.inputs import read_until_settled
from tests.support.waiting import eventually_async
from tests.unit.controller.loop_rig import Rig, cordon_all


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


def test_writes_that_need_a_proof_go_first_in_their_queue():
    writes = [Patch(Node(metadata=ObjectMeta(name)), {}, needs_proof=name == "c") for name in "abc"]
    assert [write.object.name for write in in_turns(writes)] == ["c", "a", "b"]
