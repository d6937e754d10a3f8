"""Runs a command that may be slow or large, in the background and outside the pod's memory limit."""

import re

from haulout.agent.drivers.systemd import Systemd, in_unit
from haulout.agent.failures import HostFailure
from haulout.agent.filesystem import Entry, FileSystem
from haulout.agent.ports import Commands, Completed, Job

UNIT = "haulout-sentinel.service"
OUTPUT = "/run/haulout/sentinel"
LIMIT_SECONDS = 120
SCRIPT = 'out=$1; shift; { (exec "$@"); printf "\\nexit %s\\n" "$?"; } 2>&1 | tail -c 16384 >"$out"'
"""Keeps the end of the output and the exit code. It passes the command's words on without reading them.

systemd-run's own exit code will not do: it is 1 for its own failures too, and 0 for some deaths by a signal.
"""
_PROPERTIES = (f"TimeoutStartSec={LIMIT_SECONDS}", "TimeoutStopSec=5", "Environment=LC_ALL=C")
_ENDED = re.compile(r"(.*)\nexit (\d+)\n", re.DOTALL)


class Query:
    def __init__(self, commands: Commands, disk: FileSystem, systemd: Systemd) -> None:
        self._commands, self._disk, self._systemd = commands, disk, systemd
        self._job: Job | None = None

    @property
    def running(self) -> bool:
        """Until its result is collected."""
        return self._job is not None

    async def start(self, argv: tuple[str, ...]) -> None:
        self._job = None
        await self._systemd.stop(UNIT)  # An earlier agent may have left it running.
        self._disk.write(OUTPUT, Entry(mode=0o600))
        # systemd would expand variables.
        words = (word.replace("$", "$$") for word in ("sh", "-c", SCRIPT, "sh", OUTPUT, *argv))
        self._job = await self._commands.start(*in_unit(UNIT, *_PROPERTIES), *words)

    def collect(self) -> Completed | None:
        """None while it runs. `out` has both of its streams. Raises HostFailure if it gave no exit code."""
        unit = self._job.result if self._job else None
        if unit is None:
            return None
        self._job = None
        entry = self._disk.read(OUTPUT)
        self._disk.remove(OUTPUT)
        ended = _ENDED.fullmatch(entry.data.decode(errors="replace")) if entry else None
        if ended and not unit.code:
            return Completed(int(ended[2]), ended[1])
        if "timeout" in unit.err:
            raise HostFailure(f"did not end in {LIMIT_SECONDS} s")
        raise HostFailure(f"did not run to its end: {unit.err.strip() or 'it was stopped'}")
