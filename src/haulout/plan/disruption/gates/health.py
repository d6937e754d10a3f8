"""HealthGates before a slot."""

from collections.abc import Callable, Iterator
from datetime import datetime, timedelta

from haulout.api.gate import INVALID, HealthGate
from haulout.api.host import Result
from haulout.plan.core.reasons import Category, Reason, Why, bounded
from haulout.plan.disruption.gates.base import GateInput
from haulout.plan.disruption.steps.attempts import HostStep
from haulout.plan.drain.indexes import once_for_each
from haulout.plan.model.causes import Need
from haulout.plan.model.cluster import Pass
from haulout.plan.model.health_gates.node_name import is_for_each_node, judges_for_whole_cluster
from haulout.plan.model.health_gates.readings import (
    Reading,
    gates_of,
    has_passed_since,
    hosts_under,
    read,
    rely_on,
    tries_another_release,
)
from haulout.plan.model.host import Host
from haulout.plan.model.pool import Pool, PoolDecision
from haulout.plan.pools.unreadable import missing_input

_PATIENCE_SECONDS = 3600

FAILING = Why("HealthGateFailing", "HealthGate {gate} fails: {seen}", "Haulout goes on when the gate passes")
UNKNOWN = Why("HealthGateUnknown", "HealthGate {gate} is unknown: {seen}", FAILING.way_out)
STUCK = Why(
    "HealthGateStuck",
    "HealthGate {gate} has not passed since {since}: {seen}",
    "Fix what it checks, or change or delete the gate",
    stalls=True,
)
UNUSABLE = Why(
    "HealthGateInvalid", "HealthGate {gate} cannot work: {seen}", "Correct or delete the gate", stalls=True
)
COUNTING = Why(
    "HealthGateCounting",
    "HealthGate {gate} passes, and must do so for {seconds} s after the last slot or return of a host",
    "The next host may start at {until}",
    category=Category.MOVING,
)
OTHER_RELEASE = Why(
    "HealthGateBusy",
    "HealthGate {gate} judges one release at a time, and {node} is trying another",
    "This host goes after that one",
    category=Category.MOVING,
)
CLOSED_BY_UPDATE = Why(
    "HealthGateStuck",
    "HealthGate {gate} has been failing since the update of {node}: {seen}",
    "If the release is the cause, take the pool back to an earlier one. Otherwise fix what the gate checks",
    stalls=True,
)
CHECKING = Why(
    "HealthGateChecking", "Haulout is checking HealthGate {gate}", FAILING.way_out, category=Category.MOVING
)

_used: Callable[[Pass], set[str]] = once_for_each(lambda _: set())
_for_all_hosts: Callable[[Pass], dict[str, Reason | None]] = once_for_each(lambda _: {})


@once_for_each
def _held_by_name(run: Pass) -> set[tuple[str, str]]:
    """The gates and nodes for which a gate's status has a result other than passing."""
    gates = run.snapshot.read(HealthGate)
    return {(gate.name, each.node) for gate in gates for each in gate.status.nodes if each.passing != "True"}


def closed(gate: GateInput, host: Host, need: Need) -> Iterator[Reason]:
    """A gate that uses the node's name is left to `admit`, so that it is asked about few nodes.

    Once its status shows that it holds a host, that host is held here, where it takes no other's turn.
    """
    run = gate.run
    if _is_exempt(run, host, need):
        return
    yield from _unreadable(run)
    known = _for_all_hosts(run)
    for each in _gates_for(gate, host, need):
        if each.name not in known:
            known[each.name] = None if is_for_each_node(each.spec) else _why_closed(run, each, "")
        yield from filter(None, [known[each.name]])
        if (each.name, host.name) in _held_by_name(run):
            yield from filter(None, [_why_closed(run, each, host.name)])


def note_exempt_slot(run: Pass, pool: Pool, host: Host, need: Need) -> None:
    """A repair or maintenance skips the gates but restarts their count, so they admit nobody in this pass."""
    if _is_exempt(run, host, need):
        _used(run).update(gate.name for gate in gates_of(run, pool))


