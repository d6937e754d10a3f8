"""The list of `haulout pending`, for one cluster or many."""

from dataclasses import dataclass, field

from haulout.api.pool import HostPool, Pending
from haulout.cli.output import Columns, ago, text
from haulout.cli.views.pending_diff import pending_json, quarantine_message


@dataclass
class Account:
    """What one cluster has pending."""

    context: str
    rollouts: list[tuple[HostPool, Pending]] = field(default_factory=list)
    unknown: dict[str, str] = field(default_factory=dict)
    """Why there is no answer, by pool. The empty name stands for the whole cluster."""
    installed: bool = True


def accounts_json(accounts: list[Account]) -> dict[str, object]:
    return {
        "pending": [{"context": a.context, **pending_json(*each)} for a in accounts for each in a.rollouts],
        "unknown": [
            {"context": a.context, "pool": pool, "why": why}
            for a in accounts
            for pool, why in a.unknown.items()
        ],
        "contexts": [account.context for account in accounts],
        "notInstalled": [account.context for account in accounts if not account.installed],
    }


def accounts_table(accounts: list[Account], fleet: bool) -> Columns:
    first = 0 if fleet else 1
    table = Columns(*("CONTEXT", "POOL", "REVISION", "SINCE", "HOSTS", "WHY")[first:])
    for account in accounts:
        rows: list[tuple[object, ...]] = [
            (pool.name, pending.revision, ago(pending.since), pool.status.node_count, _why(pool, pending))
            for pool, pending in account.rollouts
        ]
        rows += [
            (pool or "-", text("unknown", "red"), "-", "-", why) for pool, why in account.unknown.items()
        ]
        nothing = (
            "-",
            text("none", "dim"),
            "-",
            "-",
            "" if account.installed else "Haulout is not installed",
        )
        for row in rows or [nothing]:
            table.add(*(account.context, *row)[first:])
    return table


def _why(pool: HostPool, pending: Pending) -> str:
    why = "; ".join(f"{change.source}: {change.reason or change.summary}" for change in pending.changes)
    if quarantine_message(pool):
        return f"(quarantined) {why}"
    return f"{why}. {pending.caveat}" if pending.caveat else why
