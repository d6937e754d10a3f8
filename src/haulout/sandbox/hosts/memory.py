"""A host's file system in memory."""

import errno
import os

from haulout.agent.filesystem import Entry, FileSystem

_DIRECTORY = Entry(mode=0o755, kind="directory")


class MemoryFiles:
    def __init__(self) -> None:
        self._entries: dict[str, Entry] = {"": _DIRECTORY}

    def read(self, path: str) -> Entry | None:
        path = path.rstrip("/")
        entry = self._entries.get(path)
        if entry is None:
            parent = self.read(path.rpartition("/")[0])
            if parent and parent.kind != "directory":
                raise _error(errno.ENOTDIR, path)
        return entry

    def write(self, path: str, entry: Entry) -> None:
        if self.read(path) == _DIRECTORY:
            raise _error(errno.EISDIR, path)
        self._entries[path] = entry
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
