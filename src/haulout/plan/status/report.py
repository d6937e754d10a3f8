"""Status, from reasons. No decision ever reads it."""

from collections.abc import Iterable, Iterator
from itertools import islice

from msgspec.structs import replace

from haulout.api import names
from haulout.api.meta import Condition, Truth
from haulout.api.patch import merge_patch
from haulout.api.pool import (
    DeletionStatus,
    HostPool,
    HostSummary,
    Pending,
    PoolStatus,
    Requested,
    ShortMessage,
)
from haulout.api.release import Release
from haulout.plan.core.actions import Event, Patch
from haulout.plan.core.reasons import Reason, bounded, describe_all
from haulout.plan.core.result import HostReport, PoolReport
from haulout.plan.core.snapshot import Settings
from haulout.plan.hosts.writes import write_blockers, write_booted_index
from haulout.plan.model.availability import is_out
from haulout.plan.model.cluster import Pass
from haulout.plan.model.host import HostPlan
from haulout.plan.model.pool import Pool, PoolDecision
from haulout.plan.model.requests import CANCELLABLE
from haulout.plan.pools.unreadable import PoolOutline
from haulout.plan.status.conditions import Assessment, ConditionValue
from haulout.plan.status.progress import Progress, survey
from haulout.plan.status.reboots_needed import reboots_needed
from haulout.plan.status.transition_times import transition_time

_HOSTS_SHOWN = 20


def report(run: Pass, pool: Pool, decision: PoolDecision, plans: list[HostPlan]) -> None:
    progress = survey(run, pool, plans)
    repair_blockers = [(plan.host.name, reason) for plan in plans for reason in plan.repair_blockers]
    status = _with_flags(_figures(pool, decision, progress), run.snapshot.settings)
    assessment = Assessment(
        run, pool, decision, progress, repair_blockers, {each.name for each in status.hosts}
    )
    values = list(assessment.values())
    short_messages = tuple(
        ShortMessage(each.type, each.short_message)
        for each in values
        if each.short_message is not None and each.short_message != each.message
    )
    status = replace(status, conditions=_conditions(run, pool.object, values), short_messages=short_messages)
    run.plan.pools[pool.name] = PoolReport(
        status,
        progress.hosts,
        (*assessment.reasons, *decision.newer_release),
        budget=pool.budget,
        slots=len(progress.in_slots),
        unavailable=sum(bool(host.spec.attempt) or is_out(host) for host in pool.members),
    )
    for host in pool.hosts:
        write_blockers(run, host, progress.blockers.get(host.name, ()))
        write_booted_index(run, host)
    label = "true" if pool.pending else None
    if pool.object.metadata.labels.get(names.PENDING_LABEL) != label:
        run.write(Patch(pool.object, {"metadata": {"labels": {names.PENDING_LABEL: label}}}))
    _write(run, pool.object, status)


def report_outsiders(run: Pass, stand_in: Pool, plans: list[HostPlan]) -> None:
    """For hosts that have no pool whose status could speak for them."""
    progress = survey(run, stand_in, plans)
    run.plan.outsiders.update(progress.hosts)
    for host in stand_in.hosts if stand_in.name == names.NO_POOL else ():
        write_blockers(run, host, progress.blockers.get(host.name, ()))


def report_standstill(run: Pass, pool: HostPool, reasons: Iterable[Reason]) -> None:
    """For a pool that cannot be planned at all. The rest of its status stays as it last was."""
    conditions = _standstill_conditions(run, pool, reasons)
    status = replace(pool.status, observed_generation=pool.metadata.generation, conditions=conditions)
    _write(run, pool, replace(status, short_messages=()))


def report_unreadable(run: Pass, pool: PoolOutline, reason: Reason) -> None:
    conditions = _standstill_conditions(run, pool, [reason])
    status = replace(pool.status, observed_generation=pool.metadata.generation, conditions=conditions)
    if status != pool.status:
        event = Event(pool, "Stalled", str(reason), warning=True)
        run.write(Patch(pool, {"status": merge_patch(pool.status, status)}, "status", (event,)))


