"""Who wrote what and when, and so what any process could have known at any moment."""

from collections import defaultdict
from typing import NamedTuple


class Author(NamedTuple):
    role: str
    """`controller` and `agent` are Haulout. Anything else is somebody else."""
    name: str = ""
    """Tells one life of a process from the next."""

    def __str__(self):
        return f"{self.role} {self.name}".strip()

    @property
    def is_haulout(self):
        return self.role in ("controller", "agent")


class Entry(NamedTuple):
    revision: int
    kind: str
    key: str
    old: object
    new: object
    author: Author
    seconds: float

    def both(self, kind):
        """The object before and after, each None if there was none."""
        return self.old and self.old.decode(kind), self.new and self.new.decode(kind)


class Ledger:
    def __init__(self, api, timeline):
        self.api = api
        self.author = Author("admin")
        """Whoever is about to write sets this."""
        self.entries = []
        self.by_object = defaultdict(dict)
        self.remarks = []
        """What happened outside the API: (the revision at the time, seconds, who, text)."""
        self._timeline = timeline
        self._listeners = defaultdict(list)
        api.observers.append(self._record)

    @property
    def revision(self):
        return len(self.entries)

    def listen(self, kind_name, listener):
        """`listener` gets each Entry of the kind, or of all kinds for "". It must not write."""
        self._listeners[kind_name].append(listener)

    def remark(self, who, text):
        self.remarks.append((len(self.entries), self._timeline.seconds, who, text))

    def as_(self, author):
        """The API, to write in someone's name."""
        self.author = author
        return self.api

    def history(self, kind_name, key):
        return self.by_object[kind_name].get(key, ())

    def _record(self, event):
        key = (event.new or event.old).key
        entry = Entry(
            event.revision, event.kind, key, event.old, event.new, self.author, self._timeline.seconds
        )
        self.entries.append(entry)
        self.by_object[event.kind].setdefault(key, []).append(entry)
        for listener in self._listeners[""]:
            listener(entry)
        for listener in self._listeners[event.kind]:
            listener(entry)


class View:
    """The API as it was at `revision`, less what had not yet reached `reader`.

    `horizons` has, by kind, the revision up to which the reader's watches had delivered. A reader also
    answers for its own writes and `reads`. The view is built from the ledger, never from the reader's cache.
    """

    def __init__(self, ledger, revision, horizons=None, reader=None, reads=None):
        self._ledger, self.revision, self._horizons, self._reader = ledger, revision, horizons or {}, reader
        self._reads = reads or {}

    def horizon(self, kind_name):
        return min(self._horizons.get(kind_name, self.revision), self.revision)

    def entry(self, kind_name, key):
        horizon = max(self.horizon(kind_name), self._reads.get((kind_name, key), 0))
        for entry in reversed(self._ledger.history(kind_name, key)):
            if entry.revision <= horizon or (
                entry.author is self._reader and entry.revision <= self.revision
            ):
                return entry
        return None

    def get(self, kind, key):
        entry = self.entry(kind.KIND, key)
        found = entry and entry.new and entry.new.decode(kind)
        return found if isinstance(found, kind) else None

    def all(self, kind):
        found = (self.get(kind, key) for key in self._ledger.by_object[kind.KIND])
        return [obj for obj in found if obj is not None]
