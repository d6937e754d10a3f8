"""Where each host stands, and whether anything will happen without a person."""

from collections import defaultdict
from dataclasses import dataclass, field
from enum import Enum, auto

from msgspec.structs import replace

from haulout.api.agent_report import ErrorReason
from haulout.api.host import Step
from haulout.api.release import Goal
from haulout.plan.core.reasons import Category, Reason, Reasons, Why
from haulout.plan.core.result import HostReport
from haulout.plan.disruption.gates.evaluate import is_prepared
from haulout.plan.disruption.gates.host import REFUSED, UNHEALTHY
from haulout.plan.drivers import driver_for
from haulout.plan.model.asking import has_failed_next_kernel
from haulout.plan.model.cluster import Pass
from haulout.plan.model.failures import failure_reason
from haulout.plan.model.host import Host, HostPlan
from haulout.plan.model.pool import Pool
from haulout.plan.model.requests import Disruptions

_JOIN_SECONDS = 300
_ERROR_MINUTES = 15

AWAITING_AGENT = Why(
    "AwaitingAgent",
    "The agent has not said what the host runs",
    "Haulout goes on when the agent's pod has started",
)
NO_AGENT = Why(
    "AgentMissing",
    "The agent has never said what the host runs",
    "Check the agent's pod, or skip the node",
    stalls=True,
    category=Category.NODE_DEGRADED,
)
HOST_ERROR = Why(
    "HostError", "The agent reports: {message}", "The agent keeps trying", category=Category.NODE_DEGRADED
)
LASTING_ERROR = Why(
    "HostErrorPersists",
    f"The agent has been failing for over {_ERROR_MINUTES} minutes",
    "Remove the cause, or skip the node",
    stalls=True,
    category=Category.NODE_DEGRADED,
)
REPLACING = Why("Replacing", "The node's ManagedHost was deleted, and is being replaced")

# For the moment between a write and the pass that follows it.
_JUST_NOW = {
    None: Why(
        "Proceeding", "Haulout is bringing the Node and its ManagedHost up to date", category=Category.MOVING
    ),
    Step.DRAINING: Why("Proceeding", "The host has a slot", category=Category.MOVING),
    Step.GRANTED: Why("Proceeding", "The host has permission to reboot", category=Category.MOVING),
    Step.REBOOTING: Why(
        "Proceeding", "The agent has claimed its permission to reboot", category=Category.MOVING
    ),
    Step.REMEDIATING: Why("Proceeding", "The remediation is starting", category=Category.MOVING),
    Step.CLEANING_UP: Why("Proceeding", "The remediation is ending", category=Category.MOVING),
    Step.IN_MAINTENANCE: Why("Proceeding", "The node is drained", category=Category.MOVING),
    Step.RETURNING: Why("Proceeding", "The maintenance has ended", category=Category.MOVING),
    Step.SOAKING: Why("Proceeding", "The host is verified", category=Category.MOVING),
    Step.GIVING_BACK: Why("Proceeding", "Haulout is returning the node to service", category=Category.MOVING),
}


class Outlook(Enum):
    DONE = auto()
    MOVING = auto()
    """It goes on by itself, now or at a known time."""
    QUEUED = auto()
    """It moves only if another host of its pool does."""
    STUCK = auto()
    """It waits for a person."""


@dataclass
class Progress:
    hosts: dict[str, HostReport] = field(default_factory=dict)
    by_outlook: dict[Outlook, list[HostReport]] = field(default_factory=lambda: defaultdict(list))
    in_slots: list[HostReport] = field(default_factory=list)
    blockers: dict[str, tuple[Reason, ...]] = field(default_factory=dict)
    degraded: list[tuple[str, Reason]] = field(default_factory=list)
    updated: int = 0
    updating: int = 0

    @property
    def stuck(self) -> list[HostReport]:
        return self.by_outlook[Outlook.STUCK]

    @property
    def is_stuck(self) -> bool:
        return bool(self.stuck) and not self.by_outlook[Outlook.MOVING]

    @property
    def unfinished(self) -> list[HostReport]:
        """The most telling first."""
        others = self.stuck + self.by_outlook[Outlook.MOVING] + self.by_outlook[Outlook.QUEUED]
        busy = {entry.name for entry in self.in_slots}
        return self.in_slots + [entry for entry in others if entry.name not in busy]


