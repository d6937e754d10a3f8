"""The API server's own count of the requests of service accounts, watches and failures included."""

import re
from collections import Counter

from haulout.api.patch import Json
from haulout.sandbox.control_plane import ControlPlane

_PREFIX = "counted-"
_DISPATCHED = rf'^apiserver_flowcontrol_dispatched_requests_total\{{flow_schema="{_PREFIX}(\w+)".* (\S+)$'


def count_requests(plane: ControlPlane, namespace: str, controller: str, agents: str) -> None:
    """The server's metrics tell requests apart by their flow schema, of which the first that fits counts."""
    plane.apply(
        _schema("leases", namespace, controller, "leases", 500),
        _schema("controller", namespace, controller, "*", 501),
        _schema("agents", namespace, agents, "*", 502),
    )


def requests_so_far(plane: ControlPlane) -> Counter[str]:
    found: Counter[str] = Counter()
    for name, count in re.findall(_DISPATCHED, plane.http.get("/metrics").text, re.MULTILINE):
        found[name] += int(float(count))
    return found


def _schema(name: str, namespace: str, account: str, resource: str, precedence: int) -> Json:
    anywhere = {"apiGroups": ["*"], "verbs": ["*"], "namespaces": ["*"], "clusterScope": True}
    rule = {
        "subjects": [{"kind": "ServiceAccount", "serviceAccount": {"name": account, "namespace": namespace}}],
        "resourceRules": [{**anywhere, "resources": [resource]}],
        "nonResourceRules": [{"nonResourceURLs": ["*"], "verbs": ["*"]}] if resource == "*" else [],
    }
    level = {"name": "workload-low"}  # where service accounts are anyway
    return {
        "apiVersion": "flowcontrol.apiserver.k8s.io/v1",
        "kind": "FlowSchema",
        "metadata": {"name": _PREFIX + name},
        "spec": {"priorityLevelConfiguration": level, "matchingPrecedence": precedence, "rules": [rule]},
    }
