"""Files soak in a canary that receives them too."""

import pytest

from haulout.sandbox.hosts.machine import POISON
from tests.simulation.admin import files


def with_a_canary(world, **rollout):
    world.settled_pool("canary", 2, rollout=rollout)
    after = [{"pool": "canary", "soakSeconds": 600}]
    world.settled_pool("w", 2, rollout={"after": after, "platformChanges": "Apply"})


def edit_both(world, **contents):
    for pool in ("w", "canary"):
        world.admin.edit(pool, bootc={"files": files(**contents)})


@pytest.mark.parametrize("change", ["owner", "platform", "removal"])
def test_files_soak_in_a_canary_that_receives_them(world, admin, change):
    with_a_canary(world, platformChanges="Apply")
    world.run(700)
    if change == "removal":
        edit_both(world, a="1")
        world.settle(quiet=2000)
    before = world.reboots()
    if change == "platform":
        admin.platform("ca", a="1")
    else:
        edit_both(world, **({} if change == "removal" else {"a": "1"}))
    world.run(5)
    world.run_until(lambda: world.verdict("canary") == "Ready")
    world.run(590)
    assert (world.reboots()[2:], "soaks in pool canary" in world.message("w")) == (before[2:], True)
    world.finish()
    assert world.reboots() == [count + 1 for count in before]


def test_files_that_wait_for_approval_in_the_canary_hold_production(world, admin):
    with_a_canary(world)
    admin.platform("ca", a="1")
    world.finish()
    assert (world.reboots(), "/etc/sim/a" in world.message("w")) == ([0] * 4, True)


def test_files_that_the_canary_has_backed_out_of_do_not_reach_production(world, admin):
    with_a_canary(world)
    edit_both(world, a=POISON)
    admin.edit("w", bootc={"files": files(a=POISON, own="1")})
    world.settle()
    admin.edit("canary", bootc={"files": None})
    world.finish()
    assert (world.verdict("canary"), world.reboots()[2:]) == ("Ready", [0, 0])


def test_files_that_only_production_gets_do_not_wait(world, admin):
    with_a_canary(world)
    admin.edit("w", bootc={"files": files(a="1")})
    world.finish()
    assert world.reboots() == [0, 0, 1, 1]
