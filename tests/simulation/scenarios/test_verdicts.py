"""No bad release gets through, no good one is blamed, and a broken host does not wait for the weekend."""

import pytest

from haulout.api import names
from haulout.api.host import Step
from haulout.api.policy import QuarantinedRelease
from haulout.sandbox.hosts.machine import POISON, Fate, Power, Timing
from tests.simulation.admin import FIRST_IMAGE, files
from tests.simulation.cloud import Cloud
from tests.simulation.daemon_sets import Daemon
from tests.simulation.workloads import App

DEFAULT_TIMES = {"rebootTimeoutSeconds": 1800, "minReadySeconds": 60}
CLOSED = {"windows": [{"days": ["Sat"], "start": "03:00", "end": "04:00"}]}


def results(world, pool="w"):
    return [f"{outcome.host} {outcome.result}" for outcome in world.state(pool).outcomes]


def quarantined(world):
    return bool(world.api.all(QuarantinedRelease))


def soaking(world, size=3, **spec):
    """The first host of a good release has been back in service for a few seconds."""
    nodes = world.settled_pool("w", size, disruption=DEFAULT_TIMES, **spec)
    world.roll_out("w")
    world.run_to("w-1", Step.SOAKING)
    world.run(5)
    return nodes[0]


def breaking(world, daemon, pool="w"):
    image = world.admin.publish()
    daemon.broken_on.add(world.admin.release_of(image))
    world.admin.move(pool, image)
    return image


# Deleted Nodes.


@pytest.mark.parametrize("replacements", [0, 100])
@pytest.mark.parametrize("budget", [1, "100%"])
@pytest.mark.parametrize("driver", ["bootc", "bottlerocket"])
def test_an_image_that_never_boots_destroys_two_hosts_of_a_cloud(world, driver, budget, replacements):
    world.settled_pool("w", 6, driver, disruption=DEFAULT_TIMES | {"maxUnavailable": budget})
    cloud = Cloud(world, replacements=replacements)
    world.roll_out("w", Fate.HANG)
    world.finish()
    assert (len(cloud.destroyed), sum(world.reboots()), quarantined(world)) == (2, 2, True)


def test_a_node_that_is_deleted_while_no_controller_runs_counts(world):
    world.settled_pool("w", 3, disruption=DEFAULT_TIMES)
    Cloud(world)
    world.roll_out("w", Fate.HANG)
    world.run_to("w-1", Step.GRANTED)
    world.stop_controller()
    world.start_controller(after=600)
    world.finish()
    assert results(world) == ["w-1 NeverReturned", "w-2 NeverReturned"]


def test_an_autoscaler_that_removes_a_host_which_never_came_up_does_not_excuse_it(world, admin):
    world.settled_pool("w", 3)
    world.roll_out("w", Fate.HANG)
    world.run_to("w-1", Step.REBOOTING)
    admin.taint("w-1", names.AUTOSCALER_TAINTS[0])
    world.run_to("w-1", None)
    admin.delete("Node", "w-1")
    world.finish()
    assert (results(world)[0], quarantined(world)) == ("w-1 NeverReturned", True)


def test_a_node_that_registers_again_on_the_release_is_not_held_against_it(world, admin):
    (node,) = world.settled_pool("w", 1)
    world.roll_out("w")
    world.run_until(lambda: node.machine.power is Power.BOOTING)
    admin.delete("Node", "w-1")
    world.run_until(lambda: node.machine.power is Power.UP)
    node.kubelet.register()
    world.finish()
    assert (results(world), world.verdict("w"), world.reboots()) == (["w-1 Inconclusive"], "Ready", [1])


def taint(admin):
    admin.taint("w-1", names.AUTOSCALER_TAINTS[0])


def cordon(admin):
    admin.cordon("w-1")


@pytest.mark.parametrize("remove", [taint, cordon])
@pytest.mark.parametrize(("notice", "result"), [(True, "Inconclusive"), (False, "Unhealthy")])
def test_going_down_in_the_soak_counts_unless_a_notice_came_first(world, admin, remove, notice, result):
    node = soaking(world)
    if notice:
        remove(admin)
    node.machine.power_off()
    world.run(50)
    remove(admin)
    world.run(5)
    admin.delete("Node", "w-1")
    world.finish()
    assert results(world) == [f"w-1 {result}", "w-2 Succeeded", "w-3 Succeeded"]


