"""`haulout pending`."""

from typing import Annotated

from haulout.api.pool import HostPool
from haulout.cli.arguments import pool_argument
from haulout.cli.cluster import get_pool, on_cluster
from haulout.cli.connect import Context, Failure, Kubeconfig, run
from haulout.cli.fleet import CLUSTER_SECONDS, AllContexts, Clusters, ClusterTimeout
from haulout.cli.output import Format, Output, count, show, show_json, text
from haulout.cli.pending_rollouts import read_pending, why_unknown
from haulout.cli.views.pending import Account, accounts_json, accounts_table
from haulout.cli.views.pending_diff import quarantine_message
from haulout.kube.client import Client
from haulout.kube.interface import Api, Listing
from haulout.operations.answers import Answer


def pending_command(
    pool: Annotated[str | None, pool_argument("Show this pool's pending rollout as a diff.")] = None,
    all_contexts: AllContexts = False,
    timeout: ClusterTimeout = CLUSTER_SECONDS,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """List the rollouts that wait for their pool's owner, or show one as a diff."""
    clusters = Clusters(kubeconfig, context, all_contexts, timeout)

    async def one_cluster(api: Client) -> None:
        if pool:
            await _show_diff(api, await get_pool(api, pool), output)
        else:
            _report([_account(api.context, await api.list(HostPool))], False, output)

    async def fleet() -> None:
        fields = f"metadata.name={pool}" if pool else ""
        answers = await clusters.ask(lambda api: api.list(HostPool, fields=fields))
        _report(list(map(_account_of, answers)), True, output)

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


def _account_of(answer: Answer[Listing[HostPool]]) -> Account:
    if answer.value is not None:
        return _account(answer.context, answer.value)
    return Account(
        answer.context, unknown={"": answer.error} if answer.error else {}, installed=answer.installed
    )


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
