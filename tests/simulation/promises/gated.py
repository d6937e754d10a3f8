from haulout.api.external.core import Node
from haulout.api.gate import HealthGate
from haulout.api.host import Cause, ManagedHost
from haulout.api.pool import HostPool
from haulout.api.state import HostPoolState
from tests.simulation.gates import KIND
from tests.simulation.promises.judge import Judge

_INSTANT_SECONDS = 1


class Gated(Judge):
    """No serving host gets a slot for an update or a reboot past a HealthGate.

    The gate has passed for `passingSeconds`, counted from the last slot and from the last uncordon.
    """

    promise = "gated"

    def slot_given(self, host, earlier):
        if host.spec.attempt.cause not in (Cause.REPAIR, Cause.MAINTENANCE) and not host.spec.hold:
            for name in self.ledger.by_object["HealthGate"]:
                self.forbid(lambda view, name=name: self._objection(view, host, view.get(HealthGate, name)))

    def _objection(self, view, host, gate):
        pool, node = view.get(HostPool, host.spec.pool), view.get(Node, host.name)
        if not (
            gate and gate.spec.resource and pool and node and self._applies(view, gate, pool, host, node)
        ):
            return None
        said = f"{host.name} gets a slot, though gate {gate.name}"
        report = view.entry(KIND, gate.name)
        if not _passes(gate, report, host.name):
            return f"{said} does not pass"
        # What happened while its watches were silent, the controller cannot time.
        controller, decided = self.world.controller, self.world.timeline.context.seconds
        start = decided - gate.spec.passing_seconds + _INSTANT_SECONDS
        if controller is None or max(controller.stalled_until.values(), default=0) > start:
            return None
        for entry in reversed(self.ledger.entries[: view.revision]):
            if entry.seconds <= start:
                return None
            known = (
                entry.revision <= view.horizon(entry.kind) or entry.author is self.ledger.entries[-1].author
            )
            if known and (event := self._restarts_the_count(view, gate, entry, host.name)):
                return f"{said} has passed for only {decided - entry.seconds:.0f} s since {event}"
        return None

    def _applies(self, view, gate, pool, host, node):
        going_back = host.spec.attempt.cause is Cause.ROLLBACK
        if not gate.spec.pool_selector.matches(pool.metadata.labels):
            return False
        if going_back and not node.has("Ready", "True"):
            return False
        if not gate.spec.judges_release:
            return True
        state = view.get(HostPoolState, pool.name)
        # An edit back to the deployed release under another tag is a Revert, and then a new revision.
        history = state.spec.history if state else ()
        undone = any(each.cause in ("Undo", "Revert") for each in history if each.order == history[-1].order)
        return not (going_back or undone or host.spec.last_failure)

    def _restarts_the_count(self, view, gate, entry, name):
        if not (entry.old and entry.new):
            return None
        if (entry.kind, entry.key) == (KIND, gate.name):
            return None if _holds(gate, entry.old, name) else "it last failed"
        host = view.get(ManagedHost, entry.key) if entry.kind in ("Node", "ManagedHost") else None
        pool = host and view.get(HostPool, host.spec.pool)
        if not (pool and gate.spec.pool_selector.matches(pool.metadata.labels)):
            return None
        old, new = entry.old.raw["spec"], entry.new.raw["spec"]
        if entry.kind == "ManagedHost":
            return f"the slot of {entry.key}" if "attempt" in new.keys() - old else None
        returns = old.get("unschedulable") and not new.get("unschedulable") and entry.author.is_haulout
        # A node that is uncordoned while it is not Ready has yet to come back.
        return f"the return of {entry.key}" if returns and entry.new.decode(Node).has("Ready") else None


def _passes(gate, report, node):
    return bool(report and report.new) and _holds(gate, report.new, node)


def _holds(gate, version, node):
    status = version.raw["status"]
    return status["health"] == "OK" if gate.name == "storage" else node not in status["failing"]
