"""What each host needs, whether or not it may have it now."""

from datetime import datetime

from haulout.api.host import Cause, Goal
from haulout.api.pool import Direction, RequestKind
from haulout.plan.core.reasons import Reason, Why
from haulout.plan.model.drift import drift_reason, is_adrift, note_arrival
from haulout.plan.model.pool import Case, Pass, Pool, Want
from haulout.plan.model.quarantine import Ban
from haulout.plan.pools.requests import asked_since, latest

REVISION_LOST = Why(
    "NoWayBack",
    "the deployed revision {revision} no longer exists",
    "restore it, skip the node, or set another target or `deletion.policy: Abandon`",
    stalls=True,
)
_REPAIR = Want(Cause.REPAIR)
_REBOOT = Want(Cause.REBOOT)


def decide_wants(run: Pass, pool: Pool) -> None:
    goal = pool.goal_of(pool.target) if pool.target else None
    update = Want(Cause.UPDATE, goal)
    deletion = pool.state.deletion
    backwards = deletion is not None and deletion.direction is Direction.ROLL_BACK
    ban = run.ban_on(goal) if goal and pool.spec.crash_tolerance.on_trip == "Rollback" else None
    retries = latest(pool, RequestKind.RETRY)
    reboots = {} if pool.object.deleting else latest(pool, RequestKind.REBOOT)

    for case in pool.members:
        if case.host.deleting and not pool.object.deleting:
            continue
        if case.spec.retry and pool.state.pin and goal is None:
            case.update(retry=False)  # It was asked for before the restore.
        if retries:
            _apply_retry(case, retries, goal)
        agent = case.member.agent
        if goal and agent and agent.booted:
            if backwards or (ban and _took(case, goal, ban)):
                _want_rollback(pool, case)
            elif case.member.runs(goal) and not (case.spec.retry and case.spec.hold):
                note_arrival(pool, case, goal)
            elif is_adrift(pool, case, goal):
                case.update(drifted_at=case.spec.drifted_at or run.now)
                case.troubles += (drift_reason(pool, case, goal),)
            else:
                case.change = update
                if case.spec.drifted_at:
                    case.update(drifted_at=None)
        if case.spec.ailment:
            case.wants += (_REPAIR,)
        if case.change:
            case.wants += (case.change,)
        if reboots and asked_since(reboots, case.name, case.spec.served_at):
            case.wants += (_REBOOT,)
            backoff = case.spec.backoff
            if backoff and not backoff.revision and asked_since(reboots, case.name, backoff.at):
                case.update(backoff=None)
        elif case.member.must_reboot_again:
            case.wants += (_REBOOT,)


def _want_rollback(pool: Pool, case: Case) -> None:
    back = way_back(pool, case)
    if isinstance(back, Reason):
        case.troubles += (back,)
    elif back:
        case.change = Want(Cause.ROLLBACK, back)


def _took(case: Case, goal: Goal, ban: Ban) -> bool:
    agent = case.member.agent
    if agent is None or not ban.stored:
        return False
    return goal.release.matches(agent.booted) and ban.files_digest in (None, agent.files_digest)


def way_back(pool: Pool, case: Case) -> Goal | Reason | None:
    """Where a rollback takes this host. None if it is there already, or never left."""
    member, original = case.member, case.spec.original
    untouched = original is None or member.runs(original)
    if not pool.state.deployed:
        # The files of an earlier pool are not on record, so going back means having none of ours.
        goal = None if original is None or untouched else Goal(original.release)
    elif pool.deployed is None:
        return REVISION_LOST(revision=pool.state.deployed)
    elif untouched and not any(member.runs(pool.goal_of(each)) for each in pool.revisions.values()):
        goal = None  # It joined on a release of its own, which it has never left.
    else:
        goal = pool.goal_of(pool.deployed)
    return goal if goal and not member.runs(goal) else None


def _apply_retry(case: Case, retries: dict[str, datetime], goal: Goal | None) -> None:
    """Forgets whatever had stopped this host before someone asked for a retry."""
    spec = case.spec
    if spec.last_failure and asked_since(retries, case.name, spec.last_failure.at):
        behind = goal is not None and not case.member.runs(goal)
        case.update(last_failure=None, retry=behind or spec.broken_by_update)
    if spec.drifted_at and asked_since(retries, case.name, spec.drifted_at):
        case.update(drifted_at=None, retry=True)
    if spec.backoff and asked_since(retries, case.name, spec.backoff.at):
        case.update(backoff=None)
    if (
        spec.ailment
        and spec.ailment.exhausted_at
        and asked_since(retries, case.name, spec.ailment.exhausted_at)
    ):
        case.update(ailment=None)
    if spec.repairs and asked_since(retries, case.name, spec.repairs[-1]):
        case.update(repairs=())
