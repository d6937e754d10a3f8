"""One suite that the in-memory API and the real API server both pass."""

from contextlib import aclosing

import pytest

from haulout.api import names
from haulout.api.external.core import Lease, Node, Secret
from haulout.api.external.workloads import Pod, PodDisruptionBudget
from haulout.api.meta import Object, ObjectMeta
from haulout.api.pool import External, HostPool, PoolSpec, PoolStatus
from haulout.api.selectors import Selector
from haulout.kube.client import connect
from haulout.kube.interface import ApiError, MalformedError
from tests.support.memory_api import MemoryApi
from tests.support.waiting import eventually_async

NAMESPACE = names.DEFAULT_NAMESPACE
HELD = "example.org/held"


class Gadget(Object, frozen=True, kw_only=True):
    API_VERSION, KIND, PLURAL = "example.org/v1", "Gadget", "gadgets"


class PickySecret(Secret, frozen=True, kw_only=True):
    data: dict[str, int] = {}


@pytest.fixture(params=["memory", "real"])
def plane(request):
    return request.getfixturevalue("cluster") if request.param == "real" else None


@pytest.fixture
async def api(plane):
    if plane:
        async with connect(plane.kubeconfig, None) as client:
            yield client
    else:
        memory = MemoryApi(require_namespaces=True)
        memory.put({"kind": "Namespace", "metadata": {"name": NAMESPACE}})
        memory.missing.add("Gadget")
        yield memory


@pytest.fixture
def add(plane, api):
    """Creates an object from the parts of a manifest."""

    def add(api_version, kind, name, labels=None, **parts):
        metadata = {"name": name, "namespace": NAMESPACE, "labels": labels or {}}
        (plane.apply if plane else api.put)(
            {"apiVersion": api_version, "kind": kind, "metadata": metadata} | parts
        )

    return add


@pytest.fixture
def add_pod(api, add):
    async def add_pod(name, phase="Running", ready="True", node="node-1"):
        spec = {"nodeName": node, "containers": [{"name": "main", "image": "localhost/app"}]}
        add("v1", "Pod", name, {"app": "web"}, spec=spec)
        status = {"phase": phase, "conditions": [{"type": "Ready", "status": ready}]}
        return await api.patch(Pod, name, {"status": status}, namespace=NAMESPACE, subresource="status")

    return add_pod


@pytest.fixture
def add_budget(plane, api, add):
    async def add_budget(name, needed, healthy, **spec):
        spec |= {"selector": {"matchLabels": {"app": "web"}}, "minAvailable": needed}
        add("policy/v1", "PodDisruptionBudget", name, spec=spec)
        if not plane:
            status = {"desiredHealthy": needed, "currentHealthy": healthy, "observedGeneration": 1}
            status["disruptionsAllowed"] = max(0, healthy - needed)
            api.merge(PodDisruptionBudget, f"{NAMESPACE}/{name}", {"status": status})

        async def counted():
            status = (await api.get(PodDisruptionBudget, name, NAMESPACE)).status
            return (status.observed_generation, status.current_healthy) == (1, healthy)

        await eventually_async(counted)

    return add_budget


def pool(name="a", **metadata):
    spec = PoolSpec(Selector({"pool": name}), external=External())
    return HostPool(metadata=ObjectMeta(name=name, **metadata), spec=spec, status=PoolStatus(node_count=7))


async def refusal(call):
    with pytest.raises(ApiError) as raised:
        await call
    return raised.value


async def verdict(call):
    error = await refusal(call)
    return error.code, error.reason


async def test_create(api):
    made = await api.create(pool(uid="chosen"))
    assert made.metadata.uid not in ("", "chosen")
    assert (made.metadata.generation, made.status.node_count) == (1, 0)
    assert made.metadata.creation_timestamp.microsecond == 0
    assert await api.get(HostPool, "a") == made
    assert await verdict(api.create(pool())) == (409, "AlreadyExists")
    await api.delete(HostPool, "a")
    assert (await api.create(pool())).metadata.uid != made.metadata.uid


async def test_a_strategic_patch_changes_only_the_conditions_that_it_names(api):
    async def change(*conditions, **metadata):
        patch = {"metadata": metadata, "status": {"conditions": conditions}}
        node = await api.patch(Node, "a", patch, subresource="status", strategic=True)
        return {each.type: each.status for each in node.status.conditions}

    stale = (await api.create(Node(metadata=ObjectMeta("a")))).metadata.resource_version
    await change({"type": "Ready", "status": "True"}, {"type": "Drained", "status": "False"})
    assert await change({"type": "Drained", "status": "True"}) == {"Ready": "True", "Drained": "True"}
    removal = {"type": "Drained", "$patch": "delete"}
    assert await verdict(change(removal, resourceVersion=stale)) == (409, "Conflict")
    assert await change(removal) == {"Ready": "True"}


