"""Whether a HyperShift control plane or NodePool is being upgraded, as the management cluster shows it."""

import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from haulout.api.external.openshift import (
    HYPERSHIFT,
    NODE_POOL_LABEL,
    Conditions,
    HostedCluster,
    HostedControlPlane,
    MachineDeployment,
    MachineSet,
    NodePool,
    ReleaseImage,
    Versions,
)
from haulout.api.meta import Object

_TAGGED_VERSION = re.compile(r":v?(\d+\.\d+\.\d+[^:/@]*?)(-(x86_64|aarch64|ppc64le|s390x|multi))?$")
_TARGET_CONFIG = f"{HYPERSHIFT}/nodePoolTargetConfigVersion"
_CURRENT_CONFIG = f"{HYPERSHIFT}/nodePoolCurrentConfigVersion"


class _Stage(NamedTuple):
    rank: int
    """Later stages of an upgrade have higher ranks."""
    text: str


def control_plane_stages(
    cluster: HostedCluster, planes: Iterable[HostedControlPlane], now: datetime
) -> list[str]:
    """The stages that are under way, the furthest last.

    The HostedControlPlane shows each a little before the HostedCluster. A request that HyperShift will not
    act on yet is not an upgrade.
    """
    target = cluster.spec.control_plane_release or cluster.spec.release
    status, paused = cluster.status, _is_paused(cluster, now)
    blocked = paused or status.condition("Progressing").reason == "Blocked"
    stages = set(
        _stages("" if blocked else target.image, status.version, status.control_plane_version, status)
    )
    for plane in planes:
        image = "" if paused else plane.spec.control_plane_release_image or plane.spec.release_image
        stages.update(
            _stages(image, plane.status.version_status, plane.status.control_plane_version, plane.status)
        )
    return [stage.text for stage in sorted(stages)]


def _stages(
    target: str, operator: Versions, management: Versions, conditions: Conditions
) -> Iterator[_Stage]:
    installed = any(update.state == "Completed" for update in operator.history or ())
    requested = _differs(target, operator.desired)
    # `Progressing` only breaks ties: it turns False early in an upgrade, and is True during the install.
    if requested or (requested is None and installed and conditions.has("Progressing")):
        yield _Stage(1, f"release {target} is requested")
    history = management.history or ()
    if history and history[0].state == "Partial" and (installed or len(history) > 1):
        yield _Stage(2, f"the control plane is moving to {history[0]}")
    if update := operator.upgrading_to:
        yield _Stage(3, f"the cluster is upgrading to {update}")


def _differs(image: str, release: ReleaseImage) -> bool | None:
    """None when the names cannot tell: a tag and its digest differ as text for good, and a tag may move."""
    if not image or not release.image:
        return False
    digests = [reference.partition("@")[2] for reference in (image, release.image)]
    if all(digests):
        return digests[0] != digests[1]
    # Without the registry, which a mirror changes.
    if not any(digests) and image.rpartition("/")[2] != release.image.rpartition("/")[2]:
        return True
    tagged = _TAGGED_VERSION.search(image)
    return tagged[1] != release.version if tagged and release.version and digests[1] else None


def node_pool_stages(
    pool: NodePool, deployments: Iterable[MachineDeployment], sets: Iterable[MachineSet], now: datetime
) -> list[str]:
    if not pool.status.version:
        return []  # Everything says "updating" while a pool is first created.
    stages = []
    waiting = _is_paused(pool, now)
    for type_, what in (("UpdatingVersion", "version"), ("UpdatingConfig", "configuration")):
        condition = pool.status.condition(type_)
        if condition.reason == "InplaceUpgradeFailed":
            stages.append("its in-place upgrade is degraded and unfinished")
        elif condition.status == "True" and not waiting:
            stages.append(f"its {what} is changing")
    if pool.status.has("UpdatingPlatformMachineTemplate"):
        stages.append("its machine template is changing")
    # A change of proxy, image or TLS settings rolls the nodes while all three conditions are False.
    if any(_belongs(deployment, pool) and _outdated(deployment) for deployment in deployments):
        stages.append("its machines are being replaced")
    if any(_belongs(machines, pool) and _updating_in_place(machines) for machines in sets):
        stages.append("its machines are being updated in place")
    return list(dict.fromkeys(stages))


def _is_paused(obj: HostedCluster | NodePool, now: datetime) -> bool:
    return (until := paused_until(obj)) is not None and now < until


def paused_until(obj: HostedCluster | NodePool) -> datetime | None:
    if obj.spec.paused_until.lower() == "true":
        return datetime.max.replace(tzinfo=UTC)
    try:
        until = datetime.fromisoformat(obj.spec.paused_until)
    except ValueError:
        return None
    return until if until.tzinfo else None


def _belongs(machines: Object, pool: NodePool) -> bool:
    return machines.name == pool.name or machines.metadata.annotations.get(NODE_POOL_LABEL) == pool.key


def _outdated(deployment: MachineDeployment) -> bool:
    status = deployment.status
    # Where there is this condition it is the better guide: the count lags for a moment at each scale-up.
    if status.condition("RollingOut").status in ("True", "False"):
        return status.has("RollingOut")
    current = status.updated_replicas if status.up_to_date_replicas is None else status.up_to_date_replicas
    return current < status.replicas


def _updating_in_place(machines: MachineSet) -> bool:
    annotations = machines.metadata.annotations
    return _TARGET_CONFIG in annotations and annotations[_TARGET_CONFIG] != annotations.get(_CURRENT_CONFIG)
