"""Where a host goes back to."""

from haulout.api.pool import Direction
from haulout.api.release import Goal
from haulout.plan.core.reasons import Reason, Why
from haulout.plan.model.cluster import Pass
from haulout.plan.model.host import Host
from haulout.plan.model.pool import Pool

REVISION_LOST = Why(
    "NoWayBack",
    "The deployed revision {revision} no longer exists",
    "Restore it, skip the node, or set another target or `deletion.policy: Abandon`",
    stalls=True,
)


def way_back(pool: Pool, host: Host) -> Goal | Reason | None:
    """Where a rollback takes this host. None if it is there already, or never left."""
    member, original = host.member, host.spec.original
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


def hosts_going_back(run: Pass, pool: Pool, hosts: list[Host]) -> list[Host]:
    """Those that must leave the target: all in a deletion that rolls back, or those on a quarantined one."""
    if pool.target is None:
        return []
    goal, deletion = pool.goal_of(pool.target), pool.state.deletion
    if deletion is not None and deletion.direction is Direction.ROLL_BACK:
        return [host for host in hosts if host.member.agent and host.member.agent.booted]
    quarantine = run.quarantine_on(goal) if pool.spec.crash_tolerance.on_trip == "Rollback" else None
    if quarantine is None or not quarantine.stored:
        return []
    return [
        host
        for host in hosts
        if (agent := host.member.agent)
        and goal.release.matches(agent.booted)
        and quarantine.files_digest in (None, agent.files_digest)
    ]
