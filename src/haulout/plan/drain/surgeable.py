"""Whether a pod's replacement can start while the pod still runs, and if not, why."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from haulout.api import names
from haulout.api.external.workloads import (
    Deployment,
    PersistentVolume,
    PersistentVolumeClaim,
    Pod,
    PodDisruptionBudget,
    ReplicaSet,
    Service,
)
from haulout.api.meta import Object, OwnerReference
from haulout.plan.core.reasons import Category, Why
from haulout.plan.core.snapshot import Input, Snapshot, T
from haulout.plan.drain.budgets import allows_surge, index_budgets
from haulout.plan.drain.findings import Findings, Rank
from haulout.plan.drain.indexes import once_per_input
from haulout.plan.drain.order import DrainOrder
from haulout.plan.drain.returns import tolerates_cordon

REFUSED = Why(
    "SurgeRefused",
    "{pods}: The pod cannot be surged, because {because}",
    f"Change that, or label the pod {names.DRAIN_LABEL}=drain to have it evicted before it is replaced",
    stalls=True,
    category=Category.NODE_DEGRADED,
)
NOT_SURGED = Why("NotSurged", "{pods}: The pod is evicted before it is replaced, because {because}")
POSTPONED = Why(
    "SurgePostponed",
    "{pods}: The pod is not surged while Deployment {deployment} is {state}",
    "Let its rollout finish",
)
OWNER_MISSING = Why(
    "SurgePostponed",
    "{pods}: The pod is not surged, because its {kind} is gone or cannot be read",
    "If this lasts, delete the pod",
)
MAY_NOT_LIST = Why(
    "SurgeForbidden", "To surge pods you must be allowed to list {plural}", "Ask for that permission"
)


class Surgeable(NamedTuple):
    deployment: Deployment
    replica_set: ReplicaSet

    @property
    def unsettled(self) -> str:
        """Why to wait, if at all. A rollout may move the pod anyway, or remove its replacement."""
        spec, status = self.deployment.spec, self.deployment.status
        if spec.paused:
            return "paused"
        rolling = (
            status.observed_generation < self.deployment.metadata.generation
            or status.updated_replicas < status.replicas
            or self.replica_set.spec.replicas != spec.replicas
        )
        return "rolling out" if rolling else ""


class _Unknown(Exception):
    pass


def judge_surge(
    snapshot: Snapshot, pod: Pod, order: DrainOrder, findings: Findings
) -> Surgeable | str | None:
    """A string says why not. None, with a finding, when that cannot be known."""
    try:
        return _Inquiry(snapshot, pod, order, findings).answer()
    except _Unknown:
        return None


def surge_would_help(
    snapshot: Snapshot, pod: Pod, budgets: list[PodDisruptionBudget], order: DrainOrder
) -> bool:
    """For a pod that its PDB never lets go. False while that is unknown, so advice never holds a drain."""
    return allows_surge(budgets) and isinstance(judge_surge(snapshot, pod, order, Findings()), Surgeable)


def owner_in(found: Input[T], namespace: str, owner: OwnerReference | None) -> T | None:
    candidate = found.get(f"{namespace}/{owner.name}") if owner else None
    return candidate if owner and candidate and candidate.metadata.uid == owner.uid else None


class _Inquiry(NamedTuple):
    snapshot: Snapshot
    pod: Pod
    order: DrainOrder
    findings: Findings

    def answer(self) -> Surgeable | str:
        pod = self.pod
        if other := _other_than(ReplicaSet, pod.controller):
            return f"it belongs to {other}, and only a Deployment's pods can stand in for each other"
        if names.POD_HASH_LABEL not in pod.metadata.labels:
            return "its ReplicaSet was not made by a Deployment"
        # These are asked for together, so that they load together.
        for kind in (ReplicaSet, Deployment, Service):
            self.snapshot.read(kind)
        replica_set = self._owner(ReplicaSet, pod.controller)
        if other := _other_than(Deployment, replica_set.controller):
            return f"its ReplicaSet belongs to {other}, and not to a Deployment"
        deployment = self._owner(Deployment, replica_set.controller)
        return next(self._obstacles(deployment), None) or Surgeable(deployment, replica_set)

    def _obstacles(self, deployment: Deployment) -> Iterator[str]:
        spec = deployment.spec
        if spec.strategy.type == "Recreate":
            yield f"Deployment {deployment.key} has the strategy Recreate, which forbids a second copy"
        if spec.replicas and not deployment.max_surge:
            yield f"Deployment {deployment.key} has maxSurge 0, which forbids a second copy"
        if spec.template.spec.node_name:
            yield f"Deployment {deployment.key} sets nodeName, so the replacement would start on this node"
        if tolerates_cordon(self.pod):
            yield "it tolerates the cordon, so the replacement could start on this node"
        yield from self._volumes()
        for selecting in self._selecting_on_hash():
            yield f"{selecting} selects on {names.POD_HASH_LABEL}, and would lose the pod at once"

    def _volumes(self) -> Iterator[str]:
        """An ephemeral volume is no obstacle, because the replacement gets one of its own."""
        for source in filter(None, (volume.persistent_volume_claim for volume in self.pod.spec.volumes)):
            key = f"{self.pod.metadata.namespace}/{source.claim_name}"
            if (claim := self._read(PersistentVolumeClaim).get(key)) is None:
                yield f"its claim {key} is gone or cannot be read"
                continue
            modes = claim.spec.access_modes
            if "ReadWriteMany" not in modes and (single := [mode for mode in modes if "Once" in mode]):
                yield f"its claim {key} is {single[0]}, so the replacement would wait for the volume"
            if PersistentVolume not in self.order.without:
                volume = self._read(PersistentVolume).get(claim.spec.volume_name)
                if volume and (volume.spec.local or volume.spec.host_path):
                    yield f"the volume of its claim {key} is local to the node"

    def _selecting_on_hash(self) -> Iterator[str]:
        meta = self.pod.metadata
        for service in _services_on_hash(self._read(Service)).get(meta.namespace, ()):
            if service.spec.selector.items() <= meta.labels.items():
                yield f"Service {service.key}"
        if PodDisruptionBudget not in self.order.without:
            without_hash = {key: value for key, value in meta.labels.items() if key != names.POD_HASH_LABEL}
            for budget in index_budgets(self._read(PodDisruptionBudget)).covering(self.pod):
                if budget.spec.selector and not budget.spec.selector.matches(without_hash):
                    yield f"PDB {budget.key}"

    def _owner(self, kind: type[T], reference: OwnerReference | None) -> T:
        """A missing one is no refusal: a watch may be behind, or the garbage collector about to act."""
        if (owner := owner_in(self._read(kind), self.pod.metadata.namespace, reference)) is None:
            self.findings.add(Rank.REFUSED, OWNER_MISSING(kind=kind.KIND), self.pod.key)
            raise _Unknown
        return owner

    def _read(self, kind: type[T]) -> Input[T]:
        if (found := read_for_surge(self.snapshot, kind, self.order, self.findings)) is None:
            raise _Unknown
        return found


def read_for_surge(
    snapshot: Snapshot, kind: type[T], order: DrainOrder, findings: Findings
) -> Input[T] | None:
    """None, with a finding, unless it is known."""
    if kind in order.without:
        findings.add(Rank.NEEDS_PERSON, MAY_NOT_LIST(plural=kind.PLURAL))
        return None
    found = snapshot.read(kind)
    return found if findings.require(kind, found) else None


def _other_than(kind: type[Object], owner: OwnerReference | None) -> str:
    if owner is None:
        return "no controller"
    return (
        ""
        if (owner.api_version, owner.kind) == (kind.API_VERSION, kind.KIND)
        else f"{owner.kind} {owner.name}"
    )


@once_per_input
def _services_on_hash(services: Input[Service]) -> dict[str, list[Service]]:
    by_namespace = defaultdict(list)
    for service in services:
        if names.POD_HASH_LABEL in service.spec.selector:
            by_namespace[service.metadata.namespace].append(service)
    return by_namespace
