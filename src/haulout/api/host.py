"""ManagedHost: the controller's decisions about one node, and how its attempts ended."""

import re
from datetime import datetime
from enum import StrEnum
from typing import Annotated

from msgspec import Meta, field

from haulout.api import limits, names
from haulout.api.agent_report import AgentReport
from haulout.api.meta import Count, LocalReference, Model, Name, Object, Text, Word
from haulout.api.packages import Asking, Kernels, RepairedInto, Sentinel
from haulout.api.pool import Driver, TemplateReference
from haulout.api.recorded_pods import RECORDED_PODS, Moved, NodePods
from haulout.api.release import Goal
from haulout.api.requester import Requester
from haulout.api.serials import Serial, migrated

FLAPS = 3
"""A node that becomes unhealthy this often within a short time is flapping."""
ORIGINS = 8
STEP_STARTS = 24
NOTE_LENGTH = 400


class Cause(StrEnum):
    """Why a host is disrupted, the most urgent first."""

    REPAIR = "Repair"
    ROLLBACK = "Rollback"
    MAINTENANCE = "Maintenance"
    UPDATE = "Update"
    PACKAGE_UPDATE = "PackageUpdate"
    REBOOT = "Reboot"

    @property
    def noun(self) -> str:
        """As a sentence names it."""
        return re.sub("(?<=.)(?=[A-Z])", " ", self).lower()


class Step(StrEnum):
    DRAINING = "Draining"
    GRANTED = "Granted"
    REBOOTING = "Rebooting"
    REMEDIATING = "Remediating"
    CLEANING_UP = "CleaningUp"
    IN_MAINTENANCE = "InMaintenance"
    RETURNING = "Returning"
    SOAKING = "Soaking"
    GIVING_BACK = "GivingBack"


class Result(StrEnum):
    SUCCEEDED = "Succeeded"
    FELL_BACK = "FellBack"
    NEVER_RETURNED = "NeverReturned"
    UNHEALTHY = "Unhealthy"
    INCONCLUSIVE = "Inconclusive"


class Desired(Model, frozen=True):
    """What the agent is to stage. It disarms whatever else it staged."""

    id: Word
    """New for each assignment, so that an old report is never taken for an answer."""
    goal: Goal
    since: datetime
    pull_secret_ref: LocalReference | None = None


class Revert(Model, frozen=True):
    """The host undoes the update by itself if the agent does not start in the new boot."""

    after_seconds: Count
    """From the start of the new boot."""
    within_seconds: Count
    """From the claim. After this the node may be back in service, so the host no longer reverts."""


class Grant(Model, frozen=True):
    """Permission to end one boot, once."""

    id: Word
    boot: Word
    host_uid: Word = field(name="hostUID")
    """The object that it was given to: a copy from a backup is void."""
    desired: Word = ""
    """The `desired.id` to activate. Empty for a plain reboot, which applies nothing."""
    soft: bool = False
    revert: Revert | None = None
    kernel: Word | None = None
    """For a package host: the `nextKernel` that was allowed. The agent does not reboot into another."""


class Origin(Model, frozen=True):
    """Something that led to a disruption."""

    why: Word
    requester: Requester = Requester()


class StepStart(Model, frozen=True):
    step: Step
    at: datetime


Origins = Annotated[tuple[Origin, ...], Meta(max_length=ORIGINS)]
StepStarts = Annotated[tuple[StepStart, ...], Meta(max_length=STEP_STARTS)]
Note = Annotated[str, Meta(max_length=NOTE_LENGTH)]


