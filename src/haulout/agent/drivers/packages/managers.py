"""Whether a package manager is at work or was interrupted. Taking one of its locks would make it fail."""

import re
import zlib
from typing import Literal, NamedTuple

from haulout.agent.drivers.packages.host_files import HostFiles
from haulout.agent.drivers.packages.kernels import missing_initramfs

_DPKG_STATUS = "/var/lib/dpkg/status"
_DPKG_JOURNAL = "/var/lib/dpkg/updates"
_RPM_DIRECTORIES = ("/var/lib/rpm", "/usr/lib/sysimage/rpm")
_RPM_DATABASES = ("rpmdb.sqlite", "Packages", "Packages.db")
"""Not the files beside them, which a mere query changes."""
_DNF4_PID, _DNF5_LOCK = "/var/lib/dnf/rpmdb_lock.pid", "/run/dnf/rpmtransaction.lock"
"""dnf removes its own when a transaction ends, well or badly. So one is left only if dnf was killed."""
_ZYPPER_PID = "/run/zypp.pid"
"""zypper empties it when it exits, whatever it was asked to do."""
_ZYPPER_SCRIPTS = "/var/adm/update-scripts"
_POSTTRANS = re.compile(r"posttrans[A-Za-z0-9]{6}")
"""A directory in which zypper keeps the scripts that end a transaction, such as the one for an initramfs."""
_LOCKS = {
    "/run/unattended-upgrades.lock": "unattended-upgrades",
    "/var/lib/dpkg/lock-frontend": "apt or dpkg",
    "/var/lib/dpkg/lock": "dpkg",
    _DNF5_LOCK: "dnf",
    "/run/tukit.lock": "transactional-update",
    **{f"{directory}/.rpm.lock": "rpm" for directory in _RPM_DIRECTORIES},
}
_PID_FILES = {
    _DNF4_PID: "dnf",
    _ZYPPER_PID: "zypper",
    "/run/transactional-update.pid": "transactional-update",
}
_UNFINISHED = re.compile(rb"Status: \S+ \S+ (half-installed|unpacked|half-configured|triggers-\w+)$")
_FINISH_DPKG = "run `dpkg --configure -a`, and then `apt-get --fix-broken install`"
_STATES = {
    "Running": "a package manager is running",
    "Interrupted": "a package manager was interrupted",
    "Unknown": "cannot tell whether a package manager is running",
}


class Activity(NamedTuple):
    state: Literal["Idle", "Running", "Interrupted", "Unknown"] = "Idle"
    detail: str = ""
    """It does not repeat the state."""

    @property
    def objection(self) -> str:
        return "" if self.state == "Idle" else f"{_STATES[self.state]}: {self.detail}"


class _DpkgStatus(NamedTuple):
    stamp: str = ""
    checksum: int = 0
    unfinished: str = ""


class Managers:
    def __init__(self, files: HostFiles) -> None:
        self._files = files
        self._dpkg = _DpkgStatus()

    def activity(self, next_kernel: str = "") -> Activity:
        try:
            # One that starts or ends between two of these looks leaves the traces of an interrupted one.
            for _ in range(2):
                if running := self._running():
                    return Activity("Running", running)
                if not (interrupted := self._interrupted(next_kernel)):
                    return Activity()
        except OSError as error:
            return Activity("Unknown", str(error))
        return Activity("Interrupted", interrupted)

    def database(self) -> str:
        """It changes when packages are installed or removed."""
        paths = (f"{directory}/{name}" for directory in _RPM_DIRECTORIES for name in _RPM_DATABASES)
        stamps = filter(None, map(self._files.stamp, paths))
        return ", ".join((f"{self._dpkg_status().checksum:08x}", *stamps))

    def _running(self) -> str:
        for path, manager in _LOCKS.items():
            if self._files.is_locked(path):
                return f"{manager} holds {path}"
        for path, manager in _PID_FILES.items():
            text = self._files.text(path).strip()
            if text.isdecimal() and self._files.program_of(text):
                return f"{manager} holds {path}"
        return ""

    def _interrupted(self, next_kernel: str) -> str:
        files = self._files
        if any(name.isdecimal() for name in files.names(_DPKG_JOURNAL)):
            return f"dpkg left its journal in {_DPKG_JOURNAL}: {_FINISH_DPKG}"
        # A script that fails, as when /boot has no room for an initramfs, leaves no journal.
        if unfinished := self._dpkg_status().unfinished:
            return f"dpkg left {unfinished}: {_FINISH_DPKG}"
        for path in filter(files.exists, (_DNF4_PID, _DNF5_LOCK)):
            return f"dnf left {path}: fix what `dnf check` finds, and then remove that file"
        for name in filter(_POSTTRANS.fullmatch, files.names(_ZYPPER_SCRIPTS)):
            return (
                f"zypper never ran the scripts in {_ZYPPER_SCRIPTS}/{name}: run `zypper verify`, install the "
                "packages of that run again (/var/log/zypp/history has them), and then remove that directory"
            )
        if files.text(_ZYPPER_PID).strip():
            return f"zypper left its process ID in {_ZYPPER_PID}: run `zypper verify`"
        if path := missing_initramfs(files, next_kernel):
            return f"{path} is missing: see that /boot has room, and run `dracut {path} {next_kernel}`"
        return ""

    def _dpkg_status(self) -> _DpkgStatus:
        stamp = self._files.stamp(_DPKG_STATUS)
        if stamp != self._dpkg.stamp:
            checksum, package, unfinished = 0, b"", b""
            for line in self._files.lines(_DPKG_STATUS):
                checksum = zlib.crc32(line, checksum)
                if line.startswith(b"Package: "):
                    package = line.removeprefix(b"Package: ").strip()
                elif not unfinished and (found := _UNFINISHED.match(line)):
                    unfinished = b"%s %s" % (package, found[1])
            self._dpkg = _DpkgStatus(stamp, checksum, unfinished.decode(errors="replace"))
        return self._dpkg
