import msgspec
import pytest

from haulout.api import limits
from haulout.api.external.core import Node
from haulout.api.host import ManagedHost
from haulout.api.pool import HostPool
from haulout.plan import reconcile as pipeline
from haulout.plan.core.snapshot import Snapshot
from tests.unit.plan.board import MONDAY, B, Board, image, proven


def test_nothing_is_decided_while_inputs_load():
    assert pipeline.plan(Snapshot({}), MONDAY).actions == []


def test_a_node_that_two_pools_select_stays_and_a_new_one_joins_neither():
    board = Board(1)
    board.add_pool("rival", [], {"nodeSelector": {"matchLabels": {"pool": "workers"}}})
    board.add_node("new", {"pool": "workers"})
    board.settle()
    assert (board.host("n1").spec.pool, board.host("new")) == ("workers", None)
    assert board.says("Degraded") == board.says("Degraded", "rival") == "True NodeConflict"


def test_a_skipped_node_is_left_alone_and_out_of_the_totals():
    board = Board()
    board.label("n1", "haulout.dev/skip", "true")
    assert board.edit(image(B)).roll() == ["n2", "n3"]
    status = board.pool().status
    assert (status.node_count, status.updated_count, status.skipped_count) == (2, 2, 1)
    assert board.traces("n1") == {"haulout.dev/skip": "true"}


def test_a_node_that_changes_pool_finishes_its_claimed_reboot_first():
    board = proven().edit(image(B)).claim("n1")
    board.label("n1", "pool", "elsewhere")
    assert (board.settle().host("n1").spec.pool, board.cordoned()) == ("workers", ["n1"])
    assert board.reboot("n1").host("n1").spec.pool == "elsewhere"


@pytest.mark.parametrize(("skip", "slots"), [("true", ["n1"]), (None, [])])
def test_a_sick_node_counts_against_the_budget_as_soon_as_it_is_no_longer_skipped(skip, slots):
    board = proven()
    board.silent = {"n3"}  # Its agent holds up the release, so it cannot join again yet.
    board.set_condition("n3", "False")
    board.label("n3", "haulout.dev/skip", "true")
    assert board.settle().host("n3").spec.offboarding_since
    board.label("n3", "haulout.dev/skip", skip)
    assert board.edit(image(B)).slots() == slots


def test_a_node_recreated_under_its_name_is_a_new_host():
    board = proven().edit(image(B)).reboot("n1", falls_back=True)
    board.api.remove(Node, "n1")
    board.add_node("n1", {"pool": "workers"})
    board.report("n1", boot="another-machine")
    spec = board.settle().host("n1").spec
    assert (spec.node_uid, spec.last_failure) == (board.node("n1").metadata.uid, None)


def test_a_release_waits_five_minutes_for_a_silent_agent_and_says_what_is_left():
    board = Board(1)
    board.silent = {"n1"}
    board.api.remove(HostPool, "workers")
    assert board.settle().wait(299).says("Deleting") == "True Releasing"
    assert (board.wait(2).pool(), board.traces("n1")) == (None, {})
    assert "ReleaseIncomplete" in board.events


@pytest.mark.parametrize("answers", [True, False])
@pytest.mark.parametrize("why", ["abandoned", "skipped", "moved"])
def test_a_node_that_leaves_between_two_managed_hosts_is_still_released_by_its_agent(why, answers):
    board = proven(1).edit(image(B) | {"deletion": {"policy": "Abandon"}})
    board.edit({"rollout": {"paused": True}}).api.remove(ManagedHost, "n1")
    while board.host("n1"):
        board.step()
    if why == "abandoned":
        board.api.remove(HostPool, "workers")
    else:
        board.label("n1", *{"skipped": ("haulout.dev/skip", "true"), "moved": ("pool", "elsewhere")}[why])
    board.silent = {"n1"}
    assert board.settle().host("n1").spec.offboarding_since
    assert board.traces("n1")["haulout.dev/managed"] == "bootc"
    board.silent = set() if answers else {"n1"}
    host = board.settle().wait(301).host("n1")
    assert (host and host.spec.pool) == ("elsewhere" if why == "moved" else None)
    assert ("ReleaseIncomplete" in board.events) != answers


