"""Least privilege, with real tokens against the real API server."""

from importlib import import_module
from itertools import product
from pkgutil import walk_packages

import pytest

import haulout.plan
from haulout.api import names
from haulout.api.gate import HealthGate
from haulout.api.host import HostStatus, ManagedHost
from haulout.api.maintenance import HostMaintenance
from haulout.api.meta import Object
from haulout.api.policy import PlatformConfig, QuarantinedRelease, QuarantineSpec
from haulout.api.requester import Signature
from haulout.cli.signing import Signer
from haulout.manifests import rbac
from haulout.sandbox.processes import Supervisor
from tests.e2e.install.objects import TIME, caller, core, manifest, person, pool
from tests.support.waiting import eventually

NAMESPACE = names.DEFAULT_NAMESPACE
OURS = f"/apis/{names.API_VERSION}"
LEASES = "/apis/coordination.k8s.io/v1/namespaces/{}/leases"
ROLES = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{NAMESPACE}/roles"
REPORT = {"status": {"agent": {"boot": "1"}}}
GATE = manifest(HealthGate, {"prometheus": {"url": "http://prometheus.example", "query": "up"}})
GRANT = {"spec": {"grant": {"id": "1", "boot": "1", "hostUID": "u"}}}
MAINTENANCE = manifest(HostMaintenance, {"nodeName": "one", "reason": "Replace a disk"})
BLOCKERS = {"status": {"blockers": [{"reason": "R", "message": "m"}]}}


def node_with_agent(name):
    pod = {"nodeName": name, "serviceAccountName": rbac.AGENT, "containers": [{"name": "c", "image": "i"}]}
    spec = {"pool": "p", "driver": "bootc", "nodeUID": "u", "servedAt": TIME}
    return [core("Node", name), core("Pod", name, NAMESPACE, spec=pod), manifest(ManagedHost, spec, name)]


@pytest.fixture(scope="module")
def installed(shared_control_plane):
    plane = shared_control_plane
    revision = plane.revision()
    plane.apply(
        *rbac.manifests(NAMESPACE),
        *node_with_agent("one"),
        *node_with_agent("two"),
        *[obj for role in ("viewer", "pool-owner", "platform", "maintenance") for obj in person(role)],
        *[core("Secret", "s", namespace) for namespace in (NAMESPACE, "default")],
    )
    # A policy takes effect a moment after it is stored.
    eventually(lambda: caller(plane, rbac.AGENT, "one")("GET", f"{OURS}/managedhosts").is_success)
    eventually(lambda: caller(plane, rbac.AGENT)("PATCH", f"{OURS}/managedhosts/one/status", REPORT).is_error)
    eventually(lambda: caller(plane, rbac.CONTROLLER)("POST", LEASES.format("default"), named("x")).is_error)
    yield plane
    plane.erase_since(revision)


def allow(resource, *only):
    return {"rules": [{"apiGroups": [""], "resources": [resource], "verbs": ["get"], "resourceNames": only}]}


def named(name):
    return {"metadata": {"name": name}}


def test_an_agent_reports_on_its_own_host(installed):
    agent = caller(installed, rbac.AGENT, "one")
    assert agent("PATCH", f"{OURS}/managedhosts/one/status", REPORT).json()["status"] == REPORT["status"]


def test_an_agent_reports_beside_the_controllers_blockers_and_cannot_drop_them(installed):
    path = f"{OURS}/managedhosts/two/status"
    installed.request("PATCH", path, BLOCKERS)
    agent = caller(installed, rbac.AGENT, "two")
    assert agent("PATCH", path, REPORT).is_success
    assert "an agent writes only status.agent" in agent("PATCH", path, {"status": None}).text


def test_the_policy_covers_every_other_field_of_status():
    assert HostStatus.__struct_fields__ == ("agent", "blockers")


def test_an_agent_cannot_grant_itself_a_reboot_through_status(installed):
    reply = caller(installed, rbac.AGENT, "one")("PATCH", f"{OURS}/managedhosts/one/status", GRANT | REPORT)
    assert "grant" not in reply.json()["spec"]


def test_an_agent_cannot_write_its_hosts_history(installed):
    patch = {"history": {"recoveries": {"1": TIME}}} | REPORT
    reply = caller(installed, rbac.AGENT, "one")("PATCH", f"{OURS}/managedhosts/one/status", patch)
    assert "history" not in reply.raise_for_status().json()


