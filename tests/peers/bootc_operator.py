"""Runs the real bootc-operator, from its own manifests, on simulated hosts.

Its daemon runs `nsenter` to reboot the machine that it is on, and both programs listen on every interface.
So each gets namespaces of its own and no capabilities, and sees only the files that are named here.
"""

import asyncio
import itertools
import json
import os
import shutil
import subprocess
import sys
import sysconfig
from functools import partial
from pathlib import Path

from haulout.sandbox.binaries import binary
from haulout.sandbox.errors import SandboxError
from haulout.sandbox.hosts.machine import Fate
from haulout.sandbox.manifests import POOL_LABEL
from haulout.sandbox.objects import WholeNode, persistently

NAMESPACE = "bootc-operator"
CONTROLLER, DAEMON = "bootc-operator-controller-manager", "bootc-operator-daemon"
API = "/apis/node.bootc.dev/v1alpha1"
SLOT = "bootc.dev/in-reboot-slot"
CONTROL_NODE = "control"

_PYTHON = Path(sys.executable).resolve()
_LIBRARIES = ("/lib", "/lib64", sysconfig.get_config_var("LIBDIR"), sysconfig.get_path("stdlib"))
# The daemon learns of a new deployment from the time of this directory, which the real bootc changes.
_NSENTER = f"""\
#!{_PYTHON} -IS
import posix, sys
sys.argv = sys.argv[sys.argv.index("--") + 1 :]
try:
    exec(open("/programs/" + sys.argv[0]).read())
finally:
    if "switch" in sys.argv:
        posix.utime("/ostree/bootc")
"""
_LINK = "peer"
_numbers = itertools.count(1)


def find():
    """The folders of the binaries and of the source."""
    programs, source = (Path(os.environ.get(f"BOOTC_OPERATOR{each}", "")) for each in ("", "_SOURCE"))
    if not all(path.is_file() for path in (programs / "controller", programs / "daemon", source / "go.mod")):
        raise SandboxError(
            "Set BOOTC_OPERATOR to a folder with bootc-operator's static binaries `controller` and `daemon`, "
            "and BOOTC_OPERATOR_SOURCE to the folder of its source. See docs/peers.md."
        )
    return programs.absolute(), source.absolute()


def version():
    """As Go recorded it in the binary."""
    _, found, rest = (find()[0] / "controller").read_bytes().partition(b"\nbuild\tvcs.revision=")
    return f"bootc-operator {rest[:7].decode() if found else 'of an unknown version'}"


def pool(name, image, **rollout):
    spec = {"nodeSelector": {"matchLabels": {POOL_LABEL: name}}, "image": {"ref": image}, "rollout": rollout}
    kind = {"apiVersion": API.removeprefix("/apis/"), "kind": "BootcNodePool"}
    return {**kind, "metadata": {"name": name}, "spec": spec}


def for_amd64(images, reference):
    """The daemon compares its target with the digest that bootc reports, which is never that of an index."""
    return f"{images.repository}@{images.look_up(reference).children['amd64']}"


def push(images, fate=Fate.GOOD):
    return for_amd64(images, f"{images.repository}@{images.push('next', fate)}")


def tag(images, reference, name):
    _run(binary("crane"), "tag", reference, name)
    return f"{images.repository}:{name}"


async def add_hosts(box, name, count):
    """All amd64, and a node outside the pool for the controller's pod, which no drain then evicts."""
    await box.kubelet.add_node(CONTROL_NODE)
    taint = {"key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule"}
    await box.api.patch(WholeNode, CONTROL_NODE, {"spec": {"taints": [taint]}})
    for host in await box.add_hosts(name, count):
        box.machines[host].architecture = "amd64"
        await box.api.patch(WholeNode, host, {"metadata": {"labels": {"kubernetes.io/arch": "amd64"}}})


