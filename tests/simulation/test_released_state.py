"""What a released Haulout stored in the middle of a rollout opens in this one, and the rollout finishes.

Each file in `tests/data/format-1` holds the API objects, and the hosts' files with the agents' state, as the
first release wrote them in the simulation. Of three hosts one is updated, one is in the named step, and one
has staged. Never write these files again with a later Haulout.
"""

import json
from pathlib import Path

import msgspec
import pytest

from haulout.agent.filesystem import Entry
from haulout.api.host import ManagedHost
from haulout.api.marks import marks_of
from haulout.api.pool import HostPool
from haulout.api.state import HostPoolState, HostRevision
from haulout.sandbox.hosts.bootc import Deployment
from haulout.sandbox.hosts.machine import Why
from tests.simulation.admin import FIRST_IMAGE
from tests.simulation.world import World

FOLDER = Path(__file__).parents[1] / "data" / "format-1"
KINDS = {kind.KIND: kind for kind in (HostPool, HostPoolState, HostRevision, ManagedHost)}
every_step = pytest.mark.parametrize("step", ["draining", "granted", "rebooting", "soaking"])


def load(step):
    return json.loads((FOLDER / f"{step}.json").read_text())


def restore(stored):
    """The judges are off, because they would miss the history that led here."""
    world = World(judged=False)
    world.stop_controller()
    image = world.admin.publish()
    world.run(stored["seconds"])
    for name, host in stored["hosts"].items():
        machine = world.add_node(name).machine
        world.admin.delete("Node", name)
        if host["booted"] != FIRST_IMAGE:
            machine.booted = Deployment(host["booted"], world.catalog.look_up(host["booted"]))
            machine.entries.insert(0, machine.booted)
        if staged := host["staged"]:
            reference = staged["reference"]
            machine.stage(reference, world.catalog.look_up(reference), None, locked=staged["locked"])
        for path, file in host["files"].items():
            machine.files.write(path, Entry(file["text"].encode(), file["mode"]))
        machine.boot_id = host["bootID"]
        machine.files.write("/proc/sys/kernel/random/boot_id", Entry(machine.boot_id.encode()))
        machine.boots *= 10  # The simulator numbers its boot IDs, and must not repeat a stored one.
    for manifest in stored["objects"]:
        world.admin.api.put(manifest)
    for name, host in stored["hosts"].items():
        if host["shuttingDown"]:
            world.nodes[name].machine.reboot(Why.REQUESTED)
    world.start_controller()
    return world, image


@every_step
def test_the_rollout_finishes_with_no_extra_reboot(step):
    world, image = restore(load(step))
    world.settle()
    assert (world.verdict("w"), world.running(), world.cordoned()) == ("Ready", [image] * 3, [])
    assert world.reboots() == [0, int(step != "soaking"), 1]
    assert [node.files for node in world.nodes.values()] == [{"/etc/sim/motd": "two"}] * 3
    assert [outcome.result for outcome in world.state("w").outcomes] == ["Succeeded"] * 6


@every_step
def test_no_stored_field_is_lost(step):
    def contains(whole, part):
        if isinstance(part, dict):
            return all(key in whole and contains(whole[key], value) for key, value in part.items())
        if isinstance(part, list):
            return len(whole) == len(part) and all(map(contains, whole, part))
        return whole == part

    world, _ = restore(load(step))
    for manifest in load(step)["objects"]:
        name = manifest["metadata"]["name"]
        if manifest["kind"] == "Node":
            stored = json.loads(manifest["metadata"]["annotations"]["haulout.dev/marks"])
            assert json.loads(msgspec.json.encode(marks_of(world.node(name)))) == stored
        elif manifest["kind"] != "HostPool":  # A pool is written by hand, with values that equal defaults.
            read = json.loads(msgspec.json.encode(world.api.peek(KINDS[manifest["kind"]], name)))
            assert contains(read, {key: manifest[key] for key in ("spec", "status") if key in manifest})
