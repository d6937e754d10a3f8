"""What the agent asks of a host's systemd, logind and journal."""

import re

import msgspec

from haulout.agent.failures import command_failure, presentable
from haulout.agent.filesystem import Entry, FileSystem
from haulout.agent.ports import TIMED_OUT, Commands, Completed

_LOGIND = ("org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager")
_COUNTS_SOFT_REBOOTS = "/run/haulout/counts-soft-reboots"
"""Once systemd has given a count, a reply without one must not be mistaken for a new boot."""
_RUNNING = ("active", "activating", "reloading", "refreshing")
_ERROR = re.compile(r"^[EF]\d{4} |error|fail|fatal", re.IGNORECASE)
_FROM_SYSTEMD = re.compile(r"\S+\.service: |Failed to start ")
_QUOTED_LINES, _QUOTED_LENGTH = 3, 260


class _Inhibitor(msgspec.Struct, array_like=True):
    what: str
    who: str
    why: str
    mode: str


class _Inhibitors(msgspec.Struct):
    data: tuple[list[_Inhibitor]]


def in_unit(unit: str, *properties: str) -> tuple[str, ...]:
    """The start of a command line that runs a program in a unit, outside the pod's memory limit and life.

    The type is oneshot, because with any other a unit that somebody stops counts as a success.
    """
    options = ("--wait", "--collect", "--service-type=oneshot", f"--unit={unit}")
    return ("systemd-run", *options, *(f"--property={each}" for each in properties))


def last_errors(journal: list[str]) -> str:
    """A unit's last few errors. systemd's own lines about the unit count only if its program gave none."""
    errors = [line for line in journal if _ERROR.search(line)]
    own = [line for line in errors if not _FROM_SYSTEMD.match(line)]
    newest = list(dict.fromkeys(line[:_QUOTED_LENGTH] for line in reversed(own or errors)))
    return "; ".join(reversed(newest[:_QUOTED_LINES]))


class Systemd:
    def __init__(self, commands: Commands, disk: FileSystem) -> None:
        self._commands, self._disk = commands, disk

    async def running(self, *units: str) -> list[str]:
        """Those of the units that are active or starting."""
        argv = ("systemctl", "is-active", *units)
        result = await self._commands.run(*argv)
        states = result.out.split()
        if len(states) != len(units):
            raise command_failure(argv, result)
        return [unit for unit, state in zip(units, states, strict=True) if state in _RUNNING]

    async def has_job(self, unit: str) -> bool:
        """Whether the unit is starting, or waits to start."""
        return unit in (await self._commands.run("systemctl", "list-jobs", "--no-legend", unit)).out

    async def stop(self, *units: str) -> None:
        await self._commands.run("systemctl", "stop", *units)  # It fails when a unit is already gone.

    async def journal(self, unit: str, *, boot: int = 0, lines: int = 50) -> list[str]:
        options = (f"--unit={unit}", f"--boot={boot}", f"--lines={lines}", "--output=cat", "--quiet")
        return (await self._commands.run("journalctl", *options, "--no-pager")).out.splitlines()

    async def errors_of(self, unit: str, result: Completed) -> list[str]:
        """Why an `in_unit` command failed, the latest error last. Its output went to the journal."""
        summary = result.err.strip() or f"exit {result.code}"
        if "Failed to start transient" in result.err or result.code == TIMED_OUT:
            return [summary]
        await self._commands.run("journalctl", "--sync")  # Otherwise the last error may be an earlier try's.
        return [summary, *(line for line in await self.journal(unit) if line.lower().startswith("error"))]

    @property
    def counts_soft_reboots(self) -> bool:
        return self._disk.read(_COUNTS_SOFT_REBOOTS) is not None

    async def soft_reboots(self) -> int:
        argv = ("systemctl", "show", "-P", "SoftRebootsCount")
        result = await self._commands.run(*argv)
        if result.out.strip().isdecimal():
            if not self.counts_soft_reboots:
                self._disk.write(_COUNTS_SOFT_REBOOTS, Entry())
            return int(result.out)
        if self.counts_soft_reboots:
            raise command_failure(argv, result)
        return 0

    async def inhibitor(self) -> str:
        """Who blocks a shutdown, and why. A host without logind has no inhibitors."""
        argv = ("busctl", "--json=short", "call", *_LOGIND, "ListInhibitors")
        result = await self._commands.run(*argv)
        if result.code == TIMED_OUT:
            raise command_failure(argv, result)
        if result.code:
            return ""
        try:
            (inhibitors,) = msgspec.json.decode(result.out, type=_Inhibitors).data
        except ValueError as error:
            raise command_failure(argv, Completed(err=str(error))) from None
        holders = {
            f"{each.who} ({each.why})"
            for each in inhibitors
            if each.mode == "block" and "shutdown" in each.what.split(":")
        }
        return presentable(", ".join(sorted(holders)))

    async def shutting_down(self) -> bool:
        """While the kubelet delays a shutdown to stop its pods, only logind knows of it."""
        preparing = await self._commands.run("busctl", "get-property", *_LOGIND, "PreparingForShutdown")
        if preparing.out.split() == ["b", "true"]:
            return True
        return (await self._commands.run("systemctl", "is-system-running")).out.strip() == "stopping"

    async def reboot(self, *, soft: bool) -> None:
        """Raises only if the host refused. systemd makes a reboot soft whenever a next root is mounted."""
        full = () if soft else ("env", "SYSTEMCTL_SKIP_AUTO_SOFT_REBOOT=1")
        result = await self._commands.run(*full, "systemctl", "reboot")
        # The shutdown itself may kill the command.
        refused = 0 < result.code < 128 and result.code != TIMED_OUT and "in progress" not in result.err
        if refused and not await self.shutting_down():
            raise command_failure(("systemctl", "reboot"), result)
