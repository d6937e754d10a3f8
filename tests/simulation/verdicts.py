"""What the scenarios about judging a release share."""

from haulout.api.host import Step
from haulout.api.policy import QuarantinedRelease

DEFAULT_TIMES = {"rebootTimeoutSeconds": 1800, "minReadySeconds": 60}
CLOSED = {"windows": [{"days": ["Sat"], "start": "03:00", "end": "04:00"}]}


def results(world, pool="w"):
    return [f"{outcome.host} {outcome.result}" for outcome in world.state(pool).outcomes]


def quarantined(world):
    return bool(world.api.all(QuarantinedRelease))


def soaking(world, size=3, **spec):
    """The first host of a good release has been back in service for a few seconds."""
    nodes = world.settled_pool("w", size, disruption=DEFAULT_TIMES, **spec)
    world.roll_out("w")
    world.run_to("w-1", Step.SOAKING)
    world.run(5)
    return nodes[0]


def breaking(world, daemon, pool="w"):
    image = world.admin.publish()
    daemon.broken_on.add(world.admin.release_of(image))
    world.admin.move(pool, image)
    return image
