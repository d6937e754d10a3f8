"""From the claimed grant to an outcome, and a failed host's recovery."""

from datetime import datetime, timedelta

from msgspec.structs import replace

from haulout.api.host import AgentReport, Attempt, Hold, Outcome, Result, Revert, kernel_boot
from haulout.plan.core.reasons import Why, bounded, short
from haulout.plan.disruption.backoff import back_off
from haulout.plan.disruption.steps.attempts import HostStep, fire
from haulout.plan.disruption.transitions import Trigger
from haulout.plan.drivers import driver_for
from haulout.plan.model.cluster import Pass
from haulout.plan.model.failures import failure_reason, story
from haulout.plan.model.node_marks import has_followed
from haulout.plan.model.pool import Pool

_REST_SECONDS = 60
_RECONNECT_SECONDS = 90

NO_NEW_BOOT = Why(
    "Rebooting", "Haulout is waiting for a new boot", "The agent has until {until} to report it"
)
NO_NEW_BOOT_OR_REVERT = Why(
    "Rebooting",
    "Haulout is waiting for a new boot",
    "The agent has until {until} to report it. With no agent {seconds} s into that boot, the host reverts",
)
WRONG_FILES = Why(
    "UnwantedFiles",
    "The host booted with the files of a failed update, so it stays cordoned",
    "Haulout reboots it once more, unless the rollout is paused",
)
UNVERIFIED = Why(
    "Verifying", "The host has rebooted, but {problem}", "It has until {until} to become healthy"
)
UNCORDONING = Why("Uncordoning", "Haulout is uncordoning the node")
SOAKING = Why(
    "Soaking",
    "The host is back in service, and Haulout is watching its health",
    "It keeps its slot until {until}",
)
RECOVERING = Why("Recovering", "The node is healthy again", "It is uncordoned at {until}")
STILL_OUT = Why(
    "Held", "The node stays cordoned, because {problem}", "Repair, delete or skip the node", stalls=True
)
SETTLING = Why(
    "Recovering",
    "The host fell back, and stays cordoned because {problem}",
    "It has until {until} to become healthy",
)


def _deadline(pool: Pool, attempt: Attempt) -> datetime:
    timeout = timedelta(seconds=pool.spec.disruption.reboot_timeout_seconds)
    deadline = (attempt.claimed_at or attempt.since) + timeout
    if attempt.outage_ended_at is None:
        return deadline
    # The host may have begun to revert just before the API server came back.
    to_revert = timeout - timedelta(seconds=driver_for(pool.spec.driver).revert_after_seconds(pool.spec))
    return max(deadline, attempt.outage_ended_at + to_revert)


def rebooting(run: Pass, pool: Pool, host: HostStep, attempt: Attempt) -> None:
    member, given, agent = host.member, host.spec.grant, host.member.agent
    old_boot, regained = given.boot if given else "", run.snapshot.api_regained_at
    if given and given.revert and _outage_explains_revert(run, attempt, given.revert):
        attempt = replace(attempt, outage_ended_at=regained)
        host.update(attempt=attempt)
    deadline = _deadline(pool, attempt)
    if regained:
        # The host could not report during an outage either, and that must not count against the release.
        grace = min(_RECONNECT_SECONDS, pool.spec.disruption.reboot_timeout_seconds)
        deadline = max(deadline, regained + timedelta(seconds=grace))
    if agent is None or agent.boot == old_boot:
        if agent and agent.claim and agent.claim.renounced:
            back_off(
                run, host, f"The agent did not reboot the host: {agent.claim.explanation}", _REST_SECONDS
            )
            host.update(desired=None)
            fire(run, host, Trigger.RENOUNCED)
        elif deadline > run.now and given and given.revert:
            host.waits += (NO_NEW_BOOT_OR_REVERT(deadline, seconds=given.revert.after_seconds),)
        elif deadline > run.now:
            host.waits += (NO_NEW_BOOT(deadline),)
        elif member.node.status.node_info.boot_id in ("", kernel_boot(old_boot)):
            _end(run, pool, host, attempt, Result.NEVER_RETURNED, "no new boot was seen in time")
        else:
            _end(run, pool, host, attempt, Result.UNHEALTHY, "it has rebooted, but its agent does not report")
    elif not _has_left_goal(run, pool, host, attempt, agent):
        problem = member.unfit(pool.spec.disruption.readiness_gates)
        if attempt.goal and not member.runs(attempt.goal):
            problem = "its agent cannot tell what it runs"
        if problem and deadline > run.now:
            host.waits += (UNVERIFIED(deadline, problem=problem),)
        elif problem or (agent.claim and agent.claim.boots_since > 1):
            _end(run, pool, host, attempt, Result.UNHEALTHY, problem or "it rebooted again by itself")
        else:
            host.update(
                hold=None, backoff=None, retry=False, reboots_served_until=attempt.granted_at or run.now
            )
            host.update(verified_on=attempt.goal.id if attempt.goal else host.spec.verified_on)
            fire(run, host, Trigger.VERIFIED, verified_boot=agent.boot, ready_since=member.ready_since)


