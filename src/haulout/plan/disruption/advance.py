"""Moves each attempt one step along the transition table."""

from collections.abc import Callable

from haulout.api.host import Attempt, Cause, Hold, Step
from haulout.plan.core.reasons import Why, short
from haulout.plan.disruption.remediation import clean_up, has_leftovers, leftover_reason, record_strays
from haulout.plan.disruption.steps import draining, repair, verify
from haulout.plan.disruption.steps.attempts import fire
from haulout.plan.disruption.transitions import Event
from haulout.plan.model.node_marks import has_followed
from haulout.plan.model.pool import Case, Pass, Pool

GIVING_BACK = Why("GivingBack", "giving it back")

Handler = Callable[[Pass, Pool, Case, Attempt], None]


def _giving_back(run: Pass, pool: Pool, case: Case, attempt: Attempt) -> None:
    if has_followed(case.member, case.host.spec):
        fire(run, case, Event.RETURNED)
    else:
        case.waits += (GIVING_BACK(),)


_REBOOTS: dict[Step, Handler] = {
    Step.DRAINING: draining.draining,
    Step.GRANTED: draining.granted,
    Step.REBOOTING: verify.rebooting,
    Step.SOAKING: verify.soaking,
    Step.GIVING_BACK: _giving_back,
}
_REPAIRS: dict[Step, Handler] = {
    Step.DRAINING: repair.draining,
    Step.GRANTED: repair.granted,
    Step.REBOOTING: repair.rebooting,
    Step.REMEDIATING: repair.remediating,
    Step.SOAKING: repair.soaking,
    Step.GIVING_BACK: _giving_back,
}


def step(run: Pass, pool: Pool) -> None:
    for case in pool.cases:
        attempt = case.spec.attempt
        if attempt and attempt.host_uid != case.host.metadata.uid:
            _void(case, attempt)
        elif attempt:
            handlers = _REPAIRS if attempt.cause is Cause.REPAIR else _REBOOTS
            handlers[attempt.step](run, pool, case, attempt)
        elif case.gets_slot and case.cleared:
            fire(run, case, Event.SLOT_GIVEN)
            cause, goal = case.cleared
            case.note("SlotGiven", f"{cause} begins" + (f", to {short(goal.release.id)}" if goal else ""))
        elif case.spec.hold:
            verify.recover(run, pool, case, case.spec.hold)
        if case.spec.remediations and has_leftovers(case.host.spec) and has_leftovers(case.spec):
            _clear_leftovers(run, case)
    record_strays(run, pool)


def _clear_leftovers(run: Pass, case: Case) -> None:
    if clean_up(run, case.host):
        case.update(remediations=())
    elif (reason := leftover_reason(run, case.host)) not in case.troubles:
        case.troubles += (reason,)


def _void(case: Case, attempt: Attempt) -> None:
    """The ManagedHost comes from a backup, so its attempt is a copy and no agent will act on it."""
    hold = Hold(Cause.REBOOT) if attempt.step is Step.REBOOTING else case.spec.hold
    case.update(attempt=None, grant=None, desired=None, hold=hold)
