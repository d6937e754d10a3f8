"""A pool's revisions in order, each with its cause and outcome."""

from dataclasses import dataclass
from datetime import datetime

from haulout.api.host import Outcome
from haulout.api.state import HistoryEntry, HostRevision, StateSpec
from haulout.plan.model.quarantine import Quarantine


@dataclass(frozen=True)
class Row:
    """One time that a revision became the target, or a revision that has not."""

    name: str
    revision: HostRevision | None
    cause: str
    at: datetime | None
    outcome: str
    is_target: bool = False
    deployed_at: datetime | None = None
    hosts: tuple[Outcome, ...] = ()
    quarantine: str = ""


def history(state: StateSpec, revisions: dict[str, HostRevision], quarantines: list[Quarantine]) -> list[Row]:
    def quarantine(name: str) -> str:
        covering = (each for each in quarantines if name in revisions and each.covers(revisions[name].goal))
        return next((each.object.name for each in covering), "")

    def taken(entry: HistoryEntry, following: HistoryEntry | None) -> Row:
        name = entry.revision
        is_target = following is None and name == state.target
        # A host may end its attempt after the target has moved on, so its start tells where it belongs.
        hosts = tuple(
            each
            for each in state.outcomes
            if each.revision == name
            and entry.at <= each.started_at <= (following.at if following else each.at)
        )
        outcome = "Deployed" if entry.deployed_at else "Rolling" if is_target else "Superseded"
        return Row(
            name,
            revisions.get(name),
            entry.cause,
            entry.at,
            "Quarantined" if quarantine(name) else outcome,
            is_target,
            entry.deployed_at,
            hosts,
            quarantine(name),
        )

    def other(revision: HostRevision) -> Row:
        name, created = revision.name, revision.metadata.creation_timestamp
        forgotten = bool(state.history and created and created < state.history[0].at)
        outcome = "Pending" if name == state.pending else "Unrecorded" if forgotten else "Not taken"
        return Row(name, revision, "", created, outcome, quarantine=quarantine(name))

    rows = [taken(*pair) for pair in zip(state.history, (*state.history[1:], None), strict=False)]
    listed = {row.name for row in rows} - {state.pending}
    for revision in sorted(revisions.values(), key=lambda each: each.spec.sequence):
        if revision.name not in listed:
            later = (i for i, row in enumerate(rows) if _sequence(row) > revision.spec.sequence)
            rows.insert(
                len(rows) if revision.name == state.pending else next(later, len(rows)), other(revision)
            )
    return rows


def _sequence(row: Row) -> int:
    return row.revision.spec.sequence if row.revision else 0
