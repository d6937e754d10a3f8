"""`haulout maintenance`. It needs only HostMaintenance objects, so the role haulout-maintenance suffices."""

import asyncio
import math
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated

import typer

from haulout.api import limits
from haulout.api.external.core import Node
from haulout.api.maintenance import EXPECTED_SECONDS, HostMaintenance, MaintenanceSpec, Phase
from haulout.api.marks import marks_of
from haulout.api.meta import ManagedMeta
from haulout.api.requester import END
from haulout.api.text import is_name
from haulout.cli.arguments import NodeName, duration_option, live_names, timeout_option
from haulout.cli.cluster import LATE, STALLED, on_cluster
from haulout.cli.connect import Context, Failure, Kubeconfig
from haulout.cli.kubectl_flags import Command, Program
from haulout.cli.output import Format, Log, Output, duration, show, show_json, warn
from haulout.cli.reason_events import record_events
from haulout.cli.signing import Signer, reason_option, signer
from haulout.cli.views.maintenance import message_of, phase_of, render_requests, request_json
from haulout.kube.interface import Api, ApiError
from haulout.plan.core.objects import has_finalizer
from haulout.plan.model.requesters import creator_of
from haulout.plan.status.maintenance import NO_NODE

POLL_SECONDS = 1.0
_LONGEST_NAME = 253
_LONGEST_SECONDS = 2**31 - 1

maintenance_command = typer.Typer(
    cls=Program,
    no_args_is_help=True,
    help="Borrow a node through the budget, and return it.",
)

Timeout = Annotated[
    float | None, timeout_option("Stop waiting after this long, such as 90s or 2h. By default, never.")
]


@maintenance_command.command("start", cls=Command)
def start_command(
    node: NodeName,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="What the node is needed for.")],
    expected: Annotated[
        float, duration_option("--expected", "How long the work should take. After that it raises an alert.")
    ] = EXPECTED_SECONDS,
    wait: Annotated[bool, typer.Option("--wait/--no-wait", help="Wait until the node is drained.")] = True,
    timeout: Timeout = None,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Queue for a slot, and wait until the node is drained and yours.

    If you run it again with the same reason, it goes back to waiting for your request.
    Exits 0 when the node is
    yours, 3 when only a person can unblock the request, and 4 when time is up. The request then stays.
    """
    if not is_name(node):
        raise typer.BadParameter("that is not the name of a node", param_hint="NODE")
    if not reason.strip() or len(reason) > limits.MAINTENANCE_REASON:
        raise typer.BadParameter(f"give 1 to {limits.MAINTENANCE_REASON} characters", param_hint="--reason")
    if not 0 < expected <= _LONGEST_SECONDS:
        raise typer.BadParameter(f"give 1 to {_LONGEST_SECONDS} seconds", param_hint="--expected")
    spec = MaintenanceSpec(node, reason, math.ceil(expected))
    on_cluster(kubeconfig, context, lambda api: _start(api, spec, wait, timeout, output))


@maintenance_command.command("end", cls=Command)
def end_command(
    node: NodeName,
    name: Annotated[
        str | None,
        typer.Option(
            metavar="REQUEST",
            help="Which request to end, if the node has several.",
            autocompletion=live_names(HostMaintenance),
        ),
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="End every request for the node.")] = False,
    reason: Annotated[str, reason_option("Why. `haulout history --node` shows it with your name.")] = "",
    wait: Annotated[bool, typer.Option("--wait/--no-wait", help="Wait until the node is back.")] = True,
    timeout: Timeout = None,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Return a node, or withdraw a request that still waits.

    The node is uncordoned once it is healthy, and keeps its slot until it has soaked. Exits 3 when it
    cannot return without a person, and 4 when time is up.
    """
    if name is not None and everything:
        raise typer.BadParameter("pass either --name or --all")

    async def end(api: Api) -> None:
        requests = _chosen(node, await _requests(api, node), name, everything)
        await _end(api, requests, await signer(api, reason), wait, timeout, output)

    on_cluster(kubeconfig, context, end)


@maintenance_command.command("list", cls=Command)
def list_command(
    output: Output = Format.TEXT, kubeconfig: Kubeconfig = None, context: Context = None
) -> None:
    """Show every request, and what it waits for."""
    requests = on_cluster(kubeconfig, context, _requests)
    if output is Format.JSON:
        show_json({"requests": [request_json(each) for each in requests]})
    else:
        show(render_requests(requests))


async def _requests(api: Api, node: str | None = None) -> list[HostMaintenance]:
    listing = await api.list(HostMaintenance)
    for each in listing.malformed:
        warn(f"HostMaintenance {each.key} cannot be read: {each.problem}")
    found = (each for each in listing.items if node in (None, each.spec.node_name))
    return sorted(found, key=lambda each: (each.spec.node_name, each.name))


async def _start(api: Api, spec: MaintenanceSpec, wait: bool, timeout: float | None, output: Format) -> None:
    node, as_text = spec.node_name, output is Format.TEXT
    earlier = [each for each in await _requests(api, node) if not each.deleting]
    sign = await signer(api, "")  # The spec has the reason.
    # Two people who shared a request would lose the node as soon as one of them ended it.
    mine = (each for each in earlier if sign.user and creator_of(each, each.spec).user == sign.user)
    same = next((each for each in mine if each.spec.reason == spec.reason), None)
    name = f"{node[: _LONGEST_NAME - 7].rstrip('.-')}-{secrets.token_hex(3)}"
    request = same or await api.create(
        HostMaintenance(metadata=ManagedMeta(name, annotations=sign.creation(spec)), spec=spec)
    )
    if as_text:
        show(f"{'Found' if same else 'Created'} the request {request.name}.")
    if same and same.spec.expected_seconds != spec.expected_seconds:
        warn(f"that request keeps its expected time of {duration(same.spec.expected_seconds)}")
    if wait:
        latest = await _follow(api, request, timeout, as_text, _is_answered)
        if latest is None or latest.deleting:
            raise Failure(f"someone has ended the request {request.name}, so {node} is not yours")
        request = latest
    if not as_text:
        show_json(request_json(request))
    if not wait and as_text:
        show("Do not touch the node until `haulout maintenance list` shows it as Ready.")
    elif wait and not request.status.has("Ready"):
        await _fail_to_start(api, request, timeout, is_new=same is None)


