import pytest

from haulout.api.external.core import Node
from haulout.api.host import ManagedHost
from haulout.plan.core.snapshot import Settings
from tests.unit.plan.board import B, Board, C, image, proven

CONTROL_PLANE = "node-role.kubernetes.io/control-plane"


def not_ready(board, node):
    board.set_condition(node, "False")


def cordoned(board, node):
    board.cordon(node)


def cordoned_and_allowed(board, node):
    board.edit({"disruption": {"cordonedNodes": "Proceed"}}).cordon(node)


def out_of_service(board, node):
    taint = {"key": "node.kubernetes.io/out-of-service", "effect": "NoExecute"}
    board.api.merge(Node, node, {"spec": {"taints": [taint]}})


def scaling_down(board, node):
    board.api.merge(
        Node, node, {"spec": {"taints": [{"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}]}}
    )


def skipped_and_dead(board, node):
    not_ready(board, node)
    board.label(node, "haulout.dev/skip", "")


def control_plane(board, node):
    board.label(node, CONTROL_PLANE, "")


@pytest.mark.parametrize(
    ("budget", "setup", "slots"),
    [
        (1, [], ["n1"]),
        (2, [], ["n1", "n2"]),
        ("25%", [], ["n1", "n2"]),
        ("1%", [], ["n1"]),
        (2, [(not_ready, "n5")], ["n1"]),
        (1, [(not_ready, "n5")], []),
        (1, [(scaling_down, "n1")], []),
        (1, [(skipped_and_dead, "n1")], ["n2"]),
        (1, [(cordoned, "n4")], []),
        (2, [(cordoned, "n4")], ["n1"]),
        (1, [(cordoned_and_allowed, "n4")], ["n4"]),
        (1, [(cordoned_and_allowed, "n3"), (cordoned_and_allowed, "n4")], ["n3"]),
        (2, [(cordoned_and_allowed, "n4")], ["n1", "n4"]),
        (1, [(out_of_service, "n4")], []),
        (2, [(out_of_service, "n1")], ["n2"]),
        (3, [(control_plane, "n1"), (control_plane, "n2")], ["n1", "n3", "n4"]),
        (3, [(control_plane, "n1"), (control_plane, "n2"), (not_ready, "n2")], ["n3", "n4"]),
    ],
)
def test_who_gets_a_slot(budget, setup, slots):
    board = proven(5, {"disruption": {"maxUnavailable": budget}, "rollout": {"maxStaging": "100%"}})
    for arrange, node in setup:
        arrange(board, node)
    assert board.edit(image(B)).slots() == slots


def test_dead_hosts_that_use_up_the_budget_stall_the_pool_and_are_named():
    board = proven()
    not_ready(board, "n3")
    board.edit(image(B))
    assert board.says("Stalled") == "True BudgetSpent"
    assert "unavailable hosts: n3. Repair, uncordon, delete or skip them." in board.message("Stalled")


@pytest.mark.parametrize(("before", "after", "slots"), [(1, 3, ["n1", "n2", "n3"]), (3, 1, ["n1"])])
def test_a_changed_budget_applies_at_once(before, after, slots):
    board = proven(4, {"disruption": {"maxUnavailable": before}}).edit(image(B))
    board.edit({"disruption": {"maxUnavailable": after}})
    assert board.slots() == board.cordoned() == slots


def test_a_deposed_leaders_slot_is_taken_back_before_its_cordon():
    board = proven().edit(image(B))
    late = board.api.peek("ManagedHost", "n1")["spec"]["attempt"]
    attempt = late | {"id": "late", "step": "Draining", "hostUID": board.host("n2").metadata.uid}
    board.api.merge(ManagedHost, "n2", {"spec": {"attempt": attempt}})
    for _ in range(6):
        board.step()
        assert board.cordoned() == ["n1"]
    assert board.slots() == ["n1"]


def test_slots_stay_in_one_domain():
    board = proven(4, {"disruption": {"maxUnavailable": 3, "topologyKey": "zone"}})
    for node, zone in {"n1": "b", "n2": "a", "n3": "b", "n4": "a"}.items():
        board.label(node, "zone", zone)
    assert board.edit(image(B)).slots() == ["n2", "n4"]
    assert board.reboot("n2").slots() == ["n4"]
    assert board.reboot("n4").slots() == ["n1", "n3"]


def test_an_unproven_release_is_tried_on_one_host_of_the_cluster():
    wide = {"disruption": {"maxUnavailable": 2}}
    board = Board(3, wide)
    board.settings = Settings(max_unavailable="100%")
    board.add_pool("more", ["x1", "x2"], wide)
    board.edit(image(B)).edit(image(B), "more")
    assert board.slots() == ["n1"]
    assert board.reboot("n1").slots() == ["n2", "n3", "x1", "x2"]


@pytest.mark.parametrize(("staging", "budget", "expected"), [("25%", 1, 2), (1, 3, 3), ("100%", 1, 8)])
def test_how_many_download_at_once(staging, budget, expected):
    board = Board(8, {"disruption": {"maxUnavailable": budget}, "rollout": {"maxStaging": staging}})
    board.silent = {f"n{i}" for i in range(1, 9)}
    assert board.edit(image(B)).staged() == [f"n{i}" for i in range(1, expected + 1)]


def test_a_silent_agent_stops_holding_up_the_downloads_of_others():
    board = Board(2)
    board.silent = {"n1"}
    assert board.edit(image(B)).staged() == ["n1"]
    assert board.wait(121).roll() == ["n2"]
    assert board.says("Stalled") == "True AgentSilent"


def test_a_deleted_node_frees_its_slot():
    board = proven().edit(image(B)).claim("n1")
    board.api.remove(Node, "n1")
    assert board.settle().slots() == ["n2"]
    assert [outcome.result for outcome in board.state().outcomes] == ["NeverReturned"]
    assert "ReleaseIncomplete" in board.wait(2701).events, "once the host can no longer revert"


def test_a_control_plane_node_is_given_back_if_another_dies_before_its_claim():
    board = proven(3, {"disruption": {"maxUnavailable": 2}})
    for node in ("n1", "n2", "n3"):
        control_plane(board, node)
    assert board.edit(image(B)).at("Granted") == ["n1"]
    not_ready(board, "n2")
    assert board.settle().cordoned() == []
    assert (board.wait(61).cordoned(), board.says("Stalled")) == ([], "True ControlPlaneUnavailable")


def joins(board):
    board.add_node("new", {"pool": "workers"}, age=0)
    not_ready(board, "new")


def recovers(board):
    board.reboot("n1", ready="False").wait(1801).set_condition("n1", "True")
    board.events.clear()


def is_fixed_after_a_quarantine(board):
    board.roll(["n1", "n2"])
    board.events.clear()
    board.api.merge("HostPool", "workers", {"spec": image(C), "status": None})


@pytest.mark.parametrize(
    "happens",
    [
        lambda board: board.reboot("n1", falls_back=True),
        lambda board: scaling_down(board, "n3"),
        joins,
        recovers,
        is_fixed_after_a_quarantine,
    ],
)
def test_what_passes_by_itself_never_reads_as_stalled(happens):
    board = proven().edit(image(B))
    happens(board)
    board.settle().roll(limit=1)
    assert "Stalled" not in board.events


@pytest.mark.parametrize("queue", ["SlowStart", "ControlPlaneBusy"])
def test_hosts_queued_behind_a_drain_that_only_a_person_can_end_stall_the_pool(queue):
    drain = {"timeoutSeconds": 60, "onTimeout": "DeletePods"}
    spec = {"disruption": {"maxUnavailable": 2, "drain": drain}}
    board = Board(2, spec) if queue == "SlowStart" else proven(2, spec)
    for node in ("n1", "n2"):
        board.add_pod(node, f"web-{node}")
        if queue == "ControlPlaneBusy":
            board.label(node, CONTROL_PLANE, "")
    board.edit(image(B))
    assert board.slots() == ["n1"]
    assert board.wait(600).says("Stalled") == "False None"
    assert board.wait(100).says("Stalled") == "True DrainStuck"


@pytest.mark.parametrize(("is_down", "slots"), [(True, []), (False, ["n1"])])
def test_a_node_that_is_down_and_about_to_join_from_another_pool_uses_the_budget(is_down, slots):
    board = Board(2)
    board.add_pool("old", ["o1"])
    board.settle().silent.add("o1")
    board.set_condition("o1", "Unknown" if is_down else "True")
    board.label("o1", "pool", "workers")
    board.settle().edit(image(B))
    assert (board.host("o1").spec.pool, board.slots()) == ("old", slots)


def test_a_pool_stalls_if_the_pool_that_should_release_such_a_node_cannot_be_read():
    board = Board(2)
    board.add_pool("old", ["o1"])
    board.settle().silent.add("o1")
    board.set_condition("o1", "Unknown")
    board.label("o1", "pool", "workers")
    board.settle().edit({"disruption": {"minReadySeconds": "x"}}, pool="old")
    assert board.edit(image(B)).says("Stalled") == "True BudgetSpent"
