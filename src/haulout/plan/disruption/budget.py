"""The rules of the slot. The only place that counts them."""

import dataclasses
from collections.abc import Container
from functools import cached_property

from haulout.api.host import Attempt, Cause, Goal
from haulout.plan.core.reasons import Category, Reason, Why, short
from haulout.plan.model.causes import Need
from haulout.plan.model.cluster import Pass
from haulout.plan.model.host import Host
from haulout.plan.model.member import Member
from haulout.plan.model.pool import Pool
from haulout.plan.pools.tolerance import is_proven

_URGENCY = {cause: rank for rank, cause in enumerate(Cause)}

FULL = Why(
    "WaitingForSlot",
    "The host is waiting for a slot, because maxUnavailable is {budget}",
    "A slot becomes free when Haulout has finished with {holders}",
    category=Category.QUEUED,
)
SPENT = Why(
    "BudgetSpent",
    "The budget of {budget} is used up by unavailable hosts: {hosts}",
    "Repair, uncordon, delete or skip them",
    stalls=True,
)
COMING_BACK = Why(
    "WaitingForSlot",
    "The budget of {budget} is used up by unavailable hosts: {hosts}",
    "A slot becomes free when they return or are removed",
    category=Category.MOVING,
)
SLOW_START = Why(
    "SlowStart",
    "{release} has not yet succeeded anywhere, and {node} is trying it",
    "The other hosts follow if it succeeds there",
    category=Category.MOVING,
)
OTHER_DOMAIN = Why(
    "OtherDomain",
    "Only hosts in {key}={domain} get slots for now",
    "This host goes after those have finished",
    category=Category.QUEUED,
)
CONTROL_PLANE_BUSY = Why(
    "ControlPlaneBusy",
    "The control-plane node {node} holds a slot",
    "This host goes after that node has finished",
    category=Category.MOVING,
)
_WEAK = "The control-plane node {nodes} is unavailable"
CONTROL_PLANE_WEAK = Why("ControlPlaneUnavailable", _WEAK, "Repair or uncordon that node", stalls=True)
CONTROL_PLANE_RECOVERING = Why(
    "ControlPlaneUnavailable", _WEAK, "This host goes when that node returns or is removed"
)
AFTER_REPAIR = Why(
    "WaitingForSlot",
    "The repair of {node} goes first",
    "This host goes after that repair has a slot",
    category=Category.QUEUED,
)

_IN_SAME_POOL = {
    why: dataclasses.replace(why, category=Category.QUEUED) for why in (SLOW_START, CONTROL_PLANE_BUSY)
}
_NONE: frozenset[str] = frozenset()


def domain_of(pool: Pool, member: Member) -> str:
    return member.node.metadata.labels.get(pool.spec.disruption.topology_key, "")


def turn(pool: Pool, host: Host, need: Need | None) -> tuple[int, bool, bool, str, str]:
    """By urgency; then hosts that an update broke first and those given back last; then by name."""
    urgency, spec = _URGENCY[need.cause] if need else len(_URGENCY), host.spec
    return urgency, not spec.broken_by_update, bool(spec.backoff), domain_of(pool, host.member), host.name


def is_out(host: Host) -> bool:
    """Whether it is unavailable, apart from any slot that it holds."""
    member = host.member
    return member.cordoned or member.removing or not member.ready or host.spec.hold is not None


def _is_out_for_a_while_only(
    run: Pass, member: Member, host: Host | None, repairs_expected: set[str]
) -> bool:
    """Whether an unavailable node will return, or go, without a person."""
    if member.removing or ((until := member.starting_until) and not run.reached(until)):
        return True
    if host is None:
        return False
    suspect = bool(host.symptom) and not host.spec.unhealthy
    hold = host.spec.hold
    returning = member.marks.cordon if hold is None else hold.healthy_since is not None
    return suspect or host.name in repairs_expected or returning


def _is_out_only_by_us(member: Member) -> bool:
    held = member.host is not None and member.host.spec.hold is not None
    return member.ready and not member.removing and not held and member.cordoned == member.marks.cordon


def _rejoining_unavailable(run: Pass, pool: Pool) -> set[str]:
    """Unavailable nodes that will be members again once their old ManagedHost has gone."""
    recreated = (run.nodes[stored.name] for stored in pool.gone if stored.name in run.nodes)
    leaving = (host.member for host in pool.hosts if host.leaving)
    recalled = (member for member in leaving if pool.name in member.selected_by and not member.skipped)
    # These are about to be cordoned, if they are not yet.
    unconfirmed = {
        stored.name for stored in pool.gone if stored.name in run.nodes and stored.may_revert_until
    }
    return unconfirmed | {member.name for member in (*recreated, *recalled) if member.unavailable}


