"""Reads what an undo would do, and makes sure that this still holds when it is asked for."""

from haulout.api.host import ManagedHost
from haulout.api.policy import QuarantinedRelease
from haulout.api.pool import HostPool
from haulout.api.state import HostPoolState, HostRevision, StateSpec
from haulout.cli.cluster import IS_IT_RUNNING, belongings, get_pool, until
from haulout.cli.connect import Failure
from haulout.kube.interface import Api
from haulout.operations.undo import UndoPreview, preview_undo
from haulout.plan.drivers import driver_for
from haulout.plan.model.quarantine import quarantine_from
from haulout.plan.model.undo import plan_undo


async def read_undo(api: Api, name: str, to: str, seconds: float) -> UndoPreview:
    async def observed(latest: HostPool, trouble: str) -> HostPool | None:
        return (
            latest
            if not trouble and latest.status.observed_generation == latest.metadata.generation
            else None
        )

    pool = await get_pool(api, name)
    if why := driver_for(pool.spec.driver).no_undo:
        raise Failure(f"{name} cannot be undone: {why}")
    # Which revision is the previous one depends on what the latest edit makes the target.
    seen = pool if to else await until(api, pool, seconds, observed)
    if seen is None:
        raise Failure(
            f"the latest edit of {name} has not been seen, so name the revision with --to; {IS_IT_RUNNING}"
        )
    state, revisions = await _state_of(api, seen), await belongings(api, HostRevision, seen)
    if to and to not in revisions:
        raise Failure(f'{name} has no revision "{to}"; `haulout history {name}` lists them')
    quarantines = (quarantine_from(each, revisions) for each in (await api.list(QuarantinedRelease)).items)
    revision, refusal = plan_undo(seen, state, revisions, filter(None, quarantines), to)
    if refusal:
        raise Failure(f"{name} cannot be undone: {refusal}; `haulout history {name}` lists its revisions")
    return preview_undo(seen, state, revisions, (await belongings(api, ManagedHost, seen)).values(), revision)


async def require_unchanged(api: Api, shown: UndoPreview, latest: HostPool) -> None:
    target = (await _state_of(api, latest)).target
    if target != (shown.target.name if shown.target else ""):
        raise Failure(
            f"the target of {latest.name} has since become {target}; nothing was changed, so look again"
        )
    driver = latest.spec.driver
    if getattr(latest.spec, driver) != getattr(shown.pool.spec, driver):
        raise Failure(f"{latest.name} has since been edited; nothing was changed, so look again")


async def _state_of(api: Api, pool: HostPool) -> StateSpec:
    state = await api.get(HostPoolState, pool.name)
    return state.spec if state else StateSpec("")
