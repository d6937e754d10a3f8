"""Why Haulout waits, as data, and the one place that turns it into text."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import IntEnum, auto
from functools import lru_cache
from typing import NamedTuple

from haulout.api.text import listed

MESSAGE_LENGTH = 4000
_NAMES = 3
_CAUSES = 5
# Most passes give the reasons that the pass before gave.
_TEXTS_KEPT = 256


class Category(IntEnum):
    """How status treats a reason. Where several apply to one condition, the earliest here names it."""

    # These make the pool Degraded.
    INVALID_SPEC = auto()
    ROLLOUT_HALTED = auto()
    LOOK_UP_FAILED = auto()
    NODE_CONFLICT = auto()
    NODE_DEGRADED = auto()
    # These are shown in RepairHeld when they hold a repair.
    REPAIRS_PAUSED = auto()
    TOO_MANY_UNHEALTHY = auto()
    UPGRADE_RUNNING = auto()
    UPGRADE_UNKNOWN = auto()
    SETTLING = auto()
    INHIBITED = auto()
    # These mean that a rollout is in progress.
    MOVING = auto()
    QUEUED = auto()
    """Only another host of the same pool can end the wait."""
    # Any other wait.
    WAITING = auto()

    @property
    def holds_repairs(self) -> bool:
        return Category.REPAIRS_PAUSED <= self <= Category.INHIBITED


@dataclass(frozen=True, eq=False)
class Why:
    """A kind of reason. Its texts are templates over the facts, and may use `{until}`.

    They leave out the last full stop, because a fact at the end may bring its own.
    """

    code: str
    text: str
    way_out: str = ""
    """What would end the wait."""
    stalls: bool = False
    """Only a person can end it."""
    category: Category = Category.WAITING
    may_pass: bool = False
    """It may come from a read that failed for a moment, so it does not stall a pool at once."""

    def __call__(self, until: datetime | None = None, **facts: object) -> "Reason":
        return Reason(self, tuple(facts.items()), until)


class Reason(NamedTuple):
    why: Why
    facts: tuple[tuple[str, object], ...] = ()
    """Hashable, and never the present time: an unchanged wait has unchanged text."""
    until: datetime | None = None
    """When to look again."""

    @property
    def code(self) -> str:
        return self.why.code

    @property
    def stalls(self) -> bool:
        return self.why.stalls

    @property
    def category(self) -> Category:
        return self.why.category

    @property
    def text(self) -> str:
        return self._fill(self.why.text)

    @property
    def way_out(self) -> str:
        return self._fill(self.why.way_out)

    def __str__(self) -> str:
        return sentences(self.text, self.way_out)

    def _fill(self, template: str) -> str:
        return _filled(template, (*self.facts, ("until", self.until)))


class Reasons(NamedTuple):
    """Everything that one host waits for."""

    blockers: tuple[Reason, ...] = ()
    """What holds this host in particular. These are written to its status."""
    waits: tuple[Reason, ...] = ()
    """Routine waits, and those that it shares with its pool."""

    @property
    def all(self) -> tuple[Reason, ...]:
        return self.blockers + self.waits

    def plus(self, blockers: tuple[Reason, ...] = (), waits: tuple[Reason, ...] = ()) -> "Reasons":
        return Reasons(self.blockers + blockers, self.waits + waits) if blockers or waits else self


NO_REASONS = Reasons()


@lru_cache(_TEXTS_KEPT)
def _filled(template: str, facts: tuple[tuple[str, object], ...]) -> str:
    return sentences(template.format_map({name: _show(fact) for name, fact in facts}))


def _show(fact: object) -> object:
    if isinstance(fact, datetime):
        return timestamp(fact)
    return some(fact) if isinstance(fact, frozenset) else fact


def timestamp(time: datetime) -> str:
    """As Kubernetes writes one."""
    return time.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def some(names: Iterable[str]) -> str:
    """`a, b, c and 4 more`. A fact that is a frozenset is shown this way."""
    ordered = sorted(names)
    return listed(ordered[:_NAMES], len(ordered) - _NAMES)


def short(release: str) -> str:
    """A digest as people quote it. A version stays whole."""
    return release[: len("sha256:") + 12] if ":" in release else release


def bounded(text: str, length: int = MESSAGE_LENGTH) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def sentences(*parts: str) -> str:
    """One message, in which each part that is not empty ends as a sentence does."""
    ended = (part if part.endswith((".", '."', "!", "?", "…")) else f"{part}." for part in parts if part)
    return bounded(" ".join(ended))


def describe(reasons: Iterable[tuple[str, Reason]]) -> str:
    """One message from (subject, reason) pairs, in their order. Subjects with one reason share a clause."""
    groups: dict[Reason, list[str]] = {}
    for subject, reason in reasons:
        groups.setdefault(reason, []).extend([subject] if subject else [])
    clauses = [_clause(subjects, reason) for reason, subjects in list(groups.items())[:_CAUSES]]
    if len(groups) > _CAUSES:
        clauses.append(f"There are other reasons too ({len(groups) - _CAUSES} more)")
    return sentences(*clauses)


def describe_all(reasons: Iterable[Reason]) -> str:
    """One message from reasons that need no subject."""
    return describe(("", reason) for reason in reasons)


def _clause(subjects: list[str], reason: Reason) -> str:
    """A long quotation is cut short, so that the way out still shows."""
    room, way_out = MESSAGE_LENGTH // (_CAUSES + 1), reason.way_out
    text = f"{some(subjects)}: {reason.text}" if subjects else reason.text
    return bounded(sentences(bounded(text, max(room - len(way_out) - 1, room // 2)), way_out), room)
