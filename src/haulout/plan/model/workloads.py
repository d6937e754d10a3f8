"""The workloads whose pods a drain evicts. They must recover before the next host is drained."""

from typing import NamedTuple

from haulout.api.external.workloads import Pod, ReplicaSet, StatefulSet
from haulout.api.host import RECORDED_PODS, Moved, Workload
from haulout.plan.core.reasons import Category, Reason, Why
from haulout.plan.drain import DrainOrder
from haulout.plan.drain.verdicts import Survey
from haulout.plan.model.cluster import Pass
from haulout.plan.model.host import Host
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


def _replicas(run: Pass, workload: Workload) -> _Replicas | None:
    """From the owner's status where Haulout knows its kind, or else from its pods. None while unknown."""
    if kind := _COUNTING_KINDS.get(workload.kind):
        owners = run.snapshot.read(kind)
        if owners.loading:
            return None
        owner = owners.get(workload.key)
        if owners.known and owner and owner.metadata.uid == workload.uid:
            return _Replicas(owner.status.ready_replicas, 0 if owner.deleting else owner.spec.replicas)
    everyone = run.snapshot.read(Pod, workload.namespace)
    owned = (pod for pod in everyone if pod.controller and pod.controller.uid == workload.uid)
    pods = [pod for pod in owned if not (pod.deleting or pod.finished)]
    return _Replicas(sum(pod.ready for pod in pods), len(pods)) if everyone.known else None


def record_workloads(run: Pass, pool: Pool, host: Host) -> bool:
    """Notes how many ready pods each workload on the node has. Returns whether all of that is stored."""
    recorded = {each.uid: each for each in (host.spec.moved or Moved()).workloads}
    complete = True
    for verdict in Survey(run.snapshot, host.member.node, DrainOrder("", run.now), run.now).verdicts:
        pod, owner = verdict.pod, verdict.pod.controller
        if verdict.stays or verdict.completing or not pod.serving or pool.ignores(pod.metadata.labels):
            continue
        if owner and owner.uid not in recorded and len(recorded) < RECORDED_PODS:
            key = f"{pod.metadata.namespace}/{owner.name}"[:320]
            if replicas := _replicas(run, Workload(owner.kind, key, owner.uid, 0)):
                recorded[owner.uid] = Workload(owner.kind, key, owner.uid, replicas.ready)
            else:
                complete = False
    if recorded:
        host.update(moved=Moved(tuple(recorded.values())))
    return complete and host.spec.moved == host.stored.spec.moved


def unrecovered(run: Pass, moved: Moved | None) -> tuple[Workload, ...]:
    """Those with fewer ready pods than before the drain, unless their owner now wants no more."""
    return tuple(
        workload
        for workload in (moved or Moved()).workloads
        if (now := _replicas(run, workload)) is None or now.ready < min(workload.ready, now.wanted)
    )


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
        for pod in run.snapshot.read(Pod, workload.namespace, fields="spec.nodeName=")
        if pod.unschedulable and pod.controller is not None and pod.controller.uid == workload.uid
    ]
