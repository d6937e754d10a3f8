"""A deleted pool that something keeps from going says what that is, and goes once it is out of the way."""

import pytest

from haulout.api import names
from haulout.kube.interface import ApiError


def deny_deletes(world, kind):
    def policy(verb, of_kind, key):
        if (verb, of_kind) == ("delete", kind):
            raise ApiError(403, "a policy denied it", reason="Forbidden")

    world.api.intercept = policy


def assert_held_by_a_refusal(world, words):
    world.run(600)
    assert (world.reason("w", "Stalled"), world.reason("w", "Deleting")) == ("WriteRefused", "Blocked")
    assert f"cannot write {words}" in world.message("w", "Deleting")
    world.refuses, world.api.intercept = lambda what, patch: False, lambda *request: None
    world.finish()
    assert world.pool("w") is None


@pytest.mark.parametrize("kind", ["ManagedHost", "HostRevision", "HostPoolState", "HostPool"])
def test_a_finalizer_that_cannot_be_removed(world, admin, kind):
    world.settled_pool("w", 1)
    world.refuses = lambda what, patch: f" {kind} " in what and "finalizers" in patch.get("metadata", {})
    admin.delete("HostPool", "w")
    assert_held_by_a_refusal(world, f"{kind} w")


def test_a_state_that_cannot_be_written(world, admin):
    world.settled_pool("w", 1)
    world.refuses = lambda what, patch: what == "patch HostPoolState w"
    admin.delete("HostPool", "w")
    assert_held_by_a_refusal(world, "HostPoolState w")


def test_an_image_that_is_left_staged_is_reported_while_a_later_step_is_stuck(world, admin):
    (node,) = world.settled_pool("w", 1, deletion={"policy": "Abandon"})
    world.roll_out("w")
    world.run_until(world.staged)
    node.partition(5000)
    admin.delete("HostPool", "w")
    world.run_until(lambda: world.host("w-1").spec.offboarding_since)
    world.refuses = lambda what, patch: what == "patch ManagedHost w-1"
    world.run(310)
    assert any("may still be staged on w-1" in each.message for each in world.events("ReleaseIncomplete"))
    assert_held_by_a_refusal(world, "ManagedHost w-1")


def test_the_record_of_a_deleted_node_that_cannot_be_deleted(world, admin):
    world.settled_pool("w", 1)
    deny_deletes(world, "ManagedHost")
    admin.delete("Node", "w-1")
    admin.delete("HostPool", "w")
    assert_held_by_a_refusal(world, "ManagedHost w-1")


def test_a_node_lease_that_cannot_be_deleted(world, admin):
    admin.take_lease("elsewhere", 1)
    world.settled_pool("w", 1)
    deny_deletes(world, "Lease")
    admin.request("w", "reboot")
    world.run(400)
    admin.delete("HostPool", "w")
    assert_held_by_a_refusal(world, "Lease")


@pytest.mark.parametrize("new_pool", ["none", "b"])
def test_marks_that_cannot_be_removed_from_a_node_without_a_record(world, admin, new_pool):
    world.settled_pool("w", 1, "external")
    admin.create_pool("b", "external")
    world.run(20)
    world.stop_controller()
    admin.lose([{"kind": "ManagedHost", "metadata": {"name": "w-1"}}])
    admin.label("w-1", "pool", new_pool)
    world.refuses = lambda what, patch: what == "patch Node w-1"
    admin.delete("HostPool", "w")
    world.start_controller()
    assert_held_by_a_refusal(world, "Node w-1")


@pytest.mark.parametrize("node_is_deleted", [False, True])
def test_someone_elses_finalizer_on_a_host(world, admin, node_is_deleted):
    world.settled_pool("w", 1)
    admin.api.merge("ManagedHost", "w-1", {"metadata": {"finalizers": [names.FINALIZER, "backup.example/a"]}})
    if node_is_deleted:
        admin.delete("Node", "w-1")
    admin.delete("HostPool", "w")
    world.run(30)
    assert world.verdict("w") != "Stalled"
    world.run(600)
    assert world.reason("w", "Stalled") == "ForeignFinalizer"
    assert "backup.example/a" in world.message("w", "Deleting")
    admin.api.merge("ManagedHost", "w-1", {"metadata": {"finalizers": None}})
    world.finish()
    assert world.pool("w") is None