def test_deleting_a_healthy_node_in_its_soak_is_inconclusive(world, admin):
    soaking(world, 2)
    admin.delete("Node", "w-1")
    world.finish()
    assert results(world) == ["w-1 Inconclusive", "w-2 Succeeded"]


def test_a_host_that_dies_in_its_soak_while_no_controller_runs_counts(world):
    node = soaking(world)
    Cloud(world)
    world.stop_controller()
    world.start_controller(after=90)
    node.machine.power_off()
    world.run(100)
    assert results(world) == ["w-1 Unhealthy"]


@pytest.mark.parametrize("patience", [60, 400], ids=["before the timeout", "after it"])
@pytest.mark.parametrize("cause", ["rollback", "deletion", "reboot"])
def test_a_rollback_or_reboot_that_loses_hosts_to_the_cloud_stops(world, admin, cause, patience):
    spec = {"crashTolerance": {"onTrip": "Rollback"}, "deletion": {"thresholdPercent": 100}}
    nodes = world.settled_pool("w", 6, **spec)
    if cause != "reboot":
        image = world.roll_out("w")
        world.run_until(lambda: len(results(world)) == 5)
    cloud = Cloud(world, patience=patience)
    for node in nodes:
        node.machine.fates[admin.release_of(FIRST_IMAGE)] = Fate.HANG
    if cause == "rollback":
        admin.quarantine(image)
    elif cause == "deletion":
        admin.delete("HostPool", "w")
    else:
        admin.request("w", "reboot")
    world.finish()
    assert (len(cloud.destroyed), "their Nodes have been deleted" in world.message("w", "Stalled")) == (
        2,
        True,
    )
    for node in nodes:
        node.machine.fates.clear()
    before = sum(world.reboots())
    admin.request("w", "retry")
    world.finish()
    assert sum(world.reboots()) > before


# DaemonSet and static pods.


def test_a_node_that_joins_on_a_release_with_a_broken_pod_does_not_prove_it(world, admin):
    network = world.daemon_sets.add(Daemon("network"))
    world.settled_pool("w", 6, disruption={"maxUnavailable": "100%"})
    image = breaking(world, network)
    world.run_to("w-1", Step.REBOOTING)
    world.add_node("w-new", labels={"pool": "w"}, image=image)
    world.finish()
    assert (sum(world.reboots()), quarantined(world)) == (2, True)


@pytest.mark.parametrize("size", [1, 3])
def test_a_daemon_set_that_never_worked_in_another_pool_excuses_nothing(world, size):
    network = world.daemon_sets.add(Daemon("network", broken_on={f"x-{n}" for n in range(1, 6)}))
    world.settled_pool("w", size)
    world.settled_pool("x", 5)
    breaking(world, network)
    world.finish()
    assert (results(world), quarantined(world)) == (["w-1 Unhealthy"], True)


@pytest.mark.parametrize(
    ("where", "result"), [(["w-1"], "Unhealthy"), (["w-1", "w-2", "w-3"], "Inconclusive")]
)
def test_a_pod_that_flaps_counts_only_if_it_is_steady_elsewhere(world, where, result):
    logs = world.daemon_sets.add(Daemon("logs"))
    soaking(world)
    for broken_on in [set(where), set()] * 4:
        logs.broken_on = broken_on
        world.wake_pods()
        world.run(5)
    assert results(world) == [f"w-1 {result}"]


def test_daemon_sets_that_are_upgraded_during_the_soak_do_not_fail_it(world):
    daemons = [world.daemon_sets.add(Daemon(f"daemon{number}")) for number in range(5)]
    soaking(world)
    for daemon in daemons:
        daemon.revision = "2"
        world.daemon_sets.replace_pod(daemon, "w-1")
        world.run(10)
    world.finish()
    assert results(world)[0] == "w-1 Succeeded"


@pytest.mark.parametrize("check", ["Ready", "GPU"])
def test_a_check_that_every_node_begins_to_fail_does_not_blame_the_release(world, admin, check):
    world.daemon_sets.add(Daemon("network"))
    soaking(world)
    for node in world.nodes.values():
        node.blink(360) if check == "Ready" else node.kubelet.report(GPU="False")
    admin.edit("w", disruption={"readinessGates": [{"conditionType": "GPU"}] if check == "GPU" else None})
    world.run(320)
    assert (results(world), quarantined(world)) == (["w-1 Inconclusive"], False)


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize("stale_for", [3, 150])
def test_a_release_that_breaks_a_node_pod_is_quarantined(world, static, stale_for):
    for number in (1, 2, 3, 4):
        world.add_node(
            f"w-{number}", labels={"pool": "w"}, timing=Timing(boot=10)
        )  # Too quick to show as down.
    world.admin.create_pool("w", disruption={"maxUnavailable": 2})
    network = world.daemon_sets.add(Daemon("network", static, start_seconds=stale_for))
    world.run(200)
    breaking(world, network)
    world.finish()
    assert (results(world), quarantined(world)) == (["w-1 Unhealthy", "w-2 Unhealthy"], True)
    assert world.cordoned() == ["w-1", "w-2"]
    assert "kube-system/network" in world.state("w").outcomes[0].explanation


