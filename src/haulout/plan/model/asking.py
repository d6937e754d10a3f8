"""Follows a package host's signal, so that each request for a reboot gets one and no more."""

from datetime import timedelta

from msgspec.structs import replace

from haulout.api.agent_report import AgentReport
from haulout.api.packages import Asking, Kernels
from haulout.api.release import Goal, kernel_goal
from haulout.plan.model.cluster import Pass
from haulout.plan.model.host import Host
from haulout.plan.model.pool import Pool

QUICK_HOURS = 12
"""Less than the time between two runs of a daily upgrade."""
MOST_QUICK_REQUESTS = 2


def new_kernel(kernels: Kernels | None) -> Goal | None:
    """The kernel that a reboot would start, if it is known and is not the one that is running."""
    is_new = kernels is not None and kernels.next not in ("", kernels.running)
    return kernel_goal(kernels.next) if kernels and is_new else None


def has_failed_next_kernel(host: Host) -> bool:
    failure = host.spec.last_failure
    goal = new_kernel(host.member.kernels) if failure else None
    return failure is not None and goal is not None and failure.content == goal.content


def wants_package_update(host: Host, request: int) -> bool:
    """`request` is the serial of a requested reboot that the host has yet to serve, or 0."""
    agent, asking, kernels = host.member.agent, host.spec.asking, host.member.kernels
    if kernels is None or agent is None:
        return False
    # The last report of a host that never came back still asks.
    has_had_it = agent.may_reboot and not host.spec.attempt
    asks = asking is not None and not asking.answered and asking.boot == agent.boot and not has_had_it
    # A requested reboot would start the next kernel just the same, so it is judged as this is.
    return asks or bool(request and kernels.next != kernels.running)


def follow_signal(run: Pass, pool: Pool, host: Host) -> None:
    """Keeps `spec.asking` in step with the agent's report. An Unknown answer changes nothing."""
    agent, report, kernels, asking = (
        host.member.agent,
        host.member.packages,
        host.member.kernels,
        host.spec.asking,
    )
    if agent is None or report is None or kernels is None:
        return
    if report.reboot_needed == "No" and asking:
        same = (asking.boot, asking.kernel) == (agent.boot, kernels.next)
        host.update(asking=asking if asking.retried and same else None)
    if report.reboot_needed != "Yes":
        return
    if asking is None:
        # The agent's own record of its claim outlasts a ManagedHost that was lost or restored.
        _begin(run, pool, host, agent, kernels, answered=report.never_cleared and _was_rebooted(agent))
    elif asking.boot != agent.boot and report.never_cleared:
        host.update(asking=replace(asking, boot=agent.boot, answered=True, retried=False))
    elif asking.boot != agent.boot:
        _begin(run, pool, host, agent, kernels, answered=False)
    elif asking.kernel != kernels.next and not (asking.answered or agent.may_reboot):
        host.update(asking=replace(asking, kernel=kernels.next))

    # Whatever the host has installed since is a new request, though its signal has never gone.
    if (asking := host.spec.asking) and asking.answered:
        has_new_kernel = new_kernel(kernels) and kernels.next != asking.kernel
        if has_new_kernel or not (report.never_cleared or host.spec.quick_requests > MOST_QUICK_REQUESTS):
            _begin(run, pool, host, agent, kernels, answered=False)


def _was_rebooted(agent: AgentReport) -> bool:
    """Whether Haulout has ended an earlier boot."""
    return agent.claim is not None and not agent.claim.renounced and agent.claim.boot != agent.boot


def _begin(
    run: Pass, pool: Pool, host: Host, agent: AgentReport, kernels: Kernels, *, answered: bool
) -> None:
    """Something that raises the signal a while after every boot must not keep the host rebooting."""
    spec = host.spec
    latest = spec.last_outcome
    is_quick = bool(spec.attempt and spec.attempt.kernels and spec.attempt.claimed_at) or (
        latest is not None
        and run.traits[latest.cause].applies_installed
        and run.now < latest.at + timedelta(hours=QUICK_HOURS)
    )
    count = spec.quick_requests + 1 if is_quick and not new_kernel(kernels) else 0
    asking = Asking(run.now, pool.serial, agent.boot, kernels.next, answered or count > MOST_QUICK_REQUESTS)
    host.update(asking=asking, quick_requests=count)


def allow_another_reboot(run: Pass, pool: Pool, host: Host) -> None:
    """For a retry, before the host's failure is forgotten."""
    agent, kernels, asking = host.member.agent, host.member.kernels, host.spec.asking
    fell_back = has_failed_next_kernel(host)
    if agent and kernels and (fell_back or (asking and asking.answered)):
        since = asking.since if asking else run.now
        again = Asking(since, pool.serial, agent.boot, kernels.next, retried=fell_back)
        host.update(asking=again, quick_requests=0)
