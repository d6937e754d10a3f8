"""A short failure starts the soak again."""

import pytest

from tests.simulation.verdicts import quarantined, results, soaking


@pytest.mark.parametrize("seen", [True, False])
def test_a_moment_of_not_ready_starts_the_soak_again(world, seen):
    node = soaking(world)
    world.run(40)
    if not seen:
        world.stop_controller()
        world.start_controller(after=3)
    node.blink(1)
    world.run(55)
    assert results(world) == []
    world.finish()
    assert (results(world), quarantined(world)) == ([f"w-{n} Succeeded" for n in (1, 2, 3)], False)


@pytest.mark.parametrize(
    ("blinks", "seconds", "words"), [(4, 1, "keeps being"), (1, 400, "could not finish")]
)
def test_a_soak_that_cannot_finish_fails(world, blinks, seconds, words):
    node = soaking(world)
    for _ in range(blinks):
        node.blink(seconds)
        world.run(20)
    world.run_until(lambda: results(world))
    assert (results(world), words in world.state("w").outcomes[0].explanation) == (["w-1 Unhealthy"], True)


def test_a_change_of_leader_does_not_interrupt_a_soak(world):
    soaking(world)
    for _ in range(5):
        world.restart_controller()
        world.run(10)
    world.run(10)
    assert results(world) == ["w-1 Succeeded"]
