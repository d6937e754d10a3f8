"""Thousands of hosts in one process: simulated machines, the real agent's logic, and one shared watch."""

import asyncio
import hashlib
import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from functools import cache

from haulout.agent.agent import Pace
from haulout.api import limits
from haulout.api.external.core import Node
from haulout.api.history import Disruption, History, encoded, history_key
from haulout.api.host import Cause, ManagedHost, Origin, Result, Step, StepStart
from haulout.api.patch import Json
from haulout.api.requester import Requester
from haulout.kube.client import Client
from haulout.sandbox import manifests
from haulout.sandbox.hosts.bootc import BootcMachine
from haulout.sandbox.hosts.machine import Machine, Power, Timing
from haulout.sandbox.hosts.served import ticking
from haulout.sandbox.objects import mirror, persistently
from haulout.sandbox.registry import Registry
from tests.support.direct import attach

POOL = "workers"
_AT_ONCE = 16
_PACE = Pace(idle=3600)  # An idle agent only looks at its host, which would load this process for nothing.


class Fleet:
    def __init__(self, api: Client, agent_api: Client, images: Registry, timing: Timing) -> None:
        self.machines: dict[str, Machine] = {}
        self.cordons: list[float] = []
        self.releases: list[float] = []
        """When each cordon, and each end of a slot, arrived through this process's watches."""
        self._api = api
        self._agent_api = agent_api
        self._look_up = cache(images.look_up)
        self._timing = timing
        self._hosts: dict[str, ManagedHost | None] = {}
        self._cordoned: set[str] = set()
        self._wakes: dict[str, asyncio.Event] = {}
        self._turns = asyncio.Semaphore(_AT_ONCE)

    async def add(self, count: int, image: str) -> None:
        for number in range(count):
            name = f"node-{number:04}"
            self.machines[name] = BootcMachine(
                name, time.monotonic, self._look_up, image, timing=self._timing
            )
            self._wakes[name] = asyncio.Event()
        await self._create(map(_node, self.machines.values()))

    async def add_pods(self, each: int) -> None:
        await self._create(_pod(node, number) for node in self.machines for number in range(each))

    async def fill_histories(self) -> None:
        patch = {"spec": {"disruptions": limits.DISRUPTIONS}, "history": _full_history()}
        hosts = iter(self.machines)

        async def worker() -> None:
            for name in hosts:
                await self._api.patch(ManagedHost, name, patch)

        await asyncio.gather(*(worker() for _ in range(_AT_ONCE)))

    async def heartbeat(self) -> None:
        for machine in self.machines.values():
            await self._report(machine)

    async def run(self) -> None:
        with ExitStack() as stack:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(mirror(self._api, ManagedHost, self._host_changed))
                tasks.create_task(mirror(self._api, Node, self._node_changed))
                for machine in self.machines.values():
                    stack.enter_context(ticking(machine))
                    tasks.create_task(self._live(machine))

    async def _live(self, machine: Machine) -> None:
        """A kubelet that reports each boot, and an agent that starts anew with it."""
        wake = self._wakes[machine.name]
        machine.listeners.append(lambda _: wake.set())
        agent, boot, pause = attach(machine, self._agent_api, pace=_PACE), machine.boot, None
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await wake.wait()
            wake.clear()
            async with self._turns:
                if machine.power is Power.UP and machine.boot != boot:
                    agent, boot = attach(machine, self._agent_api, pace=_PACE), machine.boot
                    await self._report(machine)
                pause = await agent.step(self._hosts.get(machine.name)) if machine.running else None
            if pause and machine.power is Power.UP and machine.next_event:
                pause = min(pause, machine.next_event - machine.clock() + 0.001)  # as when bootc exits

    async def _report(self, machine: Machine) -> None:
        patch = {"status": _liveness(machine)}
        await persistently(
            lambda: self._api.patch(Node, machine.name, patch, subresource="status", strategic=True)
        )

    async def _create(self, objects: Iterable[Json]) -> None:
        async def worker() -> None:
            for manifest in objects:
                await self._api.create_manifest(manifest)

        await asyncio.gather(*(worker() for _ in range(_AT_ONCE)))

    def _host_changed(self, name: str, host: ManagedHost | None) -> None:
        old, self._hosts[name] = self._hosts.get(name), host
        if old and old.spec.attempt and not (host and host.spec.attempt):
            self.releases.append(time.monotonic())
        self._wakes[name].set()

    def _node_changed(self, name: str, node: Node | None) -> None:
        if not (node and node.spec.unschedulable):
            self._cordoned.discard(name)
        elif name not in self._cordoned:
            self._cordoned.add(name)
            self.cordons.append(time.monotonic())


