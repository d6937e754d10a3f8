"""What the agent must remember across its own death and the host's reboots."""

from enum import StrEnum
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from haulout.agent.failures import HostFailure
from haulout.agent.files import FileSet
from haulout.agent.filesystem import Entry, FileSystem, resolve
from haulout.api.agent_report import Claim
from haulout.api.host import Grant
from haulout.api.release import File, Goal, Release

DIRECTORY = "/var/lib/haulout"
"""Every deployment shares /var, and a rollback does not revert it."""
FORMAT = 1

T = TypeVar("T", bound=Struct)


class _Envelope(Struct):
    format: int
    content: msgspec.Raw


class Record(Generic[T]):
    """A struct in a file. A change is believed only once it is on disk."""

    def __init__(self, disk: FileSystem, path: str, kind: type[T]) -> None:
        self._disk, self._path, self._kind = disk, path, kind
        self._value: T | None = None

    @property
    def value(self) -> T:
        if self._value is None:
            self._value = self._load()
        return self._value

    def update(self, **changes: Any) -> None:
        value = replace(self.value, **changes)
        if value != self._value:
            envelope = _Envelope(FORMAT, msgspec.Raw(msgspec.json.encode(value)))
            self._disk.write(self._path, Entry(msgspec.json.encode(envelope), 0o600))
            self._value = value

    def _load(self) -> T:
        self._path = resolve(self._disk, self._path)
        entry = self._disk.read(self._path)
        if entry is None:
            return self._kind()
        try:
            envelope = msgspec.json.decode(entry.data, type=_Envelope)
            if envelope.format != FORMAT:
                raise HostFailure(f"{self._path} has format {envelope.format}: run the agent that wrote it")
            return msgspec.json.decode(envelope.content, type=self._kind)
        except ValueError as error:
            raise HostFailure(
                f"{self._path} is damaged ({error}). If you remove it, Haulout forgets what it changed here"
            ) from None


class Phase(StrEnum):
    """A claim's life within its boot: CLAIMED, then ASKING and ASKED, or UNDOING and RENOUNCED."""

    CLAIMED = "Claimed"
    ASKING = "Asking"
    """Recorded just before the request for a reboot, which may or may not have gone out."""
    ASKED = "Asked"
    UNDOING = "Undoing"
    RENOUNCED = "Renounced"


class Taken(Struct, frozen=True, omit_defaults=True):
    """A claimed grant."""

    grant: Grant
    goal: Goal | None = None
    """Unset for a plain reboot."""
    phase: Phase = Phase.CLAIMED
    files: FileSet | None = None
    """Set before the first of them is written, until the next boot."""
    boots_since: int = 0
    explanation: str = ""
    reverted: bool = False
    never_booted: bool = False
    reboot_ignored: bool = False

    def may_end(self, boot: str) -> bool:
        return self.grant.boot == boot and self.phase is not Phase.RENOUNCED

    @property
    def reported(self) -> Claim:
        # A boot that ended before the agent asked for the reboot was ended by something else.
        cut_short = (
            self.boots_since > 0 and self.phase in (Phase.CLAIMED, Phase.UNDOING) and not self.reverted
        )
        return Claim(
            self.grant.id,
            self.grant.boot,
            renounced=self.phase is Phase.RENOUNCED,
            boots_since=self.boots_since,
            explanation=self.explanation,
            reverted=self.reverted,
            never_booted=self.never_booted or cut_short,
            reboot_ignored=self.reboot_ignored,
        )


class Move(Struct, frozen=True):
    """The latest change of release. A host can fall back long after it, and then its old /etc returns."""

    origin: Release
    target: Release
    before: FileSet
    """In effect when the host last left the origin."""
    after: FileSet
    """Written for the target, or in effect when the host last left that."""


class State(Struct, frozen=True, omit_defaults=True):
    boot: str = ""
    booted: Release | None = None
    staged: Release | None = None
    """What is ours to disarm. Set before staging begins."""
    rejected: Release | None = None
    """The host booted without it, and it or a rollback may still be queued."""
    spent: str = ""
    """The `desired.id` that has had its reboot."""

    claim: Taken | None = None
    claiming: Taken | None = None
    """A claim whose status write has no answer yet."""
    claimed: tuple[str, ...] = ()
    """The grants taken in this boot."""

    files: FileSet = ()
    modified: tuple[str, ...] = ()
    """The paths among them that were changed or missing when this boot began."""
    strays: FileSet | None = None
    """While set, the disk may hold these in place of `files`."""
    unwanted_files: bool = False
    """This boot began with strays. They stay in effect after they are put back."""
    move: Move | None = None
    fetched: tuple[File, ...] = ()
    """The desired files, so that activation needs no network."""
    pool: str = ""
    inherited: tuple[tuple[File, ...], ...] = ()
    """The files with which it joined its latest pools. No revision holds them, yet a rollback may ask."""

    @property
    def files_in_effect(self) -> tuple[File, ...]:
        return tuple(each.file for each in self.files if each.path not in self.modified)