async def test_what_does_not_exist(api):
    assert await api.get(HostPool, "a") is None
    assert await api.get(Gadget, "a") is None
    assert await verdict(api.patch(HostPool, "a", {"spec": {}})) == (404, "NotFound")
    assert await verdict(api.delete(HostPool, "a")) == (404, "NotFound")
    assert await verdict(api.evict("a", NAMESPACE, "uid")) == (404, "NotFound")
    assert (await refusal(api.list(Gadget))).code == 404
    error = await refusal(api.create(Lease(metadata=ObjectMeta(name="a", namespace="nowhere"))))
    assert (error.code, error.message, error.details["kind"]) == (
        404,
        'namespaces "nowhere" not found',
        "namespaces",
    )


async def test_a_merge_patch_merges_maps_replaces_lists_and_removes_nulls(api):
    await api.create(pool(labels={"kept": "1", "gone": "2"}, finalizers=(HELD,)))
    patch = {
        "labels": {"gone": None, "new": "3"},
        "finalizers": ["example.org/other"],
        "annotations": {"x": None},
    }
    meta = (await api.patch(HostPool, "a", {"metadata": patch})).metadata
    assert (meta.labels, meta.annotations) == ({"kept": "1", "new": "3"}, {})
    assert meta.finalizers == ("example.org/other",)


async def test_spec_and_status_are_written_apart_and_only_spec_counts_as_a_generation(api):
    await api.create(pool())
    both = {
        "metadata": {"labels": {"x": "y"}},
        "spec": {"rollout": {"paused": True}},
        "status": {"nodeCount": 3},
    }
    seen = await api.patch(HostPool, "a", both, subresource="status")
    assert (seen.status.node_count, seen.spec.rollout.paused) == (3, False)
    assert (seen.metadata.labels, seen.metadata.generation) == ({}, 1)
    seen = await api.patch(HostPool, "a", both | {"status": {"nodeCount": 4}})
    assert (seen.status.node_count, seen.spec.rollout.paused, seen.metadata.generation) == (3, True, 2)
    assert (await api.patch(HostPool, "a", {"metadata": {"labels": None}})).metadata.generation == 2


@pytest.mark.parametrize("subresource", ["", "status"])
async def test_resource_versions(api, subresource):
    def write(version, paused):
        patch = {"spec": {"rollout": {"paused": paused}}, "status": {"nodeCount": int(paused)}}
        return api.patch(
            HostPool, "a", patch | {"metadata": {"resourceVersion": version}}, subresource=subresource
        )

    first = (await api.create(pool())).metadata.resource_version
    second = (await write(first, True)).metadata.resource_version
    assert int(second) > int(first)
    assert (await write(second, True)).metadata.resource_version == second, "a write that changes nothing"
    assert await verdict(write(first, False)) == (409, "Conflict")
    assert await verdict(write(first, True)) == (409, "Conflict")


async def test_preconditions_on_a_recreated_object(api):
    old = (await api.create(pool())).metadata
    await api.delete(HostPool, "a", uid=old.uid, resource_version=old.resource_version)
    await api.create(pool())
    assert await verdict(api.delete(HostPool, "a", uid=old.uid)) == (409, "Conflict")
    assert await verdict(api.delete(HostPool, "a", resource_version=old.resource_version)) == (
        409,
        "Conflict",
    )
    assert await verdict(api.patch(HostPool, "a", {"metadata": {"uid": old.uid}})) == (422, "Invalid")


async def test_finalizers(api):
    await api.create(pool(finalizers=(HELD,)))
    held = await api.delete(HostPool, "a")
    assert (held.deleting, held.metadata.generation) == (True, 2)
    assert await api.delete(HostPool, "a") == held
    more = {"metadata": {"finalizers": [HELD, "example.org/late"]}}
    assert await verdict(api.patch(HostPool, "a", more)) == (422, "Invalid")
    last = await api.patch(HostPool, "a", {"metadata": {"finalizers": None}})
    assert (last.deleting, last.metadata.finalizers) == (True, ())
    assert last.metadata.resource_version == held.metadata.resource_version
    assert await api.get(HostPool, "a") is None


