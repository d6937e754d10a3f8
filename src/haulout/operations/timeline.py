"""One rollout's disruptions, gathered from its hosts' histories, and where its time went."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from functools import cached_property
from statistics import median
from typing import NamedTuple

from haulout.api.history import GIVEN_BACK, HostWithHistory
from haulout.api.host import Cause, Step
from haulout.operations.disruptions import HostDisruption, disruptions_of

_SLOW_FACTOR = 2
_SLOW_MARGIN_SECONDS = 10


class Phase(StrEnum):
    DRAIN = "drain"
    REBOOT = "reboot"
    SOAK = "soak"
    OTHER = "other"


_PHASES = {
    Step.DRAINING: Phase.DRAIN,
    Step.GRANTED: Phase.REBOOT,
    Step.REBOOTING: Phase.REBOOT,
    Step.SOAKING: Phase.SOAK,
}


class Stretch(NamedTuple):
    phase: Phase
    start: float
    end: float
    """Both in seconds from the rollout's first slot."""


@dataclass(frozen=True)
class Lane:
    """One host."""

    node: str
    disruptions: tuple[HostDisruption, ...]
    """Those of the rollout, and any others that took a slot meanwhile."""
    stretches: tuple[Stretch, ...]

    @cached_property
    def seconds(self) -> dict[Phase, float]:
        return {
            phase: sum(each.end - each.start for each in self.stretches if each.phase is phase)
            for phase in Phase
        }

    @property
    def total_seconds(self) -> float:
        return sum(self.seconds.values())


class PhaseSummary(NamedTuple):
    phase: Phase
    median_seconds: float
    share: float
    """Of all the time for which hosts held slots."""
    slowest: Lane

    def is_slow(self, seconds: float) -> bool:
        usual = self.median_seconds
        return self.phase is not Phase.OTHER and seconds >= max(
            _SLOW_FACTOR * usual, usual + _SLOW_MARGIN_SECONDS
        )


@dataclass(frozen=True)
class Timeline:
    revision: str
    """Empty for a requested reboot of the pool, and for package updates."""
    start: datetime
    seconds: float
    lanes: tuple[Lane, ...]
    """In the order of their first slots."""
    of_packages: bool = False

    @property
    def under_way(self) -> bool:
        return any(not each.entry.result for lane in self.lanes for each in lane.disruptions)

    @cached_property
    def phases(self) -> dict[Phase, PhaseSummary]:
        """Those on which any time was spent."""
        total = sum(lane.total_seconds for lane in self.lanes)
        found = {}
        for phase in Phase:
            if times := [lane.seconds[phase] for lane in self.lanes if lane.seconds[phase]]:
                slowest = next(lane for lane in self.lanes if lane.seconds[phase] == max(times))
                found[phase] = PhaseSummary(phase, median(times), sum(times) / total, slowest)
        return found


def timeline(hosts: Iterable[HostWithHistory], now: datetime, revision: str = "") -> Timeline | None:
    """Of the latest rollout, or of the latest of that revision. None if no host remembers one."""
    everything = [each for host in hosts for each in disruptions_of(host, now)]
    if not (own := _latest_rollout(everything, revision)):
        return None
    included = {(each.node, each.entry.number) for each in own}
    start, end = min(each.entry.started_at for each in own), max(each.end for each in own)
    seconds = max(0.0, (end - start).total_seconds())

    def offset(time: datetime) -> float:
        return min(max(0.0, (time - start).total_seconds()), seconds)

    def stretches(each: HostDisruption) -> Iterable[Stretch]:
        phases = _PHASES if (each.node, each.entry.number) in included else {}
        for span in each.spans:
            began = offset(span.start)
            yield Stretch(phases.get(span.step, Phase.OTHER), began, max(began, offset(span.end)))

    by_node = defaultdict(list)
    for each in everything:
        if (each.node, each.entry.number) in included or (each.entry.started_at < end and each.end > start):
            by_node[each.node].append(each)
    lanes = [
        Lane(node, tuple(its), tuple(stretch for each in its for stretch in stretches(each)))
        for node, its in by_node.items()
    ]
    lanes.sort(key=lambda lane: (lane.stretches[0].start, lane.node))
    revisions = Counter(each.entry.revision for each in own if each.entry.cause is Cause.UPDATE)
    named = revision or max(revisions, key=revisions.__getitem__, default=own[0].entry.revision)
    return Timeline(named, start, seconds, tuple(lanes), of_packages=not own[0].entry.rollout)


def _latest_rollout(everything: list[HostDisruption], revision: str) -> list[HostDisruption]:
    wanted = (
        each.entry.rollout
        for each in everything
        if not revision or (each.entry.cause is Cause.UPDATE and each.entry.revision == revision)
    )
    rollout = max(wanted, default=0)
    numbered = [each for each in everything if rollout and each.entry.rollout == rollout]
    candidates = (numbered, [] if revision else _latest_package_updates(everything))
    return max(filter(None, candidates), key=lambda own: max(each.end for each in own), default=[])


def _latest_package_updates(everything: list[HostDisruption]) -> list[HostDisruption]:
    """Hosts ask one by one, so a round reaches back to where a host that is in it was last updated."""
    asked = (
        each for each in everything if each.entry.cause is Cause.PACKAGE_UPDATE and not each.entry.rollout
    )
    found: list[HostDisruption] = []
    seen: set[str] = set()
    rebooted: set[str] = set()
    for each in sorted(asked, key=lambda each: each.entry.started_at, reverse=True):
        if each.entry.result != GIVEN_BACK:
            # A reboot that went wrong stays in the round until the host has had another.
            if each.node in (rebooted if each.entry.went_wrong else seen):
                break
            rebooted.add(each.node)
        found.append(each)
        seen.add(each.node)
    return found
