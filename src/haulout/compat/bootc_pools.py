"""A BootcNodePool as a HostPool, by the same mapping that adoption uses."""

import msgspec

from haulout.api.external.bootc_operator import THRESHOLD_ANNOTATION, BootcNodePool, BootcNodePoolSpec
from haulout.api.patch import Json
from haulout.api.pool import HostPool
from haulout.api.selectors import Selector
from haulout.compat.imported import Imported, read_source
from haulout.compat.manifests import Manifest
from haulout.integrations.bootc_operator import host_pool_for, threshold_problem
from haulout.plan.status.pull_secret import secret_to_copy


class _CheckedSpec(BootcNodePoolSpec, frozen=True):
    """No server has seen a file, and a misspelt selector would select every node."""

    node_selector: Selector  # type: ignore[assignment]


class _CheckedPool(BootcNodePool, frozen=True, kw_only=True):
    spec: _CheckedSpec


def import_bootc_pool(manifest: Manifest, namespace: str) -> Imported:
    source, warnings = read_source(manifest, _CheckedPool)
    if problem := threshold_problem(source):
        raise manifest.error(str(problem), "metadata.annotations")
    try:
        pool = host_pool_for(source, namespace)
    except ValueError as error:
        raise manifest.error(str(error), "spec") from None
    if advice := secret_to_copy(pool, namespace):
        warnings.append(str(advice))
    if source.spec.rollout.allows_no_slot:
        warnings.append(
            "maxUnavailable is 0, so the pool is paused. Once resumed, it takes one node at a time"
        )
    ours = pool.spec
    spec: Json = {
        "nodeSelector": msgspec.to_builtins(ours.node_selector),
        "bootc": msgspec.to_builtins(ours.bootc),
        "disruption": {
            "maxUnavailable": ours.disruption.max_unavailable,
            "rebootPolicy": ours.disruption.reboot_policy,
            "drain": {"timeoutSeconds": ours.disruption.drain.timeout_seconds},
        },
    }
    if ours.rollout.paused:
        spec["rollout"] = {"paused": True}
    if THRESHOLD_ANNOTATION in source.metadata.annotations:
        spec["deletion"] = {"thresholdPercent": ours.deletion.threshold_percent}
    return Imported(HostPool, pool.name, spec, [manifest], warnings)
