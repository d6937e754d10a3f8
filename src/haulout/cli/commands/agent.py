"""`haulout agent`."""

import asyncio
import os
import sys
import time
from enum import StrEnum
from importlib import import_module
from pathlib import Path
from typing import Annotated, assert_never

import typer

from haulout.api import names
from haulout.api.text import is_name
from haulout.cli.connect import Context, Failure, Kubeconfig, Namespace, run, until_signalled


class DriverName(StrEnum):
    BOOTC = "bootc"
    BOTTLEROCKET = "bottlerocket"
    PACKAGES = "packages"


def _import_structlog_without_rich() -> None:
    """It would load Rich for a renderer that we never use: 4 MiB on every node."""
    if "rich" not in sys.modules:
        sys.modules["rich"] = None  # type: ignore[assignment]
        import_module("structlog")
        del sys.modules["rich"]


def agent_command(
    node_name: Annotated[str, typer.Option(metavar="NAME", help="The node that this agent runs on.")],
    host_root: Annotated[
        Path, typer.Option(exists=True, file_okay=False, metavar="DIR", help="Where the host's files are.")
    ],
    driver: Annotated[DriverName, typer.Option(help="The kind of host.")] = DriverName.BOOTC,
    enter_host: Annotated[
        bool,
        typer.Option("--enter-host", help="Run commands in the namespaces of PID 1, from a privileged pod."),
    ] = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Namespace = names.DEFAULT_NAMESPACE,
) -> None:
    """Run the agent of one node. It stages updates, and reboots when the controller grants it."""
    if not is_name(node_name):
        raise typer.BadParameter(f"{node_name!r} is not the name of a node", param_hint="--node-name")

    _import_structlog_without_rich()

    async def serve() -> None:
        from haulout import logs
        from haulout.agent import loop
        from haulout.agent.agent import Agent, Pace
        from haulout.agent.channels import DeadSocket, Subprocesses, UnixHttp
        from haulout.agent.drivers.base import Driver
        from haulout.agent.filesystem import HostRoot
        from haulout.kube.client import connect

        logs.configure()
        disk, wake = HostRoot(host_root), asyncio.Event()
        commands = Subprocesses(os.environ, wake.set, enter_host=enter_host)
        host_driver: Driver
        # Only one driver is loaded, to save memory on every node.
        match driver:
            case DriverName.BOOTC:
                from haulout.agent.drivers.bootc import BootcDriver

                host_driver = BootcDriver(commands, disk)
            case DriverName.BOTTLEROCKET:
                from haulout.agent.drivers.bottlerocket import BottlerocketDriver

                host_driver = BottlerocketDriver(UnixHttp(host_root / "run/api.sock"), disk, time.monotonic)
            case DriverName.PACKAGES:
                from haulout.agent.drivers.packages import PackagesDriver

                host_driver = PackagesDriver(commands, disk, time.monotonic)
            case _:
                assert_never(driver)
        # Under a name of its own, the time of its report is kept apart from the controller's writes.
        async with connect(kubeconfig, context, program=names.AGENT_MANAGER) as api:
            agent = Agent(api, namespace, host_driver, disk, time.monotonic, Pace())
            try:
                await loop.run(agent, api, node_name, wake)
            except* DeadSocket as group:
                raise Failure(str(group.exceptions[0])) from None

    run(until_signalled(serve()))
