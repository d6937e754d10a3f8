"""The list of `haulout hosts`, for one cluster or many."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from rich.console import Group, RenderableType

from haulout.cli.output import Columns, count, indent, spaced, text
from haulout.cli.views.fleet import NOT_INSTALLED
from haulout.operations.answers import Answer
from haulout.operations.inventory import Build, Inventory, Match, Row
from haulout.operations.releases import Wanted
from haulout.plan.core.reasons import short, some

_STYLES = {Match.RUNS: "bold", Match.STAGED: "yellow", Match.STAGING: "yellow", Match.UNKNOWN: "red"}


@dataclass(frozen=True)
class Census:
    answer: Answer[Inventory]
    rows: list[Row]

    @property
    def problems(self) -> list[str]:
        answer = self.answer
        return answer.value.problems if answer.value else [answer.error] if answer.error else []

    @property
    def certain(self) -> bool:
        return not self.problems and not any(row.doubt for row in self.rows)

    @property
    def unmanaged(self) -> int:
        return self.answer.value.unmanaged if self.answer.value else 0


def hosts_json(clusters: list[Census], wanted: Wanted | None) -> dict[str, object]:
    rows = [(cluster.answer.context, row) for cluster in clusters for row in cluster.rows]
    return {
        "release": wanted and wanted.id,
        "hosts": [
            {
                "context": context,
                "node": row.node,
                "pool": row.pool,
                "match": row.match,
                "runs": _build_json(row.runs),
                "staged": _build_json(row.staged),
                "doubt": row.doubt,
            }
            for context, row in rows
        ],
        "unknown": [
            *({"context": c.answer.context, "node": "", "why": why} for c in clusters for why in c.problems),
            *({"context": context, "node": row.node, "why": row.doubt} for context, row in rows if row.doubt),
        ],
        "contexts": [cluster.answer.context for cluster in clusters],
        "notInstalled": [cluster.answer.context for cluster in clusters if not cluster.answer.installed],
        "unmanagedNodes": {each.answer.context: each.unmanaged for each in clusters if each.unmanaged},
    }


def _build_json(build: Build | None) -> dict[str, str] | None:
    if build is None:
        return None
    reported = build.reported
    return {
        "image": reported.image,
        "pushedDigest": build.pushed,
        "digest": reported.digest,
        "version": reported.version,
    }


def render_hosts(clusters: list[Census], wanted: Wanted | None, fleet: bool) -> RenderableType:
    parts: list[RenderableType] = [_table(clusters, wanted, fleet)] if any(c.rows for c in clusters) else []
    for title, style, notes in (("Unknown", "red", _unknown), ("Not covered", "dim", _not_covered)):
        lines = [
            indent(f"{cluster.answer.context}: {note}" if fleet else note)
            for cluster in clusters
            for note in notes(cluster)
        ]
        parts += [Group(text(title, style), *lines)] if lines else []
    return Group(*spaced([*parts, text(_total(clusters, wanted, fleet))]))


def _table(clusters: list[Census], wanted: Wanted | None, fleet: bool) -> Columns:
    first = 0 if fleet else 1
    table = Columns(*("CONTEXT", "NODE", "POOL", "RUNS", "MATCH" if wanted else "STAGED")[first:])
    for cluster in clusters:
        for row in cluster.rows:
            runs = f"{short(row.runs.id)}{'?' if row.doubt else ''}" if row.runs else "?"
            staged = short(row.staged.id) if row.staged else "-"
            last = text(row.match, _STYLES[row.match]) if row.match else staged
            table.add(*(cluster.answer.context, row.node, row.pool, runs, last)[first:])
    return table


def _unknown(cluster: Census) -> Iterator[str]:
    yield from cluster.problems
    nodes: dict[str, list[str]] = defaultdict(list)
    for row in cluster.rows:
        if row.doubt:
            nodes[row.doubt].append(row.node)
    yield from (f"{some(names)}: {doubt}" for doubt, names in nodes.items())


def _not_covered(cluster: Census) -> Iterator[str]:
    if not cluster.answer.installed:
        yield NOT_INSTALLED
    elif cluster.unmanaged:
        yield f"{count(cluster.unmanaged, 'node')} in no pool, or in an external one."


def _total(clusters: list[Census], wanted: Wanted | None, fleet: bool) -> str:
    rows = [row for cluster in clusters for row in cluster.rows]
    read = sum(cluster.answer.value is not None and not cluster.problems for cluster in clusters)
    where = f" Read {read} of {count(len(clusters), 'cluster')} in full." if fleet else ""
    if wanted is None:
        return f"Found {count(len(rows), 'host')}.{where}"
    matches, release = Counter(row.match for row in rows), short(wanted.id)
    if not rows and all(cluster.certain for cluster in clusters):
        return f"No managed host runs {release}, or has it staged.{where}"
    parts = [f"{release} is known to run on {count(matches[Match.RUNS], 'host')}."]
    if coming := matches[Match.STAGED] + matches[Match.STAGING]:
        parts.append(f"It is staged or staging on {coming}.")
    if matches[Match.UNKNOWN]:
        parts.append(f"It may be on {matches[Match.UNKNOWN]} more.")
    return " ".join(parts) + where
