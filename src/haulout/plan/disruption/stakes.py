"""How many package hosts are at stake on a kernel that has succeeded nowhere, whatever takes them into it.

A kernel is named as `uname -r` prints it. An empty name is one that nobody knows, so it may be any other.
"""

from collections.abc import Container, Iterable, Iterator, Set
from typing import NamedTuple

from haulout.api.host import Attempt, Outcome, Step
from haulout.api.release import kernel_goal
from haulout.plan.drain.indexes import once_for_each
from haulout.plan.drivers import driver_for
from haulout.plan.model.causes import Need
from haulout.plan.model.cluster import Pass
from haulout.plan.model.host import Host
from haulout.plan.model.member import Member
from haulout.plan.model.pool import Pool
from haulout.plan.model.remediations import keeps_slot
from haulout.plan.model.requests import since_retry
from haulout.plan.pools.evidence import evidence, is_proven, standing_failures


class Stake(NamedTuple):
    node: str
    pool: str
    kernel: str
    under_way: bool
    """Its reboot or its repair is not over, so it may yet return."""


def kernel_at_stake(run: Pass, member: Member, need: Need | Attempt) -> str | None:
    """The kernel that this disruption would start. None if it is the one that the host runs."""
    if need.kernels:
        kernel = need.goal.release.id if need.goal else need.kernels.next
        return None if kernel and kernel == need.kernels.running else kernel
    if run.traits[need.cause].planned or not member.host:
        return None
    if not driver_for(member.host.spec.driver).installs_own_updates:
        return None
    report, kernels = member.packages, member.kernels
    if kernels and kernels.next:
        return None if kernels.next == kernels.running else kernels.next
    # Nothing ever proves an unknown kernel. Without this exception, any two machines that broke would end
    # all repairs where agents never know the next kernel.
    return None if report and report.reboot_needed == "No" else ""


def kernel_text(kernel: str, others: Iterable[Stake]) -> str:
    if kernel and all(each.kernel == kernel for each in others):
        return f"the kernel {kernel}, which has succeeded nowhere"
    return "an unproven kernel that this host might boot too"


def _is_unproven(run: Pass, kernel: str) -> bool:
    return not (kernel and is_proven(run, kernel_goal(kernel)))


def _on(run: Pass, kernel: str, stakes: Iterable[Stake]) -> list[Stake]:
    same = [each for each in stakes if each.kernel in ("", kernel) or not kernel]
    return same if same and _is_unproven(run, kernel) else []


def _slot_of(run: Pass, member: Member | None) -> Attempt | None:
    attempt = member.stored_attempt if member else None
    moving = attempt and attempt.step is not Step.GIVING_BACK and run.traits[attempt.cause].reboots
    return attempt if moving else None


def _taken_in(run: Pass, pool: Pool) -> Iterator[tuple[str, str]]:
    yield from ((each.node, each.kernel) for each in pool.state.lost_in_repairs)
    for host in pool.members:
        if (kernel := host.stored.kernel_of_repair) is not None:
            yield host.name, kernel
    left = filter(None, (left_out_by(pool, host) for host in pool.members))
    for each in (*standing_failures(run, pool), *left):
        if each.release or each.unknown_kernel:
            yield each.host, each.release


def left_out_by(pool: Pool, host: Host) -> Outcome | None:
    """The update to another kernel that keeps the host out of service, however old or inconclusive.

    None after a retry, or the lifting of that kernel's quarantine.
    """
    outcome = host.stored.spec.last_outcome if host.stored.spec.broken_by_update else None
    if outcome is None or not (outcome.release or outcome.unknown_kernel):
        return None
    counts = outcome.failed or (outcome.inconclusive and not host.member.ready)
    return outcome if counts and outcome in since_retry(pool, evidence(pool, *outcome.content)) else None


def _may_return(run: Pass, pool: Pool, node: str) -> bool:
    """A remediator may delete the Node while it has the machine switched off."""
    member = run.nodes.get(node)
    if any(stored.name == node and (member or keeps_slot(run, pool, stored)) for stored in pool.gone):
        return True
    starting_until = member.starting_until if member else None
    return _slot_of(run, member) is not None or bool(starting_until and not run.reached(starting_until))


@once_for_each
def _taken(run: Pass) -> list[Stake]:
    pools = (pool for pool in run.pools.values() if driver_for(pool.spec.driver).installs_own_updates)
    return [
        Stake(node, pool.name, kernel, _may_return(run, pool, node))
        for pool in pools
        for node, kernel in _taken_in(run, pool)
        if _is_unproven(run, kernel)
    ]


def taken_into(run: Pass, kernel: str) -> list[Stake]:
    """The hosts that have failed an update to it, or that a repair has taken into it. None, once proven."""
    return _on(run, kernel, _taken(run))


@once_for_each
def _approaching(run: Pass) -> list[Stake]:
    """The slots that lead to an unproven kernel, in the order in which they may go on.

    Updates come before repairs, because only a repair keeps its slot when the host's next kernel changes.
    """
    found = []
    for member in run.nodes.values():
        if member.host and (attempt := _slot_of(run, member)):
            kernel = kernel_at_stake(run, member, attempt)
            if kernel is not None and _is_unproven(run, kernel):
                rank = attempt.kernels is None, attempt.granted_at is None, attempt.started_at
                found.append((rank, Stake(member.name, member.host.spec.pool, kernel, under_way=True)))
    return [stake for _, stake in sorted(found)]


class Stakes:
    """Adds the slots that are held, and those that this pass gives, to the hosts that were taken."""

    def __init__(self, run: Pass, assume_proven: Container[tuple[str, str]]) -> None:
        self._run, self._assume_proven = run, assume_proven
        self._given: list[Stake] = []

    def take(self, pool: str, member: Member, need: Need | Attempt) -> None:
        if isinstance(need, Need) and (kernel := self._unproven(member, need)) is not None:
            self._given.append(Stake(member.name, pool, kernel, under_way=True))

    def too_many(
        self, pool: Pool, member: Member, need: Need | Attempt, without: Set[str]
    ) -> tuple[str, list[Stake]] | None:
        """The host's kernel and those that are at stake on it, if they leave no room for this host."""
        run, kernel = self._run, self._unproven(member, need)
        if kernel is None:
            return None
        ahead = taken_into(run, kernel)
        if any(each.node == member.name for each in ahead):
            return None  # Another try puts no other host at stake.
        for each in _on(run, kernel, (*_approaching(run), *self._given)):
            if each.node == member.name:
                break
            if each.node not in without:
                ahead.append(each)
        is_full = len({each.node for each in ahead}) >= pool.spec.crash_tolerance.failure_threshold
        return (kernel, ahead) if is_full else None

    def _unproven(self, member: Member, need: Need | Attempt) -> str | None:
        kernel = kernel_at_stake(self._run, member, need)
        if kernel and (
            kernel_goal(kernel).content in self._assume_proven or not _is_unproven(self._run, kernel)
        ):
            return None
        return kernel
