"""Whether a person may cordon or uncordon nodes without asking the controller."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from haulout.api.external.core import Node
from haulout.api.host import ManagedHost
from haulout.api.marks import marks_of
from haulout.api.names import NO_POOL
from haulout.api.pool import HostPool
from haulout.plan.core.reasons import some
from haulout.plan.model.member import Member, Memo

_WAYS_OUT = (
    "`haulout maintenance start {node} --reason TEXT` waits for a slot and then drains it; "
    "--exceed-budget drains it regardless"
)


class Cluster(NamedTuple):
    """What the person may read. They may have no more rights than `kubectl drain` needs."""

    nodes: Mapping[str, Node] | None
    hosts: Mapping[str, ManagedHost]
    pools: Mapping[str, HostPool]


def drain_refusal(node: Node) -> str:
    """Haulout would uncordon such a node, or reboot it, while the person believes that it is theirs."""
    marks = marks_of(node)
    if marks.maintenance and marks.slot:
        return (
            f"{node.name} holds a slot for maintenance, and Haulout drains it; see `haulout maintenance list`"
        )
    if not (marks.slot or marks.cordon):
        return ""
    what = "holds a slot" if marks.slot else "was cordoned by Haulout"
    return (
        f"{node.name} {what}, and Haulout will uncordon it when it has finished with it; "
        f"`haulout explain {node.name}` says why, "
        f"and `haulout maintenance start {node.name} --reason TEXT` keeps it for you"
    )


def uncordon_refusal(node: Node) -> str:
    marks = marks_of(node)
    if marks.maintenance and marks.slot:
        return f"{node.name} is lent out; `haulout maintenance end {node.name}` returns it once it is healthy"
    if not marks.closed:
        return ""
    return (
        f"Haulout needs {node.name} to stay empty, and would cordon it again; "
        f"`haulout explain {node.name}` says why, and what ends that"
    )


def budget_refusals(chosen: Sequence[Node], cluster: Cluster) -> Iterator[str]:
    """One for each pool that would have more unavailable nodes than its budget allows."""
    nodes = {**(cluster.nodes or {}), **{node.name: node for node in chosen}}
    members = Memo().members(nodes, cluster.hosts, {})
    taken: dict[str, list[str]] = {}
    for member in (members[node.name] for node in chosen):
        # A node that is unavailable already takes nothing more out of service.
        if _pool_of(member) not in ("", NO_POOL) and not member.unavailable:
            taken.setdefault(_pool_of(member), []).append(member.name)
    for pool, names in taken.items():
        if problem := _budget_problem(pool, names, members, cluster):
            yield f"{problem}; {_WAYS_OUT.format(node=names[0])}"


def _pool_of(member: Member) -> str:
    return member.host.spec.pool if member.host else member.marks.pool


def _budget_problem(name: str, taken: list[str], members: Mapping[str, Member], cluster: Cluster) -> str:
    if cluster.nodes is None:
        return f"you may not list nodes, so what is left of the budget of {name} is unknown"
    inside = [member for member in members.values() if _pool_of(member) == name]
    out = {member.name for member in inside if member.unavailable or member.marks.slot}
    # A fenced host keeps its slot while its Node is deleted.
    out |= {host.name for host in cluster.hosts.values() if host.spec.pool == name and host.spec.attempt}
    pool = cluster.pools.get(name)
    budget = pool.spec.disruption.budget(len(inside)) if pool else 1
    if len(out) + len(taken) <= budget:
        return ""
    limit = f"of {budget}" if pool else "(taken to be 1, because the pool cannot be read)"
    already = f", with {some(out)} unavailable already" if out else ""
    return f"draining {some(taken)} would exceed the budget {limit} of the pool {name}{already}"
