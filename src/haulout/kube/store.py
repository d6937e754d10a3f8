"""What is known of the objects that one list and watch cover. It does no I/O."""

from typing import Any, Generic, NamedTuple

from msgspec.structs import replace

from haulout.kube.interface import Change, Listing, Malformed, R, key_for


def newer(version: str, than: str) -> bool:
    """Resource versions of one kind are decimal numbers."""
    return (len(version), version) > (len(than), than)


class _Gone(NamedTuple):
    """A removal that the watch has yet to deliver."""

    resource_version: str
    uid: str


class Store(Generic[R]):
    """No object goes back to an older version, in whatever order lists, watches and replies arrive.

    Each method returns whether anything changed besides resource versions.
    """

    def __init__(self) -> None:
        self.items: dict[str, R] = {}
        """By `namespace/name`, or the name alone."""
        self.malformed: dict[str, Malformed] = {}
        self.resource_version = ""
        """Where the watch stands."""
        self.installed = True
        self.loading = True
        self.error = ""
        self.forbidden = False
        self.edits = 0
        """Grows with every change, even of a resource version."""
        self._gone: dict[str, _Gone] = {}

    def replace(self, listing: Listing[R]) -> bool:
        """Takes a list. What it lacks was deleted, unless it was written after the list was made."""
        if newer(self.resource_version, listing.resource_version):
            return False
        changed = self._become(installed=True, error="")
        listed: dict[str, R | Malformed] = {_key(obj): obj for obj in listing.items}
        listed |= {obj.key: obj for obj in listing.malformed}
        for key in [key for key in (*self.items, *self.malformed, *self._gone) if key not in listed]:
            if not newer(self._version(key), listing.resource_version):
                changed |= self._drop(key)
        for key, obj in listed.items():
            changed |= self._take(key, obj)
        self.resource_version = listing.resource_version
        return changed

    def apply(self, change: Change[R]) -> bool:
        """Takes a watch event."""
        if newer(self.resource_version, change.resource_version):
            return False
        self.resource_version = change.resource_version
        if change.object is None:
            return False
        key = _key(change.object)
        if change.type != "DELETED":
            return self._take(key, change.object)
        return not newer(self._version(key), change.resource_version) and self._drop(key)

    def put(self, obj: R | Malformed) -> bool:
        """Takes the answer to a write or a read, ahead of the watch."""
        key = _key(obj)
        if not self.holds(key) and not newer(_version_of(obj), self.resource_version):
            return False  # The watch is past it, so it has been deleted since.
        return self._take(key, obj)

    def remove(self, obj: R | Malformed, *, deleted: bool = True) -> bool:
        """Takes the news, ahead of the watch, that `obj` was deleted, or else that it left the selection."""
        key, version = _key(obj), _version_of(obj)
        uid = _uid_of(obj) if deleted else ""
        same = key in self.items and self.items[key].metadata.uid == uid
        if not same and newer(self._version(key), version):
            return False
        if not self.holds(key) and not newer(version, self.resource_version):
            return False
        changed = self._drop(key)
        self._gone[key] = _Gone(version, uid)
        return changed

    def absent(self) -> bool:
        """The kind is not installed."""
        return self.rewind() | self._become(installed=False, error="")

    def fail(self, error: str, *, forbidden: bool = False) -> bool:
        """It cannot be read now. What was known stays."""
        return self._become(installed=self.installed, error=error, forbidden=forbidden)

    def rewind(self) -> bool:
        """Forgets every object, so that older versions can be taken."""
        self.resource_version = ""
        return any([self._drop(key) for key in (*self.items, *self.malformed, *self._gone)])  # noqa: C419

    def holds(self, key: str) -> bool:
        return key in self.items or key in self.malformed

    def _version(self, key: str) -> str:
        if key in self.items:
            return self.items[key].metadata.resource_version
        other = self.malformed.get(key) or self._gone.get(key)
        return other.resource_version if other else ""

    def _take(self, key: str, obj: R | Malformed) -> bool:
        gone = self._gone.get(key)
        if not newer(_version_of(obj), self._version(key)) or (
            gone and gone.uid and gone.uid == _uid_of(obj)
        ):
            return False
        self.edits += 1
        self._gone.pop(key, None)
        if isinstance(obj, Malformed):
            self.items.pop(key, None)
            before, self.malformed[key] = self.malformed.get(key), obj
            return before is None or before.problem != obj.problem
        self.malformed.pop(key, None)
        old, self.items[key] = self.items.get(key), obj
        return old is None or not _same_but_for_version(old, obj)

    def _drop(self, key: str) -> bool:
        held = self.holds(key)
        self.edits += held
        for table in (self.items, self.malformed, self._gone):
            table.pop(key, None)
        return held

    def _become(self, *, installed: bool, error: str, forbidden: bool = False) -> bool:
        changed = (self.loading, self.installed, self.error) != (False, installed, error)
        self.loading, self.installed, self.error, self.forbidden = False, installed, error, forbidden
        self.edits += changed
        return changed


def _key(obj: R | Malformed) -> str:
    return obj.key if isinstance(obj, Malformed) else key_for(obj.metadata.name, obj.metadata.namespace)


def _version_of(obj: R | Malformed) -> str:
    return obj.resource_version if isinstance(obj, Malformed) else obj.metadata.resource_version


def _uid_of(obj: R | Malformed) -> str:
    return "" if isinstance(obj, Malformed) else obj.metadata.uid


def _same_but_for_version(old: Any, new: Any) -> bool:
    metadata = replace(old.metadata, resource_version=new.metadata.resource_version)
    return bool(metadata == new.metadata and replace(old, metadata=metadata) == new)
