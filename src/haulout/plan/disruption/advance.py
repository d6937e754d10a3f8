"""From what each host needs to its attempt's next step."""

from typing import NamedTuple

from msgspec.structs import replace

from haulout.api.host import Cause, Hold, Step
from haulout.plan.core.reasons import Reasons
from haulout.plan.disruption.allocation import Allocator
from haulout.plan.disruption.gates import health
from haulout.plan.disruption.gates.evaluate import GateResult, check_gates
from haulout.plan.disruption.methods import METHODS
from haulout.plan.disruption.needs import Needs, find_needs
from haulout.plan.disruption.origins import note_later_origins, note_origins, note_pause
from haulout.plan.disruption.pool_allocation import Allocation, Candidates
from haulout.plan.disruption.staging import Staging, stage
from haulout.plan.disruption.steps.attempts import HostStep, begin, stall_if_blind
from haulout.plan.disruption.steps.draining import record_before_drain
from haulout.plan.disruption.steps.health_gates import record_passed_gates
from haulout.plan.disruption.steps.recovery import recover
from haulout.plan.disruption.steps.remediation import clean_up, handle_strays, has_leftovers, leftover_reason
from haulout.plan.disruption.transitions import Trigger, moved
from haulout.plan.model.cluster import Pass
from haulout.plan.model.host import ByHost, Host, HostPlan
from haulout.plan.model.pool import Pool, PoolDecision
from haulout.plan.model.workloads import follow_recovery, recovery_reason


class Prepared(NamedTuple):
    """The results of the phases that come before the slots."""

    pool: Pool
    decision: PoolDecision
    needs: ByHost[Needs]
    gates: ByHost[GateResult]
    staging: Staging

    @property
    def candidates(self) -> Candidates:
        approved = {name: each.approved for name, each in self.gates.items() if each.approved}
        repairs = frozenset(name for name, each in self.gates.items() if each.repair_expected)
        return Candidates(self.pool, approved, repairs, self.staging.unfinished)


def prepare(run: Pass, pool: Pool, decision: PoolDecision) -> Prepared:
    needs = find_needs(run, pool)
    gates = check_gates(run, pool, decision, needs)
    return Prepared(pool, decision, needs, gates, stage(run, pool, needs, gates))


def allocate(run: Pass, prepared: Prepared, allocator: Allocator) -> Allocation:
    """Runs for every pool before any advances, because pools can share a HealthGate."""
    pool, allocation = prepared.pool, allocator.allocate(prepared.pool)
    for host in pool.members if allocation.given else ():
        if host.name in allocation.given and (need := prepared.gates[host.name].approved):
            health.note_exempt_slot(run, pool, host, need)
    return allocation


def advance(run: Pass, prepared: Prepared, allocation: Allocation) -> list[HostPlan]:
    """Moves each attempt one step along the transition table."""
    plans = [_advance(run, prepared, allocation, host) for host in prepared.pool.hosts]
    handle_strays(run, prepared.pool)
    return plans


def _advance(run: Pass, prepared: Prepared, allocation: Allocation, host: Host) -> HostPlan:
    name, spec = host.name, host.spec
    in_progress = spec.attempt or spec.hold or spec.remediations or spec.moved
    if not (in_progress or name in prepared.needs):
        return HostPlan(host)
    needs, gates = prepared.needs[name], prepared.gates[name]
    reasons = Reasons(needs.blockers).plus(*gates.reasons).plus(*prepared.staging.reasons[name])
    plan = HostPlan(
        host,
        needs.needs,
        needs.change,
        gates.approved,
        gates.may_stage,
        reasons.plus(*allocation.reasons[name]),
        gates.repair_blockers,
        recovery_expected=name in allocation.repairs_expected,
        closed_for_pool=gates.closed_for_pool,
        maintenance_waits=gates.maintenance_blockers + allocation.reasons[name].all
        if name in run.maintenance.active
        else (),
    )
    if not (in_progress or name in allocation.given):
        return plan

    step = HostStep(
        host.member,
        host.stored,
        spec,
        host.leaving,
        host.symptom,
        host.events,
        needs=plan.needs,
        approved=plan.approved,
        may_stage=plan.may_stage,
        taken_back=allocation.taken_back.get(name),
        blockers=plan.reasons.blockers,
        waits=plan.reasons.waits,
        recovery_expected=plan.recovery_expected,
    )
    gets_slot = name in allocation.given and health.admit(run, prepared.pool, prepared.decision, step)
    _take_step(run, prepared.pool, step, gets_slot=gets_slot)
    host.spec, host.events, host.attempt_failed = step.spec, step.events, step.attempt_failed
    return replace(
        plan,
        reasons=Reasons(step.blockers, step.waits),
        recovery_expected=step.recovery_expected,
        needs_person=step.needs_person,
        precondition=step.precondition,
    )


def _take_step(run: Pass, pool: Pool, host: HostStep, *, gets_slot: bool) -> None:
    attempt = host.spec.attempt
    if attempt and attempt.host_uid != host.stored.metadata.uid:
        # The ManagedHost comes from a backup, so its attempt is a copy and no agent will act on it.
        hold = Hold(Cause.REBOOT) if attempt.step is Step.REBOOTING else host.spec.hold
        if attempt.is_lent:
            hold = hold or Hold(attempt.cause)
        host.spec = moved(host.spec, Trigger.VOIDED, run.now)
        host.update(desired=None, hold=hold)
    elif attempt:
        METHODS[attempt.cause].steps[attempt.step](run, pool, host, attempt)
        stall_if_blind(run, pool, host, attempt)
        note_later_origins(run, host)
        note_pause(run, pool, host)
    elif gets_slot and host.approved:
        begin(run, host, host.approved)
        note_origins(run, pool, host, host.approved)
        record_passed_gates(run, pool, host)
        if run.traits[host.approved.cause].planned:
            record_before_drain(run, pool, host)  # Doing it now spares the drain a write.
    elif run.maintenance.is_borrowed(host.member):
        host.blockers += tuple(filter(None, [run.maintenance.doubt]))
    elif host.spec.hold:
        recover(run, pool, host, host.spec.hold)

    if host.spec.node_pods and not (host.spec.attempt or host.spec.hold):
        host.update(node_pods=None)
    follow_recovery(run, host)
    waiting = None if host.spec.attempt else recovery_reason(run, pool, host.name, host.spec.moved)
    if waiting and waiting not in host.waits:
        host.blockers += (waiting,)

    if has_leftovers(host.stored.spec) and has_leftovers(host.spec):
        if clean_up(run, host.stored):
            host.update(remediations=())
        elif (reason := leftover_reason(run, host.stored)) not in host.blockers:
            host.blockers += (reason,)
