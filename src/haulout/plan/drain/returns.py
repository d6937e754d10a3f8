"""Tells a pod that came back to the cordoned node from one that the scheduler bound late.

The first is left, or the drain would never end. The second must go, or the host would reboot under it.
"""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime, timedelta

from haulout.api.external.workloads import Pod
from haulout.plan.core.actions import Evict
from haulout.plan.core.snapshot import EvictionAnswer
from haulout.plan.drain.answers import may_have_evicted

_CORDON_TAINT = "node.kubernetes.io/unschedulable"
_SCHEDULER_LAG = timedelta(seconds=5)


class Returns:
    def __init__(self, pods: Iterable[Pod], answers: Iterable[EvictionAnswer]) -> None:
        by_owner = defaultdict(set)
        running = set()
        for pod in pods:
            by_owner[owner_of(pod)].add(pod.metadata.uid)
            if not pod.deleting:
                running.add(pod.metadata.uid)
        self.siblings = {owner: frozenset(uids) for owner, uids in by_owner.items()}
        self._first: dict[tuple[str, bool], tuple[datetime, Evict]] = {}
        """Each owner's earliest eviction of a pod that was there, and of one that came back."""
        for answer in answers:
            request = answer.request
            if request.owner in by_owner and request.uid not in running and may_have_evicted(answer):
                key, at = (request.owner, request.came_back), request.asked_at or answer.at
                if key not in self._first or at < self._first[key][0]:
                    self._first[key] = at, request

    def came_back(self, pod: Pod) -> bool:
        return self._follows(pod, again=False) is not None

    def leave(self, pod: Pod) -> bool:
        """A pod that does not tolerate the cordon has to prove, by a second return, that it ignores it."""
        return self.came_back(pod) and (tolerates_cordon(pod) or self._follows(pod, again=True) is not None)

    def not_before(self, pod: Pod) -> datetime | None:
        """By then the scheduler has seen the cordon, so the next return cannot be its doing."""
        evicted_at = self._follows(pod, again=False)
        return evicted_at and evicted_at + _SCHEDULER_LAG

    def _follows(self, pod: Pod, again: bool) -> datetime | None:
        """When the eviction was asked for, if this pod was created after it."""
        if not self._first or (first := self._first.get((owner_of(pod), again))) is None:
            return None
        at, request = first
        created = pod.metadata.creation_timestamp  # In whole seconds.
        newer = created is None or created >= at.replace(microsecond=0)
        return at if newer and pod.metadata.uid not in request.siblings else None


def owner_of(pod: Pod) -> str:
    """Whatever recreates a pod without owning it goes by its name."""
    owner = pod.controller
    return owner.uid if owner else pod.key


def tolerates_cordon(pod: Pod) -> bool:
    for toleration in pod.spec.tolerations:
        if (
            toleration.effect in ("", "NoSchedule")
            and toleration.key in ("", _CORDON_TAINT)
            and (toleration.operator == "Exists" or not toleration.value)
        ):
            return True
    return False
