"""Reads who has cordoned nodes with `haulout drain`, and why."""

from haulout.api.cordon import NodeWithManagers
from haulout.api.marks import marks_of
from haulout.api.requester import Requester
from haulout.kube.interface import Api, ApiError


async def cordoned_by(api: Api, name: str) -> Requester | None:
    node = await api.get(NodeWithManagers, name)
    return node.cordoned_by if node else None


async def cordons(api: Api, pool: str | None) -> dict[str, Requester]:
    """By node. For `status`, which must also work for those who may read only pools."""
    try:
        nodes = (await api.list(NodeWithManagers, fields="spec.unschedulable=true")).items
    except ApiError:
        return {}
    return {
        node.name: by for node in nodes if pool in (None, marks_of(node).pool) and (by := node.cordoned_by)
    }
