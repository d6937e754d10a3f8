"""A pool's own objects, from its first pass to the removal of its finalizer."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from haulout.api.meta import Object
from haulout.api.patch import merge_patch
from haulout.api.pool import HostPool
from haulout.api.state import HostPoolState, HostRevision, Pin, StateSpec
from haulout.plan.core.actions import Create, Event, Patch, key_of
from haulout.plan.core.objects import add_finalizer, drop_finalizer, has_finalizer, remove
from haulout.plan.core.reasons import Reason, Why
from haulout.plan.drivers import driver_for
from haulout.plan.model.cluster import Pass
from haulout.plan.model.detached import has_detached_pods
from haulout.plan.model.pool import Pool, PoolDecision
from haulout.plan.model.removal import removal_obstacle
from haulout.plan.pools.findings import Findings
from haulout.plan.pools.orphans import CONFIRMATION, is_empty, is_provisional, provisional_meta
from haulout.plan.pools.requests import remember, unhandled
from haulout.plan.pools.target import owner_fingerprint

UNREADABLE = Why(
    "StateUnreadable", "{kind} {name} cannot be read: {problem}", "Correct or remove it", stalls=True
)


def gather_pools(run: Pass) -> None:
    states = run.snapshot.read(HostPoolState)
    revisions: dict[str, dict[str, HostRevision]] = defaultdict(dict)
    for revision in run.snapshot.read(HostRevision):
        if not is_provisional(revision):
            revisions[revision.spec.pool][revision.name] = revision
    for name, pool in sorted(run.snapshot.read(HostPool).items.items()):
        stored = states.get(name)
        run.pools[name] = Pool(pool, stored, stored.spec if stored else StateSpec(""), revisions[name])


def open_state(run: Pass, pool: Pool, found: Findings) -> bool:
    """Whether the pool has a state of its own to decide on. If not, this works toward one."""
    state, uid = pool.state, pool.object.metadata.uid
    for kind, name in ((HostPoolState, pool.name), (HostRevision, state.target)):
        if problem := run.snapshot.read(kind).malformed.get(name):
            found.standstill = UNREADABLE(kind=kind.KIND, name=name, problem=problem)
            return False
    if pool.releasing and (pool.stored is None or state.pool_uid == uid):
        return pool.stored is not None
    if state.pool_uid != uid:
        # The state comes before the finalizer, so a finalizer with no state of its own means a restore.
        restored = has_finalizer(pool.object) or not _is_blank(state)
        pool.update(pool_uid=uid)
        for request in unhandled(pool, run.now):
            remember(pool, replace(request, refusal="it was made before the pool was created or restored"))
        if restored:
            _reset_after_restore(pool, found)
        return False
    if state.target and pool.target is None:
        _reset_after_restore(pool, found)
        return False
    if not has_finalizer(pool.object) and not pool.object.deleting:
        # Without it, a deletion would orphan whatever is made for the pool.
        run.write(add_finalizer(pool.object))
        found.awaited_write = key_of(pool.object)
        return False
    return True


def _is_blank(state: StateSpec) -> bool:
    return state.sequence == 0 and state.pin is None


def _reset_after_restore(pool: Pool, found: Findings) -> None:
    """Nothing that was decided before a restore may reboot a host after it."""
    state = pool.state
    void = "the pool was restored"
    pool.update(
        deletion=None, requests=tuple(replace(each, refusal=each.refusal or void) for each in state.requests)
    )
    if not driver_for(pool.spec.driver).has_target:
        return
    sequence = max([state.sequence, *(revision.spec.sequence for revision in pool.revisions.values())])
    # An Undo pin is kept: it is stricter than a Restore pin, and is not cleared automatically.
    undo = Pin("Undo", owner_fingerprint(pool))
    pool.update(target="", sequence=sequence, pin=undo if state.pin == undo else replace(undo, why="Restore"))
    if state.pending == pool.spec.rollout.approved_revision:
        pool.update(pending="")
    found.record_event(
        "Restored", "The pool was restored. Any difference from what its hosts run waits for its owner"
    )


def store_state(run: Pass, pool: Pool, decision: PoolDecision) -> PoolDecision | None:
    """Returns None while the pool may not act: a decision is stored one pass before anything acts on it."""
    stored, events = pool.stored, decision.events
    before = stored.spec if stored else StateSpec("")
    state = stored or HostPoolState(metadata=provisional_meta(pool.name, pool.object), spec=pool.state)
    if decision.standstill or (stored is None and pool.object.deleting):
        return decision
    # Only the pool's finalizer gets a confirmed state removed. An empty one has nothing to lose.
    confirming = is_provisional(state) and has_finalizer(pool.object) and not is_empty(pool.state)
    if pool.state != before or confirming:
        patch = {"spec": merge_patch(before, pool.state)} | (CONFIRMATION if confirming else {})
        lazy = not (events or confirming) and _only_adds_successes(before, pool.state)
        run.write(Patch(state, patch, events=events, lazy=lazy) if stored else Create(state, events))
    # Outcomes are already durable on their hosts, disturbances only ever hold things back, a pause takes
    # effect from the pool's spec, and a round is only for people.
    records = {
        name: getattr(before, name) for name in ("outcomes", "disturbances", "pauses", "package_round")
    }
    deciding = replace(pool.state, **records) != before
    for key in filter(None, (decision.awaited_write, key_of(state) if deciding else None)):
        refusal = run.lasting_refusal(key) or run.refusal(key)
        if refusal is None:
            return None
        if before.pool_uid != pool.object.metadata.uid:
            return dataclasses.replace(decision, standstill=refusal)
        # Attempts under way still finish, on the decisions that are stored.
        pool.state = before
        decision = dataclasses.replace(decision, blockers=(*decision.blockers, refusal))
    return decision


def _only_adds_successes(before: StateSpec, after: StateSpec) -> bool:
    """Each is still on its host, so a wave's successes can share one write."""
    added = set(after.outcomes).difference(before.outcomes)
    return replace(after, outcomes=before.outcomes) == before and all(each.succeeded for each in added)


def finish_deletion(run: Pass, pool: Pool) -> tuple[Reason, ...]:
    """Returns what keeps a pool that is releasing from going, apart from what its hosts report."""
    if not pool.releasing:
        return ()
    marked = [member for member in run.nodes.values() if member.marks.pool == pool.name]
    if pool.has_hosts:
        obstacles = [removal_obstacle(run, stored) for stored in pool.gone]
    elif marked:
        obstacles = [run.lasting_refusal(key_of(member.node)) for member in marked]
    elif has_detached_pods(run, pool.name):
        obstacles = []
    else:
        obstacles = [removal_obstacle(run, each) for each in _remove_own_objects(run, pool)]
    return tuple(filter(None, obstacles))


def _remove_own_objects(run: Pass, pool: Pool) -> Sequence[Object]:
    """The revisions, then the state, and the finalizer last. Returns the objects whose turn it is."""
    # Provisional ones too, or a deposed leader could still confirm one.
    revisions = (each for each in run.snapshot.read(HostRevision) if each.spec.pool == pool.name)
    ours = [revision for revision in revisions if has_finalizer(revision) or not revision.deleting]
    for revision in ours:
        run.write(remove(revision))
    if ours:
        return ours
    if pool.stored and (write := remove(pool.stored)):
        run.write(write)
        return [pool.stored]
    event = Event(pool.object, "Released", "Every host is released, and the pool is gone")
    run.write(drop_finalizer(pool.object, (event,)))
    return [pool.object] if has_finalizer(pool.object) else []
