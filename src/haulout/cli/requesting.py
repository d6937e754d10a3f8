"""Writes a one-off request on a pool, and reports the controller's answer."""

import secrets
from collections.abc import Awaitable, Callable

from haulout.api.patch import Json
from haulout.api.pool import HostPool, Request, RequestKind
from haulout.api.state import HostPoolState
from haulout.cli.cluster import IS_IT_RUNNING, LATE, change_pool, until
from haulout.cli.connect import Failure
from haulout.cli.output import Format, duration, show, show_json, warn
from haulout.cli.signing import signer
from haulout.kube.interface import Api
from haulout.plan.drivers import driver_for
from haulout.plan.model.requests import CANCELLABLE

_ACCEPTED = {
    RequestKind.RETRY: "Requested a retry of {hosts}.",
    RequestKind.REBOOT: "Requested one reboot of {hosts}.",
    RequestKind.UNDO: "{pool} returns to {subject}, and holds there until the next edit or approval.",
    RequestKind.EXPEDITE: "Expedited {subject}, and lifted what held it: {effect}",
    RequestKind.REPAIR: "Requested a repair of {hosts}. It starts as soon as it has a slot.",
    RequestKind.CANCEL: "{effect}",
}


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


async def send_request(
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
    if _meets_quarantine(pool, kind):
        warn(f"{pool.name} is halted, and this lifts no quarantine; see `haulout status {pool.name}`")
    if pool.spec.rollout.paused and kind not in (RequestKind.REPAIR, RequestKind.CANCEL):
        warn(f"{pool.name} is paused, so nothing starts until `haulout resume {pool.name}`")


def _meets_quarantine(pool: HostPool, kind: RequestKind) -> bool:
    if driver_for(pool.spec.driver).installs_own_updates:
        # Such a pool has other halts, which a retry ends. And any reboot there starts the next kernel.
        held = kind in (RequestKind.RETRY, RequestKind.EXPEDITE, RequestKind.REBOOT)
        return held and _has_reason(pool, "Stalled", "Quarantined")
    return kind in (RequestKind.RETRY, RequestKind.EXPEDITE) and _has_reason(pool, "UpToDate", "Halted")


def _has_reason(pool: HostPool, type_: str, reason: str) -> bool:
    condition = pool.status.condition(type_)
    return condition is not None and condition.reason == reason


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
