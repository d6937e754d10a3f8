"""The only code that changes Nodes. It follows the stored ManagedHost, and undoes only what it did."""

from datetime import datetime
from typing import NamedTuple

import msgspec

from haulout.api import names
from haulout.api.external.core import Node, Taint
from haulout.api.host import Goal, HostSpec, ManagedHost, Step
from haulout.api.marks import Marks, marks_of
from haulout.api.patch import Json
from haulout.plan.core.actions import Note, Patch
from haulout.plan.model.member import Member

LEFT_CORDONED = "stays cordoned, because it runs on the files of a failed update: reboot it, then uncordon it"
_OUTDATED = Taint(names.OUTDATED_TAINT, "PreferNoSchedule")
_CLOSED_STEPS = (Step.DRAINING, Step.GRANTED, Step.REBOOTING, Step.REMEDIATING)


class Posture(NamedTuple):
    """How a Node should look. The default is as Haulout found it."""

    pool: str = ""
    driver: str | None = None
    outdated: bool = False
    slot: str = ""
    closed: bool = False
    leave_load_balancers: bool = False
    original: Goal | None = None
    retry: bool = False


def must_close(spec: HostSpec) -> bool:
    return spec.hold is not None or (spec.attempt is not None and spec.attempt.step in _CLOSED_STEPS)


def has_followed(member: Member, spec: HostSpec) -> bool:
    """Whether the Node has caught up with the attempt.

    Catching up always writes the Node, which voids a deposed leader's late write to it.
    """
    closed = must_close(spec)
    marks = member.marks
    slot = spec.attempt.id if spec.attempt else ""
    return marks.slot == slot and marks.closed == closed and (member.cordoned or not closed)


def is_at_rest(member: Member, posture: Posture) -> bool:
    """A quick test for the common case: no slot, no cordon and nothing to change."""
    marks = member.marks
    return (
        not (posture.slot or posture.closed or marks.slot or marks.closed)
        and (marks.pool, marks.original, marks.retry) == (posture.pool, posture.original, posture.retry)
        and member.tainted_outdated == posture.outdated
        and member.node.metadata.labels.get(names.MANAGED_LABEL) == posture.driver
    )


def undo_marks(node: Node) -> Patch | None:
    return mark(node, Posture(), None) if names.MARKS_ANNOTATION in node.metadata.annotations else None


def offboard(node: Node, host: ManagedHost | None) -> Patch | None:
    """Undoes the marks, but leaves the cordon on a host that still runs on the files of a failed update."""
    patch, agent = undo_marks(node), host and host.status.agent
    if not (patch and agent and agent.unwanted_files and "unschedulable" in patch.patch.get("spec", {})):
        return patch
    spec = {key: value for key, value in patch.patch["spec"].items() if key != "unschedulable"}
    message = f"{node.name} {LEFT_CORDONED}"
    note = Note(node, "ReleaseIncomplete", message, warning=True)
    return Patch(node, _filled(metadata=patch.patch["metadata"], spec=spec), notes=(note,))


def mark(node: Node, posture: Posture, now: datetime | None) -> Patch | None:
    old, meta = marks_of(node), node.metadata
    shunned = (names.LOAD_BALANCER_LABEL,) if posture.closed and posture.leave_load_balancers else ()
    our_labels, labels = _flags(meta.labels, old.labels, shunned)
    shields = names.AUTOSCALER_SHIELDS if posture.slot else ()
    our_annotations, annotations = _flags(meta.annotations, old.annotations, shields)
    if meta.labels.get(names.MANAGED_LABEL) != posture.driver:
        labels[names.MANAGED_LABEL] = posture.driver

    spec: Json = {}
    if posture.closed and not node.spec.unschedulable:
        spec["unschedulable"] = True
    elif old.cordon and node.spec.unschedulable and not posture.closed:
        spec["unschedulable"] = None
    others = [taint for taint in node.spec.taints if taint.key != _OUTDATED.key]
    if posture.outdated != (len(others) < len(node.spec.taints)):
        spec["taints"] = msgspec.to_builtins([*others, _OUTDATED] if posture.outdated else others) or None

    again = posture.closed and old.closed and not node.spec.unschedulable
    unchanged = (old.slot, old.closed) == (posture.slot, posture.closed)
    new = Marks(
        pool=posture.pool,
        slot=posture.slot,
        closed=posture.closed,
        since=(old.since if unchanged else now) if posture.slot else None,
        cordon=posture.closed and (old.cordon or not node.spec.unschedulable),
        recordons=old.recordons + again if posture.closed else 0,
        labels=our_labels,
        annotations=our_annotations,
        original=posture.original,
        retry=posture.retry,
    )
    record = msgspec.json.encode(new).decode() if posture.pool else None
    if record != meta.annotations.get(names.MARKS_ANNOTATION):
        annotations[names.MARKS_ANNOTATION] = record

    patch = _filled(metadata=_filled(labels=labels, annotations=annotations), spec=spec)
    message = "Someone uncordoned this node while Haulout needed it empty, so it is cordoned again"
    notes = (Note(node, "Recordoned", message, warning=True),) if again else ()
    return Patch(node, patch, notes=notes) if patch else None


def _flags(
    present: dict[str, str], ours: tuple[str, ...], wanted: tuple[str, ...]
) -> tuple[tuple[str, ...], Json]:
    """The keys that are ours afterwards, and the patch. A key that someone else set is never ours."""
    patch: Json = {key: None for key in ours if key in present and key not in wanted}
    patch |= {key: "true" for key in wanted if key not in present}
    return tuple(key for key in wanted if key in ours or key not in present), patch


def _filled(**parts: Json) -> Json:
    return {name: part for name, part in parts.items() if part}
