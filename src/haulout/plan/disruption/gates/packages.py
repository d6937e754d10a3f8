"""The checks that hold a package update: its signal is unknown, or earlier ones failed or did not help."""

from collections.abc import Iterator

from haulout.api.host import Outcome
from haulout.api.packages import PackageReport
from haulout.plan.core.reasons import Category, Reason, Why
from haulout.plan.disruption.gates.base import GateInput
from haulout.plan.disruption.gates.kernels import TOO_MANY_LOST
from haulout.plan.drivers import driver_for
from haulout.plan.model.causes import Need
from haulout.plan.model.cluster import Pass
from haulout.plan.model.failures import KERNEL_MAY_BE_QUARANTINED, KERNEL_QUARANTINED, story
from haulout.plan.model.host import Host
from haulout.plan.model.pool import Pool
from haulout.plan.pools.evidence import is_proven, standing_failures

_MOST_STILL_ASKING = 2

SIGNAL_UNKNOWN = Why(
    "RebootNeedUnknown",
    "The agent cannot tell whether the host needs a reboot: {signal}",
    "The agent keeps trying. Install the program that it needs, or set the pool's `packages.sentinel`",
    category=Category.NODE_DEGRADED,
)
AWAITING_SIGNAL = Why(
    "AwaitingSignal",
    "It is not yet known whether the host needs a reboot: {signal}",
    "Haulout goes on when the command has answered",
)
TOO_MANY_FAILED = Why(
    "PackageUpdatesFailed",
    "Package updates have failed on {nodes}, so they have halted. Of those, {node} {story}",
    "There is no rollback: fix or downgrade the packages on the hosts that have yet to reboot, "
    "then run `haulout retry {pool}`",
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
HALTS = (KERNEL_QUARANTINED, KERNEL_MAY_BE_QUARANTINED, TOO_MANY_FAILED, TOO_MANY_LOST, POINTLESS)


def unknown_signal(report: PackageReport) -> Iterator[Reason]:
    if report.reboot_needed == "Unknown":
        why = AWAITING_SIGNAL if report.pending else SIGNAL_UNKNOWN
        yield why(signal=report.signal or "no reason was given")


def signal_unknown(gate: GateInput, host: Host, need: Need) -> Iterator[Reason]:
    if host.member.packages and not need.request:
        yield from unknown_signal(host.member.packages)


def too_many_failed(gate: GateInput, need: Need) -> Iterator[Reason]:
    """For failures that no one kernel explains. An unknown kernel may be any other that is on trial."""
    run, pool = gate.run, gate.pool
    if need.out_of_service:
        return
    failures = [(pool, each) for each in standing_failures(run, pool)]
    for other in run.pools.values():
        if other.name != pool.name and driver_for(other.spec.driver).installs_own_updates:
            failures += [
                (other, each) for each in standing_failures(run, other) if _may_recur(run, other, each, need)
            ]
    if len(failures) >= pool.spec.crash_tolerance.failure_threshold:
        where, last = failures[-1]
        nodes = frozenset(each.host for _, each in failures)
        yield TOO_MANY_FAILED(nodes=nodes, node=last.host, story=story(last), pool=where.name)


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
