"""`history --node` and `history --timeline`, and who the records name."""

import msgspec
import pytest

from haulout.api.history import HostWithHistory
from haulout.api.host import ManagedHost, Step
from haulout.api.policy import QuarantineSpec
from haulout.cli.signing import Signer
from haulout.kube.interface import ApiError
from haulout.sandbox.hosts.machine import Fate
from tests.simulation.admin import FIRST_IMAGE, files, health
from tests.simulation.cli.scenes import block_a_drain, guard, offer, roll, roll_to_the_end

NODE = "workers-1"
CLOSED = {"windows": [{"start": "00:00", "end": "00:01", "days": ["Sat"]}]}


def disruptions(cli, node=NODE):
    return cli.json("history", "--node", node)["disruptions"]


def told(requester):
    return " ".join(filter(None, (requester["user"], requester["manager"], requester["reason"])))


def origins(entry):
    return [(origin["why"], told(origin["requester"])) for origin in entry["origins"]]


def actions(cli):
    return [(each["action"], told(each["requester"])) for each in cli.json("history", "workers")["actions"]]


def steps(entry):
    return [each["step"] for each in entry["steps"]]


def by(cli, user, *words):
    cli.api.user = user
    return cli(*words)


def managed(world, **fields_by_manager):
    """The in-memory API server keeps no managedFields of its own."""
    entries = [{"manager": name, "fieldsV1": fields} for name, fields in fields_by_manager.items()]
    world.api.merge("HostPool", "workers", {"metadata": {"managedFields": entries}})


def test_a_reboot_is_on_record_with_who_asked_and_how_long_the_node_was_out(world, cli):
    cli("reboot", "--node", NODE, "--yes", "--reason", "A stuck GPU")
    world.run_to(NODE, Step.REBOOTING)
    [under_way] = disruptions(cli)
    assert (under_way["result"], under_way["endedAt"], under_way["returnedAt"]) == ("UnderWay", None, None)
    world.restart_controller()
    world.settle(200)
    world.restart_controller()

    [entry] = disruptions(cli)
    assert (entry["cause"], entry["result"]) == ("Reboot", "Succeeded")
    assert origins(entry) == [("A reboot of this node was requested", "alice A stuck GPU")]
    assert steps(entry) == ["Draining", "Granted", "Rebooting", "Soaking"]
    writes = world.ledger.history("Node", NODE)
    cordoned = [i for i, write in enumerate(writes) if write.new.raw["spec"].get("unschedulable")]
    out = writes[cordoned[-1] + 1].seconds - writes[cordoned[0]].seconds
    assert entry["outSeconds"] == pytest.approx(out, abs=2)
    shown = cli("history", "--node", NODE).stdout
    assert all(part in shown for part in ("Mon 2030-01-07", "By      alice", "Reason  A stuck GPU"))
    assert cli("history", "--node", "workers-2").stdout == "No disruption of workers-2 is on record.\n"


def test_the_last_twenty_are_kept_and_none_inherits_a_field_of_the_one_it_replaces(world, cli):
    roll_to_the_end(world)
    for _ in range(21):
        world.admin.request("workers", "reboot", NODE)
        world.run_to(NODE, Step.SOAKING)
        world.run_to(NODE, None)
    entries = disruptions(cli)
    assert [entry["number"] for entry in entries] == list(range(3, 23))
    assert {(entry["cause"], entry["revision"], entry["release"]) for entry in entries} == {
        ("Reboot", "", "")
    }


def test_a_history_takes_no_write_of_its_own_and_is_not_in_the_controllers_model(world):
    roll_to_the_end(world)
    writes = [each.both(HostWithHistory) for each in world.ledger.history("ManagedHost", NODE)]
    [(before, after)] = [(old, new) for old, new in writes if old and old.history != new.history]
    assert (bool(before.spec.attempt), after.spec.attempt) == (True, None)
    assert b"Soaking" not in msgspec.json.encode(world.api.peek(ManagedHost, NODE))


