import pytest

from haulout.api.host import ManagedHost
from haulout.api.pool import HostPool
from haulout.api.state import HostPoolState, HostRevision
from tests.unit.plan.board import B, Board, C, image


def delete(board):
    board.api.remove(HostPool, "workers")
    return board.settle()


def assert_gone(board):
    assert [board.api.all(kind) for kind in (HostPool, ManagedHost, HostPoolState, HostRevision)] == [[]] * 4
    assert board.traces("n1") == board.traces("n2") == {}


def part_way(updated, threshold=50, first_rollout=False):
    spec = {"deletion": {"thresholdPercent": threshold}}
    board = Board(4, spec | image(B)) if first_rollout else Board(4, spec).edit(image(B))
    board.roll(limit=updated)
    return board


@pytest.mark.parametrize("first_rollout", [False, True])
@pytest.mark.parametrize(
    ("updated", "threshold", "reboots"),
    [
        (0, 50, []),
        (1, 50, ["n1"]),
        (2, 50, ["n3", "n4"]),
        (2, 51, ["n1", "n2"]),
        (0, 0, ["n1", "n2", "n3", "n4"]),
        (3, 100, ["n1", "n2", "n3"]),
        (4, 100, []),
    ],
)
def test_the_threshold_decides(updated, threshold, reboots, first_rollout):
    board = delete(part_way(updated, threshold, first_rollout))
    assert board.roll() == reboots
    assert_gone(board)


def test_it_says_what_it_decided_and_how_far_it_is():
    board = delete(part_way(2, 75)).reboot("n1")
    assert board.says("Deleting") == "True RollingBack"
    assert board.message("Deleting").startswith(
        "The pool is rolling back: 2 of 4 (50%) were updated, below the threshold of 75%. "
        "1 of 2 hosts are restored. n2: "
    )


def test_neither_a_claimed_reboot_nor_an_edit_flips_the_direction():
    board = delete(part_way(1).claim("n2")).edit({"deletion": {"thresholdPercent": 0}}).reboot("n2")
    assert board.roll() == ["n1", "n2"]
    assert_gone(board)


def test_a_trip_on_the_way_forward_turns_it_back():
    board = delete(part_way(2))
    assert board.roll(["n3", "n4"]) == ["n3", "n4", "n1", "n2"]
    assert_gone(board)
    assert board.api.all("QuarantinedRelease")


def test_back_means_the_deployed_revision_for_hosts_on_either_later_one():
    board = part_way(2).edit(image(C))
    board.roll(limit=1)
    assert board.running() == "CBAA"
    assert delete(board).roll() == ["n1", "n2"]


@pytest.mark.parametrize(
    ("way_out", "reboots"),
    [({"rollout": {"paused": False}}, ["n1"]), ({"deletion": {"policy": "Abandon"}}, [])],
)
def test_a_paused_pool_is_blocked_until_a_person_acts(way_out, reboots):
    board = delete(part_way(1).edit({"rollout": {"paused": True}}))
    assert board.says("Deleting") == "True Blocked"
    assert "haulout resume workers" in board.message("Deleting")
    assert board.edit(way_out).roll() == reboots
    assert_gone(board)


@pytest.mark.parametrize("settles_between", [False, True])
def test_deleting_everything_with_the_pool_last_gives_the_same_result(settles_between):
    board = part_way(1, first_rollout=True)
    for kind in (HostRevision, HostPoolState, ManagedHost):
        for obj in board.api.all(kind):
            board.api.remove(kind, obj.key)
        if settles_between:
            board.settle()
    assert delete(board).roll() == ["n1"]
    assert_gone(board)


def test_rolling_back_goes_on_when_the_last_claimed_reboot_completes_the_rollout():
    board = delete(part_way(3, 100).claim("n4")).reboot("n4")
    assert board.roll() == ["n1", "n2", "n3", "n4"]
    assert "Restored" not in board.events


def test_a_host_that_drifted_does_not_hold_an_idle_pool():
    board = Board()
    board.report("n1", booted={"digest": C})
    assert_gone(delete(board.settle()))


@pytest.mark.parametrize(
    ("decided", "kept"), [({}, False), ({"pin": {"why": "Restore", "owner": "abc"}}, True)]
)
def test_a_state_with_no_pool_stays_only_if_a_restore_could_need_it(decided, kept):
    board = Board(0)
    board.put("HostPoolState", "gone", {"poolUID": "earlier"} | decided)
    assert (board.settle().api.peek(HostPoolState, "gone") is not None) is kept
