"""Deleting a pool: decide the direction once, converge, then release."""

from msgspec.structs import replace

from haulout.api.pool import Direction
from haulout.api.release import Goal
from haulout.api.state import Deletion
from haulout.plan.core.reasons import Why
from haulout.plan.model.cluster import Pass
from haulout.plan.model.drift import has_drifted
from haulout.plan.model.host import Host
from haulout.plan.model.pool import Pool
from haulout.plan.model.rollback import way_back
from haulout.plan.pools.findings import Findings

_REPORT_SECONDS = 60

COUNTING = Why(
    "Deciding", "Not every host has said what it runs", "Haulout waits up to a minute for their reports"
)


def steer_deletion(run: Pass, pool: Pool, found: Findings) -> None:
    deletion = pool.state.deletion
    if not pool.object.deleting or (deletion and deletion.releasing):
        return
    if pool.target is None or pool.spec.deletion.policy == "Abandon":
        _release(pool, found)
        return
    goal = pool.goal_of(pool.target)
    quarantine = run.quarantine_on(goal)
    if quarantine and not quarantine.stored:
        return
    if deletion is None:
        _decide(run, pool, found, goal, quarantined=quarantine is not None)
    elif quarantine and deletion.direction is Direction.ROLL_FORWARD:
        _turn(pool, found, replace(deletion, direction=Direction.ROLL_BACK, quarantined=True))
    elif not pool.unreadable and not any(is_unsettled(pool, host, goal) for host in pool.members):
        _release(pool, found)


def _decide(run: Pass, pool: Pool, found: Findings, goal: Goal, *, quarantined: bool) -> None:
    # A ManagedHost that was deleted along with the pool has just been made again, and has no report yet.
    if any(
        host.spec.original and not host.member.agent and not run.reached(host.spec.served_at, _REPORT_SECONDS)
        for host in pool.members
    ):
        found.blockers.append(COUNTING())
        return
    if quarantined:
        # Once the quarantined release has been deployed there is no way to go, forward or back.
        idle = all(entry.deployed_at for entry in pool.state.history[-1:])
    else:
        idle = not any(is_unsettled(pool, host, goal) for host in pool.members)
    if idle:
        _release(pool, found)
        return
    updated, total = sum(host.is_verified(goal) for host in pool.members), len(pool.members)
    threshold = pool.spec.deletion.threshold_percent
    forward = updated * 100 >= threshold * total and not quarantined
    direction = Direction.ROLL_FORWARD if forward else Direction.ROLL_BACK
    _turn(pool, found, Deletion(direction, updated, total, threshold, quarantined))


def _turn(pool: Pool, found: Findings, deletion: Deletion) -> None:
    pool.update(deletion=deletion)
    found.record_event("DeletionDecided", describe_decision(deletion))


def _release(pool: Pool, found: Findings) -> None:
    pool.update(deletion=replace(pool.state.deletion or Deletion(), releasing=True))
    found.record_event("Releasing", "Haulout is releasing the hosts as they are now")


def is_unsettled(pool: Pool, host: Host, target: Goal) -> bool:
    """Whether the deletion still has to wait for this host."""
    spec, agent, deletion = host.spec, host.member.agent, pool.state.deletion
    if (spec.attempt and spec.attempt.goal) or spec.broken_by_update:
        return True
    if agent is None or agent.booted is None:
        return spec.original is not None
    if deletion and deletion.direction is Direction.ROLL_BACK:
        return way_back(pool, host) is not None
    return not host.is_verified(target) and not has_drifted(pool, host, target)


def describe_decision(deletion: Deletion) -> str:
    forward = deletion.direction is Direction.ROLL_FORWARD
    share = deletion.updated * 100 // max(deletion.total, 1)
    why = f"{'at or above' if forward else 'below'} the threshold of {deletion.threshold_percent}%"
    return (
        f"The pool is rolling {'forward' if forward else 'back'}: "
        f"{deletion.updated} of {deletion.total} ({share}%) were updated, "
        f"{'and the target is quarantined' if deletion.quarantined else why}"
    )
