"""Plays bootc-operator's daemons in one process, for more hosts than their real processes would fit."""

import asyncio
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from haulout.api.meta import Object
from haulout.api.patch import Json
from haulout.kube.client import Client
from haulout.sandbox.hosts.bootc import BootcMachine, Deployment
from haulout.sandbox.hosts.commands import execute
from haulout.sandbox.hosts.machine import Power
from haulout.sandbox.objects import mirror

_AT_ONCE = 16


class BootcNode(Object, frozen=True, kw_only=True):
    API_VERSION = "node.bootc.dev/v1alpha1"
    KIND = "BootcNode"
    PLURAL = "bootcnodes"

    spec: dict[str, Any] = {}


async def play_daemons(api: Client, machines: Mapping[str, BootcMachine]) -> None:
    """As the real one does, each reports Staging, Staged, Rebooting and Idle in an update."""
    nodes: dict[str, BootcNode | None] = {}
    wakes = {name: asyncio.Event() for name in machines}
    turns = asyncio.Semaphore(_AT_ONCE)

    def changed(name: str, node: BootcNode | None) -> None:
        nodes[name] = node
        wakes[name].set()

    async def live(machine: BootcMachine, wake: asyncio.Event) -> None:
        machine.listeners.append(lambda _: wake.set())
        reported = None
        while await wake.wait():
            wake.clear()
            node = nodes.get(machine.name)
            if node is None or machine.power is not Power.UP:
                continue
            step, generation = _step(node, machine), node.metadata.generation
            if (step, generation) == reported:
                continue
            reported, patch = (step, generation), {"status": _status(machine, step, generation)}
            async with turns:
                await api.patch(BootcNode, machine.name, patch, subresource="status")
            if step == "Staging":
                execute(machine, ["bootc", "switch", node.spec["desiredImage"]]).on_exit.append(wake.set)
            elif step == "Rebooting":
                execute(machine, ["systemctl", "reboot"])

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(mirror(api, BootcNode, changed))
        for name, machine in machines.items():
            tasks.create_task(live(machine, wakes[name]))


def _step(node: BootcNode, machine: BootcMachine) -> str:
    wanted = node.spec["desiredImage"].partition("@")[2]
    if wanted == _digest(machine.booted):
        return "Idle"
    if not (machine.staged and wanted == _digest(machine.staged)):
        return "Staging"
    return "Rebooting" if node.spec["desiredImageState"] == "Booted" else "Staged"


def _digest(deployment: Deployment) -> str:
    return deployment.image.children.get("amd64", deployment.image.digest)


def _status(machine: BootcMachine, step: str, generation: int) -> Json:
    entries = {"booted": machine.booted, "staged": machine.staged, "rollback": machine.rollback}
    common = {"message": "", "lastTransitionTime": datetime.now(UTC), "observedGeneration": generation}
    return {
        "observedGeneration": generation,
        "conditions": [
            {"type": "Idle", "status": str(step == "Idle"), "reason": step, **common},
            {"type": "Degraded", "status": "False", "reason": "Healthy", **common},
        ],
        **{
            slot: each and {"image": each.reference, "imageDigest": _digest(each), "architecture": "amd64"}
            for slot, each in entries.items()
        },
    }
