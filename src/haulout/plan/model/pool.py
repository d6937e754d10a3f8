"""What the stages of one pass hand to each other. None of it outlives the pass."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from msgspec.structs import replace

from haulout.api.external.core import Lease
from haulout.api.host import Cause, Goal, HostSpec, ManagedHost
from haulout.api.pool import HostPool, PendingChange, PoolSpec, hosts_in
from haulout.api.state import HostPoolState, HostRevision, StateSpec
from haulout.plan.core.actions import Note, ObjectKey, StillDrained, Write, key_of
from haulout.plan.core.reasons import Reason, Why
from haulout.plan.core.result import Plan
from haulout.plan.core.snapshot import Input, Snapshot
from haulout.plan.model.member import Member
from haulout.plan.model.quarantine import Ban
from haulout.plan.model.upgrades import Upgrade

# Bulk work, such as adopting a fleet, is spread over passes so that it never delays a reboot in progress.
CHORES_PER_PASS = 200

WRITE_REFUSED = Why("WriteRefused", "Haulout cannot write {kind} {key}: {message}", "it keeps trying")


class Want(NamedTuple):
    cause: Cause
    goal: Goal | None = None


@dataclass(slots=True)
class Case:
    """One host on its way through the stages."""

    member: Member
    host: ManagedHost
    """As stored. While it is joining, as it will be created."""
    spec: HostSpec
    """As it will be stored."""
    leaving: bool = False

    symptom: str = ""
    change: Want | None = None
    """The update or rollback that it needs."""
    wants: tuple[Want, ...] = ()
    may_stage: bool = False
    cleared: Want | None = None
    """The first want that no gate holds."""
    gets_slot: bool = False
    loses_slot: bool = False
    hopeful: bool = False
    """Its recovery or its repair is on the way, whatever else holds it."""
    changing: bool = False
    """This pass has a write for it, or for its Node."""

    troubles: tuple[Reason, ...] = ()
    """What holds this host in particular."""
    waits: tuple[Reason, ...] = ()
    """Routine waits, and those that it shares with its pool."""
    notes: tuple[Note, ...] = ()
    only_if: StillDrained | None = None

    @property
    def name(self) -> str:
        return self.member.name

    def update(self, **changes: Any) -> None:
        self.spec = replace(self.spec, **changes)

    def note(self, reason: str, message: str, *, warning: bool = False) -> None:
        self.notes += (Note(self.member.node, reason, message, warning),)


@dataclass
class Pool:
    """One pool on its way through the stages."""

    object: HostPool
    stored: HostPoolState | None
    state: StateSpec
    """As it will be stored."""
    revisions: dict[str, HostRevision]

    cases: list[Case] = field(default_factory=list)
    """Members, and hosts that are leaving, in name order."""
    members: list[Case] = field(default_factory=list)
    gone: list[ManagedHost] = field(default_factory=list)
    """Hosts whose Node no longer exists."""
    unreadable: set[str] = field(default_factory=set)
    skipped: int = 0
    conflicts: set[str] = field(default_factory=set)

    awaited: ObjectKey | None = None
    """A write that must land before the pool can go on, such as that of a new revision."""
    changes: tuple[PendingChange, ...] = ()

    standstill: Reason | None = None
    """Why it cannot be planned at all."""
    holds: list[Reason] = field(default_factory=list)
    """These close every gate but that of repairs."""
    faults: list[Reason] = field(default_factory=list)
    """These make it Degraded."""
    ahead: list[Reason] = field(default_factory=list)
    """Why the target is not yet the newest release."""
    remarks: list[Reason] = field(default_factory=list)
    repair_holds: list[tuple[str, Reason]] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.object.name

    @property
    def spec(self) -> PoolSpec:
        return self.object.spec

    @property
    def target(self) -> HostRevision | None:
        return self.revisions.get(self.state.target)

    @property
    def deployed(self) -> HostRevision | None:
        return self.revisions.get(self.state.deployed)

    @property
    def pending(self) -> HostRevision | None:
        return self.revisions.get(self.state.pending)

    @property
    def budget(self) -> int:
        return max(1, hosts_in(self.spec.disruption.max_unavailable, len(self.members)))

    @property
    def releasing(self) -> bool:
        """Whether it is letting every host go."""
        if self.stored is None:
            return self.object.deleting
        deletion = self.stored.spec.deletion
        return self.object.deleting and deletion is not None and deletion.releasing

    def goal_of(self, revision: HostRevision) -> Goal:
        """Its goal, with an index's children if the registry named them only after it was rendered."""
        goal = revision.goal
        for seen in self.state.followed.releases if self.state.followed else ():
            if seen.id == goal.release.id and seen.children != goal.release.children and seen.children:
                return replace(goal, release=replace(goal.release, children=seen.children))
        return goal

    def update(self, **changes: Any) -> None:
        self.state = replace(self.state, **changes)

    def note(self, reason: str, message: str, *, warning: bool = False) -> None:
        """An event, sent once the state is stored."""
        self.notes.append(Note(self.object, reason, message, warning))


@dataclass
class Pass:
    snapshot: Snapshot
    now: datetime
    plan: Plan = field(default_factory=Plan)

    nodes: dict[str, Member] = field(default_factory=dict)
    """Every node, in a pool or not."""
    pools: dict[str, Pool] = field(default_factory=dict)
    upgrades: tuple[Upgrade, ...] = ()
    leases: Input[Lease] | None = None
    bans: list[Ban] = field(default_factory=list)
    proofs: dict[tuple[str, str | None], bool] = field(default_factory=dict)

    _written: set[ObjectKey] = field(default_factory=set)
    _chores: int = 0

    def reached(self, time: datetime, plus_seconds: float = 0) -> bool:
        """Whether that time has come. If not, the next pass is no later."""
        time += timedelta(seconds=plus_seconds)
        if time > self.now:
            self.plan.wake_at(time)
        return time <= self.now

    def ban_on(self, goal: Goal) -> Ban | None:
        return next((ban for ban in self.bans if ban.covers(goal)), None)

    def write(self, write: Write | None) -> None:
        """The first write of an object wins. A later pass asks again for whatever is still needed."""
        if write is None:
            return
        key = key_of(write.object)
        refused = self.snapshot.refused.get(key)
        if key not in self._written and (refused is None or self.reached(refused.retry_at)):
            self._written.add(key)
            self.plan.actions.append(write)

    def take_chore(self, key: ObjectKey) -> bool:
        """Whether this pass has room for another write that can wait."""
        if self._chores >= CHORES_PER_PASS:
            self.reached(self.now, 1)
            return False
        refused = self.snapshot.refused.get(key)
        if refused is not None and not self.reached(refused.retry_at):
            return False
        self._chores += 1
        return True

    def refusal(self, key: ObjectKey) -> Reason | None:
        refused = self.snapshot.refused.get(key)
        return WRITE_REFUSED(kind=key.kind, key=key.key, message=refused.message) if refused else None
