"""HostRevision and HostPoolState: what Haulout remembers about a pool."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, field
from msgspec.structs import force_setattr, replace

from haulout.api import limits, names
from haulout.api.host import Outcome
from haulout.api.meta import Count, Model, Name, Object, Text, Word
from haulout.api.packages import LostInRepair
from haulout.api.pool import Direction, Request
from haulout.api.recorded_pods import Moved
from haulout.api.release import File, Files, Goal, Image, Release
from haulout.api.requester import Requester
from haulout.api.selectors import Selector
from haulout.api.serials import Serial, migrated
from haulout.api.sharing import shared

HISTORY = 10
REQUESTS = 100
DISTURBANCES = 200
SIGHTINGS = 20
PAST_REPAIRS = 100
DEPARTED = 10
CONTROL_PLANE_NODES = 99

TargetCause = Literal[
    "Created", "OwnerChange", "Followed", "Revert", "Approved", "Applied", "Undo", "Restored"
]


class OwnerInputs(Model, frozen=True):
    source: Image
    """The pool's `image` or `version`, as the owner wrote it."""
    release: Release
    files: Files = ()

    def __post_init__(self) -> None:
        force_setattr(self, "files", shared(self.files))


class PlatformInput(Model, frozen=True):
    """One PlatformConfig, as it was."""

    name: Name
    reason: Text = ""
    files: Files = ()

    def __post_init__(self) -> None:
        force_setattr(self, "files", shared(self.files))


class RevisionSpec(Model, frozen=True):
    pool: Name
    sequence: Count
    format: Count
    """The version of the rules that rendered it."""
    owner: OwnerInputs
    platform: Annotated[tuple[PlatformInput, ...], Meta(max_length=limits.PLATFORM_CONFIGS)] = ()
    files: Annotated[tuple[File, ...], Meta(max_length=limits.FILES * (limits.PLATFORM_CONFIGS + 1))] = ()
    """The rendered files, which the agent writes."""
    files_digest: Word = ""

    def __post_init__(self) -> None:
        force_setattr(self, "files", shared(self.files))


class HostRevision(Object, frozen=True, kw_only=True):
    """An immutable snapshot of what a pool's hosts should run, with its inputs. Written by Haulout."""

    API_VERSION = names.API_VERSION
    KIND = "HostRevision"
    PLURAL = "hostrevisions"
    LARGE = True
    """Each can hold a mebibyte of files, so a client should transfer few at a time."""

    spec: RevisionSpec

    @property
    def goal(self) -> Goal:
        return Goal(self.spec.owner.release, self.spec.files_digest, self.name)


class HistoryEntry(Model, frozen=True):
    revision: Name
    cause: TargetCause
    at: datetime
    deployed_at: datetime | None = None
    serial: Serial | None = None
    deployed_serial: Serial | None = None
    requester: Requester = Requester()

    @property
    def order(self) -> int:
        return migrated(self.serial, self.at)

    @property
    def deployed_order(self) -> int:
        """0 until it is deployed."""
        return migrated(self.deployed_serial, self.deployed_at)


class Followed(Model, frozen=True):
    """What the owner's image or version has resolved to."""

    source: Image
    at: datetime
    """When the newest was first seen. An answer from before then is out of date."""
    releases: Annotated[tuple[Release, ...], Meta(max_length=SIGHTINGS)] = ()
    """Oldest first."""


class Run(Model, frozen=True):
    """A time during which every host ran one release, or one revision."""

    source: Image
    release: Release
    since: datetime
    until: datetime | None = None
    revision: Word = ""


class Pin(Model, frozen=True):
    """While set, every difference from the target waits for the owner."""

    why: Literal["Undo", "Restore"]
    owner: Word
    """A fingerprint of the owner's image, version and files; a change of them ends the pin."""


class Pause(Model, frozen=True):
    """A change of `rollout.paused`."""

    paused: bool
    at: datetime
    serial: Serial
    """The pool's latest serial at that moment."""
    requester: Requester = Requester()


class Verdict(Model, frozen=True):
    """A quarantine that concerns this pool."""

    quarantine: Name
    release: Word
    files_digest: Word | None = None
    """Unset when it covers the release with any files."""
    lifted_at: datetime | None = None
    lifted_serial: Serial | None = None
    """Outcomes up to this serial no longer count."""

    @property
    def lifted_order(self) -> int:
        """0 while the quarantine stands."""
        return migrated(self.lifted_serial, self.lifted_at)


