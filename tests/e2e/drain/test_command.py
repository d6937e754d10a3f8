"""`haulout drain` and the worked examples, on a real control plane with a stand-in kubelet."""

import json
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from haulout.sandbox.kubelet import STOP_SECONDS
from tests.e2e.drain import manifests
from tests.e2e.drain.manifests import budget, namespace, pod, workload
from tests.support.waiting import eventually

EXAMPLES = Path(__file__).parents[3] / "examples"


@pytest.fixture
def start(cluster, kubelet):
    """Applies manifests, and waits until so many pods are ready on the node."""
    kubelet.add_node("worker", {"pool": "games"})

    def apply(*objects, pods):
        cluster.apply(namespace("shop"), *objects)
        eventually(
            lambda: sum(each.status["phase"] == "Running" for each in kubelet.pods_on("worker")) == pods
        )

    return apply


@pytest.fixture
def running(kubelet):
    return lambda: sorted(each.name for each in kubelet.pods_on("worker") if not each.deleting)


@pytest.fixture
def draining(haulout, tmp_path):
    """Runs a drain that is to succeed. Gives a function that waits for words in its output."""

    @contextmanager
    def run(*flags):
        log = tmp_path / "log"
        command = [*haulout.command, "drain", "worker", *flags]

        def says(words):
            eventually(lambda: words in log.read_text() or process.poll() is not None)
            assert words in log.read_text()

        with (
            log.open("w") as output,
            subprocess.Popen(command, env=haulout.environment, stdout=output, stderr=output) as process,
        ):
            try:
                yield says
                assert process.wait(60) == 0, log.read_text()
            finally:
                process.kill()

    return run


def cordoned(cluster, name="worker"):
    return cluster.request("GET", f"/api/v1/nodes/{name}")["spec"].get("unschedulable", False)


def test_a_reason_lasts_as_long_as_its_cordon(cluster, kubelet, kubectl, haulout):
    def shown():
        return {node: by["reason"] for node, by in haulout.json("status")["cordonedBy"].items()}

    kubelet.add_node("worker", {})
    haulout("drain", "worker", "--reason", "The fan is failing")
    kubectl("taint", "node", "worker", "fan=failing:NoSchedule")
    assert shown() == {"worker": "The fan is failing"}
    kubectl("uncordon", "worker")
    kubectl("cordon", "worker")
    assert shown() == {}
    haulout("uncordon", "worker", "--reason", "The fan is replaced")
    assert "uncordoned the node: The fan is replaced" in kubectl("describe", "node", "worker").stdout


def test_storage_last(cluster, kubectl, start, running, draining):
    slow = pod("shop/database", annotations={STOP_SECONDS: "inf"})
    start(namespace("storage"), pod("storage/osd"), slow, pods=2)
    kubectl("apply", "-f", EXAMPLES / "drain-storage-last.yaml")
    with draining("--force") as says:
        says("storage/osd: The pod leaves after")
        eventually(lambda: running() == ["osd"])
        cluster.request("DELETE", "/api/v1/namespaces/shop/pods/database?gracePeriodSeconds=0")
        says("worker is drained: 2 pods gone")
    assert cordoned(cluster)


def test_game_sessions(cluster, kubectl, start, running, draining):
    start(pod("shop/matchmaker"), pod("shop/game-session"), pod("shop/web"), pods=3)
    kubectl("apply", "-f", EXAMPLES / "drain-game-sessions.yaml")
    with draining("--force") as says:
        says("shop/game-session, shop/web: The pod leaves after")
        says("shop/game-session: The drain is waiting for the pod to finish, as DrainRule game-sessions asks")
        says("shop/web is gone")

        cluster.request("PATCH", "/api/v1/nodes/worker", {"spec": {"unschedulable": None}})
        says("someone uncordoned worker")
        finished = {"status": {"phase": "Succeeded"}}
        cluster.request("PATCH", "/api/v1/namespaces/shop/pods/game-session/status", finished)
    assert (running(), cordoned(cluster)) == (["game-session"], True)


def test_monitoring_stays(cluster, haulout, start, running):
    collectors = [pod("watch/log-collector"), pod("watch/dashboard"), pod("shop/metrics-collector")]
    start(namespace("watch", team="observability"), *collectors, workload("shop/cni", "DaemonSet"), pods=4)
    flags = ("drain", "worker", "--force", "--rules", EXAMPLES / "drain-monitoring-stays.yaml")

    preview = [" ".join(line.split()) for line in haulout(*flags, "--dry-run").stdout.splitlines()]
    assert preview[1:4] == ["Batch 1 (order 0):", "shop/metrics-collector evict", "watch/dashboard evict"]
    assert "watch/log-collector DrainRule monitoring-stays" in preview
    assert (cordoned(cluster), len(running())) == (False, 4)

    (report,) = haulout.json(*flags, "--ignore-daemonsets")["nodes"]
    assert (report["result"], report["removed"]) == ("Drained", ["shop/metrics-collector", "watch/dashboard"])
    eventually(lambda: [name.split("-")[0] for name in running()] == ["cni", "log"])


