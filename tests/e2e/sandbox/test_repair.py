"""Repairs by the real controller and agents."""

from haulout.api import names
from haulout.sandbox.controls import ANNOTATION, obey_annotations
from haulout.sandbox.hosts.machine import Fate, Power
from tests.support.waiting import eventually
from tests.unit.peers.support import foreign_crds

GROUP = "self-node-remediation.medik8s.io"
TEMPLATES, REMEDIATIONS = "selfnoderemediationtemplates", "selfnoderemediations"
TYPE = {"apiVersion": f"{GROUP}/v1alpha1", "kind": "SelfNodeRemediationTemplate"}
STRATEGY = {"remediationStrategy": "ResourceDeletion"}

# As few rights as Self Node Remediation grants. Haulout's own role gains them by aggregation.
ROLE = {
    "apiVersion": "rbac.authorization.k8s.io/v1",
    "kind": "ClusterRole",
    "metadata": {"name": "fencer", "labels": {"rbac.ext-remediation/aggregate-to-ext-remediation": "true"}},
    "rules": [
        {"apiGroups": [GROUP], "resources": [TEMPLATES], "verbs": ["get"]},
        {"apiGroups": [GROUP], "resources": [REMEDIATIONS], "verbs": ["get", "list", "create", "delete"]},
    ],
}
TEMPLATE = {**TYPE, "namespace": "default", "name": "power"}


def signal(state):
    spec = {"state": state, "reason": "control plane 1.33 to 1.34"}
    return {
        "apiVersion": names.API_VERSION,
        "kind": "UpgradeSignal",
        "metadata": {"name": "up"},
        "spec": spec,
    }


def test_repairs_wait_for_an_upgrade_then_reboot_one_host_and_fence_another(sandbox, cluster, kubectl):
    cluster.install(foreign_crds(TEMPLATES, REMEDIATIONS))
    template = {
        **TYPE,
        "metadata": {"name": "power", "namespace": "default"},
        "spec": {"template": {"spec": STRATEGY}},
    }
    cluster.apply(ROLE, template)
    sick, _ = sandbox.add_hosts("rebooted", 2)
    dead, _ = sandbox.add_hosts("fenced", 2)
    sandbox.begin(spare_replicas=4)
    witness = sandbox.witness
    health = {
        "unhealthyConditions": [{"type": "Ready", "status": "False", "forSeconds": 1}],
        "settleSeconds": 1,
    }
    sandbox.create_pool("rebooted", health=health)
    sandbox.create_pool(
        "fenced", external={}, health=health | {"repairs": [{"action": "Template", "templateRef": TEMPLATE}]}
    )
    for pool in ("rebooted", "fenced"):
        sandbox.until_ready(pool)

    cluster.apply(signal("Active"))
    for name in (sick, dead):
        sandbox.set_health(name, False)
    for pool in ("rebooted", "fenced"):
        eventually(lambda pool=pool: sandbox.reason(pool, "RepairHeld") == "UpgradeInProgress")
        assert sandbox.reason(pool, "UpgradeReady", "False") == "UnhealthyNodes"
    assert not any(witness.reboots().values())
    assert kubectl.json("get", REMEDIATIONS)["items"] == []
    assert not [trace for trace in witness.traces() if trace.endswith("cordon")]

    cluster.apply(signal("Inactive"))
    (fence,) = eventually(lambda: kubectl.json("get", REMEDIATIONS)["items"])
    assert (fence["metadata"]["name"], fence["spec"]) == (dead, STRATEGY)
    assert f"{dead}: cordon" in witness.traces()
    sandbox.cut_power(dead)

    sandbox.until("both to be back in service", lambda: not witness.out())
    kubectl("wait", "--for=condition=UpgradeReady", "hostpools", "--all", "--timeout=60s")
    eventually(lambda: kubectl.json("get", REMEDIATIONS)["items"] == [])
    assert {name: count for name, count in witness.reboots().items() if count} == {sick: 1}


def test_a_person_can_hang_a_machine_and_revive_it_on_its_previous_image(sandbox, kubectl):
    (name,) = sandbox.add_hosts("workers", 1)
    sandbox.begin()
    said, machine = [], sandbox.machines[name]
    obey_annotations(sandbox, said.append)

    def do(action):
        said.clear()
        kubectl("annotate", "node", name, f"{ANNOTATION}={action}")
        return eventually(lambda: said)[0]

    assert "is not one of sick, heal" in do("explode")
    assert "no previous bootc image" in do("boot-previous")
    assert (do("sick"), sandbox.kubelet.ready(name)) == (f"{name}: did sick", False)
    assert (do("heal"), sandbox.kubelet.ready(name)) == (f"{name}: did heal", True)
    do("hang")
    assert "try power-cycle" in do("heal")
    do("power-cycle")
    eventually(lambda: sandbox.kubelet.ready(name))

    sandbox.registry.push("stable", Fate.HANG)
    sandbox.create_pool("workers")
    eventually(lambda: machine.power is Power.HUNG)
    do("boot-previous")
    assert (machine.power, machine.release) == (Power.UP, sandbox.first_digest)
