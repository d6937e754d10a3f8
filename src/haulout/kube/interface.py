"""What the rest of Haulout asks of an API server. The real client and the tests' in-memory one both fit."""

from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, Literal, Protocol, TypeVar


class Metadata(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def namespace(self) -> str: ...
    @property
    def uid(self) -> str: ...
    @property
    def resource_version(self) -> str: ...


class Resource(Protocol):
    """A msgspec struct that says where its kind is served. An empty `PLURAL` is discovered."""

    API_VERSION: ClassVar[str]
    KIND: ClassVar[str]
    PLURAL: ClassVar[str]
    NAMESPACED: ClassVar[bool]

    @property
    def metadata(self) -> Metadata: ...


R = TypeVar("R", bound=Resource)


class ApiError(Exception):
    """A request failed. With `code` 0 there was no reply, and a write may or may not have happened."""

    def __init__(
        self,
        code: int,
        message: str,
        *,
        reason: str = "",
        details: Mapping[str, Any] | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.reason = reason
        self.details = details or {}
        self.retry_after = retry_after

    @property
    def unavailable(self) -> bool:
        """The server gave no verdict, so a write may yet have happened."""
        return self.code == 0 or self.code >= 500


class NotInstalledError(ApiError):
    def __init__(self, api_version: str, kind: str) -> None:
        super().__init__(404, f"{kind} ({api_version}) is not installed in this cluster", reason="NotFound")
        self.api_version = api_version


@dataclass(frozen=True)
class Malformed:
    """An object that does not fit its model."""

    key: str
    resource_version: str
    problem: str


class MalformedError(ApiError):
    """The request succeeded, but its answer does not fit the model."""

    def __init__(self, kind: str, malformed: Malformed) -> None:
        super().__init__(422, f"{kind} {malformed.key} cannot be read: {malformed.problem}")
        self.malformed = malformed


def key_for(name: str, namespace: str = "") -> str:
    return f"{namespace}/{name}" if namespace else name


@dataclass(frozen=True)
class Listing(Generic[R]):
    items: list[R]
    resource_version: str
    malformed: list[Malformed] = field(default_factory=list)


@dataclass(frozen=True)
class Change(Generic[R]):
    type: Literal["ADDED", "MODIFIED", "DELETED", "BOOKMARK"]
    resource_version: str
    object: R | Malformed | None


class Api(Protocol):
    """Every call raises ApiError. Reads are consistent, and a 404 is the API server's own, never a gateway's.

    No call is retried, except that a command's client waits when a reply has `Retry-After`.
    """

    async def get(self, kind: type[R], name: str, namespace: str = "") -> R | None:
        """None when the object, or its kind, does not exist."""

    async def list(
        self, kind: type[R], *, namespace: str = "", labels: str = "", fields: str = ""
    ) -> Listing[R]:
        """Raises 404 when the kind is not installed."""

    def watch(
        self,
        kind: type[R],
        resource_version: str,
        *,
        seconds: int = 0,
        namespace: str = "",
        labels: str = "",
        fields: str = "",
    ) -> AsyncIterator[Change[R]]:
        """Ends when the server closes it. Raises 410 when `resource_version` is too old.

        With `seconds`, the server is to close it after about that long. It raises if that is overdue.
        """

    async def create(self, obj: R) -> R: ...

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
        """A JSON merge patch. With `metadata.resourceVersion` in it, a stale one raises 409.

        A `strategic` one merges lists by their keys. Only built-in kinds take it.
        """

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
        """The object while finalizers or a grace period hold it, None once it is gone."""

    async def evict(
        self,
        name: str,
        namespace: str,
        uid: str,
        grace_seconds: int | None = None,
        resource_version: str = "",
    ) -> None: ...
