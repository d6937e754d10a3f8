"""`haulout plan`."""

import asyncio
import dataclasses
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from haulout.api import names
from haulout.api.external.bootc_operator import BootcNodePool
from haulout.api.pool import HostPool
from haulout.cli.arguments import AnyPool
from haulout.cli.cluster import no_such_pool, on_cluster
from haulout.cli.connect import Context, Failure, Kubeconfig, Namespace
from haulout.cli.edited_manifests import Edit, as_applied, read_edits
from haulout.cli.output import Format, Output, fail, show, show_json, spaced
from haulout.cli.planning import require_inputs, require_planned
from haulout.cli.registry_options import CaFile, Mirrors, PlainHttp, PlainHttpLogins, resolver_from
from haulout.cli.views.plan import preview_json, render_preview
from haulout.kube.client import Client
from haulout.operations.preview import PoolPreview, Preview, preview, why_unknown
from haulout.plan.core.reasons import some
from haulout.plan.core.snapshot import Settings, Snapshot
from haulout.registry.resolver import Resolver
from haulout.runtime.cache import Cache
from haulout.runtime.collector import collector_paused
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
            help="A file or directory of edited HostPools, PlatformConfigs, DrainRules, HealthGates or "
            "BootcNodePools; `-` is standard input. May be repeated.",
        ),
    ] = None,
    recursive: Annotated[
        bool, typer.Option("--recursive", "-R", help="Read the subdirectories of a directory too.")
    ] = False,
    registry_ca_file: CaFile = None,
    registry_mirrors: Mirrors = None,
    plain_http_registries: PlainHttp = None,
    plain_http_logins: PlainHttpLogins = False,
    output: Output = Format.TEXT,
    namespace: Namespace = names.DEFAULT_NAMESPACE,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show what an edit would reboot, in which waves, and what would block it.

    With no file, it shows what is still to come. It changes nothing.
    """
    edits = read_edits(files or (), recursive=recursive)
    resolver = resolver_from(registry_ca_file, registry_mirrors, plain_http_registries, plain_http_logins)
    with collector_paused():
        pools = on_cluster(
            kubeconfig, context, lambda api: _plan(api, pool, edits, Settings(namespace), resolver)
        )
    if output is Format.JSON:
        show_json({"pools": [preview_json(each) for each in pools]})
    else:
        edited = {edit.object.name for edit in edits if isinstance(edit.object, HostPool | BootcNodePool)}
        edited_first = sorted(pools, key=lambda each: each.name not in edited)
        show(*spaced(map(render_preview, edited_first)), *([] if pools else ["No HostPools."]))
    if unknown := [(each.name, why) for each in pools if (why := why_unknown(each))]:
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
