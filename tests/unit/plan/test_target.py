import msgspec
import pytest

from haulout.api.host import ManagedHost
from haulout.api.pool import HostPool
from haulout.api.release import File, Release
from haulout.api.state import HostPoolState, HostRevision, OwnerInputs, PlatformInput
from haulout.plan.pools import render
from tests.unit.plan.board import REPOSITORY, A, B, Board, C, files, image

TAG = f"{REPOSITORY}:stable"
APPLY = {"rollout": {"platformChanges": "Apply"}}


def platform(board, name="ca", **contents):
    if board.api.peek("PlatformConfig", name):
        board.api.remove("PlatformConfig", name)
    board.put("PlatformConfig", name, {"reason": f"why {name}", "files": files(**contents)})
    return board.settle()


def approve(board, revision=None):
    return board.edit({"rollout": {"approvedRevision": revision or board.state().pending}})


def target_files(board):
    return {
        file.path.removeprefix("/etc/"): file.content for file in board.revision(board.state().target).files
    }


def following(digest, hosts=2):
    board = Board(hosts)
    board.tags[TAG] = digest
    return board.edit({"bootc": {"image": TAG}})


def test_todays_format_renders_exactly_this():
    """If this fails, upgrading Haulout would offer every pool a reboot. Raise FORMAT only on purpose."""
    owner = OwnerInputs(
        TAG, Release(digest=A), render.normal([File("/etc/z", "zé\r\n", "600"), File("/etc/both", "owner")])
    )
    spec = render.render(
        "workers", owner, (PlatformInput("ca", "why", (File("/etc/both", "x"), File("/etc/a", ""))),)
    )
    assert (spec.format, spec.files_digest) == (1, "b4bf31c6f1623ef9fd16")
    assert [msgspec.structs.astuple(file) for file in spec.files] == [
        ("/etc/a", "", "0644"),
        ("/etc/both", "owner", "0644"),
        ("/etc/z", "zé\r\n", "0600"),
    ]


def test_a_followed_tag_moves_the_target_and_a_failed_look_up_keeps_it():
    board = following(A)
    assert board.reboots == board.staged() == []
    board.tags[TAG] = B
    assert board.wait(299).pool().status.target_digest == A
    assert board.wait(2).pool().status.target_digest == B
    del board.tags[TAG]
    assert (
        board.edit({"bootc": {"pollIntervalSeconds": 5}}).wait(6).says("Degraded")
        == "True TagResolutionError"
    )
    assert board.roll() == ["n1", "n2"]


def test_a_pool_is_not_ready_for_an_image_that_cannot_be_looked_up():
    board = Board().edit({"bootc": {"image": TAG}})
    assert (board.says("Ready"), board.says("Degraded")) == ("False Waiting", "True TagResolutionError")


@pytest.mark.parametrize(
    "edit",
    [
        {"disruption": {"maxUnavailable": 2}},
        {"health": {}},
        {"bootc": {"files": files(b="2", a="1")}},
        {"bootc": {"files": [file | {"mode": "644"} for file in files(a="1", b="2")]}},
        {"bootc": {"image": f"mirror.example/os@{A}"}},
    ],
)
def test_edits_that_roll_nothing_and_take_nothing_along(edit):
    board = Board(2, {"bootc": {"files": files(a="1", b="2")}})
    board.roll()
    pending = platform(board, ca="new").state().pending
    assert (board.edit(edit).staged(), board.says("Ready")) == ([], "True AllUpdated")
    assert board.state().pending == pending


def test_platform_changes_wait_merge_and_clear():
    board = platform(Board(), ca="1")
    first = board.pool().status.pending
    assert (board.says("RolloutPending"), board.staged()) == ("True AwaitingApproval", [])
    assert board.pool().metadata.labels == {"haulout.dev/rollout-pending": "true"}
    merged = platform(board.wait(60), "ntp", chrony="x").pool().status.pending
    assert merged.since == first.since
    assert [(c.source, c.summary, c.reason) for c in merged.changes] == [
        ("PlatformConfig/ca", "adds /etc/ca", "why ca"),
        ("PlatformConfig/ntp", "adds /etc/chrony", "why ntp"),
    ]
    for name in ("ca", "ntp"):
        board.api.remove("PlatformConfig", name)
    assert (board.settle().says("RolloutPending"), board.pool().metadata.labels) == ("False None", {})


def test_an_approval_covers_exactly_what_was_shown_and_never_revives():
    board = platform(Board(), ca="1")
    shown = board.state().pending
    approve(platform(board, ca="2"), shown)
    assert f"approvedRevision {shown} does nothing" in board.message("RolloutPending")
    assert platform(board, ca="1").staged() == []
    assert (approve(board).roll(), target_files(board)) == (["n1", "n2", "n3"], {"ca": "1"})


def test_an_owners_change_takes_pending_changes_along_and_a_revert_leaves_them():
    board = platform(Board(), ca="1")
    deployed = board.state().deployed
    assert (target_files(board.edit(image(B))), board.state().pending) == ({"ca": "1"}, "")
    board.roll(limit=1)
    assert board.edit(image(A)).state().target == deployed
    assert (board.roll(), board.says("RolloutPending")) == (["n1"], "True AwaitingApproval")


def test_a_joining_node_gets_the_target_and_a_new_pool_the_platforms_files():
    board = platform(Board(1), ca="1")
    board.add_node("n2", {"pool": "workers"}, runs=B)
    assert board.settle().host("n2").spec.desired.goal.revision == board.state().target
    board.add_pool("fresh", ["x1"])
    assert board.revision(board.state("fresh").target).files == (File("/etc/ca", "1"),)


