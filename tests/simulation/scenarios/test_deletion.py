"""Deleting a pool in mid-rollout. test_sweeps.py deletes at every write, with crashes."""

import itertools

import pytest

from haulout.api import names
from haulout.api.host import Step
from haulout.sandbox.hosts.machine import Fate
from tests.simulation.admin import FIRST_IMAGE, OWN_KINDS, STABLE, files
from tests.simulation.link import Mishap


def delete_after(world, updated, size=4, kinds=("HostPool",), **spec):
    """Deletes the pool once `updated` hosts are done and the next has its slot. Returns the new image."""
    world.settled_pool("w", size, **spec)
    image = world.roll_out("w")
    world.run_to(f"w-{updated + 1}", Step.DRAINING)
    world.admin.delete_all("w", kinds)
    return image


def assert_gone(world):
    world.finish()
    assert [world.api.all(kind) for kind in OWN_KINDS] == [[]] * 4
    assert all(looks[1:] == (None, {}) for looks in world.appearance().values())
    assert not any(node.managed for node in world.nodes.values())


def test_an_idle_pool_is_released_at_once_and_its_finalizer_goes_last(world, admin):
    world.settled_pool("w", 2)
    admin.delete("HostPool", "w")
    world.run(5)
    gone = [entry.kind for entry in world.ledger.entries if entry.new is None and entry.kind in OWN_KINDS]
    assert gone == ["ManagedHost", "ManagedHost", "HostRevision", "HostPoolState", "HostPool"]
    assert_gone(world)
    assert world.reboots() == [0, 0]


@pytest.mark.parametrize(
    ("updated", "threshold", "forward"),
    [(1, 50, False), (2, 50, True), (3, 50, True), (2, 51, False), (0, 0, True), (3, 100, False)],
)
def test_the_threshold_decides(world, updated, threshold, forward):
    image = delete_after(world, updated, deletion={"thresholdPercent": threshold})
    world.run(2)
    assert world.reason("w", "Deleting") == ("RollingForward" if forward else "RollingBack")
    assert f"{updated} of 4 ({updated * 25}%) were updated" in world.message("w", "Deleting")
    assert_gone(world)
    assert (world.running(), world.staged()) == ([image if forward else FIRST_IMAGE] * 4, [])
    assert world.reboots() == ([1] * 4 if forward else [2] * updated + [0] * (4 - updated))


@pytest.mark.parametrize("driver", ["bootc", "bottlerocket"])
@pytest.mark.parametrize("passes", range(1, 9))
def test_a_pool_deleted_while_it_is_being_set_up_leaves_nothing(world, admin, driver, passes):
    world.add_pool("w", 1, driver)
    world.run_until(lambda: world.controller and world.controller.passes >= passes)
    admin.delete("HostPool", "w")
    assert_gone(world)


def test_skipped_nodes_count_for_nothing(world, admin):
    world.add_node("skipped", labels={"pool": "w", names.SKIP_LABEL: "true"})
    delete_after(world, 1, size=2)
    assert_gone(world)
    assert world.reboots() == [0, 1, 1]


def test_the_direction_is_decided_once(world, admin):
    delete_after(world, 1)
    world.run(1)
    admin.edit("w", deletion={"thresholdPercent": 0})
    admin.delete("Node", "w-3")
    admin.delete("Node", "w-4")
    world.restart_controller()
    assert_gone(world)
    assert world.reboots() == [2, 0, 0, 0]


def test_a_target_that_trips_on_the_way_forward_rolls_back(world, admin):
    image = delete_after(world, 1, size=2, crashTolerance={"failureThreshold": 1})
    world.nodes["w-2"].machine.fates[admin.release_of(image)] = Fate.UNHEALTHY
    assert_gone(world)
    assert (world.running(), len(world.api.all("QuarantinedRelease"))) == ([FIRST_IMAGE] * 2, 1)


