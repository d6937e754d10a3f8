"""The order in which a pool's hosts would reboot: the planner's own allocation, played forward.

It supposes that every reboot succeeds, that a wave ends all at once, and that pods stay where they are.
"""

import dataclasses
from collections.abc import Iterator
from itertools import islice

from msgspec.structs import replace

from haulout.api.host import Attempt, Step
from haulout.plan.core.reasons import Reason
from haulout.plan.disruption.allocation import Allocator
from haulout.plan.disruption.budget import turn
from haulout.plan.disruption.pool_allocation import Candidates
from haulout.plan.disruption.room import Room
from haulout.plan.disruption.trials import OTHER_PACKAGES
from haulout.plan.model.availability import is_out
from haulout.plan.model.causes import Need
from haulout.plan.model.cluster import Pass
from haulout.plan.model.drains import look_ahead
from haulout.plan.model.host import Host
from haulout.plan.model.member import Member
from haulout.plan.model.pool import Pool

# Allocation never looks this far past a full wave, so a large pool need not be offered whole each time.
_SPARE_CANDIDATES = 50


def _is_served_by(attempt: Attempt | None, need: Need) -> bool:
    return (
        attempt is not None
        and attempt.step is not Step.GIVING_BACK
        and (attempt.cause, attempt.goal and attempt.goal.content)
        == (need.cause, need.goal and need.goal.content)
    )


def play_waves(run: Pass, pool: Pool, needs: dict[str, Need]) -> tuple[list[list[str]], dict[str, Reason]]:
    """The waves, and the hosts that would never get a slot. It uses up the pool's hosts."""
    # Other pools' slots end by themselves, and would otherwise hold this one's for ever.
    # Their members stay, because the cap across pools follows from them.
    nodes = {name: _returned(each) if _is_busy(each) else each for name, each in run.nodes.items()}
    pools = {name: dataclasses.replace(each, hosts=[], gone=[]) for name, each in run.pools.items()}
    run = dataclasses.replace(run, nodes=nodes, pools=pools, stand_ins={}, proofs={})
    holders = [host for host in pool.hosts if host.spec.attempt]
    first = [
        host for host in holders if host.name in needs and _is_served_by(host.spec.attempt, needs[host.name])
    ]
    for host in holders:
        _put_back(run, host)
    queue = _Queue(pool, needs)

    waves: list[list[str]] = []
    refused: dict[str, Reason] = {}
    proven: set[tuple[str, str]] = set()

    def next_wave() -> list[Host]:
        for hosts in queue.offers(run):
            part = queue.pool_of(hosts)
            candidates = Candidates(part, {host.name: needs[host.name] for host in hosts})
            allocation = Allocator(run, [candidates], assume_proven=proven).allocate(part)
            if allocation.given:
                return [host for host in hosts if host.name in allocation.given]
        refused.update((host.name, allocation.reasons[host.name].all[-1]) for host in hosts)
        return []

    wave = first or next_wave()
    while wave:
        waves.append([host.name for host in wave])
        for host in wave:
            need = needs[host.name]
            if host.spec.hold:
                _put_back(run, host)
                # What the planner has remembered for the old Pass describes the nodes as they were.
                run = dataclasses.replace(run)
            if need.goal and run.traits[need.cause].judges_release:
                proven.add(need.goal.content)
            if need.kernels:
                proven.add(OTHER_PACKAGES)
            queue.remove(host)
        wave = next_wave()
    return waves, refused


class _Queue:
    """The hosts that wait, in turn. A wave looks only at the front, and at the hosts that are out."""

    def __init__(self, pool: Pool, needs: dict[str, Need]) -> None:
        hosts = (host for host in pool.members if host.name in needs)
        ordered = sorted(hosts, key=lambda host: turn(pool, host, needs[host.name]))
        self._waiting = {host.name: host for host in ordered}
        self._waiting_out = {host.name: host for host in ordered if is_out(host)}
        self._out = {host.name: host for host in pool.members if is_out(host)}
        self._leaving = [host for host in pool.hosts if host.leaving]
        # A percentage must still be one of the whole pool.
        disruption = replace(pool.spec.disruption, max_unavailable=pool.budget)
        spec = replace(pool.spec, disruption=disruption)
        self._pool = dataclasses.replace(pool, object=replace(pool.object, spec=spec))
        self._near = pool.budget + _SPARE_CANDIDATES

    def offers(self, run: Pass) -> Iterator[list[Host]]:
        """Ever more hosts. The first offer from which any gets a slot is the wave."""
        first = next(iter(self._waiting.values()), None)
        if first and self._pool.budget == 1:
            # If nothing makes the allocator pass over the first host, no other can get the only slot.
            ahead = look_ahead(run, self._pool, first.member)
            if not (ahead.blockers or Room(run).refusal(first, ahead)):
                yield [first]
        near = dict(islice(self._waiting.items(), self._near))
        yield list((near | self._waiting_out).values())
        yield list(self._waiting.values())

    def pool_of(self, offered: list[Host]) -> Pool:
        """The pool without the hosts that neither ask for a slot nor use up its budget."""
        members = list((self._out | {host.name: host for host in offered}).values())
        return dataclasses.replace(self._pool, hosts=members + self._leaving, members=members)

    def remove(self, host: Host) -> None:
        self._waiting.pop(host.name, None)
        self._waiting_out.pop(host.name, None)
        if not is_out(host):
            self._out.pop(host.name, None)


def _put_back(run: Pass, host: Host) -> None:
    host.member = run.nodes[host.name] = _returned(host.member)
    host.update(attempt=None, hold=None)


def _is_busy(member: Member) -> bool:
    return member.host is not None and member.host.spec.attempt is not None


def _returned(member: Member) -> Member:
    """As it is once its slot has ended well. An administrator's cordon stays."""
    cordoned = member.cordoned_by_another
    return dataclasses.replace(member, host=None, ready=True, cordoned=cordoned)
