"""A request that fails now and then is no loss of the API server."""

from tests.simulation.admin import health


def test_a_failed_request_in_each_settle_time_holds_no_repair(world):
    (node,) = world.settled_pool("w", 1, health=health("Reboot", settleSeconds=200))
    node.sicken()
    for _ in range(4):
        world.controller.lose_api(1)
        world.run(100)
    assert world.reboots() == [1]
