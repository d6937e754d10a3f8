"""Stand-ins for remediators, with the habits that their sources show."""

from haulout.api import names
from haulout.sandbox.hosts.machine import Power
from tests.simulation.ledger import Author
from tests.simulation.workloads import FENCE_TAINT, KUBERNETES

REMEDIATOR = Author("remediator")
KIND = "FenceRemediation"
TEMPLATE = {
    "apiVersion": "fence.example/v1",
    "kind": f"{KIND}Template",
    "namespace": "fence",
    "name": "cycle",
}
ASSUMED_REBOOTED_SECONDS = 180
_FINALIZER = "fence.example/clean-up"
TIMED_OUT = "remediation.medik8s.io/nhc-timed-out"


def node_of(version):
    return version.meta.get("annotations", {}).get("remediation.medik8s.io/node-name", version.meta["name"])


class Remediator:
    def __init__(self, world):
        self.works = True
        self.fenced = []
        self.style = FenceAgents
        self._world = world
        self._jobs = {}
        world.ledger.listen(KIND, self._heard)
        world.ledger.listen("ManagedHost", self._host_written)

    def install(self):
        api = self._world.ledger.as_(REMEDIATOR)
        api.put({"kind": "Namespace", "metadata": {"name": TEMPLATE["namespace"]}})
        metadata = {"name": TEMPLATE["name"], "namespace": TEMPLATE["namespace"]}
        api.put(
            {"kind": TEMPLATE["kind"], "metadata": metadata, "spec": {"template": {"spec": {"by": "ipmi"}}}}
        )

    def _host_written(self, entry):
        if entry.new is None:
            self._world.timeline.after(2, self._collect_garbage)

    def _collect_garbage(self):
        """As Kubernetes does with an object whose owners are gone."""
        api = self._world.ledger.as_(KUBERNETES)
        hosts = {version.meta["uid"] for version in api.objects["ManagedHost"].values()}
        for key, version in list(api.objects[KIND].items()):
            owners = {owner["uid"] for owner in version.meta.get("ownerReferences", ())}
            if owners and owners.isdisjoint(hosts):
                api.remove(KIND, key)

    def _heard(self, entry):
        if entry.old is None:
            self._world.timeline.after(2, self._collect_garbage)
            self._jobs[entry.key] = self.style(self._world, entry.new)
        if entry.new and entry.author is not REMEDIATOR:
            self._jobs[entry.key].wake(1)


class _Job:
    """The work on one object. Like the real ones, it watches that object and no Node."""

    def __init__(self, world, version):
        self.world, self.name = world, node_of(version)
        self.began = None
        self._key, self._uid = version.key, version.meta["uid"]

    def wake(self, seconds):
        self.world.timeline.after(seconds, self._look)

    def _look(self):
        version = self.world.api.objects[KIND].get(self._key)
        if version and version.meta["uid"] == self._uid:
            meta = version.meta
            self.reconcile(
                deleted="deletionTimestamp" in meta, timed_out=TIMED_OUT in meta.get("annotations", ())
            )

    @property
    def api(self):
        return self.world.ledger.as_(REMEDIATOR)

    @property
    def machine(self):
        return self.world.nodes[self.name].machine

    def begin(self):
        if self.began is None:
            self.began = self.world.timeline.seconds
            self.api.merge(KIND, self._key, {"metadata": {"finalizers": [_FINALIZER]}})

    def has_waited(self, seconds):
        left = self.began + seconds - self.world.timeline.seconds
        if left > 1e-6:
            self.wake(left)
        return left <= 1e-6

    def fence(self, act):
        if self.world.remediator.works:
            self.world.remediator.fenced.append(self.name)
            act()

    def say(self, succeeded):
        conditions = [{"type": "Succeeded", "status": str(succeeded)}]
        self.api.merge(KIND, self._key, {"status": {"conditions": conditions}})

    def set_taints(self, *keys):
        if node := self.api.peek("Node", self.name):
            effects = {FENCE_TAINT: "NoSchedule", names.OUT_OF_SERVICE_TAINT: "NoExecute"}
            taints = [each for each in node["spec"].get("taints", ()) if each["key"] not in effects]
            taints += [{"key": key, "effect": effects[key]} for key in keys]
            self.api.merge("Node", self.name, {"spec": {"taints": taints or None}})
            self.world.wake_pods()

    def let_go(self):
        self.set_taints()
        self.api.merge(KIND, self._key, {"metadata": {"finalizers": None}})


