"""The checks that hold one host."""

from collections.abc import Iterator

from haulout.api import names
from haulout.api.agent_report import ErrorReason
from haulout.api.pool import Health
from haulout.plan.core.reasons import Category, Reason, Why
from haulout.plan.disruption.backoff import backoff_gate
from haulout.plan.disruption.gates.base import GateInput
from haulout.plan.disruption.steps.remediation import has_leftovers, leftover_reason
from haulout.plan.model.causes import Need
from haulout.plan.model.failures import failure_reason
from haulout.plan.model.health import upgrades_over
from haulout.plan.model.host import Host
from haulout.plan.model.maintenance import has_maintenance_slot
from haulout.plan.model.node_lease import held_by_another, lease_gate

REMOVING = Why(
    "BeingRemoved",
    "The node is being removed",
    "Haulout leaves it alone unless the autoscaler decides to keep it",
)
UPGRADE = Why(
    "UpgradeInProgress",
    "{source} holds updates: {detail}",
    "Wait for that upgrade to end, or run `haulout expedite {pool}`",
)
UPGRADE_STUCK = Why(
    "UpgradeStuck",
    "{source} has held updates since {since}: {detail}",
    "Finish that upgrade, or run `haulout expedite {pool}`",
    stalls=True,
)
RIVAL = Why(
    "ManagedElsewhere",
    f"The node has the label {names.BOOTC_OPERATOR_LABEL}, so bootc-operator still manages it",
    "Stop bootc-operator and remove the label",
    stalls=True,
    category=Category.NODE_DEGRADED,
)
CORDONED = Why(
    "CordonedByAnother",
    "Someone else has cordoned the node, or it joined with a cordon, so Haulout leaves it alone",
    "Uncordon or skip the node, or set `disruption.cordonedNodes: Proceed`",
    stalls=True,
)
FENCED = Why(
    "OutOfService",
    f"The node has the taint {names.OUT_OF_SERVICE_TAINT}, so Haulout leaves it alone",
    "Remove the taint when the node may run pods again, or skip the node",
    stalls=True,
)
REFUSED = Why(
    "AgentRefused",
    "The agent refuses the host: {message}",
    "Fix the host, or skip the node",
    stalls=True,
    category=Category.NODE_DEGRADED,
)
NOT_READY = Why("NotReady", "The node is not Ready", "Repair, delete or skip the node", stalls=True)
UNHEALTHY = Why(
    "Unhealthy", "The node is unhealthy ({symptom})", "Haulout goes on when it recovers or is repaired"
)
GATE_UNMET = Why(
    "ReadinessGateUnmet",
    "The node would fail its verification even without a reboot, because {problem}",
    "Fix the node, correct spec.disruption.readinessGates, or skip the node",
    stalls=True,
)
OTHER_BOOT = Why(
    "AwaitingAgent", "The agent has not reported in this boot", "Haulout goes on when the agent reports"
)
INHIBITED = Why(
    "RebootInhibited",
    "A systemd inhibitor blocks the reboot, held by {holder}",
    "Haulout goes on when that program ends its inhibitor",
)
STARTING = Why(
    "Starting",
    "The node has only just joined the cluster",
    "Haulout waits until {until} for it to become Ready",
)


MAINTENANCE = Why(
    "InMaintenance",
    "Maintenance has been requested for {node}",
    "Haulout leaves that node alone until `haulout maintenance end {node}` has returned it",
)


MAY_REBOOT = Why(
    "MayStillReboot",
    "The host may still reboot for an earlier update",
    "It is handed over once its agent has reported, or the host can no longer revert",
)


def may_still_reboot(gate: GateInput, host: Host, need: Need) -> Iterator[Reason]:
    """A host that hangs never takes back its claim, so that alone does not keep it from a person."""
    until = host.stored.may_revert_until
    if (until and not gate.run.reached(until)) or (host.member.may_reboot and host.member.ready):
        yield MAY_REBOOT()


