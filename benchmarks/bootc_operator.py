"""The real bootc-operator and Haulout in turn, each on a new control plane with the same hosts and work.

    python -m benchmarks bootc-operator

That starts this module in a network namespace of its own. See docs/peers.md for the variables that it needs.
"""

import argparse
import asyncio
import logging
import os
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Collection
from pathlib import Path

from benchmarks.bootc_daemons import play_daemons
from benchmarks.request_counts import count_requests, requests_so_far
from benchmarks.scale import TEN_SECONDS_A_HOST
from benchmarks.scale_fleet import POOL
from benchmarks.scale_rig import rig
from haulout import logs
from haulout.api import names
from haulout.manifests import rbac
from haulout.manifests.crds import crds
from haulout.sandbox.cluster import sandbox
from haulout.sandbox.control_plane import ControlPlane, control_plane
from haulout.sandbox.errors import SandboxError
from haulout.sandbox.hosts.machine import Fate, Machine, Power
from haulout.sandbox.tasks import Tasks
from tests.peers import bootc_operator as theirs

METHOD = """\
Real: the control plane, the registry, and both controllers, under their own roles and with leader
election. Simulated: hosts and kubelets. A download takes 0.5 s and a reboot 9 s, and the budget is 10%.
bootc-operator has no soak, so Haulout's is 0. It logs at the level info, not at its default of debug.
A rollout lasts from the edit until every host runs the image and no Node is cordoned."""
WITH_PROCESSES = """\
{hosts} hosts with 2 pods each, a controller manager and a scheduler. Each host's daemon or agent is a real
process, which starts anew at each boot. The API server counts the requests. The bad release does not boot, so
the boot loader falls back. It is watched until it has reached no further host for {quiet} s."""
CONTROLLERS_ONLY = """\
{hosts} nodes of 5 KB with no pods, and no controller manager. The daemons are played, and the agents' real
logic runs, inside this process. Memory is the peak resident size over adopting the nodes and one rollout."""

BUDGET = "10%"
IDLE_SECONDS = 30
QUIET_SECONDS = 30
_LOG_LEVEL = "--zap-log-level=info"
_PATIENCE_SECONDS = 900

Figures = dict[str, float]
# The rest explain these.
_AT_MOST_THE_PEERS = (
    "Rollout time, s",
    "API requests per host",
    "Idle requests a minute",
    "Controller peak memory, MiB",
    "Controller CPU in the rollout, s",
)
_REACHED, _MOST_REACHED = "Hosts that a bad release reaches", 2


async def with_processes(hosts: int, *, peer: bool) -> Figures:
    with control_plane(crds()) as plane:
        async with sandbox(plane, plane.supervisor) as box:
            await theirs.add_hosts(box, POOL, hosts)
            machines = box.machines.values()
            for machine in machines:
                machine.timing = TEN_SECONDS_A_HOST
            await box.begin(spare_replicas=2 * hosts)  # so that the budget alone sets the pace
            first = theirs.for_amd64(box.registry, box.image)
            if peer:
                await box.stop_controller()
                count_requests(plane, theirs.NAMESPACE, theirs.CONTROLLER, theirs.DAEMON)
                operator = theirs.BootcOperator(plane, box.supervisor, _LOG_LEVEL)
                await asyncio.to_thread(operator.install)
                await operator.run_pods(box)
                await _create_their_pool(plane, first, hosts)
            else:
                count_requests(plane, names.DEFAULT_NAMESPACE, rbac.CONTROLLER, rbac.AGENT)
                disruption = {"maxUnavailable": BUDGET, "minReadySeconds": 0}
                await box.create_pool(
                    POOL, bootc={"image": first, "pollIntervalSeconds": 300}, disruption=disruption
                )
                await _until(plane, lambda: box.reason(POOL, "Ready"))

            before = await _requests_after(plane, 3)
            figures = await _roll_out(plane, machines, theirs.push(box.registry), peer=peer)
            after = await _requests_after(plane, 3)  # for the last writes
            idle = await _requests_after(plane, IDLE_SECONDS) - after
            if box.witness.broken:
                raise SandboxError(f"the rollout broke a promise: {box.witness.broken}")
            return {
                **figures,
                **_parts("API requests per host", after - before, 1 / hosts),
                **_parts("Idle requests a minute", idle, 60 / IDLE_SECONDS),
                **await _bad_release(plane, machines, theirs.push(box.registry, Fate.BOOT_LOADER), peer=peer),
            }


async def controllers_only(hosts: int, *, peer: bool) -> Figures:
    async with rig(hosts, TEN_SECONDS_A_HOST) as bench, Tasks() as tasks:
        plane, images = bench.plane, bench.images
        if peer:
            await bench.stop_controller()
            operator = theirs.BootcOperator(plane, plane.supervisor, _LOG_LEVEL)
            await asyncio.to_thread(operator.install)
            launcher = operator.start_controller(
                plane.kubeconfig_for(theirs.CONTROLLER, theirs.NAMESPACE)
            ).pid
            tasks.spawn(play_daemons(bench.api, bench.fleet.machines))
            await _create_their_pool(plane, theirs.for_amd64(images, bench.image), hosts)
            process = Path("/proc", _read(f"/proc/{launcher}/task/{launcher}/children")[0])
        else:
            await bench.adopt()
            await bench.edit(disruption={"minReadySeconds": 0})
            process = Path(f"/proc/{bench.controller.pid}")
        await asyncio.sleep(3)
        before = _cpu_seconds(process)
        rollout = await _roll_out(plane, bench.fleet.machines.values(), theirs.push(images), peer=peer)
        await asyncio.sleep(3)
        status = _read(process / "status")
        return {
            "Controller peak memory, MiB": int(status[status.index("VmHWM:") + 1]) / 1024,
            "Controller CPU in the rollout, s": _cpu_seconds(process) - before,
            **{f"That rollout: {name}": value for name, value in rollout.items()},
        }


