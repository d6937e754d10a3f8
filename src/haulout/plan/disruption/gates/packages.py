"""The checks that hold the reboot of a host whose own tools install its updates."""

from collections.abc import Iterable, Iterator
from datetime import timedelta

from haulout.api.host import Goal, Outcome
from haulout.api.packages import PackageReport
from haulout.api.pool import After
from haulout.api.release import Release, is_kernel, kernel_order
from haulout.plan.core.reasons import Category, Reason, Why
from haulout.plan.disruption.gates.base import GateInput
from haulout.plan.disruption.gates.pool import since_retry
from haulout.plan.drain.indexes import once_for_each
from haulout.plan.drivers import driver_for
from haulout.plan.model.asking import new_kernel
from haulout.plan.model.causes import Need
from haulout.plan.model.cluster import Pass
from haulout.plan.model.failures import KERNEL_MAY_BE_QUARANTINED, KERNEL_QUARANTINED, quarantine_facts, story
from haulout.plan.model.host import Host
from haulout.plan.model.pool import Pool
from haulout.plan.pools.canary import after_problem, soak_wait
from haulout.plan.pools.kernels import has_run_everywhere
from haulout.plan.pools.tolerance import is_proven, unanswered_failures

_MOST_STILL_ASKING = 2

SIGNAL_UNKNOWN = Why(
    "RebootNeedUnknown",
    "The agent cannot tell whether the host needs a reboot: {signal}",
    "The agent keeps trying. Install the program that it needs, or set the pool's `packages.sentinel`",
    category=Category.NODE_DEGRADED,
)
_MANAGER = {
    "Running": Why(
        "PackageManagerRunning",
        "A package manager is running: {detail}",
        "Haulout goes on when it has finished",
        category=Category.INHIBITED,
    ),
    "Interrupted": Why(
        "PackageManagerInterrupted",
        "A package manager was interrupted, so the host may not boot: {detail}",
        "Finish its work on the host, or skip the node",
        stalls=True,
        category=Category.NODE_DEGRADED,
    ),
    "Unknown": Why(
        "PackageManagerUnknown",
        "The agent cannot tell whether a package manager is running: {detail}",
        "The agent keeps trying",
        category=Category.NODE_DEGRADED,
    ),
}
HOLDS_REPAIR = Why(
    "PackageManagerStuck",
    "The package manager has held the repair for longer than upgradeHoldSeconds",
    "Let it finish or stop it, or skip or delete the node",
    stalls=True,
    category=Category.INHIBITED,
)
TOO_MANY_FAILED = Why(
    "PackageUpdatesFailed",
    "Package updates have failed on {nodes}, so they have halted. Of those, {node} {story}",
    "There is no rollback: fix or downgrade the packages on the hosts that have yet to reboot, "
    "then run `haulout retry {pool}`",
    stalls=True,
    category=Category.ROLLOUT_HALTED,
)
_LOST = "{nodes} rebooted into the kernel {release}, which has succeeded nowhere, and did not return healthy"
AWAITING_REPAIRED = Why("KernelUnproven", _LOST, "Haulout goes on when a repair brings one of them back")
LOST_IN_REPAIRS = Why(
    "KernelUnproven",
    _LOST,
    "There is no rollback: install a newer kernel on the hosts, or remove this one from them. "
    "If it is not the cause, fix, skip or delete those nodes",
    stalls=True,
    category=Category.ROLLOUT_HALTED,
)
POINTLESS = Why(
    "RebootsDoNotHelp",
    "{nodes} still ask for a reboot after having one, so only hosts with a new kernel are rebooted",
    "Clear the signal on those hosts or skip them, or correct the pool's `packages.sentinel`",
    stalls=True,
    category=Category.ROLLOUT_HALTED,
)
CANARY_FIRST = Why(
    "AfterPool",
    "Pool {other} goes first, and has not finished its package updates on {nodes}",
    "Wait for those hosts, or run `haulout expedite {pool}`",
)
CANARY_SOAKING = Why(
    "AfterPool",
    "The latest package update in pool {other} soaks until {until}",
    "Wait until then, or run `haulout expedite {pool}`",
)
HALTS = (KERNEL_QUARANTINED, KERNEL_MAY_BE_QUARANTINED, TOO_MANY_FAILED, LOST_IN_REPAIRS, POINTLESS)


def unknown_signal(report: PackageReport) -> Iterator[Reason]:
    if report.reboot_needed == "Unknown":
        yield SIGNAL_UNKNOWN(signal=report.signal or "no reason was given")


def manager_trouble(report: PackageReport) -> Iterator[Reason]:
    if report.manager != "Idle":
        yield _MANAGER[report.manager](detail=report.manager_detail or "no detail was given")


def signal_unknown(gate: GateInput, host: Host, need: Need) -> Iterator[Reason]:
    if host.member.packages and not need.request:
        yield from unknown_signal(host.member.packages)


def manager_busy(gate: GateInput, host: Host, need: Need) -> Iterable[Reason]:
    return manager_trouble(host.member.packages) if host.member.packages else ()


def manager_holds_repair(gate: GateInput, host: Host, need: Need) -> Iterator[Reason]:
    """The last word of a host that has gone silent does not keep it from being repaired."""
    member, unhealthy, health = host.member, host.spec.unhealthy, gate.pool.spec.health
    if member.packages and member.packages.manager != "Idle" and member.same_boot and not member.unreachable:
        yield from manager_trouble(member.packages)
        if unhealthy and health and gate.run.reached(unhealthy.since, health.upgrade_hold_seconds):
            yield HOLDS_REPAIR()


