"""`haulout history`."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime

from rich.console import Group, RenderableType

from haulout.api.host import Outcome
from haulout.api.policy import QuarantinedRelease
from haulout.api.state import HistoryEntry, HostPoolState, HostRevision, StateSpec
from haulout.cli.arguments import Pool
from haulout.cli.cluster import belongings, get_pool, on_cluster
from haulout.cli.connect import Context, Kubeconfig
from haulout.cli.output import Columns, Format, Output, ago, in_full, indent, show, show_json, text
from haulout.kube.interface import Api
from haulout.plan.core.reasons import short
from haulout.plan.model.failures import story
from haulout.plan.model.quarantine import Quarantine, quarantine_from

_STYLES = {"Deployed": "green", "Rolling": "cyan", "Pending": "yellow", "Quarantined": "red"}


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

    def json(self) -> dict[str, object]:
        spec = self.revision and self.revision.spec
        return {
            "revision": self.name,
            "target": self.is_target,
            "cause": self.cause,
            "at": self.at,
            "outcome": self.outcome,
            "deployedAt": self.deployed_at,
            "quarantine": self.quarantine,
            "source": spec and spec.owner.source,
            "release": spec and spec.owner.release.id,
            "files": spec and [file.path for file in spec.files],
            "hosts": in_full(self.hosts),
        }


def history_command(
    pool: Pool, output: Output = Format.TEXT, kubeconfig: Kubeconfig = None, context: Context = None
) -> None:
    """List a pool's revisions, oldest first, each with its cause and outcome."""

    async def read(api: Api) -> list[Row]:
        found = await get_pool(api, pool)
        revisions = await belongings(api, HostRevision, found)
        state = await api.get(HostPoolState, pool)
        quarantines = (await api.list(QuarantinedRelease)).items
        # A quarantine may name another pool's revision with the same content.
        named = {each.spec.revision for each in quarantines} - {"", *revisions}
        others = {name: other for name in named if (other := await api.get(HostRevision, name))}
        active = [rule for each in quarantines if (rule := quarantine_from(each, revisions | others))]
        return _rows(state.spec if state else StateSpec(""), revisions, active)

    rows = on_cluster(kubeconfig, context, read)
    if output is Format.JSON:
        show_json({"pool": pool, "history": [row.json() for row in rows]})
    else:
        show(_render(rows) if rows else f"{pool} has no revisions.")


def _rows(state: StateSpec, revisions: dict[str, HostRevision], quarantines: list[Quarantine]) -> list[Row]:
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


def _render(rows: list[Row]) -> RenderableType:
    table, failures = Columns("", "REVISION", "WHEN", "CAUSE", "RELEASE", "FILES", "OUTCOME"), Columns()
    for row in rows:
        spec = row.revision and row.revision.spec
        table.add(
            "*" if row.is_target else "",
            row.name,
            ago(row.at) if row.at else "-",
            row.cause or "-",
            _release(row.revision) if row.revision else "(pruned)",
            len(spec.files) if spec else "-",
            text(row.outcome, _STYLES.get(row.outcome, "dim")) + text(_details(row)),
        )
        for outcome in row.hosts:
            if outcome.failed:
                failures.add(row.name, outcome.host, ago(outcome.at), f"It {story(outcome)}")
    return Group(
        table, *((text(""), text("Failures", "red"), indent(failures)) if failures.row_count else ())
    )


def _release(revision: HostRevision) -> str:
    source, release = revision.spec.owner.source.partition("@")[0], revision.spec.owner.release.id
    return release if source.removeprefix("v") == release else f"{source} ({short(release)})"


def _details(row: Row) -> str:
    failed = Counter(outcome.result for outcome in row.hosts if outcome.failed)
    details = [f"{number} {result}" for result, number in failed.items()]
    if row.quarantine and row.outcome != "Quarantined":
        details.append("quarantined")
    return (f" {ago(row.deployed_at)}" if row.outcome == "Deployed" and row.deployed_at else "") + (
        f" ({', '.join(details)})" if details else ""
    )
