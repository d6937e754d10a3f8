"""One pass's snapshot and clock, and the actions that it has asked for so far."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta

from haulout.plan.core.actions import ObjectKey, Write, key_of
from haulout.plan.core.reasons import Category, Reason, Why
from haulout.plan.core.result import Plan
from haulout.plan.core.snapshot import Snapshot

# Bulk work, such as adopting a fleet, is spread over passes so that it never delays a reboot in progress.
LOW_PRIORITY_WRITES_PER_PASS = 200

WRITE_REFUSED = Why(
    "WriteRefused",
    "Haulout cannot write {kind} {key}: {message}",
    "Haulout keeps trying",
    category=Category.NODE_DEGRADED,
)


@dataclass
class Context:
    snapshot: Snapshot
    now: datetime
    plan: Plan = field(default_factory=Plan)

    _written: set[ObjectKey] = field(default_factory=set)
    _low_priority_writes: int = 0

    def reached(self, time: datetime, plus_seconds: float = 0) -> bool:
        """Whether that time has come. If not, the next pass is no later."""
        time += timedelta(seconds=plus_seconds)
        if time > self.now:
            self.plan.wake_at(time)
        return time <= self.now

    def write(self, write: Write | None) -> None:
        """The first write of an object wins. A later pass asks again for whatever is still needed."""
        if write is None:
            return
        key = key_of(write.object)
        refused = self.snapshot.refused.get(key)
        if key not in self._written and (refused is None or self.reached(refused.retry_at)):
            self._written.add(key)
            self.plan.actions.append(write)

    def reserve_low_priority_write(self, key: ObjectKey) -> bool:
        """Whether this pass has room for another write that can wait."""
        if self._low_priority_writes >= LOW_PRIORITY_WRITES_PER_PASS:
            self.reached(self.now, 1)
            return False
        refused = self.snapshot.refused.get(key)
        if refused is not None and not self.reached(refused.retry_at):
            return False
        self._low_priority_writes += 1
        return True

    def refusal(self, key: ObjectKey) -> Reason | None:
        refused = self.snapshot.refused.get(key)
        return WRITE_REFUSED(kind=key.kind, key=key.key, message=refused.message) if refused else None
