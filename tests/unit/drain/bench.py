"""A hand-driven cluster for the drain planner: objects in, a Drain out."""

from datetime import UTC, datetime, timedelta
from itertools import count

import msgspec

from haulout.api.external.core import Namespace, Node
from haulout.api.external.workloads import Pod, PodDisruptionBudget
from haulout.api.patch import merged
from haulout.api.policy import DrainRule
from haulout.plan.core.snapshot import EvictionAnswer
from haulout.plan.drain import DrainOrder, forecast, plan_drain
from tests.support.snapshots import snapshot_of

START = datetime(2026, 3, 1, 12, tzinfo=UTC)
OVER_BUDGET = {
    "code": 429,
    "message": "Cannot evict pod as it would violate the pod's disruption budget.",
    "details": {"causes": [{"reason": "DisruptionBudget", "message": "web needs 2 and has 2"}]},
}


def at(seconds):
    return START + timedelta(seconds=seconds)


def owned_by(name, kind="ReplicaSet", api_version="apps/v1"):
    return [{"apiVersion": api_version, "kind": kind, "name": name, "uid": name, "controller": True}]


class Bench:
    def __init__(self):
        self.now = START
        self.objects = {}
        self.instead = {}
        """By kind, an Input that replaces the objects."""
        self.answers = {}
        self.asked = set()
        self._versions = count(1)
        self.put(Node, "node", labels={"pool": "games"})
        self.put(Namespace, "shop", labels={"team": "retail"})

    def put(self, kind, key, spec=None, status=None, **metadata):
        namespace, _, name = key.rpartition("/")
        version = str(next(self._versions))
        metadata = {"name": name, "namespace": namespace, "uid": f"{name}#{version}", **metadata}
        raw = {
            "metadata": {**metadata, "resourceVersion": version},
            "spec": spec or {},
            "status": status or {},
        }
        self.objects[kind, key] = msgspec.convert(raw, kind)

    def change(self, kind, key, patch):
        raw = merged(msgspec.to_builtins(self.objects[kind, key]), patch)
        raw["metadata"]["resourceVersion"] = str(next(self._versions))
        self.objects[kind, key] = msgspec.convert(raw, kind)

    def pod(self, name, *, phase="Running", ready=True, spec=None, status=None, **metadata):
        """A ready pod in `shop`, on the node, with an owner of its own."""
        conditions = [{"type": "Ready", "status": str(ready)}]
        self.put(
            Pod,
            f"shop/{name}",
            {"nodeName": "node", **(spec or {})},
            {"phase": phase, "conditions": conditions, **(status or {})},
            **{"ownerReferences": owned_by(name), "creationTimestamp": at(-3600), **metadata},
        )

    def web(self, *names, **options):
        for name in names:
            self.pod(name, labels={"app": "web"}, ownerReferences=owned_by("web"), **options)

    def budget(self, name="web", allowed=0, healthy=2, needed=2, expected=3, **spec):
        status = {
            "observedGeneration": 1,
            "disruptionsAllowed": allowed,
            "currentHealthy": healthy,
            "desiredHealthy": needed,
            "expectedPods": expected,
        }
        spec = {"selector": {"matchLabels": {"app": "web"}}, "minAvailable": needed, **spec}
        self.put(PodDisruptionBudget, f"shop/{name}", spec, status, generation=1, uid=name)

    def rule(self, name, behavior="Drain", *, app=None, pods=None, nodes=None, **drain):
        pods = [{"selector": {"matchLabels": {"app": app}}}] if app else pods
        self.put(DrainRule, name, {"drain": {"behavior": behavior, **drain}, "pods": pods, "nodes": nodes})

    def terminate(self, name, grace=30):
        deadline = self.now + timedelta(seconds=grace)
        self.change(Pod, f"shop/{name}", {"metadata": {"deletionTimestamp": deadline}})

    def remove(self, *names):
        for name in names:
            del self.objects[Pod, f"shop/{name}"]

    def plan(self, **order):
        return plan_drain(
            self.snapshot(), self.objects[Node, "node"], DrainOrder("d", START, **order), self.now
        )

    def send(self, code=201, **answer):
        """Plans, and answers every eviction alike. Returns the pods' names."""
        evictions = self.plan().evictions
        for request in evictions:
            tries = self.answers[request.uid].tries + 1 if request.uid in self.answers else 1
            self.answers[request.uid] = EvictionAnswer(request, self.now, code, tries=tries, **answer)
        return [request.name for request in evictions]

    def forecast(self, since=None):
        return forecast(self.snapshot(), self.objects[Node, "node"], self.now, since)

    def snapshot(self):
        self.asked = set()
        return snapshot_of(
            *self.objects.values(), inputs=self.instead, evictions={"d": self.answers}, asked=self.asked
        )


def evicted(drain):
    return [eviction.name for eviction in drain.evictions]


def codes(reasons):
    return [reason.code for reason in reasons]
