"""Deleting a pool: decide the direction once, converge, then release."""

from msgspec.structs import replace

from haulout.api.host import Goal
from haulout.api.pool import Direction
from haulout.api.state import Deletion
from haulout.plan.core.reasons import Why
from haulout.plan.disruption.needs import way_back
from haulout.plan.model.drift import is_adrift
from haulout.plan.model.pool import Case, Pass, Pool
from haulout.plan.pools.revisions import is_verified

_REPORT_SECONDS = 60

COUNTING = Why("Deciding", "not every host has said what it runs", "their reports, or a minute")


def steer_deletion(run: Pass, pool: Pool) -> None:
    deletion = pool.state.deletion
    if not pool.object.deleting or (deletion and deletion.releasing):
        return
    if pool.target is None or pool.spec.deletion.policy == "Abandon":
        _release(pool)
        return
    goal = pool.goal_of(pool.target)
    ban = run.ban_on(goal)
    if ban and not ban.stored:
        return
    if deletion is None:
        _decide(run, pool, goal, quarantined=ban is not None)
    elif ban and deletion.direction is Direction.ROLL_FORWARD:
        _turn(pool, replace(deletion, direction=Direction.ROLL_BACK, quarantined=True))
    elif not pool.unreadable and not any(is_unsettled(pool, case, goal) for case in pool.members):
        _release(pool)


def _decide(run: Pass, pool: Pool, goal: Goal, *, quarantined: bool) -> None:
    # A ManagedHost that was deleted along with the pool has just been made again, and has no report yet.
    if any(
        case.spec.original and not case.member.agent and not run.reached(case.spec.served_at, _REPORT_SECONDS)
        for case in pool.members
    ):
        pool.holds.append(COUNTING())
        return
    if quarantined:
        # Once the quarantined release has been deployed there is no way to go, forward or back.
        idle = all(entry.deployed_at for entry in pool.state.history[-1:])
    else:
        idle = not any(is_unsettled(pool, case, goal) for case in pool.members)
    if idle:
        _release(pool)
        return
    updated, total = sum(is_verified(case, goal) for case in pool.members), len(pool.members)
    threshold = pool.spec.deletion.threshold_percent
    forward = updated * 100 >= threshold * total and not quarantined
    direction = Direction.ROLL_FORWARD if forward else Direction.ROLL_BACK
    _turn(pool, Deletion(direction, updated, total, threshold, quarantined))


def _turn(pool: Pool, deletion: Deletion) -> None:
    pool.update(deletion=deletion)
    pool.note("DeletionDecided", describe_decision(deletion))


def _release(pool: Pool) -> None:
    pool.update(deletion=replace(pool.state.deletion or Deletion(), releasing=True))
    pool.note("Releasing", "Releasing the hosts as they are now")


def is_unsettled(pool: Pool, case: Case, target: Goal) -> bool:
    """Whether the deletion still has to wait for this host."""
    spec, agent, deletion = case.spec, case.member.agent, pool.state.deletion
    if (spec.attempt and spec.attempt.goal) or spec.broken_by_update:
        return True
    if agent is None or agent.booted is None:
        return spec.original is not None
    if deletion and deletion.direction is Direction.ROLL_BACK:
        return way_back(pool, case) is not None
    return not is_verified(case, target) and not is_adrift(pool, case, target)


def describe_decision(deletion: Deletion) -> str:
    forward = deletion.direction is Direction.ROLL_FORWARD
    share = deletion.updated * 100 // max(deletion.total, 1)
    why = f"{'at or above' if forward else 'below'} the threshold of {deletion.threshold_percent}%"
    return (
        f"Rolling {'forward' if forward else 'back'}: {deletion.updated} of {deletion.total} ({share}%) "
        f"were updated, {'and the target is quarantined' if deletion.quarantined else why}"
    )
