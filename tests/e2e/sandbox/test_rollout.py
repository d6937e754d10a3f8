"""Rollouts by the real controller and agents. The `sandbox` fixture checks budget, drained and once."""

from haulout.agent.drivers.bootc.driver import UNIT
from haulout.api import names
from haulout.sandbox.cluster import TAG
from haulout.sandbox.hosts.bootc import Generation
from haulout.sandbox.hosts.machine import Fate
from tests.support.waiting import eventually

# A soak this long holds a rollout after its first host, until an edit shortens it.
HELD = {"minReadySeconds": 3600}


def test_a_moved_tag_rolls_every_kind_of_bootc_host_under_a_disruption_budget(sandbox, kubectl, haulout):
    for generation in (Generation.BOOTC_1_1, Generation.BOOTC_1_7, Generation.BOOTC_1_16):
        sandbox.add_hosts("workers", 1, generation=generation)
    sandbox.begin(spare_replicas=1)
    sandbox.create_pool("workers", disruption={"maxUnavailable": 2})
    haulout("wait", "workers", "--timeout", "120s")
    assert not any(sandbox.witness.reboots().values()), "they already ran the target"

    digest = sandbox.registry.push(TAG)
    sandbox.until_ready("workers", digest)

    assert set(sandbox.witness.releases().values()) == {digest}
    assert set(sandbox.witness.reboots().values()) == {1}
    assert sandbox.witness.most_out == 2
    assert sandbox.witness.fewest_ready == sandbox.min_available

    hosts = haulout.json("history", "workers", "--timeline")["timeline"]["hosts"]
    assert [[each["result"] for each in host["disruptions"]] for host in hosts] == [["Succeeded"]] * 3
    haulout("pause", "workers", "--reason", "A freeze")
    kubectl("annotate", "hostpool", "workers", "haulout.dev/retry=1")
    eventually(lambda: sandbox.pools.items["workers"].status.requests)
    actions = haulout.json("history", "workers")["actions"]
    assert {each["action"]: each["requester"] for each in actions[1:]} == {
        "pause": {"user": "admin", "manager": "", "reason": "A freeze"},
        "retry": {"user": "", "manager": "kubectl-annotate", "reason": ""},
    }


def test_edits_in_mid_rollout_and_a_clean_release(sandbox, kubectl, haulout):
    first, cordoned, last, skipped = sandbox.add_hosts("workers", 4)
    sandbox.begin()
    witness, a = sandbox.witness, sandbox.first_digest
    kubectl("label", "node", skipped, f"{names.SKIP_LABEL}=true")
    b, c = sandbox.registry.push("b"), sandbox.registry.push("c")

    sandbox.create_pool("workers", disruption=HELD)
    sandbox.until_ready("workers")
    sandbox.edit_pool("workers", bootc={"image": f"{sandbox.registry.repository}:b"})
    sandbox.until("one host on B", lambda: witness.releases()[first] == b and not witness.out())
    sandbox.until("the others to stage B", lambda: witness.staged() == {cordoned, last})
    # bootc stages the image shortly before it exits, and the end of its unit locks it.
    waiting = [sandbox.machines[name] for name in (cordoned, last)]
    sandbox.until("their pulls to end", lambda: not any(UNIT in machine.units for machine in waiting))
    assert {machine.next_release for machine in waiting} == {a}

    haulout("pause", "workers")
    sandbox.cordon(cordoned)
    sandbox.edit_pool(
        "workers",
        bootc={"image": f"{sandbox.registry.repository}:c"},
        disruption={"minReadySeconds": 1, "maxUnavailable": 2, "cordonedNodes": "Proceed"},
    )
    sandbox.create_pool("rival", nodeSelector={"matchLabels": {"kubernetes.io/hostname": last}})
    for pool in ("workers", "rival"):
        eventually(lambda pool=pool: sandbox.reason(pool, "Degraded") == "NodeConflict")
    kubectl("delete", "hostpool", "rival", "--timeout=60s")
    eventually(lambda: sandbox.pools.items["workers"].status.target_digest == c)
    assert sandbox.reason("workers", "UpToDate", "False") == "Paused"
    assert sum(witness.reboots().values()) == 1

    haulout("resume", "workers")
    sandbox.until_ready("workers", c)
    assert witness.releases() == {first: c, cordoned: c, last: c, skipped: a}
    assert witness.reboots() == {first: 2, cordoned: 1, last: 1, skipped: 0}

    kubectl("delete", "hostpool", "workers", "--timeout=60s")
    assert kubectl.json("get", "haulout")["items"] == []
    eventually(lambda: witness.traces() == [f"{cordoned}: cordon", f"{skipped}: label {names.SKIP_LABEL}"])
    assert not witness.staged()


