"""A followed tag's newest release, while it waits for the pools in `rollout.after`."""

from datetime import datetime

from msgspec.structs import replace

from haulout.api.pool import Upcoming
from haulout.api.release import Goal, Release
from haulout.plan.core.reasons import Reason, Why, short
from haulout.plan.model.cluster import Pass
from haulout.plan.model.pool import Pool
from haulout.plan.pools.canary import after_problem, backed_out_in, soak_wait, soak_waits
from haulout.plan.pools.findings import Findings

_MOVED = "{source} has moved to {release}, which"
_OR_NOW = "To take it now, run `haulout expedite {pool} --release {release}`"
_REPLACE = "Publish another release, or name a digest or version"
SOAKING = Why(
    "AfterPool",
    f"{_MOVED} has not yet soaked in {{others}}",
    f"This pool takes it when that soak ends, at {{until}}. {_OR_NOW}",
)
NOT_YET_SOAKING = Why(
    "AfterPool",
    f"{_MOVED} has not yet soaked in {{others}}",
    f"This pool takes it once every host there has run it for {{seconds}} s. {_OR_NOW}",
)
TOO_FAST = Why(
    "AfterPool",
    "{source} moves too fast: it has moved again before any new release soaked in {others}",
    "Shorten soakSeconds, move the tag less often, or name a digest",
)
QUARANTINED = Why("AfterPool", f"{_MOVED} is quarantined", _REPLACE)
BACKED_OUT = Why("AfterPool", f"{_MOVED} an undo has backed out of {{others}}", _REPLACE)


def objection(run: Pass, pool: Pool, source: str, release: Release) -> Reason | None:
    """Why nobody should hurry this release."""
    facts = {"source": source, "release": short(release.id)}
    if run.quarantine_on(replace(pool.target.goal, release=release) if pool.target else Goal(release)):
        return QUARANTINED(None, **facts)
    own = [pool.name] if pool.past.backed_out_release(release.id) else []
    if others := frozenset((*own, *backed_out_in(run, pool, release))):
        return BACKED_OUT(None, **facts, others=others)
    return None


def announce(
    run: Pass, pool: Pool, found: Findings, source: str, seen: tuple[Release, ...], taken: Release
) -> None:
    """Says what comes after the release that the pool takes, and when."""
    newest, ids = seen[-1], [release.id for release in seen]
    if taken.id == newest.id:
        return
    if reason := after_problem(run, pool) or objection(run, pool, source, newest):
        found.newer_release.append(reason)
        return
    waits = soak_waits(run, pool, newest)
    ends: list[datetime] = [wait.until for wait in waits.values() if wait.until]
    until = max(ends) if ends and len(ends) == len(waits) else None
    facts = {"source": source, "others": frozenset(waits), "pool": pool.name, "release": short(newest.id)}
    found.upcoming = Upcoming(newest.id, until)
    passed_over = len(ids) - 1 - (ids.index(taken.id) if taken.id in ids else -1)
    seconds = max((after.soak_seconds for after in pool.spec.rollout.after if after.pool in waits), default=0)
    if passed_over > 1 or soak_wait(run, pool, taken):
        found.newer_release.append(TOO_FAST(source=source, others=facts["others"]))
    found.newer_release.append((SOAKING if until else NOT_YET_SOAKING)(until, **facts, seconds=seconds))
