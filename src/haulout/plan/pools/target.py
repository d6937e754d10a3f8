"""The revision that a pool should run, and what is pending.

The owner's changes move the target at once. Everything else waits for the owner.
"""

from msgspec.structs import replace

from haulout.api.pool import PendingChange
from haulout.api.state import HostRevision, OwnerInputs, RevisionSpec, TargetCause
from haulout.plan.core.objects import fingerprint
from haulout.plan.core.reasons import Reason, Why, short
from haulout.plan.drivers import driver_for
from haulout.plan.model.cluster import Pass
from haulout.plan.model.failures import quarantine_reason
from haulout.plan.model.pool import Pool
from haulout.plan.model.undo import Undone
from haulout.plan.pools.canary import after_problem, newest_soaked
from haulout.plan.pools.findings import Findings
from haulout.plan.pools.follow import follow_source, source_of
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
from haulout.plan.pools.revisions import create_revision, set_target
from haulout.plan.pools.upcoming import announce, objection
from haulout.plan.pools.validate import reject

_MOVE_ON = "To move on, {approve}change the image, version or files"
RESTORED = Why("Restored", "The pool was restored and its hosts differ from its spec", _MOVE_ON, stalls=True)
RESTORING = Why(
    "Restored",
    "The pool was restored, and not every host has said what it runs",
    "Haulout goes on when they have reported",
)
PINNED = Why(
    "Pinned",
    "The pool holds {revision} after {why}",
    _MOVE_ON,
)
PINNED_AGAINST = Why(
    "Pinned", "The pool holds {revision} after an undo", "To move on, replace {what}, which was backed out"
)
UNDONE = Why("Undone", "{revision} would bring back {what}, which an undo has backed out")
BANNED = Why("Quarantined", "{revision} cannot be approved: {why}")
NOT_NOW = Why("AwaitingApproval", "{revision} cannot be approved yet: {why}")
OVERTAKEN = Why(
    "ApprovalOvertaken",
    "approvedRevision {approved} does nothing, because the pending revision is {pending}",
    "Review that revision, and approve it",
)


def owner_fingerprint(pool: Pool) -> str:
    return fingerprint(source_of(pool), digest_of(driver_for(pool.spec.driver).files(pool.spec)))


def is_pinned(pool: Pool) -> bool:
    return pool.state.pin is not None and pool.state.pin.owner == owner_fingerprint(pool)


def names_release(subject: str, release: str) -> bool:
    """In full, or as messages shorten it."""
    return subject in (release, short(release))


def choose_target(run: Pass, pool: Pool, found: Findings, hurried: str) -> None:
    """`hurried` is the release that an expedite names, if there is one to handle."""
    if pool.object.deleting:
        pool.update(pending="", pending_since=None)
    elif driver_for(pool.spec.driver).has_target:
        _recognize_restored(run, pool, found)
        if owner := _owner_inputs(run, pool, found, hurried):
            _choose(run, pool, found, owner)
        _explain(run, pool, found, takes_approvals=owner is not None)


def _recognize_restored(run: Pass, pool: Pool, found: Findings) -> None:
    """A restored pool has no target until all of its hosts turn out to run one of its revisions."""
    pin = pool.state.pin
    if pin is None or pool.state.target or not pool.members or pool.unreadable:
        return
    # A node that is still to join, or to join again, may yet turn out to differ.
    inside = {host.name for host in pool.members} | pool.conflicts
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
        if all(host.member.runs(goal) for host in pool.members):
            set_target(run, pool, found, revision, "Restored")
            pool.update(pin=pin)
            if revision.name != state.pending:
                pool.update(pending=state.pending, pending_since=state.pending_since)
            return


def _owner_inputs(run: Pass, pool: Pool, found: Findings, hurried: str) -> OwnerInputs | None:
    files = normal(driver_for(pool.spec.driver).files(pool.spec))
    if problem := files_problem(files, ()):
        reject(found, driver_for(pool.spec.driver).files_field, problem)
    if broken := after_problem(run, pool):
        found.faults.append(broken)
    if found.blockers or not (seen := follow_source(run, pool, found)):
        return None
    source = source_of(pool)
    release = newest_soaked(run, pool, found, source, seen)
    if release is None:
        return None
    # A pinned pool takes no release by itself, so none is coming.
    if not is_pinned(pool):
        if names_release(hurried, seen[-1].id) and not objection(run, pool, source, seen[-1]):
            release = seen[-1]
        announce(run, pool, found, source, seen, release)
    return OwnerInputs(source, release, files)


def _choose(run: Pass, pool: Pool, found: Findings, owner: OwnerInputs) -> None:
    """Moves the target at most once."""
    platform = platform_inputs(run, pool, found, owner.files)
    if isinstance(platform, Reason):
        (found.faults if platform.stalls else found.remarks).append(platform)
    target, pinned = pool.target, is_pinned(pool)

    if not pinned and not (target and same_owner(owner, target.spec.owner)):
        _take_owner_change(run, pool, found, owner, platform)
    elif not pinned and target and owner.source != target.spec.owner.source:
        # The same release from another place. Hosts that still need it pull it from there.
        before = pool.state
        _take_rendering(run, pool, found, replace(target.spec, owner=owner), "OwnerChange")
        pool.update(pending=before.pending, pending_since=before.pending_since)
    else:
        if not pinned:
            pool.update(pin=None)
        if not isinstance(platform, Reason):
            _offer(run, pool, found, owner, platform)
        _take_approval(run, pool, found)


