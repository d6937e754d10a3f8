"""Our own writes, as they come back through a watch.

A watch delivers a kind's changes in order. Once it has passed the version that one of our writes was given,
it has delivered every change from before that write was sent, which is all that a list then would have told.
"""

from collections import defaultdict, deque
from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple

from haulout.api.meta import Object
from haulout.kube.store import newer
from haulout.plan.core.snapshot import Query
from haulout.runtime.cache import Cache

_WRITES_KEPT = 64


class Sending(NamedTuple):
    at: datetime
    positions: tuple[str, ...]
    """Where the kind's watches stood."""


class Echoes:
    def __init__(self, cache: Cache, clock: Callable[[], datetime]) -> None:
        self._cache = cache
        self._clock = clock
        self._writes: dict[type[Object], deque[tuple[str, datetime]]] = defaultdict(
            lambda: deque(maxlen=_WRITES_KEPT)
        )

    def sending(self, kind: type[Object]) -> Sending:
        return Sending(self._clock(), tuple(store.resource_version for _, store in self._cache.of_kind(kind)))

    def stored(self, sending: Sending, obj: Object) -> None:
        """`obj` must have got its version from this write."""
        version = obj.metadata.resource_version
        # After etcd is restored from a backup, a dead watch stands ahead of versions that it never saw.
        if all(newer(version, position) for position in sending.positions):
            self._writes[type(obj)].append((version, sending.at))

    def current_at(self, query: Query) -> datetime | None:
        """The latest time up to which the query's Store is known to have every change."""
        store = self._cache.stores.get(query)
        position = store.resource_version if store else ""
        return max(
            (at for version, at in self._writes[query.kind] if not newer(version, position)), default=None
        )
