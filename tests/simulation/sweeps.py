"""Enumeration: a main scenario is run again and again, with one mishap at each of Haulout's writes in turn.

Writes to a host's disk, and commands that change it, count as writes. Every run must keep the promises and
end exactly as the run without a mishap does.
"""

from collections.abc import Callable
from typing import NamedTuple

from haulout.api.host import Step
from haulout.sandbox.hosts.machine import Fate, Timing
from tests.simulation import packages
from tests.simulation.admin import FIRST_IMAGE, files, health
from tests.simulation.link import Mishap
from tests.simulation.promises import Breach
from tests.simulation.workloads import App, surging
from tests.simulation.world import World

_TIMING = Timing(download=1, shutdown=1, boot=5, action=0.2)


def _pool(world, size, driver="bootc", **spec):
    for number in range(size):
        world.add_node(f"w-{number + 1}", driver, {"pool": "w"}, _TIMING)
    world.as_found = world.appearance()
    world.admin.create_pool("w", driver, **spec)
    world.settle(quiet=10)


def bootc_rollout(world):
    world.admin.install_health_check()
    _pool(world, 2)
    world.workloads.add(App("web", prefers=("w-2",)))
    world.admin.edit("w", bootc={"image": world.admin.publish(), "files": files(a="1")})


def surge(world):
    _pool(world, 2)
    world.workloads.add(app := surging(prefers=("w-1",)))
    world.run(10)
    world.admin.request("w", "reboot", "w-1")
    return app


def surge_that_is_undone(world):
    """It is paused while the replacement does not start, and begins again later."""
    app = surge(world)
    app.starts = False

    def resume():
        app.starts = True
        world.admin.pause("w", False)

    world.timeline.after(60, lambda: world.admin.pause("w"))
    world.timeline.after(200, resume)


def bottlerocket_rollout(world):
    _pool(world, 1, "bottlerocket")
    world.roll_out("w")


def kernel_update(world):
    _pool(world, 1, "packages")
    packages.install_kernel(world, packages.hosts_of(world))


def trip_and_rollback(world):
    _pool(world, 3, crashTolerance={"failureThreshold": 1, "onTrip": "Rollback"})
    release = world.admin.release_of(world.roll_out("w"))
    world.nodes["w-2"].machine.fates[release] = Fate.BOOT_LOADER
    world.run_to("w-2", Step.REBOOTING)


def repair_by_reboot(world):
    _pool(world, 1, health=health("Reboot"))
    world.nodes["w-1"].sicken()


def repair_by_fencing(world):
    _pool(world, 1, health=health("Reboot", "Template"))
    world.nodes["w-1"].machine.power_off()


def maintenance(world):
    _pool(world, 2, health=health("Reboot"))
    world.workloads.add(App("web", prefers=("w-1",)))
    world.admin.start_maintenance("w-1")
    world.timeline.after(100, world.nodes["w-1"].machine.power_off)
    world.timeline.after(250, world.nodes["w-1"].machine.power_cut)
    world.timeline.after(250, lambda: world.admin.end_maintenance("w-1"))


def _deletion(threshold):
    def begin(world):
        _pool(world, 2, deletion={"thresholdPercent": threshold})
        world.roll_out("w")
        world.run_to("w-1", Step.SOAKING)
        world.admin.delete("HostPool", "w")
        world.run(0.001)

    return begin


SCENARIOS: dict[str, Callable] = {
    "bootc rollout": bootc_rollout,
    "bottlerocket rollout": bottlerocket_rollout,
    "kernel update": kernel_update,
    "surge": surge,
    "surge that is undone": surge_that_is_undone,
    "trip and rollback": trip_and_rollback,
    "repair by reboot": repair_by_reboot,
    "repair by fencing": repair_by_fencing,
    "maintenance": maintenance,
    "deletion below the threshold": _deletion(51),
    "deletion on the threshold": _deletion(50),
    "deletion above the threshold": _deletion(49),
}


