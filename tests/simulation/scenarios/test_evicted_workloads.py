"""The next host waits for the workloads that a drain moved."""

import pytest

from haulout.api import names
from haulout.api.host import Step
from tests.simulation.admin import FIRST_IMAGE
from tests.simulation.verdicts import quarantined, results
from tests.simulation.workloads import App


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
