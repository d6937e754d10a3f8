"""A host's file system in memory."""

import errno
import fcntl
import io
import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager

from haulout.agent.filesystem import WRITE_LOCK, Entry, FileSystem, HostRoot, Stat

_DIRECTORY = Entry(mode=0o755, kind="directory")


class MemoryFiles:
    def __init__(self) -> None:
        self._entries: dict[str, Entry] = {"": _DIRECTORY}
        self._stamps: dict[str, int] = {}
        self._writes = itertools.count(1)
        self.locks: set[str] = set()

    def read(self, path: str) -> Entry | None:
        path = path.rstrip("/")
        entry = self._entries.get(path)
        if entry is None:
            parent = self.read(path.rpartition("/")[0])
            if parent and parent.kind != "directory":
                raise _error(errno.ENOTDIR, path)
        return entry

    def lines(self, path: str) -> Iterator[bytes]:
        entry = self.read(path)
        return io.BytesIO(entry.data if entry else b"")

    def stat(self, path: str) -> Stat | None:
        if (entry := self.read(path)) is None:
            return None
        return Stat(str(self._stamps.get(path, 0)), os.fsdecode(entry.data) if entry.kind == "link" else "")

    def is_locked(self, path: str) -> bool:
        return path in self.locks

    def write(self, path: str, entry: Entry) -> None:
        if self.read(path) == _DIRECTORY:
            raise _error(errno.EISDIR, path)
        self._entries[path], self._stamps[path] = entry, next(self._writes)
        while (path := path.rpartition("/")[0]) not in self._entries:
            self._entries[path] = _DIRECTORY

    def remove(self, path: str) -> None:
        if self.read(path) == _DIRECTORY and self.names(path):
            raise _error(errno.ENOTEMPTY, path)
        self._entries.pop(path, None)

    def names(self, directory: str) -> list[str]:
        prefix = directory.rstrip("/") + "/"
        below = (path.removeprefix(prefix) for path in self._entries if path.startswith(prefix))
        return sorted(name for name in below if "/" not in name)


def _error(code: int, path: str) -> OSError:
    return OSError(code, os.strerror(code), path)


@contextmanager
def locked(files: FileSystem, path: str) -> Iterator[None]:
    """Holds a file's lock. On a real file it is a real one, which an agent in another process sees."""
    if isinstance(files, HostRoot):
        with files.opened(path, os.O_RDWR) as descriptor:
            # The ordinary kind would end whenever this process closed the file anywhere.
            fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, WRITE_LOCK)
            yield
    else:
        assert isinstance(files, MemoryFiles)
        files.locks.add(path)
        try:
            yield
        finally:
            files.locks.remove(path)


def read_tree(files: FileSystem, directory: str) -> dict[str, Entry]:
    """The files and links below a directory, by path."""
    tree: dict[str, Entry] = {}
    for name in files.names(directory):
        path = f"{directory}/{name}"
        entry = files.read(path)
        if entry and entry.kind == "directory":
            tree |= read_tree(files, path)
        elif entry and entry.kind != "other":
            tree[path] = entry
    return tree


def replace_tree(files: FileSystem, directory: str, tree: dict[str, Entry]) -> None:
    present = read_tree(files, directory)
    for path in present.keys() - tree.keys():
        files.remove(path)
        while (path := path.rpartition("/")[0]) != directory and not files.names(path):
            files.remove(path)
    for path, entry in tree.items():
        if present.get(path) != entry:
            files.write(path, entry)
