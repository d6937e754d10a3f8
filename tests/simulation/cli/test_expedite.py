"""`expedite` says what it lifted, and a pool that waits for its canary says what is coming."""

from datetime import datetime, timedelta

import pytest

from haulout.plan.core.reasons import short
from haulout.sandbox.hosts.machine import Fate
from tests.simulation.admin import FIRST_IMAGE, STABLE
from tests.simulation.cli.scenes import CLOSED, await_canary, offer, roll, roll_to_the_end, undo


def paused(world):
    world.admin.pause("workers")
    roll(world)


def halted(world):
    roll_to_the_end(world, Fate.BOOT_LOADER)
    world.admin.edit("workers", rollout=CLOSED)


@pytest.mark.parametrize(
    ("state", "helps"),
    [
        (lambda world: world.admin.edit("workers", rollout=CLOSED), "no host needs an update or a reboot"),
        (roll, "maxUnavailable"),
        (paused, "`haulout resume workers`"),
        (halted, "`haulout undo workers`"),
        (lambda world: offer(world, ca="1"), "`haulout approve workers`"),
        (await_canary, "`haulout expedite workers --release sha256:"),
    ],
)
def test_with_nothing_to_lift_it_fails_and_names_what_would_help(world, cli, state, helps):
    state(world)
    world.run(5)
    assert helps in cli.error("expedite", "workers")


def test_it_says_each_thing_that_it_lifted(world, cli):
    world.admin.edit("workers", rollout=CLOSED)
    world.admin.signal("Active")
    roll(world)
    world.run(10)
    said = cli("expedite", "workers").stdout
    assert ("window is closed" in said, "holds updates" in said) == (True, True)


def test_it_lifts_a_window_that_is_about_to_close(world, cli):
    world.admin.edit("workers", rollout={"windows": [{"start": "11:00", "end": "12:01"}]})
    roll(world)
    world.run(1)
    assert "could close" in cli("expedite", "workers").stdout
    world.settle(200)
    assert world.reboots() == [1, 1, 1]


def test_plan_and_status_say_which_release_is_coming_and_when(world, cli):
    release = world.admin.release_of(await_canary(world))
    world.admin.edit("workers", rollout=CLOSED)
    world.run(2)
    soaked = world.state("canary").runs[-1].since + timedelta(days=1)
    coming = cli.json("plan", "workers")["pools"][0]["upcoming"]
    assert (coming["release"], datetime.fromisoformat(coming["soakedAt"])) == (release, soaked)
    plan = cli("plan", "workers").stdout
    assert plan.startswith(f"workers: reboots nothing yet, and {short(release)} is coming\n")
    assert f"{short(release)}, from 2030-01-13T03:00:00Z" in plan
    status = cli("status", "workers").stdout
    assert ("1 release to come" in status, f"{soaked:%Y-%m-%dT%H:%M:%SZ}" in status) == (True, True)


def test_it_takes_the_named_release_and_no_later_one(world, cli):
    image = await_canary(world)
    cli("expedite", "workers", "--release", short(world.admin.release_of(image)))
    world.admin.publish(tags=[STABLE])
    world.run(600)
    assert (world.running()[:3], world.reboots()[:3]) == ([image] * 3, [1] * 3)


@pytest.mark.parametrize(
    ("spoil", "why"),
    [
        (lambda world, image: world.admin.publish(tags=[STABLE]), "neither the target nor"),
        (lambda world, image: world.admin.quarantine(image), "is quarantined"),
        (lambda world, image: undo(world, "canary"), "backed out of canary"),
    ],
)
def test_it_refuses_a_release_that_no_longer_waits(world, cli, spoil, why):
    spoil(world, image := await_canary(world))
    world.run(70)
    assert why in cli.error("expedite", "workers", "--release", world.admin.release_of(image))
    world.run(100)
    assert world.running()[:3] == [FIRST_IMAGE] * 3


def test_on_a_terminal_expedite_offers_the_release_that_waits_for_its_canary(world, cli, answer):
    image = await_canary(world)
    answer(lambda question: False)
    assert "not confirmed" in cli("expedite", "workers", exits=1).stderr
    assert cli.api.writes == []
    answer(lambda question: "out to 3 hosts of workers now" in question)
    cli("expedite", "workers")
    world.run(400)
    assert world.running() == [image] * 4
