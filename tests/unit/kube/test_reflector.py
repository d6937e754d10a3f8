import asyncio

import pytest

from haulout.api.external.core import Node
from haulout.api.meta import ObjectMeta
from haulout.kube.interface import ApiError
from haulout.kube.reflector import load, reflect
from haulout.kube.store import Store
from tests.support.memory_api import MemoryApi
from tests.support.running import running
from tests.support.waiting import eventually_async


def cluster_with(*names):
    api = MemoryApi()
    for name in names:
        api.put(Node(metadata=ObjectMeta(name)))
    return api


async def test_a_compacted_watch_is_mended_by_a_list_without_a_moment_of_doubt():
    api, store, errors = cluster_with("a", "b"), Store(), []
    async with running(reflect(api, Node, store, lambda: errors.append(store.error))):
        await eventually_async(lambda: len(store.items) == 2)
        api.close_watches()
        api.remove(Node, "a")
        api.compact()
        await eventually_async(lambda: list(store.items) == ["b"])
    assert errors == ["", ""]


async def test_an_outage_is_unknown_not_empty_and_is_retried_with_backoff():
    api, store, calls = cluster_with("a"), Store(), []

    def refuse(*call):
        calls.append(call)
        raise ApiError(0, "down")

    async with running(reflect(api, Node, store, lambda: None)):
        await eventually_async(lambda: store.items)
        api.intercept = refuse
        api.close_watches()
        await eventually_async(lambda: store.error == "down")
        assert (list(store.items), store.installed) == (["a"], True)
        assert len(calls) < 8
        api.intercept = lambda *_: None
        await eventually_async(lambda: not store.error)


async def test_a_server_that_ends_every_watch_at_once_is_not_hammered():
    api, watches = cluster_with(), []

    async def watch(*_, **__):
        watches.append(await asyncio.sleep(0))
        return
        yield

    api.watch = watch
    async with running(reflect(api, Node, Store(), lambda: None)):
        await eventually_async(lambda: watches)
    assert len(watches) < 5


@pytest.mark.parametrize("forbidden", [["watch"], ["watch", "list"]])
async def test_what_may_not_be_watched_is_polled(monkeypatch, forbidden):
    monkeypatch.setattr("haulout.kube.reflector.POLL_SECONDS", 0.01)
    api, store, errors = cluster_with("a", "b"), Store(), []

    def refuse(verb, *_):
        if verb in forbidden:
            raise ApiError(403, "forbidden")

    api.intercept = refuse
    async with running(
        reflect(api, Node, store, lambda: errors.append(store.error), fields="metadata.name=a")
    ):
        await eventually_async(lambda: list(store.items) == ["a"])
        api.merge(Node, "a", {"spec": {"unschedulable": True}})
        await eventually_async(lambda: store.items["a"].spec.unschedulable)
        api.remove(Node, "a")
        await eventually_async(lambda: not store.items)
    assert errors == ["", "", ""]


async def test_a_restored_etcd_is_believed():
    store = Store()
    await load(cluster_with("a", "b", "c"), Node, store)
    assert await load(cluster_with("b"), Node, store)
    assert {name: node.metadata.resource_version for name, node in store.items.items()} == {"b": "1"}


@pytest.mark.parametrize("code", [429, 0])
async def test_a_watch_that_is_refused_once_resumes_without_a_list(monkeypatch, code):
    monkeypatch.setattr("haulout.kube.reflector._HEALTHY_WATCH_SECONDS", 0.1)
    api, store, verbs = cluster_with("a"), Store(), []

    def refuse_the_first_watch(verb, *_):
        verbs.append(verb)
        if verbs == ["list", "watch"]:
            api.put(Node(metadata=ObjectMeta("b")))
            raise ApiError(code, "not now")

    api.intercept = refuse_the_first_watch
    async with running(reflect(api, Node, store, lambda: None)):
        await eventually_async(lambda: "b" in store.items)
    assert verbs == ["list", "watch", "watch"]


async def test_a_kind_that_stays_absent_is_looked_for_less_and_less_often(monkeypatch):
    api, pauses = cluster_with(), []
    api.missing.add("Node")
    monkeypatch.setattr("haulout.kube.reflector.jittered", lambda seconds: pauses.append(seconds) or 0)
    async with running(reflect(api, Node, Store(), lambda: None)):
        await eventually_async(lambda: len(pauses) >= 6)
    assert pauses[:6] == [3, 6, 12, 24, 30, 30]
