"""Sends the writes that can wait, in batches, while passes go on for the hosts that hold slots.

A batch comes from one plan, which was made on the results of the batch before it.
So limits such as `maxStaging` hold.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import NoReturn

from haulout.controller.priority import Priority
from haulout.plan.core.actions import ObjectKey, Write, key_of


class Backlog:
    def __init__(
        self,
        priority: Priority,
        send: Callable[[Iterable[Write]], Awaitable[None]],
        ask_for_pass: Callable[[], None],
    ) -> None:
        self._priority = priority
        self._send = send
        self._ask_for_pass = ask_for_pass
        self._wanted: dict[ObjectKey, Write] = {}
        self._has_work = asyncio.Event()
        self._needs_pass = self._urgent_write_blocked = False
        self.between_batches = asyncio.Event()
        self.between_batches.set()

    def replace(self, writes: Iterable[Write], *, urgent_write_blocked: bool) -> None:
        """Takes the latest plan's writes. While an urgent write is blocked, each result asks for a pass."""
        self._urgent_write_blocked = urgent_write_blocked
        self._wanted = {key_of(write.object): write for write in writes}
        if self._wanted:
            self._has_work.set()

    def written(self) -> None:
        """The results of a batch share one pass. A write that outlasts its batch gets one of its own."""
        self._needs_pass = True
        if self.between_batches.is_set() or self._urgent_write_blocked:
            self._ask_for_pass()

    def _is_still_wanted(self, write: Write) -> bool:
        latest = self._wanted.get(key_of(write.object))
        return latest is not None and latest.object.metadata == write.object.metadata

    async def run(self) -> NoReturn:
        while True:
            await self._has_work.wait()
            await self._priority.wait()
            self._has_work.clear()
            self._needs_pass = False
            self.between_batches.clear()
            await self._send(filter(self._is_still_wanted, self._wanted.values()))
            self.between_batches.set()
            # What was planned in the meantime did not know of this batch's results.
            if self._needs_pass or self._has_work.is_set():
                self._ask_for_pass()
            self._wanted = {}
            self._has_work.clear()
