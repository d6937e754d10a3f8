"""Who gets a slot, and whose is taken back."""

from collections.abc import Container, Mapping
from datetime import datetime
from typing import NamedTuple

from haulout.api.host import Attempt, Step
from haulout.plan.core.reasons import Category, Reason, Why
from haulout.plan.disruption.budget import AFTER_REPAIR, ClusterSlots, PoolSlots, turn
from haulout.plan.drain import Forecast, forecast
from haulout.plan.model.causes import Need
from haulout.plan.model.cluster import Pass
from haulout.plan.model.host import ByHost, Host
from haulout.plan.model.pool import Pool

# Pods are read ahead for this many hosts, so that a slot passes on without waiting for a list.
_READ_AHEAD = 3
_MOST_PASSED_OVER = 20

LOOKING = Why("LookingAhead", "Haulout is checking whether the node can be drained", category=Category.MOVING)
PASSED_OVER = Why(
    "PassedOver",
    "Hosts that can be drained now go first",
    "This host goes after them",
    category=Category.MOVING,
)


def _holders(pool: Pool) -> list[tuple[Host, Attempt]]:
    holders = [(host, host.spec.attempt) for host in pool.hosts if host.spec.attempt]
    return sorted(holders, key=lambda holder: _seniority(*holder))


def _seniority(host: Host, attempt: Attempt) -> tuple[datetime, str]:
    return attempt.started_at, host.name


def _is_revocable(attempt: Attempt) -> bool:
    return attempt.step in (Step.DRAINING, Step.GRANTED) and not attempt.repair_step


def _is_unconfirmed(host: Host, attempt: Attempt) -> bool:
    return attempt.step is Step.DRAINING and host.member.marks.slot != attempt.id


class Candidates(NamedTuple):
    """One pool's hosts that ask for a slot or want to keep one."""

    pool: Pool
    approved: Mapping[str, Need]
    repairs_expected: frozenset[str] = frozenset()
    more_to_stage: bool = False


class Allocation(NamedTuple):
    given: frozenset[str]
    taken_back: frozenset[str]
    waits: ByHost[tuple[Reason, ...]]
    repairs_expected: frozenset[str]
    """Those of the candidates' whose slot is also in sight."""


class Allocator:
    """Counts the slots that all pools hold, and then gives out each pool's free ones."""

    def __init__(
        self, run: Pass, pools: list[Candidates], assume_proven: Container[tuple[str, str]] = ()
    ) -> None:
        cluster = ClusterSlots(run, {name for each in pools for name in each.repairs_expected}, assume_proven)
        self._pools = {each.pool.name: _PoolAllocator(run, each, cluster) for each in pools}
        # Pools that do not act in this pass still hold what they hold.
        for member in run.nodes.values():
            if member.host and member.host.spec.attempt and member.host.spec.pool not in self._pools:
                cluster.take(member, member.host.spec.attempt)
        unconfirmed = [(*holder, pool) for pool in self._pools.values() for holder in pool.count_held()]
        for host, attempt, pool in sorted(unconfirmed, key=lambda holder: _seniority(*holder[:2])):
            pool.confirm(host, attempt)

    def allocate(self, pool: Pool) -> Allocation:
        return self._pools[pool.name].allocate()


