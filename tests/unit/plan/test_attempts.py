from datetime import timedelta

import pytest

from haulout.api.external.core import Node
from haulout.api.state import HostPoolState
from tests.unit.plan.board import A, B, Board, C, image, proven

GATE = {"disruption": {"readinessGates": [{"conditionType": "GPU"}], "minReadySeconds": 60}}


def gated():
    """Two hosts that meet a readiness gate, of which the first has been granted its reboot."""
    board = proven(2, GATE)
    for node in ("n1", "n2"):
        board.set_condition(node, "True", "GPU")
    return board.edit(image(B))


def test_a_rollout_reboots_each_host_once_and_then_writes_nothing():
    board = Board().edit(image(B))
    assert board.says("UpToDate") == "False RolloutInProgress"
    assert board.roll() == ["n1", "n2", "n3"]
    assert (board.running(), board.says("Ready")) == ("BBB", "True AllUpdated")
    assert board.pool().status.deployed_digest == B
    assert board.traces("n1").keys() == {"haulout.dev/managed", "haulout.dev/marks"}
    writes = board.writes
    assert board.wait(86400).writes == writes


def test_no_grant_until_the_pods_are_gone():
    board = Board()
    board.add_pod("n1")
    board.add_pod("n2", "db")
    board.edit(image(B))
    assert (board.at("Draining"), set(board.evicted)) == (["n1"], {"web"})
    board.api.remove("Pod", "shop/web", 0)
    assert board.settle().at("Granted") == ["n1"]


def slow_shutdown(board):
    board.set_condition("n1", "False")
    board.set_condition("n1", "True")


def agent_back_before_kubelet(board):
    board.report("n1", boot="new", booted={"digest": B})


def gate_unmet(board):
    board.claim("n1").set_condition("n1", "False", "GPU")
    return board.reboot("n1")


@pytest.mark.parametrize("happens", [slow_shutdown, agent_back_before_kubelet, gate_unmet])
def test_what_is_not_yet_verified(happens):
    board = gated().claim("n1")
    happens(board)
    assert board.settle().at("Rebooting") == board.cordoned() == ["n1"]


def test_a_soft_reboot_is_a_new_boot():
    board = Board(1, {"disruption": {"rebootPolicy": "AllowSoftReboot"}}).edit(image(B))
    assert board.host("n1").spec.grant.soft
    board.claim("n1").report("n1", boot="boot-0/1", booted={"digest": B})
    assert board.settle().says("Ready") == "True AllUpdated"


def soak(board):
    return board.reboot("n1").wait(30)


def blink(board, type_="Ready", times=1):
    for _ in range(times):
        board.wait(1).set_condition("n1", "True", type_)
    return board.settle()


def lose_gate(board):
    soak(board).set_condition("n1", "False", "GPU")
    return board.settle()


@pytest.mark.parametrize(
    ("happens", "result", "cordoned"),
    [
        pytest.param(lambda board: soak(board).wait(31), "Succeeded", False, id="soaks"),
        pytest.param(lambda board: board.reboot("n1", falls_back=True), "FellBack", False, id="falls back"),
        pytest.param(lambda board: board.hang("n1"), "NeverReturned", True, id="hangs"),
        pytest.param(lambda board: board.claim("n1").wait(1801), "Inconclusive", True, id="never leaves"),
        pytest.param(lambda board: gate_unmet(board).wait(1801), "Unhealthy", True, id="misses its gate"),
        pytest.param(lambda board: lose_gate(board).wait(299), None, False, id="loses its gate for a while"),
        pytest.param(lambda board: lose_gate(board).wait(301), "Unhealthy", True, id="loses its gate"),
        pytest.param(lambda board: blink(soak(board)).wait(59), None, False, id="blinks"),
        pytest.param(lambda board: blink(soak(board), "GPU").wait(59), None, False, id="its gate blinks"),
        pytest.param(lambda board: blink(soak(board), times=3).wait(61), "Succeeded", False, id="soaks anew"),
        pytest.param(lambda board: blink(soak(board), times=4), "Unhealthy", True, id="keeps blinking"),
        pytest.param(
            lambda board: soak(board).report("n1", boot="2"), "Unhealthy", True, id="reboots itself"
        ),
    ],
)
def test_outcomes(happens, result, cordoned):
    board = gated()
    happens(board)
    assert [outcome.result for outcome in board.settle().state().outcomes] == [result] * bool(result)
    assert ("n1" in board.cordoned()) == cordoned


