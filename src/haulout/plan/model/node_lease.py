"""The medik8s node Lease. Haulout obeys another's, and its own keeps other tools off a host in a slot."""

from datetime import timedelta

from haulout.api.external.core import Lease, LeaseSpec, Namespace, Node, micro_time
from haulout.api.external.medik8s import NodeHealthCheck
from haulout.api.meta import ObjectMeta, OwnerReference
from haulout.api.patch import merge_patch
from haulout.plan.core.actions import Create, Delete, ObjectKey, Patch, key_of
from haulout.plan.core.reasons import Reason, Why
from haulout.plan.core.snapshot import Input, Snapshot
from haulout.plan.model.cluster import Pass

HOLDER = "haulout"
_RENEW_SECONDS = 60
_BACKDATED_SECONDS = 600
"""The medik8s operators take over a Lease that, by their clock, was renewed in the future."""
_LONGEST_SECONDS = 2**30  # A Lease's duration has 32 bits.

TAKEN = Why(
    "LeaseHeld",
    "{holder} holds the node's Lease in {namespace}",
    "Haulout goes on when that Lease is given up or expires",
)
UNKNOWN = Why(
    "LeaseUnknown", "The node's Lease in {namespace} cannot be read: {problem}", "Restore access to it"
)
ACQUIRING = Why("AcquiringLease", "Haulout is taking the node's Lease in {namespace}")


def node_leases(snapshot: Snapshot) -> Input[Lease]:
    return snapshot.read(Lease, snapshot.settings.node_lease_namespace)


def lease_namespace(snapshot: Snapshot) -> Input[Namespace]:
    return snapshot.read(Namespace, fields=f"metadata.name={snapshot.settings.node_lease_namespace}")


def _are_in_use(run: Pass) -> bool:
    """Whether some medik8s operator would heed a Lease of ours."""
    return run.snapshot.read(NodeHealthCheck).installed or bool(lease_namespace(run.snapshot).items)


def _namespace(run: Pass) -> str:
    return run.snapshot.settings.node_lease_namespace


def _name(node: str) -> str:
    return f"node-{node}".lower()


def _key(run: Pass, node: str) -> str:
    return f"{_namespace(run)}/{_name(node)}"


def is_ours(lease: Lease | None) -> bool:
    return lease is not None and lease.spec.holder_identity == HOLDER


def lease_gate(run: Pass, node: str) -> Reason | None:
    if problem := run.leases.error or run.leases.malformed.get(_key(run, node)):
        return UNKNOWN(namespace=_namespace(run), problem=problem)
    return held_by_another(run, node)


def held_by_another(run: Pass, node: str) -> Reason | None:
    """By what was last known."""
    lease = run.leases.get(_key(run, node))
    if lease and lease.spec.expires_at and not is_ours(lease) and lease.spec.is_held(run.time_of_day):
        run.reached_by_day(lease.spec.expires_at, 1)
        return TAKEN(holder=lease.spec.holder_identity, namespace=_namespace(run))
    return None


def holds_lease(run: Pass, node: str) -> bool:
    return is_ours(run.leases.get(_key(run, node)))


def lease_refusal(run: Pass, node: str) -> Reason | None:
    """Why the node's Lease cannot be taken, once that has lasted."""
    keys = ObjectKey(Lease.KIND, _key(run, node)), ObjectKey(Namespace.KIND, _namespace(run))
    return next(filter(None, map(run.lasting_refusal, keys)), None)


def keep_lease(run: Pass, node: Node, seconds: int) -> Reason | None:
    """Takes or renews it for at least `seconds`, enough for a reboot to outlast a dead controller."""
    if not _are_in_use(run):
        return None
    if held := lease_gate(run, node.name):
        return held
    lease, seconds = run.leases.get(_key(run, node.name)), min(seconds, _LONGEST_SECONDS)
    dated = micro_time(run.time_of_day - timedelta(seconds=_BACKDATED_SECONDS))
    duration = _BACKDATED_SECONDS + seconds + 2 * _RENEW_SECONDS
    if lease is None:
        return _create(run, node, LeaseSpec(HOLDER, duration, dated, dated, 0))
    if not is_ours(lease):
        spec = LeaseSpec(HOLDER, duration, dated, dated, (lease.spec.lease_transitions or 0) + 1)
        run.write(Patch(lease, {"spec": merge_patch(lease.spec, spec)}))
        return run.refusal(key_of(lease)) or ACQUIRING(namespace=_namespace(run))
    if _needs_renewal(run, lease.spec, seconds):
        run.write(Patch(lease, {"spec": {"renewTime": dated, "leaseDurationSeconds": duration}}))
    return None


def _needs_renewal(run: Pass, lease: LeaseSpec, seconds: int) -> bool:
    if not (lease.renewed_at and lease.expires_at) or lease.renewed_at > run.time_of_day:
        return True
    return run.reached_by_day(lease.expires_at, -seconds - _RENEW_SECONDS)


def _create(run: Pass, node: Node, spec: LeaseSpec) -> Reason:
    namespace = _namespace(run)
    namespaces = lease_namespace(run.snapshot)
    owner = OwnerReference("v1", "Node", node.name, node.metadata.uid)
    create = Create(
        Lease(metadata=ObjectMeta(_name(node.name), namespace, owner_references=(owner,)), spec=spec)
    )
    if namespaces.known and namespaces.get(namespace) is None:
        create = Create(Namespace(metadata=ObjectMeta(namespace)))
    run.write(create)
    return run.refusal(key_of(create.object)) or ACQUIRING(namespace=namespace)


def release_leases(run: Pass) -> None:
    ours = [lease for lease in run.leases if is_ours(lease)]
    if ours:
        busy = {_name(name) for name, member in run.nodes.items() if member.stored_attempt}
        for lease in ours:
            if lease.name not in busy:
                run.write(Delete(lease))
