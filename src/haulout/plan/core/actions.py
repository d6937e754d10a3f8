"""What a pass asks for. Nothing here has happened yet."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from haulout.api.meta import Object
from haulout.api.patch import Json, merged, merged_strategically
from haulout.plan.core.fetches import Fetch


class ObjectKey(NamedTuple):
    kind: str
    key: str


def key_of(obj: Object) -> ObjectKey:
    return ObjectKey(obj.KIND, obj.key)


@dataclass(frozen=True)
class Event:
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
    events: tuple[Event, ...] = ()


@dataclass(frozen=True)
class Patch:
    """A merge patch, conditional on the `resourceVersion` of `object`."""

    object: Object
    patch: Json
    subresource: str = ""
    events: tuple[Event, ...] = ()
    only_if: StillDrained | None = None
    lazy: bool = False
    """Mere progress: it may be dropped if the object was written a moment ago. A later pass asks again."""
    needs_proof: bool = False
    """It is sent only if the inputs in `Snapshot.vital` had just been proved current when it was planned."""
    strategic: bool = False
    """A strategic merge patch of a Node's conditions, which leaves those of other types as they are."""

    def applied_to(self, manifest: Json) -> Json:
        return (merged_strategically if self.strategic else merged)(manifest, self.patch)


@dataclass(frozen=True)
class Delete:
    """Conditional on the UID and `resourceVersion` of `object`."""

    object: Object
    events: tuple[Event, ...] = ()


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
    only_version: str = ""
    """If set, it fails unless the pod still has this `resourceVersion`."""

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


Write = Create | Patch | Delete
Action = Write | Evict | Fetch[Any]


def refusal_key(write: Write) -> ObjectKey:
    """The status of a Node or a pool is refused and retried apart from the rest of the object.

    A Node's conditions must not hold back its cordon, and a pool must be able to report a refused write.
    """
    key = key_of(write.object)
    is_status = isinstance(write, Patch) and write.subresource == "status"
    return key._replace(kind=f"{key.kind}/status") if is_status and key.kind in ("Node", "HostPool") else key
