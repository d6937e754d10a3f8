"""Ending a planned drain before its reboot. Each such end is one of the host's three tries."""

from haulout.api.host import Attempt
from haulout.plan.core.reasons import Reason, describe_all
from haulout.plan.disruption import room
from haulout.plan.disruption.backoff import back_off
from haulout.plan.disruption.budget import OVER_BUDGET
from haulout.plan.disruption.steps.attempts import HostStep, fire, is_for, why_withdrawn, withdraw
from haulout.plan.disruption.transitions import Trigger
from haulout.plan.model.cluster import Pass
from haulout.plan.model.drains import look_ahead
from haulout.plan.model.pool import Pool

REST_SECONDS = 60


def abandon(run: Pass, pool: Pool, host: HostStep, attempt: Attempt) -> None:
    """Without the count, a cause that comes and goes would have the host drained without end."""
    if host.member.marks.slot != attempt.id or _was_asked_for(run, pool, host, attempt):
        withdraw(run, host)
        return
    why = f"The drain was abandoned. At that time: {why_withdrawn(host)}"
    ahead = look_ahead(run, pool, host.member, run.now)
    # A change to the pods in the way earns another try, unless the node's own trouble changes them.
    blockers = ahead.fingerprint if ahead.blockers and host.member.ready else ""
    why = f"{why} {describe_all(ahead.blockers)}" if blockers else why
    for_room = host.taken_back is not None and host.taken_back.why is room.NEEDED
    back_off(run, host, why, REST_SECONDS, blockers, needs_room=for_room)
    fire(run, host, Trigger.WITHDRAWN)


def _was_asked_for(run: Pass, pool: Pool, host: HostStep, attempt: Attempt) -> bool:
    """A pause, a lower budget, a new target and a request for maintenance are people's own doing."""
    if not run.traits[attempt.cause].lends and any(run.traits[need.cause].lends for need in host.needs):
        return True
    lowered = host.taken_back is not None and host.taken_back.why is OVER_BUDGET
    paused = pool.spec.rollout.paused and run.traits[attempt.cause].is_rollout
    return lowered or paused or not any(is_for(attempt, need) for need in host.needs)


def give_up(
    run: Pass,
    pool: Pool,
    host: HostStep,
    reasons: tuple[Reason, ...],
    seconds: int,
    *,
    dead_end: bool = False,
) -> bool:
    """For a drain whose time is up. Returns False while what blocks it is still being read."""
    ahead = look_ahead(run, pool, host.member, run.now)
    if not ahead.loading:
        what = "cannot finish" if dead_end else f"did not finish in {seconds} s"
        back_off(
            run,
            host,
            f"The drain {what}: {describe_all(reasons)}",
            seconds,
            ahead.fingerprint,
            dead_end=dead_end,
        )
        fire(run, host, Trigger.TIMED_OUT)
    return not ahead.loading
