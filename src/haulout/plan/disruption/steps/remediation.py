"""Remediation objects made from medik8s-style templates, as NodeHealthCheck makes them."""

from collections.abc import Iterator
from datetime import datetime

import msgspec

from haulout.api import names
from haulout.api.external.remediation import (
    CONTROL_PLANE_LABEL,
    MULTIPLE_ANNOTATION,
    NODE_ANNOTATION,
    TEMPLATE_ANNOTATION,
    TIMED_OUT_ANNOTATION,
    Remediation,
    Template,
    remediation_kind,
    template_kind,
)
from haulout.api.host import HostSpec, ManagedHost
from haulout.api.meta import ObjectMeta, OwnerReference
from haulout.api.pool import TemplateReference
from haulout.plan.core.actions import Create, Delete, Patch, key_of
from haulout.plan.core.objects import fingerprint
from haulout.plan.core.reasons import Category, Reason, Why, timestamp
from haulout.plan.disruption.steps.attempts import HostStep
from haulout.plan.model.cluster import Pass
from haulout.plan.model.host import Host
from haulout.plan.model.pool import Pool
from haulout.plan.model.remediations import (
    belongs_to,
    is_haulouts,
    machines_of,
    node_of,
    objects_for,
    objects_of,
    references_of,
)

CLEAN_UP_SECONDS = 900

RUNNING = Why(
    "Repairing", "{kind} {key} is repairing the node", "Haulout waits until {until} for the node to recover"
)
NOT_OURS = Why(
    "Repairing",
    "{kind} {key} already exists, and is not Haulout's",
    "Haulout waits until {until} for the node to recover",
)
UNKNOWN = Why(
    "Repairing",
    "The remediation from {kind} {name} cannot be made yet: {problem}",
    "Haulout keeps trying until {until}",
)
CLEANING_UP = Why(
    "RemediationPending",
    "{objects} from the node's last repair has not been cleaned up yet",
    "Haulout goes on when the remediator has cleaned up",
)
LETTING_GO = Why(
    "RemediationPending",
    "The node stays cordoned until its remediator has let go of it",
    "Haulout waits for that until {until}",
)
STUCK = Why(
    "RemediationStuck",
    "{objects} of the node's last repair will not go, which holds further repairs and updates",
    "Check the remediator that owns the finalizer",
    stalls=True,
    category=Category.NODE_DEGRADED,
)
UNUSABLE = Why(
    "InvalidSpec",
    "spec.health.repairs: {kind} {key} {problem}",
    "Haulout skips that step until this is corrected",
    category=Category.INVALID_SPEC,
)


def _template(run: Pass, reference: TemplateReference) -> Template | Reason | None:
    """The template, or why it cannot be used. None while that is unknown."""
    # By name, because the roles that remediators ship allow only `get` on their templates.
    by_name = f"metadata.name={reference.name}"
    templates = run.snapshot.read(template_kind(reference), reference.namespace, fields=by_name)
    key = reference.key
    template = templates.get(key)
    if template and template.spec.template:
        return template
    if not templates.known:
        return None
    invalid = template is not None or key in templates.malformed
    return UNUSABLE(
        kind=reference.kind, key=key, problem="has no spec.template" if invalid else "does not exist"
    )


def template_problem(run: Pass, reference: TemplateReference) -> str:
    found = _template(run, reference)
    return found.text if isinstance(found, Reason) else ""


def template_faults(run: Pass, pool: Pool) -> Iterator[Reason]:
    """Says that a template is of no use before the night on which it is needed."""
    seen = set()
    for reference in references_of(pool.spec):
        template, place = _template(run, reference), (reference.kind, reference.namespace)
        if isinstance(template, Reason):
            yield template
        elif template and MULTIPLE_ANNOTATION not in template.metadata.annotations and place in seen:
            problem = f"repeats an earlier step's kind, but lacks the annotation {MULTIPLE_ANNOTATION}"
            yield UNUSABLE(kind=reference.kind, key=template.key, problem=problem)
        seen.add(place)


def _is_for(remediation: Remediation, node: str, reference: TemplateReference) -> bool:
    annotations = remediation.metadata.annotations
    if remediation.name == node or TEMPLATE_ANNOTATION not in annotations:
        return remediation.name == node
    return (annotations.get(NODE_ANNOTATION), annotations[TEMPLATE_ANNOTATION]) == (node, reference.name)


def _existing(run: Pass, node: str, reference: TemplateReference) -> Remediation | None:
    return next((each for each in objects_of(run, reference) if _is_for(each, node, reference)), None)


def is_still_to_make(run: Pass, host: Host) -> bool:
    reference = host.spec.remediations[-1]
    return objects_of(run, reference).known and _existing(run, host.name, reference) is None


