"""Small manifests, and a way to send them."""

import json

from haulout.api import names
from haulout.api.pool import HostPool

TIME = "2026-01-02T03:04:05Z"


def manifest(kind, spec, name="x"):
    return {"apiVersion": names.API_VERSION, "kind": kind.KIND, "metadata": {"name": name}, "spec": spec}


def path_of(obj):
    return f"/apis/{names.API_VERSION}/{obj['kind'].lower()}s"


def pool(name="x", **spec):
    spec = {"nodeSelector": {}, "bootc": {"image": "r.example/os"}, **spec}
    return manifest(HostPool, {key: value for key, value in spec.items() if value is not None}, name)


def core(kind, name, namespace=None, **body):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "namespace": namespace}, **body}


def caller(plane, account="", pod=""):
    """Sends requests as a service account, or the administrator. Every write is a dry run."""
    kubeconfig = plane.kubeconfig_for(account, pod=pod) if account else plane.kubeconfig
    authorization = f"Bearer {json.loads(kubeconfig.read_text())['users'][0]['user']['token']}"

    def send(method, path, body=None):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": authorization, "Content-Type": kind}
        options = {} if method == "GET" else {"dryRun": "All"}
        return plane.http.request(method, path, json=body, headers=headers, params=options)

    return send


def person(role):
    binding = {
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRoleBinding",
        "metadata": {"name": role},
        "roleRef": {
            "apiGroup": "rbac.authorization.k8s.io",
            "kind": "ClusterRole",
            "name": f"haulout-{role}",
        },
        "subjects": [{"kind": "ServiceAccount", "name": role, "namespace": names.DEFAULT_NAMESPACE}],
    }
    return [core("ServiceAccount", role, names.DEFAULT_NAMESPACE), binding]
