"""A pool's files under /etc: writing them, and putting back what was there."""

import posixpath
from collections.abc import Iterator

from msgspec import Struct

from haulout.agent.failures import HostFailure
from haulout.agent.filesystem import Entry, FileSystem, resolve
from haulout.api.release import File, path_problem


class Placed(Struct, frozen=True, omit_defaults=True):
    """One file, and how to undo it."""

    file: File
    path: str
    """With the links among its directories resolved."""
    original: Entry | None = None
    was_default: bool = False
    """The original was the image's own. Another image may have another."""
    directories: tuple[str, ...] = ()
    """Those made for it, innermost first."""

    @property
    def entry(self) -> Entry:
        return Entry(self.file.content.encode(), int(self.file.mode, 8))


FileSet = tuple[Placed, ...]


def survey(disk: FileSystem, files: tuple[File, ...], present: FileSet) -> FileSet:
    """Checks that `files` can be written and notes what they would replace. Changes nothing."""
    earlier = {each.path: each for each in present}
    made = {directory for each in present for directory in each.directories}
    placed: dict[str, Placed] = {}
    for file in files:
        path = _destination(disk, file.path)
        found = disk.read(path)
        if found and found.kind not in ("file", "link"):
            raise HostFailure(f"{file.path} is a directory or a special file on this host")
        if path in placed:
            raise HostFailure(f"{file.path} and {placed[path].file.path} are the same file on this host")
        if path in earlier:
            original, was_default = earlier[path].original, earlier[path].was_default
        else:
            was_default = _same(found, _default(disk, path))
            original = None if was_default else found
        directories = tuple(each for each in _parents(path) if each in made or disk.read(each) is None)
        placed[path] = Placed(file, path, original, was_default, directories)
    for each in placed.values():
        if clash := next((parent for parent in _parents(each.path) if parent in placed), None):
            raise HostFailure(f"{clash} cannot be both a file and the directory of {each.file.path}")
    return tuple(placed.values())


def differences(disk: FileSystem, wanted: FileSet, others: FileSet = ()) -> list[str]:
    """The paths that `apply` would change."""
    leftovers = [each.path for each in _dropped(wanted, others) if _must_put_back(disk, each)]
    return leftovers + [each.path for each in wanted if not _same(_found(disk, each.path), each.entry)]


def same_as_default(disk: FileSystem, wanted: FileSet) -> tuple[str, ...]:
    return tuple(each.path for each in wanted if _same(each.entry, _default(disk, each.path)))


def unlabelled(disk: FileSystem, wanted: FileSet) -> tuple[str, ...]:
    """The directories and files that replace no file, and so have no SELinux label to keep."""
    new = [each for each in wanted if (old := _original(disk, each)) is None or old.kind != "file"]
    return tuple(sorted({path for each in new for path in (*each.directories, each.path)}))


def apply(disk: FileSystem, wanted: FileSet, others: FileSet) -> None:
    """Writes `wanted`, and puts back those of `others` that it lacks. Safe to repeat from any point."""
    for each in _dropped(wanted, others):
        if _must_put_back(disk, each):
            original = _original(disk, each)
            if original:
                disk.write(each.path, original)
            else:
                disk.remove(each.path)
        for directory in each.directories:
            found = _found(disk, directory)
            if found and found.kind == "directory" and not disk.names(directory):
                disk.remove(directory)
    for each in wanted:
        found, entry = disk.read(each.path), each.entry
        if not _same(found, entry):
            # Services depend on a file's group and SELinux label, and a pool can name neither.
            kept = found or entry
            disk.write(each.path, Entry(entry.data, entry.mode, "file", kept.owner, kept.label))


def _destination(disk: FileSystem, path: str) -> str:
    """A link at the path itself is replaced, never followed."""
    if problem := path_problem(path):
        raise HostFailure(problem)
    directory, name = posixpath.split(path)
    destination = posixpath.join(resolve(disk, directory), name)
    if not destination.startswith("/etc/"):
        raise HostFailure(f"{path} leads out of /etc by a symbolic link, to {destination}")
    if problem := path_problem(destination):
        raise HostFailure(f"{path} leads by a symbolic link to a path that cannot be used: {problem}")
    return destination


def _parents(path: str) -> Iterator[str]:
    while (path := posixpath.dirname(path)) != "/etc":
        yield path


def _dropped(wanted: FileSet, others: FileSet) -> list[Placed]:
    kept = {each.path for each in wanted}
    return [each for each in others if each.path not in kept]


def _must_put_back(disk: FileSystem, placed: Placed) -> bool:
    """A file that somebody has changed since is theirs."""
    found = _found(disk, placed.path)
    ours = found is not None and found.kind == "file" and found.data == placed.entry.data
    return ours and not _same(found, _original(disk, placed))


def _original(disk: FileSystem, placed: Placed) -> Entry | None:
    # An older image's default would count as a local change, and hide every later image's.
    return _default(disk, placed.path) if placed.was_default else placed.original


def _default(disk: FileSystem, path: str) -> Entry | None:
    entry = _found(disk, f"/usr{path}")
    return entry if entry and entry.kind in ("file", "link") else None


def _found(disk: FileSystem, path: str) -> Entry | None:
    try:
        return disk.read(path)
    except NotADirectoryError:
        return None


def _same(one: Entry | None, other: Entry | None) -> bool:
    if one is None or other is None:
        return one is other
    return (one.kind, one.data, one.mode) == (other.kind, other.data, other.mode)
