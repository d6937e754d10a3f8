"""Package hosts, with the real agent behind the real planner."""

import pytest

from haulout.api.host import Step
from haulout.api.policy import QuarantinedRelease
from haulout.sandbox.hosts.machine import Fate
from haulout.sandbox.hosts.packages import FIRST_KERNEL, Distribution, PackageMachine
from tests.simulation.admin import health
from tests.simulation.cloud import Cloud
from tests.simulation.packages import hide_next_kernel, install, install_kernel, on_host, remove_newest_kernel
from tests.simulation.remediator import TEMPLATE, FenceAgents, Metal3
from tests.simulation.verdicts import CLOSED
from tests.simulation.workloads import App

WIDE = {"maxUnavailable": "100%"}


def kernels(world):
    return [node.machine.kernel for node in world.nodes.values()]


def quarantined(world):
    return [each.spec.version for each in world.api.all(QuarantinedRelease)]


def test_each_distribution_gets_one_drained_reboot_into_its_kernel(world, admin):
    nodes = [
        world.add_node(f"w-{each}", "packages", {"pool": "w"}, distribution=each) for each in Distribution
    ]
    admin.create_pool("w", "packages")
    world.workloads.add(App("web", 2, 1))
    world.settle(quiet=60)
    assert world.verdict("w") == "Ready"
    kernel = install_kernel(world, nodes)
    world.finish()
    assert (set(kernels(world)), set(world.reboots()), world.verdict("w")) == ({kernel}, {1}, "Ready")


@pytest.mark.parametrize("fate", [Fate.HANG, Fate.BOOT_LOADER, Fate.UNHEALTHY, Fate.KUBELET])
def test_a_bad_kernel_reaches_two_hosts_and_its_removal_frees_the_rest(world, fate):
    nodes = world.settled_pool("w", 3, "packages", disruption=WIDE)
    kernel = install_kernel(world, nodes, fate)
    world.settle()
    assert (world.reboots(), quarantined(world)) == ([1, 1, 0], [kernel])
    assert "There is no rollback" in world.message("w", "Stalled")
    remove_newest_kernel(nodes[2:])
    world.finish()
    assert (nodes[2].reboots, nodes[2].machine.kernel) == (1, FIRST_KERNEL)


def test_an_unknown_kernel_that_does_not_boot_reaches_two_hosts_whose_nodes_are_deleted(world):
    nodes = world.settled_pool("w", 4, "packages", disruption=WIDE)
    Cloud(world)
    for node in nodes:
        hide_next_kernel(node)
    install_kernel(world, nodes, Fate.HANG)
    world.finish()
    assert (sum(world.reboots()), world.reason("w", "Stalled")) == (2, "PackageUpdatesFailed")


@pytest.mark.parametrize("step", [None, Step.DRAINING, Step.GRANTED])
def test_a_package_manager_that_starts_at_any_step_is_left_to_finish(world, step):
    (node,) = world.settled_pool("w", 1, "packages")
    install([node])
    world.run_to("w-1", step)
    on_host(node, PackageMachine.hold_lock)
    world.run(3600)
    assert (node.machine.requests, world.cordoned()) == ([], [])
    assert "A package manager is running" in world.message("w")
    on_host(node, PackageMachine.release_lock)
    world.finish()
    assert (world.reboots(), world.verdict("w")) == ([1], "Ready")


def test_a_kernel_that_is_installed_and_removed_again_has_still_asked_for_a_reboot(world):
    (node,) = world.settled_pool("w", 1, "packages")
    install([node])
    world.settle()
    install_kernel(world, [node])
    remove_newest_kernel([node])
    world.finish()
    assert world.reboots() == [2]


def test_a_signal_that_stays_earns_nothing_from_a_crash_a_lost_object_or_a_restore(world, admin):
    (node,) = world.settled_pool("w", 1, "packages")
    node.machine.signal_stays = True
    install([node])
    world.run_to("w-1", Step.DRAINING)
    admin.pause("w")
    world.run_to("w-1", None)
    admin.pause("w", False)
    backup = admin.back_up()
    world.settle()
    node.agent.link.die()
    admin.delete("ManagedHost", "w-1")
    world.settle()
    world.restart_controller()
    admin.lose(backup)
    for manifest in backup:
        admin.restore(manifest)
    world.finish()
    assert (world.reboots(), world.reason("w", "Stalled")) == ([1], "StillAsking")


def test_a_repair_waits_for_the_quarantined_kernel_to_go(world, admin):
    (node,) = world.settled_pool("w", 1, "packages", health=health("Reboot", "Template"), rollout=CLOSED)
    admin.quarantine(install_kernel(world, [node]))
    world.run(30)
    node.sicken()
    world.settle()
    assert (len(node.machine.boots), world.reason("w", "Stalled")) == (1, "Quarantined")
    remove_newest_kernel([node])
    world.finish()
    assert (world.reboots(), kernels(world), world.verdict("w")) == ([1], [FIRST_KERNEL], "Ready")


def test_repairs_do_not_take_one_host_after_another_into_a_kernel_that_does_not_boot(world):
    policy = health("Reboot", maxUnhealthy="100%")
    nodes = world.settled_pool("w", 3, "packages", health=policy, rollout=CLOSED, disruption=WIDE)
    install_kernel(world, nodes, Fate.HANG)
    for node in nodes:
        node.sicken()
        world.settle()
    assert (world.reboots(), world.reason("w", "Stalled")) == ([1, 1, 0], "KernelUnproven")


