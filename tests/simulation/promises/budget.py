from haulout.api import names
from haulout.api.external.core import Node
from haulout.api.host import ManagedHost, Step
from haulout.api.pool import HostPool
from tests.simulation.promises.judge import Judge, members


class Budget(Judge):
    """Haulout never takes an available host out of service when that would exceed `maxUnavailable`."""

    promise = "budget"

    def prepare(self):
        self._closed = set()
        """The attempts whose node has been out of service."""
        self.ledger.listen("Node", self._note_closed)

    def slot_given(self, host, earlier):
        def objection(view):
            if (pool := view.get(HostPool, host.spec.pool)) is None:
                return None
            present = members(view, pool)
            holders = [other.name for _, other in present if other and other.spec.attempt]
            if len(holders) >= _allowed(pool, present):
                return f"{host.name} gets a slot while {', '.join(holders)} hold all that there are"
            node = view.get(Node, host.name)
            masters = [
                other.name
                for other in view.all(ManagedHost)
                if other.spec.attempt and _is_control_plane(view.get(Node, other.name), other)
            ]
            if masters and _is_control_plane(node, host):
                return f"control-plane node {host.name} gets a slot while {masters[0]} holds one"
            return None

        if earlier is None:
            self.forbid(objection)

    def cordoned(self, node):
        def objection(view):
            host = view.get(ManagedHost, node.name)
            if host is None or not (host.spec.attempt or host.spec.hold):
                return f"{node.name} is cordoned without a slot"
            pool = view.get(HostPool, host.spec.pool)
            if pool is None or self._is_out(node, host):
                return None
            present = members(view, pool)
            out = [other.name for other, its_host in present if self._is_out(other, its_host)]
            if len(out) >= (allowed := _allowed(pool, present)):
                return f"{node.name} is cordoned while {', '.join(out)} are out, and the budget is {allowed}"
            return None

        self.forbid(objection)
        self._close(node.name)

    def _note_closed(self, entry):
        if entry.old and entry.old.raw["spec"].get("unschedulable"):
            self._close(entry.key)

    def _close(self, name):
        if (host := self.world.host(name)) and host.spec.attempt:
            self._closed.add((name, host.spec.attempt.id))

    def _is_out(self, node, host):
        """A slot counts from its cordon: until then it can be taken back at no cost."""
        attempt = host and host.spec.attempt
        return (
            node.spec.unschedulable
            or not node.has("Ready")
            or any(taint.key in names.AUTOSCALER_TAINTS for taint in node.spec.taints)
            or bool(host and host.spec.hold)
            or bool(
                attempt and attempt.step is not Step.GIVING_BACK and (node.name, attempt.id) in self._closed
            )
        )


def _allowed(pool, present):
    share = pool.spec.disruption.max_unavailable
    return max(1, share if isinstance(share, int) else -(-int(share[:-1]) * len(present) // 100))


def _is_control_plane(node, host):
    same = node is not None and node.metadata.uid == host.spec.node_uid
    return same and names.CONTROL_PLANE_LABELS[0] in node.metadata.labels
