"""A scenario's one workload, which runs BusyBox."""

from contextlib import contextmanager

from tests.vm.harness import containers
from tests.vm.harness.cluster import holds
from tests.vm.harness.waiting import until

_LABELS = {"app": "work"}


@contextmanager
def running(cluster, kind, container, *, pods=1, **pod):
    container = {"name": "work", "image": containers.BUSYBOX, "imagePullPolicy": "Never", **container}
    spec = {"containers": [container], "terminationGracePeriodSeconds": 1, **pod}
    cluster.apply(
        {
            "apiVersion": "apps/v1",
            "kind": kind,
            "metadata": {"name": "work"},
            "spec": {
                "selector": {"matchLabels": _LABELS},
                "template": {"metadata": {"labels": _LABELS}, "spec": spec},
            },
        }
    )
    try:
        until("the workload runs", lambda: len(ready(cluster)) == pods)
        yield
    finally:
        cluster.kubectl("delete", kind, "work")


def ready(cluster):
    """The names of its pods that are."""
    return [pod["metadata"]["name"] for pod in cluster.pods("default", "app=work") if holds(pod, "Ready")]
