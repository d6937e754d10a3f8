"""Gives back the hosts of a pool that cannot be planned, where that takes no knowledge of the pool.

A host that may have rebooted keeps its slot and its cordon, because only its pool says how to verify it.
So does one that has been handed over for maintenance.
"""

from collections.abc import Callable

from haulout.api.external.core import Node
from haulout.api.host import HostSpec, ManagedHost, Step
from haulout.plan.core.actions import Event, Patch
from haulout.plan.disruption.transitions import Trigger, moved
from haulout.plan.hosts.history import host_patch
from haulout.plan.hosts.offboarding import agent_label
from haulout.plan.model.cluster import Pass
from haulout.plan.model.member import Member, Memo
from haulout.plan.model.node_conditions import publish_conditions
from haulout.plan.model.node_marks import DesiredNodeState, mark, must_be_cordoned
from haulout.plan.model.remediations import all_objects, doomed_nodes, machines_of


def give_back_hosts(run: Pass, stands_still: Callable[[str], bool]) -> None:
    """`stands_still` is asked with a pool's name."""
    nodes, hosts = run.snapshot.read(Node), run.snapshot.read(ManagedHost)
    if not (nodes.known and hosts.known):
        return
    theirs = {
        host.name: node for host in hosts if stands_still(host.spec.pool) and (node := nodes.get(host.name))
    }
    members = Memo().members(theirs, hosts.items, {})
    if machines_of(run, members.values()).loading or any(each.loading for each in all_objects(run)):
        return
    doomed = doomed_nodes(run, members)
    for name, member in members.items():
        if member.host and not run.maintenance.is_borrowed(member):
            _give_back(run, member, member.host, doomed=name in doomed)
        publish_conditions(run, member)


def _give_back(run: Pass, member: Member, stored: ManagedHost, *, doomed: bool) -> None:
    spec, attempt = stored.spec, stored.spec.attempt
    if attempt and attempt.is_revocable and not (member.may_reboot or member.has_claimed(spec.grant)):
        message = "The node returns to service, because Haulout cannot go on with its pool"
        _write(run, stored, moved(spec, Trigger.WITHDRAWN, run.now), Event(member.node, "GivenBack", message))
    elif attempt is None or attempt.step in (Step.GIVING_BACK, Step.SOAKING):
        wanted = DesiredNodeState(
            spec.pool,
            agent_label(spec),
            slot=attempt.id if attempt else "",
            closed=must_be_cordoned(spec),
            keep_cordon=doomed,
            original=member.marks.original,
            retry=member.marks.retry,
            node_pods=member.marks.node_pods,
        )
        # A failed host stays as it is, and a Node that was never marked or is already released stays so.
        is_ours = member.marks.pool == spec.pool and not spec.hold
        if is_ours and (patch := mark(member.node, wanted, run.now)):
            run.write(patch)
        elif attempt and attempt.step is Step.GIVING_BACK:
            _write(run, stored, moved(spec, Trigger.RETURNED, run.now))


def _write(run: Pass, stored: ManagedHost, spec: HostSpec, *events: Event) -> None:
    run.write(Patch(stored, host_patch(stored, spec, run.now, events), events=events))
