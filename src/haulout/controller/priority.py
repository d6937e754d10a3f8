"""Lets the requests that hosts are waiting for go before those that can wait.

Hosts move in waves, and a wave's events and reports would otherwise compete with its cordons and evictions.
"""

import asyncio
import time

QUIET_SECONDS = 0.1
LONGEST_WAIT_SECONDS = 1.0


class Priority:
    def __init__(self) -> None:
        self._quiet_at = 0.0

    def note_urgent_work(self) -> None:
        self._quiet_at = time.monotonic() + QUIET_SECONDS

    def seconds_to_wait(self, since: float) -> float:
        """For low-priority work that has been due since then, by the monotonic clock."""
        return max(0, min(self._quiet_at, since + LONGEST_WAIT_SECONDS) - time.monotonic())

    async def wait(self) -> None:
        since = time.monotonic()
        seconds = self.seconds_to_wait(since)
        while seconds:
            await asyncio.sleep(seconds)
            seconds = self.seconds_to_wait(since)  # More urgent work may have come meanwhile.
