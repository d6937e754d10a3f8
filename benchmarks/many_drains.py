"""The CPU time of one planner pass while many full nodes drain under many DrainRules."""

import dataclasses
import gc
import statistics
import time
from collections import Counter
from typing import Any

import msgspec

from benchmarks.scale import report
from haulout.api import limits
from haulout.api.external.workloads import Pod, PodDisruptionBudget, ReplicaSet
from haulout.api.patch import Json
from haulout.plan.core.actions import Evict
from haulout.plan.core.result import Plan
from haulout.plan.core.snapshot import EvictionAnswer, Input, Query
from haulout.plan.reconcile import plan
from haulout.runtime.collector import collector_paused
from tests.support.snapshots import snapshot_of
from tests.unit.drain.bench import OVER_BUDGET, owned_by
from tests.unit.plan.board import B, Board, image

DRAINING = 70
PODS_A_NODE = 110
_DEAD_ENDS = 15
_WITHOUT_ROOM = 15
_OTHER_NODES = 200
_APPS = 770
_NAMESPACES = 20
_PASSES = 5


class _Cluster(Board):
    """Keeps pods outside the API in memory, which would search all of them for each node."""

    def __init__(self) -> None:
        self.inputs: dict[Query, Input[Any]] = {}
        self.answers: dict[str, dict[str, EvictionAnswer]] = {}
        super().__init__(0, {"disruption": {"maxUnavailable": DRAINING + _WITHOUT_ROOM}})

    def plan(self) -> Plan:
        absent = {kind: Input(installed=False) for kind in self.api.missing}
        objects = (each for kind in self.api.objects.values() for each in kind.values())
        snapshot = snapshot_of(*objects, inputs=absent, answers=self.resolutions, evictions=self.answers)
        snapshot.inputs.update(self.inputs)
        self.snapshot = snapshot
        return plan(snapshot, self.now, self._memo)

    def timed_pass(self) -> tuple[float, Plan]:
        """Pods and their owners keep changing in a drain, so each pass gets them as new inputs."""
        inputs = self.snapshot.inputs
        for query, each in inputs.items():
            if query.kind in (Pod, PodDisruptionBudget, ReplicaSet):
                inputs[query] = dataclasses.replace(each)
        snapshot = dataclasses.replace(self.snapshot, asked=set())
        began = time.process_time()
        with collector_paused():  # The controller does this too.
            result = plan(snapshot, self.now, self._memo)
        gc.collect(0)  # The collection that was put off counts.
        return time.process_time() - began, result


def many_drains() -> None:
    cluster = _draining_cluster()
    medians = {"sending evictions": _median(cluster)}
    while evictions := [each for each in cluster.timed_pass()[1].actions if isinstance(each, Evict)]:
        for each in evictions:
            answer = EvictionAnswer(each, cluster.now, **OVER_BUDGET)
            cluster.answers.setdefault(each.drain, {})[each.uid] = answer
    medians["when PDBs have refused them all"] = _median(cluster)
    parts = "; ".join(f"{seconds:.2f} s {when}" for when, seconds in medians.items())
    report(
        f"CPU for a pass with {DRAINING} nodes of {PODS_A_NODE} pods draining",
        max(medians.values()),
        " s",
        0.5,
        f"The real planner on objects in memory, with {limits.DRAIN_RULES} DrainRules and {_APPS} PDBs. "
        f"{_DEAD_ENDS + _WITHOUT_ROOM} more full nodes are checked for a slot, and refused for a dead end "
        f"or for room. The median of {_PASSES} passes: {parts}.",
    )


def _median(cluster: _Cluster) -> float:
    cluster.plan()
    passes = [cluster.timed_pass() for _ in range(_PASSES)]
    assert not any(result.errors for _, result in passes), passes[0][1].errors
    return statistics.median(seconds for seconds, _ in passes)


