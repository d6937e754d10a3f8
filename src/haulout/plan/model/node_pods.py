"""A node's DaemonSet and static pods. Those that were ready before its drain must be ready again."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from haulout.api.external.workloads import DaemonSet, Pod
from haulout.api.recorded_pods import RECORDED_PODS, NodePod, NodePods
from haulout.plan.core.objects import fingerprint
from haulout.plan.core.snapshot import Input
from haulout.plan.drain.verdicts import on_node
from haulout.plan.model.cluster import Pass
from haulout.plan.model.host import Host
from haulout.plan.model.member import Member
from haulout.plan.model.pool import Pool

_REVISION_LABEL = "controller-revision-hash"


class PodHealth(NamedTuple):
    failing: dict[str, str]
    """What is wrong, by `NodePod.title`."""
    known: bool = True
    last_change: str = ""
    """It changes whenever one of the pods stops being ready, even if no pass saw that."""


def pods_on(run: Pass, member: Member) -> Input[Pod]:
    return run.snapshot.read(Pod, fields=on_node(member.node))


def revision_of(pod: Pod) -> str:
    return pod.metadata.labels.get(_REVISION_LABEL, "")


def entry_for(pod: Pod) -> NodePod | None:
    owner, meta = pod.controller, pod.metadata
    if owner and (owner.api_version, owner.kind) == (DaemonSet.API_VERSION, DaemonSet.KIND):
        return NodePod("DaemonSet", f"{meta.namespace}/{owner.name}", revision_of(pod))
    return NodePod("StaticPod", pod.key) if pod.is_static else None


def by_title(pods: Iterable[Pod]) -> dict[str, Pod]:
    """A DaemonSet can have two pods on a node while it replaces one. The one that serves stands for it."""
    ordered = sorted(pods, key=lambda pod: (pod.serving, not pod.deleting, pod.key))
    return {entry.title: pod for pod in ordered if (entry := entry_for(pod))}


def _incarnation(pod: Pod) -> str:
    """Every container starts anew in a new boot, so a status with the same value is from the old one."""
    return fingerprint(pod.metadata.uid, pod.ready_since, pod.status.container_statuses)


def record_node_pods(run: Pass, pool: Pool, host: Host) -> None:
    """Adds those that are ready now. A host that is still broken keeps those of its earlier attempt."""
    before = host.spec.node_pods or NodePods()
    entries = {entry.title: entry for entry in before.pods}
    for pod in pods_on(run, host.member):
        if (entry := entry_for(pod)) and pod.serving and not pool.ignores(pod.metadata.labels):
            owner = run.snapshot.read(DaemonSet).get(entry.key)
            unready = owner.status.desired_number_scheduled - owner.status.number_ready if owner else 0
            entries.setdefault(entry.title, replace(entry, unready_before=max(unready, 0)))
    if len(entries) > len(before.pods):
        host.update(node_pods=replace(before, pods=tuple(entries.values())[:RECORDED_PODS]))


def record_last_status(run: Pass, host: Host) -> None:
    """Just before a reboot, so that what the pods say now is not taken for news afterwards."""
    if host.spec.node_pods and host.member.agent:
        present = by_title(pods_on(run, host.member))
        pods = tuple(
            replace(entry, incarnation=_incarnation(present[entry.title]) if entry.title in present else "")
            for entry in host.spec.node_pods.pods
        )
        host.update(node_pods=NodePods(pods, host.member.agent.boot))


def have_all_restarted(run: Pass, host: Host) -> bool:
    present, recorded = by_title(pods_on(run, host.member)), host.spec.node_pods or NodePods()
    running = {_incarnation(pod) for pod in present.values()}
    return not any(entry.incarnation in running for entry in recorded.pods)


def check_node_pods(run: Pass, pool: Pool, host: Host) -> PodHealth:
    recorded, agent = host.spec.node_pods, host.member.agent
    if recorded is None:
        return PodHealth({})
    pods, daemon_sets = pods_on(run, host.member), run.snapshot.read(DaemonSet)
    if not (pods.known and daemon_sets.known):
        return PodHealth({}, known=False)
    present, rebooted = by_title(pods), agent is None or agent.boot != recorded.boot
    failing, ready_since = {}, []
    for entry in recorded.pods:
        pod = present.get(entry.title)
        if pool.ignores(pod.metadata.labels if pod else {}) or _is_withdrawn(entry, pod, daemon_sets):
            continue
        if pod is None:
            failing[entry.title] = f"{entry.title} has no pod on it"
        elif not pod.serving:
            failing[entry.title] = f"the pod of {entry.title} is not ready"
        elif rebooted and _incarnation(pod) == entry.incarnation:
            failing[entry.title] = f"the pod of {entry.title} has no status from the new boot"
        else:
            ready_since.append(pod.ready_since)
    return PodHealth(failing, last_change=fingerprint(ready_since))


def _is_withdrawn(entry: NodePod, pod: Pod | None, daemon_sets: Input[DaemonSet]) -> bool:
    """Whether the DaemonSet is gone, or has a pod on every node that it wants and none on this one."""
    if entry.kind != "DaemonSet" or entry.key in daemon_sets.malformed:
        return False
    owner = daemon_sets.get(entry.key)
    if owner is None or owner.deleting:
        return True
    return pod is None and owner.status.current_number_scheduled >= owner.status.desired_number_scheduled


def serves_all(run: Pass, pool: Pool, member: Member) -> bool | None:
    """Whether every DaemonSet and static pod on the node is ready. None while that is unknown."""
    pods = pods_on(run, member)
    checked = (pod for pod in by_title(pods).values() if not pool.ignores(pod.metadata.labels))
    return all(pod.serving for pod in checked) if pods.known else None


def adopt_new_revisions(run: Pass, host: Host) -> bool:
    """Returns whether a DaemonSet's own rollout has replaced one of the pods."""
    if (recorded := host.spec.node_pods) is None:
        return False
    present = by_title(pods_on(run, host.member))
    pods = tuple(
        replace(entry, revision=revision_of(present[entry.title]))
        if entry.title in present and entry.revision
        else entry
        for entry in recorded.pods
    )
    host.update(node_pods=replace(recorded, pods=pods))
    return pods != recorded.pods


def forget_node_pods(host: Host, titles: set[str]) -> None:
    if (recorded := host.spec.node_pods) and titles:
        kept = tuple(entry for entry in recorded.pods if entry.title not in titles)
        host.update(node_pods=replace(recorded, pods=kept))
