"""What goes wrong in a random run. Each takes the world and a random generator."""

from haulout.api import names
from haulout.sandbox.hosts.machine import Power
from haulout.sandbox.hosts.systemd import SystemdMachine
from tests.simulation.link import Mishap

_WATCHED = (
    "Node",
    "ManagedHost",
    "HostPool",
    "HostPoolState",
    "HostRevision",
    "QuarantinedRelease",
    "HostMaintenance",
    "Pod",
)


def some_node(world, rng):
    """Mostly one that holds a slot, since that is where the races are."""
    busy = [node for node in world.nodes.values() if world.step_of(node.name)]
    return rng.choice(busy if busy and rng.random() < 0.7 else list(world.nodes.values()))


def mishaps(rng, rate):
    """For `World.fate_of_effect`."""

    def fate(number, author):
        if rng.random() >= rate:
            return None
        mishap = rng.choice(list(Mishap))
        return Mishap.LOST_REPLY if mishap is Mishap.LATE and author.role == "agent" else mishap

    return fate


# Faults in Haulout's own processes and connections. A rollout must end just as it does without them.


def kill_controller(world, rng):
    if world.controller:
        world.controller.link.die()


def deposed_leader(world, rng):
    world.depose_at = rng.choice(("patch ManagedHost", "patch Node", "create"))


def stale_cache(world, rng):
    for kind in rng.sample(_WATCHED, rng.randint(1, 3)) if world.controller else ():
        world.controller.stall(kind, rng.uniform(1, 30))


def rewound_cache(world, rng):
    if world.controller:
        world.controller.rewind(rng.randint(5, 80))


def missed_events(world, rng):
    if controller := world.controller:
        seconds = rng.uniform(1, 20)
        for kind in _WATCHED:
            controller.stall(kind, seconds)
        world.timeline.after(seconds - 0.1, controller.relist)


def api_outage(world, rng):
    if world.controller:
        world.controller.lose_api(rng.uniform(1, 12))


def kill_agent(world, rng):
    if agent := some_node(world, rng).agent:
        agent.link.die()


def rewound_agent(world, rng):
    """Worse than its real cache allows: it is shown an old grant again."""
    node = some_node(world, rng)
    versions = (entry.new for entry in world.ledger.history("ManagedHost", node.name) if entry.new)
    granted = [version for version in versions if "grant" in version.raw["spec"]]
    host = world.host(node.name)
    if node.agent and granted and host and not host.spec.offboarding_since:
        node.agent.replay(rng.choice(granted))


def skewed_agent_clock(world, rng):
    node = some_node(world, rng)
    node.clock_rate = rng.choice((0.5, 2))
    if node.agent:
        node.agent.link.die()


def leader_with_a_wrong_clock(world, rng):
    """Its clock steps, or the next leader's is wrong from the start."""
    world.clocks.leader_offset = rng.choice((-10800, -180, 0, 180, 10800))
    if rng.random() < 0.7:
        kill_controller(world, rng)


def silent_watches(world, rng):
    """For far longer than the real controller takes to notice, so only its proofs keep it safe."""
    for kind in rng.sample(_WATCHED, rng.randint(1, len(_WATCHED))) if world.controller else ():
        world.controller.stall(kind, 300)


def heartbeat(world, rng):
    for node in world.nodes.values():
        node.kubelet.heartbeat()


# Faults in the machines and the cluster. These may change how a rollout ends.


def partitioned_agent(world, rng):
    some_node(world, rng).partition(rng.choice((20, 100, 400)))


def partitioned_node(world, rng):
    node, seconds = some_node(world, rng), rng.choice((60, 400))
    node.partition(seconds)
    node.cut_off()
    world.timeline.after(seconds, lambda: node.cut_off(False))


def cluster_wide_outage(world, rng):
    world.lose_api(rng.choice((100, 300)))


def inhibitor(world, rng):
    node = some_node(world, rng)
    if isinstance(node.machine, SystemdMachine):
        node.inhibit("backup")
        world.timeline.after(rng.uniform(5, 300), lambda: node.inhibit(None))