class Attempt(Model, frozen=True):
    """While present, the host holds a slot."""

    id: Word
    cause: Cause
    step: Step
    started_at: datetime
    since: datetime
    """When this step began."""
    host_uid: Word = field(name="hostUID")
    goal: Goal | None = None
    """Unset for a reboot, a repair or maintenance, and for a package update with no known new kernel."""
    kernels: Kernels | None = None
    """Set for a package update."""
    granted_at: datetime | None = None
    granted_serial: Serial | None = None
    """The pool's latest serial at the grant. The reboot serves the requests up to it."""
    claimed_at: datetime | None = None
    """When the controller saw the claim. No decision trusts a host's clock."""
    waiting_since: datetime | None = None
    """Set while the drain waits only for pods to complete, or while a repair's drain is held."""
    waited_seconds: Count = 0
    """Earlier such waits, which do not count toward the drain timeout."""
    verified_boot: Word = ""
    ready_since: datetime | None = None
    """The Ready condition's transition time at verification, so that a missed blip still shows."""
    last_change: Word = ""
    """The same for its readiness gates and its DaemonSet and static pods, as a fingerprint."""
    failing_before: Annotated[tuple[Word, ...], Meta(max_length=RECORDED_PODS)] = ()
    """The checks that the host already failed when it was granted its reboot."""
    passed_gates: Annotated[tuple[Word, ...], Meta(max_length=limits.HEALTH_GATES)] = ()
    """Fingerprints of the HealthGates that passed before the drain. Only these can blame the release."""
    found_cordoned: bool = False
    """At verification, the cordon was someone else's."""
    interruptions: Count = 0
    """How often its soak has been interrupted."""
    interrupted_at: datetime | None = None
    """Set while the host fails a check during its soak."""
    witness: Word = ""
    """A node that was not updated, chosen at the first interruption to see whether it is interrupted too."""
    witness_change: Word = ""
    """Its `last_change` at that time."""
    resumed_at: datetime | None = None
    """When the soak last started again, or when a repair's remediators had cleaned up."""
    notice: Word = ""
    """What someone else began to do to the node while it was still healthy in its soak."""
    repair_step: Count = 0
    """The index in `health.repairs`."""
    undrained: bool = False
    """The repair went on with pods still on the node."""
    handed_over: bool = False
    """Someone may have begun maintenance on the node, so the slot is never taken back."""
    recordons: Count = 0
    """How often the node had been cordoned again at the hand-over. After one more, it is drained again."""
    control_plane: bool = False
    """It was a control-plane node at the hand-over, which still counts if its Node is then deleted."""
    outage_ended_at: datetime | None = None
    """The controller lost the API server until then, which could have kept the agent from starting."""
    origins: Origins = ()
    """Its cause first. This and the next four fields are for its history, and no decision reads them."""
    earlier_steps: StepStarts = ()
    omitted_steps: Count = 0
    note: Note = ""
    """Its latest setback."""
    rollout: Serial = 0

    @property
    def changes_software(self) -> bool:
        """It is an update, a rollback or a package update."""
        return self.goal is not None or self.kernels is not None

    @property
    def is_revocable(self) -> bool:
        """Nothing has been done to the host yet, unless its agent has just claimed the grant."""
        return self.step in (Step.DRAINING, Step.GRANTED) and not (self.repair_step or self.handed_over)

    @property
    def is_lent(self) -> bool:
        """The node was handed over for maintenance, and has not been verified since."""
        return self.handed_over and self.step is not Step.SOAKING

    @property
    def granted_order(self) -> int:
        return migrated(self.granted_serial, self.granted_at)


