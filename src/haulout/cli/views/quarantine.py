"""What `haulout quarantine` did in each cluster."""

from collections.abc import Iterator

from rich.console import RenderableType

from haulout.cli.output import Columns, count, text
from haulout.cli.views.fleet import NOT_INSTALLED, clusters_json
from haulout.operations.answers import Answer
from haulout.operations.quarantine import Done, Result
from haulout.operations.releases import Wanted
from haulout.plan.core.reasons import short

_STORIES = {
    Result.QUARANTINED: "Quarantined as {names}.",
    Result.ALREADY_QUARANTINED: "Already quarantined as {names}.",
    Result.LIFTED: "Lifted {names}.",
    Result.LIFTING: "Deleted {names}, which holds until the controller has noted that.",
    Result.NOT_QUARANTINED: "No quarantine names it.",
}


def quarantine_json(wanted: Wanted, answers: list[Answer[Done]]) -> dict[str, object]:
    def as_json(done: Done) -> dict[str, object]:
        return {
            "result": done.result,
            "names": done.names,
            "gaps": done.gaps,
            "notes": done.notes,
            "hostsRunning": done.running,
        }

    return {"release": wanted.id, **clusters_json(answers, as_json)}


def render_quarantine(wanted: Wanted, answers: list[Answer[Done]], fleet: bool) -> RenderableType:
    table = Columns()
    for answer in answers:
        for index, (line, style) in enumerate(_lines(answer)):
            subject = answer.context if fleet else short(wanted.id)
            table.add("" if index else subject, text(line, style))
    return table


def _lines(answer: Answer[Done]) -> Iterator[tuple[str, str]]:
    if (done := answer.value) is None:
        yield (f"unknown: {answer.error}", "red") if answer.error else (NOT_INSTALLED, "dim")
        return
    running = f" It still runs on {count(done.running, 'host')}." if done.running else ""
    yield _STORIES[done.result].format(names=", ".join(done.names)) + running, ""
    yield from ((gap, "red") for gap in done.gaps)
    yield from ((note, "yellow") for note in done.notes)
