"""The real loop on an API in memory, for tests that bring a small planner."""

from haulout.api.external.core import Node
from haulout.api.meta import ObjectMeta
from haulout.controller.loop import Loop
from haulout.controller.metrics import Metrics
from haulout.plan.core.actions import Event, Patch
from haulout.plan.core.result import Plan
from haulout.plan.core.snapshot import Settings
from haulout.runtime.applier import Applier
from haulout.runtime.clock import SteadyClock, utc_now
from tests.support.memory_api import MemoryApi
from tests.support.running import running
from tests.support.waiting import eventually_async


class Rig:
    def __init__(self, nodes):
        self.api, self.snapshots = MemoryApi(), []
        self.applier = Applier(self.api, Settings())
        for number in range(nodes):
            self.api.put(Node(metadata=ObjectMeta(f"n{number}")))

    def looping(self, planner):
        def recording(snapshot, now):
            self.snapshots.append(snapshot)
            return planner(snapshot, now)

        return running(Loop(self.api, self.applier, recording, Metrics({}, utc_now), SteadyClock()).run())

    def cordoned(self):
        return {node.name for node in self.api.all(Node) if node.spec.unschedulable}

    def before_each_patch(self, hook):
        patch = self.api.patch

        async def hooked(kind, name, *arguments, **options):
            await hook(name)
            return await patch(kind, name, *arguments, **options)

        self.api.patch = hooked

    async def falls_quiet(self):
        counts = []
        await eventually_async(
            lambda: counts.append(len(self.snapshots)) or counts[-3:] == counts[-1:] * 3, 10
        )


def cordon_all(snapshot, now):
    return Plan(
        [
            Patch(node, {"spec": {"unschedulable": True}}, events=(Event(node, "Cordoned", "closed"),))
            for node in snapshot.read(Node)
            if not node.spec.unschedulable
        ]
    )
