"""One-off requests, and the answers: `haulout retry`, `reboot`, `repair`, `cancel`, `undo`, `expedite`."""

import secrets
from collections.abc import Awaitable, Callable
from typing import Annotated

import typer

from haulout.api.host import ManagedHost
from haulout.api.patch import Json
from haulout.api.pool import HostPool, Request, RequestKind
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
from haulout.cli.cluster import IS_IT_RUNNING, LATE, change_pool, get_pool, on_cluster, until
from haulout.cli.connect import Context, Failure, Kubeconfig
from haulout.cli.output import (
    Format,
    Output,
    Yes,
    confirm,
    count,
    duration,
    fail,
    has_terminal,
    show,
    show_json,
    warn,
)
from haulout.cli.signing import StatedReason, signer
from haulout.cli.undo import read_undo, require_unchanged
from haulout.cli.views.undo import render_undo
from haulout.kube.interface import Api
from haulout.plan.core.reasons import short
from haulout.plan.model.requests import CANCELLABLE

PoolOfNode = Annotated[str | None, pool_argument("The HostPool. It may be left out with --node.")]

_ACCEPTED = {
    RequestKind.RETRY: "Requested a retry of {hosts}.",
    RequestKind.REBOOT: "Requested one reboot of {hosts}.",
    RequestKind.UNDO: "{pool} returns to {subject}, and holds there until the next edit or approval.",
    RequestKind.EXPEDITE: "Expedited {subject}, and lifted what held it: {effect}",
    RequestKind.REPAIR: "Requested a repair of {hosts}. It starts as soon as it has a slot.",
    RequestKind.CANCEL: "{effect}",
}


