"""What the API server accepts in a pool, but Haulout cannot use."""

from collections.abc import Iterator

from haulout.api import limits
from haulout.api.images import parse_image
from haulout.api.release import path_problem
from haulout.plan.core.reasons import Why
from haulout.plan.model.pool import Pass, Pool
from haulout.plan.model.windows import zone_problem

INVALID = Why("InvalidSpec", "{field}: {problem}", "correct it", stalls=True)


def validate(run: Pass, pool: Pool) -> None:
    for field, problem in _problems(run, pool):
        if problem:
            reject(pool, field, problem)


def reject(pool: Pool, field: str, problem: str) -> None:
    reason = INVALID(field=field, problem=problem)
    pool.holds.append(reason)
    pool.faults.append(reason)


def _problems(run: Pass, pool: Pool) -> Iterator[tuple[str, str | None]]:
    spec = pool.spec
    yield "spec.nodeSelector", spec.node_selector.problem()
    if spec.bootc:
        try:
            parse_image(spec.bootc.image)
        except ValueError as error:
            yield "spec.bootc.image", str(error)
        for file in spec.bootc.files:
            yield "spec.bootc.files", path_problem(file.path)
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
