"""`--all-contexts`: the same question to every cluster in the kubeconfig."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from haulout.api.host import ManagedHost
from haulout.api.pool import HostPool
from haulout.cli.arguments import timeout_option
from haulout.cli.connect import Failure, connect, explain
from haulout.cli.output import duration
from haulout.kube.client import Client
from haulout.kube.config import KubeconfigError, contexts
from haulout.kube.interface import Api, ApiError
from haulout.operations.answers import Answer

CLUSTER_SECONDS = 20
_CLUSTERS_AT_ONCE = 32
T = TypeVar("T")

AllContexts = Annotated[
    bool, typer.Option("--all-contexts", help="Go to every cluster in the kubeconfig, concurrently.")
]
ClusterTimeout = Annotated[float, timeout_option("With --all-contexts, how long each cluster may take.")]


@dataclass(frozen=True)
class Clusters:
    """The clusters that a command's options choose."""

    kubeconfig: Path | None
    context: str | None
    every: bool
    seconds: float

    def __post_init__(self) -> None:
        if self.every and self.context is not None:
            raise typer.BadParameter("--all-contexts cannot be combined with --context")

    async def ask(
        self, work: Callable[[Client], Awaitable[T]], only: Iterable[str] | None = None
    ) -> list[Answer[T]]:
        """Of several clusters, each one's failure is its answer. That of a single cluster is raised."""
        if not self.every:
            async with connect(self.kubeconfig, self.context) as api:
                return [Answer(api.context, await work(api))]
        if only is None and not (only := contexts(self.kubeconfig)):
            raise Failure("the kubeconfig has no contexts")
        room = asyncio.Semaphore(_CLUSTERS_AT_ONCE)
        return await asyncio.gather(*(self._ask_one(context, work, room) for context in only))

    async def _ask_one(
        self, context: str, work: Callable[[Client], Awaitable[T]], room: asyncio.Semaphore
    ) -> Answer[T]:
        try:
            async with room, asyncio.timeout(self.seconds), connect(self.kubeconfig, context) as api:
                try:
                    return Answer(context, await work(api))
                except ApiError as error:
                    if error.code == 404 and await _lacks_haulout(api):
                        return Answer(context)
                    raise
        except TimeoutError:
            return Answer(context, error=f"no answer in {duration(self.seconds)}")
        except (ApiError, Failure, KubeconfigError) as error:
            return Answer(context, error=explain(error) or "no reason was given")


async def _lacks_haulout(api: Api) -> bool:
    """One missing CRD is a broken installation, which may well have hosts."""
    for kind in (HostPool, ManagedHost):
        try:
            await api.list(kind, fields="metadata.name=none")
        except ApiError as error:
            if error.code != 404:
                raise
        else:
            return False
    return True
