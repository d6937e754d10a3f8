"""What the gates would make of a request, so that its answer can say so. It changes nothing."""

import copy
import dataclasses

from haulout.api.host import Cause
from haulout.plan.core.reasons import Reason
from haulout.plan.disruption.gates import table
from haulout.plan.disruption.gates.base import GateInput, HostGate, PoolGate
from haulout.plan.disruption.needs import find_needs
from haulout.plan.disruption.steps.repair import why_no_step_can_work
from haulout.plan.model.causes import Need
from haulout.plan.model.cluster import Pass
from haulout.plan.model.host import Host
from haulout.plan.model.pool import Pool, PoolDecision
from haulout.plan.pools.requests import Foresight, Holds


def _holds(run: Pass, pool: Pool, decision: PoolDecision) -> Holds:
    # Finding needs edits the hosts' drafts, which must not rest on requests that are not stored yet.
    members = [copy.copy(host) for host in pool.members]
    pool = dataclasses.replace(pool, hosts=members, members=members)
    gate, found = GateInput(run, pool, decision), find_needs(run, pool)
    liftable: dict[Reason, None] = {}
    others: dict[Reason, None] = {}
    asked: set[Need] = set()
    to_come = False
    for host in members:
        needs, blockers = found[host.name]
        others |= dict.fromkeys(blockers)
        if pool.target and not (host.member.agent and host.member.agent.booted) and not pool.object.deleting:
            needs += (Need(Cause.UPDATE, pool.goal_of(pool.target)),)
        for need in needs:
            traits, is_new = run.traits[need.cause], need not in asked
            if not traits.is_rollout:
                continue
            asked.add(need)
            may_hurry = not (need.out_of_service or gate.is_quarantined(need))
            to_come = to_come or may_hurry
            for row in table.GATES:
                if row.applies_to(traits) and (may_hurry or not row.expedite_lifts):
                    reasons = liftable if row.expedite_lifts else others
                    if isinstance(row, HostGate):
                        reasons |= dict.fromkeys(row.check(gate, host, need))
                    elif is_new:
                        reasons |= dict.fromkeys(row.check(gate, need))
    return Holds(tuple(liftable), tuple(others), to_come)


def _repair_refusal(run: Pass, pool: Pool, host: Host) -> str:
    if why := why_no_step_can_work(run, pool, host):
        return why
    gate, need = GateInput(run, pool, PoolDecision()), Need(Cause.REPAIR, request=pool.next_serial())
    for row in table.GATES:
        if row.applies_to(run.traits[need.cause]):
            for reason in row.check(gate, need) if isinstance(row, PoolGate) else row.check(gate, host, need):
                # The way out of a passing wait promises that the repair follows, and a refused one does not.
                return str(reason) if reason.stalls else f"{reason.text} Ask again when that is over."
    return ""


FORESIGHT = Foresight(_holds, _repair_refusal)