@pytest.mark.parametrize(("happens", "can_wait"), [("Succeeded", True), ("Unhealthy", False)])
def test_only_the_record_of_a_success_can_wait(happens, can_wait):
    board = soak(gated())
    if happens == "Unhealthy":
        board.report("n1", boot="2")
    board.now += timedelta(seconds=61)
    board.step()
    plan = board.plan()
    (write,) = (each for each in plan.actions if isinstance(each.object, HostPoolState))
    assert [each["result"] for each in write.patch["spec"]["outcomes"]] == [happens]
    assert plan.can_wait(write) == can_wait


@pytest.mark.parametrize(("ready", "result"), [("Unknown", "NeverReturned"), ("True", "Inconclusive")])
def test_a_short_reboot_timeout_waits_until_kubernetes_could_have_seen_the_node_go_down(ready, result):
    board = Board(1, {"disruption": {"rebootTimeoutSeconds": 15}}).edit(image(B))
    board.claim("n1").wait(55).set_condition("n1", ready)
    assert [outcome.result for outcome in board.wait(36).state().outcomes] == [result]


def test_a_ready_host_that_returns_within_that_wait_is_verified():
    board = Board(1, {"disruption": {"rebootTimeoutSeconds": 15}}).edit(image(B))
    board.claim("n1").wait(30).report("n1", boot="boot-1", booted={"digest": B})
    board.settle().reboot("n1").wait(61)
    assert [outcome.result for outcome in board.state().outcomes] == ["Succeeded"]


def test_a_fallback_names_the_index_that_was_pushed_and_not_the_digest_of_one_architecture():
    board = Board(1).edit(image(B))
    board.report("n1", booted={"image": f"registry.example/os@{C}", "digest": f"sha256:{'d' * 64}"})
    (outcome,) = board.reboot("n1", falls_back=True).state().outcomes
    assert outcome.explanation == f"it runs {C[:19]}"


def test_a_host_that_recovers_late_is_uncordoned_after_a_soak():
    board = gate_unmet(gated()).wait(1801)
    board.set_condition("n1", "True", "GPU")
    assert board.settle().cordoned() == ["n1"]
    assert board.wait(61).cordoned() == ["n2"]


def test_a_host_that_fell_back_stays_out_until_the_release_is_disarmed():
    board = proven().edit(image(B))
    board.report("n1", armed=True)
    assert board.reboot("n1", falls_back=True).cordoned() == ["n1"]
    board.report("n1", armed=None)
    assert board.settle().cordoned() == ["n2"]


@pytest.mark.parametrize(
    ("edit", "claimed", "reboots", "running"),
    [
        (image(C), False, ["n1", "n2", "n3"], "CCC"),
        (image(C), True, ["n1", "n1", "n2", "n3"], "CCC"),
        (image(A), False, [], "AAA"),
        (image(A), True, ["n1", "n1"], "AAA"),
        ({"rollout": {"paused": True}}, False, [], "AAA"),
        ({"rollout": {"paused": True}}, True, ["n1"], "BAA"),
    ],
)
def test_edits_in_mid_rollout(edit, claimed, reboots, running):
    board = Board().edit(image(B))
    if claimed:
        board.claim("n1").edit(edit).reboot("n1")
    else:
        board.edit(edit)
    board.roll()
    assert (sorted(board.reboots), board.running(), board.cordoned()) == (reboots, running, [])
    assert bool(board.staged()) == ("rollout" in edit)


def test_an_uncordon_before_the_claim_withdraws_the_grant_and_drains_again():
    board = Board(1).edit(image(B))
    first = board.host("n1").spec.grant
    board.cordon("n1", False)
    board.add_pod("n1")
    assert (board.settle().at("Draining"), board.cordoned()) == (["n1"], ["n1"])
    assert "Recordoned" in board.events
    board.api.remove("Pod", "shop/web", 0)
    assert board.settle().host("n1").spec.grant not in (None, first)


