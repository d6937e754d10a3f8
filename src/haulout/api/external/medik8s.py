"""The fields that Haulout reads of a medik8s NodeHealthCheck."""

from math import ceil

from msgspec import field

from haulout.api.durations import exact_seconds
from haulout.api.meta import Model, Object
from haulout.api.selectors import Selector


class NodeSymptom(Model, frozen=True):
    type: str
    status: str
    duration: str

    @property
    def seconds(self) -> int:
        """Raises ValueError."""
        return ceil(exact_seconds(self.duration))


class NodeHealthCheckSpec(Model, frozen=True):
    selector: Selector = field(default_factory=Selector)
    unhealthy_conditions: tuple[NodeSymptom, ...] = (
        NodeSymptom("Ready", "False", "300s"),
        NodeSymptom("Ready", "Unknown", "300s"),
    )
    pause_requests: tuple[str, ...] = ()


class Remediation(Model, frozen=True):
    """Only its presence is read."""


class UnhealthyNode(Model, frozen=True):
    name: str
    remediations: tuple[Remediation, ...] = ()


class NodeHealthCheckStatus(Model, frozen=True):
    unhealthy_nodes: tuple[UnhealthyNode, ...] = ()
    """Goes stale while the check is paused."""


class NodeHealthCheck(Object, frozen=True, kw_only=True):
    API_VERSION = "remediation.medik8s.io/v1alpha1"
    KIND = "NodeHealthCheck"
    PLURAL = "nodehealthchecks"

    spec: NodeHealthCheckSpec = NodeHealthCheckSpec()
    status: NodeHealthCheckStatus = NodeHealthCheckStatus()
