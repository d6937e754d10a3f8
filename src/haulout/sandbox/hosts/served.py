"""Simulated machines in real time, and within reach of an agent in another process."""

import asyncio
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from http import HTTPStatus
from pathlib import Path

from haulout.agent.ports import NoReply
from haulout.sandbox.hosts.bottlerocket import BottlerocketMachine
from haulout.sandbox.hosts.commands import execute, programs_of
from haulout.sandbox.hosts.machine import Machine
from haulout.sandbox.hosts.systemd import SystemdMachine

Handler = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]

# It imports only built-in modules, so it starts in a few milliseconds.
_PROGRAM = """\
#!{python} -IS
import _socket, posix, sys
machine = _socket.socket(_socket.AF_UNIX)
machine.connect({socket!r})
in_container = "container" if b"container" in posix.environ else ""
machine.sendall("\\0".join([in_container, {name!r}, *sys.argv[1:]]).encode())
machine.shutdown(_socket.SHUT_WR)
code, out, err = b"".join(iter(lambda: machine.recv(65536), b"")).decode().split("\\0")
sys.stdout.write(out)
sys.stderr.write(err)
sys.exit(int(code) if int(code) >= 0 else 128 - int(code))
"""


@contextmanager
def ticking(machine: Machine) -> Iterator[None]:
    """Has the running event loop advance the machine, whose clock must run in real time."""
    loop = asyncio.get_running_loop()
    timer: asyncio.TimerHandle | None = None

    def tick() -> None:
        machine.advance()
        rewind()

    def rewind() -> None:
        nonlocal timer
        if timer:
            timer.cancel()
        if machine.next_event is not None:
            timer = loop.call_later(machine.next_event - machine.clock(), tick)

    machine.on_schedule = rewind
    rewind()
    try:
        yield
    finally:
        machine.on_schedule = lambda: None
        if timer:
            timer.cancel()


@asynccontextmanager
async def serve(machine: Machine, root: Path) -> AsyncIterator[dict[str, str]]:
    """Serves a machine whose files are `HostRoot(root)`, and keeps it ticking.

    Yields the environment for `haulout agent --host-root ROOT`. Its PATH holds the simulated programs and
    nothing else, so the agent cannot reach a real `systemctl`.
    """
    programs = root / "usr/bin"
    programs.mkdir(parents=True, exist_ok=True)
    handler: Handler
    if isinstance(machine, SystemdMachine):
        socket, handler = root / "run/sim.sock", partial(_run_program, machine)
        python = root / "usr/python"  # A `#!` line cannot hold a path that is long or has spaces.
        python.unlink(missing_ok=True)
        python.symlink_to(Path(sys.executable).resolve())
        for name in programs_of(machine):
            (programs / name).write_text(_PROGRAM.format(python=python, socket=str(socket), name=name))
            (programs / name).chmod(0o755)
    else:
        assert isinstance(machine, BottlerocketMachine)
        socket, handler = root / "run/api.sock", partial(_answer_request, machine)
    socket.parent.mkdir(exist_ok=True)
    connections: set[asyncio.Task[None]] = set()

    async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            with suppress(ConnectionError, NoReply, asyncio.IncompleteReadError):
                await handler(reader, writer)
        finally:
            writer.close()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(converse(reader, writer))
        connections.add(task)
        task.add_done_callback(connections.discard)

    server = await asyncio.start_unix_server(accept, socket)
    try:
        with ticking(machine):
            yield {"PATH": str(programs)}
    finally:
        server.close()
        for task in connections:
            task.cancel()
        await asyncio.gather(*connections, return_exceptions=True)
        socket.unlink(missing_ok=True)


async def _run_program(
    machine: SystemdMachine, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    in_container, *argv = (await reader.read()).decode().split("\0")
    if not argv:
        return  # Killed before it could speak.
    process = execute(machine, argv, in_container=bool(in_container))
    ended = asyncio.Event()
    process.on_exit.append(ended.set)
    while process.result is None:
        await ended.wait()
    writer.write("\0".join(map(str, process.result)).encode())
    await writer.drain()


async def _answer_request(
    machine: BottlerocketMachine, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    request, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().splitlines()
    method, target, _ = request.split()
    headers = dict(line.lower().partition(":")[::2] for line in lines)
    reply = machine.request(method, target, await reader.readexactly(int(headers.get("content-length", 0))))
    body = reply.body.encode()
    head = f"HTTP/1.1 {reply.status} {HTTPStatus(reply.status).phrase}\r\nConnection: close\r\n"
    writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
    await writer.drain()
