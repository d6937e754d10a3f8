"""What keeps the planner from working at all, or on one pool."""

from haulout.api import names
from haulout.api.external.core import Node
from haulout.api.host import ManagedHost
from haulout.api.meta import Condition, Count, Model, Object
from haulout.api.policy import QuarantinedRelease
from haulout.api.pool import HostPool
from haulout.api.state import HostPoolState, HostRevision
from haulout.plan.core.reasons import Reason, Why, bounded
from haulout.plan.core.snapshot import Query
from haulout.plan.model.cluster import Pass

ESSENTIAL: tuple[type[Object], ...] = (
    HostPool,
    HostPoolState,
    HostRevision,
    ManagedHost,
    Node,
    QuarantinedRelease,
)
_PATIENCE_SECONDS = 60

_UNREADABLE = "{kind} objects cannot be read: {problem}"
UNREADABLE = Why("InputUnknown", _UNREADABLE, "Haulout keeps trying, and nothing changes until it can")
STILL_UNREADABLE = Why(
    "InputUnknown", _UNREADABLE, "Restore access to them. No host is disrupted until then", stalls=True
)
NOT_INSTALLED = Why(
    "CRDMissing",
    "The CRD of {kind} is not installed",
    "Apply the output of `haulout crds`, or stop the controller and run `haulout release --all`",
    stalls=True,
)
POOL_UNREADABLE = Why(
    "PoolUnreadable",
    "This version of Haulout cannot read the pool: {problem}",
    "Correct the pool, or run the version that it was written for",
    stalls=True,
)


class _OutlineStatus(Model, frozen=True):
    observed_generation: Count = 0
    conditions: tuple[Condition, ...] = ()


class PoolOutline(Object, frozen=True, kw_only=True):
    """What every version can read of a pool, which is enough to tell its owner that the rest is not."""

    API_VERSION = names.API_VERSION
    KIND = HostPool.KIND
    PLURAL = HostPool.PLURAL

    status: _OutlineStatus = _OutlineStatus()


def missing_inputs(run: Pass) -> list[Reason]:
    return [problem for kind in ESSENTIAL if (problem := missing_input(run, kind))]


def missing_input(run: Pass, kind: type[Object]) -> Reason | None:
    objects = run.snapshot.read(kind)
    if objects.error:
        lasting = run.reached(run.snapshot.unknown_since.get(Query(kind), run.now), _PATIENCE_SECONDS)
        return (STILL_UNREADABLE if lasting else UNREADABLE)(kind=kind.KIND, problem=objects.error)
    return None if objects.installed else NOT_INSTALLED(kind=kind.KIND)


def has_just_lost_an_input(run: Pass) -> bool:
    return any(not run.reached(since, _PATIENCE_SECONDS) for since in run.snapshot.unknown_since.values())


def unreadable_pools(run: Pass) -> list[tuple[PoolOutline, Reason]]:
    problems = run.snapshot.read(HostPool).malformed
    outlines = run.snapshot.read(PoolOutline) if problems else ()
    return [
        (each, POOL_UNREADABLE(problem=bounded(problems[each.name], 500)))
        for each in outlines
        if each.name in problems
    ]
