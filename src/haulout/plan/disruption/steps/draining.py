"""A planned drain, and from there to the claimed grant of an update, a rollback or a reboot."""

import dataclasses
from datetime import datetime, timedelta

from msgspec.structs import replace

from haulout.api.external.workloads import DaemonSet
from haulout.api.host import Attempt, Revert
from haulout.api.recorded_pods import RECORDED_PODS
from haulout.plan.core.actions import StillDrained
from haulout.plan.core.reasons import Why
from haulout.plan.disruption.backoff import back_off
from haulout.plan.disruption.steps.abandon import REST_SECONDS, abandon, give_up
from haulout.plan.disruption.steps.attempts import (
    HostStep,
    claim_if_taken,
    fire,
    grant,
    may_go_on,
    refused_for_too_long,
)
from haulout.plan.disruption.transitions import Trigger
from haulout.plan.drain import Drain, DrainOrder, plan_drain
from haulout.plan.drivers import driver_for
from haulout.plan.model.checks import run_checks
from haulout.plan.model.cluster import Pass
from haulout.plan.model.drains import drain_order, held_by_dead_end
from haulout.plan.model.node_marks import has_followed, next_recordon
from haulout.plan.model.node_pods import record_last_status, record_node_pods
from haulout.plan.model.pool import Pool
from haulout.plan.model.workloads import record_workloads

_CLAIM_SECONDS = 60
_ROUTINE_SECONDS = 10
_DELETING_SECONDS = 600
_AFTER_OUTAGE_SECONDS = 300
# How long an operator gets to relax its PDB after the cordon.
_DEAD_END_SECONDS = 300
_MOST_SECONDS = 2**31 - 1

CORDONING = Why("Cordoning", "Haulout is cordoning the node")
LOAD_BALANCERS = Why(
    "LeavingLoadBalancers", "The node is leaving its load balancers", "The drain starts at {until}"
)
UNCLAIMED = Why(
    "AwaitingClaim",
    "The agent has not yet claimed its permission to reboot",
    "Haulout waits for that until {until}",
)
OVERDUE = Why(
    "DrainStuck",
    "The drain timed out, and deleting pods has not ended it",
    "Free the pods that are named, or skip the node",
    stalls=True,
)


def why_not_cordoned(run: Pass, host: HostStep, attempt: Attempt) -> str:
    """Empty unless the time for cordoning the node is up."""
    if has_followed(host.member, host.stored.spec):
        return ""
    if next_recordon(host.member):
        return "The node does not stay cordoned, because something lifts or drops the cordon."
    refusal = refused_for_too_long(run, host, attempt)
    return f"The node could not be cordoned. {refusal.text}" if refusal else ""


def drain_start(run: Pass, pool: Pool, host: HostStep) -> datetime | None:
    """When evictions began. None, with a reason, while they may not."""
    since = host.member.marks.since
    if since is None or not has_followed(host.member, host.stored.spec):
        host.waits += (CORDONING(),)
        return None
    wait = 0 if host.member.unreachable else pool.spec.disruption.drain.load_balancer_wait_seconds
    start = since + timedelta(seconds=wait)
    if start > run.now:
        host.waits += (LOAD_BALANCERS(start),)
        return None
    return start


def drain_deadline(run: Pass, start: datetime, seconds: int) -> datetime:
    """No pod is asked to leave while Haulout is down or cannot read, so a drain gets some time after that."""
    snapshot = run.snapshot
    back = max(
        filter(None, (start, snapshot.started_at, snapshot.api_regained_at, snapshot.input_regained_at))
    )
    after_return = timedelta(seconds=min(seconds, _AFTER_OUTAGE_SECONDS))
    return max(start + timedelta(seconds=seconds), back + after_return)


def order_for(run: Pass, pool: Pool, host: HostStep, attempt: Attempt, start: datetime) -> DrainOrder:
    # Pods that landed while someone had uncordoned it must not pass for pods that came back.
    return drain_order(run, pool, host.member, f"{attempt.id}/{host.member.marks.recordons}", start)


def carry_out(run: Pass, host: HostStep, drain: Drain, start: datetime) -> None:
    run.plan.actions += drain.evictions
    for patch in drain.patches:
        run.write(patch)
    run.plan.wake_at(drain.wake)
    # A quick drain is not worth writing to the host's status.
    if drain.blocked or drain.only_waiting or run.reached(start, _ROUTINE_SECONDS):
        host.blockers += drain.reasons + drain.left
    else:
        host.waits += drain.reasons + drain.left


def draining(run: Pass, pool: Pool, host: HostStep, attempt: Attempt) -> None:
    if drain := drain_as_planned(run, pool, host, attempt):
        _grant(run, pool, host, attempt, drain)


def drain_as_planned(run: Pass, pool: Pool, host: HostStep, attempt: Attempt) -> Drain | None:
    """Returns the drain once it is done. Until then it goes on with it, or gives the host back."""
    if not may_go_on(host, attempt):
        abandon(run, pool, host, attempt)
    elif why := why_not_cordoned(run, host, attempt):
        back_off(run, host, why, REST_SECONDS)
        fire(run, host, Trigger.TIMED_OUT)
    elif start := drain_start(run, pool, host):
        return _drain(run, pool, host, attempt, start)
    return None


