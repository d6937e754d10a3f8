"""One-off requests. Each token is handled once, however often GitOps puts it back."""

from collections.abc import Iterator
from datetime import datetime

from msgspec.structs import replace

from haulout.api.pool import Request, RequestKind
from haulout.api.state import REQUESTS, Pin
from haulout.plan.core.reasons import bounded
from haulout.plan.drivers import driver_for
from haulout.plan.model.cluster import Pass
from haulout.plan.model.etcd import missing_members
from haulout.plan.model.pool import Pool
from haulout.plan.model.rollback import hosts_going_back
from haulout.plan.pools.findings import Findings
from haulout.plan.pools.revisions import set_target
from haulout.plan.pools.target import owner_fingerprint


def _on_pool(pool: Pool, now: datetime) -> Iterator[Request]:
    for kind in RequestKind:
        if value := pool.object.metadata.annotations.get(kind.annotation):
            token, _, subject = value.partition(":")
            yield Request(kind, token[:300], now, subject[:300])


def unhandled(pool: Pool, now: datetime) -> list[Request]:
    handled = {(each.kind, each.token) for each in pool.state.requests}
    return [each for each in _on_pool(pool, now) if (each.kind, each.token) not in handled]


def remember(pool: Pool, request: Request) -> None:
    requests = [*pool.state.requests, replace(request, serial=pool.next_serial())]
    if len(requests) > REQUESTS:
        # Hosts may still be working through the latest for the whole pool, and a token that is still on the
        # pool would be handled again.
        needed = {(each.kind, bool(each.subject)): each for each in requests if not each.refusal}.values()
        present = {(each.kind, each.token) for each in _on_pool(pool, request.at)}
        requests.remove(
            next(old for old in requests if old not in needed and (old.kind, old.token) not in present)
        )
    pool.update(requests=tuple(requests))


def handle_requests(run: Pass, pool: Pool, found: Findings) -> None:
    """Runs after the target is chosen, so that a request never applies to a target that is about to move."""
    if found.awaited_write or found.first_fetch_running:
        return
    for request in unhandled(pool, run.now):
        if request.kind is RequestKind.UNDO:
            request = _undo(run, pool, found, request)
        elif request.kind is RequestKind.EXPEDITE:
            rolling_back = bool(hosts_going_back(run, pool, pool.members))
            refusal = "" if pool.state.target else "the pool has no target"
            request = replace(request, subject=pool.state.target, refusal=refusal, rollback=rolling_back)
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
    if request.kind is RequestKind.REBOOT and pool.object.deleting:
        return "the pool is being deleted"
    return ""


def _undo(run: Pass, pool: Pool, found: Findings, request: Request) -> Request:
    state = pool.state
    deployed = [entry.revision for entry in state.history if entry.deployed_at] + [state.deployed]
    name = request.subject or next((name for name in reversed(deployed) if name != state.target), "")
    revision = pool.revisions.get(name)
    if pool.object.deleting:
        refusal = "the pool is being deleted"
    elif revision is None:
        refusal = f"the pool has no revision {name}" if name else "the pool has deployed no earlier revision"
    elif name == state.pending:
        refusal = f"{name} is the pending revision; approve it instead"
    elif quarantine := run.quarantine_on(pool.goal_of(revision)):
        refusal = f"{name} is quarantined by {quarantine.object.name}"
    else:
        refusal = ""
        set_target(run, pool, found, revision, "Undo")
        pool.update(pin=Pin("Undo", owner_fingerprint(pool)))
    return replace(request, subject=name, refusal=bounded(refusal))
