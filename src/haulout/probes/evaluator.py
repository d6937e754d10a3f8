"""Judges objects by an expression, in a child process, so that none can hold up a pass or the Lease."""

import asyncio
import signal
import sys
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec

from haulout.api import limits
from haulout.api.gate import Finding, Watched, invalid
from haulout.api.text import listed

Reply = tuple[str, str]
"""As `expressions.answer` gives it."""
Ask = Callable[[Watched | None], Awaitable[Reply]]

# The kernel ends a child that takes too much CPU time. This is for one that is stuck and takes none.
_PATIENCE_SECONDS = 30
_OBJECTS_NAMED = 3
_BROKEN = "broken"


async def judge(ask: Ask, objects: Sequence[Watched]) -> Finding:
    """One object that fails decides it. Otherwise one that cannot be judged makes it unknown."""
    failing, errors = [], []
    for obj in (None, *objects):
        result, detail = await ask(obj)
        name = f"{obj.KIND} {obj.key}" if obj else "any object"
        if result == "invalid":
            return invalid(f"the expression does not compile: {detail}")
        if result == "costly":
            return Finding("Unknown", "TooCostly", f"the expression is too costly for {name}: {detail}")
        if result == _BROKEN:
            return Finding("Unknown", "EvaluatorFailed", detail)
        if result == "false":
            failing.append(f"{name} ({detail})" if detail else name)
        elif result == "error":
            errors.append(f"the expression cannot be evaluated for {name}: {detail}")
    if failing:
        named = listed(failing[:_OBJECTS_NAMED], len(failing) - _OBJECTS_NAMED)
        return Finding("False", "ExpressionFalse", f"the expression is false for {named}")
    if errors:
        return Finding("Unknown", "ExpressionError", errors[0])
    return Finding("True", "Passing", "the expression is true for every matching object")


def as_variable(obj: Watched | None) -> Any:
    return obj and {"apiVersion": obj.API_VERSION, "kind": obj.KIND, **msgspec.to_builtins(obj)}


class Evaluator:
    """It starts the child for the first expression, and again if the child has died."""

    def __init__(self) -> None:
        self._child: Process | None = None
        self._turn = asyncio.Lock()
        self._memory: Callable[[str, str], dict[object, Reply]] = lru_cache(2 * limits.HEALTH_GATES)(
            lambda expression, node: {}
        )

    async def evaluate(self, expression: str, node: str, objects: Sequence[Watched]) -> Finding:
        """Only the objects that have changed since the last time cost anything."""
        known = self._memory(expression, node)
        for gone in known.keys() - {None, *map(_version, objects)}:
            del known[gone]

        async def ask(obj: Watched | None) -> Reply:
            reply = known.get(_version(obj)) or await self._exchange([expression, node, as_variable(obj)])
            if reply[0] != _BROKEN:
                known[_version(obj)] = reply
            return reply

        return await judge(ask, objects)

    async def stop(self) -> None:
        child, self._child = self._child, None
        if child:
            with suppress(ProcessLookupError):
                child.kill()
            await child.communicate()

    async def _exchange(self, request: object) -> Reply:
        async with self._turn:
            try:
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    child = self._child = self._child or await _start()
                    assert child.stdin
                    assert child.stdout
                    child.stdin.write(msgspec.json.encode(request) + b"\n")
                    await child.stdin.drain()
                    line = await child.stdout.readline()
                    if not line and await child.wait() == -signal.SIGPROF:
                        await self.stop()
                        return "costly", f"it takes more than {limits.GATE_CPU_MILLISECONDS} ms of CPU"
                    return msgspec.json.decode(line, type=Reply)
            except (OSError, ValueError):  # A timeout is an OSError, and the end of its output a ValueError.
                await self.stop()
                return _BROKEN, "the process that evaluates expressions did not answer"
            except asyncio.CancelledError:
                await self.stop()  # Its reply must not be taken for that of the next request.
                raise


def _version(obj: Watched | None) -> object:
    return obj and (obj.API_VERSION, obj.KIND, obj.key, obj.metadata.uid, obj.metadata.resource_version)


async def _start() -> Process:
    # The library and RE2 write about bad expressions to stderr, which would break the controller's JSON log.
    return await asyncio.create_subprocess_exec(
        sys.executable, "-P", "-m", "haulout.probes.expressions", stdin=PIPE, stdout=PIPE, stderr=DEVNULL
    )
