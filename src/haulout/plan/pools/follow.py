"""From the owner's image or version to the releases that it has named."""

from haulout.api.release import Release
from haulout.api.state import SIGHTINGS, Followed
from haulout.plan.drivers import driver_for
from haulout.plan.model.cluster import Pass
from haulout.plan.model.pool import Pool
from haulout.plan.pools.findings import Findings


def source_of(pool: Pool) -> str:
    return driver_for(pool.spec.driver).source(pool.spec)


def follow_source(run: Pass, pool: Pool, found: Findings) -> tuple[Release, ...]:
    """What the owner's image or version has resolved to, oldest first. Empty if nothing is known yet."""
    source, followed = source_of(pool), pool.state.followed
    if followed is not None and followed.source != source:
        followed = None
    resolved = driver_for(pool.spec.driver).resolve(run, pool, followed)
    found.blockers += filter(None, [resolved.blocker])
    found.faults += filter(None, [resolved.fault])
    found.awaits_image, found.first_fetch_running = resolved.awaits_image, resolved.first_fetch_running
    seen = followed.releases if followed else ()
    if resolved.newest is not None and (resolved.newest[0],) != seen[-1:]:
        release, at = resolved.newest
        # Only `after` ever takes a release that is not the newest.
        earlier = [old for old in seen if old.id != release.id] if pool.spec.rollout.after else []
        seen = (*earlier, release)[-SIGHTINGS:]
        pool.update(followed=Followed(source, at, seen))
    return seen