def _outage_explains_revert(run: Pass, attempt: Attempt, revert: Revert) -> bool:
    """An agent needs the API server to start and to confirm. A short outage leaves it time for both."""
    lost, regained = run.snapshot.api_lost_at, run.snapshot.api_regained_at
    if lost is None or regained is None:
        return False
    lasted = regained - max(lost, attempt.granted_at or attempt.since)
    return lasted >= timedelta(seconds=revert.after_seconds / 2)


def _has_left_goal(run: Pass, pool: Pool, host: HostStep, attempt: Attempt, agent: AgentReport) -> bool:
    if attempt.goal is None or agent.booted is None or host.member.runs(attempt.goal):
        return False
    runs = short(agent.booted.id)
    if attempt.goal.release.matches(agent.booted):
        runs = "the release without the new files"
    elif pool.deployed and host.member.runs(pool.goal_of(pool.deployed)):
        runs = pool.deployed.name
    _end(run, pool, host, attempt, Result.FELL_BACK, f"it runs {runs}")
    return True


def soaking(run: Pass, pool: Pool, host: HostStep, attempt: Attempt) -> None:
    member, agent = host.member, host.member.agent
    if agent and _has_left_goal(run, pool, host, attempt, agent):
        return
    if agent and (agent.boot != attempt.verified_boot or not member.same_boot):
        problem = "it rebooted by itself"
    else:
        blinked = "it stopped being Ready for a moment" if member.ready_since != attempt.ready_since else ""
        problem = member.unfit(pool.spec.disruption.readiness_gates) or blinked
    if problem:
        _end(run, pool, host, attempt, Result.UNHEALTHY, f"in its soak {problem}")
    elif has_soaked(run, pool, host):
        _end(run, pool, host, attempt, Result.SUCCEEDED, "")


def has_soaked(run: Pass, pool: Pool, host: HostStep) -> bool:
    since = host.member.marks.since
    if since is None or not has_followed(host.member, host.stored.spec):
        host.waits += (UNCORDONING(),)
        return False
    until = since + timedelta(seconds=pool.spec.disruption.min_ready_seconds)
    if until > run.now:
        host.waits += (SOAKING(until),)
    return until <= run.now


