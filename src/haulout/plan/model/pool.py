"""One pool within one pass. None of it outlives the pass."""

from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from msgspec.structs import replace

from haulout.api.host import Cause, ManagedHost, Outcome
from haulout.api.pool import HostPool, PendingChange, PoolSpec, RepairStep, Upcoming
from haulout.api.release import Goal, kernel_goal
from haulout.api.state import HistoryEntry, HostPoolState, HostRevision, StateSpec
from haulout.plan.core.actions import Event, ObjectKey
from haulout.plan.core.reasons import Reason
from haulout.plan.model.host import Host
from haulout.plan.model.undo import Past, past_of


@dataclass
class Pool:
    """A pool, its hosts, and the draft of its next state."""

    object: HostPool
    stored: HostPoolState | None
    state: StateSpec
    """As it will be stored."""
    revisions: dict[str, HostRevision]

    hosts: list[Host] = field(default_factory=list)
    """Members, and hosts that are leaving, in name order."""
    members: list[Host] = field(default_factory=list)
    gone: list[ManagedHost] = field(default_factory=list)
    """Hosts whose Node no longer exists."""
    unreadable: set[str] = field(default_factory=set)
    skipped: int = 0
    conflicts: set[str] = field(default_factory=set)
    arriving: set[str] = field(default_factory=set)
    """Nodes that it selects, and that another pool has yet to let go."""
    awaited: set[str] = field(default_factory=set)
    """Nodes that count against its budget, but cannot be given a ManagedHost yet."""
    _serial_of: tuple[StateSpec, int] | None = None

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
    def target_goal(self) -> Goal | None:
        return self.goal_of(self.target) if self.target else None

    @property
    def deployed(self) -> HostRevision | None:
        return self.revisions.get(self.state.deployed)

    @property
    def pending(self) -> HostRevision | None:
        return self.revisions.get(self.state.pending)

    @property
    def has_hosts(self) -> bool:
        """Members, or hosts that are leaving, have lost their Node or cannot be read."""
        return bool(self.members or self.hosts or self.gone or self.unreadable)

    @property
    def budget(self) -> int:
        return self.spec.disruption.budget(len(self.members))

    @property
    def reboot_timeout(self) -> timedelta:
        return timedelta(seconds=self.spec.disruption.reboot_timeout_seconds)

    @property
    def repair_steps(self) -> tuple[RepairStep, ...]:
        return self.spec.health.repairs if self.spec.health else ()

    def ignores(self, pod_labels: dict[str, str]) -> bool:
        selector = self.spec.disruption.ignored_pods
        return selector is not None and not selector.problem() and selector.matches(pod_labels)

    @property
    def releasing(self) -> bool:
        """Whether it is letting every host go."""
        if self.stored is None:
            return self.object.deleting
        deletion = self.stored.spec.deletion
        return self.object.deleting and deletion is not None and deletion.releasing

    def goal_of(self, revision: HostRevision) -> Goal:
        return self.state.goal_of(revision)

    def goal_tried(self, outcome: Outcome) -> Goal | None:
        if revision := self.revisions.get(outcome.revision):
            return self.goal_of(revision)
        is_kernel = outcome.cause is Cause.PACKAGE_UPDATE and outcome.release
        return kernel_goal(outcome.release) if is_kernel else None

    @property
    def past(self) -> Past:
        return past_of(self.state, self.revisions)

    @property
    def rollout_entries(self) -> list[HistoryEntry]:
        """The target's entry, and the earlier ones of the same rollout, which differ from it only in name."""
        return [entry for entry in self.state.history if entry.order == self.target_order]

    @property
    def serial(self) -> int:
        """That of the latest event in its state."""
        state = self.state
        if self._serial_of is None or self._serial_of[0] is not state:
            serials = (
                *(each.order for each in state.requests),
                *(each.order for each in (*state.outcomes, *state.lost)),
                *(max(each.order, each.deployed_order) for each in state.history),
                *(each.lifted_order for each in state.verdicts),
                *(each.serial or 0 for each in state.moved),
                *(each.serial for each in state.lost_in_repairs),
            )
            self._serial_of = state, max(serials, default=0)
        return self._serial_of[1]

    def next_serial(self) -> int:
        """The hosts count too, because they may remember serials that the state has dropped or lost."""
        serials = [self.serial]
        for spec in (*(host.spec for host in self.hosts), *(stored.spec for stored in self.gone)):
            serials += (spec.served_order, spec.joined_order, spec.seen_order)
            serials += (each.order for each in (spec.last_outcome, spec.last_failure) if each)
            serials += [spec.attempt.granted_order] if spec.attempt else []
        return max(serials) + 1

    @property
    def target_order(self) -> int:
        """When the target was taken."""
        return self.state.history[-1].order if self.state.history else 0

    @property
    def deployed_order(self) -> int:
        """When the target was deployed, or 0."""
        return self.state.history[-1].deployed_order if self.state.history else 0

    def update(self, **changes: Any) -> None:
        self.state = replace(self.state, **changes)


@dataclass(frozen=True)
class PoolDecision:
    """What deciding on a pool's target found, apart from the changes to its state."""

    blockers: tuple[Reason, ...] = ()
    """These hold every update and rollback."""
    faults: tuple[Reason, ...] = ()
    """These make the pool Degraded."""
    newer_release: tuple[Reason, ...] = ()
    """Why the target is not yet the newest release."""
    remarks: tuple[Reason, ...] = ()
    pending_changes: tuple[PendingChange, ...] = ()
    pending_caveat: Reason | None = None
    """Why the pending revision cannot or should not be approved."""
    upcoming: Upcoming | None = None
    awaits_image: bool = False
    """The owner has named an image whose digest is not known yet."""
    awaited_write: ObjectKey | None = None
    """A write that must land before the pool can go on, such as that of a new revision."""
    standstill: Reason | None = None
    """Why the pool cannot be planned at all."""
    events: tuple[Event, ...] = ()
    """They are sent once the state is stored."""
