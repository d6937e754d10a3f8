"""Within one pool: who gets a slot, and whose is taken back."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from haulout.api.host import Attempt, Step
from haulout.plan.core.reasons import NO_REASONS, Category, Reason, Reasons, Why
from haulout.plan.disruption.budget import (
    AFTER_MAINTENANCE,
    AFTER_REPAIR,
    CLUSTER_FULL,
    OVER_BUDGET,
    ClusterSlots,
    PoolSlots,
    turn,
)
from haulout.plan.disruption.room import Room
from haulout.plan.drain import Forecast
from haulout.plan.model.causes import Need, Traits
from haulout.plan.model.cluster import Pass
from haulout.plan.model.drains import dead_end_of, is_repair_drain_held, look_ahead
from haulout.plan.model.host import ByHost, Host
from haulout.plan.model.node_pods import pods_on
from haulout.plan.model.pool import Pool

# Pods are read ahead for this many hosts, so that a slot passes on without waiting for a list.
_READ_AHEAD = 3
# And for up to this many of the next wave, while no drain needs the API server or is about to.
_WAVE_READ_AHEAD = 16
_MOST_PASSED_OVER = 20
# Each host that is looked at costs a watch.
_MOST_REFUSED = 100
_LONG_AGO = datetime.min.replace(tzinfo=UTC)

LOOKING = Why("LookingAhead", "Haulout is checking whether the node can be drained", category=Category.MOVING)
PASSED_OVER = Why(
    "PassedOver",
    "Hosts that can be drained now go first",
    "This host goes after them",
    category=Category.MOVING,
)
NOT_YET_LOOKED_AT = Why(
    "WaitingForSlot",
    "Other hosts are ahead of this one",
    "This host goes after them",
    category=Category.QUEUED,
)
TOO_MANY_REFUSED = Why(
    "TooManyBlocked",
    "The drains of {count} other hosts cannot finish, so Haulout has not looked at this one",
    "Remove what blocks those hosts, or skip them",
    stalls=True,
)


def _holders(pool: Pool) -> list[tuple[Host, Attempt]]:
    holders = [(host, host.spec.attempt) for host in pool.hosts if host.spec.attempt]
    return sorted(holders, key=lambda holder: seniority(*holder))


def seniority(host: Host, attempt: Attempt) -> tuple[datetime, str]:
    return attempt.started_at, host.name


def _is_before_a_repair_step(attempt: Attempt) -> bool:
    """A repair or maintenance that has begun keeps its slot, but may have to wait before it acts again."""
    return attempt.step in (Step.DRAINING, Step.GRANTED, Step.REMEDIATING) and not attempt.is_revocable


def _urgency(traits: Traits) -> int:
    """Among pools, an update and a requested reboot are equals."""
    return 0 if not traits.planned else 1 if traits.goes_back else 3 if traits.is_rollout else 2


def _last_turn(pool: Pool) -> datetime:
    specs = [host.spec for host in pool.hosts]
    times = [each.started_at for spec in specs if (each := spec.attempt or spec.last_outcome)]
    return max([_LONG_AGO, *times, *(spec.backoff.at for spec in specs if spec.backoff)])


def _is_unconfirmed(host: Host, attempt: Attempt) -> bool:
    return attempt.step is Step.DRAINING and host.member.marks.slot != attempt.id


def _is_about_to_act(host: Host, attempt: Attempt) -> bool:
    """For a slot that has been confirmed."""
    return attempt.step in (Step.DRAINING, Step.GRANTED) and not _is_unconfirmed(host, attempt)


class Candidates(NamedTuple):
    """One pool's hosts that ask for a slot or want to keep one."""

    pool: Pool
    approved: Mapping[str, Need]
    repairs_expected: frozenset[str] = frozenset()
    more_to_stage: bool = False


class Allocation(NamedTuple):
    given: frozenset[str]
    taken_back: Mapping[str, Reason]
    reasons: ByHost[Reasons]
    repairs_expected: frozenset[str]
    """Those of the candidates' whose slot is also in sight."""