def maintenance_has_it(gate: GateInput, host: Host, need: Need) -> Iterator[Reason]:
    """A repair or a rollback passes a request that still waits for its slot."""
    run, traits = gate.run, gate.run.traits[need.cause]
    goes_after = traits.planned and not traits.goes_back and host.name in run.maintenance.active
    if goes_after or has_maintenance_slot(host.stored) or run.maintenance.is_borrowed(host.member):
        yield MAINTENANCE(node=host.name)


def failed_before(gate: GateInput, host: Host, need: Need) -> Iterator[Reason]:
    failure = host.spec.last_failure
    if need.goal and failure and failure.content == need.goal.content:
        yield failure_reason(gate.pool, failure)


def agent_refuses(gate: GateInput, host: Host, need: Need) -> Iterator[Reason]:
    agent = host.member.agent
    if agent and agent.error and agent.error.reason is ErrorReason.REFUSED:
        yield REFUSED(message=agent.error.message)


def being_removed(gate: GateInput, host: Host, need: Need) -> Iterator[Reason]:
    if host.member.removing:
        yield REMOVING()


def not_healthy(gate: GateInput, host: Host, need: Need) -> Iterator[Reason]:
    member = host.member
    if (until := member.starting_until) and until > gate.run.now:
        yield STARTING(until)
    elif need.out_of_service:
        return  # The best fix for a host that an update broke is the next one, if its agent answers.
    elif host.symptom:
        yield UNHEALTHY(symptom=host.symptom)
    elif not member.ready:
        yield NOT_READY()
    elif not member.same_boot:
        yield OTHER_BOOT()
    # The release that the host is to leave may be what keeps its gate from being met.
    elif gate.waits_for_others(need) and (unmet := member.failing(gate.pool.spec.disruption.readiness_gates)):
        yield GATE_UNMET(problem=next(iter(unmet.values())))


def workloads_recovering(gate: GateInput, host: Host, need: Need) -> Iterator[Reason]:
    """It holds only a new drain, and never a way back. With no pool, no `retry` could end the wait."""
    if gate.pool.name == names.NO_POOL:
        return
    if gate.waits_for_others(need) and not (host.spec.attempt or need.out_of_service):
        yield from gate.unrecovered_workloads


def inhibited(gate: GateInput, host: Host, need: Need) -> Iterator[Reason]:
    if host.member.inhibitor:
        yield INHIBITED(holder=host.member.inhibitor)


def backing_off(gate: GateInput, host: Host, need: Need) -> Iterator[Reason]:
    return backoff_gate(gate.run, gate.pool, host, need)


def managed_elsewhere(gate: GateInput, host: Host, need: Need) -> Iterator[Reason]:
    if names.BOOTC_OPERATOR_LABEL in host.member.node.metadata.labels:
        yield RIVAL()


def cordoned_by_another(gate: GateInput, host: Host, need: Need) -> Iterator[Reason]:
    member = host.member
    if (
        member.cordoned_by_another
        and not member.removing
        and gate.pool.spec.disruption.cordoned_nodes == "Wait"
    ):
        yield CORDONED()


def fenced_by_another(gate: GateInput, host: Host, need: Need) -> Iterator[Reason]:
    if host.member.fenced and not host.spec.remediations:
        yield FENCED()


def remediation_left_over(gate: GateInput, host: Host, need: Need) -> Iterator[Reason]:
    if has_leftovers(host.spec) and not host.spec.attempt:
        yield leftover_reason(gate.run, host.stored)


def lease_held(gate: GateInput, host: Host, need: Need) -> Iterator[Reason]:
    """A drain that has begun is not abandoned because the Leases cannot be read for a moment."""
    if held := (held_by_another if host.member.marks.slot else lease_gate)(gate.run, host.name):
        yield held


def upgrade_running(gate: GateInput, host: Host, need: Need) -> Iterator[Reason]:
    if not gate.waits_for_others(need):
        return
    for upgrade in upgrades_over(gate.run, host.member):
        patience = (gate.pool.spec.health or Health()).upgrade_hold_seconds
        since = gate.upgrading_since.get(upgrade.source, gate.run.now)
        why = UPGRADE_STUCK if gate.run.reached(since, patience) else UPGRADE
        detail = upgrade.detail or "no reason given"
        yield why(source=upgrade.source, detail=detail, since=since, pool=gate.pool.name)
