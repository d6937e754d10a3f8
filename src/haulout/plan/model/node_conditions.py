"""The Node conditions of KEP-5683, by which other tools see that Haulout has a node out of service.

They follow the stored attempt, and no decision reads them. Their reason tells ours from those of others.
"""

from datetime import datetime

from haulout.api import names
from haulout.api.external.core import Node
from haulout.api.host import Cause, Step
from haulout.api.patch import Json
from haulout.plan.core.actions import Patch
from haulout.plan.core.reasons import timestamp
from haulout.plan.model.cluster import Pass
from haulout.plan.model.member import Member


def publish_conditions(run: Pass, member: Member) -> None:
    if member.has_our_conditions or member.marks.closed:
        run.write(_patch(member.node, *_wanted(member), run.time_of_day))


def withdraw_conditions(node: Node) -> Patch | None:
    return _patch(node, {}, "", None)


def _wanted(member: Member) -> tuple[dict[str, bool], str]:
    """The conditions, and the cause of the slot. A node that soaks is in service, and has none."""
    attempt, marks = member.stored_attempt, member.marks
    if attempt is None or attempt.step in (Step.SOAKING, Step.GIVING_BACK) or marks.slot != attempt.id:
        return {}, ""
    draining = attempt.step is Step.DRAINING
    return {
        names.MAINTENANCE_CONDITION: True,
        names.DRAINING_CONDITION: draining,
        names.DRAINED_CONDITION: member.cordoned and not (draining or attempt.undrained),
    }, attempt.cause


def _patch(node: Node, wanted: dict[str, bool], cause: str, now: datetime | None) -> Patch | None:
    changes: list[Json] = []
    reason = names.CONDITION_REASON_PREFIX + cause
    for type_ in names.LIFECYCLE_CONDITIONS:
        old = node.condition(type_)
        ours = old is not None and old.is_haulouts
        if type_ not in wanted:
            changes += [{"type": type_, "$patch": "delete"}] if ours else []
            continue
        status = str(wanted[type_])
        if old and ((old.status, old.reason) == (status, reason) or (old.status == "True" and not ours)):
            continue
        assert now is not None
        stamp = timestamp(now)
        message = f"Haulout has taken the node out of service for its {Cause(cause).noun}"
        change = {"type": type_, "status": status, "reason": reason, "message": message}
        changes.append(change | {"lastHeartbeatTime": stamp, "lastTransitionTime": stamp})
    return Patch(node, {"status": {"conditions": changes}}, "status", strategic=True) if changes else None
