"""Every command that Haulout suggests works in the state in which it suggests it.

A world replays exactly, so each command gets a fresh copy of the state.
"""

import random
import re
import shlex

import pytest

from haulout.api import names
from haulout.api.host import Step
from haulout.api.pool import HostPool
from haulout.sandbox.hosts.machine import POISON, Fate
from tests.simulation import edits, faults
from tests.simulation.admin import FIRST_IMAGE, STABLE, files, health
from tests.simulation.cli.scenes import CLOSED, await_canary, guard, offer, roll, roll_to_the_end, undo
from tests.simulation.cluster import build_cluster
from tests.simulation.themes import THEMES
from tests.simulation.world import World

_SUGGESTION = re.compile(r"`((?:haulout|kubectl) [^`]*)`")
_ASKS = ("approve", "reboot", "repair", "undo")
SCENES = {}


def scene(*, suggests=(), never=()):
    """What must be said and what must not, so that a scene cannot pass by saying nothing."""

    def register(build):
        SCENES[build.__name__] = build, suggests, never
        return build

    return register


@scene(suggests=["haulout undo", "haulout quarantine --lift", "haulout retry"], never=["haulout expedite"])
def halted_outside_a_window(world):
    roll_to_the_end(world, Fate.BOOT_LOADER)
    world.admin.edit("workers", rollout=CLOSED)


@scene(suggests=["haulout quarantine --lift"], never=["haulout undo"])
def first_rollout_halts(world):
    world.add_pool("new", 2, bootc={"image": world.admin.publish(Fate.BOOT_LOADER)})
    world.settle(200)


@scene(suggests=["haulout quarantine --lift"], never=["haulout undo"])
def the_way_back_is_quarantined_too(world):
    roll_to_the_end(world, Fate.BOOT_LOADER)
    world.admin.quarantine(FIRST_IMAGE)


@scene(suggests=["cannot be approved"], never=["haulout approve", "approve it"])
def undone_and_quarantined(world):
    world.admin.edit("workers", rollout={"approvedRevision": "workers-0-stale"})
    roll_to_the_end(world, Fate.BOOT_LOADER)
    undo(world)


@scene(suggests=["backed out"], never=["haulout approve", "approve it", "change the image, version or files"])
def undone(world):
    roll_to_the_end(world)
    undo(world)
    world.admin.edit("workers", rollout={"approvedRevision": "workers-0-stale"})
    offer(world, ca="1")


@scene(suggests=["backed out"], never=["haulout approve"])
def a_platform_change_is_undone_and_more_arrives(world):
    offer(world, ca="1")
    world.admin.approve("workers")
    world.settle(200)
    undo(world)
    offer(world, ca="1", other="2")


@scene(suggests=["haulout approve"])
def the_tag_moves_on_after_an_undo(world):
    world.admin.tag(FIRST_IMAGE, STABLE)
    world.admin.edit("workers", bootc={"image": STABLE, "pollIntervalSeconds": 60})
    world.admin.publish(tags=[STABLE])
    world.settle(200)
    undo(world)
    world.admin.publish(tags=[STABLE])
    world.run(70)


@scene(suggests=["cannot be approved yet"], never=["haulout approve"])
def pending_while_the_image_does_not_exist(world):
    offer(world, ca="1")
    world.admin.move("workers", "registry.example/os:missing")


@scene(suggests=["haulout approve"])
def restored_with_other_files(world):
    world.admin.edit("workers", bootc={"files": files(a="1")}, rollout={"paused": True})
    world.run(5)
    backup = world.admin.back_up(["HostPool"])
    world.restart_controller()
    world.admin.lose(world.admin.back_up())
    world.admin.restore(*backup)
    world.run(60)


@scene(suggests=["haulout resume", "haulout expedite"])
def paused_outside_a_window(world):
    world.admin.edit("workers", rollout=CLOSED | {"paused": True})
    roll(world)


@scene(suggests=["haulout cancel workers`", "haulout cancel workers --node", "haulout expedite"])
def a_reboot_waits_for_an_upgrade(world):
    world.admin.signal("Active")
    world.admin.request("workers", "reboot")


@scene(suggests=["haulout expedite"])
def a_rollback_waits_for_a_window(world):
    world.admin.edit("workers", crashTolerance={"onTrip": "Rollback"})
    image = roll(world)
    world.run_to("workers-2", Step.DRAINING)
    world.admin.edit("workers", rollout=CLOSED)
    world.admin.quarantine(image)
    world.run(20)


@scene(suggests=["haulout expedite workers --release"])
def a_tag_waits_for_its_canary(world):
    await_canary(world)


