"""What the controller must find out about a gate."""

from collections.abc import Callable
from typing import NamedTuple

from haulout.api import limits
from haulout.api.gate import Finding, HealthGate, ResourceCheck, Watched, invalid, spec_problem, watched_kind
from haulout.api.names import GATES_ROLE_LABEL
from haulout.plan.core.fetches import AskPrometheus, Evaluate, Probe
from haulout.plan.core.objects import fingerprint
from haulout.plan.core.snapshot import Input, Query
from haulout.plan.drain.indexes import once_for_each
from haulout.plan.model.cluster import Pass
from haulout.plan.model.health_gates.node_name import is_for_each_node, with_node


class Question(NamedTuple):
    probe: Probe
    inputs: str = ""
    """A fingerprint of the objects to judge. An answer about other objects is out of date."""


class _Matches(NamedTuple):
    objects: tuple[Watched, ...]
    instead: Finding | None
    fingerprint: str


_matches: Callable[[Pass], dict[str, _Matches]] = once_for_each(lambda _: {})


def definition_of(gate: HealthGate) -> str:
    """It changes when the gate begins to check something else."""
    return fingerprint(gate.name, gate.spec.resource, gate.spec.prometheus)


@once_for_each
def _over_the_limit(run: Pass) -> frozenset[str]:
    gates = run.snapshot.read(HealthGate)
    by_age = sorted((gate.metadata.creation_timestamp or run.now, gate.name) for gate in gates)
    return frozenset(name for _, name in by_age[limits.HEALTH_GATES :])


def refusal(run: Pass, gate: HealthGate) -> Finding | None:
    """Why the controller does not check this gate at all."""
    spec = gate.spec
    if problem := spec_problem(spec):
        return invalid(problem)
    if gate.name in _over_the_limit(run):
        return invalid(f"a cluster has at most {limits.HEALTH_GATES} HealthGates")
    if spec.prometheus and is_for_each_node(spec) and not spec.judges_release:
        return invalid("$node needs judgesRelease")
    if spec.prometheus and spec.prometheus.url.rstrip("/") not in run.snapshot.settings.prometheus_urls:
        return invalid(f"{spec.prometheus.url} is not among the chart's controller.prometheusURLs")
    return None


def question_about(run: Pass, gate: HealthGate, node: str) -> Question | None:
    """None while its objects are being listed."""
    name, definition = gate.name, definition_of(gate)
    if check := gate.spec.prometheus:
        return Question(
            AskPrometheus(
                name,
                node=node,
                definition=definition,
                url=check.url.rstrip("/"),
                query=with_node(check.query, node),
                data_query=with_node(check.data_query, node),
                secret=check.secret_ref.name if check.secret_ref else "",
            )
        )
    resource = gate.spec.resource
    assert resource is not None
    query = query_for(resource)
    found: Input[Watched] = run.snapshot.read(
        watched_kind(resource), query.namespace, fields=query.fields, labels=query.labels
    )
    if found.loading:
        return None
    if name not in _matches(run):
        _matches(run)[name] = _match(resource, found)
    objects, instead, inputs = _matches(run)[name]
    probe = Evaluate(
        name,
        node=node,
        definition=definition,
        expression=resource.expression,
        objects=objects,
        instead=instead,
    )
    return Question(probe, inputs)


def query_for(check: ResourceCheck) -> Query:
    labels = check.selector.label_query() if check.selector else ""
    fields = f"metadata.name={check.name}" if check.name else ""
    return Query(watched_kind(check), check.namespace, fields, labels)


def _match(check: ResourceCheck, found: Input[Watched]) -> _Matches:
    selector = check.selector
    objects = [each for each in found if selector is None or selector.matches(each.metadata.labels)]
    if instead := _nothing_to_judge(check, found, len(objects)):
        return _Matches((), instead, fingerprint(instead))
    objects.sort(key=lambda each: each.key)
    versions = [(each.metadata.uid, each.metadata.resource_version) for each in objects]
    return _Matches(tuple(objects), None, fingerprint(versions))


def _nothing_to_judge(check: ResourceCheck, found: Input[Watched], count: int) -> Finding | None:
    kind = check.kind
    if found.forbidden:
        role = f"a ClusterRole with the label {GATES_ROLE_LABEL}=true"
        return Finding(
            "Unknown", "Forbidden", f"the controller may not read {kind} objects; that needs {role}"
        )
    if found.error:
        return Finding("Unknown", "Unreadable", f"{kind} objects cannot be read: {found.error}")
    if not found.installed:
        return Finding("Unknown", "NoMatch", f"{kind} ({check.api_version}) is not installed")
    if found.malformed:
        return Finding("Unknown", "Unreadable", f"{kind} {min(found.malformed)} is malformed")
    if count > limits.GATE_OBJECTS:
        return Finding("Unknown", "TooCostly", f"more than {limits.GATE_OBJECTS} {kind} objects match")
    if count:
        return None
    which = f"is named {check.name}" if check.name else "matches the selector"
    where = f" in namespace {check.namespace}" if check.namespace else ""
    return Finding(
        "True" if check.when_no_match == "Pass" else "Unknown", "NoMatch", f"no {kind}{where} {which}"
    )
