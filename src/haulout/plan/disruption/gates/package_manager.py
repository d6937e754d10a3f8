"""The checks that keep a host from being rebooted while its package manager is at work."""

from collections.abc import Iterable, Iterator

from haulout.api.packages import PackageReport
from haulout.plan.core.reasons import Category, Reason, Why
from haulout.plan.disruption.gates.base import GateInput
from haulout.plan.model.causes import Need
from haulout.plan.model.host import Host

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


def manager_trouble(report: PackageReport) -> Iterator[Reason]:
    if report.manager != "Idle":
        yield _MANAGER[report.manager](detail=report.manager_detail or "no detail was given")


def manager_busy(gate: GateInput, host: Host, need: Need) -> Iterable[Reason]:
    return manager_trouble(host.member.packages) if host.member.packages else ()


def manager_holds_repair(gate: GateInput, host: Host, need: Need) -> Iterator[Reason]:
    """The last word of a host that has gone silent does not keep it from being repaired."""
    member, unhealthy, health = host.member, host.spec.unhealthy, gate.pool.spec.health
    if member.packages and member.packages.manager != "Idle" and member.same_boot and not member.unreachable:
        yield from manager_trouble(member.packages)
        if unhealthy and health and gate.run.reached(unhealthy.since, health.upgrade_hold_seconds):
            yield HOLDS_REPAIR()
