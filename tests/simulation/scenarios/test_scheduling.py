"""When a pool may roll: windows, other pools, domains, and requests."""

import pytest

from haulout.api import names
from haulout.api.host import ManagedHost, Step
from haulout.sandbox.hosts.machine import Fate
from tests.simulation.admin import FIRST_IMAGE, STABLE, health
from tests.simulation.workloads import App

# The simulation begins on a Monday at 12:00 UTC.
HOUR = 3600


def window(start, end, **more):
    return {"windows": [{"start": start, "end": end, **more}]}


def after(pool, seconds):
    return {"after": [{"pool": pool, "soakSeconds": seconds}]}


def first_reboot(node):
    return node.requested_boots[0].at


def test_staging_and_repairs_go_on_outside_a_window_and_reboots_wait(world):
    rollout = window("23:00", "01:00", days=["Mon"], timeZone="Asia/Tokyo")
    nodes = world.settled_pool("w", 2, rollout=rollout, health=health("Reboot"))
    world.roll_out("w")
    nodes[1].sicken()
    world.settle()
    assert (world.reboots(), world.staged()) == ([0, 1], ["w-1", "w-2"])
    assert "2030-01-07T14:00:00Z" in world.message("w")
    world.finish()
    assert 2 * HOUR < first_reboot(nodes[0]) < 2 * HOUR + 100


def test_a_drain_that_outlasts_its_window_gives_the_host_back(world):
    world.settled_pool("w", 1, rollout=window("12:00", "12:05"))
    world.workloads.add(
        App("job", fate="finishes", labels={names.DRAIN_LABEL: "wait-completed"}, runs_for=600)
    )
    world.roll_out("w")
    world.run_until(world.cordoned)
    world.run_until(lambda: not world.cordoned())
    assert round(world.timeline.seconds) == 300
    world.settle()
    assert world.reboots() == [0]
    assert "2030-01-08T12:00:00Z" in world.message("w")


@pytest.mark.parametrize("first", ["canary", "main"])
def test_a_pool_waits_for_the_same_release_to_soak_whichever_is_edited_first(world, admin, first):
    (canary,), (main,) = (
        world.settled_pool("canary", 1),
        world.settled_pool("main", 1, rollout=after("canary", HOUR)),
    )
    image = world.roll_out(first)
    world.run(600)
    assert main.reboots == 0
    admin.move("main" if first == "canary" else "canary", image)
    world.finish()
    assert HOUR < first_reboot(main) - first_reboot(canary) < HOUR + 100


def test_a_release_that_fails_in_the_canary_never_reaches_the_next_pool(world, admin):
    world.settled_pool("canary", 1)
    world.settled_pool("main", 1, rollout=after("canary", 60))
    admin.move("main", world.roll_out("canary", Fate.BOOT_LOADER))
    world.finish()
    assert world.reboots() == [1, 0]


def test_under_a_followed_tag_it_takes_the_newest_release_that_has_soaked(world, admin):
    admin.tag(FIRST_IMAGE, STABLE)
    followed = {"image": STABLE, "pollIntervalSeconds": 100}
    world.settled_pool("canary", 1, bootc=followed)
    world.settled_pool("main", 1, bootc=followed, rollout=after("canary", 1000))
    soaked = admin.publish(tags=[STABLE])
    world.run(1500)
    for _ in range(3):
        newest = admin.publish(tags=[STABLE])
        world.run(400)
    assert (world.running(), "moves too fast" in world.message("main", "UpToDate")) == (
        [newest, soaked],
        True,
    )
    world.finish()
    assert (world.running(), world.reboots()) == ([newest] * 2, [4, 2])


@pytest.mark.parametrize(
    ("other", "words"), [("nowhere", "there is no pool nowhere"), ("b", "wait for each other")]
)
def test_a_missing_pool_or_a_cycle_is_reported(world, other, words):
    world.add_pool("b", 1, rollout=after("a", 0))
    world.settled_pool("a", 1, rollout=after(other, 0))
    world.roll_out("a")
    world.settle()
    assert (words in world.message("a", "Degraded"), world.reboots()) == (True, [0, 0])


def test_after_never_holds_the_deployed_release_or_a_deletion(world, admin):
    world.settled_pool("canary", 1)
    world.settled_pool("main", 2, rollout=after("canary", 0), deletion={"thresholdPercent": 0})
    admin.move("main", world.roll_out("canary"))
    world.run_to("main-1", Step.SOAKING)
    admin.move("main", FIRST_IMAGE)
    world.settle()
    assert world.reboots() == [1, 2, 0]
    world.roll_out("main")
    world.run(10)
    admin.delete("HostPool", "main")
    world.finish()
    assert world.reboots() == [1, 3, 1]


def test_expedite_lifts_windows_after_and_upgrades_for_the_current_target_only(world, admin):
    world.settled_pool("canary", 1)
    world.settled_pool("w", 2, rollout=window("23:00", "23:30") | after("canary", HOUR))
    admin.signal("Active")
    world.roll_out("w")
    admin.request("w", "expedite")
    world.settle()
    assert (world.reboots(), world.most_in_slots()) == ([0, 1, 1], 1)
    world.roll_out("w")
    world.settle()
    assert world.reboots() == [0, 1, 1]


def test_expedite_does_not_lift_a_quarantine(world, admin):
    world.settled_pool("w", 1)
    admin.quarantine(world.roll_out("w"))
    admin.request("w", "expedite")
    world.finish()
    assert world.reboots() == [0]


def test_slots_stay_within_one_domain_at_a_time(world, admin):
    nodes = world.settled_pool("w", 6, disruption={"maxUnavailable": 4, "topologyKey": names.ZONE_LABEL})
    zones = dict(zip(world.nodes, "xyxyxy", strict=True))
    for node in nodes:
        admin.label(node.name, names.ZONE_LABEL, zones[node.name])
    world.roll_out("w")
    while sum(world.reboots()) < 6 and world.timeline.seconds < HOUR:
        world.run(0.5)
        assert len({zones[host.name] for host in world.api.all(ManagedHost) if host.spec.attempt}) <= 1
    assert world.most_in_slots() == 3


@pytest.mark.parametrize(
    ("subject", "reboots"), [("", [1, 1, 0]), ("w-2", [0, 1, 0]), ("stranger", [0, 0, 0])]
)
def test_a_requested_reboot_happens_once_and_not_to_later_nodes(world, admin, subject, reboots):
    world.settled_pool("w", 2)
    admin.request("w", "reboot", subject)
    world.run(10)
    world.add_node("w-3", labels={"pool": "w"})
    world.settle()
    # As GitOps would: the annotation goes, and comes back.
    annotations = world.pool("w").metadata.annotations
    for patch in (None, annotations):
        admin.api.merge("HostPool", "w", {"metadata": {"annotations": patch}})
        world.restart_controller()
        world.run(10)
    world.finish()
    assert world.reboots() == reboots


def test_a_requested_reboot_applies_nothing_that_is_staged(world, admin):
    world.settled_pool("canary", 1)
    world.settled_pool("w", 1, rollout=after("canary", HOUR))
    world.roll_out("w")
    admin.request("w", "reboot")
    world.settle()
    assert (world.running(), world.reboots()) == ([FIRST_IMAGE] * 2, [0, 1])
