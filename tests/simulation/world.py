"""A whole cluster in one object: the API, the nodes, Haulout, the people, and the judges of the promises."""

import itertools
import random
from functools import partial

from haulout.api import names
from haulout.api.external.core import Node
from haulout.api.host import ManagedHost
from haulout.api.pool import HostPool
from haulout.api.state import HostPoolState
from haulout.plan.core.snapshot import Settings
from haulout.sandbox.hosts.bootc import BootcMachine
from haulout.sandbox.hosts.bottlerocket import BottlerocketMachine
from haulout.sandbox.hosts.machine import Fate, Timing
from haulout.sandbox.hosts.packages import PackageMachine
from tests.simulation.admin import FIRST_IMAGE, FIRST_VERSION, Admin
from tests.simulation.clocks import Clocks
from tests.simulation.controller import Controller
from tests.simulation.daemon_sets import DaemonSets
from tests.simulation.gates import Gates
from tests.simulation.ledger import Author, Ledger
from tests.simulation.link import Mishap
from tests.simulation.node import SimNode
from tests.simulation.promises import Breach, Promises
from tests.simulation.remediator import Remediator
from tests.simulation.timeline import Alarm, Timeline
from tests.simulation.transcript import transcript
from tests.simulation.workloads import NAMESPACE, Workloads
from tests.support.catalog import Catalog
from tests.support.memory_api import MemoryApi

QUIET_SECONDS = 1000
"""Longer than any poll and any timeout that the simulation's pools have by default."""
SILENCE_SECONDS = 2000
_LONGEST_WAIT_SECONDS = 8000
PATIENCE_SECONDS = 20 * 3600
_STEPS = 400_000


