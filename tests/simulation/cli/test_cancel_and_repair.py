"""`cancel` and `repair`."""

import pytest

from haulout.api import names
from haulout.api.host import Step
from tests.simulation.admin import health
from tests.simulation.cli.scenes import CLOSED, roll
from tests.simulation.remediator import STYLES


def with_repairs(world, *actions, **fields):
    world.admin.edit("workers", health=health(*actions, **fields))
    world.run(2)


@pytest.mark.parametrize(("words", "reboots"), [(["workers"], [0, 0, 0]), (["--node=workers-2"], [1, 0, 1])])
def test_a_waiting_reboot_is_shown_and_can_be_withdrawn(world, cli, words, reboots):
    world.admin.edit("workers", rollout=CLOSED)
    cli("reboot", "workers", "--yes")
    assert "A reboot of workers-1, workers-2, workers-3 has not begun" in cli("status").stdout
    assert cli.json("explain", "workers-2")["requested"] == ["reboot"]
    assert "Withdrew the reboot of workers-" in cli("cancel", *words).stdout
    assert "no requested reboot or repair" in cli.error("cancel", *words)
    assert cli.json("explain", "workers-2")["requested"] == []
    world.admin.edit("workers", rollout={"windows": None})
    world.settle(200)
    assert (world.reboots(), world.pool("workers").status.requested) == (reboots, ())
    cli("reboot", "--node=workers-2", "--yes")
    world.settle(200)
    assert world.reboots()[1] == 1


@pytest.mark.parametrize(
    ("step", "reboots"), [(Step.DRAINING, 0), (Step.GRANTED, 0), (Step.REBOOTING, 1), (Step.SOAKING, 1)]
)
def test_a_cancel_stops_only_what_has_not_begun(world, step, reboots):
    world.admin.request("workers", "reboot")
    if step is Step.GRANTED:
        world.nodes["workers-1"].partition(20)
    world.run_to("workers-1", step)
    world.admin.request("workers", "cancel")
    world.settle(200)
    assert (world.reboots(), world.cordoned(), world.verdict("workers")) == ([reboots, 0, 0], [], "Ready")
    effect = world.state("workers").requests[-1].effect
    assert ("The reboot of workers-1 has begun" in effect) == (step is Step.REBOOTING)


def test_a_cancel_leaves_an_update_alone(world, cli):
    cli("reboot", "workers", "--yes")
    image = roll(world)
    cli("cancel", "workers")
    world.settle(200)
    assert world.running() == [image] * 3


def test_a_cancel_wins_over_a_reboot_in_the_same_commit_and_never_over_a_later_command(world, cli):
    world.stop_controller()
    world.admin.request("workers", "reboot")
    world.admin.request("workers", "cancel")
    with_repairs(world, "Reboot")
    assert "would withdraw this repair" in cli.error("repair", "workers-1", "-y", "--timeout=0")
    world.start_controller()
    world.settle(200)
    assert world.reboots() == [0, 0, 0]


def test_no_number_of_later_requests_revives_a_cancelled_reboot_or_drops_a_waiting_one(world):
    world.admin.pause("workers")
    asked = [("reboot", ""), ("cancel", "workers-1"), ("cancel", "workers-2"), ("reboot", "workers-2")]
    for kind, node in [*asked, ("reboot", "workers-3"), *[("retry", "")] * 101]:
        world.admin.request("workers", kind, node)
        world.run(0.5)
    world.admin.pause("workers", False)
    world.settle(200)
    assert world.reboots() == [0, 1, 1]


def test_a_healthy_node_is_repaired_once_outside_windows(world, cli):
    world.admin.edit("workers", rollout=CLOSED)
    with_repairs(world, "Reboot", "Template")
    assert "Requested a repair of workers-2" in cli("repair", "workers-2", "--yes").stdout
    world.run_to("workers-2", Step.REBOOTING)
    assert "being repaired already" in cli.error("repair", "workers-2", "--yes")
    world.restart_controller()
    world.finish()
    assert (world.reboots(), world.remediator.fenced, world.cordoned()) == ([0, 1, 0], [], [])


@pytest.mark.parametrize("style", STYLES)
def test_a_remediator_is_not_called_off_because_the_node_looks_healthy(world, cli, style):
    world.remediator.style = style
    with_repairs(world, "Template")
    cli("repair", "workers-2", "--yes")
    world.finish()
    assert (world.remediator.fenced, world.cordoned(), world.verdict("workers")) == (
        ["workers-2"],
        [],
        "Ready",
    )
    assert not world.events("RepairExhausted")


