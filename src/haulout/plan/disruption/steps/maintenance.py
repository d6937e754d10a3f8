"""Maintenance's attempt: drain, hand the node over, and take it back once it is healthy.

From the hand-over on, nothing but the end of every request lets the node back into service.
"""

import dataclasses

from msgspec.structs import replace

from haulout.api.host import Attempt, Cause, HostSpec
from haulout.api.maintenance import HostMaintenance
from haulout.plan.core.reasons import Reason, Why, bounded
from haulout.plan.disruption.steps.attempts import HostStep, fire, may_go_on, refused_for_too_long
from haulout.plan.disruption.steps.draining import (
    carry_out,
    drain_as_planned,
    drain_start,
    order_for,
    rely_on_drain,
)
from haulout.plan.disruption.steps.recovery import why_unfit_to_return
from haulout.plan.disruption.steps.soak import INTERRUPTED, has_soaked
from haulout.plan.disruption.steps.verify import pods_may_need_the_node
from haulout.plan.disruption.transitions import Trigger
from haulout.plan.drain import Drain, plan_drain
from haulout.plan.model.checks import PODS_UNKNOWN, run_checks
from haulout.plan.model.cluster import Pass
from haulout.plan.model.member import Member
from haulout.plan.model.node_marks import has_followed
from haulout.plan.model.outcomes import after_any_outage
from haulout.plan.model.pool import Pool

IN_MAINTENANCE = Why(
    "InMaintenance",
    "The node is lent out for maintenance: {reasons}",
    "It returns after `haulout maintenance end {node}`",
)
OVERDUE = Why(
    "MaintenanceOverdue",
    "The maintenance {name} should have ended at {due}",
    "Ask whoever has the node. When the work is done, run `haulout maintenance end {node}`",
    stalls=True,
)
CANNOT_DRAIN_AGAIN = Why(
    "DrainStuck",
    "The node is lent out for maintenance and must be drained again, but that drain is blocked",
    "Free the pods that are named, or run `haulout maintenance end {node}`",
    stalls=True,
    may_pass=True,
)
UNFIT = Why(
    "Returning",
    "The maintenance has ended, but the node stays cordoned, because {problem}",
    "It keeps its slot until {until}, and is uncordoned once it is healthy",
)
REMEDIATOR = Why(
    "RemediatorBusy",
    "A remediator from an earlier repair may still act on the node",
    "The node is handed over once its remediation objects are gone",
)


def draining(run: Pass, pool: Pool, host: HostStep, attempt: Attempt) -> None:
    member = host.member
    if attempt.handed_over or may_go_on(host, attempt):
        host.blockers, host.waits = (), ()  # What holds its update or its repair is beside the point.
    if attempt.handed_over:
        _drain_without_giving_back(run, pool, host, attempt)
    elif member.marks.slot == attempt.id and run.maintenance.is_accepted(host.name):
        # Its ManagedHost or its Node was replaced while someone had the node.
        host.update(attempt=replace(attempt, handed_over=True))
    elif drain := drain_as_planned(run, pool, host, attempt):
        _hand_over(run, host, attempt, drain)


def _drain_without_giving_back(run: Pass, pool: Pool, host: HostStep, attempt: Attempt) -> None:
    host.waits += tuple(filter(None, [host.taken_back]))
    # This host holds its slot with no deadline, so the node that it waits for may never be repaired.
    host.needs_person = host.taken_back is not None and host.taken_back.stalls
    if _has_no_request(run, host) or host.taken_back:
        return
    if (start := drain_start(run, pool, host)) is None:
        if refusal := refused_for_too_long(run, host, attempt):
            host.blockers, host.needs_person = (refusal, *host.blockers), True
        return
    start = max(start, attempt.since)
    order = order_for(run, pool, host, attempt, start)
    order = dataclasses.replace(order, unreachable=host.member.unreachable)
    drain = plan_drain(run.snapshot, host.member.node, order, run.now)
    if drain.done:
        _hand_over(run, host, attempt, drain)
    else:
        carry_out(run, host, drain, start)
        if drain.blocked and run.reached(start + pool.reboot_timeout):
            host.needs_person = True
            if not any(reason.stalls for reason in host.blockers):
                host.blockers = (CANNOT_DRAIN_AGAIN(node=host.name), *host.blockers)


def _hand_over(run: Pass, host: HostStep, attempt: Attempt, drain: Drain) -> None:
    member = host.member
    host.update(backoff=None, unhealthy=None)
    if host.spec.remediations:
        host.update(attempt=replace(attempt, handed_over=True))
        host.waits += (REMEDIATOR(),)
        return
    fire(
        run,
        host,
        Trigger.HANDED_OVER,
        handed_over=True,
        recordons=member.marks.recordons,
        control_plane=member.control_plane,
        waiting_since=None,
    )
    host.record_event("MaintenanceReady", f"The node is drained for maintenance: {_reasons(run, host)}")
    rely_on_drain(host, drain)


