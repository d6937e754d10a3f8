"""What the ReplicaSet controller does with the pods of an App that is a Deployment, besides making them."""

from haulout.api import names
from tests.support.memory_api import is_ready

HASH = "5d8f7"


def reference(kind, name):
    uid = name if kind == "ReplicaSet" else f"{kind}-{name}"
    return {"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": uid, "controller": True}


def manifest(app, namespace):
    metadata = {"name": app.name, "namespace": namespace, "uid": reference("Deployment", app.name)["uid"]}
    spec = {"replicas": app.replicas, "selector": {"matchLabels": {"app": app.name}}, **app.deployment}
    return {"kind": "Deployment", "metadata": metadata, "spec": spec}


def is_selected(pod):
    return pod.meta["labels"].get(names.POD_HASH_LABEL) == HASH


def is_active(pod):
    return "deletionTimestamp" not in pod.meta


def claim(api, app, pods):
    """It lets go of a pod that its selector no longer matches, and adopts a stray one that it does."""
    for pod in filter(is_active, pods):
        if is_selected(pod) != bool(pod.meta.get("ownerReferences")):
            owners = [reference("ReplicaSet", app.name)] if is_selected(pod) else None
            api.merge("Pod", pod.key, {"metadata": {"ownerReferences": owners}})


def surplus(app, pods):
    """The unscheduled go first, then the pending, the unready and the newest."""

    def worth(pod):
        age = -int(pod.meta["name"].rpartition("-")[2])
        return "nodeName" in pod.raw["spec"], pod.raw["status"]["phase"] != "Pending", is_ready(pod.raw), age

    members = sorted((pod for pod in pods if is_selected(pod) and is_active(pod)), key=worth, reverse=True)
    return members[app.replicas :]
