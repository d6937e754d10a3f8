"""The chart: what it renders, and its life on a real API server. No container runs."""

import shutil
import tomllib

import pytest
import yaml

from haulout.api import names
from haulout.manifests import rbac
from haulout.manifests.crds import crds
from haulout.registry.routes import Routes
from haulout.sandbox.binaries import binary
from haulout.sandbox.control_plane import control_plane
from tests.conftest import Program
from tests.e2e.install.objects import core, path_of, pool
from tests.e2e.install.project import CHART, ROOT, parse
from tests.support.waiting import eventually

NAMESPACE = names.DEFAULT_NAMESPACE
RELAY = ("relay.enabled=true", "relay.hostedCluster=clusters/blue.1", "relay.kubeconfigSecret=tenant")
EVERYTHING = (
    *RELAY,
    "relay.tenantAccount=true",
    "upgradeGate.enabled=true",
    "controller.adoptBootcPools=true",
    "controller.maxUnavailable=30%",
    "controller.registryCAConfigMap=ca",
    "controller.nhcMaxPauseSeconds=2000000",
    "controller.lease.seconds=60",
    "controller.lease.deadlineSeconds=48",
    "controller.lease.renewSeconds=16",
    "controller.hangSeconds=2000000",
    r"controller.registryMirrors.quay\.io/team=mirror.example:5000/team",
    "controller.plainHTTPRegistries={mirror.example:5000}",
    "controller.plainHTTPLogins=true",
    "image.pullSecrets={pull}",
    "notifications.secret=chat",
    "notifications.clusterName=eu-1",
    "monitoring.dashboard=true",
)


def pod_specs(objects):
    return {
        obj["metadata"]["labels"]["app.kubernetes.io/component"]: obj["spec"]["template"]["spec"]
        for obj in objects
        if obj["kind"] in ("Deployment", "DaemonSet")
    }


def test_the_chart_has_the_projects_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == version


def test_every_containers_arguments_parse(render, tmp_path):
    specs = pod_specs(render(*EVERYTHING, namespace="elsewhere"))
    options = {
        name: parse([word.replace("=/host", f"={tmp_path}") for word in spec["containers"][0]["args"]])
        for name, spec in specs.items()
    }
    assert options["controller"]["nhc_max_pause_seconds"] == 2_000_000
    assert options["controller"]["adopt_bootc_pools"]
    assert options["controller"]["max_unavailable"] == "30%"
    timings = ("lease_seconds", "lease_deadline_seconds", "lease_renew_seconds", "hang_seconds")
    assert [options["controller"][name] for name in timings] == [60, 48, 16, 2_000_000]
    routes = ("registry_mirrors", "plain_http_registries", "plain_http_logins")
    assert Routes.parse(*(options["controller"][name] for name in routes)) == Routes(
        {"quay.io/team": "mirror.example:5000/team"}, frozenset({"mirror.example:5000"}), True
    )
    assert options["relay"]["hosted_cluster"] == "clusters/blue.1"
    assert {name: (each["namespace"], each.get("enter_host")) for name, each in options.items()} == {
        "controller": ("elsewhere", None),
        "agent-bootc": ("elsewhere", True),
        "agent-bottlerocket": ("elsewhere", False),
        "agent-packages": ("elsewhere", True),
        "relay": (NAMESPACE, None),
    }


def test_the_notification_urls_are_a_mounted_file_that_may_be_missing(render):
    spec = pod_specs(render("notifications.secret=chat", "notifications.clusterName=eu-1"))["controller"]
    [volume], [mount] = spec["volumes"], spec["containers"][0]["volumeMounts"]
    options = parse(spec["containers"][0]["args"])
    assert volume == {"name": mount["name"], "secret": {"secretName": "chat", "optional": True}}
    assert "subPath" not in mount, "the kubelet would never update it"
    assert str(options["notification_urls_file"]) == f"{mount['mountPath']}/urls"
    assert options["cluster_name"] == "eu-1"


