"""Each HostMaintenance's finalizer and status. They follow what is stored, whatever state the pool is in."""

from typing import NamedTuple

from haulout.api import names
from haulout.api.external.core import Node
from haulout.api.host import ManagedHost, Step
from haulout.api.maintenance import HostMaintenance, MaintenanceStatus, Phase
from haulout.api.meta import Condition, Truth
from haulout.api.patch import merge_patch
from haulout.api.pool import HostPool
from haulout.plan.core.actions import Event, Patch, key_of
from haulout.plan.core.objects import add_finalizer, drop_finalizer, has_finalizer
from haulout.plan.core.reasons import Reason, Why, describe_all
from haulout.plan.core.result import HostReport
from haulout.plan.disruption.steps.maintenance import has_stayed_cordoned, overdue_reason
from haulout.plan.model.cluster import Pass
from haulout.plan.model.health_gates.node_name import is_for_each_node
from haulout.plan.model.health_gates.readings import gates_of
from haulout.plan.model.maintenance import has_maintenance_slot
from haulout.plan.model.maintenance_ends import end_awaits_history, end_events
from haulout.plan.model.member import Member
from haulout.plan.status.transition_times import transition_time

DRAINED = Why(
    "Drained",
    "The node is drained, and Haulout leaves it alone",
    "When the work is done, run `haulout maintenance end {node}`",
)
GATE_CLOSED = Why(
    "Drained",
    "HealthGate {gates} does not pass",
    "Unless this drain is the cause, make sure that it is safe to switch the node off",
)
NO_NODE = Why(
    "NodeNotFound",
    "There is no Node {node}",
    "The request goes on if that Node registers. If the name is wrong, delete the request",
    stalls=True,
)
NODE_DELETED = Why(
    "NodeDeleted",
    "The Node has been deleted, and is still lent out. It is cordoned again if it registers",
    "When the work is done, run `haulout maintenance end {node}`",
)
UNREADABLE = Why(
    "InputUnknown",
    "The Node or ManagedHost {node} cannot be read",
    "Correct or delete that object",
    stalls=True,
)
STANDSTILL = Why(
    "PoolStandstill",
    "Haulout cannot plan the node's pool {pool}",
    "`haulout status {pool}` tells why",
    stalls=True,
)
BLIND = Why(
    "InputUnknown", "Haulout cannot plan at all. {problem}", "`haulout check` tells more", stalls=True
)
ADMITTING = Why("Queuing", "Haulout is putting the node in the queue for a slot")
BUSY = Why("HostBusy", "The node holds a slot for its {cause}", "Maintenance begins after that")


class _Standing(NamedTuple):
    phase: Phase
    reasons: tuple[Reason, ...]
    stalled: bool = False


def report_maintenance(run: Pass) -> None:
    for request in run.maintenance.requests if run.maintenance.requests.known else ():
        member = run.nodes.get(request.spec.node_name)
        if request.deleting and not (has_finalizer(request) and _must_stay(run, request, member)):
            run.write(drop_finalizer(request, end_events(request)))
        elif not (request.deleting or has_finalizer(request)) and _is_handed_over(member):
            run.write(add_finalizer(request))
        elif standing := _standing(run, request, member):
            _write(run, request, standing, _pool_of(member) if member else request.status.pool)


def report_maintenance_standstill(run: Pass, problem: Reason) -> None:
    """A request that is Ready stays so, because nothing uncordons its node meanwhile."""
    for request in run.maintenance.requests if run.maintenance.requests.known else ():
        if request.deleting or not request.status.has("Ready"):
            phase = Phase.RETURNING if request.deleting else Phase.WAITING
            _write(run, request, _Standing(phase, (BLIND(problem=problem.text),), True), request.status.pool)


def _is_handed_over(member: Member | None) -> bool:
    if member is None or member.host is None or (attempt := member.host.spec.attempt) is None:
        return False
    return attempt.step is Step.IN_MAINTENANCE and has_stayed_cordoned(member, member.host.spec, attempt)


def _is_unreadable(run: Pass, node: str) -> bool:
    return node in run.snapshot.read(Node).malformed or node in run.snapshot.read(ManagedHost).malformed


