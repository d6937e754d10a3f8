"""Starts replacements before evictions: which pods to detach now, and which of the detached may go."""

from collections import Counter
from typing import NamedTuple

from haulout.api.detachment import Detachment
from haulout.api.external.workloads import Deployment, Pod, ReplicaSet
from haulout.api.meta import OwnerReference
from haulout.plan.core.actions import Patch, key_of
from haulout.plan.core.reasons import Reason, Why
from haulout.plan.drain.budgets import allows_surge, diagnose, read_budgets
from haulout.plan.drain.detaching import detach
from haulout.plan.drain.findings import Rank, quoted
from haulout.plan.drain.surgeable import owner_in, read_for_surge
from haulout.plan.drain.verdicts import Survey, Verdict

_RECORDED_UNREADY = 100

AWAITING = Why(
    "AwaitingReplacement",
    "{pods}: The pod keeps running until its replacement is available",
    "If this lasts, check the Deployment's newest pod",
)
UNSCHEDULABLE = Why(
    "ReplacementsUnschedulable",
    "{pods}: The pod keeps running, because its replacement {replacement} cannot be scheduled",
    "Make room on another node. `kubectl describe pod` shows the scheduler's reason",
)
NOT_CREATED = Why(
    "ReplacementNotCreated",
    '{pods}: The pod keeps running, because its replacement cannot be created: "{words}"',
    "Raise the quota, or change the policy that refuses it",
)
NOT_DETACHED = Why(
    "DetachRefused",
    '{pods}: Haulout cannot detach the pod from its ReplicaSet: "{words}"',
    "Check the right to patch pods, and any policy or webhook for them",
)


class _App(NamedTuple):
    """A Deployment over all its ReplicaSets, because it may be rolled out in the middle of a surge."""

    wanted: int
    replica_sets: list[ReplicaSet]
    members: list[Pod]
    """Its pods that are neither detached nor ending."""
    detached: list[Pod]
    has_minimum_ready_time: bool


class Surges:
    """One pass over the pods whose turn has come."""

    def __init__(self, survey: Survey) -> None:
        self.patches: list[Patch] = []
        self._survey = survey
        self._apps: dict[str, _App | None] = {}
        self._extra = Counter(
            owner.uid
            for pod in survey.pods
            if pod.is_detached and not pod.deleting
            if (owner := pod.controller)
        )
        """By ReplicaSet: how many pods it has beyond its replicas, for the sake of this node."""

    def may_leave(self, verdict: Verdict) -> bool:
        """If not, records why, and detaches the pod if that is still to do."""
        order, pod, owner = self._survey.order, verdict.pod, verdict.pod.controller
        if not verdict.surges or owner is None or (order.delete_pods and not order.by_hand):
            return True
        if verdict.surgeable:
            self._begin(pod, owner, verdict.surgeable.deployment)
            return False
        record = pod.detachment
        assert record is not None
        if (app := self._app(pod, owner, record.deployment)) is None:
            return False
        if _is_replaced(app, record):
            return True
        self._survey.findings.add(*_why_not_replaced(app, record), pod.key)
        return False

    def _begin(self, pod: Pod, owner: OwnerReference, deployment: Deployment) -> None:
        snapshot, order, findings = self._survey.snapshot, self._survey.order, self._survey.findings
        budgets = None if order.delete_pods else read_budgets(snapshot, order)
        if budgets and not allows_surge(covering := budgets.covering(pod)):
            findings.add(*diagnose(pod, covering), pod.key)
            return
        if refused := snapshot.refused.get(key_of(pod)):
            findings.add(Rank.REFUSED, NOT_DETACHED(words=quoted(refused.message)), pod.key)
        else:
            findings.add(Rank.UNDER_WAY, AWAITING(), pod.key)
        app = self._app(pod, owner, deployment.name)
        if app is None or self._extra[owner.uid] >= deployment.max_surge:
            return
        self._extra[owner.uid] += 1
        others = (each for each in (*app.members, *app.detached) if each.metadata.uid != pod.metadata.uid)
        record = Detachment(
            # Without `blockOwnerDeletion`, which some clusters let only the ReplicaSet's managers set.
            OwnerReference(owner.api_version, owner.kind, owner.name, owner.uid, controller=True),
            deployment.name,
            order.pool,
            ready=1 + sum(each.ready for each in others),
            unready=tuple(sorted(each.metadata.uid for each in app.members if not each.ready))[
                :_RECORDED_UNREADY
            ],
        )
        self.patches.append(detach(pod, record))

    def _app(self, pod: Pod, owner: OwnerReference, name: str) -> _App | None:
        """None, with a finding, while it is unknown."""
        if owner.uid not in self._apps:
            self._apps[owner.uid] = self._read_app(pod.metadata.namespace, owner, name)
        return self._apps[owner.uid]

    def _read_app(self, namespace: str, owner: OwnerReference, name: str) -> _App | None:
        snapshot, order, findings = self._survey.snapshot, self._survey.order, self._survey.findings
        deployments = read_for_surge(snapshot, Deployment, order, findings)
        all_sets = read_for_surge(snapshot, ReplicaSet, order, findings)
        if deployments is None or all_sets is None:
            return None
        deployment, own = deployments.get(f"{namespace}/{name}"), owner_in(all_sets, namespace, owner)
        labels = deployment.spec.selector.label_query() if deployment else ""
        pods = snapshot.read(Pod, namespace, labels=labels)
        if not findings.require(Pod, pods):
            return None
        sets = {owner.uid: own} if own else {}
        for each in (pod.controller for pod in pods):
            found = owner_in(all_sets, namespace, each)
            if found and deployment and owner_in(deployments, namespace, found.controller) is deployment:
                sets[found.metadata.uid] = found
        theirs = [
            pod
            for pod in pods
            if pod.controller and pod.controller.uid in sets and not (pod.deleting or pod.finished)
        ]
        # The watch of this node's pods may be ahead of that one.
        gone = {pod.metadata.uid for pod in self._survey.pods if pod.is_detached or pod.deleting}
        scaled = deployment or own
        return _App(
            wanted=scaled.spec.replicas if scaled and not scaled.deleting else 0,
            replica_sets=list(sets.values()),
            members=[pod for pod in theirs if not (pod.is_detached or pod.metadata.uid in gone)],
            detached=[pod for pod in theirs if pod.is_detached],
            has_minimum_ready_time=bool(deployment and deployment.spec.min_ready_seconds),
        )


def _is_replaced(app: _App, record: Detachment) -> bool:
    """Whether the Deployment is as well off without its detached pods as it was with them."""
    ready = [pod.metadata.uid for pod in app.members if pod.ready]
    # Kubernetes judges `minReadySeconds`, so that no clock of ours is compared with a kubelet's.
    available = sum(each.status.available_replicas for each in app.replica_sets)
    too_new = max(0, len(ready) - available) if app.has_minimum_ready_time else 0
    counting = sum(uid not in record.unready for uid in ready)
    return len(ready) - too_new >= app.wanted or counting - too_new >= record.ready


def _why_not_replaced(app: _App, record: Detachment) -> tuple[Rank, Reason]:
    if stuck := [
        pod.key for pod in app.members if pod.unschedulable and pod.metadata.uid not in record.unready
    ]:
        return Rank.REFUSED, UNSCHEDULABLE(replacement=frozenset(stuck))
    for replica_set in app.replica_sets:
        for condition in replica_set.status.conditions:
            if (condition.type, condition.status) == ("ReplicaFailure", "True"):
                return Rank.REFUSED, NOT_CREATED(words=quoted(condition.message))
    return Rank.UNDER_WAY, AWAITING()
