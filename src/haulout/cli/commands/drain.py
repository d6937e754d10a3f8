"""`haulout drain`: the controller's drain as a one-off command, on any cluster."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import structlog
import typer

from haulout.api.cordon import cordon_patch
from haulout.api.external.core import Node
from haulout.api.external.workloads import Pod
from haulout.api.names import DRAIN_MANAGER
from haulout.api.policy import DrainRule
from haulout.api.requester import Requester
from haulout.cli.arguments import timeout_option
from haulout.cli.cluster import LATE, on_cluster
from haulout.cli.connect import Context, Failure, Kubeconfig
from haulout.cli.cordons import cordoned_by
from haulout.cli.drain.access import Access
from haulout.cli.drain.nodes import (
    NodeNames,
    NodeSelector,
    choose,
    require_a_choice,
    selecting,
    set_cordon,
    why_not_to_drain,
)
from haulout.cli.drain.rules import read_rules
from haulout.cli.drain.run import drain_node, foresee
from haulout.cli.drain.surges import interruptible
from haulout.cli.output import Format, Output, show, show_json, warn
from haulout.cli.reason_events import record_events
from haulout.cli.signing import Signer, reason_option, signer
from haulout.cli.views.drain import Outcome, preview_json, preview_lines, progress
from haulout.kube.client import Client
from haulout.kube.interface import Api
from haulout.plan.core.reasons import some
from haulout.plan.disruption.by_hand import drain_refusal
from haulout.plan.drain import DrainOrder, hopeless
from haulout.plan.drain.verdicts import on_node
from haulout.runtime.clock import utc_now


def drain_command(
    nodes: NodeNames = None,
    selector: NodeSelector = None,
    reason: Annotated[
        str,
        reason_option("Why. `haulout explain` and `status` show it with your name while the cordon lasts."),
    ] = "",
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
    surge: Annotated[
        bool,
        typer.Option(
            "--surge", help="Start each pod's replacement before evicting it, where its Deployment allows."
        ),
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the batches and the likely blockers. Change nothing.")
    ] = False,
    exceed_budget: Annotated[
        bool,
        typer.Option("--exceed-budget", help="Drain more of a pool's nodes than its maxUnavailable allows."),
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

    It refuses a node that holds a slot, and more nodes than a pool's budget allows. `haulout maintenance`
    waits for a slot instead.

    The node stays cordoned until `haulout uncordon`.
    Exits 0 when it is drained, 4 when time is up, and 1 when the drain failed.
    """
    require_a_choice(nodes, selector)
    if grace_period == 0:
        warn("using a grace period of 1s: with 0 a pod would vanish while its processes still run")
    order = DrainOrder(
        "drain",
        utc_now(),
        delete_pods=disable_eviction,
        by_hand=True,
        surge_all=surge,
        grace_seconds=None if grace_period < 0 else max(grace_period, 1),
        pod_selector=pod_selector,
        protect_unmanaged=not force,
        protect_empty_dirs=not delete_emptydir_data,
    )
    given = read_rules(rules) if rules else None
    # The watches would log into the display. Their troubles show as reasons.
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())

    async def work(api: Client) -> None:
        chosen = await choose(api, nodes, selector)
        refusal = await why_not_to_drain(api, chosen, exceed_budget=exceed_budget)
        if refusal and not dry_run:
            raise Failure(refusal)
        if pod_selector:  # The server judges it before anything is cordoned.
            with selecting("--pod-selector", pod_selector):
                await api.list(Pod, fields=on_node(chosen[0]), labels=pod_selector)
        access = Access(api, given if given is not None or await api.serves(DrainRule) else [])
        if dry_run:
            await _preview(access, chosen, order, output)
            if refusal:
                raise Failure(f"the drain would be refused: {refusal}")
        else:
            sign = await signer(api, reason)
            await interruptible(_drain(access, chosen, sign, order, timeout or None, output))

    on_cluster(kubeconfig, context, work, DRAIN_MANAGER)


async def _preview(access: Access, nodes: list[Node], order: DrainOrder, output: Format) -> None:
    forecasts = {node.name: await foresee(access, node, order) for node in nodes}
    if output is Format.JSON:
        show_json({"nodes": [preview_json(name, forecast) for name, forecast in forecasts.items()]})
    else:
        for name, forecast in forecasts.items():
            show(*preview_lines(name, forecast))
    if failing := [name for name, forecast in forecasts.items() if hopeless(forecast.blockers)]:
        raise Failure(f"the drain of {some(failing)} would fail")


async def _record_beside_cordon(api: Api, node: Node, sign: Signer) -> None:
    """An earlier cordon stays the work of whoever set it."""
    if await cordoned_by(api, node.name) == Requester(sign.user, reason=sign.reason):
        return
    if await record_events(api, sign, [node], "DrainRequested", "began to drain the node"):
        warn(f"{node.name} was cordoned already, so your reason is recorded only in an Event")


async def _drain(
    access: Access, nodes: list[Node], sign: Signer, order: DrainOrder, timeout: float | None, output: Format
) -> None:
    cordon = cordon_patch(Requester(sign.user, reason=sign.reason))
    # All first, so that no pod moves to a node whose turn is still to come.
    for node in nodes:
        if not await set_cordon(access.api, node, cordon, drain_refusal) and sign.reason:
            await _record_beside_cordon(access.api, node, sign)
    outcomes: list[Outcome] = []
    for node in nodes:
        with progress(node.name, output) as view:
            order = replace(order, started=utc_now())
            outcomes.append(await drain_node(access, node, cordon, order, timeout, view))
    if output is Format.JSON:
        show_json({"nodes": [outcome.as_json() for outcome in outcomes]})
    if undrained := [outcome for outcome in outcomes if outcome.result != "Drained"]:
        late = all(outcome.result == "TimedOut" for outcome in undrained)
        raise Failure("; ".join(outcome.complaint() for outcome in undrained), LATE if late else 1)
