"""A repair's attempt: drain as far as it goes, then each step in turn until the host recovers."""

import dataclasses
from datetime import timedelta

from msgspec.structs import replace

from haulout.api import limits
from haulout.api.host import Attempt, Hold, Trouble
from haulout.api.pool import RepairStep
from haulout.plan.core.reasons import Why
from haulout.plan.disruption.remediation import is_still_to_make, remediate
from haulout.plan.disruption.steps.attempts import claim_if_taken, fire, grant, may_go_on, withdraw
from haulout.plan.disruption.steps.draining import UNCLAIMED, carry_out, drain_start, order_for
from haulout.plan.disruption.steps.verify import has_soaked, why_unfit_to_return
from haulout.plan.disruption.transitions import Event
from haulout.plan.drain import plan_drain
from haulout.plan.model.pool import Case, Pass, Pool
from haulout.plan.pools.health import DAY

_DRAIN_SECONDS = 120
_CLAIM_SECONDS = 30

REBOOTING = Why("Repairing", "it is being rebooted as a repair", "its recovery, by {until}")


def _step_of(pool: Pool, attempt: Attempt) -> RepairStep | None:
    steps = pool.spec.health.repairs if pool.spec.health else ()
    return steps[attempt.repair_step] if attempt.repair_step < len(steps) else None


def _has_recovered(run: Pass, pool: Pool, case: Case) -> bool:
    if case.spec.ailment or case.symptom or case.member.may_reboot:
        return False
    if not why_unfit_to_return(pool, case):
        case.update(hold=None, retry=False)
    fire(run, case, Event.RECOVERED)
    case.note("Repaired", "The host is healthy again")
    return True


def _escalate(run: Pass, case: Case, attempt: Attempt, why: str) -> None:
    fire(run, case, Event.ESCALATED, repair_step=attempt.repair_step + 1)
    case.note("RepairEscalated", f"Repair step {attempt.repair_step + 1} is over: {why}", warning=True)


def draining(run: Pass, pool: Pool, case: Case, attempt: Attempt) -> None:
    """Every step starts from here, so health and the gates are checked again before each."""
    step, ailment = _step_of(pool, attempt), case.spec.ailment
    if attempt.repair_step and _has_recovered(run, pool, case):
        return
    if ailment and step is None:
        case.update(
            ailment=replace(ailment, exhausted_at=run.now), hold=case.spec.hold or Hold(attempt.cause)
        )
        fire(run, case, Event.FAILED)
        case.note("RepairExhausted", "No repair step helped, so the host is left for a person", warning=True)
    elif step is None or not may_go_on(case, attempt):
        # Between steps it keeps its slot and its place, and the gates say what it waits for.
        if not (attempt.repair_step and ailment and case.wants):
            withdraw(run, case)
    elif _is_drained_enough(run, pool, case, attempt):
        _begin(run, case, attempt, step)


def _is_drained_enough(run: Pass, pool: Pool, case: Case, attempt: Attempt) -> bool:
    if (start := drain_start(run, pool, case)) is None:
        return False
    node = case.member.node
    order = dataclasses.replace(order_for(case, attempt, start), unreachable=node.has("Ready", "Unknown"))
    drain = plan_drain(run.snapshot, node, order, run.now)
    patience = min(pool.spec.disruption.drain.timeout_seconds or _DRAIN_SECONDS, _DRAIN_SECONDS)
    if drain.done or run.reached(start, patience):
        return True
    carry_out(run, case, drain, start)
    return False


def _begin(run: Pass, case: Case, attempt: Attempt, step: RepairStep) -> None:
    agent, template = case.member.agent, step.template_ref
    recent = [at for at in case.spec.repairs if at > run.now - DAY and at != attempt.started_at]
    case.update(repairs=(*recent, attempt.started_at)[-100:])
    if step.action == "Template" and template:
        made = (*(other for other in case.spec.remediations if other != template), template)
        assert case.spec.ailment is not None
        ailment = replace(case.spec.ailment, remediated=True)
        case.update(remediations=made[-2 * limits.REPAIR_STEPS :], ailment=ailment)
        fire(run, case, Event.REMEDIATION_DUE)
    elif agent is None or (agent.error and agent.error.reason is Trouble.REFUSED):
        _escalate(run, case, attempt, "it has no agent that could reboot it")
    else:
        grant(run, case)


def granted(run: Pass, pool: Pool, case: Case, attempt: Attempt) -> None:
    step = _step_of(pool, attempt)
    if claim_if_taken(run, case, attempt):
        return
    if step is None or not may_go_on(case, attempt) or not case.member.cordoned:
        fire(run, case, Event.DISTURBED)
        return
    until = attempt.since + timedelta(seconds=min(_CLAIM_SECONDS, step.timeout_seconds))
    if until > run.now:
        case.waits += (UNCLAIMED(until),)
    else:
        inhibitor = case.member.agent and case.member.agent.inhibitor
        why = f"{inhibitor} blocks a reboot" if inhibitor else "no agent claimed the reboot"
        _escalate(run, case, attempt, why)


def rebooting(run: Pass, pool: Pool, case: Case, attempt: Attempt) -> None:
    if _has_recovered(run, pool, case):
        case.update(served_at=max(case.spec.served_at, attempt.granted_at or attempt.started_at))
        return
    step = _step_of(pool, attempt) or RepairStep("Reboot")
    claim = case.member.agent and case.member.agent.claim
    until = attempt.since + timedelta(seconds=step.timeout_seconds)
    if claim and claim.renounced:
        _escalate(run, case, attempt, f"its agent did not reboot it: {claim.explanation}")
    elif until > run.now:
        case.waits += (REBOOTING(until),)
    else:
        _escalate(run, case, attempt, f"it did not recover within {step.timeout_seconds} s of the reboot")


def remediating(run: Pass, pool: Pool, case: Case, attempt: Attempt) -> None:
    if _has_recovered(run, pool, case):
        return
    if is_still_to_make(run, case) and not (may_go_on(case, attempt) and case.member.cordoned):
        # Nothing has begun, so the step starts over once the gates are open and the Node is drained.
        fire(run, case, Event.PUT_OFF)
        return
    step = _step_of(pool, attempt) or RepairStep("Template")
    until = attempt.since + timedelta(seconds=step.timeout_seconds)
    if over := remediate(run, pool, case, until):
        _escalate(run, case, attempt, over)


def soaking(run: Pass, pool: Pool, case: Case, attempt: Attempt) -> None:
    if case.symptom:
        fire(run, case, Event.FAILED)
    elif has_soaked(run, pool, case):
        fire(run, case, Event.SOAKED)
