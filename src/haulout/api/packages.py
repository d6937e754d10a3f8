"""Hosts whose own package manager installs updates, and then asks for a reboot."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta

from haulout.api.meta import Count, Model, Name, Word
from haulout.api.serials import Serial

LISTED_PACKAGES = 32
LISTED_HOSTS = 20
SUMMARIZED_PACKAGES = 5


class Sentinel(Model, frozen=True):
    """What says that a host needs a reboot. Set exactly one field."""

    path: Annotated[str, Meta(max_length=512)] = ""
    """An absolute path on the host. A reboot is needed while it exists."""
    command: Annotated[tuple[Annotated[str, Meta(max_length=4096)], ...], Meta(max_length=32)] = ()
    """A program and its arguments, run as root on the host with no shell.

    Exit code 0 means that a reboot is needed, and 1 that none is. Anything else is an error.
    """


class Packages(Model, frozen=True):
    """Hosts whose own tools install updates. Haulout reboots those that ask for it."""

    sentinel: Sentinel | None = None
    """Unset: the distribution's own signal."""


class PackageReport(Model, frozen=True):
    """What the agent of such a host has read."""

    reboot_needed: Literal["Yes", "No", "Unknown"]
    signal: Annotated[str, Meta(max_length=1024)] = ""
    """Which file or command gave the answer, and if that is Unknown, why."""
    pending: bool = False
    """It is Unknown only because a command has yet to give its first answer in this boot."""
    never_cleared: bool = False
    """It is Yes, and nothing shows that the request is newer than this boot."""
    packages: Annotated[tuple[Word, ...], Meta(max_length=LISTED_PACKAGES)] = ()
    """The packages that asked for the reboot, where the host says so."""
    more_packages: Count = 0
    next_kernel: Word = ""
    """The kernel that a reboot would start, as `uname -r` would print it. Empty if the agent cannot tell."""
    manager: Literal["Idle", "Running", "Interrupted", "Unknown"] = "Idle"
    """The package manager. The host is rebooted only while it is Idle."""
    manager_detail: Annotated[str, Meta(max_length=1024)] = ""
    """Unless it is Idle: what shows that, and what would end it."""

    def summary(self) -> tuple[tuple[str, ...], int]:
        """The first few packages, and how many others there are."""
        named = self.packages[:SUMMARIZED_PACKAGES]
        return named, len(self.packages) + self.more_packages - len(named)


class Asking(Model, frozen=True):
    """A host's request for a reboot, from when the controller first saw it until the signal is gone."""

    since: datetime
    serial: Serial
    """The pool's latest serial at that moment."""
    boot: Word
    kernel: Word = ""
    """The host's next kernel. Once the request has had its reboot, the one that it had then."""
    answered: bool = False
    """It has had its reboot, and gets no other."""
    retried: bool = False
    """The host fell back and no longer asks by itself, but someone has asked for another try."""


class Kernels(Model, frozen=True):
    """The kernels before and after the reboot of a package host."""

    running: Word
    next: Word = ""
    """Empty if the agent cannot tell."""


class RepairedInto(Model, frozen=True):
    """A repair has rebooted or fenced the host while it had another kernel to boot."""

    kernel: Word = ""
    """Empty if the agent could not tell."""
    grant: Word = ""
    """If set, this is so only if the agent claims that grant."""


class LostInRepair(Model, frozen=True):
    """A host that a repair took into another kernel, and whose Node or ManagedHost was then deleted."""

    node: Name
    serial: Serial
    """The pool's latest serial at that moment. A later retry forgets it."""
    kernel: Word = ""
    """Empty if the agent could not tell."""


class WaitingHost(Model, frozen=True):
    name: Name
    since: datetime
    kernel: Word = ""
    """The kernel that it would boot, if that is known and is not the one that it runs."""
    packages: Annotated[tuple[Word, ...], Meta(max_length=SUMMARIZED_PACKAGES)] = ()
    more_packages: Count = 0


class RebootsNeeded(Model, frozen=True):
    """The hosts of a `packages` pool that ask for a reboot."""

    count: Count = 0
    unknown_count: Count = 0
    """How many other hosts cannot tell, or have not reported."""
    hosts: Annotated[tuple[WaitingHost, ...], Meta(max_length=LISTED_HOSTS)] = ()
    """The 20 that have waited longest, in that order."""
