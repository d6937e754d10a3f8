"""What every command that talks to a cluster shares: its options, and how it fails."""

import asyncio
import signal
from collections.abc import Coroutine
from contextlib import AbstractAsyncContextManager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from haulout.api import names
from haulout.kube.config import KubeconfigError, contexts
from haulout.kube.interface import ApiError, NotInstalledError

if TYPE_CHECKING:
    from haulout.kube.client import Client

_RETRY_SECONDS = 60
T = TypeVar("T")


def _complete_context(ctx: typer.Context, incomplete: str) -> list[str]:
    kubeconfig = ctx.params.get("kubeconfig")
    try:
        return [name for name in contexts(kubeconfig and Path(kubeconfig)) if name.startswith(incomplete)]
    except KubeconfigError:
        return []


Kubeconfig = Annotated[
    Path | None,
    typer.Option(
        "--kubeconfig", metavar="FILE", help="The kubeconfig. By default, the one that kubectl would use."
    ),
]
Context = Annotated[
    str | None,
    typer.Option(
        "--context", metavar="NAME", help="The kubeconfig's context to use.", autocompletion=_complete_context
    ),
]
Namespace = Annotated[str, typer.Option("--namespace", "-n", metavar="NAME", help="Haulout's own namespace.")]
"""Its default is `names.DEFAULT_NAMESPACE`."""


class Failure(Exception):
    """Ends a command with one line and a non-zero exit."""

    def __init__(self, message: str, exit_code: int = 1) -> None:
        super().__init__(message)
        self.exit_code = exit_code


def connect(
    kubeconfig: Path | None, context: str | None, program: str = "haulout"
) -> AbstractAsyncContextManager["Client"]:
    """A client that waits for a busy server. Unlike the controller, a command has no next pass."""
    from haulout.kube import client  # Commands that need no cluster start faster without it.

    return client.connect(kubeconfig, context, retry_seconds=_RETRY_SECONDS, program=program)


def run(command: Coroutine[Any, Any, T]) -> T:
    try:
        return asyncio.run(command)
    except KeyboardInterrupt:
        raise typer.Exit(130) from None
    except Exception as raised:
        error = raised
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, typer.Exit | typer.Abort):
            raise error from None
        if not isinstance(error, Failure | ApiError | KubeconfigError):
            raise
        from haulout.cli.output import fail  # Rich would only make a running agent larger.

        fail(" ".join(explain(error).split()), error.exit_code if isinstance(error, Failure) else 1)


async def until_signalled(service: Coroutine[Any, Any, object]) -> None:
    """Runs a process's main task, and cancels it at SIGTERM or SIGINT."""
    task = asyncio.create_task(service)
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    with suppress(asyncio.CancelledError):
        await task


def explain(error: Exception) -> str:
    if not isinstance(error, ApiError):
        return str(error)
    if error.code == 401:
        return f"not logged in to the cluster: {error}"
    if isinstance(error, NotInstalledError) and error.api_version == names.API_VERSION:
        return f"{error}: install Haulout, or its CRDs with `haulout crds | kubectl apply --server-side -f -`"
    return error.message
