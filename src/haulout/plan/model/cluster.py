"""Everything that one pass knows about the cluster."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from haulout.api.external.core import Lease
from haulout.api.host import Cause
from haulout.api.release import Goal
from haulout.plan.core.context import Context
from haulout.plan.core.snapshot import Input
from haulout.plan.model.causes import Traits
from haulout.plan.model.maintenance import Maintenance
from haulout.plan.model.member import Member
from haulout.plan.model.pool import Pool
from haulout.plan.model.quarantine import Quarantine
from haulout.plan.model.upgrades import Upgrade


@dataclass(kw_only=True)
class Pass(Context):
    traits: Mapping[Cause, Traits]
    upgrades: tuple[Upgrade, ...]
    leases: Input[Lease]
    quarantines: list[Quarantine]
    """One that a pool creates in this pass is added at once, so that it holds every other pool too."""
    maintenance: Maintenance
    nodes: dict[str, Member] = field(default_factory=dict)
    """Every node, in a pool or not."""
    pools: dict[str, Pool] = field(default_factory=dict)
    stand_ins: dict[str, Pool] = field(default_factory=dict)
    """For hosts whose pool is gone, and for those that are in no pool and only here for their maintenance."""
    proofs: dict[tuple[str, str | None], bool | None] = field(default_factory=dict)
    """A cache for `is_proven`."""

    @property
    def pools_and_stand_ins(self) -> dict[str, Pool]:
        return self.pools | self.stand_ins

    def quarantine_on(self, goal: Goal) -> Quarantine | None:
        for quarantine in self.quarantines:
            if quarantine.covers(goal):
                return quarantine
        return None

    def quarantine_on_target(self, pool: Pool) -> Quarantine | None:
        return self.quarantine_on(goal) if (goal := pool.target_goal) else None
