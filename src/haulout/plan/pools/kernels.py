"""Since when a `packages` pool has run each kernel, for the pools that name it in `rollout.after`."""

from collections import defaultdict

from msgspec.structs import replace

from haulout.api import names
from haulout.api.release import Release, kernel_order
from haulout.api.state import SIGHTINGS, Run
from haulout.plan.drivers import driver_for
from haulout.plan.model.cluster import Pass
from haulout.plan.model.host import Host
from haulout.plan.model.pool import Pool
from haulout.plan.pools.canary import after_problem
from haulout.plan.pools.findings import Findings
from haulout.plan.pools.revisions import counts_as_soak


def record_kernel_runs(run: Pass, pool: Pool, found: Findings) -> None:
    if not driver_for(pool.spec.driver).installs_own_updates or pool.object.deleting:
        return
    found.faults += filter(None, [after_problem(run, pool)])
    groups = _by_architecture(pool) if counts_as_soak(run, pool) else []
    running = {kernels.running for hosts in groups for host in hosts if (kernels := host.member.kernels)}
    runs = [
        each if each.until or each.release.id in running else replace(each, until=run.now)
        for each in pool.state.runs
    ]
    begun = {each.release.id for each in runs if each.until is None}
    everywhere = set() if pool.unreadable else {_oldest_kernel(hosts) for hosts in groups}
    new = [Run("", Release(version=kernel), run.now) for kernel in sorted(everywhere - begun - {""})]
    # Runs that have ended make room first, and one that finds no room never begins.
    runs = sorted([*runs, *new[: SIGHTINGS - len(begun)]], key=lambda each: each.until is None)
    pool.update(runs=tuple(runs[-SIGHTINGS:]))


def has_run_everywhere(pool: Pool, release: Release) -> bool:
    return any(each.release.id == release.id for each in pool.state.runs)


def _by_architecture(pool: Pool) -> list[list[Host]]:
    groups: dict[str, list[Host]] = defaultdict(list)
    for host in pool.members:
        groups[host.member.node.metadata.labels.get(names.ARCHITECTURE_LABEL, "")].append(host)
    return list(groups.values())


def _oldest_kernel(hosts: list[Host]) -> str:
    """Every host runs this one or a later one. Empty while one has not reported, or is trying a kernel."""
    running = set()
    for host in hosts:
        kernels, attempt = host.member.kernels, host.spec.attempt
        if kernels is None or (attempt and attempt.kernels and (attempt.goal or not attempt.kernels.next)):
            return ""
        running.add(kernels.running)
    return min(sorted(running), key=kernel_order)
