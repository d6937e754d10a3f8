"""Lets each BootcNodePool drive a HostPool of the same name, and writes its status back."""

import re
from collections.abc import Iterator
from datetime import datetime

import msgspec
from msgspec.structs import replace

from haulout.api import names
from haulout.api.external.bootc_operator import (
    ADOPTED_ANNOTATION,
    SECRET_SOURCE_ANNOTATION,
    THRESHOLD_ANNOTATION,
    BootcNodePool,
    BootcNodePoolStatus,
    PoolCondition,
)
from haulout.api.images import parse_image
from haulout.api.meta import LocalReference, ManagedMeta
from haulout.api.patch import merge_patch
from haulout.api.pool import Bootc, DeletionPolicy, HostPool, PoolSpec
from haulout.api.selectors import Selector
from haulout.plan.core.actions import Create, Delete, Event, ObjectKey, Patch, Write
from haulout.plan.core.reasons import Reason, Why
from haulout.plan.core.snapshot import Snapshot
from haulout.plan.status.pull_secret import secret_to_copy

NAME_TAKEN = Why(
    "NameConflict",
    "HostPool {name} was not made from this BootcNodePool, and is left alone",
    f"Delete one of the two, or hand the HostPool over by annotating it {ADOPTED_ANNOTATION}=true",
)
INVALID = Why("InvalidSpec", "{problem}")
BAD_THRESHOLD = Why(
    "InvalidSpec",
    f"The annotation {THRESHOLD_ANNOTATION} is {{value!r}}",
    "Set it to a whole number from 0 to 100",
)

_CONDITIONS = ("UpToDate", "Degraded", "Deleting")


def is_adopted(pool: HostPool) -> bool:
    """Whether the BootcNodePool of its name, while there is one, overwrites the fields that it has."""
    return pool.metadata.annotations.get(ADOPTED_ANNOTATION) == "true" and pool.spec.bootc is not None


def host_pool_for(source: BootcNodePool, namespace: str, pool: HostPool | None = None) -> HostPool:
    """`pool`, or a new one, with every field that `source` has. Raises ValueError for an invalid one."""
    theirs = source.spec
    if len(source.name) > 63:
        raise ValueError("a HostPool's name has at most 63 characters")
    parse_image(theirs.image.ref)
    pool = pool or HostPool(metadata=ManagedMeta(source.name), spec=PoolSpec(Selector()))
    ours, secret = pool.spec, theirs.pull_secret_ref
    spec = replace(
        ours,
        node_selector=_selector(source),
        bootc=replace(
            ours.bootc or Bootc(theirs.image.ref),
            image=theirs.image.ref,
            pull_secret_ref=LocalReference(secret.name) if secret else None,
        ),
        disruption=replace(
            ours.disruption,
            max_unavailable=ours.disruption.max_unavailable
            if theirs.rollout.allows_no_slot
            else _budget(theirs.rollout.max_unavailable),
            reboot_policy=theirs.disruption.reboot_policy,
            drain=replace(ours.disruption.drain, timeout_seconds=theirs.rollout.drain_timeout_seconds),
        ),
        rollout=replace(ours.rollout, paused=theirs.rollout.stopped),
    )
    elsewhere = secret.namespace if secret and secret.namespace != namespace else None
    return _with_threshold(source, _annotated(replace(pool, spec=spec), SECRET_SOURCE_ANNOTATION, elsewhere))


def threshold_problem(source: BootcNodePool) -> Reason | None:
    value = source.metadata.annotations.get(THRESHOLD_ANNOTATION, "0")
    return None if re.fullmatch("(100|[0-9]{1,2})%?", value) else BAD_THRESHOLD(value=value[:20])


def adopt_bootc_pools(snapshot: Snapshot, now: datetime) -> list[Write]:
    """A HostPool whose BootcNodePool has vanished stays, since deleting it could roll its hosts back."""
    sources, pools = snapshot.read(BootcNodePool), snapshot.read(HostPool)
    if not (sources.known and pools.known):
        return []
    return [
        write
        for source in sources
        if source.name not in pools.malformed
        for write in _adopt(source, pools.get(source.name), snapshot, now)
    ]


def _adopt(
    source: BootcNodePool, pool: HostPool | None, snapshot: Snapshot, now: datetime
) -> Iterator[Write]:
    held = names.FINALIZER in source.metadata.finalizers
    if source.deleting and not held:
        return
    if source.deleting and not (pool and is_adopted(pool)):
        yield _set_finalizer(source, False)
    elif pool and not is_adopted(pool):
        yield from _report(source, None, NAME_TAKEN(name=pool.name), None, now)
    elif not held:
        yield _set_finalizer(source, True)
    else:
        yield from _drive(source, pool, snapshot, now)


def _drive(
    source: BootcNodePool, pool: HostPool | None, snapshot: Snapshot, now: datetime
) -> Iterator[Write]:
    namespace = snapshot.settings.namespace
    problem = threshold_problem(source)
    try:
        wanted: HostPool | None = host_pool_for(source, namespace, pool)
    except ValueError as error:
        problem = INVALID(problem=str(error))
        wanted = pool and _despite_problem(source, pool)
    advice = secret_to_copy(wanted, namespace) if wanted else None

    write: Write | None = None
    if wanted and wanted != pool:
        is_news = advice and not (pool and secret_to_copy(pool, namespace) == advice)
        events = tuple(
            Event(o, advice.code, str(advice), True) for o in (source, wanted) if advice and is_news
        )
        write = (
            Patch(pool, merge_patch(pool, wanted), events=events) if pool else _create(source, wanted, events)
        )
    # The direction is decided once, so the threshold has to be right before the deletion.
    elif pool and source.deleting and not pool.deleting and not threshold_problem(source):
        write = Delete(pool)
    if write:
        yield write
        if refused := snapshot.refused.get(ObjectKey(HostPool.KIND, source.name)):
            problem = INVALID(problem=f"HostPool {source.name} cannot be written: {refused.message}")

    if pool and ADOPTED_ANNOTATION not in source.metadata.annotations:
        yield Patch(source, {"metadata": {"annotations": {ADOPTED_ANNOTATION: "true"}}})
    # Otherwise the status would pass for that of a generation which the controller has not acted on.
    elif problem or (pool and not write and pool.status.observed_generation == pool.metadata.generation):
        yield from _report(source, pool, problem, advice, now)


