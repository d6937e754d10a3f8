"""Whether a package manager is at work or was interrupted. Taking one of its locks would make it fail."""

import re
import zlib
from typing import Literal, NamedTuple

from haulout.agent.drivers.packages.host_files import HostFiles

_DPKG_STATUS = "/var/lib/dpkg/status"
_DPKG_JOURNAL = "/var/lib/dpkg/updates"
_RPM_DIRECTORIES = ("/var/lib/rpm", "/usr/lib/sysimage/rpm")
_RPM_DATABASES = ("rpmdb.sqlite", "Packages", "Packages.db")
"""Not the files beside them, which a mere query changes."""
_LOCKS = {
    "/run/unattended-upgrades.lock": "unattended-upgrades",
    "/var/lib/dpkg/lock-frontend": "apt or dpkg",
    "/var/lib/dpkg/lock": "dpkg",
    "/run/dnf/rpmtransaction.lock": "dnf",
    "/run/tukit.lock": "transactional-update",
    **{f"{directory}/.rpm.lock": "rpm" for directory in _RPM_DIRECTORIES},
}
_DNF_PID = "/var/lib/dnf/rpmdb_lock.pid"
"""dnf 4 removes it when a transaction ends, well or badly. So it is left only if dnf was killed."""
_PID_FILES = {
    _DNF_PID: "dnf",
    "/run/zypp.pid": "zypper",
    "/run/transactional-update.pid": "transactional-update",
}
_UNFINISHED = re.compile(
    rb"^Package: (\S+)\n(?:.+\n)*?Status: \S+ \S+ (half-installed|unpacked|half-configured|triggers-\w+)$",
    re.MULTILINE,
)
_FINISH_DPKG = "run `dpkg --configure -a`, and then `apt-get --fix-broken install`"


class Activity(NamedTuple):
    state: Literal["Idle", "Running", "Interrupted", "Unknown"] = "Idle"
    detail: str = ""


class _DpkgStatus(NamedTuple):
    stamp: str = ""
    checksum: int = 0
    unfinished: str = ""


class Managers:
    def __init__(self, files: HostFiles) -> None:
        self._files = files
        self._dpkg = _DpkgStatus()

    def activity(self) -> Activity:
        try:
            if running := self._running():
                return Activity("Running", running)
            if not (interrupted := self._interrupted()):
                return Activity()
            # One that has just started leaves the same traces.
            running = self._running()
            return Activity("Running", running) if running else Activity("Interrupted", interrupted)
        except OSError as error:
            return Activity("Unknown", f"cannot tell whether a package manager is running: {error}")

    def database(self) -> str:
        """It changes when packages are installed or removed."""
        paths = (f"{directory}/{name}" for directory in _RPM_DIRECTORIES for name in _RPM_DATABASES)
        stamps = filter(None, map(self._files.stamp, paths))
        return ", ".join((f"{self._dpkg_status().checksum:08x}", *stamps))

    def _running(self) -> str:
        for path, manager in _LOCKS.items():
            if self._files.is_locked(path):
                return _at_work(manager, path)
        for path, manager in _PID_FILES.items():
            text = self._files.text(path).strip()
            if text.isdecimal() and self._files.program_of(text):
                return _at_work(manager, path)
        return ""

    def _interrupted(self) -> str:
        if any(name.isdecimal() for name in self._files.names(_DPKG_JOURNAL)):
            return f"dpkg was interrupted, and left its journal in {_DPKG_JOURNAL}: {_FINISH_DPKG}"
        # A script that fails, as when /boot has no room for an initramfs, leaves no journal.
        if unfinished := self._dpkg_status().unfinished:
            return f"dpkg left {unfinished}: {_FINISH_DPKG}"
        if self._files.exists(_DNF_PID):
            return f"dnf was interrupted: fix what `dnf check` finds, and then remove {_DNF_PID}"
        return ""

    def _dpkg_status(self) -> _DpkgStatus:
        stamp = self._files.stamp(_DPKG_STATUS)
        if stamp != self._dpkg.stamp:
            data = self._files.data(_DPKG_STATUS)
            found = _UNFINISHED.search(data)
            unfinished = b" ".join(found.groups()).decode(errors="replace") if found else ""
            self._dpkg = _DpkgStatus(stamp, zlib.crc32(data), unfinished)
        return self._dpkg


def _at_work(manager: str, path: str) -> str:
    return f"{manager} is running, and holds {path}: wait for it to end"
