"""From the slot to the claimed grant, for an update, a rollback or a reboot."""

import dataclasses
from datetime import datetime, timedelta

from msgspec.structs import replace

from haulout.api.host import Attempt, Revert
from haulout.plan.core.actions import StillDrained
from haulout.plan.core.reasons import Why, describe
from haulout.plan.disruption.backoff import back_off
from haulout.plan.disruption.gates.rollout import OUTSIDE_WINDOW
from haulout.plan.disruption.steps.attempts import claim_if_taken, fire, grant, may_go_on, withdraw
from haulout.plan.disruption.transitions import Event
from haulout.plan.drain import Drain, DrainOrder, forecast, plan_drain
from haulout.plan.model.node_marks import has_followed
from haulout.plan.model.pool import Case, Pass, Pool

_CLAIM_SECONDS = 60
_ROUTINE_SECONDS = 10
_DELETING_SECONDS = 600
_MOST_SECONDS = 2**31 - 1

CORDONING = Why("Cordoning", "cordoning it")
LOAD_BALANCERS = Why("LeavingLoadBalancers", "it is leaving its load balancers", "until {until}")
UNCLAIMED = Why("AwaitingClaim", "its agent has not yet claimed the grant", "the claim, or {until}")
OVERDUE = Why(
    "DrainStuck",
    "its drain timed out, and deleting pods has not ended it",
    "free the pods named, or skip the node",
    stalls=True,
)


def drain_start(run: Pass, pool: Pool, case: Case) -> datetime | None:
    """When evictions began. None, with a reason, while they may not."""
    since = case.member.marks.since
    if since is None or not has_followed(case.member, case.host.spec):
        case.waits += (CORDONING(),)
        return None
    start = since + timedelta(seconds=pool.spec.disruption.drain.load_balancer_wait_seconds)
    if start > run.now:
        case.waits += (LOAD_BALANCERS(start),)
        return None
    return start


def order_for(case: Case, attempt: Attempt, start: datetime) -> DrainOrder:
    # Pods that landed while someone had uncordoned it must not pass for pods that came back.
    return DrainOrder(f"{attempt.id}/{case.member.marks.recordons}", start)


def carry_out(run: Pass, case: Case, drain: Drain, start: datetime) -> None:
    run.plan.actions += drain.evictions
    run.plan.wake_at(drain.wake)
    # A quick drain is not worth writing to the host's status.
    if drain.blocked or drain.only_waiting or run.reached(start, _ROUTINE_SECONDS):
        case.troubles += drain.reasons + drain.left
    else:
        case.waits += drain.reasons + drain.left


def draining(run: Pass, pool: Pool, case: Case, attempt: Attempt) -> None:
    if not may_go_on(case, attempt):
        if any(reason.why is OUTSIDE_WINDOW for reason in case.waits):
            _count_if_blocked(run, case, attempt)
        withdraw(run, case)
        return
    if (start := drain_start(run, pool, case)) is None:
        return
    policy, node = pool.spec.disruption.drain, case.member.node
    deadline = start + timedelta(seconds=policy.timeout_seconds + attempt.waited_seconds)
    late = bool(policy.timeout_seconds) and (
        deadline <= attempt.waiting_since if attempt.waiting_since else run.reached(deadline)
    )
    order = dataclasses.replace(
        order_for(case, attempt, start), delete_pods=late and policy.on_timeout == "DeletePods"
    )
    drain = plan_drain(run.snapshot, node, order, run.now)
    if drain.done:
        desired = case.spec.desired.id if attempt.goal and case.spec.desired else ""
        grant(
            run,
            case,
            desired=desired,
            soft=bool(desired) and pool.spec.disruption.reboot_policy != "RebootOnly",
            revert=_revert(pool) if desired else None,
        )
        case.only_if = StillDrained(case.name, node.metadata.uid, drain.pod_uids)
        for left in drain.left:
            case.note(left.code, left.text, warning=True)
    elif (
        late
        and policy.on_timeout == "GiveBack"
        and not drain.only_waiting
        and _give_up(run, pool, case, drain)
    ):
        fire(run, case, Event.TIMED_OUT)
    else:
        carry_out(run, case, drain, start)
        _keep_time(run, case, attempt, drain)
        if order.delete_pods and not drain.only_waiting and run.reached(deadline, _DELETING_SECONDS):
            case.troubles = (OVERDUE(), *case.troubles)


def _revert(pool: Pool) -> Revert | None:
    """Any boot that begins before the reboot timeout gets its full time."""
    after = pool.spec.revert_after_seconds
    within = min(after + pool.spec.disruption.reboot_timeout_seconds, _MOST_SECONDS)
    return Revert(after, within) if after else None


def _give_up(run: Pass, pool: Pool, case: Case, drain: Drain) -> bool:
    ahead = forecast(run.snapshot, case.member.node, run.now, run.now)
    if not ahead.loading:
        seconds = pool.spec.disruption.drain.timeout_seconds
        why = f"its drain did not finish in {seconds} s: " + describe(
            ("", reason) for reason in drain.reasons
        )
        back_off(run, case, why, seconds, ahead.fingerprint)
    return not ahead.loading


def _count_if_blocked(run: Pass, case: Case, attempt: Attempt) -> None:
    """Or one host whose drain outlasts every window would take them all."""
    since, node = case.member.marks.since, case.member.node
    if since is None:
        return
    drain = plan_drain(run.snapshot, node, order_for(case, attempt, since), run.now)
    if drain.blocked:
        why = "its drain outlasted the window: " + describe(("", reason) for reason in drain.reasons)
        back_off(run, case, why, _CLAIM_SECONDS, forecast(run.snapshot, node, run.now, run.now).fingerprint)


def _keep_time(run: Pass, case: Case, attempt: Attempt, drain: Drain) -> None:
    """Stops the drain's clock while it waits only for pods to complete."""
    if drain.only_waiting and not attempt.waiting_since:
        case.update(attempt=replace(attempt, waiting_since=run.now))
    elif attempt.waiting_since and not drain.only_waiting:
        waited = attempt.waited_seconds + max(0, int((run.now - attempt.waiting_since).total_seconds()))
        case.update(attempt=replace(attempt, waiting_since=None, waited_seconds=waited))


def granted(run: Pass, pool: Pool, case: Case, attempt: Attempt) -> None:
    member, given = case.member, case.spec.grant
    patience = min(_CLAIM_SECONDS, pool.spec.disruption.reboot_timeout_seconds)
    if claim_if_taken(run, case, attempt):
        return
    if member.agent is None and not run.reached(attempt.since, patience):
        case.waits += (UNCLAIMED(attempt.since + timedelta(seconds=patience)),)
    elif not (may_go_on(case, attempt) and member.agent and given and member.agent.boot == given.boot):
        withdraw(run, case)
    elif not _is_still_drained(run, case, attempt):
        fire(run, case, Event.DISTURBED, granted_at=None)
    elif run.reached(attempt.since, patience):
        back_off(run, case, f"its agent did not claim the grant in {patience} s", patience)
        # It must answer a new assignment before it is drained again.
        case.update(desired=None)
        fire(run, case, Event.TIMED_OUT)
    else:
        case.waits += (UNCLAIMED(attempt.since + timedelta(seconds=patience)),)


def _is_still_drained(run: Pass, case: Case, attempt: Attempt) -> bool:
    since = case.member.marks.since
    if since is None or not has_followed(case.member, case.spec):
        return False
    return plan_drain(run.snapshot, case.member.node, order_for(case, attempt, since), run.now).done
