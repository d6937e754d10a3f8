"""Steps that the maintenance scenarios share."""

from haulout.api.maintenance import HostMaintenance


def status(world, name):
    return world.api.peek(HostMaintenance, name).status


def borrow(world, node, **spec):
    name = world.admin.start_maintenance(node, **spec)
    world.run_until(lambda: status(world, name).has("Ready"), within=600)
    return name


def give_back(world, node):
    world.admin.end_maintenance(node)
    world.finish()
    assert (world.api.all(HostMaintenance), world.cordoned()) == ([], [])
