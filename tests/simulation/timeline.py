"""Virtual time, and processes that run in it without an event loop."""

import heapq
import itertools
import types
from datetime import UTC, datetime, timedelta

START = datetime(2030, 1, 7, 12, tzinfo=UTC)
"""A Monday, at noon."""


class Timeline:
    def __init__(self):
        self.seconds = 0.0
        self.context = None
        """What the running coroutine was spawned with."""
        self._queue = []
        self._order = itertools.count()

    def now(self):
        return START + timedelta(seconds=self.seconds)

    def at(self, seconds, happen):
        """Returns a handle for `cancel`. Things that are due together happen in the order of the calls."""
        entry = [max(seconds, self.seconds), next(self._order), happen]
        heapq.heappush(self._queue, entry)
        return entry

    def after(self, seconds, happen):
        return self.at(self.seconds + seconds, happen)

    def step(self, limit):
        """Jumps to the next thing that is due and lets it happen. False, at `limit`, if there is none."""
        queue = self._queue
        while queue and queue[0][0] <= limit:
            seconds, _, happen = heapq.heappop(queue)
            if happen:
                self.seconds = seconds
                happen()
                return True
        self.seconds = max(self.seconds, limit)
        return False


def cancel(handle):
    handle[2] = None


def seconds_of(time):
    return (time - START).total_seconds()


class Alarm:
    """Calls `ring` once, at the earliest time that it was set for since it last rang."""

    def __init__(self, timeline, ring):
        self._timeline, self._ring, self._handle = timeline, ring, None

    @property
    def due(self):
        return self._handle[0] if self._handle else None

    def set(self, seconds_ahead):
        due = self._timeline.seconds + seconds_ahead
        if self._handle is None or due < self._handle[0]:
            self.clear()
            self._handle = self._timeline.at(due, self._fire)

    def clear(self):
        if self._handle:
            cancel(self._handle)
            self._handle = None

    def _fire(self):
        self._handle = None
        self._ring()


class Killed(BaseException):
    """Unwinds a dead process. Its ports raise this again, so no `finally` can reach the world."""


@types.coroutine
def sleep(seconds):
    yield seconds


def spawn(timeline, coroutine, done=lambda result: None, context=None):
    """Runs a coroutine, which may await only `sleep`. `done` gets its result, unless it was killed."""

    def resume():
        timeline.context = context
        try:
            timeline.after(coroutine.send(None), resume)
        except StopIteration as stop:
            done(stop.value)
        except Killed:
            pass

    resume()
