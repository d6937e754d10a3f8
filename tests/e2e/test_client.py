"""The client against a real API server. tests/simulation/test_api_contract.py has the rest of `Api`."""

import asyncio
from contextlib import aclosing
from typing import Literal

import pytest

from haulout.api.external.core import Node
from haulout.api.meta import Object, ObjectMeta
from haulout.kube import client as client_module
from haulout.kube.client import Call
from haulout.kube.interface import ApiError, Malformed, MalformedError, NotInstalledError
from haulout.kube.reflector import reflect
from haulout.kube.store import Store
from tests.support.running import running
from tests.support.waiting import eventually_async


class Numbers(Object, frozen=True, kw_only=True):
    """A ConfigMap whose plural is discovered, and that is malformed unless its values are `1` or `2`."""

    API_VERSION, KIND, PLURAL, NAMESPACED = "v1", "ConfigMap", "", True
    data: dict[str, Literal["1", "2"]] = {}


class Gadget(Object, frozen=True, kw_only=True):
    API_VERSION, KIND, PLURAL = "kube-tests.example/v1", "Gadget", ""


OURS = {"namespace": "default", "labels": "test=client"}


async def add(api, name, value="1", **metadata):
    metadata = {"name": name, "labels": {"test": "client"}, **metadata}
    await api.create_manifest(
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"n": value}}
    )


async def test_a_list_is_paged_and_survives_a_malformed_object(api, monkeypatch):
    monkeypatch.setattr(client_module, "PAGE", 2)
    for name, value in zip("abcde", "12x12", strict=True):
        await add(api, name, value)

    listing = await api.list(Numbers, **OURS)

    assert [each.name for each in listing.items] == list("abde")
    assert [(each.key, "$.data" in each.problem) for each in listing.malformed] == [("default/c", True)]
    assert api.calls[Call("list", "configmaps", 200)] == 3
    with pytest.raises(MalformedError, match="ConfigMap default/c cannot be read"):
        await api.get(Numbers, "c", "default")


async def test_a_large_kind_is_listed_in_small_pages(api, monkeypatch):
    monkeypatch.setattr(Numbers, "LARGE", True, raising=False)
    monkeypatch.setattr(client_module, "_LARGE_PAGE", 2)
    for name in "abc":
        await add(api, name, "1")

    listing = await api.list(Numbers, **OURS)

    assert [each.name for each in listing.items] == list("abc")
    assert api.calls[Call("list", "configmaps", 200)] == 2


async def test_a_watch_survives_unusual_line_breaks_and_a_malformed_object(api):
    start = (await api.list(Numbers, **OURS)).resource_version
    text = "a\u0085b\u2028c\nd" * 10_000
    await add(api, "bad", "x")
    await add(api, "odd", annotations={"text": text})
    async with aclosing(api.watch(Numbers, start, **OURS)) as changes:
        bad, odd = await anext(changes), await anext(changes)
    assert isinstance(bad.object, Malformed)
    assert odd.object.metadata.annotations == {"text": text}


@pytest.mark.parametrize(
    "version", ["absent.example/v1", "haulout.dev/v1alpha1", "haulout.dev/v9", "apps/v1", "v1"]
)
async def test_discovery_confirms_each_way_in_which_a_kind_can_be_missing(api, version):
    class Missing(Object, frozen=True, kw_only=True):
        API_VERSION, KIND, PLURAL = version, "Missing", "missings"

    assert (await api.get(Missing, "a"), await api.serves(Missing)) == (None, False)
    with pytest.raises(NotInstalledError):
        await api.list(Missing)


async def test_a_name_is_only_a_name(api):
    await api.create(Node(metadata=ObjectMeta("a")))
    for name in ("a?x=1", "a#", "a ", "ä"):
        assert await api.get(Node, name) is None
    for name in ("", "..", "a/status", "%61"):
        with pytest.raises(ApiError, match="is not a valid name"):
            await api.delete(Node, name)
    assert await api.get(Node, "a")


async def test_the_fence_stops_writes_and_not_reads(api):
    def fence():
        raise ApiError(0, "deposed")

    fenced = api.fenced(fence)
    await api.create(Node(metadata=ObjectMeta("a")))
    for write in (
        fenced.create(Node(metadata=ObjectMeta("b"))),
        fenced.patch(Node, "a", {"spec": {"unschedulable": True}}),
        fenced.delete(Node, "a"),
        fenced.evict("pod", "default", "uid"),
    ):
        with pytest.raises(ApiError, match="deposed"):
            await write
    assert [(node.name, node.spec.unschedulable) for node in (await fenced.list(Node)).items] == [
        ("a", False)
    ]


async def test_hundreds_of_watches_leave_room_for_writes(api):
    start = (await api.list(Numbers, **OURS)).resource_version

    async def first_change():
        async with aclosing(api.watch(Numbers, start, **OURS)) as changes:
            return (await anext(changes)).object.name

    watches = []
    for opened in range(50, 201, 50):
        watches += [asyncio.create_task(first_change()) for _ in range(50)]
        await eventually_async(lambda opened=opened: api.calls[Call("watch", "configmaps", 200)] == opened)
    await add(api, "a")
    assert await asyncio.gather(*watches) == ["a"] * 200


async def test_a_kind_is_followed_as_it_is_installed_and_removed(api, monkeypatch):
    monkeypatch.setattr("haulout.kube.reflector.POLL_SECONDS", 0.2)
    version = {
        "name": "v1",
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": {"type": "object"}},
    }
    names = {"kind": "Gadget", "plural": "gadgetry"}
    crd = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "gadgetry.kube-tests.example"},
        "spec": {"group": "kube-tests.example", "scope": "Cluster", "names": names, "versions": [version]},
    }
    store = Store()
    async with running(reflect(api, Gadget, store, lambda: None)):
        await eventually_async(lambda: not store.installed)
        assert not await api.serves(Gadget)
        await api.create_manifest(crd)
        await eventually_async(lambda: store.installed)
        await api.create(Gadget(metadata=ObjectMeta("g")))
        await eventually_async(lambda: "g" in store.items)
        await api.request(
            "DELETE", f"/apis/{crd['apiVersion']}/customresourcedefinitions/{crd['metadata']['name']}"
        )
        await eventually_async(lambda: not store.installed)
    assert (store.items, store.error) == ({}, "")