class BootcOperator:
    """Both programs get `flags`, besides those of their manifests."""

    def __init__(self, plane, supervisor, *flags):
        self._programs, source = find()
        self.manifests = source / "config" / "default"
        self._plane, self._supervisor, self._flags = plane, supervisor, flags
        self._folder = supervisor.folder / "bootc-operator"
        self._folder.mkdir()
        (self._folder / "namespace").write_text(NAMESPACE)
        (self._folder / "nsenter").write_text(_NSENTER)
        (self._folder / "nsenter").chmod(0o755)
        self._networks = {}
        self.processes = {}
        """The latest on each node."""

    def install(self):
        placed = {"spec": {"template": {"spec": {"nodeSelector": {"kubernetes.io/hostname": CONTROL_NODE}}}}}
        for words in (
            ("apply", "--kustomize", self.manifests),
            ("wait", "--for=condition=Established", "customresourcedefinitions", "--all"),
            ("patch", "deployment", CONTROLLER, "--namespace", NAMESPACE, "--patch", json.dumps(placed)),
        ):
            if (done := self._plane.kubectl(*words)).returncode:
                raise SandboxError(done.stderr)

    async def run_pods(self, box):
        """From now on its programs run wherever the sandbox has their pods, while that host is up."""
        for node in (CONTROL_NODE, *box.machines):
            await asyncio.to_thread(self._connect, node)
        _Container(box, CONTROL_NODE, CONTROLLER, self.start_controller)
        for node in box.machines:
            _Container(box, node, DAEMON, partial(self._start_daemon, node))

    def start_controller(self, kubeconfig):
        account = (
            "--ro-bind",
            self._folder / "namespace",
            "/var/run/secrets/kubernetes.io/serviceaccount/namespace",
        )
        return self._start("controller", CONTROL_NODE, kubeconfig, account, "--leader-elect")

    def _start_daemon(self, node, kubeconfig):
        root = self._supervisor.folder / "hosts" / node
        (root / "ostree/bootc").mkdir(parents=True, exist_ok=True)
        view = [
            *("--ro-bind", self._folder / "nsenter", "/stand-in/nsenter"),
            *("--ro-bind", root / "usr/bin", "/programs"),
            *("--ro-bind", root / "run/sim.sock", root / "run/sim.sock"),
            *("--bind", root / "ostree/bootc", "/ostree/bootc"),
            *(word for path in (_PYTHON, *_LIBRARIES) for word in ("--ro-bind-try", path, path)),
            *("--setenv", "NODE_NAME", node),
        ]
        return self._start("daemon", node, kubeconfig, view)

    def _start(self, program, node, kubeconfig, view, *flags):
        command = [
            *self._connect(node),
            *(_tool("bwrap"), "--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts"),
            *("--as-pid-1", "--die-with-parent", "--cap-drop", "ALL", "--proc", "/proc", "--dev", "/dev"),
            *("--clearenv", "--setenv", "PATH", "/stand-in", "--setenv", "KUBECONFIG", "/kubeconfig"),
            *("--setenv", "HOME", "/"),
            *("--ro-bind", kubeconfig, "/kubeconfig", "--ro-bind", self._programs / program, "/peer", *view),
            *("/peer", *flags, *self._flags),
        ]
        self.processes[node] = self._supervisor.start(f"peer-{node}", *command)
        return self.processes[node]

    def _connect(self, node):
        if node not in self._networks:
            self._networks[node] = _network(self._supervisor)
        return self._networks[node]


class _Container:
    """A program that runs while a node has a pod of this account, as the sandbox runs Haulout's agent."""

    def __init__(self, box, node, account, start):
        self._box, self._node, self._account, self._start = box, node, account, start
        self._machine = box.machines.get(node)
        self._pod = self._task = None
        box.kubelet.listeners.append(self._follow)
        if self._machine:
            self._machine.listeners.append(lambda _: self._follow())
        self._follow()

    def _follow(self):
        kubelet = self._box.kubelet
        pods = kubelet.pods_on(self._node) if not self._machine or self._machine.runs_pods else []
        ours = (pod for pod in pods if pod.spec.get("serviceAccountName") == self._account)
        name = next((pod.name for pod in ours if not pod.deleting), None)
        if name != self._pod:
            if self._task:
                self._task.cancel()
            self._pod, self._task = name, name and kubelet.tasks.spawn(self._run(name))

    async def _run(self, pod):
        log_in = partial(self._box.plane.kubeconfig_for, self._account, NAMESPACE, pod=pod)
        if kubeconfig := await persistently(lambda: asyncio.to_thread(log_in)):
            process = self._start(kubeconfig)
            try:
                await asyncio.Event().wait()
            finally:
                process.check()
                process.stop()


def _network(supervisor):
    """A network namespace whose only route leads to our loopback. Returns the words that enter it."""
    links = json.loads(_run(_tool("ip"), "-json", "link", "show", "up"))
    if any(link and not link["ifname"].startswith(("lo", _LINK)) for link in links):
        raise SandboxError("bootc-operator runs only in a network namespace that has nothing but loopback")
    holder = supervisor.start("networks", _tool("unshare"), "--net", _tool("sleep"), "infinity")
    namespace = Path(f"/proc/{holder.pid}/ns/net")
    holder.wait_until(lambda: namespace.readlink() != Path("/proc/self/ns/net").readlink())
    number = next(_numbers)
    link, address = f"{_LINK}{number}", f"10.99.{number // 256}.{number % 256}"
    enter = (_tool("nsenter"), f"--net={namespace}")
    to_loopback = f"echo 1 > /proc/sys/net/ipv4/conf/{link}/route_localnet"
    up = f"ip link set {link} up; {to_loopback}; ip route add dev {link}"
    _run("sh", "-ec", f"ip link add {link} type veth peer {link} netns {holder.pid}; {up} {address}")
    _run(*enter, "sh", "-ec", f"ip address add {address} dev {link}; {up} 127.0.0.1")
    return enter


def _tool(name):
    if not (path := shutil.which(name)):
        raise SandboxError(f"Running bootc-operator needs {name}, from bubblewrap, iproute2 or util-linux.")
    return path


def _run(*command):
    return subprocess.check_output(command, text=True)
