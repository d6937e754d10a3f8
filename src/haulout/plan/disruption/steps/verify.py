"""From the claimed grant until the host is verified, or has failed."""

from datetime import datetime, timedelta

from msgspec.structs import replace

from haulout.api.agent_report import AgentReport, kernel_boot
from haulout.api.host import Attempt, Result, Revert
from haulout.api.packages import Kernels
from haulout.plan.core.reasons import Why
from haulout.plan.disruption.backoff import back_off
from haulout.plan.disruption.steps.attempts import HostStep, fire
from haulout.plan.disruption.steps.ending import end, end_unhealthy, runs_instead
from haulout.plan.disruption.steps.remediation import CLEAN_UP_SECONDS, LETTING_GO
from haulout.plan.disruption.transitions import Trigger
from haulout.plan.drivers import driver_for
from haulout.plan.model.asking import new_kernel
from haulout.plan.model.checks import PODS_UNKNOWN, Checks, run_checks
from haulout.plan.model.cluster import Pass
from haulout.plan.model.node_pods import have_all_restarted
from haulout.plan.model.outcomes import after_any_outage, reboot_deadline
from haulout.plan.model.pool import Pool
from haulout.plan.model.workloads import unschedulable_replacements

_REST_SECONDS = 60
_CORDONED_WAIT_FOR_PODS = timedelta(minutes=5)
# The Node of a host that is down stays Ready for the node monitor's grace period, which is 50 s by default.
_STALE_READY = timedelta(seconds=90)
_IGNORED = (
    "it accepted the request to reboot, and did not reboot. That is the host's problem, not the release's"
)

NO_NEW_BOOT = Why(
    "Rebooting", "Haulout is waiting for a new boot", "The agent has until {until} to report it"
)
NO_NEW_BOOT_OR_REVERT = Why(
    "Rebooting",
    "Haulout is waiting for a new boot",
    "The agent has until {until} to report it. With no agent {seconds} s into that boot, the host reverts",
)
UNVERIFIED = Why(
    "Verifying", "The host has rebooted, but {problem}", "It has until {until} to become healthy"
)


def rebooting(run: Pass, pool: Pool, host: HostStep, attempt: Attempt) -> None:
    given, agent = host.spec.grant, host.member.agent
    if given and given.revert and _outage_explains_revert(run, attempt, given.revert):
        attempt = replace(attempt, outage_ended_at=run.snapshot.api_regained_at)
        host.update(attempt=attempt)
    if attempt.kernels and not attempt.goal and agent and given and agent.boot != given.boot:
        # Whatever other kernel the host has come up on is the release on trial.
        booted = agent.booted.version if agent.booted else ""
        attempt = replace(attempt, goal=new_kernel(Kernels(attempt.kernels.running, booted)))
        host.update(attempt=attempt)
    # The pods are read throughout, so that they are known when the host returns.
    deadline, checks = _deadline(run, pool, host, attempt), run_checks(run, pool, host)
    if agent is None or (given and agent.boot == given.boot):
        _await_new_boot(run, pool, host, attempt, deadline, checks)
    elif runs := runs_instead(run, pool, host, attempt):
        _end_fallback(run, pool, host, attempt, agent, runs)
    else:
        _verify(run, pool, host, attempt, agent, deadline, checks)


def _deadline(run: Pass, pool: Pool, host: HostStep, attempt: Attempt) -> datetime:
    deadline = reboot_deadline(pool, attempt)
    if host.member.ready:
        deadline = max(deadline, (attempt.claimed_at or attempt.since) + _STALE_READY)
    if attempt.outage_ended_at:
        # The host may have begun to revert just before the API server came back.
        revert_after = timedelta(seconds=driver_for(pool.spec.driver).revert_after_seconds(pool.spec))
        deadline = max(deadline, attempt.outage_ended_at + pool.reboot_timeout - revert_after)
    return after_any_outage(run, pool, deadline)


def _outage_explains_revert(run: Pass, attempt: Attempt, revert: Revert) -> bool:
    """An agent needs the API server to start and to confirm. A short outage leaves it time for both."""
    lost, regained = run.snapshot.api_lost_at, run.snapshot.api_regained_at
    if lost is None or regained is None:
        return False
    lasted = regained - max(lost, attempt.granted_at or attempt.since)
    return lasted >= timedelta(seconds=revert.after_seconds / 2)


