"""A person who asks for a node, waits until it is theirs, works on it, and gives it back."""

from haulout.api.maintenance import HostMaintenance
from haulout.sandbox.hosts.machine import Power

_LOOK_SECONDS = 5
_LOOKS = 120


def borrow(world, rng, node):
    name = world.admin.start_maintenance(node.name, expectedSeconds=rng.choice((30, 900)))
    work, seconds = rng.choice((_look, _switch_off, _switch_off, _reboot)), rng.choice((1, 60, 400))
    forgets, leaves_it_off = rng.random() < 0.1, rng.random() < 0.1

    def finish():
        if node.machine.power is Power.OFF and work is _switch_off and not leaves_it_off:
            node.machine.power_cut()
        if not forgets:
            world.admin.delete("HostMaintenance", name)

    def wait(looks):
        request = world.api.peek(HostMaintenance, name)
        if request and request.status.has("Ready") and not request.deleting:
            world.ledger.remark("admin", f"works on {node.name}")
            work(node)
            world.timeline.after(seconds, finish)
        elif looks:
            world.timeline.after(_LOOK_SECONDS, lambda: wait(looks - 1))
        else:
            world.admin.delete("HostMaintenance", name)

    wait(rng.choice((1, _LOOKS, _LOOKS, _LOOKS)))


def _look(node):
    pass


def _switch_off(node):
    node.machine.power_off()


def _reboot(node):
    node.machine.reboot()
