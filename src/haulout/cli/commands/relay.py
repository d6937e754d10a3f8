"""`haulout relay`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from haulout.api import names
from haulout.api.text import is_name
from haulout.cli.connect import Context, Failure, Namespace, run, until_signalled


def relay_command(
    kubeconfig: Annotated[Path, typer.Option(metavar="FILE", help="The tenant cluster's kubeconfig.")],
    hosted_cluster: Annotated[
        str, typer.Option(metavar="NAMESPACE/NAME", help="The tenant's HostedCluster.")
    ],
    management_kubeconfig: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The management cluster's. By default, the pod's service account."),
    ] = None,
    context: Context = None,
    namespace: Namespace = names.DEFAULT_NAMESPACE,
) -> None:
    """Run beside a hosted control plane: carry upgrade signals down to it, and its readiness up."""
    run(_relay(kubeconfig, context, namespace, management_kubeconfig, hosted_cluster))


async def _relay(
    kubeconfig: Path, context: str | None, namespace: str, management: Path | None, hosted_cluster: str
) -> None:
    import structlog

    from haulout import logs
    from haulout.kube.client import connect
    from haulout.relay.loop import Relay
    from haulout.relay.plan import ClusterName

    home, _, name = hosted_cluster.partition("/")
    if not (is_name(home) and is_name(name)):
        raise Failure(f"--hosted-cluster {hosted_cluster!r} is not NAMESPACE/NAME, such as clusters/blue")
    if management is None and "KUBERNETES_SERVICE_HOST" not in os.environ:
        raise Failure("this is not a pod in the management cluster: pass --management-kubeconfig")
    logs.configure()
    async with connect(management) as above, connect(kubeconfig, context) as below:
        structlog.get_logger().info("starting", management=above.server, tenant=below.server)
        relay = Relay(above, below, ClusterName(home, name), namespace)
        await until_signalled(relay.run())