def _await_new_boot(
    run: Pass, pool: Pool, host: HostStep, attempt: Attempt, deadline: datetime, checks: Checks
) -> None:
    member, given = host.member, host.spec.grant
    claim = member.agent.claim if member.agent else None
    same_kernel = member.node.status.node_info.boot_id in ("", kernel_boot(given.boot if given else ""))
    if claim and claim.renounced and claim.reboot_ignored:
        _end_ignored(run, pool, host, attempt)
    elif claim and claim.renounced:
        back_off(run, host, f"The agent did not reboot the host: {claim.explanation}", _REST_SECONDS)
        host.update(desired=None)
        fire(run, host, Trigger.RENOUNCED)
    elif deadline > run.now and given and given.revert:
        host.waits += (NO_NEW_BOOT_OR_REVERT(deadline, seconds=given.revert.after_seconds),)
    elif deadline > run.now:
        host.waits += (NO_NEW_BOOT(deadline),)
    elif not same_kernel:
        end(run, pool, host, attempt, Result.UNHEALTHY, "it has rebooted, but its agent does not report")
    elif member.ready and not checks.known:
        host.waits += (PODS_UNKNOWN(),)
    # A soft reboot keeps the kernel's boot ID, so there only the pods can show that the node never left.
    elif member.ready and not (given and given.soft and have_all_restarted(run, host)):
        _end_ignored(run, pool, host, attempt)
    else:
        end(run, pool, host, attempt, Result.NEVER_RETURNED, "no new boot was seen in time")


def _end_ignored(run: Pass, pool: Pool, host: HostStep, attempt: Attempt) -> None:
    """The agent disarms the host once the grant is gone. A requested reboot is still owed."""
    if attempt.goal is None:
        back_off(run, host, f"The host is still in its old boot: {_IGNORED}", _REST_SECONDS)
    end(run, pool, host, attempt, Result.INCONCLUSIVE, _IGNORED, final=attempt.goal is not None)
    host.update(served_at=host.stored.spec.served_at, served_serial=host.stored.spec.served_serial)


def _end_fallback(
    run: Pass, pool: Pool, host: HostStep, attempt: Attempt, agent: AgentReport, runs: str
) -> None:
    claim = agent.claim
    if claim and claim.reverted and attempt.outage_ended_at:
        why = f"it went back to {runs} while the API server was unreachable"
        back_off(run, host, f"The release is not blamed, because {why}", _REST_SECONDS)
        end(run, pool, host, attempt, Result.INCONCLUSIVE, why, final=False)
    elif claim and claim.never_booted:
        assert attempt.goal is not None
        twice = any(
            each and each.inconclusive and (each.host, each.content) == (host.name, attempt.goal.content)
            for each in (host.spec.last_outcome, *pool.state.outcomes)
        )
        why = f"it lost the update before it could boot it, and still runs {runs}"
        end(run, pool, host, attempt, Result.INCONCLUSIVE, why, final=twice)
    else:
        end(run, pool, host, attempt, Result.FELL_BACK, f"it runs {runs}")


def _verify(
    run: Pass,
    pool: Pool,
    host: HostStep,
    attempt: Attempt,
    agent: AgentReport,
    deadline: datetime,
    checks: Checks,
) -> None:
    if attempt.goal and agent.booted is None:
        checks = checks._replace(node={"Release": "its agent cannot tell what it runs", **checks.node})
    if host.spec.remediations and not checks.node:
        # A repair did not help, and this reboot has. The remediator's taints may still keep pods away.
        until = deadline + timedelta(seconds=CLEAN_UP_SECONDS)
        if until > run.now:
            host.waits += (LETTING_GO(until),)
        else:
            end(run, pool, host, attempt, Result.INCONCLUSIVE, "a remediator has not let go of it")
    elif checks.failing and not pods_may_need_the_node(run, host, attempt, checks):
        if deadline > run.now:
            host.waits += (UNVERIFIED(deadline, problem=checks.problem),)
        else:
            end_unhealthy(run, pool, host, attempt, checks)
    elif not checks.known:
        host.waits += (PODS_UNKNOWN(),)
    elif agent.claim and agent.claim.boots_since > 1:
        end(run, pool, host, attempt, Result.UNHEALTHY, "it rebooted again by itself")
    else:
        host.update(hold=None, backoff=None, retry=False)
        host.serve_requests(attempt)
        host.update(verified_on=attempt.goal.id if attempt.goal else host.spec.verified_on)
        fire(
            run,
            host,
            Trigger.VERIFIED,
            verified_boot=agent.boot,
            ready_since=host.member.ready_since,
            last_change=checks.last_change,
            found_cordoned=not host.member.marks.cordon,
            interrupted_at=run.now if checks.failing else None,
        )


def pods_may_need_the_node(run: Pass, host: HostStep, attempt: Attempt, checks: Checks) -> bool:
    """A DaemonSet's pod may depend on an evicted pod that fits nowhere else, as in a cluster of one node.

    The node is then uncordoned first, and its soak begins only once its pods are ready.
    """
    waited = (attempt.claimed_at or attempt.since) + _CORDONED_WAIT_FOR_PODS
    return not checks.node and run.reached(waited) and bool(unschedulable_replacements(run, host))
