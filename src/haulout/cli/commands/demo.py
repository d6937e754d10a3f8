"""`haulout demo` and `haulout sandbox`."""

import asyncio
import shlex
import signal
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, nullcontext
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, TypeVar

import structlog
import typer
import yaml
from rich.live import Live

from haulout.cli.connect import run
from haulout.cli.output import Columns, Log, console, fail, indent, indented_table, show, text, warn
from haulout.cli.views.board import Board
from haulout.kube.interface import Listing
from haulout.sandbox.errors import SandboxError
from haulout.sandbox.hosts.distributions import Distribution

if TYPE_CHECKING:
    from haulout.sandbox.cluster import Sandbox
    from haulout.sandbox.findings import Findings, Say

T = TypeVar("T")

_REAL = (
    "etcd, kube-apiserver, kube-controller-manager, kube-scheduler, an OCI registry, "
    "and Haulout's controller and agents under the RBAC that it ships"
)
_SIMULATED = "the kubelets, and the hosts with their commands and reboots. This machine is not touched"


class Story(StrEnum):
    ROLLOUT = "rollout"
    BAD_IMAGE = "bad-image"
    UPGRADE = "upgrade"
    DELETE = "delete"
    WORKLOADS = "workloads"


def demo_command(story: Annotated[Story, typer.Argument(help="What to show.")] = Story.ROLLOUT) -> None:
    """Watch Haulout at work on a real local control plane with simulated hosts.

    rollout: a tag moves. bad-image: an image that does not boot is caught.
    upgrade: a repair waits for an upgrade. delete: pools are deleted in mid-rollout.
    workloads: a single replica moves without going down, and a HealthGate catches
    an image that boots but raises errors.
    """

    async def tell(sandbox: "Sandbox") -> "Findings":
        from haulout.sandbox.demos import STORIES

        with _view(sandbox) as say:
            return await STORIES[story](sandbox, say)

    started = time.monotonic()
    findings = _in_sandbox(tell)
    show(
        "",
        text("Measured on the simulated machines, not read from Haulout's status:", "bold"),
        indented_table(findings.figures),
    )
    if findings.broken:
        fail(f"a promise was broken: {'; '.join(findings.broken)}")
    show(text(f"Every promise that was checked held. Took {time.monotonic() - started:.0f} s.", "green"))


def sandbox_command(
    bottlerocket_hosts: Annotated[
        int, typer.Option(min=0, max=12, help="Add this many Bottlerocket hosts, labelled pool=bottlerocket.")
    ] = 0,
    package_hosts: Annotated[
        int, typer.Option(min=0, max=12, help="Add this many package hosts, labelled pool=packages.")
    ] = 0,
    distribution: Annotated[
        Distribution, typer.Option(help="What the package hosts run.")
    ] = Distribution.DEBIAN,
) -> None:
    """Run the demo's cluster until interrupted, to try your own manifests with kubectl."""

    async def stay(sandbox: "Sandbox") -> None:
        from haulout.sandbox.controls import obey_annotations
        from haulout.sandbox.demos import HOSTS, POOL

        await sandbox.add_hosts(POOL, HOSTS)
        await sandbox.add_hosts("bottlerocket", bottlerocket_hosts, bottlerocket=True)
        with_packages = await sandbox.add_hosts("packages", package_hosts, distribution=distribution)
        await sandbox.begin()
        obey_annotations(sandbox, show)
        _invite(sandbox, POOL, with_packages)
        # A crash leaves the rest running, and the logs there to read.
        try:
            while True:
                sandbox.supervisor.check()
                await asyncio.sleep(1)
        except SandboxError as error:
            warn(str(error))
        await asyncio.Event().wait()

    _in_sandbox(stay)


