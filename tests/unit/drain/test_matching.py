"""The indexes give the same answers as testing each selector, rule and node in turn."""

import random

import msgspec
import pytest

from haulout.api.external.core import Namespace, Node
from haulout.api.external.workloads import Pod, PodDisruptionBudget
from haulout.api.policy import DrainRule
from haulout.api.selectors import Selector
from haulout.plan.core.snapshot import LOADING, Input, Query, Snapshot
from haulout.plan.drain import matching, rule_problem
from haulout.plan.drain.budgets import Budgets
from haulout.plan.drain.findings import Findings
from haulout.plan.drain.indexes import once_for_each
from haulout.plan.drain.matching import SelectorIndex, positions
from haulout.plan.drain.placement import fits
from haulout.plan.drain.rules import Rulebook
from haulout.plan.model.destinations import Destinations
from haulout.plan.model.member import Memo

NAME = "kubernetes.io/metadata.name"
KEYS, VALUES = ("a", "b", NAME), ("x", "y", "")


def labels(chance):
    return {key: chance.choice(VALUES) for key in chance.sample(KEYS, chance.randrange(4))}


def requirement(chance):
    operator = chance.choice(["In", "NotIn", "Exists", "DoesNotExist"])
    has_values = operator.endswith("In") != (chance.random() < 0.05)  # A few make no sense.
    values = chance.sample(VALUES, chance.randint(1, 2)) if has_values else []
    return {"key": chance.choice(KEYS), "operator": operator, "values": values}


def some(chance, make, most=2):
    return [make(chance) for _ in range(chance.randint(0, most))]


def selector(chance):
    required = labels(chance) if chance.random() < 0.3 else {}
    return {"matchLabels": required, "matchExpressions": some(chance, requirement)}


def make(kind, name, spec=None, **metadata):
    return msgspec.convert({"metadata": {"name": name, **metadata}, "spec": spec or {}}, kind)


def by_key(objects):
    return {each.key: each for each in objects}


@pytest.mark.parametrize("remembered", [3, 1000])
def test_an_index_matches_as_each_selector_does(monkeypatch, remembered):
    monkeypatch.setattr(matching, "_REMEMBERED", remembered)
    chance = random.Random(1)
    for _ in range(15):
        selectors = [msgspec.convert(each, Selector) for each in some(chance, selector, 80)]
        index = SelectorIndex(selectors)
        for each in some(chance, labels, 40):
            expected = [number for number, one in enumerate(selectors) if one.matches(each)]
            assert positions(index.matching(each)) == expected
            assert len(index._answers) <= remembered


def first_rule(rules, node, pod, namespaces):
    """The rule's name, whether its Namespace is in doubt, and whether Namespaces had to be read."""
    read = False

    def might(selector, labels):
        return selector.matches(labels) or bool(selector.problem())

    for name in sorted([*rules.items, *rules.malformed]):
        if name in rules.malformed:
            return name, False, read
        spec, unknown = rules.items[name].spec, False
        if spec.nodes and not any(might(term.selector, node.metadata.labels) for term in spec.nodes):
            continue
        if not spec.pods:
            return name, False, read
        for term in (term for term in spec.pods if might(term.selector, pod.metadata.labels)):
            asked, known = term.namespace_selector, {NAME: pod.metadata.namespace}
            if {*asked.match_labels, *(each.key for each in asked.match_expressions)} - {NAME}:
                read, namespace = True, namespaces.get(pod.metadata.namespace)
                known = namespace and namespace.metadata.labels
            if known is None:
                unknown = True
            elif might(asked, known):
                return name, False, read
        if unknown:
            return name, True, read
    return None, False, read


def rule(chance):
    return {
        "drain": {"behavior": "Drain"},
        "nodes": some(chance, lambda c: {"selector": selector(c)}) or None,
        "pods": some(chance, lambda c: {"selector": selector(c), "namespaceSelector": selector(c)}, 4)
        or None,
    }


def test_a_rulebook_finds_the_first_rule_and_reads_namespaces_only_when_it_must():
    chance = random.Random(2)
    for _ in range(120):
        readable = by_key(make(DrainRule, f"r{chance.randrange(9)}", spec) for spec in some(chance, rule, 6))
        rules = Input(
            readable, {f"r{chance.randrange(30)}-bad": "unreadable"} if chance.random() < 0.2 else {}
        )
        listed = Input(by_key([make(Namespace, "x", labels=labels(chance))]))
        namespaces = chance.choice([LOADING, listed, listed])
        for _ in range(8):
            node = make(Node, "node", labels=labels(chance))
            pod = make(Pod, "pod", namespace=chance.choice("xy"), labels=labels(chance))
            snapshot = Snapshot({Query(Namespace): namespaces})
            match = Rulebook(snapshot, rules, node, Findings()).first(pod)
            in_doubt = bool(match) and match.problem.startswith("Namespace")
            found = match and match.name, in_doubt, bool(snapshot.asked)
            assert found == first_rule(rules, node, pod, namespaces)
            if match and match.rule and not in_doubt:
                assert match.problem == (rule_problem(match.rule) or "")


def test_budgets_cover_the_pods_that_they_select_and_follow_the_unscheduled_ones():
    chance = random.Random(3)
    stuck = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}
    for _ in range(60):
        specs = [{}, *({"selector": each} for each in some(chance, selector, 8))]
        every = [
            make(PodDisruptionBudget, f"b{number}", spec, namespace=chance.choice("xy"))
            for number, spec in enumerate(specs)
        ]
        budgets = Budgets(Input(by_key(every)))
        for each in some(chance, labels, 10):
            pod = msgspec.convert(
                {"metadata": {"name": "pod", "namespace": "x", "labels": each}, "status": stuck}, Pod
            )
            expected = {
                budget.key
                for budget in every
                if budget.metadata.namespace == "x" and (its := budget.spec.selector)
                if its.matches(each) and not (its.match_expressions and its.problem())
            }
            assert sorted(budget.key for budget in budgets.covering(pod)) == sorted(expected)
            assert budgets.without_room("x", Input(by_key([pod]))) == expected


def test_destinations_are_the_nodes_that_fit_however_far_earlier_callers_looked():
    chance = random.Random(4)
    nodes = by_key(make(Node, f"n{number}", labels=labels(chance)) for number in range(20))
    destinations = Destinations(Memo().members(nodes, {}, {}))
    for _ in range(200):
        terms = some(chance, lambda c: {"matchExpressions": some(c, requirement)})
        affinity = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
        spec = {
            "nodeSelector": labels(chance) if chance.random() < 0.5 else None,
            "affinity": {"nodeAffinity": affinity} if chance.random() < 0.6 else None,
        }
        pod = make(Pod, "pod", spec)
        next(destinations.fitting(pod), None)
        expected = {name for name, node in nodes.items() if fits(pod, node)}
        assert {member.name for member in destinations.fitting(pod)} == expected


def test_shared_work_lasts_exactly_as_long_as_its_snapshot():
    class Work:
        alive = 0

        def __init__(self, _snapshot):
            Work.alive += 1

        def __del__(self):
            Work.alive -= 1

    work = once_for_each(Work)
    one, other = Snapshot({}), Snapshot({})
    assert work(one) is work(one)
    assert work(one) is not work(other)
    del one, other
    assert Work.alive == 0
