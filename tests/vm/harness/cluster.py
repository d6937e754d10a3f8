"""The control plane with the real chart installed, and the controller outside the guests."""

import json
import signal
import sys
import threading
from contextlib import closing, contextmanager, suppress

import httpx2

from haulout.api import names
from haulout.kube.interface import ApiError
from haulout.manifests import rbac
from haulout.sandbox.binaries import binary
from haulout.sandbox.control_plane import ControlPlane
from tests.vm.harness import containers, network
from tests.vm.harness.audit import Audit
from tests.vm.harness.builds import PROJECT
from tests.vm.harness.programs import run

NAMESPACE = names.DEFAULT_NAMESPACE
PULL_SECRET = "os-pull"
HAULOUT_API = f"/apis/{names.API_VERSION}"

# The sandbox's pods need no tokens and its nodes answer at once. These keep Kubernetes' own defaults.
_SANDBOX_ONLY = ("--disable-admission-plugins=", "--node-monitor-")


class Cluster(ControlPlane):
    def __init__(self, supervisor):
        super().__init__(supervisor, network.SERVER, 443)
        self.audit = Audit(self.folder)

    def install_haulout(self):
        self.apply(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}},
            {
                "apiVersion": "v1",
                "kind": "ConfigMap",
                "metadata": {"name": "registry-ca", "namespace": NAMESPACE},
                "data": {"ca.crt": self.certificate.read_text()},
            },
        )
        repository, tag = containers.HAULOUT.split(":")
        run(
            *(binary("helm"), "install", "haulout", PROJECT / "charts/haulout", f"--namespace={NAMESPACE}"),
            f"--set=image.repository={repository},image.tag={tag},image.pullPolicy=Never",
            "--set=controller.replicas=0,controller.registryCAConfigMap=registry-ca",
            env={"HOME": str(self.folder), "KUBECONFIG": str(self.kubeconfig)},
        )
        self._wait_for(self.api_server, f"{HAULOUT_API}/hostpools")
        # Inside an emulated guest the controller would take the processor from the host under test.
        self.controller = self.supervisor.start_haulout(
            *("controller", "controller", f"--kubeconfig={self.kubeconfig_for(rbac.CONTROLLER)}"),
            f"--registry-ca-file={self.certificate}",
        )

    def add_pull_secret(self, logins):
        self.apply(
            {
                "apiVersion": "v1",
                "kind": "Secret",
                "metadata": {"name": PULL_SECRET, "namespace": NAMESPACE},
                "type": "kubernetes.io/dockerconfigjson",
                "stringData": {".dockerconfigjson": logins},
            },
        )

    @contextmanager
    def controller_in_pods(self):
        self.controller.stop(signal.SIGTERM)
        self._scale_controller(2)
        try:
            yield
        finally:
            self._scale_controller(0)
            self.controller.start()

    def haulout(self, *words):
        command = (sys.executable, "-m", "haulout", *words, f"--kubeconfig={self.kubeconfig}")
        return run(*command)

    def find(self, path):
        try:
            return self.request("GET", path)
        except ApiError as error:
            if error.code != 404:
                raise
            return None

    def node(self, guest):
        return self.find(f"/api/v1/nodes/{guest.name}")

    def host(self, guest):
        return self.find(f"{HAULOUT_API}/managedhosts/{guest.name}")

    def pods(self, namespace, selector=""):
        return self.request("GET", f"/api/v1/namespaces/{namespace}/pods?labelSelector={selector}")["items"]

    @contextmanager
    def history(self, path):
        """Gives a list that gains every state through which a collection goes, as a dictionary by name."""
        listed = self.request("GET", path)
        states = [{item["metadata"]["name"]: item for item in listed["items"]}]
        watch = {"watch": "true", "resourceVersion": listed["metadata"]["resourceVersion"]}
        reply = self.http.send(self.http.build_request("GET", path, params=watch, timeout=None), stream=True)
        done = threading.Event()

        def follow():
            with suppress(httpx2.TransportError), closing(reply):
                for event in map(json.loads, reply.iter_lines()):
                    if done.is_set():
                        return
                    name = event["object"]["metadata"]["name"]
                    state = {**states[-1], name: event["object"]}
                    if event["type"] == "DELETED":
                        del state[name]
                    states.append(state)

        follower = threading.Thread(target=follow, daemon=True)
        follower.start()
        try:
            yield states
            assert follower.is_alive(), f"the watch of {path} ended early, so its history has a gap"
        finally:
            done.set()

    def logs(self):
        state = self.kubectl("get", "hostpools,managedhosts", "--output=yaml").stdout
        overview = self.kubectl("get", "nodes,pods,events", "--all-namespaces").stdout
        controller = self.controller.log.read_text().splitlines()[-40:]
        return "\n".join([state, *overview.splitlines()[-60:], "--- controller", *controller])

    def _scale_controller(self, replicas):
        path = f"/apis/apps/v1/namespaces/{NAMESPACE}/deployments/haulout-controller"
        self.request("PATCH", path, {"spec": {"replicas": replicas}})

    def _run(self, program, flags):
        kept = [flag for flag in flags if not flag.startswith(_SANDBOX_ONLY)]
        return super()._run(program, kept + (self.audit.flags if program == "kube-apiserver" else []))


def holds(thing, condition):
    """Whether a Node, Pod or HostPool has this condition."""
    conditions = (thing or {}).get("status", {}).get("conditions", [])
    return any(held["type"] == condition and held["status"] == "True" for held in conditions)