def remediate(run: Pass, pool: Pool, host: HostStep, until: datetime) -> str | None:
    """Keeps the step's remediation object in being. Returns why the step is over, once it is."""
    reference = host.spec.remediations[-1]
    objects, late = objects_of(run, reference), until <= run.now
    existing = _existing(run, host.name, reference)
    if existing is None:
        template = _template(run, reference)
        if isinstance(template, Reason) or not objects.installed:
            return template.text if isinstance(template, Reason) else "its remediation kind is not installed"
        if late or not host.spec.unhealthy:
            return "no remediation object could be made"
        problem = (
            _create(run, pool, host, reference, template) if template and objects.known else objects.error
        )
        host.waits += (
            UNKNOWN(until, kind=reference.kind, name=reference.name, problem=problem or "reading"),
        )
        return None

    about = f"{existing.KIND} {existing.key}"
    ours = belongs_to(existing, host.stored)
    stopped = TIMED_OUT_ANNOTATION in existing.metadata.annotations
    if not (late or (ours and (stopped or existing.has("Succeeded", "False") or not host.spec.unhealthy))):
        host.waits += ((RUNNING if ours else NOT_OURS)(until, kind=existing.KIND, key=existing.key),)
        return None
    if not ours or stopped or existing.has("Succeeded", "True"):
        return f"{about} did not bring the host back"
    if run.refusal(key_of(existing)):
        # Some remediators' roles allow no patch. One that cannot be told must not end all repairs.
        return f"{about} did not bring the host back, and could not be marked as timed out"
    # The remediator stops on this annotation, so it is written before the next step begins.
    run.write(Patch(existing, {"metadata": {"annotations": {TIMED_OUT_ANNOTATION: timestamp(run.now)}}}))
    host.waits += (RUNNING(until, kind=existing.KIND, key=existing.key),)
    return None


def _create(run: Pass, pool: Pool, host: Host, reference: TemplateReference, template: Template) -> str:
    assert template.spec.template is not None
    stored, name = host.stored, host.name
    owners = [OwnerReference(stored.API_VERSION, stored.KIND, name, stored.metadata.uid)]
    machine_key = host.member.machine
    if machine_key.startswith(f"{reference.namespace}/"):
        machines = machines_of(run, [host.member])
        if not machines.known:
            return machines.error
        if machine := machines.get(machine_key):
            owners.append(
                OwnerReference(machine.API_VERSION, machine.KIND, machine.name, machine.metadata.uid)
            )
    if MULTIPLE_ANNOTATION in template.metadata.annotations:
        # Shaped like a generated name, but the same after a lost reply, so that no node is fenced twice.
        suffix = fingerprint(stored.metadata.uid, reference.name, host.spec.repairs[-1:], length=5)
        name = f"{name[:247]}-{suffix}"
    meta = ObjectMeta(
        name,
        reference.namespace,
        labels={names.POOL_LABEL: pool.name, "app.kubernetes.io/part-of": "haulout"}
        | ({CONTROL_PLANE_LABEL: ""} if host.member.control_plane else {}),
        annotations={
            NODE_ANNOTATION: host.name,
            TEMPLATE_ANNOTATION: reference.name,
            # For a Node that the remediator deletes, and that registers again.
            names.MARKS_ANNOTATION: msgspec.json.encode(host.member.marks).decode(),
        },
        owner_references=tuple(owners),
    )
    remediation = remediation_kind(reference)(metadata=meta, spec=template.spec.template.spec or {})
    run.write(Create(remediation))
    refusal = run.refusal(key_of(remediation))
    return refusal.text if refusal else "creating it"


def handle_strays(run: Pass, pool: Pool) -> None:
    """A create cannot be conditional, so a deposed leader's may land after the repair has ended.

    Such an object goes on the host's record, to be deleted like any leftover. That write is conditional, so a
    stale view of the host never cancels a remediation that is wanted.
    """
    for reference in references_of(pool.spec):
        strays = {node_of(each): each for each in objects_of(run, reference) if _is_current(run, each)}
        for host in pool.hosts if strays else ():
            if host.name in strays and not host.spec.remediations:
                host.update(remediations=(reference,))
        for each in objects_of(run, reference):
            if is_haulouts(each) and not _is_current(run, each):
                _retire(run, each)


def _is_current(run: Pass, remediation: Remediation) -> bool:
    hosts, node = run.snapshot.read(ManagedHost), node_of(remediation)
    return node in hosts.malformed or (
        (stored := hosts.get(node)) is not None and belongs_to(remediation, stored)
    )


def _retire(run: Pass, remediation: Remediation) -> None:
    """For an object whose ManagedHost is gone. It holds no later host of that name.

    Fence Agents and Self Node Remediation keep their finalizers while the Node is missing, and watch none.
    So the object is marked as timed out, and is changed again when a Node of its name registers.
    """
    annotations, member = remediation.metadata.annotations, run.nodes.get(node_of(remediation))
    wanted = {
        TIMED_OUT_ANNOTATION: annotations.get(TIMED_OUT_ANNOTATION) or timestamp(run.now),
        names.NODE_UID_ANNOTATION: member.node.metadata.uid if member else "",
    }
    if not remediation.deleting:
        run.write(Delete(remediation))
    elif not wanted.items() <= annotations.items():
        run.write(Patch(remediation, {"metadata": {"annotations": wanted}}))


def has_leftovers(spec: HostSpec) -> bool:
    return bool(spec.remediations) and not (spec.unhealthy and spec.unhealthy.remediated)


def leftover_reason(run: Pass, stored: ManagedHost) -> Reason:
    leftovers = list(filter(None, objects_for(run, stored)))
    for each in leftovers:
        if refusal := run.lasting_refusal(key_of(each)):
            return refusal
    deleted = filter(None, (each.metadata.deletion_timestamp for each in leftovers))
    why = STUCK if any(run.reached(at, CLEAN_UP_SECONDS) for at in deleted) else CLEANING_UP
    return why(objects=frozenset(f"{each.KIND} {each.key}" for each in leftovers) or "the objects")


def clean_up(run: Pass, stored: ManagedHost) -> bool:
    """Deletes the host's remediation objects, which tells remediators to undo. True once all are gone."""
    leftovers = list(objects_for(run, stored))
    for remediation in leftovers:
        if remediation and not remediation.deleting:
            run.write(Delete(remediation))
    return not leftovers
