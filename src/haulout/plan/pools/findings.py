"""Collects what the decisions about one pool find. It never leaves this package."""

from dataclasses import dataclass, field

from haulout.api.pool import HostPool, PendingChange, Upcoming
from haulout.plan.core.actions import Event, ObjectKey
from haulout.plan.core.reasons import Reason
from haulout.plan.model.pool import PoolDecision


@dataclass
class Findings:
    """PoolDecision describes the fields."""

    pool: HostPool
    blockers: list[Reason] = field(default_factory=list)
    faults: list[Reason] = field(default_factory=list)
    newer_release: list[Reason] = field(default_factory=list)
    remarks: list[Reason] = field(default_factory=list)
    pending_changes: tuple[PendingChange, ...] = ()
    pending_caveat: Reason | None = None
    upcoming: Upcoming | None = None
    awaits_image: bool = False
    first_fetch_running: bool = False
    awaited_write: ObjectKey | None = None
    standstill: Reason | None = None
    events: list[Event] = field(default_factory=list)

    def record_event(self, reason: str, message: str, *, warning: bool = False) -> None:
        self.events.append(Event(self.pool, reason, message, warning))

    def freeze(self) -> PoolDecision:
        return PoolDecision(
            blockers=tuple(self.blockers),
            faults=tuple(self.faults),
            newer_release=tuple(self.newer_release),
            remarks=tuple(self.remarks),
            pending_changes=self.pending_changes,
            pending_caveat=self.pending_caveat,
            upcoming=self.upcoming,
            awaits_image=self.awaits_image,
            awaited_write=self.awaited_write,
            standstill=self.standstill,
            events=tuple(self.events),
        )
