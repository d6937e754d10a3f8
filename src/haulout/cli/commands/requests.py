"""One-off requests, and the answers: `haulout retry`, `reboot`, `repair`, `cancel`, `undo`, `expedite`."""

from typing import Annotated

import typer

from haulout.api.host import ManagedHost
from haulout.api.names import NO_POOL
from haulout.api.pool import HostPool, RequestKind
from haulout.api.state import HostPoolState
from haulout.cli.arguments import (
    ANSWER_SECONDS,
    AnswerTimeout,
    NodeName,
    OnlyNode,
    Pool,
    pool_argument,
    revision_option,
)
from haulout.cli.cluster import get_pool, on_cluster
from haulout.cli.connect import Context, Failure, Kubeconfig
from haulout.cli.output import (
    Format,
    Output,
    Yes,
    confirm,
    count,
    fail,
    has_terminal,
    show,
    warn,
)
from haulout.cli.requesting import send_request
from haulout.cli.signing import StatedReason
from haulout.cli.undo import read_undo, require_unchanged
from haulout.cli.views.undo import render_undo
from haulout.kube.interface import Api
from haulout.plan.core.reasons import short
from haulout.plan.drivers import driver_for

PoolOfNode = Annotated[str | None, pool_argument("The HostPool. It may be left out with --node.")]


