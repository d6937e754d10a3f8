"""Gets the planner what it asks for: live through watches, or once for a command."""

import asyncio
import time
from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import Any, Self, TypeVar

from haulout.kube.interface import Api, ApiError
from haulout.kube.reflector import Watch, catch_up, load, reflect
from haulout.kube.store import Store
from haulout.plan.core.snapshot import Query, Settings, Snapshot
from haulout.runtime.cache import Cache, selection
from haulout.runtime.pod_watches import PodWatches, node_of

LINGER_SECONDS = 5
WATCH_SECONDS = 20
"""Watches are this short so that a dead one is soon told from a quiet one."""
_LISTS_AT_ONCE = 16
T = TypeVar("T")


class Watches:
    """Keeps a Store in `cache` live for each query that it follows. Use it with `async with`."""

    def __init__(self, api: Api, cache: Cache, changed: Callable[[], object]) -> None:
        self._api = api
        self._cache = cache
        self._changed = changed
        self._turns = asyncio.Semaphore(_LISTS_AT_ONCE)
        self._group = asyncio.TaskGroup()
        self._pods = PodWatches(api, WATCH_SECONDS, self._group.create_task)
        self._tasks: dict[Query, asyncio.Task[Any]] = {}
        self._unwanted_since: dict[Query, float] = {}

    async def __aenter__(self) -> Self:
        await self._group.__aenter__()
        return self

    async def __aexit__(self, *raised: Any) -> None:
        for query in list(self._tasks):
            self._stop(query)
        await self._group.__aexit__(*raised)

    def follow(self, queries: Iterable[Query]) -> float | None:
        """Others stop after a short linger. Returns the seconds until a call could stop one."""
        now, wanted = time.monotonic(), set(queries)
        for query in wanted - self._tasks.keys():
            store: Store[Any] = Store()
            self._cache.stores[query] = store
            reflector = reflect(
                self._api,
                query.kind,
                store,
                self._changed,
                self._turns,
                self._watch(query),
                **selection(query),
            )
            self._tasks[query] = self._group.create_task(reflector)
        since = {query: self._unwanted_since.get(query, now) for query in self._tasks.keys() - wanted}
        self._unwanted_since = {query: at for query, at in since.items() if now < at + LINGER_SECONDS}
        for query in since.keys() - self._unwanted_since.keys():
            self._stop(query)
        return min((at + LINGER_SECONDS - now for at in self._unwanted_since.values()), default=None)

    async def catch_up(self, queries: Collection[Query]) -> dict[Query, str]:
        """See `CatchUp`. An input that is already unknown, or absent and polled for, is left as it is."""
        errors = {}
        # Not the reflectors' turns, for which hundreds of nodes' first lists may be waiting.
        turns = asyncio.Semaphore(_LISTS_AT_ONCE)

        async def read(query: Query, store: Store[Any]) -> None:
            try:
                async with turns:
                    await catch_up(self._api, query.kind, store, **selection(query))
            except ApiError as error:
                errors[query] = error.message

        stores = ((query, self._cache.stores.get(query)) for query in queries)
        await asyncio.gather(
            *(
                read(q, each)
                for q, each in stores
                if each and each.installed and not (each.loading or each.error)
            )
        )
        return errors

    def _watch(self, query: Query) -> Watch[Any]:
        if node := node_of(query):
            return partial(self._pods.watch, node)
        return partial(self._api.watch, query.kind, seconds=WATCH_SECONDS, **selection(query))

    def _stop(self, query: Query) -> None:
        self._tasks.pop(query).cancel()
        del self._cache.stores[query]


async def read_until_settled(
    api: Api, compute: Callable[[Snapshot], T], settings: Settings, cache: Cache | None = None
) -> tuple[T, Snapshot]:
    """Lists what `compute` asks for until it asks for nothing new. Returns its last result and snapshot.

    An input that the user may not read is unknown, with the server's words in `error`. Others are raised.
    """
    cache = cache or Cache()
    turns = asyncio.Semaphore(_LISTS_AT_ONCE)

    async def read(query: Query) -> None:
        store: Store[Any] = Store()
        try:
            async with turns:
                await load(api, query.kind, store, **selection(query))
        except ApiError as error:
            if error.code != 403:
                raise
            store.fail(error.message, forbidden=True)
        cache.stores[query] = store

    while True:
        snapshot = Snapshot(cache.inputs(), settings)
        result = compute(snapshot)
        if not (missing := snapshot.asked - snapshot.inputs.keys()):
            return result, snapshot
        for outcome in await asyncio.gather(*map(read, missing), return_exceptions=True):
            if outcome:
                raise outcome
