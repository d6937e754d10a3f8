from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest
from msgspec.structs import replace

from haulout.api.agent_report import AgentReport
from haulout.api.external.core import Lease, LeaseSpec, micro_time
from haulout.api.host import (
    Attempt,
    BootedIndex,
    Cause,
    HostSpec,
    HostStatus,
    ManagedHost,
    Outcome,
    Result,
    Step,
)
from haulout.api.maintenance import HostMaintenance, MaintenanceSpec, MaintenanceStatus, Phase
from haulout.api.meta import Condition, ObjectMeta
from haulout.api.packages import RebootsNeeded, WaitingHost
from haulout.api.policy import UpgradeSignal, UpgradeSignalSpec
from haulout.api.pool import HostPool, Pending, PoolSpec, PoolStatus
from haulout.api.release import Release
from haulout.api.selectors import Selector
from haulout.controller.metrics import Metrics
from haulout.kube.client import Call
from haulout.plan.core.result import HostReport, Plan, PoolReport
from haulout.plan.core.snapshot import Input, Query, Settings, Snapshot

NOW = datetime(2030, 1, 1, tzinfo=UTC)
POOL = HostPool(metadata=ObjectMeta("p"), spec=PoolSpec(Selector()))
IDLE = HostSpec("p", "bootc", "uid", NOW)


def ago(seconds):
    return NOW - timedelta(seconds=seconds)


def draining(seconds, **more):
    return replace(IDLE, attempt=Attempt("1", Cause.UPDATE, Step.DRAINING, NOW, ago(seconds), "uid", **more))


def snapshot(*objects, more=()):
    kinds = {type(obj) for obj in objects}
    inputs = {Query(kind): Input({obj.key: obj for obj in objects if type(obj) is kind}) for kind in kinds}
    return Snapshot(inputs | dict(more), Settings("ours"))


def plan(*conditions, states=(), pending=None):
    true = tuple(Condition(type_, "True", reason, "", NOW) for type_, reason in conditions)
    hosts = {f"node-{n}": HostReport(f"node-{n}", state, None, None, ()) for n, state in enumerate(states)}
    report = PoolReport(
        PoolStatus(conditions=true, pending=pending), hosts, (), budget=3, slots=1, unavailable=2
    )
    return Plan(pools={"p": report})


class Scraped(Metrics):
    def __call__(self, name, **labels):
        return self.registry.get_sample_value(f"haulout_{name}", labels)


@pytest.fixture
def metrics():
    made = Scraped({}, lambda: NOW)
    made.lead(True)
    return made


def test_hosts_that_wait_for_a_reboot_are_counted_with_the_longest_wait(metrics):
    needed = RebootsNeeded(30, 2, (WaitingHost("a", ago(900)), WaitingHost("b", ago(60))))
    report = PoolReport(PoolStatus(reboots_needed=needed), {}, (), budget=1, slots=0, unavailable=0)
    kernel = "6.12.43+deb13-cloud-amd64"
    metrics.passed(snapshot(POOL, booted("a", Release(version=kernel))), Plan(pools={"p": report}), 0)
    names = ("needed_hosts", "needed_age_seconds", "unknown_hosts")
    assert [metrics(f"pool_reboot_{name}", pool="p") for name in names] == [30, 900, 2]
    assert metrics("pool_release_hosts", pool="p", release=kernel, digest="") == 1


def booted(name, release, **spec):
    status = HostStatus(AgentReport("boot", booted=release))
    return ManagedHost(metadata=ObjectMeta(name), spec=replace(IDLE, **spec), status=status)


def releases(metrics, *hosts):
    metrics.passed(snapshot(POOL, *hosts), plan(), 0)
    [family] = (each for each in metrics.collect() if each.name == "haulout_pool_release_hosts")
    return {(each.labels["release"], each.labels["digest"]): each.value for each in family.samples}


def test_hosts_are_counted_by_the_pushed_digest_and_by_their_own(metrics):
    index, amd, arm, stray = (f"sha256:{digit * 64}" for digit in "1234")
    assert releases(
        metrics,
        booted("updated", Release(f"r.example/os@{index}", amd)),
        booted("adopted", Release("r.example/os:1", arm), booted_index=BootedIndex(index, arm)),
        booted("moved", Release("r.example/os:1", stray), booted_index=BootedIndex(index, arm)),
        booted("bottlerocket", Release(version="1.20.3")),
        booted("silent", None),
        booted("garbled", Release(digest='"} 1\n')),
        booted("external", None, driver="external"),
    ) == {
        (index, amd): 1,
        (index, arm): 1,
        (stray, stray): 1,
        ("1.20.3", ""): 1,
        ("unknown", ""): 1,
        ("unknown", "unknown"): 1,
    }


def test_a_pool_has_a_bounded_number_of_release_series_and_none_for_the_past(metrics):
    hosts = [booted(f"n{n}", Release(version=f"1.{n}.0")) for n in range(100)]
    found = releases(metrics, *hosts)
    assert (len(found), found["other", ""]) == (21, 80)
    assert releases(metrics, hosts[0]) == {("1.0.0", ""): 1}


