"""`status`, `wait` and `history`."""

import asyncio
import json
import re
from datetime import timedelta
from zoneinfo import ZoneInfo

import pytest
from rich.text import Text

from haulout.api.host import Step
from haulout.cli import leader
from haulout.cli.commands import wait
from haulout.kube.interface import ApiError
from haulout.sandbox.hosts.machine import Fate
from tests.simulation import remediator
from tests.simulation.admin import health
from tests.simulation.cli.scenes import block_a_drain, guard, lead, offer, roll, roll_to_the_end, roll_until

HOSTILE = "[red]not markup[/red] \x1b[2J :smile:"


def during_the_watch(cli, world, *happenings):
    """Each happens as a watch begins, and the server then ends that watch as too old."""
    waiting = list(happenings)

    async def watch(*arguments, **options):
        if not waiting:
            await asyncio.Future()
        await asyncio.sleep(0.01)
        waiting.pop(0)()
        lead(world)
        raise ApiError(410, "too old resource version")
        yield

    cli.api.watch = watch


def test_status_names_the_host_its_step_and_the_budget_in_its_way(world, cli):
    block_a_drain(world)
    title, *rest = cli("status").stdout.splitlines()
    assert "0/3 updated" in title
    assert title.endswith("RolloutInProgress")
    [host] = [line for line in rest if line.split()[:2] == ["workers-1", "Draining"]]
    assert "PDB shop/db" in host


def test_a_halted_pool_tells_each_thing_once(world, cli):
    roll_to_the_end(world, Fate.HANG)
    shown = cli("status").stdout
    assert (shown.count("is quarantined"), shown.count("no new boot was seen")) == (1, 1)
    assert "\n  workers-1  Failed" in shown


def test_status_says_that_an_undo_holds(world, cli):
    roll_to_the_end(world)
    cli("undo", "workers")
    world.settle(200)
    assert "after an undo" in cli("status").stdout


def test_json_has_its_zeros(cli):
    [pool] = cli.json("status", "workers")["pools"]
    assert (pool["state"], pool["status"]["updatedCount"], pool["status"]["degradedCount"]) == ("Ready", 3, 0)


def test_text_from_the_cluster_stays_text(world, cli, monkeypatch):
    digest = world.admin.release_of(roll(world))
    world.admin.put("QuarantinedRelease", "bad", {"digest": digest, "reason": HOSTILE})
    world.run(5)
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("COLUMNS", "400")
    for words in (["status"], ["explain", "workers-1"], ["plan"]):
        shown = cli(*words).stdout
        assert r"[red]not markup[/red] \x1b[2J :smile:" in shown
        assert "\x1b[2J" not in shown


def test_a_pool_that_cannot_be_read_is_not_left_out(world, cli):
    world.stop_controller()
    world.api.observers.clear()
    world.api.put({"kind": "HostPool", "metadata": {"name": "odd"}, "spec": {}})
    lead(world)
    assert "odd: cannot be read" in cli("status").stdout
    assert cli.json("pending", exits=1)["unknown"][0]["pool"] == "odd"


def test_watch_outlasts_broken_watches_and_follows_a_deletion(world, cli):
    roll_until(world, Step.SOAKING)

    def delete():
        world.admin.delete("HostPool", "workers")
        world.run(1)

    during_the_watch(cli, world, delete, lambda: world.settle(200))
    shown = cli("status", "workers", "--watch").stdout
    assert "workers: Deleting: The pool is rolling back: 1 of 3" in shown
    assert "Still trying after" not in shown.splitlines()[0]
    assert shown.endswith("workers: deleted\n")


def test_watch_prints_one_json_document_a_line(world, cli):
    during_the_watch(cli, world, lambda: (world.admin.delete("HostPool", "workers"), world.run(60)))
    first, last = map(json.loads, cli("status", "workers", "-w", "-o", "json").stdout.splitlines())
    assert (first["pools"][0]["state"], last["pools"], last["deleted"]) == ("Ready", [], ["workers"])