class _PoolAllocator:
    def __init__(self, run: Pass, candidates: Candidates, cluster: ClusterSlots) -> None:
        self._run, self._cluster, self._candidates = run, cluster, candidates
        self._pool, self._approved = candidates.pool, candidates.approved
        self._slots = PoolSlots(run, self._pool, cluster)
        self._holders = _holders(self._pool)
        self._given: set[str] = set()
        self._taken_back: set[str] = set()
        self._waits = ByHost[tuple[Reason, ...]](())

    def count_held(self) -> list[tuple[Host, Attempt]]:
        """Takes back the slots that the rules no longer allow. Returns those that have no cordon yet."""
        slots, unconfirmed = self._slots, []
        for host, attempt in self._holders:
            if attempt.step is not Step.GIVING_BACK and not _is_revocable(attempt):
                slots.take(host, attempt)
        for host, attempt in self._holders:
            if _is_unconfirmed(host, attempt):
                unconfirmed.append((host, attempt))
            elif _is_revocable(attempt):
                if weak := self._cluster.quorum_refusal(host.member):
                    self._waits[host.name] += (weak,)
                if weak or len(slots.holders) >= slots.budget:
                    self._taken_back.add(host.name)
                slots.take(host, attempt)
        for host, attempt in self._holders:
            if attempt.step is Step.GIVING_BACK:
                slots.take(host, attempt)
        return unconfirmed

    def confirm(self, host: Host, attempt: Attempt) -> None:
        """A slot is checked once more before its cordon, since a deposed leader may have given it."""
        if refusal := self._slots.refusal(host, attempt):
            self._taken_back.add(host.name)
            self._waits[host.name] += (refusal,)
        self._slots.take(host, attempt)

    def allocate(self) -> Allocation:
        approved = self._approved
        waiting = [
            host
            for host in self._pool.members
            if host.name in approved and not host.spec.attempt and host.stored.metadata.uid
        ]
        waiting.sort(key=lambda host: turn(self._pool, host, approved[host.name]))
        repairs = [host for host in waiting if not self._run.traits[approved[host.name].cause].planned]
        others = waiting[len(repairs) :]
        # The other hosts must let these pass, or they would keep them out for ever.
        starved = [
            host
            for host in repairs
            if not self._give(host) and (self._make_room(host) or self._slots.waits_for_other_domain(host))
        ]
        if starved:
            for host in others:
                self._waits[host.name] += (AFTER_REPAIR(node=starved[0].name),)
        elif others:
            self._give_by_forecast(others)
        expected = self._candidates.repairs_expected & self._cluster.repairs_expected
        return Allocation(frozenset(self._given), frozenset(self._taken_back), self._waits, expected)

    def _give(self, host: Host) -> bool:
        need = self._approved[host.name]
        if refusal := self._slots.refusal(host, need):
            self._waits[host.name] += (refusal,)
            if refusal.stalls or refusal.category is Category.QUEUED:
                self._cluster.repairs_expected.discard(host.name)
            return False
        self._slots.take(host, need)
        self._given.add(host.name)
        return True

    def _make_room(self, repair: Host) -> bool:
        """Takes back as few draining updates' slots as let the repair in, and none if that would not."""
        need, taken_back = self._approved[repair.name], self._taken_back
        ending = {host.name for host, attempt in self._holders if attempt.step is Step.GIVING_BACK}
        drains = [
            host.name
            for host, attempt in self._holders
            if attempt.step is Step.DRAINING
            and self._run.traits[attempt.cause].planned
            and host.name not in taken_back
        ]
        without = frozenset({*ending, *taken_back, *drains})
        if self._slots.refusal(repair, need, without):
            return False
        for name in drains:
            if self._slots.refusal(repair, need, without - {name}):
                taken_back.add(name)
            else:
                without -= {name}
        return True

    def _give_by_forecast(self, waiting: list[Host]) -> None:
        """Hosts that can drain now go first. None is barred, as some budgets lift only after a cordon."""

        def look(host: Host) -> Forecast:
            return forecast(self._run.snapshot, host.member.node, self._run.now)

        contested: set[str] | None = None
        passed_over: list[tuple[bool, Host]] = []
        read_ahead = 0
        for host in waiting:
            if refusal := self._slots.refusal(host, self._approved[host.name]):
                self._waits[host.name] += (refusal,)
                if read_ahead < _READ_AHEAD and not refusal.stalls:
                    read_ahead += 1
                    look(host)
                continue
            if contested is None:
                draining = (holder for holder, attempt in self._holders if attempt.step is Step.DRAINING)
                contested = {budget for holder in draining for budget in look(holder).budgets}
            if host.spec.broken_by_update or len(passed_over) >= _MOST_PASSED_OVER:
                self._give(host)
            elif (ahead := look(host)).loading:
                self._slots.take(host, self._approved[host.name])
                self._waits[host.name] += (LOOKING(),)
            elif ahead.blockers or ahead.budgets & contested:
                passed_over.append((bool(ahead.blockers), host))
            else:
                self._give(host)
                contested |= ahead.budgets

        for _, host in sorted(passed_over, key=lambda entry: entry[0]):
            if self._candidates.more_to_stage:
                self._waits[host.name] += (PASSED_OVER(),)
            else:
                self._give(host)