def test_an_agents_token_that_is_bound_to_no_node_writes_nothing(installed):
    reply = caller(installed, rbac.AGENT)("PATCH", f"{OURS}/managedhosts/one/status", REPORT)
    assert "the node that its token is bound to" in reply.text


@pytest.mark.parametrize(
    ("method", "path", "body", "refusal"),
    [
        ("PATCH", f"{OURS}/managedhosts/two/status", REPORT, "the node that its token is bound to"),
        ("PATCH", f"{OURS}/managedhosts/one/status", BLOCKERS, "only status.agent"),
        ("PATCH", f"{OURS}/managedhosts/one", GRANT, "cannot patch"),
        ("DELETE", f"{OURS}/managedhosts/one", None, "cannot delete"),
        ("POST", f"{OURS}/hostpools", pool(), "cannot create"),
        ("GET", "/api/v1/nodes/one", None, "cannot get"),
        ("PATCH", "/api/v1/nodes/one", {"spec": {"unschedulable": True}}, "cannot patch"),
        ("GET", "/api/v1/pods", None, "cannot list"),
        ("DELETE", f"/api/v1/namespaces/{NAMESPACE}/pods/two", None, "cannot delete"),
        ("POST", f"/api/v1/namespaces/{NAMESPACE}/pods/two/eviction", named("two"), "cannot create"),
        ("GET", f"/api/v1/namespaces/{NAMESPACE}/secrets", None, "cannot list"),
        ("GET", "/api/v1/namespaces/default/secrets/s", None, "cannot get"),
        ("GET", f"/api/v1/namespaces/{NAMESPACE}/secrets/s", None, "cannot get"),
    ],
)
def test_an_agent_can_do_nothing_else(installed, method, path, body, refusal):
    reply = caller(installed, rbac.AGENT, "one")(method, path, body)
    assert reply.status_code == 403
    assert refusal in reply.text


@pytest.mark.parametrize(
    ("account", "method", "path", "body", "allowed"),
    [
        (rbac.CONTROLLER, "GET", f"/api/v1/namespaces/{NAMESPACE}/secrets/s", None, True),
        (rbac.CONTROLLER, "GET", f"/api/v1/namespaces/{NAMESPACE}/secrets", None, False),
        (rbac.CONTROLLER, "GET", "/api/v1/namespaces/default/secrets/s", None, False),
        (rbac.CONTROLLER, "POST", LEASES.format(NAMESPACE), named("x"), True),
        (rbac.CONTROLLER, "POST", LEASES.format("kube-system"), named("x"), False),
        (rbac.CONTROLLER, "POST", "/api/v1/namespaces", named(names.NODE_LEASE_NAMESPACE), True),
        (rbac.CONTROLLER, "POST", "/api/v1/namespaces", named("other"), False),
        (rbac.CONTROLLER, "PATCH", "/api/v1/nodes/one", {"spec": {"unschedulable": True}}, True),
        (rbac.CONTROLLER, "PATCH", f"{ROLES}/{names.PULL_SECRETS_ROLE}", allow("secrets"), False),
        (rbac.CONTROLLER, "PATCH", f"{ROLES}/{names.PULL_SECRETS_ROLE}", allow("pods", "one"), False),
        (rbac.CONTROLLER, "PATCH", f"{ROLES}/{rbac.AGENT}", allow("secrets", "s"), False),
        (rbac.CONTROLLER, "DELETE", "/api/v1/nodes/one", None, False),
        (rbac.CONTROLLER, "POST", f"/api/v1/namespaces/{NAMESPACE}/pods", named("x"), False),
        (rbac.CONTROLLER, "POST", f"{OURS}/platformconfigs", manifest(PlatformConfig, {}), False),
        ("viewer", "GET", f"{OURS}/hostpools", None, True),
        ("viewer", "POST", f"{OURS}/hostpools", pool(), False),
        ("pool-owner", "POST", f"{OURS}/hostpools", pool(), True),
        ("pool-owner", "POST", f"{OURS}/platformconfigs", manifest(PlatformConfig, {}), False),
        ("pool-owner", "PATCH", f"{OURS}/managedhosts/one", GRANT, False),
        ("platform", "POST", f"{OURS}/platformconfigs", manifest(PlatformConfig, {}), True),
        ("maintenance", "POST", f"{OURS}/hostmaintenances", MAINTENANCE, True),
        ("maintenance", "PATCH", f"{OURS}/hostmaintenances/x/status", {"status": {"phase": "Ready"}}, False),
        ("maintenance", "PATCH", "/api/v1/nodes/one", {"spec": {"unschedulable": True}}, False),
        ("maintenance", "GET", f"{OURS}/hostpools", None, False),
        ("viewer", "POST", f"{OURS}/hostmaintenances", MAINTENANCE, False),
        ("platform", "POST", f"{OURS}/healthgates", GATE, True),
        ("pool-owner", "POST", f"{OURS}/healthgates", GATE, False),
        ("platform", "POST", f"{OURS}/hostpools", pool(), False),
        ("platform", "GET", f"/api/v1/namespaces/{NAMESPACE}/secrets/s", None, False),
    ],
)
def test_what_the_controller_and_people_may_do(installed, account, method, path, body, allowed):
    reply = caller(installed, account)(method, path, body)
    assert reply.is_success if allowed else reply.status_code == 403, reply.text


