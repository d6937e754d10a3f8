"""`haulout explain`."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

from rich.console import Group, RenderableType
from rich.text import Text

from haulout.api import names
from haulout.api.external.core import Node
from haulout.api.host import Goal, ManagedHost, Step
from haulout.api.pool import HostPool
from haulout.api.state import HostRevision
from haulout.cli.arguments import NodeName
from haulout.cli.cluster import on_cluster
from haulout.cli.connect import Context, Failure, Kubeconfig, Namespace
from haulout.cli.freshness import Freshness, freshness_of, read_evidence
from haulout.cli.output import Columns, Format, Output, ago, count, in_full, indent, show, show_json, text
from haulout.cli.planning import (
    goal_text,
    reason_json,
    reason_text,
    require_inputs,
    require_planned,
)
from haulout.cli.pool_view import step_style
from haulout.kube.interface import Api
from haulout.operations.dry_run import DryRun
from haulout.operations.preview import settle
from haulout.operations.uninstall import leader_leases
from haulout.plan.core.reasons import Reason, Why, short
from haulout.plan.core.result import HostReport, Plan, PoolReport
from haulout.plan.core.snapshot import Settings, Snapshot
from haulout.plan.drivers.bootc import RESOLVING
from haulout.plan.model.member import Member, Memo
from haulout.runtime.inputs import read_until_settled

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

    def render(self) -> RenderableType:
        cause = f" ({self.host.cause})" if self.host and self.host.cause else ""
        title = [text(self.member.name, "bold"), text(f"{self.state}{cause}", step_style(self.state))]
        if self.stale:
            title.append(text("(stale report)", "yellow"))
        facts, holds = Columns(), Columns()
        for label, fact in self._facts():
            facts.add(text(label, "dim"), fact)
        for reason in self.reasons:
            code = text(reason.code, "red" if reason.stalls else "cyan")
            holds.add(code, reason_text(reason.text, reason.way_out, reason.stalls))
        ending = (text("Held by", "bold"), indent(holds)) if self.reasons else (text("Nothing holds it."),)
        return Group(Text("  ").join(title), indent(facts), Text(), *ending)

    def json(self) -> dict[str, object]:
        member, host, report = self.member, self.host, self.report
        return {
            "node": member.name,
            "pool": self.pool,
            "state": self.state,
            "cause": host and host.cause,
            "ready": member.ready,
            "cordoned": member.cordoned,
            "report": self.freshness and self.freshness.json(),
            "runs": in_full(self.runs),
            "shouldRun": in_full(host and host.goal),
            "staged": in_full(member.agent and member.agent.staged),
            "lastOutcome": in_full(member.host and member.host.spec.last_outcome),
            "budget": report
            and {"max": report.budget, "unavailable": report.unavailable, "slots": report.slots},
            "reasons": [reason_json(reason) for reason in self.reasons],
        }

    def _facts(self) -> Iterator[tuple[str, str]]:
        member, report = self.member, self.report
        cordon = f", cordoned{'' if member.marks.cordon else ' by someone else'}"
        yield "Node", f"{'Ready' if member.ready else 'not Ready'}{cordon if member.cordoned else ''}"
        if report:
            budget = f"{report.unavailable} unavailable of {report.budget} allowed"
            yield "Pool", f"{self.pool}: {budget}, {count(report.slots, 'slot')} held"
        yield from self._reported_facts()
        if member.host and (attempt := member.host.spec.attempt):
            yield "Slot", f"taken {ago(attempt.started_at)}; {attempt.step} began {ago(attempt.since)}"
        if member.host and (outcome := member.host.spec.last_outcome):
            yield "Last outcome", f"{outcome.cause}: {outcome.result}, {ago(outcome.at)}"
        if report and report.status.pending:
            yield "Pending", f"{report.status.pending.revision} waits for `haulout approve {self.pool}`"

    def _reported_facts(self) -> Iterator[tuple[str, str]]:
        member, stale, goal = self.member, self.stale, self.host and self.host.goal
        if self.freshness and stale:
            yield "Report", f"stale, {self.freshness.age_text}. {stale.text}"
        if goal and member.runs(goal) and not stale:
            yield "Runs", f"{_named(goal)}, as it should"
        elif goal or self.runs:
            yield "Last ran" if stale else "Runs", _named(self.runs) if self.runs else "unknown"
            if goal:
                yield "Should run", _named(goal)
        if member.agent and member.agent.staged:
            staged = member.agent.staged
            # bootc reports the digest for its architecture, which nobody would recognize.
            release = goal.release if goal and goal.release.matches(staged) else staged
            label, armed = (
                ("Was staged", ", and was set to start at the next boot")
                if stale
                else ("Staged", ", and any reboot applies it")
            )
            yield label, short(release.id) + (armed if member.agent.armed else "")


def _named(goal: Goal) -> str:
    return f"{goal_text(goal)} ({goal.revision})" if goal.revision else goal_text(goal)


def explain_command(
    node: NodeName,
    output: Output = Format.TEXT,
    namespace: Namespace = names.DEFAULT_NAMESPACE,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Say what a node runs, what it should run, and everything that holds it."""
    now = datetime.now(UTC)

    def compute(snapshot: Snapshot) -> Plan:
        leader_leases(snapshot)
        read_evidence(snapshot, node)
        return settle(DryRun(snapshot, now))

    async def explain(api: Api) -> Explanation:
        plan, snapshot = await read_until_settled(api, compute, Settings(namespace))
        await require_inputs(api, snapshot)
        return _explain(snapshot, plan, _member(snapshot, node), now)

    explanation = on_cluster(kubeconfig, context, explain)
    if output is Format.JSON:
        show_json(explanation.json())
    else:
        show(explanation.render())


def _member(snapshot: Snapshot, name: str) -> Member:
    nodes, hosts = snapshot.read(Node), snapshot.read(ManagedHost)
    if problem := nodes.malformed.get(name) or hosts.malformed.get(name):
        raise Failure(f"the Node or ManagedHost {name} cannot be read: {problem}")
    if (node := nodes.get(name)) is None:
        raise Failure(f'no node "{name}"')
    selectors = {pool.name: pool.spec.node_selector for pool in snapshot.read(HostPool)}
    return Memo().members({name: node}, hosts.items, selectors)[name]


def _explain(snapshot: Snapshot, plan: Plan, member: Member, now: datetime) -> Explanation:
    name = next((name for name, report in plan.pools.items() if member.name in report.hosts), "")
    name = name or (member.host.spec.pool if member.host else "")
    require_planned(plan.errors, name)
    pool, report = snapshot.read(HostPool).get(name), plan.pools.get(name)
    host = report.hosts.get(member.name) if report else None
    if pool and report and host:
        planned = dict.fromkeys((*_own_reasons(member, host), *report.reasons))
        reasons = [_as_controller_sees(pool, reason) for reason in planned]
    else:
        reasons = [_condition(pool, "Ready") if pool else _why_outside(snapshot, member, name)]
    leaders = leader_leases(snapshot)
    if name and leaders.known and not any(lease.spec.is_held(now) for lease in leaders):
        reasons.insert(0, NO_LEADER())
    revisions = [each for each in snapshot.read(HostRevision) if each.spec.pool == name]
    revisions.sort(key=lambda each: -each.spec.sequence)
    return Explanation(
        member, name, host, report, reasons, revisions, freshness_of(snapshot, member, host, now)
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