def test_a_drain_that_cannot_finish_is_given_back_and_the_retry_is_named(world, cli):
    block_a_drain(world)
    world.settle()
    by(cli, "bob", "retry", "workers", "--reason", "The database is scaled up")
    world.run(5)
    entries = [entry for node in world.nodes for entry in disruptions(cli, node)]
    [retried] = [entry for entry in entries if entry["result"] == "UnderWay"]
    assert origins(retried)[1:] == [("A retry was requested", "bob The database is scaled up")]
    first = entries[0]
    assert (first["result"], steps(first), len(first["origins"])) == (
        "GivenBack",
        ["Draining", "GivingBack"],
        1,
    )
    assert "PDB shop/db can never allow an eviction" in first["note"]
    assert first["outSeconds"] == pytest.approx(120, abs=3)


def test_a_retry_that_freed_nothing_is_not_named_later(world, cli):
    cli("retry", "workers")
    roll_to_the_end(world)
    assert [len(entry["origins"]) for entry in disruptions(cli)] == [1]


def test_a_pause_and_a_resume_are_named_by_what_they_stopped_and_continued(world, cli):
    block_a_drain(world)
    [node] = world.cordoned()
    by(cli, "bob", "pause", "workers", "--reason", "Latency is up")
    by(cli, "mallory", "pause", "workers")
    by(cli, "carol", "resume", "workers")
    world.run(5)
    assert actions(cli)[-2:] == [("pause", "bob Latency is up"), ("resume", "carol")]
    assert origins(disruptions(cli, node)[0])[1:] == [("The rollout was paused", "bob Latency is up")]
    assert origins(disruptions(cli, *world.cordoned())[-1])[1:] == [("The rollout was resumed", "carol")]


def test_an_approval_an_expedite_and_an_undo_are_named(world, cli):
    first = world.state("workers").target
    world.admin.edit("workers", rollout=CLOSED)
    revision = offer(world, ca="new")
    by(cli, "bob", "approve", "workers", "--yes", "--reason", "CHG-1")
    by(cli, "carol", "expedite", "workers", "--reason", "It expires today")
    world.settle(200)
    world.admin.edit("workers", rollout={"windows": None})
    world.run(2)
    by(cli, "dave", "undo", "workers", "--reason", "Wrong CA")
    world.settle(200)
    assert list(map(origins, disruptions(cli))) == [
        [(f"{revision} was approved", "bob CHG-1"), ("It was expedited", "carol It expires today")],
        [(f"An undo went back to {first}", "dave Wrong CA")],
    ]
    assert [action for action, _ in actions(cli)] == ["create", "approve", "expedite", "undo"]


def test_an_update_that_also_serves_a_requested_reboot_names_both(world, cli):
    world.admin.pause("workers")
    roll(world)
    cli("reboot", "workers", "--yes")
    world.admin.pause("workers", False)
    world.settle(200)
    [entry] = disruptions(cli)
    assert (entry["cause"], origins(entry)[1]) == (
        "Update",
        ("A reboot of every host was requested", "alice"),
    )


def test_an_edit_is_named_by_the_manager_of_the_field_that_changed_and_a_moved_tag_by_nobody(world, cli):
    image, own_files = ({"f:spec": {"f:bootc": {field: {}}}} for field in ("f:image", "f:files"))
    managed(world, argocd=image, helm=own_files)
    world.admin.publish(tags=["registry.example/os:stable"])
    world.admin.move("workers", "registry.example/os:stable")
    world.settle(200)
    world.admin.edit("workers", bootc={"files": files(motd="hello")})
    world.settle(200)
    world.admin.publish(tags=["registry.example/os:stable"])
    world.settle()
    assert [origins(entry)[0][1] for entry in disruptions(cli)] == ["argocd", "helm", ""]
    assert "By      field manager argocd" in cli("history", "--node", NODE).stdout


