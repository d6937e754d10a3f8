"""Runs the real NodeHealthCheck operator with its own CRD, role and webhook.

Its remediation objects are of a kind that nothing acts on, so "fenced" means only that it has created one.
"""

import json
import os
import re
from base64 import b64encode
from pathlib import Path

import pytest
import yaml

from haulout.sandbox.certificates import write_self_signed
from tests.support.foreign import foreign_crd
from tests.support.waiting import eventually
from tests.unit.peers.support import health_check, manifest

CHECK = "/apis/remediation.medik8s.io/v1alpha1/nodehealthchecks/workers"
_FENCES = "/apis/fence.example/v1/namespaces/fence/fences"
_NAMESPACE = "fence"
# The operator fixes both.
_ACCOUNT, _WEBHOOK = "node-healthcheck-controller-manager", "https://127.0.0.1:9443"


def find():
    """The binary, and the folder of its manifests."""
    binary, config = Path(os.environ.get("NHC", "")), Path(os.environ.get("NHC_SOURCE", ""), "config")
    if not (binary.is_file() and (config / "webhook" / "manifests.yaml").is_file()):
        pytest.fail(
            "Set NHC to a binary of medik8s' node-healthcheck-operator, and NHC_SOURCE to the folder of "
            "its source. See docs/peers.md.",
            pytrace=False,
        )
    return binary.absolute(), config


def version_of(binary):
    """As Go recorded it. The version that the operator logs is a placeholder unless its release set it."""
    found = re.search(rb"\nmod\t\S+/node-healthcheck-operator\S*\t(\S+)", binary.read_bytes())
    commit = re.search(rb"\nbuild\tvcs.revision=(\w+)", binary.read_bytes())
    return ", ".join(each[1].decode() for each in (found, commit) if each) or "of an unknown version"


class Operator:
    """It has one check, of the pool `workers`, for which two seconds of not being Ready are too long."""

    def __init__(self, plane, supervisor, binary, config, **environment):
        self._plane = plane
        certificates = supervisor.folder / "k8s-webhook-server" / "serving-certs"
        certificates.mkdir(parents=True)
        write_self_signed(certificates / "tls.crt", certificates / "tls.key")
        self._install(config, certificates / "tls.crt")
        self.process = supervisor.start(
            "node-healthcheck-operator",
            binary,
            "--leader-elect=false",
            "--metrics-bind-address=0",
            "--health-probe-bind-address=0",
            environment={
                "KUBECONFIG": str(plane.kubeconfig_for(_ACCOUNT, _NAMESPACE)),
                "DEPLOYMENT_NAMESPACE": _NAMESPACE,
                **environment,
            },
        )
        symptoms = [{"type": "Ready", "status": each, "duration": "2s"} for each in ("False", "Unknown")]
        check = health_check(minHealthy=1, unhealthyConditions=symptoms)
        self.process.wait_until(lambda: plane.http.post(CHECK.rpartition("/")[0], json=check).is_success)
        self.until_phase("Enabled")
        self.forget()

    def _install(self, config, certificate):
        def load(path):
            return yaml.safe_load((config / path).read_text())

        fences = [foreign_crd("fence.example/v1", kind) for kind in ("Fence", "FenceTemplate")]
        self._plane.install([load("crd/bases/remediation.medik8s.io_nodehealthchecks.yaml"), *fences])
        binding, webhooks = load("rbac/role_binding.yaml"), load("webhook/manifests.yaml")
        binding["subjects"][0] |= {"name": _ACCOUNT, "namespace": _NAMESPACE}
        for webhook in webhooks["webhooks"]:
            url = _WEBHOOK + webhook["clientConfig"]["service"]["path"]
            webhook["clientConfig"] = {"url": url, "caBundle": b64encode(certificate.read_bytes()).decode()}
        aggregated = {"rbac.ext-remediation/aggregate-to-ext-remediation": "true"}
        self._plane.apply(
            manifest("v1", "Namespace", _NAMESPACE),
            manifest("v1", "ServiceAccount", _ACCOUNT, namespace=_NAMESPACE),
            load("rbac/role.yaml"),
            binding,
            webhooks,
            manifest("rbac.authorization.k8s.io/v1", "ClusterRole", "fences", labels=aggregated)
            | {"rules": [{"apiGroups": ["fence.example"], "resources": ["*"], "verbs": ["*"]}]},
            manifest(
                "fence.example/v1", "FenceTemplate", "off", {"template": {"spec": {}}}, namespace=_NAMESPACE
            ),
        )

    @property
    def check(self):
        return self._plane.request("GET", CHECK)

    @property
    def pause_requests(self):
        return self.check["spec"].get("pauseRequests", [])

    @property
    def listed(self):
        return [node["name"] for node in self.check.get("status", {}).get("unhealthyNodes", [])]

    def edit(self, **spec):
        self._plane.request("PATCH", CHECK, {"spec": spec})

    def until_phase(self, phase):
        eventually(lambda: self.check.get("status", {}).get("phase") == phase)

    def fences(self):
        """The nodes that have a remediation object now."""
        return [each["metadata"]["name"] for each in self._plane.request("GET", _FENCES)["items"]]

    def until_fenced(self, node):
        # It looks at a node whose Lease was held only once a minute.
        eventually(lambda: self.fences() == [node], 120)

    def forget(self):
        """What `ever_fenced` and `until_it_spares` go by begins here."""
        self._revision = self._plane.request("GET", _FENCES)["metadata"]["resourceVersion"]
        self._read = len(self.process.log.read_bytes())

    def ever_fenced(self):
        """Also those whose object has gone again."""
        since = {"watch": "true", "resourceVersion": self._revision, "timeoutSeconds": 1}
        changes = [json.loads(line) for line in self._plane.http.get(_FENCES, params=since).iter_lines()]
        assert all(change["type"] != "ERROR" for change in changes), changes
        return [change["object"]["metadata"]["name"] for change in changes if change["type"] == "ADDED"]

    def until_it_spares(self, node, why):
        """Until a whole pass has found the node unhealthy, and has left it alone for this reason.

        Without that, an operator that was only slow would look like one that was held back.
        """
        unhealthy = re.compile(rf'Node matches unhealthy condition.*"{node}"')

        def has_decided():
            log = self.process.log.read_bytes()[self._read :].decode(errors="replace")
            passes = log.split("reconcile end")[:-1]
            return self.fences() or any(unhealthy.search(each) and why in each for each in passes)

        eventually(has_decided, 120)
        assert self.ever_fenced() == []

    def look_again(self):
        """Any edit of its spec makes it. Both of these thresholds allow a remediation."""
        self._read = len(self.process.log.read_bytes())
        self.edit(minHealthy=1 - self.check["spec"]["minHealthy"])
