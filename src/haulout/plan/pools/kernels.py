"""Since when a `packages` pool has run each kernel, for the pools that name it in `rollout.after`."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache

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
    everywhere = (
        set() if pool.unreadable else {each for hosts in groups for each in _oldest_of_each_flavour(hosts)}
    )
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


@lru_cache(maxsize=256)
def _flavour(kernel: str) -> tuple[str, ...]:
    """The words in its name, such as `el9`, or `deb13` and `cloud`. Without any, it may be of any flavour."""
    return tuple(re.findall("[A-Za-z]+[0-9]*", kernel))


def _oldest_of_each_flavour(hosts: list[Host]) -> Iterator[str]:
    """A RHEL host never gets Debian's kernel, so it must not keep that from having run everywhere."""
    flavours = {_flavour(kernels.running) for host in hosts if (kernels := host.member.kernels)}
    for flavour in flavours - {()} or {()}:
        oldest = _oldest_kernel([host for host in hosts if _may_get(host, flavour)])
        if _flavour(oldest) in (flavour, ()):
            yield oldest


def _may_get(host: Host, flavour: tuple[str, ...]) -> bool:
    kernels = host.member.kernels
    return kernels is None or _flavour(kernels.running) in (flavour, ()) or _flavour(kernels.next) == flavour


def _oldest_kernel(hosts: list[Host]) -> str:
    """Every host runs this one or a later one. Empty while one has not reported, or is trying a kernel."""
    running = set()
    for host in hosts:
        kernels, attempt = host.member.kernels, host.spec.attempt
        if kernels is None or (attempt and attempt.kernels and (attempt.goal or not attempt.kernels.next)):
            return ""
        running.add(kernels.running)
    return min(sorted(running), key=kernel_order)
