"""The half of `haulout demo workloads` in which a single replica is moved without ever being down."""

from haulout.api import names
from haulout.plan.core.reasons import short
from haulout.sandbox import manifests
from haulout.sandbox.cluster import TAG, Sandbox
from haulout.sandbox.findings import Findings, Say
from haulout.sandbox.kubelet import Kubelet

_APP = {"app": "checkout"}


class _Replicas:
    """Counts what the kubelets run, at every change. It reads no status."""

    def __init__(self, kubelet: Kubelet) -> None:
        self._kubelet = kubelet
        self.fewest = self.most = 1
        self.nodes: dict[str, str] = {}
        """Where each pod has served, by its key, in the order in which they started."""

    def serving(self) -> dict[str, str]:
        ours = (pod for pod in self._kubelet.pods.values() if _APP.items() <= pod.metadata.labels.items())
        return {pod.key: pod.node for pod in ours if self._kubelet.serving(pod)}

    def look(self) -> None:
        serving = self.serving()
        self.fewest, self.most = min(self.fewest, len(serving)), max(self.most, len(serving))
        self.nodes |= serving


async def surge_part(sandbox: Sandbox, say: Say, pool: str) -> Findings:
    """Rolls a good image out to a pool that is Ready and has two or more hosts."""
    replicas = _Replicas(sandbox.kubelet)
    for manifest in manifests.single_replica(_APP, {names.DRAIN_LABEL: "surge"}, pool):
        await sandbox.api.create_manifest(manifest)
    await sandbox.until("the single replica to start", replicas.serving)
    replicas.look()
    sandbox.kubelet.listeners.append(replicas.look)
    say("checkout has one replica, and a PodDisruptionBudget that keeps one. It asks for a surge")

    digest = sandbox.registry.push(TAG)
    say(f"Pushed a new image, {short(digest)}, and moved the tag to it")
    await sandbox.until_ready(pool, digest)
    sandbox.kubelet.listeners.remove(replicas.look)

    route = list(replicas.nodes.values())
    detached = [
        key for key, pod in sandbox.kubelet.pods.items() if names.DETACHED_LABEL in pod.metadata.labels
    ]
    findings = Findings(
        [
            ("Ready replicas of checkout", f"between {replicas.fewest} and {replicas.most} (1 required)"),
            ("Hosts that it ran on", ", ".join(route)),
            ("Pods left detached", str(len(detached))),
        ]
    )
    findings.require(replicas.fewest, "drained: checkout had no ready replica for a time")
    findings.require(len(route) > 1, "drained: checkout never left its host")
    findings.require(not detached, f"clean: {', '.join(detached)} is left detached")
    return findings
