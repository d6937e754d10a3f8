"""Each HealthGate's own status. It is written only when what the controller sees has changed."""

from datetime import datetime

from haulout.api.gate import INVALID, NODES_SHOWN, PASSING, Finding, GateStatus, HealthGate, NodeResult
from haulout.api.meta import Condition
from haulout.api.patch import merge_patch
from haulout.plan.core.actions import Event, Patch
from haulout.plan.core.fetches import Probe
from haulout.plan.model.cluster import Pass
from haulout.plan.model.health_gates.node_name import is_for_each_node
from haulout.plan.model.health_gates.readings import Reading, nodes_read, pools_of, read
from haulout.plan.status.transition_times import transition_time

_WORST_FIRST = ("False", "Unknown", "True")
# The gate is still compiled and sent, so that a mistake in it shows before it has a pool.
_NO_NODE = "no-node"


def report_gates(run: Pass) -> None:
    """Also keeps every gate checked while no host waits for it."""
    gates = run.snapshot.read(HealthGate)
    for gate in gates if run.snapshot.probes_gates else ():
        readings = {node: read(run, gate, node) for node in _nodes(run, gate)}
        known = {node: reading for node, reading in readings.items() if reading}
        if gates.known and len(known) == len(readings):
            _write(run, gate, _status(run, gate, known))


def _nodes(run: Pass, gate: HealthGate) -> list[str]:
    if not is_for_each_node(gate.spec):
        return [""]
    pools = pools_of(run, gate)
    # A pool that does not act in this pass must not lose the counts of its hosts.
    resting = {host.name for pool in pools if pool.name not in run.plan.pools for host in pool.members}
    probes = (each for each in run.snapshot.answers if isinstance(each, Probe) and each.subject == gate.name)
    nodes = {*nodes_read(run, gate), *(each.node for each in probes if each.node in resting)}
    return sorted(nodes) or [min((pool.members[0].name for pool in pools if pool.members), default=_NO_NODE)]


def _status(run: Pass, gate: HealthGate, readings: dict[str, Reading]) -> GateStatus:
    ordered = sorted(readings.items(), key=lambda each: _WORST_FIRST.index(each[1].finding.passing))
    node, worst = ordered[0]
    finding, nodes = worst.finding, ordered[:NODES_SHOWN]
    if finding.reason == INVALID or not node:
        nodes = []
    elif node == _NO_NODE and node not in run.nodes:
        finding, nodes = Finding("Unknown", "NoNode", "its pools have no node to check it for"), []
    elif finding.passing != "True":
        finding = finding._replace(message=f"for {node}, {finding.message}")
    since, generation = transition_time(gate.condition, finding.passing, run.now), gate.metadata.generation
    return GateStatus(
        generation,
        (Condition(PASSING, *finding, since, generation),),
        _counted_since(worst) if finding.passing == "True" and not nodes else None,
        tuple(
            NodeResult(name, *each.finding, _stamp(each.since), _counted_since(each)) for name, each in nodes
        ),
    )


def _counted_since(reading: Reading) -> datetime | None:
    return _stamp(reading.counted_since) if reading.finding.passing == "True" else None


def _stamp(time: datetime) -> datetime:
    return time.replace(microsecond=0)


def _write(run: Pass, gate: HealthGate, status: GateStatus) -> None:
    if status == gate.status:
        return
    old, (new,) = gate.condition, status.conditions
    same = old is not None and (old.status, old.reason) == (new.status, new.reason)
    events: tuple[Event, ...] = ()
    if new.reason == INVALID and not same:
        events = (Event(gate, "GateInvalid", f"The gate cannot work: {new.message}", warning=True),)
    run.write(Patch(gate, {"status": merge_patch(gate.status, status)}, "status", events, lazy=same))
