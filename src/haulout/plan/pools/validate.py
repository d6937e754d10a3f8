"""What the API server accepts in a pool, but Haulout cannot use."""

from collections.abc import Iterator

from haulout.api import limits
from haulout.plan.core.reasons import Category, Why
from haulout.plan.drivers import driver_for
from haulout.plan.model.cluster import Pass
from haulout.plan.model.pool import Pool
from haulout.plan.model.windows import zone_problem
from haulout.plan.pools.findings import Findings

INVALID = Why(
    "InvalidSpec", "{field}: {problem}", "Correct that field", stalls=True, category=Category.INVALID_SPEC
)


def validate(run: Pass, pool: Pool, found: Findings) -> None:
    for field, problem in _problems(run, pool):
        if problem:
            reject(found, field, problem)


def reject(found: Findings, field: str, problem: str) -> None:
    reason = INVALID(field=field, problem=problem)
    found.blockers.append(reason)
    found.faults.append(reason)


def _problems(run: Pass, pool: Pool) -> Iterator[tuple[str, str | None]]:
    spec = pool.spec
    yield "spec.nodeSelector", spec.node_selector.problem()
    if (ignored := spec.disruption.ignored_pods) is not None:
        yield "spec.disruption.ignoredPods", ignored.problem()
    yield from driver_for(spec.driver).problems(spec)
    for window in spec.rollout.windows:
        yield "spec.rollout.windows", zone_problem(window.time_zone)
    if (
        len(run.pools) > limits.POOLS
        and sum(_age(p) < _age(pool) for p in run.pools.values()) >= limits.POOLS
    ):
        yield "metadata", f"the cluster has more than the limit of {limits.POOLS} pools"


def _age(pool: Pool) -> tuple[float, str]:
    created = pool.object.metadata.creation_timestamp
    return created.timestamp() if created else 0, pool.name
