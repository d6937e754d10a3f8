"""The control plane and the stand-in kubelet, on which the other tests rely."""

from tests.support.waiting import eventually


def pod(name, **metadata):
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, **metadata},
        "spec": {"containers": [{"name": "app", "image": "app"}]},
    }


def test_a_pod_is_scheduled_runs_and_ends(cluster, kubelet, kubectl):
    kubelet.add_node("node-1")
    cluster.apply(pod("web"))
    kubectl("wait", "--for=condition=Ready", "pod/web", "--timeout=60s")
    kubectl("drain", "node-1", "--force", "--timeout=60s")
    assert kubectl.json("get", "pods")["items"] == []


def test_a_boot_shows_in_the_node(cluster, kubelet):
    kubelet.add_node("node-1", boot_id="first")
    kubelet.halt("node-1")
    kubelet.boot("node-1", "second", ready=False)
    status = cluster.request("GET", "/api/v1/nodes/node-1")["status"]
    assert status["nodeInfo"]["bootID"] == "second"
    assert {c["type"]: c["status"] for c in status["conditions"]}["Ready"] == "False"


def test_erasing_passes_finalizers_and_spares_what_was_there(cluster, kubectl):
    cluster.apply(pod("old"))
    revision = cluster.revision()
    cluster.apply(pod("new", finalizers=["example.com/hold"]))
    cluster.erase_since(revision)
    eventually(lambda: kubectl("get", "pods", "-o", "name").stdout.split() == ["pod/old"])
