"""Stand-ins for the DaemonSet controller, and for the kubelet's care of DaemonSet and static pods."""

from dataclasses import dataclass, field

from haulout.api import names
from tests.simulation.timeline import Alarm
from tests.simulation.workloads import KUBERNETES
from tests.support.memory_api import is_ready

NAMESPACE = "kube-system"


@dataclass
class Daemon:
    """It has a pod on every node, unless `only_on` is set."""

    name: str
    static: bool = False
    only_on: str = ""
    """A label that its nodes have."""
    revision: str = "1"
    broken_on: set = field(default_factory=set)
    """Releases, nodes and revisions of its own, on which its pod never becomes ready."""
    start_seconds: float = 3
    """How long into a new boot its pod keeps the status of the old one."""


class DaemonSets:
    def __init__(self, world):
        self.daemons = {}
        self._world = world
        self._alarm = Alarm(world.timeline, self._reconcile)
        self._first_seen = {}

    def add(self, daemon):
        self.daemons[daemon.name] = daemon
        if not self._api.peek("Namespace", NAMESPACE):
            self._api.put({"kind": "Namespace", "metadata": {"name": NAMESPACE}})
        if not daemon.static:
            spec = {"selector": {"matchLabels": {"app": daemon.name}}}
            self._api.put(
                {"kind": "DaemonSet", "metadata": {"name": daemon.name, "namespace": NAMESPACE}, "spec": spec}
            )
        self._reconcile()
        return daemon

    def remove(self, daemon):
        del self.daemons[daemon.name]
        self._api.remove("DaemonSet", f"{NAMESPACE}/{daemon.name}")
        for node in self._world.nodes:
            self._api.remove("Pod", f"{NAMESPACE}/{daemon.name}-{node}", grace_seconds=0)

    def wake(self):
        if self.daemons:
            self._alarm.set(0.1)

    @property
    def _api(self):
        return self._world.ledger.as_(KUBERNETES)

    def _reconcile(self):
        for daemon in self.daemons.values():
            for node in self._world.nodes.values():
                if not daemon.only_on or daemon.only_on in node.kubelet.labels:
                    self._keep(daemon, node)
            if not daemon.static:
                self._count(daemon)

    def _count(self, daemon):
        pods = [pod for pod in self._api.all("Pod") if pod["metadata"]["labels"]["app"] == daemon.name]
        status = dict.fromkeys(("desiredNumberScheduled", "currentNumberScheduled"), len(pods))
        status["numberReady"] = sum(map(is_ready, pods))
        self._api.merge("DaemonSet", f"{NAMESPACE}/{daemon.name}", {"status": status})

    def _keep(self, daemon, node):
        key, machine = f"{NAMESPACE}/{daemon.name}-{node.name}", node.machine
        pod = self._api.peek("Pod", key)
        if self._world.node(node.name) is None:
            if pod:
                self._api.remove("Pod", key, grace_seconds=0)
            return
        pod = pod or self._api.put(_manifest(daemon, node.name))
        if not node.kubelet.working:
            if is_ready(pod) and not node.kubelet.ready:
                self._api.merge("Pod", key, {"status": self._status(ready=False)})
            return
        now = self._world.timeline.seconds
        began = self._first_seen.setdefault((daemon.name, machine.boot), now)
        if pod["status"] and (left := began + daemon.start_seconds - now) > 1e-6:
            self._alarm.set(left)
            return
        ready = daemon.broken_on.isdisjoint(
            (machine.release, node.name, pod["metadata"]["labels"][_REVISION])
        )
        containers = [{"containerID": machine.boot}]
        if is_ready(pod) != ready or pod["status"].get("containerStatuses") != containers:
            self._api.merge("Pod", key, {"status": self._status(ready) | {"containerStatuses": containers}})

    def replace_pod(self, daemon, node):
        """As a rolling update of the DaemonSet does."""
        self._api.remove("Pod", f"{NAMESPACE}/{daemon.name}-{node}", grace_seconds=0)
        self._reconcile()

    def _status(self, ready):
        condition = {"type": "Ready", "status": str(ready), "lastTransitionTime": self._api.timestamp()}
        return {"phase": "Running", "conditions": [condition]}


_REVISION = "controller-revision-hash"


def _manifest(daemon, node):
    metadata = {
        "name": f"{daemon.name}-{node}",
        "namespace": NAMESPACE,
        "labels": {"app": daemon.name, _REVISION: daemon.revision},
    }
    if daemon.static:
        metadata["annotations"] = {names.MIRROR_ANNOTATION: "mirror"}
    else:
        owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": daemon.name, "uid": daemon.name}
        metadata["ownerReferences"] = [owner | {"controller": True}]
    return {"kind": "Pod", "metadata": metadata, "spec": {"nodeName": node}, "status": {}}
