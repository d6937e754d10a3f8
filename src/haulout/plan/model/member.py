"""A Node and its ManagedHost, read together."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from haulout.api import names
from haulout.api.agent_report import AgentReport
from haulout.api.external.core import Node
from haulout.api.host import Attempt, Grant, ManagedHost
from haulout.api.marks import Marks, marks_of
from haulout.api.packages import Kernels, PackageReport
from haulout.api.pool import ReadinessGate
from haulout.api.release import Goal
from haulout.api.selectors import Selector

_SAME_MOMENT = timedelta(seconds=2)
_START_UP = timedelta(minutes=3)


@dataclass(frozen=True, slots=True)
class Member:
    name: str
    node: Node
    host: ManagedHost | None
    agent: AgentReport | None
    marks: Marks
    selected_by: tuple[str, ...]
    skipped: bool
    ready: bool
    cordoned: bool
    removing: bool
    """An autoscaler, or someone, is removing the Node."""
    fenced: bool
    """It has the out-of-service taint, which evicts every pod."""
    control_plane: bool
    tainted_outdated: bool
    machine: str
    """The key of its OpenShift Machine, if it has one."""
    has_our_conditions: bool
    doomed: bool = False
    """Its Machine is being deleted, which cannot be undone. It is then `removing` too."""

    @property
    def in_service(self) -> bool:
        """Whether the Node takes new pods."""
        return self.ready and not (self.cordoned or self.removing or self.fenced)

    @property
    def stored_attempt(self) -> Attempt | None:
        return self.host.spec.attempt if self.host else None

    @property
    def unreachable(self) -> bool:
        return self.node.has("Ready", "Unknown")

    @property
    def cordoned_by_another(self) -> bool:
        return self.cordoned and not self.marks.cordon

    @property
    def unavailable(self) -> bool:
        """The budget's meaning of the word, whoever caused it."""
        spec = self.host.spec if self.host else None
        held = spec is not None and (spec.attempt is not None or spec.hold is not None)
        return held or not self.in_service

    @property
    def same_boot(self) -> bool:
        """Whether the kubelet and the agent report the same boot. After a reboot, either may report first."""
        return self.agent is not None and self.node.status.node_info.boot_id in (self.agent.kernel_boot, "")

    @property
    def may_reboot(self) -> bool:
        """Whether a claimed reboot is still to come. A kubelet that is Ready in another boot says not."""
        return self.agent is not None and self.agent.may_reboot and (self.same_boot or not self.ready)

    @property
    def must_reboot_again(self) -> bool:
        """Whether it runs on the files of a failed update, and no reboot has been claimed for that."""
        return self.agent is not None and self.agent.unwanted_files and not self.agent.may_reboot

    @property
    def inhibitor(self) -> str:
        """Who blocks a reboot. The last word of a host that has since gone silent or rebooted is void."""
        current = self.same_boot and not self.unreachable
        return self.agent.inhibitor if self.agent and current else ""

    @property
    def packages(self) -> PackageReport | None:
        return self.agent.packages if self.agent else None

    @property
    def kernels(self) -> Kernels | None:
        """Set for a package host that has reported."""
        return self.agent.kernels if self.agent else None

    @property
    def starting_until(self) -> datetime | None:
        """For a Node that has not been Ready since it registered: until when that is normal."""
        if self.ready or not self.node.has("Ready", "False"):
            return None
        created, since = self.node.metadata.creation_timestamp, self.ready_since
        return created + _START_UP if created and since and since - created <= _SAME_MOMENT else None

    @property
    def ready_since(self) -> datetime | None:
        condition = self.node.condition("Ready")
        return condition.last_transition_time if condition else None

    def has_claimed(self, grant: Grant | None) -> bool:
        claim = self.agent.claim if self.agent else None
        return claim is not None and grant is not None and claim.grant == grant.id

    def runs(self, goal: Goal) -> bool:
        return self.agent is not None and self.agent.runs(goal)

    def failing(self, gates: Iterable[ReadinessGate], *, ask_agent: bool = True) -> dict[str, str]:
        """What keeps it from serving, by the name of the check."""
        found = {} if self.ready else {"Ready": "it is not Ready"}
        if ask_agent and self.agent is not None and not self.same_boot:
            found["SameBoot"] = "its kubelet and its agent report different boots"
        for gate in gates:
            if not self.node.has(gate.condition_type, gate.status):
                found[gate.condition_type] = (
                    f"its readiness gate {gate.condition_type}={gate.status} is not met"
                )
        return found


class Memo:
    """Keeps each Member until its inputs change. It saves time and never changes a result."""

    def __init__(self) -> None:
        self._selectors: Mapping[str, Selector] = {}
        self._members: dict[str, Member] = {}

    def members(
        self, nodes: Mapping[str, Node], hosts: Mapping[str, ManagedHost], selectors: Mapping[str, Selector]
    ) -> dict[str, Member]:
        """Every node, in name order."""
        known = self._members if selectors == self._selectors else {}
        members = {}
        for name in sorted(nodes):
            node, host, member = nodes[name], hosts.get(name), known.get(name)
            if host is not None and host.spec.node_uid != node.metadata.uid:
                host = None
            if member is None or member.node is not node or member.host is not host:
                member = _derive(node, host, selectors)
            members[name] = member
        self._selectors, self._members = selectors, members
        return members


def _derive(node: Node, host: ManagedHost | None, selectors: Mapping[str, Selector]) -> Member:
    labels = node.metadata.labels
    taints = {taint.key for taint in node.spec.taints}
    return Member(
        name=node.name,
        node=node,
        host=host,
        # The agent of a former pool may write one last report, which nothing would ever bring up to date.
        agent=host.status.agent if host and host.spec.pool != names.NO_POOL else None,
        marks=marks_of(node),
        selected_by=tuple(pool for pool, selector in selectors.items() if selector.matches(labels)),
        skipped=labels.get(names.SKIP_LABEL, "false") != "false",
        ready=node.has("Ready"),
        cordoned=node.spec.unschedulable,
        removing=node.deleting or not taints.isdisjoint(names.AUTOSCALER_TAINTS),
        fenced=names.OUT_OF_SERVICE_TAINT in taints,
        control_plane=not labels.keys().isdisjoint(names.CONTROL_PLANE_LABELS),
        tainted_outdated=names.OUTDATED_TAINT in taints,
        has_our_conditions=any(each.reason and each.is_haulouts for each in node.status.conditions or ()),
        machine=node.metadata.annotations.get(names.MACHINE_ANNOTATION, ""),
    )
