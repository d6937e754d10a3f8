"""Stand-ins for the ReplicaSet and disruption controllers, the scheduler, and the kubelet's care of pods."""

from dataclasses import dataclass, field

from haulout.api import names
from tests.simulation import deployments
from tests.simulation.ledger import Author
from tests.simulation.timeline import Alarm
from tests.support.memory_api import is_ready

KUBERNETES = Author("kubernetes")
NAMESPACE = "shop"
FENCE_TAINT = "fence.example/remediating"
START_SECONDS = 4
STOP_SECONDS = 2


@dataclass
class App:
    name: str
    replicas: int = 1
    min_available: int | None = None
    """Makes a PodDisruptionBudget."""
    fate: str = "leaves"
    """What a drain owes it: `leaves`, `stays` or `finishes`. The labels or a DrainRule must say the same."""
    labels: dict = field(default_factory=dict)
    annotations: dict = field(default_factory=dict)
    prefers: tuple = ()
    """The nodes for its first pods."""
    ignores_cordon: bool = False
    """It tolerates every taint, and always returns to `prefers`."""
    runs_for: float | None = None
    """A job: its pods finish after this many seconds, and are not replaced."""
    starts: bool = True
    """Whether its new pods become ready."""
    admitted: bool = True
    """Whether its pods can be created."""
    counted: bool = False
    """It has a ReplicaSet object, with a status."""
    bare: bool = False
    """Its pods have no controller, and are not replaced."""
    operated: bool = False
    """Its pods belong to an operator's own kind."""
    node_selector: dict = field(default_factory=dict)
    deployment: dict | None = None
    """Makes it a Deployment, with these fields in its spec. Its ReplicaSet adopts and releases pods."""
    surges: bool = False
    """A drain owes it a replacement first. The labels or a DrainRule must say the same."""
    made: int = 0


def surging(name="solo", replicas=1, min_available=1, **options):
    options = {"deployment": {}, "labels": {names.DRAIN_LABEL: "surge"}, "surges": True, **options}
    return App(name, replicas, min_available, **options)