def admit(run: Pass, pool: Pool, decision: PoolDecision, host: HostStep) -> bool:
    """The last word on a slot that the budget allows. One pass of a gate admits one host, in any pool."""
    need = host.approved
    if need is None or _is_exempt(run, host, need):
        return True
    gates, waits = _gates_for(GateInput(run, pool, decision), host, need), []
    for gate in gates:
        reading = read(run, gate, host.name)
        if reason := _why_closed(run, gate, host.name):
            waits.append(reason)
        elif other := _other_trial(run, gate, need):
            waits.append(OTHER_RELEASE(gate=gate.name, node=other))
        elif gate.name in _used(run) or reading is None or reading.as_of is None:
            waits.append(CHECKING(gate=gate.name))
    host.waits += tuple(waits)
    for gate in () if waits else gates:
        _used(run).add(gate.name)
        rely_on(run, gate)
    return not waits


def _other_trial(run: Pass, gate: HealthGate, need: Need) -> str:
    """A host that is trying another release, if this gate would have to judge both at once."""
    if not judges_for_whole_cluster(gate.spec):
        return ""
    hosts = hosts_under(run, gate)
    return next((host.name for host in hosts if tries_another_release(run, host, need.goal)), "")


def held_for_node(run: Pass, pool: Pool, host: Host, need: Need) -> Iterator[Reason]:
    """For a preview: what `admit` is known to say against this host."""
    gates = (
        [] if _is_exempt(run, host, need) else _gates_for(GateInput(run, pool, PoolDecision()), host, need)
    )
    reasons = (_why_closed(run, gate, host.name) for gate in gates if is_for_each_node(gate.spec))
    return (reason for reason in reasons if reason and reason.why is not CHECKING)


def _is_exempt(run: Pass, host: Host, need: Need) -> bool:
    """Our own drain may be why a gate fails, and a host that is down has nothing left to lose."""
    traits = run.traits[need.cause]
    if host.spec.attempt or not traits.is_rollout:
        return True
    return need.out_of_service or (traits.goes_back and host.is_down)


def _gates_for(gate: GateInput, host: Host, need: Need) -> list[HealthGate]:
    """A gate that judges releases may fail because of the very release that this host is to leave."""
    gates = gates_of(gate.run, gate.pool)
    if gates and (not gate.waits_for_others(need) or (need.goal and _runs_what_it_failed(host))):
        return [each for each in gates if not each.spec.judges_release]
    return gates


def _runs_what_it_failed(host: Host) -> bool:
    failure, agent = host.spec.last_failure, host.member.agent
    if failure is None or agent is None or agent.booted is None:
        return False
    return failure.result is Result.UNHEALTHY and failure.booted == agent.booted.id


@once_for_each
def _unreadable(run: Pass) -> tuple[Reason, ...]:
    """Nobody can tell which pools such a gate selects, so it holds them all."""
    if problem := missing_input(run, HealthGate):
        return (problem,)
    malformed = sorted(run.snapshot.read(HealthGate).malformed.items())
    return tuple(UNUSABLE(gate=name, seen=bounded(problem, 500)) for name, problem in malformed)


def _why_closed(run: Pass, gate: HealthGate, node: str) -> Reason | None:
    if (reading := read(run, gate, node)) is None:
        return CHECKING(gate=gate.name)
    passing, reason, seen = reading.finding
    if passing == "True":
        if has_passed_since(run, gate, reading, reading.counted_since):
            return None
        seconds = gate.spec.passing_seconds
        until = reading.counted_since + timedelta(seconds=seconds)
        return COUNTING(until, gate=gate.name, seconds=seconds)
    if reason == INVALID:
        return UNUSABLE(gate=gate.name, seen=seen)
    seen = f"for {node}, {seen}" if is_for_each_node(gate.spec) else seen
    if passing == "False" and (failed := _failed_under(run, gate, reading)):
        return CLOSED_BY_UPDATE(gate=gate.name, node=failed, seen=seen)
    if run.reached(since := _closed_since(gate, reading), _PATIENCE_SECONDS):
        return STUCK(gate=gate.name, since=since, seen=seen)
    return (FAILING if passing == "False" else UNKNOWN)(gate=gate.name, seen=seen)


def _failed_under(run: Pass, gate: HealthGate, reading: Reading) -> str:
    """A host that failed while this gate was failing, and still runs that release."""
    if not judges_for_whole_cluster(gate.spec):
        return ""
    since = _closed_since(gate, reading)
    for host in hosts_under(run, gate):
        if _runs_what_it_failed(host) and (failure := host.spec.last_failure) and failure.at >= since:
            return host.name
    return ""


def _closed_since(gate: HealthGate, reading: Reading) -> datetime:
    """The status remembers it through a change of leader. It only decides when to call for a person."""
    condition = gate.condition
    return condition.last_transition_time if condition and condition.status != "True" else reading.since