async def test_selectors(api, add_pod):
    for name, labels in {"c": {}, "b": {"tier": "two"}, "a": {"tier": "one", "x": "y"}}.items():
        await api.create(pool(name, labels=labels))
    expected = {"": "abc", "tier=one": "a", "tier!=one": "bc", "tier": "ab", "!tier": "c"}
    expected |= {"tier in (one, two),!x": "b", "tier notin (two)": "ac"}
    for labels, found in expected.items():
        assert "".join(each.name for each in (await api.list(HostPool, labels=labels)).items) == found, labels
    assert [each.name for each in (await api.list(HostPool, fields="metadata.name=b")).items] == ["b"]

    await add_pod("here")
    await add_pod("there", node="node-2")
    assert [each.name for each in (await api.list(Pod, fields="spec.nodeName=node-2")).items] == ["there"]
    assert not (await api.list(Pod, namespace="default")).items


async def test_a_watch_replays_history_through_its_selector(api):
    start = (await api.list(HostPool)).resource_version
    await api.create(pool("other"))
    await api.create(pool(finalizers=(HELD,)))
    for labels in ({"x": "y"}, {"more": "z"}, {"x": None}, {"x": "y"}):
        await api.patch(HostPool, "a", {"metadata": {"labels": labels}})
    await api.delete(HostPool, "a")
    await api.patch(HostPool, "a", {"metadata": {"finalizers": None}})

    async with aclosing(api.watch(HostPool, start, labels="x=y")) as watch:
        changes = [await anext(watch) for _ in range(6)]
    assert [each.type for each in changes] == ["ADDED", "MODIFIED", "DELETED", "ADDED", "MODIFIED", "DELETED"]
    assert all(each.object.metadata.resource_version == each.resource_version for each in changes)
    assert all(each.object.metadata.labels["x"] == "y" for each in changes)
    versions = [int(each.resource_version) for each in changes]
    assert versions == sorted(set(versions))


async def test_a_watch_from_too_long_ago_is_gone(api, plane):
    # The real server's history of a kind begins when its CRD is installed.
    await api.create(pool("a"))
    await api.create(pool("b"))
    if not plane:
        api.compact()
    async with aclosing(api.watch(HostPool, "1")) as watch:
        assert (await refusal(anext(watch))).code == 410


async def test_an_object_that_does_not_fit_its_model(api):
    await api.create(Secret(metadata=ObjectMeta(name="a", namespace=NAMESPACE), data={"key": b"text"}))
    listing = await api.list(PickySecret, namespace=NAMESPACE)
    assert (listing.items, [each.key for each in listing.malformed]) == ([], [f"{NAMESPACE}/a"])
    assert isinstance(await refusal(api.get(PickySecret, "a", NAMESPACE)), MalformedError)


async def test_a_running_pod_has_a_grace_period_and_a_finished_one_has_not(api, add_pod):
    await add_pod("running")
    await add_pod("finished", "Succeeded")
    assert await api.delete(Pod, "finished", namespace=NAMESPACE) is None
    assert (await api.delete(Pod, "running", namespace=NAMESPACE)).deleting
    assert await api.delete(Pod, "running", namespace=NAMESPACE, grace_seconds=0) is None


def evict(api, pod, uid=None):
    return api.evict(pod.name, NAMESPACE, uid or pod.metadata.uid)


async def test_an_eviction_spends_the_budget(api, add_pod, add_budget):
    first, second, pending = await add_pod("a"), await add_pod("b"), await add_pod("c", "Pending", "False")
    assert await verdict(evict(api, first, uid="another")) == (409, "Conflict")
    await add_budget("web", needed=1, healthy=2)
    await evict(api, first)
    assert (await api.get(Pod, "a", NAMESPACE)).deleting
    await evict(api, first)
    await evict(api, pending)
    error = await refusal(evict(api, second))
    assert (error.code, error.retry_after, error.details["causes"][0]["reason"]) == (
        429,
        None,
        "DisruptionBudget",
    )
    assert error.details["causes"][0]["message"].startswith("The disruption budget web needs 1 healthy pods")


async def test_an_unready_pod_blocks_unless_its_budget_always_allows(api, add_pod, add_budget):
    pod = await add_pod("a", ready="False")
    await add_budget("strict", needed=1, healthy=0)
    assert (await refusal(evict(api, pod))).code == 429

    await add_budget("lenient", needed=1, healthy=0, unhealthyPodEvictionPolicy="AlwaysAllow")
    error = await refusal(evict(api, pod))
    assert (error.code, "more than one PodDisruptionBudget" in error.message) == (500, True)

    await api.delete(PodDisruptionBudget, "strict", namespace=NAMESPACE)
    await evict(api, pod)
