from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from haulout.api.pool import Window
from haulout.plan.model.windows import opening_in_own_zone, schedule
from tests.unit.plan.board import REPOSITORY, A, B, Board, C, image

BERLIN = "Europe/Berlin"
NIGHTS = {"rollout": {"windows": [{"start": "22:00", "end": "04:00"}]}}
AFTER = {"rollout": {"after": [{"pool": "canary", "soakSeconds": 1000}]}}
TAG = f"{REPOSITORY}:stable"


def utc(text):
    return datetime.fromisoformat(f"2026-{text}").replace(tzinfo=UTC)


@pytest.mark.parametrize(
    ("windows", "now", "is_open", "until"),
    [
        ([Window("22:00", "04:00", ("Sat",))], "01-03 21:59", False, "01-03 22:00"),
        ([Window("22:00", "04:00", ("Sat",))], "01-04 03:59", True, "01-04 04:00"),
        ([Window("22:00", "04:00", ("Sat",))], "01-04 04:00", False, "01-10 22:00"),
        ([Window("00:00", "00:00", ("Sat", "Sun"))], "01-03 09:00", True, "01-05 00:00"),
        ([Window("01:00", "03:00"), Window("02:00", "05:00")], "01-03 01:30", True, "01-03 05:00"),
        # Berlin's clocks skip 02:00 to 03:00 on 29 March, and repeat it on 25 October.
        ([Window("22:00", "04:00", (), BERLIN)], "03-28 21:00", True, "03-29 02:00"),
        ([Window("22:00", "04:00", (), BERLIN)], "10-24 20:00", True, "10-25 03:00"),
        ([Window("02:30", "05:00", (), BERLIN)], "03-29 00:00", False, "03-29 01:00"),
        ([Window("01:00", "02:30", (), BERLIN)], "03-29 00:30", True, "03-29 01:00"),
        ([Window("02:00", "02:30", ("Sun",), BERLIN)], "03-23 00:00", False, "04-05 00:00"),
        ([Window("02:00", "02:30", (), BERLIN)], "10-25 00:45", False, "10-26 01:00"),
    ],
)
def test_windows(windows, now, is_open, until):
    assert schedule(windows, utc(now)) == (is_open, utc(until))


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.times().map(lambda time: f"{time:%H:%M}"),
    st.times().map(lambda time: f"{time:%H:%M}"),
    st.sampled_from(["UTC", BERLIN, "America/Santiago", "Australia/Lord_Howe", "Asia/Kathmandu"]),
    st.integers(0, 365 * 24 * 60).map(lambda minutes: utc("01-01 00:00") + timedelta(minutes=minutes)),
)
def test_a_daily_window_is_open_when_the_wall_clock_is_inside_it(start, end, zone, now):
    local = now.astimezone(ZoneInfo(zone))
    clock = f"{local:%H:%M}"
    inside = start <= clock < end if start < end else not end <= clock < start
    is_open, until = schedule([Window(start, end, (), zone)], now)
    assert until > now
    assert is_open == inside or local.fold


def test_the_next_opening_is_told_in_the_zone_of_the_window_that_opens():
    windows = [Window("02:00", "03:00", ("Sat",), BERLIN), Window("07:00", "08:00", (), "Asia/Tokyo")]
    assert opening_in_own_zone(windows, utc("01-09 12:00")) == "Sat 07:00 Asia/Tokyo"
    assert opening_in_own_zone(windows, utc("01-09 23:30")) == "Sat 02:00 Europe/Berlin"


def test_outside_a_window_hosts_stage_but_get_no_slot():
    board = Board(2, NIGHTS).edit(image(B))
    assert (board.staged(), board.slots(), board.says("UpToDate")) == (["n1", "n2"], [], "False Waiting")
    assert "the next window opens at 2026-01-05T22:00:00Z (Mon 22:00 UTC)" in board.message("UpToDate")
    assert board.plan().wake == utc("01-05 22:00")
    assert board.wait(10 * 3600).slots() == ["n1"]


def test_a_drain_that_outlasts_its_window_gives_the_host_back():
    board = Board(1, {"rollout": {"windows": [{"start": "11:00", "end": "12:30"}]}})
    board.add_pod("n1")
    assert board.edit(image(B)).cordoned() == ["n1"]
    assert board.wait(1801).cordoned() == []


def with_canary():
    board = Board(2)
    board.add_pool("canary", ["c1"])
    return board.edit(AFTER)


@pytest.mark.parametrize("order", [("canary", "workers"), ("workers", "canary")])
def test_after_waits_for_the_same_release_to_soak_in_whatever_order_they_are_edited(order):
    board = with_canary()
    for pool in order:
        board.wait(50).edit(image(B), pool)
    assert board.roll() == ["c1"]
    assert board.wait(999).staged() == []
    assert board.wait(2).roll() == ["n1", "n2"]


def test_after_never_holds_the_deployed_release():
    board = with_canary().edit(image(B)).ask("expedite", "t")
    board.roll(limit=1)
    assert board.edit(image(A)).roll() == ["n1"]


