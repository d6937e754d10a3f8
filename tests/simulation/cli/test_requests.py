"""`pause`, `resume`, and the one-off requests."""

import pytest

from haulout.sandbox.hosts.machine import Fate
from tests.simulation.admin import FIRST_IMAGE
from tests.simulation.cli.scenes import roll, roll_to_the_end


def annotation(world, kind):
    return world.pool("workers").metadata.annotations.get(f"haulout.dev/{kind}")


def test_pause_holds_a_rollout_until_resume(world, cli):
    assert cli("pause", "workers").stdout == "Paused workers.\n"
    assert cli.json("pause", "workers")["changed"] is False
    roll_to_the_end(world)
    assert world.reboots() == [0, 0, 0]
    assert cli("status").stdout.splitlines()[0].endswith("Paused")
    cli("resume", "workers")
    world.settle(200)
    assert world.reboots() == [1, 1, 1]


@pytest.mark.parametrize("source_exists", [True, False])
def test_pause_writes_the_source_of_an_adopted_pool(world, cli, source_exists):
    world.api.missing.discard("BootcNodePool")
    world.admin.api.merge(
        "HostPool", "workers", {"metadata": {"annotations": {"haulout.dev/adopted": "true"}}}
    )
    if source_exists:
        world.admin.put("BootcNodePool", "workers", {"nodeSelector": {}, "image": {"ref": FIRST_IMAGE}})
    assert cli.json("pause", "workers")["kind"] == ("BootcNodePool" if source_exists else "HostPool")
    assert world.pool("workers").spec.rollout.paused
    if source_exists:
        assert world.api.peek("BootcNodePool", "workers")["spec"]["rollout"] == {"paused": True}


@pytest.mark.parametrize(("words", "reboots"), [(["workers"], [1, 1, 1]), (["--node=workers-2"], [0, 1, 0])])
def test_reboot(world, cli, words, reboots):
    assert "Requested one reboot of" in cli("reboot", *words, "--yes").stdout
    world.settle(200)
    assert world.reboots() == reboots


@pytest.mark.parametrize(
    ("words", "why"),
    [
        (["reboot", "workers"], "pass --yes"),
        (["reboot", "--node=nowhere", "--yes"], 'no pool has a node "nowhere"'),
        (["retry", "workers", "--node=other-1"], "other-1 belongs to other, not to workers"),
        (["undo", "workers", "--to=workers-9"], 'workers has no revision "workers-9"'),
    ],
)
def test_refusals_write_nothing(world, cli, words, why):
    world.add_pool("other", 1)
    world.run(5)
    assert why in cli.error(*words)
    assert cli.api.writes == []


def test_an_empty_node_does_not_mean_every_node(cli):
    cli("reboot", "workers", "--node=", "--yes", exits=2)
    assert cli.api.writes == []


def test_undo_names_the_revision_that_the_controller_chose(world, cli):
    first = world.state("workers").target
    assert "has deployed no earlier revision" in cli.error("undo", "workers")
    roll_to_the_end(world)
    assert f"workers returns to {first}" in cli("undo", "workers").stdout
    world.settle(200)
    assert world.running() == [FIRST_IMAGE] * 3


def test_expedite_lifts_a_window(world, cli):
    world.admin.edit("workers", rollout={"windows": [{"days": ["Sun"], "start": "03:00", "end": "04:00"}]})
    roll_to_the_end(world)
    assert world.reboots() == [0, 0, 0]
    assert cli.json("expedite", "workers")["subject"] == world.state("workers").target
    world.settle(200)
    assert world.reboots() == [1, 1, 1]


def test_retry_tries_one_failed_host(world, cli):
    world.admin.edit("workers", crashTolerance={"failureThreshold": 9})
    roll(world, Fate.BOOT_LOADER)
    world.run_until(lambda: world.host("workers-1").spec.last_failure)
    cli("pause", "workers")
    assert "workers is paused" in cli("retry", "workers", "--node", "workers-1").stderr
    assert world.host("workers-1").spec.last_failure is None


def test_a_retry_says_that_the_quarantine_stands(world, cli):
    assert cli("retry", "workers").stderr == ""
    roll_to_the_end(world, Fate.BOOT_LOADER)
    assert "lifts no quarantine" in cli("retry", "workers").stderr


def test_an_unhandled_request_stands_and_is_not_overwritten(world, cli):
    world.stop_controller()
    assert "request stands" in cli.error("reboot", "--node=workers-1", "-y", "--timeout=0", exits=4)
    first = annotation(world, "reboot")
    assert "still unhandled" in cli.error("reboot", "--node=workers-2", "-y", "--timeout=0")
    assert annotation(world, "reboot") == first
    world.start_controller()
    world.settle(200)
    assert world.reboots() == [1, 0, 0]


def test_a_request_that_slips_in_first_is_not_overwritten(world, cli):
    world.stop_controller()
    cli.api.before_write = lambda: world.admin.request("workers", "retry", "workers-3")
    assert "still unhandled" in cli.error("retry", "workers", "--timeout=0")
    assert annotation(world, "retry") == "t1:workers-3"


@pytest.mark.parametrize(("handled_first", "exits"), [(True, 0), (False, 1)])
def test_a_later_request_hides_no_answer_and_fakes_none(world, cli, handled_first, exits):
    def overtake():
        world.run(2 * handled_first)
        world.admin.request("workers", "retry")
        world.run(2)

    cli.api.after_write = overtake
    said = cli("retry", "workers", exits=exits).output
    assert ("retry of each failed host" if handled_first else "someone replaced") in said
