"""The whole sandbox: simulated machines, and the real Haulout at work on them."""

import asyncio
import signal
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import msgspec

from haulout.agent.filesystem import HostRoot
from haulout.api import names
from haulout.api.pool import HostPool
from haulout.kube.client import Client, connect
from haulout.kube.reflector import reflect
from haulout.kube.store import Store
from haulout.manifests import rbac
from haulout.sandbox import manifests
from haulout.sandbox.control_plane import ControlPlane
from haulout.sandbox.errors import SandboxError
from haulout.sandbox.hosts.bootc import BootcMachine, Generation
from haulout.sandbox.hosts.bottlerocket import BottlerocketMachine, Update
from haulout.sandbox.hosts.distributions import Distribution
from haulout.sandbox.hosts.machine import Fate, Machine, Timing
from haulout.sandbox.hosts.packages import PackageMachine
from haulout.sandbox.hosts.served import serve
from haulout.sandbox.kubelet import Kubelet, kubelet
from haulout.sandbox.node import SimulatedNode
from haulout.sandbox.objects import WholeNode
from haulout.sandbox.processes import Process, Supervisor
from haulout.sandbox.registry import Registry, registry
from haulout.sandbox.witness import Witness, ready_replicas

TAG = "stable"
ZONES = ("zone-a", "zone-b", "zone-c")
BOTTLEROCKET_VERSION = "1.20.0"
BOTTLEROCKET_UPDATES = {
    BOTTLEROCKET_VERSION: Update(),
    "1.20.1": Update(Fate.BOOT_LOADER),
    "1.21.0": Update(),
}
TIMING = Timing(download=1, shutdown=0.3, boot=0.7, failing=1)
_POD_START_SECONDS = 0.3
_PATIENCE_SECONDS = 120


@asynccontextmanager
async def sandbox(plane: ControlPlane, supervisor: Supervisor) -> AsyncIterator["Sandbox"]:
    """Installs Haulout into a control plane that has its CRDs and controllers. There are no hosts yet."""
    async with AsyncExitStack() as stack:
        api = await stack.enter_async_context(connect(plane.kubeconfig))
        images = stack.enter_context(registry(supervisor))
        stand_in = await stack.enter_async_context(kubelet(api, start_seconds=_POD_START_SECONDS))
        made = Sandbox(plane, supervisor, api, images, stand_in, stack)
        await made.install()
        yield made


