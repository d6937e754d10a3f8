"""A stand-in for the kubelets of any number of nodes. It runs no containers, and only says that it does."""

import asyncio
import math
import uuid
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from haulout.api.external.core import Lease, LeaseSpec, micro_time
from haulout.api.meta import ObjectMeta
from haulout.api.patch import Json
from haulout.kube.interface import Api, ApiError
from haulout.sandbox.objects import WholeNode, WholePod, mirror, persistently
from haulout.sandbox.tasks import Tasks

# Annotations by which one pod takes longer than the rest. "inf" is for ever.
START_SECONDS = "sandbox.haulout.dev/start-seconds"
STOP_SECONDS = "sandbox.haulout.dev/stop-seconds"

_HEARTBEAT_SECONDS = 4
_LEASES = "kube-node-lease"
_CAPACITY = {"cpu": "16", "memory": "64Gi", "pods": "250"}


@dataclass
class _Node:
    uid: str
    boot_id: str
    up: bool = True
    boots: int = 0
    conditions: dict[str, str] = field(default_factory=lambda: {"Ready": "True"})
    running: set[str] = field(default_factory=set)
    """The keys of the pods that it has started in this boot."""
    reporting: asyncio.Lock = field(default_factory=asyncio.Lock)


@asynccontextmanager
async def kubelet(api: Api, *, start_seconds: float = 0, heartbeats: bool = True) -> AsyncIterator["Kubelet"]:
    """Only a controller manager needs `heartbeats`."""
    async with Tasks() as tasks:
        stand_in = Kubelet(api, tasks, start_seconds)
        tasks.spawn(mirror(api, WholeNode, stand_in.node_changed))
        tasks.spawn(mirror(api, WholePod, stand_in.pod_changed))
        if heartbeats:
            tasks.spawn(stand_in.beat())
        yield stand_in


class Kubelet:
    """Serves only the nodes that were added through it, until their Nodes are deleted."""

    def __init__(self, api: Api, tasks: Tasks, start_seconds: float) -> None:
        self.tasks = tasks
        self.start_seconds = start_seconds
        """From a pod's scheduling until it is Running and Ready."""
        self.stop_seconds = 0.0
        """From a pod's deletion until it is gone."""
        self.nodes: dict[str, WholeNode] = {}
        self.pods: dict[str, WholePod] = {}
        self._pods_by_node: dict[str, dict[str, WholePod]] = {}
        """Each host looks at its own pods after every change."""
        self.listeners: list[Callable[[], None]] = []
        """Called after every change to a node or a pod."""
        self._api = api
        self._served: dict[str, _Node] = {}
        self._pod_tasks: dict[str, tuple[object, asyncio.Task[None]]] = {}

    async def add_node(self, name: str, labels: Mapping[str, str] | None = None, boot_id: str = "") -> None:
        """Registers a Node that is Ready."""
        served = _Node("", boot_id or str(uuid.uuid4()))
        labels = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", **(labels or {})}
        status = {"capacity": _CAPACITY, "allocatable": _CAPACITY, **_node_status(served, [])}
        node = await self._api.create(WholeNode(metadata=ObjectMeta(name, labels=labels), status=status))
        served.uid = node.metadata.uid
        self._served[name] = served
        self._tend_pods(name)

    def halt(self, name: str) -> None:
        """The node goes silent: no heartbeat, and no pod starts or ends."""
        if served := self._served.get(name):
            served.up = False
            served.running.clear()
            self._tend_pods(name)

    async def boot(self, name: str, boot_id: str = "", *, ready: bool = True) -> None:
        """Reports the boot ID and Ready in one write, as a kubelet does."""
        if served := self._served.get(name):
            served.boot_id = boot_id or str(uuid.uuid4())
            served.conditions["Ready"] = str(ready)
            served.up = True
            served.boots += 1
            served.running.clear()
            await self._report(name, served)
            self._tend_pods(name)

    async def set_condition(self, name: str, type_: str, status: str) -> None:
        served = self._served[name]
        served.conditions[type_] = status
        await self._report(name, served)
        # The node lifecycle controller marks the pods of a node that is not Ready, and leaves the way back.
        for pod in self.running_on(name) if type_ == "Ready" else ():
            self.tasks.spawn(self._report_started(pod))
        self._tend_pods(name)

    def pods_on(self, name: str) -> list[WholePod]:
        return list(self._pods_by_node.get(name, {}).values())

    def running_on(self, name: str) -> list[WholePod]:
        """The pods that a reboot would kill now."""
        served = self._served.get(name)
        return [self.pods[key] for key in served.running if not self.pods[key].finished] if served else []

    def ready(self, name: str) -> bool:
        """The truth, which the Node may not show yet."""
        served = self._served.get(name)
        return served is not None and served.up and served.conditions["Ready"] == "True"

    def serving(self, pod: WholePod) -> bool:
        """The truth, which the Pod may not show yet."""
        return self.ready(pod.node) and pod.key in self._served[pod.node].running and not pod.deleting

    def node_changed(self, name: str, node: WholeNode | None) -> None:
        served = self._served.get(name)
        if node is None:
            gone = self.nodes.pop(name, None)
            if served and gone and served.uid == gone.metadata.uid:
                self.halt(name)
                del self._served[name]
        else:
            self.nodes[name] = node
            given_up = any(c["status"] == "Unknown" and c["type"] == "Ready" for c in _conditions(node))
            if served and served.up and given_up and served.conditions["Ready"] != "Unknown":
                self.tasks.spawn(self.set_condition(name, "Ready", served.conditions["Ready"]))
        self._notify()

    def pod_changed(self, key: str, pod: WholePod | None) -> None:
        if old := self.pods.pop(key, None):
            del self._pods_by_node[old.node][key]
        if old and (pod is None or pod.metadata.uid != old.metadata.uid):
            self._assign(old, None)
            if served := self._served.get(old.node):
                served.running.discard(key)
        if pod:
            self.pods[key] = self._pods_by_node.setdefault(pod.node, {})[key] = pod
            self._tend(pod)
        self._notify()

    async def beat(self) -> None:
        while True:
            for name in [name for name, served in self._served.items() if served.up]:
                with suppress(ApiError):
                    await self._renew(name)
            await asyncio.sleep(_HEARTBEAT_SECONDS)

    def _notify(self) -> None:
        for listener in self.listeners:
            listener()

    async def _renew(self, name: str) -> None:
        now = micro_time(datetime.now(UTC))
        patch = {"spec": {"renewTime": now}}
        if not await persistently(lambda: self._api.patch(Lease, name, patch, namespace=_LEASES)):
            spec = LeaseSpec(name, lease_duration_seconds=40, renew_time=now)
            await self._api.create(Lease(metadata=ObjectMeta(name, _LEASES), spec=spec))

    async def _report(self, name: str, served: _Node) -> None:
        async def write() -> None:
            if node := await self._api.get(WholeNode, name):
                status = _node_status(served, _conditions(node))
                await self._api.patch(WholeNode, name, {"status": status}, subresource="status")

        async with served.reporting:
            await persistently(write)

    def _tend_pods(self, name: str) -> None:
        for pod in self.pods_on(name):
            self._tend(pod)
        self._notify()

    def _tend(self, pod: WholePod) -> None:
        served = self._served.get(pod.node)
        if served and served.up and pod.deleting:
            self._assign(pod, self._end)
        elif served and self.ready(pod.node) and not pod.finished and pod.key not in served.running:
            self._assign(pod, self._start)
        else:
            self._assign(pod, None)

    def _assign(self, pod: WholePod, work: Callable[[WholePod], Coroutine[Any, Any, None]] | None) -> None:
        current = self._pod_tasks.get(pod.key)
        if current and current[0] == work and not current[1].done():
            return
        if current:
            self._pod_tasks.pop(pod.key)[1].cancel()
        if work:
            self._pod_tasks[pod.key] = (work, self.tasks.spawn(work(pod)))

    async def _start(self, pod: WholePod) -> None:
        await asyncio.sleep(_seconds(pod, START_SECONDS, self.start_seconds))
        self._served[pod.node].running.add(pod.key)
        self._notify()
        # Apart from this work, which the pod's next change cancels.
        self.tasks.spawn(self._report_started(pod))

    async def _report_started(self, pod: WholePod) -> None:
        namespace, pause = pod.metadata.namespace, 0.1
        while (latest := self.pods.get(pod.key)) and self.serving(latest) and not latest.finished:
            patch = {
                "metadata": {"resourceVersion": latest.metadata.resource_version},
                "status": _running_status(latest, self._served[latest.node].boots),
            }
            with suppress(ApiError):
                await self._api.patch(WholePod, pod.name, patch, namespace=namespace, subresource="status")
                return
            # A conflict means that our watch is behind, and quick retries would put it further behind.
            await asyncio.sleep(pause)
            pause = min(2 * pause, 2)

    async def _end(self, pod: WholePod) -> None:
        await asyncio.sleep(_seconds(pod, STOP_SECONDS, self.stop_seconds))
        self._served[pod.node].running.discard(pod.key)
        meta = pod.metadata
        await persistently(
            lambda: self._api.delete(
                WholePod, pod.name, namespace=meta.namespace, uid=meta.uid, grace_seconds=0
            )
        )


