"""A Node that registers again counts against the budget before it has a new ManagedHost."""

import pytest

from haulout.api.host import Step
from haulout.sandbox.hosts.machine import Fate
from tests.simulation.admin import ADMIN
from tests.simulation.verdicts import DEFAULT_TIMES, results

UNREADABLE = {
    "HostPool": lambda value: {"disruption": {"cordonedNodes": value}},
    "HostPoolState": lambda value: {"pin": value and {"why": value, "owner": ""}},
    "ManagedHost": lambda value: {"hold": value and {"cause": value}},
}


def set_unreadable(world, kind, name, unreadable=True):
    spec = UNREADABLE[kind]("Teleport" if unreadable else None)
    world.ledger.as_(ADMIN).merge(kind, name, {"spec": spec})
    world.run(1)


def rebooting_in_another_pool(world, fate):
    (node,) = world.settled_pool("old", 1, disruption=DEFAULT_TIMES)
    world.settled_pool("w", 1)
    world.roll_out("old", fate)
    world.run_to("old-1", Step.REBOOTING)
    return node


def register_again_for_w(world, node, after):
    world.admin.delete("Node", node.name)
    world.run(after)
    node.kubelet.labels["pool"] = "w"
    node.kubelet.register()


def test_it_counts_in_its_new_pool_while_the_old_one_keeps_its_record(world, admin):
    register_again_for_w(world, rebooting_in_another_pool(world, Fate.HANG), after=5)
    admin.request("w", "reboot", "w-1")
    world.run(120)
    assert (world.host("old-1").spec.pool, world.reboots()) == ("old", [1, 0])


@pytest.mark.parametrize("kind", ["HostPool", "HostPoolState"])
def test_a_dead_one_stalls_its_new_pool_while_the_old_one_cannot_be_read(unjudged, kind):
    node = rebooting_in_another_pool(unjudged, Fate.HANG)
    set_unreadable(unjudged, kind, "old")
    register_again_for_w(unjudged, node, after=5)
    unjudged.admin.request("w", "reboot", "w-1")
    unjudged.run(7200)
    assert (unjudged.reason("w", "Stalled"), unjudged.reboots()) == ("BudgetSpent", [1, 0])


def test_a_healthy_one_does_not(unjudged):
    node = rebooting_in_another_pool(unjudged, Fate.GOOD)
    set_unreadable(unjudged, "HostPoolState", "old")
    register_again_for_w(unjudged, node, after=200)
    unjudged.admin.request("w", "reboot", "w-1")
    unjudged.run(600)
    assert unjudged.reboots()[1] == 1


def test_it_counts_while_its_marks_name_a_pool_that_cannot_be_read(unjudged):
    unjudged.settled_pool("old", 1, "external")
    unjudged.settled_pool("w", 1)
    set_unreadable(unjudged, "HostPool", "old")
    unjudged.ledger.as_(ADMIN).merge("ManagedHost", "old-1", {"metadata": {"finalizers": None}})
    unjudged.admin.delete("ManagedHost", "old-1")
    unjudged.admin.label("old-1", "pool", "w")
    unjudged.admin.cordon("old-1")
    unjudged.admin.request("w", "reboot", "w-1")
    unjudged.run(600)
    assert (unjudged.reason("w", "Stalled"), unjudged.reboots()) == ("BudgetSpent", [0, 0])


def test_it_counts_while_its_old_record_cannot_be_read(unjudged):
    node, _ = unjudged.settled_pool("w", 2, "external")
    set_unreadable(unjudged, "ManagedHost", "w-1")
    unjudged.admin.start_maintenance("w-2")
    register_again_for_w(unjudged, node, after=0)
    unjudged.run(600)
    assert (unjudged.reason("w", "Stalled"), unjudged.cordoned()) == ("NodeDegraded", [])


def test_a_person_is_called_if_someone_elses_finalizer_keeps_its_old_record(unjudged):
    (node,) = unjudged.settled_pool("old", 1)
    unjudged.settled_pool("w", 1)
    finalizers = [*unjudged.host("old-1").metadata.finalizers, "backup.example/keep"]
    unjudged.ledger.as_(ADMIN).merge("ManagedHost", "old-1", {"metadata": {"finalizers": finalizers}})
    register_again_for_w(unjudged, node, after=5)
    unjudged.admin.cordon("old-1")
    unjudged.admin.request("w", "reboot", "w-1")
    unjudged.run(600)
    assert (unjudged.reason("w", "Stalled"), unjudged.reboots()) == ("BudgetSpent", [0, 0])


@pytest.mark.parametrize("kind", ["HostPool", "HostPoolState"])
def test_a_hang_counts_even_if_the_node_was_deleted_while_its_pool_could_not_be_read(unjudged, kind):
    unjudged.settled_pool("w", 1, disruption=DEFAULT_TIMES)
    unjudged.roll_out("w", Fate.HANG)
    unjudged.run_to("w-1", Step.REBOOTING)
    set_unreadable(unjudged, kind, "w")
    unjudged.admin.delete("Node", "w-1")
    unjudged.run(7200)
    set_unreadable(unjudged, kind, "w", unreadable=False)
    unjudged.run(600)
    assert (results(unjudged), unjudged.host("w-1")) == (["w-1 NeverReturned"], None)