def _full_history() -> History:
    """Updates that someone approved, each with a reason of the greatest length."""
    now = datetime.now(UTC)
    steps = tuple(
        StepStart(step, now) for step in (Step.DRAINING, Step.GRANTED, Step.REBOOTING, Step.SOAKING)
    )
    requester = Requester("someone@company.example", reason="r" * limits.REASON_LENGTH)
    entries = (
        Disruption(
            number,
            Cause.UPDATE,
            now,
            steps,
            now,
            Result.SUCCEEDED,
            origins=(Origin(f"{POOL}-{number}-00000 was approved", requester),),
            returned_at=now,
            revision=f"{POOL}-{number}-00000",
            release=f"sha256:{number:064}",
        )
        for number in range(1, limits.DISRUPTIONS + 1)
    )
    return History({history_key(entry.number): encoded(entry) for entry in entries})


def _liveness(machine: Machine) -> Json:
    now = datetime.now(UTC)
    booted = datetime.fromtimestamp(now.timestamp() - (machine.now - machine.boots[-1].at), UTC)
    states = {"MemoryPressure": "False", "DiskPressure": "False", "PIDPressure": "False", "Ready": "True"}
    conditions = [
        {
            "type": type_,
            "status": status,
            "reason": f"Kubelet{type_}",
            "message": "the kubelet is posting its status",
            "lastHeartbeatTime": now,
            "lastTransitionTime": booted,
        }
        for type_, status in states.items()
    ]
    return {"conditions": conditions, "nodeInfo": {"bootID": machine.boot_id}}


_IMAGES = [
    {
        "names": [
            f"registry.example/app-{n}@sha256:{hashlib.sha256(bytes(n)).hexdigest()}",
            f"registry.example/app-{n}:v1",
        ],
        "sizeBytes": 100_000_000 + n,
    }
    for n in range(16)
]


def _node(machine: Machine) -> Json:
    """With the labels, annotations and list of images that make a real one 5 KB."""
    labels = {
        manifests.POOL_LABEL: POOL,
        "kubernetes.io/hostname": machine.name,
        "topology.kubernetes.io/zone": "region-1a",
        "topology.kubernetes.io/region": "region-1",
        "node.kubernetes.io/instance-type": "standard-16",
        **{f"{prefix}kubernetes.io/os": "linux" for prefix in ("", "beta.")},
        **{f"{prefix}kubernetes.io/arch": "amd64" for prefix in ("", "beta.")},
    }
    annotations = {"volumes.kubernetes.io/controller-managed-attach-detach": "true"}
    room = {"cpu": "16", "memory": "64Gi", "pods": "110"}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": machine.name, "labels": labels, "annotations": annotations},
        "status": {"capacity": room, "allocatable": room, "images": _IMAGES, **_liveness(machine)},
    }


def _pod(node: str, number: int) -> Json:
    """With no grace period, so that it needs no kubelet to end."""
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "web", "controller": True}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": f"web-{node}-{number}", "ownerReferences": [owner]},
        "spec": {
            "nodeName": node,
            "terminationGracePeriodSeconds": 0,
            "containers": [{"name": "main", "image": "never-pulled"}],
        },
    }
