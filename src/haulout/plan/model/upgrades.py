"""The upgrades that others are running, from every signal that Haulout knows."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from haulout.api import names
from haulout.api.external.core import Lease, Node
from haulout.api.external.openshift import ClusterVersion, MachineConfigPool
from haulout.api.policy import UpgradeSignal
from haulout.api.selectors import Selector
from haulout.api.text import is_name
from haulout.plan.core.reasons import bounded
from haulout.plan.core.snapshot import Input, Snapshot

_DETAIL_LENGTH = 300
_CURRENT, _DESIRED, _STATE, _DESIRED_DRAIN, _APPLIED_DRAIN = (
    names.MACHINE_CONFIG_PREFIX + key
    for key in ("currentConfig", "desiredConfig", "state", "desiredDrain", "lastAppliedDrain")
)


@dataclass(frozen=True)
class Upgrade:
    source: str
    """`KIND/NAME`, or the kind alone when it cannot be read."""
    unknown: bool = False
    """It may or may not be running, which holds just the same."""
    detail: str = ""
    selector: Selector = field(default_factory=Selector)
    node: str = ""
    """Set when it covers only this node."""
    stage: str = ""
    """It changes when the upgrade moves on, unlike `detail`, which may change at any time."""

    def covers(self, node: Node) -> bool:
        return node.name == self.node if self.node else self.selector.matches(node.metadata.labels)


@dataclass(frozen=True)
class Upgrades:
    active: tuple[Upgrade, ...] = ()
    """Sorted by source, and without those that only a Node's own annotations show."""
    loading: bool = False
    """A first answer is outstanding, so `active` may be incomplete."""
    wake: datetime | None = None
    """When a heartbeat expires."""


def read_upgrades(snapshot: Snapshot, now: datetime) -> Upgrades:
    signals = snapshot.read(UpgradeSignal)
    versions = snapshot.read(ClusterVersion)
    config_pools = snapshot.read(MachineConfigPool)
    heartbeats = {
        name: _heartbeat(snapshot, name, now) for name in {s.spec.heartbeat_lease for s in signals} if name
    }
    found = [
        *_unreadable(UpgradeSignal.KIND, signals),
        *_unreadable(ClusterVersion.KIND, versions),
        *_unreadable(MachineConfigPool.KIND, config_pools),
        *(
            _signalled(signal, heartbeats.get(signal.spec.heartbeat_lease, _Heartbeat()))
            for signal in signals
        ),
        *map(_cluster_upgrade, versions),
        *map(_config_pool_upgrade, config_pools),
    ]
    return Upgrades(
        active=tuple(sorted(filter(None, found), key=lambda upgrade: upgrade.source)),
        loading=any(beat.loading for beat in heartbeats.values())
        or (signals.loading or versions.loading or config_pools.loading),
        wake=min((beat.expires for beat in heartbeats.values() if beat.expires), default=None),
    )


def machine_config_upgrade(node: Node) -> Upgrade | None:
    """These annotations carry no time, and a node that dies in mid-update keeps them."""
    annotations = node.metadata.annotations
    if not annotations:
        return None
    desired = annotations.get(_DESIRED)
    if (
        (desired and desired != annotations.get(_CURRENT))
        or annotations.get(_STATE) == "Working"
        or annotations.get(_DESIRED_DRAIN, "") != annotations.get(_APPLIED_DRAIN, "")
    ):
        detail = "the machine-config daemon is updating the node"
        return Upgrade(f"MachineConfig/{node.name}", detail=detail, node=node.name)
    return None


@dataclass(frozen=True)
class _Heartbeat:
    problem: str = ""
    expires: datetime | None = None
    loading: bool = False


def _heartbeat(snapshot: Snapshot, name: str, now: datetime) -> _Heartbeat:
    namespace = snapshot.settings.namespace
    key = f"{namespace}/{name}"
    if not is_name(name):
        return _Heartbeat(f"its heartbeatLease {name!r} is not a name")
    # By name, so that the leader's own renewals wake nothing.
    leases = snapshot.read(Lease, namespace, fields=f"metadata.name={name}")
    if leases.loading:
        return _Heartbeat(loading=True)
    lease = leases.get(key)
    if leases.error or leases.malformed:
        return _Heartbeat(f"its heartbeat Lease {key} cannot be read")
    if lease is None:
        return _Heartbeat(f"its heartbeat Lease {key} does not exist")
    expires = lease.spec.expires_at and lease.spec.expires_at - snapshot.clock_lag
    if expires is None or expires <= now:
        return _Heartbeat(f"its heartbeat Lease {key} has expired")
    return _Heartbeat(expires=expires)


def _unknown(source: str, detail: str, selector: Selector | None = None) -> Upgrade:
    return Upgrade(source, True, bounded(detail, _DETAIL_LENGTH), selector or Selector())


def _unreadable(kind: str, objects: Input[Any]) -> Iterator[Upgrade]:
    if objects.error:
        yield _unknown(kind, f"cannot be read: {objects.error}")
    for key, problem in objects.malformed.items():
        yield _unknown(f"{kind}/{key}", f"cannot be read: {problem}")


def _signalled(signal: UpgradeSignal, heartbeat: _Heartbeat) -> Upgrade | None:
    spec, source = signal.spec, f"{signal.KIND}/{signal.name}"
    if spec.state == "Inactive" and not heartbeat.problem:
        return None
    if problem := spec.node_selector.problem():
        return _unknown(source, f"its nodeSelector is invalid, so it covers every node: {problem}")
    if heartbeat.problem or spec.state == "Unknown":
        return _unknown(source, heartbeat.problem or spec.reason, spec.node_selector)
    stage = signal.metadata.annotations.get(names.STAGE_ANNOTATION, "")
    return Upgrade(source, False, bounded(spec.reason, _DETAIL_LENGTH), spec.node_selector, stage=stage)


def _cluster_upgrade(version: ClusterVersion) -> Upgrade | None:
    """By the history, since `Progressing` is also True during the install and after a change of settings."""
    source, status = f"{version.KIND}/{version.name}", version.status
    if target := status.upgrading_to:
        return Upgrade(source, detail=bounded(f"upgrading to {target}", _DETAIL_LENGTH), stage=str(target))
    # A request is not an upgrade, but a status from before the request cannot say whether one has begun.
    request = version.spec.desired_update
    stale = 0 < status.observed_generation < version.metadata.generation
    if request and stale and str(request) not in (status.desired.version, status.desired.image):
        return _unknown(source, f"its status is older than the request for {request}")
    return None


def _config_pool_upgrade(pool: MachineConfigPool) -> Upgrade | None:
    spec, status = pool.spec, pool.status
    changing = spec.configuration != status.configuration and not spec.paused
    # `Updating` alone is also True for a dead or cordoned node, which would then excuse itself.
    catching_up = status.updated_machine_count < status.machine_count and status.has("Updating")
    if spec.node_selector is None or not (changing or catching_up):
        return None
    detail = f"rolling out {spec.configuration.name}"
    return Upgrade(
        f"{pool.KIND}/{pool.name}", detail=detail, selector=spec.node_selector, stage=spec.configuration.name
    )
