"""Whether a host asks for a reboot. An error is never taken for yes, and never for no."""

import math
import re
import shlex
from collections.abc import Callable
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from haulout.agent.drivers.packages.boot_entries import version_key
from haulout.agent.drivers.packages.host_files import Family, HostFiles
from haulout.agent.drivers.packages.kernels import installed_kernels
from haulout.agent.drivers.packages.queries import Query
from haulout.agent.failures import HostFailure
from haulout.agent.filesystem import FileSystem
from haulout.agent.ports import Clock, Completed
from haulout.agent.record import Record
from haulout.api.packages import Sentinel

COMMAND_SECONDS = 300
"""Between runs of a pool's command, and of any command that has failed."""
DNF_SECONDS = 3600
"""dnf's answer follows from the package database, and a change of that has it asked at once."""
_REQUIRED, _NEEDED = "/run/reboot-required", "/run/reboot-needed"
_DNF = ("dnf", "needs-restarting", "-r")
_KERNEL_HOOKS = ("/etc/kernel/postinst.d/unattended-upgrades", "/etc/kernel/postinst.d/update-notifier")
_PACKAGE = re.compile(r"\w[\w.+:~-]{0,200}", re.ASCII)
_QUOTED = 300


class Answer(Struct, frozen=True, omit_defaults=True):
    needed: Literal["Yes", "No", "Unknown"]
    signal: str
    packages: tuple[str, ...] = ()
    stamp: str = ""
    """Of the file that asks."""
    database: str = ""
    """The package database that it is about."""
    pending: bool = False


class _Memory(Struct, frozen=True, omit_defaults=True):
    """Of this boot. With it, a restart of the agent changes no facts."""

    command: tuple[str, ...] = ()
    answer: Answer | None = None
    image: str = ""
    """The stamp of the running kernel's image, when the agent first saw it."""


