"""A bad release stops itself, and one odd host stops nothing."""

import pytest

from haulout.api import names
from haulout.api.host import Result, Step
from haulout.api.policy import QuarantinedRelease
from haulout.sandbox.hosts.machine import POISON, Fate, Timing
from tests.simulation.admin import FIRST_IMAGE, files


def results(world, pool="w"):
    return [(outcome.host, outcome.result) for outcome in world.state(pool).outcomes]


def quarantines(world):
    return world.api.all(QuarantinedRelease)


def bad_on(world, source, fate, *nodes):
    for name in nodes:
        world.nodes[name].machine.fates[world.admin.release_of(source)] = fate


@pytest.mark.parametrize(
    ("fate", "result", "cordoned", "words"),
    [
        (Fate.GREENBOOT, Result.FELL_BACK, [], "kubelet.sh failed"),
        (Fate.BOOT_LOADER, Result.FELL_BACK, [], "boot loader"),
        (Fate.FINALIZATION, Result.FELL_BACK, [], "No space left on device"),
        (Fate.HANG, Result.NEVER_RETURNED, ["w-2"], "no new boot"),
        (Fate.UNHEALTHY, Result.UNHEALTHY, ["w-2"], "not Ready"),
        (Fate.CRASH, Result.UNHEALTHY, [], ""),
    ],
)
def test_each_outcome_is_recorded_once_and_the_host_is_not_tried_again(
    world, admin, fate, result, cordoned, words
):
    quick = Timing(boot=10, failing=8)
    nodes = [world.add_node(f"w-{number}", labels={"pool": "w"}, timing=quick) for number in (1, 2)]
    admin.create_pool("w", disruption={"minReadySeconds": 60})
    world.settle(quiet=20)
    bad_on(world, world.roll_out("w"), fate, "w-2")
    world.finish()
    assert results(world) == [("w-1", Result.SUCCEEDED), ("w-2", result)]
    assert words in world.state("w").outcomes[-1].explanation
    assert (world.reboots(), world.cordoned(), quarantines(world)) == ([1, 1], cordoned, [])
    assert nodes[1].machine.next_release == nodes[1].machine.release, "a later reboot would try it again"


def test_a_host_that_recovers_late_is_uncordoned(world):
    nodes = world.settled_pool("w", 2)
    bad_on(world, world.roll_out("w"), Fate.UNHEALTHY, "w-2")
    world.settle()
    nodes[1].sicken(healthy=True)
    world.finish()
    assert (world.cordoned(), world.reboots()) == ([], [1, 1])


def test_scattered_failures_do_not_stop_two_hundred_hosts(world, admin):
    timing = Timing(download=0, boot=10)
    for number in range(200):
        world.add_node(f"w-{number:03}", labels={"pool": "w"}, timing=timing)
    admin.create_pool("w", disruption={"maxUnavailable": "20%"})
    image = world.roll_out("w")
    unlucky = ["w-020", "w-060", "w-100", "w-140", "w-180"]
    bad_on(world, image, Fate.BOOT_LOADER, *unlucky)
    world.settle(200)
    assert (quarantines(world), world.reboots()) == ([], [1] * 200)
    assert [name for name, runs in zip(world.nodes, world.running(), strict=True) if runs != image] == unlucky


@pytest.mark.parametrize("fate", [fate for fate in Fate if fate not in (Fate.GOOD, Fate.CRASH)])
def test_a_release_that_boots_nowhere_reaches_two_hosts_of_the_cluster_at_most(world, admin, fate):
    for pool in "ab":
        world.settled_pool(pool, 3, disruption={"maxUnavailable": "100%"})
    image = world.roll_out("a", fate)
    admin.move("b", image)
    world.finish()
    (quarantine,) = quarantines(world)
    assert (sum(world.reboots()), world.most_in_slots(), world.staged()) == (2, 1, [])
    assert (quarantine.spec.digest, len(quarantine.spec.evidence)) == (admin.release_of(image), 2)
    assert [(world.verdict(pool), world.reason(pool, "UpToDate")) for pool in "ab"] == [
        ("Stalled", "Halted")
    ] * 2


@pytest.mark.parametrize(("size", "fate"), [(3, Fate.HANG), (1, Fate.BOOT_LOADER)])
def test_it_trips_when_its_failures_leave_no_host_to_try(world, size, fate):
    world.settled_pool("w", size)
    world.roll_out("w", fate)
    world.finish()
    assert (sum(world.reboots()), len(quarantines(world))) == (1, 1)
    assert "w-1" in world.message("w", "Stalled")


@pytest.mark.parametrize(
    ("tolerance", "reached"),
    [
        ({}, 4),
        ({"failureThreshold": 1, "sampleSize": 1}, 2),
        ({"sampleSize": 2, "totalFailureThreshold": 3}, 6),
    ],
)
def test_the_thresholds(world, tolerance, reached):
    world.settled_pool("w", 7, crashTolerance=tolerance)
    bad_on(world, world.roll_out("w"), Fate.BOOT_LOADER, "w-2", "w-4", "w-6")
    world.finish()
    assert (sum(world.reboots()), len(quarantines(world))) == (reached, 1)


