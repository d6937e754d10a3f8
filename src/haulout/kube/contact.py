"""Whether the API server answers, and since when."""

import threading
from collections.abc import Callable
from datetime import datetime, timedelta

OUTAGE_SECONDS = 5
"""A request that fails is tried again well within this time, so one failure alone is no outage."""


class Contact:
    """An outage is a failure that no success follows for `OUTAGE_SECONDS`. Threads may share it."""

    def __init__(self, clock: Callable[[], datetime], monotonic: Callable[[], float] | None = None) -> None:
        """`monotonic` measures how long failures last. Pass it if `clock` can be set."""
        self._clock = clock
        self._monotonic = monotonic or (lambda: clock().timestamp())
        self._lock = threading.RLock()
        self._ever_reached = False
        self._failing_since: float | None = None
        self._lost_at: datetime | None = None
        self._regained_at: datetime | None = None

    @property
    def is_lost(self) -> bool:
        return self._outage() is not None

    @property
    def lost_at(self) -> datetime | None:
        """When the latest outage began."""
        with self._lock:
            lasted = self._outage()
            return self._lost_at if lasted is None else self._clock() - lasted

    @property
    def regained_at(self) -> datetime | None:
        """None if it was never lost, and the present while it still is."""
        with self._lock:
            return self._clock() if self.is_lost else self._regained_at

    def lost(self) -> None:
        with self._lock:
            if self._failing_since is None:
                self._failing_since = self._monotonic()

    def reached(self) -> None:
        with self._lock:
            if (lasted := self._outage()) is not None:
                self._regained_at = self._clock()
                self._lost_at = self._regained_at - lasted
            self._failing_since, self._ever_reached = None, True

    def shift(self, by: timedelta) -> None:
        """For when `clock` has been set."""
        with self._lock:
            self._lost_at = self._lost_at and self._lost_at + by
            self._regained_at = self._regained_at and self._regained_at + by

    def _outage(self) -> timedelta | None:
        """How long the present outage has lasted, if there is one."""
        with self._lock:
            if self._failing_since is None:
                return None
            seconds = self._monotonic() - self._failing_since
            # A process that has never had an answer cannot tell how long the server has been away.
            counts = seconds >= OUTAGE_SECONDS or not self._ever_reached
            return timedelta(seconds=seconds) if counts else None
