"""Stand-ins for one node's kubelet and for the node lifecycle controller."""

from haulout.api.names import LIFECYCLE_CONDITIONS
from haulout.sandbox.hosts.machine import Power
from tests.simulation.timeline import Alarm
from tests.simulation.workloads import KUBERNETES

GRACE_SECONDS = 40
"""A node that is back sooner never shows as unreachable."""
_TAINTS = {"False": "node.kubernetes.io/not-ready", "Unknown": "node.kubernetes.io/unreachable"}


class Kubelet:
    def __init__(self, world, machine, labels):
        self.labels = labels
        self.conditions = {}
        """Besides Ready: what other daemons report while the kubelet runs."""
        self.cut_off = False
        self.clock_offset = 0
        self._world, self._machine = world, machine
        self._silent_since = None
        self._alarm = Alarm(world.timeline, self._report)
        machine.listeners.append(lambda _: self.notice())

    @property
    def working(self):
        """Whether it starts and stops pods."""
        return self._heard and self._machine.healthy

    @property
    def ready(self):
        return self._statuses().get("Ready") == "True"

    @property
    def _heard(self):
        return self._machine.runs_pods and not self.cut_off

    def register(self):
        if self._node():
            return
        metadata = {"name": self._machine.name, "labels": self.labels}
        status = {"conditions": [], "nodeInfo": {}}
        self._world.ledger.as_(KUBERNETES).put(
            {"kind": "Node", "metadata": metadata, "spec": {}, "status": status}
        )
        self._report()

    def notice(self):
        """Something about the machine has changed."""
        if self._heard:
            self._silent_since = None
        elif self._silent_since is None:
            self._silent_since = self._world.timeline.seconds
        if self._machine.power is not Power.STOPPING:
            # The agent may be up before the kubelet has reported the new boot, or after.
            self._alarm.set(self._world.rng.uniform(0.2, 4))

    def report(self, **conditions):
        self.conditions |= conditions
        self._report()

    def set_ready(self, ready):
        """At once, and without the delay of `notice`."""
        self._machine.healthy = ready
        self._report()

    def heartbeat(self):
        """Changes nothing that Haulout reads, but spoils a conditional write."""
        if node := self._node():
            beat = {"lastHeartbeatTime": self._world.api.timestamp()}
            self._post({"status": {"conditions": [each | beat for each in node["status"]["conditions"]]}})

    def _report(self):
        self._world.wake_pods()
        node = self._node()
        if node is None:
            return
        if self._heard:
            statuses, boot = {"Ready": str(self._machine.healthy), **self.conditions}, self._machine.boot_id
        elif (left := self._silent_since + GRACE_SECONDS - self._world.timeline.seconds) > 1e-6:
            self._alarm.set(left)
            return
        else:
            statuses, boot = self._statuses() | {"Ready": "Unknown"}, node["status"]["nodeInfo"].get("bootID")

        earlier = {(each["type"], each["status"]): each for each in node["status"]["conditions"]}
        now = self._world.api.timestamp(self.clock_offset if self._heard else 0)
        conditions = [
            earlier.get((type_, status), {"type": type_, "status": status, "lastTransitionTime": now})
            for type_, status in statuses.items()
        ]
        conditions += [
            each
            for each in earlier.values()
            if each["type"] in LIFECYCLE_CONDITIONS and each["type"] not in statuses
        ]
        taints = [each for each in node["spec"].get("taints", ()) if each["key"] not in _TAINTS.values()]
        if key := _TAINTS.get(statuses["Ready"]):
            taints.append({"key": key, "effect": "NoSchedule"})
        status = {"conditions": conditions, "nodeInfo": {"bootID": boot}}
        self._post({"spec": {"taints": taints or None}, "status": status})

    def _node(self):
        return self._world.api.peek("Node", self._machine.name)

    def _statuses(self):
        return {each["type"]: each["status"] for each in self._node()["status"]["conditions"]}

    def _post(self, patch):
        self._world.ledger.as_(KUBERNETES).merge("Node", self._machine.name, patch)
