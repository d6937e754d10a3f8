"""`haulout uncordon`."""

from typing import Annotated

import typer

from haulout.cli.cluster import on_cluster
from haulout.cli.connect import Context, Failure, Kubeconfig
from haulout.cli.drain.nodes import NodeNames, NodeSelector, choose, require_a_choice, set_cordon
from haulout.cli.drain.surges import give_back_pods
from haulout.cli.output import Format, Output, show, show_json, warn
from haulout.kube.interface import Api
from haulout.plan.disruption.by_hand import uncordon_refusal


def uncordon_command(
    nodes: NodeNames = None,
    selector: NodeSelector = None,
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
        results = []
        for node in chosen:
            changed = (
                node.spec.unschedulable if dry_run else await set_cordon(api, node, False, uncordon_refusal)
            )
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
