"""One pass's snapshot and clock, and the actions that it has asked for so far."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta

from haulout.plan.core.actions import ObjectKey, Write, key_of, refusal_key
from haulout.plan.core.reasons import Category, Reason, Why
from haulout.plan.core.result import Plan
from haulout.plan.core.snapshot import Snapshot

# Bulk work, such as adopting a fleet, is spread over passes so that it never delays a reboot in progress.
LOW_PRIORITY_WRITES_PER_PASS = 200

# With the rests between them, this many tries take about a minute.
_TRIES_OF_A_WRITE = 7

WRITE_REFUSED = Why(
    "WriteRefused",
    "Haulout cannot write {kind} {key}: {message}",
    "Haulout keeps trying",
    category=Category.NODE_DEGRADED,
)
WRITE_STUCK = Why(
    "WriteRefused",
    WRITE_REFUSED.text,
    "Find the policy, webhook or missing permission that stops the write. Haulout keeps trying",
    stalls=True,
    category=Category.NODE_DEGRADED,
)


@dataclass
class Context:
    snapshot: Snapshot
    now: datetime
    plan: Plan = field(default_factory=Plan)

    _written: set[ObjectKey] = field(default_factory=set)
    _wanted: set[ObjectKey] = field(default_factory=set)
    _low_priority_writes: int = 0

    def reached(self, time: datetime, plus_seconds: float = 0) -> bool:
        """Whether that time has come. If not, the next pass is no later."""
        time += timedelta(seconds=plus_seconds)
        if time > self.now:
            self.plan.wake_at(time)
        return time <= self.now

    @property
    def time_of_day(self) -> datetime:
        """For timestamps that other programs write or read."""
        return self.now + self.snapshot.clock_lag

    def reached_by_day(self, time: datetime, plus_seconds: float = 0) -> bool:
        """Like `reached`, for such a timestamp."""
        return self.reached(time - self.snapshot.clock_lag, plus_seconds)

    def write(self, write: Write | None) -> None:
        """The first write of an object wins. A later pass asks again for whatever is still needed."""
        if write is None:
            return
        key = key_of(write.object)
        if key not in self._written and not self._rests(refusal_key(write)):
            self._written.add(key)
            self.plan.actions.append(write)

    def reserve_low_priority_write(self, key: ObjectKey) -> bool:
        """Whether this pass has room for another write that can wait."""
        if self._low_priority_writes >= LOW_PRIORITY_WRITES_PER_PASS:
            self.reached(self.now, 1)
            return False
        if self._rests(key):
            return False
        self._low_priority_writes += 1
        self.plan.low_priority.add(key)
        return True

    def refusal(self, key: ObjectKey) -> Reason | None:
        refused = self.snapshot.refused.get(key)
        return WRITE_REFUSED(kind=key.kind, key=key.key, message=refused.message) if refused else None

    def lasting_refusal(self, key: ObjectKey) -> Reason | None:
        """Set once so many tries have failed that the cause is not a passing one."""
        refused = self.snapshot.refused.get(key)
        if refused is None or refused.failures < _TRIES_OF_A_WRITE:
            return None
        return WRITE_STUCK(kind=key.kind, key=key.key, message=refused.message)

    def is_stuck_on(self, key: ObjectKey) -> bool:
        """Whether this pass still wants a write that keeps being refused."""
        return key in self._wanted and self.lasting_refusal(key) is not None

    def _rests(self, key: ObjectKey) -> bool:
        if (refused := self.snapshot.refused.get(key)) is None:
            return False
        self._wanted.add(key)
        return not self.reached(refused.retry_at)
