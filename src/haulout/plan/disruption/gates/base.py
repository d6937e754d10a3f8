"""What a gate is."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto
from functools import cached_property

from haulout.plan.core.reasons import Reason
from haulout.plan.model.causes import Need, Traits
from haulout.plan.model.cluster import Pass
from haulout.plan.model.host import Host
from haulout.plan.model.pool import Pool, PoolDecision
from haulout.plan.model.workloads import recovery_reason
from haulout.plan.pools.departed import is_awaited


class GateInput:
    """What a check may read about its pool."""

    def __init__(self, run: Pass, pool: Pool, decision: PoolDecision) -> None:
        self.run, self.pool, self.decision = run, pool, decision

    def waits_for_others(self, need: Need) -> bool:
        """Other pools and other people's upgrades never hold a way back."""
        traits = self.run.traits[need.cause]
        return not (traits.goes_back or (traits.changes_release and self._owner_went_back))

    def is_quarantined(self, need: Need) -> bool:
        return need.goal is not None and self.run.quarantine_on(need.goal) is not None

    @cached_property
    def unrecovered_workloads(self) -> list[Reason]:
        run, pool = self.run, self.pool
        records = {each.node: each for each in pool.state.moved if is_awaited(pool, each)}
        records |= {h.name: h.spec.moved for h in pool.members if h.spec.moved and not h.spec.attempt}
        return list(filter(None, (recovery_reason(run, pool, *record) for record in records.items())))

    @cached_property
    def upgrading_since(self) -> dict[str, datetime]:
        return {each.source: each.since for each in self.pool.state.disturbances}

    @cached_property
    def _owner_went_back(self) -> bool:
        pool = self.pool
        return not pool.deployed_order and any(
            each.cause in ("Undo", "Revert") for each in pool.rollout_entries
        )


class Blocks(Enum):
    STAGING = auto()
    """The download, and so the slot too."""
    SLOT = auto()
    """The slot and the grant. A gate that closes before the grant is claimed gives the host back."""


@dataclass(frozen=True)
class _Gate:
    blocks: Blocks
    applies_to: Callable[[Traits], bool]
    expedite_lifts: bool


@dataclass(frozen=True)
class PoolGate(_Gate):
    """It gives the same answer for every host of a pool, so it is asked once."""

    check: Callable[[GateInput, Need], Iterable[Reason]]


HostCheck = Callable[[GateInput, Host, Need], Iterable[Reason]]


@dataclass(frozen=True)
class HostGate(_Gate):
    check: HostCheck
    routine: bool = False
    """Its reasons are shown for the pool, and not written to each host's status."""
