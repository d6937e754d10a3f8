"""Small manifests for tests on a real API server."""

CONTAINERS = [{"name": "main", "image": "registry.example/app"}]


def namespace(name, **labels):
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}


def pod(key, node="worker", spec=None, **metadata):
    namespace, name = key.split("/")
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace, "labels": {"app": name}, **metadata},
        "spec": {"nodeName": node, "containers": CONTAINERS, **(spec or {})},
    }


def workload(key, kind="ReplicaSet", pod_spec=None, **spec):
    namespace, name = key.split("/")
    template = {"metadata": {"labels": {"app": name}}, "spec": {"containers": CONTAINERS, **(pod_spec or {})}}
    return {
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"selector": {"matchLabels": {"app": name}}, "template": template, **spec},
    }


def budget(key, app, **spec):
    namespace, name = key.split("/")
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"selector": {"matchLabels": {"app": app}}, **spec},
    }


def account(name, *rules):
    """A service account in `default`. A rule is (group, resource, verbs)."""
    head = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": name}}
    rights = [
        {"apiGroups": [group], "resources": [kind], "verbs": verbs.split()} for group, kind, verbs in rules
    ]
    return [
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name, "namespace": "default"}},
        {**head, "kind": "ClusterRole", "rules": rights},
        {
            **head,
            "kind": "ClusterRoleBinding",
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": "default"}],
        },
    ]


READ_PODS = ("", "pods", "get list")
EVICT = ("", "pods/eviction", "create")
CORDON = ("", "nodes", "get patch")
