"""What the sandbox applies to its cluster."""

from haulout.api import names
from haulout.api.patch import Json
from haulout.manifests import rbac

POOL_LABEL = "pool"
WORKLOAD = {"app": "web"}
AGENT_DRIVER_LABEL = "sandbox.haulout.dev/agent"
# The defaults suit machines that take minutes to boot. These take seconds.
_QUICK = {
    "bootc": {"pollIntervalSeconds": 1},
    "disruption": {"minReadySeconds": 1, "rebootTimeoutSeconds": 120},
}


def pool(name: str, spec: Json) -> Json:
    """A HostPool for the nodes that are labelled with its name, unless `spec` says otherwise."""
    spec = {"nodeSelector": {"matchLabels": {POOL_LABEL: name}}, "disruption": {}, **spec}
    spec |= {part: _QUICK[part] | spec[part] for part in _QUICK if part in spec}
    return {"apiVersion": names.API_VERSION, "kind": "HostPool", "metadata": {"name": name}, "spec": spec}


def agents(driver: str) -> Json:
    """Its pods say where an agent runs, and its token is bound to one."""
    placement = {
        "serviceAccountName": rbac.AGENT,
        "nodeSelector": {names.MANAGED_LABEL: driver},
        "tolerations": [{"operator": "Exists"}],
    }
    return {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": f"{rbac.AGENT}-{driver}", "namespace": names.DEFAULT_NAMESPACE},
        "spec": _pods({AGENT_DRIVER_LABEL: driver}, placement),
    }


def workload(replicas: int, min_available: int) -> list[Json]:
    """A Deployment that spreads over every host that takes pods, under a PodDisruptionBudget."""
    metadata = {"name": "web", "namespace": "default"}
    selector = {"matchLabels": WORKLOAD}
    spread = {
        "topologyKey": "kubernetes.io/hostname",
        "labelSelector": selector,
        "maxSkew": 1,
        "whenUnsatisfiable": "DoNotSchedule",
        "nodeTaintsPolicy": "Honor",
    }
    deployment = {"replicas": replicas, **_pods(WORKLOAD, {"topologySpreadConstraints": [spread]})}
    budget = {"selector": selector, "minAvailable": min_available}
    return [
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": deployment},
        {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata, "spec": budget},
    ]


def single_replica(app: dict[str, str], labels: dict[str, str], pool: str) -> list[Json]:
    """A Deployment of one pod on a pool's hosts, under a PodDisruptionBudget that never lets it go."""
    metadata = {"name": app["app"], "namespace": "default"}
    deployment = {"replicas": 1, **_pods(app | labels, {"nodeSelector": {POOL_LABEL: pool}})}
    budget = {"selector": {"matchLabels": app}, "minAvailable": 1}
    return [
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": deployment},
        {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata, "spec": budget},
    ]


def _pods(labels: dict[str, str], placement: Json) -> Json:
    spec = {"containers": [{"name": "main", "image": "never-pulled"}], **placement}
    return {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": spec}}
