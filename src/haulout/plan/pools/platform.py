"""The platform's inputs for one pool."""

from haulout.api import limits, names
from haulout.api.policy import PlatformConfig
from haulout.api.release import File, path_problem
from haulout.api.state import PlatformInput
from haulout.plan.core.reasons import Category, Reason, Why, some
from haulout.plan.drivers import driver_for
from haulout.plan.model.cluster import Pass
from haulout.plan.model.pool import Pool
from haulout.plan.pools.findings import Findings
from haulout.plan.pools.render import Platform, files_problem, normal

_KEPT = "The pool keeps the last valid files until then"
UNKNOWN = Why(
    "PlatformUnknown", "PlatformConfigs cannot be read: {problem}", f"Restore access to them. {_KEPT}"
)
BROKEN = Why(
    "InvalidSpec",
    "{problem}",
    f"The platform team must correct it. {_KEPT}",
    stalls=True,
    category=Category.INVALID_SPEC,
)
OVERRIDDEN = Why("OwnerWins", "The pool's own files override PlatformConfig/{config} at {paths}")


def platform_inputs(
    run: Pass, pool: Pool, found: Findings, owner_files: tuple[File, ...]
) -> Platform | Reason:
    """The matching PlatformConfigs, or why they are unknown, which is not the same as none."""
    if not driver_for(pool.spec.driver).files_field:
        return ()
    configs = run.snapshot.read(PlatformConfig)
    if not configs.known or configs.malformed:
        return UNKNOWN(problem=configs.error or f"{some(configs.malformed)} is malformed")
    if len(configs.items) > limits.PLATFORM_CONFIGS:
        return BROKEN(problem=f"there are more than the limit of {limits.PLATFORM_CONFIGS} PlatformConfigs")

    # Selecting on a label that follows from the selection would never settle.
    labels = {key: value for key, value in pool.object.metadata.labels.items() if key != names.PENDING_LABEL}
    inputs = []
    for name, config in sorted(configs.items.items()):
        if problem := config.spec.pool_selector.problem():
            return BROKEN(problem=f"PlatformConfig/{name}: {problem}")
        if config.spec.pool_selector.matches(labels) and config.spec.files:
            inputs.append(PlatformInput(name, config.spec.reason, normal(config.spec.files)))
    platform = tuple(inputs)
    if problem := _disagreement(platform) or files_problem(owner_files, platform):
        return BROKEN(problem=problem)

    owners = {file.path for file in owner_files}
    for source in platform:
        if paths := frozenset(file.path for file in source.files) & owners:
            found.remarks.append(OVERRIDDEN(config=source.name, paths=paths))
    return platform


def _disagreement(platform: Platform) -> str | None:
    writers: dict[str, tuple[str, File]] = {}
    for source in platform:
        for file in source.files:
            if problem := path_problem(file.path):
                return f"PlatformConfig/{source.name}: {problem}"
            first, theirs = writers.setdefault(file.path, (source.name, file))
            if theirs != file:
                return f"PlatformConfig/{first} and PlatformConfig/{source.name} disagree on {file.path}"
    return None
