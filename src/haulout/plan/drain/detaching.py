"""Takes a pod from its ReplicaSet, which then makes another, and gives it back."""

import msgspec

from haulout.api import names
from haulout.api.detachment import Detachment
from haulout.api.external.workloads import Pod
from haulout.api.patch import Json
from haulout.plan.core.actions import Event, Patch
from haulout.plan.core.snapshot import Input, Snapshot


def marked_pods(snapshot: Snapshot) -> Input[Pod]:
    """Every pod in the cluster that has been detached."""
    return snapshot.read(Pod, labels=names.DETACHED_LABEL)


def detach(pod: Pod, record: Detachment) -> Patch:
    """The ReplicaSet selects on the hash, so it lets go of a pod that has none."""
    labels = {names.POD_HASH_LABEL: None, names.DETACHED_LABEL: pod.metadata.labels[names.POD_HASH_LABEL]}
    annotations = {names.DETACHMENT_ANNOTATION: msgspec.json.encode(record).decode()}
    message = f"The pod keeps running on {pod.spec.node_name} until its replacement is available"
    return Patch(
        pod,
        {"metadata": {"labels": labels, "annotations": annotations}},
        events=(Event(pod, "Detached", message),),
    )


def reattach(pod: Pod) -> Patch | None:
    """The ReplicaSet then has a pod too many, and deletes one, an unready one first."""
    meta = pod.metadata
    if names.DETACHED_LABEL not in meta.labels or pod.deleting:
        return None
    pod_hash = meta.labels.get(names.POD_HASH_LABEL, meta.labels[names.DETACHED_LABEL])
    metadata: Json = {
        "labels": {names.POD_HASH_LABEL: pod_hash, names.DETACHED_LABEL: None},
        "annotations": {names.DETACHMENT_ANNOTATION: None},
    }
    # With its owner back, the garbage collector deletes the pod if the ReplicaSet has gone meanwhile.
    if (owner := pod.controller) and owner not in meta.owner_references:
        metadata["ownerReferences"] = msgspec.to_builtins([*meta.owner_references, owner])
    event = Event(pod, "Reattached", "The pod is back with its ReplicaSet, because it is not leaving now")
    return Patch(pod, {"metadata": metadata}, events=(event,))
