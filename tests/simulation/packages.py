"""Package hosts in a random run: what their own tools install, and what goes wrong with that."""

from haulout.sandbox.hosts.machine import Fate, Power
from haulout.sandbox.hosts.packages import PackageMachine
from tests.simulation.faults import some_node

_LOOK_SECONDS = 10
BAD_FATES = (Fate.BOOT_LOADER, Fate.HANG, Fate.HANG, Fate.UNHEALTHY, Fate.KUBELET, Fate.CRASH)


def hosts_of(world, *pools):
    """The package hosts that were made for these pools, or all of them."""
    nodes = (node for node in world.nodes.values() if isinstance(node.machine, PackageMachine))
    return [node for node in nodes if not pools or node.kubelet.labels["pool"] in pools]


def on_host(node, change):
    """Only a host that is up runs its package manager. Its agent sees the result a little later."""
    if node.machine.power is Power.UP:
        change(node.machine)
        if node.agent:
            node.agent.look_within(_LOOK_SECONDS)


def install(nodes, package="libc6"):
    for node in nodes:
        on_host(node, lambda machine: machine.install(package))


def install_kernel(world, nodes, fate=Fate.GOOD):
    """Publishes a kernel, installs it on these hosts, and returns it."""
    kernel = world.admin.publish_kernel(fate)
    for node in nodes:
        on_host(node, lambda machine: machine.install_kernel(kernel, fate))
    return kernel


def remove_newest_kernel(nodes):
    for node in nodes:
        if node.machine.menu[0] != node.machine.kernel:
            on_host(node, lambda machine: machine.remove_kernel(machine.menu[0]))


def hide_next_kernel(node, hidden=True):
    """With a kernel loaded for kexec the agent cannot tell, though the simulated host boots as before."""
    node.machine._put("/sys/kernel/kexec_loaded", str(int(hidden)))


# Faults. Each takes the world and a random generator.


def _on_some_host(world, rng, change, undo=None, seconds=(5, 40, 400)):
    node = some_node(world, rng)
    if isinstance(node.machine, PackageMachine):
        on_host(node, change)
        if undo:
            world.timeline.after(rng.choice(seconds), lambda: _once_it_is_up(world, node, undo))


def _once_it_is_up(world, node, change):
    change(node.machine)
    on_host(node, lambda machine: None)


def package_manager_runs(world, rng):
    _on_some_host(world, rng, PackageMachine.hold_lock, PackageMachine.release_lock)


def package_manager_is_killed(world, rng):
    _on_some_host(world, rng, PackageMachine.interrupt, rng.choice((PackageMachine.finish_interrupted, None)))


def signal_stays(world, rng):
    for node in rng.choice(([some_node(world, rng)], hosts_of(world))):
        node.machine.signal_stays = True


def dnf_fails(world, rng):
    _on_some_host(
        world,
        rng,
        lambda machine: setattr(machine, "dnf_error", "Error: rpmdb open failed"),
        lambda machine: setattr(machine, "dnf_error", ""),
    )


def one_host_updates(world, rng):
    node = some_node(world, rng)
    if isinstance(node.machine, PackageMachine) and rng.random() < 0.5:
        install([node], "dbus")
    elif isinstance(node.machine, PackageMachine):
        install_kernel(world, [node], rng.choice((Fate.GOOD, Fate.HANG)))


def kured_runs(world, rng):
    _on_some_host(world, rng, PackageMachine.run_kured, lambda machine: machine.run_kured(False))


FAULTS = (
    package_manager_runs,
    package_manager_runs,
    package_manager_is_killed,
    signal_stays,
    dnf_fails,
    one_host_updates,
    one_host_updates,
    kured_runs,
)
