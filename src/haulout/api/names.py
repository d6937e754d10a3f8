"""The labels, annotations and other names that Haulout writes or obeys."""

GROUP = "haulout.dev"
API_VERSION = f"{GROUP}/v1alpha1"
DEFAULT_NAMESPACE = "haulout-system"
LEADER_LEASE = "haulout-controller"
CLOCK_LEASE = "haulout-clock"
AGENT_MANAGER = "haulout-agent"
"""The name under which the API server notes an agent's writes."""
DRAIN_MANAGER = "haulout-drain"
"""And those of `haulout drain`."""

FINALIZER = f"{GROUP}/release"
POOL_LABEL = f"{GROUP}/pool"
PROVISIONAL_ANNOTATION = f"{GROUP}/provisional"
"""On a new state or revision, until the controller confirms it. It holds the UID of the pool."""
WARNED_ANNOTATION = f"{GROUP}/warned"
"""Set on a ManagedHost before it is removed, so that one more write carries the warnings about its host."""
PENDING_LABEL = f"{GROUP}/rollout-pending"

MANAGED_LABEL = f"{GROUP}/managed"
SKIP_LABEL = f"{GROUP}/skip"
MARKS_ANNOTATION = f"{GROUP}/marks"
CORDON_ANNOTATION = f"{GROUP}/cordon"
OUTDATED_TAINT = f"{GROUP}/outdated"
COVERS_ANNOTATION = f"{GROUP}/covers"
DRAIN_LABEL = f"{GROUP}/drain"
DETACHED_LABEL = f"{GROUP}/detached"
"""On a pod that is being surged. It holds the value of POD_HASH_LABEL, which the pod then lacks."""
DETACHMENT_ANNOTATION = f"{GROUP}/detachment"
STAGE_ANNOTATION = f"{GROUP}/stage"
SERVER_TIME_ANNOTATION = f"{GROUP}/server-time"
NODE_UID_ANNOTATION = f"{GROUP}/node-uid"
REQUESTER_PREFIX = f"requester.{GROUP}/"
NO_POOL = "NoPool"
"""The pool of a ManagedHost that exists only for a node's maintenance. No HostPool can have this name."""
CONDITION_REASON_PREFIX = "Haulout"
CONTROLLER_POD_LABELS = {"app.kubernetes.io/name": "haulout", "app.kubernetes.io/component": "controller"}
GATES_ROLE_LABEL = f"{GROUP}/aggregate-to-gates"
PULL_SECRETS_ROLE = "haulout-pull-secrets"

# Other projects' names.
ZONE_LABEL = "topology.kubernetes.io/zone"
ARCHITECTURE_LABEL = "kubernetes.io/arch"
ETCD_LABEL = "node-role.kubernetes.io/etcd"
CONTROL_PLANE_LABELS = (
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/controlplane",
    "node-role.kubernetes.io/master",
    ETCD_LABEL,
)
OUT_OF_SERVICE_TAINT = "node.kubernetes.io/out-of-service"
LOAD_BALANCER_LABEL = "node.kubernetes.io/exclude-from-external-load-balancers"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
AUTOSCALER_SHIELDS = (
    "cluster-autoscaler.kubernetes.io/scale-down-disabled",
    DO_NOT_DISRUPT,
    "karpenter.sh/do-not-repair",
)
AUTOSCALER_TAINTS = ("ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted")
POD_HASH_LABEL = "pod-template-hash"
MIRROR_ANNOTATION = "kubernetes.io/config.mirror"
MACHINE_ANNOTATION = "machine.openshift.io/machine"
MACHINE_CONFIG_PREFIX = "machineconfiguration.openshift.io/"
BOOTC_OPERATOR_LABEL = "bootc.dev/managed"
NO_REMEDIATION_LABEL = "remediation.medik8s.io/exclude-from-remediation"
MAINTENANCE_CONDITION = "MaintenanceInProgress"
DRAINING_CONDITION = "DrainInProgress"
DRAINED_CONDITION = "Drained"
LIFECYCLE_CONDITIONS = (MAINTENANCE_CONDITION, DRAINING_CONDITION, DRAINED_CONDITION)
NODE_LEASE_NAMESPACE = "medik8s-leases"
