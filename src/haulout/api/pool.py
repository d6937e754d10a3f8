"""HostPool: which nodes, what they run, and how fast they may change."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated, Literal, get_args

from msgspec import Meta

from haulout.api import limits, names
from haulout.api.meta import (
    Condition,
    Count,
    LocalReference,
    ManagedMeta,
    Model,
    Name,
    Object,
    PositiveSeconds,
    Seconds,
    Text,
    Truth,
    Word,
)
from haulout.api.packages import Packages, RebootsNeeded
from haulout.api.release import Files, Image
from haulout.api.requester import Requester
from haulout.api.selectors import Selector
from haulout.api.serials import Serial, migrated

Share = int | Annotated[str, Meta(max_length=4)]
"""A number of hosts, or a percentage of the pool such as "25%"."""
Threshold = Annotated[int, Meta(ge=1, le=limits.SAMPLE_SIZE)]
Day = Literal["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]
TimeOfDay = Annotated[str, Meta(max_length=5)]
Driver = Literal["bootc", "bottlerocket", "packages", "external"]
DRIVERS: tuple[Driver, ...] = get_args(Driver)
"""Each is also the name of a field of PoolSpec."""


def hosts_in(share: Share, total: int) -> int:
    """Percentages round up."""
    return share if isinstance(share, int) else -(-int(share.removesuffix("%")) * total // 100)


class Bootc(Model, frozen=True):
    """Hosts that boot a container image with bootc."""

    image: Image
    """A tag, which is followed, a digest, or both."""
    poll_interval_seconds: PositiveSeconds = 300
    """How often a tag is looked up."""
    pull_secret_ref: LocalReference | None = None
    """A `kubernetes.io/dockerconfigjson` Secret in Haulout's namespace."""
    files: Files = ()
    """Written after the drain. Changing them reboots the pool."""
    revert_after_seconds: Seconds | None = None
    """A host undoes an update if the agent has not started this long into the new boot.

    Half of `rebootTimeoutSeconds` unless set. 0 turns it off.
    """


class Bottlerocket(Model, frozen=True):
    """Bottlerocket hosts."""

    version: Annotated[str, Meta(max_length=64)]
    """A version such as `1.20.3`, or `latest`, which is followed and never moves backwards."""


class External(Model, frozen=True):
    """Nodes that something else updates: no agent and no rollouts, only repairs."""


class ReadinessGate(Model, frozen=True):
    condition_type: Word
    """The type of a Node condition."""
    status: Truth = "True"


class DrainPolicy(Model, frozen=True):
    """How long a drain may take. DrainRules say which pods leave when."""

    timeout_seconds: Seconds = 3600
    """0 waits for ever. Time spent waiting only for `WaitCompleted` pods does not count."""
    on_timeout: Literal["GiveBack", "DeletePods"] = "GiveBack"
    """`GiveBack` uncordons the host and tries it later. `DeletePods` deletes past PodDisruptionBudgets."""
    load_balancer_wait_seconds: Seconds = 0
    """How long the node is out of external load balancers before the first eviction."""
    unmanaged_pods: Literal["Wait", "Evict"] = "Wait"
    """For a pod that no controller would recreate. `Wait` holds the drain. `Evict` destroys the pod."""

    @property
    def deletes_pods(self) -> bool:
        return self.on_timeout == "DeletePods" and self.timeout_seconds > 0


class Disruption(Model, frozen=True):
    """Governs every update, reboot and repair."""

    max_unavailable: Share = 1
    """The budget: a number, or a percentage, rounded up. At least 1."""
    topology_key: Word = ""
    """A node label. Slots stay within one of its values at a time."""
    reboot_policy: Literal["RebootOnly", "AllowSoftReboot"] = "RebootOnly"
    """`AllowSoftReboot` restarts only user space where the new image allows it."""
    reboot_timeout_seconds: PositiveSeconds = 1800
    """From the claimed grant until the host is verified. Evicted workloads get as long again to recover."""
    min_ready_seconds: Seconds = 60
    """The soak: how long a host is uncordoned and healthy before its slot is released."""
    readiness_gates: Annotated[tuple[ReadinessGate, ...], Meta(max_length=32)] = ()
    """Node conditions to verify besides Ready."""
    ignored_pods: Selector | None = None
    """Pods that need not be ready again after a reboot or an eviction. `{}` selects all of them."""
    cordoned_nodes: Literal["Wait", "Proceed"] = "Wait"
    """For a node that someone else has cordoned. `Wait` neither updates nor repairs it."""
    drain: DrainPolicy = DrainPolicy()

    def budget(self, hosts: int) -> int:
        return max(1, hosts_in(self.max_unavailable, hosts))


class After(Model, frozen=True):
    pool: Name
    soak_seconds: Seconds = 0
    """How long that pool must have run the release on every host."""


