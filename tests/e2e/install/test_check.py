"""`haulout check`: its findings as tables, and the command on a real control plane."""

import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from haulout.api import names
from haulout.api.external.core import micro_time
from haulout.api.host import ManagedHost
from haulout.api.policy import DrainRule
from haulout.kube.interface import ApiError
from haulout.manifests import rbac
from haulout.manifests.crds import crds
from haulout.operations.check import Facts, check
from haulout.plan.core.snapshot import Settings
from haulout.runtime.inputs import read_until_settled
from tests.e2e.install.objects import TIME, core, manifest, person, pool
from tests.support.memory_api import MemoryApi
from tests.support.waiting import eventually

NAMESPACE = names.DEFAULT_NAMESPACE
NOW = datetime(2026, 1, 1, tzinfo=UTC)
FACTS = Facts(NOW, "1.0.0", "v1.30.2-eks-1", ())
AGENT_POD = ("Pod", f"{NAMESPACE}/agent")
LEASE = ("Lease", f"{NAMESPACE}/{names.LEADER_LEASE}")


def leader_lease(now, seconds=15):
    spec = {"holderIdentity": "a", "leaseDurationSeconds": seconds, "renewTime": micro_time(now)}
    return core("Lease", names.LEADER_LEASE, NAMESPACE, spec=spec) | {"apiVersion": "coordination.k8s.io/v1"}


@pytest.fixture
def api():
    """A sound installation with one pool of one node, and a node outside it."""
    api = MemoryApi(lambda: NOW - timedelta(days=1))
    host = manifest(ManagedHost, {"pool": "a", "driver": "bootc", "nodeUID": "u", "servedAt": TIME}, "one")
    ready = {"conditions": [{"type": "Ready", "status": "True"}]}
    for obj in [
        *crds(),
        *rbac.manifests(NAMESPACE),
        leader_lease(NOW),
        pool("a", nodeSelector={"matchLabels": {"pool": "a"}}),
        core("Node", "one", ""),
        core("Node", "outside", ""),
        host | {"status": {"agent": {"boot": "1", "version": FACTS.version}}},
        core(
            "Pod",
            "agent",
            NAMESPACE,
            spec={"nodeName": "one", "serviceAccountName": rbac.AGENT},
            status=ready,
        ),
    ]:
        api.put(obj)
    api.merge("Node", "one", {"metadata": {"labels": {"pool": "a"}}})
    return api


async def findings(api, facts=FACTS):
    results, _ = await read_until_settled(api, lambda snapshot: check(snapshot, facts), Settings())
    return [
        f"{name} {severity}: {reason.text}" for name, found in results.items() for reason, severity in found
    ]


def agent_says(**report):
    return lambda api: api.merge("ManagedHost", "one", {"status": {"agent": report or None}})


def packages_say(asking=None, **report):
    def change(api):
        agent_says(packages={"rebootNeeded": "No", "nextKernel": "6.1.0", **report})(api)
        since = {"since": "2025-12-01T00:00:00Z", "serial": 0, "boot": "1"}
        api.merge("ManagedHost", "one", {"spec": {"asking": None if asking is None else since | asking}})

    return change


def daemon(image, node):
    def run(api):
        template = {"spec": {"containers": [{"image": image}]}}
        uid = api.put(core("DaemonSet", "d", "other", spec={"template": template}))["metadata"]["uid"]
        pod = core("Pod", "d-1", "other", spec={"nodeName": node})
        owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": uid, "controller": True}
        pod["metadata"]["ownerReferences"] = [owner]
        api.put(pod)

    return run


def older_crd(api):
    name = "hostpools.haulout.dev"
    text = json.dumps(api.peek("CustomResourceDefinition", name)["spec"]).replace('"timeZone":', '"zone":')
    api.merge("CustomResourceDefinition", name, {"spec": json.loads(text)})


def stalled(api):
    condition = {"type": "Stalled", "status": "True", "message": "The release is quarantined."}
    condition |= {"reason": "Quarantined", "lastTransitionTime": "2030-01-01T00:00:00Z"}
    api.merge("HostPool", "a", {"status": {"conditions": [condition]}})


def rebooting(api):
    agent_says(claim={"grant": "g", "boot": "1"})(api)
    api.remove(*AGENT_POD, grace_seconds=0)


def budget(desired):
    status = {"observedGeneration": 1, "expectedPods": 2, "desiredHealthy": desired}
    spec = {"selector": {}, "minAvailable": desired}
    return lambda api: api.put(core("PodDisruptionBudget", "db", "shop", spec=spec, status=status))