def _draining_cluster() -> _Cluster:
    cluster = _Cluster()
    hosts = DRAINING + _DEAD_ENDS + _WITHOUT_ROOM
    for number in range(hosts):
        name = f"node-{number:03}"
        # The last hosts share a rack with one that drains, and their pods can run only in that rack.
        rack = max(0, number - DRAINING - _DEAD_ENDS + 1) if number >= DRAINING else number + 1
        cluster.add_node(name, {"pool": "workers", "host": name, "rack": str(rack)})
        pods = [_pod(name, number * PODS_A_NODE + index) for index in range(PODS_A_NODE)]
        if number >= DRAINING:
            for pod in pods:
                pod["spec"]["nodeSelector"] = {"rack": str(rack)} if rack else {"host": name}
        for pod in pods[:2] if not rack else ():
            pod["metadata"] |= {"namespace": "team-0", "labels": {"app": "app-0", "part-of": "shop"}}
        decoded = (msgspec.convert(pod, Pod) for pod in pods)
        cluster.inputs[Query(Pod, fields=f"spec.nodeName={name}")] = Input({p.key: p for p in decoded})
    for number in range(_OTHER_NODES):
        cluster.add_node(f"other-{number:03}", {})
    for number in range(_NAMESPACES):
        cluster.api.put({"kind": "Namespace", "metadata": {"name": f"team-{number}", "labels": {"a": "b"}}})
    for number in range(_APPS):
        for manifest in _app(number):
            cluster.api.put(manifest)
    cluster.add_pool("elsewhere", ["proof"], image(B), runs=B)
    cluster.edit(image(B))
    steps = Counter(cluster.host(name).spec.attempt.step for name in cluster.slots())
    assert steps == {"Draining": DRAINING}, steps
    for number in range(limits.DRAIN_RULES):
        cluster.put("DrainRule", f"rule-{number:03}", _rule(number))
    return cluster


def _pod(node: str, number: int) -> Json:
    app = number % _APPS
    labels = {"app": f"app-{app}", "part-of": "shop", "tier": "web", "pod-name": f"pod-{number}"}
    tolerations = [
        {"key": f"node.kubernetes.io/{key}", "operator": "Exists", "effect": "NoExecute"}
        for key in ("not-ready", "unreachable")
    ]
    return {
        "metadata": {
            "name": f"pod-{number}",
            "namespace": f"team-{app % _NAMESPACES}",
            "uid": f"pod-{number}",
            "labels": labels,
            "ownerReferences": owned_by(f"app-{app}"),
        },
        "spec": {"nodeName": node, "tolerations": tolerations},
        "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
    }


def _app(number: int) -> tuple[Json, Json]:
    name = f"app-{number}"
    metadata = {"name": name, "namespace": f"team-{number % _NAMESPACES}", "uid": name}
    status = {"observedGeneration": 1, "expectedPods": 10, "currentHealthy": 10, "desiredHealthy": 9}
    budget = {
        "kind": "PodDisruptionBudget",
        "metadata": metadata,
        "spec": {"maxUnavailable": 1, "selector": {"matchLabels": {"app": name, "part-of": "shop"}}},
        "status": {**status, "disruptionsAllowed": 1},
    }
    replicas = {"spec": {"replicas": 10}, "status": {"readyReplicas": 10}}
    return budget, {"kind": "ReplicaSet", "metadata": metadata, **replicas}


def _rule(number: int) -> Json:
    """Every form of selector. Few pods match any rule, so most have to be tested against all of them."""
    terms = [
        {"selector": {"matchLabels": {"part-of": "shop", "app": f"app-{number}"}}},
        {"selector": {"matchExpressions": [{"key": "app", "operator": "In", "values": [f"job-{number}"]}]}},
        {"selector": {"matchExpressions": [{"key": "tier", "operator": "NotIn", "values": ["web"]}]}},
        {"selector": {"matchExpressions": [{"key": f"flag-{number}", "operator": "Exists"}]}},
        {"namespaceSelector": {"matchLabels": {"team": f"other-{number}"}}},
    ]
    nodes = [{"selector": {"matchLabels": {"pool": "workers"}}}]
    return {"drain": {"behavior": "Drain"}, "nodes": nodes, "pods": [terms[number % len(terms)]]}
