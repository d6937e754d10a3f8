"""The fields that Haulout reads of OpenShift, HyperShift and Cluster API objects."""

from haulout.api import names
from haulout.api.meta import Model, Object
from haulout.api.selectors import Selector

# What the relay writes on a HostedCluster.
UPGRADE_READY_LABEL = f"{names.GROUP}/upgrade-ready"
BLOCKERS_ANNOTATION = f"{names.GROUP}/upgrade-blockers"
PENDING_POOLS_ANNOTATION = f"{names.GROUP}/pending-pools"
# What a person writes on a HostedCluster or NodePool to pass the admission policy.
OVERRIDE_ANNOTATION = f"{names.GROUP}/upgrade-anyway"
# What the relay writes in the tenant.
RELAY_LEASE = "haulout-relay"
RELAYED_LABEL = f"{names.GROUP}/relayed"

HYPERSHIFT = "hypershift.openshift.io"
NODE_POOL_LABEL = f"{HYPERSHIFT}/nodePool"


class ForeignCondition(Model, frozen=True):
    type: str
    status: str = ""
    reason: str = ""


class Conditions(Model, frozen=True):
    conditions: tuple[ForeignCondition, ...] = ()

    def condition(self, type_: str) -> ForeignCondition:
        return next((found for found in self.conditions if found.type == type_), ForeignCondition(type_))

    def has(self, type_: str, status: str = "True") -> bool:
        return self.condition(type_).status == status


class ReleaseImage(Model, frozen=True):
    image: str = ""
    version: str = ""

    def __str__(self) -> str:
        return self.version or self.image


class Update(ReleaseImage, frozen=True):
    state: str = ""


class Versions(Model, frozen=True):
    desired: ReleaseImage = ReleaseImage()
    history: tuple[Update, ...] | None = None
    """Newest first."""
    observed_generation: int = 0

    @property
    def upgrading_to(self) -> Update | None:
        """A lone entry is the install, and older Partial entries are superseded attempts."""
        history = self.history or ()
        return history[0] if len(history) > 1 and history[0].state == "Partial" else None


class ClusterVersionSpec(Model, frozen=True):
    desired_update: ReleaseImage | None = None


class ClusterVersion(Object, frozen=True, kw_only=True):
    API_VERSION = "config.openshift.io/v1"
    KIND = "ClusterVersion"
    PLURAL = "clusterversions"

    spec: ClusterVersionSpec = ClusterVersionSpec()
    status: Versions = Versions()


class Configuration(Model, frozen=True):
    name: str = ""


class MachineConfigPoolSpec(Model, frozen=True):
    node_selector: Selector | None = None
    configuration: Configuration = Configuration()
    paused: bool = False


class MachineConfigPoolStatus(Conditions, frozen=True):
    configuration: Configuration = Configuration()
    machine_count: int = 0
    updated_machine_count: int = 0


class MachineConfigPool(Object, frozen=True, kw_only=True):
    API_VERSION = "machineconfiguration.openshift.io/v1"
    KIND = "MachineConfigPool"
    PLURAL = "machineconfigpools"

    spec: MachineConfigPoolSpec = MachineConfigPoolSpec()
    status: MachineConfigPoolStatus = MachineConfigPoolStatus()


class HostedClusterSpec(Model, frozen=True):
    release: ReleaseImage = ReleaseImage()
    control_plane_release: ReleaseImage | None = None
    paused_until: str = ""
    """`true`, `false` or a time."""


class HostedClusterStatus(Conditions, frozen=True):
    version: Versions = Versions()
    control_plane_version: Versions = Versions()


class HostedCluster(Object, frozen=True, kw_only=True):
    API_VERSION = f"{HYPERSHIFT}/v1beta1"
    KIND = "HostedCluster"
    PLURAL = "hostedclusters"
    NAMESPACED = True

    spec: HostedClusterSpec = HostedClusterSpec()
    status: HostedClusterStatus = HostedClusterStatus()


def control_plane_namespace(namespace: str, name: str) -> str:
    return f"{namespace}-{name.replace('.', '-')}"


class HostedControlPlaneStatus(Conditions, frozen=True):
    """Without `version` and `releaseImage`, which hold the desired release and not the finished one."""

    version_status: Versions = Versions()
    control_plane_version: Versions = Versions()


class HostedControlPlaneSpec(Model, frozen=True):
    release_image: str = ""
    control_plane_release_image: str = ""


class HostedControlPlane(Object, frozen=True, kw_only=True):
    API_VERSION = HostedCluster.API_VERSION
    KIND = "HostedControlPlane"
    PLURAL = "hostedcontrolplanes"
    NAMESPACED = True

    spec: HostedControlPlaneSpec = HostedControlPlaneSpec()
    status: HostedControlPlaneStatus = HostedControlPlaneStatus()


class NodePoolSpec(Model, frozen=True):
    cluster_name: str = ""
    paused_until: str = ""
    """`true`, `false` or a time."""


class NodePoolStatus(Conditions, frozen=True):
    version: str = ""
    """Empty until the pool has first been completed."""


class NodePool(Object, frozen=True, kw_only=True):
    API_VERSION = HostedCluster.API_VERSION
    KIND = "NodePool"
    PLURAL = "nodepools"
    NAMESPACED = True

    spec: NodePoolSpec = NodePoolSpec()
    status: NodePoolStatus = NodePoolStatus()


class MachineCounts(Conditions, frozen=True):
    replicas: int = 0
    updated_replicas: int = 0
    """In v1beta1."""
    up_to_date_replicas: int | None = None
    """In v1beta2."""


class MachineDeployment(Object, frozen=True, kw_only=True):
    API_VERSION = "cluster.x-k8s.io/v1beta2"
    KIND = "MachineDeployment"
    PLURAL = "machinedeployments"
    NAMESPACED = True

    status: MachineCounts = MachineCounts()


class OlderMachineDeployment(MachineDeployment, frozen=True, kw_only=True):
    API_VERSION = "cluster.x-k8s.io/v1beta1"


class MachineSet(Object, frozen=True, kw_only=True):
    API_VERSION = MachineDeployment.API_VERSION
    KIND = "MachineSet"
    PLURAL = "machinesets"
    NAMESPACED = True


class OlderMachineSet(MachineSet, frozen=True, kw_only=True):
    API_VERSION = OlderMachineDeployment.API_VERSION
