"""Hosts whose own tools install updates. The pool has no target: each host's next kernel is its release."""

import re

from haulout.api.host import Step
from haulout.api.packages import Sentinel
from haulout.api.policy import QuarantineSpec
from haulout.api.pool import PoolSpec
from haulout.api.release import Release
from haulout.api.state import Followed
from haulout.plan.core.objects import fingerprint
from haulout.plan.drivers.base import PoolDriver, Resolved
from haulout.plan.model.asking import has_failed_next_kernel
from haulout.plan.model.cluster import Pass
from haulout.plan.model.host import Host
from haulout.plan.model.pool import Pool


class PackagePools(PoolDriver):
    has_agent = True
    has_target = False
    installs_own_updates = True
    no_undo = (
        "a packages pool has no revisions, because its hosts' own tools install their updates. "
        "To go back, change the packages on the hosts, then run `haulout reboot`"
    )

    def source(self, spec: PoolSpec) -> str:
        return ""

    def resolve(self, run: Pass, pool: Pool, followed: Followed | None) -> Resolved:
        return Resolved()

    def sentinel(self, spec: PoolSpec) -> Sentinel | None:
        assert spec.packages is not None
        return spec.packages.sentinel

    def is_up_to_date(self, host: Host) -> bool:
        spec, agent, report = host.spec, host.member.agent, host.member.packages
        if agent is None or agent.error or report is None:
            return False
        rebooting = spec.attempt and spec.attempt.kernels and spec.attempt.step is Step.REBOOTING
        unfinished = rebooting or spec.asking or spec.broken_by_update or has_failed_next_kernel(host)
        return report.reboot_needed == "No" and report.manager in ("Idle", "Running") and not unfinished

    def tally(self, up_to_date: int, hosts: int) -> str:
        return f"{up_to_date} of {hosts} hosts are known to need no reboot"

    def quarantine_for(self, release: Release) -> tuple[str, QuarantineSpec]:
        """A name has no `+`, `_` or capitals, so a fingerprint keeps apart kernels that differ in those."""
        kernel = release.version
        plain = re.sub(r"[^a-z0-9]{2,}|[^a-z0-9.]", "-", kernel.lower()).strip("-.")
        suffix = "" if plain == kernel else f"-{fingerprint(kernel, length=5)}"
        return f"kernel-{plain}{suffix}", QuarantineSpec(version=kernel)