def retry_command(
    pool: PoolOfNode = None,
    node: OnlyNode = None,
    reason: StatedReason = "",
    timeout: AnswerTimeout = ANSWER_SECONDS,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Try a pool's failed hosts once more.

    A retry also ends any halt that waits for one. So even with --node, the pool's other hosts may go on
    updating. It does not lift a quarantine.
    """
    _require_one(pool, node)

    async def retry(api: Api) -> None:
        await send_request(
            api, await _pool_of(api, pool, node), RequestKind.RETRY, node, timeout, output, reason
        )

    on_cluster(kubeconfig, context, retry)


def reboot_command(
    pool: PoolOfNode = None,
    node: OnlyNode = None,
    yes: Yes = False,
    reason: StatedReason = "",
    timeout: AnswerTimeout = ANSWER_SECONDS,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Drain and reboot each host of a pool once, or one node, within the pool's budget."""
    _require_one(pool, node)
    # Asked between two connections, since Ctrl-C would not interrupt a prompt inside an event loop.
    found = on_cluster(kubeconfig, context, lambda api: _pool_of(api, pool, node))
    if not driver_for(found.spec.driver).has_agent:
        fail(f"{found.name} is an external pool: it has no agent that could reboot a host")
    total = found.status.node_count
    budget = found.spec.disruption.budget(total)
    hosts = (
        f"{node}, of {found.name}" if node else f"{count(total, 'host')} of {found.name}, {budget} at a time"
    )
    confirm(f"Drain and reboot {hosts}?", yes)
    on_cluster(
        kubeconfig,
        context,
        lambda api: send_request(api, found, RequestKind.REBOOT, node, timeout, output, reason),
    )


def repair_command(
    node: NodeName,
    yes: Yes = False,
    reason: StatedReason = "",
    timeout: AnswerTimeout = ANSWER_SECONDS,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Start the pool's repair steps on a node now, even if it looks healthy.

    The budget and the rules for control-plane nodes still hold. Windows do not.
    """
    found = on_cluster(kubeconfig, context, lambda api: _pool_of(api, None, node))
    if found.spec.health is None:
        fail(f"{found.name} has no repair steps, because its spec.health is not set")
    steps = (
        step.template_ref.kind if step.template_ref else step.action for step in found.spec.health.repairs
    )
    confirm(
        f"Repair {node}, of {found.name}, by {', then '.join(steps)}? "
        "Pods that have not left after a short drain go down with it.",
        yes,
    )
    on_cluster(
        kubeconfig,
        context,
        lambda api: send_request(api, found, RequestKind.REPAIR, node, timeout, output, reason),
    )


def cancel_command(
    pool: PoolOfNode = None,
    node: OnlyNode = None,
    reason: StatedReason = "",
    timeout: AnswerTimeout = ANSWER_SECONDS,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Withdraw requested reboots and repairs that have not begun.

    A node that is being drained for one goes back into service. Updates are not affected.
    """
    _require_one(pool, node)

    async def cancel(api: Api) -> None:
        await send_request(
            api, await _pool_of(api, pool, node), RequestKind.CANCEL, node, timeout, output, reason
        )

    on_cluster(kubeconfig, context, cancel)


def undo_command(
    pool: Pool,
    to: Annotated[
        str | None, revision_option("--to", "From `haulout history`. By default, the previous one.")
    ] = None,
    yes: Yes = False,
    reason: StatedReason = "",
    timeout: AnswerTimeout = ANSWER_SECONDS,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Return a pool to an earlier revision, and hold it there.

    It shows what it will reboot, and asks if there is a terminal. Without --to, each undo goes further back.
    It holds, even under a followed tag, until the owner changes image, version or files, or approves.
    """
    shown = on_cluster(kubeconfig, context, lambda api: read_undo(api, pool, to or "", timeout))
    show(render_undo(shown), stderr=output is Format.JSON)
    revision = shown.revision.name
    confirm(f"Return {pool} to {revision}?", yes or not has_terminal())

    async def undo(api: Api) -> None:
        async def still_as_shown(latest: HostPool) -> None:
            await require_unchanged(api, shown, latest)

        await send_request(
            api, shown.pool, RequestKind.UNDO, revision, timeout, output, reason, check=still_as_shown
        )

    on_cluster(kubeconfig, context, undo)


def expedite_command(
    pool: Pool,
    release: Annotated[
        str | None,
        typer.Option(
            "--release",
            metavar="RELEASE",
            help="The digest or version to hurry: the target, or one that waits for its soak.",
        ),
    ] = None,
    reason: StatedReason = "",
    timeout: AnswerTimeout = ANSWER_SECONDS,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Lift windows, `after` and upgrade holds, for what the pool is waiting to do now.

    That is its present target, its rollback, and the reboots that people or hosts have asked for.
    The budget, drains and quarantines still hold. It says what it lifted, and fails if there is nothing to
    lift. If a followed tag has a release that waits for its soak in another pool, it offers that release.
    """
    if release == "":
        raise typer.BadParameter("the release is empty")
    found = on_cluster(kubeconfig, context, lambda api: get_pool(api, pool))
    status = found.status
    offer = "" if release or not status.upcoming else status.upcoming.release
    if offer and has_terminal():
        present = short(status.target_digest or status.target_version)
        show(
            f"{short(offer)} has not finished its soak in the pools that {pool} waits for.",
            f"To hurry only the present target, answer no and pass --release {present}.",
            stderr=True,
        )
        confirm(f"Roll {short(offer)} out to {count(status.node_count, 'host')} of {pool} now?", False)
        release = offer
    on_cluster(
        kubeconfig,
        context,
        lambda api: send_request(api, found, RequestKind.EXPEDITE, release, timeout, output, reason),
    )
    if offer and not release:
        take = f"haulout expedite {pool} --release {short(offer)}"
        warn(f"{short(offer)} still waits for its soak; `{take}` takes it now")


def _require_one(pool: str | None, node: str | None) -> None:
    if not (pool or node):
        raise typer.BadParameter("name a pool, or a node with --node")


async def _pool_of(api: Api, name: str | None, node: str | None) -> HostPool:
    pool = await get_pool(api, name) if name else None
    if pool and not node:
        return pool
    host = await api.get(ManagedHost, node or "")
    if (
        host is None
        and pool
        and (state := await api.get(HostPoolState, pool.name))
        and node in state.spec.control_plane
    ):
        return pool
    if host is None or host.spec.pool == NO_POOL:
        await api.list(HostPool)  # Says so if the CRDs are missing.
        raise Failure(f'no pool has a node "{node}"; `haulout explain {node}` says why')
    if pool and host.spec.pool != pool.name:
        raise Failure(f"{node} belongs to {host.spec.pool}, not to {pool.name}")
    return pool or await get_pool(api, host.spec.pool)
