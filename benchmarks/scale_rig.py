"""A control plane, a fleet and the controller's process, with the means to measure that process."""

import asyncio
import re
import signal
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

import httpx2
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from benchmarks.scale_fleet import POOL, Fleet
from haulout.api import names
from haulout.api.pool import HostPool
from haulout.kube.client import Client, connect
from haulout.kube.reflector import reflect
from haulout.kube.store import Store
from haulout.manifests import rbac
from haulout.manifests.crds import crds
from haulout.sandbox import manifests
from haulout.sandbox.control_plane import ControlPlane, control_plane
from haulout.sandbox.hosts.machine import Timing
from haulout.sandbox.processes import Process
from haulout.sandbox.registry import Registry, registry

SOAK_SECONDS = 1
_PATIENCE_SECONDS = 1800


def peak_mebibytes(process: Process) -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[0]) / 1024


@asynccontextmanager
async def rig(hosts: int, timing: Timing) -> AsyncIterator["Rig"]:
    """The Nodes exist and the controller leads. There is no pool yet."""
    with control_plane(crds(), controllers=False) as plane, registry(plane.supervisor) as images:
        plane.request("POST", "/api/v1/namespaces", {"metadata": {"name": names.DEFAULT_NAMESPACE}})
        plane.apply(*rbac.manifests(names.DEFAULT_NAMESPACE))
        async with connect(plane.kubeconfig) as api, connect(plane.kubeconfig) as agent_api:
            made = Rig(plane, images, api, agent_api, timing)
            await made.fleet.add(hosts, made.image)
            async with asyncio.TaskGroup() as group:
                tasks = map(
                    group.create_task, [made.fleet.run(), reflect(api, HostPool, made.pools, lambda: None)]
                )
                background = list(tasks)
                made.start_controller()
                await made.until(lambda: '"leading"' in made.controller.log.read_text())
                yield made
                for task in background:
                    task.cancel()


class Rig:
    controller: Process

    def __init__(self, plane: ControlPlane, images: Registry, api: Client, agent_api: Client, timing: Timing):
        self.plane = plane
        self.fleet = Fleet(api, agent_api, images, timing)
        self.pools = Store[HostPool]()
        self.images = images
        self.api = api
        self._agent_api = agent_api
        self._kubeconfig = plane.kubeconfig_for(rbac.CONTROLLER)
        self._address = f"127.0.0.1:{plane.supervisor.port()}"
        self._generation = 1
        self.image = self.push()

    def start_controller(self) -> None:
        flags = [f"--kubeconfig={self._kubeconfig}", f"--metrics-address={self._address}"]
        self.controller = self.plane.supervisor.start_haulout("controller", "controller", *flags)

    async def stop_controller(self) -> None:
        await asyncio.to_thread(self.controller.stop, signal.SIGTERM)

    async def adopt(self) -> float:
        """Creates the pool on the image that the hosts run, and returns the seconds until it is Ready."""
        disruption = {"maxUnavailable": "10%", "minReadySeconds": SOAK_SECONDS, "rebootTimeoutSeconds": 1800}
        spec = {"bootc": {"image": self.image, "pollIntervalSeconds": 300}, "disruption": disruption}
        await self.api.create_manifest(manifests.pool(POOL, spec))
        return await self.until(self.ready)

    async def roll_out(self) -> float:
        """Returns the seconds from the edit until the pool is Ready again."""
        await self.change_image()
        seconds = await self.until(self.ready)
        boots = {len(machine.boots) for machine in self.fleet.machines.values()}
        assert boots == {2}, f"every host should have rebooted once, but they booted {boots} times"
        return seconds

    async def change_image(self, **spec: object) -> None:
        self.image = self.push()
        await self.edit(bootc={"image": self.image}, **spec)

    async def edit(self, **spec: object) -> None:
        self._generation = (await self.api.patch(HostPool, POOL, {"spec": spec})).metadata.generation

    def noticed(self) -> bool:
        """Whether the pool's status speaks of the latest edit, and of every host."""
        pool = self.pools.items.get(POOL)
        expected = self._generation, len(self.fleet.machines)
        return pool is not None and (pool.status.observed_generation, pool.status.node_count) == expected

    def ready(self) -> bool:
        if not self.noticed():
            return False
        status = self.pools.items[POOL].status
        condition = status.condition("Ready")
        on_image = self.image.endswith(f"@{status.target_digest}")
        return on_image and condition is not None and condition.status == "True"

    async def until(self, check: Callable[[], object]) -> float:
        began = time.monotonic()
        while not check():
            self.plane.supervisor.check()
            if time.monotonic() - began > _PATIENCE_SECONDS:
                raise TimeoutError(f"the pool is stuck: {self.pools.items.get(POOL)}")
            await asyncio.sleep(0.02)
        return time.monotonic() - began

    def metric(self, name: str) -> float:
        return sum(sample.value for sample in self._samples(name))

    def writes(self) -> Counter[str]:
        """Every write so far of the controller and the agents, failed ones included, by resource."""
        calls = [
            (s.labels["verb"], s.labels["resource"], s.value)
            for s in self._samples("haulout_api_requests_total")
        ]
        calls += [(call.verb, "agents' reports", count) for call, count in self._agent_api.calls.items()]
        found: Counter[str] = Counter()
        for verb, resource, count in calls:
            if verb not in ("get", "list", "watch"):
                found[resource] += int(count)
        return found

    def _samples(self, name: str) -> list[Sample]:
        text = (
            httpx2.get(f"http://{self._address}/metrics", trust_env=False, timeout=30).raise_for_status().text
        )
        return [
            s for family in text_string_to_metric_families(text) for s in family.samples if s.name == name
        ]

    def push(self) -> str:
        return f"{self.images.repository}@{self.images.push('stable')}"
