"""A host that waits for a stuck host is stuck too, whatever pools they are in."""

from haulout.plan.disruption.allocation import Allocator
from haulout.plan.disruption.steps.maintenance import overdue_requests
from haulout.plan.model.cluster import Pass
from haulout.plan.model.host import HostPlan
from haulout.plan.pools.unreadable import has_just_lost_an_input


def with_stuck_queues(
    run: Pass, allocator: Allocator, plans: dict[str, list[HostPlan]]
) -> dict[str, list[HostPlan]]:
    stuck = {each.host.name for pool in plans.values() for each in pool if each.needs_person}
    stuck.update(
        node for node in run.maintenance.active if node not in run.nodes and overdue_requests(run, node)
    )
    # A host that awaits its repair holds no slot, but it uses up the budget until it is repaired.
    stuck |= {
        each.host.name
        for pool in plans.values()
        for each in pool
        if _awaits_slot_for_repair(run, each)
        if _is_refused_for_good(run, each) or allocator.behind(stuck, each.reasons.waits)
    }

    def told(each: HostPlan) -> HostPlan:
        behind = allocator.behind(stuck, each.reasons.waits)
        expected = each.recovery_expected and not behind
        return each._replace(reasons=each.reasons.plus(waits=behind), recovery_expected=expected)

    return {name: list(map(told, pool)) for name, pool in plans.items()} if stuck else plans


def _awaits_slot_for_repair(run: Pass, plan: HostPlan) -> bool:
    return bool(plan.approved and not run.traits[plan.approved.cause].planned and not plan.host.spec.attempt)


def _is_refused_for_good(run: Pass, plan: HostPlan) -> bool:
    stalls = (reason for reason in plan.reasons.waits if reason.stalls)
    return any(not (reason.why.may_pass and has_just_lost_an_input(run)) for reason in stalls)
