"""Reads all pods in one list when a command needs those of most nodes, since each request costs time."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager

from haulout.api.external.core import Node
from haulout.api.external.workloads import DaemonSet, Pod, PodDisruptionBudget
from haulout.api.policy import DrainRule
from haulout.plan.core.snapshot import Input, Query, Snapshot
from haulout.plan.drain.verdicts import on_node

_MOST_LISTS = 50
_ALL_PODS = Query(Pod)
# Among so many pods some will need each of these, and asking later would mean planning once more.
_TO_JUDGE_PODS = {Query(DaemonSet), Query(DrainRule), Query(PodDisruptionBudget)}


@contextmanager
def pods_listed_together(real: Snapshot) -> Iterator[Snapshot]:
    """A snapshot with the same answers. What it lacked is asked of the real one at the end."""
    of_node = {node.name: Query(Pod, fields=on_node(node)) for node in real.read(Node)}
    derived = _by_node(real.inputs.get(_ALL_PODS), of_node)
    view = dataclasses.replace(real, inputs={**real.inputs, **derived}, asked=set())
    yield view
    asked = view.asked - derived.keys()
    missing = asked.intersection(of_node.values()) - real.inputs.keys()
    if _ALL_PODS not in real.inputs and len(missing) > max(_MOST_LISTS, len(of_node) // 2):
        asked = asked - missing | {_ALL_PODS} | _TO_JUDGE_PODS
    real.asked.update(asked)


def _by_node(pods: Input[Pod] | None, of_node: dict[str, Query]) -> dict[Query, Input[Pod]]:
    # Only a list for one node can tell where an unreadable pod runs.
    if pods is None or not pods.known or pods.malformed:
        return {}
    found: dict[str, dict[str, Pod]] = {name: {} for name in of_node}
    for key, pod in pods.items.items():
        if pod.spec.node_name in found:
            found[pod.spec.node_name][key] = pod
    return {of_node[name]: Input(items) for name, items in found.items()}
