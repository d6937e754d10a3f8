"""Haulout takes no more out of service than the cluster can spare."""

import pytest

from haulout.api import names
from haulout.api.host import Step
from haulout.plan.core.snapshot import Settings
from tests.simulation.admin import health
from tests.simulation.scenarios.test_drains import evictions
from tests.simulation.workloads import NAMESPACE, App

HOUR = {"drain": {"timeoutSeconds": 3600}}


def most_cordoned(world):
    return world.most_at_once(lambda node: node.spec.unschedulable)


def proven_image(world):
    """One that a node elsewhere runs, so that slow start holds nobody. That node takes no pods."""
    image = world.admin.publish()
    world.add_node("proof", labels={"pool": "proof"}, image=image)
    world.admin.cordon("proof")
    world.admin.create_pool("proof", bootc={"image": image})
    world.settle(quiet=20)
    return image


def set_cap(world, cap):
    world.settings = Settings(max_unavailable=cap)
    world.restart_controller()


def roll(world, *pools):
    image = world.admin.publish()
    for pool in pools:
        world.admin.move(pool, image)


@pytest.mark.parametrize(("cap", "most"), [(None, 2), (1, 1), ("50%", 3)])
def test_six_pools_of_one_node_do_not_all_go_at_once(world, cap, most):
    for pool in "abcdef":
        world.add_pool(pool, 1)
    set_cap(world, cap)
    world.settle(quiet=20)
    roll(world, *"abcdef")
    world.finish()
    assert (world.reboots(), world.most_in_slots()) == ([1] * 6, most)


def test_the_cap_never_narrows_a_single_pool(world):
    world.settled_pool("w", 5, disruption={"maxUnavailable": 4}, rollout={"maxStaging": "100%"})
    world.roll_out("w")
    world.finish()
    assert world.most_in_slots() == 4


def test_pools_take_turns(world):
    for pool in "abc":
        world.settled_pool(pool, 2, rollout={"maxStaging": "100%"})
    set_cap(world, 1)
    roll(world, *"abc")
    world.finish()
    pools = [name[0] for name in world.reboot_order()]
    assert sorted(pools[:3]) == sorted(pools[3:]) == ["a", "b", "c"]


def test_a_host_that_is_down_is_not_held_by_the_cap(world):
    world.settled_pool("a", 1)
    (sick,) = world.settled_pool("b", 1, health=health("Reboot"))
    world.workloads.add(
        App("job", fate="finishes", labels={names.DRAIN_LABEL: "wait-completed"}, runs_for=900)
    )
    world.roll_out("a")
    world.run_to("a-1", Step.DRAINING)
    sick.sicken()
    world.run(300)
    assert (world.step_of("a-1"), world.reboots()) == (Step.DRAINING, [0, 1])


def test_a_pool_behind_another_pools_stuck_drain_is_stalled_too(world, admin):
    world.settled_pool("a", 1, disruption={"drain": {"onTimeout": "DeletePods"}})
    world.settled_pool("b", 1)
    world.workloads.add(App("stuck", prefers=("a-1",)))
    admin.api.merge("Pod", f"{NAMESPACE}/stuck-1", {"metadata": {"finalizers": ["example.org/never"]}})
    admin.request("a", "reboot")
    world.run_to("a-1", Step.DRAINING)
    admin.request("b", "reboot")
    world.finish()
    assert (world.reason("b", "Stalled"), "a-1" in world.message("b", "Stalled")) == (
        "QueuedBehindStuckHost",
        True,
    )


@pytest.mark.parametrize("with_rollout", [False, True])
def test_so_is_one_whose_repair_waits_for_another_pools_overdue_maintenance(world, admin, with_rollout):
    for pool in "ab":
        world.add_node(f"{pool}-1", labels={"pool": pool, "node-role.kubernetes.io/control-plane": ""})
        admin.create_pool(pool, health=health("Reboot"))
    world.add_node("b-2", labels={"pool": "b"})
    world.settle(20)
    admin.start_maintenance("a-1", expectedSeconds=100)
    world.run_to("a-1", Step.IN_MAINTENANCE)
    world.nodes["b-1"].sicken()
    world.run(60)
    if with_rollout:
        world.roll_out("b")
    world.finish()
    assert world.reason("b", "Stalled") == "QueuedBehindStuckHost"


