"""A host that waits for a stuck host is stuck too, whatever pools they are in."""

from msgspec.structs import replace

from haulout.plan.core.reasons import Reason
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
        name
        for name, refusal in allocator.refused_repairs.items()
        if _needs_person(run, refusal) or allocator.behind(stuck, (refusal,))
    }

    def with_reasons(plan: HostPlan) -> HostPlan:
        behind = allocator.behind(stuck, plan.reasons.waits)
        expected = plan.recovery_expected and not behind
        return replace(plan, reasons=plan.reasons.plus(waits=behind), recovery_expected=expected)

    return {name: list(map(with_reasons, pool)) for name, pool in plans.items()} if stuck else plans


def _needs_person(run: Pass, reason: Reason) -> bool:
    return reason.stalls and not (reason.why.may_pass and has_just_lost_an_input(run))
