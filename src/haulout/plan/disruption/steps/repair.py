"""A repair's attempt: drain as far as it goes, then each step in turn until the host recovers."""

import dataclasses
from datetime import datetime, timedelta

from msgspec.structs import replace

from haulout.api import limits
from haulout.api.agent_report import ErrorReason
from haulout.api.host import Attempt, Step, Unhealthy
from haulout.api.meta import as_word
from haulout.api.packages import RepairedInto
from haulout.api.pool import RepairStep
from haulout.plan.core.reasons import Why
from haulout.plan.disruption.stakes import kernel_at_stake, left_out_by
from haulout.plan.disruption.steps.attempts import HostStep, claim_if_taken, fire, grant, may_go_on, withdraw
from haulout.plan.disruption.steps.draining import (
    UNCLAIMED,
    carry_out,
    drain_deadline,
    drain_start,
    order_for,
    rely_on_drain,
    why_not_cordoned,
)
from haulout.plan.disruption.steps.recovery import why_unfit_to_return
from haulout.plan.disruption.steps.remediation import (
    CLEAN_UP_SECONDS,
    LETTING_GO,
    is_still_to_make,
    remediate,
    template_problem,
)
from haulout.plan.disruption.steps.soak import has_soaked
from haulout.plan.disruption.transitions import Trigger
from haulout.plan.drain import Drain, plan_drain
from haulout.plan.model.cluster import Pass
from haulout.plan.model.health import DAY
from haulout.plan.model.host import Host
from haulout.plan.model.outcomes import after_any_outage
from haulout.plan.model.pool import Pool
from haulout.plan.model.remediations import has_been_fenced

_DRAIN_SECONDS = 120
_HOLD_SECONDS = 60
_CLAIM_SECONDS = 30

REBOOTING = Why(
    "Repairing",
    "The host is being rebooted as a repair",
    "Haulout waits until {until} for the node to recover",
)
DRAIN_HELD = Why(
    "DrainHeld",
    "The repair cannot go on, because Haulout cannot tell which pods must leave the node",
    "Remove what holds the drain",
    stalls=True,
)
NOT_YET_FIT = Why(
    "Repairing",
    "The remediator has cleaned up, but the node is not healthy or does not meet its readiness gates",
    "Haulout waits until {until} for the node to recover",
)


def _step_of(pool: Pool, attempt: Attempt) -> RepairStep | None:
    steps = pool.repair_steps
    return steps[attempt.repair_step] if attempt.repair_step < len(steps) else None


def _deadline(run: Pass, pool: Pool, since: datetime, seconds: int) -> datetime:
    """The next step is harsher, so a host must have had the chance to report that this one worked."""
    return after_any_outage(run, pool, since + timedelta(seconds=seconds))


def _can_reboot(host: Host) -> bool:
    agent = host.member.agent
    return agent is not None and not (agent.error and agent.error.reason is ErrorReason.REFUSED)


def why_no_step_can_work(run: Pass, pool: Pool, host: Host) -> str:
    """Empty if one may."""
    no_agent = "" if _can_reboot(host) else f"{host.name} has no agent that could reboot it."
    problems = [
        template_problem(run, step.template_ref)
        if step.action == "Template" and step.template_ref
        else no_agent
        for step in pool.repair_steps
    ]
    return f"no repair step can work: {' '.join(dict.fromkeys(problems))}" if all(problems) else ""


def _take_request(run: Pass, host: HostStep) -> None:
    """The write that starts a step also uses the request up, so it causes one repair at most."""
    spec, request = host.spec, host.approved.request if host.approved else 0
    if request <= spec.repaired_serial:
        return
    unhealthy = spec.unhealthy or Unhealthy(
        spec.spell.since if spec.spell else run.now, as_word(host.symptom)
    )
    boot = None if host.symptom else host.member.node.status.node_info.boot_id
    host.update(
        repaired_serial=request, unhealthy=replace(unhealthy, exhausted_at=None, request=request, boot=boot)
    )


def _has_recovered(run: Pass, pool: Pool, host: HostStep, attempt: Attempt) -> bool:
    """Moves the attempt on if the repair has nothing more to do."""
    spec, member = host.spec, host.member
    if member.may_reboot or host.awaits_repair:
        return False
    # A remediator's taints can keep a readiness gate from being met, so its objects go before those count.
    if spec.remediations and (not spec.unhealthy or (member.ready and not (host.symptom or member.doomed))):
        host.update(unhealthy=spec.unhealthy and replace(spec.unhealthy, remediated=False))
        latest_step = attempt.repair_step - (attempt.step is Step.DRAINING)
        fire(run, host, Trigger.SYMPTOM_GONE, repair_step=latest_step, resumed_at=None)
        return True
    if spec.unhealthy or host.symptom:
        return False
    if why_unfit_to_return(run, pool, host) == "":
        host.update(hold=None, retry=False)
    fire(run, host, Trigger.RECOVERED)
    host.record_event("Repaired", "The host is healthy again")
    return True