class Outcome(Model, frozen=True):
    """How one attempt that rebooted ended."""

    attempt: Word
    host: Name
    cause: Cause
    result: Result
    started_at: datetime
    at: datetime
    deadline: datetime
    """When its reboot would have timed out."""
    revision: Word = ""
    release: Word = ""
    """The digest or version that was tried."""
    files_digest: Word = ""
    booted: Word = ""
    """The digest or version that the host last reported."""
    explanation: Annotated[str, Meta(max_length=1024)] = ""
    unknown_kernel: bool = False
    """Nobody knows which kernel this package update tried."""
    during_removal: bool = False
    """Its Node was deleted, or was being removed."""
    serial: Serial | None = None
    """It came after every event of the pool with a lower serial, and before the others."""

    @property
    def order(self) -> int:
        return migrated(self.serial, self.at)

    @property
    def content(self) -> tuple[str, str]:
        return self.release, self.files_digest

    @property
    def succeeded(self) -> bool:
        return self.result is Result.SUCCEEDED

    @property
    def inconclusive(self) -> bool:
        return self.result is Result.INCONCLUSIVE

    @property
    def failed(self) -> bool:
        return not (self.succeeded or self.inconclusive)

    @property
    def leaves_no_doubt(self) -> bool:
        """Whether nothing in it suggests that what the host now runs is bad."""
        return self.result not in (Result.NEVER_RETURNED, Result.UNHEALTHY)


class Hold(Model, frozen=True):
    """The host failed, and stays cordoned until it recovers."""

    cause: Cause
    """Of the attempt that left it so."""
    healthy_since: datetime | None = None
    healthy_boot: Word = ""


class Backoff(Model, frozen=True):
    """The host was given back, and is tried again later."""

    tries: Count
    at: datetime
    until: datetime
    why: Text
    revision: Word = ""
    blockers: Word = ""
    """A fingerprint of the pods and PodDisruptionBudgets in the way; a change earns another try."""
    dead_end: bool = False
    """The drain could not have finished, so it is not tried again while that is so."""
    needs_room: bool = False
    """Another drain needed this node for its pods, so the next try waits until no drain is running."""


class Unhealthy(Model, frozen=True):
    """The host is due for repair. Only a full recovery clears this, not a change of symptom."""

    since: datetime
    symptom: Word
    remediated: bool = False
    """The host's `remediations` are for this spell of bad health, and not left over from an earlier one."""
    exhausted_at: datetime | None = None
    """When the last repair step ran out."""
    request: Serial = 0
    """The request that its present repair serves, or 0."""
    boot: Word | None = None
    """For a requested repair of a node with no symptom: the boot that the repair must end."""


class Symptom(Model, frozen=True):
    """A condition of the Node that is bad now."""

    type: Word
    since: datetime
    """When the controller first saw it so. A Node's own timestamps come from other clocks."""


class Spell(Model, frozen=True):
    """An unbroken time in which the Node has had some symptom."""

    since: datetime
    symptoms: Annotated[tuple[Symptom, ...], Meta(max_length=RECORDED_PODS)] = ()


class BootedIndex(Model, frozen=True):
    """The multi-architecture index of an image that a host booted by a tag. No decision reads it."""

    digest: Word
    child: Word
    """The digest that the host reports for it."""


