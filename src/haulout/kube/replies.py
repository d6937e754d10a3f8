"""What the API server sends around objects: pages, watch events, discovery and refusals."""

from typing import Any, Literal

import httpx2
import msgspec
from msgspec import Raw, Struct

from haulout.kube.interface import ApiError


class _Meta(Struct, rename="camel"):
    name: str = ""
    namespace: str = ""
    resource_version: str = ""
    next_page: str = msgspec.field(name="continue", default="")
    deletion_timestamp: str | None = None
    deletion_grace_period_seconds: int | None = None
    finalizers: tuple[str, ...] | None = None


class Head(Struct):
    metadata: _Meta = msgspec.field(default_factory=_Meta)


class Page(Struct):
    metadata: _Meta
    items: list[Raw] | None = None


class Event(Struct):
    type: Literal["ADDED", "MODIFIED", "DELETED", "BOOKMARK", "ERROR"]
    object: Raw


class Status(Struct):
    message: str
    kind: str = ""
    code: int = 500
    reason: str = ""
    details: dict[str, Any] | None = None


class Served(Struct):
    name: str
    kind: str
    namespaced: bool


class Discovery(Struct):
    resources: list[Served]


class _Version(Struct, rename="camel"):
    group_version: str


class _Group(Struct):
    versions: list[_Version] | None = None


class Groups(Struct):
    groups: list[_Group]


def status_of(response: httpx2.Response, body: bytes) -> Status:
    try:
        return msgspec.json.decode(body, type=Status)
    except ValueError:
        return Status(f"the server answered {response.status_code} {response.reason_phrase}".strip())


def refusal(response: httpx2.Response, status: Status) -> ApiError:
    wait = response.headers.get("Retry-After", "")
    return ApiError(
        response.status_code,
        status.message,
        reason=status.reason,
        details=status.details,
        retry_after=float(wait) if wait.isdecimal() else None,
    )
