import msgspec

from haulout.api import names
from haulout.api.external.core import Node
from haulout.api.external.remediation import remediation_kind
from haulout.api.external.workloads import Pod
from haulout.api.host import Cause, ManagedHost, Step
from haulout.api.pool import HostPool, TemplateReference
from tests.simulation import remediator
from tests.simulation.promises.judge import Judge, members
from tests.simulation.promises.lent import is_lent

_REMEDIATION = remediation_kind(msgspec.convert(remediator.TEMPLATE, TemplateReference))


class Budget(Judge):
    """Haulout never takes an available host out of service when that would exceed `maxUnavailable`.

    Nor does it exceed the cluster's cap, or take a second control-plane node.
    """

    promise = "budget"

    def prepare(self):
        self._closed = set()
        """The attempts whose node has been out of service."""
        self.ledger.listen("Node", self._note_closed)
        self.ledger.listen("ManagedHost", self._host_written)

    def slot_given(self, host, earlier):
        if earlier is None:
            for rule in (_over_pool_budget, self._over_cap, _second_control_plane_slot):
                self.forbid(lambda view, rule=rule: rule(view, host))

    def granted(self, host):
        self.forbid(lambda view: _second_member(view, host))

    def handed_over(self, host):
        self.forbid(lambda view: _second_member(view, host))

    def fencing(self, name):
        if host := self.decided_on.get(ManagedHost, name):
            self.forbid(lambda view: _second_member(view, host))

    def _over_cap(self, view, host):
        pools = view.all(HostPool)
        if _is_down(view, host):
            return None
        present = {pool.name: members(view, pool) for pool in pools}
        managed, share = sum(map(len, present.values())), self.world.settings.max_unavailable
        budgets = [] if share else [_allowed(pool, present[pool.name]) for pool in pools]
        cap = max([_hosts_in(share or "25%", managed), *budgets])
        holders = [
            other.name for each in present.values() for _, other in each if other and other.spec.attempt
        ]
        outside = (each for each in view.all(ManagedHost) if each.spec.pool == names.NO_POOL)
        holders += [each.name for each in outside if each.spec.attempt and _keeps_its_slot(view, each)]
        holders = [name for name in holders if not self._could_have_come_later(name)]
        return (
            len(holders) >= cap
            and f"{host.name} gets a slot beside {holders}, and the cluster's cap is {cap}"
        )

    def _could_have_come_later(self, name):
        """One pass's writes arrive in any order, and the cap does not hold a host that is down."""
        before = self.decided_on.get(ManagedHost, name)
        return before and not before.spec.attempt and _is_down(self.decided_on, before)

    def _host_written(self, entry):
        """A remediator may act on the node until its object is gone."""
        old, new = entry.both(ManagedHost)
        if old and new and entry.author.is_haulout and old.spec.attempt and not new.spec.hold:
            stays_closed = new.spec.attempt and new.spec.attempt.step not in (Step.SOAKING, Step.GIVING_BACK)
            if old.spec.attempt.step not in (Step.SOAKING, Step.GIVING_BACK) and not stays_closed:
                self.forbid(lambda view: _still_remediated(view, new))

    def cordoned(self, node):
        def objection(view):
            host = view.get(ManagedHost, node.name)
            if host is None and view.get(_REMEDIATION, f"{remediator.TEMPLATE['namespace']}/{node.name}"):
                return None  # It has registered again, and its remediator has not let go of it.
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
            or any(
                taint.key in (*names.AUTOSCALER_TAINTS, names.OUT_OF_SERVICE_TAINT)
                for taint in node.spec.taints
            )
            or bool(host and host.spec.hold)
            or bool(
                attempt and attempt.step is not Step.GIVING_BACK and (node.name, attempt.id) in self._closed
            )
        )


def _keeps_its_slot(view, host):
    """A Node that registers again is a new host. The old one's slot lasts only while it is lent."""
    node = view.get(Node, host.name)
    return node and (node.metadata.uid == host.spec.node_uid or is_lent(view, host.name))


def _over_pool_budget(view, host):
    if (pool := view.get(HostPool, host.spec.pool)) is None:
        return None
    present, node = members(view, pool), view.get(Node, host.name)
    holders = [other for _, other in present if other and other.spec.attempt]
    if host.spec.attempt.cause is Cause.REPAIR and node and not node.has("Ready"):
        holders = [other for other in holders if not _has_been_fenced(view, other)]
    full = len(holders) >= _allowed(pool, present)
    return full and f"{host.name} gets a slot while {[each.name for each in holders]} hold all that there are"


def _has_been_fenced(view, host):
    attempt = host.spec.attempt
    succeeded = any(each.has("Succeeded", "True") for each in _objects_of(view, host))
    return attempt.cause is Cause.REPAIR and (succeeded or attempt.step in (Step.CLEANING_UP, Step.SOAKING))


def _objects_of(view, host):
    owned = view.all(_REMEDIATION)
    return [each for each in owned if any(o.uid == host.metadata.uid for o in each.metadata.owner_references)]


def _still_remediated(view, host):
    return _objects_of(view, host) and f"{host.name} returns to service before its remediator has let go"


def _second_control_plane_slot(view, host):
    masters = [
        other.name
        for other in view.all(ManagedHost)
        if other.spec.attempt and _is_control_plane(view.get(Node, other.name), other)
    ]
    if masters and _is_control_plane(view.get(Node, host.name), host):
        return f"control-plane node {host.name} gets a slot while {masters[0]} holds one"
    return None


def _second_member(view, host):
    if not _is_control_plane(view.get(Node, host.name), host):
        return None
    for node in view.all(Node):
        if node.name != host.name and _has_control_plane_role(node):
            etcd = view.get(Pod, f"kube-system/etcd-{node.name}")
            if not node.has("Ready") or (etcd and not etcd.ready):
                return f"control-plane node {host.name} is to reboot while {node.name} is not healthy"
    return None


def _is_down(view, host):
    node = view.get(Node, host.name)
    return node is None or not node.has("Ready") or host.spec.hold


def _allowed(pool, present):
    return _hosts_in(pool.spec.disruption.max_unavailable, len(present))


def _hosts_in(share, total):
    return max(1, share if isinstance(share, int) else -(-int(share[:-1]) * total // 100))


def _has_control_plane_role(node):
    return any(
        f"node-role.kubernetes.io/{role}" in node.metadata.labels for role in ("control-plane", "etcd")
    )


def _is_control_plane(node, host):
    return node is not None and node.metadata.uid == host.spec.node_uid and _has_control_plane_role(node)
