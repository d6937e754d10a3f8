"""A node that is in maintenance stays with its borrower, whatever happens to its objects meanwhile."""

import pytest

from haulout.api import names
from haulout.api.host import Step
from haulout.kube.interface import ApiError
from tests.simulation.admin import health
from tests.simulation.scenarios.maintenance_steps import borrow, give_back, status
from tests.simulation.workloads import App


@pytest.mark.parametrize(
    ("labels", "reason"), [({}, "QueuedBehindStuckHost"), ({names.ETCD_LABEL: ""}, "ControlPlaneUnavailable")]
)
def test_a_lent_node_keeps_its_slot_while_its_node_object_is_deleted(world, labels, reason):
    world.add_node("spare", labels=labels)
    world.add_node("w-1", labels={"pool": "w", **labels})
    borrow(world, "spare", expectedSeconds=100)
    world.admin.delete("Node", "spare")
    world.admin.create_pool("w")
    world.run(30)
    world.roll_out("w")
    world.finish()
    assert (world.reason("w", "Stalled"), world.reboots()) == (reason, [0, 0])
    give_back(world, "spare")
    assert world.reboots() == [0, 1]


@pytest.mark.parametrize("in_pool", [False, True])
def test_it_keeps_its_place_under_the_cap_when_it_registers_again(world, in_pool):
    world.settled_pool("w", 1)
    node = world.settled_pool("other", 1)[0] if in_pool else world.add_node("spare")
    borrow(world, node.name)
    world.admin.delete("Node", node.name)
    world.roll_out("w")
    world.run(60)
    node.kubelet.register()
    world.run(60)
    assert (world.cordoned(), world.reboots()) == ([node.name], [0, 0])
    give_back(world, node.name)
    assert world.reboots() == [1, 0]


def test_its_slot_is_free_at_once_if_it_has_registered_again_and_its_maintenance_has_ended(world):
    node = world.add_node("spare")
    world.add_node("next")
    borrow(world, "spare")
    name = world.admin.start_maintenance("next")
    world.run(30)
    world.admin.delete("Node", "spare")
    node.kubelet.register()
    world.admin.end_maintenance("spare")
    world.run(60)
    assert (status(world, name).has("Ready"), world.cordoned()) == (True, ["next"])


def test_a_last_report_from_the_agent_of_a_former_pool_does_not_keep_a_node_out(world):
    node = world.add_node("spare")
    borrow(world, "spare")
    world.admin.api.merge("ManagedHost", "spare", {"status": {"agent": {"boot": node.machine.boot}}})
    node.machine.reboot()
    world.run(200)
    give_back(world, "spare")
    assert world.events("NotReturned") == []


def test_a_node_that_someone_uncordons_is_drained_again_before_it_is_ready_again(world):
    world.settled_pool("w", 2)
    name = borrow(world, "w-1")
    world.stop_controller()
    world.admin.cordon("w-1", False)
    world.workloads.add(App("web", prefers=("w-1",)))
    world.run(10)
    world.start_controller()
    world.run_until(lambda: not status(world, name).has("Ready"))
    world.run_until(lambda: status(world, name).has("Ready"))
    assert [pod["spec"]["nodeName"] for pod in world.api.all("Pod") if "web" in pod["metadata"]["name"]] == [
        "w-2"
    ]


@pytest.mark.parametrize(
    ("obstacle", "reason"),
    [({"min_available": 1}, "DrainStuck"), ({"fate": "finishes", "bare": True}, "PodUnmanaged")],
    ids=["a PodDisruptionBudget", "a pod without a controller"],
)
def test_it_calls_for_a_person_if_that_second_drain_stays_blocked(world, obstacle, reason):
    world.settled_pool("w", 2)
    name = borrow(world, "w-1")
    world.stop_controller()
    world.admin.cordon("w-1", False)
    world.workloads.add(App("db", prefers=("w-1",), **obstacle))
    world.run(10)
    world.start_controller()
    world.finish()
    assert (world.reason("w", "Stalled"), world.cordoned()) == (reason, ["w-1"])
    assert "shop/db" in world.message("w", "Stalled")
    assert (status(world, name).has("Ready"), status(world, name).has("Stalled")) == (False, True)
    give_back(world, "w-1")