class PoolAllocator:
    def __init__(self, run: Pass, candidates: Candidates, cluster: ClusterSlots, room: Room) -> None:
        self._run, self._cluster, self._candidates, self._room = run, cluster, candidates, room
        self._pool, self._approved = candidates.pool, candidates.approved
        self._slots = PoolSlots(run, self._pool, cluster)
        self._holders = _holders(self._pool)
        self._given: set[str] = set()
        self._taken_back: dict[str, Reason] = {}
        self._reasons = ByHost(NO_REASONS)
        self.refused_repairs: dict[str, Reason] = {}
        """The hosts that are ready for a repair and get no slot, and why."""

    @property
    def capped_repairs(self) -> list[str]:
        """Those that only the cap across pools keeps from a slot."""
        return [name for name, refusal in self.refused_repairs.items() if refusal.why is CLUSTER_FULL]

    @property
    def is_freeing_a_slot(self) -> bool:
        return bool(self._taken_back) or any(attempt.step is Step.GIVING_BACK for _, attempt in self._holders)

    def yield_a_drain(self, repair: str) -> bool:
        """Takes back the slot of its latest planned drain, if it has one."""
        drains = self._planned_drains()
        if drains:
            self._taken_back[drains[-1]] = AFTER_REPAIR(node=repair)
        return bool(drains)

    def _planned_drains(self) -> list[str]:
        return [
            host.name
            for host, attempt in self._holders
            if attempt.step is Step.DRAINING
            and self._run.traits[attempt.cause].planned
            and not attempt.handed_over
            and host.name not in self._taken_back
        ]

    def _held_repairs(self) -> list[str]:
        """Their drains can ask no pod to leave. The repair of a dead node does not wait for that."""
        run = self._run
        return [
            host.name
            for host, attempt in self._holders
            if attempt.step is Step.DRAINING and not run.traits[attempt.cause].planned
            if not (host.member.unreachable or host.name in self._taken_back)
            if is_repair_drain_held(run, self._pool, host.member)
        ]

    def turn(self) -> tuple[int, int, datetime]:
        """Repairs, rollbacks and maintenance; then the pool with the fewest slots; then the longest wait."""
        traits = [
            self._run.traits[cause] for cause in {self._approved[h.name].cause for h in self._waiting()}
        ]
        urgency = min(map(_urgency, traits), default=4)
        return urgency, len(self._holders), _last_turn(self._pool) if traits else _LONG_AGO

    def count_held(self, in_the_way: Mapping[str, Reason]) -> list[tuple[Host, Attempt]]:
        """Takes back the slots that the rules no longer allow. Returns those that have no cordon yet."""
        slots, quorum, unconfirmed = self._slots, self._cluster.quorum, []
        for host, attempt in self._holders:
            if attempt.step is not Step.GIVING_BACK and not attempt.is_revocable:
                slots.take(host, attempt)
        for host, attempt in self._holders:
            if _is_unconfirmed(host, attempt):
                unconfirmed.append((host, attempt))
            elif attempt.is_revocable:
                over = OVER_BUDGET(budget=slots.budget) if slots.is_over_budget(host, attempt) else None
                self._take_back(host, quorum.refusal(host.member) or over or in_the_way.get(host.name))
                slots.take(host, attempt)
            if _is_before_a_repair_step(attempt):
                self._take_back(host, quorum.refusal(host.member))
            if not self._run.traits[attempt.cause].planned and _is_about_to_act(host, attempt):
                # Its host may have installed a kernel since the slot was given.
                self._take_back(host, self._cluster.too_many_at_stake(self._pool, host, attempt))
        for host, attempt in self._holders:
            if attempt.step is Step.GIVING_BACK:
                slots.take(host, attempt)
        return unconfirmed

    def confirm(self, host: Host, attempt: Attempt) -> None:
        """A slot is checked once more before its cordon, since a deposed leader may have given it."""
        self._take_back(host, self._slots.refusal(host, attempt))
        self._slots.take(host, attempt)

    def _take_back(self, host: Host, reason: Reason | None) -> None:
        if reason:
            self._taken_back[host.name] = reason
            self._wait(host, reason)

    def _wait(self, host: Host, reason: Reason) -> None:
        self._reasons[host.name] = self._reasons[host.name].plus(waits=(reason,))

    def _waiting(self) -> list[Host]:
        return [
            host
            for host in self._pool.members
            if host.name in self._approved and not host.spec.attempt and host.stored.metadata.uid
        ]

    def allocate(self) -> Allocation:
        approved, waiting = self._approved, self._waiting()
        waiting.sort(key=lambda host: turn(self._pool, host, approved[host.name]))
        repairs = [host for host in waiting if not self._run.traits[approved[host.name].cause].planned]
        repairs.sort(key=lambda host: not host.member.unreachable)
        others = waiting[len(repairs) :]
        # The other hosts must let these pass, or they would keep them out for ever.
        starved = [
            host
            for host in repairs
            if not self._give(host) and (self._make_room(host) or self._slots.waits_for_other_domain(host))
        ]
        if starved:
            for host in others:
                self._wait(host, AFTER_REPAIR(node=starved[0].name))
        elif others:
            self._give_planned(others)
        expected = self._candidates.repairs_expected & self._cluster.repairs_expected
        return Allocation(frozenset(self._given), self._taken_back, self._reasons, expected)

    def _give_planned(self, waiting: list[Host]) -> None:
        """A person waits for maintenance, so an update never passes it just for being easier to drain."""
        asked = [
            at for at, host in enumerate(waiting) if self._run.traits[self._approved[host.name].cause].lends
        ]
        if not asked:
            self._give_by_forecast(waiting, self._candidates.more_to_stage)
            return
        first, last = asked[0], asked[-1] + 1
        self._give_by_forecast(waiting[:first], self._candidates.more_to_stage)
        self._give_by_forecast(waiting[first:last], more_to_come=False)
        if starved := [host for host in waiting[first:last] if self._slots.waits_for_other_domain(host)]:
            for host in waiting[last:]:
                self._wait(host, AFTER_MAINTENANCE(node=starved[0].name))
        else:
            self._give_by_forecast(waiting[last:], self._candidates.more_to_stage)

    def _give(self, host: Host) -> bool:
        need = self._approved[host.name]
        if refusal := self._slots.refusal(host, need):
            self._wait(host, refusal)
            if not self._run.traits[need.cause].planned:
                self.refused_repairs[host.name] = refusal
            if refusal.stalls or refusal.category is Category.QUEUED:
                self._cluster.repairs_expected.discard(host.name)
            return False
        self._slots.take(host, need)
        self._given.add(host.name)
        return True

    def _make_room(self, repair: Host) -> bool:
        """Takes back as few draining hosts' slots as let the repair in, and none if that would not."""
        need, taken_back = self._approved[repair.name], self._taken_back
        ending = {host.name for host, attempt in self._holders if attempt.step is Step.GIVING_BACK}
        drains = self._planned_drains() + (self._held_repairs() if repair.member.unreachable else [])
        without = frozenset({*ending, *taken_back, *drains})
        if self._slots.refusal(repair, need, without):
            return False
        for name in drains:
            if self._slots.refusal(repair, need, without - {name}):
                taken_back[name] = AFTER_REPAIR(node=repair.name)
            else:
                without -= {name}
        return True

    def _give_by_forecast(self, waiting: list[Host], more_to_come: bool) -> None:
        """Hosts that can drain now go first. Blocked ones follow, as some PDBs lift only after a cordon."""
        run, pool = self._run, self._pool
        contested: set[str] | None = None
        passed_over: list[tuple[Host, Forecast]] = []
        read_ahead = refused = 0
        is_between_drains = bool(self._holders) and not self._planned_drains()
        next_wave = min(pool.budget, _WAVE_READ_AHEAD) if is_between_drains else 0
        most_passed_over = max(_MOST_PASSED_OVER, pool.budget)
        for host in waiting:
            if refusal := self._slots.refusal(host, self._approved[host.name]):
                self._wait(host, refusal)
                if refusal.stalls:
                    continue
                read_ahead += 1
                if read_ahead <= _READ_AHEAD:
                    look_ahead(run, pool, host.member)
                elif read_ahead <= next_wave and not self._given:
                    pods_on(run, host.member)
                continue
            if contested is None:
                contested = {budget for each in self._room.forecasts.values() for budget in each.budgets}
            need = self._approved[host.name]
            if (host.spec.broken_by_update and run.traits[need.cause].reboots) or run.maintenance.is_borrowed(
                host.member
            ):
                self._give(host)
            elif refused >= _MOST_REFUSED:
                self._wait(host, TOO_MANY_REFUSED(count=refused))
            elif len(passed_over) >= most_passed_over:
                self._wait(host, NOT_YET_LOOKED_AT())
            elif (ahead := look_ahead(run, pool, host.member)).loading:
                self._slots.take(host, self._approved[host.name])
                self._wait(host, LOOKING())
            elif (found := dead_end_of(run, pool, host.member, ahead)).certain:
                self._reasons[host.name] = Reasons(found.reasons)
                refused += 1
            elif ahead.blockers or ahead.budgets & contested or self._room.refusal(host, ahead):
                passed_over.append((host, ahead))
            else:
                self._give_if_room(host, ahead)
                contested |= ahead.budgets
        for host, ahead in sorted(passed_over, key=lambda entry: bool(entry[1].blockers)):
            if more_to_come and len(passed_over) < most_passed_over:
                self._wait(host, PASSED_OVER())
            else:
                self._give_if_room(host, ahead)

    def _give_if_room(self, host: Host, ahead: Forecast) -> None:
        if refusal := self._room.refusal(host, ahead):
            self._wait(host, self._cluster.behind(refusal[0], self._pool, refusal[1]))
        elif self._give(host):
            self._room.take(host.member, ahead)
