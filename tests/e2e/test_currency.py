"""What the controller's proofs and its timekeeping assume of a real API server."""

from datetime import timedelta

import pytest

from haulout.api import names
from haulout.api.external.core import Lease, Node
from haulout.api.external.workloads import Pod
from haulout.api.meta import ObjectMeta
from haulout.controller.timekeeping import Timekeeper
from haulout.kube import reflector
from haulout.kube.store import Store
from haulout.runtime import pod_watches
from haulout.runtime.cache import Cache
from haulout.runtime.clock import SteadyClock, utc_now
from haulout.runtime.inputs import Watches
from haulout.runtime.writes import pods_on
from tests.support.running import running
from tests.support.waiting import eventually_async

HOURS = timedelta(hours=3)


@pytest.mark.parametrize(("most_relisted", "verb"), [(200, "list"), (0, "watch")])
async def test_a_store_with_no_live_watch_catches_up(api, monkeypatch, most_relisted, verb):
    monkeypatch.setattr(reflector, "_MOST_RELISTED", most_relisted)
    store = Store()
    await api.create(Node(metadata=ObjectMeta("old")))
    await reflector.load(api, Node, store)
    await api.create(Node(metadata=ObjectMeta("new")))
    await api.delete(Node, "old")
    api.calls.clear()
    await reflector.catch_up(api, Node, store)
    assert (list(store.items), [call.verb for call in api.calls]) == (["new"], [verb])


async def test_a_shared_watch_follows_a_pod_from_its_binding_to_its_end(api, monkeypatch):
    monkeypatch.setattr(pod_watches, "MOST_SEPARATE_WATCHES", 0)
    cache, meta = Cache(), {"name": "web", "namespace": "default"}
    spec = {"schedulerName": "none", "containers": [{"name": "main", "image": "never-pulled"}]}
    async with Watches(api, cache, lambda: None) as watches:
        watches.follow([pods_on("here")])
        store = cache.stores[pods_on("here")]
        await eventually_async(lambda: not store.loading)
        api.calls.clear()
        await api.create_manifest({"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": spec})
        binding = {"metadata": meta, "target": {"kind": "Node", "name": "here"}}
        await api.request("POST", "/api/v1/namespaces/default/pods/web/binding", binding)
        await eventually_async(lambda: list(store.items) == ["default/web"])
        await api.delete(Pod, "web", namespace="default", grace_seconds=0)
        await eventually_async(lambda: not store.items)
    assert "list" not in {call.verb for call in api.calls}


async def test_leaders_with_wrong_clocks_keep_one_time(api):
    for offset in (HOURS, -HOURS, HOURS):
        clock = SteadyClock(lambda offset=offset: utc_now() + offset)
        keeper = Timekeeper(api, names.DEFAULT_NAMESPACE, clock, lambda: api.server_time)
        await keeper.resume()
        assert abs(clock.now() - utc_now()) < timedelta(minutes=1)
        before = await api.get(Lease, names.CLOCK_LEASE, names.DEFAULT_NAMESPACE)

        async def has_stored(before=before):
            return await api.get(Lease, names.CLOCK_LEASE, names.DEFAULT_NAMESPACE) != before

        async with running(keeper.run()):
            await eventually_async(has_stored)
