"""The only code that changes Nodes. It follows the stored ManagedHost, and undoes only what it did."""

from datetime import datetime, timedelta

import msgspec

from haulout.api import names
from haulout.api.external.core import Node, Taint
from haulout.api.host import HostSpec, ManagedHost, Step
from haulout.api.marks import Marks, marks_of
from haulout.api.patch import Json
from haulout.api.recorded_pods import NodePods
from haulout.api.release import Goal
from haulout.plan.core.actions import Event, Patch
from haulout.plan.model.member import Member

_OUTDATED = Taint(names.OUTDATED_TAINT, "PreferNoSchedule")
_CORDONED_STEPS = (
    Step.DRAINING,
    Step.GRANTED,
    Step.REBOOTING,
    Step.REMEDIATING,
    Step.CLEANING_UP,
    Step.IN_MAINTENANCE,
    Step.RETURNING,
)
RECORDONS_AT_ONCE = 3
_LONGEST_RECORDON_REST_SECONDS = 300


class DesiredNodeState(msgspec.Struct, frozen=True):
    """How a Node should look. The default is as Haulout found it."""

    pool: str = ""
    driver: str | None = None
    outdated: bool = False
    slot: str = ""
    closed: bool = False
    keep_cordon: bool = False
    """Whoever is deleting the node's Machine shares our cordon, which becomes theirs."""
    leave_load_balancers: bool = False
    maintenance: bool = False
    original: Goal | None = None
    retry: bool = False
    node_pods: NodePods | None = None


def must_be_cordoned(spec: HostSpec) -> bool:
    return spec.hold is not None or (spec.attempt is not None and spec.attempt.step in _CORDONED_STEPS)


def has_followed(member: Member, spec: HostSpec) -> bool:
    """Whether the Node has caught up with the attempt.

    Catching up always writes the Node, which voids a deposed leader's late write to it.
    """
    closed = must_be_cordoned(spec)
    marks = member.marks
    slot = spec.attempt.id if spec.attempt else ""
    return marks.slot == slot and marks.closed == closed and (member.cordoned or not closed)


def next_recordon(member: Member) -> datetime | None:
    """Set while something keeps lifting our cordon. Haulout then answers less and less often."""
    marks = member.marks
    if member.cordoned or not marks.recordoned_at or marks.recordons < RECORDONS_AT_ONCE:
        return None
    rest = 10 << min(marks.recordons - RECORDONS_AT_ONCE, 8)
    return marks.recordoned_at + timedelta(seconds=min(rest, _LONGEST_RECORDON_REST_SECONDS))


def is_at_rest(member: Member, wanted: DesiredNodeState) -> bool:
    """A quick test for the common case: no slot, no cordon and nothing to change."""
    marks = member.marks
    return (
        not (wanted.slot or wanted.closed or marks.slot or marks.closed)
        and (marks.pool, marks.original, marks.retry) == (wanted.pool, wanted.original, wanted.retry)
        and member.tainted_outdated == wanted.outdated
        and member.node.metadata.labels.get(names.MANAGED_LABEL) == wanted.driver
    )


def undo_marks(node: Node) -> Patch | None:
    return (
        mark(node, DesiredNodeState(), None) if names.MARKS_ANNOTATION in node.metadata.annotations else None
    )


def why_left_cordoned(node: Node, stored: ManagedHost | None) -> str:
    """The end of a sentence about a node that must keep its cordon when Haulout lets it go."""
    if marks_of(node).maintenance:
        return (
            "stays cordoned, because someone may be working on it. Uncordon it when the maintenance is over"
        )
    if stored and stored.status.agent and stored.status.agent.unwanted_files:
        return "stays cordoned, because it runs on the files of a failed update. Reboot it, then uncordon it"
    if stored and stored.spec.hold and not stored.spec.hold.healthy_since:
        return "stays cordoned, because it has not recovered from its failure. Fix it, then uncordon it"
    return ""


def offboard(node: Node, stored: ManagedHost | None) -> Patch | None:
    """Undoes the marks, but leaves the cordon on a host that is not fit to serve."""
    patch, why = undo_marks(node), why_left_cordoned(node, stored)
    if not (patch and why and "unschedulable" in patch.patch.get("spec", {})):
        return patch
    spec = {key: value for key, value in patch.patch["spec"].items() if key != "unschedulable"}
    event = Event(node, "ReleaseIncomplete", f"{node.name} {why}", warning=True)
    return Patch(node, _filled(metadata=patch.patch["metadata"], spec=spec), events=(event,))


