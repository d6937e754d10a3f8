"""What would follow from an edit, or from things as they stand. The planner decides; nothing is written."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from statistics import median

from msgspec.structs import replace

from haulout.api.host import Cause, HostStatus, ManagedHost
from haulout.api.meta import Object
from haulout.api.policy import QuarantinedRelease
from haulout.api.pool import HostPool, PendingChange
from haulout.api.state import HostPoolState, HostRevision
from haulout.operations.dry_run import Rehearsal
from haulout.operations.waves import play_waves
from haulout.plan.core.actions import Create, LookUp, Patch, Write
from haulout.plan.core.reasons import Reason
from haulout.plan.core.result import Plan, PoolReport
from haulout.plan.core.snapshot import Snapshot
from haulout.plan.disruption.gates.rollout import apply_gates
from haulout.plan.disruption.needs import decide_wants
from haulout.plan.drain import forecast
from haulout.plan.model.member import Memo
from haulout.plan.model.node_lease import node_leases
from haulout.plan.model.pool import Case, Pass, Pool, Want
from haulout.plan.model.quarantine import Ban, ban_of
from haulout.plan.model.upgrades import read_upgrades
from haulout.plan.pools.health import diagnose
from haulout.plan.pools.membership import assign_nodes
from haulout.plan.pools.state import gather_pools
from haulout.plan.reconcile import plan

_PASSES = 20
_DECISIONS = (HostPool, HostPoolState, HostRevision, QuarantinedRelease)


@dataclass
class PoolPreview:
    name: str
    target: HostRevision | None
    is_new_target: bool
    pending: tuple[PendingChange, ...]
    is_new_pending: bool
    budget: int
    members: int
    joining: list[str]
    leaving: list[str]
    faults: list[Reason]
    """What is wrong with the pool, whether or not anything reboots."""
    holds: list[Reason] = field(default_factory=list)
    """What the waves wait for."""
    waves: list[list[str]] = field(default_factory=list)
    under_way: list[str] = field(default_factory=list)
    """Hosts of the first wave that hold their slots already."""
    unreported: list[str] = field(default_factory=list)
    """Hosts in the waves that have not said what they run, and may need no reboot."""
    stuck: list[tuple[str, Reason]] = field(default_factory=list)
    """Hosts that need a reboot, and would not get it without a person."""
    blockers: list[tuple[str, Reason]] = field(default_factory=list)
    """What each host's drain would meet if it began now."""
    samples: int = 0
    seconds_per_wave: float | None = None

    @property
    def reboots(self) -> int:
        return sum(map(len, self.waves))


@dataclass(frozen=True)
class Preview:
    pools: list[PoolPreview]
    look_ups: set[LookUp]
    """Images that the snapshot has no answer for. Until it has, their pools have no new target."""
    errors: Mapping[str, Exception]


def settle(rehearsal: Rehearsal, memo: Memo | None = None) -> Plan:
    """The first pass that has no more decisions to store. No host is moved on the way."""
    for _ in range(_PASSES):
        result = plan(rehearsal.snapshot, rehearsal.now, memo)
        writes = [action for action in result.actions if isinstance(action, Write) and _is_decision(action)]
        if not writes:
            break
        for write in writes:
            rehearsal.apply(write)
    return result


def _is_decision(write: Write) -> bool:
    return isinstance(write.object, _DECISIONS) and (
        isinstance(write, Create) or (isinstance(write, Patch) and not write.subresource)
    )


def bans_in(snapshot: Snapshot) -> list[Ban]:
    revisions = snapshot.read(HostRevision).items
    return [ban for each in snapshot.read(QuarantinedRelease) if (ban := ban_of(each, revisions))]


def preview(
    snapshot: Snapshot, now: datetime, edits: Iterable[Object] = (), only: str | None = None
) -> Preview:
    """Each edit takes the place of the object of its name."""
    rehearsal, memo = Rehearsal(snapshot, now), Memo()
    for edit in edits:
        rehearsal.put(edit)
    result = settle(rehearsal, memo)
    if result.pools and _move_hosts(rehearsal, memo):
        result = settle(rehearsal, memo)
    run = _worksheet(rehearsal, memo)
    pools = [pool for name, pool in run.pools.items() if name in result.pools and only in (None, name)]
    return Preview(
        [_preview(snapshot, run, pool, result.pools[pool.name]) for pool in pools],
        _unanswered(result, pools, snapshot),
        result.errors,
    )


