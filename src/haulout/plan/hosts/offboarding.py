"""Letting a host go: first its attempt, then the agent's work, then the Node, and the ManagedHost last."""

from datetime import timedelta

from msgspec.structs import replace

from haulout.api.host import Hold, ManagedHost
from haulout.api.patch import merge_patch
from haulout.plan.core.actions import Note, Patch, key_of
from haulout.plan.core.objects import drop_finalizer, has_finalizer, remove
from haulout.plan.core.reasons import Why, short
from haulout.plan.disruption.remediation import awaits_replacement, clean_up
from haulout.plan.model.node_lease import holds_lease
from haulout.plan.model.node_marks import Posture, mark, offboard
from haulout.plan.model.pool import Case, Pass, Pool

_AGENT_PATIENCE = timedelta(minutes=5)

UNDOING = Why("Releasing", "its agent is undoing what it staged and set", "its answer, or {until}")
CLEANING = Why("Releasing", "removing Haulout's marks")


def begin_release(run: Pass, case: Case) -> None:
    if not case.spec.releasing_since:
        case.update(releasing_since=run.now, desired=None, ailment=None)


def finish_release(run: Pass, pool: Pool, case: Case) -> None:
    """For a stored host that is releasing."""
    host, member, agent = case.host, case.member, case.member.agent
    assert host.spec.releasing_since is not None
    # Without its agent and its cordon, a host that may yet revert would reboot while in service.
    until = max(filter(None, (host.spec.releasing_since + _AGENT_PATIENCE, host.may_revert_until)))
    unanswered = (agent is not None and not agent.released) or (
        agent is None and host.spec.original is not None
    )
    if (unanswered or host.spec.remediations) and until > run.now:
        case.waits += (UNDOING(until),)
        return
    case.waits += (CLEANING(),)
    if patch := offboard(member.node, host):
        if run.take_chore(key_of(member.node)):
            run.write(patch)
    elif not holds_lease(run, case.name) and _is_on_record(pool, host) and run.take_chore(key_of(host)):
        notes = _unreached(pool, host, "Its agent did not answer") if unanswered else ()
        run.write(remove(host, notes))


def _unreached(pool: Pool, host: ManagedHost, why: str) -> tuple[Note, ...]:
    agent = host.status.agent
    staged = short(agent.staged.id) if agent and agent.staged else "a release"
    reboot = ", and its claimed reboot may still happen" if agent and agent.may_reboot else ""
    message = f"{why}: {staged} may still be staged on {host.name}{reboot}"
    return tuple(Note(about, "ReleaseIncomplete", message, warning=True) for about in (host, pool.object))


def _may_have_leftovers(host: ManagedHost) -> bool:
    agent, spec = host.status.agent, host.spec
    locked = spec.driver == "bottlerocket" and spec.original is not None
    return bool(spec.desired or locked or (agent and (agent.staged or agent.armed or agent.may_reboot)))


def replace_host(run: Pass, pool: Pool, case: Case) -> None:
    """Someone deleted a member's ManagedHost. The Node carries over what the next one must know."""
    spec, member = case.host.spec, case.member
    case.waits += (CLEANING(),)
    posture = Posture(
        pool.name,
        None if spec.driver == "external" else spec.driver,
        original=spec.original,
        closed=spec.hold is not None,
        retry=spec.retry or spec.broken_by_update,
    )
    if patch := mark(member.node, posture, run.now):
        run.write(patch)
    elif _is_on_record(pool, case.host):
        run.write(drop_finalizer(case.host))


def forget_gone(run: Pass, pool: Pool) -> None:
    """A deleted Node takes its slot with it. One recreated under the same name is a new host."""
    for host in pool.gone:
        if host.name not in run.nodes and awaits_replacement(run, host):
            continue
        clean_up(run, host)
        if (until := host.may_revert_until) and not run.reached(until):
            _await_confirmation(run, pool, host)
            continue
        if (
            _is_on_record(pool, host)
            and (has_finalizer(host) or not host.deleting)
            and run.take_chore(key_of(host))
        ):
            notes = _unreached(pool, host, "Its Node was deleted") if _may_have_leftovers(host) else ()
            run.write(remove(host, notes))


def _await_confirmation(run: Pass, pool: Pool, host: ManagedHost) -> None:
    """For a host that may still revert. If its Node registers again, it needs an agent and a cordon."""
    if attempt := host.spec.attempt:
        spec = replace(host.spec, attempt=None, grant=None, desired=None, hold=Hold(attempt.cause))
        run.write(Patch(host, {"spec": merge_patch(host.spec, spec)}))
    elif successor := run.nodes.get(host.name):
        run.write(mark(successor.node, Posture(pool.name, host.spec.driver, closed=True), run.now))


def _is_on_record(pool: Pool, host: ManagedHost) -> bool:
    """Whether the pool's stored state has whatever evidence this host holds."""
    if pool.stored and host.spec.repairs and pool.stored.spec.past_repairs != pool.state.past_repairs:
        return False
    stored = pool.stored.spec.outcomes if pool.stored else pool.state.outcomes
    evidence = (host.spec.last_outcome, host.spec.last_failure)
    return all(each in stored or each not in pool.state.outcomes for each in evidence if each)
