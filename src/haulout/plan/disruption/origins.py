"""Notes in an attempt why it began and who asked, for the host's history. No decision reads these notes."""

from collections.abc import Iterator

from msgspec.structs import replace

from haulout.api.host import ORIGINS, Cause, Origin, Step
from haulout.api.pool import RequestKind
from haulout.plan.disruption.gates.expedites import Expedites
from haulout.plan.disruption.methods import METHODS
from haulout.plan.disruption.steps.attempts import HostStep
from haulout.plan.model.causes import Need
from haulout.plan.model.cluster import Pass
from haulout.plan.model.pool import Pool
from haulout.plan.model.requests import accepted, latest


def note_origins(run: Pass, pool: Pool, host: HostStep, need: Need) -> None:
    """For an attempt that has just got its slot."""
    assert host.spec.attempt is not None
    served = [
        each for each in host.needs if (need.goal or need.kernels) and run.traits[each.cause].served_by_update
    ]
    origins = [
        origin for each in (need, *served) for origin in METHODS[each.cause].origins(run, pool, host, each)
    ]
    # The last place is kept for a pause.
    helpers = list(_helpers(run, pool, host, need))
    origins = origins[: ORIGINS - 1 - len(helpers)] + helpers
    attempt = replace(host.spec.attempt, origins=tuple(origins), rollout=_rollout(pool, host, need))
    host.update(attempt=attempt, retried_serial=None)


def note_later_origins(run: Pass, host: HostStep) -> None:
    """For an attempt that has just taken a step."""
    attempt = host.spec.attempt
    if attempt is None:
        return
    known = {origin.why for origin in attempt.origins}
    later = (each for each in METHODS[attempt.cause].later_origins(run, host) if each.why not in known)
    origins = (*attempt.origins, *later)[:ORIGINS]
    if origins != attempt.origins:
        host.update(attempt=replace(attempt, origins=origins))


def note_pause(run: Pass, pool: Pool, host: HostStep) -> None:
    """For an attempt that has just taken a step."""
    before, attempt = host.stored.spec.attempt, host.spec.attempt
    if not (before and attempt and before.step in (Step.DRAINING, Step.GRANTED)):
        return
    pause = pool.state.pauses[-1] if pool.state.pauses else None
    if attempt.step is Step.GIVING_BACK and pause and pause.paused and run.traits[attempt.cause].is_rollout:
        origins = (*attempt.origins, Origin("The rollout was paused", pause.requester))
        host.update(attempt=replace(attempt, origins=origins[:ORIGINS]))


def _helpers(run: Pass, pool: Pool, host: HostStep, need: Need) -> Iterator[Origin]:
    """What did not cause the attempt, but let it begin."""
    caused = need.request or (pool.target_order if need.goal else 0)
    if need.kernels and host.spec.asking and not caused:
        caused = host.spec.asking.serial
    for retry in accepted(pool, RequestKind.RETRY):
        if retry.order == host.spec.retried_serial and (retry.order > caused or need.kernels):
            yield Origin("A retry was requested", retry.requester)
            break
    if not ((caused or need.kernels) and run.traits[need.cause].planned):
        return
    expedites = accepted(pool, RequestKind.EXPEDITE)
    if expedites and Expedites(run, pool).cover(host, need):
        yield Origin("It was expedited", expedites[-1].requester)
    if need.goal and pool.deployed_order:
        return  # The rollout that a resume continued is over, and this host has joined since.
    for pause in pool.state.pauses[-1:]:
        if not pause.paused and pause.serial >= caused:
            yield Origin("The rollout was resumed", pause.requester)


def _rollout(pool: Pool, host: HostStep, need: Need) -> int:
    if need.to_stage:
        return pool.target_order
    for_all = latest(pool, RequestKind.REBOOT).get("", 0)
    return for_all if (need.cause is Cause.REBOOT or need.kernels) and for_all > host.spec.served_order else 0
