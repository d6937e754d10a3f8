"""The main job: a tag moves, and two machines follow it without a gap in service."""

import pytest

from tests.vm.harness import bootc_system, containers, network, swappiness
from tests.vm.harness.cluster import holds
from tests.vm.harness.waiting import until

_LABELS = {"app": "web"}


@pytest.fixture
def workload(cluster, two_guests):
    """Two web servers, of which one must always answer."""
    server = {
        "name": "web",
        "image": containers.BUSYBOX,
        "imagePullPolicy": "Never",
        "args": ["httpd", "-f", "-p", "8080", "-h", "/etc"],
        "readinessProbe": {"httpGet": {"path": "/hostname", "port": 8080}, "timeoutSeconds": 10},
    }
    cluster.apply(
        {
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": "web"},
            "spec": {
                "replicas": 2,
                "selector": {"matchLabels": _LABELS},
                "template": {
                    "metadata": {"labels": _LABELS},
                    "spec": {"containers": [server], "terminationGracePeriodSeconds": 1},
                },
            },
        },
        {
            "apiVersion": "policy/v1",
            "kind": "PodDisruptionBudget",
            "metadata": {"name": "web"},
            "spec": {"minAvailable": 1, "selector": {"matchLabels": _LABELS}},
        },
    )
    until("the workload is ready", lambda: _serving(cluster.pods("default")) == 2)
    yield
    cluster.kubectl("delete", "deployment,poddisruptionbudget", "web")


def _serving(pods):
    return sum(holds(pod, "Ready") and "deletionTimestamp" not in pod["metadata"] for pod in pods)


def test_a_rollout_by_tag_with_files_and_a_pull_secret(cluster, registry, pool, two_guests, workload):
    before = [guest.boots() for guest in two_guests]
    first_pods = {pod["metadata"]["name"] for pod in cluster.pods("default")}
    # ostree keeps only what differs from the old image's /etc, so it would give this file the new default.
    old_default = two_guests[0].run(f"cat /usr{bootc_system.DEFAULT_FILE}")
    release = registry.publish("rollout", tag="stable")

    with (
        cluster.history("/api/v1/namespaces/default/pods") as pods,
        cluster.history("/api/v1/nodes") as nodes,
    ):
        files = {**swappiness.files(17), bootc_system.DEFAULT_FILE: f"{old_default}\n"}
        pool.create(two_guests, f"{network.REPOSITORY}:stable", files)
        pool.wait_until_deployed(release)

    assert min(_serving(state.values()) for state in pods) >= 1
    assert not first_pods & pods[-1].keys()
    assert max(sum("unschedulable" in node["spec"] for node in state.values()) for state in nodes) == 1
    for guest, earlier in zip(two_guests, before, strict=True):
        (boot,) = guest.boots()[len(earlier) :]
        assert (boot.release, boot.swappiness) == (release.name, "17")
        assert boot.kernel != earlier[-1].kernel
        assert guest.status()["booted"]["image"]["imageDigest"] == release.digest
        assert guest.release("rollback") == earlier[-1].release
        assert guest.run(f"cat /usr{bootc_system.DEFAULT_FILE}") == release.name
        assert guest.run(f"cat {bootc_system.DEFAULT_FILE}") == old_default
        assert guest.haulout_units() == []
        assert guest.run("find /run/ostree /etc/ostree -name auth.json") == ""
