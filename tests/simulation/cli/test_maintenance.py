"""`haulout maintenance`, and how the other commands show a node that is lent out."""

import pytest

from haulout.api.maintenance import HostMaintenance
from haulout.cli.commands import maintenance
from tests.simulation.admin import health
from tests.simulation.cli.scenes import CLOSED, roll

START = ("maintenance", "start", "workers-1", "--reason", "Replace a disk")
END = ("maintenance", "end", "workers-1")


@pytest.fixture(autouse=True)
def time_passes_while_it_waits(world, cli, monkeypatch):
    async def get(kind, *arguments):
        world.run(2)
        return await world.api.get(kind, *arguments)

    monkeypatch.setattr(cli.api, "get", get, raising=False)
    monkeypatch.setattr(maintenance, "POLL_SECONDS", 0)


def test_start_waits_until_the_node_is_drained_and_end_until_it_has_soaked(world, cli):
    started = cli.json(*START, "--expected", "2h")
    assert (started["ready"], started["pool"], world.cordoned()) == (True, "workers", ["workers-1"])
    assert "expected to take 2h" in cli("maintenance", "list").stdout
    world.admin.start_maintenance("workers-2")
    world.run(5)
    shown = cli("status").stdout
    assert "lent out for maintenance: Replace a disk" in shown
    assert "workers-2  AwaitingMaintenance" in shown
    world.admin.end_maintenance("workers-2")
    assert cli.json("explain", "workers-1")["maintenance"][0]["name"] == started["name"]
    assert "The maintenance of workers-1 is over." in cli(*END).stdout
    assert (world.step_of("workers-1"), world.cordoned()) == (None, [])
    assert cli.json("maintenance", "list") == {"requests": []}


@pytest.mark.parametrize("flag", ["--wait=false", "--no-wait"])
def test_start_need_not_wait_and_a_second_start_finds_the_same_request(world, cli, flag):
    world.stop_controller()
    first = cli.json(*START, flag)
    assert (first["ready"], first["phase"]) == (False, "Waiting")
    world.start_controller()
    assert cli.json(*START)["name"] == first["name"]


def test_start_says_why_the_node_is_not_yours(world, cli):
    world.stop_controller()
    assert "has not yet seen this request" in cli.error(*START, "--timeout", "0", exits=4)
    world.start_controller()
    world.admin.cordon("workers-2")
    world.admin.end_maintenance("workers-1")
    assert "used up by unavailable hosts: workers-2" in cli.error(*START, exits=3)


def test_a_request_for_a_mistyped_node_is_withdrawn(world, cli):
    assert 'no node "wrokers-1"' in cli.error("maintenance", "start", "wrokers-1", "--reason", "Disk")
    assert world.api.all(HostMaintenance) == []


