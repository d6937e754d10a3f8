"""The record, in a pod's annotation, that Haulout took the pod from its ReplicaSet to have it replaced."""

from functools import lru_cache

import msgspec

from haulout.api.meta import Model, OwnerReference


class Detachment(Model, frozen=True):
    """Written in the same patch that moves the pod's label, so that anyone can finish or undo the surge."""

    replica_set: OwnerReference | None = None
    """None only in a damaged record."""
    deployment: str = ""
    pool: str = ""
    """Empty for a drain by hand."""
    ready: int = 0
    """How many pods of the Deployment were ready, with this one."""
    unready: tuple[str, ...] = ()
    """The UIDs of its other pods. None of them counts as the replacement."""


@lru_cache(maxsize=256)
def decode_detachment(text: str) -> Detachment:
    try:
        return msgspec.json.decode(text, type=Detachment)
    except msgspec.DecodeError:
        # The pod's label still holds what its ReplicaSet needs to adopt it.
        return Detachment()
