"""The fields that Haulout reads of pods, their owners, their budgets and their volumes."""

from datetime import datetime

from msgspec import field

from haulout.api import names
from haulout.api.detachment import Detachment, decode_detachment
from haulout.api.meta import Model, Object, OwnerReference
from haulout.api.selectors import Selector

_READ_ANNOTATIONS = (names.MIRROR_ANNOTATION, names.DO_NOT_DISRUPT, names.DETACHMENT_ANNOTATION)


class Present(Model, frozen=True):
    """A field whose presence is all that matters."""


class ClaimSource(Model, frozen=True):
    claim_name: str


class Volume(Model, frozen=True):
    name: str
    empty_dir: Present | None = None
    ephemeral: Present | None = None
    persistent_volume_claim: ClaimSource | None = None


class Toleration(Model, frozen=True, gc=False):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""


class NodeRequirement(Model, frozen=True, gc=False):
    key: str
    operator: str
    values: tuple[str, ...] = ()


class NodeTerm(Model, frozen=True):
    match_expressions: tuple[NodeRequirement, ...] = ()
    match_fields: tuple[NodeRequirement, ...] = ()


class NodeTerms(Model, frozen=True):
    node_selector_terms: tuple[NodeTerm, ...] = ()


class NodeAffinity(Model, frozen=True):
    required: NodeTerms | None = field(name="requiredDuringSchedulingIgnoredDuringExecution", default=None)


class Affinity(Model, frozen=True):
    node_affinity: NodeAffinity | None = None


class PodSpec(Model, frozen=True):
    node_name: str = ""
    node_selector: dict[str, str] | None = None
    affinity: Affinity | None = None
    priority_class_name: str = ""
    tolerations: tuple[Toleration, ...] = ()
    volumes: tuple[Volume, ...] = ()


class PodCondition(Model, frozen=True, gc=False):
    type: str
    status: str
    reason: str = ""
    last_transition_time: datetime | None = None


class ContainerStatus(Model, frozen=True, gc=False):
    container_id: str = field(name="containerID", default="")
    restart_count: int = 0


class PodStatus(Model, frozen=True):
    phase: str = "Pending"
    conditions: tuple[PodCondition, ...] = ()
    start_time: datetime | None = None
    container_statuses: tuple[ContainerStatus, ...] = ()


class Pod(Object, frozen=True, kw_only=True):
    API_VERSION = "v1"
    KIND = "Pod"
    PLURAL = "pods"
    NAMESPACED = True

    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    def __post_init__(self) -> None:
        annotations = self.metadata.annotations
        for key in [key for key in annotations if key not in _READ_ANNOTATIONS]:
            del annotations[key]

    @property
    def is_static(self) -> bool:
        return names.MIRROR_ANNOTATION in self.metadata.annotations

    @property
    def is_guard(self) -> bool:
        """OpenShift mirrors the health of a static pod in such a pod, which its operator recreates."""
        return self.metadata.namespace.startswith("openshift-") and self.metadata.labels.get("app") == "guard"

    @property
    def has_empty_dir(self) -> bool:
        return any(volume.empty_dir for volume in self.spec.volumes)

    @property
    def finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def ready(self) -> bool:
        return any(c.type == "Ready" and c.status == "True" for c in self.status.conditions)

    @property
    def serving(self) -> bool:
        return self.ready and not self.deleting

    @property
    def ready_since(self) -> datetime | None:
        return next((c.last_transition_time for c in self.status.conditions if c.type == "Ready"), None)

    @property
    def unschedulable(self) -> bool:
        return any(c.type == "PodScheduled" and c.reason == "Unschedulable" for c in self.status.conditions)

    @property
    def scheduled_at(self) -> datetime | None:
        """For a pod on a node: when it was put there."""
        times = (c.last_transition_time for c in self.status.conditions if c.type == "PodScheduled")
        return next(times, None) or self.metadata.creation_timestamp

    @property
    def controller(self) -> OwnerReference | None:
        """For a detached pod, the ReplicaSet that it was taken from and that replaces it."""
        for owner in self.metadata.owner_references:
            if owner.controller:
                return owner
        record = self.detachment
        return record.replica_set if record else None

    @property
    def is_detached(self) -> bool:
        labels = self.metadata.labels
        return names.DETACHED_LABEL in labels and names.POD_HASH_LABEL not in labels

    @property
    def detachment(self) -> Detachment | None:
        if names.DETACHED_LABEL not in self.metadata.labels:
            return None
        return decode_detachment(self.metadata.annotations.get(names.DETACHMENT_ANNOTATION, "{}"))


class BudgetSpec(Model, frozen=True):
    selector: Selector | None = None
    """Unset selects no pod; empty selects all."""
    min_available: int | str | None = None
    max_unavailable: int | str | None = None
    unhealthy_pod_eviction_policy: str = "IfHealthyBudget"


class BudgetStatus(Model, frozen=True):
    observed_generation: int = 0
    disruptions_allowed: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0
    expected_pods: int = 0


class PodDisruptionBudget(Object, frozen=True, kw_only=True):
    API_VERSION = "policy/v1"
    KIND = "PodDisruptionBudget"
    PLURAL = "poddisruptionbudgets"
    NAMESPACED = True

    spec: BudgetSpec = BudgetSpec()
    status: BudgetStatus = BudgetStatus()

    def __post_init__(self) -> None:
        self.metadata.annotations.clear()