BAD_RULE = {"drain": {"behavior": "Skip"}, "pods": [{"selector": {"matchLabels": {"a b": "c"}}}]}


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda api: None, None),
        (
            agent_says(version="0.9.0"),
            "versions Warning: Version 0.9.0 runs on one, and this command is 1.0.0",
        ),
        (
            lambda api: api.remove("CustomResourceDefinition", "drainrules.haulout.dev"),
            "crds Problem: These kinds are not installed: DrainRule",
        ),
        (older_crd, "crds Problem: The API server would drop spec.rollout.windows.timeZone from a HostPool"),
        (lambda api: api.remove(*LEASE), "controller Problem: No controller holds"),
        (
            lambda api: api.merge(*LEASE, {"spec": {"renewTime": "2025-12-31T23:59:00Z"}}),
            "controller Problem",
        ),
        (lambda api: api.merge(*LEASE, {"spec": {"holderIdentity": ""}}), "controller Problem"),
        (
            lambda api: api.remove("ValidatingAdmissionPolicyBinding", rbac.AGENT),
            "permissions Problem: No admission policy confines haulout-agent",
        ),
        (
            lambda api: api.remove("ValidatingAdmissionPolicyBinding", rbac.REQUESTERS),
            "permissions Problem: No admission policy checks the names of requesters",
        ),
        (
            lambda api: api.remove("ValidatingAdmissionPolicyBinding", rbac.MAINTENANCE),
            "permissions Problem: No admission policy confines haulout-maintenance",
        ),
        (lambda api: api.merge(*AGENT_POD, {"status": None}), "agents Problem: No agent pod is ready on one"),
        (rebooting, None),
        (agent_says(), "agents Problem: The agent has never reported on one"),
        (
            agent_says(error={"reason": "Refused", "message": "not bootc"}),
            "agents Problem: The agent refuses one: not bootc",
        ),
        (packages_say(manager="Running"), None),
        (packages_say(rebootNeeded="Unknown"), "packages Problem: The agent cannot tell whether one needs"),
        (packages_say(rebootNeeded="Unknown", pending=True), None),
        (
            packages_say(manager="Interrupted"),
            "packages Problem: The package manager's state on one is Inter",
        ),
        (packages_say(nextKernel=""), "packages Warning: The agent cannot tell which kernel one would boot"),
        (packages_say({}), "packages Warning: one has waited over a week"),
        (packages_say({"answered": True}), "packages Warning: one still asks for a reboot"),
        (lambda api: api.put(pool("all")), "pools Problem: The pools a, all each select one"),
        (
            lambda api: api.put(pool("b", nodeSelector={"matchLabels": {"pool": "b"}})),
            "pools Warning: The pool b selects no node",
        ),
        (stalled, "pools Warning: The pool a is stalled: The release is quarantined."),
        (
            lambda api: api.put(pool("b", nodeSelector=None)),
            "pools Problem: This cannot be checked: b is malformed",
        ),
        (budget(2), "drains Problem: PDB shop/db can never allow"),
        (budget(1), None),
        (lambda api: api.put(manifest(DrainRule, BAD_RULE)), "drains Problem: 'a b' is not a label key"),
        (
            daemon("r.example:5000/kubereboot/kured:1.17.0", "one"),
            "rivals Problem: kured (DaemonSet other/d) also reboots one",
        ),
        (daemon("r.example/kubereboot/kured:1.17.0", "outside"), None),
        (daemon("r.example/kured/dashboard", "one"), None),
        (
            lambda api: api.merge("Node", "one", {"metadata": {"labels": {names.BOOTC_OPERATOR_LABEL: ""}}}),
            "rivals Problem: bootc-operator also reboots one",
        ),
    ],
)
async def test_one_fault_gives_one_finding(api, change, expected):
    change(api)
    assert [line[: len(expected or line)] for line in await findings(api)] == ([expected] if expected else [])


def new_host(api):
    """Its agent has no pod yet."""
    api.put(manifest(ManagedHost, api.peek("ManagedHost", "one")["spec"], "outside"))


def new_agent_pod(api):
    spec = api.peek(*AGENT_POD)["spec"]
    api.remove(*AGENT_POD, grace_seconds=0)
    api.put(core("Pod", "agent-2", NAMESPACE, spec=spec))


def new_silent_agent(api):
    new_agent_pod(api)
    ready = {"conditions": [{"type": "Ready", "status": "True"}]}
    api.merge("Pod", f"{NAMESPACE}/agent-2", {"status": ready})
    agent_says()(api)


@pytest.mark.parametrize("create", [new_host, new_agent_pod, new_silent_agent])
@pytest.mark.parametrize(
    ("age_seconds", "expected"),
    [
        (5, "agents Warning: The agent is still starting on"),
        (-5, "agents Warning: The agent is still starting on"),
        (121, "agents Problem"),
        (-3600, "agents Problem"),
    ],
)
async def test_a_new_agent_gets_time_to_start(api, create, age_seconds, expected):
    api.now = lambda: NOW - timedelta(seconds=age_seconds)
    create(api)
    assert [line[: len(expected)] for line in await findings(api)] == [expected]


async def test_an_old_kubernetes_is_a_problem(api):
    found = await findings(api, replace(FACTS, kubernetes="v1.9.4"))
    assert found == ["versions Problem: Kubernetes v1.9.4 is older than 1.30."]


async def test_a_check_that_cannot_read_does_not_pass(api):
    def refuse(verb, kind, key):
        if kind == "PodDisruptionBudget":
            raise ApiError(403, "forbidden")

    api.intercept = refuse
    assert await findings(api) == ["drains Problem: This cannot be checked: forbidden."]


def test_the_command_fails_until_haulout_is_installed(cluster, haulout):
    bare = haulout("check", check=False)
    assert bare.returncode == 1
    assert "haulout-controller may not create events" in bare.stdout
    assert "No controller holds the Lease" in bare.stdout

    cluster.apply(*rbac.manifests(NAMESPACE), leader_lease(datetime.now(UTC), 3600), *person("viewer"))
    eventually(lambda: "Found no problem." in haulout("check").stdout)

    report = haulout.json("check", "--kubeconfig", cluster.kubeconfig_for("viewer"))
    assert report["problems"] == 0
    assert [found["reason"] for each in report["checks"] for found in each["findings"]] == [
        "PermissionsUnknown"
    ]
