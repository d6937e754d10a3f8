"""Requests for maintenance, for people and for programs."""

from rich.console import Group, RenderableType
from rich.text import Text

from haulout.api.maintenance import HostMaintenance, Phase
from haulout.cli.output import Columns, ago, duration, indent, spaced, text

_UNSEEN = "The controller has not yet seen this request."


def phase_of(request: HostMaintenance) -> Phase:
    return Phase.RETURNING if request.deleting else request.status.phase or Phase.WAITING


def message_of(request: HostMaintenance) -> str:
    if request.deleting and request.status.phase is not Phase.RETURNING:
        return "The controller has not yet seen that this request has ended."
    ready = request.status.condition("Ready")
    return ready.message if ready else _UNSEEN


def _state(request: HostMaintenance) -> Text:
    troubles = [each.lower() for each in ("Overdue", "Stalled") if request.status.has(each)]
    style = "red" if troubles else "green" if phase_of(request) is Phase.READY else "cyan"
    return text(", ".join([phase_of(request), *troubles]), style)


def request_line(request: HostMaintenance) -> str:
    return f"{request.name} ({_state(request).plain}): {request.spec.reason}"


def render_requests(requests: list[HostMaintenance]) -> RenderableType:
    return Group(*spaced(map(_render, requests))) if requests else text("No maintenance is requested.")


def _render(request: HostMaintenance) -> RenderableType:
    spec, status, created = request.spec, request.status, request.metadata.creation_timestamp
    began = f"handed over {ago(status.ready_at)}" if status.ready_at else created and f"asked {ago(created)}"
    facts = Columns()
    for label, fact in (
        ("Request", request.name),
        ("Reason", spec.reason),
        ("Time", f"{began}, expected to take {duration(spec.expected_seconds)}"),
        ("Status", message_of(request)),
    ):
        facts.add(text(label, "dim"), fact)
    pool = [text(f"pool {status.pool}", "dim")] if status.pool else []
    return Group(Text("  ").join([text(spec.node_name, "bold"), _state(request), *pool]), indent(facts))


def request_json(request: HostMaintenance) -> dict[str, object]:
    status = request.status
    return {
        "name": request.name,
        "node": request.spec.node_name,
        "pool": status.pool,
        "reason": request.spec.reason,
        "phase": phase_of(request),
        "ready": phase_of(request) is Phase.READY,
        "stalled": status.has("Stalled"),
        "overdue": status.has("Overdue"),
        "message": message_of(request),
        "createdAt": request.metadata.creation_timestamp,
        "readyAt": status.ready_at,
        "dueAt": request.due_at,
    }