def test_pods_pass_a_budget_once_their_replacements_have_room(kubelet, start, running, draining):
    start(workload("shop/web", replicas=3), budget("shop/web", "web", maxUnavailable=1), pods=3)
    with draining() as says:
        says("replacements cannot be scheduled")
        eventually(lambda: len(running()) == 2)
        kubelet.add_node("spare")
    eventually(lambda: running() == [])


def test_bare_pods_and_empty_dirs_are_protected_as_by_kubectl(cluster, haulout, start, running):
    cache = workload("shop/cache", pod_spec={"volumes": [{"name": "cache", "emptyDir": {}}]})
    start(pod("shop/bare"), cache, workload("shop/web"), pods=3)
    refused = haulout("drain", "worker", check=False)
    assert (refused.returncode, len(running()), cordoned(cluster)) == (1, 3, True)
    assert "shop/bare: No controller would replace the pod. Pass --force" in refused.stdout
    assert "Pass --delete-emptydir-data" in refused.stdout

    haulout("drain", "-l", "pool=games", "--pod-selector", "app in (cache, web)", "--delete-emptydir-data")
    eventually(lambda: running() == ["bare"])


def test_a_late_drain_names_what_is_left_and_deletion_passes_the_budget(cluster, haulout, start, draining):
    slow = pod("shop/web", annotations={STOP_SECONDS: "inf"})
    start(slow, budget("shop/web", "web", minAvailable=1), pods=1)
    path = "/apis/policy/v1/namespaces/shop/poddisruptionbudgets/web"
    eventually(lambda: cluster.request("GET", path)["status"]["currentHealthy"])
    late = haulout("drain", "worker", "--force", "--timeout", "2s", "-o", "json", check=False)
    (report,) = json.loads(late.stdout)["nodes"]
    assert (late.returncode, report["result"], report["remaining"]) == (4, "TimedOut", ["shop/web"])
    assert "can never allow an eviction: 1 replica, minAvailable 1" in late.stderr

    with draining("--force", "--disable-eviction", "--grace-period=7"):
        path = "/api/v1/namespaces/shop/pods/web"
        eventually(lambda: cluster.request("GET", path)["metadata"].get("deletionGracePeriodSeconds") == 7)
        cluster.request("DELETE", "/api/v1/nodes/worker")


def test_a_pod_that_comes_back_is_left_and_a_volume_is_waited_for(cluster, start, running, draining):
    volume = {
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": "pv"},
        "spec": {
            "capacity": {"storage": "1Gi"},
            "accessModes": ["ReadWriteOnce"],
            "csi": {"driver": "disk.example.com", "volumeHandle": "1"},
            "claimRef": {"namespace": "shop", "name": "data"},
        },
    }
    attached = {"volumesAttached": [{"name": "kubernetes.io/csi/disk.example.com^1", "devicePath": ""}]}
    start(workload("shop/sticky", pod_spec={"tolerations": [{"operator": "Exists"}]}), volume, pods=1)
    cluster.request("PATCH", "/api/v1/nodes/worker/status", {"status": attached})
    before = running()
    with draining() as says:
        says("waiting for the volumes of claims shop/data to detach")
        (replacement,) = eventually(running)
        cluster.request("PATCH", "/api/v1/nodes/worker/status", {"status": {"volumesAttached": None}})
        says(f"shop/{replacement}: The pod came back to the cordoned node")
    assert running() == [replacement] != before


def test_a_user_who_cannot_read_the_rules_or_evict_is_told(cluster, haulout, start, running):
    start(pod("shop/web"), *manifests.account("guest", manifests.READ_PODS, manifests.CORDON), pods=1)
    flags = ("drain", "worker", "--force", "--kubeconfig", cluster.kubeconfig_for("guest", "default"))
    blind = haulout(*flags, check=False)
    assert (blind.returncode, "pass the rules with --rules FILE" in blind.stderr) == (1, True)
    powerless = haulout(*flags, "--rules", EXAMPLES / "drain-storage-last.yaml", check=False)
    assert (powerless.returncode, 'cannot create resource "pods/eviction"' in powerless.stderr) == (1, True)
    assert running() == ["web"]


def test_a_mistake_cordons_nothing(cluster, haulout, start):
    for arguments, words in [
        (["worker", "missing"], 'no node "missing"'),
        (["-l", "pool=missing"], "no node matches"),
        (["worker", "--pod-selector", "a b c"], "--pod-selector 'a b c' is not a label selector"),
        (["-l", "a in ("], "--selector 'a in (' is not a label selector"),
    ]:
        done = haulout("drain", *arguments, check=False)
        assert (done.returncode, words in done.stderr) == (1, True)
    assert not cordoned(cluster)