def _leave_cordoned(run: Pass, host: HostStep, attempt: Attempt, why: str) -> None:
    host.keep_cordoned(attempt.cause)
    fire(run, host, Trigger.FAILED)
    host.record_event(
        "RepairInterrupted", f"The host gives up its slot and stays cordoned, because {why}", warning=True
    )


def _escalate(run: Pass, host: HostStep, attempt: Attempt, why: str) -> None:
    fire(run, host, Trigger.ESCALATED, repair_step=attempt.repair_step + 1)
    host.record_event(
        "RepairEscalated", f"Repair step {attempt.repair_step + 1} is over: {why}", warning=True
    )


def draining(run: Pass, pool: Pool, host: HostStep, attempt: Attempt) -> None:
    """Every step starts from here, so health and the gates are checked again before each."""
    step, unhealthy = _step_of(pool, attempt), host.spec.unhealthy
    if attempt.repair_step and _has_recovered(run, pool, host, attempt):
        return
    if unhealthy and step is None:
        host.update(unhealthy=replace(unhealthy, exhausted_at=run.now))
        host.keep_cordoned(attempt.cause)
        fire(run, host, Trigger.FAILED)
        host.record_event(
            "RepairExhausted", "No repair step helped. Fix, delete or skip the node", warning=True
        )
    elif step is None or not may_go_on(host, attempt):
        # Between steps it keeps its slot and its place, and the gates say what it waits for.
        if not (attempt.repair_step and unhealthy and host.needs):
            if not unhealthy and host.member.marks.slot == attempt.id:
                _count(run, host, attempt)  # Or a node that flaps would be drained without end.
            withdraw(run, host)
        elif run.reached(attempt.since + pool.reboot_timeout):
            _leave_cordoned(run, host, attempt, "its next repair step is still held")
    elif why := why_not_cordoned(run, host, attempt):
        _take_request(run, host)
        _escalate(run, host, attempt, why)
    elif _is_drained_enough(run, pool, host, attempt):
        _take_request(run, host)
        _begin(run, pool, host, attempt, step)


def _is_drained_enough(run: Pass, pool: Pool, host: HostStep, attempt: Attempt) -> bool:
    if (start := drain_start(run, pool, host)) is None:
        return False
    unreachable = host.member.unreachable
    order = dataclasses.replace(order_for(run, pool, host, attempt, start), unreachable=unreachable)
    drain = plan_drain(run.snapshot, host.member.node, dataclasses.replace(order, urgent=True), run.now)
    if drain.held and not unreachable:  # Its pods may be serving, and must have the chance to leave.
        carry_out(run, host, drain, start)
        _note_hold(run, host, attempt, drain)
        return False
    if attempt.waiting_since:
        waited = attempt.waited_seconds + max(0, int((run.now - attempt.waiting_since).total_seconds()))
        attempt = replace(attempt, waiting_since=None, waited_seconds=waited)
        host.update(attempt=attempt)
    patience = min(pool.spec.disruption.drain.timeout_seconds or _DRAIN_SECONDS, _DRAIN_SECONDS)
    deadline = drain_deadline(run, start + timedelta(seconds=attempt.waited_seconds), patience)
    # A pod that is refused on a dead node is freed by the fence, and by nothing else.
    if drain.done or (unreachable and not drain.under_way) or run.reached(deadline):
        host.update(attempt=replace(attempt, undrained=not drain.done))
        if drain.done and deadline > run.now:
            rely_on_drain(host, drain)
        return True
    carry_out(run, host, drain, start)
    return False


def _note_hold(run: Pass, host: HostStep, attempt: Attempt, drain: Drain) -> None:
    """Stops the drain's clock, and calls for a person if the hold lasts."""
    if attempt.waiting_since is None:
        if drain.blocked:  # A first read that is under way is not worth a write.
            host.update(attempt=replace(attempt, waiting_since=run.now))
    elif run.reached(attempt.waiting_since, _HOLD_SECONDS):
        host.blockers, host.needs_person = (DRAIN_HELD(), *host.blockers), True


def _count(run: Pass, host: HostStep, attempt: Attempt) -> None:
    """Toward the daily limit."""
    recent = [at for at in host.spec.repairs if at > run.now - DAY and at != attempt.started_at]
    host.update(repairs=(*recent, attempt.started_at)[-100:])


def _begin(run: Pass, pool: Pool, host: HostStep, attempt: Attempt, step: RepairStep) -> None:
    template = step.template_ref
    _count(run, host, attempt)
    if step.action == "Template" and template:
        made = (*(other for other in host.spec.remediations if other != template), template)
        assert host.spec.unhealthy is not None
        unhealthy = replace(host.spec.unhealthy, remediated=True)
        host.update(remediations=made[-2 * limits.REPAIR_STEPS :], unhealthy=unhealthy)
        fire(run, host, Trigger.REMEDIATION_DUE)
        if not template_problem(run, template):
            _record_kernel(run, pool, host, attempt)
    elif not _can_reboot(host):
        _escalate(run, host, attempt, "it has no agent that could reboot it")
    elif host.member.packages and host.member.packages.manager != "Idle":
        _escalate(run, host, attempt, "its package manager was not idle when its agent last reported")
    else:
        grant(run, pool, host)
        _record_kernel(run, pool, host, attempt)