def test_a_platform_change_waits_across_a_restart_until_it_is_approved(sandbox, cluster, kubectl, haulout):
    sandbox.add_hosts("workers", 2)
    sandbox.begin()
    sandbox.create_pool("workers")
    sandbox.until_ready("workers")
    file = {"path": "/etc/pki/ca.pem", "content": "a new authority\n"}
    spec = {"reason": "New CA bundle", "files": [file]}
    cluster.apply(
        {"apiVersion": names.API_VERSION, "kind": "PlatformConfig", "metadata": {"name": "ca"}, "spec": spec}
    )
    pending = eventually(lambda: sandbox.pools.items["workers"].status.pending)

    sandbox.stop_controller()
    kubectl("patch", "hostpool", "workers", "--subresource=status", "--type=merge", "-p", '{"status": null}')
    eventually(lambda: not sandbox.pools.items["workers"].status.pending)
    sandbox.controller.start()
    assert eventually(lambda: sandbox.pools.items["workers"].status.pending) == pending
    assert "workers" in kubectl("get", "hostpools", "-l", names.PENDING_LABEL).stdout
    assert "+a new authority" in haulout("pending", "workers").stdout
    assert not any(sandbox.witness.reboots().values())
    assert not any(file["path"] in machine.etc() for machine in sandbox.machines.values())

    haulout("approve", "workers", "--yes")
    haulout("wait", "workers", "--timeout", "120s")
    assert set(sandbox.witness.reboots().values()) == {1}
    assert {machine.etc()[file["path"]].data for machine in sandbox.machines.values()} == {
        b"a new authority\n"
    }


def test_a_bad_image_is_quarantined_after_two_hosts_whatever_the_budget(sandbox, kubectl, haulout):
    sandbox.add_hosts("workers", 4)
    sandbox.begin()
    witness, bad = sandbox.witness, sandbox.registry.push(TAG, Fate.BOOT_LOADER)
    sandbox.create_pool("workers", disruption={"maxUnavailable": "100%"})

    sandbox.until("the halt", lambda: sandbox.reason("workers", "UpToDate", "False") == "Halted")
    tried = [name for name, reboots in witness.reboots().items() if reboots]
    stalled = haulout("wait", "workers", "--timeout", "60s", check=False)
    assert stalled.returncode
    assert all(name in stalled.stdout + stalled.stderr for name in tried)
    (quarantine,) = kubectl.json("get", "quarantinedreleases")["items"]
    assert quarantine["spec"]["digest"] == bad
    assert {(each["host"], each["result"]) for each in quarantine["spec"]["evidence"]} == {
        (name, "FellBack") for name in tried
    }

    sandbox.until("the hosts to be tidied", lambda: not witness.staged() and not witness.out())
    assert sorted(witness.reboots().values()) == [0, 0, 1, 1]
    assert {machine.next_release for machine in sandbox.machines.values()} == {sandbox.first_digest}


def test_a_bootc_pool_and_a_bottlerocket_pool_roll_side_by_side(sandbox, kubectl):
    bootc = sandbox.add_hosts("bootc", 2)
    rockets = sandbox.add_hosts("rockets", 2, bottlerocket=True)
    sandbox.begin()
    settings = [dict(sandbox.machines[name].settings) for name in rockets]
    digest = sandbox.registry.push(TAG)
    sandbox.create_pool("bootc")
    sandbox.create_pool("rockets", bottlerocket={"version": "latest"})

    sandbox.until_ready("bootc", digest)
    sandbox.until_ready("rockets", "1.21.0")
    assert sandbox.witness.releases() == dict.fromkeys(bootc, digest) | dict.fromkeys(rockets, "1.21.0")
    assert set(sandbox.witness.reboots().values()) == {1}

    kubectl("delete", "hostpools", "--all", "--timeout=60s")
    assert [sandbox.machines[name].settings for name in rockets] == settings
    eventually(lambda: sandbox.witness.traces() == [])


def test_the_next_host_waits_until_an_evicted_deployment_is_ready_again(sandbox, cluster, kubectl):
    """No budget protects it. The real controllers count its replicas, and Haulout's real role reads them."""
    nodes = sandbox.add_hosts("workers", 2)
    sandbox.begin()
    for node in nodes:
        labels, only_here = {"app": node}, {"nodeSelector": {"disk": node}}
        pod = {
            "metadata": {"labels": labels},
            "spec": {"containers": [{"name": "a", "image": "a"}], **only_here},
        }
        spec, metadata = {"selector": {"matchLabels": labels}, "template": pod}, {"name": f"pinned-{node}"}
        kubectl("label", "node", node, f"disk={node}")
        cluster.apply({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec})
        kubectl("wait", f"deployment/pinned-{node}", "--for=condition=Available", "--timeout=60s")
        kubectl("label", "node", node, "disk-")

    digest = sandbox.registry.push(TAG)
    sandbox.create_pool("workers")

    def held_by():
        ready = sandbox.pools.items["workers"].status.condition("Ready")
        return ready and "moved pods of ReplicaSet default/pinned-" in ready.message

    sandbox.until("the pool to name the workload", lambda: "workers" in sandbox.pools.items and held_by())
    assert sum(sandbox.witness.reboots().values()) == 1
    for node in nodes:
        kubectl("label", "node", node, f"disk={node}")
    sandbox.until_ready("workers", digest)
