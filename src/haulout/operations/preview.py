"""What would follow from an edit, or from things as they stand. The planner decides; nothing is written."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from statistics import median
from typing import Any

from msgspec.structs import replace

from haulout.api.external.workloads import PodDisruptionBudget
from haulout.api.gate import HealthGate
from haulout.api.host import Cause, HostStatus, ManagedHost
from haulout.api.meta import Object
from haulout.api.packages import RebootsNeeded
from haulout.api.policy import DrainRule, QuarantinedRelease
from haulout.api.pool import HostPool, PendingChange, Requested, Upcoming
from haulout.api.state import HostPoolState, HostRevision
from haulout.operations.dry_run import DryRun, with_controllers_flags
from haulout.operations.pod_lists import pods_listed_together
from haulout.operations.waves import play_waves
from haulout.plan.core.actions import Create, Patch, Write
from haulout.plan.core.fetches import Fetch
from haulout.plan.core.reasons import Reason, Reasons, Why
from haulout.plan.core.result import Plan, PoolReport
from haulout.plan.core.snapshot import Snapshot
from haulout.plan.disruption.gates.evaluate import check_gates
from haulout.plan.disruption.gates.health import held_for_node
from haulout.plan.disruption.gates.packages import HALTS
from haulout.plan.disruption.needs import find_needs
from haulout.plan.drain import Forecast
from haulout.plan.drivers import driver_for
from haulout.plan.drivers.bootc import UNRESOLVED
from haulout.plan.model.causes import Need
from haulout.plan.model.cluster import Pass
from haulout.plan.model.drains import dead_end_of, look_ahead
from haulout.plan.model.health_gates.readings import gates_of
from haulout.plan.model.host import Host
from haulout.plan.model.member import Memo
from haulout.plan.model.node_pods import pods_on
from haulout.plan.model.pool import Pool, PoolDecision
from haulout.plan.model.upgrades import read_upgrades
from haulout.plan.model.windows import schedule, zone_problem
from haulout.plan.pools.follow import source_of
from haulout.plan.pools.health import diagnose
from haulout.plan.pools.membership import membership_faults
from haulout.plan.reconcile import begin_pass, plan, read_pools

_PASSES = 20
_DECISIONS = (HostPool, HostPoolState, HostRevision, QuarantinedRelease)

LOSES_POD = Why("PodLost", "The pod {pod} has no controller, so its eviction destroys it")
LOSES_DATA = Why("EmptyDirLost", "The pod {pod} loses its emptyDir data")
SURGES = Why("Surging", "The pod {pod} is evicted once its replacement is available")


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
    pending_caveat: str = ""
    requested: tuple[Requested, ...] = ()
    reboots_needed: RebootsNeeded | None = None
    upcoming: Upcoming | None = None
    upcoming_starts_at: datetime | None = None
    """When its soak is over and a window is open."""
    holds: list[Reason] = field(default_factory=list)
    """What the waves wait for."""
    gates: list[HealthGate] = field(default_factory=list)
    """Those that select the pool, if it has waves. Even one that passes now sets their pace."""
    waves: list[list[str]] = field(default_factory=list)
    under_way: list[str] = field(default_factory=list)
    """Hosts of the first wave that hold their slots already."""
    unreported: list[str] = field(default_factory=list)
    """Hosts in the waves that have not said what they run, and may need no reboot."""
    stuck: list[tuple[str, Reason]] = field(default_factory=list)
    """Hosts that need a reboot, and would not get it without a person."""
    blockers: list[tuple[str, Reason]] = field(default_factory=list)
    """What each host's drain would meet if it began now."""
    losses: list[tuple[str, Reason]] = field(default_factory=list)
    """What each host's drain would destroy."""
    surges: list[tuple[str, Reason]] = field(default_factory=list)
    """The pods that each host's drain would replace before it evicts them."""
    samples: int = 0
    seconds_per_wave: float | None = None

    @property
    def reboots(self) -> int:
        return sum(map(len, self.waves))


@dataclass(frozen=True)
class Preview:
    pools: list[PoolPreview]
    fetches: set[Fetch[Any]]
    """Images that the snapshot has no answer for. Until it has, their pools have no new target."""
    errors: Mapping[str, Exception]