def _take_owner_change(
    run: Pass, pool: Pool, found: Findings, owner: OwnerInputs, platform: Platform | Reason
) -> None:
    target, deployed = pool.target, pool.deployed
    if deployed and same_owner(owner, deployed.spec.owner):
        set_target(run, pool, found, deployed, "Revert")
        return
    if isinstance(platform, Reason):
        last_good = pool.pending or target
        if last_good is None:
            found.blockers.append(platform)
            return
        platform = last_good.spec.platform
        if problem := files_problem(owner.files, platform):
            reject(found, driver_for(pool.spec.driver).files_field, problem)
            return
    cause: TargetCause = "OwnerChange" if pool.state.sequence else "Created"
    if target and (target.spec.owner.source, target.spec.owner.files) == (owner.source, owner.files):
        cause = "Followed"
    _take_rendering(run, pool, found, render(pool.name, owner, platform), cause)


def _take_rendering(run: Pass, pool: Pool, found: Findings, spec: RevisionSpec, cause: TargetCause) -> None:
    deployed = pool.deployed
    known = deployed and content(deployed.spec) == content(spec) and deployed.spec.owner == spec.owner
    if revision := deployed if known else create_revision(run, pool, found, spec):
        set_target(run, pool, found, revision, cause)


def _offer(run: Pass, pool: Pool, found: Findings, owner: OwnerInputs, platform: Platform) -> None:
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
        if applied.files_digest != target.spec.files_digest and not run.quarantine_on(goal):
            _take_rendering(run, pool, found, applied, "Applied")
            return
    if pending and content(pending.spec) == content(wanted):
        found.pending_changes = _changes(pool, wanted)
    elif revision := create_revision(run, pool, found, wanted):
        pool.update(pending=revision.name, pending_since=pool.state.pending_since or run.now)
        caveat = _caveat(run, pool, revision)
        found.record_event(
            "RolloutPending", caveat.text if caveat else f"{revision.name} waits for the pool's owner"
        )


def _take_approval(run: Pass, pool: Pool, found: Findings) -> None:
    pending = pool.pending
    approved = pending is not None and pending.name == pool.spec.rollout.approved_revision
    if pending and approved and found.awaited_write is None and not run.quarantine_on(pool.goal_of(pending)):
        set_target(run, pool, found, pending, "Approved")


def _changes(pool: Pool, pending: RevisionSpec) -> tuple[PendingChange, ...]:
    target, pin = pool.target, pool.state.pin
    return tuple(differences(target.spec if target else None, pending, pin.why if pin else ""))


def _what(undone: Undone) -> str:
    return short(undone.release) or f"the change of files in {undone.left.name}"


def _backed_out_of_spec(pool: Pool) -> str:
    """What an undo has backed out, and the spec still asks for. It is not pending until it has soaked."""
    followed = pool.state.followed
    for newest in followed.releases[-1:] if followed else ():
        if pool.past.backed_out_release(newest.id):
            return short(newest.id)
    undone = pool.past.backed_out(pool.pending) if pool.pending else None
    return _what(undone) if undone else ""


def _caveat(run: Pass, pool: Pool, pending: HostRevision) -> Reason | None:
    if quarantine := run.quarantine_on(pool.goal_of(pending)):
        return BANNED(revision=pending.name, why=quarantine_reason(run, pool, quarantine).text)
    undone = pool.past.backed_out(pending)
    return UNDONE(revision=pending.name, what=_what(undone)) if undone else None


def _explain(run: Pass, pool: Pool, found: Findings, *, takes_approvals: bool) -> None:
    state, approved, pending = pool.state, pool.spec.rollout.approved_revision, pool.pending
    if pending:
        found.pending_changes = found.pending_changes or _changes(pool, pending.spec)
        found.pending_caveat = _caveat(run, pool, pending)
        if found.blockers and not (takes_approvals or found.pending_caveat):
            found.pending_caveat = NOT_NOW(revision=pending.name, why=found.blockers[0].text)
    approvable = pending is not None and found.pending_caveat is None
    approve = f"run `haulout approve {pool.name}`, or " if approvable else ""
    if state.pin and state.target:
        # Any other edit would end the pin too, and roll out the same thing again.
        if what := _backed_out_of_spec(pool):
            found.remarks.append(PINNED_AGAINST(revision=state.target, what=what))
        else:
            why = "an undo" if state.pin.why == "Undo" else "a restore"
            found.remarks.append(PINNED(revision=state.target, why=why, approve=approve))
    elif state.pin and pool.members and not found.blockers:
        reported = all(host.member.agent or not host.member.ready for host in pool.members)
        found.blockers.append(RESTORED(approve=approve) if reported and state.pending else RESTORING())
    taken = (entry.revision for entry in state.history)
    if approvable and approved and approved != state.pending and approved not in taken:
        found.remarks.append(OVERTAKEN(approved=approved, pending=state.pending))
