"""Notes who is behind each new request, target and pause. No decision reads these notes."""

from msgspec.structs import replace

from haulout.api.pool import Request, RequestKind
from haulout.api.requester import APPROVE, PAUSE, Requester
from haulout.api.state import HISTORY, HistoryEntry, Pause, StateSpec
from haulout.plan.drivers import driver_for
from haulout.plan.model.cluster import Pass
from haulout.plan.model.pool import Pool
from haulout.plan.model.requesters import managers_of, requester_of
from haulout.plan.pools.render import normal


def attribute_changes(run: Pass, pool: Pool, before: StateSpec) -> None:
    """`before` is the state as it was until this pass chose a target and handled requests."""
    if pool.state.requests != before.requests:
        known = {(each.kind, each.token) for each in before.requests}
        requests = (r if (r.kind, r.token) in known else _signed(pool, r) for r in pool.state.requests)
        pool.update(requests=tuple(requests))
    if pool.state.history != before.history:
        taken = {(each.cause, each.at) for each in before.history}
        history = (
            each if (each.cause, each.at) in taken else replace(each, requester=_mover(pool, before, each))
            for each in pool.state.history
        )
        pool.update(history=tuple(history))
    _note_pause(run, pool)


def _signed(pool: Pool, request: Request) -> Request:
    key = request.kind.annotation
    value = pool.object.metadata.annotations.get(key, "")
    requester = requester_of(pool.object, request.kind, value, ("metadata", "annotations", key))
    return replace(request, requester=requester)


def _mover(pool: Pool, before: StateSpec, entry: HistoryEntry) -> Requester:
    """Who moved the target. Nobody did if a tag moved, or a platform's change was applied by itself."""
    if entry.cause == "Undo":
        undos = [each.requester for each in pool.state.requests if each.kind is RequestKind.UNDO]
        return undos[-1] if undos else Requester()
    if entry.cause == "Approved":
        return requester_of(pool.object, APPROVE, entry.revision, ("spec", "rollout", "approvedRevision"))
    if entry.cause not in ("Created", "OwnerChange", "Revert"):
        return Requester()
    driver, old = driver_for(pool.spec.driver), pool.revisions.get(before.target)
    fields = []
    if old is None or old.spec.owner.source != driver.source(pool.spec):
        fields.append(driver.source_field)
    if old is not None and old.spec.owner.files != normal(driver.files(pool.spec)):
        fields.append(driver.files_field)
    return Requester(manager=managers_of(pool.object, *(tuple(each.split(".")) for each in fields)))


def _note_pause(run: Pass, pool: Pool) -> None:
    paused, pauses = pool.spec.rollout.paused, pool.state.pauses
    if paused != (bool(pauses) and pauses[-1].paused):
        requester = requester_of(pool.object, PAUSE, str(paused).lower(), ("spec", "rollout", "paused"))
        pool.update(pauses=(*pauses, Pause(paused, run.now, pool.serial, requester))[-HISTORY:])
