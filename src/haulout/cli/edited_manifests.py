"""The manifests of `haulout plan -f`, as the objects that applying them would leave."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import msgspec
from msgspec.structs import replace

from haulout.api.external.bootc_operator import BootcNodePool
from haulout.api.gate import GateStatus, HealthGate
from haulout.api.meta import Model, ObjectMeta
from haulout.api.patch import merge_patch
from haulout.api.policy import DrainRule, PlatformConfig
from haulout.api.pool import DRIVERS, HostPool, hosts_in
from haulout.cli.connect import Failure
from haulout.cli.directories import manifest_files
from haulout.cli.output import fail, warn
from haulout.compat.manifests import Manifest, ManifestError, read_manifests
from haulout.integrations.bootc_operator import host_pool_for, is_adopted
from haulout.kube.client import MERGE_PATCH, Client
from haulout.kube.interface import ApiError

Editable = HostPool | PlatformConfig | DrainRule | HealthGate | BootcNodePool
_KINDS = (HostPool, PlatformConfig, DrainRule, HealthGate, BootcNodePool)
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


class Edit(NamedTuple):
    manifest: Manifest
    object: Editable


class _Applied(Model, frozen=True):
    metadata: ObjectMeta


def read_edits(paths: Iterable[Path], *, recursive: bool = False) -> list[Edit]:
    """Ends the command at the first mistake."""
    edits: dict[tuple[str, str], Edit] = {}
    try:
        for path in paths:
            manifests = read_manifests(manifest_files(path, recursive=recursive))
            if not (found := [edit for manifest in manifests if (edit := _edit(manifest))]):
                kinds = ", ".join(kind.KIND for kind in _KINDS[:-1])
                fail(f"{path}: there is no {kinds} or {_KINDS[-1].KIND} in it")
            for edit in found:
                key = edit.object.KIND, edit.object.name
                if (earlier := edits.get(key)) and earlier.object != edit.object:
                    later, first = edit.manifest, earlier.manifest
                    warn(f"{later.where}: this {later} replaces the one at {first.where}")
                edits[key] = edit
    except ManifestError as error:
        fail(str(error))
    return list(edits.values())


def _edit(manifest: Manifest) -> Edit | None:
    for kind in _KINDS:
        # A slip in the kind's spelling or group must not pass for an edit that reboots nothing.
        if manifest.kind.lower() == kind.KIND.lower():
            obj: Editable = manifest.convert(kind)  # type: ignore[assignment]
            if isinstance(obj, HostPool):
                _check(manifest, obj)
            return Edit(manifest, obj)
    if not manifest.kind:
        raise manifest.error("kind is missing")
    warn(f"{manifest.where}: {manifest} is not part of this plan")
    return None


def _check(manifest: Manifest, pool: HostPool) -> None:
    """What the planner relies on the API server for, since the user may not be allowed a dry run."""
    spec = pool.spec
    if sum(getattr(spec, name) is not None for name in DRIVERS) != 1:
        raise manifest.error(f"set exactly one of {', '.join(DRIVERS[:-1])} and {DRIVERS[-1]}", "spec")
    shares = {
        "spec.disruption.maxUnavailable": spec.disruption.max_unavailable,
        "spec.rollout.maxStaging": spec.rollout.max_staging,
        "spec.health.maxUnhealthy": spec.health.max_unhealthy if spec.health else 0,
    }
    for path, share in shares.items():
        try:
            hosts_in(share, 1)
        except ValueError:
            raise manifest.error(f'{path} must be a number, or a percentage such as "25%"', path) from None


async def as_applied(api: Client, edit: Edit, namespace: str) -> Editable:
    """The file's spec takes the place of the live one. The API server checks it by a dry run."""
    wanted = edit.object
    live = await api.get(type(wanted), wanted.name)
    await _dry_run(api, edit, live)
    if isinstance(wanted, BootcNodePool):
        pool = await api.get(HostPool, wanted.name)
        try:
            if pool and not is_adopted(pool):
                raise ValueError(f"HostPool {pool.name} was not made from it, and would be left alone")
            return host_pool_for(wanted, namespace, pool)
        except ValueError as error:
            raise Failure(str(edit.manifest.error(str(error)))) from None
    if isinstance(live, HostPool) and isinstance(wanted, HostPool):
        if is_adopted(live):
            warn(f"the BootcNodePool {live.name} overwrites the fields that it has")
        if live.spec.rollout.paused and not wanted.spec.rollout.paused:
            warn(f"{live.name} is paused now; this plan supposes that the edit resumes it")
    if isinstance(wanted, HealthGate):
        # Only the controller checks a gate, so a result is known only for the spec that it has seen.
        status = live.status if isinstance(live, HealthGate) and live.spec == wanted.spec else GateStatus()
        wanted = replace(wanted, status=status)
    return replace(wanted, metadata=_metadata(wanted.metadata, live.metadata if live else None))


def _metadata(wanted: ObjectMeta, live: ObjectMeta | None) -> ObjectMeta:
    """As after `kubectl apply`, which removes only the labels that an earlier apply set."""
    if live is None:
        return ObjectMeta(
            wanted.name, labels=wanted.labels, annotations=wanted.annotations, finalizers=wanted.finalizers
        )
    labels = dict(live.labels)
    with suppress(msgspec.DecodeError):
        for key in msgspec.json.decode(
            live.annotations.get(_LAST_APPLIED, ""), type=_Applied
        ).metadata.labels:
            labels.pop(key, None)
    return replace(live, labels=labels | wanted.labels, annotations=live.annotations | wanted.annotations)


async def _dry_run(api: Client, edit: Edit, live: Editable | None) -> None:
    wanted = edit.object
    metadata = {"name": wanted.name, "labels": wanted.metadata.labels}
    path = f"/apis/{wanted.API_VERSION}/{wanted.PLURAL}"
    try:
        if live:
            patch = {"metadata": metadata, "spec": merge_patch(live.spec, wanted.spec)}
            path = f"{path}/{quote(live.name)}"
            await api.request("PATCH", path, patch, params={"dryRun": "All"}, content_type=MERGE_PATCH)
        else:
            body = {
                "apiVersion": wanted.API_VERSION,
                "kind": wanted.KIND,
                "metadata": metadata,
                "spec": wanted.spec,
            }
            await api.create_manifest(body, dry_run=True)
    except ApiError as error:
        if error.code in (400, 413, 422):
            raise Failure(str(edit.manifest.error(error.message))) from None
        if error.code != 403:
            raise
        warn(f"the API server has not checked {edit.manifest}: {error}")