def _drain(run: Pass, pool: Pool, host: HostStep, attempt: Attempt, start: datetime) -> Drain | None:
    policy = pool.spec.disruption.drain
    seconds = policy.timeout_seconds + attempt.waited_seconds
    deadline = drain_deadline(run, start, seconds)
    late = bool(policy.timeout_seconds) and (
        deadline <= attempt.waiting_since if attempt.waiting_since else run.reached(deadline)
    )
    order = order_for(run, pool, host, attempt, start)
    # Maintenance is often asked for because the node is dead, and then its pods never finish terminating.
    is_dead = host.member.unreachable and run.traits[attempt.cause].lends
    order = dataclasses.replace(order, delete_pods=late and policy.deletes_pods, unreachable=is_dead)
    order, dead_end = held_by_dead_end(run, pool, host.member, order)
    drain = plan_drain(run.snapshot, host.member.node, order, run.now)
    if not record_before_drain(run, pool, host):
        drain = dataclasses.replace(drain, evictions=(), patches=())
    if drain.done:
        return drain
    if dead_end.reasons and not drain.blocked:
        drain = dataclasses.replace(drain, reasons=dead_end.reasons + drain.reasons, blocked=True)
    patience = min(policy.timeout_seconds or _DEAD_END_SECONDS, _DEAD_END_SECONDS)
    may_give_up = dead_end.reasons and not policy.deletes_pods
    if dead_end.certain or (may_give_up and run.reached(drain_deadline(run, start, patience))):
        ended = give_up(run, pool, host, dead_end.reasons, patience, dead_end=True)
    else:
        timed_out = late and not (policy.deletes_pods or drain.only_waiting)
        ended = timed_out and give_up(run, pool, host, drain.reasons, policy.timeout_seconds)
    if not ended:
        carry_out(run, host, drain, start)
        _keep_time(run, host, attempt, drain, start + timedelta(seconds=seconds), deadline)
        if order.delete_pods and not drain.only_waiting and run.reached(deadline, _DELETING_SECONDS):
            host.blockers, host.needs_person = (OVERDUE(), *host.blockers), True
    return None


def _grant(run: Pass, pool: Pool, host: HostStep, attempt: Attempt, drain: Drain) -> None:
    record_last_status(run, host)
    failing = tuple(run_checks(run, pool, host).failing)[:RECORDED_PODS]
    host.update(attempt=replace(attempt, failing_before=failing))
    desired = host.spec.desired.id if attempt.goal and host.spec.desired else ""
    grant(
        run,
        pool,
        host,
        desired=desired,
        soft=bool(desired) and pool.spec.disruption.reboot_policy != "RebootOnly",
        revert=_revert(pool) if desired else None,
    )
    rely_on_drain(host, drain)


def rely_on_drain(host: HostStep, drain: Drain) -> None:
    """The step is stored only if the node is still drained. Its events name the pods that were left."""
    host.precondition = StillDrained(host.name, host.member.node.metadata.uid, drain.pod_uids)
    for left in drain.left:
        host.record_event(left.code, left.text, warning=True)


def record_before_drain(run: Pass, pool: Pool, host: HostStep) -> bool:
    """Notes what must be ready again afterwards. No pod may be evicted until this returns True."""
    if run.snapshot.read(DaemonSet).loading:
        return False
    record_node_pods(run, pool, host)
    return record_workloads(run, pool, host)


def _revert(pool: Pool) -> Revert | None:
    """Any boot that begins before the reboot timeout gets its full time."""
    after = driver_for(pool.spec.driver).revert_after_seconds(pool.spec)
    within = min(after + pool.spec.disruption.reboot_timeout_seconds, _MOST_SECONDS)
    return Revert(after, within) if after else None


def _keep_time(
    run: Pass, host: HostStep, attempt: Attempt, drain: Drain, usual: datetime, deadline: datetime
) -> None:
    """Stops the drain's clock while it waits only for pods to complete.

    `usual` is what its deadline would be with no outage.
    """
    if drain.only_waiting and not attempt.waiting_since:
        host.update(attempt=replace(attempt, waiting_since=run.now))
    elif attempt.waiting_since and not drain.only_waiting:
        since = attempt.waiting_since
        # The time that was left when the wait began, including what an outage had added, is left again now.
        left = max(usual - since, min(deadline - since, timedelta(seconds=_AFTER_OUTAGE_SECONDS)))
        waited = attempt.waited_seconds + max(0, int((run.now + left - usual).total_seconds()))
        host.update(attempt=replace(attempt, waiting_since=None, waited_seconds=waited))


def granted(run: Pass, pool: Pool, host: HostStep, attempt: Attempt) -> None:
    member, given = host.member, host.spec.grant
    patience = min(_CLAIM_SECONDS, pool.spec.disruption.reboot_timeout_seconds)
    if claim_if_taken(run, host, attempt):
        return
    if member.agent is None and not run.reached(attempt.since, patience):
        host.waits += (UNCLAIMED(attempt.since + timedelta(seconds=patience)),)
    elif not (may_go_on(host, attempt) and member.agent and given and member.agent.boot == given.boot):
        abandon(run, pool, host, attempt)
    elif not _is_still_drained(run, pool, host, attempt):
        fire(run, host, Trigger.DISTURBED, granted_at=None)
    elif run.reached(attempt.since, patience):
        back_off(run, host, f"The agent did not claim its permission to reboot in {patience} s", patience)
        # It must answer a new assignment before it is drained again.
        host.update(desired=None)
        fire(run, host, Trigger.TIMED_OUT)
    else:
        host.waits += (UNCLAIMED(attempt.since + timedelta(seconds=patience)),)


def _is_still_drained(run: Pass, pool: Pool, host: HostStep, attempt: Attempt) -> bool:
    since = host.member.marks.since
    if since is None or not has_followed(host.member, host.spec):
        return False
    return plan_drain(
        run.snapshot, host.member.node, order_for(run, pool, host, attempt, since), run.now
    ).done