@pytest.mark.parametrize(("asked", "sick"), [("a-1", "a-2"), ("a-2", "a-1")])
def test_so_is_one_whose_budget_waits_for_a_repair_that_cannot_begin(world, admin, asked, sick):
    control_plane = {"node-role.kubernetes.io/control-plane": ""}
    world.add_node(asked, labels={"pool": "a"})
    world.add_node(sick, labels={"pool": "a"} | control_plane)
    other = world.add_node("other", labels=control_plane)
    admin.create_pool("a", health=health("Reboot", maxUnhealthy="100%"))
    world.settle(20)
    other.sicken()
    world.nodes[sick].sicken()
    world.run(10)
    admin.request("a", "repair", asked)
    world.finish()
    assert (world.verdict("a"), world.reboots()) == ("Stalled", [0, 0, 0])


def test_a_repair_is_not_stuck_because_its_pools_rollout_is_paused(world, admin):
    control_plane = {"node-role.kubernetes.io/control-plane": ""}
    for pool in "ab":
        world.add_node(f"{pool}-1", labels={"pool": pool} | control_plane)
        admin.create_pool(pool, health=health("Reboot", maxUnhealthy="100%"))
    world.add_node("other", labels=control_plane)
    world.settle(20)
    admin.pause("a")
    admin.take_lease("other", 600)
    world.nodes["a-1"].sicken()
    world.run(60)
    for pool in "ab":
        world.roll_out(pool)
    world.run(200)
    assert world.verdict("b") == "Reconciling"
    world.finish()
    assert world.verdict("b") == "Ready"


