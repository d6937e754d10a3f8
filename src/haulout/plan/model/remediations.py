"""What remediation objects say about a node, also while a remediator has deleted its Node."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timedelta

from haulout.api import names
from haulout.api.external.remediation import NODE_ANNOTATION, Machine, Remediation, remediation_kind
from haulout.api.host import ManagedHost, Step
from haulout.api.marks import decode_marks
from haulout.api.pool import HostPool, PoolSpec, TemplateReference
from haulout.plan.core.actions import Patch
from haulout.plan.core.snapshot import Input
from haulout.plan.model.cluster import Pass
from haulout.plan.model.host import Host
from haulout.plan.model.member import Member
from haulout.plan.model.pool import Pool

_REPLACEMENT_SECONDS = 24 * 3600
_RESTORE_SECONDS = 300
_PERMANENT = "PermanentNodeDeletionExpected"


def objects_of(run: Pass, reference: TemplateReference) -> Input[Remediation]:
    return run.snapshot.read(remediation_kind(reference), reference.namespace)


def references_of(spec: PoolSpec) -> list[TemplateReference]:
    return [step.template_ref for step in (spec.health.repairs if spec.health else ()) if step.template_ref]


def all_objects(run: Pass) -> list[Input[Remediation]]:
    """Those of every kind that some pool uses, whoever made them."""
    references = (reference for pool in run.snapshot.read(HostPool) for reference in references_of(pool.spec))
    places = {(each.api_version, each.kind, each.namespace): each for each in references}
    return [objects_of(run, reference) for reference in places.values()]


def node_of(remediation: Remediation) -> str:
    return remediation.metadata.annotations.get(NODE_ANNOTATION, remediation.name)


def is_haulouts(remediation: Remediation) -> bool:
    meta = remediation.metadata
    return names.POOL_LABEL in meta.labels and NODE_ANNOTATION in meta.annotations


def belongs_to(remediation: Remediation, stored: ManagedHost) -> bool:
    """An object that was made for an earlier ManagedHost of this name does not."""
    owners = {each.uid for each in remediation.metadata.owner_references if each.kind == stored.KIND}
    return (
        is_haulouts(remediation) and node_of(remediation) == stored.name and owners <= {stored.metadata.uid}
    )


def objects_for(run: Pass, stored: ManagedHost) -> Iterator[Remediation | None]:
    """The host's own. None stands for a kind that cannot be read."""
    for reference in stored.spec.remediations:
        objects = objects_of(run, reference)
        yield from (each for each in objects if belongs_to(each, stored))
        if not objects.known:
            yield None


def has_been_fenced(run: Pass, host: Host) -> bool:
    """Whether its repair has done its work, and only waits to see the result."""
    attempt = host.spec.attempt
    if attempt is None or run.traits[attempt.cause].planned:
        return False
    if attempt.step is Step.REMEDIATING:
        return any(each and each.has("Succeeded", "True") for each in objects_for(run, host.stored))
    return attempt.step in (Step.CLEANING_UP, Step.SOAKING)


def machines_of(run: Pass, members: Iterable[Member]) -> Input[Machine]:
    return run.snapshot.read(Machine) if any(each.machine for each in members) else Input()


def doomed_nodes(run: Pass, members: Mapping[str, Member]) -> set[str]:
    """Those whose Machine is being deleted."""
    doomed = {
        node_of(each)
        for objects in all_objects(run)
        for each in objects
        if each.has(_PERMANENT, "True") and not each.finished
    }
    if deleting := {machine.key for machine in machines_of(run, members.values()) if machine.deleting}:
        doomed.update(name for name, member in members.items() if member.machine in deleting)
    return doomed & members.keys()


def slot_deadline(run: Pass, pool: Pool, gone: ManagedHost) -> datetime | None:
    """Set while a remediator is at work on a host with no Node, as when Metal3 has switched it off."""
    attempt = gone.spec.attempt
    if attempt is None or all(each and each.finished for each in objects_for(run, gone)):
        return None
    steps = pool.repair_steps[attempt.repair_step :]
    return attempt.since + max(
        pool.reboot_timeout, timedelta(seconds=steps[0].timeout_seconds if steps else 0)
    )


def keeps_slot(run: Pass, pool: Pool, gone: ManagedHost) -> bool:
    if gone.name not in run.nodes and run.maintenance.outlasts_node(gone):
        return True
    return (deadline := slot_deadline(run, pool, gone)) is not None and not run.reached(deadline)


def is_replaced(run: Pass, stored: ManagedHost) -> bool:
    """Whether its remediator deletes the machine, and does not start it again."""
    return any(each and each.has(_PERMANENT, "True") for each in objects_for(run, stored))


def awaits_replacement(run: Pass, stored: ManagedHost) -> bool:
    """Whether a remediator has deleted the Node for good, and still needs its object."""
    return any(
        each is not None
        and each.has(_PERMANENT, "True")
        and not each.has("Succeeded", "True")
        and not run.reached(each.metadata.creation_timestamp or run.now, _REPLACEMENT_SECONDS)
        for each in objects_for(run, stored)
    ) or any(objects_of(run, reference).loading for reference in stored.spec.remediations)


def unfinished_by_node(run: Pass) -> dict[str, Remediation]:
    objects = (each for objects in all_objects(run) for each in objects)
    return {
        node_of(each): each
        for each in objects
        if not each.finished and is_haulouts(each) and names.MARKS_ANNOTATION in each.metadata.annotations
    }


def await_restore(run: Pass, member: Member, remediation: Remediation) -> bool:
    """For a Node that has registered again, and has no ManagedHost yet. Returns whether it must wait for one.

    Metal3 is about to copy the old Node's labels and annotations to it, ours among them. So it gets the old
    Node's record, which says which of those are ours, and our cordon.
    """
    node = member.node
    if run.reached(node.metadata.creation_timestamp or run.now, _RESTORE_SECONDS):
        return False
    if names.MARKS_ANNOTATION not in node.metadata.annotations:
        record = remediation.metadata.annotations[names.MARKS_ANNOTATION]
        cordon = {"spec": {"unschedulable": True}} if decode_marks(record).cordon else {}
        run.write(Patch(node, {"metadata": {"annotations": {names.MARKS_ANNOTATION: record}}, **cordon}))
    return True
