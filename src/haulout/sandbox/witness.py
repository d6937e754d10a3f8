"""Judges Haulout from the machines' side. It never reads a status that Haulout wrote."""

from collections.abc import Mapping

from haulout.api import names
from haulout.api.patch import Json
from haulout.api.pool import HostPool, hosts_in
from haulout.sandbox.hosts.machine import Machine, Power, Why
from haulout.sandbox.kubelet import Kubelet
from haulout.sandbox.manifests import POOL_LABEL, WORKLOAD
from haulout.sandbox.objects import WholeNode, WholePod


class Witness:
    """Starts from a settled cluster, which it takes as the way that things were found."""

    def __init__(self, kubelet: Kubelet, machines: Mapping[str, Machine]) -> None:
        self.broken: list[str] = []
        """Each starts with the name of the promise."""
        self.most_out = 0
        """Hosts that were cordoned, down or unhealthy at once."""
        self.fewest_ready = ready_replicas(kubelet)
        self.foreign_cordons: set[str] = set()
        """Every other cordon is taken to be Haulout's."""
        self.pools: dict[str, HostPool] = {}
        """As their owner last wrote them."""
        self._kubelet = kubelet
        self._machines = machines
        self._out: set[str] = set()
        self._found = {name: _appearance(node) for name, node in kubelet.nodes.items()}
        kubelet.listeners.append(self._look)
        for machine in machines.values():
            machine.listeners.append(self._power_changed)

    def reboots(self) -> dict[str, int]:
        """By host, those that an agent asked for."""
        return {name: len(machine.requests) for name, machine in self._machines.items()}

    def releases(self) -> dict[str, str]:
        return {name: machine.release for name, machine in self._machines.items()}

    def out(self) -> set[str]:
        return {
            name
            for name, machine in self._machines.items()
            if name in self._kubelet.nodes
            and (self._cordoned(name) or machine.power is not Power.UP or not machine.healthy)
        }

    def staged(self) -> set[str]:
        """Hosts that hold a release for a later boot."""
        return {name for name, machine in self._machines.items() if machine.staged_release}

    def traces(self) -> list[str]:
        """How Nodes differ from the way that they were found."""
        traces = []
        for name, found in self._found.items():
            now = _appearance(self._kubelet.nodes[name]) if name in self._kubelet.nodes else found
            traces += [f"{name}: {key}" for key in sorted(found | now) if found.get(key) != now.get(key)]
        return traces

    def _cordoned(self, name: str) -> bool:
        return bool(self._kubelet.nodes[name].spec.get("unschedulable"))

    def _look(self) -> None:
        before, self._out = self._out, self.out()
        self.most_out = max(self.most_out, len(self._out))
        self.fewest_ready = min(self.fewest_ready, ready_replicas(self._kubelet))
        for name in self._out - before - self.foreign_cordons:
            if self._cordoned(name):
                self._judge_cordon(name)

    def _judge_cordon(self, name: str) -> None:
        pools = {host: node.metadata.labels.get(POOL_LABEL, "") for host, node in self._kubelet.nodes.items()}
        if pool := self.pools.get(pools[name]):
            members = {host for host in pools if pools[host] == pool.name}
            budget = max(1, hosts_in(pool.spec.disruption.max_unavailable, len(members)))
            if len(out := sorted(self._out & members)) > budget:
                self.broken.append(f"budget: cordoning {name} left {', '.join(out)} out, more than {budget}")

    def _power_changed(self, machine: Machine) -> None:
        name = machine.name
        if machine.power is Power.STOPPING and machine.stopping_for is Why.REQUESTED:
            if name in self._kubelet.nodes and not self._cordoned(name):
                self.broken.append(f"drained: {name} was rebooted without a cordon")
            # A repair may reboot a host that cannot be drained.
            pods = sorted(pod.key for pod in self._kubelet.running_on(name) if self._must_leave(pod))
            if pods and machine.healthy:
                self.broken.append(f"drained: {name} was rebooted under {', '.join(pods)}")
        if machine.power is Power.BOOTING and machine.requests.count(machine.boot) > 1:
            self.broken.append(f"once: {name} was asked more than once to end one boot")
        self._look()

    def _must_leave(self, pod: WholePod) -> bool:
        is_controller = names.CONTROLLER_POD_LABELS.items() <= pod.metadata.labels.items()
        of_daemon_set = any(owner.kind == "DaemonSet" for owner in pod.metadata.owner_references)
        return not (of_daemon_set or (is_controller and len(self._machines) == 1))


def ready_replicas(kubelet: Kubelet) -> int:
    web = (pod for pod in kubelet.pods.values() if WORKLOAD.items() <= pod.metadata.labels.items())
    return sum(map(kubelet.serving, web))


def _appearance(node: WholeNode) -> Json:
    taints = [taint["key"] for taint in node.spec.get("taints", [])]
    return {
        **{f"label {key}": value for key, value in node.metadata.labels.items()},
        **{f"annotation {key}": value for key, value in node.metadata.annotations.items()},
        # Kubernetes' own taints follow from the cordon and the conditions.
        **{f"taint {key}": True for key in taints if not key.startswith("node.kubernetes.io/")},
        "cordon": node.spec.get("unschedulable", False),
    }
