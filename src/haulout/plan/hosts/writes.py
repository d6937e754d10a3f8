"""Turns what the stages decided about each host into at most one write of it, and one of its Node."""

from msgspec.structs import replace

from haulout.api.host import Blocker, Cause, HostSpec, Step
from haulout.api.patch import merge_patch
from haulout.plan.core.actions import Create, Patch, key_of
from haulout.plan.core.reasons import Category, Reason, Reasons, Why
from haulout.plan.hosts.history import host_patch
from haulout.plan.hosts.offboarding import (
    agent_label,
    begin_offboarding,
    finish_offboarding,
    forget_gone,
    replace_host,
)
from haulout.plan.hosts.outdated import hosts_to_taint
from haulout.plan.model.cluster import Pass
from haulout.plan.model.detached import refused_returns
from haulout.plan.model.host import Host, HostPlan
from haulout.plan.model.indexes import booted_index
from haulout.plan.model.maintenance import has_maintenance_slot
from haulout.plan.model.node_lease import keep_lease
from haulout.plan.model.node_marks import DesiredNodeState, is_at_rest, mark, must_be_cordoned, next_recordon
from haulout.plan.model.pool import Pool

_BLOCKERS = 16

CORDON_LIFTED = Why(
    "CordonLifted",
    "Something keeps uncordoning the node, which must stay empty",
    "Find what does that. Haulout cordons the node again at {until}",
    category=Category.NODE_DEGRADED,
)


def write_hosts(run: Pass, pool: Pool, plans: list[HostPlan]) -> list[HostPlan]:
    """Returns the plans with whatever the writes add to them."""
    forget_gone(run, pool)
    tainted = hosts_to_taint(run, pool, plans)
    written = [_write_host(run, pool, plan, outdated=plan.host.name in tainted) for plan in plans]
    return [_with_refusals(run, plan) for plan in written] if run.snapshot.refused else written


def _write_host(run: Pass, pool: Pool, plan: HostPlan, *, outdated: bool) -> HostPlan:
    host = plan.host
    stored = host.stored
    if not stored.metadata.uid:
        if run.reserve_low_priority_write(key_of(stored)):
            run.write(Create(replace(stored, spec=host.spec)))
        return replace(plan, has_write=True)
    if host.leaving and stored.spec.offboarding_since and host.spec == stored.spec:
        return replace(plan, reasons=plan.reasons.plus(waits=(finish_offboarding(run, pool, host),)))
    if stored.deleting and not (host.leaving or pool.object.deleting or stored.spec.attempt):
        return replace(
            plan, has_write=True, reasons=plan.reasons.plus(waits=(replace_host(run, pool, host),))
        )
    # A host that fails its soak as it leaves is cordoned first.
    if host.leaving and not host.spec.attempt and (not host.spec.hold or host.member.marks.closed):
        begin_offboarding(run, host)
    if host.spec is not stored.spec and host.spec != stored.spec:
        _write_spec(run, pool, plan)
        plan = replace(plan, has_write=True)
    # The Node follows only what is stored, and never a step that this pass is ending.
    if _slot_and_cordon(host.spec) == _slot_and_cordon(stored.spec) and not host.spec.offboarding_since:
        return _write_node(run, pool, plan, outdated=outdated)
    return plan


def _with_refusals(run: Pass, plan: HostPlan) -> HostPlan:
    host, node = key_of(plan.host.stored), key_of(plan.host.member.node)
    # An attempt has its own deadline for the writes of its Node.
    stuck = [
        key for key in ((host,) if plan.host.stored.spec.attempt else (host, node)) if run.is_stuck_on(key)
    ]
    untold = (key for key in (host, node) if run.lasting_refusal(key) not in plan.reasons.blockers)
    refusals = (run.lasting_refusal(key) if key in stuck else run.refusal(key) for key in untold)
    detached = refused_returns(run, plan.host.name)
    reasons = plan.reasons.plus((*filter(None, refusals), *detached))
    return replace(plan, reasons=reasons, needs_person=plan.needs_person or bool(stuck or detached))


def _slot_and_cordon(spec: HostSpec) -> tuple[str, bool]:
    return spec.attempt.id if spec.attempt else "", must_be_cordoned(spec)


