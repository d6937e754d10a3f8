"""One pass: (snapshot, now) -> actions, reasons, next wake-up.

It derives everything from the snapshot and never waits. Each phase runs for all pools before the next begins,
because outcomes, quarantines and slots are shared by the cluster.
"""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import Any, TypeVar

from haulout.api.external.medik8s import NodeHealthCheck
from haulout.api.gate import HealthGate
from haulout.api.maintenance import HostMaintenance
from haulout.api.policy import DrainRule, PlatformConfig
from haulout.api.pool import HostPool
from haulout.api.state import HostRevision
from haulout.plan.core.reasons import Why
from haulout.plan.core.result import Plan
from haulout.plan.core.snapshot import Input, Snapshot
from haulout.plan.disruption.advance import Prepared, advance, allocate, prepare
from haulout.plan.disruption.allocation import Allocator
from haulout.plan.disruption.foresight import FORESIGHT
from haulout.plan.disruption.methods import METHODS
from haulout.plan.disruption.pool_allocation import Allocation
from haulout.plan.disruption.steps.remediation import template_faults
from haulout.plan.disruption.stuck_queues import with_stuck_queues
from haulout.plan.drivers import driver_for
from haulout.plan.hosts.standstill import give_back_hosts
from haulout.plan.hosts.writes import write_hosts
from haulout.plan.model.cluster import Pass
from haulout.plan.model.detached import reattach_pods
from haulout.plan.model.etcd import control_plane_pods
from haulout.plan.model.host import HostPlan
from haulout.plan.model.maintenance import Maintenance
from haulout.plan.model.member import Memo
from haulout.plan.model.node_conditions import publish_conditions
from haulout.plan.model.node_lease import lease_namespace, node_leases, release_leases
from haulout.plan.model.pool import Pool, PoolDecision
from haulout.plan.model.quarantine import quarantines_in
from haulout.plan.model.remediations import all_objects, machines_of
from haulout.plan.model.upgrades import Upgrades, read_upgrades
from haulout.plan.pools.decide import decide_pool
from haulout.plan.pools.evidence import drop_quarantine_finalizers, record_outcomes
from haulout.plan.pools.membership import assign_nodes
from haulout.plan.pools.orphans import sweep_orphans
from haulout.plan.pools.revisions import prune
from haulout.plan.pools.state import finish_deletion, gather_pools, store_state
from haulout.plan.pools.unreadable import ESSENTIAL, missing_inputs, unreadable_pools
from haulout.plan.status.health_gates import report_gates
from haulout.plan.status.maintenance import report_maintenance, report_maintenance_standstill
from haulout.plan.status.report import report, report_outsiders, report_standstill, report_unreadable

T = TypeVar("T")
Integration = Callable[[Pass, Upgrades], None]
"""Asks for writes to another operator's objects. It runs even if Haulout's own objects cannot be read."""

BUG = Why(
    "InternalError",
    "Planning this pool failed: {error}",
    "Read the controller's log, and report this as a bug",
    stalls=True,
)


def plan(
    snapshot: Snapshot, now: datetime, memo: Memo | None = None, integrations: Iterable[Integration] = ()
) -> Plan:
    upgrades = read_upgrades(snapshot, now)
    run = begin_pass(snapshot, now, upgrades)
    for integration in integrations:
        try:
            integration(run, upgrades)
        except Exception as error:
            run.plan.errors["(other tools)"] = error
    if _has_inputs(run, upgrades):
        stand_ins = read_pools(run, memo or Memo())
        if _is_reading_about_nodes(run):
            return run.plan
        # Revisions never change, and a platform's change waits for the owner anyway.
        snapshot.vital.update(q for q in snapshot.asked if q.kind not in (HostRevision, PlatformConfig))
        _reconcile_hosts(run, stand_ins, _reconcile_pools(run))
        snapshot.vital.update(query for query in snapshot.asked if query.kind is DrainRule)
        _for_each(run, ["(health gates)"], lambda _: report_gates(run))
        _stand_still_where_needed(run)
        report_maintenance(run)
        for member in run.nodes.values():
            publish_conditions(run, member)
        release_leases(run)
        drop_quarantine_finalizers(run)
        sweep_orphans(run)
    reattach_pods(run)
    return run.plan


def begin_pass(snapshot: Snapshot, now: datetime, upgrades: Upgrades) -> Pass:
    run = Pass(
        snapshot,
        now,
        traits=METHODS,
        upgrades=upgrades.active,
        leases=node_leases(snapshot),
        quarantines=quarantines_in(snapshot),
        maintenance=Maintenance(snapshot.read(HostMaintenance)),
    )
    run.plan.wake_at(upgrades.wake)
    # A pool keeps its answers through the passes in which it does not get as far as reading them.
    for pool in snapshot.read(HostPool):
        snapshot.needed_answers.update(driver_for(pool.spec.driver).fetches(pool.spec))
    return run