@scene(suggests=["backed out"], never=["haulout expedite", "haulout approve"])
def the_canary_undoes_the_tags_release(world):
    await_canary(world)
    undo(world, "canary")


@scene(suggests=["backed out"], never=["haulout expedite", "Give that pool"])
def the_canary_undoes_the_target(world):
    world.admin.move("workers", await_canary(world))
    undo(world, "canary")


@scene(suggests=["was backed out"], never=["haulout approve", "change the image, version or files"])
def an_expedited_release_is_undone(world):
    world.admin.request("workers", "expedite", world.admin.release_of(await_canary(world)))
    world.settle(200)
    undo(world)


@scene(suggests=["is quarantined"], never=["haulout expedite"])
def the_tags_release_is_quarantined(world):
    world.admin.quarantine(await_canary(world))


@scene(suggests=["haulout retry"])
def a_drain_is_given_up(world):
    guard(world, "workers-1")
    roll(world)
    world.settle(700)


@scene(suggests=["haulout retry"])
def repairs_do_not_help(world):
    world.admin.edit("workers", health=health("Template", maxUnhealthy="100%"))
    world.remediator.works = False
    world.nodes["workers-1"].sicken()
    world.run(400)


@scene(suggests=["haulout quarantine --lift"], never=["haulout undo"])
def a_deletion_is_blocked(world):
    world.admin.edit("workers", bootc={"files": files(a=POISON)})
    world.settle(200)
    world.admin.edit("workers", bootc={"files": None})
    roll(world)
    world.run_to("workers-2", Step.DRAINING)
    world.admin.quarantine(FIRST_IMAGE)
    world.admin.delete("HostPool", "workers")
    world.run(100)


@scene(suggests=["haulout maintenance end workers-1"])
def a_node_is_lent_out(world):
    world.admin.start_maintenance("workers-1")
    world.run(20)
    roll(world)


@scene(suggests=["has the label"])
def a_broken_node_is_skipped(world):
    world.admin.edit("workers", crashTolerance={"failureThreshold": 9})
    roll(world, Fate.HANG)
    world.run_until(lambda: world.host("workers-1").spec.hold)
    world.run(10)
    world.admin.label("workers-1", names.SKIP_LABEL, "true")


def staged(name):
    world = World()
    world.add_pool("workers", 3)
    world.run(30)
    SCENES[name][0](world)
    world.run(5)
    return world


def seeded(seed):
    rng, world, theme = random.Random(seed), World(seed), THEMES[1 + seed % (len(THEMES) - 1)]
    pools = build_cluster(world, rng, theme)
    world.settle(quiet=10)
    for choices in (theme.openings, theme.edits, edits.ANY):
        if world.pool(pool := rng.choice(pools)):
            rng.choice(choices)(world, rng, pool)
        world.run(rng.choice((5, 40, 300)))
    rng.choice((faults.sick_host, faults.dead_host, faults.foreign_cordon))(world, rng)
    world.run(rng.choice((10, 400)))
    return world


def everything_said(cli):
    world = cli.world
    pools = world.api.all(HostPool)
    said = [cli(command, exits=None).stdout for command in ("status", "plan", "pending")]
    said += [cli("pending", pool.name, exits=None).stdout for pool in pools if pool.status.pending]
    said += [condition.message for pool in pools for condition in pool.status.conditions]
    for name, node in list(world.api.objects["Node"].items()):
        said.append(cli("explain", name, exits=None).stdout)
        if names.SKIP_LABEL in node.meta.get("labels", {}):
            assert not re.search(r"\bskip (or delete )?the node", said[-1])
    return "\n".join(said)


def try_each_suggestion(cli, build):
    cli.use(build())
    said = everything_said(cli)
    for line in sorted(set(_SUGGESTION.findall(said))):
        program, *words = shlex.split(line)
        assert program == "haulout", f"this test cannot run `{line}`"
        if words != ["check"]:  # That is for a missing leader, and the simulated one holds no Lease.
            if cli.api.writes:
                cli.use(build())
            result = cli(
                *words,
                *["--yes"] * (words[0] in _ASKS),
                *["--no-wait"] * (words[:2] == ["maintenance", "end"]),
                exits=None,
            )
            assert result.exit_code == 0, f"`{line}` is suggested, and says: {result.output}"
    return said


@pytest.mark.parametrize("name", SCENES)
def test_in_a_known_state(cli, name):
    said = try_each_suggestion(cli, lambda: staged(name))
    _, suggests, never = SCENES[name]
    assert [each for each in suggests if each not in said] == []
    assert [each for each in never if each in said] == []


@pytest.mark.parametrize("seed", range(4))
def test_in_a_random_state(cli, seed):
    try_each_suggestion(cli, lambda: seeded(seed))
