"""The real Self Node Remediation, from the manifests in its source.

Its agent is the pod that its manager makes. The manager is a systemd unit of the same guest, because a pod
would be drained with the only node.
"""

from base64 import b64encode

import yaml

from haulout.sandbox.certificates import write_self_signed
from tests.vm.harness.cluster import holds
from tests.vm.harness.peers import Peer
from tests.vm.harness.waiting import until

NAMESPACE = "self-node-remediation"
_API_VERSION = "self-node-remediation.medik8s.io/v1alpha1"
_API = f"/apis/{_API_VERSION}/namespaces/{NAMESPACE}"
REMEDIATIONS = f"{_API}/selfnoderemediations"
TEMPLATE = {
    "apiVersion": _API_VERSION,
    "kind": "SelfNodeRemediationTemplate",
    "namespace": NAMESPACE,
    "name": "self-node-remediation-automatic-strategy-template",
}

_CONFIG = {
    "apiVersion": _API_VERSION,
    "kind": "SelfNodeRemediationConfig",
    "metadata": {"name": "self-node-remediation-config", "namespace": NAMESPACE},
    "spec": {
        # An emulated guest must be back well before this, as a real machine often is.
        "safeTimeToAssumeNodeRebootedSeconds": 240,
        # An agent whose requests take longer than these exits, or reboots its host.
        "apiServerTimeout": "30s",
        "peerApiServerTimeout": "60s",
        "peerRequestTimeout": "32s",
    },
}
_CERTIFICATES = "/apiserver.local.config/certificates"
_UNIT = """[Unit]
After=guest-network.service
StartLimitIntervalSec=0

[Service]
WorkingDirectory=/opt/snr
Environment=KUBECONFIG=/opt/snr/kubeconfig DEPLOYMENT_NAMESPACE={namespace}
Environment=MY_NODE_NAME={node} SELF_NODE_REMEDIATION_IMAGE={image}
ExecStart=/opt/snr/manager --is-manager --metrics-bind-address=0 --health-probe-bind-address=0
StandardOutput=append:/var/log/snr-manager.log
Restart=always

[Install]
WantedBy=multi-user.target
"""


class SelfNodeRemediation:
    def __init__(self, cluster):
        self.peer = Peer("SNR")
        self._cluster = cluster
        self._certificate, self._key = cluster.folder / "snr.crt", cluster.folder / "snr.key"

    def install(self, guest):
        write_self_signed(self._certificate, self._key, guest.address)
        self._apply_manifests(guest)
        self.peer.load_image([guest], "/manager")
        self._start_manager(guest)
        template = f"{_API}/selfnoderemediationtemplates/{TEMPLATE['name']}"
        until("its manager has made its template", lambda: self._cluster.find(template))
        self.wait_for_agent()
        capable = "is-reboot-capable.self-node-remediation.medik8s.io"
        until("it can reboot", lambda: self._cluster.node(guest)["metadata"]["annotations"].get(capable))
        guest.run("sync")  # It reboots without one.

    def wait_for_agent(self):
        def runs():
            pods = self._cluster.pods(NAMESPACE)
            return any(holds(pod, "Ready") and "deletionTimestamp" not in pod["metadata"] for pod in pods)

        until("its agent runs", runs)

    def uninstall(self):
        self._cluster.kubectl("delete", "daemonsets", "--all", f"--namespace={NAMESPACE}")

    def _apply_manifests(self, guest):
        rendered = self._cluster.kubectl("kustomize", self.peer.source / "config/default")
        assert not rendered.returncode, rendered.stderr
        objects = [each for each in yaml.safe_load_all(rendered.stdout) if each["kind"] != "Deployment"]
        self._cluster.install([each for each in objects if each["kind"] == "CustomResourceDefinition"])
        certificate, key = self._certificate.read_text(), self._key.read_text()
        for hook in (hook for each in objects for hook in each.get("webhooks", ())):
            hook["timeoutSeconds"] = 30
            hook["clientConfig"] = {
                "url": f"https://{guest.address}:9443{hook['clientConfig']['service']['path']}",
                "caBundle": b64encode(certificate.encode()).decode(),
            }
        # The manager would make these RSA keys of 4,096 bits, which takes minutes under emulation.
        secret = {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": "self-node-remediation-certificates", "namespace": NAMESPACE},
            "stringData": {"caPem": certificate, "certPem": certificate, "keyPem": key},
        }
        self._cluster.apply(*(each for each in objects if "webhooks" not in each), secret, _CONFIG)
        self._cluster.apply(*(each for each in objects if "webhooks" in each))

    def _start_manager(self, guest):
        (agents,) = (self.peer.source / "install").iterdir()
        kubeconfig = self._cluster.kubeconfig_for("self-node-remediation-controller-manager", NAMESPACE)
        guest.upload("/opt/snr/manager", self.peer.binary)
        guest.upload("/opt/snr/kubeconfig", kubeconfig)
        guest.upload(f"{_CERTIFICATES}/apiserver.crt", self._certificate)
        guest.upload(f"{_CERTIFICATES}/apiserver.key", self._key)
        guest.write(
            f"/opt/snr/install/{agents.name}",
            agents.read_text().replace("imagePullPolicy: Always", "imagePullPolicy: Never"),
        )
        unit = _UNIT.format(namespace=NAMESPACE, node=guest.name, image=self.peer.image)
        guest.write("/etc/systemd/system/snr-manager.service", unit)
        guest.run("chmod +x /opt/snr/manager; systemctl enable --now snr-manager")
