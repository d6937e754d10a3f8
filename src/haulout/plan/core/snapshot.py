"""Everything that a pass may know: API objects, and the timed answers to earlier actions."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any, Generic, NamedTuple, TypeVar, cast

from haulout.api import names
from haulout.api.meta import Object
from haulout.api.pool import Share
from haulout.plan.core.actions import Evict, ObjectKey
from haulout.plan.core.fetches import A, Answer, Fetch

T = TypeVar("T", bound=Object)


class Query(NamedTuple):
    kind: type[Object]
    namespace: str = ""
    fields: str = ""
    labels: str = ""


# A pass reads the same few inputs again and again, and looking one up is quicker than building it.
_query = lru_cache(1024)(Query)


@dataclass(frozen=True)
class Input(Generic[T]):
    """The answer to a query: known, absent or unknown. Unknown is never read as absent."""

    items: Mapping[str, T] = field(default_factory=dict)
    """By `Object.key`."""
    malformed: Mapping[str, str] = field(default_factory=dict)
    """Objects that exist but cannot be read, by key, with the problem."""
    installed: bool = True
    loading: bool = False
    """The first answer has not come yet."""
    error: str = ""
    """Why it cannot be read now. `items` is then the last that was known."""
    forbidden: bool = False
    """The error is a missing permission."""

    @property
    def known(self) -> bool:
        return not self.loading and not self.error

    def __iter__(self) -> Iterator[T]:
        return iter(self.items.values())

    def get(self, key: str) -> T | None:
        return self.items.get(key)


LOADING: Input[Any] = Input(loading=True)


@dataclass(frozen=True)
class EvictionAnswer:
    """The latest answer to an Evict. `code` is 0 for no reply, and None while it is in flight."""

    request: Evict
    at: datetime
    code: int | None = None
    message: str = ""
    details: Mapping[str, Any] = field(default_factory=dict)
    retry_after: float | None = None
    tries: int = 1


@dataclass(frozen=True)
class RefusedWrite:
    """A write that failed for another cause than a conflict. The object rests until `retry_at`."""

    message: str
    retry_at: datetime
    failures: int = 1
    """How many tries in a row have failed."""


@dataclass(frozen=True)
class Settings:
    namespace: str = names.DEFAULT_NAMESPACE
    nhc_settle_seconds: int = 300
    nhc_max_pause_seconds: int = 14400
    adopt_bootc_pools: bool = False
    max_unavailable: Share | None = None
    """The cap on slots across all pools. Unset, it follows from the pools."""
    node_lease_namespace: str = names.NODE_LEASE_NAMESPACE
    """Where the medik8s operators keep their node Leases."""
    prometheus_urls: tuple[str, ...] = ()
    """The only addresses that a HealthGate may query."""


@dataclass(frozen=True)
class Snapshot:
    inputs: Mapping[Query, Input[Any]]
    settings: Settings = Settings()
    answers: Mapping[Fetch[Any], Answer] = field(default_factory=dict)
    evictions: Mapping[str, Mapping[str, EvictionAnswer]] = field(default_factory=dict)
    """By `Evict.drain`, then by pod UID."""
    refused: Mapping[ObjectKey, RefusedWrite] = field(default_factory=dict)
    api_lost_at: datetime | None = None
    api_regained_at: datetime | None = None
    """When the controller last lost the API server, and when it got it back."""
    input_regained_at: datetime | None = None
    """When an input last became known again after more than a moment."""
    started_at: datetime | None = None
    """When this controller began to watch."""
    probes_gates: bool = False
    """Only the controller does. A command goes by each HealthGate's stored status."""
    clock_lag: timedelta = timedelta(0)
    """How far the time of day is ahead of the pass's `now`, which does not follow a step of the clocks."""
    unknown_since: Mapping[Query, datetime] = field(default_factory=dict)
    """For the inputs that have an error. It is never before the end of the latest outage."""
    vital: set[Query] = field(default_factory=set)
    """Filled by the planner: the inputs that decide whether a host may be disrupted."""
    asked: set[Query] = field(default_factory=set)
    """Filled by `read`. The caller watches exactly these, so a new input needs no change outside `plan/`."""
    needed_answers: set[Fetch[Any]] = field(default_factory=set)
    """Filled by `answer`. The caller forgets all others, so that no old answer is taken for a new one."""

    def answer(self, fetch: Fetch[A]) -> A | None:
        self.needed_answers.add(fetch)
        return cast("A | None", self.answers.get(fetch))

    def read(self, kind: type[T], namespace: str = "", *, fields: str = "", labels: str = "") -> Input[T]:
        query = _query(kind, namespace, fields, labels)
        self.asked.add(query)
        return self.inputs.get(query, LOADING)