def settle(dry_run: DryRun, memo: Memo | None = None) -> Plan:
    """The first pass that has no more decisions to store. No host is moved on the way."""
    for _ in range(_PASSES):
        result = plan(dry_run.snapshot, dry_run.now, memo)
        writes = [action for action in result.actions if isinstance(action, Write) and _is_decision(action)]
        if not writes:
            break
        for write in writes:
            dry_run.apply(write)
    return result


def _is_decision(write: Write) -> bool:
    return isinstance(write.object, _DECISIONS) and (
        isinstance(write, Create) or (isinstance(write, Patch) and not write.subresource)
    )


def preview(
    snapshot: Snapshot, now: datetime, edits: Iterable[Object] = (), only: str | None = None
) -> Preview:
    """Each edit takes the place of the object of its name."""
    with pods_listed_together(snapshot) as view:
        return _preview_all(view, now, edits, only)


def _preview_all(snapshot: Snapshot, now: datetime, edits: Iterable[Object], only: str | None) -> Preview:
    dry_run, memo = DryRun(with_controllers_flags(snapshot), now), Memo()
    for edit in edits:
        dry_run.put(edit)
    result = settle(dry_run, memo)
    run = _read_cluster(dry_run, memo)
    if result.pools and _move_hosts(dry_run, run, memo):
        result = settle(dry_run, memo)
        run = _read_cluster(dry_run, memo)
    pools = [pool for name, pool in run.pools.items() if name in result.pools and only in (None, name)]
    return Preview(
        [_preview(snapshot, run, pool, result.pools[pool.name]) for pool in pools],
        _unanswered(result, pools, snapshot),
        result.errors,
    )


def _read_cluster(dry_run: DryRun, memo: Memo) -> Pass:
    snapshot = dry_run.snapshot
    run = begin_pass(snapshot, dry_run.now, read_upgrades(snapshot, dry_run.now))
    read_pools(run, memo)
    return run


def _move_hosts(dry_run: DryRun, run: Pass, memo: Memo) -> bool:
    """Completes every release and every join. A host that changes pools still runs what it reported."""
    hosts = [host for pool in run.pools.values() for host in pool.hosts]
    leaving = {host.name: host.stored for host in hosts if host.leaving}
    for stored in leaving.values():
        dry_run.remove(stored)
    if leaving:
        run = _read_cluster(dry_run, memo)
    members = (host for pool in run.pools.values() for host in pool.members)
    joining = [host.stored for host in members if not host.stored.metadata.uid]
    for stored in joining:
        earlier = leaving.get(stored.name)
        dry_run.put(replace(stored, status=HostStatus(earlier.status.agent if earlier else None)))
    return bool(leaving or joining)


def _unanswered(result: Plan, pools: list[Pool], snapshot: Snapshot) -> set[Fetch[Any]]:
    """A source that the pool already follows keeps the release that the controller last saw."""
    new = {
        fetch
        for pool in pools
        if not (pool.state.followed and pool.state.followed.source == source_of(pool))
        for fetch in driver_for(pool.spec.driver).fetches(pool.spec)
    }
    return {
        action for action in result.actions if isinstance(action, Fetch) and action in new
    } - snapshot.answers.keys()


