"""The fields that Haulout reads of `bootc status --format=json`."""

import msgspec

from haulout.agent.failures import HostFailure
from haulout.api.meta import Model, Word
from haulout.api.release import Image, Release


class Reference(Model, frozen=True):
    image: Image
    signature: str | dict[str, str] | None = None


class ImageStatus(Model, frozen=True):
    image: Reference
    image_digest: Word
    """Of this architecture's manifest, never of the index."""


class BootEntry(Model, frozen=True):
    image: ImageStatus | None = None
    incompatible: bool = False
    soft_reboot_capable: bool = False
    composefs: dict[str, object] | None = None

    @property
    def release(self) -> Release | None:
        return Release(self.image.image.image, self.image.image_digest) if self.image else None

    @property
    def signature(self) -> str | dict[str, str] | None:
        return self.image.image.signature if self.image else None


class Status(Model, frozen=True):
    staged: BootEntry | None = None
    booted: BootEntry | None = None
    rollback: BootEntry | None = None
    rollback_queued: bool = False
    read_only: bool = False

    @property
    def is_bootc(self) -> bool:
        return self.booted is not None and (self.booted.image is not None or self.booted.incompatible)

    @property
    def refusal(self) -> str:
        if self.booted is None or not self.is_bootc:
            return "not a bootc host: bootc reports no booted image"
        if self.booted.incompatible or (self.staged and self.staged.incompatible):
            return (
                "the host has package layering or a local initramfs, which an update would drop: "
                "build them into an image, switch to it, and then run `rpm-ostree reset`"
            )
        if self.read_only:
            return "the host is read-only, as on live media"
        if self.booted.composefs is not None:
            return "the host uses bootc's experimental composefs backend, which Haulout does not support"
        if isinstance(self.booted.signature, dict):
            return (
                "the host verifies images through an ostree remote, which `bootc switch` would turn off: "
                "give it a strict /etc/containers/policy.json, "
                "then run `bootc switch --enforce-container-sigpolicy IMAGE`"
            )
        return ""


class _Host(Model, frozen=True):
    status: Status


def parse_status(text: str) -> Status:
    text = text.removeprefix("Waiting for sysroot lock...")  # Older releases print this on stdout.
    try:
        return msgspec.json.decode(text, type=_Host).status
    except ValueError as error:
        raise HostFailure(f"cannot read the output of `bootc status`: {error}") from None
