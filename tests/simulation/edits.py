"""What people do in a random run. Each takes the world, a random generator and a pool's name."""

from haulout.api import names
from haulout.api.host import ManagedHost
from haulout.api.pool import HostPool
from haulout.sandbox.hosts.machine import KUBELET_POISON, POISON, Fate
from tests.simulation import packages
from tests.simulation.admin import FIRST_IMAGE, FIRST_VERSION, OWN_KINDS, REPOSITORY, STABLE, files
from tests.simulation.borrower import borrow
from tests.simulation.faults import some_node


def _release(world, rng, pool, fate):
    spec, admin = world.pool(pool).spec, world.admin
    if spec.bootc and spec.bootc.image == STABLE:
        admin.publish(fate, tags=[STABLE])
        world.run(
            spec.bootc.poll_interval_seconds - world.timeline.seconds % spec.bootc.poll_interval_seconds
        )
    elif spec.packages:
        packages.install_kernel(world, packages.hosts_of(world, *rng.choice(([pool], []))), fate)
    elif not spec.external:
        source = admin.publish(fate) if spec.bootc else admin.publish_version(fate)
        if spec.bootc and rng.random() < 0.3:
            source = f"{REPOSITORY}@{admin.release_of(source)}"
        for other in world.api.all(HostPool):
            follows = other.spec.driver == spec.driver and (other.spec.rollout.after or rng.random() < 0.5)
            if other.name == pool or follows:
                admin.move(other.name, source if spec.bootc or rng.random() < 0.8 else "latest")


def good_release(world, rng, pool):
    _release(world, rng, pool, Fate.GOOD)


def bad_release(world, rng, pool):
    fates = [fate for fate in Fate if fate is not Fate.GOOD]
    _release(world, rng, pool, rng.choice(packages.BAD_FATES if world.pool(pool).spec.packages else fates))


def _newest(world):
    kernels = [node.machine.menu[0] for node in packages.hosts_of(world)]
    return [next(reversed(world.updates)), *sorted(world.admin.meanings[world.admin.newest_image]), *kernels]


def release_bad_on_one_host(world, rng, pool):
    good_release(world, rng, pool)
    newest = _newest(world)
    fate = rng.choice((Fate.BOOT_LOADER, Fate.HANG, Fate.UNHEALTHY, Fate.KUBELET))
    machine = some_node(world, rng).machine
    machine.fates |= {release: fate for release in newest if all(b.release != release for b in machine.boots)}


def release_that_breaks_a_daemon(world, rng, pool):
    good_release(world, rng, pool)
    newest = _newest(world)
    booted = {boot.release for node in world.nodes.values() for boot in node.machine.boots}
    for daemon in world.daemon_sets.daemons.values():
        daemon.broken_on |= set(newest) - booted


def revert(world, rng, pool):
    if (spec := world.pool(pool).spec).packages:
        packages.remove_newest_kernel(packages.hosts_of(world, pool))
    elif not spec.external:
        world.admin.move(pool, FIRST_IMAGE if spec.bootc else FIRST_VERSION)


def owner_files(world, rng, pool):
    if world.pool(pool).spec.packages:
        packages.install(packages.hosts_of(world, pool))
    elif world.pool(pool).spec.bootc:
        world.admin.edit(
            pool, bootc={"files": rng.choice((files(owner="1"), files(owner="2", shared="o"), None))}
        )


def poisoned_files(world, rng, pool):
    if world.pool(pool).spec.bootc:
        world.admin.edit(pool, bootc={"files": files(owner=rng.choice((POISON, KUBELET_POISON)))})


def platform_files(world, rng, pool):
    if rng.random() < 0.2:
        world.admin.delete("PlatformConfig", "ca")
    else:
        world.admin.platform("ca", **{rng.choice(("ca", "shared")): str(rng.randint(1, 3))})


def approve(world, rng, pool):
    world.admin.approve(pool)


def reboot(world, rng, pool):
    world.admin.request(pool, "reboot", rng.choice(("", f"{pool}-1")))


def cancel(world, rng, pool):
    world.admin.request(pool, "cancel", rng.choice(("", "", f"{pool}-1", f"{pool}-2")))


def reboot_and_cancel(world, rng, pool):
    """The cancel races with a slot, a drain, a grant or a claim."""
    rng.choice((reboot, reboot, repair))(world, rng, pool)
    effects = world.effects + rng.randint(0, 14)
    world.run(60, until=lambda: world.effects >= effects)
    cancel(world, rng, pool)


def repair(world, rng, pool):
    world.admin.request(pool, "repair", f"{pool}-{rng.randint(1, 2)}")


def retry(world, rng, pool):
    world.admin.request(pool, "retry")


def undo(world, rng, pool):
    world.admin.request(pool, "undo")


def expedite(world, rng, pool):
    upcoming = world.pool(pool).status.upcoming
    world.admin.request(pool, "expedite", upcoming.release if upcoming and rng.random() < 0.7 else "")


