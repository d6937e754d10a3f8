"""What the relay writes: upgrade signals down into the tenant, and readiness up onto the HostedCluster."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, NamedTuple, TypeVar

from haulout.api import names
from haulout.api.external import openshift
from haulout.api.external.core import Lease, LeaseSpec, Node, micro_time
from haulout.api.external.medik8s import NodeHealthCheck
from haulout.api.external.openshift import HostedCluster, HostedControlPlane, NodePool
from haulout.api.meta import Object, ObjectMeta
from haulout.api.patch import Json, merge_patch
from haulout.api.policy import UpgradeSignal, UpgradeSignalSpec
from haulout.api.pool import HostPool
from haulout.api.selectors import Selector
from haulout.plan.core.actions import Create, Delete, Patch, Write
from haulout.plan.core.reasons import Reason, Why, bounded, describe
from haulout.plan.core.snapshot import Input, Snapshot
from haulout.relay import hypershift as hosted

T = TypeVar("T", bound=Object)

HEARTBEAT_SECONDS = 10
LEASE_SECONDS = 30
CONTROL_PLANE_SIGNAL = "relay-control-plane"

TENANT_UNREADABLE = Why("TenantUnreadable", "It cannot be read: {problem}")
NOT_REPORTED = Why(
    "NotReported", "It has not yet reported UpgradeReady", "Check that Haulout's controller runs"
)
POOL_NOT_READY = Why("PoolNotReady", "{reason}: {message}")
UNHEALTHY = Why("NodeUnhealthy", "It is unhealthy according to NodeHealthCheck {check}")
REMEDIATING = Why("NodeRemediating", "It is being remediated by NodeHealthCheck {check}")


class ClusterName(NamedTuple):
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class _Signal(NamedTuple):
    spec: UpgradeSignalSpec
    stage: str = ""
    """An annotation and not a field, because the tenant may have older CRDs than the relay expects."""


@dataclass
class RelayPlan:
    management: list[Write] = field(default_factory=list)
    tenant: list[Write] = field(default_factory=list)
    deadlines: list[datetime] = field(default_factory=list)
    """Times to come at which the answer may change by itself."""


def plan_relay(
    name: ClusterName, management: Snapshot, tenant: Snapshot, reached: datetime | None, now: datetime
) -> RelayPlan:
    """`reached` is when the management cluster last answered a request. The heartbeat vouches for no more."""
    plan = RelayPlan()
    clusters = management.read(HostedCluster, name.namespace, fields=f"metadata.name={name.name}")
    all_pools = management.read(NodePool, name.namespace)
    cluster = clusters.get(str(name))
    pools = [pool for pool in all_pools if pool.spec.cluster_name == name.name]
    pauses = [*map(hosted.paused_until, pools), hosted.paused_until(cluster) if cluster else None]
    plan.deadlines += [until for until in pauses if until and now < until]

    blind = _problem(HostedCluster, clusters) or _problem(NodePool, all_pools)
    wanted = _signals(name, cluster, pools, management, now)
    if blind or (wanted and not (clusters.loading or all_pools.loading)):
        plan.tenant += _send_down(wanted or {}, blind, tenant, reached, now)

    blockers = _blockers(tenant, now, plan.deadlines)
    if cluster and blockers is not None:
        plan.management += _send_up(cluster, pools, describe(blockers), tenant.read(HostPool))
    return plan


def _problem(kind: type[Object], objects: Input[Any]) -> str:
    problem = objects.error or min(objects.malformed.values(), default="")
    return problem and f"{kind.KIND} cannot be read: {problem}"


def _signals(
    name: ClusterName,
    cluster: HostedCluster | None,
    pools: list[NodePool],
    management: Snapshot,
    now: datetime,
) -> dict[str, _Signal] | None:
    """By name. None while inputs load."""
    namespace = openshift.control_plane_namespace(*name)
    planes = management.read(HostedControlPlane, namespace)
    deployments = _either(
        management, namespace, openshift.MachineDeployment, openshift.OlderMachineDeployment
    )
    sets = _either(management, namespace, openshift.MachineSet, openshift.OlderMachineSet)
    if planes.loading or deployments.loading or sets.loading:
        return None

    doubt = _problem(HostedControlPlane, planes)
    if cluster is None:
        doubt = f"HostedCluster {name} does not exist"
    elif cluster.status.has("ClusterVersionProgressing", "Unknown"):
        doubt = "the management cluster cannot read ClusterVersion, so its copy of the history may be stale"
    stages = hosted.control_plane_stages(cluster, planes, now) if cluster else []
    signal = _signal(f"HostedCluster {name}", stages, doubt)
    signals = {CONTROL_PLANE_SIGNAL: signal._replace(stage=stages[-1] if stages else "")}

    doubt = _problem(openshift.MachineDeployment, deployments) or _problem(openshift.MachineSet, sets)
    for pool in pools:
        stages = hosted.node_pool_stages(pool, deployments, sets, now)
        nodes = Selector({openshift.NODE_POOL_LABEL: pool.name})
        if not nodes.problem():  # Otherwise no node can bear the label.
            signals[f"relay-nodepool-{pool.name}"] = _signal(f"NodePool {pool.name}", stages, doubt, nodes)
    return signals


def _either(management: Snapshot, namespace: str, kind: type[T], older: type[T]) -> Input[T]:
    objects = management.read(kind, namespace)
    return objects if objects.installed else management.read(older, namespace)


def _signal(subject: str, stages: list[str], doubt: str, nodes: Selector | None = None) -> _Signal:
    spec = UpgradeSignalSpec(
        state="Active" if stages else "Unknown" if doubt else "Inactive",
        reason=bounded(f"{subject}: {'; '.join(stages)}" if stages else doubt),
        node_selector=nodes or Selector(),
        heartbeat_lease=openshift.RELAY_LEASE,
    )
    return _Signal(spec)


def _send_down(
    wanted: dict[str, _Signal],
    blind: str,
    tenant: Snapshot,
    reached: datetime | None,
    now: datetime,
) -> list[Write]:
    namespace = tenant.settings.namespace
    signals = tenant.read(UpgradeSignal)
    leases = tenant.read(Lease, namespace, fields=f"metadata.name={openshift.RELAY_LEASE}")
    if not (signals.known and leases.known):
        return []
    lease = leases.get(f"{namespace}/{openshift.RELAY_LEASE}")
    expires = lease.spec.expires_at if lease else None
    alive = expires is not None and now < expires
    if blind:
        # The rest of the Lease rides out a short outage. After it, say why.
        unknown = _signal("", [], f"in the management cluster, {blind}")
        return [] if alive else list(_write_signal(CONTROL_PLANE_SIGNAL, unknown, signals))

    ours = [signal for signal in signals if openshift.RELAYED_LABEL in signal.metadata.labels]
    writes = [write for name, each in wanted.items() for write in _write_signal(name, each, signals)]
    writes += [Delete(signal) for signal in ours if signal.name not in wanted and not signal.deleting]
    # The heartbeat says that the signals are current, so it waits for them. Only the first one goes ahead,
    # or installing the relay would read as a moment of Unknown.
    if writes and (ours or alive):
        return writes
    return list(_heartbeat(lease, namespace, reached)) or writes


def _write_signal(name: str, wanted: _Signal, signals: Input[UpgradeSignal]) -> Iterator[Write]:
    (spec, stage), labels = wanted, {openshift.RELAYED_LABEL: "true"}
    signal = signals.get(name)
    if signal is None:
        meta = ObjectMeta(name, labels=labels, annotations={names.STAGE_ANNOTATION: stage} if stage else {})
        yield Create(UpgradeSignal(metadata=meta, spec=spec))
    elif (
        signal.spec != spec
        or signal.metadata.annotations.get(names.STAGE_ANNOTATION, "") != stage
        or not labels.items() <= signal.metadata.labels.items()
    ):
        metadata = {"labels": labels, "annotations": {names.STAGE_ANNOTATION: stage or None}}
        yield Patch(signal, {"metadata": metadata, "spec": merge_patch(signal.spec, spec)})


def _heartbeat(lease: Lease | None, namespace: str, reached: datetime | None) -> Iterator[Write]:
    if reached is None:
        return
    spec = LeaseSpec(openshift.RELAY_LEASE, LEASE_SECONDS, renew_time=micro_time(reached))
    if lease is None:
        yield Create(Lease(metadata=ObjectMeta(openshift.RELAY_LEASE, namespace), spec=spec))
        return
    renewed = lease.spec.renewed_at
    # A slightly later time is a second relay's, as during a rolling restart. A much later one is wrong.
    if renewed is None or not reached <= renewed < reached + timedelta(seconds=2 * LEASE_SECONDS):
        yield Patch(lease, {"spec": merge_patch(lease.spec, spec)})


def _blockers(tenant: Snapshot, now: datetime, deadlines: list[datetime]) -> list[tuple[str, Reason]] | None:
    """What stands in the way of an upgrade, by subject. None while inputs load."""
    pools, checks = tenant.read(HostPool), tenant.read(NodeHealthCheck)
    nodes = tenant.read(Node) if checks.items else Input[Node]()
    inputs: dict[str, Input[Any]] = {"HostPools": pools, "NodeHealthChecks": checks, "Nodes": nodes}
    blockers = [
        (f"the tenant's {kind}", TENANT_UNREADABLE(problem=objects.error or min(objects.malformed.values())))
        for kind, objects in inputs.items()
        if objects.error or objects.malformed
    ]
    if not blockers and any(objects.loading for objects in inputs.values()):
        return None
    for pool in sorted(pools, key=lambda pool: pool.name):
        ready = pool.status.condition("UpgradeReady")
        if ready is None or 0 < ready.observed_generation < pool.metadata.generation:
            blockers.append((f"HostPool {pool.name}", NOT_REPORTED()))
        elif ready.status != "True":
            blockers.append(
                (f"HostPool {pool.name}", POOL_NOT_READY(reason=ready.reason, message=ready.message))
            )
    for check in sorted(checks, key=lambda check: check.name):
        blockers += _sick_nodes(check, nodes, now, deadlines)
    return blockers


def _sick_nodes(
    check: NodeHealthCheck, nodes: Input[Node], now: datetime, deadlines: list[datetime]
) -> Iterator[tuple[str, Reason]]:
    """Judges the nodes too, because a paused check stops reporting on them."""
    listed = check.status.unhealthy_nodes
    remediating = {node.name for node in listed if node.remediations}
    selected = {node.name: node for node in nodes if check.spec.selector.matches(node.metadata.labels)}
    # It goes on listing a node that has been deleted, or that it no longer selects.
    unhealthy = set() if check.spec.pause_requests else {node.name for node in listed} & selected.keys()
    try:
        patience = {(s.type, s.status): timedelta(seconds=s.seconds) for s in check.spec.unhealthy_conditions}
    except ValueError as error:
        yield f"NodeHealthCheck {check.name}", TENANT_UNREADABLE(problem=str(error))
        return
    for node in selected.values():
        for condition in node.status.conditions or ():
            wait = patience.get((condition.type, condition.status))
            if wait is None:
                continue
            since = condition.last_transition_time
            if since is None or since + wait <= now:
                unhealthy.add(node.name)
            else:
                deadlines.append(since + wait)
    yield from ((name, REMEDIATING(check=check.name)) for name in remediating)
    yield from ((name, UNHEALTHY(check=check.name)) for name in unhealthy - remediating)


def _send_up(
    cluster: HostedCluster, node_pools: list[NodePool], blockers: str, pools: Input[HostPool]
) -> Iterator[Patch]:
    labels: Json = {openshift.UPGRADE_READY_LABEL: "false" if blockers else "true"}
    annotations: Json = {openshift.BLOCKERS_ANNOTATION: blockers or None}
    # On the NodePools too, since an admission policy sees only the object that is being changed.
    for pool in node_pools:
        yield from _mark(pool, labels, annotations)
    if pools.known:
        pending = [p.name for p in pools if p.status.pending or names.PENDING_LABEL in p.metadata.labels]
        labels[names.PENDING_LABEL] = "true" if pending else None
        annotations[openshift.PENDING_POOLS_ANNOTATION] = ",".join(sorted(pending)) or None
    yield from _mark(cluster, labels, annotations)


def _mark(obj: Object, labels: Json, annotations: Json) -> Iterator[Patch]:
    pairs = ((obj.metadata.labels, labels), (obj.metadata.annotations, annotations))
    if any(present.get(key) != value for present, wanted in pairs for key, value in wanted.items()):
        yield Patch(obj, {"metadata": {"labels": dict(labels), "annotations": dict(annotations)}})