class FenceAgents(_Job):
    """Cycles the power. Its taints stay until the deletion, and its finalizer while the Node is gone."""

    done = False

    def reconcile(self, deleted, timed_out):
        if self.world.node(self.name) is None:
            self.say(False)
        elif deleted:
            self.let_go()
        elif not (timed_out or self.done):
            self.begin()
            self.set_taints(FENCE_TAINT)
            if self.has_waited(5):
                self.done, works = True, self.world.remediator.works
                self.fence(self.machine.power_cut)
                self.set_taints(FENCE_TAINT, *[names.OUT_OF_SERVICE_TAINT] * works)
                self.say(works)


class SelfNodeRemediation(_Job):
    """The host reboots itself, unless it has since the object was made.

    Deleted or not, the node is fenced once it must have done so.
    """

    rebooted = done = False
    boot = None

    def reconcile(self, deleted, timed_out):
        if deleted and timed_out:
            self.let_go()
        elif timed_out or self.world.node(self.name) is None:
            self.say(False)
        elif not self.done:
            self._go_on()
        elif deleted:
            self.let_go()

    def _go_on(self):
        if self.began is None:
            self.begin()
            self.boot = self.machine.boot_id
            self.say("Unknown")
        self.set_taints(FENCE_TAINT)
        if not self.rebooted and self.has_waited(10):
            self.rebooted = True
            if self.machine.power is not Power.OFF and self.machine.boot_id == self.boot:
                self.fence(self.machine.power_cut)
        if self.rebooted and self.has_waited(ASSUMED_REBOOTED_SECONDS):
            self.set_taints(FENCE_TAINT, names.OUT_OF_SERVICE_TAINT)
            if self.has_waited(ASSUMED_REBOOTED_SECONDS + 5):
                self.done = True
                self.set_taints(FENCE_TAINT)
                self.say(True)
                self.wake(1)


class Metal3(_Job):
    """Switches the host off, deletes its Node, switches it on, and copies what the new Node lacks to it.

    It reports no condition, and heeds neither a deletion nor a timeout.
    """

    backup = None
    phase = "running"

    def reconcile(self, deleted, timed_out):
        if self.phase == "done" or not self.world.remediator.works:
            return
        self.begin()
        node = self.api.peek("Node", self.name)
        if self.phase == "running" and self.has_waited(5):
            self.phase = "off"
            self.fence(self.machine.power_off)
        if self.phase == "off" and self.has_waited(10):
            self.phase, self.backup = "deleted", node["metadata"] if node else {}
            if node:
                self.api.remove("Node", self.name)
                self.world.wake_pods()
        elif self.phase == "deleted" and self.has_waited(40):
            self.phase = "waiting"
            self.machine.power_cut()
        elif self.phase == "waiting" and node:
            self._restore(node["metadata"])
            return
        elif self.phase == "waiting" and self.machine.runs_pods:
            self.world.nodes[self.name].kubelet.register()
        self.wake(5 if self.world.timeline.seconds < self.began + 300 else 300)

    def _restore(self, present):
        missing = {
            part: {
                key: value
                for key, value in self.backup.get(part, {}).items()
                if key not in present.get(part, ())
            }
            for part in ("labels", "annotations")
        }
        self.api.merge("Node", self.name, {"metadata": missing})
        self.phase = "done"
        self.let_go()


STYLES = (FenceAgents, SelfNodeRemediation, Metal3)
