"""Inputs from outside Kubernetes.

A pass returns a Fetch as an action. The controller performs it in the background, and a later pass reads the
result with `Snapshot.answer`. A new kind of input is a subclass here and a fetcher in `runtime/fetches.py`.
"""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Generic, NamedTuple, TypeVar

from haulout.api.gate import Finding, Watched
from haulout.api.meta import Truth


@dataclass(frozen=True)
class Answer:
    at: datetime
    error: str = ""
    """Empty if the fetch succeeded."""
    failures: int = 0
    """How many fetches in a row have failed."""
    retry_after: float = 0


A = TypeVar("A", bound=Answer)


@dataclass(frozen=True)
class Fetch(Generic[A]):
    subject: str
    """What is asked for. It appears in logs."""


@dataclass(frozen=True)
class Resolution(Answer):
    digest: str = ""
    children: tuple[str, ...] = ()


@dataclass(frozen=True)
class LookUp(Fetch[Resolution]):
    """Asks a registry for the digest of the image `subject`."""

    pull_secret: str = ""


class Asked(NamedTuple):
    """What a pass knew when it probed a HealthGate. It comes back with the answer."""

    at: datetime
    inputs: str
    """A fingerprint of the objects that were to be judged."""
    away: frozenset[str]
    """The gate's hosts that were out of service."""
    moves: frozenset[str]
    """The IDs of their attempts, and one entry for each uncordon that was due."""
    passing: Truth | None = None
    """The result until then. If the answer is the same, the two times below still hold."""
    since: datetime | None = None
    counted_since: datetime | None = None


@dataclass(frozen=True, kw_only=True)
class Observation(Answer):
    finding: Finding
    asked: Asked


@dataclass(frozen=True, kw_only=True)
class Probe(Fetch[Observation]):
    """Checks the HealthGate `subject`. Probes that put the same question share one answer."""

    node: str
    """Empty unless the question names a node."""
    definition: str
    asked: Asked | None = field(default=None, compare=False)


@dataclass(frozen=True, kw_only=True)
class Evaluate(Probe):
    expression: str
    objects: tuple[Watched, ...] = field(default=(), compare=False)
    instead: Finding | None = field(default=None, compare=False)
    """The answer when there is nothing to judge, provided that the expression compiles."""


@dataclass(frozen=True, kw_only=True)
class AskPrometheus(Probe):
    url: str
    query: str
    data_query: str
    secret: str
