"""Arguments that several commands take, completed with live names."""

import asyncio
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from haulout.api import names
from haulout.api.durations import exact_seconds
from haulout.api.external.core import Node
from haulout.api.meta import Object
from haulout.api.pool import HostPool
from haulout.api.state import HostRevision
from haulout.kube.client import connect
from haulout.kube.config import KubeconfigError
from haulout.kube.interface import ApiError

ANSWER_SECONDS = 30
_COMPLETION_SECONDS = 3


def live_names(kind: type[Object], *, of_pool: bool = False) -> Callable[[typer.Context], list[str]]:
    """A completer. It stays silent about a cluster that is slow or refuses, since a shell is listening."""

    async def look_up(kubeconfig: str | None, context: str | None, pool: str | None) -> list[str]:
        path = Path(kubeconfig) if kubeconfig else None
        async with asyncio.timeout(_COMPLETION_SECONDS), connect(path, context) as api:
            listing = await api.list(kind, labels=f"{names.POOL_LABEL}={pool}" if of_pool and pool else "")
            return [each.name for each in listing.items]

    def complete(ctx: typer.Context) -> list[str]:
        # While an option still lacks its value, the parser leaves the arguments unassigned.
        pool = ctx.params.get("pool") or next(iter(ctx.args), None)
        try:
            return asyncio.run(look_up(ctx.params.get("kubeconfig"), ctx.params.get("context"), pool))
        except (ApiError, KubeconfigError, TimeoutError):
            return []

    return complete


def _seconds(given: object) -> float:
    duration = str(given)
    try:
        return float(exact_seconds(f"{duration}s" if duration.isdecimal() else duration))
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


def bare(name: str) -> str:
    """Without the kind that `kubectl get -o name` puts before it."""
    return re.sub(rf"^(node|hostpool(\.{re.escape(names.GROUP)})?)s?/(?=.)", "", name)


def _named(name: str | None) -> str | None:
    # An unset variable in a script must not widen a command from one pool or node to all.
    if name == "":
        raise typer.BadParameter("the name is empty")
    return name and bare(name)


def pool_argument(description: str) -> object:
    return typer.Argument(
        metavar="POOL", help=description, callback=_named, autocompletion=live_names(HostPool)
    )


def revision_option(flag: str, description: str) -> object:
    complete = live_names(HostRevision, of_pool=True)
    return typer.Option(flag, metavar="REVISION", help=description, callback=_named, autocompletion=complete)


def timeout_option(description: str) -> object:
    return duration_option("--timeout", description)


def duration_option(flag: str, description: str) -> object:
    return typer.Option(flag, metavar="DURATION", help=description, parser=_seconds)


Pool = Annotated[str, pool_argument("The HostPool.")]
AnyPool = Annotated[str | None, pool_argument("A HostPool. By default, all.")]
NodeName = Annotated[
    str, typer.Argument(metavar="NODE", help="The node.", callback=_named, autocompletion=live_names(Node))
]
OnlyNode = Annotated[
    str | None,
    typer.Option(
        "--node", metavar="NODE", help="Only this node.", callback=_named, autocompletion=live_names(Node)
    ),
]
AnswerTimeout = Annotated[float, timeout_option("How long to wait for the controller's answer.")]
