"""Who gets a slot, and whose is taken back."""

from datetime import datetime

from haulout.api.host import Attempt, Cause, Step
from haulout.plan.core.reasons import Why
from haulout.plan.disruption.budget import AFTER_REPAIR, OTHER_DOMAIN, ClusterSlots, PoolSlots, is_queue, turn
from haulout.plan.disruption.staging import is_still_to_stage
from haulout.plan.drain import Forecast, forecast
from haulout.plan.model.pool import Case, Pass, Pool

# Pods are read ahead for this many hosts, so that a slot passes on without waiting for a list.
_READ_AHEAD = 3
_MOST_PASSED_OVER = 20

LOOKING = Why("LookingAhead", "checking whether it can drain")
PASSED_OVER = Why("PassedOver", "hosts that can drain now go first", "their turn")


def _holders(pool: Pool) -> list[tuple[Case, Attempt]]:
    holders = [(case, case.spec.attempt) for case in pool.cases if case.spec.attempt]
    return sorted(holders, key=lambda holder: _seniority(*holder))


def _seniority(case: Case, attempt: Attempt) -> tuple[datetime, str]:
    return attempt.started_at, case.name


def _is_revocable(attempt: Attempt) -> bool:
    return attempt.step in (Step.DRAINING, Step.GRANTED) and not attempt.repair_step


def _is_unconfirmed(case: Case, attempt: Attempt) -> bool:
    return attempt.step is Step.DRAINING and case.member.marks.slot != attempt.id


def count_slots(run: Pass, pools: list[Pool]) -> dict[str, PoolSlots]:
    """Counts the slots that are held, and takes back those that the rules no longer allow.

    A slot is checked once more before its cordon, since a deposed leader may have given it.
    """
    cluster = ClusterSlots(run)
    counted = {pool.name: PoolSlots(run, pool, cluster) for pool in pools}
    # Pools that do not act in this pass still hold what they hold.
    for member in run.nodes.values():
        if member.host and member.host.spec.attempt and member.host.spec.pool not in counted:
            cluster.take(member, member.host.spec.attempt)
    unconfirmed = []
    for pool in pools:
        slots, holders = counted[pool.name], _holders(pool)
        for case, attempt in holders:
            if attempt.step is not Step.GIVING_BACK and not _is_revocable(attempt):
                slots.take(case, attempt)
        for case, attempt in holders:
            if _is_unconfirmed(case, attempt):
                unconfirmed.append((case, attempt, slots))
            elif _is_revocable(attempt):
                weak = cluster.quorum_refusal(case.member)
                case.loses_slot = bool(weak) or len(slots.holders) >= slots.budget
                case.waits += (weak,) if weak else ()
                slots.take(case, attempt)
        for case, attempt in holders:
            if attempt.step is Step.GIVING_BACK:
                slots.take(case, attempt)
    for case, attempt, slots in sorted(unconfirmed, key=lambda holder: _seniority(*holder[:2])):
        if refusal := slots.refusal(case, attempt):
            case.loses_slot = True
            case.waits += (refusal,)
        slots.take(case, attempt)
    return counted


def allocate(run: Pass, pool: Pool, slots: PoolSlots) -> None:
    waiting = [
        case for case in pool.members if case.cleared and not case.spec.attempt and case.host.metadata.uid
    ]
    waiting.sort(key=lambda case: turn(pool, case))
    repairs = [case for case in waiting if case.cleared and case.cleared.cause is Cause.REPAIR]
    others = waiting[len(repairs) :]
    if starved := _allocate_repairs(run, pool, slots, repairs):
        for case in others:
            case.waits += (AFTER_REPAIR(node=starved.name),)
    elif others:
        _allocate_by_forecast(run, pool, slots, others)


def _give(run: Pass, slots: PoolSlots, case: Case) -> bool:
    assert case.cleared is not None
    if refusal := slots.refusal(case, case.cleared):
        case.waits += (refusal,)
        case.hopeful = case.hopeful and not (refusal.stalls or is_queue(run, case, refusal))
        return False
    slots.take(case, case.cleared)
    case.gets_slot = True
    return True


def _allocate_repairs(run: Pass, pool: Pool, slots: PoolSlots, repairs: list[Case]) -> Case | None:
    """Returns a repair that the others must let pass, or they would keep it out for ever."""
    starved = [
        case
        for case in repairs
        if not _give(run, slots, case)
        and (_make_room(pool, slots, case) or case.waits[-1].why is OTHER_DOMAIN)
    ]
    return starved[0] if starved else None


def _make_room(pool: Pool, slots: PoolSlots, repair: Case) -> bool:
    """Takes back as few draining updates' slots as let the repair in, and none if that would not."""
    assert repair.cleared is not None
    want, holders = repair.cleared, _holders(pool)
    ending = frozenset(
        case.name for case, attempt in holders if attempt.step is Step.GIVING_BACK or case.loses_slot
    )
    drains = [
        case
        for case, attempt in holders
        if attempt.step is Step.DRAINING and attempt.cause is not Cause.REPAIR and not case.loses_slot
    ]
    without = ending | {case.name for case in drains}
    if slots.refusal(repair, want, without):
        return False
    for case in drains:
        if slots.refusal(repair, want, without - {case.name}):
            case.loses_slot = True
        else:
            without -= {case.name}
    return True


def _allocate_by_forecast(run: Pass, pool: Pool, slots: PoolSlots, waiting: list[Case]) -> None:
    """Prefers hosts that can drain now. Never a veto: some PodDisruptionBudgets lift only after a cordon."""

    def look(case: Case) -> Forecast:
        return forecast(run.snapshot, case.member.node, run.now)

    contested: set[str] | None = None
    passed_over: list[tuple[bool, Case]] = []
    read_ahead = 0
    for case in waiting:
        assert case.cleared is not None
        if refusal := slots.refusal(case, case.cleared):
            case.waits += (refusal,)
            if read_ahead < _READ_AHEAD and not refusal.stalls:
                read_ahead += 1
                look(case)
            continue
        if contested is None:
            draining = (holder for holder, attempt in _holders(pool) if attempt.step is Step.DRAINING)
            contested = {budget for holder in draining for budget in look(holder).budgets}
        if case.spec.broken_by_update or len(passed_over) >= _MOST_PASSED_OVER:
            _give(run, slots, case)
        elif (ahead := look(case)).loading:
            slots.take(case, case.cleared)
            case.waits += (LOOKING(),)
        elif ahead.blockers or ahead.budgets & contested:
            passed_over.append((bool(ahead.blockers), case))
        else:
            _give(run, slots, case)
            contested |= ahead.budgets

    more_to_come = bool(passed_over) and any(map(is_still_to_stage, pool.members))
    for _, case in sorted(passed_over, key=lambda entry: entry[0]):
        if more_to_come:
            case.waits += (PASSED_OVER(),)
        else:
            _give(run, slots, case)