def _reasons(run: Pass, host: HostStep) -> str:
    reasons = dict.fromkeys(each.spec.reason for each in run.maintenance.active.get(host.name, ()))
    return bounded("; ".join(reasons), 200)


def _has_no_request(run: Pass, host: HostStep) -> bool:
    """Moves the attempt on, if that is certain."""
    if host.name in run.maintenance.active:
        return False
    if doubt := run.maintenance.doubt:
        host.blockers, host.needs_person = (doubt,), True
    else:
        fire(run, host, Trigger.ENDED)
        host.record_event("MaintenanceEnded", "The node returns to service once it is healthy")
    return True


def in_maintenance(run: Pass, pool: Pool, host: HostStep, attempt: Attempt) -> None:
    """Pods that are put on the cordoned node stay, because they may be the ones that do the work."""
    host.blockers, host.waits = (), ()
    if _has_no_request(run, host):
        return
    if not has_stayed_cordoned(host.member, host.stored.spec, attempt):
        fire(run, host, Trigger.DISTURBED)
        return
    overdue = overdue_requests(run, host.name)
    host.blockers = (*overdue, IN_MAINTENANCE(reasons=_reasons(run, host), node=host.name))
    host.needs_person = bool(overdue)


def has_stayed_cordoned(member: Member, stored: HostSpec, attempt: Attempt) -> bool:
    """Since the hand-over. Otherwise pods may have landed on the node."""
    return has_followed(member, stored) and member.marks.recordons == attempt.recordons


def overdue_reason(run: Pass, request: HostMaintenance) -> Reason | None:
    if request.due_at and run.reached(request.due_at):
        return OVERDUE(name=request.name, due=request.due_at, node=request.spec.node_name)
    return None


def overdue_requests(run: Pass, node: str) -> list[Reason]:
    return [reason for each in run.maintenance.active.get(node, ()) if (reason := overdue_reason(run, each))]


def returning(run: Pass, pool: Pool, host: HostStep, attempt: Attempt) -> None:
    host.blockers, host.waits = (), ()
    deadline = after_any_outage(run, pool, attempt.since + pool.reboot_timeout)
    if host.name in run.maintenance.active:
        fire(run, host, Trigger.REQUESTED_AGAIN)
    elif doubt := run.maintenance.doubt:
        host.blockers, host.needs_person = (doubt,), True
    elif (problem := why_unfit_to_return(run, pool, host)) is None:
        host.waits += (PODS_UNKNOWN(),)
    elif not problem or _only_pods_need_it(run, pool, host, attempt, problem):
        host.update(hold=None, retry=host.spec.retry and not host.spec.hold)
        fire(run, host, Trigger.VERIFIED, ready_since=host.member.ready_since)
    elif deadline > run.now:
        host.blockers += (UNFIT(deadline, problem=problem),)
    else:
        _leave_cordoned(run, host, problem)


def _only_pods_need_it(run: Pass, pool: Pool, host: HostStep, attempt: Attempt, problem: str) -> bool:
    checks = run_checks(run, pool, host)
    return problem in checks.pods.values() and pods_may_need_the_node(run, host, attempt, checks)


def soaking(run: Pass, pool: Pool, host: HostStep, attempt: Attempt) -> None:
    member = host.member
    host.blockers, host.waits = (), ()
    problem, deadline = why_unfit_to_return(run, pool, host), attempt.since + pool.reboot_timeout
    if problem is None:
        host.waits += (PODS_UNKNOWN(),)
    elif problem in run_checks(run, pool, host).pods.values() and deadline > run.now:
        host.update(attempt=replace(attempt, interrupted_at=attempt.interrupted_at or run.now))
        host.waits += (INTERRUPTED(deadline, problem=problem),)
    elif problem or member.ready_since != attempt.ready_since:
        _leave_cordoned(run, host, problem or "it was not Ready for a moment")
    elif attempt.interrupted_at:
        host.update(attempt=replace(attempt, interrupted_at=None, resumed_at=run.now))
    elif has_soaked(run, pool, host, attempt.resumed_at):
        fire(run, host, Trigger.SOAKED)
        host.record_event("Returned", "The node has passed its soak after its maintenance")


def _leave_cordoned(run: Pass, host: HostStep, problem: str) -> None:
    """It is now like any failed host: it may be repaired, and returns once it has stayed healthy."""
    host.keep_cordoned(Cause.MAINTENANCE)
    fire(run, host, Trigger.FAILED)
    message = f"After its maintenance the node gives up its slot and is kept cordoned, because {problem}"
    host.record_event("NotReturned", message, warning=True)
