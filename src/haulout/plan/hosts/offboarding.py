"""Letting a host go: first its attempt, then the agent's work, then the Node, and the ManagedHost last."""

import dataclasses
from datetime import timedelta

from msgspec.structs import replace

from haulout.api.host import Attempt, Cause, Hold, HostSpec, ManagedHost, Result
from haulout.api.pool import HostPool
from haulout.plan.core.actions import Event, Patch, key_of
from haulout.plan.core.objects import drop_finalizer, has_finalizer, remove
from haulout.plan.core.reasons import Reason, Why, short
from haulout.plan.disruption.steps.remediation import clean_up
from haulout.plan.disruption.transitions import Trigger, moved
from haulout.plan.drivers import driver_for
from haulout.plan.hosts.history import host_patch
from haulout.plan.model.cluster import Pass
from haulout.plan.model.failures import story
from haulout.plan.model.host import Host
from haulout.plan.model.node_lease import holds_lease, lease_refusal
from haulout.plan.model.node_marks import DesiredNodeState, mark, offboard
from haulout.plan.model.outcomes import verdict_on_deleted
from haulout.plan.model.pool import Pool
from haulout.plan.model.remediations import awaits_replacement, keeps_slot, slot_deadline
from haulout.plan.model.removal import removal_obstacle

_AGENT_PATIENCE = timedelta(minutes=5)

UNDOING = Why(
    "Releasing", "The agent is undoing what it staged and set", "Haulout waits for that until {until}"
)
CLEANING = Why("Releasing", "Haulout is removing its labels, annotations and taints")


def agent_label(spec: HostSpec) -> str | None:
    """The value of the label that brings an agent to the Node."""
    return spec.driver if driver_for(spec.driver).has_agent else None


def begin_offboarding(run: Pass, host: Host) -> None:
    if not host.spec.offboarding_since:
        host.update(offboarding_since=run.now, desired=None, unhealthy=None)


def finish_offboarding(run: Pass, pool: Pool, host: Host) -> Reason:
    """For a host whose offboarding is stored. Returns what it waits for."""
    stored, member, agent = host.stored, host.member, host.member.agent
    assert stored.spec.offboarding_since is not None
    # Without its agent and its cordon, a host that may yet revert would reboot while in service.
    until = max(filter(None, (stored.spec.offboarding_since + _AGENT_PATIENCE, stored.may_revert_until)))
    unanswered = (agent is not None and not agent.released) or (
        agent is None and stored.spec.original is not None
    )
    if (unanswered or stored.spec.remediations) and until > run.now:
        return UNDOING(until)
    warnings = _unreached(run, pool, stored, "Its agent did not answer") if unanswered else ()
    if patch := offboard(member.node, stored):
        if run.reserve_low_priority_write(key_of(member.node)):
            # This write takes the agent away. The warning must not wait for a later step, which may be stuck.
            run.write(dataclasses.replace(patch, events=patch.events + warnings))
    elif holds_lease(run, host.name):
        return lease_refusal(run, host.name) or CLEANING()
    elif stored.deleting and not has_finalizer(stored):
        return removal_obstacle(run, stored) or CLEANING()
    elif _is_on_record(pool, stored) and run.reserve_low_priority_write(key_of(stored)):
        run.write(remove(stored, warnings))
    return CLEANING()


def _unreached(run: Pass, pool: Pool, stored: ManagedHost, why: str) -> tuple[Event, ...]:
    agent = stored.status.agent
    staged = short(agent.staged.id) if agent and agent.staged else "a release"
    reboot = ", and its claimed reboot may still happen" if agent and agent.may_reboot else ""
    message = f"{why}: {staged} may still be staged on {stored.name}{reboot}"
    if _may_be_cleaning_up(run, stored):
        message += f", and the next boot of {stored.name} may try the release that failed"
    return tuple(Event(about, "ReleaseIncomplete", message, warning=True) for about in (stored, pool.object))


def _may_have_leftovers(run: Pass, stored: ManagedHost) -> bool:
    agent, spec = stored.status.agent, stored.spec
    # An agent that was told to let go, and has not answered, may not have reported its download either.
    unanswered = spec.offboarding_since is not None and not (agent and agent.released)
    changed = spec.original is not None and (unanswered or driver_for(spec.driver).changes_host_settings)
    prepared = agent and (agent.staged or agent.armed or agent.may_reboot)
    return bool(spec.desired or changed or prepared or _may_be_cleaning_up(run, stored))


def _may_be_cleaning_up(run: Pass, stored: ManagedHost) -> bool:
    """After a failed boot, the agent must stop greenboot from making that image the default again."""
    agent, hold, outcome = stored.status.agent, stored.spec.hold, stored.spec.last_outcome
    if not (agent and agent.claim and agent.claim.explanation) or agent.claim.renounced or agent.released:
        return False
    # A claim stays in the report until the next one, so it cannot show that the failure is recent.
    if hold and hold.cause in (Cause.UPDATE, Cause.ROLLBACK):
        return True
    let_go_at = stored.spec.offboarding_since or run.now
    return bool(outcome and outcome.result is Result.FELL_BACK and let_go_at < outcome.at + _AGENT_PATIENCE)


