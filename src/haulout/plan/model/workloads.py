"""The workloads whose pods a drain evicts. They must recover before the next host is drained."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from haulout.api.external.workloads import Pod, ReplicaSet, StatefulSet
from haulout.api.meta import WORD_LENGTH
from haulout.api.recorded_pods import RECORDED_PODS, Moved, Workload
from haulout.plan.core.reasons import Category, Reason, Why
from haulout.plan.core.snapshot import Input
from haulout.plan.drain import DrainOrder
from haulout.plan.drain.indexes import once_for_each
from haulout.plan.drain.verdicts import Survey
from haulout.plan.model.cluster import Pass
from haulout.plan.model.host import Host
from haulout.plan.model.node_pods import pods_on
from haulout.plan.model.pool import Pool

_COUNTING_KINDS: dict[str, type[ReplicaSet | StatefulSet]] = {
    kind.KIND: kind for kind in (ReplicaSet, StatefulSet)
}

RECOVERING = Why(
    "WorkloadsRecovering",
    "The drain of {node} moved pods of {workloads}, which are not ready again",
    "The next host waits for them. The pool is Stalled if they are not ready by {until}",
    category=Category.MOVING,
)
NOT_RECOVERED = Why(
    "WorkloadsNotRecovered",
    "The drain of {node} moved pods of {workloads}, which have not become ready again",
    "Fix those workloads, or run `haulout retry {pool}` to go on without them",
    stalls=True,
    category=Category.NODE_DEGRADED,
)


class _Replicas(NamedTuple):
    ready: int
    wanted: int


_by_owner: Callable[[Pass], dict[tuple[str, str], dict[str, list[Pod]]]] = once_for_each(lambda _: {})
_recovered: Callable[[Pass], dict[Workload, bool]] = once_for_each(lambda _: {})


def _pods_of(run: Pass, workload: Workload, fields: str = "") -> list[Pod]:
    """Its pods among those that `fields` selects. A namespace is searched once for all of its workloads."""
    known, key = _by_owner(run), (workload.namespace, fields)
    if key not in known:
        known[key] = _grouped(run.snapshot.read(Pod, workload.namespace, fields=fields))
    return known[key].get(workload.uid, [])


def _grouped(pods: Input[Pod]) -> dict[str, list[Pod]]:
    by_owner = defaultdict(list)
    for pod in pods:
        if owner := pod.controller:
            by_owner[owner.uid].append(pod)
    return by_owner


def _replicas(run: Pass, workload: Workload) -> _Replicas | None:
    """From the owner's status where Haulout knows its kind, or else from its pods. None while unknown."""
    if kind := _COUNTING_KINDS.get(workload.kind):
        owners = run.snapshot.read(kind)
        if owners.loading:
            return None
        owner = owners.get(workload.key)
        if owners.known and owner and owner.metadata.uid == workload.uid:
            return _Replicas(owner.status.ready_replicas, 0 if owner.deleting else owner.spec.replicas)
    if not run.snapshot.read(Pod, workload.namespace).known:
        return None
    pods = [pod for pod in _pods_of(run, workload) if not (pod.deleting or pod.finished)]
    return _Replicas(sum(pod.ready for pod in pods), len(pods))


def record_workloads(run: Pass, pool: Pool, host: Host) -> bool:
    """Notes how many ready pods each workload on the node has. Returns whether all of that is stored."""
    recorded = {each.uid: each for each in (host.spec.moved or Moved()).workloads}
    complete = True
    # Most passes find every owner recorded, and need not judge those pods again.
    new = {pod.key for pod in pods_on(run, host.member) if (by := pod.controller) and by.uid not in recorded}
    for verdict in Survey(run.snapshot, host.member.node, DrainOrder("", run.now), run.now, new).verdicts:
        pod, owner = verdict.pod, verdict.pod.controller
        if verdict.stays or verdict.completing or not pod.serving or pool.ignores(pod.metadata.labels):
            continue
        if owner and owner.uid not in recorded and len(recorded) < RECORDED_PODS:
            key = f"{pod.metadata.namespace}/{owner.name}"[:WORD_LENGTH]
            if replicas := _replicas(run, Workload(owner.kind, key, owner.uid, 0)):
                recorded[owner.uid] = Workload(owner.kind, key, owner.uid, replicas.ready)
            else:
                complete = False
    if recorded:
        host.update(moved=Moved(tuple(recorded.values())))
    return complete and host.spec.moved == host.stored.spec.moved


def unrecovered(run: Pass, moved: Moved | None) -> tuple[Workload, ...]:
    """Those with fewer ready pods than before the drain, unless their owner now wants no more."""
    known, left = _recovered(run), []
    for workload in moved.workloads if moved else ():
        if (recovered := known.get(workload)) is None:
            now = _replicas(run, workload)
            recovered = known[workload] = now is not None and now.ready >= min(workload.ready, now.wanted)
        if not recovered:
            left.append(workload)
    return tuple(left)


def follow_recovery(run: Pass, host: Host) -> None:
    # They are also read during the attempt, which keeps their watches open for its end.
    left = unrecovered(run, host.spec.moved)
    if host.spec.moved and not host.spec.attempt:
        host.update(moved=Moved(left, host.spec.moved.since or run.now) if left else None)


def recovery_reason(run: Pass, pool: Pool, node: str, moved: Moved | None) -> Reason | None:
    if moved is None or not (left := unrecovered(run, moved)):
        return None
    facts = {"node": node, "workloads": frozenset(f"{each.kind} {each.key}" for each in left)}
    until = (moved.since or run.now) + pool.reboot_timeout
    return NOT_RECOVERED(None, pool=pool.name, **facts) if run.reached(until) else RECOVERING(until, **facts)


def unschedulable_replacements(run: Pass, host: Host) -> list[Pod]:
    """The pods that replace evicted ones, and fit on no node."""
    return [
        pod
        for workload in unrecovered(run, host.spec.moved)
        for pod in _pods_of(run, workload, "spec.nodeName=")
        if pod.unschedulable
    ]
