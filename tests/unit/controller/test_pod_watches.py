"""The pods of many nodes share one watch, and each node's store is as it would be with its own."""

from collections import Counter
from contextlib import asynccontextmanager

import pytest

from haulout.api.external.workloads import Pod
from haulout.kube.interface import ApiError
from haulout.plan.core.snapshot import Query
from haulout.runtime import inputs, pod_watches
from haulout.runtime.cache import Cache
from haulout.runtime.inputs import Watches
from haulout.runtime.writes import pods_on
from tests.support.memory_api import MemoryApi
from tests.support.waiting import eventually_async

NODES = [f"n{number}" for number in range(6)]
ALL_PODS = ""


class Cluster:
    def __init__(self):
        self.api, self.cache, self.open = MemoryApi(), Cache(), Counter()
        self.trouble = None
        self._watch, self.api.watch = self.api.watch, self.watch

    async def watch(self, kind, version, **options):
        fields = options.get("fields", ALL_PODS)
        self.open[fields] += 1
        try:
            async for change in self._watch(kind, version, **options):
                if self.trouble and fields == ALL_PODS:
                    raise self.trouble
                yield change
        finally:
            self.open -= {fields: 1}

    def add(self, name, node, **spec):
        meta = {"name": name, "namespace": "default"}
        self.api.put({"kind": "Pod", "metadata": meta, "spec": {"nodeName": node, **spec}})

    @asynccontextmanager
    async def following(self, nodes):
        async with Watches(self.api, self.cache, lambda: None) as watches:
            for count in range(len(nodes)):  # One by one, so that the first two have their own watches.
                watches.follow(map(pods_on, nodes[: count + 1]))
                await eventually_async(lambda: not any(store.loading for store in self.cache.stores.values()))
            yield watches
        assert not self.open

    async def is_current(self):
        async def matches():
            for query, store in self.cache.stores.items():
                listing = await self.api.list(Pod, fields=query.fields)
                assert store.items == {pod.key: pod for pod in listing.items}
                assert list(store.malformed) == [each.key for each in listing.malformed]
            return True

        await eventually_async(matches, 10)


@pytest.fixture
def cluster(monkeypatch):
    monkeypatch.setattr(pod_watches, "MOST_SEPARATE_WATCHES", 2)
    monkeypatch.setattr(pod_watches, "_SHORTEST_WATCH_SECONDS", 0)
    monkeypatch.setattr("haulout.kube.reflector._HEALTHY_WATCH_SECONDS", 0)
    monkeypatch.setattr("tests.support.waiting._PAUSE", 0.005)
    monkeypatch.setattr(inputs, "LINGER_SECONDS", 0)
    return Cluster()


async def test_further_nodes_add_no_connection_and_see_only_their_own_pods(cluster):
    for node in NODES:
        cluster.add(f"old-{node}", node)
    async with cluster.following(NODES):
        assert cluster.open == {"spec.nodeName=n0": 1, "spec.nodeName=n1": 1, ALL_PODS: 1}
        for node in (*NODES, "elsewhere", ""):
            cluster.add(f"new-{node}", node)
        cluster.api.merge(Pod, "default/new-", {"spec": {"nodeName": "n4"}})
        cluster.api.merge(Pod, "default/old-n3", {"metadata": {"labels": {"a": "b"}}})
        cluster.api.remove(Pod, "default/old-n5", 0)
        cluster.add("old-n5", "n2")
        await cluster.is_current()


@pytest.mark.parametrize(("changes", "has_its_own"), [(3, False), (4, True)])
async def test_a_node_that_joins_misses_nothing_since_its_list(cluster, monkeypatch, changes, has_its_own):
    monkeypatch.setattr(pod_watches, "_CHANGES_KEPT", 3)
    async with cluster.following(NODES) as watches:
        list_now = cluster.api.list

        async def slow_list(kind, **selection):
            cluster.api.list, listing = list_now, await list_now(kind, **selection)
            for number in range(changes):
                cluster.add(f"p{number}", "late" if number == 0 else "n5")
            await eventually_async(lambda: len(cluster.cache.stores[pods_on("n5")].items) == changes - 1)
            return listing

        cluster.api.list = slow_list
        watches.follow(map(pods_on, [*NODES, "late"]))
        await eventually_async(lambda: cluster.cache.stores[pods_on("late")].items, 10)
        assert ("spec.nodeName=late" in cluster.open) == has_its_own


async def test_an_unreadable_pod_shows_on_its_own_node(cluster):
    async with cluster.following(NODES):
        cluster.add("odd", "n4", volumes="not a list")
        cluster.add("next", "n5")
        await cluster.is_current()
        assert list(cluster.cache.stores[pods_on("n4")].malformed) == ["default/odd"]


async def test_a_broken_watch_loses_nothing_and_an_outage_makes_every_node_unknown(cluster):
    def refuse(*_):
        raise ApiError(500, "down")

    async with cluster.following(NODES):
        cluster.trouble = ApiError(410, "too old")
        cluster.add("lost", "n4")
        await cluster.is_current()
        assert len(cluster.open) == 3

        cluster.api.intercept = refuse
        cluster.add("unseen", "n4")
        await eventually_async(lambda: all(cluster.cache.stores[pods_on(n)].error for n in NODES[2:]), 10)


async def test_a_few_nodes_stop_watching_all_pods(cluster):
    async with cluster.following(NODES) as watches:
        watches.follow([pods_on("n5")])
        cluster.add("other", "elsewhere")
        await eventually_async(lambda: cluster.open == {ALL_PODS: 1})
        cluster.api.compact()
        cluster.api.intercept = lambda verb, *_: verb == "list" and pytest.fail("it lost its place")
        cluster.api.close_watches()
        await eventually_async(lambda: cluster.open == {"spec.nodeName=n5": 1}, 10)


@pytest.mark.parametrize(
    "query",
    [
        Query(Pod, fields="spec.nodeName="),
        Query(Pod, fields="spec.nodeName=a,status.phase=Running"),
        Query(Pod, "default", "spec.nodeName=a"),
        Query(Pod, fields="spec.nodeName=a", labels="app=web"),
    ],
)
def test_a_narrower_query_keeps_its_own_watch(query):
    assert pod_watches.node_of(query) is None