def test_a_node_pod_that_fails_in_the_soak_fails_the_host(world):
    network = world.daemon_sets.add(Daemon("network"))
    soaking(world)
    network.broken_on.add("w-1")
    world.wake_pods()
    world.finish()
    assert (results(world), world.cordoned()) == (["w-1 Unhealthy"], ["w-1"])


def test_a_second_release_that_does_not_fix_the_pod_is_not_proven(world):
    network = world.daemon_sets.add(Daemon("network"))
    world.settled_pool("w", 3)
    breaking(world, network)
    world.settle()
    breaking(world, network)
    world.settle()
    assert (results(world), world.reboots()) == (["w-1 Unhealthy", "w-1 Inconclusive"], [2, 0, 0])
    world.admin.move("w", FIRST_IMAGE)
    world.finish()
    assert (world.verdict("w"), world.cordoned()) == ("Ready", [])


def test_deleting_the_object_of_such_a_host_does_not_forget_its_pods(world, admin):
    network = world.daemon_sets.add(Daemon("network"))
    world.settled_pool("w", 3, crashTolerance={"failureThreshold": 5}, disruption={"maxUnavailable": 2})
    breaking(world, network)
    world.run_until(lambda: results(world))
    admin.pause("w")
    admin.delete("ManagedHost", "w-1")
    world.finish()
    assert world.cordoned() == ["w-1"]


@pytest.mark.parametrize("how", ["before", "everywhere", "by its own rollout", "deleted", "ignored"])
def test_a_daemon_sets_own_trouble_does_not_blame_the_release(world, admin, how):
    network = world.daemon_sets.add(Daemon("network", broken_on={"1"} if how == "before" else {"2"}))
    ignored = {"ignoredPods": {"matchLabels": {"app": "network"}}} if how == "ignored" else {}
    world.settled_pool("w", 3, disruption=ignored)
    world.roll_out("w")
    world.run_to("w-1", Step.REBOOTING)
    if how == "by its own rollout":
        network.revision = "2"
        world.daemon_sets.replace_pod(network, "w-1")
    else:
        network.broken_on.add("1" if how == "everywhere" else "w-1")
        world.wake_pods()
    if how == "deleted":
        world.daemon_sets.remove(network)
    world.finish()
    first = "Inconclusive" if how in ("everywhere", "by its own rollout") else "Succeeded"
    assert results(world) == [f"w-1 {first}", "w-2 Succeeded", "w-3 Succeeded"]
    assert (world.verdict("w"), world.cordoned(), world.reboots()) == ("Ready", [], [1, 1, 1])


def test_a_node_pod_that_needs_an_evicted_pod_of_the_only_node_gets_it(world):
    network = world.daemon_sets.add(Daemon("network"))
    world.settled_pool("w", 1, disruption=DEFAULT_TIMES)
    world.workloads.add(App("dns"))
    world.run(10)
    breaking(world, network)
    world.run_to("w-1", Step.REBOOTING)
    world.run_until(lambda: not world.cordoned(), within=400)
    world.run(400)
    network.broken_on.clear()
    world.wake_pods()
    world.finish()
    assert results(world) == ["w-1 Succeeded"]


# Evicted workloads.


def with_a_workload_that_cannot_restart(world, counted=False, **spec):
    world.settled_pool("w", 3, **spec)
    app = App("web", 2, prefers=("w-1", "w-2"), counted=counted)
    world.workloads.add(app)
    world.run(10)
    app.starts = False
    world.roll_out("w")
    return app


