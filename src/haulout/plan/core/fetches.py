"""Inputs from outside Kubernetes.

A pass returns a Fetch as an action. The controller performs it in the background, and a later pass reads the
result with `Snapshot.answer`. A new kind of input is a subclass here and a fetcher in `runtime/fetches.py`.
"""

from dataclasses import dataclass
from datetime import datetime
from typing import Generic, TypeVar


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
