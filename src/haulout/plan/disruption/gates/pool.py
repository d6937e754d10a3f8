"""The checks that hold a whole pool."""

from collections.abc import Iterable, Iterator
from itertools import takewhile

from haulout.plan.core.reasons import Category, Reason, Why
from haulout.plan.disruption.gates.base import GateInput
from haulout.plan.model.causes import Need
from haulout.plan.model.failures import quarantine_reason, story
from haulout.plan.model.pool import Pool
from haulout.plan.model.requests import since_retry
from haulout.plan.model.windows import opening_in_own_zone, schedule, zone_problem
from haulout.plan.pools.canary import files_wait, soak_wait
from haulout.plan.pools.evidence import outcomes_of_rollout

MOST_INCONCLUSIVE = 3

INCONCLUSIVE = Why(
    "Inconclusive",
    "{count} updates were inconclusive, with no success between them. The latest was that of {node}: {why}",
    "The release is not quarantined. Remove the cause, then run `haulout retry {pool}`",
    stalls=True,
    category=Category.NODE_DEGRADED,
)
HOSTS_LOST = Why(
    "HostsLost",
    "{nodes} did not come back healthy from a {cause}, and their Nodes have been deleted",
    "Find out why, then run `haulout retry {pool}` to go on",
    stalls=True,
    category=Category.NODE_DEGRADED,
)
PAUSED = Why("Paused", "The rollout is paused", "Run `haulout resume {pool}` to go on", stalls=True)
ROLLBACK_FAILED = Why(
    "RollbackFailed",
    "The rollback has halted, because {node} {story}",
    "Run `haulout retry {pool}`, or skip or delete the node",
    stalls=True,
    category=Category.ROLLOUT_HALTED,
)
OUTSIDE_WINDOW = Why(
    "OutsideWindow",
    "The maintenance window is closed, and the next window opens at {until} ({local})",
    "Wait until then, or run `haulout expedite {pool}`",
)


def quarantined(gate: GateInput, need: Need) -> Iterator[Reason]:
    if need.goal and (quarantine := gate.run.quarantine_on(need.goal)):
        yield quarantine_reason(gate.run, gate.pool, quarantine)


def target_unsettled(gate: GateInput, need: Need) -> Iterable[Reason]:
    return gate.decision.blockers


def rollback_failed(gate: GateInput, need: Need) -> Iterator[Reason]:
    """One failure halts a rollback, since there is nowhere left to go back to."""
    pool = gate.pool
    for host in pool.members:
        failure = host.spec.last_failure
        if failure is None or not failure.failed:
            continue
        if gate.run.traits[failure.cause].goes_back and failure.order > pool.target_order:
            yield ROLLBACK_FAILED(node=host.name, story=story(failure), pool=pool.name)
            return


def paused(gate: GateInput, need: Need) -> Iterator[Reason]:
    if gate.pool.spec.rollout.paused:
        yield PAUSED(pool=gate.pool.name)


def canary_not_soaked(gate: GateInput, need: Need) -> Iterator[Reason]:
    if need.goal and gate.waits_for_others(need) and not gate.pool.object.deleting:
        run, pool = gate.run, gate.pool
        yield from filter(None, [soak_wait(run, pool, need.goal.release) or files_wait(run, pool, need.goal)])


def inconclusive(gate: GateInput, need: Need) -> Iterator[Reason]:
    """Without this, a release that can never be judged would reach every host."""
    outcomes = outcomes_of_rollout(gate.pool, need.goal) if need.goal else gate.pool.state.outcomes
    since_success = takewhile(lambda each: not each.succeeded, reversed(since_retry(gate.pool, outcomes)))
    unclear = [each for each in since_success if each.inconclusive]
    if len(unclear) >= MOST_INCONCLUSIVE:
        last = unclear[0]
        yield INCONCLUSIVE(count=len(unclear), node=last.host, why=last.explanation, pool=gate.pool.name)


def hosts_lost(gate: GateInput, need: Need) -> Iterator[Reason]:
    """A failed host holds the budget only while its Node exists, and a cloud deletes dead Nodes."""
    pool = gate.pool
    began = need.request or pool.target_order
    lost = [
        each for each in since_retry(pool, pool.state.lost) if each.cause is need.cause and each.order > began
    ]
    if len(lost) >= pool.spec.crash_tolerance.failure_threshold and not need.out_of_service:
        yield HOSTS_LOST(nodes=frozenset(each.host for each in lost), cause=need.cause.noun, pool=pool.name)


def unknown_time_zone(gate: GateInput, need: Need) -> Iterable[Reason]:
    """The pool's blockers name the zone."""
    return gate.decision.blockers if _has_unknown_zone(gate.pool) else ()


def outside_window(gate: GateInput, need: Need) -> Iterator[Reason]:
    windows = gate.pool.spec.rollout.windows
    if windows and not _has_unknown_zone(gate.pool):
        lag = gate.run.snapshot.clock_lag
        is_open, changes_at = schedule(windows, gate.run.now + lag)
        until = changes_at and changes_at - lag
        gate.run.plan.wake_at(until)
        if not is_open:
            local = opening_in_own_zone(windows, gate.run.now + lag)
            yield OUTSIDE_WINDOW(until, local=local, pool=gate.pool.name)


def _has_unknown_zone(pool: Pool) -> bool:
    return any(zone_problem(window.time_zone) for window in pool.spec.rollout.windows)
