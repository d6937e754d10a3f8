"""Deleting pools in mid-rollout, with the real garbage collector at work."""

from haulout.sandbox.cluster import TAG
from haulout.sandbox.kubelet import STOP_SECONDS
from tests.support.waiting import eventually

# Each pool is deleted with one of its two hosts updated, which is 50%.
THRESHOLDS = {"foreground": 51, "background": 50, "orphan": 100}


def test_every_cascade_mode_converges_across_a_restart_and_leaves_nothing(sandbox, kubectl):
    hosts = {mode: sandbox.add_hosts(mode, 2) for mode in THRESHOLDS}
    sandbox.begin("--max-unavailable=3", spare_replicas=6)  # One drain in each pool is held at once.
    witness, old = sandbox.witness, sandbox.first_digest
    # A pod that takes for ever to stop holds each second host in its drain, before any grant.
    for _, second in hosts.values():
        sandbox.plane.apply(lingering_pod(second))
    for mode, threshold in THRESHOLDS.items():
        sandbox.create_pool(mode, deletion={"thresholdPercent": threshold})
    for mode in THRESHOLDS:
        sandbox.until_ready(mode)
    new = sandbox.registry.push(TAG)
    sandbox.until(
        "every second host to drain", lambda: witness.out() == {second for _, second in hosts.values()}
    )

    for mode in THRESHOLDS:
        kubectl("delete", "hostpool", mode, f"--cascade={mode}", "--wait=false")
    eventually(lambda: sandbox.reason("foreground", "Deleting") == "RollingBack")
    sandbox.stop_controller()
    kubectl(
        "patch",
        "hostpool",
        "foreground",
        "--type=merge",
        "-p",
        '{"spec": {"deletion": {"thresholdPercent": 0}}}',
    )
    kubectl("delete", "pods", "-l", "lingers", "--force")
    sandbox.controller.start()
    sandbox.until("the pools to go", lambda: not sandbox.pools.items)

    for mode, release, reboots in (
        ("foreground", old, [2, 0]),
        ("background", new, [1, 1]),
        ("orphan", old, [2, 0]),
    ):
        assert [witness.releases()[name] for name in hosts[mode]] == [release, release], mode
        assert [witness.reboots()[name] for name in hosts[mode]] == reboots, mode
    assert kubectl.json("get", "haulout")["items"] == []
    assert not witness.staged()
    eventually(lambda: witness.traces() == [])


def lingering_pod(node):
    labels = {"lingers": "", "haulout.dev/drain": "drain"}  # It has no controller, and may be evicted.
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": f"on-{node}", "labels": labels, "annotations": {STOP_SECONDS: "inf"}},
        "spec": {"nodeName": node, "containers": [{"name": "main", "image": "never-pulled"}]},
    }