def skewed_node_clock(world, rng):
    some_node(world, rng).kubelet.clock_offset = rng.choice((-10800, -900, -30, 30, 900, 10800))


def power_cut(world, rng):
    some_node(world, rng).machine.power_cut()


def unplanned_reboot(world, rng):
    some_node(world, rng).machine.reboot()


def dead_host(world, rng):
    some_node(world, rng).machine.power_off()


def sick_host(world, rng):
    node = some_node(world, rng)
    if node.machine.power is Power.UP:
        node.sicken()


def short_not_ready_spell(world, rng):
    some_node(world, rng).blink(rng.choice((1, 1, 20)))


def foreign_cordon(world, rng):
    name = some_node(world, rng).name
    world.admin.cordon(name)
    if rng.random() < 0.7:
        world.timeline.after(rng.uniform(1, 200), lambda: world.admin.cordon(name, False))


def foreign_uncordon(world, rng):
    world.admin.cordon(some_node(world, rng).name, False)


def unseen_cordon(world, rng):
    if world.controller:
        world.controller.stall("Node", rng.uniform(10, 60))
    foreign_cordon(world, rng)


def autoscaler(world, rng):
    name = some_node(world, rng).name
    world.admin.taint(name, names.AUTOSCALER_TAINTS[0])
    world.timeline.after(
        rng.uniform(5, 200), lambda: world.admin.taint(name, names.AUTOSCALER_TAINTS[0], False)
    )


def refused_cordon(world, rng):
    name = some_node(world, rng).name
    world.refuses = lambda what, patch: (
        what == f"patch Node {name}" and patch.get("spec", {}).get("unschedulable")
    )
    world.timeline.after(
        rng.choice((20, 200, 1500)), lambda: setattr(world, "refuses", lambda what, patch: False)
    )


def broken_drain_rule(world, rng):
    selector = {"matchExpressions": [{"key": "not a key", "operator": "Exists"}]}
    world.admin.put("DrainRule", "typo", {"drain": {"behavior": "Skip"}, "pods": [{"selector": selector}]})
    world.timeline.after(rng.choice((20, 200, 900)), lambda: world.admin.delete("DrainRule", "typo"))


def flapping_node(world, rng):
    node = some_node(world, rng)
    for number in range(5):
        world.timeline.after(25 * number, lambda: world.node(node.name) and node.blink(5))


def sick_etcd_member(world, rng):
    if etcd := world.daemon_sets.daemons.get("etcd"):
        name = some_node(world, rng).name
        etcd.broken_on.add(name)
        world.wake_pods()
        world.timeline.after(rng.choice((20, 400)), lambda: (etcd.broken_on.discard(name), world.wake_pods()))


def foreign_lease(world, rng):
    world.admin.take_lease(some_node(world, rng).name, 200)


def recreated_node(world, rng):
    node = some_node(world, rng)
    if world.node(node.name):
        world.admin.delete("Node", node.name)
        world.timeline.after(rng.choice((0, 5, 60)), node.kubelet.register)


def recreated_host(world, rng):
    world.admin.delete("ManagedHost", some_node(world, rng).name)


def registry_outage(world, rng):
    world.catalog.outage = "connection refused"
    world.timeline.after(rng.uniform(10, 200), lambda: setattr(world.catalog, "outage", ""))


HARMLESS = (
    kill_controller,
    deposed_leader,
    stale_cache,
    rewound_cache,
    missed_events,
    api_outage,
    kill_agent,
    rewound_agent,
    skewed_agent_clock,
    leader_with_a_wrong_clock,
    heartbeat,
)
HARMFUL = (
    partitioned_agent,
    partitioned_node,
    cluster_wide_outage,
    inhibitor,
    skewed_node_clock,
    power_cut,
    unplanned_reboot,
    dead_host,
    sick_host,
    sick_host,
    short_not_ready_spell,
    foreign_cordon,
    foreign_uncordon,
    unseen_cordon,
    silent_watches,
    autoscaler,
    refused_cordon,
    broken_drain_rule,
    flapping_node,
    sick_etcd_member,
    foreign_lease,
    recreated_node,
    recreated_host,
    registry_outage,
)
