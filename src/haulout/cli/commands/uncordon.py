"""`haulout uncordon`."""

from typing import Annotated

import typer

from haulout.api.cordon import UNCORDON
from haulout.cli.cluster import on_cluster
from haulout.cli.connect import Context, Failure, Kubeconfig
from haulout.cli.drain.nodes import NodeNames, NodeSelector, choose, require_a_choice, set_cordon
from haulout.cli.drain.surges import give_back_pods
from haulout.cli.output import Format, Output, show, show_json, warn
from haulout.cli.reason_events import EventReason, record_events
from haulout.cli.signing import signer
from haulout.kube.interface import Api
from haulout.plan.disruption.by_hand import uncordon_refusal


def uncordon_command(
    nodes: NodeNames = None,
    selector: NodeSelector = None,
    reason: EventReason = "",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would be done.")] = False,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Let a drained node take pods again. Haulout need not be installed.

    It refuses a node that Haulout needs to stay empty, such as one that is about to reboot.
    """
    require_a_choice(nodes, selector)

    async def uncordon(api: Api) -> None:
        chosen = await choose(api, nodes, selector)
        if refusal := next(filter(None, map(uncordon_refusal, chosen)), ""):
            raise Failure(f"{refusal}; nothing was changed")
        results, sign = [], await signer(api, reason)
        for node in chosen:
            changed = (
                node.spec.unschedulable
                if dry_run
                else await set_cordon(api, node, UNCORDON, uncordon_refusal)
            )
            if changed and not dry_run:
                await record_events(api, sign, [node], "Uncordoned", "uncordoned the node")
            elif not changed:
                sign.warn_unused(f"{node.name} was not cordoned")
            results.append({"name": node.name, "wasCordoned": changed})
            if output is Format.TEXT:
                done = "would be uncordoned" if dry_run else "is uncordoned"
                show(f"{node.name} {done if changed else 'was not cordoned'}")
            if not node.has("Ready"):
                warn(f"{node.name} is not Ready, so it takes no pods yet")
        if not dry_run:
            await give_back_pods(api, {node.name for node in chosen})
        if output is Format.JSON:
            show_json({"nodes": results, "dryRun": dry_run})

    on_cluster(kubeconfig, context, uncordon)
