import pytest

from haulout.api.host import ManagedHost
from haulout.api.policy import QuarantinedRelease
from tests.unit.plan.board import A, B, Board, C, files, image, proven

ROLLBACK = {"crashTolerance": {"onTrip": "Rollback"}}


def quarantines(board):
    return board.api.all(QuarantinedRelease)


def lift(board):
    board.api.remove(QuarantinedRelease, quarantines(board)[0].name)
    return board.settle()


@pytest.mark.parametrize(
    ("tolerance", "outcomes", "tried", "trips"),
    [
        ({}, "xx....", 2, True),
        ({}, "x.....", 6, False),
        ({}, ".x.x..", 4, True),
        ({"sampleSize": 3}, ".x..x.", 6, False),
        ({"sampleSize": 3, "totalFailureThreshold": 2}, ".x..x.", 5, True),
        ({"failureThreshold": 1, "sampleSize": 1}, "..x...", 3, True),
        ({"failureThreshold": 3}, "xx....", 6, False),
        ({"failureThreshold": 5}, "xx", 2, True),
        ({}, "x", 1, True),
    ],
)
def test_the_rule(tolerance, outcomes, tried, trips):
    board = Board(len(outcomes), {"crashTolerance": tolerance}).edit(image(B))
    failing = [f"n{index}" for index, mark in enumerate(outcomes, 1) if mark == "x"]
    assert (len(board.roll(failing)), bool(quarantines(board))) == (tried, trips)
    assert board.staged() == board.cordoned() == []


def test_a_host_that_never_returns_and_uses_up_the_budget_trips_an_unproven_release():
    board = Board().edit(image(B)).hang("n1")
    (quarantine,) = quarantines(board)
    assert (quarantine.spec.digest, quarantine.metadata.finalizers) == (B, ())
    assert (board.says("Stalled"), board.says("Degraded")) == ("True Quarantined", "True RolloutHalted")
    assert "n1 never returned" in board.message("Stalled")


def test_failures_count_together_and_the_quarantine_holds_every_pool():
    board = Board(2)
    board.add_pool("more", ["x1", "x2"], {"crashTolerance": {"failureThreshold": 9}})
    board.edit(image(B), "more").edit(image(B))
    assert len(board.roll(["n1", "n2", "x1", "x2"])) == 2
    assert board.says("UpToDate") == board.says("UpToDate", "more") == "False Halted"


@pytest.mark.parametrize("first_rollout", [True, False])
def test_bad_files_quarantine_the_revision_and_not_the_image(first_rollout):
    bad = {"bootc": {"files": files(a="bad")}}
    board = Board(3, bad) if first_rollout else Board().edit(bad)
    board.roll(["n1", "n2"])
    assert [(each.spec.revision, each.spec.digest) for each in quarantines(board)] == [
        (board.state().target, "")
    ]
    assert board.edit({"bootc": {"files": files(a="good")}}).roll() == ["n1", "n2", "n3"]


def test_lifting_starts_the_count_again_and_only_a_retry_frees_failed_hosts():
    board = Board(5).edit(image(B))
    board.roll(["n1", "n2"])
    assert (lift(board).roll(["n3"]), quarantines(board)) == (["n3", "n4", "n5"], [])
    assert board.says("Stalled") == "True HostFailed"
    assert board.ask("retry", "t1:n2").roll() == ["n2"]
    assert board.ask("retry", "t2").roll() == ["n1", "n3"]


def test_a_quarantine_lifted_before_any_pool_saw_it_does_not_come_back():
    board = Board(4).edit(image(B))
    board.reboot("n1", falls_back=True).claim("n2").report("n2", boot="new")
    board.api.merge("Node", "n2", {"status": {"nodeInfo": {"bootID": "new"}}})
    while not quarantines(board):
        board.step()
    assert (lift(board).roll(), quarantines(board)) == (["n3", "n4"], [])


def test_a_token_is_handled_once_however_often_it_comes_back():
    board = Board(1)
    assert [board.ask("reboot", token).roll() for token in ("t1", "t2", "t1")] == [["n1"], ["n1"], []]


@pytest.mark.parametrize("first_rollout", [True, False])
def test_rollback_returns_only_the_hosts_that_took_it(first_rollout):
    board = Board(4, ROLLBACK | image(B)) if first_rollout else Board(4, ROLLBACK).edit(image(B))
    assert (board.roll(["n2", "n3"]), board.running()) == (["n1", "n2", "n3", "n1"], "AAAA")
    assert board.says("UpToDate") == "False Halted"


def test_a_rollback_that_fails_halts():
    board = Board(3, ROLLBACK).edit(image(B))
    board.roll(limit=2)
    board.put("QuarantinedRelease", "by-hand", {"digest": B})
    assert board.settle().says("UpToDate") == "False RollingBack"
    assert (board.roll(["n1"]), board.running()) == (["n1"], "BBA")
    assert "The rollback has halted" in board.message("Stalled")


@pytest.mark.parametrize(("target", "running"), [(A, "AAA"), (C, "CCC")])
def test_a_new_target_heals_an_unhealthy_host_first(target, running):
    board = Board().edit(image(B)).reboot("n1", ready="False").wait(1801)
    assert (board.edit(image(target)).roll()[0], board.running(), board.cordoned()) == ("n1", running, [])


def test_deleting_a_failed_hosts_object_retries_it():
    board = Board(3).edit(image(B)).reboot("n1").reboot("n2", falls_back=True)
    board.roll()
    board.api.remove(ManagedHost, "n2")
    assert (board.settle().roll(), board.cordoned(), len(board.state().outcomes)) == (["n2"], [], 4)


