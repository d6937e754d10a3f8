"""A host that was given back is tried later, three times, and then left alone."""

from collections.abc import Iterator
from datetime import timedelta

from haulout.api.host import Backoff, Goal
from haulout.plan.core.reasons import Category, Reason, Why, bounded
from haulout.plan.model.causes import Need
from haulout.plan.model.cluster import Pass
from haulout.plan.model.drains import dead_end_of, look_ahead
from haulout.plan.model.host import Host
from haulout.plan.model.pool import Pool

TRIES = 3
_FIRST_REST_SECONDS = 300

RESTING = Why("GivenBack", "Haulout gave up try {tries}: {why}", "It tries again at {until}")
GIVEN_UP = Why(
    "GivenUp",
    "Haulout has stopped after try {tries}: {why}",
    "To try again, {change}run `haulout retry {pool}`",
    stalls=True,
    category=Category.NODE_DEGRADED,
)


def _tries(backoff: Backoff | None, goal: Goal | None) -> int:
    """A new target starts afresh."""
    return backoff.tries if backoff and backoff.revision == (goal.revision if goal else "") else 0


def back_off(
    run: Pass,
    host: Host,
    why: str,
    waited_seconds: int,
    blockers: str = "",
    *,
    dead_end: bool = False,
    needs_room: bool = False,
) -> None:
    """The first rest is no longer than the wait that failed, and each further one is twice as long."""
    assert host.spec.attempt is not None
    goal = host.spec.attempt.goal
    tries = _tries(host.spec.backoff, goal) + 1
    rest = timedelta(seconds=min(waited_seconds, _FIRST_REST_SECONDS) << min(tries, TRIES) - 1)
    revision = goal.revision if goal else ""
    host.update(
        backoff=Backoff(
            tries, run.now, run.now + rest, bounded(why, 2000), revision, blockers, dead_end, needs_room
        )
    )
    host.record_event("GivenBack", why, warning=True)


def backoff_gate(run: Pass, pool: Pool, host: Host, need: Need) -> Iterator[Reason]:
    backoff = host.spec.backoff
    tries = _tries(backoff, need.goal)
    if backoff is None or not tries or host.spec.attempt:
        return
    if _is_given_up(run, pool, host, backoff):
        change = "change the pod or PodDisruptionBudget, or " if backoff.blockers else ""
        yield GIVEN_UP(tries=tries, why=backoff.why, change=change, pool=pool.name)
    elif backoff.until > run.now:
        yield RESTING(backoff.until, tries=tries, why=backoff.why)


def _is_given_up(run: Pass, pool: Pool, host: Host, backoff: Backoff) -> bool:
    if not backoff.blockers or not (backoff.dead_end or backoff.tries >= TRIES):
        return backoff.tries >= TRIES
    ahead = look_ahead(run, pool, host.member, backoff.at)
    if backoff.dead_end:
        return not ahead.fingerprint or bool(dead_end_of(run, pool, host.member, ahead).reasons)
    return ahead.fingerprint in ("", backoff.blockers)
