"""`haulout drain`: the controller's drain as a one-off command, on any cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import structlog
import typer

from haulout.api.external.core import Node
from haulout.api.external.workloads import Pod
from haulout.api.policy import DrainRule
from haulout.cli.arguments import bare, live_names, timeout_option
from haulout.cli.cluster import LATE, on_cluster
from haulout.cli.connect import Context, Failure, Kubeconfig
from haulout.cli.drain.access import Access
from haulout.cli.drain.rules import read_rules
from haulout.cli.drain.run import cordon, drain_node, foresee
from haulout.cli.output import Format, Output, show, show_json, warn
from haulout.cli.views.drain import Outcome, preview_json, preview_lines, progress
from haulout.kube.client import Client
from haulout.kube.interface import ApiError
from haulout.plan.core.reasons import some
from haulout.plan.drain import DrainOrder, hopeless
from haulout.plan.drain.verdicts import on_node
from haulout.runtime.clock import utc_now


def drain_command(
    nodes: Annotated[
        list[str] | None,
        typer.Argument(metavar="NODE", help="The nodes.", autocompletion=live_names(Node)),
    ] = None,
    selector: Annotated[
        str | None,
        typer.Option("--selector", "-l", metavar="LABELS", help="Drain the nodes with these labels."),
    ] = None,
    pod_selector: Annotated[
        str, typer.Option("--pod-selector", metavar="LABELS", help="Only the pods with these labels.")
    ] = "",
    rules: Annotated[
        list[Path] | None,
        typer.Option(
            "--rules",
            metavar="FILE",
            help="DrainRules or MachineDrainRules to use instead of the cluster's. May be repeated.",
        ),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the batches and the likely blockers. Change nothing.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Evict pods that no controller would replace.")
    ] = False,
    delete_emptydir_data: Annotated[
        bool,
        typer.Option("--delete-emptydir-data", help="Evict pods with emptyDir volumes, whose data is lost."),
    ] = False,
    ignore_daemonsets: Annotated[
        bool, typer.Option("--ignore-daemonsets", help="Always on: DaemonSet pods stay.")
    ] = False,
    disable_eviction: Annotated[
        bool, typer.Option("--disable-eviction", help="Delete pods instead, past PodDisruptionBudgets.")
    ] = False,
    grace_period: Annotated[
        int,
        typer.Option(
            "--grace-period",
            metavar="SECONDS",
            help="Time for each pod to stop. If negative, the pod's own.",
        ),
    ] = -1,
    timeout: Annotated[
        float | None, timeout_option("Give up on a node after this long, such as 10m. By default, never.")
    ] = None,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Cordon a node and drain it by the DrainRules. Haulout need not be installed.

    The node stays cordoned. Exits 0 when it is drained, 4 when time is up, and 1 when the drain failed.
    """
    if bool(nodes) == (selector is not None):
        raise typer.BadParameter("give either NODE or --selector")
    # An unset variable in a script must not select every node.
    if not all(name.strip() for name in nodes or [selector or ""]):
        raise typer.BadParameter("the node's name or the selector is empty")
    if grace_period == 0:
        warn("using a grace period of 1s: with 0 a pod would vanish while its processes still run")
    order = DrainOrder(
        "drain",
        utc_now(),
        delete_pods=disable_eviction,
        grace_seconds=None if grace_period < 0 else max(grace_period, 1),
        pod_selector=pod_selector,
        protect_unmanaged=not force,
        protect_empty_dirs=not delete_emptydir_data,
    )
    given = read_rules(rules) if rules else None
    # The watches would log into the display. Their troubles show as reasons.
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())

    async def work(api: Client) -> None:
        chosen = await _choose(api, nodes or [], selector)
        if pod_selector:  # The server judges it before anything is cordoned.
            with _selecting("--pod-selector", pod_selector):
                await api.list(Pod, fields=on_node(chosen[0]), labels=pod_selector)
        access = Access(api, given if given is not None or await api.serves(DrainRule) else [])
        if dry_run:
            await _preview(access, chosen, order, output)
        else:
            await _drain(access, chosen, order, timeout or None, output)

    on_cluster(kubeconfig, context, work)


@contextmanager
def _selecting(flag: str, selector: str) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.code != 400:
            raise
        raise Failure(f"{flag} {selector!r} is not a label selector: {error}") from None


async def _choose(api: Client, names: list[str], selector: str | None) -> list[Node]:
    if selector is not None:
        with _selecting("--selector", selector):
            listing = await api.list(Node, labels=selector)
        if listing.malformed:
            raise Failure(f"node {listing.malformed[0].key} cannot be read: {listing.malformed[0].problem}")
        if not listing.items:
            raise Failure(f"no node matches {selector}")
        return listing.items
    nodes = []
    for name in dict.fromkeys(map(bare, names)):
        if (node := await api.get(Node, name)) is None:
            raise Failure(f'no node "{name}"')
        nodes.append(node)
    return nodes


async def _preview(access: Access, nodes: list[Node], order: DrainOrder, output: Format) -> None:
    forecasts = {node.name: await foresee(access, node, order) for node in nodes}
    if output is Format.JSON:
        show_json({"nodes": [preview_json(name, forecast) for name, forecast in forecasts.items()]})
    else:
        for name, forecast in forecasts.items():
            show(*preview_lines(name, forecast))
    if failing := [name for name, forecast in forecasts.items() if hopeless(forecast.blockers)]:
        raise Failure(f"the drain of {some(failing)} would fail")


async def _drain(
    access: Access, nodes: list[Node], order: DrainOrder, timeout: float | None, output: Format
) -> None:
    # All first, so that no pod moves to a node whose turn is still to come.
    for node in nodes:
        await cordon(access.api, node)
    outcomes: list[Outcome] = []
    for node in nodes:
        with progress(node.name, output) as view:
            outcomes.append(await drain_node(access, node, replace(order, started=utc_now()), timeout, view))
    if output is Format.JSON:
        show_json({"nodes": [outcome.as_json() for outcome in outcomes]})
    if undrained := [outcome for outcome in outcomes if outcome.result != "Drained"]:
        late = all(outcome.result == "TimedOut" for outcome in undrained)
        raise Failure("; ".join(outcome.complaint() for outcome in undrained), LATE if late else 1)
