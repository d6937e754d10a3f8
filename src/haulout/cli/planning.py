"""What the commands that run the planner share."""

from collections.abc import Mapping

from rich.text import Text

from haulout.api.external.core import Lease
from haulout.api.host import Goal
from haulout.cli.connect import Failure
from haulout.cli.output import text, warn
from haulout.kube.interface import Api
from haulout.plan.core.reasons import Reason, short
from haulout.plan.core.snapshot import Snapshot
from haulout.plan.reconcile import ESSENTIAL


async def require_inputs(api: Api, snapshot: Snapshot) -> None:
    """Fails if the planner could not work, and warns of whatever else it had to do without."""
    for kind in ESSENTIAL:
        found = snapshot.read(kind)
        if found.error:
            raise Failure(found.error)
        if not found.installed:
            await api.list(kind)  # Raises, in the words that every command uses.
    unread = {
        q.kind.KIND: found.error
        for q, found in snapshot.inputs.items()
        if found.error and q.kind is not Lease
    }
    for kind_name, error in sorted(unread.items()):
        warn(f"this was worked out without {kind_name} objects: {error}")


def require_planned(errors: Mapping[str, Exception], pool: str | None) -> None:
    for name, error in errors.items():
        if pool in (None, name):
            raise Failure(f"planning {name} failed, which is a bug in Haulout: {error!r}")


def reason_text(message: str, way_out: str, stalls: bool) -> Text:
    """What holds it, and beneath that what would end the wait."""
    said = text(message, "red" if stalls else "")
    if not way_out:
        return said
    return Text.assemble(said, "\n", text(f"→ {way_out}", "green"))


def reason_json(reason: Reason) -> dict[str, object]:
    return {
        "reason": reason.code,
        "message": reason.text,
        "wayOut": reason.way_out,
        "needsPerson": reason.stalls,
        "until": reason.until,
    }


def goal_text(goal: Goal) -> str:
    release = goal.release
    name = release.image.partition("@")[0]
    what = f"{name}@{short(release.id)}" if name else release.id
    return f"{what} with files {goal.files_digest[:8]}" if goal.files_digest else what
