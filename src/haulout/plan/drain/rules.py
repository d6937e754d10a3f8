"""Finds the DrainRule for a pod. A rule that cannot be evaluated is never passed over."""

from collections.abc import Iterator
from typing import NamedTuple

from haulout.api.external.core import Namespace, Node
from haulout.api.external.workloads import Pod
from haulout.api.policy import DrainRule
from haulout.api.selectors import Selector
from haulout.plan.core.snapshot import Input, Snapshot
from haulout.plan.drain.findings import Findings, quoted
from haulout.plan.drain.indexes import once_per_input

_NAME_LABEL = "kubernetes.io/metadata.name"


class Match(NamedTuple):
    """The first rule that covers a pod, or with a `problem` the first that might."""

    name: str
    rule: DrainRule | None
    problem: str = ""


def rule_problem(rule: DrainRule) -> str | None:
    """Why the rule cannot be evaluated, if it cannot."""
    drain = rule.spec.drain
    if drain.order is not None and drain.behavior != "Drain":
        return "order is only for behavior Drain"
    if drain.timeout_seconds is not None and drain.behavior != "WaitCompleted":
        return "timeoutSeconds is only for behavior WaitCompleted"
    return next(filter(None, (selector.problem() for selector in _selectors(rule))), None)


def _selectors(rule: DrainRule) -> Iterator[Selector]:
    for node_term in rule.spec.nodes or ():
        yield node_term.selector
    for pod_term in rule.spec.pods or ():
        yield pod_term.selector
        yield pod_term.namespace_selector


@once_per_input
def _by_name(rules: Input[DrainRule]) -> list[Match]:
    readable = [Match(rule.name, rule, rule_problem(rule) or "") for rule in rules]
    unreadable = [Match(name, None, quoted(problem)) for name, problem in rules.malformed.items()]
    return sorted(readable + unreadable, key=lambda match: match.name)


class Rulebook:
    """The rules for one node."""

    def __init__(self, snapshot: Snapshot, rules: Input[DrainRule], node: Node, findings: Findings) -> None:
        self._snapshot = snapshot
        self._findings = findings
        self._candidates = [
            match
            for match in _by_name(rules)
            if match.rule is None
            or not match.rule.spec.nodes
            or any(_might(match, term.selector, node.metadata.labels) for term in match.rule.spec.nodes)
        ]

    def first(self, pod: Pod) -> Match | None:
        for match in self._candidates:
            if match.rule is None or not match.rule.spec.pods:
                return match
            unknown = False
            for term in match.rule.spec.pods:
                if _might(match, term.selector, pod.metadata.labels):
                    if covers := self._covers_namespace(
                        match, term.namespace_selector, pod.metadata.namespace
                    ):
                        return match
                    unknown |= covers is None
            if unknown:
                return match._replace(problem=f"Namespace {pod.metadata.namespace} cannot be read")
        return None

    def _covers_namespace(self, match: Match, selector: Selector, name: str) -> bool | None:
        """None when the answer depends on a Namespace that is not known."""
        keys = {*selector.match_labels, *(requirement.key for requirement in selector.match_expressions)}
        if keys <= {_NAME_LABEL}:
            return _might(match, selector, {_NAME_LABEL: name})
        namespaces = self._snapshot.read(Namespace)
        namespace = namespaces.get(name) if self._findings.require(Namespace, namespaces) else None
        return None if namespace is None else _might(match, selector, namespace.metadata.labels)


def _might(match: Match, selector: Selector, labels: dict[str, str]) -> bool:
    """A selector that makes no sense may have been meant for anything."""
    return selector.matches(labels) or bool(match.problem and selector.problem())
