"""A cloud that deletes the Nodes of dead machines, and may replace them."""

from haulout.sandbox.hosts.bootc import BootcMachine
from haulout.sandbox.hosts.machine import Power
from haulout.sandbox.hosts.packages import PackageMachine
from tests.simulation.ledger import Author

CLOUD = Author("cloud")
_DRIVERS = {BootcMachine: "bootc", PackageMachine: "packages"}


class Cloud:
    def __init__(self, world, *, patience=60, replacements=0):
        """A Node goes once its machine has been dead for `patience`, before any reboot timeout."""
        self.destroyed = []
        self._world, self._patience, self._replacements = world, patience, replacements
        for node in world.nodes.values():
            self._watch(node)

    def _watch(self, node):
        def power_changed(machine):
            if machine.power in (Power.HUNG, Power.OFF):
                boots = len(machine.boots)
                self._world.timeline.after(self._patience, lambda: self._remove_if_dead(node, boots))

        node.machine.listeners.append(power_changed)

    def _remove_if_dead(self, node, boots):
        world, machine = self._world, node.machine
        if machine.power in (Power.HUNG, Power.OFF) and len(machine.boots) == boots and world.node(node.name):
            self.destroyed.append(node.name)
            world.ledger.as_(CLOUD).remove("Node", node.name)
            world.wake_pods()
            if len(self.destroyed) <= self._replacements and not world.catalog.outage:
                driver = _DRIVERS.get(type(machine), "bottlerocket")
                self._watch(world.add_node(f"{node.name}-again", driver, dict(node.kubelet.labels)))