class DaemonSetSpec(Model, frozen=True):
    selector: Selector = field(default_factory=Selector)


class DaemonSetStatus(Model, frozen=True):
    current_number_scheduled: int = 0
    desired_number_scheduled: int = 0
    number_ready: int = 0


class DaemonSet(Object, frozen=True, kw_only=True):
    API_VERSION = "apps/v1"
    KIND = "DaemonSet"
    PLURAL = "daemonsets"
    NAMESPACED = True

    spec: DaemonSetSpec = field(default_factory=DaemonSetSpec)
    status: DaemonSetStatus = DaemonSetStatus()

    def __post_init__(self) -> None:
        self.metadata.annotations.clear()


class ReplicaSpec(Model, frozen=True):
    replicas: int = 1


class ReplicaCondition(Model, frozen=True, gc=False):
    type: str
    status: str
    message: str = ""


class ReplicaStatus(Model, frozen=True):
    ready_replicas: int = 0
    available_replicas: int = 0
    conditions: tuple[ReplicaCondition, ...] = ()


class _Replicated(Object, frozen=True, kw_only=True):
    API_VERSION = "apps/v1"
    NAMESPACED = True

    spec: ReplicaSpec = ReplicaSpec()
    status: ReplicaStatus = ReplicaStatus()

    def __post_init__(self) -> None:
        self.metadata.annotations.clear()
        self.metadata.labels.clear()


class ReplicaSet(_Replicated, frozen=True, kw_only=True):
    KIND = "ReplicaSet"
    PLURAL = "replicasets"

    @property
    def controller(self) -> OwnerReference | None:
        return next((owner for owner in self.metadata.owner_references if owner.controller), None)


class StatefulSet(_Replicated, frozen=True, kw_only=True):
    KIND = "StatefulSet"
    PLURAL = "statefulsets"


class RollingUpdate(Model, frozen=True):
    max_surge: int | str = "25%"


class Strategy(Model, frozen=True):
    type: str = "RollingUpdate"
    rolling_update: RollingUpdate = RollingUpdate()


class TemplateSpec(Model, frozen=True):
    node_name: str = ""


class Template(Model, frozen=True):
    spec: TemplateSpec = TemplateSpec()


class DeploymentSpec(Model, frozen=True):
    replicas: int = 1
    selector: Selector = field(default_factory=Selector)
    strategy: Strategy = Strategy()
    template: Template = Template()
    min_ready_seconds: int = 0
    paused: bool = False


class DeploymentStatus(Model, frozen=True):
    observed_generation: int = 0
    replicas: int = 0
    updated_replicas: int = 0


class Deployment(Object, frozen=True, kw_only=True):
    API_VERSION = "apps/v1"
    KIND = "Deployment"
    PLURAL = "deployments"
    NAMESPACED = True

    spec: DeploymentSpec = field(default_factory=DeploymentSpec)
    status: DeploymentStatus = DeploymentStatus()

    def __post_init__(self) -> None:
        self.metadata.annotations.clear()
        self.metadata.labels.clear()

    @property
    def max_surge(self) -> int:
        """In pods. Kubernetes rounds a percentage up."""
        surge = self.spec.strategy.rolling_update.max_surge
        return surge if isinstance(surge, int) else -(-int(surge.rstrip("%")) * self.spec.replicas // 100)


class ServiceSpec(Model, frozen=True):
    selector: dict[str, str] = {}


class Service(Object, frozen=True, kw_only=True):
    API_VERSION = "v1"
    KIND = "Service"
    PLURAL = "services"
    NAMESPACED = True

    spec: ServiceSpec = field(default_factory=ServiceSpec)

    def __post_init__(self) -> None:
        self.metadata.annotations.clear()
        self.metadata.labels.clear()


class ClaimSpec(Model, frozen=True):
    access_modes: tuple[str, ...] = ()
    volume_name: str = ""


class PersistentVolumeClaim(Object, frozen=True, kw_only=True):
    API_VERSION = "v1"
    KIND = "PersistentVolumeClaim"
    PLURAL = "persistentvolumeclaims"
    NAMESPACED = True

    spec: ClaimSpec = ClaimSpec()

    def __post_init__(self) -> None:
        self.metadata.annotations.clear()
        self.metadata.labels.clear()


class AttachmentSource(Model, frozen=True):
    persistent_volume_name: str = ""


class AttachmentSpec(Model, frozen=True):
    node_name: str
    source: AttachmentSource = AttachmentSource()


class AttachmentStatus(Model, frozen=True):
    attached: bool = False


class VolumeAttachment(Object, frozen=True, kw_only=True):
    API_VERSION = "storage.k8s.io/v1"
    KIND = "VolumeAttachment"
    PLURAL = "volumeattachments"

    spec: AttachmentSpec
    status: AttachmentStatus = AttachmentStatus()


class ClaimReference(Model, frozen=True):
    namespace: str = ""
    name: str = ""


class CsiSource(Model, frozen=True):
    driver: str
    volume_handle: str


class PersistentVolumeSpec(Model, frozen=True):
    claim_ref: ClaimReference | None = None
    csi: CsiSource | None = None
    local: Present | None = None
    host_path: Present | None = None


class PersistentVolume(Object, frozen=True, kw_only=True):
    API_VERSION = "v1"
    KIND = "PersistentVolume"
    PLURAL = "persistentvolumes"

    spec: PersistentVolumeSpec = PersistentVolumeSpec()

    def __post_init__(self) -> None:
        self.metadata.annotations.clear()
