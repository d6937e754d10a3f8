"""Reading and following pools."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import structlog

from haulout.api import names
from haulout.api.meta import Object
from haulout.api.patch import Json
from haulout.api.pool import HostPool
from haulout.cli.connect import Failure, connect, run
from haulout.kube.client import Client
from haulout.kube.interface import Api, ApiError
from haulout.kube.reflector import reflect
from haulout.kube.store import Store
from haulout.plan.core.reasons import some

STALLED = 3
LATE = 4
"""Exit codes. 1 is any other failure, and 2 a mistake on the command line."""
IS_IT_RUNNING = "is the controller running? `haulout check` tells"

LOOK_AGAIN_SECONDS = 5.0
"""A controller starts or stops without a change to any pool."""

_CONFLICTS = 10
T = TypeVar("T")
Kind = TypeVar("Kind", bound=Object)


def on_cluster(
    kubeconfig: Path | None,
    context: str | None,
    work: Callable[[Client], Awaitable[T]],
    program: str = "haulout",
) -> T:
    """The API server takes `program` for the field manager of the writes."""

    async def connected() -> T:
        async with connect(kubeconfig, context, program) as api:
            return await work(api)

    return run(connected())


async def get_pool(api: Api, name: str) -> HostPool:
    if pool := await api.get(HostPool, name):
        return pool
    # The list also tells a missing pool from missing CRDs.
    raise no_such_pool(name, [pool.name for pool in (await api.list(HostPool)).items])


def no_such_pool(name: str, pools: list[str]) -> Failure:
    return Failure(f'no HostPool "{name}"; the cluster has {some(pools) or "none"}')


async def belongings(api: Api, kind: type[Kind], pool: HostPool) -> dict[str, Kind]:
    """A pool's hosts or revisions, by name."""
    listing = await api.list(kind, labels=f"{names.POOL_LABEL}={pool.name}")
    return {each.name: each for each in listing.items}


async def change_pool(api: Api, seen: HostPool, decide: Callable[[HostPool], Awaitable[Json]]) -> HostPool:
    """Applies the patch that `decide` makes of the pool as it is at that very moment."""
    for _ in range(_CONFLICTS):
        pool = await get_pool(api, seen.name)
        if pool.metadata.uid != seen.metadata.uid:
            raise Failure(f"{pool.name} has been deleted and created again; nothing was changed")
        patch = await decide(pool)
        metadata = {**patch.get("metadata", {}), "resourceVersion": pool.metadata.resource_version}
        try:
            return await api.patch(HostPool, pool.name, {**patch, "metadata": metadata})
        except ApiError as error:
            if error.code != 409:
                raise
    raise Failure(f"{seen.name} keeps changing; nothing was changed, so try again")


async def follow(api: Api, name: str | None, look: Callable[[Store[HostPool]], Awaitable[T | None]]) -> T:
    """Calls `look` at each change of one pool, or of any, and now and then, until it returns something."""
    # The watch would log into the display. `look` finds its troubles in the store.
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    store, changed = Store[HostPool](), asyncio.Event()
    fields, result = f"metadata.name={name}" if name else "", None
    try:
        async with asyncio.TaskGroup() as tasks:
            watch = tasks.create_task(reflect(api, HostPool, store, changed.set, fields=fields))
            while result is None:
                with suppress(TimeoutError):
                    async with asyncio.timeout(None if store.loading else LOOK_AGAIN_SECONDS):
                        await changed.wait()
                changed.clear()
                result = await look(store)
            watch.cancel()
    except ExceptionGroup as group:
        # On its own, a broken pipe, as from `| head`, ends the program quietly.
        raise group.exceptions[0] from None
    return result


async def until(
    api: Api, pool: HostPool, seconds: float | None, look: Callable[[HostPool, str], Awaitable[T | None]]
) -> T | None:
    """The first result of `look`, which gets the pool and why it cannot be read now. None when late."""
    latest = pool

    async def look_at_pool(store: Store[HostPool]) -> T | None:
        nonlocal latest
        unreadable = store.malformed.get(pool.name)
        if trouble := store.error or (unreadable and unreadable.problem):
            return await look(latest, trouble)
        found = store.items.get(pool.name)
        if found is None or found.metadata.uid != pool.metadata.uid:
            raise Failure(f"{pool.name} has been deleted")
        latest = found
        return await look(latest, "")

    if (result := await look(pool, "")) is not None:
        return result
    try:
        async with asyncio.timeout(seconds):
            return await follow(api, pool.name, look_at_pool)
    except TimeoutError:
        return None