def kernel_quarantined(gate: GateInput, host: Host, need: Need) -> Iterator[Reason]:
    """Any reboot starts the next kernel, and so does a fence."""
    run = gate.run
    if not (run.quarantines and driver_for(gate.pool.spec.driver).installs_own_updates):
        return
    kernels = host.member.kernels
    if kernels and kernels.next:
        if quarantine := run.quarantine_on(Goal(Release(version=kernels.next))):
            yield KERNEL_QUARANTINED(None, **quarantine_facts(quarantine))
        return
    running = kernel_order(kernels.running if kernels else "")
    for quarantine in run.quarantines:
        if is_kernel(quarantine.release) and kernel_order(quarantine.release) >= running:
            yield KERNEL_MAY_BE_QUARANTINED(None, **quarantine_facts(quarantine))
            return


@once_for_each
def _gone_in_repairs(run: Pass) -> dict[str, dict[str, bool]]:
    """By new kernel: the hosts that a repair has rebooted into it, and whether that repair is over."""
    found: dict[str, dict[str, bool]] = {}
    for member in run.nodes.values():
        spec = member.host.spec if member.host else None
        if (
            spec
            and spec.unhealthy
            and not spec.last_failure
            and member.may_reboot
            and (goal := new_kernel(member.kernels))
        ):
            found.setdefault(goal.release.id, {})[member.name] = spec.attempt is None
    return found


def lost_in_repairs(gate: GateInput, host: Host, need: Need) -> Iterator[Reason]:
    """A host that was unhealthy already is no evidence for a quarantine, but no more should follow it."""
    run, goal = gate.run, new_kernel(host.member.kernels)
    if goal is None or not (gone := _gone_in_repairs(run).get(goal.release.id)) or is_proven(run, goal):
        return
    failures = (each for pool in run.pools.values() for each in _failures(run, pool))
    nodes = frozenset((*gone, *(each.host for each in failures if each.content == goal.content))) - {
        host.name
    }
    if len(nodes) >= gate.pool.spec.crash_tolerance.failure_threshold:
        why = LOST_IN_REPAIRS if all(gone.get(name, True) for name in nodes) else AWAITING_REPAIRED
        yield why(nodes=nodes, release=goal.release.id)


def too_many_failed(gate: GateInput, need: Need) -> Iterator[Reason]:
    """For failures that no one kernel explains. An unknown kernel may be any other that is on trial."""
    run, pool = gate.run, gate.pool
    if need.out_of_service:
        return
    failures = [(pool, each) for each in _failures(run, pool)]
    for other in run.pools.values():
        if other.name != pool.name and driver_for(other.spec.driver).installs_own_updates:
            failures += [
                (other, each) for each in _failures(run, other) if _may_recur(run, other, each, need)
            ]
    if len(failures) >= pool.spec.crash_tolerance.failure_threshold:
        where, last = failures[-1]
        nodes = frozenset(each.host for _, each in failures)
        yield TOO_MANY_FAILED(nodes=nodes, node=last.host, story=story(last), pool=where.name)


def _failures(run: Pass, pool: Pool) -> list[Outcome]:
    return since_retry(pool, unanswered_failures(run, pool))


def _may_recur(run: Pass, other: Pool, failure: Outcome, need: Need) -> bool:
    """Whether a failure in another pool may have been that of the kernel which this reboot would try."""
    if need.goal:
        return not is_proven(run, need.goal) and (
            failure.unknown_kernel or failure.content == need.goal.content
        )
    if need.kernels is None or need.kernels.next:
        return False
    tried = other.goal_tried(failure)
    return failure.unknown_kernel or (tried is not None and not is_proven(run, tried))


def reboots_do_not_help(gate: GateInput, need: Need) -> Iterator[Reason]:
    if need.goal or need.request:
        return
    specs = ((host.name, host.spec) for host in gate.pool.members)
    nodes = frozenset(
        name for name, spec in specs if spec.asking and spec.asking.answered and not spec.last_failure
    )
    if len(nodes) >= _MOST_STILL_ASKING:
        yield POINTLESS(nodes=nodes)


def canary_not_soaked(gate: GateInput, need: Need) -> Iterator[Reason]:
    run, pool = gate.run, gate.pool
    if not pool.spec.rollout.after:
        return
    if problem := after_problem(run, pool):
        yield problem
    elif need.goal is None:
        for after in pool.spec.rollout.after:
            yield from _behind(run, pool, after)
    elif not has_run_everywhere(pool, need.goal.release):
        yield from filter(None, [soak_wait(run, pool, need.goal.release)])


def _behind(run: Pass, pool: Pool, after: After) -> Iterator[Reason]:
    """With no kernel to name, all that a pool can do is to let the other go first."""
    other = run.pools[after.pool]
    facts = {"other": after.pool, "pool": pool.name}
    if busy := frozenset(host.name for host in other.members if _is_unfinished(host)):
        yield CANARY_FIRST(None, **facts, nodes=busy)
    elif other.state.outcomes:
        until = other.state.outcomes[-1].at + timedelta(seconds=after.soak_seconds)
        if not run.reached(until):
            yield CANARY_SOAKING(until, **facts)


def _is_unfinished(host: Host) -> bool:
    spec, report = host.stored.spec, host.member.packages
    asks = report is not None and report.reboot_needed == "Yes"
    return asks or spec.broken_by_update or bool(spec.attempt and spec.attempt.kernels)
