"""What a host runs: an OS release and files."""

import hashlib
import re
from collections.abc import Iterable
from typing import Annotated

import msgspec
from msgspec import Meta

from haulout.api import limits
from haulout.api.meta import Model, Word

Image = Annotated[str, Meta(max_length=512)]

KERNEL_PATTERN = r"([3-9]|[1-9][0-9]+)\.[0-9][0-9A-Za-z._+~^-]{0,61}"
"""As `uname -r` prints it. Bottlerocket's versions are lower, which tells the two apart."""


class Release(Model, frozen=True):
    """One build of an operating system: a bootc image, a Bottlerocket version or a kernel."""

    image: Annotated[str, Meta(max_length=768)] = ""
    """Where to pull it, as `repository@digest`. From an agent, the reference as the host reports it."""
    digest: Word = ""
    children: Annotated[tuple[Word, ...], Meta(max_length=limits.INDEX_CHILDREN)] = ()
    """The per-architecture digests, when `digest` names an index."""
    version: Word = ""
    """A Bottlerocket version, without a leading `v`, or a kernel as `uname -r` prints it."""

    @property
    def id(self) -> str:
        return self.digest or self.version

    def matches(self, reported: "Release | None") -> bool:
        """Whether a host that reports `reported` has this release. bootc never reports an index digest."""
        if reported is None:
            return False
        if not self.digest:
            return self.version == reported.version
        return (
            reported.digest == self.digest
            or reported.digest in self.children
            or reported.image.endswith(f"@{self.digest}")
        )


class File(Model, frozen=True, weakref=True):
    """A file on each host."""

    path: Annotated[str, Meta(max_length=512)]
    """An absolute path under `/etc`."""
    content: Annotated[str, Meta(max_length=limits.FILE_LENGTH)]
    mode: Annotated[str, Meta(max_length=4)] = "0644"
    """Permission bits in octal, quoted."""


Files = Annotated[tuple[File, ...], Meta(max_length=limits.FILES)]


class Goal(Model, frozen=True):
    """A release and a set of files."""

    release: Release
    files_digest: Word = ""
    """Empty for no files."""
    revision: Word = ""
    """The HostRevision that holds the files. Empty for what a host ran when it joined."""

    @property
    def content(self) -> tuple[str, str]:
        """Goals with the same content are one release, whatever their names."""
        return self.release.id, self.files_digest

    @property
    def id(self) -> str:
        return "+".join(filter(None, self.content))


def kernel_goal(kernel: str) -> Goal:
    return Goal(Release(version=kernel))


def files_digest(files: Iterable[File]) -> str:
    """Identifies a set of files; empty for none. Hosts store it, so a new formula would reboot them."""
    entries = sorted((file.path, int(file.mode, 8), file.content) for file in files)
    return hashlib.sha256(msgspec.json.encode(entries)).hexdigest()[:20] if entries else ""


def path_problem(path: str) -> str | None:
    """Why Haulout would not write to this path, if it would not."""
    if not path.startswith("/etc/"):
        return f"{path!r} is not under /etc"
    if not path.isprintable():
        return f"{path!r} contains a control character"
    parts = path.split("/")[1:]
    if any(part in ("", ".", "..") for part in parts):
        return f"{path!r} has an empty, '.' or '..' component"
    if any(len(part.encode()) > 255 for part in parts):
        return f"{path!r} has a component of more than 255 bytes"
    return None


def version_order(version: str) -> tuple[int, ...]:
    """A sort key for `MAJOR.MINOR.PATCH`; anything after a dash is ignored."""
    return tuple(int(part) if part.isdecimal() else 0 for part in version.partition("-")[0].split("."))


def is_kernel(version: str) -> bool:
    return re.fullmatch(KERNEL_PATTERN, version) is not None


def kernel_order(kernel: str) -> tuple[int, ...]:
    """A sort key for the kernels of one distribution: their numbers, up to the first word."""
    return tuple(map(int, re.findall("[0-9]+", re.split("[A-Za-z]", kernel)[0])))
