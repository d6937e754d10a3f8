"""`haulout history`."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Annotated

import typer

from haulout.api.history import HostWithHistory
from haulout.api.host import Cause
from haulout.api.policy import QuarantinedRelease
from haulout.api.pool import HostPool
from haulout.api.state import HostPoolState, HostRevision, StateSpec
from haulout.cli.arguments import OnlyNode, pool_argument, revision_option
from haulout.cli.cluster import belongings, get_pool, on_cluster
from haulout.cli.connect import Context, Failure, Kubeconfig
from haulout.cli.output import Format, Output, console, in_full, show, show_json, warn
from haulout.cli.views.disruptions import act_json, disruption_json, render_acts, render_disruptions
from haulout.cli.views.history import render_history, render_package_updates, row_json
from haulout.cli.views.timeline import MOST_ROWS, render_timeline, timeline_json
from haulout.kube.interface import Api
from haulout.operations.disruptions import acts_on, disruptions_of, has_unreadable
from haulout.operations.history import history
from haulout.operations.timeline import timeline
from haulout.plan.core.reasons import some
from haulout.plan.drivers import driver_for
from haulout.plan.model.quarantine import quarantine_from

_WIDTH_IN_A_PIPE = 80


def history_command(
    pool: Annotated[str | None, pool_argument("The HostPool. It may be left out with --node.")] = None,
    node: OnlyNode = None,
    as_chart: Annotated[bool, typer.Option("--timeline", help="Draw the latest rollout as a chart.")] = False,
    revision: Annotated[
        str | None, revision_option("--revision", "With --timeline: the rollout of this revision.")
    ] = None,
    every_host: Annotated[
        bool, typer.Option("--all", help=f"With --timeline: a row for each host, even above {MOST_ROWS}.")
    ] = False,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show what happened to a pool or a node, and who asked for it.

    For a pool: its revisions or package updates, and requests. For a node: its last 20 disruptions.
    """
    if (revision or every_host) and not as_chart:
        raise typer.BadParameter("--revision and --all go with --timeline")
    if node and as_chart:
        raise typer.BadParameter("--timeline draws a pool, so it does not go with --node")
    if node:
        on_cluster(kubeconfig, context, lambda api: _show_node(api, node, pool, output))
    elif not pool:
        raise typer.BadParameter("name a pool" if as_chart else "name a pool, or a node with --node")
    elif as_chart:
        on_cluster(kubeconfig, context, lambda api: _show_timeline(api, pool, revision, every_host, output))
    else:
        on_cluster(kubeconfig, context, lambda api: _show_pool(api, pool, output))


async def _show_pool(api: Api, pool: str, output: Format) -> None:
    found = await get_pool(api, pool)
    revisions = await belongings(api, HostRevision, found)
    stored = await api.get(HostPoolState, pool)
    state = stored.spec if stored else StateSpec("")
    quarantines = (await api.list(QuarantinedRelease)).items
    # A quarantine may name another pool's revision with the same content.
    named = {each.spec.revision for each in quarantines} - {"", *revisions}
    others = {name: other for name in named if (other := await api.get(HostRevision, name))}
    active = [rule for each in quarantines if (rule := quarantine_from(each, revisions | others))]
    rows, acts = history(state, revisions, active), acts_on(state)
    updates = [each for each in state.outcomes if each.cause is Cause.PACKAGE_UPDATE]
    if output is Format.JSON:
        show_json(
            {
                "pool": pool,
                "history": list(map(row_json, rows)),
                "packageUpdates": in_full(tuple(updates)),
                "actions": list(map(act_json, acts)),
            }
        )
        return
    if driver_for(found.spec.driver).installs_own_updates:
        show(render_package_updates(updates) if updates else f"{pool} has no package update on record.")
    else:
        show(render_history(rows) if rows else f"{pool} has no revisions.")
    if acts:
        show("", render_acts(acts))


async def _show_node(api: Api, node: str, pool: str | None, output: Format) -> None:
    host = await api.get(HostWithHistory, node)
    if host is None:
        await api.list(HostPool)  # Says so if the CRDs are missing.
        raise Failure(f'no pool has a node "{node}", and a history is kept only while one has')
    if pool and host.spec.pool != pool:
        raise Failure(f"{node} belongs to {host.spec.pool}, not to {pool}")
    _warn_of_unreadable([host])
    disruptions = disruptions_of(host, datetime.now(UTC))
    if output is Format.JSON:
        show_json(
            {"node": node, "pool": host.spec.pool, "disruptions": list(map(disruption_json, disruptions))}
        )
    else:
        show(render_disruptions(disruptions) if disruptions else f"No disruption of {node} is on record.")


async def _show_timeline(api: Api, pool: str, revision: str | None, every_host: bool, output: Format) -> None:
    hosts = await belongings(api, HostWithHistory, await get_pool(api, pool))
    _warn_of_unreadable(hosts.values())
    found = timeline(hosts.values(), datetime.now(UTC), revision or "")
    if revision and not found:
        raise Failure(
            f'no host of {pool} has an update to "{revision}" on record; see `haulout history {pool}`'
        )
    if output is Format.JSON:
        show_json({"pool": pool, "timeline": found and timeline_json(found)})
    elif found:
        screen = console()
        width = screen.width if screen.is_terminal else _WIDTH_IN_A_PIPE
        show(render_timeline(pool, found, width, every_host=every_host))
    else:
        show(f"No host of {pool} has a rollout on record.")


def _warn_of_unreadable(hosts: Iterable[HostWithHistory]) -> None:
    if names := [host.name for host in hosts if has_unreadable(host)]:
        warn(f"this version cannot read some disruptions of {some(names)}, and leaves them out")
