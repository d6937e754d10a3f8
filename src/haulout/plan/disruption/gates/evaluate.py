"""Asks the table of gates about each need of each host."""

from typing import NamedTuple

from msgspec import Struct

from haulout.plan.core.reasons import NO_REASONS, Reason, Reasons
from haulout.plan.disruption.gates import table
from haulout.plan.disruption.gates.base import Blocks, GateInput, HostGate, PoolGate
from haulout.plan.disruption.gates.expedites import Expedites
from haulout.plan.disruption.needs import Needs
from haulout.plan.model.causes import Need
from haulout.plan.model.cluster import Pass
from haulout.plan.model.host import ByHost, Host
from haulout.plan.model.pool import Pool, PoolDecision


class GateResult(Struct, frozen=True):
    approved: Need | None = None
    """The first need that no gate holds, and that is staged if it changes the release."""
    may_stage: bool = False
    reasons: Reasons = NO_REASONS
    repair_blockers: tuple[Reason, ...] = ()
    repair_expected: bool = False
    """It needs a repair, and nothing that holds the repair calls for a person."""
    closed_for_pool: bool = False
    maintenance_blockers: tuple[Reason, ...] = ()


class _ForPool(NamedTuple):
    """What the pool's gates say about one need, and the host's gates that are left to ask."""

    reasons: tuple[Reason, ...]
    holds_staging: bool
    host_gates: tuple[HostGate, ...]


def check_gates(run: Pass, pool: Pool, decision: PoolDecision, needs: ByHost[Needs]) -> ByHost[GateResult]:
    gates, results = _Gates(GateInput(run, pool, decision)), ByHost(GateResult())
    for host in pool.members:
        for need in needs[host.name].needs:
            traits, result = run.traits[need.cause], results[host.name]
            if not (traits.served_by_update and _will_update(host, need, result)):
                results[host.name] = gates.check(host, need, result)
            if traits.holds_later_needs:
                break
    return results


def _will_update(host: Host, instead_of: Need, result: GateResult) -> bool:
    agent, attempt = host.member.agent, host.spec.attempt
    failing = agent is not None and agent.error is not None
    # A host that cannot serve until it reboots does not wait for an update that is being held.
    too_late = instead_of.out_of_service and bool(result.reasons.all)
    return (
        result.may_stage and not (failing or too_late) and not (attempt and attempt.cause is instead_of.cause)
    )


def is_prepared(host: Host, need: Need) -> bool:
    desired, agent = host.stored.spec.desired, host.member.agent
    return (
        desired is not None
        and agent is not None
        and agent.prepared == desired.id
        and desired.goal == need.goal
    )


class _Gates:
    def __init__(self, gate: GateInput) -> None:
        self._input = gate
        self._for_pool: dict[tuple[Need, bool], _ForPool] = {}
        self._expedites = Expedites(gate.run, gate.pool)

    def check(self, host: Host, need: Need, earlier: GateResult) -> GateResult:
        """Adds one need to what the host's more urgent needs have met."""
        traits = self._input.run.traits[need.cause]
        for_pool = self._check_pool(need, need.out_of_service or self._expedites.cover(host, need))
        own: tuple[Reason, ...] = ()
        shared, holds_staging = for_pool.reasons, for_pool.holds_staging
        for gate in for_pool.host_gates:
            for reason in gate.check(self._input, host, need):
                own, shared = (own, (*shared, reason)) if gate.routine else ((*own, reason), shared)
                holds_staging = holds_staging or gate.blocks is Blocks.STAGING

        is_open = not (own or shared) and (not need.to_stage or is_prepared(host, need))
        # A claimed reboot is past the gates, so they are no longer why it waits.
        past = traits.planned and host.spec.attempt is not None and host.spec.attempt.claimed_at is not None
        new = own and tuple(reason for reason in own if reason not in earlier.reasons.blockers)
        return GateResult(
            approved=earlier.approved or (need if is_open else None),
            may_stage=earlier.may_stage or (need.to_stage is not None and not holds_staging),
            reasons=earlier.reasons if past else earlier.reasons.plus(new, shared),
            repair_blockers=earlier.repair_blockers if traits.planned else own,
            repair_expected=earlier.repair_expected if traits.planned else not any(r.stalls for r in own),
            closed_for_pool=earlier.closed_for_pool or bool(for_pool.reasons),
            maintenance_blockers=own + shared if traits.lends else (),
        )

    def _check_pool(self, need: Need, expedited: bool) -> _ForPool:
        if (known := self._for_pool.get((need, expedited))) is None:
            traits = self._input.run.traits[need.cause]
            # A quarantine holds it whatever these say, so the advice to expedite would mislead.
            lifted = expedited or self._input.is_quarantined(need)
            gates = [g for g in table.GATES if g.applies_to(traits) and not (lifted and g.expedite_lifts)]
            answers = [(g, tuple(g.check(self._input, need))) for g in gates if isinstance(g, PoolGate)]
            known = self._for_pool[need, expedited] = _ForPool(
                reasons=tuple(reason for _, reasons in answers for reason in reasons),
                holds_staging=any(reasons and g.blocks is Blocks.STAGING for g, reasons in answers),
                host_gates=tuple(g for g in gates if isinstance(g, HostGate)),
            )
        return known
