"""What the agent asks of a host."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from haulout.agent.failures import HostFailure
from haulout.agent.filesystem import FileSystem
from haulout.api.host import Revert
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


class Driver(Protocol):
    """One kind of host.

    No method waits. One that returns False has left work in the background: observe and call it again.
    All but `reboot` can be repeated, also by a new driver after a crash. Failures are HostFailure or OSError.
    """

    async def observe(self) -> None:
        """Reads the host. It comes first in every step."""

    @property
    def facts(self) -> Facts:
        """What was observed, and what the verbs have changed since."""

    async def stage(self, release: Release, credentials: FetchCredentials) -> bool:
        """Does all that can be done ahead, such that no reboot would apply it."""

    async def secure(self, release: Release) -> bool:
        """If a reboot would apply the staged `release`, ends that. It undoes `activate`."""

    async def disarm(self, release: Release) -> bool:
        """Stops staging `release` and removes it, as far as the host can. Anything else stays."""

    async def install_safeguards(self, update: Update) -> None:
        """Leaves on the host what it needs to undo the update with no agent. No file is written yet."""

    async def remove_safeguards(self) -> None: ...

    async def awaits_confirmation(self) -> bool:
        """Whether the safeguards will undo the update unless this boot is confirmed."""

    async def confirm_boot(self) -> str:
        """Tells the safeguards that the agent runs. If they have undone the update, returns their account."""

    async def label(self, paths: tuple[str, ...]) -> None:
        """Gives new files and directories the SELinux labels that the host's policy has for them."""

    async def activate(self, release: Release | None, *, soft: bool) -> bool:
        """Makes the next boot start the staged `release`, or with None, what runs now."""

    async def reboot(self) -> None:
        """Raises only if the host refused."""

    async def shutting_down(self) -> bool: ...

    async def explain(self, release: Release) -> Fallback:
        """The host's own account of why it does not run `release`."""

    async def reject(self, release: Release) -> bool:
        """After a boot that did not start `release`, sees to it that the next one starts what runs now."""

    async def look_for_updates(self) -> None:
        """Keeps `Facts.offered` current."""

    async def leave(self) -> None:
        """Gives the host its own credentials and settings back."""


def kernel_boot_id(disk: FileSystem) -> str:
    entry = disk.read(_BOOT_ID)
    if entry is None or not entry.data.strip():
        raise HostFailure(f"there is no boot ID in {_BOOT_ID} under the host's root")
    return entry.data.decode(errors="replace").strip()
