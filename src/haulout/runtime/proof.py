"""Proves that the cache is current before a write that could harm a host. A watch can die without a word."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from datetime import datetime, timedelta

from haulout.kube.backoff import backoff
from haulout.plan.core.snapshot import Query

CatchUp = Callable[[Collection[Query]], Awaitable[Mapping[Query, str]]]
"""Brings these inputs up to date with new requests. Returns the error of each for which that failed."""

_GOOD_FOR = timedelta(seconds=0.5)
_LONGEST_REST_SECONDS = 5


class Proof:
    def __init__(self, clock: Callable[[], datetime], current_at: Callable[[Query], datetime | None]) -> None:
        """`current_at` is as in `Echoes`."""
        self.errors: Mapping[Query, str] = {}
        self.retry_at: datetime | None = None
        self._clock = clock
        self._current_at = current_at
        self._wanted: frozenset[Query] = frozenset()
        self._just_proved: frozenset[Query] = frozenset()
        self._proved: frozenset[Query] = frozenset()
        self._good_until: datetime | None = None
        self._age = timedelta(0)
        """How much of its time the latest proof has used up, by resting on an echo or by being held up."""
        self._finished_at = clock()
        self._running = False
        self._failures = 0

    def snapshot_taken(self) -> None:
        """A proof covers the first snapshot after it, however late that is, and those of the next instant."""
        now = self._clock()
        if self._just_proved:
            self._proved, self._just_proved, self._good_until = (
                self._just_proved,
                frozenset(),
                now + _GOOD_FOR - self._age,
            )
        elif self._good_until and now > self._good_until:
            self._proved = frozenset()

    @property
    def awaits_snapshot(self) -> bool:
        """Whether a proof is running or still unused. Delaying the next snapshot would make it stale."""
        return self._running or bool(self._just_proved)

    def held_up(self) -> None:
        """No snapshot could be taken until now. If the proof has waited too long, it is due again."""
        if self._just_proved and not self._running:
            self._age += self._clock() - self._finished_at
            if self._age >= _GOOD_FOR:
                self._wanted, self._just_proved = self._just_proved, frozenset()

    def covers(self, queries: Collection[Query]) -> bool:
        """For the latest snapshot. If not, a proof becomes due."""
        if self._proved.issuperset(queries):
            return True
        if not self._running:
            self._wanted = frozenset(queries)
        return False

    def begin(self) -> bool:
        """Whether a proof is due. The caller must then await `finish`."""
        if self._running or not self._wanted or (self.retry_at and self._clock() < self.retry_at):
            return False
        self._running = True
        return True

    async def finish(self, catch_up: CatchUp) -> None:
        now = self._clock()
        ages = {query: now - at for query in self._wanted if (at := self._current_at(query))}
        echoed = {query: age for query, age in ages.items() if timedelta(0) <= age < _GOOD_FOR}
        try:
            self.errors = await catch_up(self._wanted.difference(echoed))
        finally:
            self._running = False
        if self.errors:
            self._failures += 1
            rest = backoff(self._failures, 0.25, _LONGEST_REST_SECONDS)
            self.retry_at = self._clock() + timedelta(seconds=rest)
        else:
            self._just_proved, self._wanted = self._wanted, frozenset()
            self._age = max(echoed.values(), default=timedelta(0))
            self._failures, self.retry_at, self._finished_at = 0, None, self._clock()