def _write_spec(run: Pass, pool: Pool, plan: HostPlan) -> None:
    host = plan.host
    stored = host.stored
    spec = replace(host.spec, seen_serial=pool.serial, booted_index=booted_index(run.snapshot, stored))
    # Staging has already reserved the write that assigns a release.
    assigning = spec.desired is not None and spec.desired != stored.spec.desired
    if spec.attempt or stored.spec.attempt or assigning or run.reserve_low_priority_write(key_of(stored)):
        patch = host_patch(stored, spec, run.now, host.events, failed=host.attempt_failed)
        grave = _is_grave(stored.spec, spec)
        run.write(Patch(stored, patch, events=host.events, only_if=plan.precondition, needs_proof=grave))


def _is_grave(old: HostSpec, new: HostSpec) -> bool:
    """Whether the write needs fresh reads first.

    It does if it gives a slot, allows a reboot or a fence, lends or reclaims a node, or records an outcome
    other than success.
    """
    return bool(
        (new.attempt and not old.attempt)
        or (
            new.attempt
            and new.attempt.handed_over
            and old.attempt
            and old.attempt.step is not new.attempt.step
        )
        or (old.hold and old.hold.cause is Cause.MAINTENANCE and not new.hold)
        or (new.grant and new.grant != old.grant)
        or (new.attempt and old.attempt and old.attempt.step is not new.attempt.step is Step.REMEDIATING)
        or (new.last_outcome and new.last_outcome != old.last_outcome and not new.last_outcome.succeeded)
    )


def _write_node(run: Pass, pool: Pool, plan: HostPlan, *, outdated: bool) -> HostPlan:
    member, spec = plan.host.member, plan.host.stored.spec
    attempt, disruption = spec.attempt, pool.spec.disruption
    if attempt and attempt.step is not Step.GIVING_BACK:
        without_lease = keep_lease(run, member.node, disruption.reboot_timeout_seconds)
        if without_lease and member.marks.slot != attempt.id and attempt.step is Step.DRAINING:
            return replace(plan, reasons=Reasons(waits=(without_lease,)).plus(*plan.reasons))
    wanted = DesiredNodeState(
        pool=pool.name,
        driver=agent_label(spec),
        outdated=outdated,
        slot=attempt.id if attempt else "",
        closed=must_be_cordoned(spec),
        keep_cordon=member.doomed,
        leave_load_balancers=disruption.drain.load_balancer_wait_seconds > 0,
        maintenance=has_maintenance_slot(plan.host.stored),
    )
    if is_at_rest(member, wanted):
        return plan
    if wanted.closed and (until := next_recordon(member)) and until > run.now:
        return replace(plan, reasons=plan.reasons.plus((CORDON_LIFTED(until),)))
    if wanted.slot or wanted.closed or member.marks.closed:
        patch = mark(member.node, wanted, run.now)
        run.write(patch)
        return replace(plan, has_write=True) if patch else plan
    if run.reserve_low_priority_write(key_of(member.node)):
        run.write(mark(member.node, wanted, run.now))
    return replace(plan, has_write=True)


def write_booted_index(run: Pass, host: Host) -> None:
    """For `kubectl get`. Any other write of the spec carries it, so a host in a slot needs none."""
    stored, spec = host.stored, host.stored.spec
    if spec.attempt or host.leaving:
        return
    index = booted_index(run.snapshot, stored)
    if index != spec.booted_index and host.spec == spec and run.reserve_low_priority_write(key_of(stored)):
        run.write(Patch(stored, {"spec": merge_patch(spec, replace(spec, booted_index=index))}))


def write_blockers(run: Pass, host: Host, reasons: tuple[Reason, ...]) -> None:
    stored = host.stored
    if not (reasons or stored.status.blockers) or not stored.metadata.uid or host.spec != stored.spec:
        return
    blockers = tuple(Blocker(reason.code, str(reason)) for reason in reasons[:_BLOCKERS])
    if blockers != stored.status.blockers and run.reserve_low_priority_write(key_of(stored)):
        status = merge_patch(stored.status, replace(stored.status, blockers=blockers))
        run.write(Patch(stored, {"status": status}, "status", lazy=True))