class Window(Model, frozen=True):
    start: TimeOfDay
    """`HH:MM`."""
    end: TimeOfDay
    """`HH:MM`. At or before `start`, it is on the next day."""
    days: Annotated[tuple[Day, ...], Meta(max_length=7)] = ()
    """The days on which it opens. Every day if omitted."""
    time_zone: Word = "UTC"
    """An IANA name such as `Europe/Berlin`."""


class Rollout(Model, frozen=True):
    """When and how changes are taken."""

    paused: bool = False
    """Stops staging and new slots, and gives back hosts with no claimed grant.

    Repairs and maintenance go on.
    """
    platform_changes: Literal["RequireApproval", "Apply"] = "RequireApproval"
    """`Apply` takes PlatformConfig changes at once."""
    approved_revision: Word = ""
    """Set it to `status.pending.revision` to take that rollout."""
    max_staging: Share = "25%"
    """How many hosts download at once. In effect never below `maxUnavailable`."""
    after: Annotated[tuple[After, ...], Meta(max_length=limits.AFTER_POOLS)] = ()
    """Pools that must have run a release before this one takes it."""
    windows: Annotated[tuple[Window, ...], Meta(max_length=limits.WINDOWS)] = ()
    """Slots are given, and reboots granted, only inside one. Staging, repairs and maintenance go on."""


class CrashTolerance(Model, frozen=True):
    """When a release is judged bad."""

    failure_threshold: Threshold = 2
    """Trips at this many failures among the latest `sampleSize` outcomes."""
    sample_size: Threshold = 10
    """How many of the pool's latest outcomes for the target are looked at."""
    total_failure_threshold: Threshold | None = None
    """Trips at this many failed hosts across all pools."""
    on_trip: Literal["Halt", "Rollback"] = "Halt"
    """`Rollback` returns the hosts that took the release to the last deployed revision."""


class DeletionPolicy(Model, frozen=True):
    """What deleting the pool in mid-rollout does."""

    policy: Literal["Converge", "Abandon"] = "Converge"
    """`Converge` finishes or undoes the rollout. `Abandon` releases hosts as they are."""
    threshold_percent: Annotated[int, Meta(ge=0, le=100)] = 50
    """With at least this share of hosts updated it rolls forward, otherwise back."""


class UnhealthyCondition(Model, frozen=True):
    type: Word
    status: Truth
    for_seconds: Seconds = 300
    """How long the condition must have had that status."""


class TemplateReference(Model, frozen=True, kw_only=True):
    api_version: Name
    kind: Name
    namespace: Annotated[str, Meta(max_length=253)] = ""
    """Leave it out only if the template's kind is cluster-scoped."""
    name: Name

    @property
    def key(self) -> str:
        """The template's `Object.key`."""
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


class RepairStep(Model, frozen=True):
    action: Literal["Reboot", "Template"]
    """`Reboot` goes through the agent. `Template` creates a remediation object."""
    timeout_seconds: PositiveSeconds = 600
    """How long the host has to recover before the next step."""
    template_ref: TemplateReference | None = None
    """A medik8s-style remediation template. Required for `Template`."""


class Health(Model, frozen=True):
    """Repairs of unhealthy nodes."""

    paused: bool = False
    """Starts no repair and no further step."""
    unhealthy_conditions: Annotated[tuple[UnhealthyCondition, ...], Meta(min_length=1, max_length=32)] = (
        UnhealthyCondition("Ready", "False"),
        UnhealthyCondition("Ready", "Unknown"),
    )
    """One match suffices."""
    max_unhealthy: Share = "20%"
    """No repair starts while more of the pool is unhealthy. A percentage is rounded up."""
    repairs: Annotated[tuple[RepairStep, ...], Meta(min_length=1, max_length=limits.REPAIR_STEPS)] = (
        RepairStep("Reboot"),
    )
    """Tried in order."""
    max_repairs_per_day: Annotated[int, Meta(ge=1, le=100)] = 3
    """Per host, in any 24 hours."""
    upgrade_hold_seconds: Seconds = 7200
    """The longest that upgrades hold a repair back, from when the host became unhealthy."""
    settle_seconds: Seconds = 300
    """Quiet time after an upgrade, a mass failure or a loss of the API server."""


class PoolSpec(Model, frozen=True):
    node_selector: Selector
    """The nodes of the pool. Pools must not overlap."""
    bootc: Bootc | None = None
    bottlerocket: Bottlerocket | None = None
    packages: Packages | None = None
    external: External | None = None
    disruption: Disruption = Disruption()
    rollout: Rollout = Rollout()
    crash_tolerance: CrashTolerance = CrashTolerance()
    deletion: DeletionPolicy = DeletionPolicy()
    health: Health | None = None
    """Unset: no repairs."""

    @property
    def driver(self) -> Driver:
        """Raises ValueError if none is set, which the API server does not allow."""
        for name in DRIVERS:
            if getattr(self, name) is not None:
                return name
        raise ValueError(f"a pool must set one of {', '.join(DRIVERS)}")


