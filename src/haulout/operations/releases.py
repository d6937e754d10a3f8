"""Turns what someone typed for a release into the digests or the version that it stands for."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from haulout.api.images import ImageReference, parse_image
from haulout.api.pool import Driver
from haulout.api.release import Release, is_kernel
from haulout.api.text import is_name
from haulout.manifests.validation import VERSION
from haulout.plan.core.reasons import bounded, some

SHORTEST_DIGEST = 7
_LONGEST = 768
_HEX_DIGITS = {"sha256": 64, "sha512": 128}


@dataclass(frozen=True)
class Wanted:
    """One of `digest`, `version` and `revision` is set, except for a tag that has yet to be looked up."""

    digest: str = ""
    """Whole, or its beginning."""
    version: str = ""
    revision: str = ""
    image: ImageReference | None = None
    children: frozenset[str] = frozenset()
    complete: bool = False
    """The digest is known to be no index, or `children` holds all of its images."""

    @property
    def id(self) -> str:
        return self.digest or self.version or self.revision

    @property
    def driver(self) -> Driver:
        """The kind of host that could run it."""
        return "packages" if is_kernel(self.version) else "bottlerocket" if self.version else "bootc"

    @property
    def is_short(self) -> bool:
        algorithm, _, digits = self.digest.partition(":")
        return bool(self.digest) and len(digits) < _HEX_DIGITS[algorithm]

    def covers(self, release_id: str) -> bool:
        """Whether a digest or version is this release, or one architecture of it."""
        if self.digest:
            return release_id.startswith(self.digest) or release_id in self.children
        return release_id == self.id


def parse_release(text: str) -> Wanted:
    """Raises ValueError."""
    if len(text) > _LONGEST:
        raise ValueError(f"{bounded(text, 40)!r} has more than {_LONGEST} characters")
    if re.fullmatch(f"v?{VERSION}", text) or is_kernel(text):
        return Wanted(version=text.removeprefix("v"))
    if match := re.fullmatch("(?:(sha256|sha512):)?([0-9a-f]+)", text.lower()):
        algorithm, digits = match[1] or "sha256", match[2]
        if not SHORTEST_DIGEST <= len(digits) <= _HEX_DIGITS[algorithm]:
            raise ValueError(f"a digest needs {SHORTEST_DIGEST} to {_HEX_DIGITS[algorithm]} hex digits")
        return Wanted(digest=f"{algorithm}:{digits}")
    if "@" in text and (pinned := parse_release(text.partition("@")[2])).is_short:
        # As `explain` prints it. A registry could not look it up.
        return pinned
    if "/" in text or "@" in text:
        image = parse_image(text)
        return Wanted(digest=image.digest, image=image)
    if is_name(text) and re.fullmatch(r".+-[0-9]+-[0-9a-f]+", text):
        return Wanted(revision=text)
    raise ValueError(
        f"{text!r} is not a digest, a version such as 1.20.3, a kernel as `uname -r` prints it, "
        "or an image such as quay.io/team/os@sha256:…"
    )


def identify(wanted: Wanted, releases: Iterable[Release], reported: Iterable[str]) -> Wanted:
    """Completes a digest from the releases that clusters know, and the digests that their hosts report.

    Raises ValueError if a short digest fits several.
    """
    if not wanted.digest:
        return wanted
    releases = list(releases)
    images = {*reported, *(child for release in releases for child in release.children)}
    known = images | {release.digest for release in releases}
    fitting = {digest for digest in known if digest.startswith(wanted.digest)}
    if len(fitting) > 1:
        raise ValueError(f"{wanted.digest} fits several digests: {some(fitting)}")
    digest = fitting.pop() if fitting else wanted.digest
    # Only a registry lists an index whole. A host vouches for no architecture but its own.
    listed = any(release.digest == digest and release.children and release.image for release in releases)
    children = {child for release in releases if release.digest == digest for child in release.children}
    return replace(
        wanted,
        digest=digest,
        children=wanted.children | children,
        complete=wanted.complete or listed or digest in images,
    )
