"""Lets the requests that hosts are waiting for go before those that can wait.

Hosts move in waves, and a wave's events and reports would otherwise compete with its cordons and evictions.
"""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager

QUIET_SECONDS = 0.2
LONGEST_WAIT_SECONDS = 3.0


class Priority:
    def __init__(self) -> None:
        self._under_way = 0
        self._quiet_at = 0.0

    @contextmanager
    def urgent_work(self) -> Iterator[None]:
        self._under_way += 1
        try:
            yield
        finally:
            self._under_way -= 1
            self._quiet_at = time.monotonic() + QUIET_SECONDS

    async def wait(self) -> None:
        """Until there is a pause in the urgent work, or this has waited long enough."""
        latest = time.monotonic() + LONGEST_WAIT_SECONDS
        seconds = 0.0  # The first turn lets urgent work from the same pass start.
        while seconds >= 0:
            await asyncio.sleep(seconds)
            seconds = min(self._seconds_until_quiet(), latest - time.monotonic())

    def _seconds_until_quiet(self) -> float:
        return QUIET_SECONDS if self._under_way else self._quiet_at - time.monotonic()
