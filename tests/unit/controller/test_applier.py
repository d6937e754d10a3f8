from datetime import UTC, datetime, timedelta

import pytest

from haulout.api.external.core import Node, NodeSpec, Secret
from haulout.api.external.workloads import Pod, PodSpec
from haulout.api.meta import LocalReference, ObjectMeta
from haulout.api.pool import Bootc, HostPool, PoolSpec
from haulout.api.selectors import Selector
from haulout.kube.interface import ApiError
from haulout.kube.reflector import load
from haulout.kube.store import Store
from haulout.plan.core.actions import Create, Delete, Evict, ObjectKey, Patch, StillDrained
from haulout.plan.core.fetches import LookUp
from haulout.plan.core.snapshot import Query, Settings
from haulout.plan.reconcile import plan
from haulout.registry.resolver import RegistryError, Resolved
from haulout.runtime.applier import Applier
from haulout.runtime.cache import selection, selects
from haulout.runtime.writes import pods_on
from tests.support.memory_api import MemoryApi

NODES, PODS, A = Query(Node), pods_on("a"), ObjectKey("Node", "a")
CORDON = {"spec": {"unschedulable": True}}
IMAGE = "registry.example/os:stable"


class Rig:
    """An Applier whose stores are listed once and never watched, so they show only what it put there."""

    def __init__(self, api):
        self.api, self.now, self.logins, self.registry_error = api, datetime(2030, 1, 1, tzinfo=UTC), [], None
        self.applier = Applier(api, Settings("ours"), clock=lambda: self.now, resolver=self)
        self.perform, self.snapshot = self.applier.perform, self.applier.snapshot

    async def read(self, *queries):
        for query in queries:
            store = self.applier.cache.stores[query] = Store()
            await load(self.api, query.kind, store, **selection(query))

    def node(self, name="a"):
        return self.snapshot().inputs[NODES].get(name)

    def wait(self, seconds):
        self.now += timedelta(seconds=seconds)

    def refuse(self, code, *verbs):
        def intercept(verb, *_):
            if verb in verbs:
                raise ApiError(code, "no", retry_after=3 if code == 429 else None)

        self.api.intercept = intercept

    async def resolve(self, image, credentials):
        self.logins.append(credentials)
        if self.registry_error:
            raise self.registry_error
        return Resolved("sha256:1", ("sha256:2",))


def pod(name):
    return Pod(metadata=ObjectMeta(name, "default", uid=name), spec=PodSpec("a"))


@pytest.fixture
async def rig():
    rig = Rig(MemoryApi())
    rig.api.put(Node(metadata=ObjectMeta("a")))
    rig.api.put(pod("web"))
    await rig.read(NODES, PODS)
    return rig


async def test_the_next_snapshot_sees_each_write_on_a_real_server(api):
    rig, every, blue = Rig(api), Query(Secret, "default"), Query(Secret, labels="colour=blue")
    await rig.read(every, blue)

    async def after(write):
        assert await rig.perform(write)
        return [rig.snapshot().inputs[query].get("default/a") for query in (every, blue)]

    plain, _ = await after(Create(Secret(metadata=ObjectMeta("a", "default"))))
    assert await after(Delete(plain)) == [None, None]
    meta = ObjectMeta("a", "default", labels={"colour": "blue"}, finalizers=("tests.example/hold",))
    held, selected = await after(Create(Secret(metadata=meta)))
    assert held == selected
    held, selected = await after(Patch(held, {"metadata": {"labels": {"colour": "red"}}}))
    assert selected is None
    held, _ = await after(Delete(held))
    assert held.deleting
    assert await after(Patch(held, {"metadata": {"finalizers": None}})) == [None, None]
    assert await api.get(Secret, "a", "default") is None


async def test_an_input_is_never_changed_and_is_shared_while_it_holds(rig):
    before = rig.snapshot().inputs
    await rig.perform(Patch(rig.node(), CORDON))
    assert not before[NODES].get("a").spec.unschedulable
    assert rig.snapshot().inputs[PODS] is before[PODS]


@pytest.mark.parametrize("write", [lambda node: Patch(node, CORDON), Delete])
async def test_a_write_from_a_stale_read_does_nothing_and_mends_the_cache(rig, write):
    rig.api.merge(Node, "a", {"metadata": {"labels": {"new": "yes"}}})
    assert not await rig.perform(write(rig.node()))
    assert rig.node() == rig.api.peek(Node, "a")
    assert not rig.node().spec.unschedulable
    assert not rig.snapshot().refused


