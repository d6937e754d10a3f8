"""A small random cluster: pools of every kind, with random policies, and workloads that resist a drain."""

from haulout.api import names
from haulout.plan.core.snapshot import Settings
from haulout.sandbox.hosts.bootc import Generation
from haulout.sandbox.hosts.packages import Distribution
from tests.simulation.admin import FIRST_IMAGE, STABLE, health
from tests.simulation.cloud import Cloud
from tests.simulation.daemon_sets import Daemon
from tests.simulation.packages import hide_next_kernel
from tests.simulation.remediator import STYLES
from tests.simulation.themes import MAINTENANCE, ORDERLY, REPAIRS
from tests.simulation.workloads import App, surging

_GENERATIONS = (Generation.BOOTC_1_1, Generation.BOOTC_1_7, Generation.BOOTC_1_16, Generation.BOOTC_1_16)


def build_cluster(world, rng, theme, *, packages=False):
    """Returns the names of its pools. With `packages`, most of them have package hosts."""
    orderly = theme is ORDERLY
    world.admin.tag(FIRST_IMAGE, STABLE)
    if rng.random() < 0.2:
        world.admin.install_health_check()
    sizes = rng.choice(([2], [2], [3], [3], [4], [1, 2], [2, 2], [1, 1, 2]))
    drivers, control_plane_share = {}, rng.choice((0.1, 0.1, 0.1, 0.8))
    for name, size in zip("abc", sizes, strict=False):
        driver = rng.choice(("bootc", "bootc", "bootc", "bottlerocket", "external" if drivers else "bootc"))
        if packages and (not drivers or rng.random() < 0.7):
            driver = "packages"
        spec = _spec(rng, driver, theme)
        if drivers.get("a") == driver != "external" and not orderly and rng.random() < 0.4:
            spec["rollout"]["after"] = [{"pool": "a", "soakSeconds": 60}]
        for number in range(size):
            _add_node(world, rng, f"{name}-{number + 1}", name, driver, control_plane_share)
        world.admin.create_pool(name, driver, **spec)
        drivers[name] = driver
    _add_apps(world, rng, orderly)
    if rng.random() < 0.3:
        world.daemon_sets.add(Daemon("network", static=rng.random() < 0.3))
    if rng.random() < 0.3 and not orderly:
        Cloud(world, replacements=rng.choice((0, 3)))
    if control_plane_share > 0.5:
        world.daemon_sets.add(Daemon("etcd", static=True, only_on=names.ETCD_LABEL))
    world.remediator.style = rng.choice(STYLES)
    world.settings = Settings(max_unavailable=rng.choice((None, None, None, 1, "100%")))
    return list(drivers)


def _add_node(world, rng, name, pool, driver, control_plane_share):
    labels = {"pool": pool, names.ZONE_LABEL: rng.choice("xy")}
    if rng.random() < control_plane_share:
        labels |= {names.ETCD_LABEL: "", names.LOAD_BALANCER_LABEL: ""}
    if driver == "packages":
        options = {"distribution": rng.choice((Distribution.DEBIAN, *Distribution))}
    else:
        options = {} if driver == "bottlerocket" else {"generation": rng.choice(_GENERATIONS)}
    node = world.add_node(name, driver, labels, **options)
    machine = node.machine
    if rng.random() < 0.1:
        world.admin.patch_node(name, {"metadata": {"annotations": {names.AUTOSCALER_SHIELDS[0]: "false"}}})
    if driver == "packages":
        hide_next_kernel(node, machine.distribution != Distribution.BARE_DEBIAN and rng.random() < 0.2)
    elif driver != "bottlerocket":
        machine.has_greenboot = rng.random() < 0.3


def _spec(rng, driver, theme):
    def maybe(chance, **fields):
        return fields if rng.random() < chance else {}

    disruption = {"maxUnavailable": rng.choice((1, 1, 2, "50%"))}
    disruption |= maybe(0.15, topologyKey=names.ZONE_LABEL) | maybe(0.2, rebootPolicy="AllowSoftReboot")
    disruption |= maybe(0.3, cordonedNodes="Proceed")
    disruption["drain"] = maybe(0.2, onTimeout="DeletePods") | maybe(0.1, loadBalancerWaitSeconds=5)
    spec = {
        "disruption": disruption,
        "rollout": maybe(0.2, platformChanges="Apply"),
        "crashTolerance": maybe(0.4, onTrip="Rollback") | maybe(0.2, failureThreshold=1, sampleSize=1),
        "deletion": {"thresholdPercent": rng.choice((0, 50, 50, 100))},
    }
    if driver == "packages":
        spec["crashTolerance"].pop("onTrip", None)
    if driver == "bootc":
        spec |= maybe(0.2, bootc={"image": STABLE})
    if theme is ORDERLY:
        # A step that takes longer than its timeout fails, fault or not.
        disruption |= {"rebootTimeoutSeconds": 600, "drain": disruption["drain"] | {"timeoutSeconds": 600}}
        return spec
    spec["rollout"] |= maybe(
        0.1, windows=[{"start": "12:00", "end": "12:02"}, {"start": "12:20", "end": "11:00"}]
    )
    if driver == "external" or theme in (REPAIRS, MAINTENANCE) or rng.random() < 0.25:
        actions = rng.sample(("Reboot", "Template"), rng.randint(1, 2))
        spec["health"] = health(
            *(["Template"] if driver == "external" and actions == ["Reboot"] else actions),
            maxUnhealthy=rng.choice(("20%", "100%")),
            maxRepairsPerDay=rng.choice((1, 3)),
        )
    return spec


def _add_apps(world, rng, orderly):
    def somewhere():
        return (rng.choice(list(world.nodes)),)

    add, rule = world.workloads.add, world.admin.drain_rule
    add(
        App("web", 2, 1, counted=True)
        if rng.random() < 0.4 and not orderly
        else App("web", prefers=somewhere())
    )
    if rng.random() < 0.15:
        rule("storage", behavior="Drain", order=100)
        add(App("storage", prefers=somewhere()))
    if rng.random() < 0.15:
        rule("monitor", behavior="Skip")
        add(App("monitor", fate="stays", prefers=somewhere()))
    if rng.random() < 0.15:
        labels = {names.DRAIN_LABEL: "wait-completed"}
        add(App("job", fate="finishes", labels=labels, prefers=somewhere(), runs_for=rng.choice((30, 300))))
    if rng.random() < 0.1:
        add(App("sticky", prefers=somewhere(), ignores_cordon=True))
    if rng.random() < 0.07 and not orderly:
        add(App("bare", fate="finishes", bare=True, prefers=somewhere(), runs_for=rng.choice((None, 200))))
    if rng.random() < 0.07 and not orderly:
        add(App("lonely", 1, 1, prefers=somewhere()))
    if rng.random() < 0.2 and not orderly:
        replicas = rng.choice((1, 1, 2))
        add(app := surging("solo", replicas, rng.choice((None, replicas)), prefers=somewhere()))
        if rng.random() < 0.3:  # From some moment on, its replacements never become ready.
            world.timeline.after(rng.choice((5, 100)), lambda: setattr(app, "starts", False))
