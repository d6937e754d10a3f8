"""The registry of simulated bootc hosts."""

import hashlib
from collections.abc import Mapping

from haulout.api.images import parse_image
from haulout.sandbox.hosts.images import Image, PullError
from haulout.sandbox.hosts.machine import Fate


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