def test_maintenance_is_overdue_only_once_it_has_had_its_node_for_too_long(metrics):
    def request(name, **status):
        spec = MaintenanceSpec("node-1", "Replace a disk", expected_seconds=100)
        return HostMaintenance(metadata=ObjectMeta(name), spec=spec, status=MaintenanceStatus(**status))

    ready = [request(f"ready-{age}", phase=Phase.READY, ready_at=ago(age)) for age in (99, 101)]
    metrics.passed(snapshot(request("new"), *ready), Plan(), 0)
    assert metrics("maintenance_overdue") == 1
    assert [metrics("maintenance_requests", phase=phase) for phase in Phase] == [1, 0, 2, 0]


def test_a_pool_is_described_without_naming_a_node(metrics):
    conditions = [("Degraded", "RolloutHalted"), ("Deleting", "Blocked"), ("RepairHeld", "Settling")]
    states = ["UpToDate", "UpToDate", "Draining"]
    metrics.passed(snapshot(POOL), plan(*conditions, states=states, pending=Pending("r", ago(90))), 0.01)

    expected = {
        "budget": 3,
        "slots": 1,
        "unavailable_hosts": 2,
        "halted": 1,
        "stalled": 0,
        "deletion_blocked": 1,
    }
    assert {name: metrics(f"pool_{name}", pool="p") for name in expected} == expected
    assert metrics("pool_pending_rollout_age_seconds", pool="p") == 90
    assert metrics("pool_repair_held", pool="p", reason="Settling") == 1
    assert metrics("pool_hosts", pool="p", state="UpToDate") == 2
    assert "node-" not in str([family.samples for family in metrics.registry.collect()])


def test_a_pool_outlasts_a_pass_without_it_but_not_its_deletion_or_the_term(metrics):
    metrics.passed(snapshot(POOL), plan(), 0)
    metrics.passed(snapshot(POOL), Plan(), 0)
    assert metrics("pool_budget", pool="p") == 3
    metrics.passed(snapshot(), Plan(), 0)
    assert metrics("pool_budget", pool="p") is None
    metrics.passed(snapshot(POOL), plan(), 0)
    metrics.lead(False)
    assert (metrics("leader"), metrics("pool_budget", pool="p")) == (0, None)


def test_waiting_for_pods_to_complete_is_not_a_blocked_drain(metrics):
    specs = [draining(100, waited_seconds=30), draining(900, waiting_since=ago(800)), IDLE]
    hosts = [ManagedHost(metadata=ObjectMeta(str(n)), spec=spec) for n, spec in enumerate(specs)]
    metrics.passed(snapshot(POOL, *hosts), plan(), 0)
    assert metrics("pool_longest_drain_seconds", pool="p") == 70


def test_steps_outcomes_and_repairs_are_counted_once(metrics):
    metrics.passed(snapshot(POOL), plan(), 0)
    fell_back = {"pool": "p", "cause": "Update", "result": "FellBack"}
    assert metrics("outcomes_total", **fell_back) == 0
    failed = replace(IDLE, last_outcome=Outcome("1", "a", Cause.UPDATE, Result.FELL_BACK, NOW, NOW, NOW))
    repaired = replace(failed, repairs=(NOW,))
    for before, after in pairwise(
        [IDLE, draining(40), draining(40, waited_seconds=1), failed, repaired, repaired]
    ):
        metrics.host_written(before, after)
    assert (metrics("outcomes_total", **fell_back), metrics("repairs_total", pool="p")) == (1, 1)
    assert metrics("step_duration_seconds_sum", pool="p", step="Draining") == 40


@pytest.mark.parametrize(("renewed", "silent"), [(ago(10), 0), (ago(61), 1), (None, 1)])
def test_a_relay_is_silent_once_its_lease_expires(metrics, renewed, silent):
    signal = UpgradeSignal(
        metadata=ObjectMeta("s"), spec=UpgradeSignalSpec("Inactive", heartbeat_lease="relay")
    )
    spec = LeaseSpec(lease_duration_seconds=60, renew_time=renewed and micro_time(renewed))
    leases = Input({"ours/relay": Lease(metadata=ObjectMeta("relay", "ours"), spec=spec)})
    metrics.passed(snapshot(signal, more={Query(Lease, "ours", "metadata.name=relay"): leases}), Plan(), 0)
    assert metrics("upgrade_signal_silent", signal="s") == silent


def test_routine_refusals_are_not_api_errors():
    calls = {
        Call("patch", "nodes", 200): 1,
        Call("patch", "nodes", 409): 10,
        Call("create", "pods/eviction", 429): 100,
        Call("list", "nodes", 429): 1000,
        Call("get", "leases", 0): 10000,
    }
    assert Scraped(calls, lambda: NOW)("api_errors_total") == 11000


def test_a_pool_at_a_standstill_is_stalled_and_what_cannot_be_read_is_counted():
    metrics = Scraped({}, lambda: NOW)
    metrics.passed(snapshot(POOL), plan(("Ready", "AllUpdated")), 0)
    broken = {Query(HostPool): Input({"p": POOL}, {"odd": "?"}), Query(ManagedHost): Input(installed=False)}
    metrics.passed(snapshot(more=broken), Plan(standstills={"p": True, "odd": True}), 0)
    assert [metrics("pool_stalled", pool=name) for name in ("p", "odd")] == [1, 1]
    assert (metrics("pool_ready", pool="p"), metrics("unreadable_inputs")) == (0, 2)