def test_hosts_are_released_even_if_the_pools_finalizer_is_forced_off():
    board = Board().edit(image(B))
    board.api.merge(HostPool, "workers", {"metadata": {"finalizers": None}})
    board.api.remove(HostPool, "workers")
    assert (board.settle().api.all(ManagedHost), board.traces("n1")) == ([], {})


def test_a_malformed_node_counts_as_unavailable_and_keeps_its_host():
    board = proven()
    board.api.merge(Node, "n3", {"spec": {"unschedulable": "perhaps"}})
    assert board.edit(image(B)).slots() == []
    assert board.host("n3") is not None


@pytest.mark.parametrize(
    "kind", ["Node", "ManagedHost", "HostPoolState", "HostRevision", "QuarantinedRelease"]
)
def test_an_unreadable_input_is_not_taken_for_an_empty_one(kind):
    board = Board()
    board.unreadable = {kind}
    board.api.merge(HostPool, "workers", {"spec": image(B)})
    board.step()
    assert board.says("Ready") == "False InputUnknown"
    assert board.plan().actions == []


@pytest.mark.parametrize(
    ("spec", "says"),
    [
        ({"bootc": {"image": "Registry.example/OS"}}, "spec.bootc.image"),
        (
            {"bootc": {"files": [{"path": "/etc/a", "content": ""}, {"path": "/etc/a/b", "content": ""}]}},
            "is a file",
        ),
        (
            {"bootc": {"files": [{"path": f"/etc/{i}", "content": "x" * 200_000} for i in range(3)]}},
            "over the limit",
        ),
        ({"nodeSelector": {"matchLabels": {"no spaces": "x"}}}, "is not a label key"),
        ({"rollout": {"windows": [{"start": "01:00", "end": "02:00", "timeZone": "../x"}]}}, "IANA"),
    ],
)
def test_an_unusable_spec_stalls_the_pool_and_keeps_its_hosts(spec, says):
    board = Board().edit(spec)
    assert (board.says("Degraded"), board.says("Stalled")) == ("True InvalidSpec", "True InvalidSpec")
    assert says in board.message("Degraded")
    assert (board.pool().status.node_count, board.staged()) == (3, [])


def test_one_pools_error_stops_no_other():
    board = proven()
    board.api.merge(HostPool, "elsewhere", {"spec": {"disruption": {"maxUnavailable": "many"}}})
    board.strict = False
    assert board.edit(image(B)).roll() == ["n1", "n2", "n3"]
    assert board.says("Stalled", "elsewhere") == "True InternalError"


def test_no_object_grows_with_the_fleet():
    def largest(hosts):
        board = proven(hosts, {"disruption": {"maxUnavailable": "100%"}}).edit(image(B))
        for name in board.at("Granted")[:12]:
            board.reboot(name)
        kinds = ("HostPool", "HostPoolState", "HostRevision", "ManagedHost", "Node")
        return [max(len(msgspec.json.encode(each)) for each in board.api.all(kind)) for kind in kinds]

    # Counts and names gain a digit.
    assert largest(120) == pytest.approx(largest(40), abs=100)


def test_pools_beyond_the_limit_are_refused_newest_first(monkeypatch):
    monkeypatch.setattr(limits, "POOLS", 1)
    board = Board(1).wait(5)
    board.add_pool("another", ["x1"])
    assert board.says("Ready") == "True AllUpdated"
    assert "more than the limit of 1 pools" in board.message("Stalled", "another")


def test_platform_configs_beyond_the_limit_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "PLATFORM_CONFIGS", 0)
    board = Board(1)
    board.put("PlatformConfig", "ca", {"files": [{"path": "/etc/ca", "content": ""}]})
    assert "more than the limit of 0 PlatformConfigs" in board.settle().message("Degraded")