def test_a_drain_that_times_out_is_given_back_three_times_and_then_left():
    board = Board(1, {"disruption": {"drain": {"timeoutSeconds": 100}}})
    board.add_pod("n1")
    board.edit(image(B))
    for rest in (100, 200, 400):
        assert board.cordoned() == ["n1"]
        assert board.wait(101).cordoned() == []
        assert board.wait(rest - 5).cordoned() == []
        board.wait(6)
    assert (board.wait(86400).cordoned(), board.says("Stalled")) == ([], "True GivenUp")
    assert board.state().outcomes == ()
    board.api.remove("Pod", "shop/web", 0)
    assert board.settle().roll() == ["n1"]


def test_waiting_for_pods_to_complete_stops_the_drains_clock():
    board = Board(1, {"disruption": {"drain": {"timeoutSeconds": 100}}})
    board.add_pod("n1", "job", **{"haulout.dev/drain": "wait-completed"})
    board.edit(image(B)).wait(5000)
    board.add_pod("n1", "web")
    assert board.settle().wait(90).at("Draining") == ["n1"]
    assert board.wait(20).slots() == []


def test_evictions_wait_for_load_balancers():
    board = Board(1, {"disruption": {"drain": {"loadBalancerWaitSeconds": 30}}})
    board.add_pod("n1")
    board.edit(image(B))
    assert "node.kubernetes.io/exclude-from-external-load-balancers" in board.traces("n1")
    assert not board.wait(29).evicted
    assert board.wait(2).evicted


def test_a_renounced_grant_gives_the_host_back():
    board = proven().edit(image(B)).claim("n1")
    board.report("n1", claim={"renounced": True, "explanation": "disk full"})
    assert board.settle().cordoned() == ["n2"]
    assert "disk full" in board.host("n1").status.blockers[0].message


def test_an_attempt_copied_from_a_backup_is_void():
    board = Board(1).edit({**image(B), "rollout": {"paused": False}})
    copy = board.api.peek("ManagedHost", "n1")
    board.api.merge("ManagedHost", "n1", {"metadata": {"finalizers": None}})
    board.api.remove("ManagedHost", "n1")
    board.api.put({**copy, "metadata": {"name": "n1", "finalizers": copy["metadata"]["finalizers"]}})
    board.step()
    assert (board.host("n1").spec.attempt, board.host("n1").spec.grant) == (None, None)


@pytest.mark.parametrize(
    "theirs",
    [
        {},
        {"spec": {"unschedulable": True}},
        {"spec": {"taints": [{"key": "gpu", "value": "yes", "effect": "NoSchedule"}]}},
        {"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true", "team": "blue"}}},
        {"metadata": {"labels": {"node.kubernetes.io/exclude-from-external-load-balancers": ""}}},
    ],
)
@pytest.mark.parametrize("finishes", [True, False])
def test_a_node_ends_as_it_was_found(theirs, finishes):
    disruption = {"cordonedNodes": "Proceed", "drain": {"loadBalancerWaitSeconds": 1}}
    board = Board(0, {**image(B), "disruption": disruption})
    board.add_node("n1", {"pool": "workers"})
    board.api.merge(Node, "n1", theirs)
    found = board.traces("n1")
    assert (
        board.settle().wait(2).traces("n1")["cluster-autoscaler.kubernetes.io/scale-down-disabled"] == "true"
    )
    if finishes:
        board.roll()
    board.label("n1", "pool", "none")
    assert (board.settle().traces("n1"), board.host("n1")) == (found, None)


@pytest.mark.parametrize("past", ["always there", "updated", "reverted", "joined late"])
def test_a_host_that_leaves_its_release_is_not_rebooted_until_someone_asks(past):
    board = Board(2)
    if past == "updated":
        board.edit(image(B)).roll(limit=1)
    elif past == "reverted":
        board.edit(image(B)).edit(image(A))
    elif past == "joined late":
        board.api.remove(Node, "n1")
        board.settle().add_node("n1", {"pool": "workers"})
        board.settle()
    board.report("n1", booted={"digest": C})
    assert "n1" not in board.settle().roll()
    assert (board.says("Stalled"), board.cordoned()) == ("True Drifted", [])
    assert not any(outcome.failed for outcome in board.state().outcomes)
    assert (board.ask("retry", "t").roll(), board.says("Ready")) == (["n1"], "True AllUpdated")
