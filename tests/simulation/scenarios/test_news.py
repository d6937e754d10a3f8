"""What notifications tell, from the writes that the controller really makes."""

import pytest

from haulout.api.host import ManagedHost
from haulout.api.pool import HostPool
from haulout.api.state import HostPoolState, HostRevision
from haulout.controller.news import news_of
from haulout.sandbox.hosts.machine import Fate
from tests.simulation.admin import health
from tests.simulation.packages import hide_next_kernel, install, install_kernel, on_host

KINDS = {kind.KIND: kind for kind in (HostPool, HostPoolState, ManagedHost)}
STARTED, FINISHED, HALTED, PENDING = (
    f"Rollout {word} in pool w" for word in ("started", "finished", "halted", "pending")
)


def news_since(world, revision):
    writes = [
        entry.both(KINDS[entry.kind])
        for entry in world.ledger.entries[revision:]
        if entry.kind in KINDS and entry.author.role == "controller" and entry.old and entry.new
    ]
    return [
        news for pair in writes for news in news_of(*pair, lambda name: world.api.peek(HostRevision, name))
    ]


def rename(world):
    world.admin.tag(world.admin.newest_image, "registry.example/os:other")
    world.admin.move("w", "registry.example/os:other")


def roll_back(world):
    world.admin.edit("w", crashTolerance={"onTrip": "Rollback"})
    world.roll_out("w", Fate.BOOT_LOADER)


def pause_a_rollout(world):
    world.admin.pause("w")
    world.roll_out("w")


@pytest.mark.parametrize("restarts", [0, 12])
@pytest.mark.parametrize(
    ("cause", "titles"),
    [
        (lambda world: world.roll_out("w"), [STARTED, FINISHED]),
        (lambda world: world.roll_out("w", Fate.BOOT_LOADER), [STARTED, HALTED]),
        (roll_back, [STARTED, HALTED]),
        (pause_a_rollout, [STARTED, "Pool w is stalled"]),
        (lambda world: world.admin.platform("ca", ca="new"), [PENDING]),
        (lambda world: world.nodes["w-1"].sicken(), ["Repair began in pool w"]),
        (lambda world: world.admin.request("w", "reboot"), []),
        (rename, []),
    ],
)
def test_each_thing_is_told_once_whatever_happens_to_the_leader(world, cause, titles, restarts):
    world.settled_pool("w", 2, health=health("Reboot"))
    before = world.ledger.revision
    cause(world)
    for _ in range(restarts):
        world.run(25)
        world.restart_controller()
    world.settle(200)
    assert [news.title for news in news_since(world, before)] == titles


ROUND = [f"Package updates {word} in pool w" for word in ("started", "finished")]


def two_rounds(world, nodes):
    install(nodes)
    world.settle(200)
    install_kernel(world, nodes)


def request_with_unknown_kernels(world, nodes):
    for node in nodes:
        on_host(node, lambda _, node=node: hide_next_kernel(node))
    world.run(60)
    world.admin.request("w", "reboot")


@pytest.mark.parametrize(
    ("cause", "restarts", "titles"),
    [
        (two_rounds, 12, ROUND * 2),
        (request_with_unknown_kernels, 0, ROUND),
        (lambda world, nodes: install_kernel(world, nodes, Fate.BOOT_LOADER), 0, [ROUND[0], HALTED]),
        (lambda world, nodes: world.admin.request("w", "reboot"), 0, []),
    ],
)
def test_a_round_of_package_updates_is_told_once(world, cause, restarts, titles):
    nodes = world.settled_pool("w", 3, "packages")
    before = world.ledger.revision
    cause(world, nodes)
    for _ in range(restarts):
        world.run(25)
        world.restart_controller()
    world.settle(200)
    assert [news.title for news in news_since(world, before)] == titles


def test_a_round_with_a_failure_is_no_success_and_does_not_hide_the_next(world):
    nodes = world.settled_pool("w", 2, "packages")
    before = world.ledger.revision
    install_kernel(world, nodes[:1], Fate.BOOT_LOADER)
    world.settle(200)
    install(nodes[1:])
    world.settle(200)
    told = [news for news in news_since(world, before) if news.title in ROUND]
    assert [news.level for news in told] == ["info", "warning", "info", "success"]
    assert "w-1" in told[1].body


def test_news_names_the_release_and_the_reason(world):
    world.settled_pool("w", 2)
    before = world.ledger.revision
    digest = world.admin.release_of(world.roll_out("w", Fate.BOOT_LOADER))
    world.settle(200)
    started, halted = news_since(world, before)
    assert f"{world.state('w').target} ({digest[:19]})" in started.body
    assert f"{digest[:19]} is quarantined" in halted.body
