"""What a simulated bootc host can pull."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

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
