"""The rules of the slot. The only place that counts them."""

from functools import cached_property

from haulout.api.host import Attempt, Cause, Goal
from haulout.plan.core.reasons import Reason, Why, short
from haulout.plan.model.member import Member
from haulout.plan.model.pool import Case, Pass, Pool, Want
from haulout.plan.pools.tolerance import is_proven

_URGENCY = {cause: rank for rank, cause in enumerate(Cause)}

FULL = Why(
    "WaitingForSlot", "waiting for a slot, with maxUnavailable at {budget}", "the release of {holders}"
)
SPENT = Why(
    "BudgetSpent",
    "the budget of {budget} is used up by unavailable hosts: {hosts}",
    "repair, uncordon, delete or skip them",
    stalls=True,
)
COMING_BACK = Why(
    "WaitingForSlot",
    "the budget of {budget} is used up by unavailable hosts: {hosts}",
    "their return or removal",
)
SLOW_START = Why(
    "SlowStart", "{release} has not yet succeeded anywhere, and {node} is trying it", "its outcome"
)
OTHER_DOMAIN = Why("OtherDomain", "slots are in {key}={domain} for now", "their release")
CONTROL_PLANE_BUSY = Why("ControlPlaneBusy", "control-plane node {node} holds a slot", "its release")
_WEAK = "control-plane node {nodes} is unavailable"
CONTROL_PLANE_WEAK = Why("ControlPlaneUnavailable", _WEAK, "repair or uncordon it", stalls=True)
CONTROL_PLANE_MENDING = Why("ControlPlaneUnavailable", _WEAK, "its return or removal")
AFTER_REPAIR = Why("WaitingForSlot", "the repair of {node} goes first", "its slot")

_NONE: frozenset[str] = frozenset()


def domain_of(pool: Pool, member: Member) -> str:
    return member.node.metadata.labels.get(pool.spec.disruption.topology_key, "")


def turn(pool: Pool, case: Case) -> tuple[int, bool, bool, str, str]:
    """By urgency; then hosts that an update broke first and those given back last; then by name."""
    want, spec = case.cleared or case.change, case.spec
    urgency = _URGENCY[want.cause] if want else len(_URGENCY)
    return urgency, not spec.broken_by_update, bool(spec.backoff), domain_of(pool, case.member), case.name


def is_queue(run: Pass, case: Case, reason: Reason) -> bool:
    """Whether only another host of the same pool can end this wait."""
    if reason.why is SLOW_START or reason.why is CONTROL_PLANE_BUSY:
        ahead = run.nodes[str(dict(reason.facts)["node"])].host
        return ahead is not None and ahead.spec.pool == case.spec.pool
    return reason.why in (FULL, OTHER_DOMAIN, AFTER_REPAIR)


def is_out(case: Case) -> bool:
    """Whether it is unavailable, apart from any slot that it holds."""
    member = case.member
    return member.cordoned or member.removing or not member.ready or case.spec.hold is not None


def _is_out_for_a_while_only(run: Pass, member: Member, case: Case | None) -> bool:
    """Whether an unavailable node will return, or go, without a person."""
    if member.removing or ((until := member.starting_until) and not run.reached(until)):
        return True
    if case is None:
        return False
    suspect = bool(case.symptom) and not case.spec.ailment
    hold = case.spec.hold
    returning = member.marks.cordon if hold is None else hold.healthy_since is not None
    return suspect or case.hopeful or returning


def _is_out_only_by_us(member: Member) -> bool:
    held = member.host is not None and member.host.spec.hold is not None
    return member.ready and not member.removing and not held and member.cordoned == member.marks.cordon


def _rejoining_unavailable(run: Pass, pool: Pool) -> set[str]:
    """Unavailable nodes that will be members again once their old ManagedHost has gone."""
    recreated = (run.nodes[host.name] for host in pool.gone if host.name in run.nodes)
    leaving = (case.member for case in pool.cases if case.leaving)
    recalled = (member for member in leaving if pool.name in member.selected_by and not member.skipped)
    # These are about to be cordoned, if they are not yet.
    unconfirmed = {host.name for host in pool.gone if host.name in run.nodes and host.may_revert_until}
    return unconfirmed | {member.name for member in (*recreated, *recalled) if member.unavailable}


