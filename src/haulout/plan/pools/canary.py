"""`rollout.after`: a release soaks in other pools first."""

from collections.abc import Iterable
from datetime import timedelta

from haulout.api.pool import After
from haulout.api.release import Goal, Release
from haulout.api.state import Run
from haulout.plan.core.reasons import Category, Reason, Why, short, some
from haulout.plan.model.cluster import Pass
from haulout.plan.model.pool import Pool
from haulout.plan.pools.canary_files import runs_with, shared_changes
from haulout.plan.pools.findings import Findings
from haulout.plan.pools.follow import source_of

_REPORT_SECONDS = 300

ASKING = Why(
    "Resolving", "Not every host has said what it runs", "Haulout waits up to five minutes for their reports"
)
_OR_EXPEDITE = "or run `haulout expedite {pool}`"
NOT_RUN = Why(
    "AfterPool",
    "Pool {other} does not yet run {release} on every host, with none down",
    f"Wait for its rollout, {_OR_EXPEDITE}",
)
FILES_NOT_RUN = Why(
    "AfterPool",
    "Pool {other} gets the change of {paths} too, and does not yet have it on every host, with none down",
    f"Roll it out in that pool first, {_OR_EXPEDITE}",
)
FILES_BACKED_OUT = Why(
    "AfterPool",
    "The change of {paths} has not soaked in pool {other}, where an undo has backed it out",
    "Correct or withdraw that change",
)
ELSEWHERE = Why(
    "AfterPool",
    "{release} has not soaked in pool {other}, whose target is another release",
    f"Give that pool this release, {_OR_EXPEDITE}",
)
BACKED_OUT = Why(
    "AfterPool",
    "{release} has not soaked in pool {other}, where an undo has backed it out",
    "Set another image or version",
)
SOAKING = Why(
    "AfterPool", "{release} soaks in pool {other} until {until}", f"Wait until then, {_OR_EXPEDITE}"
)
BROKEN = Why(
    "InvalidSpec",
    "spec.rollout.after: {problem}",
    "Correct that field",
    stalls=True,
    category=Category.INVALID_SPEC,
)


def after_problem(run: Pass, pool: Pool) -> Reason | None:
    for after in pool.spec.rollout.after:
        other = run.pools.get(after.pool)
        if other is None:
            return BROKEN(problem=f"there is no pool {after.pool}")
        if other.spec.driver != pool.spec.driver:
            return BROKEN(problem=f"pool {after.pool} is not a {pool.spec.driver} pool")
    paths, visited = [[pool.name]], set()
    for path in paths:
        for after in run.pools[path[-1]].spec.rollout.after:
            if after.pool == pool.name:
                return BROKEN(problem="these pools wait for each other: " + ", ".join([*path, pool.name]))
            if after.pool in run.pools and after.pool not in visited:
                visited.add(after.pool)
                paths.append([*path, after.pool])
    return None


def soak_wait(run: Pass, pool: Pool, release: Release) -> Reason | None:
    """Why the pool may not take this release yet. It may always have the one that it has deployed."""
    if not pool.spec.rollout.after or (pool.deployed and pool.deployed.goal.release.id == release.id):
        return None
    return after_problem(run, pool) or next(iter(soak_waits(run, pool, release).values()), None)


def soak_waits(run: Pass, pool: Pool, release: Release) -> dict[str, Reason]:
    """By each pool in which the release has yet to soak."""
    named = (after for after in pool.spec.rollout.after if after.pool in run.pools)
    return {after.pool: wait for after in named if (wait := _wait_for(run, pool, after, release))}


def backed_out_in(run: Pass, pool: Pool, release: Release) -> list[str]:
    """The pools in `after` where an undo has backed the release out."""
    others = (run.pools[after.pool] for after in pool.spec.rollout.after if after.pool in run.pools)
    return [other.name for other in others if other.past.backed_out_release(release.id)]


def _wait_for(run: Pass, pool: Pool, after: After, release: Release) -> Reason | None:
    facts = {"pool": pool.name, "other": after.pool, "release": short(release.id)}
    wait = NOT_RUN(None, **facts)
    other = run.pools[after.pool]
    stored = other.stored
    if other.past.backed_out_release(release.id):
        wait = BACKED_OUT(None, **facts)
    elif other.target and other.target.goal.release.id != release.id and source_of(other) != source_of(pool):
        wait = ELSEWHERE(None, **facts)
    periods = (each for each in (stored.spec.runs if stored else ()) if each.release.id == release.id)
    return _until_soaked(run, after, periods, wait, facts)


def files_wait(run: Pass, pool: Pool, goal: Goal) -> Reason | None:
    """Why the pool may not take the goal's files yet."""
    revision = pool.revisions.get(goal.revision)
    for after in pool.spec.rollout.after if revision else ():
        canary = run.pools.get(after.pool)
        if revision and canary and (changes := shared_changes(run, pool, revision, canary)):
            facts = {"pool": pool.name, "other": after.pool, "release": f"The change of {some(changes)}"}
            undone = canary.past.backed_out(revision)
            why = FILES_BACKED_OUT if undone and not undone.release else FILES_NOT_RUN
            wait = why(None, **facts, paths=frozenset(changes))
            if reason := _until_soaked(run, after, runs_with(canary, changes), wait, facts):
                return reason
    return None


def _until_soaked(
    run: Pass, after: After, periods: Iterable[Run], wait: Reason, facts: dict[str, str]
) -> Reason | None:
    for period in periods:
        soaked = period.since + timedelta(seconds=after.soak_seconds)
        if period.until >= soaked if period.until else run.reached(soaked):
            return None
        if period.until is None:
            wait = SOAKING(soaked, **facts)
    return wait


def newest_soaked(
    run: Pass, pool: Pool, found: Findings, source: str, seen: tuple[Release, ...]
) -> Release | None:
    """Which of the releases that `source` has named to take. The gate still holds one that has not soaked."""
    if not pool.spec.rollout.after or (after_problem(run, pool) and not pool.target):
        return seen[-1]
    if pool.target and pool.target.spec.owner.source == source:
        choice = pool.target.goal.release
        ids = [release.id for release in seen]
        newer = seen[ids.index(choice.id) + 1 :] if choice.id in ids else seen
    else:
        first = run.pools.get(pool.spec.rollout.after[0].pool)
        periods = first.stored.spec.runs if first and first.stored else ()
        choice, newer = seen[-1], (*(period.release for period in periods if period.source == source), *seen)
        if len({release.id for release in newer}) > 1 and _awaits_reports(run, pool):
            found.blockers.append(ASKING())
            return None
        # Hosts that are ahead of the soak are not taken back to an older release.
        booted = {host.member.agent.booted for host in pool.members if host.member.agent}
        ahead = [index for index, release in enumerate(newer) if any(map(release.matches, booted))]
        if ahead:
            choice, newer = newer[ahead[-1]], newer[ahead[-1] :]

    return next((release for release in reversed(newer) if not soak_wait(run, pool, release)), choice)


def _awaits_reports(run: Pass, pool: Pool) -> bool:
    silent = (host for host in pool.members if host.member.ready and not host.member.agent)
    return any(not run.reached(host.spec.served_at, _REPORT_SECONDS) for host in silent)
