"""Bottlerocket hosts, whose agents report the versions on offer."""

from haulout.api.policy import QuarantineSpec
from haulout.api.pool import PoolSpec
from haulout.api.release import Release, version_order
from haulout.api.state import Followed
from haulout.plan.core.reasons import Why
from haulout.plan.drivers.base import PoolDriver, Resolved
from haulout.plan.model.cluster import Pass
from haulout.plan.model.pool import Pool

NO_OFFERS = Why(
    "Resolving", "No host has yet said which versions it is offered", "Haulout goes on when an agent reports"
)


class BottlerocketPools(PoolDriver):
    has_agent = True
    has_target = True
    changes_host_settings = True
    source_field = "spec.bottlerocket.version"

    def source(self, spec: PoolSpec) -> str:
        assert spec.bottlerocket is not None
        return spec.bottlerocket.version

    def resolve(self, run: Pass, pool: Pool, followed: Followed | None) -> Resolved:
        source = self.source(pool.spec)
        if source != "latest":
            return Resolved((Release(version=source.removeprefix("v")), run.now))
        # What hosts run counts too, so that `latest` takes none of them backwards.
        versions = {followed.releases[-1].version} if followed else set()
        for host in pool.members:
            if (agent := host.member.agent) and agent.booted and agent.booted.version:
                versions.update(agent.offered, [agent.booted.version])
        if not versions:
            return Resolved(blocker=NO_OFFERS() if pool.members else None)
        return Resolved((Release(version=max(sorted(versions), key=version_order)), run.now))

    def quarantine_for(self, release: Release) -> tuple[str, QuarantineSpec]:
        return f"version-{release.version.lower()}", QuarantineSpec(version=release.version)