def _is_answered(request: HostMaintenance) -> bool:
    return request.deleting or request.status.has("Ready") or request.status.has("Stalled")


async def _fail_to_start(api: Api, request: HostMaintenance, timeout: float | None, *, is_new: bool) -> None:
    node, ready = request.spec.node_name, request.status.condition("Ready")
    if is_new and ready and ready.reason == NO_NODE.code:
        await _delete(api, request)
        raise Failure(f'no node "{node}"; the request was withdrawn')
    stays = f"The request stays in the queue until `haulout maintenance end {node}`"
    if request.status.has("Stalled"):
        raise Failure(f"{node} is not yours: {message_of(request)} {stays}", STALLED)
    raise Failure(f"{node} is not yours after {duration(timeout or 0)}: {message_of(request)} {stays}", LATE)


def _chosen(
    node: str, requests: list[HostMaintenance], name: str | None, everything: bool
) -> list[HostMaintenance]:
    """Another person's request is never ended by accident."""
    if name is not None:
        requests = [each for each in requests if each.name == name]
    if not requests:
        which = "no request" if name is None else f'no request "{name}"'
        raise Failure(f"{node} has {which} for maintenance; `haulout maintenance list` shows them all")
    active = [each for each in requests if not each.deleting]
    if len(active) > 1 and not everything:
        listed = ", ".join(f"{each.name} ({each.spec.reason})" for each in active)
        raise Failure(f"{node} has several requests: {listed}. Choose yours with --name, or pass --all")
    return active or requests


async def _end(
    api: Api, requests: list[HostMaintenance], sign: Signer, wait: bool, timeout: float | None, output: Format
) -> None:
    node, as_text = requests[0].spec.node_name, output is Format.TEXT
    for request in requests:
        is_signed = await _sign_end(api, request, sign)
        await _delete(api, request)
        if not is_signed:
            await record_events(api, sign, [request], "RequestEnded", f"ended the maintenance of {node}")
        if as_text:
            show(f"Ended the request {request.name}.")
    left = None
    for request in requests if wait else ():
        if left := await _follow(api, request, timeout, as_text, _cannot_return):
            break
    remaining = await _requests(api, node)
    if not as_text:
        names = [each.name for each in requests]
        show_json({"node": node, "ended": names, "remaining": [request_json(each) for each in remaining]})
    if left and _cannot_return(left):
        raise Failure(f"{node} has not returned: {message_of(left)}", STALLED)
    if left:
        raise Failure(f"{node} has not returned after {duration(timeout or 0)}: {message_of(left)}", LATE)
    if as_text and (others := [each.name for each in remaining if not each.deleting]):
        show(f"{node} is still wanted by {', '.join(others)}.")
    elif as_text:
        show(f"{node} returns once it is healthy." if remaining else f"The maintenance of {node} is over.")
    if not remaining and await _is_cordoned(api, node):
        warn(f"{node} keeps a cordon that is not Haulout's; `haulout uncordon {node}` lifts it")


async def _sign_end(api: Api, request: HostMaintenance, sign: Signer) -> bool:
    """Whether the controller will record it. It never sees the end of a request that has no finalizer."""
    if request.deleting or not has_finalizer(request):
        return False
    metadata = {"uid": request.metadata.uid, "annotations": sign.deletion(request, END)}
    try:
        signed = await api.patch(HostMaintenance, request.name, {"metadata": metadata})
    except ApiError:
        return False  # Returning the node matters more than the name on it.
    return signed.metadata.generation == request.metadata.generation and not signed.deleting


async def _is_cordoned(api: Api, name: str) -> bool:
    """False for someone whose role allows only maintenance."""
    try:
        node = await api.get(Node, name)
    except ApiError:
        return False
    return node is not None and node.spec.unschedulable and not marks_of(node).closed


def _cannot_return(request: HostMaintenance) -> bool:
    return request.status.phase is Phase.RETURNING and request.status.has("Stalled")


async def _delete(api: Api, request: HostMaintenance) -> None:
    try:
        await api.delete(HostMaintenance, request.name, uid=request.metadata.uid)
    except ApiError as error:
        if error.code != 404:
            raise


async def _follow(
    api: Api,
    request: HostMaintenance,
    timeout: float | None,
    as_text: bool,
    is_over: Callable[[HostMaintenance], bool],
) -> HostMaintenance | None:
    """The request as it is when it is over or time is up. None once it is gone."""
    log, began = Log(), time.monotonic()
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            while True:
                try:
                    latest = await api.get(HostMaintenance, request.name)
                    if latest is None or latest.metadata.uid != request.metadata.uid:
                        return None
                    request, news = latest, f"{phase_of(latest)}: {message_of(latest)}"
                except ApiError as error:
                    # The node may be the very one that serves the API.
                    if not error.unavailable:
                        raise
                    news = f"Still trying after: {error}"
                is_seen = request.status.phase is phase_of(request)
                if as_text and (is_seen or time.monotonic() - began > 3 * POLL_SECONDS):
                    log.say([news])
                if is_over(request):
                    break
                await asyncio.sleep(POLL_SECONDS)
    return request