def test_nobody_signs_for_another_user_and_an_old_signature_stops_no_write(installed):
    owner, path = caller(installed, "pool-owner"), f"{OURS}/hostpools/signed"
    me = f"system:serviceaccount:{NAMESPACE}:pool-owner"
    empty = {"nodeSelector": {"matchLabels": {"no": "node"}}, "bootc": None, "external": {}}
    meta = installed.request("POST", f"{OURS}/hostpools", pool("signed", **empty))["metadata"]
    mine, edit = Signature(me, meta["uid"], "1", "token", "why"), {"spec": {"rollout": {"paused": True}}}
    alices = mine._replace(user="alice")

    def signed(signature):
        return {"metadata": {"annotations": signature.annotation("reboot")}}

    eventually(lambda: "names only the user who writes it" in owner("PATCH", path, signed(alices)).text)
    for patch, allowed in [
        (signed(mine), True),
        (signed(mine._replace(user="")), True),
        (signed(mine._replace(user=f"{me}-2")), False),
        (signed(alices._replace(generation="2")), False),
        (signed(alices._replace(generation="2")) | edit, False),
        (signed(alices._replace(uid="", generation="")), False),
        (signed(alices) | edit, True),
        (signed(alices._replace(uid="of another cluster")), True),
    ]:
        assert owner("PATCH", path, patch).is_success == allowed, patch
    assert caller(installed)("PATCH", path, signed(alices)).status_code == 403

    admin = installed.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
    admins = mine._replace(user=admin["status"]["userInfo"]["username"])
    installed.request("PATCH", path, signed(admins))
    assert owner("PATCH", path, {"metadata": {"annotations": {"haulout.dev/reboot": "new"}}}).is_success
    for changed in (admins._replace(value="new"), admins._replace(reason="other words")):
        assert owner("PATCH", path, signed(changed)).status_code == 403

    ban = manifest(QuarantinedRelease, {"version": "1.2.3"})
    ban["metadata"]["annotations"] = Signer("alice", "").creation(QuarantineSpec(version="1.2.3"))
    assert (
        "names only the user"
        in caller(installed, "platform")("POST", f"{OURS}/quarantinedreleases", ban).text
    )
    assert caller(installed)("POST", f"{OURS}/quarantinedreleases", ban).is_success, "as in a restore"


def test_the_maintenance_role_signs_a_request_and_changes_nothing_else(installed):
    path, user = f"{OURS}/hostmaintenances/lent", caller(installed, "maintenance")
    lent = MAINTENANCE | {"metadata": {"name": "lent", "finalizers": [names.FINALIZER]}}
    uid = installed.request("POST", f"{OURS}/hostmaintenances", lent)["metadata"]["uid"]
    mine = Signature(f"system:serviceaccount:{NAMESPACE}:maintenance", uid, "2", "", "why")
    let_go = {"metadata": {"finalizers": None}}
    eventually(lambda: "needs the right to update it" in user("PATCH", path, let_go).text)
    assert user("PATCH", path, {"metadata": {"annotations": mine.annotation("end")}}).is_success
    assert user("PATCH", path, {"spec": {"expectedSeconds": 1}}).status_code == 403
    assert caller(installed, rbac.CONTROLLER)("PATCH", path, let_go).is_success
    installed.request("DELETE", path)
    assert installed.request("GET", path)["metadata"]["generation"] == int(mine.generation)


def pod_patch(**metadata):
    return {"metadata": metadata}


HASH, DETACHED = names.POD_HASH_LABEL, names.DETACHED_LABEL
OWNER = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "u", "controller": True}
RECORD = {names.DETACHMENT_ANNOTATION: "{}"}


