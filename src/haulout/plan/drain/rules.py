"""Finds the DrainRule for a pod. A rule that cannot be evaluated is never passed over."""

from collections.abc import Iterator
from typing import NamedTuple

from haulout.api.external.core import Namespace, Node
from haulout.api.external.workloads import Pod
from haulout.api.policy import DrainRule, PodTerm
from haulout.api.selectors import Selector
from haulout.plan.core.snapshot import Input, Snapshot
from haulout.plan.drain.findings import Findings, quoted
from haulout.plan.drain.indexes import once_per_input
from haulout.plan.drain.matching import SelectorIndex, first_of, positions

_NAME_LABEL = "kubernetes.io/metadata.name"


class Match(NamedTuple):
    """The first rule that covers a pod, or with a `problem` the first that might."""

    name: str
    rule: DrainRule | None
    problem: str = ""


def rule_problem(rule: DrainRule) -> str | None:
    """Why the rule cannot be evaluated, if it cannot."""
    drain = rule.spec.drain
    if drain.order is not None and drain.behavior not in ("Drain", "Surge"):
        return "order is only for behavior Drain or Surge"
    if drain.timeout_seconds is not None and drain.behavior != "WaitCompleted":
        return "timeoutSeconds is only for behavior WaitCompleted"
    return next(filter(None, (selector.problem() for selector in _selectors(rule))), None)


def _selectors(rule: DrainRule) -> Iterator[Selector]:
    for node_term in rule.spec.nodes or ():
        yield node_term.selector
    for pod_term in rule.spec.pods or ():
        yield pod_term.selector
        yield pod_term.namespace_selector


class _Terms:
    """The pod terms of all rules, in the order in which they are tried. A set of them is an integer."""

    def __init__(self, rules: Input[DrainRule]) -> None:
        self.matches: list[Match] = []
        """For each term: its rule."""
        self.needing_namespace = self._on_every_node = 0
        nodes: dict[str, tuple[Selector, int]] = {}  # Many rules name the same nodes.
        pods, namespaces = [], []
        for match in _by_name(rules):
            spec, own = match.rule.spec if match.rule else None, 0
            for term in spec.pods if spec and spec.pods else (PodTerm(),):
                bit = 1 << len(self.matches)
                own |= bit
                self.matches.append(match)
                pods.append(_as_meant(match, term.selector))
                namespaces.append(_as_meant(match, term.namespace_selector))
                if _needs_namespace(term.namespace_selector):
                    self.needing_namespace |= bit
            if spec and spec.nodes:
                for selector in (_as_meant(match, each.selector) for each in spec.nodes):
                    _, others = nodes.get(text := repr(selector), (selector, 0))
                    nodes[text] = selector, others | own
            else:
                self._on_every_node |= own
        self._of_node_term = [terms for _, terms in nodes.values()]
        self._nodes = SelectorIndex([selector for selector, _ in nodes.values()])
        self.pods, self.namespaces = SelectorIndex(pods), SelectorIndex(namespaces)

    def on(self, node: Node) -> int:
        terms = self._on_every_node
        for position in positions(self._nodes.matching(node.metadata.labels)):
            terms |= self._of_node_term[position]
        return terms


_index_terms = once_per_input(_Terms)


def _by_name(rules: Input[DrainRule]) -> list[Match]:
    readable = [Match(rule.name, rule, rule_problem(rule) or "") for rule in rules]
    unreadable = [Match(name, None, quoted(problem)) for name, problem in rules.malformed.items()]
    return sorted(readable + unreadable, key=lambda match: match.name)


def _as_meant(match: Match, selector: Selector) -> Selector:
    """A selector that makes no sense may have been meant for anything."""
    return Selector() if match.problem and selector.problem() else selector


def _needs_namespace(selector: Selector) -> bool:
    """Whether it asks for more than the namespace's name, which the pod tells."""
    keys = {*selector.match_labels, *(requirement.key for requirement in selector.match_expressions)}
    return not keys <= {_NAME_LABEL}


class Rulebook:
    """The rules for one node."""

    def __init__(self, snapshot: Snapshot, rules: Input[DrainRule], node: Node, findings: Findings) -> None:
        self._snapshot = snapshot
        self._findings = findings
        self._terms = _index_terms(rules)
        self._on_node = self._terms.on(node)
        self._by_name: dict[str, int] = {}
        self._by_labels: dict[str, int | None] = {}

    def first(self, pod: Pod) -> Match | None:
        terms, namespace = self._terms, pod.metadata.namespace
        if not (selecting := self._on_node and self._on_node & terms.pods.matching(pod.metadata.labels)):
            return None
        undecided = selecting & terms.needing_namespace
        covering = selecting & ~undecided & self._matching_name(namespace)
        # Namespaces are read only if a term that needs them comes first.
        if undecided and not (covering and first_of(covering) < first_of(undecided)):
            if (matching := self._matching_labels(namespace)) is None:
                match = terms.matches[first_of(undecided)]
                if covering and terms.matches[first_of(covering)] is match:
                    return match
                return match._replace(problem=f"Namespace {namespace} cannot be read")
            covering |= undecided & matching
        return terms.matches[first_of(covering)] if covering else None

    def _matching_name(self, name: str) -> int:
        if name not in self._by_name:
            self._by_name[name] = self._terms.namespaces.matching({_NAME_LABEL: name})
        return self._by_name[name]

    def _matching_labels(self, name: str) -> int | None:
        """None when the Namespace is not known."""
        if name not in self._by_labels:
            namespaces = self._snapshot.read(Namespace)
            found = namespaces.get(name) if self._findings.require(Namespace, namespaces) else None
            self._by_labels[name] = self._terms.namespaces.matching(found.metadata.labels) if found else None
        return self._by_labels[name]
