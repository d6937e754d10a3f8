"""A real Kubernetes control plane on loopback, with no root and no containers."""

import json
import re
import secrets
import ssl
import subprocess
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx2

from haulout.api import names
from haulout.api.patch import Json
from haulout.kube.interface import ApiError
from haulout.sandbox.binaries import binary
from haulout.sandbox.certificates import write_self_signed
from haulout.sandbox.errors import SandboxError
from haulout.sandbox.processes import Process, Supervisor

NODE_GRACE_SECONDS = 20
# Keys in etcd that Kubernetes itself would make again at once.
_PUT_BACK = re.compile(
    r"/kube-root-ca.crt$|/serviceaccounts/.*/default$|/leases/kube-system/apiserver-|/default/kubernetes$"
    r"|/configmaps/kube-system/|/ipaddresses/10.96.0.1$|/ranges/"
)
_CLIENT_FLAGS = ("--secure-port=0", "--leader-elect=false", "--kube-api-qps=500", "--kube-api-burst=1000")


@contextmanager
def control_plane(crds: Sequence[Json] = (), *, controllers: bool = True) -> Iterator["ControlPlane"]:
    """Without `controllers` there is no controller manager and no scheduler."""
    binary("etcd")
    with Supervisor() as supervisor:
        plane = ControlPlane(supervisor)
        with plane.http:
            plane.start(crds, controllers=controllers)
            yield plane


