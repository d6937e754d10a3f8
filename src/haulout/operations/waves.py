"""The order in which a pool's hosts would reboot: the planner's own allocation, played forward.

It supposes that every reboot succeeds, that a wave ends all at once, and that pods stay where they are.
"""

import dataclasses
from collections.abc import Iterator

from haulout.api.host import Attempt, Cause, Step
from haulout.plan.core.reasons import Reason
from haulout.plan.disruption.allocation import allocate, count_slots
from haulout.plan.disruption.budget import is_out, turn
from haulout.plan.model.member import Member
from haulout.plan.model.pool import Case, Pass, Pool, Want

# Allocation never looks this far past a full wave, so a large pool need not be offered whole each time.
_SPARE_CANDIDATES = 50


def _is_served_by(attempt: Attempt | None, want: Want) -> bool:
    return (
        attempt is not None
        and attempt.step is not Step.GIVING_BACK
        and (attempt.cause, attempt.goal and attempt.goal.content)
        == (want.cause, want.goal and want.goal.content)
    )


def play_waves(run: Pass, pool: Pool, wants: dict[str, Want]) -> tuple[list[list[str]], dict[str, Reason]]:
    """The waves, and the hosts that would never get a slot. It uses up the pool's cases."""
    # Other pools' slots end by themselves, and would otherwise hold this one's for ever.
    nodes = {name: _returned(each) if _is_busy(each) else each for name, each in run.nodes.items()}
    run = dataclasses.replace(run, nodes=nodes, proofs={})
    holders = [case for case in pool.cases if case.spec.attempt]
    first = [
        case for case in holders if case.name in wants and _is_served_by(case.spec.attempt, wants[case.name])
    ]
    for case in holders:
        _put_back(run, case)
    for case in pool.members:
        case.cleared, case.change, case.waits = None, wants.get(case.name), ()
    waiting = sorted((case for case in pool.members if case.change), key=lambda case: turn(pool, case))

    waves = []
    wave = first or _next_wave(run, pool, waiting, wants)
    while wave:
        waves.append([case.name for case in wave])
        for case in wave:
            _succeed(run, case, wants[case.name])
        done = set(waves[-1])
        waiting = [case for case in waiting if case.name not in done]
        wave = _next_wave(run, pool, waiting, wants)
    return waves, {case.name: case.waits[-1] for case in waiting}


def _next_wave(run: Pass, pool: Pool, waiting: list[Case], wants: dict[str, Want]) -> list[Case]:
    for candidates in _offers(pool, waiting):
        for case in candidates:
            case.cleared, case.gets_slot, case.waits = wants[case.name], False, ()
        allocate(run, pool, count_slots(run, [pool])[pool.name])
        for case in candidates:
            case.cleared = None
        if wave := [case for case in candidates if case.gets_slot]:
            return wave
    return []


def _offers(pool: Pool, waiting: list[Case]) -> Iterator[list[Case]]:
    near = pool.budget + _SPARE_CANDIDATES
    yield waiting[:near] + [case for case in waiting[near:] if is_out(case)]
    yield waiting


def _succeed(run: Pass, case: Case, want: Want) -> None:
    if case.spec.hold:
        _put_back(run, case)
    if want.cause is Cause.UPDATE and want.goal:
        run.proofs[want.goal.content] = True


def _put_back(run: Pass, case: Case) -> None:
    case.member = run.nodes[case.name] = _returned(case.member)
    case.update(attempt=None, hold=None)


def _is_busy(member: Member) -> bool:
    return member.host is not None and member.host.spec.attempt is not None


def _returned(member: Member) -> Member:
    """As it is once its slot has ended well. An administrator's cordon stays."""
    cordoned = member.cordoned and not member.marks.cordon
    return dataclasses.replace(member, host=None, ready=True, cordoned=cordoned)