class ClusterSlots:
    """What all pools share: one control-plane node at a time, and one trial of an unproven release."""

    def __init__(self, run: Pass) -> None:
        self._run = run
        self._control_plane: set[str] = set()
        self._trials: dict[str, set[str]] = {}

    @cached_property
    def _weak_control_plane(self) -> list[Member]:
        nodes = (member for member in self._run.nodes.values() if member.control_plane)
        return [member for member in nodes if member.cordoned or member.removing or not member.ready]

    @cached_property
    def _control_plane_cases(self) -> dict[str, Case]:
        cases = (case for pool in self._run.pools.values() for case in pool.cases)
        return {case.name: case for case in cases if case.member.control_plane}

    def _trial(self, want: Want | Attempt) -> Goal | None:
        unproven = want.cause is Cause.UPDATE and want.goal and not is_proven(self._run, want.goal)
        return want.goal if unproven else None

    def take(self, member: Member, want: Want | Attempt) -> None:
        if member.control_plane:
            self._control_plane.add(member.name)
        if trial := self._trial(want):
            self._trials.setdefault(trial.release.id, set()).add(member.name)

    def refusal(self, member: Member, want: Want | Attempt, without: frozenset[str]) -> Reason | None:
        if (trial := self._trial(want)) and (trying := self._trials.get(trial.release.id)):
            return SLOW_START(release=short(trial.release.id), node=min(trying))
        if member.control_plane and (busy := self._control_plane - without):
            return CONTROL_PLANE_BUSY(node=min(busy))
        return self.quorum_refusal(member, without)

    def quorum_refusal(self, member: Member, without: frozenset[str] = _NONE) -> Reason | None:
        if not (member.control_plane and member.ready):
            return None
        weak = [
            other
            for other in self._weak_control_plane
            if other.name != member.name and not (other.name in without and _is_out_only_by_us(other))
        ]
        cases = self._control_plane_cases
        passing = all(_is_out_for_a_while_only(self._run, other, cases.get(other.name)) for other in weak)
        why = CONTROL_PLANE_MENDING if passing else CONTROL_PLANE_WEAK
        return why(nodes=frozenset(other.name for other in weak)) if weak else None


class PoolSlots:
    """One pool's budget. It starts with no slots, and `take` adds those that are held or given."""

    def __init__(self, run: Pass, pool: Pool, cluster: ClusterSlots) -> None:
        self._run, self._pool, self._cluster = run, pool, cluster
        self.budget = pool.budget
        self.holders: set[str] = set(pool.unreadable)
        self._out = [case for case in pool.members if is_out(case)]
        self._rejoining = _rejoining_unavailable(run, pool)
        self._unavailable = {case.name for case in self._out} | pool.unreadable | self._rejoining
        self._domains: dict[str, set[str]] = {}
        self._shortage: Reason | None = None

    def take(self, case: Case, want: Want | Attempt) -> None:
        self.holders.add(case.name)
        self._unavailable.add(case.name)
        self._domains.setdefault(domain_of(self._pool, case.member), set()).add(case.name)
        self._cluster.take(case.member, want)
        self._shortage = None

    def refusal(self, case: Case, want: Want | Attempt, without: frozenset[str] = _NONE) -> Reason | None:
        """Why it may not have a slot, even if the hosts in `without` gave theirs back."""
        # A host that is unavailable already takes nothing more out of service.
        if case.name in self._unavailable:
            used = len(self.holders) - len(without)
        else:
            freed = sum(_is_out_only_by_us(self._run.nodes[name]) for name in without) if without else 0
            used = len(self._unavailable) - freed
        if used >= self.budget:
            self._shortage = self._shortage or self._explain_shortage()
            return self._shortage
        if key := self._pool.spec.disruption.topology_key:
            own = domain_of(self._pool, case.member)
            if others := [
                each for each, names in self._domains.items() if each != own and not names <= without
            ]:
                return OTHER_DOMAIN(key=key, domain=min(others))
        return self._cluster.refusal(case.member, want, without)

    def _explain_shortage(self) -> Reason:
        if self.holders - self._pool.unreadable:
            return FULL(budget=self.budget, holders=frozenset(self.holders))
        passing = sum(_is_out_for_a_while_only(self._run, case.member, case) for case in self._out)
        lasting = len(self._unavailable) - passing - len(self._rejoining)
        why = SPENT if lasting >= self.budget else COMING_BACK
        return why(budget=self.budget, hosts=frozenset(self._unavailable))
