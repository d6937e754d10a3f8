"""A node's DaemonSet and static pods. Those that were ready before its drain must be ready again."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from haulout.api import names
from haulout.api.external.workloads import DaemonSet, Pod
from haulout.api.host import RECORDED_PODS, Goal, NodePod, NodePods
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


def pods_on(run: Pass, host: Host) -> Input[Pod]:
    return run.snapshot.read(Pod, fields=on_node(host.member.node))


def _entry_for(pod: Pod) -> NodePod | None:
    owner, meta = pod.controller, pod.metadata
    if owner and (owner.api_version, owner.kind) == (DaemonSet.API_VERSION, DaemonSet.KIND):
        return NodePod("DaemonSet", f"{meta.namespace}/{owner.name}", meta.labels.get(_REVISION_LABEL, ""))
    return NodePod("StaticPod", pod.key) if names.MIRROR_ANNOTATION in meta.annotations else None


def _by_title(pods: Iterable[Pod]) -> dict[str, Pod]:
    """A DaemonSet can have two pods on a node while it replaces one. The one that serves stands for it."""
    ordered = sorted(pods, key=lambda pod: (pod.serving, not pod.deleting, pod.key))
    return {entry.title: pod for pod in ordered if (entry := _entry_for(pod))}


def _incarnation(pod: Pod) -> str:
    """Every container starts anew in a new boot, so a status with the same value is from the old one."""
    return fingerprint(pod.metadata.uid, pod.ready_since, pod.status.container_statuses)


def record_node_pods(run: Pass, pool: Pool, host: Host) -> None:
    """Adds those that are ready now. A host that is still broken keeps those of its earlier attempt."""
    before = host.spec.node_pods or NodePods()
    entries = {entry.title: entry for entry in before.pods}
    for pod in pods_on(run, host):
        if (entry := _entry_for(pod)) and pod.serving and not pool.ignores(pod.metadata.labels):
            entries.setdefault(entry.title, entry)
    if len(entries) > len(before.pods):
        host.update(node_pods=replace(before, pods=tuple(entries.values())[:RECORDED_PODS]))


def record_last_status(run: Pass, host: Host) -> None:
    """Just before a reboot, so that what the pods say now is not taken for news afterwards."""
    if host.spec.node_pods and host.member.agent:
        present = _by_title(pods_on(run, host))
        pods = tuple(
            replace(entry, incarnation=_incarnation(present[entry.title]) if entry.title in present else "")
            for entry in host.spec.node_pods.pods
        )
        host.update(node_pods=NodePods(pods, host.member.agent.boot))


def have_all_restarted(run: Pass, host: Host) -> bool:
    present, recorded = _by_title(pods_on(run, host)), host.spec.node_pods or NodePods()
    running = {_incarnation(pod) for pod in present.values()}
    return not any(entry.incarnation in running for entry in recorded.pods)


def check_node_pods(run: Pass, pool: Pool, host: Host) -> PodHealth:
    recorded, agent = host.spec.node_pods, host.member.agent
    if recorded is None:
        return PodHealth({})
    pods, daemon_sets = pods_on(run, host), run.snapshot.read(DaemonSet)
    if not (pods.known and daemon_sets.known):
        return PodHealth({}, known=False)
    present, rebooted = _by_title(pods), agent is None or agent.boot != recorded.boot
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


def broken_elsewhere(run: Pass, host: Host, titles: Iterable[str], suspect: Goal | None) -> set[str] | None:
    """Those of the DaemonSets whose trouble is not the fault of `suspect`. None while that is unknown."""
    present, wanted = _by_title(pods_on(run, host)), set(titles)
    verdicts = {
        entry.title: _is_broken_elsewhere(run, host, entry, present.get(entry.title), suspect)
        for entry in (host.spec.node_pods or NodePods()).pods
        if entry.kind == "DaemonSet" and entry.title in wanted
    }
    return None if None in verdicts.values() else {title for title, broken in verdicts.items() if broken}


def _is_broken_elsewhere(
    run: Pass, host: Host, entry: NodePod, own: Pod | None, suspect: Goal | None
) -> bool | None:
    owner = run.snapshot.read(DaemonSet).get(entry.key)
    if owner is None:
        return False
    labels = ",".join(f"{key}={value}" for key, value in sorted(owner.spec.selector.match_labels.items()))
    pods = run.snapshot.read(Pod, owner.metadata.namespace, labels=labels)
    if not pods.known:
        return None
    revision = own.metadata.labels.get(_REVISION_LABEL, "") if own else entry.revision
    peers = [
        (member, pod)
        for pod in pods
        if _entry_for(pod) == NodePod(entry.kind, entry.key, revision) and pod.spec.node_name != host.name
        if (member := run.nodes.get(pod.spec.node_name)) and _is_in_service(member)
        if not (suspect and member.runs(suspect))
    ]
    # Hosts on the same release with other files are a comparison only if no host is on another release.
    others = [
        pod
        for member, pod in peers
        if not (suspect and member.agent and suspect.release.matches(member.agent.booted))
    ] or [pod for _, pod in peers]
    if not others:
        return revision != entry.revision  # The DaemonSet's own rollout has begun with this node.
    return 2 * sum(not pod.serving for pod in others) > len(others)


def _is_in_service(member: Member) -> bool:
    spec = member.host.spec if member.host else None
    return member.ready and not (spec and (spec.attempt or spec.hold))


def forget_node_pods(host: Host, titles: set[str]) -> None:
    if (recorded := host.spec.node_pods) and titles:
        kept = tuple(entry for entry in recorded.pods if entry.title not in titles)
        host.update(node_pods=replace(recorded, pods=kept))
