"""Whether a node is out of service, and whether it will return without a person."""

from collections.abc import Container

from haulout.plan.core.actions import key_of
from haulout.plan.model.cluster import Pass
from haulout.plan.model.host import Host
from haulout.plan.model.member import Member


def is_out(host: Host) -> bool:
    """Whether it is unavailable, apart from any slot that it holds."""
    return not host.member.in_service or host.spec.hold is not None


def is_out_for_a_while_only(
    run: Pass, member: Member, host: Host | None, repairs_expected: Container[str]
) -> bool:
    """Whether an unavailable node will return, or go, without a person."""
    if member.removing or ((until := member.starting_until) and not run.reached(until)):
        return True
    if host is None or run.lasting_refusal(key_of(member.node)):
        return False
    suspect = bool(host.symptom) and not host.spec.unhealthy
    hold = host.spec.hold
    returning = member.marks.cordon if hold is None else hold.healthy_since is not None
    return suspect or host.name in repairs_expected or returning


def is_out_only_by_us(member: Member) -> bool:
    held = member.host is not None and member.host.spec.hold is not None
    out = not member.ready or member.removing or member.fenced
    return not (out or held) and member.cordoned == member.marks.cordon
