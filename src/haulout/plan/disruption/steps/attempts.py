"""The few things that every step does to an attempt."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from haulout.api.external.workloads import DaemonSet
from haulout.api.host import Attempt, Grant, Revert, Step
from haulout.plan.core.actions import StillDrained, key_of
from haulout.plan.core.objects import fresh_id
from haulout.plan.core.reasons import Reason, Why, short
from haulout.plan.disruption.transitions import TRANSITIONS, Trigger, moved
from haulout.plan.model.causes import Need
from haulout.plan.model.checks import PODS_UNKNOWN
from haulout.plan.model.cluster import Pass
from haulout.plan.model.host import Host
from haulout.plan.model.node_lease import lease_refusal
from haulout.plan.model.node_marks import has_followed
from haulout.plan.model.node_pods import pods_on
from haulout.plan.model.pool import Pool

_WRITE_SECONDS = 60

GIVING_BACK = Why("GivingBack", "Haulout is returning the node to service")
BLIND = Why(
    "WorkloadsUnreadable",
    "The host cannot be verified, because its pods or their DaemonSets cannot be read: {error}",
    "Restore access to them",
    stalls=True,
    may_pass=True,
)


@dataclass(slots=True, kw_only=True)
class HostStep(Host):
    """A host while its attempt takes one step: what earlier phases decided, and what the handler finds."""

    needs: tuple[Need, ...]
    approved: Need | None
    may_stage: bool
    taken_back: Reason | None
    """Why the rules of the slot no longer let it go on."""

    blockers: tuple[Reason, ...]
    waits: tuple[Reason, ...]
    recovery_expected: bool
    needs_person: bool = False
    precondition: StillDrained | None = None


def begin(run: Pass, host: HostStep, need: Need) -> None:
    step, uid = TRANSITIONS[None, Trigger.SLOT_GIVEN], host.stored.metadata.uid
    assert step is not None
    attempt_id = fresh_id(host.stored, "attempt")
    host.update(attempt=Attempt(attempt_id, need.cause, step, run.now, run.now, uid, need.goal, need.kernels))
    to = f" to {short(need.goal.release.id)}" if need.goal else ""
    host.record_event("SlotGiven", f"The host has a slot for its {need.cause.noun}{to}")


def fire(run: Pass, host: HostStep, trigger: Trigger, **changes: Any) -> None:
    """Moves the attempt along the table."""
    before = host.spec.attempt
    assert before is not None
    host.spec = moved(host.spec, trigger, run.now, **changes)
    host.attempt_failed = trigger is Trigger.FAILED
    after = host.spec.attempt
    # A host whose agent may still reboot it stays cordoned, however its attempt ends.
    if (after is None or after.step is Step.GIVING_BACK) and host.member.may_reboot:
        host.keep_cordoned(before.cause)


def refused_for_too_long(run: Pass, host: HostStep, attempt: Attempt) -> Reason | None:
    """The deadline of a step that waits for a write of the Node."""
    refusal = run.lasting_refusal(key_of(host.member.node)) or lease_refusal(run, host.name)
    return refusal if refusal and run.reached(attempt.since, _WRITE_SECONDS) else None


def stall_if_blind(run: Pass, pool: Pool, host: HostStep, attempt: Attempt) -> None:
    """No other host could be drained either, so this one keeps its slot and calls for a person."""
    if PODS_UNKNOWN() in host.waits and run.reached(attempt.since + pool.reboot_timeout):
        error = pods_on(run, host.member).error or run.snapshot.read(DaemonSet).error
        if error:
            host.blockers, host.needs_person = (BLIND(error=error), *host.blockers), True


def giving_back(run: Pass, pool: Pool, host: HostStep, attempt: Attempt) -> None:
    if has_followed(host.member, host.stored.spec) or refused_for_too_long(run, host, attempt):
        fire(run, host, Trigger.RETURNED)
    else:
        host.waits += (GIVING_BACK(),)


def grant(
    run: Pass,
    pool: Pool,
    host: HostStep,
    *,
    desired: str = "",
    soft: bool = False,
    revert: Revert | None = None,
) -> None:
    assert host.member.agent is not None
    assert host.spec.attempt is not None
    if not run.traits[host.spec.attempt.cause].reboots:
        raise ValueError(f"the cause {host.spec.attempt.cause} never reboots a host")
    boot, uid = host.member.agent.boot, host.stored.metadata.uid
    kernel = host.member.packages.next_kernel if host.member.packages else None
    host.update(grant=Grant(fresh_id(host.stored, "grant"), boot, uid, desired, soft, revert, kernel))
    if revert:  # The agent may claim the grant while no controller is there to see it.
        host.update(revert_until=_revert_deadline(run, revert))
    fire(
        run,
        host,
        Trigger.DRAINED,
        granted_at=run.now,
        granted_serial=pool.serial,
        claimed_at=None,
        waiting_since=None,
    )


def _revert_deadline(run: Pass, revert: Revert) -> datetime:
    return run.now + timedelta(seconds=revert.within_seconds)


def claim_if_taken(run: Pass, host: HostStep, attempt: Attempt) -> bool:
    given = host.spec.grant
    if not (given and host.member.has_claimed(given)):
        return False
    fire(run, host, Trigger.CLAIMED, claimed_at=run.now)
    host.update(revert_until=given.revert and _revert_deadline(run, given.revert))
    if attempt.goal:
        host.update(verified_on="", drifted_at=None)
    host.record_event("Rebooting", f"The agent is rebooting the host for its {attempt.cause.noun}")
    return True


def is_for(attempt: Attempt, need: Need | None) -> bool:
    return (
        need is not None
        and need.cause is attempt.cause
        and (need.goal and need.goal.content) == (attempt.goal and attempt.goal.content)
        and need.kernels == attempt.kernels
    )


def may_go_on(host: HostStep, attempt: Attempt) -> bool:
    """Whether it still wants what it got the slot for, with every gate open."""
    return not host.taken_back and is_for(attempt, host.approved)


def why_withdrawn(host: HostStep) -> str:
    reasons = (*filter(None, [host.taken_back]), *host.blockers, *host.waits)
    return reasons[0].text if reasons else "It no longer needs the disruption."


def withdraw(run: Pass, host: HostStep) -> None:
    fire(run, host, Trigger.WITHDRAWN)
    host.record_event("GivenBack", f"The node returns to service. {why_withdrawn(host)}")
