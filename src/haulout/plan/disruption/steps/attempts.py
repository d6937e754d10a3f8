"""The few things that every step does to an attempt."""

from datetime import datetime, timedelta
from typing import Any

from msgspec.structs import replace

from haulout.api.host import Attempt, Grant, Hold, Revert, Step
from haulout.plan.core.objects import fresh_id
from haulout.plan.disruption.transitions import TRANSITIONS, Event
from haulout.plan.model.pool import Case, Pass


def fire(run: Pass, case: Case, event: Event, **changes: Any) -> None:
    """Moves the attempt along the table."""
    attempt = case.spec.attempt
    step = TRANSITIONS[attempt.step if attempt else None, event]
    if step is None:
        case.update(attempt=None, grant=None)
    elif attempt is None:
        assert case.cleared is not None
        cause, goal = case.cleared
        uid = case.host.metadata.uid
        case.update(attempt=Attempt(fresh_id(case.host, "attempt"), cause, step, run.now, run.now, uid, goal))
    else:
        case.update(attempt=replace(attempt, step=step, since=run.now, **changes))
        if step not in (Step.GRANTED, Step.REBOOTING):
            case.update(grant=None)
    # A host whose agent may still reboot it stays cordoned, however its attempt ends.
    if step in (None, Step.GIVING_BACK) and attempt and case.member.may_reboot:
        case.update(hold=case.spec.hold or Hold(attempt.cause))


def grant(
    run: Pass, case: Case, *, desired: str = "", soft: bool = False, revert: Revert | None = None
) -> None:
    assert case.member.agent is not None
    boot, uid = case.member.agent.boot, case.host.metadata.uid
    case.update(grant=Grant(fresh_id(case.host, "grant"), boot, uid, desired, soft, revert))
    if revert:  # The agent may claim the grant while no controller is there to see it.
        case.update(revert_until=_revert_deadline(run, revert))
    fire(run, case, Event.DRAINED, granted_at=run.now, claimed_at=None, waiting_since=None)


def _revert_deadline(run: Pass, revert: Revert) -> datetime:
    return run.now + timedelta(seconds=revert.within_seconds)


def claim_if_taken(run: Pass, case: Case, attempt: Attempt) -> bool:
    claim, given = case.member.agent and case.member.agent.claim, case.spec.grant
    if not (claim and given and claim.grant == given.id):
        return False
    fire(run, case, Event.CLAIMED, claimed_at=run.now)
    case.update(revert_until=given.revert and _revert_deadline(run, given.revert))
    if attempt.goal:
        case.update(verified_on="", drifted_at=None)
    case.note("Rebooting", f"The agent claimed the grant, and reboots the host ({attempt.cause})")
    return True


def may_go_on(case: Case, attempt: Attempt) -> bool:
    """Whether it still wants what it got the slot for, with every gate open."""
    want = case.cleared
    return (
        not case.loses_slot
        and want is not None
        and want.cause is attempt.cause
        and (want.goal and want.goal.content) == (attempt.goal and attempt.goal.content)
    )


def withdraw(run: Pass, case: Case) -> None:
    reasons = case.troubles + case.waits
    why = "its slot is needed elsewhere" if case.loses_slot else "it no longer needs this"
    fire(run, case, Event.WITHDRAWN)
    case.note("GivenBack", f"Giving the host back: {reasons[0].text if reasons else why}")