def test_it_calls_for_a_person_if_it_cannot_be_cordoned_again(world):
    world.settled_pool("w", 2)
    name = borrow(world, "w-1")
    world.refuses = lambda what, patch: what == "patch Node w-1" and "spec" in patch
    world.admin.cordon("w-1", False)
    world.run(600)
    assert (world.reason("w", "Stalled"), status(world, name).has("Stalled")) == ("WriteRefused", True)
    world.refuses = lambda what, patch: False
    world.run_until(lambda: status(world, name).has("Ready"))


@pytest.mark.parametrize("deleted", ["HostPool", "Node"])
def test_its_pools_budget_keeps_the_cap_up_for_as_long_as_it_holds_its_slot(world, deleted):
    world.settled_pool("big", 1, disruption={"maxUnavailable": 2})
    world.settled_pool("w", 1)
    borrow(world, "big-1")
    world.admin.delete(deleted, "big" if deleted == "HostPool" else "big-1")
    world.roll_out("w")
    world.run(600)
    assert world.reboots() == [0, 1]


def _restore_an_older_backup(world, backup):
    world.restart_controller()
    world.admin.lose(backup)
    for manifest in backup:
        world.admin.restore(manifest)


def _register_again(world, backup):
    world.admin.delete("Node", "w-1")
    world.run(100)
    assert world.step_of("w-1") is Step.IN_MAINTENANCE
    world.nodes["w-1"].kubelet.register()


def _force_the_pool_away(world, backup):
    world.admin.lose(backup)


UPHEAVALS = {
    "its pool is deleted": lambda world, _: world.admin.delete_all("w"),
    "its pool is forced away": _force_the_pool_away,
    "it is skipped": lambda world, _: world.admin.label("w-1", names.SKIP_LABEL, "true"),
    "it leaves its pool": lambda world, _: world.admin.label("w-1", "pool", "none"),
    "an older backup is restored": _restore_an_older_backup,
    "a new backup is restored": lambda world, _: _restore_an_older_backup(world, world.admin.back_up()),
    "its Node registers again": _register_again,
}


@pytest.mark.parametrize("upheaval", UPHEAVALS)
def test_a_lent_node_stays_lent_when(world, upheaval):
    world.settled_pool("w", 2)
    backup = world.admin.back_up()
    name = borrow(world, "w-1")
    UPHEAVALS[upheaval](world, backup)
    world.run(1000)
    assert (status(world, name).has("Ready"), world.cordoned()) == (True, ["w-1"])
    give_back(world, "w-1")


@pytest.mark.parametrize("kind", ["HostMaintenance", "HostPool", "HostRevision"])
def test_a_lent_node_stays_cordoned_while_an_input_cannot_be_read(world, kind):
    world.settled_pool("w", 2)
    name = borrow(world, "w-1")

    def refuse(verb, kind_name, key):
        if kind_name == kind:
            raise ApiError(403, "forbidden", reason="Forbidden")

    admit, world.api.intercept = world.api.intercept, refuse
    world.restart_controller()
    world.run(600)
    assert (status(world, name).has("Ready"), world.cordoned()) == (True, ["w-1"])
    assert kind == "HostPool" or world.verdict("w") == "Stalled"
    world.api.intercept = admit
    world.restart_controller()
    give_back(world, "w-1")


def test_a_lent_node_that_cannot_be_drained_again_for_the_sake_of_quorum_stalls_its_pool(world, admin):
    nodes = [world.add_node(f"w-{n}", labels={"pool": "w", names.ETCD_LABEL: ""}) for n in (1, 2, 3)]
    admin.create_pool("w", health=health("Reboot"))
    world.settle(quiet=60)
    borrow(world, "w-1")
    nodes[1].sicken()
    world.run(100)
    admin.patch_node("w-1", {"spec": {"unschedulable": None}})
    world.finish()
    assert (world.verdict("w"), world.reboots()) == ("Stalled", [0, 0, 0])
    give_back(world, "w-1")
    assert (world.verdict("w"), world.reboots()) == ("Ready", [0, 1, 0])
