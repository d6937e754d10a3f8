"""`haulout plan`."""

import asyncio
import dataclasses
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Group, RenderableType
from rich.text import Text

from haulout.api import names
from haulout.api.pool import HostPool
from haulout.cli.arguments import AnyPool
from haulout.cli.cluster import no_such_pool, on_cluster
from haulout.cli.connect import Context, Failure, Kubeconfig, Namespace
from haulout.cli.edits import Edit, as_applied, read_edits
from haulout.cli.output import (
    Columns,
    Format,
    Output,
    count,
    duration,
    fail,
    in_full,
    indent,
    show,
    show_json,
    spaced,
    text,
)
from haulout.cli.planning import goal_text, reason_json, reason_text, require_inputs, require_planned
from haulout.kube.client import Client
from haulout.operations.preview import PoolPreview, Preview, preview
from haulout.plan.core.reasons import Reason, some
from haulout.plan.core.snapshot import Settings, Snapshot
from haulout.plan.drivers.bootc import UNRESOLVED
from haulout.registry.resolver import RegistryError, Resolver
from haulout.runtime.cache import Cache
from haulout.runtime.fetches import Fetches
from haulout.runtime.inputs import read_until_settled


def plan_command(
    pool: AnyPool = None,
    files: Annotated[
        list[Path] | None,
        typer.Option(
            "--filename",
            "-f",
            metavar="FILE",
            help="Edited HostPools, PlatformConfigs, DrainRules or BootcNodePools; `-` is standard input.",
        ),
    ] = None,
    registry_ca_file: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="More certificates to trust when looking up a new tag."),
    ] = None,
    output: Output = Format.TEXT,
    namespace: Namespace = names.DEFAULT_NAMESPACE,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show what an edit would reboot, in which waves, and what would block it.

    With no file, it shows what is still to come. It changes nothing.
    """
    edits = read_edits(files or ())
    try:
        resolver = Resolver(registry_ca_file)
    except RegistryError as error:
        fail(str(error))
    pools = on_cluster(
        kubeconfig, context, lambda api: _plan(api, pool, edits, Settings(namespace), resolver)
    )
    if output is Format.JSON:
        show_json({"pools": [_json(each) for each in pools]})
    else:
        show(*spaced(map(_render, pools)), *([] if pools else ["No HostPools."]))
    if unknown := [(each.name, why) for each in pools if (why := _unknown(each))]:
        name, why = unknown[0]
        fail(f"cannot tell what would reboot in {name}: {why.text}")


async def _plan(
    api: Client, only: str | None, edits: list[Edit], settings: Settings, resolver: Resolver
) -> list[PoolPreview]:
    objects = [await as_applied(api, edit, settings.namespace) for edit in edits]
    now, cache = datetime.now(UTC), Cache()
    fetches = Fetches(api, lambda: now, resolver, settings.namespace)

    def compute(snapshot: Snapshot) -> Preview:
        return preview(dataclasses.replace(snapshot, answers=fetches.answers), now, objects, only)

    result, snapshot = await read_until_settled(api, compute, settings, cache)
    if result.fetches:
        await asyncio.gather(*map(fetches.perform, result.fetches))
        result, snapshot = await read_until_settled(api, compute, settings, cache)
    await require_inputs(api, snapshot)
    require_planned(result.errors, only)

    live = snapshot.read(HostPool)
    known = {*live.items, *live.malformed, *(each.name for each in objects if isinstance(each, HostPool))}
    if only and only not in known:
        raise no_such_pool(only, list(known))
    if missing := ({only} if only else known) - {each.name for each in result.pools}:
        raise Failure(f"{some(missing)} cannot be planned; `haulout status` says why")
    return result.pools


def _unknown(pool: PoolPreview) -> Reason | None:
    return next((each for each in pool.faults if each.why is UNRESOLVED or each.code == "InvalidSpec"), None)


def _seconds(pool: PoolPreview) -> int | None:
    return None if pool.seconds_per_wave is None else round(pool.seconds_per_wave * len(pool.waves))


def _json(pool: PoolPreview) -> dict[str, object]:
    return {
        "name": pool.name,
        "known": not _unknown(pool),
        "reboots": pool.reboots,
        "nodeCount": pool.members,
        "maxUnavailable": pool.budget,
        "target": in_full(pool.target and pool.target.goal),
        "newTarget": pool.is_new_target,
        "pending": in_full(pool.pending),
        "newPending": pool.is_new_pending,
        "joining": pool.joining,
        "leaving": pool.leaving,
        "waves": pool.waves,
        "underWay": pool.under_way,
        "unreported": pool.unreported,
        "holds": [reason_json(reason) for reason in (*pool.faults, *pool.holds)],
        "stuck": [{"node": node, **reason_json(reason)} for node, reason in pool.stuck],
        "blockers": [{"node": node, **reason_json(reason)} for node, reason in pool.blockers],
        "estimatedSeconds": _seconds(pool),
    }


def _render(pool: PoolPreview) -> RenderableType:
    if _unknown(pool):
        verdict = text("cannot tell what would reboot", "red")
    elif pool.waves:
        reboots = f"{'up to ' if pool.unreported else ''}{pool.reboots} of {count(pool.members, 'host')}"
        verdict = text(f"reboots {reboots}, in {count(len(pool.waves), 'wave')}", "yellow")
    elif pool.stuck:
        verdict = text("reboots nothing until a person steps in", "yellow")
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
        yield "Pending", f"{change.source}: {change.summary}; waits for `haulout approve {pool.name}`"
    if pool.joining:
        yield "Joining", ", ".join(pool.joining)
    if pool.leaving:
        yield "Leaving", ", ".join(pool.leaving)
    for reason in (*pool.faults, *pool.holds):
        yield "Held by", reason_text(reason.text, reason.way_out, reason.stalls)
    for number, wave in enumerate(pool.waves, 1):
        yield f"Wave {number}", ", ".join(wave) + (" (under way)" if number == 1 and pool.under_way else "")
    if pool.unreported:
        yield "Unreported", f"{some(pool.unreported)}: not rebooted if already on the target"
    yield from _by_reason("Left out", pool.stuck)
    yield from _by_reason("Would block", pool.blockers)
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
