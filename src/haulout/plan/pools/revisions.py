"""A pool's revisions: minting, taking, deploying and pruning them."""

from typing import Literal

from msgspec.structs import replace

from haulout.api.host import Goal, Step
from haulout.api.state import HISTORY, SIGHTINGS, HistoryEntry, HostRevision, RevisionSpec, Run
from haulout.plan.core.actions import Create, key_of
from haulout.plan.core.objects import fingerprint, owned_meta, remove
from haulout.plan.core.reasons import short
from haulout.plan.model.pool import Case, Pass, Pool

TargetCause = Literal[
    "Created", "OwnerChange", "Followed", "Revert", "Approved", "Applied", "Undo", "Restored"
]


def mint(run: Pass, pool: Pool, spec: RevisionSpec) -> HostRevision | None:
    """The next revision, once it exists. Until then the pool's state must not change on its account."""
    assert pool.stored is not None
    spec = replace(spec, sequence=pool.state.sequence + 1)
    # The state's UID keeps names unique even after the sequence was lost, so no old approval can revive.
    name = f"{pool.name}-{spec.sequence}-{fingerprint(pool.stored.metadata.uid, spec, length=5)}"
    if revision := pool.revisions.get(name):
        pool.update(sequence=spec.sequence)
        return revision
    revision = HostRevision(metadata=owned_meta(name, pool.name), spec=spec)
    run.write(Create(revision))
    pool.awaited = key_of(revision)
    return None


def take(run: Pass, pool: Pool, revision: HostRevision, cause: TargetCause) -> None:
    """Makes it the target."""
    if revision.name != pool.state.target:
        entry = HistoryEntry(revision.name, cause, run.now)
        if pool.target and pool.state.history and pool.target.goal.content == revision.goal.content:
            # Only its name changes, so it is the same rollout, with the same counts.
            entry = replace(pool.state.history[-1], revision=revision.name)
        history = (*pool.state.history, entry)[-HISTORY:]
        pool.update(target=revision.name, history=history)
        pool.note(
            "TargetChanged", f"The target is {revision.name}, {short(revision.goal.release.id)} ({cause})"
        )
    pool.update(pending="", pending_since=None, pin=None)


def is_verified(case: Case, goal: Goal) -> bool:
    attempt = case.spec.attempt
    rebooting = attempt is not None and attempt.goal is not None and attempt.step is Step.REBOOTING
    failed = case.spec.broken_by_update or (case.spec.retry and case.spec.hold is not None)
    return case.member.runs(goal) and not rebooting and not failed


def record_deployment(run: Pass, pool: Pool) -> None:
    """The target is deployed once every member has soaked on it. A deletion keeps its way back."""
    target, state = pool.target, pool.state
    if target is None or pool.object.deleting:
        return
    goal = pool.goal_of(target)
    running = state.runs[-1] if state.runs and state.runs[-1].until is None else None
    vouching = _can_vouch(run, pool)
    if running and (running.release.id != goal.release.id or not vouching):
        pool.update(runs=(*state.runs[:-1], replace(running, until=run.now)))
        return
    recorded = state.deployed == target.name and all(entry.deployed_at for entry in state.history[-1:])
    if (recorded and (running or not vouching)) or not pool.members or pool.unreadable or run.ban_on(goal):
        return
    if not all(is_verified(case, goal) and not _is_changing(case) for case in pool.members):
        return
    if vouching and running is None:
        pool.update(runs=(*state.runs, Run(target.spec.owner.source, goal.release, run.now))[-SIGHTINGS:])
    if not recorded:
        stamped = [replace(entry, deployed_at=run.now) for entry in state.history[-1:]]
        pool.update(deployed=target.name, history=(*state.history[:-1], *stamped))
        pool.note("Deployed", f"All {len(pool.members)} hosts run {target.name}")


def _can_vouch(run: Pass, pool: Pool) -> bool:
    """Whether time on the release counts as a soak. For a canary, a host that is down ends it too."""
    if not pool.members or any(map(_has_lapsed, pool.members)):
        return False
    is_canary = any(
        after.pool == pool.name for other in run.pools.values() for after in other.spec.rollout.after
    )
    return not (is_canary and any(_is_down(run, case) for case in pool.members))


def _is_down(run: Pass, case: Case) -> bool:
    member = case.member
    if member.ready or member.removing or case.spec.attempt:
        return case.spec.ailment is not None
    return member.starting_until is None or run.reached(member.starting_until)


def _has_lapsed(case: Case) -> bool:
    return case.spec.drifted_at is not None or case.spec.broken_by_update


def _is_changing(case: Case) -> bool:
    return _has_lapsed(case) or (case.spec.attempt is not None and case.spec.attempt.goal is not None)


def prune(run: Pass, pool: Pool) -> None:
    """Keeps the latest revisions, targets before withdrawn proposals, and any that something needs."""
    state, revisions = pool.state, pool.revisions.values()
    if len(revisions) <= HISTORY and not any(revision.deleting for revision in revisions):
        return
    if pool.stored is None or (state.pin and (state.pin.why == "Restore" or not state.target)):
        return
    needed = {
        name for each in (state, pool.stored.spec) for name in (each.target, each.deployed, each.pending)
    }
    needed.update(ban.quarantine.spec.revision for ban in run.bans)
    for case in pool.cases:
        needed.update(
            part.goal.revision for part in (case.spec.desired, case.spec.attempt) if part and part.goal
        )
    taken = {entry.revision for entry in state.history}
    ranked = sorted(revisions, key=lambda each: (each.name in taken, each.spec.sequence, each.name))
    for rank, revision in enumerate(reversed(ranked)):
        expendable = rank >= HISTORY or revision.deleting
        if expendable and revision.name not in needed and not (pool.awaited or _is_next(pool, revision)):
            run.write(remove(revision))


def _is_next(pool: Pool, revision: HostRevision) -> bool:
    return revision.spec.sequence == pool.state.sequence + 1 and not revision.deleting
