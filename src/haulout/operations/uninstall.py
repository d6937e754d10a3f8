"""Undoes Haulout's work when its controller is gone. Like the planner, it gives only the next writes.

For each host: its grant, then its agent's work, then its Node and Lease, then its finalizer. The pool's own
finalizers go last.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from msgspec.structs import replace

from haulout.api import names
from haulout.api.agent_report import kernel_boot
from haulout.api.external.bootc_operator import BootcNodePool
from haulout.api.external.core import Lease, Node
from haulout.api.external.medik8s import NodeHealthCheck
from haulout.api.external.remediation import NODE_ANNOTATION, remediation_kind
from haulout.api.host import ManagedHost, Step
from haulout.api.maintenance import HostMaintenance
from haulout.api.marks import marks_of
from haulout.api.meta import Object
from haulout.api.patch import merge_patch
from haulout.api.policy import QuarantinedRelease
from haulout.api.pool import HostPool
from haulout.api.state import HostPoolState, HostRevision
from haulout.integrations.nhc import unpause
from haulout.plan.core.actions import Delete, Patch
from haulout.plan.core.objects import drop_finalizer
from haulout.plan.core.reasons import short
from haulout.plan.core.snapshot import Input, Snapshot
from haulout.plan.drain.detaching import marked_pods, reattach
from haulout.plan.drivers import driver_for
from haulout.plan.model.node_conditions import withdraw_conditions
from haulout.plan.model.node_lease import is_ours
from haulout.plan.model.node_marks import offboard, why_left_cordoned


class Undoing(NamedTuple):
    write: Patch | Delete
    what: str


@dataclass
class Abandonment:
    steps: list[Undoing] = field(default_factory=list)
    """Independent of each other."""
    awaited: list[str] = field(default_factory=list)
    """Hosts whose agent or remediator may yet clean up."""
    refused: dict[str, str] = field(default_factory=dict)
    """What it will not or cannot undo, by subject."""
    residue: dict[str, str] = field(default_factory=dict)
    """What may remain on a host that has been let go, by subject."""
    found: bool = False
    """Whether anything belongs to the pool."""


def leader_leases(snapshot: Snapshot) -> Input[Lease]:
    return _leases_named(snapshot, names.LEADER_LEASE)


def _leases_named(snapshot: Snapshot, name: str) -> Input[Lease]:
    """From every namespace where permitted, so that no controller is missed by looking in the wrong one."""
    named = f"metadata.name={name}"
    anywhere = snapshot.read(Lease, fields=named)
    return snapshot.read(Lease, snapshot.settings.namespace, fields=named) if anywhere.error else anywhere


def abandon(snapshot: Snapshot, pool: str | None, now: datetime, *, patient: bool) -> Abandonment:
    """With no `pool`, everything. While `patient`, it waits for agents and remediators to clean up."""
    return _Abandon(snapshot, pool, now, patient).decide()


def is_rebooting(host: ManagedHost, node: Node) -> bool:
    """The kubelet's word counts too, since the agent may be gone and its last report out of date."""
    agent, spec = host.status.agent, host.spec
    if agent is not None:
        boot = agent.boot if agent.may_reboot else None
    else:
        boot = (
            spec.grant.boot if spec.grant and spec.attempt and spec.attempt.step is Step.REBOOTING else None
        )
    return boot is not None and node.status.node_info.boot_id in ("", kernel_boot(boot))


def _residue(host: ManagedHost) -> str:
    agent, spec = host.status.agent, host.spec
    if agent and agent.released:
        return ""
    parts = []
    staged = spec.desired.goal.release if spec.desired else agent and spec.original and agent.staged
    if staged and not (agent and staged.matches(agent.booted)):
        armed = ", and any reboot would apply it" if agent and agent.armed else ""
        parts.append(f"{short(staged.id)} may still be staged{armed}")
    if driver_for(spec.driver).changes_host_settings and spec.original:
        parts.append("its update settings may still be Haulout's")
    return "; ".join(parts)