def _standstill_conditions(
    run: Pass, pool: HostPool | PoolOutline, reasons: Iterable[Reason]
) -> tuple[Condition, ...]:
    reasons = sorted(reasons, key=lambda reason: not reason.stalls)
    code, stalled = reasons[0].code, any(reason.stalls for reason in reasons)
    message = describe_all(reasons)
    summary = {"Ready": False, "Reconciling": not stalled, "Stalled": stalled}
    fresh = _conditions(
        run, pool, (ConditionValue(type_, is_true, code, message) for type_, is_true in summary.items())
    )
    run.plan.standstills[pool.name] = stalled
    return (*fresh, *(condition for condition in pool.status.conditions if condition.type not in summary))


def _with_flags(status: PoolStatus, settings: Settings) -> PoolStatus:
    """Commands plan as the controller does, and can learn its flags only from here."""
    namespace = settings.node_lease_namespace
    return replace(
        status,
        cluster_max_unavailable=settings.max_unavailable or 0,
        node_lease_namespace="" if namespace == names.NODE_LEASE_NAMESPACE else namespace,
    )


def _figures(pool: Pool, decision: PoolDecision, progress: Progress) -> PoolStatus:
    state = pool.state
    target, deployed = (each.goal.release if each else Release() for each in (pool.target, pool.deployed))
    caveat = decision.pending_caveat.text if decision.pending_caveat else ""
    # A host that waits only for what its whole pool waits for is covered by the conditions.
    own = progress.blockers
    notable = (
        _summary(entry, own.get(entry.name, entry.reasons))
        for entry in progress.unfinished
        if entry.name in own or entry.state not in ("Outdated", "Staged", "UpToDate")
    )
    return PoolStatus(
        observed_generation=pool.object.metadata.generation,
        target_revision=state.target,
        deployed_revision=state.deployed,
        target_digest=target.digest,
        deployed_digest=deployed.digest,
        target_version=target.version,
        deployed_version=deployed.version,
        node_count=len(pool.members),
        updated_count=progress.updated,
        updating_count=progress.updating,
        degraded_count=len(progress.degraded),
        skipped_count=pool.skipped,
        hosts=tuple(islice(notable, _HOSTS_SHOWN)),
        reboots_needed=reboots_needed(pool),
        pending=Pending(state.pending, state.pending_since, decision.pending_changes, caveat)
        if pool.pending and state.pending_since
        else None,
        upcoming=decision.upcoming,
        requested=tuple(_requested(progress)),
        deletion=DeletionStatus(state.deletion.direction)
        if state.deletion and state.deletion.direction
        else None,
        requests=tuple({request.kind: request for request in state.requests}.values()),
    )


def _requested(progress: Progress) -> Iterator[Requested]:
    for kind in CANCELLABLE:
        if nodes := [entry.name for entry in progress.hosts.values() if kind in entry.requested]:
            yield Requested(kind, len(nodes), tuple(nodes[:_HOSTS_SHOWN]))


def _summary(entry: HostReport, reasons: tuple[Reason, ...]) -> HostSummary:
    message = bounded(describe_all(reasons[:2]), 1000)
    return HostSummary(entry.name, entry.state, reasons[0].code, message)


def _conditions(
    run: Pass, pool: HostPool | PoolOutline, values: Iterable[ConditionValue]
) -> tuple[Condition, ...]:
    conditions = []
    for type_, is_true, reason, message, _ in values:
        old = next((each for each in pool.status.conditions if each.type == type_), None)
        truth: Truth = "True" if is_true else "False"
        since = transition_time(old, truth, run.now)
        conditions.append(Condition(type_, truth, reason, message, since, pool.metadata.generation))
    return tuple(conditions)


def _write(run: Pass, pool: HostPool, status: PoolStatus) -> None:
    old = pool.status
    if status == old:
        return
    stalled, was_stalled = status.condition("Stalled"), old.condition("Stalled")
    events: tuple[Event, ...] = ()
    if stalled and stalled.status == "True" and not (was_stalled and was_stalled.status == "True"):
        events = (Event(pool, "Stalled", stalled.message, warning=True),)
    lazy = _headlines(status) == _headlines(old)
    run.write(Patch(pool, {"status": merge_patch(old, status)}, "status", events, lazy=lazy))


def _headlines(status: PoolStatus) -> object:
    """What scripts wait on. Everything else is progress, which may be written less often."""
    summary = [(each.type, each.status, each.reason) for each in status.conditions]
    return status.observed_generation, status.target_revision, status.pending, status.requests, summary
