"""A `Template` repair by the real Self Node Remediation."""

from haulout.api.external.remediation import TIMED_OUT_ANNOTATION
from tests.vm.harness.cluster import HAULOUT_API, holds
from tests.vm.harness.snr import REMEDIATIONS, TEMPLATE
from tests.vm.harness.waiting import until

_TAINT = "remediation.medik8s.io/self-node-remediation"
_OUT_OF_SERVICE = "node.kubernetes.io/out-of-service"


def test_the_slot_is_held_until_it_has_let_go(cluster, snr, pool, apt_guest, record_property):
    snr.install(apt_guest)
    pool.apply([apt_guest], packages={}, health=_health(900))
    until("the host needs no reboot", lambda: pool.packages(apt_guest).get("rebootNeeded") == "No")

    _repair_a_dead_kubelet(cluster, pool, apt_guest, record_property)
    snr.wait_for_agent()  # The out-of-service taint may have evicted it.
    _time_out_a_repair(cluster, pool, apt_guest)


def _repair_a_dead_kubelet(cluster, pool, guest, record_property):
    before, starts = guest.boots(), guest.machine.kernel_boots
    with cluster.history("/api/v1/nodes") as nodes, cluster.history(f"{HAULOUT_API}/managedhosts") as hosts:
        guest.run("sync; systemctl stop kubelet")
        until("it has begun", lambda: _TAINT in _taints(cluster.node(guest)))
        until("the guest has rebooted", lambda: guest.machine.kernel_boots > starts)
        until("Haulout has deleted the object", lambda: _is_deleted(cluster))
        (deleted,) = _objects(cluster)
        assert holds(cluster.node(guest), "Ready")
        assert deleted["status"]["phase"] == "Pre-Reboot-Completed", "its fence was to be still ahead"
        pool.wait_until_in_service(guest)

    assert len(guest.boots()) == len(before) + 1
    nodes, hosts = ([state[guest.name] for state in states] for states in (nodes, hosts))
    assert any(_OUT_OF_SERVICE in _taints(node) for node in nodes)
    assert all(node["spec"].get("unschedulable") for node in nodes if _taints(node))
    steps = [host["spec"].get("attempt", {}).get("step") for host in hosts]
    changes = [step for step, earlier in zip(steps[1:], steps, strict=False) if step != earlier]
    assert changes == ["Draining", "Remediating", "CleaningUp", "Soaking", None]

    # etcd has one counter for all kinds, so these are the others as they stood when Haulout went on.
    soaking = hosts[steps.index("Soaking")]
    then = f"?resourceVersionMatch=Exact&resourceVersion={soaking['metadata']['resourceVersion']}"
    (node,) = cluster.request("GET", f"/api/v1/nodes{then}")["items"]
    assert cluster.request("GET", f"{REMEDIATIONS}{then}")["items"] == []
    assert (_taints(node), node["spec"].get("unschedulable")) == (set(), True)
    record_property("Its object was deleted", deleted["metadata"]["deletionTimestamp"])
    record_property("It fenced", deleted["status"]["timeAssumedRebooted"])
    record_property("Haulout went on", soaking["spec"]["attempt"]["since"])


def _time_out_a_repair(cluster, pool, guest):
    """Its agent is frozen, so nothing reboots the host. The owner then mends it."""
    before = guest.boots()
    pool.edit(health=_health(30))
    agent = guest.run("pgrep --full '^/manager --is-manager=false'")
    guest.run(f"kill -STOP {agent}; systemctl stop kubelet")

    until("the repair has failed", lambda: cluster.host(guest)["spec"].get("hold"))
    until("it has stopped", lambda: _says(*_objects(cluster))["Succeeded"] == "RemediationTimeoutByNHC")
    assert TIMED_OUT_ANNOTATION in _objects(cluster)[0]["metadata"]["annotations"]
    assert _taints(cluster.node(guest)) == {_TAINT}

    with cluster.history("/api/v1/nodes") as nodes:
        guest.run("systemctl start kubelet")
        pool.wait_until_in_service(guest)

    assert all(
        state[guest.name]["spec"].get("unschedulable") for state in nodes if _taints(state[guest.name])
    )
    assert (_objects(cluster), _taints(cluster.node(guest)), guest.boots()) == ([], set(), before)


def _health(timeout):
    return {
        "unhealthyConditions": [{"type": "Ready", "status": "Unknown", "forSeconds": 5}],
        "repairs": [{"action": "Template", "templateRef": TEMPLATE, "timeoutSeconds": timeout}],
    }


def _objects(cluster):
    return cluster.request("GET", REMEDIATIONS)["items"]


def _is_deleted(cluster):
    return all("deletionTimestamp" in each["metadata"] for each in _objects(cluster))


def _says(remediation):
    return {each["type"]: each["reason"] for each in remediation["status"]["conditions"]}


def _taints(node):
    return {taint["key"] for taint in node["spec"].get("taints", ())} & {_TAINT, _OUT_OF_SERVICE}