def pause(world, rng, pool):
    world.admin.pause(pool)
    if rng.random() < 0.85:
        world.timeline.after(rng.uniform(0.1, 150), lambda: world.admin.pause(pool, False))


def pause_repairs(world, rng, pool):
    if world.pool(pool).spec.health:
        world.admin.edit(pool, health={"paused": True})
        world.timeline.after(rng.uniform(1, 300), lambda: _resume_repairs(world, pool))


def _resume_repairs(world, pool):
    if (found := world.pool(pool)) and found.spec.health:
        world.admin.edit(pool, health={"paused": None})


def budget(world, rng, pool):
    world.admin.edit(pool, disruption={"maxUnavailable": rng.choice((1, 2, "50%"))})


def quarantine(world, rng, pool):
    status = world.pool(pool).status
    if hosts := packages.hosts_of(world, pool):
        spec = {"version": rng.choice(hosts).machine.next_release}
        world.admin.put("QuarantinedRelease", f"by-hand-{world.ledger.revision}", spec)
    elif status.target_digest or status.target_version:
        spec = (
            {"digest": status.target_digest} if status.target_digest else {"version": status.target_version}
        )
        world.admin.put("QuarantinedRelease", f"by-hand-{world.ledger.revision}", spec)


def lift(world, rng, pool):
    world.admin.lift_quarantines()


def upgrade(world, rng, pool):
    world.admin.signal(rng.choice(("Active", "Unknown")), **rng.choice(({}, {"pool": pool})))
    if rng.random() < 0.85:
        world.timeline.after(rng.uniform(5, 400), lambda: world.admin.signal("Inactive"))


def skip(world, rng, pool):
    name = some_node(world, rng).name
    world.admin.label(name, names.SKIP_LABEL, "true")
    if rng.random() < 0.5:
        world.timeline.after(rng.uniform(0.1, 100), lambda: world.admin.label(name, names.SKIP_LABEL, None))


def move_node(world, rng, pool):
    node = some_node(world, rng)
    home = world.pool(node.kubelet.labels["pool"])
    if home and home.spec.driver == world.pool(pool).spec.driver:
        world.admin.label(node.name, "pool", pool if home.name != pool else "none")


def new_node(world, rng, pool):
    if not world.catalog.outage:
        world.add_node(f"{pool}-new{len(world.nodes)}", world.pool(pool).spec.driver, {"pool": pool})


def delete_pool(world, rng, pool):
    world.admin.delete_all(pool, rng.sample(OWN_KINDS, 4) if rng.random() < 0.3 else ["HostPool"])


def abandon(world, rng, pool):
    world.admin.edit(pool, deletion={"policy": "Abandon"})
    world.admin.delete("HostPool", pool)


def recreate_pool(world, rng, pool):
    spec = world.api.peek("HostPool", pool)["spec"]
    world.admin.delete("HostPool", pool)

    def again(tries):
        if world.pool(pool) is None:
            world.admin.put("HostPool", pool, spec)
        elif tries:
            world.timeline.after(20, lambda: again(tries - 1))

    world.timeline.after(5, lambda: again(20))


def restore(world, rng, pool):
    """Haulout's objects are lost between two slots, and come back from a backup in any order."""

    def between_slots():
        return not any(host.spec.attempt or host.spec.hold for host in world.api.all(ManagedHost))

    if world.run(200, until=between_slots):
        backup = world.admin.back_up()
        world.restart_controller()
        world.admin.lose(backup)
        for manifest in rng.sample(backup, len(backup)):
            world.admin.restore(manifest)
            world.run(rng.choice((0, 0, 0.05, 2)))


def maintenance(world, rng, pool):
    borrow(world, rng, some_node(world, rng))


def maintenance_outside_pools(world, rng, pool):
    if not world.catalog.outage:
        borrow(world, rng, world.nodes.get("spare") or world.add_node("spare", labels={"pool": "none"}))


def wipe_status(world, rng, pool):
    world.admin.api.merge("HostPool", pool, {"status": None})


ORDERLY = (good_release, good_release, revert, owner_files, platform_files, approve, reboot, undo)
"""Done one at a time, these always succeed, so their end does not depend on timing."""
OPENING = (
    good_release,
    good_release,
    good_release,
    bad_release,
    bad_release,
    release_bad_on_one_host,
    release_that_breaks_a_daemon,
    owner_files,
    reboot,
)
ANY = (
    *ORDERLY,
    bad_release,
    poisoned_files,
    platform_files,
    approve,
    retry,
    expedite,
    cancel,
    reboot_and_cancel,
    repair,
    pause,
    pause,
    budget,
    quarantine,
    lift,
    upgrade,
    skip,
    move_node,
    new_node,
    delete_pool,
    delete_pool,
    abandon,
    recreate_pool,
    wipe_status,
    restore,
    pause_repairs,
    maintenance,
)
