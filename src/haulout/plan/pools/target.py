"""The revision that a pool should run, and what is pending.

The owner's changes move the target at once. Everything else waits for the owner.
"""

from msgspec.structs import replace

from haulout.api.pool import PendingChange
from haulout.api.state import OwnerInputs, RevisionSpec
from haulout.plan.core.objects import fingerprint
from haulout.plan.core.reasons import Reason, Why
from haulout.plan.model.pool import Pass, Pool
from haulout.plan.pools.canary import after_problem, newest_soaked
from haulout.plan.pools.follow import sightings, source_of
from haulout.plan.pools.platform import platform_inputs
from haulout.plan.pools.render import (
    Platform,
    content,
    differences,
    digest_of,
    files_problem,
    normal,
    render,
    same_owner,
    with_platform,
)
from haulout.plan.pools.revisions import TargetCause, mint, take
from haulout.plan.pools.validate import reject

_UNTIL_OWNER = "`haulout approve {pool}`, or a change of image, version or files"
RESTORED = Why(
    "Restored", "the pool was restored and its hosts differ from its spec", _UNTIL_OWNER, stalls=True
)
RESTORING = Why(
    "Restored", "the pool was restored, and not every host has said what it runs", "their reports"
)
PINNED = Why(
    "Pinned", "the pool holds {revision} after {why}", "{approve}a change of image, version or files"
)
OVERTAKEN = Why(
    "ApprovalOvertaken",
    "approvedRevision {approved} does nothing, because the pending revision is {pending}",
    "review and approve that",
)


def owner_fingerprint(pool: Pool) -> str:
    return fingerprint(source_of(pool), digest_of(pool.spec.bootc.files if pool.spec.bootc else ()))


def choose_target(run: Pass, pool: Pool) -> None:
    if pool.object.deleting:
        pool.update(pending="", pending_since=None)
    elif pool.spec.driver != "external":
        _recognize_restored(run, pool)
        if owner := _owner_inputs(run, pool):
            _choose(run, pool, owner)
        _explain(run, pool)


def _recognize_restored(run: Pass, pool: Pool) -> None:
    """A restored pool has no target until all of its hosts turn out to run one of its revisions."""
    pin = pool.state.pin
    if pin is None or pool.state.target or not pool.members or pool.unreadable:
        return
    # A node that is still to join, or to join again, may yet turn out to differ.
    inside = {case.name for case in pool.members} | pool.conflicts
    if any(
        pool.name in each.selected_by and not each.skipped and each.name not in inside
        for each in run.nodes.values()
    ):
        return
    state = pool.state
    for revision in sorted(
        pool.revisions.values(),
        key=lambda each: (each.name != state.deployed, -each.spec.sequence, each.name),
    ):
        goal = pool.goal_of(revision)
        if all(case.member.runs(goal) for case in pool.members):
            take(run, pool, revision, "Restored")
            pool.update(pin=pin)
            if revision.name != state.pending:
                pool.update(pending=state.pending, pending_since=state.pending_since)
            return


def _owner_inputs(run: Pass, pool: Pool) -> OwnerInputs | None:
    files = normal(pool.spec.bootc.files) if pool.spec.bootc else ()
    if problem := files_problem(files, ()):
        reject(pool, "spec.bootc.files", problem)
    if broken := after_problem(run, pool):
        pool.faults.append(broken)
    if pool.holds or not (seen := sightings(run, pool)):
        return None
    source = source_of(pool)
    release = newest_soaked(run, pool, source, seen)
    return OwnerInputs(source, release, files) if release else None


def _choose(run: Pass, pool: Pool, owner: OwnerInputs) -> None:
    """Moves the target at most once."""
    platform = platform_inputs(run, pool, owner.files)
    if isinstance(platform, Reason):
        (pool.faults if platform.stalls else pool.remarks).append(platform)
    target, pin = pool.target, pool.state.pin
    pinned = pin is not None and pin.owner == owner_fingerprint(pool)

    if not pinned and not (target and same_owner(owner, target.spec.owner)):
        _take_owner_change(run, pool, owner, platform)
    elif not pinned and target and owner.source != target.spec.owner.source:
        # The same release from another place. Hosts that still need it pull it from there.
        before = pool.state
        _take_rendering(run, pool, replace(target.spec, owner=owner), "OwnerChange")
        pool.update(pending=before.pending, pending_since=before.pending_since)
    else:
        if not pinned:
            pool.update(pin=None)
        if not isinstance(platform, Reason):
            _offer(run, pool, owner, platform)
        _take_approval(run, pool)


