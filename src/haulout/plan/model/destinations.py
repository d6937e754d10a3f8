"""The nodes that a pod could move to."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from itertools import tee

from haulout.api.external.workloads import Pod
from haulout.plan.drain.indexes import once_for_each
from haulout.plan.drain.placement import constraints_of, fits, labels_wanted
from haulout.plan.model.cluster import Pass
from haulout.plan.model.member import Member


class Destinations:
    """Tests each node at most once for each set of constraints, and only as far as a caller looks."""

    def __init__(self, nodes: Mapping[str, Member]) -> None:
        # The last by name are the last to be drained, so they are the most likely to be open.
        self._members = list(nodes.values())[::-1]
        self._by_label: dict[str, dict[str | None, list[Member]]] = {}
        self._searches: dict[Hashable, Iterator[Member]] = {}

    def fitting(self, pod: Pod) -> Iterator[Member]:
        """The nodes that the pod's own constraints allow, in service or not. One may come twice."""
        key = constraints_of(pod)
        if key not in self._searches:
            self._searches[key] = (each for each in self._candidates(pod) if fits(pod, each.node))
        # The copy that is kept never advances, so it replays what earlier callers found.
        self._searches[key], found = tee(self._searches[key])
        return found

    def _candidates(self, pod: Pod) -> Iterable[Member]:
        choices = (
            [self._labelled(key).get(value, []) for key, value in labels] for labels in labels_wanted(pod)
        )
        fewest = min(choices, key=lambda groups: sum(map(len, groups)), default=[self._members])
        return (member for group in fewest for member in group)

    def _labelled(self, key: str) -> dict[str | None, list[Member]]:
        if key not in self._by_label:
            by_value: dict[str | None, list[Member]] = defaultdict(list)
            for member in self._members:
                by_value[member.node.metadata.labels.get(key)].append(member)
            self._by_label[key] = by_value
        return self._by_label[key]


@once_for_each
def destinations(run: Pass) -> Destinations:
    return Destinations(run.nodes)
