"""What a host's history says, and who has asked a pool for what."""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

import msgspec

from haulout.api.history import Disruption, HostWithHistory, history_key
from haulout.api.host import Step
from haulout.api.requester import Requester
from haulout.api.state import StateSpec
from haulout.plan.hosts.history import so_far


class Span(NamedTuple):
    step: Step
    start: datetime
    end: datetime

    @property
    def seconds(self) -> float:
        return max(0.0, (self.end - self.start).total_seconds())


@dataclass(frozen=True)
class HostDisruption:
    node: str
    entry: Disruption
    spans: tuple[Span, ...]
    """The last step of one that is under way ends now."""
    returned_at: datetime | None
    """When the host was next in service, also if that took a later disruption. None while it is out."""
    out_seconds: float

    @property
    def end(self) -> datetime:
        return self.spans[-1].end


def _decoded(text: str) -> Disruption | None:
    try:
        return msgspec.json.decode(text, type=Disruption)
    except ValueError:
        return None


def has_unreadable(host: HostWithHistory) -> bool:
    """Entries that a newer version wrote, or that someone has edited."""
    return any(_decoded(text) is None for text in host.history.disruptions.values())


def disruptions_of(host: HostWithHistory, now: datetime) -> list[HostDisruption]:
    """Oldest first, with the one that is under way."""
    spec, history = host.spec, host.history
    entries = sorted(filter(None, map(_decoded, history.disruptions.values())), key=lambda each: each.number)
    if spec.attempt:
        entries.append(so_far(spec.attempt, spec.disruptions + 1, held=spec.hold is not None))
    found, returned_at = [], None
    for entry in reversed(entries):
        recovered = history.recoveries.get(history_key(entry.number)) if entry.result else None
        returned_at = entry.returned_at or recovered or returned_at
        ends = [*(each.at for each in entry.steps[1:]), entry.ended_at or now]
        spans = tuple(Span(each.step, each.at, end) for each, end in zip(entry.steps, ends, strict=True))
        out = max(0.0, ((returned_at or now) - entry.started_at).total_seconds())
        found.append(HostDisruption(host.name, entry, spans, returned_at, out))
    return found[::-1]


class Act(NamedTuple):
    """Something that was done to a pool."""

    at: datetime
    action: str
    subject: str
    requester: Requester
    refusal: str = ""


# An undo is listed as the request that it was. The other causes have nobody behind them.
_ACTIONS = {"Created": "create", "OwnerChange": "edit", "Revert": "edit", "Approved": "approve"}


def acts_on(state: StateSpec) -> list[Act]:
    """The edits, approvals, requests and pauses that the pool remembers, oldest first."""
    ordered = [
        ((each.order, 0), Act(each.at, _ACTIONS[each.cause], each.revision, each.requester))
        for each in state.history
        if each.cause in _ACTIONS
    ]
    ordered += [
        ((each.order, 0), Act(each.at, each.kind, each.subject, each.requester, each.refusal))
        for each in state.requests
    ]
    ordered += [
        ((each.serial, 1), Act(each.at, "pause" if each.paused else "resume", "", each.requester))
        for each in state.pauses
    ]
    # A target that is only renamed keeps its serial. All of these times are from the controller's clock.
    return [act for _, act in sorted(ordered, key=lambda pair: (pair[1].at, pair[0]))]
