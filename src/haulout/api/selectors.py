"""Label selectors."""

import re
from collections.abc import Mapping
from typing import Annotated, Literal

from msgspec import Meta

from haulout.api import limits
from haulout.api.meta import Model, Word
from haulout.api.text import DNS_NAME

LabelValue = Annotated[str, Meta(max_length=63)]


class Requirement(Model, frozen=True):
    key: Word
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: Annotated[tuple[LabelValue, ...], Meta(max_length=256)] = ()

    def holds(self, labels: Mapping[str, str]) -> bool:
        if self.operator in ("In", "NotIn"):
            return (labels.get(self.key) in self.values) == (self.operator == "In")
        return (self.key in labels) == (self.operator == "Exists")


class Selector(Model, frozen=True):
    """A Kubernetes label selector. An empty one matches everything."""

    match_labels: Annotated[dict[str, LabelValue], Meta(max_length=limits.SELECTOR_TERMS)] = {}
    match_expressions: Annotated[tuple[Requirement, ...], Meta(max_length=limits.SELECTOR_TERMS)] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and all(
            requirement.holds(labels) for requirement in self.match_expressions
        )

    def label_query(self) -> str:
        """`matchLabels` as the API server takes it. It is sorted, so that equal selectors share a watch."""
        return ",".join(f"{key}={value}" for key, value in sorted(self.match_labels.items()))

    def problem(self) -> str | None:
        """Why Kubernetes would refuse this selector, if it would."""
        terms: list[tuple[str, tuple[str, ...]]] = [
            (key, (value,)) for key, value in self.match_labels.items()
        ]
        for requirement in self.match_expressions:
            if (requirement.operator in ("In", "NotIn")) != bool(requirement.values):
                verb = "takes no" if requirement.values else "needs"
                return f"operator {requirement.operator} on {requirement.key!r} {verb} values"
            terms.append((requirement.key, requirement.values))
        for key, values in terms:
            if not _KEY.fullmatch(key):
                return f"{key!r} is not a label key"
            for value in values:
                if value and not _VALUE.fullmatch(value):
                    return f"{value!r} is not a label value"
        return None


_VALUE = re.compile(r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?", re.ASCII)
_KEY = re.compile(rf"({DNS_NAME}/)?{_VALUE.pattern}", re.ASCII)