def test_files_alone_are_quarantined_by_revision(world, admin):
    world.settled_pool("w", 2)
    admin.edit("w", bootc={"files": files(a=POISON)})
    world.settle()
    assert [each.spec.revision for each in quarantines(world)] == [world.state("w").target]
    admin.edit("w", bootc={"files": files(a="mended")})
    world.finish()
    assert (world.reboots(), world.verdict("w")) == ([2, 1], "Ready")


def test_an_admins_quarantine_gives_hosts_back_and_outlives_the_pool(world, admin):
    world.settled_pool("w", 2)
    image = world.roll_out("w")
    world.run_to("w-1", Step.DRAINING)
    admin.quarantine(image)
    world.settle()
    assert (world.reboots(), world.cordoned(), world.staged()) == ([0, 0], [], [])
    admin.delete("HostPool", "w")
    world.settle()
    admin.create_pool("w", bootc={"image": image})
    world.finish()
    assert (world.reboots(), world.verdict("w")) == ([0, 0], "Stalled")


def test_a_pending_rollout_with_a_quarantined_release_cannot_be_approved(world, admin):
    world.settled_pool("w", 1)
    admin.quarantine(FIRST_IMAGE)
    admin.platform("ca", ca="1")
    world.run(5)
    admin.approve("w")
    world.finish()
    assert (world.reason("w", "RolloutPending"), world.reboots()) == ("Quarantined", [0])


@pytest.mark.parametrize("first_rollout", [False, True])
def test_rollback_returns_the_hosts_that_took_it(world, admin, first_rollout):
    image = admin.publish()
    spec = {"crashTolerance": {"onTrip": "Rollback"}, "rollout": {"paused": True}}
    world.settled_pool("w", 4, bootc={"image": image if first_rollout else FIRST_IMAGE}, **spec)
    admin.edit("w", bootc={"image": image}, rollout={"paused": False})
    bad_on(world, image, Fate.BOOT_LOADER, "w-2")
    bad_on(world, image, Fate.UNHEALTHY, "w-3")
    world.finish()
    assert (world.running(), world.reboots(), world.cordoned()) == ([FIRST_IMAGE] * 4, [2, 1, 2, 0], [])
    assert world.verdict("w") == "Stalled"


def test_a_rollback_that_fails_halts(world, admin):
    world.settled_pool("w", 3, crashTolerance={"onTrip": "Rollback"})
    image = world.roll_out("w")
    world.run_to("w-2", Step.SOAKING)
    bad_on(world, FIRST_IMAGE, Fate.BOOT_LOADER, "w-1")
    admin.quarantine(image)
    world.finish()
    assert (world.reboots(), world.verdict("w")) == ([2, 1, 0], "Stalled")


def test_reverting_heals_the_pool_and_the_sick_host_goes_first(world, admin):
    world.settled_pool("w", 3, crashTolerance={"failureThreshold": 1})
    bad_on(world, world.roll_out("w"), Fate.UNHEALTHY, "w-2")
    world.settle()
    admin.move("w", FIRST_IMAGE)
    world.finish()
    assert (world.reboot_order(), world.verdict("w"), world.cordoned()) == (
        ["w-1", "w-2", "w-2", "w-1"],
        "Ready",
        [],
    )


@pytest.mark.parametrize("fate", [Fate.BOOT_LOADER, Fate.UNHEALTHY])
@pytest.mark.parametrize("how", ["pool", "node", "delete"])
def test_a_retry_tries_a_failed_host_once_more(world, admin, fate, how):
    nodes = world.settled_pool("w", 2)
    bad_on(world, world.roll_out("w"), fate, "w-2")
    world.settle()
    nodes[1].machine.fates.clear()
    if how == "delete":
        admin.delete("ManagedHost", "w-2")
    else:
        admin.request("w", "retry", "w-2" if how == "node" else "")
    world.finish()
    assert (world.reboots(), world.verdict("w"), world.cordoned()) == ([1, 2], "Ready", [])


def test_lifting_a_quarantine_starts_the_counts_again(world, admin):
    world.settled_pool("w", 5)
    bad_on(world, world.roll_out("w"), Fate.BOOT_LOADER, "w-1", "w-2", "w-4")
    world.settle()
    assert (world.reboots(), len(quarantines(world))) == ([1, 1, 0, 0, 0], 1)
    world.stop_controller()
    admin.lift_quarantines()
    world.start_controller()
    world.finish()
    assert (world.reboots(), quarantines(world)) == ([1] * 5, [])


def test_skipping_a_hopeless_host_lets_the_rest_go_on(world, admin):
    world.settled_pool("w", 3)
    bad_on(world, world.roll_out("w"), Fate.HANG, "w-2")
    world.settle()
    assert (world.reboots(), world.verdict("w")) == ([1, 1, 0], "Stalled")
    admin.label("w-2", names.SKIP_LABEL, "true")
    world.finish()
    assert (world.reboots(), world.verdict("w")) == ([1, 1, 1], "Ready")


def test_a_staging_error_is_shown_and_retried_and_is_no_outcome(world, admin):
    (node,) = world.settled_pool("w", 1)
    node.machine.bound_images_fail = True
    world.roll_out("w")
    world.run(600)
    assert ("Pulling bound images" in world.message("w"), results(world)) == (True, [])
    node.machine.bound_images_fail = False
    world.finish()
    assert results(world) == [("w-1", Result.SUCCEEDED)]
