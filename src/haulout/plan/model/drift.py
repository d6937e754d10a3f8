"""A host that leaves its release by itself, or by someone's hand. That is no cause for a reboot."""

from haulout.api.host import Goal
from haulout.plan.core.reasons import Reason, Why, short
from haulout.plan.model.pool import Case, Pool

DRIFTED = Why(
    "Drifted",
    "it had run {revision}, and now runs {other}, which is not Haulout's doing",
    "`haulout retry {pool} --node {node}` takes it back, or skip the node",
    stalls=True,
)


def has_run(pool: Pool, case: Case, target: Goal) -> bool:
    """A deployment vouches for every host that was there, which spares a write to each."""
    deployed_at = pool.state.history[-1].deployed_at if pool.state.history else None
    joined = case.spec.joined_at
    return case.spec.verified_on == target.id or bool(joined and deployed_at and joined < deployed_at)


def note_arrival(pool: Pool, case: Case, target: Goal) -> None:
    """For a host that runs the target."""
    if pool.state.deployed == target.revision and not case.spec.attempt and not has_run(pool, case, target):
        case.update(verified_on=target.id)
    if case.spec.drifted_at or case.spec.retry:
        case.update(drifted_at=None, retry=False)


def is_adrift(pool: Pool, case: Case, target: Goal) -> bool:
    """For a host that does not run the target."""
    spec = case.spec
    failed_it = spec.last_failure is not None and spec.last_failure.content == target.content
    return (
        not (spec.attempt and spec.attempt.goal)
        and not (spec.retry or failed_it)
        and has_run(pool, case, target)
    )


def drift_reason(pool: Pool, case: Case, target: Goal) -> Reason:
    booted = case.member.agent and case.member.agent.booted
    other = short(booted.id) if booted and not target.release.matches(booted) else "other files"
    return DRIFTED(revision=target.revision, other=other, pool=pool.name, node=case.name)
