"""Lending a node to a person or a tool that has asked for it."""

from collections.abc import Iterator

from haulout.api.host import Cause, Origin, Step
from haulout.plan.core.reasons import Reason
from haulout.plan.disruption.backoff import forget_ended_maintenance
from haulout.plan.disruption.methods.base import Method
from haulout.plan.disruption.steps import maintenance
from haulout.plan.disruption.steps.attempts import giving_back
from haulout.plan.model.causes import Need
from haulout.plan.model.cluster import Pass
from haulout.plan.model.host import Host
from haulout.plan.model.maintenance_ends import ends_on
from haulout.plan.model.pool import Pool
from haulout.plan.model.requesters import creator_of


def _find(run: Pass, pool: Pool, hosts: list[Host]) -> Iterator[tuple[Host, Need | Reason]]:
    for host in hosts:
        if host.spec.backoff:
            forget_ended_maintenance(run, host)
        if host.name in run.maintenance.active:
            yield host, Need(Cause.MAINTENANCE, out_of_service=run.maintenance.is_borrowed(host.member))


def _origins(run: Pass, pool: Pool, host: Host, need: Need) -> Iterator[Origin]:
    return _requests(run, host)


def _later_origins(run: Pass, host: Host) -> Iterator[Origin]:
    """Requests share a slot, so one can join it, or end, at any time."""
    yield from _requests(run, host)
    yield from ends_on(run.maintenance, host.name)


def _requests(run: Pass, host: Host) -> Iterator[Origin]:
    for each in run.maintenance.active.get(host.name, ()):
        yield Origin(
            f"The maintenance {each.name} was requested", creator_of(each, each.spec, each.spec.reason)
        )


MAINTENANCE = Method(
    cause=Cause.MAINTENANCE,
    find=_find,
    origins=_origins,
    later_origins=_later_origins,
    steps={
        Step.DRAINING: maintenance.draining,
        Step.IN_MAINTENANCE: maintenance.in_maintenance,
        Step.RETURNING: maintenance.returning,
        Step.SOAKING: maintenance.soaking,
        Step.GIVING_BACK: giving_back,
    },
    reboots=False,
    planned=True,
    lends=True,
    changes_release=False,
    judges_release=False,
    applies_installed=False,
    goes_back=False,
    served_by_update=False,
)
