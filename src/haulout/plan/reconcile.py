"""One pass: (snapshot, now) -> actions, reasons, next wake-up.

    membership -> target -> want -> gates -> allocate -> step -> write -> report

It derives everything from the snapshot and never waits. Stages run over all pools in turn wherever one
pool's result bears on another's: outcomes, quarantines and slots are shared by the cluster.
"""

from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any

from haulout.api.external.core import Node
from haulout.api.external.medik8s import NodeHealthCheck
from haulout.api.host import ManagedHost
from haulout.api.meta import Object
from haulout.api.policy import PlatformConfig, QuarantinedRelease
from haulout.api.pool import HostPool
from haulout.api.state import HostPoolState, HostRevision
from haulout.integrations.bootc_operator import adopt_bootc_pools
from haulout.integrations.nhc import pause_health_checks
from haulout.plan.core.reasons import Why, some
from haulout.plan.core.result import Plan
from haulout.plan.core.snapshot import Input, Snapshot
from haulout.plan.disruption.advance import step
from haulout.plan.disruption.allocation import allocate, count_slots
from haulout.plan.disruption.gates.rollout import apply_gates
from haulout.plan.disruption.needs import decide_wants
from haulout.plan.disruption.remediation import check_templates
from haulout.plan.disruption.staging import stage
from haulout.plan.hosts.writes import write_hosts
from haulout.plan.model.member import Memo
from haulout.plan.model.node_lease import node_leases, release_leases
from haulout.plan.model.pool import Pass, Pool
from haulout.plan.model.quarantine import ban_of
from haulout.plan.model.upgrades import Upgrades, read_upgrades
from haulout.plan.pools.deletion import steer_deletion
from haulout.plan.pools.health import diagnose
from haulout.plan.pools.membership import assign_nodes
from haulout.plan.pools.requests import handle_requests
from haulout.plan.pools.revisions import prune, record_deployment
from haulout.plan.pools.state import (
    finish_deletion,
    gather_pools,
    open_state,
    store_state,
    sweep_orphans,
)
from haulout.plan.pools.target import choose_target
from haulout.plan.pools.tolerance import judge, let_go_of_quarantines, record_outcomes
from haulout.plan.pools.validate import validate
from haulout.plan.status.report import report, report_standstill

Stage = Callable[[Pass, Pool], object]

_ESSENTIAL: tuple[type[Object], ...] = (
    HostPool,
    HostPoolState,
    HostRevision,
    ManagedHost,
    Node,
    QuarantinedRelease,
)

UNREADABLE = Why(
    "InputUnknown", "{kind} objects cannot be read: {problem}", "restore access; nothing moves meanwhile"
)
BAD_QUARANTINE = Why(
    "InputUnknown", "QuarantinedRelease {names} cannot be read", "correct or delete it", stalls=True
)
BUG = Why(
    "InternalError",
    "planning this pool failed: {error}",
    "see the controller's log, and report it",
    stalls=True,
)


def plan(snapshot: Snapshot, now: datetime, memo: Memo | None = None) -> Plan:
    run = Pass(snapshot, now)
    upgrades = read_upgrades(snapshot, now)
    _serve_other_tools(run, upgrades)
    if not _read_inputs(run, upgrades):
        return run.plan

    gather_pools(run)
    stand_ins = assign_nodes(run, memo or Memo())
    pools = _each(run, run.pools.values(), validate, record_outcomes)
    pools = _each(run, pools, _decide)
    pools = [pool for pool in pools if _store(run, pool)] + stand_ins
    pools = _each(run, pools, decide_wants, apply_gates, stage)
    slots = count_slots(run, pools)
    pools = _each(run, pools, lambda run, pool: allocate(run, pool, slots[pool.name]), step, write_hosts)
    _each(
        run,
        (pool for pool in pools if pool.name in run.pools),
        finish_deletion,
        prune,
        check_templates,
        report,
    )

    release_leases(run)
    let_go_of_quarantines(run)
    sweep_orphans(run)
    return run.plan


def _decide(run: Pass, pool: Pool) -> None:
    """Everything that goes into the pool's state."""
    if not open_state(run, pool):
        return
    if malformed := run.snapshot.read(QuarantinedRelease).malformed:
        pool.holds.append(BAD_QUARANTINE(names=some(malformed)))
    # The old target is judged first, so that a bad release is remembered even as the owner leaves it.
    judge(run, pool)
    choose_target(run, pool)
    handle_requests(run, pool)
    record_deployment(run, pool)
    steer_deletion(run, pool)
    diagnose(run, pool)


def _store(run: Pass, pool: Pool) -> bool:
    acting = store_state(run, pool)
    if pool.standstill:
        report_standstill(run, pool.object, [pool.standstill])
    return acting and not pool.standstill


def _each(run: Pass, pools: Iterable[Pool], *stages: Stage) -> list[Pool]:
    """Runs the stages on each pool, and returns those that got through. One's error never stops another."""
    passed = []
    for pool in pools:
        try:
            for each in stages:
                each(run, pool)
            passed.append(pool)
        except Exception as error:
            run.plan.errors[pool.name] = error
            if pool.name in run.pools:
                report_standstill(run, pool.object, [BUG(error=type(error).__name__)])
    return passed


def _serve_other_tools(run: Pass, upgrades: Upgrades) -> None:
    """These need no pool of ours."""
    run.plan.wake_at(upgrades.wake)
    try:
        writes, wake = pause_health_checks(run.snapshot, upgrades, run.now)
        run.plan.wake_at(wake)
        if run.snapshot.settings.adopt_bootc_pools:
            writes += adopt_bootc_pools(run.snapshot, run.now)
    except Exception as error:
        run.plan.errors["(other tools)"] = error
        return
    for write in writes:
        run.write(write)


def _read_inputs(run: Pass, upgrades: Upgrades) -> bool:
    """Whether enough is known to plan. The other inputs are judged where they are used."""
    snapshot = run.snapshot
    essential: dict[str, Input[Any]] = {kind.KIND: snapshot.read(kind) for kind in _ESSENTIAL}
    run.upgrades, run.leases = upgrades.active, node_leases(snapshot)
    awaited = [*essential.values(), snapshot.read(PlatformConfig), snapshot.read(NodeHealthCheck), run.leases]
    if upgrades.loading or any(each is not None and each.loading for each in awaited):
        return False
    problems = [
        UNREADABLE(kind=kind, problem=each.error or "their CRD is not installed")
        for kind, each in essential.items()
        if each.error or not each.installed
    ]
    for pool in snapshot.read(HostPool) if problems and essential[HostPool.KIND].known else ():
        report_standstill(run, pool, problems)
    revisions = snapshot.read(HostRevision).items
    quarantines = sorted(snapshot.read(QuarantinedRelease), key=lambda each: each.name)
    run.bans = [ban for each in quarantines if (ban := ban_of(each, revisions))]
    return not problems