def test_agents_go_to_their_drivers_nodes_whatever_the_taints(render):
    specs = pod_specs(render())
    for driver in ("bootc", "bottlerocket", "packages"):
        spec = specs[f"agent-{driver}"]
        assert spec["nodeSelector"] == {names.MANAGED_LABEL: driver}
        assert spec["tolerations"] == [{"operator": "Exists"}]
        enters_host = driver != "bottlerocket"
        assert spec.get("hostNetwork", False) == spec.get("hostPID", False) == enters_host
        assert spec["containers"][0]["securityContext"].get("privileged", False) == enters_host


def test_the_chart_and_the_sandbox_have_the_same_roles(render):
    rendered = render("controller.adoptBootcPools=true", namespace="elsewhere")
    for obj in rendered:
        del obj["metadata"]["labels"]
    assert [obj for obj in rbac.manifests("elsewhere") if obj not in rendered] == []


def test_relays_for_two_clusters_share_no_object(render):
    def identities(cluster):
        objects = render(*RELAY, "controller.enabled=false", f"relay.hostedCluster={cluster}")
        return {(obj["kind"], obj["metadata"]["name"]) for obj in objects}

    assert not identities("a/b.c") & identities("a/b-c")


def test_a_digest_wins_over_the_tag(render):
    digest = "sha256:" + "a" * 64
    for values, image in [
        (["image.tag=v2"], "localhost/haulout:v2"),
        (["image.tag=v2", f"image.digest={digest}"], f"localhost/haulout@{digest}"),
    ]:
        assert {spec["containers"][0]["image"] for spec in pod_specs(render(*values)).values()} == {image}


@pytest.mark.parametrize(
    ("value", "named"),
    [
        ("controler.replicas=1", "controler"),
        ("controller.replicas=many", "replicas"),
        ("controller.maxUnavailable=0", "maxUnavailable"),
        ("controller.lease.seconds=12", "deadlineSeconds is more than 80%"),
        ("controller.lease.renewSeconds=4", "renewSeconds is more than a third"),
        ("controller.plainHTTPRegistries={http://mirror.example}", "plainHTTPRegistries"),
        ("agent.drivers={flatcar}", "drivers"),
        ("relay.enabled=true", "hostedCluster"),
        ("relay.hostedCluster=blue", "hostedCluster"),
    ],
)
def test_a_bad_value_is_refused_by_name(render, value, named):
    with pytest.raises(ValueError, match=named):
        render(value)


@pytest.mark.own_control_plane
def test_install_upgrade_and_uninstall(tmp_path):
    older = shutil.copytree(CHART, tmp_path / "older")
    template = older / "templates" / "crds.yaml"
    template.write_text(template.read_text().replace("pollIntervalSeconds:", "olderName:"))

    with control_plane(controllers=False) as plane:
        helm = Program(plane, binary("helm"), "--namespace", NAMESPACE)
        helm.environment["HOME"] = str(tmp_path)
        helm("install", "haulout", older, "--create-namespace")
        obj = pool(bootc={"image": "os", "pollIntervalSeconds": 7})
        eventually(lambda: plane.http.post(path_of(obj), json=obj).is_success)
        assert "pollIntervalSeconds" not in plane.request("GET", f"{path_of(obj)}/x")["spec"]["bootc"]

        plane.apply(core("Namespace", "clusters"), core("Namespace", "clusters-blue-1"))
        helm("upgrade", "haulout", CHART, *(f"--set={value}" for value in EVERYTHING))
        eventually(
            lambda: (
                plane.request("PATCH", f"{path_of(obj)}/x", obj)["spec"]["bootc"].get("pollIntervalSeconds")
                == 7
            )
        )
        before = plane.request("GET", f"{path_of(obj)}/x")

        helm("uninstall", "haulout")
        assert plane.request("GET", f"{path_of(obj)}/x") == before
        kinds = "crds,deployments,daemonsets,clusterroles,roles,validatingadmissionpolicies"
        ours = ["-A", "-l", "app.kubernetes.io/name=haulout", "-o", "jsonpath={.items[*].metadata.name}"]
        left = plane.kubectl("get", kinds, *ours).stdout.split()
        assert set(left) == {crd["metadata"]["name"] for crd in crds()}

        helm("install", "haulout", CHART)
        assert plane.request("GET", f"{path_of(obj)}/x") == before


