"""Leaves no pod detached, however `haulout drain` ends, and clears up after a run that was killed."""

import asyncio
import signal
from collections.abc import Container, Coroutine
from typing import Any

import typer

from haulout.api import names
from haulout.api.external.core import Node
from haulout.api.external.workloads import Pod
from haulout.cli.output import warn
from haulout.kube.interface import Api, ApiError
from haulout.plan.drain.detaching import reattach
from haulout.runtime.writes import send

_CONFLICTS = 10
_LATER = "`haulout uncordon NODE` gives back any pod that is still detached"


async def interruptible(work: Coroutine[Any, Any, None]) -> None:
    """Lets the work clean up after SIGTERM or a closed terminal, as asyncio does after Ctrl-C."""
    task, loop = asyncio.create_task(work), asyncio.get_running_loop()
    received: list[int] = []

    def interrupt(number: int) -> None:
        if not received:  # A second signal must not cut the clean-up short.
            received.append(number)
            task.cancel()

    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # As under nohup.
            loop.add_signal_handler(number, interrupt, number)
    try:
        await task
    except asyncio.CancelledError:
        if not received:
            raise
        raise typer.Exit(128 + received[0]) from None


async def give_back_pods(api: Api, nodes: Container[str]) -> None:
    """Those on these nodes, and those that a drain by hand left on a node that is no longer cordoned."""
    try:
        pods = (await api.list(Pod, labels=names.DETACHED_LABEL)).items
    except ApiError as error:
        if error.code != 403:  # Whoever may not list pods has not detached any.
            warn(f"cannot look for detached pods: {error}; {_LATER}")
        return
    # The messages come last, because printing fails once the terminal has gone.
    for message in await asyncio.gather(*(_give_back(api, pod, nodes) for pod in pods)):
        if message:
            warn(message)


async def _give_back(api: Api, pod: Pod, nodes: Container[str]) -> str:
    ours = pod.spec.node_name in nodes
    if not ours and pod.detachment and pod.detachment.pool:
        return ""
    try:
        node = await api.get(Node, pod.spec.node_name)
        # Kubernetes deletes the pods of a deleted Node, and another drain may be at work on a cordoned one.
        if node is None or (node.spec.unschedulable and not ours):
            return ""
        return f"{pod.key} was detached, and is back with its ReplicaSet" if await _reattach(api, pod) else ""
    except ApiError as error:
        return f"{pod.key} is still detached from its ReplicaSet: {error}; {_LATER}"


async def _reattach(api: Api, seen: Pod) -> bool:
    pod: Pod | None = seen
    conflicts = 0
    while pod and (patch := reattach(pod)):
        try:
            await send(api, patch)
            return True
        except ApiError as error:
            conflicts += 1
            if error.code not in (404, 409) or conflicts == _CONFLICTS:
                raise
        pod = await api.get(Pod, seen.name, seen.metadata.namespace)
    return False
