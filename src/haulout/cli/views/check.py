"""What `haulout check` shows."""

from rich.console import Group

from haulout.cli.output import Columns, count, text
from haulout.operations.check import Finding, Severity, count_problems

_STYLES = {Severity.WARNING: "yellow", Severity.PROBLEM: "red"}


def results_json(results: dict[str, list[Finding]]) -> dict[str, object]:
    checks = [{"name": name, "findings": list(map(_as_json, found))} for name, found in results.items()]
    return {"problems": count_problems(results), "checks": checks}


def render_results(results: dict[str, list[Finding]]) -> Group:
    problems = count_problems(results)
    return Group(_table(results), f"Found {count(problems, 'problem')}." if problems else "Found no problem.")


def _as_json(finding: Finding) -> dict[str, str]:
    reason = finding.reason
    return {
        "severity": finding.severity,
        "reason": reason.code,
        "message": reason.text,
        "wayOut": reason.way_out,
    }


def _table(results: dict[str, list[Finding]]) -> Columns:
    table = Columns()
    for name, findings in results.items():
        if not findings:
            table.add(name, text("ok", "green"), "")
        for reason, severity in findings:
            table.add(name, text(severity.lower(), _STYLES[severity]), reason)
    return table