@pytest.mark.parametrize("counted", [False, True], ids=["by its pods", "by its ReplicaSet"])
@pytest.mark.parametrize("way_out", ["recovers", "scaled down", "retry"])
def test_the_next_host_waits_for_the_workloads_that_a_drain_moved(world, admin, counted, way_out):
    app = with_a_workload_that_cannot_restart(world, counted)
    world.run_until(lambda: results(world))
    world.run(60)
    assert (world.verdict("w"), "ReplicaSet shop/web" in world.message("w")) == ("Reconciling", True)
    world.settle()
    assert (world.reboots(), world.reason("w", "Stalled")) == ([1, 0, 0], "WorkloadsNotRecovered")
    assert not quarantined(world)
    if way_out == "retry":
        admin.request("w", "retry")
        world.run_to("w-2", Step.DRAINING)
    elif way_out == "scaled down":
        world.workloads.scale(app, 0)
    app.starts = True
    world.wake_pods()
    world.finish()
    assert (world.reboots(), world.verdict("w"), world.reason("w", "Degraded")) == (
        [1] * 3,
        "Ready",
        "Healthy",
    )


@pytest.mark.parametrize("how", ["Node", "ManagedHost", "skip"])
def test_the_wait_for_workloads_outlives_the_host(world, admin, how):
    with_a_workload_that_cannot_restart(world, counted=True)
    world.run_until(lambda: results(world))
    admin.label("w-1", names.SKIP_LABEL, "true") if how == "skip" else admin.delete(how, "w-1")
    world.finish()
    assert (world.reboots(), world.reason("w", "Stalled")) == ([1, 0, 0], "WorkloadsNotRecovered")
    admin.request("w", "retry")
    world.run_to("w-2", Step.DRAINING)


def test_a_canary_whose_workloads_do_not_recover_has_not_finished(world, admin):
    world.settled_pool("canary", 1)
    world.settled_pool("w", 1, rollout={"after": [{"pool": "canary"}]})
    app = App("web", prefers=("canary-1",))
    world.workloads.add(app)
    world.run(10)
    app.starts = False
    admin.move("w", world.roll_out("canary"))
    world.finish()
    assert (world.verdict("canary"), world.reboots()) == ("Stalled", [1, 0])


def test_a_replacement_that_cannot_be_created_holds_the_next_host(world):
    app = with_a_workload_that_cannot_restart(world, counted=True)
    app.admitted = False
    world.finish()
    assert (world.reboots(), world.reason("w", "Stalled")) == ([1, 0, 0], "WorkloadsNotRecovered")


def test_pods_that_were_not_ready_before_hold_nothing(world):
    world.settled_pool("w", 2)
    world.workloads.add(App("web", 2, starts=False))
    world.roll_out("w")
    world.finish()
    assert world.reboots() == [1, 1]


def test_unrecovered_workloads_do_not_hold_a_way_back(world, admin):
    with_a_workload_that_cannot_restart(world)
    world.settle()
    admin.move("w", FIRST_IMAGE)
    world.finish()
    assert (world.reboots(), world.running()) == ([2, 0, 0], [FIRST_IMAGE] * 3)


# Files in a canary.


def with_a_canary(world, **rollout):
    world.settled_pool("canary", 2, rollout=rollout)
    after = [{"pool": "canary", "soakSeconds": 600}]
    world.settled_pool("w", 2, rollout={"after": after, "platformChanges": "Apply"})


def edit_both(world, **contents):
    for pool in ("w", "canary"):
        world.admin.edit(pool, bootc={"files": files(**contents)})


@pytest.mark.parametrize("change", ["owner", "platform", "removal"])
def test_files_soak_in_a_canary_that_receives_them(world, admin, change):
    with_a_canary(world, platformChanges="Apply")
    world.run(700)
    if change == "removal":
        edit_both(world, a="1")
        world.settle(quiet=2000)
    before = world.reboots()
    if change == "platform":
        admin.platform("ca", a="1")
    else:
        edit_both(world, **({} if change == "removal" else {"a": "1"}))
    world.run(5)
    world.run_until(lambda: world.verdict("canary") == "Ready")
    world.run(590)
    assert (world.reboots()[2:], "soaks in pool canary" in world.message("w")) == (before[2:], True)
    world.finish()
    assert world.reboots() == [count + 1 for count in before]


def test_files_that_wait_for_approval_in_the_canary_hold_production(world, admin):
    with_a_canary(world)
    admin.platform("ca", a="1")
    world.finish()
    assert (world.reboots(), "/etc/sim/a" in world.message("w")) == ([0] * 4, True)


def test_files_that_the_canary_has_backed_out_of_do_not_reach_production(world, admin):
    with_a_canary(world)
    edit_both(world, a=POISON)
    admin.edit("w", bootc={"files": files(a=POISON, own="1")})
    world.settle()
    admin.edit("canary", bootc={"files": None})
    world.finish()
    assert (world.verdict("canary"), world.reboots()[2:]) == ("Ready", [0, 0])