async def _create_their_pool(plane: ControlPlane, image: str, hosts: int) -> None:
    def every_daemon_has_reported() -> bool:
        nodes = plane.request("GET", f"{theirs.API}/bootcnodes")["items"]
        return sum("booted" in node.get("status", {}) for node in nodes) == hosts

    await asyncio.to_thread(plane.apply, theirs.pool(POOL, image, maxUnavailable=BUDGET))
    await _until(plane, every_daemon_has_reported, pause=2)


def _set_image(plane: ControlPlane, image: str, *, peer: bool) -> None:
    if peer:
        plane.request("PATCH", f"{theirs.API}/bootcnodepools/{POOL}", {"spec": {"image": {"ref": image}}})
    else:
        plane.request(
            "PATCH", f"/apis/{names.API_VERSION}/hostpools/{POOL}", {"spec": {"bootc": {"image": image}}}
        )


async def _roll_out(plane: ControlPlane, machines: Collection[Machine], image: str, *, peer: bool) -> Figures:
    def done() -> bool:
        updated = all(image.endswith(each.release) and each.power is Power.UP for each in machines)
        cordoned = "/api/v1/nodes?fieldSelector=spec.unschedulable=true&limit=1"
        return updated and not plane.request("GET", cordoned)["items"]

    began, idle = time.monotonic(), _idle_seconds()
    _set_image(plane, image, peer=peer)
    await _until(plane, done)
    seconds = time.monotonic() - began
    if (boots := {len(machine.boots) for machine in machines}) != {2}:
        raise SandboxError(f"every host should have rebooted once, but they booted {boots} times")
    second = sorted(min(machine.requested_at.values()) for machine in machines)[1]
    return {
        "Rollout time, s": seconds,
        "- until the second host's reboot begins": second - began,
        "- cores of this machine in use": (os.cpu_count() or 1) - (_idle_seconds() - idle) / seconds,
    }


async def _bad_release(
    plane: ControlPlane, machines: Collection[Machine], image: str, *, peer: bool
) -> Figures:
    def reached() -> int:
        return sum(len(machine.requests) > 1 for machine in machines)

    _set_image(plane, image, peer=peer)
    await _until(plane, reached)
    seen = 0
    while (now := reached()) != seen:
        seen = now
        await asyncio.sleep(QUIET_SECONDS)
    spared = [machine for machine in machines if len(machine.requests) == 1]
    return {
        _REACHED: seen,
        "- their reboots by then": sum(len(machine.requests) - 1 for machine in machines),
        "- other hosts on which any reboot would try it": sum(
            image.endswith(each.next_release) for each in spared
        ),
    }


async def _requests_after(plane: ControlPlane, seconds: float) -> Counter[str]:
    await asyncio.sleep(seconds)
    return await asyncio.to_thread(requests_so_far, plane)


def _parts(name: str, requests: Counter[str], scale: float) -> Figures:
    parts = {f"- {name}: {part}": requests[part] * scale for part in ("controller", "agents", "leases")}
    return {name: requests.total() * scale, **parts}


async def _until(plane: ControlPlane, check: Callable[[], object], pause: float = 0.1) -> None:
    async with asyncio.timeout(_PATIENCE_SECONDS):
        while not check():
            plane.supervisor.check()
            await asyncio.sleep(pause)


def _read(path: str | Path) -> list[str]:
    return Path(path).read_text().split()


def _cpu_seconds(process: Path) -> float:
    return sum(map(int, _read(process / "stat")[13:15])) / os.sysconf("SC_CLK_TCK")


def _idle_seconds() -> float:
    return sum(map(int, _read("/proc/stat")[4:6])) / os.sysconf("SC_CLK_TCK")


def _print_table(method: str, peer: Figures, ours: Figures) -> None:
    print(f"\n{method}\n\n| Figure | bootc-operator | Haulout | Target |\n|---|---|---|---|")
    targets = {_REACHED: _MOST_REACHED, **{name: peer[name] for name in _AT_MOST_THE_PEERS if name in peer}}
    for name, value in ours.items():
        verdict = "" if name not in targets else "met" if value <= targets[name] else "MISSED"
        print(f"| {name} | {round(peer[name], 1):g} | {round(value, 1):g} | {verdict} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, default=100, help="with real daemons and agents; 0 for none")
    parser.add_argument("--nodes", type=int, default=1000, help="for the controllers' figures; 0 for none")
    options = parser.parse_args()
    logs.configure(logging.WARNING)
    print(f"{theirs.version()}\n{METHOD}", flush=True)
    subprocess.check_call(["ip", "link", "set", "lo", "up"])
    for measure, method, hosts in (
        (with_processes, WITH_PROCESSES, options.hosts),
        (controllers_only, CONTROLLERS_ONLY, options.nodes),
    ):
        if hosts:
            peer, ours = (asyncio.run(measure(hosts, peer=each)) for each in (True, False))
            _print_table(method.format(hosts=hosts, quiet=QUIET_SECONDS), peer, ours)


if __name__ == "__main__":
    try:
        main()
    except SandboxError as error:
        sys.exit(str(error))
