"""Joins one simulated machine to the cluster: its kubelet and its agent live and die with its power."""

import asyncio
from collections.abc import Mapping
from pathlib import Path

from haulout.api import names
from haulout.manifests import rbac
from haulout.sandbox.control_plane import ControlPlane
from haulout.sandbox.hosts.machine import Machine, Power
from haulout.sandbox.kubelet import Kubelet
from haulout.sandbox.manifests import AGENT_DRIVER_LABEL
from haulout.sandbox.objects import WholePod, persistently
from haulout.sandbox.processes import Process, Supervisor

_RESTART_SECONDS = 0.5


class SimulatedNode:
    """`environment` is the agent's. Its PATH holds only the machine's simulated commands."""

    def __init__(
        self,
        machine: Machine,
        root: Path,
        environment: Mapping[str, str],
        kubelet: Kubelet,
        plane: ControlPlane,
        supervisor: Supervisor,
    ) -> None:
        self.agent: Process | None = None
        self._machine = machine
        self._root = root
        self._environment = environment
        self._kubelet = kubelet
        self._plane = plane
        self._supervisor = supervisor
        self._agent_pod = ""
        self._agent_task: asyncio.Task[None] | None = None
        machine.listeners.append(self._power_changed)
        kubelet.listeners.append(self._follow_agent_pod)

    def _power_changed(self, machine: Machine) -> None:
        if machine.power is Power.UP and machine.runs_pods:
            self._kubelet.tasks.spawn(
                self._kubelet.boot(machine.name, machine.boot_id, ready=machine.healthy)
            )
        elif not machine.running:
            self._kubelet.halt(machine.name)
        self._follow_agent_pod()

    def _follow_agent_pod(self) -> None:
        pods = self._kubelet.pods_on(self._machine.name) if self._machine.runs_pods else []
        pod = next(
            (pod for pod in pods if AGENT_DRIVER_LABEL in pod.metadata.labels and not pod.deleting), None
        )
        uid = pod.metadata.uid if pod else ""
        if uid == self._agent_pod:
            return
        self._agent_pod = uid
        if self._agent_task:
            self._agent_task.cancel()
        if self.agent:
            self.agent.stop()
        self._agent_task = self._kubelet.tasks.spawn(self._keep_agent_running(pod)) if pod else None

    async def _keep_agent_running(self, pod: WholePod) -> None:
        kubeconfig = await persistently(
            lambda: asyncio.to_thread(self._plane.kubeconfig_for, rbac.AGENT, pod=pod.name)
        )
        if kubeconfig is None:
            return
        self.agent = agent = self._supervisor.start_haulout(
            f"agent-{pod.node}",
            "agent",
            f"--kubeconfig={kubeconfig}",
            f"--namespace={names.DEFAULT_NAMESPACE}",
            f"--node-name={pod.node}",
            f"--driver={pod.metadata.labels[AGENT_DRIVER_LABEL]}",
            f"--host-root={self._root}",
            environment=self._environment,
        )
        try:
            while True:
                await asyncio.sleep(_RESTART_SECONDS)
                # One that crashed stays down, so that the crash is reported.
                if agent.stopped:
                    agent.start()
        finally:
            agent.stop()