def read_pools(run: Pass, memo: Memo) -> list[Pool]:
    """Fills in the pools and their hosts. Returns stand-ins for pools that are gone but still have hosts."""
    gather_pools(run)
    return assign_nodes(run, memo)


def _reconcile_pools(run: Pass) -> dict[str, PoolDecision]:
    """Returns the decisions of the pools that may act in this pass."""
    recorded = _for_each(run, run.pools, lambda name: record_outcomes(run, run.pools[name]))
    decisions = _for_each(run, recorded, lambda name: decide_pool(run, run.pools[name], FORESIGHT))
    acting = {}
    for name, decided in decisions.items():
        decision = store_state(run, run.pools[name], decided)
        if decision and decision.standstill:
            report_standstill(run, run.pools[name].object, [decision.standstill])
        elif decision:
            acting[name] = decision
    return acting


def _reconcile_hosts(run: Pass, stand_ins: list[Pool], decisions: Mapping[str, PoolDecision]) -> None:
    pools = {name: run.pools[name] for name in decisions} | {pool.name: pool for pool in stand_ins}
    prepared = _for_each(
        run, pools, lambda name: prepare(run, pools[name], decisions.get(name, PoolDecision()))
    )
    allocator = Allocator(run, [each.candidates for each in prepared.values()])
    allocated = _for_each(run, allocator.in_turns(), lambda name: allocate(run, prepared[name], allocator))
    plans = _for_each(run, allocated, lambda name: _act(run, prepared[name], allocated[name]))
    plans = with_stuck_queues(run, allocator, plans)
    reporting = [name for name in decisions if name in plans]
    _for_each(run, reporting, lambda name: _finish(run, pools[name], decisions[name], plans[name]))
    outside = [pool.name for pool in stand_ins if pool.name in plans]
    _for_each(run, outside, lambda name: report_outsiders(run, pools[name], plans[name]))


def _act(run: Pass, prepared: Prepared, allocation: Allocation) -> list[HostPlan]:
    plans = write_hosts(run, prepared.pool, advance(run, prepared, allocation))
    for each in plans:
        for reason in each.reasons.all:
            if reason.until:
                run.reached(reason.until)
    return plans


def _finish(run: Pass, pool: Pool, decision: PoolDecision, plans: list[HostPlan]) -> None:
    blockers = (*decision.blockers, *finish_deletion(run, pool))
    prune(run, pool, decision)
    faults = (*decision.faults, *template_faults(run, pool))
    report(run, pool, dataclasses.replace(decision, blockers=blockers, faults=faults), plans)


def _for_each(run: Pass, names: Iterable[str], phase: Callable[[str], T]) -> dict[str, T]:
    """Runs a phase for each pool, and returns its results. A bug in one pool never stops another."""
    results = {}
    for name in names:
        try:
            results[name] = phase(name)
        except Exception as error:
            run.plan.errors[name] = error
            if name in run.pools:
                report_standstill(run, run.pools[name].object, [BUG(error=type(error).__name__)])
    return results


def _stand_still_where_needed(run: Pass) -> None:
    for outline, reason in unreadable_pools(run):
        report_unreadable(run, outline, reason)
    stalled = {name for name, is_stalled in run.plan.standstills.items() if is_stalled}
    if stalled := (stalled - run.plan.errors.keys()) | run.snapshot.read(HostPool).malformed.keys():
        give_back_hosts(run, stalled.__contains__)


def _is_reading_about_nodes(run: Pass) -> bool:
    """Any of these may show that a node must not be touched, so a first answer is worth waiting for."""
    machines = machines_of(run, run.nodes.values())
    awaited: list[Input[Any]] = [machines, *all_objects(run), *control_plane_pods(run).values()]
    return any(each.loading for each in awaited)


def _has_inputs(run: Pass, upgrades: Upgrades) -> bool:
    """Whether enough is known to plan. The other inputs are judged where they are used."""
    snapshot = run.snapshot
    essential: dict[str, Input[Any]] = {kind.KIND: snapshot.read(kind) for kind in ESSENTIAL}
    awaited: list[Input[Any]] = [*essential.values(), snapshot.read(PlatformConfig)]
    awaited += [snapshot.read(NodeHealthCheck), run.leases, lease_namespace(snapshot)]
    awaited += [snapshot.read(HealthGate), run.maintenance.requests]
    if upgrades.loading or any(each.loading for each in awaited):
        return False
    problems = missing_inputs(run)
    for pool in snapshot.read(HostPool) if problems and essential[HostPool.KIND].known else ():
        report_standstill(run, pool, problems)
    if lasting := [each for each in problems if each.stalls]:
        give_back_hosts(run, lambda _: True)
        report_maintenance_standstill(run, lasting[0])
    return not problems
