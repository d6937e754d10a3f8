"""What `haulout plan` shows."""

from collections.abc import Iterator
from datetime import UTC

from rich.console import Group, RenderableType
from rich.text import Text

from haulout.api.gate import RESULTS
from haulout.cli.output import Columns, count, duration, in_full, indent, text, timed
from haulout.cli.views.reasons import goal_text, reason_json, reason_text, requested_text
from haulout.cli.views.reboots_needed import waiting_lines
from haulout.operations.preview import PoolPreview, why_unknown
from haulout.plan.core.reasons import Reason, short, some


def _seconds(pool: PoolPreview) -> int | None:
    return None if pool.seconds_per_wave is None else round(pool.seconds_per_wave * len(pool.waves))


def preview_json(pool: PoolPreview) -> dict[str, object]:
    return {
        "name": pool.name,
        "known": not why_unknown(pool),
        "reboots": pool.reboots,
        "nodeCount": pool.members,
        "maxUnavailable": pool.budget,
        "target": in_full(pool.target and pool.target.goal),
        "newTarget": pool.is_new_target,
        "pending": in_full(pool.pending),
        "newPending": pool.is_new_pending,
        "pendingCaveat": pool.pending_caveat,
        "upcoming": pool.upcoming
        and {
            "release": pool.upcoming.release,
            "soakedAt": pool.upcoming.soaked_at,
            "startsAt": pool.upcoming_starts_at,
        },
        "requested": in_full(pool.requested),
        "rebootsNeeded": in_full(pool.reboots_needed),
        "joining": pool.joining,
        "leaving": pool.leaving,
        "waves": pool.waves,
        "underWay": pool.under_way,
        "unreported": pool.unreported,
        "holds": [reason_json(reason) for reason in (*pool.faults, *pool.holds)],
        "gates": [
            {"name": gate.name, "result": RESULTS[gate.passing], "passingSeconds": gate.spec.passing_seconds}
            for gate in pool.gates
        ],
        "stuck": [{"node": node, **reason_json(reason)} for node, reason in pool.stuck],
        "blockers": [{"node": node, **reason_json(reason)} for node, reason in pool.blockers],
        "losses": [{"node": node, **reason_json(reason)} for node, reason in pool.losses],
        "surges": [{"node": node, **reason_json(reason)} for node, reason in pool.surges],
        "estimatedSeconds": _seconds(pool),
    }


def render_preview(pool: PoolPreview) -> RenderableType:
    if why_unknown(pool):
        verdict = text("cannot tell what would reboot", "red")
    elif pool.waves:
        reboots = f"{'up to ' if pool.unreported else ''}{pool.reboots} of {count(pool.members, 'host')}"
        verdict = text(f"reboots {reboots}, in {count(len(pool.waves), 'wave')}", "yellow")
    elif pool.stuck:
        verdict = text("reboots nothing until a person steps in", "yellow")
    elif pool.reboots_needed and (unknown := pool.reboots_needed.unknown_count):
        verdict = text(f"reboots nothing yet, but {count(unknown, 'host')} may turn out to ask", "yellow")
    elif pool.upcoming:
        verdict = text(f"reboots nothing yet, and {short(pool.upcoming.release)} is coming", "yellow")
    else:
        verdict = text(f"reboots nothing{', and becomes pending' if pool.is_new_pending else ''}", "green")
    rows = Columns()
    for label, row in _rows(pool):
        rows.add(text(label, "dim"), row)
    return Group(text(f"{pool.name}: ", "bold") + verdict, *([indent(rows)] if rows.row_count else []))


def _rows(pool: PoolPreview) -> Iterator[tuple[str, str | Text]]:
    if pool.target and (pool.is_new_target or pool.waves):
        goal = goal_text(pool.target.goal)
        yield (
            ("New target", goal)
            if pool.is_new_target
            else ("Target", f"{goal} ({pool.target.name}), unchanged")
        )
    for change in pool.pending:
        advice = "" if pool.pending_caveat else f"; waits for `haulout approve {pool.name}`"
        yield "Pending", f"{change.source}: {change.summary}{advice}"
    if pool.pending_caveat:
        yield "Pending", pool.pending_caveat
    if pool.upcoming:
        start = pool.upcoming_starts_at
        when = (
            f"from {start.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}" if start else "after a soak that has not begun"
        )
        yield "Coming", f"{short(pool.upcoming.release)}, {when}"
    for requested in pool.requested:
        yield "Requested", requested_text(pool.name, requested)
    yield from ((label, timed(message)) for label, message in waiting_lines(pool.reboots_needed))
    if pool.joining:
        yield "Joining", ", ".join(pool.joining)
    if pool.leaving:
        yield "Leaving", ", ".join(pool.leaving)
    for reason in (*pool.faults, *pool.holds):
        yield "Held by", reason_text(reason.text, reason.way_out, reason.stalls)
    for gate in pool.gates:
        result, needed = RESULTS[gate.passing].lower(), duration(gate.spec.passing_seconds)
        yield "Gate", f"{gate.name} is {result} now. It admits a host once it has passed for {needed}."
    for number, wave in enumerate(pool.waves, 1):
        yield f"Wave {number}", ", ".join(wave) + (" (under way)" if number == 1 and pool.under_way else "")
    if pool.unreported:
        yield "Unreported", f"{some(pool.unreported)}: not rebooted if already on the target"
    yield from _by_reason("Left out", pool.stuck)
    yield from _by_reason("Would block", pool.blockers)
    yield from _by_reason("Would lose", pool.losses)
    yield from _by_reason("Would surge", pool.surges)
    if pool.waves:
        yield "Duration", _estimate(pool)


def _by_reason(label: str, found: list[tuple[str, Reason]]) -> Iterator[tuple[str, Text]]:
    nodes: dict[Reason, list[str]] = {}
    for node, reason in found:
        nodes.setdefault(reason, []).append(node)
    for reason, sharing in nodes.items():
        yield label, reason_text(f"{some(sharing)}: {reason.text}", reason.way_out, reason.stalls)


def _estimate(pool: PoolPreview) -> str:
    if pool.seconds_per_wave is None:
        return "unknown: the pool has no history of updates"
    basis = (
        f"{duration(pool.seconds_per_wave)} a wave, the median of its last {count(pool.samples, 'update')}"
    )
    return f"about {duration(_seconds(pool) or 0)}, besides downloads and waits ({basis})"