def _record_kernel(run: Pass, pool: Pool, host: HostStep, attempt: Attempt) -> None:
    """Afterwards the host may be silent, or may report the kernel as the one that it runs."""
    if (earlier := host.stored.kernel_of_repair) is not None:
        host.update(repaired_into=RepairedInto(earlier))  # The next claim replaces the one that showed it.
    elif host.member.packages and (update := left_out_by(pool, host)) and update.inconclusive:
        # Nothing else would remember that it is at stake, if a remediator deletes its Node.
        earlier = update.release
        host.update(repaired_into=RepairedInto(earlier))
    kernel = kernel_at_stake(run, host.member, attempt)
    if kernel not in (None, earlier):
        host.update(repaired_into=RepairedInto(kernel or "", host.spec.grant.id if host.spec.grant else ""))


def granted(run: Pass, pool: Pool, host: HostStep, attempt: Attempt) -> None:
    step = _step_of(pool, attempt)
    if claim_if_taken(run, host, attempt):
        return
    if step is None or not may_go_on(host, attempt) or not host.member.cordoned:
        fire(run, host, Trigger.DISTURBED)
        return
    until = _deadline(run, pool, attempt.since, min(_CLAIM_SECONDS, step.timeout_seconds))
    if until > run.now:
        host.waits += (UNCLAIMED(until),)
    else:
        inhibitor = host.member.agent and host.member.agent.inhibitor
        why = f"{inhibitor} blocks a reboot" if inhibitor else "no agent claimed the reboot"
        _escalate(run, host, attempt, why)


def rebooting(run: Pass, pool: Pool, host: HostStep, attempt: Attempt) -> None:
    if _has_recovered(run, pool, host, attempt):
        host.serve_requests(attempt)
        return
    step = _step_of(pool, attempt) or RepairStep("Reboot")
    claim = host.member.agent and host.member.agent.claim
    until = _deadline(run, pool, attempt.since, step.timeout_seconds)
    if claim and claim.renounced:
        _escalate(run, host, attempt, f"its agent did not reboot it: {claim.explanation}")
    elif until > run.now:
        host.waits += (REBOOTING(until),)
    else:
        _escalate(run, host, attempt, f"it did not recover within {step.timeout_seconds} s of the reboot")


def _is_kernel_recorded(run: Pass, host: HostStep, attempt: Attempt) -> bool:
    """Not if the host has installed another since the step began. A template of no use starts none."""
    is_recorded = kernel_at_stake(run, host.member, attempt) in (None, host.stored.kernel_of_repair)
    return is_recorded or bool(template_problem(run, host.spec.remediations[-1]))


def remediating(run: Pass, pool: Pool, host: HostStep, attempt: Attempt) -> None:
    if _has_recovered(run, pool, host, attempt):
        return
    if is_still_to_make(run, host) and not (
        may_go_on(host, attempt) and host.member.cordoned and _is_kernel_recorded(run, host, attempt)
    ):
        # Nothing has begun, so the step starts over once the gates are open and the Node is drained.
        fire(run, host, Trigger.PUT_OFF)
        return
    step = _step_of(pool, attempt) or RepairStep("Template")
    until = _deadline(run, pool, attempt.since, step.timeout_seconds)
    unhealthy = host.spec.unhealthy
    if unhealthy and host.awaits_repair and until <= run.now and has_been_fenced(run, host):
        # Not every remediator reboots. A success is believed only now, since one may report it before it has.
        host.update(unhealthy=replace(unhealthy, boot=None))
    elif over := remediate(run, pool, host, until):
        _escalate(run, host, attempt, over)


def cleaning_up(run: Pass, pool: Pool, host: HostStep, attempt: Attempt) -> None:
    """Self Node Remediation goes on fencing for minutes after its object is deleted."""
    if host.spec.remediations or host.member.fenced:
        until = attempt.since + timedelta(seconds=CLEAN_UP_SECONDS)
        if until > run.now:
            host.waits += (LETTING_GO(until),)
        else:
            _leave_cordoned(run, host, attempt, "its remediator has not let go of it")
    elif not _has_recovered(run, pool, host, attempt):
        cleaned_at, step = attempt.resumed_at or run.now, _step_of(pool, attempt) or RepairStep("Template")
        host.update(attempt=replace(attempt, resumed_at=cleaned_at))
        until = _deadline(run, pool, cleaned_at, step.timeout_seconds)
        if until > run.now:
            host.waits += (NOT_YET_FIT(until),)
        else:
            _escalate(run, host, attempt, "the host was not fit to serve once its remediator had cleaned up")


def soaking(run: Pass, pool: Pool, host: HostStep, attempt: Attempt) -> None:
    if host.symptom:
        fire(run, host, Trigger.FAILED)
        message = f"The host became unhealthy again in its soak: {host.symptom}"
        host.record_event("RepairInterrupted", message, warning=True)
    elif has_soaked(run, pool, host):
        fire(run, host, Trigger.SOAKED)