def test_the_owner_wins_a_path():
    board = Board(1, {"bootc": {"files": files(ca="mine")}})
    assert platform(board, ca="theirs").says("RolloutPending") == "False None"
    assert "override PlatformConfig/ca at /etc/ca" in board.message("RolloutPending")


def test_disagreeing_or_unreadable_platform_configs_keep_the_last_good_rendering():
    board = platform(Board(1, APPLY), ca="1")
    platform(board, "rival", ca="2")
    assert "PlatformConfig/ca and PlatformConfig/rival disagree on /etc/ca" in board.message("Degraded")
    assert target_files(board.edit(image(B))) == {"ca": "1"}
    board.unreadable = {"PlatformConfig"}
    assert target_files(board.edit(image(C))) == {"ca": "1"}


def test_a_newer_renderer_waits_even_under_apply(monkeypatch):
    board = Board(2, {**APPLY, "bootc": {"files": files(a="1")}})
    board.roll()
    today = render.render_files
    monkeypatch.setattr(render, "render_files", lambda *inputs: (*today(*inputs), File("/etc/zz", "new")))
    assert board.settle().staged() == []
    assert [change.source for change in board.pool().status.pending.changes] == ["Haulout"]
    assert target_files(platform(board, ca="1")) == {"a": "1", "ca": "1"}
    assert [change.source for change in board.pool().status.pending.changes] == ["Haulout"]


def test_undo_holds_under_a_followed_tag_until_the_owner_approves():
    board = following(A)
    board.tags[TAG] = B
    board.wait(301).roll()
    assert (board.ask("undo", "t1").roll(), board.running()) == (["n1", "n2"], "AA")
    board.tags[TAG] = C
    assert board.wait(301).staged() == []
    assert "after an undo" in board.message("UpToDate")
    approve(board).roll()
    assert board.running() == "CC"


@pytest.mark.parametrize(("value", "refusal"), [("t", "no earlier revision"), ("t:nope", "no revision nope")])
def test_an_impossible_undo_is_refused(value, refusal):
    assert refusal in Board().ask("undo", value).pool().status.requests[0].refusal


def test_ten_revisions_are_kept_with_the_deployed_one():
    board = Board(1, {"rollout": {"paused": True}})
    deployed = board.state().deployed
    for count in range(14):
        board.edit({"bootc": {"files": files(a=str(count))}})
    kept = board.api.all(HostRevision)
    assert sorted(each.spec.sequence for each in kept) == [1, *range(6, 16)]
    assert board.revision(deployed)


def restore(board, kinds):
    """Gives the pool a new UID, and takes away every object of these kinds."""
    backup = board.api.peek("HostPool", "workers")
    for obj in [board.pool(), *(obj for kind in kinds for obj in board.api.all(kind))]:
        board.api.merge(type(obj), obj.key, {"metadata": {"finalizers": None}})
        board.api.remove(type(obj), obj.key)
    board.put("HostPool", "workers", backup["spec"], finalizers=backup["metadata"]["finalizers"])
    return board.settle()


@pytest.mark.parametrize("lost", [[], [HostPoolState], [HostRevision], [HostPoolState, HostRevision]])
@pytest.mark.parametrize("updated", [0, 1])
@pytest.mark.parametrize("policy", [{}, APPLY])
def test_a_restored_pool_grants_nothing_until_its_owner_approves(lost, updated, policy):
    board = platform(Board(3, policy), ca="1")
    if board.state().pending:
        approve(board)
    board.roll(limit=updated)
    restore(board, lost)
    assert (board.slots(), board.staged(), board.says("RolloutPending")) == ([], [], "True AwaitingApproval")
    assert len(approve(board).roll()) == 3 - updated


@pytest.mark.parametrize("lost", [[], [HostPoolState, HostRevision, ManagedHost]])
def test_a_restored_pool_whose_hosts_match_is_ordinary_again(lost):
    board = restore(Board(), lost)
    assert (board.says("Ready"), board.state().pin, board.reboots) == ("True AllUpdated", None, [])


def test_a_platform_config_that_is_restored_late_is_not_taken_for_withdrawn():
    board = platform(Board(2, APPLY), ca="1")
    board.roll()
    board.api.remove("PlatformConfig", "ca")
    assert restore(board, []).staged() == []
    assert (platform(board, ca="1").says("RolloutPending"), board.state().pin) == ("False None", None)


def test_a_wiped_status_loses_nothing():
    board = platform(Board(), ca="1")
    pending = board.pool().status.pending
    board.api.merge(HostPool, "workers", {"status": None})
    assert board.settle().pool().status.pending == pending


def test_latest_is_the_newest_that_any_host_runs_or_is_offered_and_never_goes_back():
    board = Board(0, {"bootc": None, "bottlerocket": {"version": "latest"}})
    board.silent = {"n1"}
    board.add_node("n1", {"pool": "workers"})
    board.settle()
    for offered, target in [([], "1.9.0"), (["1.10.0", "1.9.5"], "1.10.0"), (["1.9.5"], "1.10.0")]:
        board.report("n1", boot="boot-0", booted={"version": "1.9.0", "digest": None}, offered=offered)
        assert board.settle().pool().status.target_version == target


def test_a_restored_pool_with_no_nodes_waits_for_nothing_and_still_distrusts_the_first():
    board = restore(Board(0), [HostPoolState])
    assert board.says("Ready") == "True AllUpdated"
    board.add_node("n1", {"pool": "workers"}, runs=B)
    assert (board.settle().staged(), board.says("Stalled")) == ([], "True Restored")


def test_an_undo_outlasts_a_restore_in_which_the_platforms_files_come_last():
    board = platform(Board(2, APPLY), ca="1")
    board.roll()
    board.ask("undo", "t").roll()
    board.api.remove("PlatformConfig", "ca")
    assert platform(restore(board, []), ca="1").staged() == []
