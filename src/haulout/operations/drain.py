"""The decisions of `haulout drain`, whose user may have no more rights than `kubectl drain` needs."""

from dataclasses import replace
from datetime import datetime
from enum import Enum, auto
from typing import NamedTuple

from haulout.api.external.core import Node
from haulout.api.external.workloads import (
    DaemonSet,
    Deployment,
    PersistentVolume,
    PersistentVolumeClaim,
    PodDisruptionBudget,
    ReplicaSet,
    Service,
    VolumeAttachment,
)
from haulout.api.meta import Object
from haulout.api.policy import DrainRule
from haulout.plan.core.snapshot import Snapshot
from haulout.plan.drain import Drain, DrainOrder, plan_drain

OPTIONAL_KINDS: dict[type[Object], str] = {
    PodDisruptionBudget: "a refused eviction is retried on a timer",
    DaemonSet: "every DaemonSet's pod stays, even if its DaemonSet is gone",
    VolumeAttachment: "only the volumes in the node's status are waited for",
    PersistentVolume: "volumes are not waited for",
    ReplicaSet: "no pod can be surged",
    Deployment: "no pod can be surged",
    Service: "no pod can be surged",
    PersistentVolumeClaim: "no pod with a claim can be surged",
}
"""What the drain does instead, for each kind that it can do without."""


class NodeChange(Enum):
    DELETED = auto()
    UNCORDONED = auto()


class Impossible(NamedTuple):
    why: str


def without_forbidden(order: DrainOrder, snapshot: Snapshot) -> DrainOrder:
    forbidden = {query.kind for query, found in snapshot.inputs.items() if found.forbidden}
    return replace(order, without=order.without | (forbidden & OPTIONAL_KINDS.keys()))


def missing_right(snapshot: Snapshot) -> str:
    """The server's refusal of a kind that the drain cannot do without, if there is one."""
    for query, found in snapshot.inputs.items():
        if found.forbidden and query.kind not in OPTIONAL_KINDS:
            return found.error + ("; pass the rules with --rules FILE" if query.kind is DrainRule else "")
    return ""


def next_step(
    snapshot: Snapshot, chosen: Node, order: DrainOrder, now: datetime
) -> Drain | NodeChange | Impossible:
    nodes = snapshot.read(Node, fields=f"metadata.name={chosen.name}")
    node = nodes.get(chosen.name)
    if refusal := missing_right(snapshot):
        return Impossible(refusal)
    if nodes.malformed:
        return Impossible(f"it cannot be read: {nodes.malformed[chosen.name]}")
    if nodes.known and (node is None or node.metadata.uid != chosen.metadata.uid):
        return NodeChange.DELETED
    if node is not None and not node.spec.unschedulable:
        return NodeChange.UNCORDONED
    return plan_drain(snapshot, node or chosen, order, now)
