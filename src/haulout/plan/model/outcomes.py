"""The record of how an attempt ended."""

from datetime import datetime, timedelta

from haulout.api.host import Attempt, ManagedHost, Outcome, Result, Step
from haulout.plan.core.reasons import bounded
from haulout.plan.model.cluster import Pass
from haulout.plan.model.pool import Pool

_RECONNECT = timedelta(seconds=90)
_FIRST_LOOK = timedelta(seconds=30)


def reboot_deadline(pool: Pool, attempt: Attempt) -> datetime:
    return (attempt.claimed_at or attempt.since) + pool.reboot_timeout


def after_any_outage(run: Pass, pool: Pool, deadline: datetime) -> datetime:
    """While the API server was lost the host could not report, which must not count against the release."""
    regained = run.snapshot.api_regained_at
    return max(deadline, regained + min(_RECONNECT, pool.reboot_timeout)) if regained else deadline


def new_outcome(
    run: Pass, pool: Pool, stored: ManagedHost, attempt: Attempt, result: Result, why: str
) -> Outcome:
    agent, goal = stored.status.agent, attempt.goal
    return Outcome(
        attempt=attempt.id,
        host=stored.name,
        cause=attempt.cause,
        result=result,
        started_at=attempt.started_at,
        at=run.now,
        deadline=reboot_deadline(pool, attempt),
        revision=goal.revision if goal else "",
        release=goal.release.id if goal else "",
        files_digest=goal.files_digest if goal else "",
        booted=agent.booted.id if agent and agent.booted else "",
        explanation=bounded(why, 1024),
        unknown_kernel=bool(attempt.kernels and not (attempt.kernels.next or goal)),
        serial=pool.serial + 1,
    )


def _was_unwatched(run: Pass, attempt: Attempt) -> bool:
    """Whether the controller has only just started or reconnected, in the middle of this step."""
    since = run.snapshot.api_regained_at or run.snapshot.started_at
    return since is not None and attempt.since < since and run.now < since + _FIRST_LOOK


def verdict_on_deleted(run: Pass, stored: ManagedHost) -> tuple[Result, str] | None:
    """For a host whose Node was deleted during its attempt. None if it had not begun to reboot."""
    attempt, given, agent = stored.spec.attempt, stored.spec.grant, stored.status.agent
    if attempt is None or not run.traits[attempt.cause].reboots:
        return None
    if attempt.step is Step.SOAKING:
        rebooted = agent is not None and agent.boot != attempt.verified_boot
        if (attempt.interrupted_at or rebooted) and not attempt.notice:
            return Result.UNHEALTHY, "it failed in its soak, and then its Node was deleted"
        if _was_unwatched(run, attempt) and not attempt.notice:
            return (
                Result.UNHEALTHY,
                "its Node was deleted in its soak, with no notice, while no controller was watching",
            )
        return Result.INCONCLUSIVE, "it had come up healthy, and someone removed its Node during its soak"
    claim = agent.claim if agent and agent.claim and given and agent.claim.grant == given.id else None
    if (claim and not claim.renounced) or (claim is None and attempt.step is Step.REBOOTING):
        return Result.NEVER_RETURNED, "its Node was deleted before it had come up healthy"
    return None