def _preview(real: Snapshot, run: Pass, pool: Pool, report: PoolReport) -> PoolPreview:
    stored = real.read(HostPoolState).get(pool.name)
    before = {stored.name for stored in real.read(ManagedHost) if stored.spec.pool == pool.name}
    after = {host.name for host in pool.members}
    seconds = [(each.at - each.started_at).total_seconds() for each in pool.state.outcomes if each.succeeded]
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
        faults=list(dict.fromkeys((*report.reasons, *membership_faults(pool)))),
        pending_caveat=report.status.pending.caveat if report.status.pending else "",
        requested=report.status.requested,
        reboots_needed=report.status.reboots_needed,
        upcoming=report.status.upcoming,
        upcoming_starts_at=_start_of(pool, report.status.upcoming),
        samples=len(seconds),
        seconds_per_wave=median(seconds) if seconds else None,
    )
    needs = _needs(run, pool, result)
    pods = [pods_on(run, run.nodes[name]) for name in needs]
    if any(each.loading for each in pods):
        # Nearly every drain needs these too. Asking now spares the caller a whole round of planning.
        run.snapshot.read(DrainRule)
        run.snapshot.read(PodDisruptionBudget)
        return result
    ahead = {name: look_ahead(run, pool, run.nodes[name]) for name in needs}
    if any(each.loading for each in ahead.values()):
        return result
    for name, each in ahead.items():
        if (found := dead_end_of(run, pool, run.nodes[name], each)).certain:
            result.stuck += [(name, reason) for reason in found.reasons]
            del needs[name]
        result.losses += [(name, reason) for reason in _losses(each)]
    holders = {host.name for host in pool.members if host.spec.attempt}
    result.waves, refused = play_waves(run, pool, needs)
    result.gates = gates_of(run, pool) if result.waves else []
    result.under_way = [name for wave in result.waves[:1] for name in wave if name in holders]
    result.stuck += refused.items()
    result.blockers = [
        (name, each) for wave in result.waves for name in wave for each in ahead[name].blockers
    ]
    result.surges = [
        (name, SURGES(pod=each.pod.key)) for name in needs for each in ahead[name].verdicts if each.surges
    ]
    return result


def _start_of(pool: Pool, upcoming: Upcoming | None) -> datetime | None:
    soaked, windows = upcoming.soaked_at if upcoming else None, pool.spec.rollout.windows
    if soaked is None or not windows or any(zone_problem(window.time_zone) for window in windows):
        return soaked
    is_open, until = schedule(windows, soaked)
    return soaked if is_open else until


def _losses(ahead: Forecast) -> Iterator[Reason]:
    evicted = [verdict for verdict in ahead.verdicts if verdict.evicts]
    yield from (LOSES_POD(pod=each.pod.key) for each in evicted if each.unmanaged)
    yield from (LOSES_DATA(pod=each.pod.key) for each in evicted if each.pod.has_empty_dir)


def _needs(run: Pass, pool: Pool, result: PoolPreview) -> dict[str, Need]:
    """The hosts that would reboot once the pool's own gates open. Notes those gates, and the others."""
    diagnose(run, pool)
    found = find_needs(run, pool)
    unreported = [host for host in pool.members if _is_unreported(host)]
    if pool.target and not pool.object.deleting:
        update = Need(Cause.UPDATE, pool.goal_of(pool.target))
        for host in unreported:
            found[host.name] = found[host.name]._replace(needs=(*found[host.name].needs, update))
    for name, each in found.items():
        found[name] = each._replace(needs=tuple(n for n in each.needs if run.traits[n.cause].is_rollout)[:1])
    gates = check_gates(run, pool, PoolDecision(), found)

    needs, holds = {}, {}
    for host in pool.members:
        for need in found[host.name].needs:
            blockers, waits = Reasons(found[host.name].blockers).plus(*gates[host.name].reasons)
            blockers += tuple(reason for reason in waits if reason.why in HALTS)
            waits = tuple(reason for reason in waits if reason.why not in HALTS)
            holds.update(dict.fromkeys((*waits, *held_for_node(run, pool, host, need))))
            unfit = bool(host.symptom or host.member.removing)
            if own := [reason for reason in blockers if reason.stalls or unfit]:
                result.stuck.append((host.name, own[0]))
            elif not (need.goal and run.quarantine_on(need.goal)):
                needs[host.name] = need
        if host.member.packages and not found[host.name].needs:
            result.stuck += [(host.name, reason) for reason in found[host.name].blockers[:1]]
    result.holds = [reason for reason in holds if reason not in result.faults]
    result.unreported = [host.name for host in unreported if host.name in needs]
    return needs


def _is_unreported(host: Host) -> bool:
    return host.member.agent is None or host.member.agent.booted is None


def why_unknown(pool: PoolPreview) -> Reason | None:
    return next((each for each in pool.faults if each.why is UNRESOLVED or each.code == "InvalidSpec"), None)
