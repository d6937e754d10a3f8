"""What `haulout history` shows."""

from collections import Counter
from collections.abc import Sequence

from rich.console import Group, RenderableType

from haulout.api.host import Outcome
from haulout.api.state import HostRevision
from haulout.cli.output import Columns, ago, in_full, indent, text
from haulout.operations.history import Row
from haulout.plan.core.reasons import short
from haulout.plan.model.failures import story

_STYLES = {"Deployed": "green", "Rolling": "cyan", "Pending": "yellow", "Quarantined": "red"}


def render_history(rows: list[Row]) -> RenderableType:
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
            if not outcome.succeeded:
                failures.add(row.name, outcome.host, ago(outcome.at), f"It {story(outcome)}")
    return _with_failures(table, failures)


def render_package_updates(outcomes: Sequence[Outcome]) -> RenderableType:
    table, failures = Columns("NODE", "WHEN", "KERNEL", "OUTCOME"), Columns()
    for each in outcomes:
        kernel = each.release or ("unknown" if each.unknown_kernel else "unchanged")
        table.add(each.host, ago(each.at), kernel, text(each.result, "green" if each.succeeded else "red"))
        if not each.succeeded:
            failures.add(each.host, ago(each.at), f"It {story(each)}")
    return _with_failures(table, failures)


def _with_failures(table: Columns, failures: Columns) -> RenderableType:
    if not failures.row_count:
        return table
    return Group(table, text(""), text("Updates that did not succeed", "red"), indent(failures))


def _release(revision: HostRevision) -> str:
    source, release = revision.spec.owner.source.partition("@")[0], revision.spec.owner.release.id
    return release if source.removeprefix("v") == release else f"{source} ({short(release)})"


def _details(row: Row) -> str:
    failed = Counter(outcome.result for outcome in row.hosts if not outcome.succeeded)
    details = [f"{number} {result}" for result, number in failed.items()]
    if row.quarantine and row.outcome != "Quarantined":
        details.append("quarantined")
    return (f" {ago(row.deployed_at)}" if row.outcome == "Deployed" and row.deployed_at else "") + (
        f" ({', '.join(details)})" if details else ""
    )


def row_json(row: Row) -> dict[str, object]:
    spec = row.revision and row.revision.spec
    return {
        "revision": row.name,
        "target": row.is_target,
        "cause": row.cause,
        "at": row.at,
        "outcome": row.outcome,
        "deployedAt": row.deployed_at,
        "quarantine": row.quarantine,
        "source": spec and spec.owner.source,
        "release": spec and spec.owner.release.id,
        "files": spec and [file.path for file in spec.files],
        "hosts": in_full(row.hosts),
    }
