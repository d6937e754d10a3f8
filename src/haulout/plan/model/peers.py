"""Compares a host with nodes that were not updated. Trouble that they share is not the release's fault."""

from collections.abc import Iterable

from haulout.api.external.workloads import DaemonSet, Pod
from haulout.api.recorded_pods import NodePod, NodePods
from haulout.api.release import Goal
from haulout.plan.core.objects import fingerprint
from haulout.plan.model.cluster import Pass
from haulout.plan.model.host import Host
from haulout.plan.model.member import Member
from haulout.plan.model.node_pods import by_title, entry_for, pods_on, revision_of
from haulout.plan.model.pool import Pool


def peer_groups(run: Pass, host: Host, suspect: Goal | None) -> list[list[Member]]:
    """The nodes to compare with, the most telling group first.

    Those of its own pool tell most. Those on the same release with other files tell least.
    """
    groups: dict[tuple[bool, bool], list[Member]] = {}
    for member in run.nodes.values():
        spec, agent = member.host.spec if member.host else None, member.agent
        if (
            member.name == host.name
            or (spec and (spec.attempt or spec.hold))
            or (suspect and member.runs(suspect))
        ):
            continue
        same_release = bool(suspect and agent and suspect.release.matches(agent.booted))
        groups.setdefault((same_release, spec is None or spec.pool != host.spec.pool), []).append(member)
    return [groups[key] for key in sorted(groups)]


def _is_majority(verdicts: list[bool]) -> bool:
    return 2 * sum(verdicts) > len(verdicts)


def shared_trouble(
    run: Pass, pool: Pool, host: Host, failing: Iterable[str], suspect: Goal | None
) -> set[str] | None:
    """Those of the failing checks that most of its peers fail too. None while that is unknown."""
    groups, wanted = peer_groups(run, host, suspect), set(failing)
    verdicts: dict[str, bool | None] = {
        "Ready": bool(groups) and _is_majority([not m.ready for m in groups[0]])
    }
    for gate in pool.spec.disruption.readiness_gates:
        reporting = ([m for m in group if m.node.condition(gate.condition_type)] for group in groups)
        peers = next(filter(None, reporting), [])
        verdicts[gate.condition_type] = _is_majority(
            [not m.node.has(gate.condition_type, gate.status) for m in peers]
        )
    present = by_title(pods_on(run, host.member))
    for entry in (host.spec.node_pods or NodePods()).pods:
        if entry.kind == "DaemonSet" and entry.title in wanted:
            # The node lifecycle controller marks every pod of a node that is not Ready.
            follows_node = verdicts["Ready"] and not host.member.ready
            verdicts[entry.title] = follows_node or _is_broken_on(
                run, groups, host, entry, present.get(entry.title)
            )
    found = {name: verdicts.get(name, False) for name in wanted}
    return None if None in found.values() else {name for name, shared in found.items() if shared}


def _is_broken_on(
    run: Pass, groups: list[list[Member]], host: Host, entry: NodePod, own: Pod | None
) -> bool | None:
    owner = run.snapshot.read(DaemonSet).get(entry.key)
    if owner is None:
        return False
    pods = run.snapshot.read(Pod, owner.metadata.namespace, labels=owner.spec.selector.label_query())
    if not pods.known:
        return None
    revision = revision_of(own) if own else entry.revision
    alike = {
        pod.spec.node_name: pod for pod in pods if entry_for(pod) == NodePod(entry.kind, entry.key, revision)
    }
    for group in groups:
        if broken := [not alike[m.name].serving for m in group if m.name in alike and m.ready]:
            # On another kind of node it may never have worked, so there it must have become worse.
            same_pool = group[0].host is not None and group[0].host.spec.pool == host.spec.pool
            return _is_majority(broken) and (same_pool or sum(broken) > entry.unready_before)
    return revision != entry.revision  # The DaemonSet's own rollout has begun with this node.


def choose_witness(run: Pass, host: Host, suspect: Goal | None) -> Member | None:
    """The peer whose own turn comes last."""
    return next((group[-1] for group in peer_groups(run, host, suspect)), None)


def last_change_on(run: Pass, pool: Pool, host: Host, witness: Member) -> str:
    """It changes whenever the witness fails one of the host's checks for a moment. Empty while unknown."""
    pods = pods_on(run, witness)
    present, recorded = by_title(pods), (host.spec.node_pods or NodePods()).pods
    types = ("Ready", *(gate.condition_type for gate in pool.spec.disruption.readiness_gates))
    ready_since = [present[entry.title].ready_since for entry in recorded if entry.title in present]
    return fingerprint([witness.node.condition(each) for each in types], ready_since) if pods.known else ""
