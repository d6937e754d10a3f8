"""What the chart puts in a management cluster: the upgrade gate, and the relay's permissions."""

import pytest

from haulout.api import names
from haulout.api.external.openshift import (
    BLOCKERS_ANNOTATION,
    HYPERSHIFT,
    OVERRIDE_ANNOTATION,
    UPGRADE_READY_LABEL,
    control_plane_namespace,
)
from haulout.manifests import rbac
from haulout.manifests.crds import crds
from haulout.sandbox.control_plane import control_plane
from tests.e2e.install.objects import caller, core
from tests.support.foreign import foreign_crd
from tests.support.waiting import eventually

BASE = f"/apis/{HYPERSHIFT}/v1beta1/namespaces"
CONTROL_PLANE = control_plane_namespace("clusters", "not.ready")
RELEASE = {"type": "object", "properties": {"image": {"type": "string"}}}

pytestmark = pytest.mark.own_control_plane


def definition(kind, *releases):
    spec = {
        "type": "object",
        "properties": dict.fromkeys(releases, RELEASE) | {"replicas": {"type": "integer"}},
    }
    return foreign_crd(f"{HYPERSHIFT}/v1beta1", kind, schema={"type": "object", "properties": {"spec": spec}})


def edit(labels=None, annotations=None, **images):
    spec = {field: {"image": image} for field, image in images.items()}
    return {"metadata": {"labels": labels or {}, "annotations": annotations or {}}, "spec": spec}


@pytest.fixture(scope="module")
def plane():
    definitions = [
        *crds(),
        definition("HostedCluster", "release", "controlPlaneRelease"),
        definition("NodePool", "release"),
        definition("HostedControlPlane"),
    ]
    with control_plane(definitions, controllers=False) as plane:
        plane.apply(*(core("Namespace", name) for name in (names.DEFAULT_NAMESPACE, "clusters")))
        yield plane


@pytest.fixture(scope="module")
def management(plane, render):
    account = install_relay(plane, render, "not.ready", "upgradeGate.enabled=true")
    add_cluster(plane, "not.ready", {UPGRADE_READY_LABEL: "false"})
    add_cluster(plane, "ready", {UPGRADE_READY_LABEL: "true"})
    add_cluster(plane, "alone", {})
    admin, relay = caller(plane), caller(plane, account)
    # A policy takes effect a moment after it is stored.
    eventually(lambda: admin("PATCH", f"{BASE}/clusters/nodepools/not.ready", edit(release="new")).is_error)
    eventually(lambda: relay("PATCH", f"{BASE}/clusters/nodepools/ready", edit(release="new")).is_error)
    return admin, relay


def install_relay(plane, render, cluster, *values):
    """Returns its service account in the management cluster."""
    relay = ["relay.enabled=true", f"relay.hostedCluster=clusters/{cluster}", "relay.kubeconfigSecret=tenant"]
    objects = render("controller.enabled=false", *relay, *values)
    plane.apply(core("Namespace", control_plane_namespace("clusters", cluster)), *objects)
    return next(obj["metadata"]["name"] for obj in objects if obj["kind"] == "Deployment")


def add_cluster(plane, name, labels):
    for kind in ("HostedCluster", "NodePool"):
        obj = edit(labels, {BLOCKERS_ANNOTATION: "node-3 is unhealthy"}, release="old")
        obj["metadata"]["name"] = name
        obj |= {"apiVersion": f"{HYPERSHIFT}/v1beta1", "kind": kind}
        plane.request("POST", f"{BASE}/clusters/{kind.lower()}s", obj)


@pytest.mark.parametrize("plural", ["hostedclusters", "nodepools"])
@pytest.mark.parametrize(
    ("name", "patch", "allowed"),
    [
        ("ready", edit(release="new"), True),
        ("alone", edit(release="new"), True),
        ("not.ready", {"spec": {"replicas": 3}}, True),
        ("not.ready", edit({UPGRADE_READY_LABEL: "true"}), True),
        ("not.ready", edit(release="new"), False),
        ("not.ready", edit({UPGRADE_READY_LABEL: "true"}, release="new"), False),
        ("not.ready", edit(annotations={OVERRIDE_ANNOTATION: "new"}, release="new"), True),
        ("not.ready", edit(annotations={OVERRIDE_ANNOTATION: "old"}, release="new"), False),
    ],
)
def test_a_new_release_waits_for_a_ready_cluster(management, plural, name, patch, allowed):
    admin, _ = management
    reply = admin("PATCH", f"{BASE}/clusters/{plural}/{name}", patch)
    assert reply.is_success == allowed, reply.text
    if not allowed:
        assert (
            f"node-3 is unhealthy (to go ahead, annotate this object {OVERRIDE_ANNOTATION}=new)" in reply.text
        )


def test_the_control_planes_own_release_is_gated_too(management):
    admin, _ = management
    path = f"{BASE}/clusters/hostedclusters/not.ready"
    assert admin("PATCH", path, edit(controlPlaneRelease="new")).status_code == 403
    assert admin("PATCH", path, edit(controlPlaneRelease="old")).is_success
    assert admin(
        "PATCH", path, edit(annotations={OVERRIDE_ANNOTATION: "new"}, controlPlaneRelease="new")
    ).is_success


@pytest.mark.parametrize(
    ("method", "path", "body", "code"),
    [
        ("PATCH", "clusters/hostedclusters/not.ready", edit({UPGRADE_READY_LABEL: "true"}), 200),
        ("PATCH", "clusters/nodepools/not.ready", edit({UPGRADE_READY_LABEL: "true"}), 200),
        ("GET", f"{CONTROL_PLANE}/hostedcontrolplanes", None, 200),
        ("PATCH", "clusters/hostedclusters/ready", edit({UPGRADE_READY_LABEL: "false"}), 403),
        ("PATCH", "clusters/hostedclusters/not.ready", {"spec": {"replicas": 3}}, 403),
        ("GET", "default/hostedclusters", None, 403),
    ],
)
def test_the_relay_labels_its_own_cluster_and_changes_no_spec(management, method, path, body, code):
    _, relay = management
    assert relay(method, f"{BASE}/{path}", body).status_code == code


def test_the_relay_works_with_the_roles_that_the_chart_gives_it(plane, render):
    """One control plane stands for both clusters; each side has its own token."""
    account = install_relay(plane, render, "relayed", "relay.tenantAccount=true")
    add_cluster(plane, "relayed", {})
    plane.supervisor.start_haulout(
        "relay",
        "relay",
        "--hosted-cluster=clusters/relayed",
        f"--kubeconfig={plane.kubeconfig_for(rbac.RELAY)}",
        f"--management-kubeconfig={plane.kubeconfig_for(account)}",
    )

    def labels():
        return plane.request("GET", f"{BASE}/clusters/hostedclusters/relayed")["metadata"].get("labels", {})

    def states():
        signals = plane.request("GET", f"/apis/{names.API_VERSION}/upgradesignals")["items"]
        return {signal["spec"]["state"] for signal in signals}

    eventually(lambda: labels().get(UPGRADE_READY_LABEL) == "true")
    eventually(lambda: states() == {"Inactive"})
