"""What must be read again before a write that could harm a host, and for how long that holds."""

from datetime import UTC, datetime, timedelta

import pytest

from haulout.api.external.core import Node
from haulout.api.meta import ObjectMeta
from haulout.api.pool import HostPool
from haulout.kube.reflector import catch_up, load
from haulout.kube.store import Store
from haulout.plan.core.actions import Patch
from haulout.plan.core.snapshot import Query, Settings
from haulout.runtime.applier import Applier
from tests.support.memory_api import MemoryApi

NODES, POOLS = Query(Node), Query(HostPool)
LABEL = {"metadata": {"labels": {"a": "b"}}}


class Rig:
    def __init__(self):
        self.api, self.now = MemoryApi(), datetime(2030, 1, 1, tzinfo=UTC)
        self.applier = Applier(self.api, Settings(), clock=lambda: self.now)
        self.proof, self.nodes = self.applier.proof, Store()
        self.applier.cache.stores.update({NODES: self.nodes, POOLS: Store()})

    async def write(self, patch=LABEL):
        await self.applier.perform(Patch(self.nodes.items["a"], patch))

    async def hear(self):
        async for change in self.api.watch(Node, self.nodes.resource_version, seconds=1):
            self.nodes.apply(change)

    def wait(self, seconds):
        self.now += timedelta(seconds=seconds)

    def is_covered(self):
        self.applier.snapshot()
        return self.proof.covers({NODES, POOLS})

    async def prove(self):
        """Returns what had to be read."""
        read = set()

        async def read_again(queries):
            read.update(queries)
            for query in queries:
                await catch_up(self.api, query.kind, self.applier.cache.stores[query])
            return {}

        assert not self.is_covered()
        assert self.proof.begin()
        await self.proof.finish(read_again)
        return read


@pytest.fixture
async def rig():
    rig = Rig()
    for name in "ab":
        rig.api.put(Node(metadata=ObjectMeta(name)))
    await load(rig.api, Node, rig.nodes)
    return rig


@pytest.mark.parametrize(
    ("is_alive", "seconds", "read"),
    [(True, 0.4, {POOLS}), (True, 0.5, {NODES, POOLS}), (False, 0, {NODES, POOLS})],
)
async def test_only_a_recent_write_that_the_watch_has_delivered_spares_a_list(rig, is_alive, seconds, read):
    rig.api.merge(Node, "b", {"spec": {"unschedulable": True}})
    await rig.write()
    if is_alive:
        await rig.hear()
    rig.wait(seconds)
    assert await rig.prove() == read
    assert rig.is_covered()
    assert rig.nodes.items["b"].spec.unschedulable


async def test_a_slow_write_is_as_old_as_its_request(rig):
    rig.api.intercept = lambda *_: rig.wait(1)
    await rig.write()
    rig.api.intercept = lambda *_: None
    await rig.hear()
    assert NODES in await rig.prove()


async def test_a_write_that_stored_nothing_shows_nothing(rig):
    await rig.write()
    rig.wait(1)
    await rig.write()
    await rig.hear()
    assert NODES in await rig.prove()


async def test_a_watch_from_before_a_restore_of_etcd_shows_nothing(rig):
    rig.nodes.resource_version = "1000"
    await rig.write()
    assert NODES in await rig.prove()


@pytest.mark.parametrize(("echo", "held_up", "left"), [(0, 0, 0.5), (0.3, 0, 0.2), (0.1, 0.3, 0.1)])
async def test_the_age_of_a_proof_counts_against_its_half_second(rig, echo, held_up, left):
    await rig.write()
    await rig.hear()
    rig.wait(echo)
    await rig.prove()
    rig.wait(held_up)
    rig.proof.held_up()
    assert rig.is_covered()
    rig.wait(left)
    assert rig.is_covered()
    rig.wait(0.01)
    assert not rig.is_covered()


async def test_a_proof_that_is_held_up_for_too_long_is_made_again(rig):
    await rig.prove()
    rig.wait(0.5)
    rig.proof.held_up()
    assert rig.proof.begin()
    assert not rig.is_covered()