def test_under_a_tag_it_takes_the_newest_release_that_has_soaked():
    board = with_canary()
    board.tags[TAG] = B
    for pool in ("canary", "workers"):
        board.edit({"bootc": {"image": TAG}, "rollout": {"paused": pool == "workers"}}, pool)
    board.roll()
    board.wait(1001).tags[TAG] = C
    board.wait(301).roll()
    assert board.pool().status.target_digest == B
    assert "has not yet soaked in canary" in board.message("UpToDate")
    assert board.wait(1001).pool().status.target_digest == C


def test_a_tag_that_moves_too_fast_is_reported():
    board = with_canary()
    for digest in (A, B, C):
        board.tags[TAG] = digest
        for pool in ("canary", "workers"):
            board.edit({"bootc": {"image": TAG}}, pool)
        board.wait(301).roll()
    assert "moves too fast" in board.message("UpToDate")


@pytest.mark.parametrize(
    ("other", "says"), [("nope", "there is no pool nope"), ("workers", "wait for each other")]
)
def test_a_missing_pool_or_a_cycle_is_reported(other, says):
    board = with_canary().edit({"rollout": {"after": [{"pool": other}]}}, "canary")
    assert says in board.message("Degraded", "canary")
    assert board.edit(image(B), "canary").says("Stalled", "canary") == "True InvalidSpec"


def test_expedite_lifts_windows_after_and_upgrade_holds_for_one_target():
    board = with_canary().edit(NIGHTS)
    board.put("UpgradeSignal", "cp", {"state": "Active"})
    assert board.edit(image(B)).ask("expedite", "t").roll(limit=1) == ["n1"]
    assert board.edit(image(C)).slots() == []


@pytest.mark.parametrize(("value", "reboots"), [("t", ["n1", "n2", "n3"]), ("t:n2", ["n2"]), ("t:nope", [])])
def test_a_requested_reboot_happens_once_a_host(value, reboots):
    board = Board().ask("reboot", value)
    board.add_node("late", {"pool": "workers"})
    assert (board.settle().roll(), board.says("Ready")) == (reboots, "True AllUpdated")


def test_an_update_serves_a_requested_reboot():
    board = Board(2, NIGHTS).ask("reboot", "t").edit(image(B))
    assert (board.wait(10 * 3600).roll(), board.running()) == (["n1", "n2"], "BB")


def test_a_host_whose_drain_outlasts_the_window_does_not_take_the_next():
    board = Board(2, {"rollout": {"windows": [{"start": "12:00", "end": "12:30"}]}})
    board.add_pod("n1")
    board.put(
        "DrainRule",
        "broken",
        {"drain": {"behavior": "Skip"}, "pods": [{"selector": {"matchLabels": {"?": ""}}}]},
    )
    board.add_pod("n2", "db")
    assert board.edit(image(B)).slots() == ["n1"]
    assert board.wait(1801).wait(86400 - 1800).slots() == ["n2"]


@pytest.mark.parametrize(
    "happens",
    [
        lambda board: board.report("c1", booted={"digest": A}),
        lambda board: board.set_condition("c1", "Unknown"),
        lambda board: board.api.remove("Node", "c1"),
    ],
    ids=["drifts", "dies", "is deleted"],
)
def test_a_release_has_not_soaked_if_the_canary_lapses_meanwhile(happens):
    board = with_canary().edit(image(B), "canary").edit(image(B))
    board.roll()
    happens(board.wait(10))
    assert board.settle().wait(5000).staged() == []


def test_expedite_in_the_same_edit_as_the_image_is_for_that_image():
    board = Board(1, NIGHTS)
    board.api.merge("HostPool", "workers", {"spec": image(B)})
    assert board.ask("expedite", "t").roll() == ["n1"]


def test_expedite_covers_neither_later_nodes_nor_a_later_rollback():
    board = Board(1, NIGHTS)
    board.add_node("n2", {"pool": "workers"}, runs=B)
    assert board.settle().ask("expedite", "t1").roll() == ["n2"]
    board.add_node("n3", {"pool": "workers"}, runs=B)
    assert board.settle().slots() == []
    board.edit(image(C) | {"crashTolerance": {"onTrip": "Rollback"}}).ask("expedite", "t2").roll(limit=1)
    board.put("QuarantinedRelease", "by-hand", {"digest": C})
    assert (board.settle().slots(), board.staged()) == ([], ["n1"])
    assert board.ask("expedite", "t3").roll() == ["n1"]


@pytest.mark.parametrize(("runs", "target", "reboots"), [(B, B, []), (A, C, ["p1"])])
def test_a_new_pool_takes_what_has_soaked_unless_its_hosts_are_ahead(runs, target, reboots):
    board = with_canary()
    board.tags[TAG] = C
    board.edit({"bootc": {"image": TAG}}, "canary").roll()
    board.wait(1001).tags[TAG] = B
    board.wait(301).roll()
    board.add_pool("prod", ["p1"], AFTER | {"bootc": {"image": TAG}}, runs=runs)
    assert (board.pool("prod").status.target_digest, board.roll()) == (target, reboots)


def test_a_reboot_does_not_wait_for_an_update_that_cannot_be_staged():
    board = Board(1)
    board.silent = {"n1"}
    desired = board.edit(image(B)).host("n1").spec.desired.id
    board.report("n1", error={"reason": "StagingFailed", "message": "disk full", "desired": desired})
    assert (board.ask("reboot", "t").roll(), board.running()) == (["n1"], "A")
