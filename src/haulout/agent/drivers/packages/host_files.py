"""Reads a host's files through their links, and tells its distribution from them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum, auto

from haulout.agent.filesystem import FileSystem, resolve


class Family(Enum):
    DEBIAN = auto()
    DNF = auto()
    SUSE = auto()
    FLATCAR = auto()


_FAMILIES = {
    "debian": Family.DEBIAN,
    "ubuntu": Family.DEBIAN,
    "fedora": Family.DNF,
    "rhel": Family.DNF,
    "centos": Family.DNF,
    "suse": Family.SUSE,
    "opensuse": Family.SUSE,
    "sles": Family.SUSE,
    "flatcar": Family.FLATCAR,
}
_ASSIGNMENT = re.compile(r"^[ \t]*(\w+)=[\"']?([^\"'#\n]*)", re.MULTILINE)


class HostFiles:
    def __init__(self, disk: FileSystem) -> None:
        self._disk = disk

    def resolve(self, path: str) -> str:
        return resolve(self._disk, path)

    def data(self, path: str) -> bytes:
        """Empty if there is no such file."""
        entry = self._disk.read(self.resolve(path))
        return entry.data if entry else b""

    def text(self, path: str) -> str:
        return self.data(path).decode(errors="replace")

    def lines(self, path: str) -> Iterator[bytes]:
        return self._disk.lines(self.resolve(path))

    def stamp(self, path: str) -> str:
        """It changes when the file is written. Empty if there is no such file."""
        found = self._disk.stat(self.resolve(path))
        return found.stamp if found else ""

    def exists(self, path: str) -> bool:
        return bool(self.stamp(path))

    def names(self, directory: str) -> list[str]:
        return self._disk.names(self.resolve(directory))

    def is_locked(self, path: str) -> bool:
        return self._disk.is_locked(self.resolve(path))

    def variables(self, *paths: str) -> dict[str, str]:
        """From files of shell assignments, of which the later ones win."""
        found = (pair for path in paths for pair in _ASSIGNMENT.findall(self.text(path)))
        return {name: value.strip() for name, value in found}

    def program_of(self, pid: str) -> str:
        """Empty if there is no such process."""
        with suppress(ProcessLookupError):  # It may end in the middle of the read.
            if entry := self._disk.read(f"/proc/{pid}/comm"):
                return entry.data.decode(errors="replace").strip()
        return ""

    def family(self) -> Family | None:
        """Not by the programs that it has: Debian packages dnf, and Fedora packages dpkg."""
        release = self.variables("/etc/os-release") or self.variables("/usr/lib/os-release")
        ids = (release.get("ID", ""), *release.get("ID_LIKE", "").split())
        return next((_FAMILIES[each] for each in ids if each in _FAMILIES), None)
