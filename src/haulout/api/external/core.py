"""The fields that Haulout reads of Nodes, Namespaces, Leases and Secrets."""

from datetime import datetime, timedelta

from msgspec import field
from msgspec.structs import force_setattr

from haulout.api import names
from haulout.api.meta import Model, Object

_READ_ANNOTATIONS = (
    names.GROUP,
    names.MACHINE_CONFIG_PREFIX,
    names.MACHINE_ANNOTATION,
    *names.AUTOSCALER_SHIELDS,
)


class Taint(Model, frozen=True):
    """Every field of a taint: a patch replaces the whole list."""

    key: str
    effect: str
    value: str = ""
    time_added: datetime | None = None


class NodeSpec(Model, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class NodeCondition(Model, frozen=True, gc=False):
    """Without the heartbeat time, so that a heartbeat changes nothing."""

    type: str
    status: str
    last_transition_time: datetime | None = None
    reason: str = ""
    """Kept only for the conditions that Haulout may have written."""

    def __post_init__(self) -> None:
        if self.reason and self.type not in names.LIFECYCLE_CONDITIONS:
            force_setattr(self, "reason", "")

    @property
    def is_haulouts(self) -> bool:
        return self.reason.startswith(names.CONDITION_REASON_PREFIX)


class NodeInfo(Model, frozen=True, gc=False):
    boot_id: str = field(name="bootID", default="")


class AttachedVolume(Model, frozen=True):
    name: str


class NodeStatus(Model, frozen=True):
    conditions: tuple[NodeCondition, ...] | None = None
    node_info: NodeInfo = NodeInfo()
    volumes_attached: tuple[AttachedVolume, ...] = ()


class Node(Object, frozen=True, kw_only=True):
    API_VERSION = "v1"
    KIND = "Node"
    PLURAL = "nodes"

    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()

    def __post_init__(self) -> None:
        annotations = self.metadata.annotations
        for key in [key for key in annotations if not key.startswith(_READ_ANNOTATIONS)]:
            del annotations[key]

    def condition(self, type_: str) -> NodeCondition | None:
        for condition in self.status.conditions or ():
            if condition.type == type_:
                return condition
        return None

    def has(self, type_: str, status: str = "True") -> bool:
        condition = self.condition(type_)
        return condition is not None and condition.status == status


class Namespace(Object, frozen=True, kw_only=True):
    API_VERSION = "v1"
    KIND = "Namespace"
    PLURAL = "namespaces"


class LeaseSpec(Model, frozen=True):
    """The server wants exactly six decimals in these times, so write them with `micro_time`."""

    holder_identity: str = ""
    lease_duration_seconds: int = 0
    acquire_time: str | None = None
    renew_time: str | None = None
    lease_transitions: int | None = None

    @property
    def renewed_at(self) -> datetime | None:
        return datetime.fromisoformat(self.renew_time) if self.renew_time else None

    @property
    def expires_at(self) -> datetime | None:
        renewed = self.renewed_at
        return renewed and renewed + timedelta(seconds=self.lease_duration_seconds)

    def is_held(self, now: datetime) -> bool:
        return bool(self.holder_identity and self.expires_at and self.expires_at >= now)


def micro_time(utc: datetime) -> str:
    return utc.strftime("%Y-%m-%dT%H:%M:%S.%fZ")


class Lease(Object, frozen=True, kw_only=True):
    API_VERSION = "coordination.k8s.io/v1"
    KIND = "Lease"
    PLURAL = "leases"
    NAMESPACED = True

    spec: LeaseSpec = LeaseSpec()


class Secret(Object, frozen=True, kw_only=True):
    API_VERSION = "v1"
    KIND = "Secret"
    PLURAL = "secrets"
    NAMESPACED = True

    data: dict[str, bytes] = {}

    def __repr__(self) -> str:
        return f"Secret({self.key})"
