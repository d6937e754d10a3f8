"""Prometheus metrics. No label names a node. Only the leader reports on pools."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from itertools import product
from typing import Any, NamedTuple

import prometheus_client as prometheus
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from haulout.api.external.core import Lease
from haulout.api.gate import RESULTS, HealthGate
from haulout.api.host import Cause, HostSpec, ManagedHost, Result, Step
from haulout.api.maintenance import HostMaintenance, Phase
from haulout.api.packages import RebootsNeeded
from haulout.api.policy import QuarantinedRelease, UpgradeSignal
from haulout.api.pool import HostPool, PoolStatus
from haulout.controller.release_counts import hosts_by_release
from haulout.kube.client import Call
from haulout.kube.interface import key_for
from haulout.plan.core.result import Plan, PoolReport
from haulout.plan.core.snapshot import Snapshot
from haulout.plan.disruption.methods import METHODS
from haulout.plan.pools.unreadable import ESSENTIAL

_STEP_BUCKETS = (1, 5, 15, 30, 60, 120, 300, 600, 1200, 1800, 3600, 7200, 21600)
_PASS_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5)
# Part of normal work: an absent kind, a lost race, a compacted watch.
_ROUTINE_CODES = (404, 409, 410)


class _Pool(NamedTuple):
    report: PoolReport
    hosts: list[HostSpec]
    now: datetime

    @property
    def status(self) -> PoolStatus:
        return self.report.status

    def reason(self, condition_type: str) -> str:
        """Empty unless the condition is true."""
        condition = self.status.condition(condition_type)
        return condition.reason if condition and condition.status == "True" else ""

    @property
    def halted(self) -> bool:
        condition = self.status.condition("UpToDate")
        return self.reason("Degraded") == "RolloutHalted" or bool(condition and condition.reason == "Halted")

    @property
    def pending_age(self) -> float:
        return (self.now - self.status.pending.since).total_seconds() if self.status.pending else 0

    @property
    def reboots_needed(self) -> RebootsNeeded:
        return self.status.reboots_needed or RebootsNeeded()

    @property
    def longest_wait_for_reboot(self) -> float:
        return max(((self.now - host.since).total_seconds() for host in self.reboots_needed.hosts), default=0)

    @property
    def longest_drain(self) -> float:
        drains = [host.attempt for host in self.hosts if host.attempt and host.attempt.step is Step.DRAINING]
        seconds = (
            (self.now - drain.since).total_seconds() - drain.waited_seconds
            for drain in drains
            if drain.waiting_since is None
        )
        return max(seconds, default=0)


_POOL_GAUGES: dict[str, tuple[str, Callable[[_Pool], float]]] = {
    "budget": ("How many hosts may be unavailable.", lambda pool: pool.report.budget),
    "slots": ("Hosts that hold a slot.", lambda pool: pool.report.slots),
    "unavailable_hosts": ("Hosts that count against the budget.", lambda pool: pool.report.unavailable),
    "ready": ("1 if every host runs the target.", lambda pool: bool(pool.reason("Ready"))),
    "stalled": ("1 if only a person can unblock the pool.", lambda pool: bool(pool.reason("Stalled"))),
    "degraded": ("1 if the pool is Degraded.", lambda pool: bool(pool.reason("Degraded"))),
    "halted": ("1 if a quarantine has halted the rollout.", lambda pool: pool.halted),
    "pending_rollout": ("1 if a rollout waits for the owner.", lambda pool: pool.status.pending is not None),
    "pending_rollout_age_seconds": ("How long that rollout has waited.", lambda pool: pool.pending_age),
    "reboot_needed_hosts": ("Package hosts that ask for a reboot.", lambda pool: pool.reboots_needed.count),
    "reboot_needed_age_seconds": (
        "How long the first of them has waited.",
        lambda pool: pool.longest_wait_for_reboot,
    ),
    "reboot_unknown_hosts": (
        "Package hosts that cannot tell whether they need a reboot, or have not reported.",
        lambda pool: pool.reboots_needed.unknown_count,
    ),
    "longest_drain_seconds": (
        "The age of the oldest running drain, without its waits for pods to complete.",
        lambda pool: pool.longest_drain,
    ),
    "given_back_hosts": (
        "Hosts that were given back, as after a drain that timed out, and wait for another try.",
        lambda pool: sum(host.backoff is not None and host.attempt is None for host in pool.hosts),
    ),
    "deletion_blocked": (
        "1 if the pool's deletion cannot go on.",
        lambda pool: pool.reason("Deleting") == "Blocked",
    ),
}
_POOL_REASONS = {
    "repair_held": ("RepairHeld", "1, with the reason, while repairs are held."),
    "deleting": ("Deleting", "1, with the stage as the reason, while the pool is being deleted."),
}


class Metrics:
    """Gauges are worked out when scraped, from the latest pass. Use it from the event loop only."""

    def __init__(self, calls: Mapping[Call, int], clock: Callable[[], datetime]) -> None:
        self.registry = prometheus.CollectorRegistry()
        self._calls = calls
        self._clock = clock
        self._leading = False
        self._snapshot = Snapshot({})
        self._reports: dict[str, PoolReport] = {}
        self._standstills: dict[str, bool] = {}
        self._plan_errors = 0
        self._outcomes: Counter[tuple[str, str, str]] = Counter()
        self._repairs: Counter[str] = Counter()
        self.notifications = Counter(Sent=0, Failed=0, Dropped=0)
        self._passes = prometheus.Histogram(
            "haulout_pass_duration_seconds",
            "How long a pass took to plan.",
            buckets=_PASS_BUCKETS,
            registry=self.registry,
        )
        self._steps = prometheus.Histogram(
            "haulout_step_duration_seconds",
            "How long hosts spent in each step.",
            ["pool", "step"],
            buckets=_STEP_BUCKETS,
            registry=self.registry,
        )
        self.registry.register(self)
        prometheus.ProcessCollector(registry=self.registry)

    def lead(self, leading: bool) -> None:
        self._leading, self._snapshot, self._reports, self._plan_errors = leading, Snapshot({}), {}, 0
        self._standstills = {}

    def passed(self, snapshot: Snapshot, plan: Plan, seconds: float) -> None:
        self._passes.observe(seconds)
        self._snapshot = Snapshot(snapshot.inputs, snapshot.settings, clock_lag=snapshot.clock_lag)
        self._plan_errors = len(plan.errors)
        # A pool is missing from some passes, and a gap would restart an alert's timer.
        pools = self._snapshot.read(HostPool).items
        self._reports = {name: each for name, each in (self._reports | plan.pools).items() if name in pools}
        self._standstills = plan.standstills

    def host_written(self, before: HostSpec, after: HostSpec) -> None:
        old, new = before.attempt, after.attempt
        if old and (new is None or (new.id, new.step) != (old.id, old.step)):
            self._steps.labels(before.pool, old.step).observe((self._clock() - old.since).total_seconds())
        outcome, earlier = after.last_outcome, before.last_outcome
        if outcome and not (
            earlier and (earlier.attempt, earlier.result) == (outcome.attempt, outcome.result)
        ):
            self._outcomes[after.pool, outcome.cause, outcome.result] += 1
        self._repairs[after.pool] += len(set(after.repairs) - set(before.repairs))

    def collect(self) -> Iterator[Metric]:
        yield _gauge("leader", "1 if this process leads.", [], {(): self._leading})
        yield _gauge("plan_errors", "Pools or parts that a bug has stopped.", [], {(): self._plan_errors})
        unknown = sum(
            bool(each.error or (query.kind in ESSENTIAL and (each.malformed or not each.installed)))
            for query, each in self._snapshot.inputs.items()
        )
        yield _gauge(
            "unreadable_inputs", "Lists that the controller needs and cannot read whole.", [], {(): unknown}
        )
        results = {(result,): count for result, count in self.notifications.items()}
        yield _counter("notifications", "Notifications, by what became of them.", ["result"], results)
        yield from self._requests()
        yield from self._pools()
        yield from self._history()
        yield from self._policies()
        yield from self._maintenance()
        yield self._gates()

    def _requests(self) -> Iterator[Metric]:
        labels = ["verb", "resource", "code"]
        yield _counter("api_requests", "Requests to the API server. Code 0 is no reply.", labels, self._calls)
        errors = sum(
            count
            for call, count in self._calls.items()
            if not (200 <= call.code < 300 or call.code in _ROUTINE_CODES)
            and (call.resource, call.code) != ("pods/eviction", 429)
        )
        text = "Failed requests, without conflicts, absences and evictions that a budget refused."
        yield _counter("api_errors", text, [], {(): errors})

    def _pools(self) -> Iterator[Metric]:
        now = self._clock()
        pools = {name: _Pool(report, [], now) for name, report in self._reports.items()}
        for host in self._snapshot.read(ManagedHost):
            if host.spec.pool in pools:
                pools[host.spec.pool].hosts.append(host.spec)
        states = Counter(
            (name, host.state) for name, pool in pools.items() for host in pool.report.hosts.values()
        )
        yield _gauge("pool_hosts", "Hosts by state.", ["pool", "state"], states)
        releases = hosts_by_release(self._snapshot)
        yield _gauge("pool_release_hosts", "Hosts by what they run.", ["pool", "release", "digest"], releases)
        for suffix, (text, value) in _POOL_GAUGES.items():
            values = {(name,): value(pool) for name, pool in pools.items()}
            # A pool at a standstill has no report, or only one from before.
            if suffix in ("ready", "stalled"):
                values |= {(name,): each and suffix == "stalled" for name, each in self._standstills.items()}
            yield _gauge(f"pool_{suffix}", text, ["pool"], values)
        for suffix, (condition, text) in _POOL_REASONS.items():
            reasons = {
                (name, reason): 1 for name, pool in pools.items() if (reason := pool.reason(condition))
            }
            yield _gauge(f"pool_{suffix}", text, ["pool", "reason"], reasons)

    def _history(self) -> Iterator[Metric]:
        """Every series starts at 0, since `increase` misses the step that creates one."""
        causes = [cause for cause in Cause if METHODS[cause].reboots]
        outcomes = {key: self._outcomes[key] for key in product(self._reports, causes, Result)}
        yield _counter("outcomes", "Attempts that rebooted a host.", ["pool", "cause", "result"], outcomes)
        repairs = {(pool,): self._repairs[pool] for pool in self._reports}
        yield _counter("repairs", "Repairs begun.", ["pool"], repairs)

    def _maintenance(self) -> Iterator[Metric]:
        requests, now = self._snapshot.read(HostMaintenance), self._clock()
        found = Counter(each.status.phase or Phase.WAITING for each in requests)
        phases = {} if requests.loading else {(phase,): found[phase] for phase in Phase}
        yield _gauge("maintenance_requests", "Requests for maintenance, by phase.", ["phase"], phases)
        late = sum(each.due_at is not None and each.due_at <= now for each in requests)
        text = "Requests for maintenance that have had their node for longer than expectedSeconds."
        yield _gauge("maintenance_overdue", text, [], {} if requests.loading else {(): late})

    def _gates(self) -> Metric:
        gates = self._snapshot.read(HealthGate)
        now = dict.fromkeys(gates.malformed, "Unknown") | {gate.name: gate.passing for gate in gates}
        values = {(name, word): now[name] == truth for name in now for truth, word in RESULTS.items()}
        return _gauge("health_gate", "1 for each HealthGate's present result.", ["gate", "result"], values)

    def _policies(self) -> Iterator[Metric]:
        snapshot, now = self._snapshot, self._clock() + self._snapshot.clock_lag
        quarantines = snapshot.read(QuarantinedRelease)
        count = {} if quarantines.loading else {(): len(quarantines.items)}
        yield _gauge("quarantined_releases", "Releases in quarantine.", [], count)
        signals = snapshot.read(UpgradeSignal)
        states = {(signal.name, signal.spec.state): 1 for signal in signals}
        yield _gauge(
            "upgrade_signal", "1, with the state, for each UpgradeSignal.", ["signal", "state"], states
        )
        silent = {}
        for signal in signals:
            if name := signal.spec.heartbeat_lease:
                namespace = snapshot.settings.namespace
                leases = snapshot.read(Lease, namespace, fields=f"metadata.name={name}")
                lease = leases.get(key_for(name, namespace))
                if not leases.loading:
                    silent[signal.name,] = not lease or (lease.spec.expires_at or now) <= now
        yield _gauge("upgrade_signal_silent", "1 if a signal's heartbeat has expired.", ["signal"], silent)


def _gauge(name: str, text: str, labels: list[str], values: Mapping[Any, float]) -> Metric:
    return _filled(GaugeMetricFamily(f"haulout_{name}", text, labels=labels), values)


def _counter(name: str, text: str, labels: list[str], values: Mapping[Any, float]) -> Metric:
    return _filled(CounterMetricFamily(f"haulout_{name}", text, labels=labels), values)


def _filled(family: GaugeMetricFamily | CounterMetricFamily, values: Mapping[Any, float]) -> Metric:
    for labels, value in values.items():
        family.add_metric([str(label) for label in labels], value)
    return family