def test_files_that_only_production_gets_do_not_wait(world, admin):
    with_a_canary(world)
    admin.edit("w", bootc={"files": files(a="1")})
    world.finish()
    assert world.reboots() == [0, 0, 1, 1]


# Interruptions of the soak.


@pytest.mark.parametrize("seen", [True, False])
def test_a_moment_of_not_ready_starts_the_soak_again(world, seen):
    node = soaking(world)
    world.run(40)
    if not seen:
        world.stop_controller()
        world.start_controller(after=3)
    node.blink(1)
    world.run(55)
    assert results(world) == []
    world.finish()
    assert (results(world), quarantined(world)) == ([f"w-{n} Succeeded" for n in (1, 2, 3)], False)


@pytest.mark.parametrize(
    ("blinks", "seconds", "words"), [(4, 1, "keeps being"), (1, 400, "could not finish")]
)
def test_a_soak_that_cannot_finish_fails(world, blinks, seconds, words):
    node = soaking(world)
    for _ in range(blinks):
        node.blink(seconds)
        world.run(20)
    world.run_until(lambda: results(world))
    assert (results(world), words in world.state("w").outcomes[0].explanation) == (["w-1 Unhealthy"], True)


def test_a_change_of_leader_does_not_interrupt_a_soak(world):
    soaking(world)
    for _ in range(5):
        world.restart_controller()
        world.run(10)
    world.run(10)
    assert results(world) == ["w-1 Succeeded"]


# Trouble that is the host's own.


def cut_power_before_the_shutdown(world, name):
    world.run_to(name, Step.REBOOTING)
    world.nodes[name].machine.power_cut()
    world.run_to(name, None)


@pytest.mark.parametrize("with_files", [False, True])
def test_an_image_that_a_power_cut_loses_is_tried_once_more(world, admin, with_files):
    (node,) = world.settled_pool("w", 1)
    image = admin.publish()
    admin.edit("w", bootc={"image": image, "files": files(a="1") if with_files else None})
    cut_power_before_the_shutdown(world, "w-1")
    world.finish()
    assert (results(world), world.running()) == (["w-1 Inconclusive", "w-1 Succeeded"], [image])
    assert (world.verdict("w"), len(node.files)) == ("Ready", with_files)


def test_it_is_not_tried_a_third_time(world):
    world.settled_pool("w", 1)
    world.roll_out("w")
    for _ in range(2):
        cut_power_before_the_shutdown(world, "w-1")
    world.finish()
    assert (results(world), quarantined(world)) == (["w-1 Inconclusive"] * 2, False)
    assert (world.reason("w", "Stalled"), world.cordoned()) == ("HostFailed", [])


@pytest.mark.parametrize("timeout", [180, 1800])
@pytest.mark.parametrize("kind", ["bootc", "soft", "bottlerocket"])
def test_a_host_that_ignores_its_reboot_is_disarmed_and_the_rest_go_on(world, kind, timeout):
    policy = "AllowSoftReboot" if kind == "soft" else "RebootOnly"
    driver = "bootc" if kind == "soft" else kind
    nodes = world.settled_pool(
        "w", 3, driver, disruption={"rebootTimeoutSeconds": timeout, "rebootPolicy": policy}
    )
    machine = nodes[0].machine
    machine.ignores_reboots = True
    world.roll_out("w")
    world.finish()
    assert results(world) == ["w-1 Inconclusive", "w-2 Succeeded", "w-3 Succeeded"]
    assert (machine.next_release, len(machine.requests), world.cordoned()) == (machine.release, 1, [])
    assert "did not reboot. That is the host's problem" in world.message("w", "Stalled")


def test_a_requested_reboot_that_is_ignored_does_not_pass_for_done(world, admin):
    (node,) = world.settled_pool("w", 1)
    node.machine.ignores_reboots = True
    admin.request("w", "reboot")
    world.finish()
    assert (world.reason("w", "Stalled"), world.cordoned()) == ("GivenUp", [])


def test_three_inconclusive_updates_stall_the_pool_and_slow_start_goes_on(world, admin):
    nodes = world.settled_pool("w", 5, disruption={"maxUnavailable": "100%"})
    for node in nodes:
        node.machine.ignores_reboots = True
    world.roll_out("w")
    world.settle(quiet=2000)
    assert results(world) == [f"w-{n} Inconclusive" for n in (1, 2, 3)]
    assert (world.verdict("w"), quarantined(world), world.most_in_slots()) == ("Stalled", False, 1)
    assert "3 updates were inconclusive" in world.message("w", "Stalled")
    for node in nodes:
        node.machine.ignores_reboots = False
    admin.request("w", "retry")
    world.finish()
    assert world.verdict("w") == "Ready"