class World:
    def __init__(self, seed=0, *, judged=True):
        self.rng = random.Random(seed)
        self.timeline = Timeline()
        self.clocks = Clocks(self.timeline)
        self.api = MemoryApi(self.timeline.now, require_namespaces=True)
        self.ledger = Ledger(self.api, self.timeline)
        self.catalog = Catalog()
        self.settings = Settings()
        """A controller reads them when it starts."""
        self.updates = {}
        self.nodes = {}
        self.notes = []
        """The events that Haulout has sent."""
        self.controller = None
        self.outage_ends = 0
        """When the latest loss of the API server by the whole cluster ends."""
        self.effects = 0
        """How often Haulout has been about to write, to the API or to a host."""
        self.fate_of_effect = lambda number, author: None
        """May return a Mishap."""
        self.refuses = lambda what, patch: False
        """Whether an admission policy refuses a patch, such as `patch Node w-1`."""
        self.depose_at = ""
        """The leader is deposed at its next write that begins so, such as `patch Node`."""
        self.late_write_lands = None
        """A deposed leader's write arrives once this returns True. If it is None, at a random time."""
        self.last_write = 0.0
        self.api_lost_until = 0.0
        """When a controller was last without the API server."""
        self._terms = itertools.count(1)
        self._steps = 0
        self._election = Alarm(self.timeline, self._elect)

        self.admin = Admin(self)
        self.workloads = Workloads(self)
        self.daemon_sets = DaemonSets(self)
        self.gates = Gates(self)
        self.remediator = Remediator(self)
        self.promises = Promises(self, judged=judged)
        self.api.observers.append(self._broadcast)
        self._install()

    def _install(self):
        self.api.missing.update(("ClusterVersion", "MachineConfigPool", "NodeHealthCheck", "BootcNodePool"))
        for namespace in (names.DEFAULT_NAMESPACE, NAMESPACE):
            self.api.put({"kind": "Namespace", "metadata": {"name": namespace}})
        self.api.put(
            {"kind": "DaemonSet", "metadata": {"name": "agent", "namespace": names.DEFAULT_NAMESPACE}}
        )
        self.remediator.install()
        self.admin.publish()
        self.admin.publish_version()
        self.start_controller()

    # Building it.

    def add_node(self, name, driver="bootc", labels=None, timing=None, image=FIRST_IMAGE, **options):
        def clock():
            return self.timeline.seconds

        timing = timing or Timing(
            download=4, shutdown=3, boot=self.rng.choice((15, 60)), failing=5, action=0.4
        )
        if driver == "bottlerocket":
            machine = BottlerocketMachine(name, clock, self.updates, FIRST_VERSION, timing=timing, **options)
        elif driver == "packages":
            machine = PackageMachine(name, clock, timing=timing, **options)
        else:
            machine = BootcMachine(name, clock, self.catalog.look_up, image, timing=timing, **options)
        node = self.nodes[name] = SimNode(self, machine, labels or {})
        self.promises.watch(node)
        node.kubelet.register()
        return node

    def add_pool(self, name, size, driver="bootc", **spec):
        """Nodes `NAME-1` and so on, and a pool that they already match unless `spec` says otherwise."""
        nodes = [self.add_node(f"{name}-{number + 1}", driver, {"pool": name}) for number in range(size)]
        self.admin.create_pool(name, driver, **spec)
        return nodes

    def settled_pool(self, name, size, driver="bootc", **spec):
        nodes = self.add_pool(name, size, driver, **spec)
        self.settle(quiet=20)
        return nodes

    def roll_out(self, pool, fate=Fate.GOOD):
        """Publishes a release, points the pool at it, and returns its image or version."""
        publish = self.admin.publish if self.pool(pool).spec.bootc else self.admin.publish_version
        source = publish(fate)
        self.admin.move(pool, source)
        return source

    # Haulout's processes.

    def restart_controller(self):
        self.stop_controller()
        self.start_controller(after=1)

    def start_controller(self, after=0):
        self._election.set(after)

    def stop_controller(self):
        if self.controller:
            self.controller.link.die()
        self._election.clear()

    def lose_api(self, seconds):
        """The controller, every agent and every kubelet lose the API server."""
        self.outage_ends = max(self.outage_ends, self.timeline.seconds + seconds)
        if self.controller:
            self.controller.lose_api(seconds)
        for node in self.nodes.values():
            node.partition(seconds)
            node.cut_off()
            self.timeline.after(seconds, partial(node.cut_off, False))

    def _elect(self):
        self.controller = Controller(self, Author("controller", f"#{next(self._terms)}"), self._leader_died)

    def _leader_died(self):
        self.controller = None
        self.clocks.leader_died()
        self.start_controller(after=self.rng.uniform(1, 15))

    def wake_pods(self):
        self.workloads.wake()
        self.daemon_sets.wake()

    def latency(self):
        return 0.002 + 0.008 * self.rng.random()

    def mishap_for(self, author, what):
        self.effects += 1
        if self.depose_at and author.role == "controller" and what.startswith(self.depose_at):
            self.depose_at = ""
            return Mishap.LATE
        return self.fate_of_effect(self.effects, author)

    def _broadcast(self, event):
        entry = self.ledger.entries[-1]
        if entry.author.is_haulout and entry.kind != "Lease":
            self.last_write = entry.seconds
        if self.controller:
            self.controller.hear(event)
        if node := self.nodes.get(entry.key):
            if entry.kind == "ManagedHost" and node.agent:
                node.agent.host_changed()
            elif entry.kind == "Node":
                node.node_changed()

    # Running it.

    def run(self, seconds, until=lambda: False):
        return self._run(self.timeline.seconds + seconds, until)

    def run_until(self, reached, within=7200):
        __tracebackhide__ = True
        assert self.run(within, reached), f"it did not happen within {within} s"

    def run_to(self, node, step):
        """Until the node's attempt is at that step, or for None, until it has no slot."""
        __tracebackhide__ = True
        self.run_until(lambda: self.step_of(node) == step)

    def settle(self, quiet=QUIET_SECONDS):
        """Runs until Haulout has written nothing for a while."""
        began = self.timeline.seconds
        while (end := max(began, self.last_write) + quiet) > self.timeline.seconds:
            if end > began + PATIENCE_SECONDS:
                raise Breach("settles", f"Haulout is still writing after {PATIENCE_SECONDS // 3600} hours")
            self._run(end, lambda: False)

    def finish(self):
        """The liveness phase: it must converge or halt with a reason, clean up, and fall silent."""
        self.fate_of_effect, self.depose_at = lambda number, author: None, ""
        self.settle(SILENCE_SECONDS)
        if any(self.verdict(name) == "Reconciling" for name in self.api.objects["HostPool"]):
            self.settle(_LONGEST_WAIT_SECONDS)
        self.promises.at_the_end()

    def _run(self, limit, reached):
        __tracebackhide__ = True
        step, promises = self.timeline.step, self.promises
        while not promises.breach:
            if reached():
                return True
            if not step(limit):
                return False
            self._steps += 1
            if self._steps > _STEPS * (1 + len(self.nodes) // 10):
                raise Breach("settles", "something spins")
        raise promises.breach

    # Looking at it.

    def pool(self, name):
        return self.api.peek(HostPool, name)

    def state(self, name):
        return self.api.peek(HostPoolState, name).spec

    def host(self, name):
        return self.api.peek(ManagedHost, name)

    def node(self, name):
        return self.api.peek(Node, name)

    def condition(self, pool, type_):
        return self.pool(pool).status.condition(type_)

    def reason(self, pool, type_):
        return self.condition(pool, type_).reason

    def message(self, pool, type_="Ready"):
        return self.condition(pool, type_).message

    def verdict(self, pool):
        """`Ready`, `Stalled` or `Reconciling`."""
        true = [each.type for each in self.pool(pool).status.conditions if each.status == "True"]
        return next((type_ for type_ in ("Ready", "Stalled") if type_ in true), "Reconciling")

    def step_of(self, name):
        host = self.host(name)
        return host and host.spec.attempt and host.spec.attempt.step

    def staged(self):
        return [name for name, node in self.nodes.items() if node.machine.staged_release]

    def reboots(self):
        return [node.reboots for node in self.nodes.values()]

    def running(self):
        """For each machine, the first image or version under which its release was published."""
        sources = self.admin.meanings.items()
        return [
            next(s for s, each in sources if each == {node.machine.release}) for node in self.nodes.values()
        ]

    def appearance(self):
        """All that Haulout could leave on the Nodes."""
        nodes = self.api.objects["Node"].items()
        return {name: (n.meta.get("labels"), n.meta.get("annotations"), n.raw["spec"]) for name, n in nodes}

    def cordoned(self):
        return [node.name for node in self.api.all(Node) if node.spec.unschedulable]

    def reboot_order(self):
        boots = [(boot.at, name) for name, node in self.nodes.items() for boot in node.requested_boots]
        return [name for _, name in sorted(boots)]

    def most_at_once(self, counts, kind=Node):
        """The largest number of objects, at any moment so far, for which `counts` was true."""
        present, most = set(), 0
        for entry in self.ledger.entries:
            if entry.kind == kind.KIND:
                (present.add if entry.new and counts(entry.new.decode(kind)) else present.discard)(entry.key)
                most = max(most, len(present))
        return most

    def most_in_slots(self):
        return self.most_at_once(lambda host: host.spec.attempt, ManagedHost)

    def events(self, reason):
        return [note for note in self.notes if note.reason == reason]

    def transcript(self):
        return transcript(self.ledger)
