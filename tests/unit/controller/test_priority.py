"""Writes that can wait give way to those that hosts are waiting for."""

import asyncio
from dataclasses import replace

import pytest

from haulout.api.external.core import Node
from haulout.api.meta import ObjectMeta
from haulout.controller import loop, priority
from haulout.plan.core.actions import Evict, Patch, key_of
from haulout.plan.core.result import Plan
from haulout.plan.core.snapshot import Query
from tests.support.waiting import eventually_async
from tests.unit.controller.loop_rig import Rig, cordon_all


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