def retry_command(
    pool: PoolOfNode = None,
    node: OnlyNode = None,
    reason: StatedReason = "",
    timeout: AnswerTimeout = ANSWER_SECONDS,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Try a pool's failed hosts once more."""
    _require_one(pool, node)

    async def retry(api: Api) -> None:
        await _request(api, await _pool_of(api, pool, node), RequestKind.RETRY, node, timeout, output, reason)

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
    if found.spec.external:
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
        lambda api: _request(api, found, RequestKind.REBOOT, node, timeout, output, reason),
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
        lambda api: _request(api, found, RequestKind.REPAIR, node, timeout, output, reason),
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
        await _request(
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

        await _request(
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

    That is its present target, its rollback and its requested reboots. The budget, drains and
    quarantines still hold. It says what it lifted, and fails if there is nothing to lift. If a followed tag
    has a release that waits for its soak in another pool, it offers that release.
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
        lambda api: _request(api, found, RequestKind.EXPEDITE, release, timeout, output, reason),
    )
    if offer and not release:
        take = f"haulout expedite {pool} --release {short(offer)}"
        warn(f"{short(offer)} still waits for its soak; `{take}` takes it now")


async def outstanding(api: Api, pool: HostPool, kind: RequestKind) -> str:
    """The token of the pool's request of this kind, if its status is still to acknowledge that."""
    token = _token(pool, kind)
    if not token or _among(pool.status.requests, kind, token):
        return ""
    # GitOps may put back a token that was handled before the one in the status.
    state = await api.get(HostPoolState, pool.name)
    handled = [request.token for request in state.spec.requests if request.kind is kind] if state else []
    return "" if token in handled[:-1] else token


def _token(pool: HostPool, kind: RequestKind) -> str:
    return pool.metadata.annotations.get(kind.annotation, "").partition(":")[0]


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
    if host is None:
        await api.list(HostPool)  # Says so if the CRDs are missing.
        raise Failure(f'no pool has a node "{node}"; `haulout explain {node}` says why')
    if pool and host.spec.pool != pool.name:
        raise Failure(f"{node} belongs to {host.spec.pool}, not to {pool.name}")
    return pool or await get_pool(api, host.spec.pool)


async def _request(
    api: Api,
    pool: HostPool,
    kind: RequestKind,
    subject: str | None,
    seconds: float,
    output: Format,
    reason: str,
    *,
    check: Callable[[HostPool], Awaitable[None]] | None = None,
) -> None:
    """`check` raises if the pool, just before the write, is no longer as the user saw it."""
    sign = await signer(api, reason)
    token = secrets.token_hex(6)
    withdraw = f"`kubectl annotate hostpool {pool.name} {kind.annotation}-` withdraws it"

    async def annotate(latest: HostPool) -> Json:
        if (earlier := await outstanding(api, latest, kind)) and not await _answer(
            api, latest, kind, earlier, seconds
        ):
            raise Failure(
                f"an earlier {kind} request of {pool.name} is still unhandled, so none was added; "
                f"{withdraw}; {IS_IT_RUNNING}"
            )
        # Of two requests that are handled together, the cancel counts as the later one.
        cancel = await outstanding(api, latest, RequestKind.CANCEL) if kind in CANCELLABLE else ""
        if cancel and not await _answer(api, latest, RequestKind.CANCEL, cancel, seconds):
            raise Failure(f"an unhandled cancel of {pool.name} would withdraw this {kind}; {IS_IT_RUNNING}")
        if check:
            await check(latest)
        value = f"{token}:{subject}" if subject else token
        return {"metadata": {"annotations": {kind.annotation: value, **sign.request(latest, kind, value)}}}

    pool = await change_pool(api, pool, annotate)
    answer = await _answer(api, pool, kind, token, seconds)
    if output is Format.JSON:
        show_json(
            {
                "pool": pool.name,
                "kind": kind,
                "token": token,
                "subject": answer.subject if answer else subject or "",
                "handledAt": answer and answer.at,
                "refusal": answer.refusal if answer else "",
                "effect": answer.effect if answer else "",
            }
        )
    if answer is None:
        late = f"no answer in {duration(seconds)}; the {kind} request stands, and {withdraw}"
        raise Failure(f"{late}; {IS_IT_RUNNING}", LATE)
    if answer.refusal:
        about = subject if kind is RequestKind.REPAIR else pool.name
        raise Failure(f"the {kind} of {about} had no effect: {answer.refusal}")
    if output is Format.TEXT:
        hosts = subject or f"each {'failed ' if kind is RequestKind.RETRY else ''}host of {pool.name}"
        about = answer.subject
        if kind is RequestKind.EXPEDITE:
            about = f"the rollback of {pool.name}" if answer.rollback else about or pool.name
            about += "".join(
                f" and its requested {each.kind}s"
                for each in pool.status.requested
                if each.kind is RequestKind.REBOOT
            )
        show(
            _ACCEPTED[kind].format(pool=pool.name, hosts=hosts, subject=about, effect=answer.effect),
            f"Follow it with `haulout status {pool.name} --watch`.",
        )
    behind = pool.status.condition("UpToDate")
    if kind in (RequestKind.RETRY, RequestKind.EXPEDITE) and behind and behind.reason == "Halted":
        warn(f"{pool.name} is halted, and this lifts no quarantine; see `haulout status {pool.name}`")
    if pool.spec.rollout.paused and kind not in (RequestKind.REPAIR, RequestKind.CANCEL):
        warn(f"{pool.name} is paused, so nothing starts until `haulout resume {pool.name}`")


async def _answer(api: Api, pool: HostPool, kind: RequestKind, token: str, seconds: float) -> Request | None:
    async def recorded() -> Request | None:
        state = await api.get(HostPoolState, pool.name)
        return _among(state.spec.requests, kind, token) if state else None

    async def look(latest: HostPool, trouble: str) -> Request | None:
        if answer := _among(latest.status.requests, kind, token):
            return answer
        if trouble or _token(latest, kind) == token:
            return None
        # The status keeps only the latest of each kind.
        if answer := await recorded():
            return answer
        raise Failure(f"someone replaced or withdrew the {kind} request before it was handled")

    return await until(api, pool, seconds, look) or await recorded()


def _among(requests: tuple[Request, ...], kind: RequestKind, token: str) -> Request | None:
    return next((each for each in requests if (each.kind, each.token) == (kind, token)), None)
