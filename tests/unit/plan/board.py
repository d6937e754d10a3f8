"""A cluster small enough for a table's row. The planner is real; the test plays every other part by hand."""

from datetime import UTC, datetime, timedelta

from haulout.api.external.core import Node
from haulout.api.host import ManagedHost
from haulout.api.patch import merged
from haulout.api.pool import HostPool
from haulout.api.state import HostPoolState, HostRevision
from haulout.plan.core.actions import Evict
from haulout.plan.core.fetches import LookUp, Resolution
from haulout.plan.core.snapshot import Input, Settings
from haulout.plan.model.member import Memo
from haulout.plan.reconcile import plan
from tests.support.memory_api import MemoryApi
from tests.support.snapshots import perform, snapshot_of

REPOSITORY = "registry.example/os"
A, B, C = (f"sha256:{letter * 64}" for letter in "abc")
MONDAY = datetime(2026, 1, 5, 12, tzinfo=UTC)


def image(digest):
    return {"bootc": {"image": f"{REPOSITORY}@{digest}"}}


def files(**contents):
    return [{"path": f"/etc/{name}", "content": content} for name, content in contents.items()]


class Board:
    def __init__(self, hosts=3, spec=None, runs=A):
        self.now = MONDAY
        self.api = MemoryApi(lambda: self.now)
        self.api.missing |= {"NodeHealthCheck", "ClusterVersion", "MachineConfigPool"}
        self.unreadable, self.tags, self.resolutions = set(), {}, {}
        self.events, self.evicted, self.reboots, self.writes = [], [], [], 0
        self.settings, self.strict = Settings(), True
        self.silent = set()
        """Hosts whose agents do nothing."""
        self._memo, self._facts = Memo(), {}
        self.add_pool("workers", [f"n{i}" for i in range(1, hosts + 1)], spec, runs)

    # Arranging.

    def add_pool(self, name, nodes, spec=None, runs=A):
        for node in nodes:
            self.add_node(node, {"pool": name}, runs)
        base = {
            "nodeSelector": {"matchLabels": {"pool": name}},
            "disruption": {"minReadySeconds": 0},
            **image(A),
        }
        self.put("HostPool", name, merged(base, spec or {}))
        self.settle()

    def add_node(self, name, labels, runs=A, age=3600):
        self._facts[name] = {"boot": "boot-0", "booted": _booted(runs)}
        metadata = {"name": name, "labels": labels, "creationTimestamp": self.api.timestamp(-age)}
        self.api.put({"kind": "Node", "metadata": metadata})
        self.api.merge(Node, name, {"status": {"nodeInfo": {"bootID": "boot-0"}}})
        self.set_condition(name, "True")

    def put(self, kind, name, spec, **metadata):
        self.api.put({"kind": kind, "metadata": {"name": name, **metadata}, "spec": spec})

    def edit(self, spec, pool="workers"):
        self.api.merge(HostPool, pool, {"spec": spec})
        return self.settle()

    def ask(self, kind, value, pool="workers"):
        self.api.merge(HostPool, pool, {"metadata": {"annotations": {f"haulout.dev/{kind}": value}}})
        return self.settle()

    def label(self, node, key, value):
        self.api.merge(Node, node, {"metadata": {"labels": {key: value}}})

    def cordon(self, node, cordoned=True):
        self.api.merge(Node, node, {"spec": {"unschedulable": cordoned or None}})

    def set_condition(self, node, status, type_="Ready"):
        others = [
            c for c in self.api.peek("Node", node)["status"].get("conditions", []) if c["type"] != type_
        ]
        condition = {"type": type_, "status": status, "lastTransitionTime": self.now}
        self.api.merge(Node, node, {"status": {"conditions": [*others, condition]}})

    def add_pod(self, node, name="web", **labels):
        owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "uid": name, "controller": True}
        if not self.api.peek("Namespace", "shop"):
            self.api.put({"kind": "Namespace", "metadata": {"name": "shop"}})
        metadata = {"name": name, "namespace": "shop", "labels": labels, "ownerReferences": [owner]}
        self.api.put(
            {"kind": "Pod", "metadata": metadata, "spec": {"nodeName": node}, "status": {"phase": "Running"}}
        )

    # The agent's part.

    def report(self, node, **facts):
        self._facts[node] = merged(self._facts[node], facts)
        self.api.merge(ManagedHost, node, {"status": {"agent": self._facts[node] | facts}})

    def claim(self, node):
        grant = self.host(node).spec.grant
        self.report(node, claim=None)
        self.report(node, claim={"grant": grant.id, "boot": grant.boot})
        return self.settle()

    def reboot(self, node, *, falls_back=False, ready="True"):
        """Claims the grant if it has not, and comes back in a new boot."""
        if not self.host(node).spec.attempt.claimed_at:
            self.claim(node)
        self.reboots.append(node)
        boot, goal = f"boot-{len(self.reboots)}", self.host(node).spec.attempt.goal
        self.report(node, boot=boot, prepared=None)
        if goal and not falls_back:
            self.report(node, booted=_booted(goal.release.digest), filesDigest=goal.files_digest)
        self.api.merge(Node, node, {"status": {"nodeInfo": {"bootID": boot}}})
        self.set_condition(node, ready)
        return self.settle()

    def hang(self, node):
        """Claims the grant, goes down, and is still down at the reboot timeout."""
        self.claim(node).set_condition(node, "Unknown")
        return self.wait(1801)

    def roll(self, falls_back=(), limit=100):
        """Reboots hosts as they are granted. Returns their names in order."""
        first = len(self.reboots)
        while len(self.reboots) - first < limit and (granted := self.at("Granted")):
            self.reboot(granted[0], falls_back=granted[0] in falls_back)
        return self.reboots[first:]

    def _play_agents(self):
        for host in self.api.all(ManagedHost):
            spec = host.spec
            if host.name in self.silent or spec.driver == "external":
                continue
            self.report(
                host.name, prepared=spec.desired and spec.desired.id, released=bool(spec.offboarding_since)
            )

    # The controller's part.

    def plan(self):
        """One pass. Nothing is written."""
        inputs = {kind: Input(installed=False) for kind in self.api.missing}
        inputs |= {kind: Input(error="forbidden") for kind in self.unreadable}
        objects = (each for kind in self.api.objects.values() for each in kind.values())
        snapshot = snapshot_of(*objects, inputs=inputs, answers=self.resolutions, settings=self.settings)
        result = plan(snapshot, self.now, self._memo)
        for error in result.errors.values() if self.strict else ():
            raise error
        return result

    def settle(self):
        """Plans and applies until nothing changes."""
        for _ in range(200):
            before = len(self.api.history), dict(self.resolutions)
            self.now += timedelta(milliseconds=1)
            self.step()
            self._play_agents()
            if (len(self.api.history), self.resolutions) == before:
                return self
        raise AssertionError(f"it never settles: {self.plan().actions}")

    def step(self):
        for action in self.plan().actions:
            self._apply(action)

    def wait(self, seconds):
        self.now += timedelta(seconds=seconds)
        return self.settle()

    def _apply(self, action):
        if isinstance(action, LookUp):
            digest = action.subject.partition("@")[2] or self.tags.get(action.subject)
            self.resolutions[action] = Resolution(
                self.now, digest=digest or "", error="" if digest else "no such tag"
            )
        elif isinstance(action, Evict):
            self.evicted.append(action.name)
        else:
            self.writes += 1
            self.events += [note.reason for note in action.events]
            perform(self.api, action)

    # Looking.

    def host(self, name):
        return self.api.peek(ManagedHost, name)

    def node(self, name):
        return self.api.peek(Node, name)

    def pool(self, name="workers"):
        return self.api.peek(HostPool, name)

    def state(self, name="workers"):
        return self.api.peek(HostPoolState, name).spec

    def revision(self, name):
        return self.api.peek(HostRevision, name).spec

    def at(self, step):
        return [h.name for h in self.api.all(ManagedHost) if h.spec.attempt and h.spec.attempt.step == step]

    def slots(self):
        return [host.name for host in self.api.all(ManagedHost) if host.spec.attempt]

    def staged(self):
        return [host.name for host in self.api.all(ManagedHost) if host.spec.desired]

    def cordoned(self):
        return [node.name for node in self.api.all(Node) if node.spec.unschedulable]

    def running(self):
        """A letter a host: `BAA`."""
        return "".join(host.status.agent.booted.digest[-1].upper() for host in self.api.all(ManagedHost))

    def says(self, type_, pool="workers"):
        condition = self.pool(pool).status.condition(type_)
        return f"{condition.status} {condition.reason}"

    def message(self, type_, pool="workers"):
        return self.pool(pool).status.condition(type_).message

    def traces(self, node):
        """Whatever is on a Node beyond what `add_node` put there."""
        raw = self.api.peek("Node", node)
        labels = {key: value for key, value in raw["metadata"]["labels"].items() if key != "pool"}
        return labels | raw["metadata"].get("annotations", {}) | raw.get("spec", {})


def proven(hosts=3, spec=None):
    """A board on A, with B already running in another pool, so that slow start is over."""
    board = Board(hosts, spec)
    board.add_pool("elsewhere", ["other"], image(B), runs=B)
    return board


def _booted(digest):
    return {"image": f"{REPOSITORY}:stable", "digest": digest}
