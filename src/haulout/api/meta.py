"""What every Kubernetes object has in common."""

from datetime import datetime
from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta, Struct, field

WORD_LENGTH = 320

Name = Annotated[str, Meta(min_length=1, max_length=253)]
Word = Annotated[str, Meta(max_length=WORD_LENGTH)]
Text = Annotated[str, Meta(max_length=4096)]
Count = Annotated[int, Meta(ge=0, le=2**31 - 1)]
Seconds = Annotated[int, Meta(ge=0, le=2**31 - 1)]
PositiveSeconds = Annotated[int, Meta(ge=1, le=2**31 - 1)]
Truth = Literal["True", "False", "Unknown"]


def as_word(text: str) -> str:
    """Cuts a name to fit a Word. Stored ones are compared with new ones, so the length must not change."""
    return text[:300]


class Model(Struct, frozen=True, rename="camel", omit_defaults=True):
    """Decoding drops the fields that a model does not name, so change objects with patches only."""


class OwnerReference(Model, frozen=True):
    api_version: str
    kind: str
    name: str
    uid: str
    controller: bool = False
    block_owner_deletion: bool = False


class ObjectMeta(Model, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    finalizers: tuple[str, ...] = ()
    owner_references: tuple[OwnerReference, ...] = ()


class _OwnedFields(Model, frozen=True):
    metadata: dict[str, Any] = field(name="f:metadata", default={})
    spec: dict[str, Any] = field(name="f:spec", default={})


class ManagedFields(Model, frozen=True):
    """The fields that one client has set, without those of the status."""

    manager: str = ""
    fields_v1: _OwnedFields = field(default_factory=_OwnedFields)

    def owns(self, path: tuple[str, ...]) -> bool:
        owned: Any = getattr(self.fields_v1, path[0]) or None
        for name in path[1:]:
            owned = owned.get(f"f:{name}") if isinstance(owned, dict) else None
        return owned is not None


class ManagedMeta(ObjectMeta, frozen=True):
    """Only for kinds with few objects, because it takes much more memory."""

    managed_fields: tuple[ManagedFields, ...] = ()


class Object(Model, frozen=True, kw_only=True):
    API_VERSION: ClassVar[str]
    KIND: ClassVar[str]
    PLURAL: ClassVar[str]
    """Empty when it has to be discovered."""
    NAMESPACED: ClassVar[bool] = False

    metadata: ObjectMeta

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def key(self) -> str:
        """`namespace/name`, or the name alone."""
        meta = self.metadata
        return f"{meta.namespace}/{meta.name}" if meta.namespace else meta.name

    @property
    def deleting(self) -> bool:
        return self.metadata.deletion_timestamp is not None


class Condition(Model, frozen=True):
    type: Word
    status: Truth
    reason: Word
    message: Text
    last_transition_time: datetime
    observed_generation: int = 0


class LocalReference(Model, frozen=True):
    name: Name
