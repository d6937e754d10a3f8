"""What the planner asks about a kind of host."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from haulout.api.meta import LocalReference
from haulout.api.packages import Sentinel
from haulout.api.policy import QuarantineSpec
from haulout.api.pool import PoolSpec
from haulout.api.release import File, Release
from haulout.api.state import Followed
from haulout.plan.core.fetches import Fetch
from haulout.plan.core.reasons import Reason
from haulout.plan.model.cluster import Pass
from haulout.plan.model.host import Host
from haulout.plan.model.pool import Pool


@dataclass(frozen=True)
class Resolved:
    """What the owner's image or version means now."""

    newest: tuple[Release, datetime] | None = None
    """The release, and when that was learned. None if there is no news."""
    blocker: Reason | None = None
    """Why the pool has no release yet."""
    fault: Reason | None = None
    awaits_image: bool = False
    """The source is new, and its first fetch has not succeeded."""
    first_fetch_running: bool = False


class PoolDriver(ABC):
    """The defaults are those of a kind that lacks the feature."""

    @property
    @abstractmethod
    def has_agent(self) -> bool:
        """Whether its nodes run an agent, without which Haulout cannot reboot them."""

    @property
    @abstractmethod
    def has_target(self) -> bool:
        """Whether the pool names a release for its hosts."""

    @abstractmethod
    def source(self, spec: PoolSpec) -> str:
        """The image or version, as the owner wrote it."""

    @abstractmethod
    def resolve(self, run: Pass, pool: Pool, followed: Followed | None) -> Resolved:
        """`followed` is what the same source has resolved to before."""

    @abstractmethod
    def quarantine_for(self, release: Release) -> tuple[str, QuarantineSpec]:
        """The name and spec of a QuarantinedRelease that covers the release."""

    source_field = ""
    """Where the image or version is in the spec."""
    files_field = ""
    """Where the owner's files are in the spec. Empty if this kind of host takes no files."""
    changes_host_settings = False
    """Whether the agent must set something back when the host leaves, even with nothing staged."""
    installs_own_updates = False
    """Whether any reboot starts whatever kernel the host's own tools have installed."""
    no_undo = ""
    """Why a pool with no target has nothing to undo, and what to do instead."""

    def is_up_to_date(self, host: Host) -> bool:
        """For a pool with no target."""
        return True

    def tally(self, up_to_date: int, hosts: int) -> str:
        """For a pool with no target: a sentence that sums it up."""
        return f"The pool has {hosts} nodes, which something else updates"

    def sentinel(self, spec: PoolSpec) -> Sentinel | None:
        return None

    def files(self, spec: PoolSpec) -> tuple[File, ...]:
        return ()

    def pull_secret(self, spec: PoolSpec) -> LocalReference | None:
        return None

    def revert_after_seconds(self, spec: PoolSpec) -> int:
        """0 if its hosts do not undo an update by themselves."""
        return 0

    def fetches(self, spec: PoolSpec) -> Iterable[Fetch[Any]]:
        """What `resolve` asks for outside Kubernetes."""
        return ()

    def problems(self, spec: PoolSpec) -> Iterable[tuple[str, str | None]]:
        """Each field that the API server accepts and Haulout may not, with its problem if it has one."""
        return ()

    def pinned(self, reported: Release) -> Release:
        """A release that an agent reported, in a form that names the same one for ever."""
        return reported
