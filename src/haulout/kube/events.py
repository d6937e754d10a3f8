"""Kubernetes events, sent in the background. They are a courtesy: under pressure, they are dropped."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import ClassVar, NamedTuple, NoReturn

import structlog
from msgspec import Struct

from haulout.kube.interface import Api, ApiError, Resource
from haulout.kube.meta import Meta

BACKLOG = 1000
_REMEMBERED = 1000
_MESSAGE_LENGTH = 1024

log = structlog.get_logger()


class _Subject(Struct, frozen=True, rename="camel", omit_defaults=True):
    api_version: str
    kind: str
    name: str
    namespace: str = ""
    uid: str = ""


class _Event(Struct, frozen=True, rename="camel"):
    API_VERSION: ClassVar[str] = "v1"
    KIND: ClassVar[str] = "Event"
    PLURAL: ClassVar[str] = "events"
    NAMESPACED: ClassVar[bool] = True

    metadata: Meta
    involved_object: _Subject
    type: str
    reason: str
    source: dict[str, str]
    first_timestamp: str
    last_timestamp: str
    count: int
    message: str = ""


class _Occurrence(NamedTuple):
    subject: _Subject
    type: str
    reason: str
    message: str


def _occurrence(about: Resource, type_: str, reason: str, message: str) -> _Occurrence:
    meta = about.metadata
    subject = _Subject(about.API_VERSION, about.KIND, meta.name, meta.namespace, meta.uid)
    return _Occurrence(subject, type_, reason, message[:_MESSAGE_LENGTH])


class Events:
    def __init__(self, api: Api, component: str) -> None:
        self._api = api
        self._component = component
        self._waiting: Counter[_Occurrence] = Counter()
        self._sent: dict[_Occurrence, _Event] = {}
        self._added = asyncio.Event()

    def add(self, about: Resource, reason: str, message: str, *, warning: bool = False) -> None:
        """A repeat raises the count of the earlier event."""
        self._waiting[_occurrence(about, "Warning" if warning else "Normal", reason, message)] += 1
        if len(self._waiting) > BACKLOG:
            normal = (each for each in self._waiting if each.type == "Normal")
            del self._waiting[next(normal, next(iter(self._waiting)))]
        self._added.set()

    async def send(self, about: Resource, reason: str, message: str) -> None:
        """At once, for a caller that must know if it fails."""
        await self._send(_occurrence(about, "Normal", reason, message), 1)

    async def run(self, wait_for_turn: Callable[[], Awaitable[None]]) -> NoReturn:
        while True:
            await self._added.wait()
            if all(each.type == "Normal" for each in self._waiting):
                await wait_for_turn()
            self._added.clear()
            await self.flush()

    async def flush(self) -> None:
        complaint = ""
        while self._waiting:
            occurrence = next(iter(self._waiting))
            try:
                await self._send(occurrence, self._waiting.pop(occurrence))
            except ApiError as error:
                complaint = error.message
        if complaint:
            log.warning("events were dropped", error=complaint)

    async def _send(self, occurrence: _Occurrence, times: int) -> None:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        earlier = self._sent.pop(occurrence, None)
        event = await self._repeat(earlier, times, now) if earlier else None
        if event is None:
            subject, type_, reason, message = occurrence
            # The server takes events about cluster-scoped objects in `default`.
            meta = Meta(
                f"{subject.name[:230].rstrip('.-')}.{time.time_ns():x}", subject.namespace or "default"
            )
            source = {"component": self._component}
            event = await self._api.create(
                _Event(meta, subject, type_, reason, source, now, now, times, message)
            )
        self._sent[occurrence] = event
        if len(self._sent) > _REMEMBERED:
            del self._sent[next(iter(self._sent))]

    async def _repeat(self, event: _Event, times: int, now: str) -> _Event | None:
        patch = {"count": event.count + times, "lastTimestamp": now}
        try:
            return await self._api.patch(
                _Event, event.metadata.name, patch, namespace=event.metadata.namespace
            )
        except ApiError as error:
            if error.code == 404:  # Events expire.
                return None
            raise
