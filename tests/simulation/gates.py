"""What HealthGates look at: storage that rebuilds after each reboot, an app's errors, and a Prometheus."""

import json
import random
from functools import lru_cache

from haulout.api.gate import Finding, HealthGate
from haulout.probes import evaluator
from haulout.runtime.probes import Probers
from haulout.sandbox.hosts.machine import Power
from tests.simulation.ledger import Author
from tests.simulation.timeline import Alarm, sleep

OPERATOR = Author("operator")
KIND = "Report"
URL = "http://prometheus.example"
EXPRESSIONS = {"storage": "object.status.health == 'OK'", "errors": "!(node in object.status.failing)"}


class Gates:
    """Each gate checks the Report of its own name."""

    def __init__(self, world):
        self.probers = Probers(self._evaluate, self._ask_prometheus)
        self.report_seconds = 5
        """How long the storage goes on saying what it said before."""
        self.rebuild_seconds = 40
        self.raises_errors = lambda release: False
        self.prometheus = lambda query: Finding("True", "Passing", "the query returns nothing")
        self._world = world
        self._sound_at = 0.0
        self._listening = set()
        self._alarm = Alarm(world.timeline, self._report)

    def add(self, name, **spec):
        self._api.put({"kind": KIND, "metadata": {"name": name}, "status": {"health": "OK", "failing": []}})
        check = {"apiVersion": "example.com/v1", "kind": KIND, "name": name, "expression": EXPRESSIONS[name]}
        self._world.admin.put(
            "HealthGate", name, {"resource": check, "judgesRelease": name == "errors"} | spec
        )
        for node in self._world.nodes.values():
            if node.name not in self._listening:
                self._listening.add(node.name)
                node.machine.listeners.append(self._power_changed)

    def add_at_random(self, rng):
        if rng.random() < 0.12:
            self.report_seconds, self.rebuild_seconds = rng.choice((1, 25)), rng.choice((0, 40))
            self.add("storage", passingSeconds=rng.choice((0, 30, 30)))
            for _ in range(rng.randint(0, 2)):
                seconds = rng.choice((5, 200))
                self._world.timeline.after(rng.uniform(0, 300), lambda s=seconds: self.degrade(s))
        if rng.random() < 0.06:
            first, salt = {node.machine.release for node in self._world.nodes.values()}, rng.random()
            self.raises_errors = lambda r: r not in first and random.Random(f"{salt}{r}").random() < 0.5
            self.add("errors", passingSeconds=rng.choice((0, 15)))

    def degrade(self, seconds):
        """As when a disk fails."""
        self._sound_at = max(self._sound_at, self._world.timeline.seconds + seconds)
        self._report()

    def gate(self, name):
        return self._world.api.peek(HealthGate, name)

    @property
    def _api(self):
        return self._world.ledger.as_(OPERATOR)

    def _power_changed(self, machine):
        self._sound_at = max(self._sound_at, self._world.timeline.seconds + self.rebuild_seconds)
        self._alarm.set(self.report_seconds)

    def _report(self):
        nodes = self._world.nodes.values()
        left = self._sound_at - self._world.timeline.seconds
        down = any(node.machine.power is not Power.UP and self._world.node(node.name) for node in nodes)
        statuses = {
            "storage": {"health": "WARN" if down or left > 1e-6 else "OK"},
            "errors": {"failing": [node.name for node in nodes if self.raises_errors(node.machine.release)]},
        }
        for name, status in statuses.items():
            if self._api.peek(KIND, name):
                self._api.merge(KIND, name, {"status": status})
        if left > 1e-6:
            self._alarm.set(left)

    async def _evaluate(self, expression, node, objects):
        """The real library, but in this process, since virtual time cannot wait for another."""

        async def ask(obj):
            return _answer(expression, node, obj and json.dumps({"status": obj.status}))

        await sleep(self._world.latency())
        return await evaluator.judge(ask, objects)

    async def _ask_prometheus(self, url, query, data_query, secret):
        await sleep(self._world.latency())
        return self.prometheus(query)


@lru_cache(maxsize=1000)
def _answer(expression, node, text):
    from haulout.probes.expressions import answer  # Most runs have no gate, and the import is slow.

    return answer(expression, node, text and json.loads(text))
