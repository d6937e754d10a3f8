"""Status, from reasons. No decision ever reads it."""

from collections.abc import Iterable
from itertools import islice

from msgspec.structs import replace

from haulout.api import names
from haulout.api.meta import Condition, Truth
from haulout.api.patch import merge_patch
from haulout.api.pool import DeletionStatus, HostPool, HostSummary, Pending, PoolStatus
from haulout.api.release import Release
from haulout.plan.core.actions import Note, Patch
from haulout.plan.core.reasons import Reason, bounded, describe
from haulout.plan.core.result import HostReport, PoolReport
from haulout.plan.disruption.budget import is_out
from haulout.plan.hosts.writes import write_blockers
from haulout.plan.model.pool import Pass, Pool
from haulout.plan.status.conditions import Assessment, Finding
from haulout.plan.status.progress import Progress, survey

_HOSTS_SHOWN = 20


def report(run: Pass, pool: Pool) -> None:
    progress = survey(run, pool)
    assessment = Assessment(run, pool, progress)
    status = replace(
        _figures(pool, progress), conditions=_conditions(run, pool.object, assessment.findings())
    )
    run.plan.pools[pool.name] = PoolReport(
        status,
        progress.hosts,
        (*assessment.reasons, *pool.ahead),
        budget=pool.budget,
        slots=len(progress.in_slots),
        unavailable=sum(bool(case.spec.attempt) or is_out(case) for case in pool.members),
    )
    for case in pool.cases:
        write_blockers(run, case)
    label = "true" if pool.pending else None
    if pool.object.metadata.labels.get(names.PENDING_LABEL) != label:
        run.write(Patch(pool.object, {"metadata": {"labels": {names.PENDING_LABEL: label}}}))
    _write(run, pool.object, status)


def report_standstill(run: Pass, pool: HostPool, reasons: Iterable[Reason]) -> None:
    """For a pool that cannot be planned at all. The rest of its status stays as it last was."""
    reasons = list(reasons)
    code, stalled = reasons[0].code, any(reason.stalls for reason in reasons)
    message = describe(("", reason) for reason in reasons)
    summary = {"Ready": False, "Reconciling": not stalled, "Stalled": stalled}
    fresh = _conditions(run, pool, (Finding(type_, holds, code, message) for type_, holds in summary.items()))
    others = (condition for condition in pool.status.conditions if condition.type not in summary)
    status = replace(pool.status, observed_generation=pool.metadata.generation, conditions=(*fresh, *others))
    _write(run, pool, status)


def _figures(pool: Pool, progress: Progress) -> PoolStatus:
    state = pool.state
    target, deployed = (each.goal.release if each else Release() for each in (pool.target, pool.deployed))
    # A host that waits only for what its whole pool waits for is covered by the conditions.
    own = {case.name: case.troubles for case in pool.cases if case.troubles}
    notable = (
        _summary(host, own.get(host.name, host.reasons))
        for host in progress.unfinished
        if host.name in own or host.state not in ("Outdated", "Staged", "UpToDate")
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
        pending=Pending(state.pending, state.pending_since, pool.changes)
        if pool.pending and state.pending_since
        else None,
        deletion=DeletionStatus(state.deletion.direction)
        if state.deletion and state.deletion.direction
        else None,
        requests=tuple({request.kind: request for request in state.requests}.values()),
    )


def _summary(host: HostReport, reasons: tuple[Reason, ...]) -> HostSummary:
    message = bounded(describe(("", reason) for reason in reasons[:2]), 1000)
    return HostSummary(host.name, host.state, reasons[0].code, message)


def _conditions(run: Pass, pool: HostPool, findings: Iterable[Finding]) -> tuple[Condition, ...]:
    conditions = []
    for type_, holds, reason, message in findings:
        old = pool.status.condition(type_)
        same = old is not None and old.status == str(holds)
        since = old.last_transition_time if old and same else run.now.replace(microsecond=0)
        truth: Truth = "True" if holds else "False"
        conditions.append(Condition(type_, truth, reason, message, since, pool.metadata.generation))
    return tuple(conditions)


def _write(run: Pass, pool: HostPool, status: PoolStatus) -> None:
    old = pool.status
    if status == old:
        return
    stalled, was_stalled = status.condition("Stalled"), old.condition("Stalled")
    notes: tuple[Note, ...] = ()
    if stalled and stalled.status == "True" and not (was_stalled and was_stalled.status == "True"):
        notes = (Note(pool, "Stalled", stalled.message, warning=True),)
    lazy = _headlines(status) == _headlines(old)
    run.write(Patch(pool, {"status": merge_patch(old, status)}, "status", notes, lazy=lazy))


def _headlines(status: PoolStatus) -> object:
    """What scripts wait on. Everything else is progress, which may be written less often."""
    summary = [(each.type, each.status, each.reason) for each in status.conditions]
    return status.observed_generation, status.target_revision, status.pending, status.requests, summary