def test_back_is_the_last_deployed_revision_with_its_files_for_hosts_on_either_later_one(world, admin):
    nodes = world.add_pool("w", 4, bootc={"files": files(a="deployed")})
    world.settle()
    admin.edit("w", bootc={"image": admin.publish(), "files": files(a="b")})
    world.run_to("w-2", Step.SOAKING)
    admin.edit("w", bootc={"image": admin.publish(), "files": files(c="c")})
    world.run_to("w-1", Step.SOAKING)
    admin.delete("HostPool", "w")
    assert_gone(world)
    assert (world.running(), world.reboots()) == ([FIRST_IMAGE] * 4, [4, 3, 1, 1])
    assert [list(node.files.values()) for node in nodes] == [["deployed"]] * 4


def test_in_a_first_rollout_back_is_what_each_host_ran_and_a_claimed_reboot_ends_first(world, admin):
    bootc = {"image": admin.publish(), "files": files(a="1")}
    nodes = world.settled_pool("w", 3, bootc=bootc, rollout={"paused": True})
    admin.pause("w", False)
    world.run_to("w-1", Step.REBOOTING)
    admin.delete("HostPool", "w")
    assert_gone(world)
    assert (world.running(), world.reboots(), nodes[0].files) == ([FIRST_IMAGE] * 3, [2, 0, 0], {})


def test_from_the_deletion_on_no_tag_is_followed_and_no_node_joins(world, admin):
    image = admin.publish(tags=[STABLE])
    world.add_pool(
        "w", 2, bootc={"image": STABLE, "pollIntervalSeconds": 5}, deletion={"thresholdPercent": 0}
    )
    world.run_to("w-1", Step.DRAINING)
    admin.delete("HostPool", "w")
    admin.publish(tags=[STABLE])
    admin.platform("ca", ca="1")
    world.add_node("late", labels={"pool": "w"})
    assert_gone(world)
    assert (world.running(), world.reboots()) == ([image, image, FIRST_IMAGE], [1, 1, 0])


def test_another_pool_takes_a_node_only_after_its_release(world, admin):
    delete_after(world, 1, size=3)
    image = admin.publish()
    admin.create_pool("next", nodeSelector={"matchLabels": {"pool": "w"}}, bootc={"image": image})
    world.finish()
    assert (world.running(), world.reboots()) == ([image] * 3, [3, 1, 1])


@pytest.mark.parametrize("kinds", list(itertools.permutations(OWN_KINDS)), ids="-".join)
def test_deleting_every_object_in_any_order_ends_the_same(world, admin, kinds):
    world.settled_pool("w", 2, deletion={"thresholdPercent": 100})
    world.roll_out("w")
    world.run_to("w-1", Step.SOAKING)
    for kind in kinds:
        admin.delete_all("w", [kind])
        world.run(0.1)
    assert_gone(world)
    assert (world.running(), world.reboots()) == ([FIRST_IMAGE] * 2, [2, 0])


@pytest.mark.parametrize("cascade", ["foregroundDeletion", "orphan"])
def test_the_garbage_collectors_finalizer_changes_nothing(world, admin, cascade):
    delete_after(world, 1, size=3, kinds=())
    admin.api.merge("HostPool", "w", {"metadata": {"finalizers": [names.FINALIZER, cascade]}})
    admin.delete("HostPool", "w")
    world.settle()
    assert world.pool("w").metadata.finalizers == (cascade,)
    admin.api.merge("HostPool", "w", {"metadata": {"finalizers": None}})
    assert_gone(world)
    assert world.reboots() == [2, 0, 0]


@pytest.mark.parametrize(("way_out", "reboots"), [("resume", [2, 0, 0]), ("abandon", [1, 0, 0])])
def test_a_paused_pool_is_blocked_and_says_how_to_go_on(world, admin, way_out, reboots):
    delete_after(world, 1, size=3)
    admin.pause("w")
    world.settle()
    assert world.reason("w", "Deleting") == "Blocked"
    assert all(words in world.message("w", "Deleting") for words in ("haulout resume w", "Abandon"))
    admin.pause("w", False) if way_out == "resume" else admin.edit("w", deletion={"policy": "Abandon"})
    assert_gone(world)
    assert world.reboots() == reboots


