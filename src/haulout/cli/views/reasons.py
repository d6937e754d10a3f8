"""Reasons and goals, as several commands show them."""

from rich.text import Text

from haulout.api.pool import Requested
from haulout.api.release import Goal
from haulout.api.text import listed
from haulout.cli.output import text, timed
from haulout.plan.core.reasons import Reason, short

_NODES = 3


def reason_text(message: str, way_out: str, stalls: bool) -> Text:
    """What holds it, and beneath that what would end the wait."""
    said = text(timed(message), "red" if stalls else "")
    if not way_out:
        return said
    return Text.assemble(said, "\n", text(f"→ {timed(way_out)}", "green"))


def reason_json(reason: Reason) -> dict[str, object]:
    return {
        "reason": reason.code,
        "message": reason.text,
        "wayOut": reason.way_out,
        "needsPerson": reason.stalls,
        "until": reason.until,
    }


def requested_text(pool: str, requested: Requested) -> str:
    nodes = listed(requested.nodes[:_NODES], requested.count - _NODES)
    return f"A {requested.kind} of {nodes} has not begun. `haulout cancel {pool}` withdraws it."


def goal_text(goal: Goal) -> str:
    release = goal.release
    name = release.image.partition("@")[0]
    what = f"{name}@{short(release.id)}" if name else release.id
    return f"{what} with files {goal.files_digest[:8]}" if goal.files_digest else what
