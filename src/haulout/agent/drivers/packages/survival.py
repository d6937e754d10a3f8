"""Tells a request for a reboot that has outlived one from a new request made early in the next boot."""

import zlib

from msgspec import Struct

from haulout.agent.drivers.packages.signals import Answer
from haulout.agent.filesystem import FileSystem
from haulout.agent.record import DIRECTORY, Record
from haulout.api.packages import Sentinel


class _Request(Struct, frozen=True):
    sentinel: Sentinel | None
    database: str
    content: int
    """A checksum of all that the host says about it."""

    def is_newer_than(self, old: "_Request") -> bool:
        """Neither sign is enough alone.

        A script may write the flag anew at each boot, and an unrelated package may be installed under a flag
        that never goes.
        """
        return self.sentinel != old.sentinel or (
            self.database != old.database and self.content != old.content
        )


class _Memory(Struct, frozen=True, omit_defaults=True):
    boot: str = ""
    latest: _Request | None = None
    """Unset while the host asks for nothing."""
    survivor: _Request | None = None
    """Set from the start of a boot until the host withdraws its request or makes a new one."""


class Survival:
    def __init__(self, disk: FileSystem) -> None:
        self._memory = Record(disk, f"{DIRECTORY}/packages.json", _Memory)

    def never_cleared(
        self, boot: str, sentinel: Sentinel | None, answer: Answer, next_kernel: str, *, idle: bool
    ) -> bool:
        memory = self._memory.value
        survivor = memory.survivor if memory.boot == boot else memory.latest
        if answer.needed == "No":
            self._memory.update(boot="", latest=None, survivor=None)
        if answer.needed != "Yes":
            return False
        content = zlib.crc32(" ".join((answer.stamp, next_kernel, *answer.packages)).encode())
        request = _Request(sentinel, answer.database, content)
        if survivor and request.is_newer_than(survivor):
            survivor = None
        elif survivor and idle:
            survivor = request  # The two signs must come together. In mid-upgrade, one may still be to come.
        self._memory.update(boot=boot, latest=request, survivor=survivor)
        return survivor is not None