def _seconds(pod: WholePod, annotation: str, default: float) -> float:
    try:
        seconds = float(pod.metadata.annotations.get(annotation, default))
    except ValueError:
        return default
    return default if math.isnan(seconds) else seconds


def _conditions(obj: WholeNode | WholePod) -> list[Json]:
    return obj.status.get("conditions") or []


def _with_conditions(existing: list[Json], wanted: Mapping[str, str]) -> list[Json]:
    """Keeps others' conditions, and the transition time of any that has not changed."""
    now = micro_time(datetime.now(UTC))
    conditions = {condition["type"]: condition for condition in existing}
    for type_, status in wanted.items():
        if conditions.get(type_, {}).get("status") != status:
            conditions[type_] = {"type": type_, "status": status, "lastTransitionTime": now}
    return list(conditions.values())


def _node_status(served: _Node, existing: list[Json]) -> Json:
    now = micro_time(datetime.now(UTC))
    # The node lifecycle controller adds these as Unknown when a node goes silent.
    calm = {"MemoryPressure": "False", "DiskPressure": "False", "PIDPressure": "False"}
    conditions = _with_conditions(existing, calm | served.conditions)
    return {
        "conditions": [{**condition, "lastHeartbeatTime": now} for condition in conditions],
        "nodeInfo": {"bootID": served.boot_id, "kubeletVersion": "v1.34.3-simulated"},
    }


def _running_status(pod: WholePod, boots: int) -> Json:
    now = micro_time(datetime.now(UTC))
    ready = dict.fromkeys(("PodScheduled", "Initialized", "ContainersReady", "Ready"), "True")
    running = {"ready": True, "started": True, "restartCount": 0, "state": {"running": {"startedAt": now}}}
    running["containerID"] = f"simulated://{pod.metadata.uid}-{boots}"  # Each boot starts new containers.
    return {
        "phase": "Running",
        "startTime": now,
        "conditions": _with_conditions(_conditions(pod), ready),
        "containerStatuses": [
            {"name": container["name"], "image": container["image"], "imageID": "", **running}
            for container in pod.spec["containers"]
        ],
    }
