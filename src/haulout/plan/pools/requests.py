"""One-off requests. Each token is handled once, however often GitOps puts it back."""

from collections.abc import Callable, Iterator
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from haulout.api.host import Step
from haulout.api.meta import as_word
from haulout.api.pool import Request, RequestKind
from haulout.api.state import REQUESTS, Pin
from haulout.plan.core.reasons import Reason, bounded, describe_all, sentences, short, some
from haulout.plan.drivers import driver_for
from haulout.plan.model.cluster import Pass
from haulout.plan.model.etcd import missing_members
from haulout.plan.model.failures import quarantine_reason
from haulout.plan.model.health import is_in_repair
from haulout.plan.model.host import Host
from haulout.plan.model.pool import Pool, PoolDecision
from haulout.plan.model.requests import CANCELLABLE, Disruptions, served
from haulout.plan.model.rollback import hosts_going_back
from haulout.plan.model.undo import plan_undo
from haulout.plan.pools.findings import Findings
from haulout.plan.pools.revisions import set_target
from haulout.plan.pools.target import names_release, owner_fingerprint

_ANSWER_LENGTH = 1000


class Holds(NamedTuple):
    """What the pool's updates, rollbacks and reboots wait for."""

    liftable: tuple[Reason, ...]
    others: tuple[Reason, ...]
    to_come: bool
    """Whether any of them is still to come that a window could hold."""


class Foresight(NamedTuple):
    """Questions for the gates, which are in a later layer of the planner."""

    holds: Callable[[Pass, Pool, PoolDecision], Holds]
    repair_refusal: Callable[[Pass, Pool, Host], str]


def _on_pool(pool: Pool, now: datetime) -> Iterator[Request]:
    for kind in RequestKind:
        if value := pool.object.metadata.annotations.get(kind.annotation):
            token, _, subject = value.partition(":")
            yield Request(kind, as_word(token), now, as_word(subject))


def unhandled(pool: Pool, now: datetime) -> list[Request]:
    handled = {(each.kind, each.token) for each in pool.state.requests}
    return [each for each in _on_pool(pool, now) if (each.kind, each.token) not in handled]


def remember(pool: Pool, request: Request) -> None:
    requests = [*pool.state.requests, replace(request, serial=pool.next_serial())]
    if len(requests) > REQUESTS:
        requests.remove(_least_needed(pool, requests))
    pool.update(requests=tuple(requests))


def _least_needed(pool: Pool, requests: list[Request]) -> Request:
    accepted = [each for each in requests if not each.refusal]
    # Hosts may still be working through the latest for the whole pool.
    latest = set({(each.kind, bool(each.subject)): each for each in accepted}.values())
    # A token that is still on the pool would be handled again.
    present = {(each.kind, each.token) for each in _on_pool(pool, requests[-1].at)}
    hosts, unserved, withdrawing = {host.name: host for host in pool.hosts}, set(), set()
    for index, request in enumerate(accepted):
        if (host := hosts.get(request.subject)) is None:
            continue
        if request.kind in CANCELLABLE and request.order > served(host, request.kind):
            unserved.add(request)
        elif request.kind is RequestKind.CANCEL and any(
            each.kind in CANCELLABLE
            and each.subject in ("", host.name)
            and each.order > served(host, each.kind)
            for each in accepted[:index]
        ):
            withdrawing.add(request)

    def importance(request: Request) -> tuple[bool, ...]:
        """A cancel outlasts what it withdrew, which would otherwise be asked for again."""
        cancels = request in withdrawing or (request.kind is RequestKind.CANCEL and request in latest)
        return cancels, request in latest, request in unserved

    removable = (each for each in requests if (each.kind, each.token) not in present)
    return min(removable, key=importance)


def release_to_hurry(pool: Pool, now: datetime) -> str:
    return next((each.subject for each in unhandled(pool, now) if each.kind is RequestKind.EXPEDITE), "")


def handle_requests(run: Pass, pool: Pool, found: Findings, foresight: Foresight) -> None:
    """Runs after the target is chosen, so that a request never applies to a target that is about to move."""
    requests = unhandled(pool, run.now)
    # These do not concern the target, and a cancel is urgent. It still follows a reboot that came with it.
    urgent = all(each.kind in (RequestKind.CANCEL, RequestKind.REPAIR) for each in requests)
    if (found.awaited_write or found.first_fetch_running) and not urgent:
        return
    for request in requests:
        if request.kind is RequestKind.UNDO:
            request = _undo(run, pool, found, request)
        elif request.kind is RequestKind.EXPEDITE:
            request = _expedite(run, pool, found, request, foresight)
        elif request.kind is RequestKind.REPAIR:
            refusal = _refusal_for_hosts(pool, request) or _repair_refusal(run, pool, request, foresight)
            request = replace(request, refusal=bounded(refusal, _ANSWER_LENGTH))
        elif request.kind is RequestKind.CANCEL:
            request = _cancel(pool, request)
        elif request.kind is RequestKind.RETRY and request.subject in missing_members(run, pool):
            pool.update(
                control_plane=tuple(name for name in pool.state.control_plane if name != request.subject)
            )
        else:
            request = replace(request, refusal=_refusal_for_hosts(pool, request))
        remember(pool, request)
        about = f"{request.kind} {request.subject}".strip()
        if request.refusal:
            found.record_event(
                "RequestRefused", f"Haulout refused to {about}: {request.refusal}", warning=True
            )
        else:
            found.record_event("RequestAccepted", f"Haulout accepted the request to {about}")


