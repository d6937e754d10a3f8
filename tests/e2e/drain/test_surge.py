"""Surges under Kubernetes' own ReplicaSet, Deployment and disruption controllers."""

import signal
import subprocess
from contextlib import contextmanager

import pytest

from haulout.api import names
from haulout.kube.interface import ApiError
from tests.e2e.drain import manifests
from tests.e2e.drain.manifests import budget, namespace, workload
from tests.support.waiting import eventually

PODS = "/api/v1/namespaces/shop/pods"
BUDGETS = {
    "min-number": (1, {"minAvailable": 1}),
    "min-percent": (1, {"minAvailable": "60%"}),
    "min-all": (2, {"minAvailable": "100%"}),
    "max-none": (1, {"maxUnavailable": 0}),
    "max-no-percent": (1, {"maxUnavailable": "0%"}),
    "max-one": (1, {"maxUnavailable": 1}),
    "no-budget": (1, None),
    "slow": (1, None),
}


@pytest.fixture
def start(cluster, kubelet):
    """Starts pods on `worker`, and then adds the node that they can move to."""

    def apply(*objects, pods):
        kubelet.add_node("worker")
        cluster.apply(namespace("shop"), *objects)
        eventually(
            lambda: sum(each.status["phase"] == "Running" for each in kubelet.pods_on("worker")) == pods
        )
        kubelet.add_node("spare")
        eventually(lambda: "spare" in kubelet.nodes and not kubelet.nodes["spare"].spec.get("taints"))

    return apply


def test_no_app_drops_below_its_ready_replicas_under_any_form_of_budget(cluster, kubelet, haulout, start):
    apps = [
        workload(f"shop/{name}", "Deployment", replicas=replicas, minReadySeconds=2 * (name == "slow"))
        for name, (replicas, _) in BUDGETS.items()
    ]
    budgets = [budget(f"shop/{name}", name, **spec) for name, (_, spec) in BUDGETS.items() if spec]
    start(*apps, *budgets, workload("shop/db", "StatefulSet"), pods=10)
    wanted = {name: replicas for name, (replicas, _) in BUDGETS.items()}
    fewest, available_at_eviction = dict(wanted), []

    def look():
        serving = [pod.metadata.labels["app"] for pod in kubelet.pods.values() if kubelet.serving(pod)]
        fewest.update({name: min(fewest[name], serving.count(name)) for name in wanted})
        if not available_at_eviction and any(p.deleting and "slow" in p.name for p in kubelet.pods.values()):
            slow = cluster.request("GET", "/apis/apps/v1/namespaces/shop/replicasets?labelSelector=app=slow")
            available_at_eviction.append(slow["items"][0]["status"].get("availableReplicas"))

    kubelet.listeners.append(look)
    kubelet.start_seconds = 1
    [outcome] = haulout.json("drain", "worker", "--surge", "--timeout=60s")["nodes"]
    assert (fewest, available_at_eviction) == (wanted, [1])
    assert "shop/db-0: The pod is evicted before it is replaced" in outcome["reasons"][0]["message"]
    pods = [pod for pod in cluster.request("GET", PODS)["items"] if pod["metadata"]["name"] != "db-0"]
    assert [pod["spec"]["nodeName"] for pod in pods] == ["spare"] * 9
    deployments = cluster.request("GET", "/apis/apps/v1/namespaces/shop/deployments")["items"]
    assert {each["metadata"]["generation"] for each in deployments} == {1}


@pytest.fixture
def stuck(cluster, kubelet, start):
    """One pod whose replacements never start. Gives a test of whether all is as it was."""
    start(workload("shop/web", "Deployment"), pods=1)
    kubelet.start_seconds = 1000

    def appearance():
        metas = (pod["metadata"] for pod in cluster.request("GET", PODS)["items"])
        return [
            (
                m["name"],
                m["labels"],
                m.get("annotations"),
                [each["uid"] for each in m.get("ownerReferences", ())],
            )
            for m in metas
        ]

    found = appearance()
    return lambda: appearance() == found


@pytest.fixture
def surging(haulout, kubelet):
    """Runs a drain until the replacement exists."""

    @contextmanager
    def run():
        command = [*haulout.command, "drain", "worker", "--surge"]
        # A test run in the background ignores SIGINT, and so would its children.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with subprocess.Popen(command, env=haulout.environment) as process:
            try:
                eventually(lambda: any(not pod.deleting for pod in kubelet.pods_on("spare")))
                yield process
            finally:
                process.kill()

    return run


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_drain_gives_the_pod_back(stuck, surging, number):
    with surging() as process:
        process.send_signal(number)
        assert process.wait(30) == 128 + number
    eventually(stuck)


def test_a_later_run_clears_up_after_a_killed_one(cluster, haulout, stuck, surging):
    with surging():
        pass
    assert not stuck()
    late = haulout("drain", "worker", "--timeout=1s", check=False)
    assert (late.returncode, "is back with its ReplicaSet" in late.stderr) == (4, True)
    eventually(stuck)


def test_a_pod_that_is_given_back_after_its_deployment_was_deleted_goes_too(cluster, haulout, stuck, surging):
    with surging():
        pass
    cluster.request("DELETE", "/apis/apps/v1/namespaces/shop/deployments/web")
    eventually(lambda: len(cluster.request("GET", PODS)["items"]) == 1)
    haulout("uncordon", "worker")
    eventually(lambda: cluster.request("GET", PODS)["items"] == [])


def test_a_user_who_may_not_patch_pods_evicts_nothing(cluster, haulout, stuck):
    reads = [("apps", "deployments", "list"), ("apps", "replicasets", "list"), ("", "services", "list")]
    rights = manifests.READ_PODS, manifests.EVICT, manifests.CORDON, (names.GROUP, "drainrules", "list")
    cluster.apply(*manifests.account("drainer", *rights, *reads))
    kubeconfig = cluster.kubeconfig_for("drainer", namespace="default")
    failed = haulout("drain", "worker", "--surge", "--kubeconfig", kubeconfig, check=False)
    assert (failed.returncode, "cannot patch" in failed.stderr, stuck()) == (1, True, True), failed.stderr


async def test_the_server_refuses_to_evict_a_pod_that_has_changed(cluster, api, start):
    start(manifests.pod("shop/web"), pods=1)
    seen = cluster.request("GET", f"{PODS}/web")["metadata"]
    changed = cluster.request("PATCH", f"{PODS}/web", {"metadata": {"labels": {"a": "b"}}})["metadata"]
    with pytest.raises(ApiError) as refusal:
        await api.evict("web", "shop", seen["uid"], None, seen["resourceVersion"])
    assert (refusal.value.code, "UID" in refusal.value.message) == (409, False)
    await api.evict("web", "shop", seen["uid"], None, changed["resourceVersion"])
