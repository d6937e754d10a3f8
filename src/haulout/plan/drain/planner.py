"""One pass of a drain. It never waits: it says what to send, what holds it and when to look again."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

from haulout.api.external.core import Node
from haulout.api.external.workloads import Pod
from haulout.plan.core.actions import Evict, Patch
from haulout.plan.core.reasons import Reason, Why
from haulout.plan.core.snapshot import Snapshot
from haulout.plan.drain.answers import FORBIDDEN, LEAVING, REJECTED
from haulout.plan.drain.detaching import reattach
from haulout.plan.drain.evictions import Evictor
from haulout.plan.drain.findings import Findings, Rank
from haulout.plan.drain.order import DrainOrder
from haulout.plan.drain.returns import Returns
from haulout.plan.drain.surge import Surges
from haulout.plan.drain.surgeable import MAY_NOT_LIST, REFUSED
from haulout.plan.drain.verdicts import EMPTY_DIR, UNMANAGED, Survey, Verdict
from haulout.plan.drain.volumes import await_volumes

_OVERDUE = timedelta(minutes=1)

NOT_STARTED = Why("DrainNotStarted", "Evictions begin at {until}")
LATER = Why(
    "LeavingLater", "{pods}: The pod leaves after those of a lower order", "Wait until those are gone"
)
HELD_BACK = Why(
    "HeldBack", "{pods}: The pod stays while the drain cannot finish", "It leaves once the obstacle is gone"
)
FINALIZED = Why(
    "PodStuckTerminating",
    "{pods}: The pod is terminating past its grace period, held by finalizer {finalizers}",
    "Check the controller that owns the finalizer",
)
STUCK = Why(
    "PodStuckTerminating", "{pods}: The pod is terminating past its grace period", "Check the node's kubelet"
)
CAME_BACK = Why(
    "PodCameBack",
    "{pods}: The pod came back to the cordoned node after an eviction, and was left there",
    "Remove its toleration or its nodeName",
)


@dataclass(frozen=True)
class Drain:
    evictions: tuple[Evict, ...]
    done: bool
    reasons: tuple[Reason, ...]
    """Why it is not done, the most important first."""
    blocked: bool
    """There is an obstacle, and not just pods on their way out."""
    under_way: bool
    """Some pod is on its way out, or something is still being read."""
    only_waiting: bool
    """Nothing holds it but `WaitCompleted` pods."""
    left: tuple[Reason, ...]
    """Pods that came back and were left."""
    pod_uids: frozenset[str]
    """Every pod seen on the node."""
    wake: datetime | None
    remaining: tuple[str, ...] = ()
    """The keys of the pods that are still to go."""
    patches: tuple[Patch, ...] = ()
    """They detach pods from their ReplicaSets, or give them back."""
    not_surged: tuple[tuple[str, Reason], ...] = ()
    """The keys of the pods that leave now without the surge that would have been better, and why."""
    held: bool = False
    """No pod may be asked to leave, because it is not known which ones must."""


def plan_drain(snapshot: Snapshot, node: Node, order: DrainOrder, now: datetime) -> Drain:
    survey = Survey(snapshot, node, order, now)
    findings = survey.findings
    answers = snapshot.evictions.get(order.id, {})
    returns = Returns(survey.pods, answers.values())

    staying, leaving, left = [], [], []
    for verdict in survey.verdicts:
        pod = verdict.pod
        if verdict.stays:
            staying.append(pod)
        elif not (verdict.wait or pod.deleting or pod.metadata.uid in answers) and returns.leave(pod):
            left.append(pod)
        else:
            leaving.append(verdict)

    evictions: tuple[Evict, ...] = ()
    # A label or a rule may have changed since the pod was detached.
    kept = [*left, *(each.pod for each in survey.verdicts if each.stays or each.wait)]
    patches = [patch for pod in kept if (patch := reattach(pod))]
    not_surged: tuple[tuple[str, Reason], ...] = ()
    only_waiting = False
    if survey.held:
        pass
    elif now < order.started:
        findings.add(Rank.UNDER_WAY, NOT_STARTED(order.started))
        findings.wake_at(order.started)
    elif leaving:
        # Terminating pods count, so that the next order starts only once this one is gone.
        lowest = min(verdict.order for verdict in leaving)
        batch = [verdict for verdict in leaving if verdict.order == lowest]
        due = [verdict for verdict in batch if not note_wait(findings, verdict, now)]
        if order.only is not None:
            for pod in (each.pod for each in due if each.pod.key not in order.only):
                findings.add(Rank.LATER, HELD_BACK(), pod.key)
            due = [each for each in due if each.pod.key in order.only]
        if any(each.surges for each in due):
            surges = Surges(survey)
            due = [each for each in due if surges.may_leave(each)]
            patches += surges.patches
        not_surged = tuple((each.pod.key, each.not_surged) for each in due if each.not_surged)
        evictions = Evictor(survey, returns).evictions([each.pod for each in due])
        # Without a kubelet no pod can report that it has finished, so that wait must count.
        only_waiting = not (findings.blocked or order.unreachable) and all(v.completing for v in batch)
        for verdict in leaving:
            if verdict.order > lowest:
                findings.add(Rank.LATER, LATER(), verdict.pod.key)
    else:
        await_volumes(survey, staying + left)

    return Drain(
        evictions=evictions,
        done=not findings.groups,
        reasons=findings.reasons(),
        blocked=findings.blocked,
        under_way=any(rank is Rank.UNDER_WAY for rank, _ in findings.groups),
        only_waiting=only_waiting,
        left=(CAME_BACK(pods=frozenset(pod.key for pod in left)),) if left else (),
        pod_uids=frozenset(pod.metadata.uid for pod in survey.pods),
        wake=findings.wake,
        remaining=tuple(sorted([*survey.undecided, *(verdict.pod.key for verdict in leaving)])),
        patches=tuple(patches),
        not_surged=not_surged,
        held=survey.held,
    )


def is_held(snapshot: Snapshot, node: Node, order: DrainOrder, now: datetime) -> bool:
    """Whether something other than a read that is under way keeps the drain from asking any pod to leave."""
    return Survey(snapshot, node, order, now).findings.blocked


def hopeless(reasons: Iterable[Reason]) -> bool:
    """Whether a one-off drain should give up: it needs other flags or other rights."""
    final = (UNMANAGED, EMPTY_DIR, FORBIDDEN, REJECTED, REFUSED, MAY_NOT_LIST)
    return any(reason.why in final for reason in reasons)


def note_wait(findings: Findings, verdict: Verdict, now: datetime) -> bool:
    """Whether the pod is to be waited for rather than evicted. If so, records why."""
    pod = verdict.pod
    if pod.metadata.deletion_timestamp is not None:
        overdue_at = pod.metadata.deletion_timestamp + _OVERDUE  # The timestamp includes the grace period.
        if now < overdue_at:
            findings.add(Rank.UNDER_WAY, LEAVING, pod.key)
            findings.wake_at(overdue_at)
        else:
            findings.add(Rank.NEEDS_PERSON, _stuck(pod), pod.key)
    elif verdict.wait is not None:
        findings.add(Rank.AWAITED if verdict.completing else Rank.REFUSED, verdict.wait, pod.key)
        if verdict.wait.until is not None:
            findings.wake_at(verdict.wait.until)
    return pod.deleting or verdict.wait is not None


def _stuck(pod: Pod) -> Reason:
    finalizers = pod.metadata.finalizers
    return FINALIZED(finalizers=", ".join(sorted(finalizers))) if finalizers else STUCK()
