"""What an undo would do to a pool's hosts."""

from collections.abc import Iterable
from dataclasses import dataclass

from haulout.api.host import ManagedHost
from haulout.api.pool import HostPool
from haulout.api.state import HostRevision, StateSpec
from haulout.plan.model.undo import past_of


@dataclass(frozen=True)
class UndoPreview:
    pool: HostPool
    target: HostRevision | None
    """What the pool leaves."""
    revision: HostRevision
    reboots: list[str]
    is_rolling: bool
    """More hosts may take the target before the undo is handled."""
    was_backed_out: bool


def preview_undo(
    pool: HostPool,
    state: StateSpec,
    revisions: dict[str, HostRevision],
    hosts: Iterable[ManagedHost],
    to: str,
) -> UndoPreview:
    goal = state.goal_of(revisions[to])
    members = [host for host in hosts if not host.spec.offboarding_since]

    def must_reboot(host: ManagedHost) -> bool:
        agent, attempt = host.status.agent, host.spec.attempt
        if agent and agent.may_reboot and attempt and attempt.goal:
            return attempt.goal.content != goal.content
        return not (agent and agent.runs(goal))

    reboots = sorted(host.name for host in members if must_reboot(host))
    return UndoPreview(
        pool,
        revisions.get(state.target),
        revisions[to],
        reboots,
        is_rolling=state.target not in ("", to) and len(reboots) < len(members),
        was_backed_out=past_of(state, revisions).backed_out(revisions[to]) is not None,
    )
