"""`haulout status`."""

import time
from collections.abc import Callable
from typing import Annotated

import typer
from rich.console import RenderableType
from rich.live import Live

from haulout.api.maintenance import HostMaintenance
from haulout.api.pool import HostPool
from haulout.cli.arguments import AnyPool
from haulout.cli.cluster import LOOK_AGAIN_SECONDS, follow, get_pool, on_cluster
from haulout.cli.connect import Context, Failure, Kubeconfig, run
from haulout.cli.cordons import cordons
from haulout.cli.fleet import CLUSTER_SECONDS, AllContexts, Clusters, ClusterTimeout
from haulout.cli.leader import leader_problem
from haulout.cli.output import Format, Log, Output, console, count, show, show_json
from haulout.cli.views.board import Board
from haulout.cli.views.fleet import clusters_json, render_clusters
from haulout.kube.interface import Api, ApiError, Listing
from haulout.kube.store import Store


def status_command(
    pool: AnyPool = None,
    watch: Annotated[
        bool, typer.Option("--watch", "-w", help="Keep following, until interrupted or POOL is gone.")
    ] = False,
    all_contexts: AllContexts = False,
    timeout: ClusterTimeout = CLUSTER_SECONDS,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show each pool's progress, and every host that is busy or stuck.

    Exits 1 when no controller is running, because the status may then be out of date.
    """
    clusters = Clusters(kubeconfig, context, all_contexts, timeout)
    if all_contexts and watch:
        raise typer.BadParameter("--all-contexts cannot be combined with --watch")

    async def status(api: Api) -> None:
        pools = Listing([await get_pool(api, pool)], "") if pool else await api.list(HostPool)
        board = await _read_board(api, pools, pool)
        if watch:
            await _watch(api, pool, board, output)
            return
        if output is Format.JSON:
            show_json(board.json())
        else:
            show(board.render())
        if board.leader_problem:
            raise typer.Exit(1)

    if all_contexts:
        run(_of_fleet(clusters, pool, output))
    else:
        on_cluster(kubeconfig, context, status)


async def _read_board(api: Api, pools: Listing[HostPool], only: str | None) -> Board:
    board = Board(pools)
    board.leader_problem = await leader_problem(api) if board.pools else ""
    board.maintenance = [] if only else await _outside_pools(api)
    board.cordons = await cordons(api, only)
    return board


async def _outside_pools(api: Api) -> list[HostMaintenance]:
    """`status` must also work for those who may read only pools."""
    try:
        return [each for each in (await api.list(HostMaintenance)).items if not each.status.pool]
    except ApiError:
        return []


async def _of_fleet(clusters: Clusters, pool: str | None, output: Format) -> None:
    async def read(api: Api) -> Board:
        pools = await api.list(HostPool, fields=f"metadata.name={pool}" if pool else "")
        return await _read_board(api, pools, pool)

    def render(board: Board) -> RenderableType:
        return f'No HostPool "{pool}".' if pool and not (board.pools or board.unreadable) else board.render()

    answers = await clusters.ask(read)
    if output is Format.JSON:
        show_json(clusters_json(answers, Board.json))
    else:
        show(render_clusters(answers, render))
    boards = [answer.value for answer in answers if answer.value]
    unknown = sum(bool(answer.error) for answer in answers)
    if unknown := unknown + sum(bool(board.leader_problem or board.unreadable) for board in boards):
        raise Failure(f"the status of {unknown} of {count(len(answers), 'cluster')} is unknown")
    if pool and not any(board.pools for board in boards):
        raise Failure(f'no cluster has a HostPool "{pool}"')


async def _watch(api: Api, pool: str | None, board: Board, output: Format) -> None:
    async def keep(draw: Callable[[], None]) -> None:
        cordons_read = time.monotonic()

        async def look(store: Store[HostPool]) -> bool | None:
            nonlocal cordons_read
            board.update(store)
            board.leader_problem = await leader_problem(api) if board.pools and not store.error else ""
            board.maintenance = [] if pool else await _outside_pools(api)
            # The server goes through every Node for this, and a pool can change many times a second.
            if time.monotonic() - cordons_read >= LOOK_AGAIN_SECONDS:
                board.cordons, cordons_read = await cordons(api, pool), time.monotonic()
            draw()
            return pool in board.deleted or None

        await follow(api, pool, look)

    terminal = console()
    if output is Format.JSON:
        shown: list[object] = [None]

        def show_if_changed() -> None:
            if shown[0] != (latest := board.json()):
                shown[0] = latest
                show_json(latest, one_line=True)

        await keep(show_if_changed)
    elif terminal.is_interactive:
        with Live(board.render(), console=terminal, auto_refresh=False) as live:
            await keep(lambda: live.update(board.render(), refresh=True))
    else:
        log = Log()
        await keep(lambda: log.say(board.lines()))
