"""`haulout controller`."""

import re
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from haulout.api import names
from haulout.api.pool import Share
from haulout.cli.connect import Context, Failure, Kubeconfig, Namespace, run, until_signalled
from haulout.plan.core.snapshot import Settings

_DEFAULTS = Settings()
_YEAR_SECONDS = 365 * 86400


def controller_command(
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Namespace = names.DEFAULT_NAMESPACE,
    metrics_address: Annotated[
        str,
        typer.Option(
            metavar="HOST:PORT",
            help="Serve /metrics, /healthz and /readyz here. Without a host, on every address.",
        ),
    ] = "",
    adopt_bootc_pools: Annotated[
        bool, typer.Option("--adopt-bootc-pools", help="Keep a HostPool in step with each BootcNodePool.")
    ] = False,
    max_unavailable: Annotated[
        str,
        typer.Option(
            metavar="N|P%",
            help="The most slots that all pools may hold together. "
            "By default the largest pool's budget or 25% of the managed nodes, whichever is more.",
        ),
    ] = "",
    nhc_settle_seconds: Annotated[
        int,
        typer.Option(
            min=0, max=_YEAR_SECONDS, help="How long NodeHealthChecks stay paused after an upgrade."
        ),
    ] = _DEFAULTS.nhc_settle_seconds,
    nhc_max_pause_seconds: Annotated[
        int, typer.Option(min=1, max=_YEAR_SECONDS, help="The longest that a NodeHealthCheck is paused.")
    ] = _DEFAULTS.nhc_max_pause_seconds,
    registry_ca_file: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="PEM certificates to trust for registries, besides the system's."),
    ] = None,
) -> None:
    """Run the controller, which makes every decision. Of several, one leads and the others stand by."""
    settings = Settings(
        namespace=namespace,
        nhc_settle_seconds=nhc_settle_seconds,
        nhc_max_pause_seconds=nhc_max_pause_seconds,
        adopt_bootc_pools=adopt_bootc_pools,
        max_unavailable=_share(max_unavailable) if max_unavailable else None,
    )
    run(_control(kubeconfig, context, settings, metrics_address, registry_ca_file))


async def _control(
    kubeconfig: Path | None, context: str | None, settings: Settings, address: str, ca_file: Path | None
) -> None:
    import structlog

    from haulout import logs
    from haulout.controller.endpoints import serve
    from haulout.controller.process import Controller
    from haulout.kube.client import connect
    from haulout.registry.resolver import RegistryError, Resolver

    logs.configure()
    log = structlog.get_logger()
    listen = _host_and_port(address) if address else None
    try:
        resolver = Resolver(ca_file)
    except RegistryError as error:
        raise Failure(str(error)) from None
    async with connect(kubeconfig, context) as client:
        controller = Controller(client, settings, resolver)
        with ExitStack() as stack:
            if listen:
                endpoints = serve(*listen, controller.metrics.registry, lambda: controller.election.problem)
                try:
                    log.info("serving metrics", port=stack.enter_context(endpoints))
                except OSError as error:
                    raise Failure(f"cannot listen on {address}: {error.strerror}") from None
            log.info("starting", server=client.server, namespace=settings.namespace)
            await until_signalled(controller.run())


def _share(text: str) -> Share:
    if not re.fullmatch("[1-9][0-9]{0,8}|(100|[1-9][0-9]?)%", text):
        raise Failure(
            f"--max-unavailable {text!r} is not a number of at least 1 or a percentage from 1% to 100%"
        )
    return text if text.endswith("%") else int(text)


def _host_and_port(address: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:\[([\w:.%]+)\]|([\w-]{1,63}(?:\.[\w-]{1,63})*))?:(\d{1,5})", address, re.ASCII)
    if not match or int(match[3]) > 65535:
        raise Failure(f"--metrics-address {address!r} is not HOST:PORT, such as 127.0.0.1:8080 or :8080")
    return match[1] or match[2] or "", int(match[3])
