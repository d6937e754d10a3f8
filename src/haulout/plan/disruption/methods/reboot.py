"""Rebooting a host into what it runs, because someone asked or because it booted with the wrong files."""

from collections.abc import Iterator

from haulout.api.host import Cause
from haulout.api.pool import RequestKind
from haulout.plan.core.reasons import Reason
from haulout.plan.disruption.methods.base import Method
from haulout.plan.disruption.steps import PLANNED_REBOOT_STEPS
from haulout.plan.model.causes import Need
from haulout.plan.model.cluster import Pass
from haulout.plan.model.host import Host
from haulout.plan.model.pool import Pool
from haulout.plan.model.requests import asked_since, latest


def _find(run: Pass, pool: Pool, hosts: list[Host]) -> Iterator[tuple[Host, Need | Reason]]:
    requests = {} if pool.object.deleting else latest(pool, RequestKind.REBOOT)
    for host in hosts:
        spec, wrong_files = host.spec, host.member.must_reboot_again
        requested = bool(requests) and asked_since(requests, host.name, spec.reboots_served_until)
        backoff = spec.backoff
        if requested and backoff and not backoff.revision and asked_since(requests, host.name, backoff.at):
            host.update(backoff=None)
        if requested or wrong_files:
            times = (requests.get(subject) for subject in ("", host.name))
            asked_at = min((at for at in times if at and at > spec.reboots_served_until), default=None)
            yield host, Need(Cause.REBOOT, None, wrong_files and spec.hold is not None, asked_at)


REBOOT = Method(
    cause=Cause.REBOOT,
    find=_find,
    steps=PLANNED_REBOOT_STEPS,
    reboots=True,
    planned=True,
    changes_release=False,
    judges_release=False,
    goes_back=False,
    served_by_update=True,
)
