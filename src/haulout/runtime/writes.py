"""Performs a pass's writes, so that the next pass sees them or knows that it cannot."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

import msgspec

from haulout.api.external.core import Node
from haulout.api.external.workloads import Pod
from haulout.api.meta import Object
from haulout.kube.backoff import backoff
from haulout.kube.contact import Contact
from haulout.kube.interface import Api, ApiError, MalformedError, key_for
from haulout.plan.core.actions import (
    Create,
    Delete,
    ObjectKey,
    Patch,
    StillDrained,
    Write,
    key_of,
    refusal_key,
)
from haulout.plan.core.reasons import bounded
from haulout.plan.core.snapshot import Query, RefusedWrite
from haulout.runtime.cache import Cache
from haulout.runtime.echoes import Echoes

LAZY_INTERVAL = timedelta(seconds=1)
_LONGEST_REST_SECONDS = 60
_LONGEST_REREAD_SECONDS = 5
# A refusal outlives its rest a little, so that status stands still while the write is tried again.
_REFUSAL_LINGER = timedelta(seconds=30)
_MESSAGE_LENGTH = 600
_NO_EFFECT = "Is the CRD up to date, or does a webhook undo the change?"


def pods_on(node: str) -> Query:
    return Query(Pod, fields=f"spec.nodeName={node}")


async def send(api: Api, write: Write) -> Object | None:
    """Writes on condition that the object is unchanged. Returns it as stored, or None once it is gone."""
    obj, meta = write.object, write.object.metadata
    if isinstance(write, Create):
        return await api.create(obj)
    if isinstance(write, Delete):
        return await api.delete(
            type(obj),
            obj.name,
            namespace=meta.namespace,
            uid=meta.uid,
            resource_version=meta.resource_version,
        )
    condition = {**write.patch.get("metadata", {}), "resourceVersion": meta.resource_version}
    patch = {**write.patch, "metadata": condition}
    after = await api.patch(
        type(obj),
        obj.name,
        patch,
        namespace=meta.namespace,
        subresource=write.subresource,
        strategic=write.strategic,
    )
    # If that removed the last finalizer, the server answers with the object that it has just deleted.
    return None if after.deleting and meta.finalizers and not after.metadata.finalizers else after


def _has_taken_effect(write: Patch, after: Object) -> bool:
    again = write.applied_to(msgspec.to_builtins(after))
    return msgspec.convert(again, type(after)) == after


@dataclass(frozen=True)
class Doubt:
    """The cached object may be out of date, and reading it again failed."""

    object: Object
    error: str
    failures: int
    retry_at: datetime


class Writes:
    def __init__(self, api: Api, cache: Cache, clock: Callable[[], datetime], contact: Contact) -> None:
        self._api = api
        self._cache = cache
        self._clock = clock
        self._contact = contact
        self._failures: dict[ObjectKey, int] = {}
        self._surprised: dict[ObjectKey, datetime] = {}
        self._busy_until: dict[ObjectKey, datetime] = {}
        self._put_off: set[datetime] = set()
        self.echoes = Echoes(cache, clock)
        self.refused: dict[ObjectKey, RefusedWrite] = {}
        self.doubts: dict[ObjectKey, Doubt] = {}

    def admit(self, write: Write) -> bool:
        """Not while its object rests or is in doubt, nor a lazy patch right after another write."""
        key, now = key_of(write.object), self._clock()
        refusal = self.refused.get(refusal_key(write))
        if key in self.doubts or (refusal and now < refusal.retry_at):
            return False
        if isinstance(write, Patch) and write.lazy and now < self._busy_until.get(key, now):
            self._put_off.add(self._busy_until[key])
            return False
        return True

    def retry_times(self) -> Iterator[datetime]:
        yield from self._put_off
        for waiting in (self.refused, self.doubts):
            yield from (each.retry_at for each in waiting.values())

    async def perform(self, write: Write) -> bool:
        """Whether it is known to have succeeded."""
        key = key_of(write.object)
        try:
            if isinstance(write, Patch) and write.only_if and not await self._holds(write.only_if):
                # One failure means a stale cache, which is now refreshed. After a second in a row, back off.
                if key in self._surprised:
                    self._refuse(key, f"Node {write.only_if.node} is not cordoned and empty")
                self._surprised[key] = self._clock()
                return False
            await self._send(write)
        except ApiError as error:
            uncertain = error.unavailable or error.code in (404, 409) or isinstance(error, MalformedError)
            # Unless the next pass sees something new, it asks for the same write at once.
            if not (uncertain and await self._reread(write.object)) and key not in self.doubts:
                self._refuse(refusal_key(write), error.message, error.retry_after)
            return False
        self._contact.reached()
        self._forget(refusal_key(write))
        self._busy_until[key] = self._clock() + LAZY_INTERVAL
        return True

    async def reread_doubts(self) -> bool:
        due = [doubt for doubt in self.doubts.values() if doubt.retry_at <= self._clock()]
        for doubt in due:
            await self._reread(doubt.object)
        return bool(due)

    def forget_old(self) -> None:
        now = self._clock()
        self._put_off.clear()
        self._busy_until = {key: at for key, at in self._busy_until.items() if at > now}
        long_ago = now - _REFUSAL_LINGER
        for key in [key for key, refusal in self.refused.items() if refusal.retry_at < long_ago]:
            self._forget(key)
        self._surprised = {key: at for key, at in self._surprised.items() if at > long_ago}

    async def _send(self, write: Write) -> None:
        sending = self.echoes.sending(type(write.object))
        obj, meta, after = write.object, write.object.metadata, await send(self._api, write)
        if after is None:
            self._cache.remove(obj)
            return
        unchanged = after.metadata.resource_version == meta.resource_version
        if not unchanged:
            self._cache.put(after)
            self.echoes.stored(sending, after)
        # The next pass would ask for it again, at once and for ever.
        if unchanged or (isinstance(write, Patch) and not _has_taken_effect(write, after)):
            stored = "nothing" if unchanged else "only part"
            raise ApiError(422, f"the API server stored {stored} of the change. {_NO_EFFECT}")

    async def _holds(self, drained: StillDrained) -> bool:
        # The cordon first: once that is confirmed, the scheduler adds no pod behind the list's back.
        node = await self._refresh(Node, drained.node)
        if not isinstance(node, Node) or node.metadata.uid != drained.node_uid or not node.spec.unschedulable:
            return False
        query = pods_on(drained.node)
        pods = await self._api.list(Pod, fields=query.fields)
        if store := self._cache.stores.get(query):
            store.replace(pods)
        return not pods.malformed and all(pod.metadata.uid in drained.pod_uids for pod in pods.items)

    async def _reread(self, obj: Object) -> bool:
        """Whether the next pass will see another state of the object than `obj`."""
        key = key_of(obj)
        try:
            fresh = await self._refresh(type(obj), obj.name, obj.metadata.namespace)
            moved = (fresh.metadata.resource_version if fresh else "") != obj.metadata.resource_version
            # A Create can collide with an object that no query shows.
            news = moved and (fresh is None or self._cache.find(type(obj), obj.key) is not None)
        except MalformedError as error:
            self._cache.put_malformed(obj, error.malformed)
            news = False
        except ApiError as error:
            failures = self.doubts[key].failures + 1 if key in self.doubts else 1
            retry_at = self._clock() + timedelta(seconds=backoff(failures, 0.25, _LONGEST_REREAD_SECONDS))
            self.doubts[key] = Doubt(obj, error.message, failures, retry_at)
            if error.unavailable:
                self._contact.lost()
            return False
        self._contact.reached()
        self.doubts.pop(key, None)
        return news

    async def _refresh(self, kind: type[Object], name: str, namespace: str = "") -> Object | None:
        # Looked up before the read: an object that the watch brings meanwhile may be a new one.
        cached = self._cache.find(kind, key_for(name, namespace))
        fresh = await self._api.get(kind, name, namespace)
        if fresh:
            self._cache.put(fresh)
        elif cached:
            self._cache.remove(cached)
        return fresh

    def _refuse(self, key: ObjectKey, message: str, retry_after: float | None = None) -> None:
        failures = self._failures[key] = self._failures.get(key, 0) + 1
        rest = max(backoff(failures, 1, _LONGEST_REST_SECONDS), min(retry_after or 0, _LONGEST_REST_SECONDS))
        self.refused[key] = RefusedWrite(
            bounded(message, _MESSAGE_LENGTH), self._clock() + timedelta(seconds=rest), failures
        )

    def _forget(self, key: ObjectKey) -> None:
        for table in (self.refused, self._failures, self._surprised):
            table.pop(key, None)
