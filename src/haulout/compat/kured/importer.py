"""Finds kured among the manifests, and makes each installation's objects."""

from haulout.api import limits
from haulout.api.patch import Json
from haulout.api.pool import HostPool
from haulout.compat.imported import Imported, free_name
from haulout.compat.kured.alerts import alert_gate
from haulout.compat.kured.chart import read_values
from haulout.compat.kured.daemon_set import read_daemon_set
from haulout.compat.kured.drains import disruption, drain_rules
from haulout.compat.kured.installation import Installation
from haulout.compat.kured.lock import pause_if_locked
from haulout.compat.kured.nodes import node_selector
from haulout.compat.kured.notifications import notification_secret
from haulout.compat.kured.sentinel import packages
from haulout.compat.kured.settings import Settings
from haulout.compat.kured.window import windows
from haulout.compat.manifests import Manifest


def import_kured(
    daemon_sets: list[Manifest],
    values: list[Manifest],
    manifests: list[Manifest],
    pools: list[Imported],
    namespace: str,
) -> list[Imported]:
    """Adds its pools to `pools`, and returns the objects that go with them."""
    if daemon_sets and values:
        raise values[0].error(f"kured's DaemonSet is at {daemon_sets[0].where}; import only that")
    if excess := daemon_sets[limits.POOLS :]:
        raise excess[0].error(f"too many of this kind: a cluster has at most {limits.POOLS} HostPools")
    config_maps = [manifest for manifest in manifests if manifest.kind == "ConfigMap"]
    everyone = [read_daemon_set(manifest, config_maps) for manifest in _distinct(daemon_sets)]
    if values:
        everyone.append(read_values(values, config_maps))

    alone, others = len(pools) + len(everyone) == 1, []
    for kured in everyone:
        pool = Imported(HostPool, free_name(kured.name, {each.name for each in pools}), None, kured.sources)
        if not alone:
            kured.warnings.append(
                "pools must not overlap, and each has a budget of its own. Make sure that no other pool "
                "selects these nodes"
            )
        others += _fill(pool, kured, everyone, namespace)
        pools.append(pool)
    return others


def _distinct(daemon_sets: list[Manifest]) -> list[Manifest]:
    seen: dict[tuple[str, str], Manifest] = {}
    for manifest in daemon_sets:
        first = seen.setdefault((manifest.namespace, manifest.name), manifest)
        # Not only the spec, because the lock is in the metadata.
        if first.body != manifest.body:
            raise manifest.error(f"it is also at {first.where}, in another form; import only the cluster's")
    return list(seen.values())


def _fill(
    pool: Imported, kured: Installation, everyone: list[Installation], namespace: str
) -> list[Imported]:
    settings = Settings(kured)
    pause_if_locked(kured, settings, everyone)
    nodes = node_selector(kured)
    spec: Json = {
        "nodeSelector": nodes,
        "packages": packages(kured, settings),
        "disruption": disruption(kured, settings),
    }
    rollout: Json = {"windows": found} if (found := windows(kured, settings)) else {}
    others = [
        *drain_rules(kured, settings, pool.name, nodes),
        *alert_gate(kured, settings, pool, namespace),
        *notification_secret(kured, settings, pool.name, namespace),
    ]
    if kured.pauses:
        rollout["paused"] = True
    pool.spec = spec | ({"rollout": rollout} if rollout else {})
    pool.warnings = [
        f"the pool is paused until you resume it: {why}" for why in kured.pauses
    ] + kured.warnings
    return others
