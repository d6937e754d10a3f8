"""Where each host stands, and whether anything will happen without a person."""

from collections import defaultdict
from dataclasses import dataclass, field
from enum import Enum, auto

from haulout.api.host import Attempt, Goal, Step, Trouble
from haulout.plan.core.reasons import Reason, Why
from haulout.plan.core.result import HostReport
from haulout.plan.disruption.budget import is_queue
from haulout.plan.disruption.gates.rollout import REFUSED, SICK, is_prepared
from haulout.plan.disruption.steps.draining import OVERDUE
from haulout.plan.model.failures import failure_reason
from haulout.plan.model.pool import Case, Pass, Pool
from haulout.plan.pools.revisions import is_verified

_JOIN_SECONDS = 300

AWAITING_AGENT = Why("AwaitingAgent", "its agent has not said what it runs", "the agent's pod starting")
NO_AGENT = Why(
    "AgentMissing",
    "its agent has never said what it runs",
    "check the agent's pod, or skip the node",
    stalls=True,
)
HOST_ERROR = Why("HostError", "its agent reports: {message}", "the agent keeps trying")
REPLACING = Why("Replacing", "its ManagedHost was deleted, and is being replaced")

# For the moment between a write and the pass that follows it.
_JUST_NOW = {
    None: Why("Proceeding", "bringing its Node and its ManagedHost up to date"),
    Step.DRAINING: Why("Proceeding", "it has a slot"),
    Step.GRANTED: Why("Proceeding", "it is granted a reboot"),
    Step.REBOOTING: Why("Proceeding", "its agent has claimed the grant"),
    Step.REMEDIATING: Why("Proceeding", "its remediation begins"),
    Step.SOAKING: Why("Proceeding", "it is verified"),
    Step.GIVING_BACK: Why("Proceeding", "giving it back"),
}
_DEGRADING = frozenset(
    {"HostFailed", "GivenUp", "AgentRefused", "AgentSilent", "AgentMissing", "HostError", "StagingFailed"}
    | {"ReleaseNotFound", "ManagedElsewhere", "Drifted", "WriteRefused", "RemediationStuck"}
)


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
        busy = {host.name for host in self.in_slots}
        return self.in_slots + [host for host in others if host.name not in busy]


def survey(run: Pass, pool: Pool) -> Progress:
    progress = Progress()
    goal = pool.goal_of(pool.target) if pool.target else None
    for case in pool.cases:
        spec = case.spec
        verified = not case.leaving and (is_verified(case, goal) if goal else pool.spec.driver == "external")
        _add_general_reasons(run, pool, case)
        reasons = case.troubles + case.waits
        outlook = _outlook(run, case, reasons, verified)
        if not reasons and outlook is not Outlook.DONE:
            reasons = (_just_now(pool, case),)

        want = spec.attempt or case.cleared or (case.wants[0] if case.wants else None)
        host_goal = case.change.goal if case.change else goal
        report = HostReport(case.name, _state(case, goal, verified), want and want.cause, host_goal, reasons)
        progress.hosts[case.name] = report
        progress.by_outlook[outlook].append(report)
        if spec.attempt:
            progress.in_slots.append(report)
        progress.updated += verified
        progress.updating += not verified and bool(spec.desired or (spec.attempt and spec.attempt.goal))
        if reasons and (spec.hold or spec.ailment):
            progress.degraded.append((case.name, reasons[0]))
        elif case.troubles and (trouble := next((r for r in case.troubles if r.code in _DEGRADING), None)):
            progress.degraded.append((case.name, trouble))
    return progress


def _outlook(run: Pass, case: Case, reasons: tuple[Reason, ...], verified: bool) -> Outlook:
    spec = case.spec
    if case.changing or case.hopeful:
        return Outlook.MOVING
    busy = case.wants or case.leaving or spec.attempt or spec.hold or spec.remediations
    if not busy and (verified or not reasons):
        return Outlook.DONE
    if spec.attempt and not _has_no_deadline(spec.attempt, reasons):
        return Outlook.MOVING
    if any(reason.stalls for reason in reasons):
        return Outlook.STUCK
    silent_and_down = case.member.agent is None and not case.member.ready and not busy
    queued = silent_and_down or any(is_queue(run, case, reason) for reason in reasons)
    return Outlook.QUEUED if queued else Outlook.MOVING


def _has_no_deadline(attempt: Attempt, reasons: tuple[Reason, ...]) -> bool:
    between_repair_steps = attempt.step is Step.DRAINING and attempt.repair_step > 0
    return between_repair_steps or any(reason.why is OVERDUE for reason in reasons)


def _just_now(pool: Pool, case: Case) -> Reason:
    spec = case.spec
    if spec.hold and not spec.attempt and spec.last_outcome and spec.last_outcome.failed:
        return failure_reason(pool, spec.last_outcome)
    return _JUST_NOW[spec.attempt.step if spec.attempt else None]()


def _add_general_reasons(run: Pass, pool: Pool, case: Case) -> None:
    """What is worth saying of a host even if it wants nothing."""
    agent, spec = case.member.agent, case.spec
    if case.symptom and not (spec.ailment or spec.attempt or case.troubles):
        case.waits += (SICK(symptom=case.symptom),)
    if case.leaving or pool.spec.driver == "external":
        return
    if agent and agent.error and not agent.error.desired:
        if not case.troubles:
            why = REFUSED if agent.error.reason is Trouble.REFUSED else HOST_ERROR
            case.troubles += (why(message=agent.error.message),)
    elif agent is None or agent.booted is None:
        if run.reached(spec.joined_at or spec.served_at, _JOIN_SECONDS):
            case.troubles += (NO_AGENT(),)
        else:
            case.waits += (AWAITING_AGENT(),)
    elif case.host.deleting and not pool.object.deleting:
        case.troubles += (REPLACING(),)


def _state(case: Case, goal: Goal | None, verified: bool) -> str:
    spec = case.spec
    if spec.attempt:
        return spec.attempt.step
    if case.leaving:
        return "Leaving"
    if spec.ailment:
        return "Unhealthy"
    if spec.hold or (
        goal and not verified and spec.last_failure and spec.last_failure.content == goal.content
    ):
        return "Failed"
    if case.change and spec.desired:
        return "Staged" if is_prepared(case, case.change) else "Staging"
    if verified and not case.change:
        return "UpToDate"
    return "Outdated" if case.member.agent and case.member.agent.booted else "Unknown"
