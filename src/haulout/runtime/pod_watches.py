"""Watches the pods of many nodes over one connection.

A selector can name only one node, and each watch costs a connection with 60 KB or more of buffers. So when
hundreds of nodes drain at once, one watch of all pods serves them, and pods on other nodes are dropped.
"""

import asyncio
import re
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any

from haulout.api.external.workloads import Pod
from haulout.kube.interface import Api, ApiError, Change, Malformed
from haulout.kube.store import newer
from haulout.plan.core.snapshot import Query

MOST_SEPARATE_WATCHES = 50
# A node joins from the version of its list, so the changes that came during that list must be at hand.
_CHANGES_KEPT = 500
_SHORTEST_WATCH_SECONDS = 1

_Inbox = asyncio.Queue[Change[Pod] | ApiError | None]


def node_of(query: Query) -> str | None:
    """The node, if the query is for all of one node's pods."""
    named = re.fullmatch(r"spec\.nodeName=([^,=]+)", query.fields)
    return named[1] if named and query == Query(Pod, fields=query.fields) else None


class PodWatches:
    def __init__(
        self, api: Api, seconds: int, spawn: Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]]
    ) -> None:
        """`seconds` is as for `Api.watch`."""
        self._api = api
        self._seconds = seconds
        self._spawn = spawn
        self._watching = 0
        self._shared: _SharedWatch | None = None

    async def watch(self, node: str, version: str) -> AsyncIterator[Change[Pod]]:
        """Yields and raises what a watch of that node's pods would, from `version` on."""
        self._watching += 1
        try:
            if shared := self._shared_from(version):
                async for change in shared.changes(node, version):
                    version = change.resource_version
                    yield change
            fields = f"spec.nodeName={node}"
            async for change in self._api.watch(Pod, version, seconds=self._seconds, fields=fields):
                yield change
        finally:
            self._watching -= 1

    def _are_many(self) -> bool:
        return self._watching > MOST_SEPARATE_WATCHES

    def _shared_from(self, version: str) -> "_SharedWatch | None":
        if not self._are_many():
            return None
        if self._shared is None or self._shared.ended:
            self._shared = _SharedWatch(version)
            self._shared.task = self._spawn(self._shared.run(self._api, self._seconds, self._are_many))
        return None if newer(self._shared.kept_since, version) else self._shared


class _SharedWatch:
    task: asyncio.Task[None]

    def __init__(self, version: str) -> None:
        self.ended = False
        self.kept_since = version
        """Every change after this version is in `_kept`, or still to come."""
        self._kept: deque[tuple[str, Change[Pod]]] = deque()
        self._position = version
        self._inboxes: dict[str, _Inbox] = {}

    async def changes(self, node: str, version: str) -> AsyncIterator[Change[Pod]]:
        """Ends when the node needs a watch of its own."""
        inbox = self._inboxes[node] = _Inbox()
        for home, change in self._kept:
            if home == node:
                inbox.put_nowait(change)
        try:
            while item := await inbox.get():
                if isinstance(item, ApiError):
                    # A copy, because one error would collect the tracebacks of all nodes.
                    raise ApiError(item.code, item.message, reason=item.reason, retry_after=item.retry_after)
                if newer(item.resource_version, version):
                    yield item
        finally:
            if self._inboxes.get(node) is inbox:
                del self._inboxes[node]
            if not self._inboxes:
                self.ended = True
                self.task.cancel()

    async def run(self, api: Api, seconds: int, is_needed: Callable[[], bool]) -> None:
        try:
            while is_needed():
                began = time.monotonic()
                async for change in api.watch(Pod, self._position, seconds=seconds):
                    if isinstance(change.object, Malformed):
                        self._end(None)  # Only a watch of its own node can tell where this pod is.
                        return
                    self._position = change.resource_version
                    if change.object:
                        self._deliver(change.object.spec.node_name, change)
                await asyncio.sleep(began + _SHORTEST_WATCH_SECONDS - time.monotonic())
        except ApiError as error:
            self._end(error)
        else:
            self._end(None)

    def _deliver(self, node: str, change: Change[Pod]) -> None:
        self._kept.append((node, change))
        if len(self._kept) > _CHANGES_KEPT:
            self.kept_since = self._kept.popleft()[1].resource_version
        if inbox := self._inboxes.get(node):
            inbox.put_nowait(change)

    def _end(self, error: ApiError | None) -> None:
        self.ended = True
        for inbox in self._inboxes.values():
            # A quiet node's own version may by now be too old to watch from.
            inbox.put_nowait(Change("BOOKMARK", self._position, None))
            inbox.put_nowait(error)
