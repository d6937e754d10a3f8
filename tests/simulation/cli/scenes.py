"""States of the simulated pool `workers` that several commands are tried in."""

from datetime import timedelta

from haulout.api import names
from haulout.api.external.core import micro_time
from haulout.api.host import Step
from haulout.api.patch import merged
from haulout.sandbox.hosts.machine import Fate
from tests.simulation.admin import FIRST_IMAGE, STABLE
from tests.simulation.workloads import App

CLOSED = {"windows": [{"days": ["Sun"], "start": "03:00", "end": "04:00"}]}


def roll(world, fate=Fate.GOOD):
    """Moves the pool to a new image, which is returned."""
    image = world.admin.publish(fate)
    world.admin.move("workers", image)
    return image


def roll_to_the_end(world, fate=Fate.GOOD):
    image = roll(world, fate)
    world.settle(200)
    return image


def roll_until(world, step, node="workers-1"):
    roll(world)
    world.run_until(lambda: world.step_of(node) == step)


def undo(world, pool="workers"):
    world.admin.request(pool, "undo")
    world.settle(200)


def await_canary(world):
    """Both pools follow a tag. Its new image, which is returned, has begun a day's soak in `canary`."""
    follow = {"image": STABLE, "pollIntervalSeconds": 60}
    world.admin.tag(FIRST_IMAGE, STABLE)
    world.settled_pool("canary", 1, bootc=follow)
    world.admin.edit("workers", bootc=follow, rollout={"after": [{"pool": "canary", "soakSeconds": 86400}]})
    world.run(5)
    image = world.admin.publish(tags=[STABLE])
    world.run(250)
    return image


def guard(world, *nodes):
    """Puts a pod on each node, under a budget that allows no eviction."""
    world.workloads.add(App("db", replicas=len(nodes), min_available=len(nodes), prefers=nodes))
    world.run(10)


def block_a_drain(world):
    guard(world, *world.nodes)
    roll_until(world, Step.DRAINING)
    world.run(20)


def offer(world, **contents):
    """Makes a platform change pending, and returns the revision's name."""
    world.admin.platform("ca", **contents)
    world.run(5)
    return world.pool("workers").status.pending.revision


def lead(world, namespace=names.DEFAULT_NAMESPACE, renewed_ago=0):
    renewed = micro_time(world.timeline.now() - timedelta(seconds=renewed_ago))
    spec = {"holderIdentity": "controller-1", "leaseDurationSeconds": 15, "renewTime": renewed}
    if world.api.peek("Lease", key := f"{namespace}/{names.LEADER_LEASE}"):
        world.admin.api.merge("Lease", key, {"spec": spec})
    else:
        world.admin.put("Lease", names.LEADER_LEASE, spec, namespace=namespace)


def manifest(kind, name, spec):
    return {"apiVersion": names.API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}


def edited(world, pool="workers", **spec):
    return manifest("HostPool", pool, merged(world.api.peek("HostPool", pool)["spec"], spec))
