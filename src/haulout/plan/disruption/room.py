"""Keeps open the nodes that evicted pods need, across all pools."""

from collections.abc import Hashable
from functools import cached_property

from haulout.api.external.workloads import Pod
from haulout.api.host import Step
from haulout.plan.core.reasons import Category, Reason, Why
from haulout.plan.drain import Forecast
from haulout.plan.drain.indexes import once_for_each
from haulout.plan.drain.placement import constraints_of, fits
from haulout.plan.drain.returns import owner_of, tolerates_cordon
from haulout.plan.model.cluster import Pass
from haulout.plan.model.destinations import destinations
from haulout.plan.model.drains import is_returning, look_ahead
from haulout.plan.model.host import Host
from haulout.plan.model.member import Member
from haulout.plan.model.node_marks import must_be_cordoned
from haulout.plan.model.workloads import unschedulable_replacements

# An autoscaler or a pod that is still stopping may yet make room.
_PATIENCE_SECONDS = 60

NEEDED = Why(
    "RoomNeeded",
    "The drain of {node} needs this node for its pods",
    "This host goes after that drain",
    category=Category.MOVING,
)
NO_ROOM_YET = Why(
    "RoomNeeded",
    "Pods of this node could only move to {node}, which is out of service",
    "This host goes when that node is back",
    category=Category.MOVING,
)
NO_ROOM = Why(
    "NoOtherNode",
    "Pods of this node could only move to {node}, which is down or cordoned",
    "Bring that node back. To reboot this host all the same, delete or skip that node",
    stalls=True,
)


class Room:
    def __init__(self, run: Pass) -> None:
        self._run = run
        self._given: dict[str, Member] = {}
        self._found: dict[Hashable, Member] = {}
        """By constraints: the open node that was last found to fit them. It is tried first."""

    def take(self, member: Member, ahead: Forecast) -> None:
        """For a host that gets a slot in this pass."""
        self._given[member.name] = member
        for pod in _movers(ahead):
            self._moving.setdefault(constraints_of(pod), (member.name, pod))

    def refusal(self, host: Host, ahead: Forecast) -> tuple[Why, str] | None:
        """Why the host must stay in service for now, and the node that it waits for."""
        member, backoff = host.member, host.spec.backoff
        if backoff and backoff.needs_room and (running := {*self._drains, *self._given}):
            return NEEDED, min(running)
        if member.in_service:
            for node, pod in self._moving.values():
                if fits(pod, member.node) and not self._has_room(pod, member):
                    return NEEDED, node
            for node, pod in self._starving.values():
                if fits(pod, member.node):
                    return NEEDED, node
        for pod in {constraints_of(pod): pod for pod in _movers(ahead)}.values():
            if not self._has_room(pod, member):
                for other in (*_closed(self._run), *self._given.values()):
                    if other.name != member.name and fits(pod, other.node):
                        return NO_ROOM_YET, other.name
                for other in destinations(self._run).fitting(pod) if member.in_service else ():
                    if not (other.in_service or other.skipped or other.removing):
                        return NO_ROOM, other.name
        return None

    def in_the_way(self) -> dict[str, Reason]:
        """The later drains that must end, because an earlier one is stuck and its pods might fit there."""
        if len(self._drains) < 2:
            return {}
        drains, ended = list(self._drains), {}
        for position, name in enumerate(drains):
            waiting = (pod for pod in self._starved.get(name, ()) if name not in ended)
            pods = [
                p for p in waiting if self._run.reached(p.scheduled_at or self._run.now, _PATIENCE_SECONDS)
            ]
            pods = list({constraints_of(pod): pod for pod in pods}.values())
            if not pods:
                continue
            later = (self._run.nodes[other] for other in reversed(drains[position + 1 :]))
            ours = (other for other in later if other.marks.cordon and other.ready)
            if other := next((each for each in ours if any(fits(pod, each.node) for pod in pods)), None):
                ended[other.name] = NEEDED(node=name)
        return ended

    def _has_room(self, pod: Pod, besides: Member) -> bool:
        def is_open(member: Member) -> bool:
            taken = member.name == besides.name or member.name in self._given or _is_closed(member)
            return member.in_service and not taken

        key = constraints_of(pod)
        if key in self._found and is_open(self._found[key]):
            return True
        for member in destinations(self._run).fitting(pod):
            if is_open(member):
                self._found[key] = member
                return True
        return False

    @cached_property
    def _drains(self) -> dict[str, Host]:
        """The planned drains that are running, the earliest first."""
        drains = [
            (attempt.started_at, host.name, host)
            for pool in self._run.pools_and_stand_ins.values()
            for host in pool.hosts
            if (attempt := host.stored.spec.attempt) and attempt.step is Step.DRAINING
            if self._run.traits[attempt.cause].planned
        ]
        return {name: host for _, name, host in sorted(drains, key=lambda each: each[:2])}

    @cached_property
    def forecasts(self) -> dict[str, Forecast]:
        """What is left of each running drain."""
        run, pools = self._run, self._run.pools_and_stand_ins
        return {
            name: look_ahead(run, pools[host.spec.pool], host.member) for name, host in self._drains.items()
        }

    @cached_property
    def _moving(self) -> dict[Hashable, tuple[str, Pod]]:
        """One pod for each set of constraints among those that running drains have yet to move."""
        return {
            constraints_of(pod): (name, pod) for name, each in self.forecasts.items() for pod in _movers(each)
        }

    @cached_property
    def _starved(self) -> dict[str, list[Pod]]:
        """By drain: the unschedulable replacements that a PDB or a surge makes it wait for."""
        starved = {}
        for name, host in self._drains.items():
            if pending := unschedulable_replacements(self._run, host):
                guarded = {owner_of(pod) for pod, _ in self.forecasts[name].covered}
                guarded |= {owner_of(each.pod) for each in self.forecasts[name].verdicts if each.surges}
                starved[name] = [pod for pod in pending if owner_of(pod) in guarded]
        return starved

    @cached_property
    def _starving(self) -> dict[Hashable, tuple[str, Pod]]:
        """One of those replacements for each set of constraints, with the earliest drain that has one."""
        starving: dict[Hashable, tuple[str, Pod]] = {}
        for name, pods in self._starved.items():
            for pod in pods:
                starving.setdefault(constraints_of(pod), (name, pod))
        return starving


@once_for_each
def _closed(run: Pass) -> list[Member]:
    """Those that are out of service, or about to be, and will return."""
    ours = (each for each in run.nodes.values() if each.marks.cordon or _is_closed(each))
    return [member for member in ours if is_returning(member)]


def _is_closed(member: Member) -> bool:
    return member.host is not None and must_be_cordoned(member.host.spec)


def _movers(ahead: Forecast) -> list[Pod]:
    """The pods whose replacements need another node. Those that have just been evicted still do."""
    leaving = (each for each in ahead.verdicts if not (each.stays or each.unmanaged or each.completing))
    return [each.pod for each in leaving if not tolerates_cordon(each.pod)]
