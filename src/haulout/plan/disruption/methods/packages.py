"""Rebooting a host into the updates that its own tools have installed."""

from collections.abc import Iterator

from haulout.api.host import Cause, Origin
from haulout.api.meta import WORD_LENGTH
from haulout.api.pool import RequestKind
from haulout.api.text import listed
from haulout.plan.core.reasons import Category, Reason, Why, bounded
from haulout.plan.disruption.gates.package_manager import manager_trouble
from haulout.plan.disruption.gates.packages import unknown_signal
from haulout.plan.disruption.methods.base import Method
from haulout.plan.disruption.steps import PLANNED_REBOOT_STEPS
from haulout.plan.drivers import driver_for
from haulout.plan.model.asking import (
    MOST_QUICK_REQUESTS,
    QUICK_HOURS,
    follow_signal,
    has_failed_next_kernel,
    new_kernel,
    wants_package_update,
)
from haulout.plan.model.causes import Need
from haulout.plan.model.checks import is_out_of_service
from haulout.plan.model.cluster import Pass
from haulout.plan.model.failures import failure_reason
from haulout.plan.model.host import Host
from haulout.plan.model.pool import Pool
from haulout.plan.model.requests import Disruptions

_ONCE_MORE = "For one more reboot, run `haulout retry {pool} --node {node}`"

STILL_ASKING = Why(
    "StillAsking",
    "The host has been rebooted and still asks for a reboot ({signal}), so Haulout has stopped",
    f"Clear that signal on the host, or correct the pool's `packages.sentinel`. {_ONCE_MORE}",
    stalls=True,
    category=Category.NODE_DEGRADED,
)
KEEPS_ASKING = Why(
    "StillAsking",
    f"The host has asked again within {QUICK_HOURS} hours of each of its last {{count}} reboots "
    "({signal}), so Haulout has stopped",
    f"Find what raises that signal. {_ONCE_MORE}",
    stalls=True,
    category=Category.NODE_DEGRADED,
)


def _find(run: Pass, pool: Pool, hosts: list[Host]) -> Iterator[tuple[Host, Need | Reason]]:
    if not driver_for(pool.spec.driver).installs_own_updates or pool.object.deleting:
        return
    asked = Disruptions(pool)
    for host in hosts:
        if host.spec.retry and not host.spec.hold:
            host.update(retry=False)  # `spec.asking` carries a retry here.
        follow_signal(run, pool, host)
        need = _need(run, pool, host, asked.first(RequestKind.REBOOT, host))
        for each in [need] if need else _why_not(pool, host):
            yield host, each


def _need(run: Pass, pool: Pool, host: Host, request: int) -> Need | None:
    if not wants_package_update(host, request):
        return None
    kernels = host.member.kernels
    return Need(
        Cause.PACKAGE_UPDATE, new_kernel(kernels), is_out_of_service(run, pool, host), request, kernels
    )


def _why_not(pool: Pool, host: Host) -> Iterator[Reason]:
    """What a person should know about a host that is not waiting for a reboot."""
    spec, report = host.spec, host.member.packages
    if report is None or spec.attempt:
        return
    if spec.last_failure and has_failed_next_kernel(host):
        yield failure_reason(pool, spec.last_failure)
    elif spec.asking and spec.asking.answered:
        why = KEEPS_ASKING if spec.quick_requests > MOST_QUICK_REQUESTS else STILL_ASKING
        signal = report.signal or "the agent names no signal"
        yield why(signal=signal, count=spec.quick_requests, pool=pool.name, node=host.name)
    yield from unknown_signal(report)
    if report.manager != "Running":
        yield from manager_trouble(report)


def _origins(run: Pass, pool: Pool, host: Host, need: Need) -> Iterator[Origin]:
    report, asking = host.member.packages, host.spec.asking
    if report is None or asking is None or asking.answered:
        return
    if report.reboot_needed != "Yes":
        yield Origin("The host had fallen back from its next kernel, and a retry was requested")
        return
    packages = f" for {listed(*report.summary())}" if report.packages else ""
    yield Origin(bounded(f"The host asked for a reboot{packages}", WORD_LENGTH))


PACKAGE_UPDATE = Method(
    cause=Cause.PACKAGE_UPDATE,
    find=_find,
    origins=_origins,
    steps=PLANNED_REBOOT_STEPS,
    reboots=True,
    planned=True,
    lends=False,
    changes_release=False,
    judges_release=True,
    applies_installed=True,
    goes_back=False,
    served_by_update=False,
)
