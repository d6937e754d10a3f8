"""The record, in a Node's annotation, of who cordoned it with `haulout drain`, and why."""

import msgspec

from haulout.api import names
from haulout.api.external.core import Node
from haulout.api.meta import ManagedMeta
from haulout.api.patch import Json
from haulout.api.requester import Requester

UNCORDON: Json = {
    "metadata": {"annotations": {names.CORDON_ANNOTATION: None}},
    "spec": {"unschedulable": None},
}


def cordon_patch(requester: Requester) -> Json:
    """Send it as the field manager `names.DRAIN_MANAGER`, or the record counts for nothing."""
    record = {names.CORDON_ANNOTATION: msgspec.json.encode(requester).decode()}
    return {"metadata": {"annotations": record}, "spec": {"unschedulable": True}}


class NodeWithManagers(Node, frozen=True, kw_only=True):
    """Only commands read it, because field managers take much memory."""

    metadata: ManagedMeta

    @property
    def cordoned_by(self) -> Requester | None:
        """`kubectl uncordon` leaves the record behind, but the next cordon has another field manager."""
        if not self.spec.unschedulable or not any(
            entry.manager == names.DRAIN_MANAGER and entry.owns(("spec", "unschedulable"))
            for entry in self.metadata.managed_fields
        ):
            return None
        try:
            return msgspec.json.decode(
                self.metadata.annotations.get(names.CORDON_ANNOTATION, ""), type=Requester
            )
        except msgspec.DecodeError:
            return None