@pytest.mark.parametrize(
    "words",
    [
        ["status"],
        ["wait", "workers"],
        ["pending"],
        ["history", "workers"],
        ["explain", "workers-1"],
        ["plan"],
        ["reboot", "--node", "workers-9"],
    ],
)
def test_no_crds_is_one_line(world, cli, words):
    world.api.missing.add("HostPool")
    assert "could not find the requested resource" in cli.error(*words)


def test_wait_returns_when_the_rollout_ends(world, cli):
    roll(world)
    during_the_watch(cli, world, lambda: world.settle(200))
    assert "workers: Ready, 3/3 updated" in cli("wait", "workers").stdout
    assert world.reboots() == [1, 1, 1]


def test_wait_does_not_trust_an_earlier_generation(world, cli):
    roll(world)
    assert world.condition("workers", "Ready").status == "True"
    assert "its latest change has not been seen" in cli.error("wait", "workers", "--timeout=0", exits=4)


def test_wait_does_not_trust_a_status_from_before_a_request(world, cli):
    world.admin.request("workers", "reboot")
    assert "reboot request has not been handled" in cli.error("wait", "workers", "--timeout=0", exits=4)


def test_wait_is_not_held_by_an_old_token_that_was_put_back(world, cli):
    for token in ("first", "second", "first"):
        world.admin.api.merge(
            "HostPool", "workers", {"metadata": {"annotations": {"haulout.dev/retry": token}}}
        )
        world.run(2)
    assert cli.json("wait", "workers", "--timeout=0")["state"] == "Ready"


def test_wait_says_why_it_is_late(world, cli):
    block_a_drain(world)
    assert "PDB shop/db" in cli.error("wait", "workers", "--timeout=10ms", exits=4)


def test_wait_says_why_it_is_stalled(world, cli):
    roll_to_the_end(world, Fate.BOOT_LOADER)
    assert "is quarantined" in cli.error("wait", "workers", exits=3)


@pytest.mark.parametrize("words", [["wait", "workers", "--timeout=soon"], ["status", ""], ["retry"]])
def test_mistakes_on_the_command_line(cli, words):
    assert "Invalid value" in cli(*words, exits=2).stderr


@pytest.mark.parametrize("width", [50, 80, 200])
def test_a_narrow_terminal_cuts_no_revisions_name(world, cli, monkeypatch, width):
    pending = offer(world, ca="new")
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", str(width))
    for words in (["history", "workers"], ["pending"]):
        shown = cli(*words).stdout
        assert pending in shown
        assert "REVISION" in shown


def test_at_80_columns_no_view_splits_a_long_name(world, cli, monkeypatch):
    pool = "workers-of-the-payments-team-in-eu-central-1-with-local-disks"
    node = f"{pool}-1"
    world.add_pool(pool, 2)
    world.run(30)
    guard(world, node, f"{pool}-2")
    world.admin.move(pool, world.admin.publish(Fate.GOOD))
    world.run_to(node, Step.DRAINING)
    world.admin.platform("ca", ca="new")
    world.run(20)
    for words in (["status"], ["explain", node], ["plan"], ["pending"], ["pending", pool], ["history", pool]):
        monkeypatch.setenv("TTY_COMPATIBLE", "0")
        whole = set(cli(*words).stdout.split())
        monkeypatch.setenv("TTY_COMPATIBLE", "1")
        monkeypatch.setenv("TERM", "xterm")
        monkeypatch.setenv("COLUMNS", "80")
        narrow = Text.from_ansi(cli(*words).stdout).plain
        assert set(narrow.split()) == whole
        assert [line for line in narrow.splitlines() if len(line) > 80 and " " in line] == []


def test_a_window_shows_in_its_own_zone_and_as_a_distance(world, cli):
    opens = (world.timeline.now() + timedelta(hours=3)).astimezone(ZoneInfo("Asia/Tokyo"))
    window = {"start": f"{opens:%H}:00", "end": f"{opens:%H}:59", "timeZone": "Asia/Tokyo"}
    world.admin.edit("workers", rollout={"windows": [window]})
    roll(world)
    world.run(60)
    for words in (["status"], ["explain", "workers-1"], ["plan"]):
        assert re.search(rf":00Z \(in 2h\d+m, {opens:%a %H}:00 Asia/Tokyo\)", cli(*words).stdout)


