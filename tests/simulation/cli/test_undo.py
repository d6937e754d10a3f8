"""`undo` only goes further back, and does what it showed."""

import pytest

from haulout.api.host import Step
from tests.simulation.admin import FIRST_IMAGE, REPOSITORY
from tests.simulation.cli.scenes import roll, roll_to_the_end, undo


def test_each_undo_goes_further_back_until_nothing_is_left(world, cli):
    second = roll_to_the_end(world)
    roll_to_the_end(world)
    for image in (second, FIRST_IMAGE):
        assert "the undo reboots 3 of 3 hosts, 1 at a time" in cli("undo", "workers").stdout
        world.settle(200)
        assert world.running() == [image] * 3
    assert "no earlier revision" in cli.error("undo", "workers")
    undo(world)
    assert (world.running(), world.reboots()) == ([FIRST_IMAGE] * 3, [4] * 3)


def test_it_counts_a_host_that_is_rebooting_into_the_target(world, cli):
    roll(world)
    world.run_to("workers-2", Step.REBOOTING)
    assert "Reboots  workers-1, workers-2\n" in cli("undo", "workers").stdout
    world.settle(200)
    assert world.reboots() == [2, 2, 0]


def test_on_a_terminal_it_asks(world, cli, answer):
    first = world.state("workers").target
    roll_to_the_end(world)
    answer(lambda question: False)
    assert "not confirmed" in cli.error("undo", "workers")
    assert cli.api.writes == []
    assert cli.json("undo", "workers", "--yes")["subject"] == first


@pytest.mark.parametrize("meanwhile", [undo, roll, lambda world: (world.stop_controller(), roll(world))])
def test_it_does_nothing_if_the_pool_has_moved_since_it_asked(world, cli, answer, meanwhile):
    roll_to_the_end(world)
    answer(lambda question: meanwhile(world) or True)
    assert "nothing was changed" in cli.error("undo", "workers")
    assert cli.api.writes == []


def test_it_does_not_guess_before_the_latest_edit_is_seen(world, cli):
    roll_to_the_end(world)
    world.stop_controller()
    roll(world)
    assert "name the revision with --to" in cli.error("undo", "workers", "--timeout=0")


def test_what_was_backed_out_can_be_taken_on_purpose_with_a_warning(world, cli):
    image = roll_to_the_end(world)
    left = world.state("workers").target
    undo(world)
    assert world.reason("workers", "RolloutPending") == "Undone"
    assert "backed out" in world.events("RolloutPending")[-1].message
    assert "this one brings it back" in cli("undo", "workers", "--to", left).stdout
    world.settle(200)
    undo(world)
    assert "which an undo has backed out" in cli("approve", "workers", "--yes").stderr
    world.settle(200)
    assert world.running() == [image] * 3


@pytest.mark.parametrize("seconds", [5, 600], ids=["during the undo", "after it"])
def test_another_tag_of_the_same_digest_has_its_own_cause_and_time(world, cli, seconds):
    roll_to_the_end(world)
    world.admin.signal("Active")  # It holds an update, and never an undo.
    cli("undo", "workers")
    world.run(seconds)
    world.admin.tag(FIRST_IMAGE, f"{REPOSITORY}:again")
    world.admin.move("workers", f"{REPOSITORY}:again")
    edited = world.timeline.now()
    world.settle(200)
    undone, renamed = world.state("workers").history[-2:]
    assert (undone.cause, renamed.cause) == ("Undo", "OwnerChange")
    assert undone.at < edited <= renamed.at <= renamed.deployed_at
    assert (world.running(), world.reboots()) == ([FIRST_IMAGE] * 3, [2] * 3)