class ControlPlane:
    """Everything here acts as the cluster's administrator."""

    api_server: Process

    def __init__(self, supervisor: Supervisor, address: str = "127.0.0.1", port: int = 0) -> None:
        self.supervisor = supervisor
        self.folder = supervisor.folder
        self.certificate = self.folder / "loopback.crt"
        self.key = self.folder / "loopback.key"
        write_self_signed(self.certificate, self.key, address)
        self._token = secrets.token_hex(16)
        self._address, self._port = address, port or supervisor.port()
        self.url = f"https://{address}:{self._port}"
        self._etcd_url = f"https://127.0.0.1:{supervisor.port()}"
        # Every user of the machine can reach loopback, so etcd admits only clients that have this key.
        self._etcd_certificate, self._etcd_key = self.folder / "etcd.crt", self.folder / "etcd.key"
        write_self_signed(self._etcd_certificate, self._etcd_key)
        self._etcd_tls = ssl.create_default_context(cafile=self._etcd_certificate)
        self._etcd_tls.load_cert_chain(self._etcd_certificate, self._etcd_key)
        self.kubeconfig = self.write_kubeconfig("admin", self._token)
        self.http = httpx2.Client(
            base_url=self.url,
            headers={"Authorization": f"Bearer {self._token}"},
            verify=ssl.create_default_context(cafile=self.certificate),
            trust_env=False,
            timeout=60,
        )

    def start(self, crds: Sequence[Json], *, controllers: bool) -> None:
        self._start_etcd()
        self._start_api_server(controllers=controllers)
        # First, or the garbage collector takes most of a minute to notice them.
        self.install(crds)
        if controllers:
            self._start_controllers()

    def restart_api_server(self) -> None:
        """Kills it, unless `api_server.stop()` has, and waits for a new one on the same port."""
        self.api_server.stop()
        self.api_server.start()
        self.api_server.wait_until(lambda: self._answers("/readyz"))

    def request(self, method: str, path: str, body: Json | None = None) -> Json:
        """A PATCH is a merge patch. Raises ApiError."""
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        try:
            reply = self.http.request(method, path, json=body, headers={"Content-Type": kind})
        except httpx2.TransportError as error:
            raise ApiError(0, f"{method} {path}: {error}") from error
        answer: Json = reply.json()
        if reply.is_error:
            raise ApiError(reply.status_code, f"{method} {path}: {answer['message']}")
        return answer

    def kubectl(self, *arguments: object, stdin: str = "") -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [binary("kubectl"), f"--kubeconfig={self.kubeconfig}", *map(str, arguments)],
            input=stdin,
            capture_output=True,
            text=True,
            env={"HOME": str(self.folder)},
        )

    def apply(self, *objects: Json) -> None:
        if objects:
            listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
            done = self.kubectl("apply", "--server-side", "--force-conflicts", "-f", "-", stdin=listed)
            if done.returncode:
                raise SandboxError(done.stderr.strip())

    def install(self, crds: Sequence[Json]) -> None:
        """Applies CustomResourceDefinitions and waits until they are served."""
        self.apply(*crds)
        for spec in (crd["spec"] for crd in crds):
            version = next(version["name"] for version in spec["versions"] if version["served"])
            self._wait_for(self.api_server, f"/apis/{spec['group']}/{version}/{spec['names']['plural']}")

    def write_kubeconfig(self, user: str, token: str) -> Path:
        authority = b64encode(self.certificate.read_bytes()).decode()
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [
                {"name": "sandbox", "cluster": {"server": self.url, "certificate-authority-data": authority}}
            ],
            "users": [{"name": user, "user": {"token": token}}],
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": user}}],
            "current-context": "sandbox",
        }
        path = self.folder / f"{user}.kubeconfig"
        path.touch(mode=0o600)
        path.write_text(json.dumps(config, indent=2))
        return path

    def kubeconfig_for(
        self, account: str, namespace: str = names.DEFAULT_NAMESPACE, *, pod: str = ""
    ) -> Path:
        """For a service account. A token that is bound to a `pod` carries the name of that pod's node."""
        spec: Json = {"expirationSeconds": 365 * 24 * 3600}
        if pod:
            spec["boundObjectRef"] = {"apiVersion": "v1", "kind": "Pod", "name": pod}
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
        token = self.request("POST", path, {"spec": spec})["status"]["token"]
        return self.write_kubeconfig(pod or account, token)

    def compact(self) -> None:
        """Drops etcd's history, so that nothing can resume from an old resourceVersion there."""
        self._etcd("compaction", {"revision": self.revision(), "physical": True})

    def revision(self) -> int:
        return int(self._etcd("range", {"key": "AA=="})["header"]["revision"])

    def erase_since(self, revision: int) -> None:
        """Removes what was created after `revision` straight from etcd, past finalizers and grace periods."""
        everything = {"key": "AA==", "range_end": "AA==", "keys_only": True}
        # Controllers may replace a few objects before they see that the owners are gone.
        while keys := _erasable(self._etcd("range", {**everything, "min_create_revision": revision + 1})):
            self._etcd("txn", {"success": [{"request_delete_range": {"key": key}} for key in keys]})

    def _etcd(self, verb: str, body: Json) -> Any:
        url = f"{self._etcd_url}/v3/kv/{verb}"
        reply = httpx2.post(url, json=body, verify=self._etcd_tls, trust_env=False, timeout=60)
        return reply.raise_for_status().json()

    def _etcd_answers(self) -> bool:
        try:
            return self.revision() > 0
        except httpx2.HTTPError:
            return False

    def _answers(self, path: str) -> bool:
        try:
            return self.http.get(path).is_success
        except httpx2.TransportError:
            return False

    def _wait_for(self, process: Process, path: str) -> None:
        process.wait_until(lambda: self._answers(path))

    def _run(self, program: str, flags: Iterable[str]) -> Process:
        return self.supervisor.start(program, binary(program), *flags)

    def _start_etcd(self) -> None:
        peers = f"https://127.0.0.1:{self.supervisor.port()}"
        flags = [
            f"--data-dir={self.folder / 'etcd'}",
            f"--listen-client-urls={self._etcd_url}",
            f"--advertise-client-urls={self._etcd_url}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
            "--max-txn-ops=100000",
            "--unsafe-no-fsync",
        ]
        for side in ("--", "--peer-"):
            flags += [
                f"{side}client-cert-auth",
                f"{side}trusted-ca-file={self._etcd_certificate}",
                f"{side}cert-file={self._etcd_certificate}",
                f"{side}key-file={self._etcd_key}",
            ]
        self._run("etcd", flags).wait_until(self._etcd_answers)

    def _start_api_server(self, *, controllers: bool) -> None:
        tokens = self.folder / "tokens.csv"
        tokens.write_text(f"{self._token},admin,admin,system:masters\n")
        # No pod here needs a token mounted. And without controllers, nothing would lift a new Node's taint.
        disabled = "ServiceAccount" if controllers else "ServiceAccount,TaintNodesByCondition"
        flags = [
            f"--etcd-servers={self._etcd_url}",
            f"--etcd-cafile={self._etcd_certificate}",
            f"--etcd-certfile={self._etcd_certificate}",
            f"--etcd-keyfile={self._etcd_key}",
            f"--bind-address={self._address}",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={self._port}",
            "--service-cluster-ip-range=10.96.0.0/16",
            f"--tls-cert-file={self.certificate}",
            f"--tls-private-key-file={self.key}",
            f"--token-auth-file={tokens}",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={self.key}",
            f"--service-account-signing-key-file={self.key}",
            "--allow-privileged",
            f"--disable-admission-plugins={disabled}",
        ]
        self.api_server = self._run("kube-apiserver", flags)
        self._wait_for(self.api_server, "/readyz")
        self._wait_for(self.api_server, "/api/v1/namespaces/default")

    def _start_controllers(self) -> None:
        common = [f"--kubeconfig={self.kubeconfig}", *_CLIENT_FLAGS]
        self._run("kube-scheduler", common)
        flags = [
            f"--root-ca-file={self.certificate}",
            f"--flex-volume-plugin-dir={self.folder / 'volume-plugins'}",
            "--node-monitor-period=1s",
            f"--node-monitor-grace-period={NODE_GRACE_SECONDS}s",
        ]
        manager = self._run("kube-controller-manager", common + flags)
        self._wait_for(manager, "/api/v1/namespaces/default/serviceaccounts/default")


def _erasable(found: Json) -> list[str]:
    keys = [(entry["key"], b64decode(entry["key"]).decode()) for entry in found.get("kvs", [])]
    return [key for key, path in keys if path.startswith("/registry/") and not _PUT_BACK.search(path)]
