"""Runs a coroutine in another thread's event loop. Cancelling it waits until it has really ended."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from typing import Any

Work = Callable[[], Coroutine[Any, Any, object]]


async def in_new_loop(work: Work) -> None:
    await _elsewhere(work, lambda coroutine: asyncio.to_thread(asyncio.run, coroutine))


async def in_loop(loop: asyncio.AbstractEventLoop, work: Work) -> None:
    await _elsewhere(
        work, lambda coroutine: asyncio.wrap_future(asyncio.run_coroutine_threadsafe(coroutine, loop))
    )


async def _elsewhere(work: Work, start: Callable[[Coroutine[Any, Any, None]], Awaitable[None]]) -> None:
    unwanted: Future[None] = Future()
    unwanted.set_running_or_notify_cancel()  # Otherwise the other side would cancel it when `work` fails.

    async def until_unwanted() -> None:
        async with asyncio.TaskGroup() as group:
            task = group.create_task(work())
            await asyncio.wrap_future(unwanted)
            task.cancel()

    running = asyncio.ensure_future(start(until_unwanted()))
    try:
        await asyncio.wait([running])
    finally:
        unwanted.set_result(None)
        await running
