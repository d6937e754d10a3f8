"""What one node runs, what it should run, and everything that holds it."""

from dataclasses import dataclass
from datetime import datetime

from haulout.api import names
from haulout.api.host import Step
from haulout.api.maintenance import HostMaintenance
from haulout.api.pool import HostPool
from haulout.api.release import Goal
from haulout.api.requester import Requester
from haulout.api.state import HostRevision
from haulout.operations.freshness import Freshness, freshness_of
from haulout.operations.uninstall import leader_leases
from haulout.plan.core.reasons import Reason, Why
from haulout.plan.core.result import HostReport, Plan, PoolReport
from haulout.plan.core.snapshot import Snapshot
from haulout.plan.drivers.bootc import RESOLVING
from haulout.plan.model.member import Member

NO_LEADER = Why(
    "NoLeader",
    "No controller is running, so nothing will change",
    "Run `haulout check` to find out why",
    stalls=True,
)
SKIPPED = Why(
    "Skipped",
    f"The node has the label {names.SKIP_LABEL}",
    "Remove the label to let Haulout manage it",
    stalls=True,
)
UNSELECTED = Why(
    "NoPool", "No pool selects the node", "Label the node, or change a pool's nodeSelector", stalls=True
)
CONTESTED = Why(
    "NodeConflict",
    "The pools {pools} all select the node, so it joins none",
    "Change a nodeSelector or the node's labels",
    stalls=True,
)
POOL_DELETING = Why("NoPool", "The pool {pools} is being deleted, so no node joins it")
POOL_GONE = Why("Releasing", "The node's pool {pool} is gone, and the node is being released")


@dataclass(frozen=True)
class Explanation:
    member: Member
    pool: str
    host: HostReport | None
    report: PoolReport | None
    reasons: list[Reason]
    revisions: list[HostRevision]
    """Its pool's, the newest first."""
    freshness: Freshness | None
    maintenance: list[HostMaintenance]
    cordoned_by: Requester | None = None
    """Known for a cordon that `haulout drain` set."""

    @property
    def stale(self) -> Reason | None:
        return self.freshness.stale if self.freshness else None

    @property
    def state(self) -> str:
        return self.host.state if self.host else "Skipped" if self.member.skipped else "Unmanaged"

    @property
    def runs(self) -> Goal | None:
        agent = self.member.agent
        if agent is None or agent.booted is None:
            return None
        known = (revision.goal for revision in self.revisions if self.member.runs(revision.goal))
        return next(known, Goal(agent.booted, agent.files_digest))


def explain(snapshot: Snapshot, plan: Plan, member: Member, now: datetime) -> Explanation:
    name = next((name for name, report in plan.pools.items() if member.name in report.hosts), "")
    name = name or (member.host.spec.pool if member.host else "")
    pool, report = snapshot.read(HostPool).get(name), plan.pools.get(name)
    host = report.hosts.get(member.name) if report else None
    if name and member.skipped:
        # It is on its way out, so what holds the pool no longer holds it.
        reasons = [SKIPPED(), *(host.reasons if host else ())]
    elif pool and report and host:
        planned = dict.fromkeys((*_own_reasons(member, host), *report.reasons))
        reasons = [_as_controller_sees(pool, reason) for reason in planned]
    elif name == names.NO_POOL or (not name and member.name in plan.outsiders):
        name, host = "", plan.outsiders.get(member.name)
        reasons = _own_reasons(member, host) if host else [_why_outside(snapshot, member, name)]
    else:
        reasons = [_condition(pool, "Ready") if pool else _why_outside(snapshot, member, name)]
    leaders = leader_leases(snapshot)
    requests = [each for each in snapshot.read(HostMaintenance) if each.spec.node_name == member.name]
    if (name or requests) and leaders.known and not any(lease.spec.is_held(now) for lease in leaders):
        reasons.insert(0, NO_LEADER())
    revisions = [each for each in snapshot.read(HostRevision) if each.spec.pool == name]
    revisions.sort(key=lambda each: -each.spec.sequence)
    return Explanation(
        member, name, host, report, reasons, revisions, freshness_of(snapshot, member, host, now), requests
    )


def _own_reasons(member: Member, host: HostReport) -> list[Reason]:
    """Only the controller has heard the answers to its evictions and writes. It notes them on the host."""
    stored = (
        [_quoted(each.reason, each.message) for each in member.host.status.blockers] if member.host else []
    )
    attempt = member.host and member.host.spec.attempt
    if stored and attempt and attempt.step == host.state == Step.DRAINING:
        return stored
    return [*(reason for reason in stored if reason.code == "WriteRefused"), *host.reasons]


def _as_controller_sees(pool: HostPool, reason: Reason) -> Reason:
    """It has also asked the registry."""
    degraded = pool.status.condition("Degraded")
    unresolved = reason.why is RESOLVING and degraded and degraded.reason == "TagResolutionError"
    return _condition(pool, "Degraded") if unresolved else reason


def _condition(pool: HostPool, type_: str) -> Reason:
    condition = pool.status.condition(type_)
    return (
        _quoted(condition.reason, condition.message)
        if condition
        else _quoted("Unknown", "The node's pool has no status")
    )


def _quoted(code: str, message: str) -> Reason:
    return Why(code, "{message}")(message=message)


def _why_outside(snapshot: Snapshot, member: Member, pool: str) -> Reason:
    pools = snapshot.read(HostPool)
    if problem := pools.malformed.get(pool):
        return _quoted("PoolUnreadable", f"The pool {pool} cannot be read: {problem}")
    if pool:
        return POOL_GONE(pool=pool)
    if member.skipped:
        return SKIPPED()
    if sum(not pools.items[name].deleting for name in member.selected_by) > 1:
        return CONTESTED(pools=frozenset(member.selected_by))
    return POOL_DELETING(pools=frozenset(member.selected_by)) if member.selected_by else UNSELECTED()
