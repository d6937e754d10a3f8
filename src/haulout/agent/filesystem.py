"""The host's files, by the paths that the host itself uses."""

import errno
import fcntl
import os
import posixpath
import stat
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from msgspec import Struct

from haulout.api import limits

_MAX_LINKS = 40
_LABEL = "security.selinux"
_SCRATCH = ".haulout.tmp"
_FLOCK = struct.Struct("hhqqi0q")
WRITE_LOCK = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)
"""Linux's `struct flock`, for the whole of a file."""


class Entry(Struct, frozen=True, omit_defaults=True):
    data: bytes = b""
    """A file's content, or a link's target."""
    mode: int = 0o644
    kind: Literal["file", "link", "directory", "other"] = "file"
    owner: tuple[int, int] | None = None
    label: bytes = b""
    """The SELinux context."""


class Stat(NamedTuple):
    stamp: str
    """It changes when the file is written. It tells nothing about which of two writes came first."""
    link: str = ""
    """A link's target."""


class FileSystem(Protocol):
    """No method follows a link: use `resolve` first. Failures are OSError."""

    def read(self, path: str) -> Entry | None: ...

    def lines(self, path: str) -> Iterator[bytes]:
        """One at a time, with their ends, so the file may be of any size. None if there is no such file."""

    def stat(self, path: str) -> Stat | None:
        """Reads no content, so the file may be of any size."""

    def is_locked(self, path: str) -> bool:
        """Whether a process holds an fcntl lock on the file. It takes none itself."""

    def write(self, path: str, entry: Entry) -> None:
        """Puts a file or link in place atomically and durably, making any missing directories."""

    def remove(self, path: str) -> None:
        """Removes a file, a link or an empty directory, if it is there."""

    def names(self, directory: str) -> list[str]: ...


def resolve(files: FileSystem, path: str) -> str:
    """Follows links as the host would, so that an absolute one never leads into the agent's container."""
    resolved, ahead, links = "/", path.split("/")[::-1], 0
    while ahead:
        candidate = posixpath.normpath(posixpath.join(resolved, ahead.pop()))
        found = files.stat(candidate)
        if found is None or not found.link:
            resolved = candidate
            continue
        links += 1
        if links > _MAX_LINKS:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
        ahead += found.link.split("/")[::-1]
        if found.link.startswith("/"):
            resolved = "/"
    return resolved


class HostRoot:
    """The real file system under one directory."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def read(self, path: str) -> Entry | None:
        try:
            with self._parent(path) as (parent, name):
                return _read(parent, name)
        except FileNotFoundError:
            return None

    def lines(self, path: str) -> Iterator[bytes]:
        with (
            suppress(FileNotFoundError),
            self.opened(path, os.O_RDONLY) as descriptor,
            os.fdopen(descriptor, "rb", closefd=False) as file,
        ):
            yield from file

    def stat(self, path: str) -> Stat | None:
        with suppress(FileNotFoundError), self._parent(path) as (parent, name):
            found = os.lstat(name, dir_fd=parent)
            link = os.readlink(name, dir_fd=parent) if stat.S_ISLNK(found.st_mode) else ""
            return Stat(f"{found.st_size}@{found.st_mtime_ns}", link)
        return None

    def is_locked(self, path: str) -> bool:
        """/proc/locks would not do: on btrfs and overlayfs, its device numbers are not those of `stat`."""
        with suppress(FileNotFoundError), self.opened(path, os.O_RDONLY) as descriptor:
            kind, *_ = _FLOCK.unpack(fcntl.fcntl(descriptor, fcntl.F_GETLK, WRITE_LOCK))
            return bool(kind != fcntl.F_UNLCK)
        return False

    @contextmanager
    def opened(self, path: str, flags: int) -> Iterator[int]:
        with self._parent(path) as (parent, name):
            descriptor = os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    def write(self, path: str, entry: Entry) -> None:
        with self._parent(path, create=True) as (parent, name):
            _discard_scratch(parent)
            try:
                _write_scratch(parent, entry)
                os.rename(_SCRATCH, name, src_dir_fd=parent, dst_dir_fd=parent)
            finally:
                _discard_scratch(parent)
            os.fsync(parent)

    def remove(self, path: str) -> None:
        with suppress(FileNotFoundError), self._parent(path) as (parent, name):
            _discard_scratch(parent)
            is_directory = stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode)
            (os.rmdir if is_directory else os.unlink)(name, dir_fd=parent)
            os.fsync(parent)

    def names(self, directory: str) -> list[str]:
        try:
            with self._parent(f"{directory}/.") as (parent, _):
                return sorted(os.listdir(parent))  # noqa: PTH208
        except FileNotFoundError:
            return []

    @contextmanager
    def _parent(self, path: str, *, create: bool = False) -> Iterator[tuple[int, str]]:
        """Descends by descriptor, so that a link swapped in after `resolve` is an error and no escape."""
        *directories, name = [part for part in path.split("/") if part] or ["."]
        if ".." in (*directories, name):
            raise OSError(errno.EINVAL, "The path has a '..' component", path)
        parent = os.open(self._root, os.O_DIRECTORY)
        try:
            for directory in directories:
                if create:
                    _make_directory(parent, directory)
                child = os.open(directory, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
                os.close(parent)
                parent = child
            yield parent, name
        except OSError as error:
            raise OSError(error.errno, error.strerror, path) from None
        finally:
            os.close(parent)


def _make_directory(parent: int, name: str) -> None:
    with suppress(FileExistsError):
        os.mkdir(name, dir_fd=parent)
        os.chmod(name, 0o755, dir_fd=parent)
        os.fsync(parent)


def _read(parent: int, name: str) -> Entry:
    found = os.lstat(name, dir_fd=parent)
    mode, owner = stat.S_IMODE(found.st_mode), (found.st_uid, found.st_gid)
    if stat.S_ISLNK(found.st_mode):
        return Entry(os.fsencode(os.readlink(name, dir_fd=parent)), mode, "link")
    if not stat.S_ISREG(found.st_mode):
        return Entry(b"", mode, "directory" if stat.S_ISDIR(found.st_mode) else "other")
    if found.st_size > limits.HOST_FILE_BYTES:
        raise OSError(errno.EFBIG, f"Larger than {limits.HOST_FILE_BYTES >> 20} MiB")
    with os.fdopen(os.open(name, os.O_RDONLY | os.O_NOFOLLOW, dir_fd=parent), "rb") as file:
        label = b""
        if sys.platform == "linux":
            with suppress(OSError):
                label = os.getxattr(file.fileno(), _LABEL)
        return Entry(file.read(), mode, "file", owner, label)


def _write_scratch(parent: int, entry: Entry) -> None:
    if entry.kind == "link":
        os.symlink(entry.data, _SCRATCH, dir_fd=parent)
        return
    descriptor = os.open(_SCRATCH, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent)
    with os.fdopen(descriptor, "wb") as file:
        file.write(entry.data)
        file.flush()
        if entry.owner:
            os.fchown(descriptor, *entry.owner)
        if entry.label:
            os.setxattr(descriptor, _LABEL, entry.label)
        os.fchmod(descriptor, entry.mode)  # Last, because a change of owner clears the set-ID bits.
        os.fsync(descriptor)


def _discard_scratch(parent: int) -> None:
    with suppress(FileNotFoundError):
        os.unlink(_SCRATCH, dir_fd=parent)
