"""Keeps one copy in memory of a file that many revisions contain."""

from collections.abc import Iterable
from weakref import WeakValueDictionary

from haulout.api.release import File

# An entry goes with the last object that holds its file.
_IN_USE: WeakValueDictionary[tuple[str, str, str], File] = WeakValueDictionary()


def shared(files: Iterable[File]) -> tuple[File, ...]:
    """Equal files, which are the very objects that are already in use wherever there are such."""
    return tuple(_IN_USE.setdefault((file.path, file.mode, file.content), file) for file in files)