class HostSpec(Model, frozen=True):
    """The controller's decisions."""

    pool: Name
    """`NoPool` for a node that is in no pool, and is managed only for its maintenance."""
    driver: Driver
    node_uid: Word = field(name="nodeUID")
    served_at: datetime
    """When it joined, or was last granted a reboot that took place."""
    joined_at: datetime | None = None
    served_serial: Serial | None = None
    """Requests for a reboot up to this serial are served."""
    joined_serial: Serial | None = None
    """The pool's latest serial when the host joined."""
    seen_serial: Serial | None = None
    """The pool's latest serial when this was last written. Requests up to it have had their effect here."""
    original: Goal | None = None
    """What it ran before this pool first changed it."""
    booted_index: BootedIndex | None = None
    """Unset if the reference that the host reports names the index, or if no pool has seen the index."""
    sentinel: Sentinel | None = None
    """The pool's `packages.sentinel`."""
    asking: Asking | None = None
    quick_requests: Count = 0
    """How often in a row it has asked again, with no new kernel, soon after a package update."""
    desired: Desired | None = None
    attempt: Attempt | None = None
    grant: Grant | None = None
    revert_until: datetime | None = None
    """Until then the host may revert its latest update, unless its agent has reported the new boot."""
    last_outcome: Outcome | None = None
    last_failure: Outcome | None = None
    """The host is not given this release again until someone asks."""
    verified_on: Word = ""
    """The release that it was last verified on, then `+` and the digest of any files."""
    drifted_at: datetime | None = None
    """When it was found to have left the target by itself."""
    retry: bool = False
    """Someone asked: it is updated once more, even though it runs the target or has drifted from it."""
    retried_serial: Serial | None = None
    """The retry that has freed it for its next attempt."""
    disruptions: Count = 0
    """How many of its attempts have been added to `history`."""
    hold: Hold | None = None
    node_pods: NodePods | None = None
    moved: Moved | None = None
    backoff: Backoff | None = None
    error_since: datetime | None = None
    """When the controller first saw that its agent cannot read or change the host."""
    spell: Spell | None = None
    relapses: Annotated[tuple[datetime, ...], Meta(max_length=FLAPS)] = ()
    """When its latest spells began, without those during its own reboots and repairs."""
    unhealthy: Unhealthy | None = field(default=None, name="ailment")
    repairs: Annotated[tuple[datetime, ...], Meta(max_length=100)] = ()
    """When recent repairs began."""
    repaired_serial: Serial = 0
    """Requests for a repair up to this serial are served."""
    repaired_into: RepairedInto | None = None
    """Set until the host is back in service."""
    remediations: Annotated[tuple[TemplateReference, ...], Meta(max_length=2 * limits.REPAIR_STEPS)] = ()
    """Templates from which remediation objects were made that may still exist."""
    offboarding_since: datetime | None = field(default=None, name="releasingSince")
    """The host is leaving: the agent is to undo what it staged and set, and report `released`."""

    @property
    def served_order(self) -> int:
        return migrated(self.served_serial, self.served_at)

    @property
    def joined_order(self) -> int:
        return migrated(self.joined_serial, self.joined_at)

    @property
    def seen_order(self) -> int:
        if self.seen_serial is not None:
            return self.seen_serial
        setbacks = (
            self.last_failure.at if self.last_failure else None,
            self.backoff.at if self.backoff else None,
            self.unhealthy.exhausted_at if self.unhealthy else None,
            self.moved.since if self.moved else None,
            self.drifted_at,
            *self.repairs,
        )
        return migrated(None, max(filter(None, setbacks), default=None))

    @property
    def broken_by_update(self) -> bool:
        return self.hold is not None and self.hold.cause in (
            Cause.UPDATE,
            Cause.ROLLBACK,
            Cause.PACKAGE_UPDATE,
        )


class Blocker(Model, frozen=True):
    reason: Word
    message: Text


class HostStatus(Model, frozen=True):
    agent: AgentReport | None = None
    blockers: Annotated[tuple[Blocker, ...], Meta(max_length=16)] = ()
    """What holds this host in particular. For people: no decision reads it."""


class ManagedHost(Object, frozen=True, kw_only=True):
    """One node of a pool, with the node's name. Written by Haulout."""

    API_VERSION = names.API_VERSION
    KIND = "ManagedHost"
    PLURAL = "managedhosts"
    PAGE = 100
    """A full history makes each of them several times as large in a reply."""

    spec: HostSpec
    status: HostStatus = HostStatus()

    @property
    def kernel_of_repair(self) -> str | None:
        """The other kernel that a repair has started, or may start at any moment. Empty if it is unknown."""
        record, given = self.spec.repaired_into, self.spec.grant
        if record is None:
            return None
        claim = self.status.agent.claim if self.status.agent else None
        live = ("", given.id if given else "", claim.grant if claim and not claim.renounced else "")
        return record.kernel if record.grant in live else None

    @property
    def may_revert_until(self) -> datetime | None:
        """Set while its agent has not confirmed a claimed update, which the host would then undo."""
        return self.spec.revert_until if self.status.agent and self.status.agent.may_reboot else None
