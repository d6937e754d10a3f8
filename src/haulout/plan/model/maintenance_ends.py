"""Who ended a request for maintenance, and why. A command signs the request just before it deletes it."""

from collections.abc import Iterator

from haulout.api.host import ORIGINS, ManagedHost, Origin
from haulout.api.maintenance import HostMaintenance
from haulout.api.requester import END
from haulout.plan.core.actions import Event
from haulout.plan.core.objects import has_finalizer
from haulout.plan.model.maintenance import Maintenance, has_maintenance_slot
from haulout.plan.model.requesters import requester_of


def _end_of(request: HostMaintenance) -> Origin | None:
    if not (request.deleting and has_finalizer(request)):
        return None
    requester = requester_of(request, END, "", ("metadata", "deletionTimestamp"))
    if not (requester.user or requester.reason):
        return None
    return Origin(f"The maintenance {request.name} was ended", requester)


def ends_on(maintenance: Maintenance, node: str) -> Iterator[Origin]:
    requests = (each for each in maintenance.requests if each.spec.node_name == node)
    return filter(None, map(_end_of, sorted(requests, key=lambda each: each.name)))


def end_awaits_history(request: HostMaintenance, host: ManagedHost | None) -> bool:
    """Whether the host's attempt has room for the request's end, and is still to note it."""
    end, attempt = _end_of(request), host.spec.attempt if host else None
    if not (end and attempt and has_maintenance_slot(host)):
        return False
    return len(attempt.origins) < ORIGINS and all(each.why != end.why for each in attempt.origins)


def end_events(request: HostMaintenance) -> tuple[Event, ...]:
    """The history may have had no room, or may go with the ManagedHost of a node that is in no pool."""
    if (end := _end_of(request)) is None:
        return ()
    by = end.requester
    message = f"{by.user or 'Someone'} ended the maintenance of {request.spec.node_name}"
    return (Event(request, "RequestEnded", message + (f": {by.reason}" if by.reason else "")),)
