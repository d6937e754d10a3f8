"""A host that was given back is tried later, three times, and then left alone."""

from collections.abc import Iterator
from datetime import timedelta

from haulout.api.host import Attempt, Backoff
from haulout.plan.core.objects import fingerprint
from haulout.plan.core.reasons import Category, Reason, Why, bounded
from haulout.plan.model.causes import Need
from haulout.plan.model.cluster import Pass
from haulout.plan.model.drains import dead_end_of, look_ahead
from haulout.plan.model.host import Host
from haulout.plan.model.pool import Pool

TRIES = 3
_FIRST_REST_SECONDS = 300
_MAINTENANCE = "maintenance/"

RESTING = Why("GivenBack", "Haulout gave up try {tries}: {why}", "It tries again at {until}")
GIVEN_UP = Why(
    "GivenUp",
    "Haulout has stopped after try {tries}: {why}",
    "To try again, {change}run `haulout retry {pool}`",
    stalls=True,
    category=Category.NODE_DEGRADED,
)


MAINTENANCE_GIVEN_UP = Why(
    "GivenUp",
    GIVEN_UP.text,
    "To try again, {change}end the maintenance and start it again",
    stalls=True,
    category=Category.NODE_DEGRADED,
)


def _subject(run: Pass, host: Host, need: Need | Attempt) -> str:
    """What the tries are for. A new target starts afresh, and so does a new request for maintenance."""
    if run.traits[need.cause].lends:
        requests = run.maintenance.active.get(host.name, ())
        return _MAINTENANCE + fingerprint([each.metadata.uid for each in requests])
    return need.goal.revision if need.goal else ""


def _tries(backoff: Backoff | None, subject: str) -> int:
    return backoff.tries if backoff and backoff.revision == subject else 0


def forget_ended_maintenance(run: Pass, host: Host) -> None:
    backoff = host.spec.backoff
    if backoff and backoff.revision.startswith(_MAINTENANCE) and host.name not in run.maintenance.active:
        host.update(backoff=None)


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
    subject = _subject(run, host, host.spec.attempt)
    tries = _tries(host.spec.backoff, subject) + 1
    rest = timedelta(seconds=min(waited_seconds, _FIRST_REST_SECONDS) << min(tries, TRIES) - 1)
    host.update(
        backoff=Backoff(
            tries, run.now, run.now + rest, bounded(why, 2000), subject, blockers, dead_end, needs_room
        )
    )
    host.record_event("GivenBack", why, warning=True)


def backoff_gate(run: Pass, pool: Pool, host: Host, need: Need) -> Iterator[Reason]:
    backoff = host.spec.backoff
    tries = _tries(backoff, _subject(run, host, need)) if backoff else 0
    if backoff is None or not tries or host.spec.attempt:
        return
    if _is_given_up(run, pool, host, backoff):
        change = "change the pod or PodDisruptionBudget, or " if backoff.blockers else ""
        why = MAINTENANCE_GIVEN_UP if run.traits[need.cause].lends else GIVEN_UP
        yield why(tries=tries, why=backoff.why, change=change, pool=pool.name)
    elif backoff.until > run.now:
        yield RESTING(backoff.until, tries=tries, why=backoff.why)


def _is_given_up(run: Pass, pool: Pool, host: Host, backoff: Backoff) -> bool:
    if not backoff.blockers or not (backoff.dead_end or backoff.tries >= TRIES):
        return backoff.tries >= TRIES
    ahead = look_ahead(run, pool, host.member, backoff.at)
    if backoff.dead_end:
        return not ahead.fingerprint or bool(dead_end_of(run, pool, host.member, ahead).reasons)
    return ahead.fingerprint in ("", backoff.blockers)