class Disturbance(Model, frozen=True):
    """An upgrade or a storm, remembered until the quiet time after it is over."""

    source: Word
    kind: Literal["Upgrade", "Storm"]
    since: datetime
    until: datetime | None = None
    selector: Selector = field(default_factory=Selector)
    node: Word = ""
    """Set when it covers only this node."""


class PastRepairs(Model, frozen=True):
    """Recent repairs of a node whose ManagedHost is gone. Some remediators recreate the Node."""

    node: Name
    repairs: Annotated[tuple[datetime, ...], Meta(min_length=1, max_length=100)]


class Deletion(Model, frozen=True):
    direction: Direction | None = None
    """Decided once. Unset when there was no rollout to converge."""
    updated: Count = 0
    total: Count = 0
    threshold_percent: Count = 0
    quarantined: bool = False
    """A quarantine, not the threshold, turned it back."""
    releasing: bool = False


class StateSpec(Model, frozen=True):
    pool_uid: Word = field(name="poolUID")
    sequence: Count = 0
    """The number of the newest revision."""
    target: Word = ""
    deployed: Word = ""
    pending: Word = ""
    pending_since: datetime | None = None
    pin: Pin | None = None
    followed: Followed | None = None
    deletion: Deletion | None = None
    history: Annotated[tuple[HistoryEntry, ...], Meta(max_length=HISTORY)] = ()
    """The latest targets, oldest first."""
    runs: Annotated[tuple[Run, ...], Meta(max_length=SIGHTINGS)] = ()
    revision_runs: Annotated[tuple[Run, ...], Meta(max_length=SIGHTINGS)] = ()
    """Like `runs`, but a change of files ends one too."""
    requests: Annotated[tuple[Request, ...], Meta(max_length=REQUESTS)] = ()
    pauses: Annotated[tuple[Pause, ...], Meta(max_length=HISTORY)] = ()
    """The latest pauses and resumes, oldest first. For people: no decision reads it."""
    outcomes: Annotated[tuple[Outcome, ...], Meta(max_length=4 * limits.SAMPLE_SIZE)] = ()
    """The latest outcomes, the latest failures and one success of each release that failed, oldest first."""
    lost: Annotated[tuple[Outcome, ...], Meta(max_length=DEPARTED)] = ()
    """The latest failed rollbacks and reboots of hosts whose Nodes have been deleted."""
    lost_in_repairs: Annotated[tuple[LostInRepair, ...], Meta(max_length=limits.SAMPLE_SIZE)] = ()
    """Oldest first."""
    package_round: Serial | None = None
    """During a round of package updates: the pool's latest serial when it began. No decision reads it."""
    moved: Annotated[tuple[Moved, ...], Meta(max_length=DEPARTED)] = ()
    """Workloads that have yet to recover from the drains of hosts that have left."""
    verdicts: Annotated[tuple[Verdict, ...], Meta(max_length=2 * limits.SAMPLE_SIZE + 2)] = ()
    control_plane: Annotated[tuple[Name, ...], Meta(max_length=CONTROL_PLANE_NODES)] = ()
    """If the pool has one of them: the control-plane nodes, as of when none was last missing."""
    past_repairs: Annotated[tuple[PastRepairs, ...], Meta(max_length=PAST_REPAIRS)] = ()
    disturbances: Annotated[tuple[Disturbance, ...], Meta(max_length=DISTURBANCES)] = ()

    def goal_of(self, revision: HostRevision) -> Goal:
        """Its goal, with an index's children if the registry named them only after it was rendered."""
        goal = revision.goal
        for seen in self.followed.releases if self.followed else ():
            if seen.id == goal.release.id and seen.children != goal.release.children and seen.children:
                return replace(goal, release=replace(goal.release, children=seen.children))
        return goal


class HostPoolState(Object, frozen=True, kw_only=True):
    """A pool's durable decisions, with the pool's name. Written by Haulout."""

    API_VERSION = names.API_VERSION
    KIND = "HostPoolState"
    PLURAL = "hostpoolstates"

    spec: StateSpec
