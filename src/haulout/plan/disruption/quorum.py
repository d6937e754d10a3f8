"""A control-plane node is taken only while all the others are healthy, whatever its own state."""

from collections.abc import Container
from functools import cached_property

from haulout.api.external.remediation import CONTROL_PLANE_LABEL
from haulout.plan.core.reasons import Reason, Why
from haulout.plan.model.availability import is_out_for_a_while_only, is_out_only_by_us
from haulout.plan.model.cluster import Pass
from haulout.plan.model.etcd import control_plane_pods, missing_members, unhealthy_members
from haulout.plan.model.host import Host
from haulout.plan.model.member import Member
from haulout.plan.model.node_lease import held_by_another
from haulout.plan.model.remediations import all_objects, is_haulouts, keeps_slot, node_of

_RESTART_SECONDS = 300

_WEAK = "The control-plane node {nodes} is unavailable"
WEAK = Why("ControlPlaneUnavailable", _WEAK, "Repair or uncordon that node", stalls=True)
RECOVERING = Why("ControlPlaneUnavailable", _WEAK, "This host goes when that node returns or is removed")
BUSY = Why(
    "ControlPlaneUnavailable",
    "A remediator or a maintenance tool is working on the control-plane node {nodes}",
    "This host goes when that node's remediation object and Lease are gone",
)
LENT_AND_GONE = Why(
    "ControlPlaneUnavailable",
    "The control-plane node {nodes} is in maintenance, and its Node has been deleted",
    "Let that node register again, or end its maintenance",
    stalls=True,
)
_UNREADY = "The etcd pod {pods} is not ready"
MEMBER_RESTARTING = Why("EtcdUnhealthy", _UNREADY, "This host goes when that pod is ready")
MEMBER_UNREADY = Why("EtcdUnhealthy", _UNREADY, "Repair that etcd member", stalls=True)
MEMBER_MISSING = Why(
    "EtcdUnhealthy",
    "The control-plane node {nodes} has no etcd pod, and others have one",
    "Repair that member. If the node is not one, label the members node-role.kubernetes.io/etcd",
    stalls=True,
)
MEMBER_GONE = Why(
    "EtcdUnhealthy",
    "The control-plane node {node} has been deleted and not replaced, so etcd may have no member to spare",
    "Replace it. To go on with a smaller control plane, run `haulout retry {pool} --node {node}`",
    stalls=True,
)
UNKNOWN = Why(
    "EtcdUnknown",
    "The pods of the control-plane node {nodes} cannot be read",
    "Restore access to them",
    stalls=True,
    may_pass=True,
)


class Quorum:
    def __init__(self, run: Pass, repairs_expected: Container[str]) -> None:
        self._run, self._repairs_expected = run, repairs_expected

    def refusal(self, member: Member, without: Container[str] = ()) -> Reason | None:
        """The hosts in `without` are taken to have given their slots back."""
        if not member.control_plane:
            return None
        if weak := self.unavailable(member, without):
            # No repair can begin while two are out.
            repairs = self._repairs_expected if len(weak) == 1 and member.in_service else ()
            hosts = self._hosts
            passing = all(
                is_out_for_a_while_only(self._run, each, hosts.get(each.name), repairs) for each in weak
            )
            return (RECOVERING if passing else WEAK)(nodes=frozenset(each.name for each in weak))
        if lent := self._deleted_in_maintenance - {member.name}:
            return LENT_AND_GONE(nodes=lent)
        if busy := self._worked_on - {member.name}:
            return BUSY(nodes=busy)
        if (
            member.host
            and (pool := self._run.pools.get(member.host.spec.pool))
            and (gone := missing_members(self._run, pool))
        ):
            return MEMBER_GONE(node=min(gone), pool=pool.name)
        return self._etcd_refusal(member)

    def unavailable(self, member: Member, without: Container[str]) -> list[Member]:
        """The other control-plane nodes that are out of service."""
        return [
            other
            for other in self._nodes
            if not (
                other.in_service
                or other.name == member.name
                or (other.name in without and is_out_only_by_us(other))
            )
        ]

    def _etcd_refusal(self, member: Member) -> Reason | None:
        run, pods = self._run, control_plane_pods(self._run)
        if unknown := frozenset(name for name, each in pods.items() if not each.known or each.malformed):
            return UNKNOWN(nodes=unknown)
        others = {name: each for name, each in unhealthy_members(run, pods).items() if name != member.name}
        if missing := frozenset(name for name, unready in others.items() if not unready):
            return MEMBER_MISSING(nodes=missing)
        unready = [pod for each in others.values() for pod in each]
        recent = all(
            pod.ready_since and not run.reached(pod.ready_since, _RESTART_SECONDS) for pod in unready
        )
        why = MEMBER_RESTARTING if recent else MEMBER_UNREADY
        return why(pods=frozenset(pod.key for pod in unready)) if unready else None

    @cached_property
    def _nodes(self) -> list[Member]:
        return [member for member in self._run.nodes.values() if member.control_plane]

    @cached_property
    def _hosts(self) -> dict[str, Host]:
        hosts = (host for pool in self._run.pools_and_stand_ins.values() for host in pool.hosts)
        return {host.name: host for host in hosts if host.member.control_plane}

    @cached_property
    def _deleted_in_maintenance(self) -> frozenset[str]:
        gone = (each for pool in self._run.pools_and_stand_ins.values() for each in pool.gone)
        lent = filter(self._run.maintenance.outlasts_node, gone)
        return frozenset(each.name for each in lent if each.spec.attempt and each.spec.attempt.control_plane)

    @cached_property
    def _worked_on(self) -> frozenset[str]:
        """Control-plane nodes that may be rebooted at any moment, or are off with their Node deleted."""
        run, present = self._run, {member.name for member in self._nodes}
        off = {each.name for pool in run.pools.values() for each in pool.gone if keeps_slot(run, pool, each)}
        remediated = {
            node_of(each)
            for objects in all_objects(run)
            for each in objects
            if node_of(each) in present or CONTROL_PLANE_LABEL in each.metadata.labels
            if node_of(each) in off or not (each.deleting and is_haulouts(each))
        }
        return frozenset(remediated | {name for name in present if held_by_another(run, name)})
