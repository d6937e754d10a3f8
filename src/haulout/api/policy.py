"""The kinds through which admins and platforms speak to every pool."""

from typing import Annotated, Literal

from msgspec import Meta, field

from haulout.api import names
from haulout.api.host import Outcome
from haulout.api.meta import ManagedMeta, Model, Object, PositiveSeconds, Text, Word
from haulout.api.release import Files
from haulout.api.selectors import Selector

EVIDENCE = 20


class DrainBehavior(Model, frozen=True):
    behavior: Literal["Drain", "Surge", "Skip", "WaitCompleted"]
    """`Drain` evicts, `Surge` starts a replacement first, `Skip` leaves the pod, `WaitCompleted` waits."""
    order: Annotated[int, Meta(ge=-(2**31), le=2**31 - 1)] | None = None
    """Only for `Drain` and `Surge`. Lower orders leave first; the default is 0."""
    timeout_seconds: PositiveSeconds | None = None
    """Only for `WaitCompleted`. This long after the drain began, the pod is evicted."""


class NodeTerm(Model, frozen=True):
    selector: Selector = field(default_factory=Selector)


class PodTerm(Model, frozen=True):
    selector: Selector = field(default_factory=Selector)
    namespace_selector: Selector = field(default_factory=Selector)


class DrainRuleSpec(Model, frozen=True):
    drain: DrainBehavior
    nodes: Annotated[tuple[NodeTerm, ...], Meta(min_length=1, max_length=32)] | None = None
    """One match suffices. Every node if omitted."""
    pods: Annotated[tuple[PodTerm, ...], Meta(min_length=1, max_length=32)] | None = None
    """One match suffices. Every pod if omitted."""


class DrainRule(Object, frozen=True, kw_only=True):
    """Which pods leave in which order, stay, or are waited for. The first match by name wins."""

    API_VERSION = names.API_VERSION
    KIND = "DrainRule"
    PLURAL = "drainrules"

    spec: DrainRuleSpec


class PlatformConfigSpec(Model, frozen=True):
    pool_selector: Selector = field(default_factory=Selector)
    """Selects bootc pools by their labels."""
    reason: Text = ""
    """Shown to the owners who are asked to take it."""
    files: Files = ()


class PlatformConfig(Object, frozen=True, kw_only=True):
    """Files that the platform wants on bootc hosts, and why."""

    API_VERSION = names.API_VERSION
    KIND = "PlatformConfig"
    PLURAL = "platformconfigs"

    spec: PlatformConfigSpec


class UpgradeSignalSpec(Model, frozen=True):
    state: Literal["Active", "Inactive", "Unknown"]
    reason: Text = ""
    node_selector: Selector = field(default_factory=Selector)
    heartbeat_lease: Word = ""
    """A Lease in Haulout's namespace. Once it has expired the state counts as `Unknown`."""


class UpgradeSignal(Object, frozen=True, kw_only=True):
    """Says that an upgrade is running, which holds repairs and updates."""

    API_VERSION = names.API_VERSION
    KIND = "UpgradeSignal"
    PLURAL = "upgradesignals"

    spec: UpgradeSignalSpec


class QuarantineSpec(Model, frozen=True):
    digest: Word = ""
    """A bootc image. Exactly one of `digest`, `version` and `revision` is set."""
    version: Word = ""
    """A Bottlerocket version, or a kernel as `uname -r` prints it."""
    revision: Word = ""
    """A HostRevision: its release together with its files."""
    reason: Text = ""
    evidence: Annotated[tuple[Outcome, ...], Meta(max_length=EVIDENCE)] = ()
    """The failures that tripped it. Written by Haulout."""


class QuarantinedRelease(Object, frozen=True, kw_only=True):
    """A release that no pool may start on. Delete it to lift the quarantine."""

    API_VERSION = names.API_VERSION
    KIND = "QuarantinedRelease"
    PLURAL = "quarantinedreleases"

    metadata: ManagedMeta
    spec: QuarantineSpec