def _in_sandbox(work: Callable[["Sandbox"], Awaitable[T]]) -> T:
    try:
        from haulout.manifests.crds import crds
        from haulout.sandbox.cluster import sandbox
        from haulout.sandbox.control_plane import control_plane
    except ModuleNotFoundError as error:
        fail(f"the sandbox needs the Python module {error.name}, which the container image leaves out")

    async def inside() -> T:
        async with sandbox(plane, plane.supervisor) as made:
            return await work(made)

    parts = Columns()
    parts.add(text("Real:", "bold"), _REAL)
    parts.add(text("Simulated:", "bold"), _SIMULATED)
    show(parts, "")
    # The watches would log into the display.
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    show(text("Starting the control plane on loopback", "dim"))
    try:
        with control_plane(crds()) as plane:
            return run(inside())
    except SandboxError as error:
        fail(str(error))
    except KeyboardInterrupt:
        raise typer.Exit(130) from None


@contextmanager
def _view(sandbox: "Sandbox") -> Iterator["Say"]:
    """Shows the pools as `haulout status --watch` does, and yields a way to speak above them."""
    board, terminal, log = Board(Listing([], "")), console(), Log()
    live = Live(console=terminal, auto_refresh=False) if terminal.is_interactive else None

    def draw() -> None:
        board.update(sandbox.pools)
        if not (board.pools or board.deleted):
            return
        if live:
            live.update(board.render(), refresh=True)
        else:
            log.say(board.lines(brief=True))

    def say(line: str) -> None:
        if live:
            terminal.print(text(f"» {line}", "bold"))
        else:
            show(f"> {line}")

    sandbox.pool_listeners.append(draw)
    with live or nullcontext():
        yield say
    sandbox.pool_listeners.remove(draw)


def _invite(sandbox: "Sandbox", pool: str, package_hosts: list[str]) -> None:
    from haulout.sandbox import controls, manifests
    from haulout.sandbox.binaries import binary
    from haulout.sandbox.hosts.machine import Fate

    images = Columns()
    images.add(sandbox.image, "what the hosts run now")
    for tag, fate, what in (
        ("next", Fate.GOOD, "a good image"),
        ("falls-back", Fate.BOOT_LOADER, "does not boot, and the host returns on its old image"),
        ("hangs", Fate.HANG, "the host never returns"),
        ("unhealthy", Fate.UNHEALTHY, "boots, but the node is never Ready"),
    ):
        sandbox.registry.push(tag, fate)
        images.add(f"{sandbox.registry.repository}:{tag}", what)
    example = sandbox.supervisor.folder / "pool.yaml"
    spec = {
        "bootc": {"image": f"{sandbox.registry.repository}:next"},
        "disruption": {"maxUnavailable": 2, "rebootTimeoutSeconds": 30},
    }
    example.write_text(yaml.safe_dump(manifests.pool(pool, dict(spec)), sort_keys=False))
    commands = (
        f"export KUBECONFIG={shlex.quote(str(sandbox.plane.kubeconfig))}",
        f'export PATH="$PATH":{shlex.quote(str(binary("kubectl").parent))}',
        f"kubectl apply -f {shlex.quote(str(example))}",
        "haulout status --watch",
    )
    show(
        f"The sandbox is running, with hosts labelled {manifests.POOL_LABEL}={pool}. In another shell:",
        "",
    )
    for command in commands:
        print(f"  {command}")  # Never wrapped, so that it can be pasted.
    show(
        "",
        "Images:",
        indent(images),
        "",
        f"Rehearse a failure with `kubectl annotate node node-03 {controls.ANNOTATION}=ACTION`:",
        indented_table(controls.ACTIONS.items()),
        "",
    )
    if package_hosts:
        _invite_to_packages(sandbox)
    show(f"Logs are in {sandbox.supervisor.logs}. Ctrl-C removes everything.")


def _invite_to_packages(sandbox: "Sandbox") -> None:
    from haulout.sandbox import controls, manifests

    example = sandbox.supervisor.folder / "packages.yaml"
    pool = manifests.pool("packages", {"packages": {}, "disruption": {"rebootTimeoutSeconds": 30}})
    example.write_text(yaml.safe_dump(pool, sort_keys=False))
    show("Put the package hosts in a pool, and give them a new kernel:", "")
    print(f"  kubectl apply -f {shlex.quote(str(example))}")
    print(f"  kubectl annotate node -l {manifests.POOL_LABEL}=packages {controls.ANNOTATION}=install-kernel")
    show("", "Their actions:", indented_table(controls.PACKAGE_ACTIONS.items()), "")