def _create(source: BootcNodePool, pool: HostPool, events: tuple[Event, ...]) -> Create:
    pool = _annotated(pool, ADOPTED_ANNOTATION, "true")
    if ADOPTED_ANNOTATION not in source.metadata.annotations:
        return Create(pool, (Event(source, "Adopted", f"Haulout created HostPool {pool.name}"), *events))
    # Its HostPool was deleted or not restored, and with it such fields as its windows. A pool that is
    # born with the finalizer counts as restored, and reboots nothing until its owner says so.
    pool = replace(pool, metadata=replace(pool.metadata, finalizers=(names.FINALIZER,)))
    message = f"HostPool {pool.name} was missing, and has been created again; any rollout waits for approval"
    return Create(pool, (Event(source, "Recreated", message, True), *events))


def _despite_problem(source: BootcNodePool, pool: HostPool) -> HostPool:
    """A mistake in another field must not keep a pause or a deletion from working."""
    rollout = replace(pool.spec.rollout, paused=pool.spec.rollout.paused or source.spec.rollout.stopped)
    return _with_threshold(source, replace(pool, spec=replace(pool.spec, rollout=rollout)))


def _with_threshold(source: BootcNodePool, pool: HostPool) -> HostPool:
    """The field is the adapter's only while the annotation is there. Its copy on the pool remembers that."""
    value = source.metadata.annotations.get(THRESHOLD_ANNOTATION)
    if threshold_problem(source) or not (value or THRESHOLD_ANNOTATION in pool.metadata.annotations):
        return pool
    percent = int(value.removesuffix("%")) if value else DeletionPolicy().threshold_percent
    spec = replace(pool.spec, deletion=replace(pool.spec.deletion, threshold_percent=percent))
    return _annotated(replace(pool, spec=spec), THRESHOLD_ANNOTATION, value)


def _selector(source: BootcNodePool) -> Selector:
    try:
        selector = msgspec.convert(source.spec.node_selector, Selector)
    except msgspec.ValidationError as error:
        raise ValueError(f"nodeSelector: {error}") from None
    if problem := selector.problem():
        raise ValueError(f"nodeSelector: {problem}")
    return selector


def _budget(share: int | str) -> int | str:
    if share >= 1 if isinstance(share, int) else re.fullmatch("(100|[1-9][0-9]?)%", share):
        return share
    raise ValueError(f"maxUnavailable is {share!r}, not a number of nodes or a percentage from 0% to 100%")


def _annotated(pool: HostPool, key: str, value: str | None) -> HostPool:
    annotations = {name: text for name, text in pool.metadata.annotations.items() if name != key}
    annotations.update({key: value} if value else {})
    return replace(pool, metadata=replace(pool.metadata, annotations=annotations))


def _set_finalizer(source: BootcNodePool, present: bool) -> Patch:
    others = [name for name in source.metadata.finalizers if name != names.FINALIZER]
    return Patch(source, {"metadata": {"finalizers": [*others, names.FINALIZER] if present else others}})


def _report(
    source: BootcNodePool, pool: HostPool | None, problem: Reason | None, advice: Reason | None, now: datetime
) -> Iterator[Patch]:
    status = BootcNodePoolStatus(observed_generation=source.metadata.generation)
    if pool:
        ours = pool.status
        status = replace(
            status,
            target_digest=ours.target_digest,
            deployed_digest=ours.deployed_digest,
            update_available=ours.target_digest != ours.deployed_digest,
            node_count=ours.node_count,
            updated_count=ours.updated_count,
            updating_count=ours.updating_count,
            degraded_count=ours.degraded_count,
        )
    others = [condition for condition in source.status.conditions if condition.type not in _CONDITIONS]
    status = replace(status, conditions=(*_conditions(source, pool, problem, advice, now), *others))
    if status != source.status:
        # Lazy, so that a bootc-operator that is still running and this do not overwrite each other flat out.
        yield Patch(source, {"status": merge_patch(source.status, status)}, "status", lazy=True)


def _conditions(
    source: BootcNodePool, pool: HostPool | None, problem: Reason | None, advice: Reason | None, now: datetime
) -> Iterator[PoolCondition]:
    said = {c.type: (c.status, c.reason, c.message) for c in (pool.status.conditions if pool else ())}
    if problem:
        said["UpToDate"] = ("False", "Waiting", str(problem))
        said["Degraded"] = ("True", problem.code, str(problem))
        if source.deleting and not (pool and pool.deleting):
            said["Deleting"] = ("True", "Blocked", str(problem))
    before = {(c.type, c.status): c.last_transition_time for c in source.status.conditions}
    for type_ in filter(said.__contains__, _CONDITIONS):
        truth, reason, message = said[type_]
        if advice and type_ == "Degraded" and str(advice) not in message:
            message = f"{message}; {advice}".removeprefix("; ")
        since = before.get((type_, truth), now.replace(microsecond=0))
        yield PoolCondition(type_, truth, reason, message, since, source.metadata.generation)