def _refusal_for_hosts(pool: Pool, request: Request) -> str:
    if request.subject and all(host.name != request.subject for host in pool.members):
        return f"{request.subject} is not a member of this pool"
    if request.kind is RequestKind.REBOOT and not driver_for(pool.spec.driver).has_agent:
        return f"an {pool.spec.driver} pool has no agent to reboot its hosts"
    if request.kind in CANCELLABLE and pool.object.deleting:
        return "the pool is being deleted"
    return ""


def _repair_refusal(run: Pass, pool: Pool, request: Request, foresight: Foresight) -> str:
    host = next((host for host in pool.members if host.name == request.subject), None)
    if host is None:
        return "a repair must name one node"
    if pool.spec.health is None:
        return "the pool has no repair steps, because spec.health is not set"
    if is_in_repair(run, host):
        return f"{host.name} is being repaired already"
    if host.stored.deleting or not host.stored.metadata.uid:
        return f"the ManagedHost of {host.name} is being made or replaced; ask again in a moment"
    return foresight.repair_refusal(run, pool, host)


def _cancel(pool: Pool, request: Request) -> Request:
    asked = Disruptions(pool)
    hosts = [host for host in pool.members if request.subject in ("", host.name)]
    waiting = {host.name: kinds for host in hosts if (kinds := asked.not_begun(host))}
    begun = [h.name for h in hosts if h.name not in waiting and asked.first(RequestKind.REBOOT, h)]
    too_late = f"The reboot of {some(begun)} has begun, and will finish" if begun else ""
    if not waiting:
        nothing = (
            f"no requested reboot or repair{f' of {request.subject}' * bool(request.subject)} is waiting"
        )
        refusal = _refusal_for_hosts(pool, request) or (sentences(nothing, too_late) if begun else nothing)
        return replace(request, refusal=refusal)
    said = [
        f"Withdrew the {kind} of {some(nodes)}"
        for kind in CANCELLABLE
        if (nodes := [name for name, kinds in waiting.items() if kind in kinds])
    ]
    # The withdrawal and the claim are both conditional writes, and either may come first.
    steps = {host.name: host.spec.attempt.step for host in hosts if host.spec.attempt}
    granted = [name for name in waiting if steps.get(name) is Step.GRANTED]
    race = f"{some(granted)} still reboots if its agent has just claimed its permission" if granted else ""
    return replace(request, effect=sentences(*said, too_late, race))


def _expedite(run: Pass, pool: Pool, found: Findings, request: Request, foresight: Foresight) -> Request:
    named, target = request.subject, pool.target
    rolling_back = bool(hosts_going_back(run, pool, pool.members))
    request = replace(request, subject=pool.state.target, rollback=rolling_back)
    if named and not driver_for(pool.spec.driver).has_target:
        return replace(request, refusal="this kind of pool has no target, so name no release")
    if named and not (target and (named == target.name or names_release(named, target.goal.release.id))):
        refusal = f"{short(named)} is neither the target nor a release that waits for its soak"
        return replace(request, refusal=_told(refusal, found.newer_release))

    holds = foresight.holds(run, pool, found.freeze())
    lifted = [reason.text for reason in holds.liftable]
    if holds.to_come and pool.spec.rollout.windows and not lifted:
        lifted = ["The maintenance window is open, but could close before the last host"]
    before = pool.revisions.get(pool.stored.spec.target) if pool.stored else None
    if named and target and before and before.goal.release.id != target.goal.release.id and not lifted:
        lifted = [f"{short(target.goal.release.id)} was not yet the target"]
    if lifted:
        return replace(request, effect=bounded(sentences(*lifted[:5]), _ANSWER_LENGTH))

    quarantine = run.quarantine_on_target(pool)
    reasons = [quarantine_reason(run, pool, quarantine)] if quarantine else []
    reasons += [*found.blockers, *holds.others, *found.newer_release]
    refusal = "no window, canary pool or upgrade holds the present target or a reboot"
    if pool.pending and not found.pending_caveat:
        refusal += f". {pool.state.pending} waits for `haulout approve {pool.name}`"
    elif holds.to_come and not reasons:
        refusal += ". Hosts wait only for downloads, drains and the budget, spec.disruption.maxUnavailable"
    elif not reasons:
        refusal += ", because no host needs an update or a reboot"
    return replace(request, refusal=_told(refusal, reasons))


def _told(refusal: str, reasons: list[Reason]) -> str:
    return sentences(refusal, describe_all(list(dict.fromkeys(reasons))[:2]))


def _undo(run: Pass, pool: Pool, found: Findings, request: Request) -> Request:
    if no_undo := driver_for(pool.spec.driver).no_undo:
        return replace(request, refusal=no_undo)
    name, refusal = plan_undo(pool.object, pool.state, pool.revisions, run.quarantines, request.subject)
    if not refusal:
        set_target(run, pool, found, pool.revisions[name], "Undo")
        pool.update(pin=Pin("Undo", owner_fingerprint(pool)))
    return replace(request, subject=name, refusal=bounded(refusal))