class Point(NamedTuple):
    """One run of a scenario. Write 0 never comes."""

    scenario: str
    write: int = 0
    mishap: Mishap | None = None

    def run(self, world):
        SCENARIOS[self.scenario](world)
        first = world.effects
        _strike(world, first + self.write, self.mishap)
        world.settle(quiet=400)
        writes = world.effects - first
        world.finish()
        if world.pool("w") is None:
            _require_as_found(world)
        return writes, _ending(world)


class DeletionPoint(NamedTuple):
    """The pool is deleted at one write of a rollout, and a mishap strikes a given number of writes later."""

    write: int
    later: int = 0
    mishap: Mishap | None = None

    def run(self, world):
        _pool(world, 3, deletion={"thresholdPercent": 50})
        world.workloads.add(App("web", prefers=("w-2",)))
        first, image = world.effects, world.roll_out("w")
        world.run(600, until=lambda: world.effects >= first + self.write)
        writes = world.effects - first
        world.admin.delete("HostPool", "w")
        _strike(world, world.effects + self.later, self.mishap)
        world.finish()
        _require_as_found(world)
        directions = {
            entry.new.raw["spec"].get("deletion", {}).get("direction")
            for entry in world.ledger.history("HostPoolState", "w")
            if entry.new
        } - {None}
        ends = {"RollForward": [image], "RollBack": [FIRST_IMAGE]}
        allowed = [image, FIRST_IMAGE] if not directions else ends[min(directions)]
        if len(directions) > 1 or not any(world.running() == [each] * 3 for each in allowed):
            raise Breach("clean", f"after deciding {sorted(directions)} the hosts run {world.running()}")
        return writes, min(directions, default=None)


def _strike(world, at, mishap):
    def fate(number, author):
        late_agent = mishap is Mishap.LATE and author.role == "agent"
        return mishap if number == at and not late_agent else None

    world.fate_of_effect = fate


def _require_as_found(world):
    if world.pool("w") or world.appearance() != world.as_found:
        raise Breach("clean", f"the Nodes end as {world.appearance()}")


def _ending(world):
    state = world.api.peek("HostPoolState", "w")
    # A mishap may change which host goes first.
    outcomes = sorted(state["spec"].get("outcomes", ()), key=lambda each: each["host"]) if state else ()
    return {
        "machines": [(node.reboots, node.machine.release, node.files) for node in world.nodes.values()],
        "fenced": world.remediator.fenced,
        "outcomes": [(each["host"], each["result"]) for each in outcomes],
        "quarantines": sorted(world.api.objects["QuarantinedRelease"]),
        "verdict": state and world.verdict("w"),
    }


class Trial:
    """Runs a point, and compares its end with `expected` if that is given."""

    def __init__(self, point, expected=None):
        self.point, self.expected, self.worlds = point, expected, []

    def __str__(self):
        return repr(self.point)

    def run(self):
        self.worlds.append(World())
        _, ending = self.point.run(self.worlds[-1])
        if self.expected and ending != self.expected:
            raise Breach("once", f"it ends as {ending}, and without the mishap as {self.expected}")


def at_every_write(scenario, mishaps=tuple(Mishap)):
    writes, ending = Point(scenario).run(World())
    return [Trial(Point(scenario, n + 1, mishap), ending) for n in range(writes) for mishap in mishaps]


def deletions_at_every_write(crashes):
    """`crashes(write)` gives, for a deletion at that write, how many writes later to crash in each run."""
    writes, _ = DeletionPoint(10**6).run(World())
    return [
        Trial(DeletionPoint(write, later, Mishap.CRASH_AFTER))
        for write in range(writes + 1)
        for later in crashes(write)
    ]


def everything():
    trials = [trial for scenario in SCENARIOS for trial in at_every_write(scenario)]
    return trials + deletions_at_every_write(lambda write: range(80))
