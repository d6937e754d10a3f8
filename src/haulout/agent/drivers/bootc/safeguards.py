"""What the agent leaves on a host for the length of an update, to act while no agent runs.

A unit runs at shutdown and gives the old deployment its own files back. A timer runs in the new boot, and
undoes the update unless the agent starts and confirms it. Both run `safeguards.sh`.
"""

import shlex
from importlib.resources import files

from msgspec.structs import replace

from haulout.agent.drivers.base import Update
from haulout.agent.drivers.bootc.ostree import Deployment
from haulout.agent.drivers.systemd import Systemd, last_errors
from haulout.agent.failures import HostFailure, command_failure
from haulout.agent.filesystem import Entry, FileSystem
from haulout.agent.ports import Commands
from haulout.agent.record import DIRECTORY

FOLDER = f"{DIRECTORY}/update"
_SCRIPT = f"{FOLDER}/safeguards.sh"
_TIMER, _SERVICE, _AT_SHUTDOWN = "haulout-revert.timer", "haulout-revert.service", "haulout-shutdown.service"
_UNITS = "/etc/systemd/system"
_ENABLED = f"{_UNITS}/timers.target.wants/{_TIMER}"
_UNIT_FILES = (_ENABLED, f"{_UNITS}/{_TIMER}", f"{_UNITS}/{_SERVICE}")

# Neither waits for the rest of the boot, which a bad image may never finish.
_TIMER_TEXT = """\
[Unit]
Description=Undo Haulout's update unless its agent starts
DefaultDependencies=no
IgnoreOnIsolate=yes

[Timer]
OnActiveSec={seconds}
AccuracySec=1
"""
_SERVICE_TEXT = f"""\
[Unit]
Description=Undo Haulout's update, because its agent has not started
DefaultDependencies=no
IgnoreOnIsolate=yes
RequiresMountsFor={FOLDER}
ConditionPathExists={FOLDER}/settings

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/bin/sh {_SCRIPT} revert
"""
# Units stop in reverse order, so this one stops after the finalization and before anything is unmounted.
_AT_SHUTDOWN_PROPERTIES = (
    "DefaultDependencies=no",
    "After=local-fs.target",
    "Before=ostree-finalize-staged.service final.target",
    "Conflicts=final.target",
    f"RequiresMountsFor=/sysroot /boot /etc {FOLDER}",
    f"ExecStop=/bin/sh {_SCRIPT} shutdown",
)
_NO_ERRORS = "The kubelet logged no errors, so check that the agent's pod can start and reach the API server"


class Safeguards:
    def __init__(self, commands: Commands, disk: FileSystem, systemd: Systemd) -> None:
        self._commands, self._disk, self._systemd = commands, disk, systemd

    async def install(self, update: Update, boot: str, old: Deployment, new: Deployment) -> None:
        """For a change of files alone, `old` and `new` are the same deployment."""
        await self.remove()
        self._write("safeguards.sh", files(__package__).joinpath("safeguards.sh").read_text())
        self._save_files(update)
        settings = {
            "boot": boot,
            "old": old.name,
            "new": new.name,
            "stateroot": new.stateroot,
            "within": str(update.revert.within_seconds if update.revert else 0),
        }
        self._write("settings", "".join(f"{name}={shlex.quote(text)}\n" for name, text in settings.items()))
        if update.revert:
            self._write("armed", "")
            timer = _TIMER_TEXT.format(seconds=update.revert.after_seconds)
            self._disk.write(f"{_UNITS}/{_SERVICE}", Entry(_SERVICE_TEXT.encode()))
            self._disk.write(f"{_UNITS}/{_TIMER}", Entry(timer.encode()))
            self._disk.write(_ENABLED, Entry(f"../{_TIMER}".encode(), 0o777, "link"))
        if new != old:
            options = ("--collect", "--service-type=oneshot", "--remain-after-exit", f"--unit={_AT_SHUTDOWN}")
            properties = (f"--property={each}" for each in _AT_SHUTDOWN_PROPERTIES)
            result = await self._commands.run("systemd-run", *options, *properties, "true")
            if result.code:
                raise command_failure(("systemd-run", f"--unit={_AT_SHUTDOWN}"), result)

    async def is_waiting(self) -> bool:
        return bool(self._disk.names(FOLDER) and await self._systemd.running(_TIMER, _SERVICE))

    async def confirm(self) -> str:
        """Calls the revert off. If the host has already reverted, returns what it says about that."""
        if not self._disk.names(FOLDER):
            return ""
        await self._systemd.stop(_TIMER)
        self._disk.remove(f"{FOLDER}/armed")
        names = self._disk.names(FOLDER)
        if "reverting" not in names and "reverted" not in names:
            return ""
        if await self._systemd.running(_SERVICE):
            raise HostFailure("the agent started too late: the host is undoing the update, and will reboot")
        log = self._disk.read(f"{FOLDER}/kubelet.log")
        errors = last_errors(log.data.decode(errors="replace").splitlines() if log else [])
        said = f"The kubelet's last errors: {errors}" if errors else _NO_ERRORS
        return f"The agent did not start and connect in time, so the host undid the update. {said}"

    async def remove(self) -> None:
        names = self._disk.names(FOLDER)
        if not names and not any(map(self._disk.read, _UNIT_FILES)):
            return
        # The script does nothing without its settings, and stopping the shutdown unit runs it.
        self._disk.remove(f"{FOLDER}/settings")
        await self._systemd.stop(_TIMER, _SERVICE, _AT_SHUTDOWN)
        for path in (*_UNIT_FILES, *(f"{FOLDER}/{name}" for name in names), FOLDER):
            self._disk.remove(path)

    def _save_files(self, update: Update) -> None:
        lines = []
        for number, path in enumerate(update.changed, start=1):
            before = self._disk.read(path)
            if before:
                # The file's own mode may rely on a directory that others cannot enter.
                self._disk.write(f"{FOLDER}/before.{number}", replace(before, mode=0o600))
            mode = "absent" if before is None else "link" if before.kind == "link" else f"{before.mode:04o}"
            lines.append(f"{mode} {path}\n")
        self._write("changed", "".join(lines))
        self._write("same-as-default", "".join(f"{path}\n" for path in update.same_as_default))

    def _write(self, name: str, text: str) -> None:
        self._disk.write(f"{FOLDER}/{name}", Entry(text.encode(), 0o600))