def test_a_plain_write_never_inherits_the_name_of_an_earlier_command(world, cli):
    cli("pause", "workers", "--reason", "Mine")
    cli("reboot", "--node", NODE, "--yes", "--reason", "Mine")
    fields = {"f:metadata": {"f:annotations": {"f:haulout.dev/reboot": {}}}}
    managed(world, kubectl=fields | {"f:spec": {"f:rollout": {"f:paused": {}}}})
    world.admin.request("workers", "reboot", NODE)
    for paused in (False, True):
        world.run(2)
        world.admin.pause("workers", paused)
    world.run(2)
    assert actions(cli)[1:] == [
        ("pause", "alice Mine"),
        ("reboot", "alice Mine"),
        ("reboot", "kubectl"),
        ("resume", "kubectl"),
        ("pause", "kubectl"),
    ]


def test_a_command_works_where_the_server_does_not_say_who_is_asking(world, cli):
    def refuse(verb, kind, key):
        if kind == "SelfSubjectReview":
            raise ApiError(403, "forbidden")

    world.api.intercept = refuse
    assert "your name is not recorded" in cli("pause", "workers", "--reason", "Fire").stderr
    assert actions(cli)[-1] == ("pause", "Fire")


def test_a_failed_host_is_out_until_it_recovers(world, cli):
    roll(world, Fate.BOOT_LOADER)
    world.run_until(lambda: world.host(NODE).spec.hold)
    [entry] = disruptions(cli)
    assert (entry["result"], entry["returnedAt"]) == ("FellBack", None)
    assert "fell back" in entry["note"]
    world.run_until(lambda: not world.host(NODE).spec.hold)
    world.run(600)
    [entry] = disruptions(cli)
    assert entry["returnedAt"] > entry["endedAt"]
    assert entry["outSeconds"] < 600
    assert "it stayed cordoned until" in cli("history", "--node", NODE).stdout


@pytest.mark.parametrize(("reason", "named"), [("CVE-1", "erin CVE-1"), ("Edited since", "Edited since")])
def test_a_rollback_names_who_quarantined_the_release(world, cli, reason, named):
    world.admin.edit("workers", crashTolerance={"onTrip": "Rollback"})
    image = roll(world)
    world.run_to(NODE, Step.SOAKING)
    digest = world.admin.release_of(image)
    signed = Signer("erin", "").creation(QuarantineSpec(digest, reason="CVE-1"))
    world.admin.put("QuarantinedRelease", "bad", {"digest": digest, "reason": reason}, annotations=signed)
    world.settle(200)
    entry = disruptions(cli)[-1]
    assert (entry["cause"], origins(entry)[0][1]) == ("Rollback", named)


def test_a_repair_that_does_not_help_has_its_symptom_and_every_step(world, cli):
    world.admin.edit("workers", health=health("Reboot", "Reboot", maxUnhealthy=1))
    world.nodes[NODE].machine.power_off()
    world.settle()
    [entry] = disruptions(cli)
    assert (entry["cause"], entry["result"], entry["returnedAt"]) == ("Repair", "Failed", None)
    assert origins(entry) == [("The node was unhealthy: Ready=Unknown", "")]
    assert steps(entry).count("Granted") == 2
    assert "No repair step helped" in entry["note"]


def test_an_entry_that_cannot_be_read_is_reported_and_hides_no_other(world, cli):
    roll_to_the_end(world)
    world.api.merge("ManagedHost", NODE, {"history": {"disruptions": {"7": '{"cause": "Newer"}'}}})
    for words in (["--node", NODE], ["workers", "--timeline"]):
        shown = cli("history", *words)
        assert f"cannot read some disruptions of {NODE}" in shown.stderr
        assert world.state("workers").target in shown.stdout


def test_a_reason_stays_text(world, cli):
    cli("reboot", "--node", NODE, "--yes", "--reason", "[red]a\x1b[2J\nBy root")
    for words in (["--node", NODE], ["workers"]):
        assert r"[red]a\x1b[2J\nBy root" in cli("history", *words).stdout