async def test_objects_that_came_or_went_unseen_are_read_again(rig):
    rig.api.remove(Node, "a")
    rig.api.put(Node(metadata=ObjectMeta("b")))
    assert not await rig.perform(Patch(rig.node(), CORDON))
    assert not await rig.perform(Create(Node(metadata=ObjectMeta("b"))))
    assert (list(rig.snapshot().inputs[NODES].items), rig.snapshot().refused) == (["b"], {})


async def test_after_a_lost_reply_the_input_is_unknown_until_the_object_is_read(rig):
    stale, patch = rig.node(), rig.api.patch

    async def lose_reply(*arguments, **options):
        await patch(*arguments, **options)
        rig.refuse(0, "get")
        raise ApiError(0, "lost")

    rig.api.patch = lose_reply
    assert not await rig.perform(Patch(stale, CORDON))
    assert [rig.snapshot().inputs[query].known for query in (NODES, PODS)] == [False, True]
    assert not rig.applier.begin(Patch(stale, CORDON))

    rig.refuse(0)
    assert not await rig.applier.reread()
    regained = rig.now = rig.applier.wake
    assert await rig.applier.reread()
    rig.wait(100)
    assert rig.snapshot().inputs[NODES].known
    assert rig.node().spec.unschedulable
    assert rig.snapshot().api_regained_at == regained


@pytest.mark.parametrize("code", [403, 422, 409, 500])
async def test_a_refused_object_rests_longer_each_time(rig, code):
    rig.refuse(code, "patch")
    rests = []
    for _ in range(8):
        assert not await rig.perform(Patch(rig.node(), CORDON))
        assert not rig.applier.begin(Patch(rig.node(), CORDON))
        assert rig.snapshot().refused[A].retry_at == rig.applier.wake
        rests.append((rig.applier.wake - rig.now).total_seconds())
        rig.wait(rests[-1])
    assert rests == [1, 2, 4, 8, 16, 32, 60, 60]
    rig.refuse(code)
    assert await rig.perform(Patch(rig.node(), CORDON))
    assert (rig.snapshot().refused, rig.snapshot().api_regained_at) == ({}, None)


async def test_writes_that_could_never_show_are_refusals_and_are_forgotten(rig):
    rig.api.put(Secret(metadata=ObjectMeta("unwatched", "ours")))
    assert not await rig.perform(Create(Secret(metadata=ObjectMeta("unwatched", "ours"))))
    assert not await rig.perform(Patch(rig.node(), {"metadata": {"name": "a"}}))
    assert len(rig.snapshot().refused) == 2
    rig.wait(60)
    assert not rig.snapshot().refused


async def test_a_lazy_patch_waits_a_second_after_a_write_and_asks_for_a_pass(rig):
    await rig.perform(Patch(rig.node(), CORDON))
    progress = Patch(rig.node(), {"metadata": {"labels": {"a": "b"}}}, lazy=True)
    assert not await rig.perform(progress)
    assert rig.applier.wake == rig.now + timedelta(seconds=1)
    rig.wait(1)
    assert await rig.perform(progress)


def recreate(api):
    api.remove(Node, "a")
    api.put(Node(metadata=ObjectMeta("a"), spec=NodeSpec(unschedulable=True)))


@pytest.mark.parametrize(
    ("meanwhile", "granted"),
    [
        (lambda api: None, True),
        (lambda api: api.remove(Pod, "default/web", 0), True),
        (lambda api: api.put(pod("newcomer")), False),
        (lambda api: api.merge(Node, "a", {"spec": {"unschedulable": False}}), False),
        (lambda api: api.remove(Node, "a"), False),
        (recreate, False),
    ],
)
async def test_only_if_asks_the_server_and_the_next_pass_sees_the_answer(rig, meanwhile, granted):
    await rig.perform(Patch(rig.node(), CORDON))
    host = rig.api.put(Secret(metadata=ObjectMeta("host", "ours")))
    drained = StillDrained("a", rig.node().metadata.uid, frozenset({"web"}))
    meanwhile(rig.api)

    assert await rig.perform(Patch(host, {"data": {"grant": b"1"}}, only_if=drained)) == granted

    assert bool(rig.api.peek(Secret, "ours/host").data) == granted
    assert rig.node() == rig.api.peek(Node, "a")
    assert sorted(rig.snapshot().inputs[PODS], key=lambda each: each.key) == rig.api.all(Pod)
    assert not rig.snapshot().refused


