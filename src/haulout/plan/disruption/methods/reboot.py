"""Rebooting a host into what it runs, because someone asked or because it booted with the wrong files."""

from collections.abc import Iterator

from haulout.api.host import Cause, Origin
from haulout.api.pool import RequestKind
from haulout.plan.core.reasons import Reason
from haulout.plan.disruption.methods.base import Method
from haulout.plan.disruption.steps import PLANNED_REBOOT_STEPS
from haulout.plan.model.causes import Need
from haulout.plan.model.cluster import Pass
from haulout.plan.model.host import Host
from haulout.plan.model.pool import Pool
from haulout.plan.model.requests import Disruptions, accepted


def _find(run: Pass, pool: Pool, hosts: list[Host]) -> Iterator[tuple[Host, Need | Reason]]:
    asked = Disruptions(pool)
    for host in hosts:
        spec, wrong_files = host.spec, host.member.must_reboot_again
        first = asked.first(RequestKind.REBOOT, host)
        is_new = first and asked.first(RequestKind.REBOOT, host, host.stored.spec.seen_order)
        if is_new and spec.backoff and not spec.backoff.revision:
            host.update(backoff=None)
        if first or wrong_files:
            yield host, Need(Cause.REBOOT, None, wrong_files and spec.hold is not None, first)


def _origins(run: Pass, pool: Pool, host: Host, need: Need) -> Iterator[Origin]:
    for each in accepted(pool, RequestKind.REBOOT):
        if each.subject in ("", host.name) and 0 < need.request <= each.order:
            what = "this node" if each.subject else "every host"
            yield Origin(f"A reboot of {what} was requested", each.requester)
    if host.member.must_reboot_again:
        yield Origin("The host had booted with the files of an update that failed")


REBOOT = Method(
    cause=Cause.REBOOT,
    find=_find,
    origins=_origins,
    steps=PLANNED_REBOOT_STEPS,
    reboots=True,
    planned=True,
    lends=False,
    changes_release=False,
    judges_release=False,
    applies_installed=False,
    goes_back=False,
    served_by_update=True,
)
