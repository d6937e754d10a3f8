"""Every command that acts takes `--reason`, and either records it or says that it could not."""

import pytest
import typer

from haulout.api import limits, names
from haulout.api.host import ORIGINS, Step
from haulout.api.maintenance import HostMaintenance
from haulout.cli import main
from haulout.kube.interface import ApiError

ONLY_PRINT = ("import", "maintenance list")
VERSION = "1.2.3"
WHY = ("--reason", "INC-7")
END = ("maintenance", "end", "workers-1", "--no-wait")


@pytest.fixture(autouse=True)
def namespace_for_events(world):
    world.admin.api.put({"kind": "Namespace", "metadata": {"name": "default"}})


def acting_commands():
    commands = typer.main.get_command(main.build([])).commands
    for name in (name for name, (_, panel) in main.COMMANDS.items() if panel == "Acting"):
        for word, command in getattr(commands[name], "commands", {"": commands[name]}).items():
            yield f"{name} {word}".strip(), command


def test_every_command_that_acts_takes_a_reason():
    takes = {name: any("--reason" in each.opts for each in c.params) for name, c in acting_commands()}
    assert [name for name in takes if not takes[name]] == sorted(ONLY_PRINT, key=list(takes).index)
    assert takes["maintenance end"]


def events(world):
    return [
        (each["involvedObject"]["kind"], each["reason"], each["message"]) for each in world.api.all("Event")
    ]


def forbid(world, *requests):
    def intercept(verb, kind, key):
        if (verb, kind) in requests:
            raise ApiError(403, f"{kind} is forbidden")

    world.api.intercept = intercept


def cordoned(world):
    world.admin.cordon("workers-1")
    return lambda: not world.cordoned()


def quarantined(world):
    world.admin.put("QuarantinedRelease", "by-hand", {"version": VERSION})
    return lambda: not world.api.all("QuarantinedRelease")


def queued(world):
    world.stop_controller()
    world.admin.start_maintenance("workers-1")
    return lambda: not world.api.all(HostMaintenance)


def abandoned(world):
    world.stop_controller()
    return lambda: not world.pool("workers").metadata.finalizers


LEAVE_NO_OBJECT = [
    (cordoned, ("uncordon", "workers-1"), ("Node", "Uncordoned", "alice uncordoned the node: INC-7")),
    (
        quarantined,
        ("quarantine", "--lift", VERSION),
        ("QuarantinedRelease", "QuarantineLifted", "alice lifted the quarantine: INC-7"),
    ),
    (queued, END, ("HostMaintenance", "RequestEnded", "alice ended the maintenance of workers-1: INC-7")),
    (
        abandoned,
        ("release", "workers", "--yes"),
        ("HostPool", "ReleasedByHand", "alice ran `haulout release workers`: INC-7"),
    ),
]


@pytest.mark.parametrize(("scene", "words", "event"), LEAVE_NO_OBJECT)
def test_an_event_says_who_and_why(world, cli, scene, words, event):
    is_done = scene(world)
    assert "not recorded" not in cli(*words, *WHY).stderr
    assert is_done()
    assert event in events(world)


@pytest.mark.parametrize("flags", [WHY, ()])
@pytest.mark.parametrize(("scene", "words"), [each[:2] for each in LEAVE_NO_OBJECT])
def test_someone_who_may_not_write_events_still_acts(world, cli, scene, words, flags):
    is_done = scene(world)
    forbid(world, ("create", "Event"))
    assert cli(*words, *flags).stderr.count("your reason is not recorded") == bool(flags)
    assert is_done()


@pytest.mark.parametrize("words", [("drain", "workers-1"), *(each[1] for each in LEAVE_NO_OBJECT)])
def test_a_reason_that_is_too_long_is_refused(cli, words):
    assert "at most 256" in cli(*words, "--reason", "x" * (limits.REASON_LENGTH + 1), exits=2).stderr
    assert cli.api.writes == []


@pytest.mark.parametrize(
    "words",
    [
        ("uncordon", "workers-1"),
        ("quarantine", "--lift", VERSION),
        ("quarantine", VERSION),
        ("pause", "workers"),
        ("resume", "workers"),
    ],
)
def test_a_command_that_changes_nothing_says_that_it_keeps_no_reason(cli, words):
    assert "your reason" not in cli(*words).stderr
    assert "your reason is not recorded" in cli(*words, *WHY).stderr


