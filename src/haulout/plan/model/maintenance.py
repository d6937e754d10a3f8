"""The requests for maintenance, and which nodes people may be working on.

A request gets Haulout's finalizer just before it becomes Ready. That finalizer and the Node's marks say
that the node is borrowed even when its ManagedHost has been lost, or restored from an older backup.
"""

from collections import defaultdict

from haulout.api.host import Cause, ManagedHost
from haulout.api.maintenance import HostMaintenance
from haulout.plan.core.objects import has_finalizer
from haulout.plan.core.reasons import Reason, Why, some
from haulout.plan.core.snapshot import Input
from haulout.plan.model.member import Member

UNKNOWN = Why(
    "MaintenanceUnknown",
    "The node stays cordoned, because Haulout cannot tell whether its maintenance has ended: {problem}",
    "Make the HostMaintenance objects readable. `haulout check` tells what is missing",
    stalls=True,
    may_pass=True,
)


class Maintenance:
    def __init__(self, requests: Input[HostMaintenance]) -> None:
        self.requests = requests
        active = defaultdict(list)
        for request in sorted(requests, key=lambda each: each.name):
            if not request.deleting:
                active[request.spec.node_name].append(request)
        self.active: dict[str, list[HostMaintenance]] = dict(active)
        """The requests that have not been ended, by node."""

    @property
    def doubt(self) -> Reason | None:
        """Set while there may be requests that Haulout cannot see."""
        requests = self.requests
        if requests.malformed:
            return UNKNOWN(problem=f"{some(requests.malformed)} cannot be read")
        if not (requests.known and requests.installed):
            return UNKNOWN(problem=requests.error or "the CRD of HostMaintenance is not installed")
        return None

    def is_accepted(self, node: str) -> bool:
        """Whether a request that has not been ended was told, or is about to be told, to go ahead."""
        return any(map(has_finalizer, self.active.get(node, ())))

    def is_borrowed(self, member: Member) -> bool:
        """Whether a person may be working on the node."""
        return member.marks.maintenance and (self.is_accepted(member.name) or self.doubt is not None)

    def may_be_off(self, member: Member) -> bool:
        """Whether the node is expected to be down or unhealthy, so that this says nothing about others."""
        attempt = member.stored_attempt
        return (attempt is not None and attempt.is_lent) or self.is_borrowed(member)

    def outlasts_node(self, gone: ManagedHost) -> bool:
        """Whether its Node was deleted as part of maintenance that goes on, as for a reinstallation."""
        attempt = gone.spec.attempt
        return (
            attempt is not None and attempt.is_lent and (gone.name in self.active or self.doubt is not None)
        )


def has_maintenance_slot(stored: ManagedHost | None) -> bool:
    attempt = stored.spec.attempt if stored else None
    return attempt is not None and attempt.cause is Cause.MAINTENANCE
