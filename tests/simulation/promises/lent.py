from haulout.api.external.core import Node
from haulout.api.external.workloads import Pod
from haulout.api.host import Cause, ManagedHost, Step
from haulout.api.maintenance import HostMaintenance
from tests.simulation.promises.judge import Judge


class Lent(Judge):
    """A node is handed over cordoned, drained and in a slot. It is then left alone until it is given back."""

    promise = "one-hand"

    def prepare(self):
        self.ledger.listen("Node", self._node_written)
        self.ledger.listen("ManagedHost", self._host_written)
        self.ledger.listen("HostMaintenance", self._request_written)

    def _leave_alone(self, name, deed):
        self.forbid(lambda view: is_lent(view, name) and f"{name} {deed} during its maintenance")

    def slot_given(self, host, earlier):
        if host.spec.attempt.cause is not Cause.MAINTENANCE:
            self._leave_alone(host.name, f"gets a slot for its {host.spec.attempt.cause.lower()}")

    def granted(self, host):
        self.require(host.spec.attempt.cause is not Cause.MAINTENANCE, f"maintenance reboots {host.name}")
        self._leave_alone(host.name, "is granted a reboot")

    def fencing(self, name):
        self._leave_alone(name, "is fenced")

    def rebooting(self, node, claim):
        self.require(not is_lent(self.truth, node.name), f"{node.name} is rebooted during its maintenance")

    def _node_written(self, entry):
        old, new = entry.both(Node)
        if entry.author.is_haulout and old.spec.unschedulable and not new.spec.unschedulable:
            self._leave_alone(new.name, "is uncordoned")

    def _host_written(self, entry):
        old, new = (host and host.spec.attempt for host in entry.both(ManagedHost))
        if entry.author.is_haulout and old and new and (old.step, new.step) == (Step.RETURNING, Step.SOAKING):
            self.forbid(lambda view: _unready(view, entry.key))

    def handed_over(self, host):
        self.forbid(lambda view: self._pod_left(view, host.name))

    def _pod_left(self, view, name):
        node = view.get(Node, name)
        for pod in view.all(Pod) if node and node.has("Ready") else ():
            app = self.world.workloads.app_of(pod)
            must_go = app and app.fate != "stays" and not (app.ignores_cordon or pod.finished)
            if pod.spec.node_name == name and must_go:
                return f"{name} is handed over under pod {pod.name}"
        return None

    def _request_written(self, entry):
        old, new = entry.both(HostMaintenance)
        if entry.author.is_haulout and new and new.status.has("Ready") and not old.status.has("Ready"):
            self.forbid(lambda view: _not_set_aside(view, new.spec.node_name))

    def at_the_end(self):
        for request in self.world.api.all(HostMaintenance):
            ready = request.status.condition("Ready")
            self.require(ready and ready.message, f"the status of {request.name} says nothing")
            if request.deleting:
                self.require(request.status.has("Stalled"), f"{request.name} never ends: {ready.message}")
            elif ready.status == "True":
                self.require(request.status.has("Overdue"), f"{request.name} never becomes overdue")


def is_lent(view, name):
    requests = view.all(HostMaintenance)
    return any(
        each.spec.node_name == name and each.status.ready_at and not each.deleting for each in requests
    )


def _unready(view, name):
    node = view.get(Node, name)
    return node and not node.has("Ready") and f"{name} returns from its maintenance, and is not Ready"


def _not_set_aside(view, name):
    node, host = view.get(Node, name), view.get(ManagedHost, name)
    set_aside = node and node.spec.unschedulable and host and host.spec.attempt
    return not set_aside and f"the maintenance of {name} is Ready, and it is not cordoned in a slot"
