"""Keeps each host's history, in the very writes that move its attempt. So an attempt is recorded once."""

from datetime import datetime

import msgspec
from msgspec.structs import replace

from haulout.api.history import FAILED, GIVEN_BACK, VOIDED, Disruption, encoded, history_key
from haulout.api.host import NOTE_LENGTH, STEP_STARTS, Attempt, HostSpec, ManagedHost, Result, Step, StepStart
from haulout.api.patch import Json, merge_patch
from haulout.plan.core.actions import Event
from haulout.plan.core.reasons import bounded


def host_patch(
    stored: ManagedHost, spec: HostSpec, now: datetime, events: tuple[Event, ...], *, failed: bool = False
) -> Json:
    """The patch that stores `spec`, with whatever that adds to the history."""
    old, new = stored.spec.attempt, spec.attempt
    history: Json = {}
    if old and new and old.id == new.id:
        spec = replace(spec, attempt=_continued(old, new, events))
    elif old:
        spec = replace(spec, disruptions=spec.disruptions + 1)
        key = history_key(spec.disruptions)
        entry = encoded(_ended(stored, old, spec, now, events, failed))
        history = {"disruptions": {key: entry}, "recoveries": {key: None}}
    elif stored.spec.hold and not (spec.hold or new) and spec.disruptions:
        history = {"recoveries": {history_key(spec.disruptions): msgspec.to_builtins(now)}}
    return {"spec": merge_patch(stored.spec, spec)} | ({"history": history} if history else {})


def so_far(attempt: Attempt, number: int, *, held: bool) -> Disruption:
    """The entry for an attempt as it stands. `held` says that the host stays cordoned whatever its step."""
    goal, in_service = attempt.goal, attempt.step in (Step.SOAKING, Step.GIVING_BACK) and not held
    return Disruption(
        number,
        attempt.cause,
        attempt.started_at,
        note=attempt.note,
        origins=attempt.origins,
        steps=(*attempt.earlier_steps, StepStart(attempt.step, attempt.since)),
        omitted_steps=attempt.omitted_steps,
        returned_at=attempt.since if in_service else None,
        revision=goal.revision if goal else "",
        release=goal.release.id if goal else "",
        rollout=attempt.rollout,
    )


def _continued(old: Attempt, new: Attempt, events: tuple[Event, ...]) -> Attempt:
    if (old.step, old.since) == (new.step, new.since):
        return new
    steps, omitted = (*old.earlier_steps, StepStart(old.step, old.since)), old.omitted_steps
    if len(steps) >= STEP_STARTS:
        steps, omitted = (steps[0], *steps[2:]), omitted + 1
    return replace(new, earlier_steps=steps, omitted_steps=omitted, note=_note(events) or old.note)


def _note(events: tuple[Event, ...]) -> str:
    """Events expire, so the latest that tells of a setback is kept."""
    setbacks = [each.message for each in events if each.warning or each.reason == GIVEN_BACK]
    return bounded(setbacks[-1], NOTE_LENGTH) if setbacks else ""


def _ended(
    stored: ManagedHost,
    attempt: Attempt,
    spec: HostSpec,
    now: datetime,
    events: tuple[Event, ...],
    failed: bool,
) -> Disruption:
    entry, outcome = so_far(attempt, spec.disruptions, held=spec.hold is not None), spec.last_outcome
    note = _note(events) or attempt.note
    result: str = FAILED if failed else GIVEN_BACK if attempt.step is Step.GIVING_BACK else Result.SUCCEEDED
    if outcome and outcome.attempt == attempt.id:
        result = outcome.result
    elif attempt.host_uid != stored.metadata.uid:
        result, note = VOIDED, "The ManagedHost was restored from a backup"
    returned_at = None if spec.hold else entry.returned_at or now
    return replace(entry, ended_at=now, result=result, note=note, returned_at=returned_at)