def replace_host(run: Pass, pool: Pool, host: Host) -> Reason:
    """Someone deleted a member's ManagedHost. The Node carries over what the next one must know."""
    spec, member = host.stored.spec, host.member
    wanted = DesiredNodeState(
        pool.name,
        agent_label(spec),
        original=spec.original,
        closed=spec.hold is not None,
        retry=spec.retry or spec.broken_by_update,
        node_pods=spec.node_pods,
    )
    if patch := mark(member.node, wanted, run.now):
        run.write(patch)
    elif _is_on_record(pool, host.stored):
        run.write(drop_finalizer(host.stored))
    return CLEANING()


def forget_gone(run: Pass, pool: Pool) -> None:
    """A deleted Node takes its slot with it, unless a remediator or a person is at work on its host.

    One that is recreated under the same name is a new host.
    """
    for stored in pool.gone:
        held = keeps_slot(run, pool, stored)
        if stored.name not in run.nodes and (held or awaits_replacement(run, stored)):
            continue
        clean_up(run, stored)
        if held or _is_closing_successor(run, pool, stored):
            continue
        may_revert = (until := stored.may_revert_until) and not run.reached(until)
        attempt = stored.spec.attempt
        is_evidence = bool(attempt and (may_revert or verdict_on_deleted(run, stored)))
        # A pool that cannot be read has not counted the outcome yet.
        if attempt and is_evidence and pool.name not in run.snapshot.read(HostPool).malformed:
            _end_attempt(run, pool, stored, attempt)
        elif may_revert:
            # If its Node registers again, it needs an agent and a cordon.
            if successor := run.nodes.get(stored.name):
                wanted = DesiredNodeState(pool.name, stored.spec.driver, closed=True)
                run.write(mark(successor.node, wanted, run.now))
        elif not is_evidence and _awaits_agent(run, stored):
            _ask_agent_to_finish(run, pool, stored)
        elif (
            not is_evidence
            and _is_on_record(pool, stored)
            and (has_finalizer(stored) or not stored.deleting)
            and run.reserve_low_priority_write(key_of(stored))
        ):
            events = (
                _unreached(run, pool, stored, "Its Node was deleted")
                if _may_have_leftovers(run, stored)
                else ()
            )
            if slot_deadline(run, pool, stored) and stored.name not in run.nodes:
                message = f"The Node of {stored.name} was deleted during its repair, and has not come back"
                events += (Event(pool.object, "RepairInterrupted", message, warning=True),)
            run.write(remove(stored, events))


def _awaits_agent(run: Pass, stored: ManagedHost) -> bool:
    """A Node that has registered again may lose its agent with this record, so the agent finishes first."""
    successor, since = run.nodes.get(stored.name), stored.spec.offboarding_since
    # A lent node needs its new record at once, to be shielded from remediators. That record keeps the agent.
    if successor is None or successor.marks.maintenance or not _may_be_cleaning_up(run, stored):
        return False
    return since is None or not run.reached(since + _AGENT_PATIENCE)


def _ask_agent_to_finish(run: Pass, pool: Pool, stored: ManagedHost) -> None:
    successor = run.nodes[stored.name]
    if not (successor.marks.pool or successor.skipped):
        run.write(mark(successor.node, DesiredNodeState(pool.name, agent_label(stored.spec)), run.now))
    if not stored.spec.offboarding_since:
        spec = replace(stored.spec, offboarding_since=run.now, desired=None)
        run.write(Patch(stored, host_patch(stored, spec, run.now, ())))


def _is_closing_successor(run: Pass, pool: Pool, stored: ManagedHost) -> bool:
    """A Node that registers again during its maintenance is cordoned before the old host's record goes."""
    successor = run.nodes.get(stored.name)
    if successor is None or successor.marks.maintenance or not run.maintenance.outlasts_node(stored):
        return False
    wanted = DesiredNodeState(pool.name, agent_label(stored.spec), closed=True, maintenance=True)
    run.write(mark(successor.node, wanted, run.now))
    return True


def _end_attempt(run: Pass, pool: Pool, stored: ManagedHost, attempt: Attempt) -> None:
    """The pool's state has counted the outcome already."""
    spec = replace(moved(stored.spec, Trigger.NODE_DELETED, run.now), desired=None, hold=Hold(attempt.cause))
    events: tuple[Event, ...] = ()
    if outcome := next(
        (each for each in (*pool.state.outcomes, *pool.state.lost) if each.attempt == attempt.id), None
    ):
        spec = replace(spec, last_outcome=outcome)
        events = (Event(pool.object, outcome.result, f"{stored.name} {story(outcome)}", warning=True),)
    run.write(Patch(stored, host_patch(stored, spec, run.now, events, failed=True), events=events))


def _is_on_record(pool: Pool, stored: ManagedHost) -> bool:
    """Whether the pool's stored state has whatever evidence this host holds."""
    if pool.stored and stored.spec.repairs and pool.stored.spec.past_repairs != pool.state.past_repairs:
        return False
    recorded = pool.stored.spec.outcomes if pool.stored else pool.state.outcomes
    return all(each in recorded for each in pool.state.outcomes if each.host == stored.name)