class PendingChange(Model, frozen=True):
    source: Word
    """`PlatformConfig/NAME`, `Haulout`, `Restore` or `Undo`."""
    summary: Text
    reason: Text = ""


class Pending(Model, frozen=True):
    """A rollout that waits for the owner."""

    revision: Name
    since: datetime
    changes: Annotated[tuple[PendingChange, ...], Meta(max_length=2 * limits.PLATFORM_CONFIGS + 2)] = ()
    caveat: Text = ""
    """Why it cannot or should not be approved now. Empty if nothing speaks against that."""


class Upcoming(Model, frozen=True):
    """The newest release of a followed tag, which becomes the target after its soak in other pools."""

    release: Word
    """Its digest or version."""
    soaked_at: datetime | None = None
    """When that soak ends. Unset until it has begun in each of those pools."""


class Direction(StrEnum):
    ROLL_BACK = "RollBack"
    ROLL_FORWARD = "RollForward"


class DeletionStatus(Model, frozen=True):
    direction: Direction


class RequestKind(StrEnum):
    """A one-off request: the pool's annotation `haulout.dev/KIND: TOKEN[:NODE, :REVISION or :RELEASE]`."""

    RETRY = "retry"
    REBOOT = "reboot"
    UNDO = "undo"
    EXPEDITE = "expedite"
    REPAIR = "repair"
    CANCEL = "cancel"

    @property
    def annotation(self) -> str:
        return f"{names.GROUP}/{self}"


class Request(Model, frozen=True):
    """A request that has been handled."""

    kind: RequestKind
    token: Word
    at: datetime
    subject: Word = ""
    """The revision of an undo or expedite. For other kinds, the node, or empty for all."""
    refusal: Text = ""
    """Why it had no effect."""
    rollback: bool = False
    """For an expedite: the pool was rolling back when it was asked for, so it covers that rollback."""
    serial: Serial | None = None
    """Its place among the pool's requests, targets and outcomes."""
    effect: Text = ""
    """What an expedite lifted, or what a cancel withdrew."""
    requester: Requester = Requester()

    @property
    def order(self) -> int:
        return migrated(self.serial, self.at)


class Requested(Model, frozen=True):
    """Reboots or repairs that someone asked for, and that have not begun."""

    kind: RequestKind
    count: Count
    """How many hosts."""
    nodes: Annotated[tuple[Name, ...], Meta(max_length=20)] = ()
    """The first 20 of them."""


class HostSummary(Model, frozen=True):
    name: Name
    step: Word
    reason: Word = ""
    message: Text = ""


class ShortMessage(Model, frozen=True):
    type: Word
    """The type of a condition."""
    message: Text = ""


class PoolStatus(Model, frozen=True):
    """Only a projection: losing it loses nothing."""

    observed_generation: int = -1
    target_revision: Word = ""
    """The HostRevision that the hosts should run."""
    deployed_revision: Word = ""
    """The last revision that every host ran."""
    target_digest: Word = ""
    deployed_digest: Word = ""
    target_version: Word = ""
    deployed_version: Word = ""
    node_count: Count = 0
    """Members, without skipped nodes."""
    updated_count: Count = 0
    """Hosts that are verified on the target. In a `packages` pool, those that need no reboot."""
    updating_count: Count = 0
    """Hosts that are staging, staged or in a slot."""
    degraded_count: Count = 0
    """Hosts that have failed, are unhealthy, or whose agent reports an error."""
    skipped_count: Count = 0
    """Selected nodes with the label `haulout.dev/skip`."""
    cluster_max_unavailable: Share = 0
    """The controller's `--max-unavailable`, or 0 if that is not set."""
    node_lease_namespace: Word = ""
    """The controller's `--node-lease-namespace`, if that is not the default."""
    hosts: Annotated[tuple[HostSummary, ...], Meta(max_length=20)] = ()
    """The first 20 hosts that are busy or stuck."""
    short_messages: Annotated[tuple[ShortMessage, ...], Meta(max_length=16)] = ()
    """For each condition that repeats what `hosts` says: its message without those parts."""
    reboots_needed: RebootsNeeded | None = None
    pending: Pending | None = None
    upcoming: Upcoming | None = None
    requested: Annotated[tuple[Requested, ...], Meta(max_length=len(RequestKind))] = ()
    """What `haulout cancel` would withdraw."""
    deletion: DeletionStatus | None = None
    requests: Annotated[tuple[Request, ...], Meta(max_length=len(RequestKind))] = ()
    """The latest handled request of each kind."""
    conditions: Annotated[tuple[Condition, ...], Meta(max_length=16)] = ()

    def condition(self, type_: str) -> Condition | None:
        return next((condition for condition in self.conditions if condition.type == type_), None)


class HostPool(Object, frozen=True, kw_only=True):
    """Which nodes, what they run, and how fast they may change."""

    API_VERSION = names.API_VERSION
    KIND = "HostPool"
    PLURAL = "hostpools"

    metadata: ManagedMeta
    spec: PoolSpec
    status: PoolStatus = PoolStatus()
