"""Tests one set of labels against many selectors at once.

A set of selectors is an integer, in which bit N stands for the selector at position N.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from haulout.api.selectors import Selector

_Fact = tuple[str, str | None]
"""That there is a label with this key and value. None stands for any value."""

_REMEMBERED = 2048


class SelectorIndex:
    """A lookup takes one step for each label, and none for each selector."""

    def __init__(self, selectors: Sequence[Selector]) -> None:
        self._all = (1 << len(selectors)) - 1
        self._demanding: dict[int, int] = defaultdict(int)
        """By N: the selectors that have an Nth demand."""
        self._meets: dict[_Fact, dict[int, int]] = defaultdict(lambda: defaultdict(int))
        """By fact, and then by N: the selectors whose Nth demand it meets."""
        self._excludes: dict[_Fact, int] = defaultdict(int)
        for position, selector in enumerate(selectors):
            bit = 1 << position
            demands: list[list[_Fact]] = [[label] for label in selector.match_labels.items()]
            for each in selector.match_expressions:
                values = each.values if each.operator in ("In", "NotIn") else (None,)
                facts: list[_Fact] = [(each.key, value) for value in values]
                if each.operator in ("In", "Exists"):
                    demands.append(facts)
                else:
                    for fact in facts:
                        self._excludes[fact] |= bit
            for number, facts in enumerate(demands):
                self._demanding[number] |= bit
                for fact in facts:
                    self._meets[fact][number] |= bit
        self._keys = {key for key, _ in (*self._meets, *self._excludes)}
        self._answers: dict[tuple[tuple[str, str], ...], int] = {}

    def matching(self, labels: Mapping[str, str]) -> int:
        # A workload's replicas differ only in labels that selectors rarely name, so they share an answer.
        named = tuple([label for label in labels.items() if label[0] in self._keys])
        if (answer := self._answers.get(named)) is None:
            if len(self._answers) >= _REMEMBERED:
                self._answers.clear()
            answer = self._answers[named] = self._look_up(named)
        return answer

    def _look_up(self, labels: Iterable[tuple[str, str]]) -> int:
        unmet, failed = dict(self._demanding), 0
        for key, value in labels:
            for fact in ((key, value), (key, None)):
                if fact in self._excludes:
                    failed |= self._excludes[fact]
                if fact in self._meets:
                    for number, selectors in self._meets[fact].items():
                        unmet[number] &= ~selectors
        for selectors in unmet.values():
            failed |= selectors
        return self._all & ~failed


def first_of(selectors: int) -> int:
    """The lowest position in a set that is not empty."""
    return (selectors & -selectors).bit_length() - 1


def positions(selectors: int) -> list[int]:
    found = []
    while selectors:
        lowest = selectors & -selectors
        found.append(lowest.bit_length() - 1)
        selectors ^= lowest
    return found
