"""The second driver behind the same planner."""

from haulout.api.host import Result, Step
from haulout.api.policy import QuarantinedRelease
from haulout.sandbox.hosts.bottlerocket import Update
from haulout.sandbox.hosts.machine import Fate
from tests.simulation.admin import FIRST_VERSION, health

LATEST = {"version": "latest"}


def test_it_rolls_beside_a_bootc_pool_and_release_puts_the_settings_back(world, admin):
    nodes = world.settled_pool("br", 2, "bottlerocket")
    world.settled_pool("bootc", 1)
    settings = dict(nodes[0].machine.settings)
    version, image = world.roll_out("br"), world.roll_out("bootc")
    admin.publish_version()
    world.settle()
    assert (world.running(), world.reboots()) == ([version, version, image], [1, 1, 1])
    admin.delete("HostPool", "br")
    world.finish()
    assert nodes[0].machine.settings == settings


def test_an_unplanned_reboot_applies_nothing(world):
    (node,) = world.settled_pool(
        "w", 1, "bottlerocket", rollout={"windows": [{"start": "13:00", "end": "14:00"}]}
    )
    version = world.roll_out("w")
    world.run(100)
    assert world.staged() == ["w-1"]
    node.machine.reboot()
    world.run(200)
    assert world.running() == [FIRST_VERSION]
    world.finish()
    assert (world.running(), world.reboots()) == ([version], [1])


def test_latest_is_one_version_for_the_pool_and_a_late_wave_is_no_failure(world, admin):
    world.add_node("w-1", "bottlerocket", {"pool": "w"}, seed=100)
    world.add_node("w-2", "bottlerocket", {"pool": "w"}, seed=2000)
    admin.create_pool("w", "bottlerocket", bottlerocket=LATEST)
    world.settle()
    version = admin.publish_version(wave=500)
    world.settle(2000)
    assert (world.pool("w").status.target_version, world.reboots()) == (version, [1, 0])
    assert ("not yet offered" in world.message("w"), world.reason("w", "Degraded")) == (True, "Healthy")
    world.updates[version] = Update()
    world.finish()
    assert (world.running(), world.verdict("w")) == ([version] * 2, "Ready")


def test_latest_never_moves_backwards(world, admin):
    version = admin.publish_version()
    world.add_pool("w", 1, "bottlerocket", bottlerocket=LATEST)
    world.settle()
    del world.updates[version]
    world.restart_controller()
    world.finish()
    assert (world.running(), world.reboots()) == ([version], [1])


def test_a_version_that_does_not_exist_is_a_clear_error(world, admin):
    world.settled_pool("w", 1, "bottlerocket")
    admin.meanings["9.9.9"].add("9.9.9")
    admin.move("w", "9.9.9")
    world.finish()
    assert "9.9.9 does not exist" in world.message("w", "Stalled")


def test_a_fallback_quarantines_the_version_and_rolls_back(world):
    nodes = world.settled_pool(
        "w", 3, "bottlerocket", crashTolerance={"failureThreshold": 1, "onTrip": "Rollback"}
    )
    version = world.roll_out("w")
    nodes[1].machine.fates[version] = Fate.BOOT_LOADER
    world.finish()
    (quarantine,) = world.api.all(QuarantinedRelease)
    assert (quarantine.spec.version, quarantine.spec.evidence[0].result) == (version, Result.FELL_BACK)
    assert (world.running(), world.reboots()) == ([FIRST_VERSION] * 3, [2, 1, 0])


def test_a_deletion_rolls_back(world, admin):
    world.settled_pool("w", 3, "bottlerocket")
    world.roll_out("w")
    world.run_to("w-1", Step.SOAKING)
    admin.delete("HostPool", "w")
    world.finish()
    assert (world.running(), world.reboots(), world.pool("w")) == ([FIRST_VERSION] * 3, [2, 0, 0], None)


def test_a_repair_reboots_once_even_when_the_request_gets_no_answer(world):
    (node,) = world.settled_pool("w", 1, "bottlerocket", health=health("Reboot"))
    node.machine.dies_before_reply = True
    node.sicken()
    world.finish()
    assert (len(node.machine.requests), world.verdict("w")) == (1, "Ready")


def test_a_host_is_not_drained_while_its_update_repository_is_down(world, admin):
    (node,) = world.settled_pool(
        "w", 1, "bottlerocket", rollout={"windows": [{"start": "13:00", "end": "14:00"}]}
    )
    version = world.roll_out("w")
    world.run(100)
    assert world.staged() == ["w-1"]
    node.machine.repository_down = True
    world.run(24 * 3600, until=world.cordoned)
    assert world.most_in_slots() == 0
    assert "cannot be activated now" in world.message("w", "Degraded")
    node.machine.repository_down = False
    admin.edit("w", rollout={"windows": None})
    world.run(500)
    world.finish()
    assert (world.running(), world.reboots()) == ([version], [1])
