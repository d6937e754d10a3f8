"""Which hosts get the taint that steers evicted pods away from the next ones to be drained.

Karpenter treats even PreferNoSchedule as a ban, and the scheduler sends every new pod to the few untainted
nodes. So the taint is set only while hosts are moving, and on no more than half of those in service.
"""

from collections import Counter
from heapq import nsmallest
from itertools import chain

from haulout.api.host import Step
from haulout.plan.disruption.budget import turn
from haulout.plan.model.availability import is_out
from haulout.plan.model.cluster import Pass
from haulout.plan.model.host import Host, HostPlan
from haulout.plan.model.pool import Pool

_FEWEST_UNTAINTED = 2
_SLOW_DRAIN_SECONDS = 600
# The taints outlast the wait between two slots, or each would cost a write of every tainted Node.
_BETWEEN_SLOTS_SECONDS = 300


def hosts_to_taint(run: Pass, pool: Pool, plans: list[HostPlan]) -> set[str]:
    waiting = [
        plan
        for plan in plans
        if (plan.may_stage or (plan.approved and plan.approved.kernels))
        and not (plan.closed_for_pool or plan.host.spec.attempt or is_out(plan.host))
    ]
    if not (waiting and _is_moving(run, pool)):
        return set()
    # Slots are counted as full, so that the number stays the same from one host to the next.
    serving = sum(not is_out(host) or host.spec.attempt is not None for host in pool.members) - pool.budget
    limit = min(serving // 2, serving - _FEWEST_UNTAINTED)
    first = nsmallest(
        max(limit, 0), waiting, key=lambda plan: turn(pool, plan.host, plan.change or plan.approved)
    )
    return _at_most_half_of_each_label(pool, [plan.host for plan in first])


def _at_most_half_of_each_label(pool: Pool, hosts: list[Host]) -> set[str]:
    """Pods may select a few nodes of the pool, such as those with GPUs, and must not crowd onto one."""
    carriers = Counter(chain.from_iterable(host.member.node.metadata.labels.items() for host in pool.members))
    room = {label: count // 2 for label, count in carriers.items() if 1 < count < len(pool.members)}
    chosen = set()
    for host in hosts:
        shared = room.keys() & host.member.node.metadata.labels.items()
        if all(room[label] for label in shared):
            chosen.add(host.name)
            room.update({label: room[label] - 1 for label in shared})
    return chosen


def _is_moving(run: Pass, pool: Pool) -> bool:
    for host in pool.members:
        attempt, outcome = host.spec.attempt, host.spec.last_outcome
        if attempt and attempt.changes_software:
            if attempt.step is not Step.DRAINING or not run.reached(attempt.since, _SLOW_DRAIN_SECONDS):
                return True
        elif (
            outcome
            and (outcome.release or run.traits[outcome.cause].applies_installed)
            and outcome.succeeded
            and not run.reached(outcome.at, _BETWEEN_SLOTS_SECONDS)
        ):
            return True
    return False