async def test_only_if_does_not_take_an_error_for_an_empty_node(rig):
    await rig.perform(Patch(rig.node(), CORDON))
    rig.refuse(403, "list")
    drained = StillDrained("a", rig.node().metadata.uid, frozenset({"web"}))
    assert not await rig.perform(Patch(rig.node(), {"metadata": {"labels": {"a": "b"}}}, only_if=drained))
    assert A in rig.snapshot().refused


async def test_an_eviction_is_in_flight_and_then_answered(rig):
    request = Evict("drain-1", "default", "web", "web")

    def answer():
        found = rig.snapshot().evictions["drain-1"]["web"]
        return found.code, found.tries, found.retry_after

    rig.refuse(429, "evict")
    assert rig.applier.begin(request)
    assert not rig.applier.begin(request)
    assert answer() == (None, 1, None)
    assert not await rig.applier.finish(request)
    assert answer() == (429, 1, 3)
    assert await rig.perform(Evict("drain-1", "default", "web", "web", delete=True))
    assert answer() == (200, 2, None)
    assert rig.api.peek(Pod, "default/web").deleting


async def test_answers_last_as_long_as_their_drain(rig):
    await rig.perform(Evict("drain-1", "default", "web", "web"))
    rig.wait(86400)
    assert list(rig.snapshot().evictions) == ["drain-1"]
    await rig.perform(Evict("drain-2", "default", "web", "web"))
    assert list(rig.snapshot().evictions) == ["drain-2"]
    del rig.applier.cache.stores[PODS]
    assert not rig.snapshot().evictions


async def test_look_ups_count_failures_and_are_forgotten_with_their_pool(rig):
    bootc = Bootc(IMAGE, pull_secret_ref=LocalReference("pull"))
    rig.api.put(HostPool(metadata=ObjectMeta("p"), spec=PoolSpec(Selector(), bootc)))
    await rig.read(Query(HostPool))
    request = LookUp(IMAGE, "pull")

    async def answer():
        await rig.perform(request)
        return rig.snapshot().answer(request)

    assert (await answer()).error == "pull Secret ours/pull does not exist"
    rig.api.put(Secret(metadata=ObjectMeta("pull", "ours"), data={"password": b"s3cret"}))
    assert "has no .dockerconfigjson key" in (await answer()).error
    config = b'{"auths": {"registry.example": {"username": "u", "password": "p"}}}'
    rig.api.merge(Secret, "ours/pull", {"data": {".dockerconfigjson": config}})
    rig.registry_error = RegistryError("slow down", 30)
    limited = await answer()
    assert (limited.error, limited.failures, limited.retry_after) == ("slow down", 3, 30)
    rig.registry_error = None
    found = await answer()
    assert (found.digest, found.children, found.failures) == ("sha256:1", ("sha256:2",), 0)
    assert all(credentials.logins for credentials in rig.logins)

    plan(rig.snapshot(), rig.now)
    assert rig.snapshot().answers
    rig.api.remove(HostPool, "p")
    await rig.read(Query(HostPool))
    plan(rig.snapshot(), rig.now)
    assert not rig.snapshot().answers


@pytest.mark.parametrize(
    ("query", "selected"),
    [
        (Query(Pod, "default", "spec.nodeName=a,metadata.name==web", "app=web,app,!other,app!=db"), True),
        (Query(Pod, "other"), False),
        (Query(Pod, fields="spec.nodeName!=a"), False),
        (Query(Pod, fields="spec.nodeName="), False),
        (Query(Pod, labels="app=db"), False),
        (Query(Pod, labels="!app"), False),
    ],
)
def test_which_queries_an_object_fits(query, selected):
    web = Pod(metadata=ObjectMeta("web", "default", labels={"app": "web"}), spec=PodSpec("a"))
    assert selects(query, web) == selected


async def test_a_patch_that_a_webhook_partly_undoes_rests_and_is_reported(rig):
    patch = rig.api.patch

    async def drop_the_cordon(kind, name, body, **options):
        return await patch(kind, name, body | {"spec": {}}, **options)

    rig.api.patch = drop_the_cordon
    assert not await rig.perform(Patch(rig.node(), CORDON | {"metadata": {"labels": {"a": "b"}}}))
    assert rig.node().metadata.labels == {"a": "b"}
    assert "stored only part of the change" in rig.snapshot().refused[A].message
    assert not rig.applier.begin(Patch(rig.node(), CORDON))
