"""Chooses, cordons and uncordons the nodes of `haulout drain` and `haulout uncordon`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, TypeVar

import typer

from haulout.api.cordon import UNCORDON
from haulout.api.external.core import Node
from haulout.api.host import ManagedHost
from haulout.api.marks import marks_of
from haulout.api.meta import Object
from haulout.api.names import CORDON_ANNOTATION
from haulout.api.patch import Json
from haulout.api.pool import HostPool
from haulout.cli.arguments import bare, live_names
from haulout.cli.connect import Failure
from haulout.kube.interface import Api, ApiError
from haulout.plan.disruption.by_hand import Cluster, budget_refusals, drain_refusal

NodeNames = Annotated[
    list[str] | None, typer.Argument(metavar="NODE", help="The nodes.", autocompletion=live_names(Node))
]
NodeSelector = Annotated[
    str | None, typer.Option("--selector", "-l", metavar="LABELS", help="The nodes with these labels.")
]
_CONFLICTS = 10
Kind = TypeVar("Kind", bound=Object)


def require_a_choice(names: list[str] | None, selector: str | None) -> None:
    if bool(names) == (selector is not None):
        raise typer.BadParameter("give either NODE or --selector")
    # An unset variable in a script must not select every node.
    if not all(name.strip() for name in names or [selector or ""]):
        raise typer.BadParameter("the node's name or the selector is empty")


@contextmanager
def selecting(flag: str, selector: str) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.code != 400:
            raise
        raise Failure(f"{flag} {selector!r} is not a label selector: {error}") from None


async def choose(api: Api, names: list[str] | None, selector: str | None) -> list[Node]:
    if selector is None:
        return [await _get(api, name) for name in dict.fromkeys(map(bare, names or ()))]
    with selecting("--selector", selector):
        listing = await api.list(Node, labels=selector)
    if listing.malformed:
        raise Failure(f"node {listing.malformed[0].key} cannot be read: {listing.malformed[0].problem}")
    if not listing.items:
        raise Failure(f"no node matches {selector}")
    return listing.items


async def why_not_to_drain(api: Api, nodes: list[Node], *, exceed_budget: bool) -> str:
    if held := next(filter(None, map(drain_refusal, nodes)), ""):
        return held
    if exceed_budget or not any(marks_of(node).pool for node in nodes):
        return ""
    cluster = Cluster(
        await _if_allowed(api, Node),
        await _if_allowed(api, ManagedHost) or {},
        await _if_allowed(api, HostPool) or {},
    )
    return next(budget_refusals(nodes, cluster), "")


async def set_cordon(api: Api, node: Node, patch: Json, refusal: Callable[[Node], str]) -> bool:
    """Whether it had to change. The write fails if the controller took the node since it was last read."""
    cordoned = patch is not UNCORDON
    for _ in range(_CONFLICTS):
        if why := refusal(node):
            raise Failure(why)
        changes = node.spec.unschedulable != cordoned
        if not changes and (cordoned or CORDON_ANNOTATION not in node.metadata.annotations):
            return False
        metadata = {**patch["metadata"], "resourceVersion": node.metadata.resource_version}
        try:
            await api.patch(Node, node.name, {**patch, "metadata": metadata})
        except ApiError as error:
            if error.code != 409:
                raise
            node = await _get(api, node.name)
        else:
            return changes
    raise Failure(f"{node.name} keeps changing, so try again")


async def _get(api: Api, name: str) -> Node:
    if (node := await api.get(Node, name)) is None:
        raise Failure(f'no node "{name}"')
    return node


async def _if_allowed(api: Api, kind: type[Kind]) -> dict[str, Kind] | None:
    try:
        return {each.name: each for each in (await api.list(kind)).items}
    except ApiError as error:
        if error.code not in (403, 404):
            raise
        return None
