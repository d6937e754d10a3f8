"""What the agent asks of a host."""

# ruff: noqa: B027

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import NamedTuple

from haulout.agent.failures import HostFailure
from haulout.agent.filesystem import FileSystem
from haulout.api.host import Grant, HostSpec, Revert
from haulout.api.packages import PackageReport
from haulout.api.release import Release
from haulout.registry.credentials import Credentials

FetchCredentials = Callable[[], Awaitable[Credentials | None]]

_BOOT_ID = "/proc/sys/kernel/random/boot_id"


@dataclass(frozen=True)
class Facts:
    boot: str
    booted: Release | None = None
    staged: Release | None = None
    armed: Release | None = None
    """What a reboot would start in place of `booted`."""
    offered: tuple[str, ...] = ()
    refusal: str = ""
    """Why Haulout does not update this host."""
    foreign: bool = False
    """It is not of the driver's kind, so Haulout does not reboot it either."""
    busy: bool = False
    """Work goes on in the background."""
    inhibitor: str = ""
    """Who blocks a shutdown."""
    packages: PackageReport | None = None


@dataclass(frozen=True)
class Update:
    """What a claimed grant is about to change."""

    release: Release | None
    """None for a change of files alone."""
    changed: tuple[str, ...]
    """The paths that will be written or removed."""
    same_as_default: tuple[str, ...]
    """The pool's paths whose content is also the running image's default."""
    revert: Revert | None


class Fallback(NamedTuple):
    explanation: str
    never_booted: bool = False
    """The host lost the release before it could try it, and the release itself was not the cause."""


class Driver(ABC):
    """One kind of host. It must observe and reboot; the other verbs default to a host that stages nothing.

    No method waits. One that returns False has left work in the background: observe and call it again.
    All but `reboot` can be repeated, also by a new driver after a crash. Failures are HostFailure or OSError.
    """

    boot_checker = "the host"
    """The name, for messages, of the program that checks a new boot."""

    def configure(self, spec: HostSpec | None) -> None:
        """Hands over the pool's settings before each `observe`. None while they are not known."""

    @abstractmethod
    async def observe(self) -> None:
        """Reads the host. It comes first in every step."""

    @property
    @abstractmethod
    def facts(self) -> Facts:
        """What was observed, and what the verbs have changed since."""

    async def objection(self, grant: Grant) -> str:
        """Why the host must not reboot now, read afresh. Asked before the claim and before the reboot."""
        return ""

    @abstractmethod
    async def reboot(self) -> None:
        """Raises only if the host refused."""

    @abstractmethod
    async def shutting_down(self) -> bool: ...

    async def stage(self, release: Release, credentials: FetchCredentials) -> bool:
        """Does all that can be done ahead, such that no reboot would apply it."""
        raise HostFailure(f"this kind of host cannot be updated to {release.id}")

    async def secure(self, release: Release) -> bool:
        """If a reboot would apply the staged `release`, ends that. It undoes `activate`."""
        return True

    async def disarm(self, release: Release) -> bool:
        """Stops staging `release` and removes it, as far as the host can. Anything else stays."""
        return True

    async def install_safeguards(self, update: Update) -> None:
        """Leaves on the host what it needs to undo the update with no agent. No file is written yet."""

    async def remove_safeguards(self) -> None:
        """Removes those that are there."""

    async def awaits_confirmation(self) -> bool:
        """Whether the safeguards will undo the update unless this boot is confirmed."""
        return False

    async def confirm_boot(self) -> str:
        """Tells the safeguards that the agent runs. If they have undone the update, returns their account."""
        return ""

    async def label(self, paths: tuple[str, ...]) -> None:
        """Gives new files and directories the SELinux labels that the host's policy has for them."""

    async def activate(self, release: Release | None, *, soft: bool) -> bool:
        """Makes the next boot start the staged `release`, or with None, what runs now."""
        return True

    async def explain(self, release: Release) -> Fallback:
        """The host's own account of why it does not run `release`."""
        return Fallback("")

    async def reject(self, release: Release) -> bool:
        """After a boot that did not start `release`, sees to it that the next one starts what runs now."""
        return True

    async def look_for_updates(self) -> None:
        """Keeps `Facts.offered` current."""

    async def leave(self) -> None:
        """Gives the host its own credentials and settings back."""


def kernel_boot_id(disk: FileSystem) -> str:
    entry = disk.read(_BOOT_ID)
    if entry is None or not entry.data.strip():
        raise HostFailure(f"there is no boot ID in {_BOOT_ID} under the host's root")
    return entry.data.decode(errors="replace").strip()
