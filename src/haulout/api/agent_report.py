"""What an agent reports about its host, in the status of the ManagedHost."""

from enum import StrEnum
from typing import Annotated

from msgspec import Meta

from haulout.api.meta import Count, Model, Word
from haulout.api.packages import Kernels, PackageReport
from haulout.api.release import Goal, Release


def kernel_boot(boot: str) -> str:
    """The kernel's boot ID in an agent's name for a boot, which also counts soft reboots."""
    return boot.partition("/")[0]


class Claim(Model, frozen=True):
    """The latest grant that the agent took. It stays until the next claim."""

    grant: Word
    boot: Word
    renounced: bool = False
    """The agent has undone its work and will not reboot for this grant."""
    boots_since: Count = 0
    """How many other boots the agent has seen since."""
    explanation: Annotated[str, Meta(max_length=1024)] = ""
    """Why it renounced, or what the journal says about a boot that failed."""
    reverted: bool = False
    """The host undid the update by itself, because the agent did not start."""
    never_booted: bool = False
    """The host lost the update, as in a power cut, before it could boot it."""
    reboot_ignored: bool = False
    """It renounced because the host accepted the request to reboot, and nothing followed."""


class ErrorReason(StrEnum):
    REFUSED = "Refused"
    STAGING_FAILED = "StagingFailed"
    RELEASE_NOT_FOUND = "ReleaseNotFound"
    NOT_YET_OFFERED = "NotYetOffered"
    HOST_ERROR = "HostError"


class AgentError(Model, frozen=True):
    reason: ErrorReason
    message: Annotated[str, Meta(max_length=1024)]
    desired: Word = ""
    """The `desired.id` that it concerns, if any."""


class AgentReport(Model, frozen=True):
    """The agent's facts. It writes them only when they change."""

    boot: Word
    """The kernel's boot ID, then `/N` after N soft reboots."""
    version: Word = ""
    """The agent's own version."""
    booted: Release | None = None
    files_digest: Word = ""
    """The files in effect since this boot."""
    unwanted_files: bool = False
    """This boot began with the files of an update that failed. Only another reboot ends their effect."""
    staged: Release | None = None
    staging: Word = ""
    """The `desired.id` being downloaded, once that has taken a few seconds."""
    prepared: Word = ""
    """The `desired.id` that a grant could activate now."""
    armed: bool = False
    """Something that Haulout staged would be applied by any reboot."""
    offered: Annotated[tuple[Word, ...], Meta(max_length=16)] = ()
    """The newest Bottlerocket versions that the host is offered."""
    inhibitor: Annotated[str, Meta(max_length=1024)] = ""
    """Who holds a systemd inhibitor that blocks a shutdown, and why."""
    packages: PackageReport | None = None
    """Set on the hosts of a `packages` pool."""
    claim: Claim | None = None
    error: AgentError | None = None
    released: bool = False

    @property
    def kernel_boot(self) -> str:
        return kernel_boot(self.boot)

    @property
    def kernels(self) -> Kernels | None:
        """Set for a package host."""
        return (
            Kernels(self.booted.version, self.packages.next_kernel) if self.booted and self.packages else None
        )

    def runs(self, goal: Goal) -> bool:
        return self.files_digest == goal.files_digest and goal.release.matches(self.booted)

    @property
    def may_reboot(self) -> bool:
        """Whether it holds a claim on the boot that is still running."""
        return self.claim is not None and self.claim.boot == self.boot and not self.claim.renounced
