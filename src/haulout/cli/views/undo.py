"""What `haulout undo` shows before it asks."""

from rich.console import Group, RenderableType

from haulout.api.state import HostRevision
from haulout.api.text import listed
from haulout.cli.output import Columns, count, indent, text
from haulout.cli.views.reasons import goal_text
from haulout.operations.undo import UndoPreview

_NODES = 20


def render_undo(undo: UndoPreview) -> RenderableType:
    pool, total = undo.pool, undo.pool.status.node_count
    verdict = f"the undo reboots {len(undo.reboots)} of {count(total, 'host')}"
    pace = f", {pool.spec.disruption.budget(total)} at a time" if undo.reboots else ""
    rows = Columns()
    if undo.target:
        rows.add(text("From", "dim"), _named(undo.target))
    rows.add(text("To", "dim"), _named(undo.revision))
    if undo.reboots:
        rows.add(text("Reboots", "dim"), listed(undo.reboots[:_NODES], len(undo.reboots) - _NODES))
    notes = {
        "An earlier undo backed this out, and this one brings it back.": undo.was_backed_out,
        "A host that takes the present target before the undo is handled goes back too.": undo.is_rolling,
        "Hosts that are in service reboot only in a window.": undo.reboots and pool.spec.rollout.windows,
    }
    for note, applies in notes.items():
        if applies:
            rows.add(text("Note", "yellow"), note)
    return Group(text(f"{pool.name}: ", "bold") + text(verdict + pace, "yellow"), indent(rows))


def _named(revision: HostRevision) -> str:
    return f"{goal_text(revision.goal)} ({revision.name})"