@pytest.mark.parametrize(
    "words",
    [
        ("A/B", "--reason", "x"),
        ("a", "--reason", " "),
        ("a", "--reason", "x" * 1025),
        ("a", "--reason", "x", "--expected", "0"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(cli, words):
    cli("maintenance", "start", *words, exits=2)
    assert cli.api.writes == []


def test_end_does_not_guess_between_two_requests(world, cli):
    assert "has no request" in cli.error(*END)
    mine, theirs = cli.json(*START)["name"], world.admin.start_maintenance("workers-1", "Firmware")
    assert "Choose yours with --name" in cli.error(*END)
    assert f"still wanted by {theirs}" in cli(*END, "--name", mine).stdout
    assert world.cordoned() == ["workers-1"]


def test_end_fails_for_a_node_that_does_not_come_back(world, cli):
    cli(*START)
    world.nodes["workers-1"].machine.power_off()
    world.run(60)
    assert "stays cordoned, because it is not Ready" in cli.error(*END, exits=3)


def test_status_and_explain_show_a_node_in_no_pool(world, cli):
    world.add_node("spare")
    cli("maintenance", "start", "spare", "--reason", "Add \x1b[2Jmemory")
    shown = cli("status").stdout
    assert "spare (in no pool)" in shown
    assert "\x1b" not in shown
    explained = cli.json("explain", "spare")
    assert (explained["pool"], explained["state"]) == ("", "InMaintenance")


def test_plan_names_the_maintenance_that_holds_an_update(world, cli):
    cli(*START)
    world.roll_out("workers")
    world.run(30)
    assert "haulout maintenance end workers-1" in cli("plan", "workers").stdout


def test_release_leaves_the_cordon_on_a_node_that_someone_may_be_working_on(world, cli):
    cli(*START)
    world.stop_controller()
    [left] = cli.json("release", "--all", "--yes")["mayRemain"]
    assert (left["subject"], "someone may be working on it" in left["what"]) == ("Node workers-1", True)
    node, [request] = world.node("workers-1"), world.api.all(HostMaintenance)
    assert (world.cordoned(), request.metadata.finalizers) == (["workers-1"], ())
    assert (node.metadata.annotations, [each.type for each in node.status.conditions]) == ({}, ["Ready"])


def test_the_history_names_who_borrowed_the_node_and_how_long_it_was_out(world, cli):
    cli(*START)
    world.run(600)
    cli(*END)
    [entry] = cli.json("history", "--node", "workers-1")["disruptions"]
    [requester, ender] = [origin["requester"] for origin in entry["origins"]]
    assert (ender["user"], ender["reason"]) == ("alice", "")
    assert (entry["cause"], entry["result"]) == ("Maintenance", "Succeeded")
    assert (requester["user"], requester["reason"]) == ("alice", "Replace a disk")
    assert "Out     10m" in cli("history", "--node", "workers-1").stdout


def test_no_other_command_takes_a_node_that_is_lent_out(world, cli):
    world.admin.edit("workers", health=health("Reboot"))
    cli(*START)
    assert "holds a slot for maintenance" in cli.error("drain", "workers-1")
    assert "`haulout maintenance end workers-1`" in cli.error("uncordon", "workers-1")
    assert "Maintenance has been requested" in cli.error("repair", "workers-1", "--yes")
    cli("reboot", "--node", "workers-1", "--yes")
    world.run(600)
    assert (world.reboots(), world.cordoned()) == ([0, 0, 0], ["workers-1"])


def test_a_node_in_no_pool_is_no_unknown_host_while_it_is_lent_out(world, cli):
    world.add_node("spare")
    world.run(10)
    before = cli("hosts").stdout
    cli("maintenance", "start", "spare", "--reason", "Replace a disk")
    assert cli("hosts").stdout == before


def test_two_people_with_the_same_reason_each_have_a_request_and_are_both_recorded(world, cli):
    alices = cli.json(*START)["name"]
    cli.api.user = "bob"
    bobs = cli.json(*START)["name"]
    assert bobs != alices
    assert "several requests" in cli.error(*END)
    cli(*END, "--name", alices)
    assert world.cordoned() == ["workers-1"]
    cli(*END)
    [entry] = cli.json("history", "--node", "workers-1")["disruptions"]
    acts = [(origin["requester"]["user"], origin["why"].split()[-1]) for origin in entry["origins"]]
    assert acts == [("alice", "requested"), ("bob", "requested"), ("bob", "ended"), ("bob", "ended")]


def test_a_lent_node_drops_a_staged_image_that_is_quarantined(world, cli):
    world.admin.edit("workers", rollout=CLOSED | {"maxStaging": "100%"})
    image = roll(world)
    world.run(60)
    cli(*START)
    assert world.nodes["workers-1"].machine.staged_release
    world.admin.quarantine(image)
    world.run(60)
    assert (world.nodes["workers-1"].machine.staged_release, world.cordoned()) == (None, ["workers-1"])


def test_a_node_that_failed_to_return_is_not_said_to_be_lent_out(world, cli):
    cli(*START)
    world.nodes["workers-1"].sicken()
    cli(*END, exits=3)
    assert "lent out" not in cli.error("uncordon", "workers-1")
    assert "holds a slot" not in cli.error("drain", "workers-1")


def test_a_request_stays_ready_while_its_node_is_deleted(world, cli):
    cli(*START)
    world.admin.delete("Node", "workers-1")
    world.run(10)
    [request] = cli.json("maintenance", "list")["requests"]
    assert (request["ready"], request["stalled"], request["pool"]) == (True, False, "workers")
    assert "has been deleted" in request["message"]


@pytest.mark.parametrize("words", [("reboot", "--yes", "--node"), ("repair", "--yes"), ("cancel", "--node")])
def test_a_lent_node_in_no_pool_is_still_in_no_pool(world, cli, words):
    world.add_node("spare")
    cli("maintenance", "start", "spare", "--reason", "Replace a disk")
    assert 'no pool has a node "spare"' in cli.error(*words, "spare")


def test_end_says_when_an_earlier_cordon_stays(world, cli):
    cli("drain", "workers-1")
    cli(*START)
    assert "`haulout uncordon workers-1`" in cli(*END).stderr
