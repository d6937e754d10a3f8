"""Remembers the control plane's nodes, because deleting a Node does not take its member out of etcd."""

from haulout.api.state import CONTROL_PLANE_NODES
from haulout.plan.model.cluster import Pass
from haulout.plan.model.etcd import missing_members
from haulout.plan.model.pool import Pool


def remember_control_plane(run: Pass, pool: Pool) -> None:
    if not any(host.member.control_plane for host in pool.hosts):
        pool.update(control_plane=())
    elif not missing_members(run, pool):
        present = [name for name, member in run.nodes.items() if member.control_plane]
        pool.update(control_plane=tuple(present[:CONTROL_PLANE_NODES]))
