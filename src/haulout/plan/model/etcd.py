"""The health of etcd's members, by their static and guard pods."""

from haulout.api import names
from haulout.api.external.workloads import Pod
from haulout.plan.core.snapshot import Input
from haulout.plan.model.cluster import Pass
from haulout.plan.model.node_pods import pods_on
from haulout.plan.model.pool import Pool


def control_plane_pods(run: Pass) -> dict[str, Input[Pod]]:
    """By node. Nothing is read unless Haulout could take one control-plane node of several."""
    nodes = [member for member in run.nodes.values() if member.control_plane]
    if len(nodes) < 2 or not any(member.selected_by or member.host for member in nodes):
        return {}
    return {member.name: pods_on(run, member) for member in nodes}


def missing_members(run: Pass, pool: Pool) -> frozenset[str]:
    """The control-plane nodes whose Nodes have gone, while the control plane is smaller than it was.

    An even number is what a replacement passes through, so the size to return to is the odd one below it.
    """
    known = pool.state.control_plane
    gone = frozenset(name for name in known if name not in run.nodes)
    size = len(known) - (len(known) % 2 == 0)
    return gone if gone and sum(each.control_plane for each in run.nodes.values()) < size else frozenset()


def unhealthy_members(run: Pass, pods: dict[str, Input[Pod]]) -> dict[str, list[Pod]]:
    """Their unready pods, by node. The list is empty for a member whose pod is missing."""
    found = {name: [pod for pod in each if _is_etcd(pod)] for name, each in pods.items()}
    labelled = {name for name in found if names.ETCD_LABEL in run.nodes[name].node.metadata.labels}
    # An etcd that runs outside the cluster, or not in pods, shows only through its nodes.
    expected = (labelled or found.keys()) if any(found.values()) else ()
    return {
        name: [pod for pod in own if not pod.serving]
        for name, own in found.items()
        if not all(pod.serving for pod in own) or (name in expected and not own)
    }


def _is_etcd(pod: Pod) -> bool:
    """An application's own etcd is neither static nor in one of the system's namespaces."""
    if pod.finished or not (pod.is_static or pod.metadata.namespace in ("kube-system", "openshift-etcd")):
        return False
    labels = pod.metadata.labels
    return (
        "etcd" in (labels.get("component"), labels.get("app"))
        or labels.get("k8s-app", "").startswith("etcd-manager")
        or pod.name == f"etcd-{pod.spec.node_name}"
        or pod.is_guard
        or pod.name.startswith(("etcd-guard-", "etcd-quorum-guard-"))
    )
