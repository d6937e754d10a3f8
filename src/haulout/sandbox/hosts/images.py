"""What a simulated bootc host can pull."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from haulout.api.images import parse_image
from haulout.api.release import Release
from haulout.sandbox.hosts.machine import Fate


@dataclass(frozen=True)
class Image:
    digest: str
    children: Mapping[str, str] = field(default_factory=dict)
    """By architecture, when `digest` names an index."""
    fate: Fate = Fate.GOOD
    kernel: str = "6.12"
    """A soft reboot needs the same one."""
    etc: Mapping[str, str] = field(default_factory=dict)
    """Default files, by path."""
    auth: str = ""
    """The `auth` value that a pull needs, if any: `user:password` in base64."""
    selinux_policy: str = ""
    """A soft reboot does not load another one."""

    def release(self, repository: str) -> Release:
        return Release(f"{repository}@{self.digest}", self.digest, tuple(self.children.values()))


class PullError(Exception):
    """The registry cannot be reached, in the words of bootc's image stack."""


LookUp = Callable[[str], Image | None]
"""From a reference by tag or digest. None when there is no such image; may raise PullError."""


class Catalog:
    """A registry in memory."""

    def __init__(self) -> None:
        self.outage = ""
        """While set, every look-up fails with this text."""
        self._images: dict[tuple[str, str], Image] = {}
        self._published = 0

    def publish(
        self,
        reference: str,
        fate: Fate = Fate.GOOD,
        *,
        architectures: tuple[str, ...] = ("amd64", "arm64"),
        kernel: str = Image.kernel,
        etc: Mapping[str, str] | None = None,
        auth: str = "",
        selinux_policy: str = "",
    ) -> Image:
        """Makes a new image and moves the tag to it. With no architectures it is a plain manifest."""
        self._published += 1
        seed = f"{reference} {self._published}"
        children = {architecture: _digest(f"{seed} {architecture}") for architecture in architectures}
        image = Image(_digest(seed), children, fate, kernel, etc or {}, auth, selinux_policy)
        return self.add(reference, image)

    def add(self, reference: str, image: Image) -> Image:
        parsed = parse_image(reference)
        for name in filter(None, (parsed.tag, image.digest, *image.children.values())):
            self._images[parsed.name, name] = image
        return image

    def remove(self, image: Image) -> None:
        self._images = {key: other for key, other in self._images.items() if other is not image}

    def look_up(self, reference: str) -> Image | None:
        if self.outage:
            raise PullError(self.outage)
        parsed = parse_image(reference)
        return self._images.get((parsed.name, parsed.digest or parsed.tag))


def _digest(text: str) -> str:
    return f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"
