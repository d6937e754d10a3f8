"""The wall clock, and the controller's own time, which no step of a clock can move."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from time import monotonic
from typing import NamedTuple

AGREEMENT = timedelta(seconds=10)
"""Clocks this close agree. The API server's is read in whole seconds, from a reply that may be late."""
_ROUNDING = timedelta(seconds=1)
_NO_TIME = timedelta(0)
_SLOW_RATE = 0.9


def utc_now() -> datetime:
    return datetime.now(UTC)


class Reading(NamedTuple):
    """One moment by the controller's time and by the API server's clock. A leader leaves it for the next."""

    own: datetime
    server: datetime


class _Line(NamedTuple):
    time: datetime
    ticks: float
    rate: float = 1

    def at(self, ticks: float) -> datetime:
        return self.time + timedelta(seconds=(ticks - self.ticks) * self.rate)


class SteadyClock:
    """Counts elapsed time. This machine's clock and the API server's only say how far off that has come."""

    def __init__(
        self, wall: Callable[[], datetime] = utc_now, ticks: Callable[[], float] = monotonic
    ) -> None:
        self._wall, self._ticks = wall, ticks
        self._own = self._server = _Line(wall(), ticks())

    def now(self) -> datetime:
        return self._own.at(self._ticks())

    @property
    def reading(self) -> Reading:
        ticks = self._ticks()
        return Reading(self._own.at(ticks), self._server.at(ticks))

    @property
    def lag(self) -> timedelta:
        """How far the time of day is ahead. Of two clocks that disagree, the nearer one is believed."""
        own, server = self.reading
        by_wall, by_server = self._wall() - own, server - own
        lag = by_wall if abs(by_wall - by_server) < AGREEMENT else min(by_wall, by_server, key=abs)
        return lag if abs(lag) > _ROUNDING else _NO_TIME

    def hear(self, server_time: datetime) -> None:
        self._server = _Line(server_time, self._ticks())

    def resume(self, last: Reading | None) -> None:
        """Goes on from the last leader's time, and adds only what has passed by both clocks."""
        wall, server = self._wall(), self.reading.server
        last = last or Reading(server, server)
        by_wall, by_server = wall - last.own, server - last.server
        if abs(by_wall - by_server) < AGREEMENT:
            passed = by_wall
        else:
            # A clock by which time has run backwards is the one that is wrong.
            plausible = [each for each in (by_wall, by_server) if each > -AGREEMENT]
            passed = max(min(plausible, default=_NO_TIME), _NO_TIME)
        self._own = _Line(last.own + passed, self._ticks())

    def correct(self, may_jump: Callable[[], bool]) -> None:
        """Moves toward the time of day, but never goes back and never makes a timer end early."""
        lag, rate = self.lag, 1.0
        if lag < _NO_TIME:
            lag, rate = _NO_TIME, _SLOW_RATE
        elif lag and not may_jump():
            lag = _NO_TIME
        if lag or rate != self._own.rate:
            ticks = self._ticks()
            self._own = _Line(self._own.at(ticks) + lag, ticks, rate)
