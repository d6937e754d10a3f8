"""The rules of the slot. The only place that counts them."""

import dataclasses
from collections.abc import Container, Set

from haulout.api.host import Attempt, Cause, ManagedHost
from haulout.api.pool import HostPool, hosts_in
from haulout.plan.core.objects import has_finalizer
from haulout.plan.core.reasons import Category, Reason, Why
from haulout.plan.disruption.quorum import RECOVERING, Quorum
from haulout.plan.disruption.stakes import Stakes, kernel_text
from haulout.plan.disruption.trials import Trials
from haulout.plan.model.availability import is_out, is_out_for_a_while_only, is_out_only_by_us
from haulout.plan.model.causes import Need
from haulout.plan.model.cluster import Pass
from haulout.plan.model.host import Host
from haulout.plan.model.member import Member
from haulout.plan.model.pool import Pool
from haulout.plan.model.remediations import has_been_fenced, keeps_slot

_DEFAULT_CAP = "25%"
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
ONE_AT_A_TIME = Why(
    "SlowStart",
    "{node} may be trying the same new kernel, since a host cannot tell which one it would boot",
    "Such hosts go one at a time",
    category=Category.MOVING,
)
AT_STAKE = Why(
    "KernelUnproven",
    "Haulout has already put {nodes} at stake on {kernel}",
    "This host follows when one of them returns healthy",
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
CLUSTER_FULL = Why(
    "ClusterBudgetSpent",
    "The host is waiting for a slot, because the limit on slots across all pools is {cap}",
    "Pools take turns as slots become free. The controller's --max-unavailable sets this limit",
    category=Category.MOVING,
)
OVER_BUDGET = Why(
    "WaitingForSlot",
    "More hosts hold slots than the budget of {budget} allows",
    "This host goes when a slot is free",
    category=Category.QUEUED,
)
AFTER_REPAIR = Why(
    "WaitingForSlot",
    "The repair of {node} goes first",
    "This host goes after that repair has a slot",
    category=Category.QUEUED,
)

AFTER_MAINTENANCE = Why(
    "WaitingForSlot",
    "The maintenance of {node} goes first",
    "This host goes after that maintenance has a slot",
    category=Category.QUEUED,
)
_IN_SAME_POOL = {
    why: dataclasses.replace(why, category=Category.QUEUED)
    for why in (SLOW_START, ONE_AT_A_TIME, CONTROL_PLANE_BUSY)
}
_NONE: frozenset[str] = frozenset()


def domain_of(pool: Pool, member: Member) -> str:
    return member.node.metadata.labels.get(pool.spec.disruption.topology_key, "")


def turn(pool: Pool, host: Host, need: Need | None) -> tuple[int, bool, bool, str, str]:
    """By urgency; then hosts that an update broke first and those given back last; then by name."""
    urgency, spec = _URGENCY[need.cause] if need else len(_URGENCY), host.spec
    return urgency, not spec.broken_by_update, bool(spec.backoff), domain_of(pool, host.member), host.name


def slot_cap(run: Pass) -> int:
    """How many slots all pools may hold together."""
    # A pool without hosts needs no slots, and this very pass may finish its deletion.
    pools = [pool for pool in run.pools.values() if pool.has_hosts and pool.name not in run.plan.errors]
    share = run.snapshot.settings.max_unavailable
    managed = sum(len(pool.members) for pool in pools)
    budgets = (pool.budget for pool in pools) if share is None else ()
    return max(1, hosts_in(share or _DEFAULT_CAP, managed), *budgets)


def _switched_off(run: Pass, pool: Pool) -> set[str]:
    return {stored.name for stored in pool.gone if keeps_slot(run, pool, stored)}


def _lent_out(run: Pass) -> set[str]:
    """A Node that registers again during its maintenance has no slot until it has a new ManagedHost."""
    maintenance = run.maintenance
    members = (run.nodes[name] for name in maintenance.active if name in run.nodes)
    gone = (stored for pool in run.pools_and_stand_ins.values() for stored in pool.gone)
    return {each.name for each in members if maintenance.is_borrowed(each)} | {
        each.name for each in gone if maintenance.outlasts_node(each)
    }


def _joining_unavailable(run: Pass, pool: Pool) -> set[str]:
    """Unavailable nodes that will be members once they have a new ManagedHost."""
    recreated = {stored.name for stored in pool.gone if stored.name in run.nodes}
    awaited = [run.nodes[name] for name in pool.awaited | recreated]
    leaving = (host.member for host in pool.hosts if host.leaving)
    recalled = (member for member in leaving if pool.name in member.selected_by and not member.skipped)
    arriving = (run.nodes[name] for name in pool.arriving)
    moving_in = (member for member in arriving if member.host and member.host.spec.offboarding_since)
    closing = {member.name for member in awaited if _is_about_to_be_cordoned(run, member)}
    return closing | {member.name for member in (*awaited, *recalled, *moving_in) if member.unavailable}


def _is_about_to_be_cordoned(run: Pass, awaited: Member) -> bool:
    if _is_stranded(run, awaited):
        return False
    if (old := run.snapshot.read(ManagedHost).items.get(awaited.name)) is None:
        return True  # It waits for its remediator.
    return old.may_revert_until is not None or run.maintenance.outlasts_node(old)


def _is_stranded(run: Pass, member: Member) -> bool:
    """Whether its former pool cannot be planned, or someone else's finalizer keeps its old ManagedHost."""
    old = run.snapshot.read(ManagedHost).items.get(member.name)
    if old and old.deleting and old.metadata.finalizers and not has_finalizer(old):
        return True
    pool = old.spec.pool if old else member.marks.pool
    return run.plan.standstills.get(pool, False) or pool in run.snapshot.read(HostPool).malformed


class ClusterSlots:
    """What all pools share: the cap, one control-plane node at a time, and the trials of new releases."""

    def __init__(
        self, run: Pass, repairs_expected: set[str], assume_proven: Container[tuple[str, str]]
    ) -> None:
        self._run = run
        self.repairs_expected = repairs_expected
        """The hosts whose repair will begin without a person."""
        self.quorum = Quorum(run, repairs_expected)
        self.ahead: dict[Reason, Set[str]] = {}
        """For each reason that queues a host behind others: those hosts."""
        self._cap = slot_cap(run)
        self._holders = _lent_out(run).union(
            *(_switched_off(run, pool) for pool in run.pools_and_stand_ins.values())
        )
        self._control_plane: set[str] = set()
        self._trials, self._stakes = Trials(run, assume_proven), Stakes(run, assume_proven)

    def behind(self, why: Why, pool: Pool, node: str, **facts: object) -> Reason:
        ahead = self._run.nodes[node].host
        same_pool = ahead is not None and ahead.spec.pool == pool.name
        reason = (_IN_SAME_POOL.get(why, why) if same_pool else why)(None, node=node, **facts)
        self.ahead[reason] = {node}
        return reason

    def take(self, pool: str, member: Member, need: Need | Attempt) -> None:
        self._holders.add(member.name)
        if member.control_plane:
            self._control_plane.add(member.name)
        self._trials.take(pool, member, need)
        self._stakes.take(pool, member, need)

    def too_many_at_stake(
        self, pool: Pool, host: Host, need: Need | Attempt, without: frozenset[str] = _NONE
    ) -> Reason | None:
        if (found := self._stakes.too_many(pool, host.member, need, without)) is None:
            return None
        kernel, ahead = found
        reason = AT_STAKE(nodes=frozenset(each.node for each in ahead), kernel=kernel_text(kernel, ahead))
        self.ahead[reason] = {each.node for each in ahead if each.under_way}
        return reason

    def refusal(self, pool: Pool, host: Host, need: Need | Attempt, without: frozenset[str]) -> Reason | None:
        member = host.member
        if trial := self._trials.ahead_of(pool, host, need):
            why = SLOW_START if trial.release else ONE_AT_A_TIME
            return self.behind(why, pool, trial.node, release=trial.release)
        if crowded := self.too_many_at_stake(pool, host, need, without):
            return crowded
        if member.control_plane and (busy := self._control_plane - without):
            return self.behind(CONTROL_PLANE_BUSY, pool, min(busy))
        if weak := self.quorum.refusal(member, without):
            if weak.why is RECOVERING:
                self.ahead[weak] = {each.name for each in self.quorum.unavailable(member, without)}
            return weak
        if len(self._holders) - len(without) >= self._cap and not host.is_down:
            self.ahead[full := CLUSTER_FULL(cap=self._cap)] = self._holders
            return full
        return None


class PoolSlots:
    """One pool's budget. It starts with no slots, and `take` adds those that are held or given."""

    def __init__(self, run: Pass, pool: Pool, cluster: ClusterSlots) -> None:
        self._run, self._pool, self._cluster = run, pool, cluster
        self.budget = pool.budget
        self._switched_off = _switched_off(run, pool)
        self.holders = pool.unreadable | self._switched_off
        self._fenced = set(self._switched_off)
        self._out = [host for host in pool.members if is_out(host)]
        self._joining = _joining_unavailable(run, pool)
        self._unavailable = {host.name for host in self._out} | self.holders | self._joining
        self._domains: dict[str, set[str]] = {}
        self._shortage: Reason | None = None

    def take(self, host: Host, need: Need | Attempt) -> None:
        self.holders.add(host.name)
        self._unavailable.add(host.name)
        self._domains.setdefault(domain_of(self._pool, host.member), set()).add(host.name)
        self._cluster.take(self._pool.name, host.member, need)
        if has_been_fenced(self._run, host):
            self._fenced.add(host.name)
        self._shortage = None

    def refusal(self, host: Host, need: Need | Attempt, without: frozenset[str] = _NONE) -> Reason | None:
        """Why it may not have a slot, even if the hosts in `without` gave theirs back."""
        beside = without | self._not_waited_for(host, need)
        if self._is_full(host, beside):
            self._shortage = self._shortage or self._explain_shortage()
            return self._shortage
        if others := self._other_domains(host, beside):
            return OTHER_DOMAIN(key=self._pool.spec.disruption.topology_key, domain=min(others))
        return self._cluster.refusal(self._pool, host, need, without)

    def is_over_budget(self, host: Host, attempt: Attempt) -> bool:
        """For a host that has a slot already, before it is counted."""
        return len(self.holders) - len(self._not_waited_for(host, attempt)) >= self.budget

    def _not_waited_for(self, host: Host, need: Need | Attempt) -> Set[str]:
        """Fencing a dead node frees its workloads, so it does not wait to see the result of another fence."""
        return _NONE if host.member.ready or self._run.traits[need.cause].planned else self._fenced

    def waits_for_other_domain(self, host: Host) -> bool:
        return not self._is_full(host, _NONE) and bool(self._other_domains(host, _NONE))

    def _is_full(self, host: Host, without: frozenset[str]) -> bool:
        # A host that is unavailable already takes nothing more out of service.
        if host.name in self._unavailable:
            return len(self.holders) - len(without) >= self.budget
        freed = (
            sum(is_out_only_by_us(self._run.nodes[name]) for name in without & self._run.nodes.keys())
            if without
            else 0
        )
        return len(self._unavailable) - freed >= self.budget

    def _other_domains(self, host: Host, without: frozenset[str]) -> list[str]:
        if not self._pool.spec.disruption.topology_key:
            return []
        own = domain_of(self._pool, host.member)
        return [each for each, names in self._domains.items() if each != own and not names <= without]

    def _explain_shortage(self) -> Reason:
        if self._switched_off and self.holders <= self._switched_off | self._pool.unreadable:
            return COMING_BACK(budget=self.budget, hosts=frozenset(self._unavailable))
        if self.holders - self._pool.unreadable:
            return FULL(budget=self.budget, holders=frozenset(self.holders))
        joining = {name for name in self._joining if not _is_stranded(self._run, self._run.nodes[name])}
        returning = joining | {
            host.name
            for host in self._out
            if is_out_for_a_while_only(self._run, host.member, host, self._cluster.repairs_expected)
        }
        hosts = frozenset(self._unavailable)
        if len(hosts - returning) >= self.budget:
            return SPENT(budget=self.budget, hosts=hosts)
        reason = COMING_BACK(budget=self.budget, hosts=hosts)
        self._cluster.ahead[reason] = returning
        return reason