@pytest.mark.parametrize("change", ["release", "reboot"])
def test_nothing_starts_on_a_host_that_already_fails_a_readiness_gate(world, admin, change):
    nodes = world.settled_pool("w", 2, disruption={"readinessGates": [{"conditionType": "GPU"}]})
    world.roll_out("w") if change == "release" else admin.request("w", "reboot")
    world.settle()
    assert (world.most_in_slots(), world.reason("w", "Stalled")) == (0, "ReadinessGateUnmet")
    assert "GPU=True" in world.message("w", "Stalled")
    for node in nodes:
        node.kubelet.report(GPU="True")
    world.finish()
    assert world.reboots() == [1, 1]


def test_a_gate_that_the_drain_itself_fails_does_not_loop(world):
    (node,) = world.settled_pool("w", 1, disruption={"readinessGates": [{"conditionType": "Storage"}]})
    world.workloads.add(App("storage"))

    def follow_cordon(_):
        world.timeline.after(0.5, lambda: node.kubelet.report(Storage=str(not world.cordoned())))

    world.ledger.listen("Node", follow_cordon)
    world.roll_out("w")
    world.finish()
    assert (world.reason("w", "Stalled"), world.reboots(), world.cordoned()) == ("GivenUp", [0], [])


# Recovering at night.


def broken_on_a_weekday(world, **spec):
    """The first host is healthy on the release, and the second is broken by it. Then the window closes."""
    nodes = world.settled_pool("w", 3, **spec)
    image = world.roll_out("w")
    nodes[1].machine.fates[world.admin.release_of(image)] = Fate.UNHEALTHY
    world.run_to("w-2", Step.REBOOTING)
    world.admin.edit("w", rollout=CLOSED)
    world.run(1000)
    return image


@pytest.mark.parametrize("how", ["rollback", "undo", "fixed release"])
def test_a_broken_host_does_not_wait_for_a_window(world, admin, how):
    tolerance = {"failureThreshold": 1, "onTrip": "Rollback" if how == "rollback" else "Halt"}
    bad = broken_on_a_weekday(world, crashTolerance=tolerance)
    good = world.roll_out("w") if how == "fixed release" else FIRST_IMAGE
    if how == "undo":
        admin.request("w", "undo")
    world.run(1000)
    assert (world.running(), world.cordoned()) == ([bad, good, FIRST_IMAGE], [])
    assert "window is closed" in world.message("w")
    admin.request("w", "expedite")
    world.run(1000)
    assert world.running() == [good] * 3


def test_status_says_why_a_rollback_waits(world):
    broken_on_a_weekday(world, crashTolerance={"failureThreshold": 1, "onTrip": "Rollback"})
    said = world.message("w", "Stalled").partition("The rollback of w-1 is waiting.")[2]
    assert ("w-1: The maintenance window is closed" in said, "haulout expedite w" in said) == (True, True)


def test_expedite_lifts_the_window_for_reboots_that_were_requested_before_it(world, admin):
    world.settled_pool("w", 2, rollout=CLOSED)
    for request, reboots in (("reboot", 0), ("expedite", 1), ("reboot", 1), ("expedite", 2)):
        admin.request("w", request)
        world.run(1000)
        assert world.reboots() == [reboots] * 2


@pytest.mark.parametrize("how", ["skip", "relabel", "abandon"])
def test_a_broken_node_that_leaves_its_pool_stays_cordoned(world, admin, how):
    broken_on_a_weekday(world)
    if how == "abandon":
        admin.edit("w", deletion={"policy": "Abandon"})
        admin.delete("HostPool", "w")
    else:
        admin.label("w-2", *((names.SKIP_LABEL, "true") if how == "skip" else ("pool", "none")))
    world.run(1000)
    assert (world.host("w-2"), world.cordoned()) == (None, ["w-2"])
    assert "Fix it, then uncordon it" in world.events("ReleaseIncomplete")[0].message


def test_a_node_that_is_skipped_as_it_fails_its_soak_is_cordoned(world, admin):
    soaking(world).sicken()
    world.run(60)
    admin.label("w-1", names.SKIP_LABEL, "true")
    world.finish()
    assert (world.host("w-1"), world.cordoned()) == (None, ["w-1"])