@pytest.fixture
def installed(cluster, kubectl):
    """install.yaml, but for what the shared control plane has already."""
    objects = list(yaml.load_all((ROOT / "install.yaml").read_text(), yaml.CSafeLoader))
    cluster.apply(*(obj for obj in objects if obj["kind"] not in ("Namespace", "CustomResourceDefinition")))


def test_install_yaml_passes_a_client_side_apply(kubectl):
    kubectl("apply", "--dry-run=server", "--validate=strict", "-f", ROOT / "install.yaml")


def test_the_controller_survives_the_drain_of_its_own_node(kubelet, installed, kubectl, cluster):
    def replicas():
        pods = kubectl.json("get", "pods", "-n", NAMESPACE, "-l", "app.kubernetes.io/component=controller")
        return [pod for pod in pods["items"] if pod["status"]["phase"] == "Running"]

    def evict(pod):
        name = pod["metadata"]["name"]
        path = f"/api/v1/namespaces/{NAMESPACE}/pods/{name}/eviction"
        return cluster.http.post(
            path, json={"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        )

    kubelet.add_node("one")
    eventually(lambda: len(replicas()) == 2)
    first, second = replicas()
    kubectl("cordon", "one")
    eventually(lambda: evict(first).is_success)
    assert evict(second).status_code == 429
    kubelet.add_node("two")
    eventually(lambda: evict(second).is_success)
    eventually(lambda: [pod["spec"]["nodeName"] for pod in replicas()] == ["two", "two"])


@pytest.mark.parametrize("component", ["controller", "relay"])
def test_all_but_the_agents_meet_the_restricted_pod_security_standard(cluster, render, component):
    namespace = core("Namespace", "strict")
    namespace["metadata"]["labels"] = {"pod-security.kubernetes.io/enforce": "restricted"}
    spec = pod_specs(render(*EVERYTHING))[component]
    cluster.request("POST", "/api/v1/namespaces", namespace)
    cluster.request("POST", "/api/v1/namespaces/strict/pods?dryRun=All", core("Pod", "p", spec=spec))
    assert spec["containers"][0]["securityContext"]["readOnlyRootFilesystem"]


def test_the_bottlerocket_agent_has_the_weakest_label_that_reaches_the_socket(render):
    (container,) = pod_specs(render())["agent-bottlerocket"]["containers"]
    assert container["securityContext"]["seLinuxOptions"]["type"] == "control_t"


def test_no_liveness_probe_can_end_a_slow_start(render):
    containers = [each for spec in pod_specs(render(*EVERYTHING)).values() for each in spec["containers"]]
    probed = [each for each in containers if "livenessProbe" in each]
    assert probed
    for container in probed:
        startup = container["startupProbe"]
        assert startup["httpGet"] == container["livenessProbe"]["httpGet"]
        assert startup["periodSeconds"] * startup["failureThreshold"] >= 300


def test_the_admission_policy_follows_the_node_leases_namespace(render):
    text = str(render("controller.nodeLeaseNamespace=ops"))
    assert "--node-lease-namespace=ops" in text
    assert "creates no namespace but ops" in text
    assert names.NODE_LEASE_NAMESPACE not in text


def test_the_controller_is_told_where_gates_may_query(render):
    assert "--prometheus-url=" not in str(render())
    assert "--prometheus-url=http://p:9090" in str(render("controller.prometheusURLs={http://p:9090}"))