def test_a_pending_rollout_with_a_quarantined_release_cannot_be_approved():
    board = Board()
    board.put("PlatformConfig", "ca", {"files": files(ca="1")})
    pending = board.settle().state().pending
    board.put("QuarantinedRelease", "by-hand", {"revision": pending})
    board.edit({"rollout": {"approvedRevision": pending}})
    assert (board.says("RolloutPending"), board.staged()) == ("True Quarantined", [])


def test_returning_to_a_release_is_not_judged_by_its_old_scattered_failures():
    board = Board(24).edit(image(B))
    board.roll(["n10", "n5"])
    board.ask("retry", "t").roll()
    board.edit(image(C)).roll(limit=12)
    assert (len(board.edit(image(B)).roll()), quarantines(board)) == (12, [])


def test_a_digest_that_another_pool_has_deployed_is_not_blamed_for_bad_files():
    board = proven().edit({"bootc": image(B)["bootc"] | {"files": files(a="bad")}})
    board.roll(["n1", "n2"])
    assert (quarantines(board)[0].spec.digest, board.says("Degraded", "elsewhere")) == ("", "False Healthy")


def test_an_admins_quarantine_of_a_revision_outlives_its_pool():
    paused = {"rollout": {"paused": True}, **image(B)}
    board = Board(1, paused)
    board.add_pool("more", ["x1"], paused)
    board.put("QuarantinedRelease", "by-hand", {"revision": board.state().target})
    board.settle().api.remove("HostPool", "workers")
    board.settle().edit({"rollout": {"paused": False}}, "more")
    assert (board.pool(), board.staged(), board.says("Stalled", "more")) == (None, [], "True Quarantined")


def test_deleting_the_object_of_a_host_that_may_still_reboot_keeps_its_cordon():
    board = proven().edit(image(B)).claim("n1").wait(1801)
    board.silent = {"n1"}
    board.api.remove(ManagedHost, "n1")
    assert (board.settle().wait(600).cordoned(), board.slots()) == (["n1"], [])


def test_a_request_that_is_still_on_the_pool_is_never_forgotten():
    board = Board(1).edit(image(B))
    board.roll()
    board.ask("undo", "old").roll()
    board.edit(image(C)).roll()
    for count in range(105):
        board.ask("retry", f"t{count}:n1")
    assert (board.staged(), len(board.state().requests)) == ([], 100)


def go_down_and_be_removed(board, node, notice):
    taint = {"spec": {"taints": [{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]}}
    if notice:
        board.api.merge("Node", node, taint)
    board.settle().set_condition(node, "Unknown")
    board.settle().api.merge("Node", node, taint)
    return board.wait(301)


@pytest.mark.parametrize("stays", [False, True])
@pytest.mark.parametrize(("notice", "result"), [(True, "Inconclusive"), (False, "Unhealthy")])
def test_a_failure_in_the_soak_counts_unless_the_removal_came_first(notice, result, stays):
    board = Board(3, {"disruption": {"minReadySeconds": 60}}).edit(image(B)).reboot("n1")
    go_down_and_be_removed(board, "n1", notice)
    if not stays:
        board.api.remove("Node", "n1")
    assert [outcome.result for outcome in board.settle().state().outcomes] == [result]


@pytest.mark.parametrize("notice", [False, True])
def test_a_failure_in_the_soak_halts_a_rollback_unless_the_removal_came_first(notice):
    board = Board(3, ROLLBACK).edit(image(B))
    board.roll(limit=2)
    board.put("QuarantinedRelease", "by-hand", {"digest": B})
    board.edit({"disruption": {"minReadySeconds": 60}}).reboot("n1")
    go_down_and_be_removed(board, "n1", notice)
    assert ("The rollback has halted" in board.message("Stalled")) != notice


def test_inconclusive_outcomes_do_not_push_a_failure_out_of_the_sample():
    board = proven(6, {"crashTolerance": {"sampleSize": 2}}).edit(image(B)).reboot("n1", falls_back=True)
    board.claim("n2").report("n2", claim={"neverBooted": True})
    board.reboot("n2", falls_back=True).reboot(board.at("Granted")[0], falls_back=True)
    assert quarantines(board)


def test_a_finished_rollout_is_not_tripped_by_a_later_edit_and_a_joining_node():
    board = Board().edit(image(B))
    board.roll(["n2"])
    board.ask("retry", "t").roll()
    board.edit({"crashTolerance": {"failureThreshold": 1}}).add_node("late", {"pool": "workers"})
    assert (board.settle().roll(), quarantines(board)) == (["late"], [])


def test_naming_the_same_digest_another_way_keeps_the_count():
    board = Board(4).edit(image(B))
    board.roll(["n2"], limit=2)
    assert len(board.edit({"bootc": {"image": f"mirror.example/os@{B}"}}).roll(["n3", "n4"])) == 1
    assert quarantines(board)


def test_each_retry_of_a_host_that_drifted_tries_it_once():
    board = Board(1)
    board.add_node("n2", {"pool": "workers"})
    board.settle().report("n1", booted={"digest": C})
    assert board.edit({"bootc": {"image": f"mirror.example/os@{A}"}}).staged() == []
    assert [board.ask("retry", "t1").roll(["n1"]), board.ask("retry", "t2").roll()] == [["n1"], ["n1"]]


def test_a_retry_does_not_reboot_a_host_that_has_come_to_need_nothing():
    board = Board().edit(image(B)).reboot("n1", falls_back=True).edit({"rollout": {"paused": True}})
    assert board.ask("retry", "t").edit(image(A) | {"rollout": {"paused": False}}).roll() == []