def survey(run: Pass, pool: Pool, plans: list[HostPlan]) -> Progress:
    progress = Progress()
    goal = pool.target_goal
    driver, asked = driver_for(pool.spec.driver), Disruptions(pool)
    for plan in plans:
        host, spec = plan.host, plan.host.spec
        verified = not host.leaving and (
            host.is_verified(goal) if goal else not driver.has_target and driver.is_up_to_date(host)
        )
        blockers, waits = _with_general_reasons(run, pool, host, plan.reasons, has_agent=driver.has_agent)
        if (
            spec.error_since
            and not (spec.attempt or host.leaving)
            and run.reached(spec.error_since, 60 * _ERROR_MINUTES)
        ):
            blockers, plan = (
                (*blockers, LASTING_ERROR()),
                replace(plan, needs_person=not plan.recovery_expected),
            )
        reasons = blockers + waits
        outlook = _outlook(plan, reasons, verified)
        if not reasons and outlook is not Outlook.DONE:
            reasons = (_just_now(pool, host),)

        need = spec.attempt or plan.approved or (plan.needs[0] if plan.needs else None)
        host_goal = plan.change.goal if plan.change else goal or (need.goal if need else None)
        report = HostReport(
            host.name,
            _state(run, plan, goal, verified),
            need and need.cause,
            host_goal,
            reasons,
            outlook is Outlook.STUCK,
            plan.maintenance_waits,
        )
        if asked and not host.leaving:
            report.requested = asked.not_begun(host)
        progress.hosts[host.name] = report
        progress.by_outlook[outlook].append(report)
        if spec.attempt:
            progress.in_slots.append(report)
        progress.updated += verified
        progress.updating += not verified and bool(
            spec.desired or (spec.attempt and spec.attempt.changes_software)
        )
        if blockers:
            progress.blockers[host.name] = blockers
        if reasons and (spec.hold or spec.unhealthy):
            progress.degraded.append((host.name, reasons[0]))
        elif blockers and (
            fault := next((r for r in blockers if r.category is Category.NODE_DEGRADED), None)
        ):
            progress.degraded.append((host.name, fault))
    return progress


def _outlook(plan: HostPlan, reasons: tuple[Reason, ...], verified: bool) -> Outlook:
    host, attempt = plan.host, plan.host.spec.attempt
    if plan.needs_person:
        return Outlook.STUCK
    if plan.has_write or plan.recovery_expected:
        return Outlook.MOVING
    busy = (
        plan.needs or host.leaving or attempt or host.spec.hold or host.spec.remediations or host.spec.moved
    )
    if not busy and (verified or not reasons):
        return Outlook.DONE
    # Between two repair steps, the gates say whether it will go on.
    if attempt and not (attempt.step is Step.DRAINING and attempt.repair_step):
        return Outlook.MOVING
    if any(reason.stalls for reason in reasons):
        return Outlook.STUCK
    silent_and_down = host.member.agent is None and not host.member.ready and not busy
    queued = silent_and_down or any(reason.category is Category.QUEUED for reason in reasons)
    return Outlook.QUEUED if queued else Outlook.MOVING


def _just_now(pool: Pool, host: Host) -> Reason:
    spec = host.spec
    if spec.hold and not (spec.attempt or host.leaving) and spec.last_outcome and spec.last_outcome.failed:
        return failure_reason(pool, spec.last_outcome)
    return _JUST_NOW[spec.attempt.step if spec.attempt else None]()


def _with_general_reasons(run: Pass, pool: Pool, host: Host, reasons: Reasons, *, has_agent: bool) -> Reasons:
    """Adds what is worth saying of a host even if it needs nothing."""
    agent, spec = host.member.agent, host.spec
    if host.symptom and not (spec.unhealthy or spec.attempt or reasons.blockers):
        reasons = reasons.plus(waits=(UNHEALTHY(symptom=host.symptom),))
    if host.leaving or not has_agent or (spec.attempt and spec.attempt.handed_over):
        return reasons
    if agent and agent.error and not agent.error.desired:
        why = REFUSED if agent.error.reason is ErrorReason.REFUSED else HOST_ERROR
        return reasons if reasons.blockers else reasons.plus((why(message=agent.error.message),))
    if agent is None or agent.booted is None:
        late = run.reached(spec.joined_at or spec.served_at, _JOIN_SECONDS)
        return reasons.plus((NO_AGENT(),)) if late else reasons.plus(waits=(AWAITING_AGENT(),))
    if host.stored.deleting and not pool.object.deleting:
        return reasons.plus((REPLACING(),))
    return reasons


def _state(run: Pass, plan: HostPlan, goal: Goal | None, verified: bool) -> str:
    host, spec = plan.host, plan.host.spec
    if spec.attempt:
        return spec.attempt.step
    if host.leaving:
        return "Leaving"
    if spec.unhealthy:
        return "Unhealthy"
    if (
        spec.hold
        or has_failed_next_kernel(host)
        or (goal and not verified and spec.last_failure and spec.last_failure.content == goal.content)
    ):
        return "Failed"
    if any(run.traits[need.cause].lends for need in plan.needs):
        return "AwaitingMaintenance"
    if plan.change and spec.desired:
        return "Staged" if is_prepared(host, plan.change) else "Staging"
    if verified and not plan.change:
        return "UpToDate"
    if host.member.packages:
        return "Outdated" if spec.asking else "Unknown"
    return "Outdated" if host.member.agent and host.member.agent.booted else "Unknown"