class Sandbox:
    """Add hosts, then `begin`."""

    witness: Witness
    controller: Process

    def __init__(
        self,
        plane: ControlPlane,
        supervisor: Supervisor,
        api: Client,
        images: Registry,
        stand_in: Kubelet,
        stack: AsyncExitStack,
    ) -> None:
        self.plane = plane
        self.supervisor = supervisor
        self.api = api
        self.registry = images
        self.kubelet = stand_in
        self.image = f"{images.repository}:{TAG}"
        self.first_digest = images.push(TAG)
        """What every bootc host runs at first."""
        self.machines: dict[str, Machine] = {}
        self.nodes: dict[str, SimulatedNode] = {}
        self.pools = Store[HostPool]()
        self.pool_listeners: list[Callable[[], None]] = []
        self.replicas = self.min_available = 0
        self._stack = stack
        self._changed = asyncio.Event()
        stand_in.listeners.append(self._changed.set)
        self.pool_listeners.append(self._changed.set)

    async def install(self) -> None:
        namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": names.DEFAULT_NAMESPACE}}
        objects = [
            namespace,
            *rbac.manifests(names.DEFAULT_NAMESPACE),
            *map(manifests.agents, ("bootc", "bottlerocket", "packages")),
        ]
        await asyncio.to_thread(self.plane.apply, *objects)
        self.kubelet.tasks.spawn(reflect(self.api, HostPool, self.pools, self._pools_changed))

    async def add_hosts(
        self,
        pool: str,
        count: int,
        *,
        bottlerocket: bool = False,
        distribution: Distribution | None = None,
        generation: Generation = Generation.BOOTC_1_16,
    ) -> list[str]:
        """Nodes labelled `pool`, dealt out over the zones. Every fourth bootc host is arm64.

        With a `distribution` they are package hosts.
        """
        for index in range(len(self.machines), len(self.machines) + count):
            name = f"node-{index + 1:02}"
            root = self.supervisor.folder / "hosts" / name
            root.mkdir(parents=True)
            architecture = "arm64" if index % 4 == 3 and not (bottlerocket or distribution) else "amd64"
            machine: Machine
            if bottlerocket:
                machine = BottlerocketMachine(
                    name,
                    time.monotonic,
                    BOTTLEROCKET_UPDATES,
                    BOTTLEROCKET_VERSION,
                    files=HostRoot(root),
                    timing=TIMING,
                )
            elif distribution:
                machine = PackageMachine(
                    name, time.monotonic, distribution=distribution, files=HostRoot(root), timing=TIMING
                )
                self._stack.callback(machine.release_lock)
            else:
                machine = BootcMachine(
                    name,
                    time.monotonic,
                    self.registry.look_up,
                    self.image,
                    generation=generation,
                    architecture=architecture,
                    files=HostRoot(root),
                    timing=TIMING,
                )
            environment = await self._stack.enter_async_context(serve(machine, root))
            self.machines[name] = machine
            self.nodes[name] = SimulatedNode(
                machine, root, environment, self.kubelet, self.plane, self.supervisor
            )
            labels = {
                manifests.POOL_LABEL: pool,
                names.ZONE_LABEL: ZONES[index % len(ZONES)],
                "kubernetes.io/arch": architecture,
            }
            await self.kubelet.add_node(name, labels, machine.boot_id)
        return list(self.machines)[len(self.machines) - count :]

    async def begin(self, *flags: str, spare_replicas: int = 3) -> None:
        """Starts the controller with these flags, two replicas of the workload a host, and the witness."""
        self.controller = await self.start_controller("controller", *flags)
        nodes = self.kubelet.nodes
        await self.until(
            "every Node to take pods",
            lambda: all(name in nodes and not nodes[name].spec.get("taints") for name in self.machines),
        )
        self.replicas = 2 * len(self.machines)
        self.min_available = max(0, self.replicas - spare_replicas)
        for manifest in manifests.workload(self.replicas, self.min_available):
            await self.api.create_manifest(manifest)
        await self.until("the workload to start", lambda: ready_replicas(self.kubelet) == self.replicas)
        self.witness = Witness(self.kubelet, self.machines)

    async def start_controller(self, name: str, *flags: str) -> Process:
        kubeconfig = await asyncio.to_thread(self.plane.kubeconfig_for, rbac.CONTROLLER)
        return self.supervisor.start_haulout(
            name, "controller", f"--kubeconfig={kubeconfig}", f"--namespace={names.DEFAULT_NAMESPACE}", *flags
        )

    async def stop_controller(self) -> None:
        """With SIGTERM, so that it hands its Lease over."""
        await asyncio.to_thread(self.controller.stop, signal.SIGTERM)

    async def create_pool(self, name: str, **spec: object) -> None:
        """It follows the sandbox's tag, unless `spec` names another image or driver."""
        if not spec.keys() & {"bootc", "bottlerocket", "packages", "external"}:
            spec["bootc"] = {"image": self.image}
        created = await self.api.create_manifest(manifests.pool(name, spec))
        self.witness.pools[name] = msgspec.convert(created, HostPool)

    async def edit_pool(self, name: str, **spec: object) -> None:
        self.witness.pools[name] = edited = await self.api.patch(HostPool, name, {"spec": spec})
        generation = edited.metadata.generation
        await self.until("the edit to show", lambda: self.pools.items[name].metadata.generation >= generation)

    async def cordon(self, name: str, cordoned: bool = True) -> None:
        """As an administrator would."""
        (self.witness.foreign_cordons.add if cordoned else self.witness.foreign_cordons.discard)(name)
        await self.api.patch(WholeNode, name, {"spec": {"unschedulable": cordoned}})

    async def set_health(self, name: str, healthy: bool) -> None:
        """Breaks or fixes a running host's kubelet. A reboot fixes it too."""
        self.machines[name].healthy = healthy
        await self.kubelet.set_condition(name, "Ready", str(healthy))

    def cut_power(self, name: str) -> None:
        """As a fencing agent would. The host boots again."""
        self.machines[name].power_cut()

    def reason(self, pool: str, condition: str, status: str = "True") -> str:
        """The condition's reason if it has this status, and speaks of the pool's present spec."""
        found = self.pools.items.get(pool)
        if found is None or found.status.observed_generation != found.metadata.generation:
            return ""
        held = found.status.condition(condition)
        return held.reason if held and held.status == status else ""

    async def until_ready(self, pool: str, release: str = "") -> None:
        """Until the pool says that it is Ready, and on this digest or version if one is given."""

        def ready() -> bool:
            if not self.reason(pool, "Ready"):
                return False
            status = self.pools.items[pool].status
            return status.node_count > 0 and release in ("", status.target_digest or status.target_version)

        await self.until(f"{pool} to be Ready", ready)

    async def until(self, what: str, check: Callable[[], object]) -> None:
        """A busy machine makes a rollout slow, so each host that is updated starts the wait again."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        reached: set[tuple[str, int]] = set()
        while not check():
            self.supervisor.check()
            self.kubelet.tasks.check()
            progress = {(name, pool.status.updated_count) for name, pool in self.pools.items.items()}
            if not progress <= reached:
                reached |= progress
                deadline = time.monotonic() + _PATIENCE_SECONDS
            if time.monotonic() > deadline:
                raise SandboxError(f"gave up waiting for {what} after {_PATIENCE_SECONDS} s with no progress")
            self._changed.clear()
            # A machine's inner state changes without a word.
            with suppress(TimeoutError):
                async with asyncio.timeout(0.2):
                    await self._changed.wait()

    def _pools_changed(self) -> None:
        for listener in self.pool_listeners:
            listener()
