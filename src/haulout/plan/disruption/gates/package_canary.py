"""The check of `rollout.after` for a `packages` pool."""

from collections.abc import Iterator
from datetime import timedelta

from haulout.api.pool import After
from haulout.plan.core.reasons import Reason, Why
from haulout.plan.disruption.gates.base import GateInput
from haulout.plan.model.causes import Need
from haulout.plan.model.cluster import Pass
from haulout.plan.model.host import Host
from haulout.plan.model.pool import Pool
from haulout.plan.pools.canary import after_problem, soak_wait
from haulout.plan.pools.kernels import has_run_everywhere

CANARY_FIRST = Why(
    "AfterPool",
    "Pool {other} goes first, and has not finished its package updates on {nodes}",
    "Wait for those hosts, or run `haulout expedite {pool}`",
)
CANARY_SOAKING = Why(
    "AfterPool",
    "The latest package update in pool {other} soaks until {until}",
    "Wait until then, or run `haulout expedite {pool}`",
)


def canary_not_soaked(gate: GateInput, need: Need) -> Iterator[Reason]:
    run, pool = gate.run, gate.pool
    if not pool.spec.rollout.after:
        return
    if problem := after_problem(run, pool):
        yield problem
    elif need.goal is None:
        for after in pool.spec.rollout.after:
            yield from _behind(run, pool, after)
    elif not has_run_everywhere(pool, need.goal.release):
        yield from filter(None, [soak_wait(run, pool, need.goal.release)])


def _behind(run: Pass, pool: Pool, after: After) -> Iterator[Reason]:
    """With no kernel to name, all that a pool can do is to let the other go first."""
    other = run.pools[after.pool]
    facts = {"other": after.pool, "pool": pool.name}
    if busy := frozenset(host.name for host in other.members if _is_unfinished(host)):
        yield CANARY_FIRST(None, **facts, nodes=busy)
    elif other.state.outcomes:
        until = other.state.outcomes[-1].at + timedelta(seconds=after.soak_seconds)
        if not run.reached(until):
            yield CANARY_SOAKING(until, **facts)


def _is_unfinished(host: Host) -> bool:
    spec, report = host.stored.spec, host.member.packages
    asks = report is not None and report.reboot_needed == "Yes"
    return asks or spec.broken_by_update or bool(spec.attempt and spec.attempt.kernels)
