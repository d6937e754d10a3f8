"""Repairing a host that has been unhealthy for too long, or because someone asked."""

from collections.abc import Iterator

from msgspec.structs import replace

from haulout.api.host import Cause, Origin, Step
from haulout.api.meta import WORD_LENGTH
from haulout.api.pool import RequestKind
from haulout.plan.core.reasons import Reason, bounded
from haulout.plan.disruption.methods.base import Method
from haulout.plan.disruption.steps import repair
from haulout.plan.disruption.steps.attempts import giving_back
from haulout.plan.model.causes import Need
from haulout.plan.model.cluster import Pass
from haulout.plan.model.host import Host
from haulout.plan.model.pool import Pool
from haulout.plan.model.requests import Disruptions, accepted


def _find(run: Pass, pool: Pool, hosts: list[Host]) -> Iterator[tuple[Host, Need | Reason]]:
    asked = Disruptions(pool)
    for host in hosts:
        unhealthy, request = host.spec.unhealthy, asked.first(RequestKind.REPAIR, host)
        if request and pool.spec.health is None:
            host.update(repaired_serial=request)  # Or it would lie in wait until the pool has steps again.
        elif request:
            if unhealthy and unhealthy.remediated and not host.spec.attempt:
                # The steps start over, so the objects of the last repair are leftovers.
                host.update(unhealthy=replace(unhealthy, remediated=False))
            yield host, Need(Cause.REPAIR, request=request)
        elif unhealthy:
            yield host, Need(Cause.REPAIR, request=unhealthy.request)


def _origins(run: Pass, pool: Pool, host: Host, need: Need) -> Iterator[Origin]:
    for each in accepted(pool, RequestKind.REPAIR):
        if each.order == need.request:
            yield Origin("A repair of this node was requested", each.requester)
    if (unhealthy := host.spec.unhealthy) and (host.symptom or not need.request):
        yield Origin(bounded(f"The node was unhealthy: {unhealthy.symptom}", WORD_LENGTH))


REPAIR = Method(
    cause=Cause.REPAIR,
    find=_find,
    origins=_origins,
    steps={
        Step.DRAINING: repair.draining,
        Step.GRANTED: repair.granted,
        Step.REBOOTING: repair.rebooting,
        Step.REMEDIATING: repair.remediating,
        Step.CLEANING_UP: repair.cleaning_up,
        Step.SOAKING: repair.soaking,
        Step.GIVING_BACK: giving_back,
    },
    reboots=True,
    planned=False,
    lends=False,
    changes_release=False,
    judges_release=False,
    applies_installed=False,
    goes_back=False,
    served_by_update=False,
)
