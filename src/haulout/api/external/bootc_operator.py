"""bootc-operator's BootcNodePool."""

from datetime import datetime
from typing import Any, Literal

from haulout.api import names
from haulout.api.meta import Model, Object, Truth

ADOPTED_ANNOTATION = f"{names.GROUP}/adopted"
"""On a HostPool: its BootcNodePool drives it. On a BootcNodePool: it has had a HostPool."""
THRESHOLD_ANNOTATION = f"{names.GROUP}/deletion-threshold-percent"
SECRET_SOURCE_ANNOTATION = f"{names.GROUP}/pull-secret-namespace"
"""On a HostPool: where its BootcNodePool keeps the pull secret, if not in Haulout's namespace."""


class ImageSpec(Model, frozen=True):
    ref: str


class SecretReference(Model, frozen=True):
    name: str
    namespace: str


class RolloutSpec(Model, frozen=True):
    max_unavailable: int | str = 1
    paused: bool = False
    drain_timeout_seconds: int = 0
    """0, like none, waits for ever."""

    @property
    def allows_no_slot(self) -> bool:
        return self.max_unavailable in (0, "0%")

    @property
    def stopped(self) -> bool:
        return self.paused or self.allows_no_slot


class DisruptionSpec(Model, frozen=True):
    reboot_policy: Literal["RebootOnly", "AllowSoftReboot"] = "RebootOnly"


class BootcNodePoolSpec(Model, frozen=True):
    node_selector: dict[str, Any]
    """Not a Selector: its schema admits invalid ones, and such a pool must stay readable to be told so."""
    image: ImageSpec
    pull_secret_ref: SecretReference | None = None
    rollout: RolloutSpec = RolloutSpec()
    disruption: DisruptionSpec = DisruptionSpec()


class PoolCondition(Model, frozen=True):
    type: str
    status: Truth
    reason: str
    message: str
    last_transition_time: datetime
    observed_generation: int = 0


class BootcNodePoolStatus(Model, frozen=True):
    """None where a zero has to be written out."""

    observed_generation: int = 0
    target_digest: str = ""
    deployed_digest: str = ""
    update_available: bool | None = None
    next_tag_resolution_time: datetime | None = None
    node_count: int | None = None
    updated_count: int | None = None
    updating_count: int | None = None
    degraded_count: int | None = None
    conditions: tuple[PoolCondition, ...] = ()


class BootcNodePool(Object, frozen=True, kw_only=True):
    API_VERSION = "node.bootc.dev/v1alpha1"
    KIND = "BootcNodePool"
    PLURAL = "bootcnodepools"

    spec: BootcNodePoolSpec
    status: BootcNodePoolStatus = BootcNodePoolStatus()
