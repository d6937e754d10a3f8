"""`kubectl drain` and `haulout drain` in turn, on one real control plane with a stand-in kubelet.

    python -m benchmarks.drain

Times are of the whole process. The API server counts the requests, watches included, alike for both.
"""

import asyncio
import os
import re
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

from haulout.kube.client import connect
from haulout.manifests.crds import crds
from haulout.sandbox.binaries import binary
from haulout.sandbox.control_plane import ControlPlane, control_plane
from haulout.sandbox.kubelet import Kubelet, kubelet
from tests.e2e.drain import manifests

USER = "drainer"


class Case(NamedTuple):
    title: str
    pods: int
    budget: bool
    target: float
    """The most that Haulout may take, as a share of kubectl's time."""


CASES = (
    Case("100 pods with no PDB", 100, budget=False, target=1 / 4),
    Case("8 pods through a PDB of 1, replacements ready in 1 s", 8, budget=True, target=1 / 3),
)


class Measure(NamedTuple):
    seconds: float
    requests: int

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.requests} requests"


def enrol(plane: ControlPlane) -> None:
    """A user with a flow schema of its own, by which the server's metrics tell its requests from others'."""
    rule = {
        "subjects": [{"kind": "ServiceAccount", "serviceAccount": {"name": USER, "namespace": "default"}}],
        "resourceRules": [
            {
                "apiGroups": ["*"],
                "resources": ["*"],
                "verbs": ["*"],
                "namespaces": ["*"],
                "clusterScope": True,
            }
        ],
        "nonResourceRules": [{"nonResourceURLs": ["*"], "verbs": ["*"]}],
    }
    schema = {
        "apiVersion": "flowcontrol.apiserver.k8s.io/v1",
        "kind": "FlowSchema",
        "metadata": {"name": USER},
        "spec": {"priorityLevelConfiguration": {"name": "workload-low"}, "rules": [rule]},
    }
    plane.apply(schema, *manifests.account(USER, ("*", "*", "*")))


def requests_so_far(plane: ControlPlane) -> int:
    counter = rf'^apiserver_flowcontrol_dispatched_requests_total\{{flow_schema="{USER}".* (\d+)$'
    return sum(map(int, re.findall(counter, plane.http.get("/metrics").text, re.MULTILINE)))


async def until(condition: Callable[[], object]) -> None:
    async with asyncio.timeout(120):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.2)


async def measure(plane: ControlPlane, nodes: Kubelet, case: Case, name: str, command: list[str]) -> Measure:
    """On a namespace and two nodes of its own, all called after `name`."""
    await nodes.add_node(name, {"run": name})
    objects = [
        manifests.namespace(name),
        manifests.workload(f"{name}/web", replicas=case.pods, pod_spec={"nodeSelector": {"run": name}}),
        *([manifests.budget(f"{name}/web", "web", maxUnavailable=1)] if case.budget else []),
    ]
    await asyncio.to_thread(plane.apply, *objects)

    def running(node: str) -> int:
        return sum(pod.status["phase"] == "Running" and not pod.deleting for pod in nodes.pods_on(node))

    await until(lambda: running(name) == case.pods)
    spare = f"{name}-spare"
    await nodes.add_node(spare, {"run": name})
    await until(lambda: spare in nodes.nodes and not nodes.nodes[spare].spec.get("taints"))

    environment = {
        **os.environ,
        "KUBECONFIG": str(plane.kubeconfig_for(USER, "default")),
        "KUBECACHEDIR": str(plane.folder / "kubectl-cache"),
    }
    before, began = requests_so_far(plane), time.monotonic()
    process = await asyncio.create_subprocess_exec(
        *command,
        *("drain", name, "--ignore-daemonsets", "--timeout=120s"),
        env=environment,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    output, _ = await process.communicate()
    result = Measure(time.monotonic() - began, requests_so_far(plane) - before)
    left = plane.request("GET", f"/api/v1/pods?fieldSelector=spec.nodeName={name}")["items"]
    if process.returncode or left:
        sys.exit(f"{name}: exit code {process.returncode}, {len(left)} pods left\n{output.decode()}")
    await until(lambda: running(spare) == case.pods)
    return result


async def compare(plane: ControlPlane) -> bool:
    commands = {"kubectl": [str(binary("kubectl"))], "haulout": [sys.executable, "-m", "haulout"]}
    met = True
    print("| Case | kubectl drain | haulout drain | Ratio | Target |\n|---|---|---|---|---|")
    async with connect(plane.kubeconfig, None) as api, kubelet(api, start_seconds=1) as nodes:
        for number, case in enumerate(CASES):
            theirs, ours = [
                await measure(plane, nodes, case, f"{tool}-{number}", command)
                for tool, command in commands.items()
            ]
            ratio = ours.seconds / theirs.seconds
            met &= ratio <= case.target
            verdict = "met" if ratio <= case.target else "MISSED"
            print(
                f"| {case.title} | {theirs} | {ours} | {ratio:.2f} | {case.target:.2f}, {verdict} |",
                flush=True,
            )
    return met


def main() -> None:
    with control_plane(crds()) as plane:
        enrol(plane)
        met = asyncio.run(compare(plane))
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
