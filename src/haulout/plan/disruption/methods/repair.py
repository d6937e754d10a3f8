"""Repairing a host that has been unhealthy for too long."""

from collections.abc import Iterator

from haulout.api.host import Cause, Origin, Step
from haulout.plan.core.reasons import Reason, bounded
from haulout.plan.disruption.methods.base import Method
from haulout.plan.disruption.steps import repair
from haulout.plan.disruption.steps.attempts import giving_back
from haulout.plan.model.causes import Need
from haulout.plan.model.cluster import Pass
from haulout.plan.model.host import Host
from haulout.plan.model.pool import Pool


def _find(run: Pass, pool: Pool, hosts: list[Host]) -> Iterator[tuple[Host, Need | Reason]]:
    return ((host, Need(Cause.REPAIR)) for host in hosts if host.spec.unhealthy)


def _origins(run: Pass, pool: Pool, host: Host, need: Need) -> Iterator[Origin]:
    if unhealthy := host.spec.unhealthy:
        yield Origin(bounded(f"The node was unhealthy: {unhealthy.symptom}", 320))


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
    changes_release=False,
    judges_release=False,
    goes_back=False,
    served_by_update=False,
)
