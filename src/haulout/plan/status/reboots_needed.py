"""Which hosts of a `packages` pool wait for a reboot, since when, and for what."""

from heapq import nsmallest

from haulout.api.packages import LISTED_HOSTS, Asking, RebootsNeeded, WaitingHost
from haulout.plan.drivers import driver_for
from haulout.plan.model.asking import new_kernel
from haulout.plan.model.member import Member
from haulout.plan.model.pool import Pool


def reboots_needed(pool: Pool) -> RebootsNeeded | None:
    if not driver_for(pool.spec.driver).installs_own_updates:
        return None
    waiting = [(host.member, host.spec.asking) for host in pool.members if host.spec.asking]
    reports = (host.member.packages for host in pool.members if not host.spec.asking)
    longest = nsmallest(LISTED_HOSTS, waiting, key=lambda each: (each[1].since, each[0].name))
    return RebootsNeeded(
        count=len(waiting),
        unknown_count=sum(report is None or report.reboot_needed == "Unknown" for report in reports),
        hosts=tuple(waiting_host(*each) for each in longest),
    )


def waiting_host(member: Member, asking: Asking) -> WaitingHost:
    report, goal = member.packages, new_kernel(member.kernels)
    named, more = report.summary() if report else ((), 0)
    return WaitingHost(member.name, asking.since, goal.release.id if goal else "", named, more)
