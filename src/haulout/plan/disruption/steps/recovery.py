"""A host that an attempt has left cordoned, until it may go back into service."""

from datetime import timedelta

from haulout.api.host import Hold
from haulout.plan.core.reasons import Why
from haulout.plan.disruption.steps.attempts import HostStep
from haulout.plan.disruption.steps.remediation import has_leftovers
from haulout.plan.model.checks import PODS_UNKNOWN, run_checks
from haulout.plan.model.cluster import Pass
from haulout.plan.model.failures import failure_reason
from haulout.plan.model.peers import shared_trouble
from haulout.plan.model.pool import Pool

WRONG_FILES = Why(
    "UnwantedFiles",
    "The host booted with the files of a failed update, so it stays cordoned",
    "Haulout reboots it once more, unless the rollout is paused",
)
RECOVERING = Why("Recovering", "The node is healthy again", "It is uncordoned at {until}")
STILL_OUT = Why(
    "Held", "The node stays cordoned, because {problem}", "Repair, delete or skip the node", stalls=True
)
LEAVES_CORDONED = Why(
    "Held", "The node leaves its pool cordoned, because {problem}", "Uncordon it when you have fixed it"
)
SETTLING = Why(
    "Recovering", "The node stays cordoned, because {problem}", "It has until {until} to become healthy"
)


def recover(run: Pass, pool: Pool, host: HostStep, hold: Hold) -> None:
    """Lets a failed host back into service once it has been healthy, in one boot, for as long as a soak."""
    agent, outcome = host.member.agent, host.spec.last_outcome
    ended = outcome if outcome and not outcome.succeeded and outcome.cause is hold.cause else None
    trusted = ended is not None and ended.leaves_no_doubt  # Such a host needs no soak.
    boot = agent.boot if agent else ""
    problem = why_unfit_to_return(run, pool, host)
    until = (hold.healthy_since or run.now) + timedelta(seconds=pool.spec.disruption.min_ready_seconds)

    if host.member.must_reboot_again:
        host.blockers += (WRONG_FILES(),)
    elif problem is None:
        host.waits += (PODS_UNKNOWN(),)
    elif problem and ended and trusted and ended.deadline > run.now:
        host.blockers += (SETTLING(ended.deadline, problem=problem),)
        host.recovery_expected = True
    elif has_leftovers(host.spec) and not host.symptom:
        host.update(hold=Hold(hold.cause))  # The reason for its leftovers says what it waits for.
    elif problem:
        host.update(hold=Hold(hold.cause))
        if host.leaving:
            host.blockers += (LEAVES_CORDONED(problem=problem),)
        # Where a repair or another update may fix it, their gates say what it waits for.
        elif not (host.symptom or (host.may_stage and host.spec.broken_by_update)):
            reasons = (ended and failure_reason(pool, ended), STILL_OUT(problem=problem))
            host.blockers += tuple(each for each in reasons if each and each not in host.blockers)
    elif not trusted and (hold.healthy_since is None or hold.healthy_boot != boot):
        host.update(hold=Hold(hold.cause, run.now, boot))
    elif not trusted and until > run.now:
        host.blockers += (RECOVERING(until),)
        host.recovery_expected = True
    else:
        host.update(hold=None, retry=host.spec.retry and bool(ended and ended.inconclusive))
        host.record_event("Recovered", "The host is healthy again, and goes back into service")


def why_unfit_to_return(run: Pass, pool: Pool, host: HostStep) -> str | None:
    """Empty if nothing keeps it out, and None while that is unknown."""
    agent, outcome = host.member.agent, host.spec.last_outcome
    if agent is None and host.spec.broken_by_update:
        return "its agent has not reported"
    if host.member.may_reboot:
        return "its agent claimed a reboot, and has reported no new boot"
    if agent and agent.armed:
        return "a reboot would still apply the failed release"
    if agent and agent.unwanted_files:
        return "it booted with the files of the failed update, and needs one more reboot"
    if host.symptom:
        return f"it is unhealthy ({host.symptom})"
    if host.member.doomed:
        return "its Machine is being deleted"
    if host.spec.remediations or host.member.fenced:
        return "a remediator has not let go of it"
    checks = run_checks(run, pool, host)
    if checks.node:
        return checks.problem
    if not checks.pods:
        return "" if checks.known else None
    shared = shared_trouble(run, pool, host, checks.pods, pool.goal_tried(outcome) if outcome else None)
    if shared is None:
        return None
    return next((text for name, text in checks.pods.items() if name not in shared), "")
