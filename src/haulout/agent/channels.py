"""The real ways to a host: its programs, and Bottlerocket's socket."""

import asyncio
import errno
import os
import signal
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import httpx2

from haulout.agent.ports import NOT_FOUND, TIMED_OUT, Clock, Completed, Job, NoReply, Reply

COMMAND_SECONDS = 120
DEAD_SOCKET_SECONDS = 180
_REQUEST_SECONDS = 30
_HOST_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_ENTER = ("nsenter", "--target=1", "--mount", "--pid", "--cgroup", "--setuid=0", "--setgid=0", "--")


def invocation(
    argv: tuple[str, ...], environment: Mapping[str, str], *, enter_host: bool
) -> tuple[tuple[str, ...], dict[str, str]]:
    """The command line and its environment. With `container` set, bootc denies being on a host."""
    if enter_host:
        return (*_ENTER, *argv), {"PATH": _HOST_PATH, "LC_ALL": "C.UTF-8"}
    return argv, {name: value for name, value in environment.items() if name != "container"}


@dataclass(frozen=True)
class _Background:
    task: asyncio.Task[Completed]

    @property
    def result(self) -> Completed | None:
        return self.task.result() if self.task.done() else None


class Subprocesses:
    def __init__(
        self,
        environment: Mapping[str, str],
        on_job_end: Callable[[], object],
        *,
        enter_host: bool = False,
        timeout: float = COMMAND_SECONDS,
    ) -> None:
        self._environment, self._on_job_end = environment, on_job_end
        self._enter_host, self._timeout = enter_host, timeout
        self._jobs: set[asyncio.Task[Completed]] = set()

    async def run(self, *argv: str) -> Completed:
        try:
            async with asyncio.timeout(self._timeout):
                return await self._execute(argv)
        except TimeoutError:
            return Completed(TIMED_OUT, err=f"no answer in {self._timeout:g} s")

    async def start(self, *argv: str) -> Job:
        task = asyncio.create_task(self._execute(argv))
        self._jobs.add(task)
        task.add_done_callback(self._jobs.discard)
        task.add_done_callback(lambda _: self._on_job_end())
        return _Background(task)

    async def _execute(self, argv: tuple[str, ...]) -> Completed:
        line, environment = invocation(argv, self._environment, enter_host=self._enter_host)
        pipe, null = asyncio.subprocess.PIPE, asyncio.subprocess.DEVNULL
        try:
            process = await asyncio.create_subprocess_exec(
                *line, env=environment, stdin=null, stdout=pipe, stderr=pipe, process_group=0
            )
        except OSError as error:
            return Completed(NOT_FOUND if error.errno == errno.ENOENT else 126, err=str(error))
        try:
            out, err = await process.communicate()
        except asyncio.CancelledError:
            # The whole group, because nsenter forks.
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
            raise
        return Completed(await process.wait(), out.decode(errors="replace"), err.decode(errors="replace"))


class DeadSocket(Exception):
    """Ends the agent. A restarted server makes a new socket, and only a new container mounts that one."""


class UnixHttp:
    def __init__(self, socket: Path, clock: Clock = time.monotonic) -> None:
        self._socket, self._clock = socket, clock
        self._refused_since: float | None = None

    async def request(self, method: str, path: str, body: bytes = b"") -> Reply:
        self._socket.stat()  # The client would not tell a missing socket from a dead server.
        transport = httpx2.AsyncHTTPTransport(
            uds=str(self._socket), verify=False
        )  # There is no TLS to set up.
        headers = {"Content-Type": "application/json"} if body else {}
        refused_since, self._refused_since = self._refused_since, None
        try:
            async with httpx2.AsyncClient(transport=transport, timeout=_REQUEST_SECONDS) as client:
                response = await client.request(
                    method, f"http://localhost{path}", content=body, headers=headers
                )
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            self._refused_since = self._clock() if refused_since is None else refused_since
            if self._clock() - self._refused_since >= DEAD_SOCKET_SECONDS:
                raise DeadSocket(
                    f"{self._socket.name} has accepted no connection for {DEAD_SOCKET_SECONDS} s. "
                    "The agent exits, so that its next container mounts the socket again"
                ) from None
            raise ConnectionError(f"{self._socket.name}: {error}") from None
        except httpx2.HTTPError as error:
            raise NoReply(str(error) or type(error).__name__) from None
        return Reply(response.status_code, response.text)
