"""Whether a pod's own constraints let it run on a node.

Free resources, spreading and volumes are the scheduler's to judge, so "no" is certain and "yes" is not.
"""

from collections.abc import Hashable, Iterator, Mapping

from haulout.api.external.core import Node, Taint
from haulout.api.external.workloads import NodeRequirement, NodeTerm, NodeTerms, Pod

# These follow a node's cordon and conditions, which the caller judges.
_STATE_TAINTS = "node.kubernetes.io/"


def constraints_of(pod: Pod) -> Hashable:
    """Pods with equal constraints fit the same nodes."""
    spec = pod.spec
    return frozenset((spec.node_selector or {}).items()), spec.affinity, spec.tolerations


def labels_wanted(pod: Pod) -> Iterator[list[tuple[str, str]]]:
    """Lists of labels. A node that fits has at least one label from each list."""
    for label in (pod.spec.node_selector or {}).items():
        yield [label]
    if required := _required(pod):
        terms = required.node_selector_terms
        listing = [next((r for r in term.match_expressions if r.operator == "In"), None) for term in terms]
        if all(listing):
            yield [(each.key, value) for each in listing if each for value in each.values]


def _required(pod: Pod) -> NodeTerms | None:
    affinity = pod.spec.affinity.node_affinity if pod.spec.affinity else None
    return affinity.required if affinity else None


def fits(pod: Pod, node: Node) -> bool:
    spec, required = pod.spec, _required(pod)
    return (
        (spec.node_selector or {}).items() <= node.metadata.labels.items()
        and (required is None or any(_matches(term, node) for term in required.node_selector_terms))
        and tolerates_taints(pod, node)
    )


def tolerates_taints(pod: Pod, node: Node) -> bool:
    return all(_tolerates(pod, taint) for taint in node.spec.taints)


def _matches(term: NodeTerm, node: Node) -> bool:
    """An empty term matches no node."""
    return (
        bool(term.match_expressions or term.match_fields)
        and all(_holds(each, node.metadata.labels) for each in term.match_expressions)
        and all(_holds(each, {"metadata.name": node.name}) for each in term.match_fields)
    )


def _holds(requirement: NodeRequirement, labels: Mapping[str, str]) -> bool:
    operator, value = requirement.operator, labels.get(requirement.key)
    if operator in ("In", "NotIn"):
        return (value in requirement.values) == (operator == "In")
    if operator in ("Exists", "DoesNotExist"):
        return (value is not None) == (operator == "Exists")
    try:
        difference = int(value or "") - int(requirement.values[0])
    except (ValueError, IndexError):
        return False
    return difference > 0 if operator == "Gt" else difference < 0


def _tolerates(pod: Pod, taint: Taint) -> bool:
    if taint.effect == "PreferNoSchedule" or taint.key.startswith(_STATE_TAINTS):
        return True
    return any(
        each.effect in ("", taint.effect)
        and each.key in ("", taint.key)
        and (each.operator != "Equal" or each.value == taint.value)
        for each in pod.spec.tolerations
    )
