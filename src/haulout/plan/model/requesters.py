"""Who made a write: by its signature, or else by the API server's record of field managers."""

from haulout.api import limits
from haulout.api.meta import WORD_LENGTH, ManagedMeta, Model, Object
from haulout.api.requester import CREATE, Requester, Signature
from haulout.plan.core.objects import fingerprint
from haulout.plan.core.reasons import bounded

FieldPath = tuple[str, ...]

TARGET_STORIES = {
    "Created": "The pool was created with {}",
    "OwnerChange": "The pool was edited to {}",
    "Followed": "A new release appeared under the tag or version, and became {}",
    "Revert": "The pool's image, version or files went back to {}",
    "Approved": "{} was approved",
    "Applied": "A platform's change was applied as {}",
    "Undo": "An undo went back to {}",
    "Restored": "The pool was restored with {}",
}
"""By the cause of a target, with a place for its revision."""


def requester_of(obj: Object, topic: str, value: str, field: FieldPath) -> Requester:
    """Who set `field` to `value`."""
    signature = Signature.on(obj, topic)
    if signature is None or not signature.applies_to(obj, topic, value):
        return Requester(manager=managers_of(obj, field))
    return Requester(
        bounded(signature.user, WORD_LENGTH),
        "" if signature.user else managers_of(obj, field),
        bounded(signature.reason, limits.REASON_LENGTH),
    )


def spec_digest(spec: Model) -> str:
    """What the creator of an object signs, so that nobody's later edit passes for theirs."""
    return fingerprint(spec, length=32)


def creator_of(obj: Object, spec: Model, reason: str = "") -> Requester:
    """`reason` is for a kind that has one in its spec."""
    found = requester_of(obj, CREATE, spec_digest(spec), ("spec",))
    return Requester(found.user, found.manager, bounded(reason, limits.REASON_LENGTH) or found.reason)


def managers_of(obj: Object, *fields: FieldPath) -> str:
    """Empty for a field that was removed, since that has no manager."""
    entries = obj.metadata.managed_fields if isinstance(obj.metadata, ManagedMeta) else ()
    owners = {entry.manager for entry in entries if any(map(entry.owns, fields))}
    return bounded(", ".join(sorted(owners)), WORD_LENGTH)
