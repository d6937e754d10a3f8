"""States and revisions that have no pool: a deposed leader's late creation, or the start of a restore.

A creation cannot be conditional, so it may land after its pool has gone. Each is therefore provisional until
a second, conditional write confirms it, and nothing rests on it before that. An orphan that is still
provisional holds nothing that a restore could need. Any other may be waiting for its pool, and stays.
"""

from msgspec.structs import replace

from haulout.api import names
from haulout.api.meta import Object, ObjectMeta
from haulout.api.patch import Json
from haulout.api.pool import HostPool
from haulout.api.state import HostPoolState, HostRevision, StateSpec
from haulout.plan.core.objects import drop_finalizer, owned_meta, remove
from haulout.plan.model.cluster import Pass

CONFIRMATION: Json = {"metadata": {"annotations": {names.PROVISIONAL_ANNOTATION: None}}}


def provisional_meta(name: str, pool: HostPool) -> ObjectMeta:
    return replace(owned_meta(name, pool.name), annotations={names.PROVISIONAL_ANNOTATION: pool.metadata.uid})


def is_provisional(obj: Object) -> bool:
    return names.PROVISIONAL_ANNOTATION in obj.metadata.annotations


def is_empty(state: StateSpec) -> bool:
    return state == StateSpec(state.pool_uid)


def sweep_orphans(run: Pass) -> None:
    pools = run.snapshot.read(HostPool)

    def orphaned(name: str) -> bool:
        return name not in pools.items and name not in pools.malformed

    for state in run.snapshot.read(HostPoolState):
        if orphaned(state.name) and (state.deleting or is_provisional(state) or is_empty(state.spec)):
            run.write(remove(state))
    for revision in run.snapshot.read(HostRevision):
        if is_provisional(revision) and (orphaned(revision.spec.pool) or _is_passed_over(run, revision)):
            run.write(remove(revision))
        elif revision.deleting and orphaned(revision.spec.pool):
            run.write(drop_finalizer(revision))


def _is_passed_over(run: Pass, revision: HostRevision) -> bool:
    """Whether it was made for an earlier pool of that name, or its number has gone to another revision."""
    pool = run.pools.get(revision.spec.pool)
    if pool is None:
        return False
    made_for = revision.metadata.annotations[names.PROVISIONAL_ANNOTATION]
    taken = pool.stored is not None and revision.spec.sequence <= pool.stored.spec.sequence
    return taken or made_for != pool.object.metadata.uid