def test_a_repair_that_never_touches_a_healthy_node_ends_and_returns_it(world, cli):
    world.remediator.works = False
    with_repairs(world, "Template")
    cli("repair", "workers-2", "--yes")
    world.finish()
    assert (len(world.events("SlotGiven")), world.cordoned(), world.verdict("workers")) == (1, [], "Ready")


def test_it_starts_over_after_the_last_step_and_past_the_daily_limit(world, cli):
    with_repairs(world, "Template", maxRepairsPerDay=1)
    world.remediator.works = False
    world.nodes["workers-1"].sicken()
    world.settle(200)
    assert world.reason("workers", "Stalled") == "RepairExhausted"
    world.remediator.works = True
    cli("repair", "workers-1", "--yes")
    world.finish()
    assert (world.remediator.fenced, world.verdict("workers")) == (["workers-1"], "Ready")


def test_it_repairs_only_the_named_node_in_a_mass_failure(world, cli):
    with_repairs(world, "Reboot")
    for name in ("workers-1", "workers-2"):
        world.nodes[name].sicken()
    world.run(100)
    cli("repair", "workers-2", "--yes")
    world.run_to("workers-2", Step.REBOOTING)
    assert world.step_of("workers-1") is None


@pytest.mark.parametrize(
    ("held_by", "code"), [("budget", "BudgetSpent"), ("quorum", "ControlPlaneUnavailable")]
)
@pytest.mark.parametrize("cancelled", [False, True])
def test_it_waits_for_the_budget_and_the_quorum(world, cli, held_by, code, cancelled):
    with_repairs(world, "Reboot")
    if held_by == "quorum":
        world.admin.edit("workers", disruption={"maxUnavailable": 3})
        for name in world.nodes:
            world.admin.label(name, names.ETCD_LABEL, "")
    world.admin.cordon("workers-1")
    cli("repair", "workers-2", "--yes")
    world.run(100)
    assert code in [each["reason"] for each in cli.json("explain", "workers-2")["reasons"]]
    assert "A repair of workers-2 has not begun" in cli("status").stdout
    if cancelled:
        assert "Withdrew the repair of workers-2" in cli("cancel", "workers").stdout
    world.admin.cordon("workers-1", False)
    world.settle(200)
    assert world.reboots() == [0, int(not cancelled), 0]


def test_an_endless_upgrade_that_holds_a_requested_repair_stalls_the_pool(world, cli):
    with_repairs(world, "Reboot")
    world.admin.cordon("workers-1")
    cli("repair", "workers-2", "--yes")
    world.admin.signal("Active")
    world.admin.cordon("workers-1", False)
    world.finish()
    assert (world.reason("workers", "Stalled"), world.reboots()) == ("UpgradeStuck", [0, 0, 0])


def missing_template(world):
    steps = health("Template")["repairs"]
    steps[0]["templateRef"] = steps[0]["templateRef"] | {"name": "missing"}
    world.admin.edit("workers", health={"repairs": steps})


@pytest.mark.parametrize(
    ("state", "why"),
    [
        (lambda world: world.admin.edit("workers", health=None), "spec.health is not set"),
        (lambda world: world.admin.edit("workers", health={"paused": True}), "Repairs are paused"),
        (lambda world: world.admin.label("workers-1", names.NO_REMEDIATION_LABEL, "true"), "has the label"),
        (lambda world: world.admin.label("workers-1", names.SKIP_LABEL, "true"), "no pool has a node"),
        (lambda world: world.admin.cordon("workers-1"), "Someone else has cordoned"),
        (lambda world: world.admin.signal("Active"), "upgrade"),
        (lambda world: (roll(world), world.run_to("workers-1", Step.REBOOTING)), "Haulout is updating"),
        (missing_template, "does not exist"),
    ],
)
def test_a_repair_that_cannot_work_is_refused_and_does_not_lie_in_wait(world, cli, state, why):
    with_repairs(world, "Reboot")
    state(world)
    world.run(2)
    assert why in cli.error("repair", "workers-1", "--yes")
    assert world.pool("workers").status.requested == ()


def test_an_annotation_cannot_repair_a_whole_pool(world):
    with_repairs(world, "Reboot")
    world.admin.request("workers", "repair")
    world.run(100)
    assert (world.state("workers").requests[-1].refusal, world.reboots()) == (
        "a repair must name one node",
        [0] * 3,
    )
