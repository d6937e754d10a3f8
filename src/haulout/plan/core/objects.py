"""Writes that all of our kinds share."""

import hashlib

import msgspec

from haulout.api import names
from haulout.api.meta import Object, ObjectMeta
from haulout.plan.core.actions import Delete, Event, Patch, Write


def fingerprint(*parts: object, length: int = 12) -> str:
    return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()[:length]


def fresh_id(obj: Object, purpose: str) -> str:
    """Never used twice, since a write conditional on this version of the object succeeds at most once."""
    return fingerprint(purpose, obj.metadata.uid, obj.metadata.resource_version)


def owned_meta(name: str, pool: str) -> ObjectMeta:
    """A label and a finalizer, where an owner reference would let the garbage collector spoil a rollback."""
    return ObjectMeta(name=name, labels={names.POOL_LABEL: pool}, finalizers=(names.FINALIZER,))


def has_finalizer(obj: Object) -> bool:
    return names.FINALIZER in obj.metadata.finalizers


def add_finalizer(obj: Object) -> Patch:
    return Patch(obj, {"metadata": {"finalizers": [*obj.metadata.finalizers, names.FINALIZER]}})


def drop_finalizer(obj: Object, events: tuple[Event, ...] = ()) -> Patch | None:
    if not has_finalizer(obj):
        return None
    others = [name for name in obj.metadata.finalizers if name != names.FINALIZER]
    return Patch(obj, {"metadata": {"finalizers": others or None}}, events=events)


def remove(obj: Object, warnings: tuple[Event, ...] = ()) -> Write | None:
    """The next of the writes that remove an object which our finalizer holds.

    A crash or a lost reply drops a write's events, so each write carries the warnings. The annotation makes
    sure that there are two writes even if someone else has deleted the object already.
    """
    if warnings and names.WARNED_ANNOTATION not in obj.metadata.annotations:
        return Patch(obj, {"metadata": {"annotations": {names.WARNED_ANNOTATION: "true"}}}, events=warnings)
    return drop_finalizer(obj, warnings) if obj.deleting else Delete(obj, warnings)
