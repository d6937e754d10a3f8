"""HealthGate: a check of the workloads that must pass before the next host is disrupted."""

import re
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta, field

from haulout.api import limits, names
from haulout.api.external.remediation import named_kind
from haulout.api.meta import Condition, Count, LocalReference, Model, Name, Object, Seconds, Text, Truth, Word
from haulout.api.selectors import Selector
from haulout.api.text import DNS_LABEL, DNS_NAME

# Python and CEL read these alike.
API_VERSION_PATTERN = f"({DNS_NAME}/)?{DNS_LABEL}"
URL_PATTERN = r"https?://[^\s@?#]+"

NODES_SHOWN = 64
PASSING = "Passing"
RESULTS: dict[Truth, str] = {"True": "Passing", "False": "Failing", "Unknown": "Unknown"}
INVALID = "InvalidSpec"

Source = Annotated[str, Meta(min_length=1, max_length=limits.GATE_TEXT_LENGTH)]


class ResourceCheck(Model, frozen=True):
    """Kubernetes objects, which the controller watches."""

    api_version: Name
    kind: Annotated[str, Meta(min_length=1, max_length=63)]
    expression: Source
    """CEL that must be true of each `object`. With `judgesRelease`, it may use the node's name, `node`."""
    namespace: Annotated[str, Meta(max_length=63)] = ""
    """Every namespace if omitted."""
    name: Name | None = None
    selector: Selector | None = None
    when_no_match: Literal["Unknown", "Pass"] = "Unknown"
    """The result when no object matches."""


class PrometheusCheck(Model, frozen=True):
    """An instant query, which the controller repeats every 10 seconds."""

    url: Annotated[str, Meta(max_length=1024)]
    """One of the controller's `--prometheus-url`."""
    query: Source
    """The gate fails if it returns any series. With `judgesRelease`, `$node` is the node's name."""
    data_query: Source = "count(up)"
    """If `query` returns nothing and so does this, there is no data, and the gate is unknown."""
    secret_ref: LocalReference | None = None
    """A Secret in Haulout's namespace. Its key `url` must be this URL."""


class GateSpec(Model, frozen=True):
    pool_selector: Selector = field(default_factory=Selector)
    """Selects pools by their labels."""
    resource: ResourceCheck | None = None
    prometheus: PrometheusCheck | None = None
    passing_seconds: Seconds = 30
    """How long it must pass before each slot, counted from the last host's return or the last slot."""
    judges_release: bool = False
    """It is also part of each updated host's soak, and a failure there counts against the release."""


class NodeResult(Model, frozen=True):
    node: Name
    passing: Truth
    reason: Word
    message: Text
    since: datetime
    counted_since: datetime | None = None


class GateStatus(Model, frozen=True):
    observed_generation: Count = 0
    conditions: Annotated[tuple[Condition, ...], Meta(max_length=8)] = ()
    """`Passing` is True, False or Unknown, and says what the controller saw."""
    counted_since: datetime | None = None
    """While it passes: when the count of `passingSeconds` began."""
    nodes: Annotated[tuple[NodeResult, ...], Meta(max_length=NODES_SHOWN)] = ()
    """For a gate that uses the node's name: the nodes that it is checked for now."""


class HealthGate(Object, frozen=True, kw_only=True):
    """A check of Kubernetes objects or of Prometheus that must pass before the next host is disrupted."""

    API_VERSION = names.API_VERSION
    KIND = "HealthGate"
    PLURAL = "healthgates"

    spec: GateSpec
    status: GateStatus = GateStatus()

    def selects(self, pool_labels: Mapping[str, str]) -> bool:
        """A selector that makes no sense must not open the gate for anyone."""
        return bool(self.spec.pool_selector.problem()) or self.spec.pool_selector.matches(pool_labels)

    @property
    def condition(self) -> Condition | None:
        """Unset until the status speaks of the present spec."""
        current = self.status.observed_generation == self.metadata.generation
        return next((each for each in self.status.conditions if current and each.type == PASSING), None)

    @property
    def passing(self) -> Truth:
        return self.condition.status if self.condition else "Unknown"

    def is_counting(self, now: datetime) -> bool:
        starts = (self.status.counted_since, *(each.counted_since for each in self.status.nodes))
        return any(start + timedelta(seconds=self.spec.passing_seconds) > now for start in starts if start)


class Finding(NamedTuple):
    """What one check of a gate saw. Its message stays the same while the cause does."""

    passing: Truth
    reason: str
    message: str


def invalid(problem: str) -> Finding:
    return Finding("Unknown", INVALID, problem)


class Watched(Object, frozen=True, kw_only=True):
    """What an expression sees of an object."""

    PLURAL = ""
    NAMESPACED = True

    spec: Any = None
    status: Any = None
    data: Any = None


def watched_kind(check: ResourceCheck) -> type[Watched]:
    return named_kind(Watched, check.api_version, check.kind)


def spec_problem(spec: GateSpec) -> str | None:
    """The API server refuses most of these too. The controller's safety does not rest on that."""
    resource = spec.resource
    if (resource is None) == (spec.prometheus is None):
        return "set exactly one of resource and prometheus"
    if problem := spec.pool_selector.problem():
        return f"poolSelector: {problem}"
    if resource is None:
        return None
    if resource.kind.lower() == "secret":
        return "a gate never reads Secrets"
    if not re.fullmatch(API_VERSION_PATTERN, resource.api_version):
        return "resource.apiVersion must be VERSION or GROUP/VERSION"
    if (resource.name is None) == (resource.selector is None):
        return "set exactly one of resource.name and resource.selector"
    if resource.name and re.search(r"[,=\\/%!]", resource.name):
        return "resource.name is not the name of an object"
    problem = resource.selector.problem() if resource.selector else None
    return problem and f"resource.selector: {problem}"
