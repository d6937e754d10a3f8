import pytest

from haulout.api.external.core import Node
from haulout.api.external.medik8s import NodeHealthCheck
from haulout.api.policy import UpgradeSignal
from haulout.integrations.nhc import PAUSE_ANNOTATION, PAUSE_REQUEST, pause_health_checks, unpause
from haulout.plan.core.snapshot import LOADING, Settings
from haulout.plan.model.upgrades import read_upgrades
from tests.support.memory_api import MemoryApi
from tests.support.snapshots import snapshot_of
from tests.unit.peers.support import ABSENT, DENIED, health_check, later, node, signal

SETTINGS = Settings(nhc_settle_seconds=10, nhc_max_pause_seconds=100)
WORKER = node("w", {"pool": "workers"})


class Check:
    """Nothing but the object lasts from one pass to the next, as if the controller restarted each time."""

    def __init__(self, **spec):
        self.api = MemoryApi()
        self.api.put(health_check(**spec))

    @property
    def object(self):
        return self.api.peek(NodeHealthCheck, "workers")

    def plan(self, seconds, objects, inputs):
        stored = self.api.peek("NodeHealthCheck", "workers")
        snapshot = snapshot_of(stored, WORKER, *objects, inputs=inputs, settings=SETTINGS)
        return pause_health_checks(snapshot, read_upgrades(snapshot, later(seconds)), later(seconds))

    def paused(self, seconds, *objects, inputs=()):
        self.writes, self.wake = self.plan(seconds, objects, inputs)
        for write in self.writes:
            self.api.merge(NodeHealthCheck, "workers", write.patch)
        assert self.plan(seconds, objects, inputs)[0] == [], "a second pass must have nothing to write"
        return PAUSE_REQUEST in self.object.spec.pause_requests


def test_it_pauses_through_an_upgrade_and_the_settling_time_and_leaves_other_entries():
    check = Check(pauseRequests=["theirs"])
    assert not check.paused(0)
    assert check.paused(1, signal("s"))
    assert (check.object.spec.pause_requests, check.wake) == (("theirs", PAUSE_REQUEST), later(101))
    assert check.paused(50)
    assert check.wake == later(60)
    assert check.paused(59)
    assert not check.paused(60)
    assert (check.object.spec.pause_requests, check.object.metadata.annotations) == (("theirs",), {})


def test_a_relapse_restarts_the_settling_time_but_not_the_longest_pause():
    check = Check()
    assert check.paused(0, signal("s"))
    assert check.paused(80)
    assert check.paused(89, signal("s"))
    assert check.paused(95)
    assert not check.paused(100)


def test_a_stuck_upgrade_is_not_paused_again_even_if_it_flickers():
    check = Check()
    assert check.paused(0, signal("s"))
    assert not check.paused(100, signal("s"))
    assert [note.reason for note in check.writes[0].events] == ["PauseExpired"]
    assert not check.paused(200, signal("s", "Unknown"))
    assert not check.paused(300)
    assert not check.paused(305, signal("s"))
    assert not check.paused(400)
    assert not check.paused(410)
    assert check.paused(411, signal("s"))


def test_each_new_stage_gets_a_pause_of_its_own_and_an_earlier_one_does_not():
    def stage(name):
        staged = signal("s")
        staged["metadata"]["annotations"] = {"haulout.dev/stage": name}
        return staged

    check = Check()
    assert check.paused(0, stage("requested"))
    assert not check.paused(100, stage("requested"))
    assert check.paused(500, stage("control plane"))
    assert check.paused(590, stage("operators"))
    assert check.paused(689, stage("operators"))
    assert not check.paused(690, stage("operators"))
    assert not check.paused(700, stage("requested"))


def test_a_node_that_died_in_mid_update_does_not_keep_later_upgrades_from_pausing():
    check, dead = Check(), node("dead", {"pool": "workers"}, state="Working")
    assert check.paused(0, dead)
    assert not check.paused(100, dead)
    assert check.paused(500, dead, signal("s"))
    assert check.paused(510, dead)
    assert not check.paused(520, dead)


def test_an_update_from_node_to_node_has_one_clock():
    check = Check()
    for seconds, paused in ((0, True), (60, True), (100, False), (160, False)):
        assert check.paused(seconds, node(f"n{seconds}", {"pool": "workers"}, state="Working")) == paused


def test_an_upgrade_of_other_nodes_pauses_nothing():
    infra = signal("s", nodeSelector={"matchLabels": {"pool": "infra"}})
    assert not Check().paused(0, infra, node("i", {"pool": "infra"}, state="Working"))


def test_what_cannot_be_read_pauses_and_what_is_loading_changes_nothing():
    check = Check()
    assert check.paused(0, inputs={UpgradeSignal: DENIED})
    assert check.paused(20, inputs={UpgradeSignal: LOADING})
    assert check.writes == []
    assert Check().paused(0, signal("s"), inputs={Node: DENIED})


@pytest.mark.parametrize("record", [None, "{", '{"since": "2030-01-01T00:00:00"}'])
def test_an_entry_with_a_lost_or_damaged_record_still_ends(record):
    check = Check(pauseRequests=[PAUSE_REQUEST])
    check.api.merge(NodeHealthCheck, "workers", {"metadata": {"annotations": {PAUSE_ANNOTATION: record}}})
    assert check.paused(0, signal("s"))
    assert not check.paused(100, signal("s"))


def test_unpause_removes_only_what_is_ours():
    check = Check(pauseRequests=["theirs"])
    check.paused(0, signal("s"))
    check.api.merge(NodeHealthCheck, "workers", unpause(check.object).patch)
    assert (check.object.spec.pause_requests, check.object.metadata.annotations) == (("theirs",), {})
    assert unpause(check.object) is None


def test_nodes_are_not_read_without_a_health_check():
    snapshot = snapshot_of(signal("s"), inputs={NodeHealthCheck: ABSENT})
    assert pause_health_checks(snapshot, read_upgrades(snapshot, later(0)), later(0)) == ([], None)
    assert not any(query.kind is Node for query in snapshot.asked)
