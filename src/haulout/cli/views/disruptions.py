"""What `haulout history --node` shows, and who has asked a pool for what."""

from collections.abc import Iterator
from datetime import UTC, datetime

from rich.console import Group, RenderableType
from rich.text import Text

from haulout.api.host import Origin
from haulout.api.requester import Requester
from haulout.cli.output import Columns, ago, duration, in_full, indent, spaced, text
from haulout.operations.disruptions import Act, HostDisruption
from haulout.plan.core.reasons import sentences, short

UNDER_WAY = "UnderWay"


def moment(time: datetime) -> str:
    return f"{time.astimezone(UTC):%a %Y-%m-%d %H:%M:%SZ}"


def render_disruptions(disruptions: list[HostDisruption]) -> RenderableType:
    return Group(*spaced(map(_disruption, disruptions)))


def _disruption(each: HostDisruption) -> RenderableType:
    entry, facts = each.entry, Columns()
    style = "red" if entry.went_wrong else "green" if entry.result else "cyan"
    title = text(f"{moment(entry.started_at)}  {entry.cause}  ", "bold") + text(
        entry.result or UNDER_WAY, style
    )
    for label, value in _facts(each):
        facts.add(text(label.ljust(len("Reason")), "dim"), value)
    return Group(title + text(f"  ({ago(entry.started_at)})", "dim"), indent(facts))


def _facts(each: HostDisruption) -> Iterator[tuple[str, str | Text]]:
    entry = each.entry
    for index, origin in enumerate(entry.origins):
        yield from _origin("Also" if index else "Why", origin)
    if not entry.origins:
        yield "Why", "It began before Haulout kept histories."
    if entry.release:
        yield "To", f"{entry.revision} ({short(entry.release)})" if entry.revision else short(entry.release)
    width = max(11, *(len(span.step) for span in each.spans))
    for index, span in enumerate(each.spans):
        took = duration(span.seconds) + ("" if entry.result or span is not each.spans[-1] else " so far")
        if index == 0 and entry.omitted_steps:
            took += f", with {entry.omitted_steps} more steps"
        yield (
            "" if index else "Steps",
            f"{span.start.astimezone(UTC):%H:%M:%SZ}  {span.step:<{width}}  {took}",
        )
    out = duration(each.out_seconds)
    if each.returned_at is None:
        yield "Out", text(f"{out} so far", "yellow")
    elif entry.returned_at is None:
        yield "Out", f"{out}: it stayed cordoned until {moment(each.returned_at)}"
    else:
        yield "Out", out
    if entry.note:
        yield "Note", sentences(entry.note)


def _origin(label: str, origin: Origin) -> Iterator[tuple[str, str]]:
    yield label, sentences(origin.why)
    if origin.requester.user or origin.requester.manager:
        yield "By", who(origin.requester)
    if origin.requester.reason:
        yield "Reason", origin.requester.reason


def who(requester: Requester) -> str:
    # The mark comes first, so that no name that a client chooses can pass for a user's.
    return requester.user or (f"field manager {requester.manager}" if requester.manager else "unknown")


def render_acts(acts: list[Act]) -> RenderableType:
    table = Columns()
    for act in acts:
        table.add(ago(act.at), f"{act.action} {act.subject}".strip() + f", by {who(act.requester)}")
        if act.requester.reason:
            table.add("", f"Reason: {act.requester.reason}")
        if act.refusal:
            table.add("", text(f"Refused: {act.refusal}", "yellow"))
    return Group(text("Who asked for what", "bold"), indent(table))


def act_json(act: Act) -> dict[str, object]:
    return {key: in_full(value) for key, value in act._asdict().items()}


def disruption_json(each: HostDisruption) -> dict[str, object]:
    entry = each.entry
    return {
        "number": entry.number,
        "cause": entry.cause,
        "result": entry.result or UNDER_WAY,
        "note": entry.note,
        "origins": in_full(entry.origins),
        "revision": entry.revision,
        "release": entry.release,
        "startedAt": entry.started_at,
        "endedAt": entry.ended_at,
        "returnedAt": each.returned_at,
        "outSeconds": round(each.out_seconds, 3),
        "steps": [{"step": s.step, "at": s.start, "seconds": round(s.seconds, 3)} for s in each.spans],
        "omittedSteps": entry.omitted_steps,
    }
