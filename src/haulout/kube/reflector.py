"""Keeps a Store current by listing and watching."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Callable
from contextlib import nullcontext, suppress
from functools import partial
from typing import NoReturn

import structlog

from haulout.kube.backoff import backoff, jittered
from haulout.kube.interface import Api, ApiError, Change, Listing, MalformedError, R
from haulout.kube.store import Store, newer

POLL_SECONDS = 3
"""For a kind that may be read but not watched, and at first for one that is not installed."""
_LONGEST_POLL_SECONDS = 30
_LONGEST_BACKOFF_SECONDS = 10
_HEALTHY_WATCH_SECONDS = 1
_RESUMES = 2
_MOST_RELISTED = 200

Watch = Callable[[str], AsyncIterator[Change[R]]]
"""Yields the changes after a resource version, as `Api.watch` does."""

log = structlog.get_logger()


async def load(api: Api, kind: type[R], store: Store[R], **selection: str) -> bool:
    """Lists once, and returns whether that changed anything. `selection` is as for `Api.list`."""
    position = store.resource_version
    try:
        listing = await _list(api, kind, selection)
    except ApiError as error:
        if error.code == 404:
            return store.absent()
        raise
    # Lists are consistent, so an older one is the truth: etcd may have been restored from a backup.
    rewound = newer(position, listing.resource_version) and store.rewind()
    return store.replace(listing) or rewound


async def catch_up(api: Api, kind: type[R], store: Store[R], **selection: str) -> None:
    """Takes in whatever the running watch has not delivered, over a new request."""
    if len(store.items) > _MOST_RELISTED:
        # This takes a second, but costs far less than a long list.
        with suppress(ApiError):
            async for change in api.watch(kind, store.resource_version, seconds=1, **selection):
                store.apply(change)
            return
    await load(api, kind, store, **selection)


async def _list(api: Api, kind: type[R], selection: dict[str, str]) -> Listing[R]:
    """Some roles allow only `get`, which is enough for a selection of one name."""
    try:
        return await api.list(kind, **selection)
    except ApiError as error:
        named = re.fullmatch(r"metadata\.name=([^,=]+)", selection.get("fields", ""))
        if error.code != 403 or not named or selection.get("labels"):
            raise
    try:
        obj = await api.get(kind, named[1], selection.get("namespace", ""))
    except MalformedError as error:
        return Listing([], error.malformed.resource_version, [error.malformed])
    return Listing([obj], obj.metadata.resource_version) if obj else Listing([], "")


async def reflect(
    api: Api,
    kind: type[R],
    store: Store[R],
    changed: Callable[[], object],
    turns: asyncio.Semaphore | None = None,
    watch: Watch[R] | None = None,
    /,
    **selection: str,
) -> NoReturn:
    """Runs until cancelled. Calls `changed` after each change that is more than a resource version.

    Reflectors that share `turns` take turns to list. A `watch` must cover the same selection.
    """
    watch = watch or partial(api.watch, kind, seconds=0, **selection)
    failures, absences, polling = 0, 0, False
    while True:
        listed_at = None
        try:
            async with turns or nullcontext():
                if await load(api, kind, store, **selection):
                    changed()
            if store.installed:
                listed_at = time.monotonic()
                refusal = await _follow(watch, store, changed)
                if not polling:
                    log.info("polling instead of watching", kind=kind.KIND, error=refusal)
                polling = True
            failures = 0
            # Most clusters never install OpenShift's kinds, and each poll for one takes two requests.
            absences = 0 if store.installed else absences + 1
            await asyncio.sleep(jittered(backoff(max(absences, 1), POLL_SECONDS, _LONGEST_POLL_SECONDS)))
        except ApiError as error:
            lasted = listed_at is not None and time.monotonic() - listed_at > _HEALTHY_WATCH_SECONDS
            failures = 1 if lasted else failures + 1
            # One broken watch is routine, and the list that follows it tells whether anything is wrong.
            if listed_at is not None and failures == 1:
                continue
            if store.fail(error.message, forbidden=error.code == 403):
                log.warning("cannot read", kind=kind.KIND, error=error.message, **selection)
                changed()
            pause = jittered(backoff(failures, 0.25, _LONGEST_BACKOFF_SECONDS))
            await asyncio.sleep(max(pause, min(error.retry_after or 0, _LONGEST_BACKOFF_SECONDS)))


async def _follow(watch: Watch[R], store: Store[R], changed: Callable[[], object]) -> str:
    """Returns only if watching is forbidden, with the server's words."""
    refusals = 0
    while True:
        began = time.monotonic()
        try:
            async for change in watch(store.resource_version):
                refusals = 0
                if store.apply(change):
                    changed()
            refusals = 0
        except ApiError as error:
            if error.code == 403:
                return error.message
            # A list would cost a server that is busy or restarting far more than another try.
            refused = error.code == 429 or (
                error.code == 0 and time.monotonic() < began + _HEALTHY_WATCH_SECONDS
            )
            refusals += 1
            if not refused or refusals > _RESUMES:
                raise
            await asyncio.sleep(min(error.retry_after or 0, _LONGEST_BACKOFF_SECONDS))
        await asyncio.sleep(began + _HEALTHY_WATCH_SECONDS - time.monotonic())