class Signals:
    def __init__(self, disk: FileSystem, query: Query, clock: Clock) -> None:
        self._files, self._query, self._clock = HostFiles(disk), query, clock
        self._memory = Record(disk, "/run/haulout/signal.json", _Memory)
        self._asked: tuple[tuple[str, ...], str] = ((), "")
        """The command and the package database of the latest run."""
        self._due = -math.inf
        self.awaited = False
        """A command has yet to give its first answer."""

    async def read(
        self, sentinel: Sentinel | None, running: str, following: str, database: str, *, idle: bool
    ) -> Answer:
        """`following` is the next kernel. No command starts unless the package manager is `idle`."""
        self.awaited = False
        if sentinel and sentinel.command and not sentinel.path:
            return await self._ask(sentinel.command, _by_exit_code, COMMAND_SECONDS, database, idle)
        if sentinel:
            return replace(self._own_path(sentinel), database=database)
        family = self._files.family()
        flag = self._flag(_REQUIRED) or self._flag(_NEEDED)
        if flag is None and family is Family.DNF:
            return await self._ask(_DNF, _by_dnfs_words, DNF_SECONDS, database, idle)
        return replace(flag or self._without_flag(family, running, following), database=database)

    def _own_path(self, sentinel: Sentinel) -> Answer:
        if sentinel.command or not sentinel.path.startswith("/") or "\0" in sentinel.path:
            return Answer("Unknown", "packages.sentinel needs either an absolute path or a command")
        return self._flag(sentinel.path) or Answer("No", f"{sentinel.path} does not exist")

    def _flag(self, path: str) -> Answer | None:
        if not (stamp := self._files.stamp(path)):
            return None
        return Answer("Yes", f"{path} exists", _names(self._files.text(f"{path}.pkgs").split()), stamp)

    def _without_flag(self, family: Family | None, running: str, following: str) -> Answer:
        match family:
            case Family.DEBIAN if not any(map(self._files.exists, _KERNEL_HOOKS)):
                return self._by_kernels(running, following)
            case Family.DEBIAN | Family.FLATCAR:
                return Answer("No", f"{_REQUIRED} does not exist")
            case Family.SUSE:
                # `zypper needs-rebooting` only looks for this file.
                return Answer("No", f"{_NEEDED} does not exist")
        return Answer("Unknown", "no signal is known for this distribution: set packages.sentinel")

    def _by_kernels(self, running: str, following: str) -> Answer:
        """For Debian without unattended-upgrades, where a new kernel leaves no flag."""
        if following not in ("", running):
            return Answer("Yes", f"the boot loader starts {following} next", (f"linux-image-{following}",))
        installed = installed_kernels(self._files)
        if running in installed:
            image = self._files.stamp(installed[running])
            self._memory.update(image=self._memory.value.image or image)
            if image != self._memory.value.image:
                return Answer("Yes", f"{installed[running]} was replaced", (f"linux-image-{running}",), image)
        if not following and running != max(installed, key=version_key, default=""):
            return Answer(
                "Unknown",
                f"nothing here writes {_REQUIRED} for a new kernel, and the agent cannot tell which kernel "
                "boots next: install unattended-upgrades, or set packages.sentinel",
            )
        return Answer("No", f"{_REQUIRED} does not exist, and no other kernel waits")

    async def _ask(
        self,
        command: tuple[str, ...],
        interpret: Callable[[Completed], Answer],
        period: float,
        database: str,
        idle: bool,
    ) -> Answer:
        name = f"`{shlex.join(command)[:_QUOTED]}`"
        if any("\0" in word for word in command):
            return Answer("Unknown", "packages.sentinel.command has a NUL character")
        stale = self._asked != (command, database) or self._clock() >= self._due
        if idle and stale and (not self._query.running or self._asked[0] != command):
            await self._query.start(command)
            self._asked = (command, database)
        if self._asked[0] == command and (answer := self._collect(interpret)):
            self._due = self._clock() + (COMMAND_SECONDS if answer.needed == "Unknown" else period)
            answer = replace(answer, signal=f"{name} {answer.signal}", database=self._asked[1])
            self._memory.update(command=command, answer=answer)
        memory = self._memory.value
        if memory.answer and memory.command == command:
            return memory.answer
        self.awaited = self._query.running
        why = "has not answered yet" if self.awaited else "is not run until the package manager has finished"
        return Answer("Unknown", f"{name} {why}", pending=True)

    def _collect(self, interpret: Callable[[Completed], Answer]) -> Answer | None:
        try:
            result = self._query.collect()
        except HostFailure as failure:
            return Answer("Unknown", str(failure))
        return interpret(result) if result else None


def _by_exit_code(result: Completed) -> Answer:
    """Its output stays on the host, because it is the output of a program that runs as root."""
    if result.code in (0, 1):
        return Answer("No" if result.code else "Yes", f"exited with {result.code}")
    why = {126: ": it cannot be run", 127: ": it was not found"}.get(result.code, "")
    return Answer("Unknown", f"exited with {result.code}, which is neither 0 nor 1{why}")


def _by_dnfs_words(result: Completed) -> Answer:
    """dnf 4 and dnf 5 exit with 1 both for a reboot and for an error, and print the same words."""
    if result.code == 1 and "Reboot is required" in result.out:
        listed = re.findall(r"^  \* (\S+)$", result.out, re.MULTILINE)
        return Answer("Yes", "says that a reboot is required", _names(listed))
    if result.code == 0 and "Reboot should not be necessary" in result.out:
        return Answer("No", "says that no reboot is necessary")
    if re.search("No such command|Unknown argument", result.out):
        return Answer("Unknown", "is missing: install dnf-plugins-core, or dnf5-plugins for dnf 5")
    last = result.out.strip().rpartition("\n")[2][:_QUOTED]
    return Answer("Unknown", f"failed: {last or f'exit {result.code}'}")


def _names(words: list[str]) -> tuple[str, ...]:
    return tuple(sorted(set(filter(_PACKAGE.fullmatch, words))))