@pytest.mark.parametrize("pools", [1, 2])
def test_the_last_node_that_takes_pods_is_not_cordoned(world, admin, pools):
    for pool in "ab"[:pools]:
        world.settled_pool(pool, 2 // pools, disruption={"maxUnavailable": 2, **HOUR})
    image = proven_image(world)
    world.workloads.add(App("web", 4, min_available=3))
    world.workloads.add(App("api", 2))
    world.run(10)
    for pool in "ab"[:pools]:
        admin.move(pool, image)
    world.run(900)
    assert (world.reboots(), most_cordoned(world) - 1, world.events("GivenBack")) == ([1, 1, 0], 1, [])
    assert world.verdict("a") == "Ready"


def test_room_is_judged_by_where_the_pods_may_run(world, admin):
    world.settled_pool("w", 4, disruption={"maxUnavailable": 2}, rollout={"maxStaging": "100%"})
    for node in ("w-1", "w-2"):
        admin.label(node, "gpu", "yes")
    image = proven_image(world)
    world.workloads.add(App("model", 2, node_selector={"gpu": "yes"}))
    world.run(10)
    admin.move("w", image)
    world.finish()
    assert world.most_at_once(lambda node: node.spec.unschedulable and "gpu" in node.metadata.labels) == 1
    assert (world.reboots(), world.most_in_slots()) == ([1, 1, 1, 1, 0], 2)


def test_the_later_drain_gives_its_node_back_when_the_others_are_full(world, admin):
    world.settled_pool("w", 3, disruption={"maxUnavailable": 2, **HOUR}, rollout={"maxStaging": "100%"})
    image = proven_image(world)
    world.workloads.capacity = 4
    world.workloads.add(App("web", 8, min_available=7, prefers=("w-1", "w-2") * 2 + ("w-3",) * 4))
    world.run(10)
    admin.move("w", image)
    world.run(1800)
    assert (world.reboots(), world.verdict("w")) == ([1, 1, 1, 0], "Ready")
    assert "needs this node for its pods" in world.events("GivenBack")[0].message


def test_one_node_refuses_a_drain_that_its_pdb_would_block_and_evicts_nothing(world, admin):
    world.settled_pool("w", 1, disruption=HOUR)
    world.workloads.add(App("web", 2, min_available=1))
    world.workloads.add(App("other"))
    world.run(10)
    world.roll_out("w")
    world.run(60)
    assert (evictions(world), world.most_in_slots(), world.reason("w", "Stalled")) == ([], 0, "NoOtherNode")
    assert all(words in world.message("w", "Stalled") for words in ("PDB shop/web", "Add or uncordon a node"))
    world.add_node("spare")
    world.finish()
    assert world.reboots() == [1, 0]


def test_with_delete_pods_the_other_apps_run_until_the_timeout(world):
    world.settled_pool("w", 1, disruption={"drain": {"timeoutSeconds": 900, "onTimeout": "DeletePods"}})
    world.workloads.add(App("web", 2, min_available=1))
    world.workloads.add(App("other"))
    world.run(10)
    world.roll_out("w")
    world.run(850)
    assert evictions(world) == []
    world.finish()
    assert world.reboots() == [1]


def blocked_by_a_pdb(world, **options):
    world.settled_pool("w", 1, disruption=HOUR)
    world.add_node("spare")
    world.workloads.add(App("db", min_available=1, prefers=("w-1",), **options))
    world.workloads.add(App("other", prefers=("w-1",)))
    world.run(10)
    world.roll_out("w")
    world.run_until(world.cordoned)


def relax(world):
    world.admin.api.merge("PodDisruptionBudget", f"{NAMESPACE}/db", {"spec": {"minAvailable": 0}})


@pytest.mark.parametrize(("after", "tries"), [(30, 1), (3000, 2)])
def test_a_pdb_that_never_allows_gets_one_short_try_in_which_no_other_pod_leaves(world, after, tries):
    blocked_by_a_pdb(world)
    world.run(after)
    assert evictions(world) == []
    assert (world.cordoned(), world.verdict("w")) == ((["w-1"], "Reconciling"), ([], "Stalled"))[tries - 1]
    assert "PDB shop/db can never allow an eviction" in world.message("w")
    relax(world)
    world.finish()
    assert (world.reboots(), len(world.events("SlotGiven"))) == ([1, 0], tries)


def test_an_operator_may_relax_its_pdb_only_once_the_other_pods_have_left(world):
    blocked_by_a_pdb(world, operated=True)
    world.run_until(lambda: evictions(world), within=60)
    relax(world)
    world.finish()
    assert world.reboots() == [1, 0]


@pytest.mark.parametrize(("spare_nodes", "evicted"), [(0, 0), (1, 2)])
def test_haulouts_controller_moves_only_if_it_has_somewhere_to_go(world, spare_nodes, evicted):
    world.settled_pool("w", 1)
    fate = "leaves" if spare_nodes else "stays"
    labels = {"app.kubernetes.io/name": "haulout", "app.kubernetes.io/component": "controller"}
    world.workloads.add(App("controller", 2, min_available=1, fate=fate, labels=labels))
    for number in range(spare_nodes):
        world.add_node(f"spare-{number}")
    world.run(10)
    world.roll_out("w")
    world.finish()
    assert (world.reboots()[0], len(evictions(world))) == (1, evicted)


def is_tainted(node):
    return any(taint.key == names.OUTDATED_TAINT for taint in node.spec.taints)


def tainted(world):
    return [name for name in world.nodes if is_tainted(world.node(name))]


@pytest.mark.parametrize(("size", "most"), [(2, 0), (3, 0), (4, 1), (7, 3)])
def test_the_outdated_taint_leaves_new_pods_a_choice(world, size, most):
    world.settled_pool("w", size)
    world.roll_out("w")
    world.run_to("w-1", Step.REBOOTING)
    assert tainted(world) == [f"w-{number + 2}" for number in range(most)]
    world.finish()
    assert world.most_at_once(is_tainted) <= most + bool(most), "one more while the taint moves on"


@pytest.mark.parametrize("wait", ["window", "dead host", "blocked drain"])
def test_nothing_is_tainted_while_a_rollout_waits(world, admin, wait):
    nodes = world.settled_pool("w", 7, disruption=HOUR)
    world.roll_out("w")
    world.run_to("w-1", Step.SOAKING)
    if wait == "window":
        admin.edit("w", rollout={"windows": [{"days": ["Sat"], "start": "03:00", "end": "04:00"}]})
    elif wait == "dead host":
        nodes[-1].sicken()
    else:
        world.workloads.add(App("db", 6, min_available=6, operated=True, prefers=tuple(world.nodes)[1:]))
    world.run(5 if wait == "window" else 700)
    assert (tainted(world), sum(world.reboots())) == ([], 1)
