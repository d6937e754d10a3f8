"""The real kured, from the manifests in its source."""

import json
import sys

import yaml

from tests.vm.harness.cluster import holds
from tests.vm.harness.peers import Peer
from tests.vm.harness.programs import run
from tests.vm.harness.waiting import until

FLAG = "/var/run/reboot-required"
PERIOD_SECONDS = 30
"""As often as Haulout's agent looks. kured's default is an hour."""

_DAEMON_SET = "/apis/apps/v1/namespaces/kube-system/daemonsets/kured"


class Kured:
    def __init__(self, cluster):
        self.peer = Peer("KURED")
        self._cluster = cluster

    def install(self, guests):
        """Only the image and the period differ from what it ships."""
        self.peer.load_image(guests, "/usr/bin/kured")
        files = (self.peer.source / name for name in ("kured-rbac.yaml", "kured-ds.yaml"))
        objects = [each for file in files for each in yaml.safe_load_all(file.read_text())]
        (daemon_set,) = (each for each in objects if each["kind"] == "DaemonSet")
        (container,) = daemon_set["spec"]["template"]["spec"]["containers"]
        container["image"] = self.peer.image
        container["command"].append(f"--period={PERIOD_SECONDS}s")
        self._cluster.apply(*objects)
        until("kured runs", lambda: sum(holds(pod, "Ready") for pod in self._pods()) == len(guests))

    def uninstall(self):
        self._cluster.kubectl("delete", "daemonset", "kured", "--namespace=kube-system")
        until("kured is gone", lambda: not self._pods())

    def is_locked(self):
        annotations = self._cluster.request("GET", _DAEMON_SET)["metadata"]["annotations"]
        return "weave.works/kured-node-lock" in annotations

    def imported(self):
        """The pool that `haulout import` makes of the DaemonSet in the cluster."""
        live = json.dumps(self._cluster.request("GET", _DAEMON_SET))
        (pool,) = yaml.safe_load_all(run(sys.executable, "-m", "haulout", "import", "-", stdin=live))
        return pool

    def _pods(self):
        return self._cluster.pods("kube-system", "name=kured")