def _take_owner_change(run: Pass, pool: Pool, owner: OwnerInputs, platform: Platform | Reason) -> None:
    target, deployed = pool.target, pool.deployed
    if deployed and same_owner(owner, deployed.spec.owner):
        take(run, pool, deployed, "Revert")
        return
    if isinstance(platform, Reason):
        last_good = pool.pending or target
        if last_good is None:
            pool.holds.append(platform)
            return
        platform = last_good.spec.platform
        if problem := files_problem(owner.files, platform):
            reject(pool, "spec.bootc.files", problem)
            return
    cause: TargetCause = "OwnerChange" if pool.state.sequence else "Created"
    if target and (target.spec.owner.source, target.spec.owner.files) == (owner.source, owner.files):
        cause = "Followed"
    _take_rendering(run, pool, render(pool.name, owner, platform), cause)


def _take_rendering(run: Pass, pool: Pool, spec: RevisionSpec, cause: TargetCause) -> None:
    deployed = pool.deployed
    known = deployed and content(deployed.spec) == content(spec) and deployed.spec.owner == spec.owner
    if revision := deployed if known else mint(run, pool, spec):
        take(run, pool, revision, cause)


def _offer(run: Pass, pool: Pool, owner: OwnerInputs, platform: Platform) -> None:
    """Keeps the pending revision equal to everything that the target lacks."""
    target, pending, pin = pool.target, pool.pending, pool.state.pin
    wanted = render(pool.name, owner, platform)
    current = target is not None and content(wanted) == content(target.spec)
    applies = pool.spec.rollout.platform_changes == "Apply"

    # Under Apply, a PlatformConfig that is still to be restored must not pass for a withdrawn one.
    if pin and pin.why == "Restore" and target and same_owner(owner, target.spec.owner):
        pool.update(pin=None if current or not applies else pin)
    if current:
        pool.update(pending="", pending_since=None)
        return
    if applies and target and pin is None:
        applied = with_platform(target.spec, platform)
        goal = replace(target.goal, files_digest=applied.files_digest)
        if applied.files_digest != target.spec.files_digest and not run.ban_on(goal):
            _take_rendering(run, pool, applied, "Applied")
            return
    if pending and content(pending.spec) == content(wanted):
        pool.changes = _changes(pool, wanted)
    elif revision := mint(run, pool, wanted):
        pool.update(pending=revision.name, pending_since=pool.state.pending_since or run.now)
        pool.note("RolloutPending", f"{revision.name} waits for the pool's owner")


def _take_approval(run: Pass, pool: Pool) -> None:
    pending = pool.pending
    approved = pending is not None and pending.name == pool.spec.rollout.approved_revision
    if pending and approved and pool.awaited is None and not run.ban_on(pool.goal_of(pending)):
        take(run, pool, pending, "Approved")


def _changes(pool: Pool, pending: RevisionSpec) -> tuple[PendingChange, ...]:
    target, pin = pool.target, pool.state.pin
    return tuple(differences(target.spec if target else None, pending, pin.why if pin else ""))


def _explain(run: Pass, pool: Pool) -> None:
    state, approved = pool.state, pool.spec.rollout.approved_revision
    if pool.pending and not pool.changes:
        pool.changes = _changes(pool, pool.pending.spec)
    if state.pin and state.target:
        why = "an undo" if state.pin.why == "Undo" else "a restore"
        approvable = pool.pending and not run.ban_on(pool.goal_of(pool.pending))
        approve = f"`haulout approve {pool.name}`, or " if approvable else ""
        pool.remarks.append(PINNED(revision=state.target, why=why, approve=approve))
    elif state.pin and pool.members and not pool.holds:
        reported = all(case.member.agent or not case.member.ready for case in pool.members)
        pool.holds.append(RESTORED(pool=pool.name) if reported and state.pending else RESTORING())
    taken = (entry.revision for entry in state.history)
    if state.pending and approved and approved != state.pending and approved not in taken:
        pool.remarks.append(OVERTAKEN(approved=approved, pending=state.pending))
