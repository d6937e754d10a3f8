"""The control plane and the stand-in kubelet, on which the other tests rely."""

import httpx2
import pytest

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


@pytest.mark.parametrize("flag", ["--listen-client-urls=", "--listen-peer-urls="])
def test_etcd_answers_nobody_who_lacks_the_sandboxs_key(cluster, flag):
    (etcd,) = (each for each in cluster.supervisor._processes if each.log.stem == "etcd")
    address = next(word for word in etcd._command if word.startswith(flag)).partition("://")[2]
    for scheme in ("http", "https"):
        with pytest.raises(httpx2.TransportError):
            httpx2.get(f"{scheme}://{address}/version", verify=False, trust_env=False)
    assert cluster.folder.stat().st_mode & 0o077 == 0
