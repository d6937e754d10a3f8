"""One host within one pass. None of it outlives the pass."""

from dataclasses import dataclass, field
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from haulout.api.host import Attempt, Cause, Hold, HostSpec, ManagedHost, Step
from haulout.api.release import Goal
from haulout.plan.core.actions import Event, StillDrained
from haulout.plan.core.reasons import NO_REASONS, Reason, Reasons
from haulout.plan.model.causes import Need
from haulout.plan.model.member import Member

T = TypeVar("T")


@dataclass(slots=True)
class Host:
    """A pool's host, and the draft of its next spec. Everything else that a phase decides, it returns."""

    member: Member
    stored: ManagedHost
    """For a host that is joining, the object as it will be created."""
    spec: HostSpec
    """As it will be stored."""
    leaving: bool = False
    symptom: str = ""
    """The unhealthy condition that its Node has now, such as `Ready=False`."""
    events: tuple[Event, ...] = ()
    """They are sent only if the spec changes, once that write has succeeded."""
    attempt_failed: bool = False
    """Its attempt ends in failure in this pass."""
    name: str = field(init=False)

    def __post_init__(self) -> None:
        self.name = self.member.name

    @property
    def is_down(self) -> bool:
        """Whether it serves nothing, so that a slot for it takes nothing more out of service."""
        return not self.member.ready or self.spec.hold is not None

    @property
    def awaits_repair(self) -> bool:
        """Its requested repair began with no symptom and has not rebooted it, so health proves nothing."""
        unhealthy = self.spec.unhealthy
        return unhealthy is not None and unhealthy.boot == self.member.node.status.node_info.boot_id

    def update(self, **changes: Any) -> None:
        self.spec = replace(self.spec, **changes)

    def keep_cordoned(self, cause: Cause) -> None:
        """Until it recovers. An earlier hold stays, because its cause says what broke the host."""
        self.update(hold=self.spec.hold or Hold(cause))

    def serve_requests(self, attempt: Attempt) -> None:
        """Its reboot has taken place, and answers every request for one from before the grant."""
        self.update(
            served_at=attempt.granted_at or attempt.started_at,
            served_serial=max(self.spec.served_order, attempt.granted_order),
        )

    def record_event(self, reason: str, message: str, *, warning: bool = False) -> None:
        self.events += (Event(self.member.node, reason, message, warning),)

    def is_verified(self, goal: Goal) -> bool:
        spec, attempt = self.spec, self.spec.attempt
        rebooting = attempt is not None and attempt.goal is not None and attempt.step is Step.REBOOTING
        failed = spec.broken_by_update or (spec.retry and spec.hold is not None)
        return self.member.runs(goal) and not rebooting and not failed


class HostPlan(Struct, frozen=True):
    """All that a pass has decided about one host."""

    host: Host
    needs: tuple[Need, ...] = ()
    change: Need | None = None
    """The update or rollback among its needs."""
    approved: Need | None = None
    """The first need that no gate holds."""
    may_stage: bool = False
    reasons: Reasons = NO_REASONS
    repair_blockers: tuple[Reason, ...] = ()
    recovery_expected: bool = False
    """Its recovery or its repair is on the way, whatever else holds it."""
    closed_for_pool: bool = False
    """A gate of the whole pool holds it, such as a window."""
    maintenance_waits: tuple[Reason, ...] = ()
    """Those of its reasons that keep a request for maintenance from its slot."""
    needs_person: bool = False
    """Its step is past its deadline, or a write keeps being refused, and Haulout cannot end that."""
    precondition: StillDrained | None = None
    has_write: bool = False
    """This pass writes its ManagedHost or its Node."""


class ByHost(dict[str, T]):
    """A phase's results by host name. Most hosts of a large pool have only the default."""

    def __init__(self, default: T) -> None:
        self._default = default

    def __missing__(self, name: str) -> T:
        return self._default
