"""Collects what holds a drain, pod by pod, into a few reasons that do not change while the facts do not."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import IntEnum
from functools import lru_cache
from typing import Any

from haulout.api.meta import Object
from haulout.plan.core.reasons import Reason, Why, bounded
from haulout.plan.core.snapshot import Input

CAUSES = 8
_WORDS = 300

READING = Why("ReadingWorkloads", "Haulout is reading {kind} objects", "Wait for the API server's answer")
UNREADABLE = Why("WorkloadsUnreadable", "{kind} objects cannot be read: {error}", "Restore access to them")
MORE = Why(
    "MoreDrainBlockers",
    "{pods}: These pods are held for {causes} other causes",
    "Those are shown once the earlier ones end",
)


class Rank(IntEnum):
    """The most important first."""

    NEEDS_PERSON = 0
    REFUSED = 1
    AWAITED = 2
    UNDER_WAY = 3
    LATER = 4


@dataclass(slots=True)
class Findings:
    groups: dict[tuple[Rank, Reason], list[str]] = field(default_factory=dict)
    wake: datetime | None = None
    loading: bool = False
    unreadable: bool = False

    def add(self, rank: Rank, cause: Reason, pod: str = "") -> None:
        """Pods with one cause share a reason, whose text gets them as `{pods}`."""
        pods = self.groups.setdefault((rank, cause), [])
        if pod:
            pods.append(pod)

    def copy(self) -> "Findings":
        groups = {cause: list(pods) for cause, pods in self.groups.items()}
        return Findings(groups, self.wake, self.loading, self.unreadable)

    def wake_at(self, time: datetime) -> None:
        if self.wake is None or time < self.wake:
            self.wake = time

    def require(self, kind: type[Object], found: Input[Any]) -> bool:
        """Whether the input is known. If not, that is a finding."""
        if found.error:
            self.unreadable = True
            self.add(Rank.NEEDS_PERSON, UNREADABLE(kind=kind.KIND, error=quoted(found.error)))
        elif found.loading:
            self.loading = True
            self.add(Rank.UNDER_WAY, READING(kind=kind.KIND))
        return found.known

    @property
    def blocked(self) -> bool:
        return any(rank <= Rank.REFUSED for rank, _ in self.groups)

    def reasons(self, down_to: Rank = Rank.LATER) -> tuple[Reason, ...]:
        wanted = [group for group in self.groups.items() if group[0][0] <= down_to]
        ordered = sorted(wanted, key=lambda group: (group[0][0], group[0][1].code, sorted(group[1])))
        shown = ordered if len(ordered) <= CAUSES else ordered[: CAUSES - 1]
        reasons = [
            cause._replace(facts=(*cause.facts, ("pods", frozenset(pods)))) for (_, cause), pods in shown
        ]
        if rest := ordered[len(shown) :]:
            reasons.append(MORE(pods=frozenset(pod for _, pods in rest for pod in pods), causes=len(rest)))
        return tuple(reasons)


@lru_cache(maxsize=256)
def quoted(words: str) -> str:
    """Someone else's words, on one line of bounded length."""
    return bounded(" ".join(words.split()), _WORDS)