def stage_eight_hosts(world):
    world.add_pool("large", 8)
    world.run(30)
    world.admin.edit("large", rollout={"maxStaging": "100%"})
    world.admin.move("large", world.admin.publish(Fate.GOOD))
    world.run_until(lambda: len(world.pool("large").status.hosts) == 8)


def test_hosts_that_share_a_message_each_show_their_step(world, cli):
    stage_eight_hosts(world)
    rows = [line.split()[:2] for line in cli("status", "large").stdout.splitlines()]
    assert [row for row in rows if row[0].startswith("large-")] == [
        [f"large-{number}", "Staging"] for number in range(1, 9)
    ]


def test_wait_gives_one_line_to_many_hosts_that_say_the_same(world, cli):
    stage_eight_hosts(world)
    lines = cli("wait", "large", "--timeout=0", exits=4).stdout.splitlines()
    [staging] = [line for line in lines if " Staging: " in line]
    assert "and 5 more" in staging


def test_history_gives_each_revisions_cause_and_outcome(world, cli):
    good = roll_to_the_end(world)
    roll_to_the_end(world, Fate.BOOT_LOADER)
    world.admin.move("workers", good)
    world.run(5)
    offer(world, ca="old")
    offer(world, ca="new")

    rows = cli.json("history", "workers")["history"]
    assert [(row["cause"], row["outcome"], row["target"]) for row in rows] == [
        ("Created", "Deployed", False),
        ("OwnerChange", "Deployed", False),
        ("OwnerChange", "Quarantined", False),
        ("Revert", "Deployed", True),
        ("", "Not taken", False),
        ("", "Pending", False),
    ]
    assert [bool(row["deployedAt"]) for row in rows] == [row["outcome"] == "Deployed" for row in rows]
    assert [len(row["hosts"]) for row in rows] == [0, 3, 2, 0, 0, 0]
    shown = cli("history", "workers").stdout
    assert "2 FellBack" in shown
    assert "It fell back after its update" in shown


@pytest.mark.parametrize("renewed_ago", [None, 6, 60, -3600])
def test_neither_status_nor_wait_reports_success_without_a_controller(world, cli, renewed_ago):
    world.stop_controller()
    if renewed_ago:
        lead(world, renewed_ago=renewed_ago)
    shown = cli("status", exits=1).stdout
    assert ("Ready" in shown, "no controller is running" in shown) == (False, True)
    assert cli.json("status", exits=1)["pools"][0]["state"] == "Unknown"
    assert "no controller is running" in cli.error("wait", "workers", "--timeout", "0s", exits=4)


def test_wait_keeps_its_reason_when_time_ends_while_it_looks_for_a_controller(world, cli, monkeypatch):
    answers = [leader.NOT_RUNNING]

    async def answer_once(api):
        return answers.pop() if answers else await asyncio.Event().wait()

    monkeypatch.setattr(wait, "leader_problem", answer_once)
    assert "no controller is running" in cli.error("wait", "workers", "--timeout", "200ms", exits=4)


def test_a_leader_with_a_wrong_clock_shows_by_its_renewals(world, cli):
    world.stop_controller()
    ages = iter(range(3600, 0, -2))
    world.api.intercept = lambda verb, kind, key: kind == "Lease" and lead(world, renewed_ago=next(ages))
    assert "Ready" in cli("status").stdout


def test_status_names_a_cordon_that_uses_the_budget(world, cli):
    world.admin.cordon("workers-1")
    world.run(5)
    assert "The cordon on workers-1" in cli("status").stdout


def test_status_and_explain_follow_a_host_whose_node_a_remediator_has_deleted(world, cli):
    world.remediator.style = remediator.Metal3
    world.admin.edit("workers", health=health("Template"))
    world.nodes["workers-1"].sicken()
    world.run_until(lambda: world.node("workers-1") is None)
    world.run(2)
    assert "The Node workers-1 was deleted" in cli("status").stdout
    assert "Remediating" in cli.error("explain", "workers-1")