def mark(node: Node, wanted: DesiredNodeState, now: datetime | None) -> Patch | None:
    old, meta = marks_of(node), node.metadata
    exclusions = {
        names.LOAD_BALANCER_LABEL: wanted.leave_load_balancers,
        # Unlike our Lease, this holds NodeHealthCheck off while no controller is running.
        names.NO_REMEDIATION_LABEL: wanted.maintenance and bool(wanted.slot),
    }
    exclusion_labels = tuple(label for label, is_due in exclusions.items() if is_due and wanted.closed)
    our_labels, labels = _flags(meta.labels, old.labels, exclusion_labels)
    our_annotations, replaced, annotations = _shields(meta.annotations, old, wanted=bool(wanted.slot))
    if meta.labels.get(names.MANAGED_LABEL) != wanted.driver:
        labels[names.MANAGED_LABEL] = wanted.driver

    spec: Json = {}
    if wanted.closed and not node.spec.unschedulable:
        spec["unschedulable"] = True
    elif old.cordon and node.spec.unschedulable and not (wanted.closed or wanted.keep_cordon):
        spec["unschedulable"] = None
    others = [taint for taint in node.spec.taints if taint.key != _OUTDATED.key]
    if wanted.outdated != (len(others) < len(node.spec.taints)):
        spec["taints"] = msgspec.to_builtins([*others, _OUTDATED] if wanted.outdated else others) or None

    again = wanted.closed and old.closed and not node.spec.unschedulable
    unchanged = (old.slot, old.closed) == (wanted.slot, wanted.closed)
    new = Marks(
        pool=wanted.pool,
        slot=wanted.slot,
        closed=wanted.closed,
        since=(old.since if unchanged else now) if wanted.slot else None,
        cordon=wanted.closed and (old.cordon or not node.spec.unschedulable),
        maintenance=wanted.closed and (wanted.maintenance or (old.maintenance and not wanted.slot)),
        recordons=old.recordons + again if wanted.closed else 0,
        recordoned_at=(now if again else old.recordoned_at) if wanted.closed else None,
        labels=our_labels,
        annotations=our_annotations,
        replaced=replaced,
        original=wanted.original,
        retry=wanted.retry,
        node_pods=wanted.node_pods,
    )
    record = msgspec.json.encode(new).decode() if wanted.pool else None
    if record != meta.annotations.get(names.MARKS_ANNOTATION):
        annotations[names.MARKS_ANNOTATION] = record

    patch = _filled(metadata=_filled(labels=labels, annotations=annotations), spec=spec)
    message = "Someone uncordoned this node while Haulout needed it empty, so it is cordoned again"
    events = (Event(node, "Recordoned", message, warning=True),) if again else ()
    return Patch(node, patch, events=events) if patch else None


def _flags(
    present: dict[str, str], ours: tuple[str, ...], wanted: tuple[str, ...]
) -> tuple[tuple[str, ...], Json]:
    """The keys that are ours afterwards, and the patch. A key that someone else set is never ours."""
    patch: Json = {key: None for key in ours if key in present and key not in wanted}
    patch |= {key: "true" for key in wanted if key not in present}
    return tuple(key for key in wanted if key in ours or key not in present), patch


def _shields(
    present: dict[str, str], old: Marks, *, wanted: bool
) -> tuple[tuple[str, ...], dict[str, str], Json]:
    """The shields that are ours afterwards, the values that they replace, and the patch."""
    if not wanted:
        return (), {}, {key: old.replaced.get(key) for key in old.annotations if present.get(key) == "true"}
    patch: Json = {key: "true" for key in names.AUTOSCALER_SHIELDS if present.get(key) != "true"}
    ours = tuple(key for key in names.AUTOSCALER_SHIELDS if key in patch or key in old.annotations)
    return ours, old.replaced | {key: present[key] for key in patch if key in present}, patch


def _filled(**parts: Json) -> Json:
    return {name: part for name, part in parts.items() if part}
