"""What a pass asks for. Nothing here has happened yet."""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from haulout.api.meta import Object
from haulout.api.patch import Json


class ObjectKey(NamedTuple):
    kind: str
    key: str


def key_of(obj: Object) -> ObjectKey:
    return ObjectKey(obj.KIND, obj.key)


@dataclass(frozen=True)
class Note:
    """A Kubernetes event, sent once the write that carries it has succeeded."""

    about: Object
    reason: str
    message: str
    warning: bool = False


@dataclass(frozen=True)
class StillDrained:
    """Checked against fresh reads just before a write: the Node is cordoned and has no other pods."""

    node: str
    node_uid: str
    pod_uids: frozenset[str]


@dataclass(frozen=True)
class Create:
    object: Object
    notes: tuple[Note, ...] = ()


@dataclass(frozen=True)
class Patch:
    """A merge patch, conditional on the `resourceVersion` of `object`."""

    object: Object
    patch: Json
    subresource: str = ""
    notes: tuple[Note, ...] = ()
    only_if: StillDrained | None = None
    lazy: bool = False
    """Mere progress: it may be dropped if the object was written a moment ago. A later pass asks again."""


@dataclass(frozen=True)
class Delete:
    """Conditional on the UID and `resourceVersion` of `object`."""

    object: Object
    notes: tuple[Note, ...] = ()


@dataclass(frozen=True)
class Evict:
    """Runs in the background. Its answer comes back in `Snapshot.evictions`, with this request."""

    drain: str
    """Names the drain, so that a later one starts afresh."""
    namespace: str
    name: str
    uid: str
    grace_seconds: int | None = None
    delete: bool = False
    """Delete instead, past any PodDisruptionBudget."""

    # The rest is what the drain wants to remember when the answer comes.
    asked_at: datetime | None = None
    pod_version: str = ""
    budget_versions: frozenset[tuple[str, str]] | None = None
    """The keys and versions of the pod's PodDisruptionBudgets, if they had been read."""
    after: tuple[str, str] | None = None
    """The kind and the words of the answer that this request follows."""
    owner: str = ""
    siblings: frozenset[str] = frozenset()
    """The UIDs of the owner's pods on the node."""
    came_back: bool = False
    """This pod replaced one that was evicted."""


@dataclass(frozen=True)
class LookUp:
    """Runs in the background, once at a time. Its answer comes back in `Snapshot.resolutions`."""

    image: str
    pull_secret: str = ""


Write = Create | Patch | Delete
Action = Write | Evict | LookUp
