"""What `haulout drain` can read as its user, who may have no more rights than `kubectl drain` needs."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Any, cast

from msgspec import structs

from haulout.api.external.core import Node
from haulout.api.external.workloads import DaemonSet, PersistentVolume, PodDisruptionBudget, VolumeAttachment
from haulout.api.meta import Object
from haulout.api.policy import DrainRule
from haulout.cli.output import warn
from haulout.kube.interface import Api, ApiError, Change, Listing
from haulout.kube.store import Store
from haulout.plan.core.snapshot import Query
from haulout.plan.drain import DrainOrder
from haulout.runtime.cache import Cache

_POLL_SECONDS = 1.5
_DISPENSABLE: dict[type[Object], str] = {
    PodDisruptionBudget: "a refused eviction is retried on a timer",
    DaemonSet: "every DaemonSet's pod stays, even if its DaemonSet is gone",
    VolumeAttachment: "only the volumes in the node's status are waited for",
    PersistentVolume: "volumes are not waited for",
}


class Access:
    def __init__(self, api: Api, rules: list[DrainRule] | None) -> None:
        """With `rules`, the cluster's are not read."""
        self.api = api
        self.reader = cast(Api, self)
        """Only lists and watches."""
        self.denial = ""
        """Why the drain cannot go on, once a kind that it needs has been refused."""
        self._rules = rules
        self._without: set[type[Object]] = set()

    def new_cache(self) -> Cache:
        cache = Cache()
        if self._rules is not None:
            versioned = [
                structs.replace(rule, metadata=structs.replace(rule.metadata, resource_version="1"))
                for rule in self._rules
            ]
            cache.stores[Query(DrainRule)] = Store()
            cache.stores[Query(DrainRule)].replace(Listing(versioned, "1"))
        return cache

    def to_watch(self, asked: set[Query]) -> set[Query]:
        return asked if self._rules is None else asked - {Query(DrainRule)}

    def fitted(self, order: DrainOrder) -> DrainOrder:
        return replace(order, without=frozenset(self._without))

    async def list(self, kind: type[Object], **selection: str) -> Listing[Any]:
        try:
            return await self.api.list(kind, **selection)
        except ApiError as error:
            if error.code != 403:
                raise
            if kind is Node:
                node = await self.api.get(Node, selection["fields"].removeprefix("metadata.name="))
                return Listing([node], node.metadata.resource_version) if node else Listing([], "")
            if kind not in _DISPENSABLE:
                way_out = "; pass the rules with --rules FILE" if kind is DrainRule else ""
                self.denial = error.message + way_out
            elif kind not in self._without:
                self._without.add(kind)
                warn(f"you may not list {kind.PLURAL} in the whole cluster, so {_DISPENSABLE[kind]}")
            raise

    async def watch(self, kind: type[Object], version: str, **selection: str) -> AsyncIterator[Change[Any]]:
        try:
            async for change in self.api.watch(kind, version, **selection):
                yield change
        except ApiError as error:
            if error.code != 403:
                raise
            await asyncio.sleep(_POLL_SECONDS)
            raise ApiError(410, "list again") from None
