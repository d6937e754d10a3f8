"""What a pool must remember about hosts that have left it."""

from heapq import nlargest

from haulout.api import limits
from haulout.api.packages import LostInRepair
from haulout.api.pool import RequestKind
from haulout.api.recorded_pods import Moved
from haulout.api.serials import migrated
from haulout.api.state import DEPARTED
from haulout.plan.model.cluster import Pass
from haulout.plan.model.outcomes import new_outcome, verdict_on_deleted
from haulout.plan.model.pool import Pool
from haulout.plan.model.remediations import is_replaced
from haulout.plan.model.requests import asked_since, latest
from haulout.plan.model.workloads import unrecovered


def remember_departed(run: Pass, pool: Pool) -> None:
    _remember_losses(run, pool)
    _remember_repairs(run, pool)
    _remember_workloads(run, pool)


def _remember_losses(run: Pass, pool: Pool) -> None:
    """A failed rollback or reboot quarantines nothing, and a cloud may delete the Node that shows it."""
    lost = {each.attempt: each for each in pool.state.lost}
    for stored in pool.gone:
        attempt, outcome = stored.spec.attempt, stored.spec.last_outcome if stored.spec.hold else None
        if attempt and (verdict := verdict_on_deleted(run, stored)):
            outcome = new_outcome(run, pool, stored, attempt, *verdict)
        if outcome and not outcome.leaves_no_doubt:
            traits = run.traits[outcome.cause]
            if traits.planned and not traits.judges_release:
                lost.setdefault(outcome.attempt, outcome)
    kept = nlargest(DEPARTED, lost.values(), key=lambda each: (each.order, each.host))
    pool.update(lost=tuple(reversed(kept)))


def _remember_repairs(run: Pass, pool: Pool) -> None:
    """Or a cloud that deletes dead Nodes would make room for more hosts to follow them into a kernel."""
    going = {each.name: each for each in (*pool.gone, *(h.stored for h in pool.hosts if h.stored.deleting))}
    records = {each.node: each for each in pool.state.lost_in_repairs}
    for name, stored in going.items():
        if is_replaced(run, stored):
            records.pop(name, None)
        elif (kernel := stored.kernel_of_repair) is not None:
            records.setdefault(name, LostInRepair(name, pool.serial, kernel))
    retries = latest(pool, RequestKind.RETRY)

    def is_over(record: LostInRepair) -> bool:
        member = run.nodes.get(record.node)
        return (member is not None and member.ready) or asked_since(retries, record.node, record.serial)

    # A record stays while its host is there, or it would be copied again as a new one.
    kept = [each for each in records.values() if each.node in going or not is_over(each)]
    pool.update(lost_in_repairs=tuple(kept[-limits.SAMPLE_SIZE :]))


def _remember_workloads(run: Pass, pool: Pool) -> None:
    """An autoscaler may well remove the node that a drain has just emptied."""
    leaving = (h.stored for h in pool.hosts if (h.leaving or h.stored.deleting) and not h.stored.spec.attempt)
    going = {stored.name: stored.spec.moved for stored in (*pool.gone, *leaving) if stored.spec.moved}
    records = {
        name: Moved(moved.workloads, moved.since or run.now, name, pool.serial)
        for name, moved in going.items()
    }
    records |= {each.node: each for each in pool.state.moved}
    # A record stays while its host is there, or it would be copied again as a new one.
    kept = [
        each
        for each in records.values()
        if each.node in going or (is_awaited(pool, each) and unrecovered(run, each))
    ]
    pool.update(moved=tuple(sorted(kept, key=lambda each: each.node)[:DEPARTED]))


def is_awaited(pool: Pool, moved: Moved) -> bool:
    since = migrated(moved.serial, moved.since)
    return not (moved.since and asked_since(latest(pool, RequestKind.RETRY), moved.node, since))
