"""`haulout pending`."""

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from haulout.api.pool import HostPool
from haulout.cli.arguments import pool_argument, timeout_option
from haulout.cli.cluster import get_pool, on_cluster
from haulout.cli.connect import Context, Failure, Kubeconfig, connect, explain, run
from haulout.cli.output import Format, Output, count, duration, show, show_json, text
from haulout.cli.pending_rollouts import read_pending, why_unknown
from haulout.cli.views.pending import Account, accounts_json, accounts_table
from haulout.cli.views.pending_diff import quarantine_message
from haulout.kube.client import Client
from haulout.kube.config import KubeconfigError, contexts
from haulout.kube.interface import Api, ApiError, Listing

_CLUSTERS_AT_ONCE = 32


def pending_command(
    pool: Annotated[str | None, pool_argument("Show this pool's pending rollout as a diff.")] = None,
    all_contexts: Annotated[
        bool, typer.Option("--all-contexts", help="List those of every cluster in the kubeconfig.")
    ] = False,
    timeout: Annotated[float, timeout_option("With --all-contexts, how long each cluster may take.")] = 20,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """List the rollouts that wait for their pool's owner, or show one as a diff."""
    if all_contexts and context:
        raise typer.BadParameter("--all-contexts cannot be combined with --context")

    async def one_cluster(api: Client) -> None:
        if pool:
            await _show_diff(api, await get_pool(api, pool), output)
        else:
            _report([_account(api.context, await api.list(HostPool))], False, output)

    async def fleet() -> None:
        if not (found := contexts(kubeconfig)):
            raise Failure("the kubeconfig has no contexts")
        room = asyncio.Semaphore(_CLUSTERS_AT_ONCE)
        accounts = await asyncio.gather(*(_ask(kubeconfig, name, pool, timeout, room) for name in found))
        _report(accounts, True, output)

    if all_contexts:
        run(fleet())
    else:
        on_cluster(kubeconfig, context, one_cluster)


async def _show_diff(api: Api, pool: HostPool, output: Format) -> None:
    if why := why_unknown(pool):
        raise Failure(f"what {pool.name} has pending is unknown: {why}")
    rollout = await read_pending(api, pool, pool.status.pending) if pool.status.pending else None
    if output is Format.JSON:
        show_json({"pending": [rollout.json()] if rollout else [], "unknown": []})
    elif rollout is None:
        show(f"{pool.name} has no pending rollout.")
    elif why := quarantine_message(pool):
        show(rollout.render(), "", text(why, "red"))
    elif rollout.pending.caveat:
        show(rollout.render(), "", text(rollout.pending.caveat, "yellow"))
    else:
        show(rollout.render(), "", f"Take it with `haulout approve {pool.name}`.")


async def _ask(
    kubeconfig: Path | None, context: str, pool: str | None, seconds: float, room: asyncio.Semaphore
) -> Account:
    try:
        async with room, asyncio.timeout(seconds), connect(kubeconfig, context) as api:
            return _account(context, await api.list(HostPool, fields=f"metadata.name={pool}" if pool else ""))
    except TimeoutError:
        return Account(context, unknown={"": f"no answer in {duration(seconds)}"})
    except (ApiError, KubeconfigError) as error:
        if isinstance(error, ApiError) and error.code == 404:
            return Account(context, installed=False)
        return Account(context, unknown={"": explain(error)})


def _account(context: str, pools: Listing[HostPool]) -> Account:
    unknown = {pool.name: why for pool in pools.items if (why := why_unknown(pool))}
    unknown |= {pool.key: f"it cannot be read: {pool.problem}" for pool in pools.malformed}
    return Account(
        context, [(pool, pool.status.pending) for pool in pools.items if pool.status.pending], unknown
    )


def _report(accounts: list[Account], fleet: bool, output: Format) -> None:
    if output is Format.JSON:
        show_json(accounts_json(accounts))
    elif fleet or accounts[0].rollouts or accounts[0].unknown:
        show(accounts_table(accounts, fleet))
    else:
        show("No pending rollouts.")
    if unknown := [account for account in accounts if account.unknown]:
        where = f"{len(unknown)} of {count(len(accounts), 'cluster')}" if fleet else "some pools"
        raise Failure(f"what is pending in {where} is unknown")
