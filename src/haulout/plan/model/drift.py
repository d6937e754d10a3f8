"""A host that leaves its release by itself, or by someone's hand. That is no cause for a reboot."""

from haulout.api.release import Goal
from haulout.plan.core.reasons import Category, Reason, Why, short
from haulout.plan.model.host import Host
from haulout.plan.model.pool import Pool

DRIFTED = Why(
    "Drifted",
    "The host had run {revision}, and something other than Haulout has moved it to {other}",
    "Run `haulout retry {pool} --node {node}` to take it back, or skip the node",
    stalls=True,
    category=Category.NODE_DEGRADED,
)


def has_run(pool: Pool, host: Host, target: Goal) -> bool:
    """Hosts that joined before the rollout finished count as verified, which spares a write to each."""
    spec = host.spec
    return spec.verified_on == target.id or bool(spec.joined_at and spec.joined_order < pool.deployed_order)


def note_arrival(pool: Pool, host: Host, target: Goal) -> None:
    """For a host that runs the target."""
    if pool.state.deployed == target.revision and not host.spec.attempt and not has_run(pool, host, target):
        host.update(verified_on=target.id)
    if host.spec.drifted_at or host.spec.retry:
        host.update(drifted_at=None, retry=False)


def has_drifted(pool: Pool, host: Host, target: Goal) -> bool:
    """For a host that does not run the target."""
    spec = host.spec
    failed_it = spec.last_failure is not None and spec.last_failure.content == target.content
    return (
        not (spec.attempt and spec.attempt.goal)
        and not (spec.retry or failed_it)
        and has_run(pool, host, target)
    )


def drift_reason(pool: Pool, host: Host, target: Goal) -> Reason:
    booted = host.member.agent and host.member.agent.booted
    other = short(booted.id) if booted and not target.release.matches(booted) else "other files"
    return DRIFTED(revision=target.revision, other=other, pool=pool.name, node=host.name)
