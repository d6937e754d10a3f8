"""A pool's revisions: creating them, setting the target, recording a deployment, and pruning."""

from collections.abc import Callable

from msgspec.structs import replace

from haulout.api.state import HISTORY, SIGHTINGS, HistoryEntry, HostRevision, RevisionSpec, Run, TargetCause
from haulout.plan.core.actions import Create, Patch, key_of
from haulout.plan.core.objects import fingerprint, remove
from haulout.plan.core.reasons import short
from haulout.plan.model.cluster import Pass
from haulout.plan.model.host import Host
from haulout.plan.model.pool import Pool, PoolDecision
from haulout.plan.pools.findings import Findings
from haulout.plan.pools.orphans import CONFIRMATION, provisional_meta


def create_revision(run: Pass, pool: Pool, found: Findings, spec: RevisionSpec) -> HostRevision | None:
    """The next revision, once it is confirmed. Until then the pool's state must not change on its account."""
    assert pool.stored is not None
    spec = replace(spec, sequence=pool.state.sequence + 1)
    # The state's UID keeps names unique even after the sequence was lost, so no old approval can revive.
    name = f"{pool.name}-{spec.sequence}-{fingerprint(pool.stored.metadata.uid, spec, length=5)}"
    if revision := pool.revisions.get(name):
        pool.update(sequence=spec.sequence)
        return revision
    if revision := run.snapshot.read(HostRevision).get(name):
        run.write(Patch(revision, CONFIRMATION))
    else:
        revision = HostRevision(metadata=provisional_meta(name, pool.object), spec=spec)
        run.write(Create(revision))
    found.awaited_write = key_of(revision)
    return None


def set_target(run: Pass, pool: Pool, found: Findings, revision: HostRevision, cause: TargetCause) -> None:
    """Makes it the target."""
    if revision.name != pool.state.target:
        entry = HistoryEntry(revision.name, cause, run.now, serial=pool.next_serial())
        if pool.target and pool.state.history and pool.target.goal.content == revision.goal.content:
            # Only its name changes, so it is the same rollout, with the same counts.
            last = pool.state.history[-1]
            entry = replace(entry, serial=last.order)
            if last.deployed_at:
                entry = replace(entry, deployed_at=run.now, deployed_serial=last.deployed_order)
        history = (*pool.state.history, entry)[-HISTORY:]
        pool.update(target=revision.name, history=history)
        found.record_event(
            "TargetChanged",
            f"The target is now {revision.name} ({short(revision.goal.release.id)}). The cause is {cause}",
        )
    pool.update(pending="", pending_since=None, pin=None)


def record_deployment(run: Pass, pool: Pool, found: Findings) -> None:
    """The target is deployed once every member has soaked on it. A deletion keeps its way back."""
    target, state = pool.target, pool.state
    if target is None or pool.object.deleting:
        return
    goal = pool.goal_of(target)
    soaking = counts_as_soak(run, pool)
    pool.update(
        runs=_ended(run, state.runs, lambda last: soaking and last.release.id == goal.release.id),
        revision_runs=_ended(run, state.revision_runs, lambda last: soaking and last.revision == target.name),
    )
    if pool.state != state:
        return
    recorded = state.deployed == target.name and all(entry.deployed_at for entry in state.history[-1:])
    starts_run = soaking and not (_is_open(state.runs) and _is_open(state.revision_runs))
    if (recorded and not starts_run) or not pool.members or pool.unreadable or run.quarantine_on(goal):
        return
    if not all(host.is_verified(goal) and not _is_changing(host) for host in pool.members):
        return
    if starts_run:
        new = Run(target.spec.owner.source, goal.release, run.now)
        revision_runs = _started(state.revision_runs, replace(new, revision=target.name))
        pool.update(runs=_started(state.runs, new), revision_runs=revision_runs)
    if not recorded:
        serial = pool.next_serial()
        stamped = [
            replace(entry, deployed_at=run.now, deployed_serial=serial) for entry in state.history[-1:]
        ]
        pool.update(deployed=target.name, history=(*state.history[:-1], *stamped))
        found.record_event("Deployed", f"All {len(pool.members)} hosts run {target.name}")


def _is_open(runs: tuple[Run, ...]) -> bool:
    return bool(runs) and runs[-1].until is None


def _started(runs: tuple[Run, ...], new: Run) -> tuple[Run, ...]:
    return runs if _is_open(runs) else (*runs, new)[-SIGHTINGS:]


def _ended(run: Pass, runs: tuple[Run, ...], goes_on: Callable[[Run], bool]) -> tuple[Run, ...]:
    return (
        (*runs[:-1], replace(runs[-1], until=run.now)) if _is_open(runs) and not goes_on(runs[-1]) else runs
    )


def counts_as_soak(run: Pass, pool: Pool) -> bool:
    """Whether time on the release counts as a soak. For a canary, a host that is down ends it too."""
    if not pool.members or any(map(_has_left_release, pool.members)):
        return False
    is_canary = any(
        after.pool == pool.name for other in run.pools.values() for after in other.spec.rollout.after
    )
    return not (is_canary and any(_is_down(run, host) for host in pool.members))


def _is_down(run: Pass, host: Host) -> bool:
    member = host.member
    if member.ready or member.removing or host.spec.attempt:
        return host.spec.unhealthy is not None
    return member.starting_until is None or run.reached(member.starting_until)


def _has_left_release(host: Host) -> bool:
    return host.spec.drifted_at is not None or host.spec.broken_by_update


def _is_changing(host: Host) -> bool:
    attempt = host.spec.attempt
    # Its update is over only when the workloads that its drain moved have recovered.
    return _has_left_release(host) or (attempt.goal if attempt else host.spec.moved) is not None


def prune(run: Pass, pool: Pool, decision: PoolDecision) -> None:
    """Keeps the latest revisions, targets before withdrawn proposals, and any that something needs."""
    state, revisions = pool.state, pool.revisions.values()
    if len(revisions) <= HISTORY and not any(revision.deleting for revision in revisions):
        return
    if pool.stored is None or (state.pin and (state.pin.why == "Restore" or not state.target)):
        return
    needed = {
        name for each in (state, pool.stored.spec) for name in (each.target, each.deployed, each.pending)
    }
    needed.update(quarantine.object.spec.revision for quarantine in run.quarantines)
    for host in pool.hosts:
        needed.update(
            part.goal.revision for part in (host.spec.desired, host.spec.attempt) if part and part.goal
        )
    taken = {entry.revision for entry in state.history}
    ranked = sorted(revisions, key=lambda each: (each.name in taken, each.spec.sequence, each.name))
    for rank, revision in enumerate(reversed(ranked)):
        expendable = rank >= HISTORY or revision.deleting
        if (
            expendable
            and revision.name not in needed
            and not (decision.awaited_write or _is_next(pool, revision))
        ):
            run.write(remove(revision))


def _is_next(pool: Pool, revision: HostRevision) -> bool:
    return revision.spec.sequence == pool.state.sequence + 1 and not revision.deleting
