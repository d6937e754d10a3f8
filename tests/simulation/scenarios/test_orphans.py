"""Objects with no pool: a deposed leader's late creation goes, and the start of a restore stays."""

import itertools

import pytest

from haulout.api import names
from tests.simulation.admin import OWN_KINDS

RECORDS = ("HostPoolState", "HostRevision")
DAY = 86_400


def left(world):
    return [(kind, key) for kind in OWN_KINDS for key in world.api.objects[kind]]


def lose_everything(world, admin):
    backup = admin.back_up()
    world.stop_controller()
    admin.lose(backup)
    world.start_controller()
    return {kind: [each for each in backup if each["kind"] == kind] for kind in OWN_KINDS}


def restore(admin, manifests):
    for manifest in manifests:
        admin.restore(manifest)


def edit_the_pool(world, admin):
    world.roll_out("w")


def add_a_node(world, admin):
    world.add_node("late", labels={"pool": "w"})


def restore_the_pool_alone(world, admin):
    restore(admin, lose_everything(world, admin)["HostPool"])


def delete_while_the_creation_is_on_its_way(world, admin, kind, cause, lands):
    world.settled_pool("w", 1)
    world.depose_at, world.late_write_lands = f"create {kind}", lands
    cause(world, admin)
    world.run_until(lambda: not world.depose_at)
    admin.delete("HostPool", "w")
    if kind == "HostPoolState":
        # The successor would make its own state, and the late one would collide with that.
        admin.api.merge("HostPool", "w", {"metadata": {"finalizers": None}})
    world.run_until(lambda: world.pool("w") is None)


@pytest.mark.parametrize(
    ("kind", "cause"),
    [("HostRevision", edit_the_pool), ("HostPoolState", restore_the_pool_alone), ("ManagedHost", add_a_node)],
)
def test_what_a_deposed_leader_creates_after_its_pool_has_gone_is_removed(world, admin, kind, cause):
    delete_while_the_creation_is_on_its_way(world, admin, kind, cause, lambda: world.pool("w") is None)
    world.finish()
    creations = [each for each in world.ledger.entries if each.kind == kind and each.old is None]
    assert creations[-1].revision > world.ledger.history("HostPool", "w")[-1].revision
    assert (left(world), world.promises.excused) == ([], 0)


def test_a_late_revision_does_not_join_a_new_pool_of_the_same_name(world, admin):
    due = []
    delete_while_the_creation_is_on_its_way(world, admin, "HostRevision", edit_the_pool, lambda: due)
    admin.create_pool("w", nodeSelector={"matchLabels": {"pool": "w"}}, bootc={"image": admin.publish()})
    world.run(30)
    own = set(world.api.objects["HostRevision"])
    due.append(True)
    world.finish()
    assert world.ledger.by_object["HostRevision"].keys() > own == set(world.api.objects["HostRevision"])


def test_a_late_confirmation_does_not_outlive_the_pool_either(world, admin):
    world.settled_pool("w", 1)
    world.depose_at, world.late_write_lands = "patch HostRevision", lambda: world.pool("w") is None
    world.roll_out("w")
    world.run_until(lambda: not world.depose_at)
    admin.delete("HostPool", "w")
    world.run_until(lambda: world.pool("w") is None)
    assert left(world) == []
    world.finish()


@pytest.mark.parametrize("driver", ["bootc", "external"])
@pytest.mark.parametrize("order", list(itertools.permutations(RECORDS)), ids="-".join)
def test_the_backup_of_a_deleted_pool_waits_for_that_pool_however_long(world, admin, driver, order):
    world.settled_pool("w", 1, driver)
    admin.pause("w")
    world.settle()
    backup = admin.back_up(("HostPool", *RECORDS))
    admin.delete("HostPool", "w")
    world.run_until(lambda: world.pool("w") is None)
    for kind in order:
        restore(admin, [each for each in backup if each["kind"] == kind])
        world.run(DAY)
    assert admin.back_up(RECORDS) == backup[1:]
    restore(admin, backup)
    world.finish()
    assert world.api.peek("HostPoolState", "w")["spec"]["pauses"][0]["paused"]
    assert world.reboots() == [0]


def test_the_state_that_a_restored_pool_was_given_survives_the_next_restore(world, admin):
    world.settled_pool("w", 1, rollout={"paused": True})
    world.roll_out("w")
    restore_the_pool_alone(world, admin)
    world.settle()
    backup = lose_everything(world, admin)
    restore(admin, backup["HostPoolState"])
    world.run(DAY)
    assert world.api.peek("HostPoolState", "w")["spec"]["pin"]["why"] == "Restore"


def test_nothing_rests_on_a_revision_that_could_still_be_swept(world, admin):
    def check(entry):
        target = entry.new and entry.new.raw["spec"].get("target")
        meta = target and world.api.peek("HostRevision", target)["metadata"]
        targets.extend([(meta.get("annotations"), meta["finalizers"])] if target else [])

    targets = []
    world.ledger.listen("HostPoolState", check)
    world.settled_pool("w", 1)
    world.roll_out("w")
    world.finish()
    assert targets
    assert all(each == (None, [names.FINALIZER]) for each in targets)


@pytest.mark.parametrize("driver", ["bootc", "bottlerocket", "packages"])
def test_a_restore_with_the_controller_stopped_keeps_every_history_and_reboots_nothing(world, admin, driver):
    world.settled_pool("w", 2, driver)
    admin.request("w", "reboot")
    world.settle()
    backup = admin.back_up()
    histories = [each["history"] for each in backup if each["kind"] == "ManagedHost"]
    world.stop_controller()
    admin.lose(backup)
    world.run(600)
    restore(admin, reversed(backup))
    world.start_controller()
    world.finish()
    assert [each["history"] for each in world.api.all("ManagedHost")] == histories
    assert (world.verdict("w"), world.reboots()) == ("Ready", [1, 1])