def set_by(world, manager):
    """The API server in memory keeps no field managers. tests/e2e/drain has the real one."""
    entry = {"manager": manager, "fieldsV1": {"f:spec": {"f:unschedulable": {}}}}
    world.admin.api.merge("Node", "workers-1", {"metadata": {"managedFields": [entry]}})


def test_a_drains_reason_is_shown_for_its_own_cordon_only(world, cli):
    cli("drain", "workers-1", "--reason", "A \x1b[2Jfan")
    set_by(world, names.DRAIN_MANAGER)
    by = {"user": "alice", "manager": "", "reason": "A \x1b[2Jfan"}
    assert cli.json("explain", "workers-1")["cordonedBy"] == by
    assert cli.json("status", "workers")["cordonedBy"] == {"workers-1": by}
    assert r"workers-1: cordoned by alice: A \x1b[2Jfan" in cli("status").stdout
    assert r"cordoned by alice Reason A \x1b[2Jfan" in " ".join(cli("explain", "workers-1").stdout.split())

    set_by(world, "kubectl")
    assert "cordoned by someone else" in cli("explain", "workers-1").stdout
    assert cli.json("status")["cordonedBy"] == {}


@pytest.mark.parametrize("still_cordoned", [True, False])
def test_uncordon_removes_the_record(world, cli, still_cordoned):
    cli("drain", "workers-1", *WHY)
    world.admin.api.merge("Node", "workers-1", {"spec": {"unschedulable": still_cordoned}})
    assert cli.json("uncordon", "workers-1")["nodes"][0]["wasCordoned"] is still_cordoned
    assert names.CORDON_ANNOTATION not in world.node("workers-1").metadata.annotations


def test_a_second_drain_leaves_the_cordon_to_whoever_set_it(world, cli):
    cli("drain", "workers-1", *WHY)
    set_by(world, names.DRAIN_MANAGER)
    assert "reason" not in cli("drain", "workers-1", *WHY).stderr
    cli.api.user = "bob"
    assert "only in an Event" in cli("drain", "workers-1", "--reason", "Firmware").stderr
    assert events(world) == [("Node", "DrainRequested", "bob began to drain the node: Firmware")]
    assert cli.json("explain", "workers-1")["cordonedBy"]["user"] == "alice"


def lend(world, cli, requests):
    start = ("maintenance", "start", "workers-1", "--no-wait", "--reason")
    found = [cli.json(*start, f"Job {number}")["name"] for number in range(requests)]
    world.run_to("workers-1", Step.IN_MAINTENANCE)
    world.run(5)
    return found


@pytest.mark.parametrize("requests", [1, 2])
def test_the_end_of_maintenance_is_in_the_nodes_history(world, cli, requests):
    lent = lend(world, cli, requests)
    forbid(world, ("create", "Event"))
    cli.api.user = "bob"
    for name in lent:
        assert cli(*END, "--name", name, *WHY).stderr == ""
    world.finish()
    [entry] = cli.json("history", "--node", "workers-1")["disruptions"]
    by = {"user": "bob", "manager": "", "reason": "INC-7"}
    assert entry["origins"][requests:] == [
        {"why": f"The maintenance {name} was ended", "requester": by} for name in lent
    ]
    assert world.api.all(HostMaintenance) == []


def test_an_end_that_the_history_has_no_room_for_is_in_an_event(world, cli):
    cli(*END, "--name", lend(world, cli, ORIGINS)[0], *WHY)
    assert len(world.api.all(HostMaintenance)) == ORIGINS - 1
    assert [note.message for note in world.events("RequestEnded")] == [
        "alice ended the maintenance of workers-1: INC-7"
    ]


def test_someone_who_may_not_sign_the_request_still_ends_it(world, cli):
    lend(world, cli, 1)
    world.stop_controller()
    forbid(world, ("patch", "HostMaintenance"))
    cli(*END, *WHY)
    assert world.api.all(HostMaintenance)[0].deleting
    assert [code for _, code, _ in events(world)] == ["RequestEnded"]
