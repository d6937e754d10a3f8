"""Taking hosts back, after a quarantine or for their pool's deletion."""

from collections.abc import Iterator

from haulout.api.host import Cause, Origin
from haulout.plan.core.reasons import Reason
from haulout.plan.disruption.methods.base import Method
from haulout.plan.disruption.steps import PLANNED_REBOOT_STEPS
from haulout.plan.model.causes import Need
from haulout.plan.model.checks import is_out_of_service
from haulout.plan.model.cluster import Pass
from haulout.plan.model.host import Host
from haulout.plan.model.pool import Pool
from haulout.plan.model.requesters import creator_of
from haulout.plan.model.rollback import hosts_going_back, way_back


def _find(run: Pass, pool: Pool, hosts: list[Host]) -> Iterator[tuple[Host, Need | Reason]]:
    for host in hosts_going_back(run, pool, hosts):
        back = way_back(pool, host)
        if isinstance(back, Reason):
            yield host, back
        elif back:
            yield host, Need(Cause.ROLLBACK, back, is_out_of_service(run, pool, host))


def _origins(run: Pass, pool: Pool, host: Host, need: Need) -> Iterator[Origin]:
    quarantine = run.quarantine_on_target(pool)
    if pool.object.deleting:
        yield Origin(f"The pool was deleted during the rollout of {pool.state.target}")
    if quarantine and quarantine.object.spec.evidence:
        yield Origin(f"Haulout quarantined {pool.state.target}, because hosts had failed on it")
    elif quarantine:
        spec = quarantine.object.spec
        yield Origin(f"{pool.state.target} was quarantined", creator_of(quarantine.object, spec, spec.reason))


ROLLBACK = Method(
    cause=Cause.ROLLBACK,
    find=_find,
    origins=_origins,
    steps=PLANNED_REBOOT_STEPS,
    reboots=True,
    planned=True,
    lends=False,
    changes_release=True,
    judges_release=False,
    applies_installed=False,
    goes_back=True,
    served_by_update=False,
)
