"""What a pass returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from msgspec import Struct

from haulout.api.host import Cause
from haulout.api.pool import PoolStatus, RequestKind
from haulout.api.release import Goal
from haulout.plan.core.actions import Action, ObjectKey, Patch, Write, key_of
from haulout.plan.core.reasons import Reason


class HostReport(Struct):
    name: str
    state: str
    """A Step, or `UpToDate`, `Unknown`, `Outdated`, `Staging`, `Staged`, `Failed`, `Unhealthy`, `Leaving`
    or `AwaitingMaintenance`.
    """
    cause: Cause | None
    """What it is in a slot for, or needs one for."""
    goal: Goal | None
    """What it should run."""
    reasons: tuple[Reason, ...]
    """Everything that holds it, the most important first."""
    stuck: bool = False
    """It waits for a person."""
    maintenance_waits: tuple[Reason, ...] = ()
    """Those of its reasons that keep a request for maintenance from its slot."""
    requested: tuple[RequestKind, ...] = ()
    """What someone has asked of it, and could still cancel."""


@dataclass(frozen=True)
class PoolReport:
    status: PoolStatus
    hosts: Mapping[str, HostReport]
    reasons: tuple[Reason, ...]
    """What holds the pool as a whole."""
    budget: int
    slots: int
    unavailable: int


@dataclass
class Plan:
    actions: list[Action] = field(default_factory=list)
    """At most one write an object. They are independent, and may run in any order or not at all."""
    low_priority: set[ObjectKey] = field(default_factory=set)
    """The objects whose writes are bulk work."""
    wake: datetime | None = None
    """When to plan again even if nothing changes."""
    pools: dict[str, PoolReport] = field(default_factory=dict)
    """A pool is missing while its inputs load, and for the pass in which a decision is being stored."""
    outsiders: dict[str, HostReport] = field(default_factory=dict)
    """Hosts that have no pool, such as those that are managed only for their maintenance."""
    standstills: dict[str, bool] = field(default_factory=dict)
    """The pools that could not be planned at all, and whether each is stalled."""
    errors: dict[str, Exception] = field(default_factory=dict)
    """Bugs, by the pool or part that they stopped."""

    def can_wait(self, write: Write) -> bool:
        """Whether it is bulk work or a mere report, so that no host in a slot is waiting for it."""
        is_bulk = key_of(write.object) in self.low_priority
        if isinstance(write, Patch):
            return (is_bulk or write.lazy or write.strategic) and not write.needs_proof
        return is_bulk

    def wake_at(self, time: datetime | None) -> None:
        if time is not None and (self.wake is None or time < self.wake):
            self.wake = time