class ClusterSlots:
    """What all pools share: one control-plane node at a time, and one trial of an unproven release."""

    def __init__(
        self, run: Pass, repairs_expected: set[str], assume_proven: Container[tuple[str, str]]
    ) -> None:
        self._run, self._assume_proven = run, assume_proven
        self.repairs_expected = repairs_expected
        """The hosts whose repair will begin without a person."""
        self._control_plane: set[str] = set()
        self._trials: dict[str, set[str]] = {}

    @cached_property
    def _weak_control_plane(self) -> list[Member]:
        nodes = (member for member in self._run.nodes.values() if member.control_plane)
        return [member for member in nodes if member.cordoned or member.removing or not member.ready]

    @cached_property
    def _control_plane_hosts(self) -> dict[str, Host]:
        hosts = (host for pool in self._run.pools.values() for host in pool.hosts)
        return {host.name: host for host in hosts if host.member.control_plane}

    def _trial(self, need: Need | Attempt) -> Goal | None:
        goal = need.goal if self._run.traits[need.cause].judges_release else None
        proven = goal is None or goal.content in self._assume_proven or is_proven(self._run, goal)
        return None if proven else goal

    def _behind(self, why: Why, pool: Pool, node: str, **facts: object) -> Reason:
        ahead = self._run.nodes[node].host
        same_pool = ahead is not None and ahead.spec.pool == pool.name
        return (_IN_SAME_POOL[why] if same_pool else why)(None, node=node, **facts)

    def take(self, member: Member, need: Need | Attempt) -> None:
        if member.control_plane:
            self._control_plane.add(member.name)
        if trial := self._trial(need):
            self._trials.setdefault(trial.release.id, set()).add(member.name)

    def refusal(
        self, pool: Pool, member: Member, need: Need | Attempt, without: frozenset[str]
    ) -> Reason | None:
        if (trial := self._trial(need)) and (trying := self._trials.get(trial.release.id)):
            return self._behind(SLOW_START, pool, min(trying), release=short(trial.release.id))
        if member.control_plane and (busy := self._control_plane - without):
            return self._behind(CONTROL_PLANE_BUSY, pool, min(busy))
        return self.quorum_refusal(member, without)

    def quorum_refusal(self, member: Member, without: frozenset[str] = _NONE) -> Reason | None:
        if not (member.control_plane and member.ready):
            return None
        weak = [
            other
            for other in self._weak_control_plane
            if other.name != member.name and not (other.name in without and _is_out_only_by_us(other))
        ]
        hosts = self._control_plane_hosts
        passing = all(
            _is_out_for_a_while_only(self._run, other, hosts.get(other.name), self.repairs_expected)
            for other in weak
        )
        why = CONTROL_PLANE_RECOVERING if passing else CONTROL_PLANE_WEAK
        return why(nodes=frozenset(other.name for other in weak)) if weak else None


class PoolSlots:
    """One pool's budget. It starts with no slots, and `take` adds those that are held or given."""

    def __init__(self, run: Pass, pool: Pool, cluster: ClusterSlots) -> None:
        self._run, self._pool, self._cluster = run, pool, cluster
        self.budget = pool.budget
        self.holders: set[str] = set(pool.unreadable)
        self._out = [host for host in pool.members if is_out(host)]
        self._rejoining = _rejoining_unavailable(run, pool)
        self._unavailable = {host.name for host in self._out} | pool.unreadable | self._rejoining
        self._domains: dict[str, set[str]] = {}
        self._shortage: Reason | None = None

    def take(self, host: Host, need: Need | Attempt) -> None:
        self.holders.add(host.name)
        self._unavailable.add(host.name)
        self._domains.setdefault(domain_of(self._pool, host.member), set()).add(host.name)
        self._cluster.take(host.member, need)
        self._shortage = None

    def refusal(self, host: Host, need: Need | Attempt, without: frozenset[str] = _NONE) -> Reason | None:
        """Why it may not have a slot, even if the hosts in `without` gave theirs back."""
        if self._is_full(host, without):
            self._shortage = self._shortage or self._explain_shortage()
            return self._shortage
        if others := self._other_domains(host, without):
            return OTHER_DOMAIN(key=self._pool.spec.disruption.topology_key, domain=min(others))
        return self._cluster.refusal(self._pool, host.member, need, without)

    def waits_for_other_domain(self, host: Host) -> bool:
        return not self._is_full(host, _NONE) and bool(self._other_domains(host, _NONE))

    def _is_full(self, host: Host, without: frozenset[str]) -> bool:
        # A host that is unavailable already takes nothing more out of service.
        if host.name in self._unavailable:
            return len(self.holders) - len(without) >= self.budget
        freed = sum(_is_out_only_by_us(self._run.nodes[name]) for name in without) if without else 0
        return len(self._unavailable) - freed >= self.budget

    def _other_domains(self, host: Host, without: frozenset[str]) -> list[str]:
        if not self._pool.spec.disruption.topology_key:
            return []
        own = domain_of(self._pool, host.member)
        return [each for each, names in self._domains.items() if each != own and not names <= without]

    def _explain_shortage(self) -> Reason:
        if self.holders - self._pool.unreadable:
            return FULL(budget=self.budget, holders=frozenset(self.holders))
        passing = sum(
            _is_out_for_a_while_only(self._run, host.member, host, self._cluster.repairs_expected)
            for host in self._out
        )
        lasting = len(self._unavailable) - passing - len(self._rejoining)
        why = SPENT if lasting >= self.budget else COMING_BACK
        return why(budget=self.budget, hosts=frozenset(self._unavailable))
