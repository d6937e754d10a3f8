"""Other programs that reboot a package host, which they do without a slot."""

import configparser
import math

from haulout.agent.drivers.packages.host_files import HostFiles
from haulout.agent.drivers.systemd import Systemd
from haulout.agent.failures import command_failure
from haulout.agent.ports import Clock, Commands

SCAN_SECONDS = 120
"""Between searches of all processes."""
_APT_SECONDS = 3600
"""Its configuration can include files from anywhere, whose changes are not watched."""
_AUTOMATIC_REBOOT = "Unattended-Upgrade::Automatic-Reboot"
_APT_PARTS = "/etc/apt/apt.conf.d"
_DNF_AUTOMATIC = (
    "/etc/dnf/automatic.conf",
    "/etc/dnf/dnf5-plugins/automatic.conf",
    "/usr/share/dnf5/dnf5-plugins/automatic.conf",
)
"""The first that has the setting wins."""
_UNDRAINED = "reboots the host by itself, without a drain"
_LOCKSMITH = "locksmithd.service"
_TRANSACTIONAL = "transactional-update.timer"
_TRANSACTIONAL_CONFIG = "/etc/transactional-update.conf"


class Rebooters:
    def __init__(self, commands: Commands, files: HostFiles, systemd: Systemd, clock: Clock) -> None:
        self._commands, self._files, self._systemd, self._clock = commands, files, systemd, clock
        self._kured, self._scan_at = "", -math.inf
        self._apt_config: list[tuple[str, str]] = []
        self._apt_refusal, self._apt_at = "", -math.inf

    async def refusal(self) -> str:
        """Why one of them makes Haulout refuse the host, or nothing."""
        return self._kured_runs() or await self._unattended() or self._dnf_automatic() or await self._units()

    def _kured_runs(self) -> str:
        files = self._files
        if self._kured and files.program_of(self._kured) != "kured":
            self._kured, self._scan_at = "", -math.inf
        if not self._kured and self._clock() >= self._scan_at:
            pids = filter(str.isdecimal, files.names("/proc"))
            self._kured = next((pid for pid in pids if files.program_of(pid) == "kured"), "")
            self._scan_at = self._clock() + SCAN_SECONDS
        return self._kured and (
            "kured runs on this host, and would reboot it too: carry its settings over with "
            "`haulout import`, and then delete its DaemonSet or keep that off this node"
        )

    async def _unattended(self) -> str:
        """Only apt knows which of its files count, and in which order."""
        if not self._files.exists("/usr/bin/unattended-upgrade"):
            return ""
        paths = ("/etc/apt/apt.conf", *(f"{_APT_PARTS}/{name}" for name in self._files.names(_APT_PARTS)))
        config = [(path, self._files.stamp(path)) for path in paths]
        if config == self._apt_config and self._clock() < self._apt_at:
            return self._apt_refusal
        argv = ("apt-config", "shell", "REBOOT", f"{_AUTOMATIC_REBOOT}/b")
        result = await self._commands.run(*argv)
        self._apt_config, self._apt_refusal = config, ""
        self._apt_at = self._clock() + (SCAN_SECONDS if result.code else _APT_SECONDS)
        if result.code:
            failure = command_failure(argv, result)
            self._apt_refusal = f"cannot tell whether unattended-upgrades reboots the host: {failure}"
        elif "REBOOT='true'" in result.out:
            self._apt_refusal = (
                f'unattended-upgrades {_UNDRAINED}: set {_AUTOMATIC_REBOOT} to "false" in {_APT_PARTS}'
            )
        return self._apt_refusal

    def _dnf_automatic(self) -> str:
        for path in filter(self._files.exists, _DNF_AUTOMATIC):
            config = configparser.ConfigParser(strict=False, interpolation=None, allow_no_value=True)
            try:
                config.read_string(self._files.text(path))
            except configparser.Error:
                return f"cannot tell whether dnf-automatic reboots the host: fix the syntax of {path}"
            setting = (config.get("commands", "reboot", fallback="") or "").partition("#")[0].strip(" \"'")
            if setting == "never":
                break
            if setting:
                return f"dnf-automatic {_UNDRAINED}: set `reboot = never` in {path}"
        return ""

    async def _units(self) -> str:
        running = await self._systemd.running(_LOCKSMITH, _TRANSACTIONAL)
        if _LOCKSMITH in running:
            return f"locksmithd {_UNDRAINED}: run `systemctl mask --now {_LOCKSMITH}`"
        if _TRANSACTIONAL in running:
            vendor = f"/usr{_TRANSACTIONAL_CONFIG}"
            snippets = (f"{vendor}.d/{name}" for name in self._files.names(f"{vendor}.d"))
            config = self._files.variables(vendor, *snippets, _TRANSACTIONAL_CONFIG)
            if config.get("REBOOT_METHOD") not in ("none", "kured", "notify"):
                return (
                    "transactional-update reboots the host, by itself or through rebootmgr, without a drain: "
                    f"set REBOOT_METHOD=none in {_TRANSACTIONAL_CONFIG}"
                )
        return ""