class Workloads:
    def __init__(self, world):
        self.apps = {}
        self.capacity = None
        """How many of the apps' pods a node can hold."""
        self._world = world
        self._pods = world.api.objects["Pod"]
        self._due = {}
        """When each pod takes its next step, by UID and step."""
        self._alarm = Alarm(world.timeline, self._reconcile)
        self._busy = False
        world.ledger.listen("Pod", lambda entry: self.wake())
        world.ledger.listen("PodDisruptionBudget", lambda entry: self.wake())
        world.ledger.listen("Node", self._node_written)

    def _node_written(self, entry):
        if entry.old and entry.old.raw["spec"].get("unschedulable"):
            self.wake()

    def add(self, app):
        self.apps[app.name] = app
        if app.min_available is not None:
            spec = {"selector": {"matchLabels": {"app": app.name}}, "minAvailable": app.min_available}
            metadata = {"name": app.name, "namespace": NAMESPACE}
            self._api.put({"kind": "PodDisruptionBudget", "metadata": metadata, "spec": spec})
        if app.counted or app.deployment is not None:
            metadata = {"name": app.name, "namespace": NAMESPACE, "uid": app.name}
            if app.deployment is not None:
                self._api.put(deployments.manifest(app, NAMESPACE) | {"status": {"observedGeneration": 1}})
                metadata["ownerReferences"] = [deployments.reference("Deployment", app.name)]
            self._api.put({"kind": "ReplicaSet", "metadata": metadata, "spec": {}, "status": {}})
        self._reconcile()

    def scale(self, app, replicas):
        app.replicas = replicas
        for pod in self._pods_of(app)[replicas:]:
            self._api.remove("Pod", pod.key)

    def wake(self):
        if not self._busy:
            self._alarm.set(0.1)

    def on(self, node):
        """The apps' pods on a node."""
        ours = (pod for pod in self._pods.values() if pod.meta["namespace"] == NAMESPACE)
        return [pod for pod in ours if pod.raw["spec"].get("nodeName") == node]

    def detached(self):
        """The keys of the running pods that bear any trace of a surge."""
        return [
            pod.key
            for app in self.apps.values()
            for pod in self._pods_of(app)
            if app.deployment is not None and deployments.is_active(pod)
            if names.DETACHED_LABEL in pod.meta["labels"]
            or names.DETACHMENT_ANNOTATION in pod.meta.get("annotations", ())
            or not (deployments.is_selected(pod) and pod.meta.get("ownerReferences"))
        ]

    def app_of(self, pod):
        return self.apps.get(pod.metadata.labels.get("app"))

    @property
    def _api(self):
        return self._world.ledger.as_(KUBERNETES)

    def _reconcile(self):
        self._busy = True
        for app in self.apps.values():
            if app.deployment is not None:
                deployments.claim(self._api, app, self._pods_of(app))
                for pod in deployments.surplus(app, self._pods_of(app)):
                    self._api.remove("Pod", pod.key)
            for _ in range(app.replicas - self._replicas(app) if app.admitted else 0):
                self._create(app)
            for pod in self._pods_of(app):
                self._advance(app, pod)
            self._count(app)
        self._busy = False

    def _pods_of(self, app):
        return [pod for pod in self._pods.values() if pod.meta["labels"]["app"] == app.name]

    def _replicas(self, app):
        if app.runs_for is not None or app.bare:
            return app.made
        return len(self._members(app))

    def _members(self, app):
        active = filter(deployments.is_active, self._pods_of(app))
        return [pod for pod in active if app.deployment is None or deployments.is_selected(pod)]

    def _create(self, app):
        app.made += 1
        kind = "ReplicaSet" if app.runs_for is None else "Job"
        owner = {"apiVersion": "apps/v1", "kind": kind, "name": app.name, "uid": app.name, "controller": True}
        owner |= {"apiVersion": "db.example/v1", "kind": "Database"} if app.operated else {}
        metadata = {
            "name": f"{app.name}-{app.made}",
            "namespace": NAMESPACE,
            "labels": {"app": app.name, **app.labels},
            "annotations": app.annotations,
            "ownerReferences": [] if app.bare else [owner],
        }
        if app.deployment is not None:
            metadata["labels"][names.POD_HASH_LABEL] = deployments.HASH
        spec = {"tolerations": [{"operator": "Exists"}]} if app.ignores_cordon else {}
        spec |= {"nodeSelector": app.node_selector} if app.node_selector else {}
        status = {"phase": "Pending"}
        if node := self._place(app):
            spec["nodeName"] = node
        else:
            status["conditions"] = [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]
        self._api.put({"kind": "Pod", "metadata": metadata, "spec": spec, "status": status})

    def _place(self, app):
        nodes = self._world.api.objects["Node"]
        if app.ignores_cordon:
            return next((name for name in app.prefers if name in nodes), None)
        open_ = [name for name, node in nodes.items() if self._takes(node, app)]
        if app.made <= len(app.prefers) and app.prefers[app.made - 1] in open_:
            return app.prefers[app.made - 1]
        taken = [pod.raw["spec"].get("nodeName") for pod in self._pods_of(app)]

        def cost(name):
            taints = nodes[name].raw["spec"].get("taints", ())
            return any(taint["key"] == names.OUTDATED_TAINT for taint in taints), taken.count(name), name

        return min(open_, key=cost, default=None)

    def _takes(self, node, app):
        spec = node.raw["spec"]
        barred = spec.get("unschedulable") or any(
            each["key"] == FENCE_TAINT for each in spec.get("taints", ())
        )
        return (
            is_ready(node.raw)
            and not barred
            and app.node_selector.items() <= node.meta.get("labels", {}).items()
            and (self.capacity is None or len(self.on(node.key)) < self.capacity)
        )

    def _advance(self, app, pod):
        name, phase = pod.raw["spec"].get("nodeName"), pod.raw["status"]["phase"]
        if name is None:
            if name := self._place(app):
                self._api.merge("Pod", pod.key, {"spec": {"nodeName": name}, "status": {"conditions": None}})
                self._alarm.set(0.1)
            return
        node = self._world.nodes.get(name)
        if name not in self._world.api.objects["Node"]:
            self._api.remove("Pod", pod.key, grace_seconds=0)
            self._alarm.set(0.1)
        elif not node.kubelet.working:
            if is_ready(pod.raw) and not node.kubelet.ready:
                self._set(pod, "Running", "False")
        elif "deletionTimestamp" in pod.meta:
            if self._elapsed(pod, "stop", STOP_SECONDS):
                self._api.remove("Pod", pod.key, grace_seconds=0)
        elif phase == "Succeeded" or (
            not is_ready(pod.raw) and not self._elapsed(pod, "start", START_SECONDS)
        ):
            pass
        elif app.runs_for is not None and self._elapsed(pod, "finish", app.runs_for):
            self._set(pod, "Succeeded", "False")
        elif not is_ready(pod.raw) and app.starts:
            self._set(pod, "Running", "True")

    def _elapsed(self, pod, step, seconds):
        now = self._world.timeline.seconds
        left = self._due.setdefault((pod.meta["uid"], step), now + seconds) - now
        if left > 1e-6:
            self._alarm.set(left)
        return left <= 1e-6

    def _set(self, pod, phase, ready):
        status = {"phase": phase, "conditions": [{"type": "Ready", "status": ready}]}
        self._api.merge("Pod", pod.key, {"status": status})

    def _count(self, app):
        key = f"{NAMESPACE}/{app.name}"
        healthy = sum(is_ready(pod.raw) and "deletionTimestamp" not in pod.meta for pod in self._pods_of(app))
        if app.counted or app.deployment is not None:
            ready = sum(is_ready(pod.raw) for pod in self._members(app))
            counts = {"spec": {"replicas": app.replicas}, "status": {"readyReplicas": ready}}
            self._api.merge("ReplicaSet", key, counts)
        budget = self._world.api.objects["PodDisruptionBudget"].get(key)
        if budget is None:
            return
        needed = budget.raw["spec"]["minAvailable"]
        status = {
            "observedGeneration": budget.meta["generation"],
            # For a whole number of pods, Kubernetes expects as many as the PDB selects.
            "expectedPods": app.replicas if app.deployment is None else len(self._pods_of(app)),
            "currentHealthy": healthy,
            "desiredHealthy": needed,
            "disruptionsAllowed": max(0, healthy - needed),
        }
        if status != budget.raw.get("status"):
            self._api.merge("PodDisruptionBudget", budget.key, {"status": status | {"disruptedPods": None}})
