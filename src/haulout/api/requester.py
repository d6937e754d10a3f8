"""Who asked for something, and the annotation in which a command says so.

An admission policy refuses a signature in another user's name. It passes one that no longer applies, as in a
manifest that was exported earlier. So `Signature.applies_to` and that policy must agree on which ones apply.
"""

from typing import Annotated, NamedTuple, Self

from msgspec import Meta

from haulout.api import limits, names
from haulout.api.meta import Model, Object, Word

StatedReason = Annotated[str, Meta(max_length=limits.REASON_LENGTH)]

# The topics of signatures. Each kind of one-off request is a topic too.
APPROVE = "approve"
PAUSE = "pause"
CREATE = "create"
END = "end"


class Requester(Model, frozen=True):
    """Who asked. Empty if that is not known."""

    user: Word = ""
    """As the API server identified them."""
    manager: Word = ""
    """Without a user: the field manager of the write. Each client chooses that name itself."""
    reason: StatedReason = ""
    """In their own words."""


class Signature(NamedTuple):
    """The value of the annotation `requester.haulout.dev/TOPIC`, with a line for each field."""

    user: str
    uid: str
    """Of the object. Empty for its creation, when it has none yet."""
    generation: str
    """The object's, after the write."""
    value: str
    """What the write set, or a digest of the spec that it created."""
    reason: str

    def annotation(self, topic: str) -> dict[str, str]:
        return {names.REQUESTER_PREFIX + topic: "\n".join(self)}

    @classmethod
    def on(cls, obj: Object, topic: str) -> Self | None:
        text = obj.metadata.annotations.get(names.REQUESTER_PREFIX + topic, "")
        lines = text.split("\n", len(cls._fields) - 1)
        return cls(*lines) if len(lines) == len(cls._fields) else None

    def applies_to(self, obj: Object, topic: str, value: str) -> bool:
        """After any later change of the spec it could be taken for someone else's write, so it is void."""
        meta = obj.metadata
        version = ("", "") if topic == CREATE else (meta.uid, str(meta.generation))
        return (self.uid, self.generation, self.value) == (*version, value)
