"""Tells an event loop that hangs from one that is busy with a long pass."""

import asyncio
from time import monotonic
from typing import NoReturn

HANG_SECONDS = 600


class Pulse:
    def __init__(self, hang_seconds: float = HANG_SECONDS) -> None:
        self._hang_seconds = hang_seconds
        self._beat_at = monotonic()

    async def run(self) -> NoReturn:
        """Run it in the loop that is to be watched."""
        while True:
            self._beat_at = monotonic()
            await asyncio.sleep(min(1, self._hang_seconds / 10))

    def problem(self) -> str:
        """Empty unless the loop hangs. Any thread may ask."""
        if monotonic() - self._beat_at < self._hang_seconds:
            return ""
        return f"the controller has not responded for {self._hang_seconds:g} s"
