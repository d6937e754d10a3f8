"""A repair's attempt: drain as far as it goes, then each step in turn until the host recovers."""

import dataclasses
from datetime import timedelta

from msgspec.structs import replace

from haulout.api import limits
from haulout.api.host import Attempt, ErrorReason, Hold
from haulout.api.pool import RepairStep
from haulout.plan.core.reasons import Why
from haulout.plan.disruption.steps.attempts import HostStep, claim_if_taken, fire, grant, may_go_on, withdraw
from haulout.plan.disruption.steps.draining import UNCLAIMED, carry_out, drain_start, order_for
from haulout.plan.disruption.steps.recovery import why_unfit_to_return
from haulout.plan.disruption.steps.remediation import is_still_to_make, remediate
from haulout.plan.disruption.steps.soak import has_soaked
from haulout.plan.disruption.transitions import Trigger
from haulout.plan.drain import plan_drain
from haulout.plan.model.cluster import Pass
from haulout.plan.model.health import DAY
from haulout.plan.model.pool import Pool

_DRAIN_SECONDS = 120
_CLAIM_SECONDS = 30

REBOOTING = Why(
    "Repairing",
    "The host is being rebooted as a repair",
    "Haulout waits until {until} for the node to recover",
)


def _step_of(pool: Pool, attempt: Attempt) -> RepairStep | None:
    steps = pool.spec.health.repairs if pool.spec.health else ()
    return steps[attempt.repair_step] if attempt.repair_step < len(steps) else None


def _has_recovered(run: Pass, pool: Pool, host: HostStep) -> bool:
    if host.spec.unhealthy or host.symptom or host.member.may_reboot:
        return False
    if why_unfit_to_return(run, pool, host) == "":
        host.update(hold=None, retry=False)
    fire(run, host, Trigger.RECOVERED)
    host.record_event("Repaired", "The host is healthy again")
    return True


def _escalate(run: Pass, host: HostStep, attempt: Attempt, why: str) -> None:
    fire(run, host, Trigger.ESCALATED, repair_step=attempt.repair_step + 1)
    host.record_event(
        "RepairEscalated", f"Repair step {attempt.repair_step + 1} is over: {why}", warning=True
    )


def draining(run: Pass, pool: Pool, host: HostStep, attempt: Attempt) -> None:
    """Every step starts from here, so health and the gates are checked again before each."""
    step, unhealthy = _step_of(pool, attempt), host.spec.unhealthy
    if attempt.repair_step and _has_recovered(run, pool, host):
        return
    if unhealthy and step is None:
        host.update(
            unhealthy=replace(unhealthy, exhausted_at=run.now), hold=host.spec.hold or Hold(attempt.cause)
        )
        fire(run, host, Trigger.FAILED)
        host.record_event(
            "RepairExhausted", "No repair step helped. Fix, delete or skip the node", warning=True
        )
    elif step is None or not may_go_on(host, attempt):
        # Between steps it keeps its slot and its place, and the gates say what it waits for.
        if not (attempt.repair_step and unhealthy and host.has_needs):
            withdraw(run, host)
    elif _is_drained_enough(run, pool, host, attempt):
        _begin(run, host, attempt, step)


def _is_drained_enough(run: Pass, pool: Pool, host: HostStep, attempt: Attempt) -> bool:
    if (start := drain_start(run, pool, host)) is None:
        return False
    node = host.member.node
    order = dataclasses.replace(order_for(host, attempt, start), unreachable=node.has("Ready", "Unknown"))
    drain = plan_drain(run.snapshot, node, order, run.now)
    patience = min(pool.spec.disruption.drain.timeout_seconds or _DRAIN_SECONDS, _DRAIN_SECONDS)
    if drain.done or run.reached(start, patience):
        return True
    carry_out(run, host, drain, start)
    return False


def _begin(run: Pass, host: HostStep, attempt: Attempt, step: RepairStep) -> None:
    agent, template = host.member.agent, step.template_ref
    recent = [at for at in host.spec.repairs if at > run.now - DAY and at != attempt.started_at]
    host.update(repairs=(*recent, attempt.started_at)[-100:])
    if step.action == "Template" and template:
        made = (*(other for other in host.spec.remediations if other != template), template)
        assert host.spec.unhealthy is not None
        unhealthy = replace(host.spec.unhealthy, remediated=True)
        host.update(remediations=made[-2 * limits.REPAIR_STEPS :], unhealthy=unhealthy)
        fire(run, host, Trigger.REMEDIATION_DUE)
    elif agent is None or (agent.error and agent.error.reason is ErrorReason.REFUSED):
        _escalate(run, host, attempt, "it has no agent that could reboot it")
    else:
        grant(run, host)


def granted(run: Pass, pool: Pool, host: HostStep, attempt: Attempt) -> None:
    step = _step_of(pool, attempt)
    if claim_if_taken(run, host, attempt):
        return
    if step is None or not may_go_on(host, attempt) or not host.member.cordoned:
        fire(run, host, Trigger.DISTURBED)
        return
    until = attempt.since + timedelta(seconds=min(_CLAIM_SECONDS, step.timeout_seconds))
    if until > run.now:
        host.waits += (UNCLAIMED(until),)
    else:
        inhibitor = host.member.agent and host.member.agent.inhibitor
        why = f"{inhibitor} blocks a reboot" if inhibitor else "no agent claimed the reboot"
        _escalate(run, host, attempt, why)


def rebooting(run: Pass, pool: Pool, host: HostStep, attempt: Attempt) -> None:
    if _has_recovered(run, pool, host):
        host.update(
            reboots_served_until=max(host.spec.reboots_served_until, attempt.granted_at or attempt.started_at)
        )
        return
    step = _step_of(pool, attempt) or RepairStep("Reboot")
    claim = host.member.agent and host.member.agent.claim
    until = attempt.since + timedelta(seconds=step.timeout_seconds)
    if claim and claim.renounced:
        _escalate(run, host, attempt, f"its agent did not reboot it: {claim.explanation}")
    elif until > run.now:
        host.waits += (REBOOTING(until),)
    else:
        _escalate(run, host, attempt, f"it did not recover within {step.timeout_seconds} s of the reboot")


def remediating(run: Pass, pool: Pool, host: HostStep, attempt: Attempt) -> None:
    if _has_recovered(run, pool, host):
        return
    if is_still_to_make(run, host) and not (may_go_on(host, attempt) and host.member.cordoned):
        # Nothing has begun, so the step starts over once the gates are open and the Node is drained.
        fire(run, host, Trigger.PUT_OFF)
        return
    step = _step_of(pool, attempt) or RepairStep("Template")
    until = attempt.since + timedelta(seconds=step.timeout_seconds)
    if over := remediate(run, pool, host, until):
        _escalate(run, host, attempt, over)


def soaking(run: Pass, pool: Pool, host: HostStep, attempt: Attempt) -> None:
    if host.symptom:
        fire(run, host, Trigger.FAILED)
    elif has_soaked(run, pool, host):
        fire(run, host, Trigger.SOAKED)
