"""The `Api` of a real API server."""

import asyncio
import copy
import random
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, nullcontext, suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar
from urllib.parse import unquote

import httpx2
import msgspec
from msgspec import Raw

from haulout.kube import config, paths, replies
from haulout.kube.connection import Connection
from haulout.kube.interface import (
    ApiError,
    Change,
    Listing,
    Malformed,
    MalformedError,
    NotInstalledError,
    R,
    key_for,
)

PAGE = 500
# Several copies of each request and reply are in memory at once, which matters for a kind marked LARGE.
_LARGE_PAGE = 10
_LARGE_CREATIONS_AT_ONCE = 4
MERGE_PATCH = "application/merge-patch+json"
_JSON = "application/json"
_READ_SECONDS = 35  # the server gives up on a write after 34
WATCH_SILENCE_SECONDS = 90  # a live watch gets a bookmark every minute
_WATCH_OVERDUE_SECONDS = 10
_RETRIES = 10  # as kubectl
_EVICTION = "pods/eviction"
T = TypeVar("T")


class Call(NamedTuple):
    verb: str
    resource: str
    """The plural, with `/subresource` if any. Empty for other paths."""
    code: int
    """0 for no reply."""


@asynccontextmanager
async def connect(
    kubeconfig: Path | None = None,
    context: str | None = None,
    *,
    program: str = "haulout",
    retry_seconds: float = 0,
) -> AsyncIterator["Client"]:
    """Raises KubeconfigError. The server is not contacted until the first request.

    The server notes writes under the name `program` in an object's managedFields.
    `retry_seconds` is how long one request may wait, in all, when replies have `Retry-After`.
    """
    chosen = config.load(kubeconfig, context)
    connection = Connection(chosen, program)
    try:
        await connection.authenticate()
        yield Client(connection, chosen, retry_seconds)
    finally:
        await connection.close()