def _end(run: Pass, pool: Pool, host: HostStep, attempt: Attempt, result: Result, why: str) -> None:
    """The outcome is stored by the very write that frees the slot, so it is counted exactly once."""
    agent, goal = host.member.agent, attempt.goal
    served = max(host.spec.reboots_served_until, attempt.granted_at or run.now)
    reverted = result is Result.FELL_BACK and bool(agent and agent.claim and agent.claim.reverted)
    during_outage = reverted and attempt.outage_ended_at is not None
    host.update(desired=None, retry=host.spec.retry and during_outage, reboots_served_until=served)
    if why and agent and agent.claim and agent.claim.explanation:
        why = f"{why}; the host says: {agent.claim.explanation}"
    outcome = Outcome(
        attempt=attempt.id,
        host=host.name,
        cause=attempt.cause,
        result=result,
        started_at=attempt.started_at,
        at=run.now,
        deadline=_deadline(pool, attempt),
        revision=goal.revision if goal else "",
        release=goal.release.id if goal else "",
        files_digest=goal.files_digest if goal else "",
        booted=agent.booted.id if agent and agent.booted else "",
        explanation=bounded(why, 1024),
        during_removal=host.member.removing and result in (Result.NEVER_RETURNED, Result.UNHEALTHY),
        during_outage=during_outage,
    )
    host.update(last_outcome=outcome)
    if during_outage:
        host.update(hold=Hold(attempt.cause))
        excuse = "The API server was unreachable, so the release is not blamed"
        back_off(run, host, f"{excuse}, although the host {story(outcome)}", _REST_SECONDS)
    elif outcome.failed:
        host.update(hold=Hold(attempt.cause), last_failure=outcome if goal else host.spec.last_failure)
        host.record_event(result, f"The host {story(outcome)}", warning=True)
    else:
        host.update(last_failure=None if run.traits[attempt.cause].judges_release else host.spec.last_failure)
        host.record_event(
            result,
            f"The host has passed its soak after its {attempt.cause.lower()}"
            + (f" to {short(goal.release.id)}" if goal else ""),
        )
    fire(run, host, Trigger.FAILED if outcome.failed else Trigger.SOAKED)


def recover(run: Pass, pool: Pool, host: HostStep, hold: Hold) -> None:
    """Lets a failed host back into service once it has been healthy, in one boot, for as long as a soak."""
    agent, outcome = host.member.agent, host.spec.last_outcome
    failure = outcome if outcome and outcome.failed and outcome.cause is hold.cause else None
    fell_back = failure is not None and failure.result is Result.FELL_BACK
    boot = agent.boot if agent else ""
    problem = why_unfit_to_return(pool, host)
    until = (hold.healthy_since or run.now) + timedelta(seconds=pool.spec.disruption.min_ready_seconds)

    if host.member.must_reboot_again:
        host.blockers += (WRONG_FILES(),)
    elif problem and failure and fell_back and failure.deadline > run.now:
        host.blockers += (SETTLING(failure.deadline, problem=problem),)
        host.recovery_expected = True
    elif problem:
        host.update(hold=Hold(hold.cause))
        # Where a repair or another update may fix it, their gates say what it waits for.
        if not (host.symptom or (host.may_stage and host.spec.broken_by_update)):
            reasons = (failure and failure_reason(pool, failure), STILL_OUT(problem=problem))
            host.blockers += tuple(each for each in reasons if each and each not in host.blockers)
    elif not fell_back and (hold.healthy_since is None or hold.healthy_boot != boot):
        host.update(hold=Hold(hold.cause, run.now, boot))
    elif not fell_back and until > run.now:
        host.blockers += (RECOVERING(until),)
        host.recovery_expected = True
    else:
        host.update(hold=None, retry=host.spec.retry and bool(failure and failure.during_outage))
        host.record_event("Recovered", "The host is healthy again, and goes back into service")


def why_unfit_to_return(pool: Pool, host: HostStep) -> str:
    agent = host.member.agent
    if agent is None and host.spec.broken_by_update:
        return "its agent has not reported"
    if host.member.may_reboot:
        return "the reboot that its agent claimed has not happened"
    if agent and agent.armed:
        return "a reboot would still apply the failed release"
    if agent and agent.unwanted_files:
        return "it booted with the files of the failed update, and needs one more reboot"
    if host.symptom:
        return f"it is unhealthy ({host.symptom})"
    return host.member.unfit(pool.spec.disruption.readiness_gates)
