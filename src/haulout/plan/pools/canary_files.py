"""`rollout.after` for files: a change of files soaks first in each canary pool that receives it too."""

from collections.abc import Iterator
from itertools import pairwise

from haulout.api.release import File
from haulout.api.state import HostRevision, Run
from haulout.plan.core.reasons import Reason
from haulout.plan.drivers import driver_for
from haulout.plan.model.cluster import Pass
from haulout.plan.model.pool import Pool
from haulout.plan.pools.findings import Findings
from haulout.plan.pools.platform import platform_inputs
from haulout.plan.pools.render import by_path, changed_paths, render_files

Changes = dict[str, File | None]
"""By path. None stands for a file that is removed."""


def shared_changes(run: Pass, pool: Pool, revision: HostRevision, canary: Pool) -> Changes:
    """What the revision would change in the pool, and the canary has taken or is to take as well."""
    before, after = by_path(pool.deployed.spec.files if pool.deployed else ()), by_path(revision.spec.files)
    changes: Changes = {path: after.get(path) for path in sorted(changed_paths(before, after))}
    if not changes:
        return {}
    # Its earlier targets count too, so a file that the canary has backed out of stays untried.
    taken = (canary.revisions.get(entry.revision) for entry in canary.state.history)
    versions = [*(by_path(each.spec.files) for each in taken if each), _wanted(run, canary)]

    def is_shared(path: str, file: File | None) -> bool:
        seen = [version.get(path) for version in versions]
        return file in seen if file else any(old and not new for old, new in pairwise(seen))

    return {path: file for path, file in changes.items() if is_shared(path, file)}


def _wanted(run: Pass, pool: Pool) -> dict[str, File]:
    """From its inputs, because its revision may come a moment later, or wait for approval."""
    own = driver_for(pool.spec.driver).files(pool.spec)
    platform = platform_inputs(run, pool, Findings(pool.object), own)
    if isinstance(platform, Reason):
        last_good = pool.pending or pool.target
        platform = last_good.spec.platform if last_good else ()
    return by_path(render_files(own, platform))


def runs_with(canary: Pool, changes: Changes) -> Iterator[Run]:
    """The times during which all of the canary's hosts had these changes, the latest first."""
    for period in reversed(canary.stored.spec.revision_runs if canary.stored else ()):
        if revision := canary.revisions.get(period.revision):
            files = by_path(revision.spec.files)
            if all(files.get(path) == file for path, file in changes.items()):
                yield period
            elif any(file is None and path in files for path, file in changes.items()):
                return  # The time before the file was added does not show that it can be removed.
