"""Moving hosts to their pool's target."""

from collections.abc import Iterator

from haulout.api.host import Cause, Origin
from haulout.plan.core.reasons import Reason
from haulout.plan.disruption.methods.base import Method
from haulout.plan.disruption.steps import PLANNED_REBOOT_STEPS
from haulout.plan.model.causes import Need
from haulout.plan.model.checks import is_out_of_service
from haulout.plan.model.cluster import Pass
from haulout.plan.model.drift import drift_reason, has_drifted, note_arrival
from haulout.plan.model.host import Host
from haulout.plan.model.pool import Pool
from haulout.plan.model.requesters import TARGET_STORIES
from haulout.plan.model.rollback import hosts_going_back


def _find(run: Pass, pool: Pool, hosts: list[Host]) -> Iterator[tuple[Host, Need | Reason]]:
    if pool.target is None:
        return
    goal = pool.goal_of(pool.target)
    update = Need(Cause.UPDATE, goal)
    going_back = {host.name for host in hosts_going_back(run, pool, hosts)}
    for host in hosts:
        agent = host.member.agent
        if agent is None or agent.booted is None or host.name in going_back:
            continue
        if host.member.runs(goal) and not (host.spec.retry and host.spec.hold):
            note_arrival(pool, host, goal)
        elif has_drifted(pool, host, goal):
            host.update(drifted_at=host.spec.drifted_at or run.now)
            yield host, drift_reason(pool, host, goal)
        else:
            if host.spec.drifted_at:
                host.update(drifted_at=None)
            yield host, update._replace(out_of_service=True) if is_out_of_service(run, pool, host) else update


def _origins(run: Pass, pool: Pool, host: Host, need: Need) -> Iterator[Origin]:
    for entry in pool.state.history[-1:]:
        yield Origin(TARGET_STORIES[entry.cause].format(entry.revision), entry.requester)
    if 0 < pool.deployed_order <= host.spec.joined_order:
        yield Origin("The node joined the pool after that")


UPDATE = Method(
    cause=Cause.UPDATE,
    find=_find,
    origins=_origins,
    steps=PLANNED_REBOOT_STEPS,
    reboots=True,
    planned=True,
    lends=False,
    changes_release=True,
    judges_release=True,
    applies_installed=False,
    goes_back=False,
    served_by_update=False,
)
