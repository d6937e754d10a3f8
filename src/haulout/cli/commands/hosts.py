"""`haulout hosts`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from haulout.cli.connect import Context, Failure, Kubeconfig, run
from haulout.cli.fleet import CLUSTER_SECONDS, AllContexts, Clusters, ClusterTimeout
from haulout.cli.inventory import identified, read_inventory, release_from
from haulout.cli.output import Format, Output, count, fail, show, show_json, warn
from haulout.cli.registry_options import CaFile, Mirrors, PlainHttp, PlainHttpLogins, resolver_from
from haulout.cli.views.hosts import Census, hosts_json, render_hosts
from haulout.kube.config import KubeconfigError, read_file
from haulout.operations.inventory import pushed_in, rows
from haulout.operations.releases import Wanted
from haulout.registry.credentials import Credentials
from haulout.registry.resolver import RegistryError, Resolver


def hosts_command(
    release: Annotated[
        str | None,
        typer.Option(
            "--release",
            metavar="RELEASE",
            help="Only hosts that run or have staged this digest, image, version or kernel, or that might.",
        ),
    ] = None,
    all_contexts: AllContexts = False,
    timeout: ClusterTimeout = CLUSTER_SECONDS,
    registry_auth_file: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Logins for looking up an image, as `podman login` writes them."),
    ] = None,
    registry_ca_file: CaFile = None,
    registry_mirrors: Mirrors = None,
    plain_http_registries: PlainHttp = None,
    plain_http_logins: PlainHttpLogins = False,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """List hosts with what they run, or find those that have a release.

    Exits 1 if anything is unknown, such as a cluster that cannot be read or a host whose agent is silent.
    """
    clusters = Clusters(kubeconfig, context, all_contexts, timeout)
    given = None if release is None else release_from(release)
    if given and given.revision:
        raise typer.BadParameter(f"{given.revision} is a revision; `haulout history` shows its release")
    resolver = resolver_from(registry_ca_file, registry_mirrors, plain_http_registries, plain_http_logins)
    try:
        logins = _logins(registry_auth_file) if registry_auth_file else None
    except (KubeconfigError, RegistryError, ValueError) as error:
        fail(str(error))

    async def hosts() -> None:
        answers = await clusters.ask(read_inventory)
        wanted = given and identified(given, answers)
        if wanted and wanted.image and not wanted.complete:
            wanted = identified(await _looked_up(wanted, resolver, logins), answers)
        pushed = pushed_in((answer.value for answer in answers if answer.value), wanted)
        found = [Census(a, list(rows(a.value, pushed, wanted)) if a.value else []) for a in answers]
        if output is Format.JSON:
            show_json(hosts_json(found, wanted))
        else:
            show(render_hosts(found, wanted, all_contexts))
        if doubtful := sum(not cluster.certain for cluster in found):
            where = f" in {doubtful} of {count(len(found), 'cluster')}" if all_contexts else ""
            raise Failure(f"what some hosts run{where} is unknown")
        if not any(answer.installed for answer in answers):
            raise Failure("Haulout is installed in none of the clusters")

    run(hosts())


def _logins(file: Path) -> Credentials:
    return Credentials.from_auth_file(read_file(file, "the registry auth file"), str(file))


async def _looked_up(wanted: Wanted, resolver: Resolver, logins: Credentials | None) -> Wanted:
    image = wanted.image
    assert image is not None
    reference = image.pinned(image.digest) if image.digest else f"{image.name}:{image.tag}"
    try:
        digest, children = await resolver.resolve(reference, logins)
    except RegistryError as error:
        if not image.digest:
            raise Failure(f"cannot look up {reference}: {error}") from None
        warn(f"cannot look up the architectures of {reference}: {error}")
        return wanted
    if not image.digest:
        warn(f"{reference} is now {digest}; hosts that pulled the tag before it moved do not match")
    return replace(wanted, digest=image.digest or digest, children=frozenset(children), complete=True)
