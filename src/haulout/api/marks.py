"""The record, in a Node's annotation, of what Haulout changed on it."""

from datetime import datetime
from functools import lru_cache

import msgspec

from haulout.api import names
from haulout.api.external.core import Node
from haulout.api.meta import Model
from haulout.api.recorded_pods import NodePods
from haulout.api.release import Goal


class Marks(Model, frozen=True):
    """Written in the same patch as the changes, so that Haulout undoes its own and nobody else's."""

    pool: str = ""
    slot: str = ""
    """The attempt that this Node has followed."""
    closed: bool = False
    """Haulout wants it cordoned, whoever did that."""
    since: datetime | None = None
    """When `slot` or `closed` last changed: the start of the drain, or of the soak."""
    cordon: bool = False
    """The cordon is ours."""
    maintenance: bool = False
    """It was closed for maintenance, and has been neither opened nor taken for another cause since."""
    recordons: int = 0
    """How often someone uncordoned it while it was closed."""
    recordoned_at: datetime | None = None
    labels: tuple[str, ...] = ()
    annotations: tuple[str, ...] = ()
    replaced: dict[str, str] = {}
    """The values that some of `annotations` had before, which are put back."""
    original: Goal | None = None
    """With the next two, carried over from a deleted ManagedHost to the one that replaces it."""
    retry: bool = False
    node_pods: NodePods | None = None


def marks_of(node: Node) -> Marks:
    return decode_marks(node.metadata.annotations.get(names.MARKS_ANNOTATION, "{}"))


@lru_cache(maxsize=256)
def decode_marks(text: str) -> Marks:
    try:
        return msgspec.json.decode(text, type=Marks)
    except msgspec.DecodeError:
        # A damaged record proves nothing ours, and keeping a cordon is safer than lifting another's.
        return Marks()
