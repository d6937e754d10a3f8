"""Whether the API server answers, and since when."""

from collections.abc import Callable
from datetime import datetime


class Contact:
    def __init__(self, clock: Callable[[], datetime]) -> None:
        self._clock = clock
        self._regained_at: datetime | None = None
        self.lost_at: datetime | None = None
        """When the latest outage began."""
        self.is_lost = False

    @property
    def regained_at(self) -> datetime | None:
        """None if it was never lost, and the present while it still is."""
        return self._clock() if self.is_lost else self._regained_at

    def lost(self) -> None:
        if not self.is_lost:
            self.lost_at, self.is_lost = self._clock(), True

    def reached(self) -> None:
        self._regained_at, self.is_lost = self.regained_at, False
