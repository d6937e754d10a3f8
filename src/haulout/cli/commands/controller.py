"""`haulout controller`."""

import re
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from haulout.api import names
from haulout.api.gate import URL_PATTERN
from haulout.api.pool import Share
from haulout.cli.connect import Context, Failure, Kubeconfig, Namespace, run, until_signalled
from haulout.cli.registry_options import CaFile, Mirrors, PlainHttp, PlainHttpLogins, resolver_from
from haulout.controller.pulse import HANG_SECONDS, Pulse
from haulout.kube.election import Timing
from haulout.plan.core.snapshot import Settings
from haulout.registry.resolver import Resolver

_DEFAULTS = Settings()
_TIMING = Timing()
_HOUR_SECONDS = 3600
_YEAR_SECONDS = 365 * 86400
_SWITCH_SECONDS = 0.0005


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
    node_lease_namespace: Annotated[
        str,
        typer.Option(
            metavar="NAME", help="Where the medik8s operators keep node Leases: their LEASE_NAMESPACE."
        ),
    ] = _DEFAULTS.node_lease_namespace,
    prometheus_urls: Annotated[
        list[str] | None,
        typer.Option(
            "--prometheus-url",
            metavar="URL",
            help="A Prometheus that HealthGates may query. May be repeated.",
        ),
    ] = None,
    registry_ca_file: CaFile = None,
    registry_mirrors: Mirrors = None,
    plain_http_registries: PlainHttp = None,
    plain_http_logins: PlainHttpLogins = False,
    notification_urls_file: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Notify the Apprise URLs in this file, one a line. It may change at any time.",
        ),
    ] = None,
    cluster_name: Annotated[
        str, typer.Option(metavar="NAME", help="What notifications call this cluster.")
    ] = "",
    lease_seconds: Annotated[
        int, typer.Option(min=1, max=_HOUR_SECONDS, help="How long a standby waits for a silent leader.")
    ] = _TIMING.lease,
    lease_deadline_seconds: Annotated[
        int,
        typer.Option(
            min=1,
            max=_HOUR_SECONDS,
            help="How long a leader acts on one renewal. The API server must answer in half of it.",
        ),
    ] = int(_TIMING.deadline),
    lease_renew_seconds: Annotated[
        int, typer.Option(min=1, max=_HOUR_SECONDS, help="How often the leader renews its Lease.")
    ] = int(_TIMING.renew),
    hang_seconds: Annotated[
        int,
        typer.Option(
            min=10,
            max=_YEAR_SECONDS,
            help="A controller that is stuck for this long gives up the Lease and fails /healthz.",
        ),
    ] = HANG_SECONDS,
) -> None:
    """Run the controller, which makes every decision. Of several, one leads and the others stand by."""

    resolver = resolver_from(registry_ca_file, registry_mirrors, plain_http_registries, plain_http_logins)

    async def control() -> None:
        settings = Settings(
            namespace=namespace,
            nhc_settle_seconds=nhc_settle_seconds,
            nhc_max_pause_seconds=nhc_max_pause_seconds,
            adopt_bootc_pools=adopt_bootc_pools,
            max_unavailable=_share(max_unavailable) if max_unavailable else None,
            node_lease_namespace=_node_lease_namespace(node_lease_namespace),
            prometheus_urls=tuple(map(_prometheus_url, prometheus_urls or ())),
        )
        timing = _timing(lease_seconds, lease_deadline_seconds, lease_renew_seconds)
        await _control(
            kubeconfig,
            context,
            settings,
            metrics_address,
            resolver,
            timing,
            hang_seconds,
            notification_urls_file,
            cluster_name,
        )

    run(control())


async def _control(
    kubeconfig: Path | None,
    context: str | None,
    settings: Settings,
    address: str,
    resolver: Resolver,
    timing: Timing,
    hang_seconds: int,
    urls_file: Path | None,
    cluster_name: str,
) -> None:
    import structlog

    from haulout import logs
    from haulout.controller.endpoints import serve
    from haulout.controller.notifier import NotificationSettings
    from haulout.controller.process import Controller
    from haulout.kube.client import connect

    logs.configure()
    # During a pass, the election's thread waits this long for its turn after each of its system calls.
    sys.setswitchinterval(_SWITCH_SECONDS)
    log = structlog.get_logger()
    listen = _host_and_port(address) if address else None
    async with connect(kubeconfig, context) as client:
        pulse = Pulse(hang_seconds)
        notifications = NotificationSettings(urls_file, cluster_name) if urls_file else None
        controller = Controller(
            client, partial(connect, kubeconfig, context), settings, resolver, timing, pulse, notifications
        )
        with ExitStack() as stack:
            if listen:
                endpoints = serve(
                    *listen, controller.metrics.registry, pulse.problem, lambda: controller.election.problem
                )
                try:
                    log.info("serving metrics", port=stack.enter_context(endpoints))
                except OSError as error:
                    raise Failure(f"cannot listen on {address}: {error.strerror}") from None
            log.info("starting", server=client.server, namespace=settings.namespace)
            await until_signalled(controller.run())


def _timing(lease: int, deadline: int, renew: int) -> Timing:
    if 5 * deadline > 4 * lease:
        raise Failure(
            f"--lease-deadline-seconds {deadline} is more than 80% of --lease-seconds {lease}, "
            "so a leader's last writes could land after another has taken over"
        )
    if 3 * renew > deadline:
        raise Failure(
            f"--lease-renew-seconds {renew} is more than a third of --lease-deadline-seconds {deadline}, "
            "so one failed renewal would cost the Lease"
        )
    return Timing(lease, deadline, renew)


def _node_lease_namespace(name: str) -> str:
    if not re.fullmatch("[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", name):
        raise Failure(f"--node-lease-namespace {name!r} is not the name of a namespace")
    if name == "kube-node-lease":
        raise Failure(
            "--node-lease-namespace is for the medik8s Leases, and kube-node-lease holds the kubelets'"
        )
    return name


def _prometheus_url(url: str) -> str:
    if not re.fullmatch(URL_PATTERN, url):
        raise Failure("--prometheus-url must be an http or https URL, with no login and no query")
    return url.rstrip("/")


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
