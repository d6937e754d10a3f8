"""Ending an attempt that has rebooted, and deciding whether its trouble counts against the release."""

from haulout.api.host import Attempt, Hold, Result
from haulout.plan.core.reasons import short
from haulout.plan.disruption.steps.attempts import HostStep, fire
from haulout.plan.disruption.transitions import Trigger
from haulout.plan.model.checks import PODS_UNKNOWN, Checks
from haulout.plan.model.cluster import Pass
from haulout.plan.model.failures import story
from haulout.plan.model.indexes import pushed_digest, pushed_digests
from haulout.plan.model.node_pods import forget_node_pods
from haulout.plan.model.outcomes import new_outcome
from haulout.plan.model.peers import shared_trouble
from haulout.plan.model.pool import Pool


def end(
    run: Pass, pool: Pool, host: HostStep, attempt: Attempt, result: Result, why: str, *, final: bool = True
) -> None:
    """The outcome is stored by the very write that frees the slot, so it is counted exactly once.

    Unless it is `final`, the host may be given the same release again without anyone asking.
    """
    agent, goal, spec = host.member.agent, attempt.goal, host.spec
    if why and agent and agent.claim and agent.claim.explanation and not agent.claim.reboot_ignored:
        why = f"{why}; the host says: {agent.claim.explanation}"
    outcome = new_outcome(run, pool, host.stored, attempt, result, why)
    host.update(desired=None, retry=spec.retry and not final, last_outcome=outcome)
    host.serve_requests(attempt)
    if outcome.succeeded:
        host.update(last_failure=None if run.traits[attempt.cause].judges_release else spec.last_failure)
        to = f" to {short(goal.release.id)}" if goal else ""
        host.record_event(result, f"The host has passed its soak after its {attempt.cause.noun}{to}")
    else:
        host.update(hold=Hold(attempt.cause), last_failure=outcome if goal and final else spec.last_failure)
        if goal and not final and host.member.runs(goal):
            # Should it now go back by itself, that is drift, and no reason to give it the release again.
            host.update(verified_on=goal.id)
        host.record_event(result, f"The host {story(outcome)}", warning=True)
    fire(run, host, Trigger.SOAKED if outcome.succeeded else Trigger.FAILED)


def end_if_fallen_back(run: Pass, pool: Pool, host: HostStep, attempt: Attempt) -> bool:
    if runs := runs_instead(run, pool, host, attempt):
        end(run, pool, host, attempt, Result.FELL_BACK, f"it runs {runs}")
    return bool(runs)


def runs_instead(run: Pass, pool: Pool, host: HostStep, attempt: Attempt) -> str:
    """What the host runs, if that is known and is not the attempt's goal."""
    agent = host.member.agent
    if attempt.goal is None or agent is None or agent.booted is None or agent.runs(attempt.goal):
        return ""
    if attempt.goal.release.matches(agent.booted):
        return "the release without the new files"
    if pool.deployed and agent.runs(pool.goal_of(pool.deployed)):
        return pool.state.deployed
    return short(pushed_digest(host.stored, agent.booted, pushed_digests(run.snapshot)) or agent.booted.id)


def end_unhealthy(
    run: Pass, pool: Pool, host: HostStep, attempt: Attempt, checks: Checks, prefix: str = ""
) -> None:
    """For a host whose time to pass its checks is up."""
    old = set(attempt.failing_before) if run.traits[attempt.cause].judges_release else set()
    new = {name: text for name, text in checks.failing.items() if name not in old}
    shared = shared_trouble(run, pool, host, checks.failing, attempt.goal)
    if shared is None:
        host.waits += (PODS_UNKNOWN(),)
        return
    forget_node_pods(host, shared)
    if blamed := [text for name, text in new.items() if name not in shared]:
        end(run, pool, host, attempt, Result.UNHEALTHY, prefix + blamed[0])
    elif left := [text for name, text in checks.failing.items() if name not in shared]:
        end(run, pool, host, attempt, Result.INCONCLUSIVE, f"{left[0]}, as it was before the reboot")
    else:
        why = f"{checks.problem}, for a cause that is not limited to the updated hosts"
        end(run, pool, host, attempt, Result.INCONCLUSIVE, why, final=False)
        host.update(retry=False)  # It has had the update that was asked for.


def end_on_notice(run: Pass, pool: Pool, host: HostStep, attempt: Attempt, problem: str) -> None:
    why = f"it had come up healthy, but then {attempt.notice}, and now {problem}"
    end(run, pool, host, attempt, Result.INCONCLUSIVE, why, final=False)