def _worksheet(rehearsal: Rehearsal, memo: Memo) -> Pass:
    snapshot = rehearsal.snapshot
    run = Pass(snapshot, rehearsal.now, bans=bans_in(snapshot))
    run.upgrades, run.leases = read_upgrades(snapshot, run.now).active, node_leases(snapshot)
    gather_pools(run)
    assign_nodes(run, memo)
    return run


def _move_hosts(rehearsal: Rehearsal, memo: Memo) -> bool:
    """Completes every release and every join. A host that changes pools still runs what it reported."""
    cases = [case for pool in _worksheet(rehearsal, memo).pools.values() for case in pool.cases]
    leaving = {case.name: case.host for case in cases if case.leaving}
    for host in leaving.values():
        rehearsal.remove(host)
    members = (case for pool in _worksheet(rehearsal, memo).pools.values() for case in pool.members)
    joining = [case.host for case in members if not case.host.metadata.uid]
    for host in joining:
        earlier = leaving.get(host.name)
        rehearsal.put(replace(host, status=HostStatus(earlier.status.agent if earlier else None)))
    return bool(leaving or joining)


def _unanswered(result: Plan, pools: list[Pool], snapshot: Snapshot) -> set[LookUp]:
    """An image that the pool already follows keeps the digest that the controller last saw."""
    new = {
        bootc.image
        for pool in pools
        if (bootc := pool.spec.bootc)
        and not (pool.state.followed and pool.state.followed.source == bootc.image)
    }
    wanted = {action for action in result.actions if isinstance(action, LookUp) and action.image in new}
    return wanted - snapshot.resolutions.keys()


def _preview(real: Snapshot, run: Pass, pool: Pool, report: PoolReport) -> PoolPreview:
    stored = real.read(HostPoolState).get(pool.name)
    before = {host.name for host in real.read(ManagedHost) if host.spec.pool == pool.name}
    after = {case.name for case in pool.members}
    seconds = [(each.at - each.started_at).total_seconds() for each in pool.state.outcomes if not each.failed]
    result = PoolPreview(
        name=pool.name,
        target=pool.target,
        is_new_target=pool.state.target != (stored.spec.target if stored else ""),
        pending=report.status.pending.changes if report.status.pending else (),
        is_new_pending=pool.state.pending not in ("", stored.spec.pending if stored else ""),
        budget=pool.budget,
        members=len(after),
        joining=sorted(after - before),
        leaving=sorted(before - after),
        faults=list(dict.fromkeys((*report.reasons, *pool.faults))),
        samples=len(seconds),
        seconds_per_wave=median(seconds) if seconds else None,
    )
    wants = _wants(run, pool, result)
    ahead = {name: forecast(run.snapshot, run.nodes[name].node, run.now) for name in wants}
    if any(each.loading for each in ahead.values()):
        return result
    holders = {case.name for case in pool.members if case.spec.attempt}
    result.waves, refused = play_waves(run, pool, wants)
    result.under_way = [name for wave in result.waves[:1] for name in wave if name in holders]
    result.stuck += refused.items()
    result.blockers = [
        (name, each) for wave in result.waves for name in wave for each in ahead[name].blockers
    ]
    return result


def _wants(run: Pass, pool: Pool, result: PoolPreview) -> dict[str, Want]:
    """The hosts that would reboot once the pool's own gates open. Notes those gates, and the others."""
    diagnose(run, pool)
    decide_wants(run, pool)
    unreported = [case for case in pool.members if _is_unreported(case)]
    if pool.target and not pool.object.deleting:
        for case in unreported:
            case.wants += (Want(Cause.UPDATE, pool.goal_of(pool.target)),)
    for case in pool.members:
        case.wants = tuple(want for want in case.wants if want.cause is not Cause.REPAIR)[:1]
    apply_gates(run, pool)

    wants, holds = {}, {}
    for case in pool.members:
        for want in case.wants:
            holds.update(dict.fromkeys(case.waits))
            unfit = bool(case.symptom or case.member.removing)
            if own := [reason for reason in case.troubles if reason.stalls or unfit]:
                result.stuck.append((case.name, own[0]))
            elif not (want.goal and run.ban_on(want.goal)):
                wants[case.name] = want
    result.holds = [reason for reason in holds if reason not in result.faults]
    result.unreported = [case.name for case in unreported if case.name in wants]
    return wants


def _is_unreported(case: Case) -> bool:
    return case.member.agent is None or case.member.agent.booted is None