@pytest.mark.parametrize("cause", ["gone", "quarantined"])
def test_an_old_image_that_cannot_be_had_blocks_the_way_back(world, admin, cause):
    delete_after(world, 1, size=3)
    if cause == "gone":
        world.catalog.remove(world.catalog.look_up(FIRST_IMAGE))
    else:
        admin.quarantine(FIRST_IMAGE)
    world.settle()
    assert world.reason("w", "Deleting") == "Blocked"
    admin.label("w-1", names.SKIP_LABEL, "true")
    assert_gone(world)


def test_abandon_lets_a_claimed_reboot_end_and_starts_nothing(world, admin):
    world.settled_pool("w", 2, deletion={"policy": "Abandon"})
    world.roll_out("w")
    world.run_to("w-1", Step.REBOOTING)
    admin.delete("HostPool", "w")
    assert_gone(world)
    assert (world.reboots(), world.staged()) == ([1, 0], [])


def test_a_silent_agent_is_waited_for_five_minutes_and_what_it_staged_is_reported(world, admin):
    (node,) = world.settled_pool("w", 1, rollout={"windows": [{"start": "23:00", "end": "23:30"}]})
    world.roll_out("w")
    world.run(30)
    node.stop_agent()
    admin.delete("HostPool", "w")
    world.run(290)
    assert world.pool("w")
    world.run(20)
    assert world.pool("w") is None
    assert any(note.warning and "staged" in note.message for note in world.notes)


@pytest.mark.parametrize("write", ["patch Node w-1", "patch ManagedHost w-1"])
def test_an_image_that_may_be_left_staged_is_reported_even_if_a_reply_is_lost(world, admin, write):
    (node,) = world.settled_pool("w", 1, deletion={"policy": "Abandon"})
    world.roll_out("w")
    world.run_until(world.staged)
    node.partition(1000)
    admin.delete("HostPool", "w")
    world.run_until(lambda: world.host("w-1").spec.offboarding_since)
    world.run(250)
    world.mishap_for = lambda author, what: Mishap.LOST_REPLY if what == write else None
    world.finish()
    assert "may still be staged on w-1" in world.events("ReleaseIncomplete")[0].message


@pytest.mark.parametrize("write", ["delete ManagedHost w-1", "patch ManagedHost w-1"])
def test_so_is_one_whose_node_is_deleted(world, admin, write):
    world.settled_pool("w", 1)
    world.roll_out("w")
    world.run_until(world.staged)
    world.mishap_for = lambda author, what: Mishap.LOST_REPLY if what == write else None
    admin.delete("Node", "w-1")
    world.finish()
    assert "may still be staged on w-1" in world.events("ReleaseIncomplete")[0].message


@pytest.mark.parametrize("mishap", [Mishap.LOST_REPLY, Mishap.CRASH_AFTER])
@pytest.mark.parametrize("write", [1, 2])
def test_so_is_one_whose_managed_host_was_deleted_along_with_its_node(world, admin, mishap, write):
    world.settled_pool("w", 1)
    world.roll_out("w")
    world.run_until(world.staged)
    world.stop_controller()
    admin.delete("Node", "w-1")
    admin.delete("ManagedHost", "w-1")
    writes = itertools.count(1)
    world.mishap_for = lambda author, what: (
        mishap if what == "patch ManagedHost w-1" and next(writes) == write else None
    )
    world.start_controller()
    world.finish()
    assert "may still be staged on w-1" in world.events("ReleaseIncomplete")[0].message


def test_a_download_that_its_agent_never_reported_is_reported_if_the_node_is_deleted(world, admin):
    (node,) = world.settled_pool("w", 1, deletion={"policy": "Abandon"})
    world.roll_out("w")
    world.run_until(lambda: world.host("w-1").spec.desired)
    world.run(1)
    node.partition(1000)
    admin.delete("HostPool", "w")
    world.run_until(lambda: world.host("w-1").spec.offboarding_since)
    admin.delete("Node", "w-1")
    world.finish()
    assert "may still be staged on w-1" in world.events("ReleaseIncomplete")[0].message
