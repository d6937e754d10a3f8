"""Nodes that something else updates."""

from collections.abc import Iterator

from haulout.api.policy import QuarantineSpec
from haulout.api.pool import PoolSpec
from haulout.api.release import Release
from haulout.api.state import Followed
from haulout.plan.drivers.base import PoolDriver, Resolved
from haulout.plan.model.cluster import Pass
from haulout.plan.model.pool import Pool


class ExternalPools(PoolDriver):
    has_agent = False
    has_target = False
    no_undo = "an external pool has no revisions, because something else updates its nodes"

    def source(self, spec: PoolSpec) -> str:
        return ""

    def resolve(self, run: Pass, pool: Pool, followed: Followed | None) -> Resolved:
        return Resolved()

    def problems(self, spec: PoolSpec) -> Iterator[tuple[str, str | None]]:
        if spec.health and not any(step.action == "Template" for step in spec.health.repairs):
            yield (
                "spec.health.repairs",
                "an external pool has no agent to reboot its nodes, so it needs a Template step",
            )

    def quarantine_for(self, release: Release) -> tuple[str, QuarantineSpec]:
        raise ValueError("an external pool has no release to quarantine")
