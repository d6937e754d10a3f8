"""A host that was given back is tried later, three times, and then left alone."""

from collections.abc import Iterator
from datetime import timedelta

from haulout.api.host import Backoff, Goal
from haulout.plan.core.reasons import Reason, Why, bounded
from haulout.plan.drain import forecast
from haulout.plan.model.pool import Case, Pass, Pool, Want

TRIES = 3
_FIRST_REST_SECONDS = 300

RESTING = Why("GivenBack", "try {tries} was given up: {why}", "another try at {until}")
GIVEN_UP = Why(
    "GivenUp", "it is left alone after {tries} tries: {why}", "{change}`haulout retry {pool}`", stalls=True
)


def _tries(backoff: Backoff | None, goal: Goal | None) -> int:
    """A new target starts afresh."""
    return backoff.tries if backoff and backoff.revision == (goal.revision if goal else "") else 0


def back_off(run: Pass, case: Case, why: str, waited_seconds: int, blockers: str = "") -> None:
    """The first rest is no longer than the wait that failed, and each further one is twice as long."""
    assert case.spec.attempt is not None
    goal = case.spec.attempt.goal
    tries = _tries(case.spec.backoff, goal) + 1
    rest = timedelta(seconds=min(waited_seconds, _FIRST_REST_SECONDS) << min(tries, TRIES) - 1)
    revision = goal.revision if goal else ""
    case.update(backoff=Backoff(tries, run.now, run.now + rest, bounded(why, 2000), revision, blockers))
    case.note("GivenBack", why, warning=True)


def backoff_gate(run: Pass, pool: Pool, case: Case, want: Want) -> Iterator[Reason]:
    backoff = case.spec.backoff
    tries = _tries(backoff, want.goal)
    if backoff is None or not tries or case.spec.attempt:
        return
    if tries >= TRIES:
        now_blocked_by = (
            backoff.blockers and forecast(run.snapshot, case.member.node, run.now, backoff.at).fingerprint
        )
        if now_blocked_by in ("", backoff.blockers):
            change = "change the pod or PodDisruptionBudget, or " if backoff.blockers else ""
            yield GIVEN_UP(tries=tries, why=backoff.why, change=change, pool=pool.name)
            return
    if backoff.until > run.now:
        yield RESTING(backoff.until, tries=tries, why=backoff.why)