def sick_hosts(world, step, fate, *, pools="w", hidden=False):
    """Four hosts with a new kernel, which all fall ill at once."""
    spec = {"health": health(step, maxUnhealthy="100%"), "rollout": CLOSED, "disruption": WIDE}
    nodes = [node for pool in pools for node in world.settled_pool(pool, 4 // len(pools), "packages", **spec)]
    for node in nodes:
        hide_next_kernel(node, hidden)
    install_kernel(world, nodes, fate)
    world.run(30)
    for node in nodes:
        node.sicken()
    return nodes


def booted_again(nodes):
    return sum(len(node.machine.boots) > 1 for node in nodes)


@pytest.mark.parametrize(
    ("step", "fate", "pools", "hidden"),
    [
        ("Reboot", Fate.HANG, "vw", False),
        ("Reboot", Fate.UNHEALTHY, "w", False),
        ("Template", Fate.HANG, "w", False),
        ("Template", Fate.HANG, "vw", True),
    ],
)
def test_simultaneous_repairs_take_two_hosts_into_a_bad_kernel(world, step, fate, pools, hidden):
    nodes = sick_hosts(world, step, fate, pools=pools, hidden=hidden)
    world.settle()
    assert booted_again(nodes) == 2
    assert any("KernelUnproven" in str(world.host(node.name).status.blockers) for node in nodes)


@pytest.mark.parametrize("style", [FenceAgents, Metal3])
def test_a_host_that_is_down_after_an_inconclusive_update_is_still_at_stake(world, admin, style):
    world.remediator.style = style
    nodes = sick_hosts(world, "Template", Fate.UNHEALTHY)
    admin.edit("w", rollout={"windows": None})
    world.settle()
    assert (world.state("w").outcomes[0].result, booted_again(nodes)) == ("Inconclusive", 2)


def test_hosts_that_a_remediator_has_switched_off_are_not_yet_lost(world):
    world.remediator.style = Metal3
    nodes = sick_hosts(world, "Template", Fate.GOOD)
    world.finish()
    assert (booted_again(nodes), "did not return healthy" in world.transcript()) == (4, False)


def test_a_template_that_does_not_exist_puts_no_host_at_stake(world, admin):
    nodes = sick_hosts(world, "Template", Fate.HANG)
    admin.delete(TEMPLATE["kind"], f"{TEMPLATE['namespace']}/{TEMPLATE['name']}")
    world.settle()
    assert (booted_again(nodes), world.reason("w", "Stalled")) == (0, "RepairExhausted")
    assert all(world.host(node.name).spec.unhealthy.exhausted_at for node in nodes)


@pytest.mark.parametrize("hidden", [False, True])
def test_the_other_repairs_follow_into_a_kernel_that_works(world, hidden):
    nodes = sick_hosts(world, "Reboot", Fate.GOOD, hidden=hidden)
    world.finish()
    assert (booted_again(nodes), world.verdict("w")) == (4, "Ready")


def test_a_halt_of_one_host_does_not_hide_what_another_waits_for(world, admin):
    world.settled_pool("canary", 1, "packages")
    waiting, halted = world.settled_pool("w", 2, "packages", rollout={"after": [{"pool": "canary"}]})
    hide_next_kernel(halted)
    admin.put("QuarantinedRelease", "by-hand", {"version": FIRST_KERNEL})
    install_kernel(world, [waiting, halted])
    world.settle()
    assert "w-2: Haulout cannot tell which kernel" in world.message("w")
    assert "w-1: Pool canary does not yet run" in world.message("w")


def test_maintenance_is_the_way_to_fix_an_interrupted_package_manager(world, admin):
    (node,) = world.settled_pool("w", 1, "packages")
    install([node])
    on_host(node, PackageMachine.interrupt)
    world.settle()
    assert world.reason("w", "Stalled") == "PackageManagerInterrupted"
    admin.start_maintenance("w-1")
    world.run_to("w-1", Step.IN_MAINTENANCE)
    on_host(node, PackageMachine.finish_interrupted)
    node.machine.reboot()
    world.run(100)
    admin.end_maintenance("w-1")
    world.finish()
    assert (world.reboots(), world.verdict("w")) == ([0], "Ready")


def test_a_host_where_kured_runs_is_refused(world):
    (node,) = world.settled_pool("w", 1, "packages")
    on_host(node, PackageMachine.run_kured)
    world.settle()
    install([node])
    world.finish()
    assert (world.most_in_slots(), world.reason("w", "Stalled")) == (0, "AgentRefused")


def test_a_deletion_lets_the_reboot_finish_and_leaves_the_nodes_as_they_were(world, admin):
    nodes = [world.add_node(f"w-{number}", "packages", {"pool": "w"}) for number in (1, 2)]
    before = world.appearance()
    admin.create_pool("w", "packages", rollout={"paused": True})
    kernel = install_kernel(world, nodes)
    world.run(60)
    admin.pause("w", False)
    world.run_to("w-1", Step.REBOOTING)
    admin.delete("HostPool", "w")
    world.finish()
    assert (kernels(world), world.pool("w")) == ([kernel, FIRST_KERNEL], None)
    assert world.appearance() == before


def test_a_reboot_that_is_requested_after_the_grant_is_another_one(world, admin):
    (node,) = world.settled_pool("w", 1, "packages")
    hide_next_kernel(node)
    install_kernel(world, [node])
    world.run_to("w-1", Step.DRAINING)
    node.partition(20)
    world.run_to("w-1", Step.GRANTED)
    admin.request("w", "reboot", "w-1")
    world.finish()
    assert (world.reboots(), world.verdict("w")) == ([2], "Ready")