@pytest.mark.parametrize(
    ("words", "exits", "message"),
    [
        (["history"], 2, "name a pool, or a node"),
        (["history", "--timeline", "--node", NODE], 2, "does not go with --node"),
        (["history", "workers", "--all"], 2, "go with --timeline"),
        (["history", "--node", "nobody"], 1, 'no pool has a node "nobody"'),
        (["history", "other", "--node", NODE], 1, "belongs to workers"),
        (["history", "workers", "--timeline", "--revision", "x"], 1, 'an update to "x"'),
        (["pause", "workers", "--reason", "x" * 257], 2, "257 characters"),
        (["pause", "workers", "--reason", "\udcff"], 2, "not valid UTF-8"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(cli, words, exits, message):
    assert message in cli(*words, exits=exits).stderr
    assert cli.api.writes == []


def test_the_timeline_is_of_the_latest_rollout_and_marks_the_slow_step(world, cli):
    assert cli.json("history", "workers", "--timeline")["timeline"] is None
    roll_to_the_end(world)
    earlier = world.state("workers").target
    guard(world, "workers-3")
    roll(world)
    world.run_to("workers-3", Step.DRAINING)
    world.run(100)
    assert "so far" in cli("history", "workers", "--timeline").stdout
    world.admin.delete("PodDisruptionBudget", "shop/db")
    world.settle(200)
    cli("reboot", "--node", NODE, "--yes")
    world.settle(200)

    found = cli.json("history", "workers", "--timeline")["timeline"]
    assert (found["revision"], found["underWay"]) == (world.state("workers").target, False)
    assert [len(host["disruptions"]) for host in found["hosts"]] == [1, 1, 1]
    assert (found["steps"][0]["step"], found["steps"][0]["longestOn"]) == ("drain", "workers-3")
    [row] = [line for line in cli("history", "workers", "--timeline").stdout.splitlines() if "▒▒▒▒▒" in line]
    assert (row.split()[0], row.split()[2][-1]) == ("workers-3", "*")
    assert earlier in cli("history", "workers", "--timeline", "--revision", earlier).stdout

    cli("reboot", "workers", "--yes")
    world.settle(200)
    assert "requested reboot, 3 hosts" in cli("history", "workers", "--timeline").stdout


def test_a_requested_repair_names_who_asked(world, cli):
    world.admin.edit("workers", health=health("Reboot"))
    by(cli, "bob", "repair", NODE, "--yes", "--reason", "The GPU is stuck")
    world.settle(200)
    assert origins(*disruptions(cli)) == [("A repair of this node was requested", "bob The GPU is stuck")]


def test_a_cancelled_request_is_not_blamed_for_a_later_reboot(world, cli):
    cli("pause", "workers")
    by(cli, "bob", "reboot", "workers", "--yes")
    by(cli, "bob", "cancel", "workers", "--reason", "Wrong pool")
    cli("resume", "workers")
    by(cli, "carol", "reboot", "--node", NODE, "--yes")
    world.settle(200)
    assert origins(*disruptions(cli)) == [("A reboot of this node was requested", "carol")]
    assert ("cancel", "bob Wrong pool") in actions(cli)


def test_a_quarantine_is_signed_by_whoever_made_it(world, cli):
    by(cli, "bob", "quarantine", "sha256:" + "a" * 64, "--reason", "CVE-2026-1234")
    [stored] = world.api.all("QuarantinedRelease")
    assert stored["metadata"]["annotations"]["requester.haulout.dev/create"].startswith("bob\n")


def test_an_edit_to_another_tag_is_listed_after_the_undo_before_it(world, cli):
    roll_to_the_end(world)
    cli("undo", "workers")
    world.settle(200)
    world.admin.tag(FIRST_IMAGE, "registry.example/os:other")
    world.admin.move("workers", "registry.example/os:other")
    world.run(10)
    assert [action for action, _ in actions(cli)] == ["create", "edit", "undo", "edit"]


def test_the_revisions_stay_a_table_at_80_columns(world, cli, monkeypatch):
    roll_to_the_end(world)
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")
    assert "OUTCOME" in cli("history", "workers").stdout.splitlines()[0]