class _Abandon:
    def __init__(self, snapshot: Snapshot, pool: str | None, now: datetime, patient: bool) -> None:
        self._snapshot, self._pool, self._now, self._patient = snapshot, pool, now, patient
        self._result = Abandonment()
        self._nodes, self._all_hosts = self._read(Node), self._read(ManagedHost)
        self._hosts = {host.name: host for host in self._all_hosts if self._covers(host.spec.pool)}
        self._marked = {
            node.name
            for node in self._nodes
            if names.MARKS_ANNOTATION in node.metadata.annotations and self._covers(marks_of(node).pool)
        }
        self._pools = [each for each in self._read(HostPool) if self._covers(each.name)]
        leases = self._read(Lease, snapshot.settings.node_lease_namespace)
        self._leases = {lease.name.removeprefix("node-"): lease for lease in leases if is_ours(lease)}

    def decide(self) -> Abandonment:
        result = self._result
        records = [
            *(each for each in self._read(HostRevision) if self._covers(each.spec.pool)),
            *(each for each in self._read(HostPoolState) if self._covers(each.name)),
        ]
        last = [*self._pools, *(each for each in self._read(BootcNodePool) if self._covers(each.name))]
        if self._pool is None:
            last += [*self._read(QuarantinedRelease), *self._read(HostMaintenance)]
        result.found = bool(self._hosts or self._marked or records or last)
        self._unpause()
        repairing = set(self._end_remediations())
        if not (self._nodes.known and self._all_hosts.known):
            return result
        self._reattach_pods()
        for name in sorted({*self._hosts, *self._marked, *(self._leases if self._pool is None else ())}):
            self._let_go(name, name in repairing)
        for record in records if not (result.steps or result.awaited) else ():
            if not self._do(drop_finalizer(record), "remove the finalizer") and self._is_orphan(record):
                self._do(Delete(record), "delete, as its pool is gone")
        for obj in last if not (result.steps or result.awaited) else ():
            self._do(drop_finalizer(obj), "remove the finalizer")
        if self._pool is None and not (result.steps or result.awaited):
            for lease in (*leader_leases(self._snapshot), *_leases_named(self._snapshot, names.CLOCK_LEASE)):
                self._do(Delete(lease), "delete")
        return result

    def _covers(self, pool: str | None) -> bool:
        return self._pool in (None, pool)

    def _is_orphan(self, record: HostRevision | HostPoolState) -> bool:
        """Not while anything is refused: the pool may be unreadable, or a host may still need its files."""
        name = record.spec.pool if isinstance(record, HostRevision) else record.name
        lives = any(pool.name == name and not pool.deleting for pool in self._pools)
        return not (lives or record.deleting or self._result.refused)

    def _read(self, kind: type[Object], namespace: str = "") -> Input[Any]:
        found = self._snapshot.read(kind, namespace)
        if found.error:
            self._result.refused[f"{kind.KIND} objects"] = f"they cannot be read: {found.error}"
        for key, problem in found.malformed.items():
            self._result.refused[f"{kind.KIND} {key}"] = f"it cannot be read: {problem}"
        return found

    def _do(self, write: Patch | Delete | None, what: str) -> bool:
        if write:
            self._result.steps.append(Undoing(write, what))
        return write is not None

    def _unpause(self) -> None:
        nodes = [node for node in self._nodes if node.name in self._hosts or node.name in self._marked]
        for check in self._read(NodeHealthCheck):
            if self._pool is None or any(check.spec.selector.matches(node.metadata.labels) for node in nodes):
                self._do(unpause(check), "remove Haulout's pause")

    def _reattach_pods(self) -> None:
        pods = marked_pods(self._snapshot)
        if pods.error:
            self._result.refused["Detached pods"] = f"they cannot be listed: {pods.error}"
        for pod in pods:
            # Kubernetes deletes the pods of a deleted Node.
            if pod.detachment and self._covers(pod.detachment.pool) and self._nodes.get(pod.spec.node_name):
                self._result.found |= self._do(reattach(pod), "give back to its ReplicaSet")

    def _end_remediations(self) -> Iterator[str]:
        """Deleting one tells its remediator to undo its work. Yields the nodes that still have one."""
        references = [reference for host in self._hosts.values() for reference in host.spec.remediations]
        for pool in self._pools:
            steps = pool.spec.health.repairs if pool.spec.health else ()
            references += [step.template_ref for step in steps if step.template_ref]
        for kind, namespace in dict.fromkeys((remediation_kind(each), each.namespace) for each in references):
            for remediation in self._read(kind, namespace):
                meta = remediation.metadata
                if names.POOL_LABEL in meta.labels and self._covers(meta.labels[names.POOL_LABEL]):
                    yield meta.annotations.get(NODE_ANNOTATION, "")
                    if not remediation.deleting:
                        self._do(Delete(remediation), "delete")
                    elif not self._patient:
                        subject = f"{kind.KIND} {remediation.key}"
                        self._result.residue[subject] = "it is deleted, and waits for its remediator"

    def _let_go(self, name: str, repairing: bool) -> None:
        if name in self._nodes.malformed or name in self._all_hosts.malformed:
            return
        node, host, lease = self._nodes.get(name), self._all_hosts.get(name), self._leases.get(name)
        if host and not self._covers(host.spec.pool):
            return
        if (
            node
            and host
            and host.spec.node_uid == node.metadata.uid
            and not self._is_still(host, node, repairing)
        ):
            return
        busy = self._do(lease and Delete(lease), "delete")
        if node and (conditions := withdraw_conditions(node)):
            busy = self._do(conditions, "remove Haulout's conditions")
        elif node and (patch := offboard(node, host)):
            uncordons = "unschedulable" in patch.patch.get("spec", {})
            busy = self._do(patch, f"{'uncordon, and ' if uncordons else ''}remove Haulout's marks")
            if patch.events:
                self._result.residue[f"Node {name}"] = f"it {why_left_cordoned(node, host)}"
            elif node.spec.unschedulable and not marks_of(node).pool:
                self._result.residue[f"Node {name}"] = "its record was damaged, so its cordon stays"
            elif host is None and names.MANAGED_LABEL in node.metadata.labels:
                self._result.residue[f"Node {name}"] = (
                    "its ManagedHost is gone; a release may still be staged"
                )
        if host and not busy:
            self._do(drop_finalizer(host), "remove the finalizer")

    def _is_still(self, host: ManagedHost, node: Node, repairing: bool) -> bool:
        """Whether nothing of Haulout's can reboot the host any more, and nothing is worth waiting for."""
        spec, subject = host.spec, f"Node {node.name}"
        if is_rebooting(host, node):
            self._result.refused[subject] = (
                "its agent has claimed a reboot that has not ended, so it keeps its cordon and its "
                "ManagedHost's finalizer; release again once it has rebooted or its Node is deleted"
            )
            return False
        if (until := host.may_revert_until) and until > self._now:
            self._result.refused[subject] = (
                "its agent has not confirmed its update, so the host may still undo it and reboot; "
                f"release again once the agent has reported, or after {until:%Y-%m-%dT%H:%M:%SZ}"
            )
            return False
        # Conditional, so an agent that claims the grant first wins, and the next round sees that.
        ended = replace(spec, grant=None, attempt=None, offboarding_since=spec.offboarding_since or self._now)
        if ended != spec:
            what = f"{'withdraw its grant, and ' if spec.grant else ''}tell its agent to clean up"
            return not self._do(Patch(host, {"spec": merge_patch(spec, ended)}), what)
        residue = _residue(host)
        marked = names.MARKS_ANNOTATION in node.metadata.annotations
        # The agent's pod goes with the Node's marks.
        if self._patient and marked and (repairing or (residue and node.has("Ready"))):
            self._result.awaited.append(node.name)
            return False
        if residue:
            self._result.residue[subject] = residue
        return True