@pytest.mark.parametrize(
    ("label", "patch", "allowed"),
    [
        (HASH, pod_patch(labels={HASH: None, DETACHED: "abc"}, annotations=RECORD), True),
        (DETACHED, pod_patch(labels={HASH: "abc", DETACHED: None}, ownerReferences=[OWNER]), True),
        (DETACHED, pod_patch(labels={HASH: "other", DETACHED: None}), False),
        (DETACHED, pod_patch(ownerReferences=[OWNER | {"kind": "StatefulSet"}]), False),
        (HASH, pod_patch(labels={HASH: None}), False),
        (HASH, pod_patch(labels={"app": None}), False),
        (HASH, pod_patch(labels={"role": "primary"}), False),
        (HASH, pod_patch(annotations={"a": "b"}), False),
        (HASH, pod_patch(finalizers=["example.com/hold"]), False),
        (HASH, pod_patch(ownerReferences=[OWNER]), False),
        (HASH, {"spec": {"activeDeadlineSeconds": 1}}, False),
        ("unrelated", pod_patch(labels={DETACHED: "abc"}), False),
    ],
)
def test_the_controller_patches_a_pod_only_to_surge_it(installed, label, patch, allowed):
    name = label.rpartition("/")[2]
    pod = core("Pod", name, "default", spec={"nodeName": "one", "containers": [{"name": "c", "image": "i"}]})
    pod["metadata"]["labels"] = {"app": "web", label: "abc"}
    path, controller = f"/api/v1/namespaces/default/pods/{name}", caller(installed, rbac.CONTROLLER)
    if controller("GET", path).is_error:
        installed.apply(pod)
    reply = controller("PATCH", path, patch)
    assert reply.is_success if allowed else "denied request: the controller changes" in reply.text, reply.text
    assert controller("DELETE", path).is_success


def test_the_controller_gains_what_a_remediator_offers(installed):
    offer = {
        "metadata": {
            "name": "fence",
            "labels": {"rbac.ext-remediation/aggregate-to-ext-remediation": "true"},
        },
        "rules": [{"apiGroups": [""], "resources": ["podtemplates"], "verbs": ["list"]}],
    }
    controller = caller(installed, rbac.CONTROLLER)
    assert controller("GET", "/api/v1/podtemplates").status_code == 403
    installed.request("POST", "/apis/rbac.authorization.k8s.io/v1/clusterroles", offer)
    eventually(lambda: controller("GET", "/api/v1/podtemplates").is_success)


def test_the_controller_may_watch_every_kind_that_the_planner_knows():
    granted = {
        (need.verb, need.group, need.resource)
        for need in rbac.permissions(NAMESPACE)
        if need.account == rbac.CONTROLLER
    }
    for module in walk_packages(haulout.plan.__path__, "haulout.plan."):
        for kind, verb in product(vars(import_module(module.name)).values(), ("list", "watch")):
            if isinstance(kind, type) and issubclass(kind, Object) and getattr(kind, "PLURAL", ""):
                assert (verb, kind.API_VERSION.rpartition("/")[0], kind.PLURAL) in granted, module.name


def test_an_agent_reads_a_secret_only_while_a_pool_names_it(installed):
    """It comes last, because its controller releases the hosts that the other tests use."""
    agent, secrets = caller(installed, rbac.AGENT, "one"), f"/api/v1/namespaces/{NAMESPACE}/secrets"
    installed.apply(core("Secret", "pull", NAMESPACE))
    with Supervisor() as supervisor:
        kubeconfig = installed.kubeconfig_for(rbac.CONTROLLER)
        # The pool selects no node, and its registry is a port of loopback on which nothing listens.
        bootc = {"image": f"127.0.0.1:{supervisor.port()}/os", "pullSecretRef": {"name": "pull"}}
        installed.apply(pool("named", nodeSelector={"matchLabels": {"no": "node"}}, bootc=bootc))
        assert agent("GET", f"{secrets}/pull").status_code == 403
        supervisor.start_haulout("controller", "controller", f"--kubeconfig={kubeconfig}")
        eventually(lambda: agent("GET", f"{secrets}/pull").is_success)
        assert agent("GET", f"{secrets}/s").status_code == 403
        installed.request("PATCH", f"{OURS}/hostpools/named", {"spec": {"bootc": {"pullSecretRef": None}}})
        eventually(lambda: agent("GET", f"{secrets}/pull").status_code == 403)
        assert agent("GET", f"{secrets}/s").status_code == 403
