"""Slots across all pools: which pool is served first, and which one yields a slot to a repair."""

from collections.abc import Container, Set

from haulout.api.host import Attempt
from haulout.plan.core.reasons import Reason, Why
from haulout.plan.disruption.budget import (
    ClusterSlots,
)
from haulout.plan.disruption.pool_allocation import Allocation, Candidates, PoolAllocator, seniority
from haulout.plan.disruption.room import Room
from haulout.plan.drain.indexes import once_for_each
from haulout.plan.model.cluster import Pass
from haulout.plan.model.member import Member
from haulout.plan.model.pool import Pool

BEHIND_STUCK = Why(
    "QueuedBehindStuckHost",
    "The host is waiting for {nodes}, which cannot go on without a person",
    "Run `haulout explain {node}` to see why",
    stalls=True,
)


@once_for_each
def _stored_attempts(run: Pass) -> list[tuple[Member, str, Attempt]]:
    """With their nodes and pools. A preview allocates once for each wave, and all waves share this search."""
    return [
        (member, member.host.spec.pool, member.host.spec.attempt)
        for member in run.nodes.values()
        if member.host and member.host.spec.attempt
    ]


class Allocator:
    """Counts the slots that all pools hold, and then gives out each pool's free ones."""

    def __init__(
        self, run: Pass, pools: list[Candidates], assume_proven: Container[tuple[str, str]] = ()
    ) -> None:
        cluster = ClusterSlots(run, {name for each in pools for name in each.repairs_expected}, assume_proven)
        self._cluster, room = cluster, Room(run)
        in_the_way = room.in_the_way()
        self._pools = {each.pool.name: PoolAllocator(run, each, cluster, room) for each in pools}
        # Pools that do not act in this pass still hold what they hold.
        for member, pool_name, attempt in _stored_attempts(run):
            if pool_name not in self._pools:
                cluster.take(pool_name, member, attempt)
        unconfirmed = [
            (*holder, pool) for pool in self._pools.values() for holder in pool.count_held(in_the_way)
        ]
        for host, attempt, pool in sorted(unconfirmed, key=lambda holder: seniority(*holder[:2])):
            pool.confirm(host, attempt)

    def in_turns(self) -> list[str]:
        """The order in which pools should be served, since they share the cap."""
        if len(self._pools) == 1:
            return list(self._pools)
        return sorted(self._pools, key=lambda name: self._pools[name].turn())

    def allocate(self, pool: Pool) -> Allocation:
        allocator = self._pools[pool.name]
        allocation = allocator.allocate()
        if allocator.capped_repairs and not any(each.is_freeing_a_slot for each in self._pools.values()):
            # No pool acts until all have their slots, so the other pool has yet to act on this.
            for other in reversed(self.in_turns()):
                if other != pool.name and self._pools[other].yield_a_drain(allocator.capped_repairs[0]):
                    break
        return allocation

    @property
    def refused_repairs(self) -> dict[str, Reason]:
        return {name: why for pool in self._pools.values() for name, why in pool.refused_repairs.items()}

    def behind(self, stuck: Set[str], waits: tuple[Reason, ...]) -> tuple[Reason, ...]:
        """Says so if one of the waits can be ended only by hosts that are stuck, in whatever pool."""
        queues = (self._cluster.ahead.get(reason) for reason in waits)
        blocked = (frozenset(ahead) for ahead in queues if ahead and ahead <= stuck)
        return tuple(BEHIND_STUCK(nodes=ahead, node=min(ahead)) for ahead in blocked)