def _must_stay(run: Pass, request: HostMaintenance, member: Member | None) -> bool:
    """An ended request stays until its node is back in service, unless another request has the node."""
    if member and end_awaits_history(request, member.host):
        return True
    if run.maintenance.is_accepted(request.spec.node_name):
        return False
    if member is None:
        return _is_unreadable(run, request.spec.node_name)
    hold = member.host.spec.hold if member.host else None
    held = hold is not None and run.traits[hold.cause].lends
    return held or member.marks.maintenance or has_maintenance_slot(member.host)


def _pool_of(member: Member | None) -> str:
    pool = member.host.spec.pool if member and member.host else ""
    return "" if pool == names.NO_POOL else pool


def _report_on(run: Pass, node: str, pool: str) -> HostReport | None:
    report = run.plan.pools.get(pool)
    return report.hosts.get(node) if report else run.plan.outsiders.get(node)


def _failing_gates(run: Pass, pool: str) -> tuple[Reason, ...]:
    """Gates do not hold maintenance, which may be the very cure. But whoever has the node must know."""
    gates = gates_of(run, run.pools[pool]) if pool in run.pools else []
    closed = frozenset(
        gate.name for gate in gates if gate.passing != "True" and not is_for_each_node(gate.spec)
    )
    return (GATE_CLOSED(gates=closed),) if closed else ()


def _standing(run: Pass, request: HostMaintenance, member: Member | None) -> _Standing | None:
    """None in a pass that has nothing to add."""
    node, pool = request.spec.node_name, _pool_of(member)
    attempt = member.stored_attempt if member else None
    draining = attempt is not None and run.traits[attempt.cause].lends and attempt.step is Step.DRAINING
    phase = Phase.RETURNING if request.deleting else Phase.DRAINING if draining else Phase.WAITING
    if not request.deleting and _is_handed_over(member):
        return _Standing(Phase.READY, (*_failing_gates(run, pool), DRAINED(node=node)))
    if _is_unreadable(run, node):
        return _Standing(phase, (UNREADABLE(node=node),), True)
    if member is None and has_finalizer(request) and not request.deleting:
        # A request that had been disturbed does not become Ready by that.
        return _Standing(Phase.READY if request.status.has("Ready") else phase, (NODE_DELETED(node=node),))
    if member is None:
        return _Standing(phase, (NO_NODE(node=node),), True)
    if (report := _report_on(run, node, pool)) and report.reasons:
        if phase is not Phase.WAITING:
            return _Standing(phase, report.reasons, report.stuck)
        if attempt and not run.traits[attempt.cause].lends:
            return _Standing(phase, (BUSY(cause=attempt.cause.noun), *report.reasons), report.stuck)
        # A host that is stuck in its update or its repair may still be free for maintenance.
        if waits := report.maintenance_waits:
            return _Standing(phase, waits, any(reason.stalls for reason in waits))
        if attempt or report.state == "Leaving":
            return _Standing(phase, report.reasons, report.stuck)
    for name in [pool] if pool else member.selected_by:
        if run.plan.standstills.get(name) or name in run.snapshot.read(HostPool).malformed:
            return _Standing(phase, (STANDSTILL(pool=name),), True)
    return None if request.status.phase is phase else _Standing(phase, (ADMITTING(),))


def _write(run: Pass, request: HostMaintenance, standing: _Standing, pool: str) -> None:
    old, now, is_ready = request.status, run.now.replace(microsecond=0), standing.phase is Phase.READY
    code, message = standing.reasons[0].code, describe_all(standing.reasons[:3])
    late = overdue_reason(run, request)

    def condition(type_: str, is_true: bool, reason: str, text: str) -> Condition:
        truth: Truth = "True" if is_true else "False"
        since = transition_time(old.condition(type_), truth, now)
        return Condition(type_, truth, reason, text, since, request.metadata.generation)

    stalled = standing.stalled
    conditions = (
        condition("Ready", is_ready, code, message),
        condition("Stalled", stalled, code if stalled else "None", message if stalled else ""),
        condition("Overdue", late is not None, late.code if late else "None", str(late or "")),
    )
    ready_at = old.ready_at or (now if is_ready else None)
    status = MaintenanceStatus(request.metadata.generation, standing.phase, pool, ready_at, conditions)
    if status == old:
        return
    lazy = all(status.has(each.type) == old.has(each.type) for each in conditions)
    events = (
        (Event(request, "MaintenanceOverdue", str(late), warning=True),)
        if late and not old.has("Overdue")
        else ()
    )
    if not lazy or run.reserve_low_priority_write(key_of(request)):
        run.write(Patch(request, {"status": merge_patch(old, status)}, "status", events, lazy=lazy))