class Client:
    def __init__(self, connection: Connection, chosen: config.Config, retry_seconds: float = 0) -> None:
        self.server = connection.server
        self.context = chosen.context
        self.namespace = chosen.namespace
        """The context's namespace, or the pod's own. It may be empty."""
        self.calls: Counter[Call] = Counter()
        self._connection = connection
        self._date = ""
        self._retry_seconds = retry_seconds
        self._served: dict[tuple[str, str], replies.Served] = {}
        self._fence: Callable[[], None] | None = None
        self._large_turns = asyncio.Semaphore(_LARGE_CREATIONS_AT_ONCE)

    @property
    def server_time(self) -> datetime | None:
        """When the server sent its latest reply, by its own clock."""
        with suppress(ValueError):
            return parsedate_to_datetime(self._date).replace(tzinfo=UTC)
        return None

    def fenced(self, fence: Callable[[], None]) -> Self:
        """A view of this client that calls `fence`, which may raise, as each write is about to leave."""
        view = copy.copy(self)
        view._fence = fence
        return view

    async def get(self, kind: type[R], name: str, namespace: str = "") -> R | None:
        try:
            path, plural = await self._locate(kind, namespace, name)
            return self._object(kind, await self._call("get", plural, "GET", path))
        except ApiError as error:
            if error.code == 404:
                return None
            raise

    async def list(
        self, kind: type[R], *, namespace: str = "", labels: str = "", fields: str = ""
    ) -> Listing[R]:
        path, plural = await self._locate(kind, namespace)
        items, malformed, next_page = [], [], ""
        limit = _LARGE_PAGE if _is_large(kind) else getattr(kind, "PAGE", PAGE)
        while True:
            query = {"labelSelector": labels, "fieldSelector": fields, "limit": limit, "continue": next_page}
            try:
                page = self._parse(
                    replies.Page, await self._call("list", plural, "GET", paths.with_query(path, query))
                )
            except ApiError as error:
                if error.code == 404:
                    raise NotInstalledError(kind.API_VERSION, kind.KIND) from None
                raise
            for raw in page.items or ():
                item = self._decode(kind, raw)
                if isinstance(item, Malformed):
                    malformed.append(item)
                else:
                    items.append(item)
            if not (next_page := page.metadata.next_page):
                return Listing(items, page.metadata.resource_version, malformed)

    async def watch(
        self,
        kind: type[R],
        resource_version: str,
        *,
        seconds: int = 0,
        namespace: str = "",
        labels: str = "",
        fields: str = "",
    ) -> AsyncIterator[Change[R]]:
        path, plural = await self._locate(kind, namespace)
        query = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": resource_version,
            "timeoutSeconds": random.randint(seconds - seconds // 4, seconds) or random.randint(300, 600),
            "labelSelector": labels,
            "fieldSelector": fields,
        }
        patience = seconds + _WATCH_OVERDUE_SECONDS if seconds else WATCH_SILENCE_SECONDS
        async with self._open(
            "watch", plural, "GET", paths.with_query(path, query), read_seconds=patience
        ) as response:
            rest = b""
            # A long watch may be dead or only quiet, and the next one finds out which.
            with nullcontext() if seconds else suppress(httpx2.ReadTimeout):
                async for chunk in response.aiter_bytes():
                    # Splitting text into lines would also split at U+0085 inside an object.
                    *lines, rest = (rest + chunk).split(b"\n")
                    for line in filter(None, lines):
                        yield self._change(kind, line)

    async def create(self, obj: R) -> R:
        kind = type(obj)
        path, plural = await self._locate(kind, obj.metadata.namespace)
        body = {"apiVersion": kind.API_VERSION, "kind": kind.KIND, **msgspec.to_builtins(obj)}
        async with self._large_turns if _is_large(kind) else nullcontext():
            return self._object(kind, await self._call("create", plural, "POST", path, body))

    async def patch(
        self,
        kind: type[R],
        name: str,
        patch: Mapping[str, Any],
        *,
        namespace: str = "",
        subresource: str = "",
        strategic: bool = False,
    ) -> R:
        path, plural = await self._locate(kind, namespace, name)
        if subresource:
            path, plural = f"{path}/{subresource}", f"{plural}/{subresource}"
        media_type = "application/strategic-merge-patch+json" if strategic else MERGE_PATCH
        return self._object(kind, await self._call("patch", plural, "PATCH", path, patch, media_type))

    async def delete(
        self,
        kind: type[R],
        name: str,
        *,
        namespace: str = "",
        uid: str = "",
        resource_version: str = "",
        grace_seconds: int | None = None,
    ) -> R | None:
        path, plural = await self._locate(kind, namespace, name)
        options = _delete_options(uid, resource_version, grace_seconds)
        reply = await self._call("delete", plural, "DELETE", path, options)
        # Some kinds answer with a Status once they are gone, and others with their last state.
        meta = self._parse(replies.Head, reply).metadata
        held = meta.deletion_timestamp and (meta.finalizers or meta.deletion_grace_period_seconds != 0)
        return self._object(kind, reply) if held else None

    async def evict(
        self,
        name: str,
        namespace: str,
        uid: str,
        grace_seconds: int | None = None,
        resource_version: str = "",
    ) -> None:
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": name, "namespace": namespace},
            "deleteOptions": _delete_options(uid, resource_version, grace_seconds),
        }
        path = paths.resource("v1", "pods", namespace, name) + "/eviction"
        await self._call("create", _EVICTION, "POST", path, eviction)

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        params: Mapping[str, object] | None = None,
        content_type: str = _JSON,
    ) -> Any:
        """JSON to and from any path, such as `/version` or a TokenRequest."""
        reply = await self._call(
            method.lower(), "", method, paths.with_query(path, params or {}), body, content_type
        )
        return self._parse(object, reply)

    async def create_manifest(self, manifest: Mapping[str, Any], *, dry_run: bool = False) -> Any:
        """Creates an object of any kind, access reviews included. A field that it lacks is an error."""
        served = await self._discover(manifest["apiVersion"], manifest["kind"])
        namespace = manifest.get("metadata", {}).get("namespace", "default") if served.namespaced else ""
        params = {"fieldValidation": "Strict", "dryRun": "All" if dry_run else ""}
        path = paths.resource(manifest["apiVersion"], served.name, namespace)
        return await self.request("POST", path, manifest, params=params)

    async def serves(self, kind: type[R]) -> bool:
        """Whether the kind is installed. Unlike a list, this needs no permission."""
        self._served.pop((kind.API_VERSION, kind.KIND), None)
        try:
            await self._discover(kind.API_VERSION, kind.KIND)
        except ApiError as error:
            if error.code == 404:
                return False
            raise
        return True

    async def _locate(self, kind: type[R], namespace: str, name: str | None = None) -> tuple[str, str]:
        plural = kind.PLURAL or (await self._discover(kind.API_VERSION, kind.KIND)).name
        return paths.resource(kind.API_VERSION, plural, namespace if kind.NAMESPACED else "", name), plural

    async def _discover(self, api_version: str, kind: str) -> replies.Served:
        if (api_version, kind) not in self._served:
            try:
                reply = await self._call("get", "", "GET", paths.group_version(api_version))
            except ApiError as error:
                raise NotInstalledError(api_version, kind) if error.code == 404 else error from None
            for served in self._parse(replies.Discovery, reply).resources:
                if "/" not in served.name:
                    self._served[api_version, served.kind] = served
        if found := self._served.get((api_version, kind)):
            return found
        raise NotInstalledError(api_version, kind)

    async def _call(
        self,
        verb: str,
        resource: str,
        method: str,
        target: str,
        body: object = None,
        content_type: str = _JSON,
    ) -> bytes:
        # The drain has its own timers for evictions, and shows why each was refused.
        retries = _RETRIES if self._retry_seconds and resource != _EVICTION else 0
        seconds_left = self._retry_seconds
        while True:
            try:
                async with self._open(verb, resource, method, target, body, content_type) as response:
                    # Not `aread`: a response is part of a cycle, and would keep its body until a collection.
                    return b"".join([chunk async for chunk in response.aiter_bytes()])
            except ApiError as error:
                wait = error.retry_after
                # After any other server error, a write may have happened.
                repeatable = error.code in (429, 503) or (error.code >= 500 and method == "GET")
                if not retries or not repeatable or wait is None or wait > seconds_left:
                    raise
            retries, seconds_left = retries - 1, seconds_left - wait
            await asyncio.sleep(wait)

    @asynccontextmanager
    async def _open(
        self,
        verb: str,
        resource: str,
        method: str,
        target: str,
        body: object = None,
        content_type: str = _JSON,
        read_seconds: float | None = None,
    ) -> AsyncIterator[httpx2.Response]:
        exchange = self._connection.exchange(
            method,
            target,
            None if body is None else msgspec.json.encode(body),
            content_type=content_type,
            read_seconds=read_seconds or _READ_SECONDS,
            is_watch=verb == "watch",
            fence=None if method == "GET" else self._fence,
        )
        response = None
        try:
            with self._network():
                async with exchange as response:
                    self.calls[Call(verb, resource, response.status_code)] += 1
                    self._date = response.headers.get("Date", "")
                    if response.is_success:
                        yield response
                        return
                    status = replies.status_of(response, await response.aread())
        except ApiError:
            if response is None:
                self.calls[Call(verb, resource, 0)] += 1
            raise
        if response.status_code == 404:
            await self._confirm_not_found(method, target.partition("?")[0], status)
        raise replies.refusal(response, status)

    async def _confirm_not_found(self, method: str, path: str, status: replies.Status) -> None:
        """Raises 502 unless the 404 is the API server's own, because callers take a 404 as proof of absence.

        A gateway that has lost its route answers 404 too. The body cannot always tell the two apart: for a
        kind that is not installed, the API server itself sends a bare "404 page not found".
        """
        if not (parts := paths.RESOURCE.fullmatch(path)):
            return
        is_status = status.kind == "Status"
        if (
            is_status
            and (status.details or {}).get("name") in unquote(path[parts.end("root") :]).split("/")[2:]
        ):
            return
        try:
            if not await self._is_served(parts["root"], parts["group"], parts["plural"]):
                return
        except ApiError as error:
            doubt = "its discovery failed too" + ("" if error.code == 502 else f" ({error.message})")
        else:
            if is_status and method != "GET":  # An admission webhook may refuse a write with any code.
                return
            doubt = "its discovery lists that resource"
        raise ApiError(502, f"{self.server} answered 404 for {path}, but {doubt}; is a gateway in the way?")

    async def _is_served(self, root: str, group_version: str | None, plural: str | None) -> bool:
        """False only if a successful reply leaves the resource out."""
        if group_version:
            groups = self._parse(replies.Groups, await self._call("get", "", "GET", "/apis")).groups
            if not any(
                each.group_version == group_version for group in groups for each in group.versions or ()
            ):
                return False
        if plural is None:
            return True
        resources = self._parse(replies.Discovery, await self._call("get", "", "GET", root)).resources
        return any(served.name == plural for served in resources)

    @contextmanager
    def _network(self) -> Iterator[None]:
        try:
            yield
        except httpx2.TimeoutException as error:
            raise ApiError(0, f"the API server at {self.server} did not answer in time") from error
        except (httpx2.RequestError, OSError) as error:
            cause = str(error) or "the connection was lost"
            raise ApiError(0, f"cannot reach the API server at {self.server}: {cause}") from error
        except config.KubeconfigError as error:
            raise ApiError(401, str(error)) from error

    def _parse(self, model: type[T], data: bytes | Raw) -> T:
        try:
            return _decoder(model).decode(data)  # type: ignore[arg-type,no-any-return]
        except ValueError as error:
            raise ApiError(
                0, f"{self.server} does not answer like a Kubernetes API server: {error}"
            ) from None

    def _decode(self, kind: type[R], data: bytes | Raw) -> R | Malformed:
        try:
            return _decoder(kind).decode(data)  # type: ignore[no-any-return]
        except ValueError as error:
            meta = self._parse(replies.Head, data).metadata
            return Malformed(key_for(meta.name, meta.namespace), meta.resource_version, str(error))

    def _object(self, kind: type[R], data: bytes) -> R:
        obj = self._decode(kind, data)
        if isinstance(obj, Malformed):
            raise MalformedError(kind.KIND, obj)
        return obj

    def _change(self, kind: type[R], line: bytes) -> Change[R]:
        event = self._parse(replies.Event, line)
        if event.type == "ERROR":
            status = self._parse(replies.Status, event.object)
            raise ApiError(status.code, status.message, reason=status.reason, details=status.details)
        if event.type == "BOOKMARK":
            return Change("BOOKMARK", self._parse(replies.Head, event.object).metadata.resource_version, None)
        obj = self._decode(kind, event.object)
        version = obj.resource_version if isinstance(obj, Malformed) else obj.metadata.resource_version
        return Change(event.type, version, obj)


@cache
def _decoder(model: type) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(model)


def _is_large(kind: type) -> bool:
    return bool(getattr(kind, "LARGE", False))


def _delete_options(uid: str, resource_version: str, grace_seconds: int | None) -> dict[str, Any]:
    preconditions = {"uid": uid or None, "resourceVersion": resource_version or None}
    return {"preconditions": preconditions, "gracePeriodSeconds": grace_seconds}
