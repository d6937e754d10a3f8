"""Queues news, and has a process of its own send it.

That process can be killed whatever a receiver does, and takes its memory with it when it ends. It alone
reads the URLs and imports Apprise.
"""

import asyncio
import sys
from collections import Counter, deque
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, NoReturn

import msgspec
import structlog

from haulout.api import limits
from haulout.controller.news import News
from haulout.controller.receipts import Receipt, Receivers

BATCH = 10
BATCH_SECONDS = 90.0
"""Enough for a whole batch to a receiver that uses up Apprise's timeouts, 8 s for each message."""

log = structlog.get_logger()


class NotificationSettings(NamedTuple):
    urls_file: Path
    cluster: str = ""


class Notifier:
    def __init__(self, settings: NotificationSettings, results: Counter[str]) -> None:
        """`results` counts what is `Sent`, `Failed` and `Dropped`."""
        self._settings = settings
        self._results = results
        self._queue: deque[News] = deque(maxlen=limits.QUEUED_NOTIFICATIONS)
        self._due = asyncio.Event()

    def add(self, news: News) -> None:
        """Never waits. A full queue loses its oldest."""
        self._results["Dropped"] += len(self._queue) == self._queue.maxlen
        self._queue.append(news.as_text(self._settings.cluster))
        self._due.set()

    async def run(self) -> NoReturn:
        # An empty batch finds a bad URL at the start, and not with the first news.
        await self._send([])
        while True:
            await self._due.wait()
            self._due.clear()
            while self._queue:
                await self._send([self._queue.popleft() for _ in range(min(BATCH, len(self._queue)))])

    async def _send(self, batch: list[News]) -> None:
        reports: list[Receivers | Receipt] = []
        try:
            async with asyncio.timeout(BATCH_SECONDS):
                ending = f"the sender ended with status {await self._run_sender(batch, reports)}"
        except TimeoutError:
            ending = f"no answer in {BATCH_SECONDS:g} s"
        except OSError as error:
            ending = f"the sender cannot be started: {error.strerror}"
        except ValueError:
            ending = "the sender's report cannot be read"
        receivers = next((each for each in reports if isinstance(each, Receivers)), Receivers(problem=ending))
        receipts = [each for each in reports if isinstance(each, Receipt)]
        if receivers.problem:
            log.warning("notifications cannot be sent", error=receivers.problem)
            self._results["Failed"] += len(batch)
        for line, service in receivers.services.items():
            own = [each.sent for each in receipts if each.line == line]
            failed = len(batch) - sum(own)
            self._results.update(Sent=sum(own), Failed=failed)
            if not service:
                log.warning("notification URL is not usable", line=line)
            elif failed:
                why = "it was refused, or the receiver was not reached" if len(own) == len(batch) else ending
                log.warning("notification failed", line=line, service=service, count=failed, error=why)

    async def _run_sender(self, batch: list[News], reports: list[Receivers | Receipt]) -> int:
        sender = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "haulout.controller.sender", self._settings.urls_file.absolute()),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            # A library's log or a traceback may quote a URL.
            stderr=asyncio.subprocess.DEVNULL,
        )
        assert sender.stdin is not None
        assert sender.stdout is not None
        try:
            sender.stdin.write(msgspec.json.encode(batch))
            sender.stdin.close()
            async for line in sender.stdout:
                reports.append(msgspec.json.decode(line, type=Receivers | Receipt))
            return await sender.wait()
        finally:
            with suppress(ProcessLookupError):
                sender.kill()
            await sender.wait()
