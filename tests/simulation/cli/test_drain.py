"""`haulout drain` and `uncordon` beside a controller that has slots of its own to give."""

import pytest

from haulout.api.external.core import Node
from haulout.api.host import ManagedHost, Step
from haulout.api.pool import HostPool
from haulout.kube.interface import ApiError
from tests.simulation.cli.scenes import block_a_drain, guard, roll, roll_until


@pytest.fixture
def forbid(world, cli):
    def take_away(*kinds):
        async def limited(kind, **selection):
            if kind in kinds and not selection.get("fields"):
                raise ApiError(403, f"{kind.PLURAL} is forbidden")
            return await world.api.list(kind, **selection)

        cli.api.list = limited

    return take_away


@pytest.mark.parametrize("step", [Step.DRAINING, Step.REBOOTING, Step.SOAKING])
@pytest.mark.parametrize("flags", [[], ["--exceed-budget"], ["--dry-run"]])
def test_a_node_that_holds_a_slot_is_not_drained(world, cli, step, flags):
    roll_until(world, step)
    world.run_until(lambda: "slot" in world.node("workers-1").metadata.annotations["haulout.dev/marks"])
    said = cli.error("drain", "workers-1", *flags)
    assert "workers-1 holds a slot" in said
    assert "`haulout maintenance start workers-1" in said
    assert cli.api.writes == []


def test_a_slot_that_is_given_just_before_the_cordon_is_noticed(world, cli):
    def give_a_slot():
        cli.api.before_write = lambda: None
        block_a_drain(world)

    cli.api.before_write = give_a_slot
    assert "workers-1 holds a slot" in cli.error("drain", "workers-1")


@pytest.mark.parametrize(
    ("scene", "nodes", "words"),
    [
        (lambda world: None, ["workers-1", "workers-2"], "workers-1, workers-2 would exceed the budget of 1"),
        (lambda world: world.admin.cordon("workers-1"), ["workers-2"], "with workers-1 unavailable already"),
        (block_a_drain, ["workers-2"], "with workers-1 unavailable already"),
        (lambda world: roll_until(world, Step.SOAKING), ["workers-3"], "with workers-1 unavailable already"),
    ],
)
def test_the_budget_is_not_exceeded(world, cli, scene, nodes, words):
    scene(world)
    said = cli.error("drain", *nodes)
    assert words in said
    assert "`haulout maintenance start" in said
    assert cli.api.writes == []


def test_the_budget_is_exceeded_on_request_and_a_repeated_drain_takes_nothing_more(world, cli):
    cli("drain", "workers-1")
    cli("drain", "workers-2", "--exceed-budget")
    cli("drain", "workers-1", "workers-2")
    assert sorted(world.cordoned()) == ["workers-1", "workers-2"]


def test_a_pool_that_cannot_be_read_is_taken_to_have_the_smallest_budget(world, cli, forbid):
    world.admin.edit("workers", disruption={"maxUnavailable": 2})
    forbid(HostPool, ManagedHost)
    cli("drain", "workers-1")
    assert "taken to be 1" in cli.error("drain", "workers-2")
    forbid(Node)
    assert "you may not list nodes" in cli.error("drain", "workers-2")
    forbid()
    cli("drain", "workers-2")


def test_uncordon_lets_the_rollout_go_on(world, cli):
    cli("drain", "workers-1")
    roll(world)
    world.run(300)
    assert "would be uncordoned" in cli("uncordon", "workers-1", "--dry-run").stdout
    assert (list(world.cordoned()), sum(world.reboots())) == (["workers-1"], 0)
    assert cli.json("uncordon", "workers-1", "workers-3")["nodes"] == [
        {"name": "workers-1", "wasCordoned": True},
        {"name": "workers-3", "wasCordoned": False},
    ]
    world.settle(200)
    assert sum(world.reboots()) == 3


def test_uncordon_refuses_a_node_that_haulout_is_draining_and_changes_no_other(world, cli):
    guard(world, *world.nodes)
    roll_until(world, Step.DRAINING)
    world.run(5)
    world.admin.cordon("workers-3")
    assert "would cordon it again" in cli.error("uncordon", "workers-3", "workers-1")
    assert cli.api.writes == []
