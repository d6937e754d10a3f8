"""Clusters with little room, under the real scheduler and the real disruption controller."""

import yaml

from haulout.api import names
from tests.e2e.install.project import ROOT
from tests.support.waiting import eventually

_CONTROLLER = {("Deployment", "haulout-controller"), ("PodDisruptionBudget", "haulout-controller")}


def test_one_node_with_the_charts_controller_is_updated_once_its_own_pdb_allows(sandbox, cluster, kubectl):
    def pod_uids(namespace):
        return {pod["metadata"]["uid"] for pod in kubectl.json("get", "pods", "-n", namespace)["items"]}

    (node,) = sandbox.add_hosts("only", 1)
    kubectl("label", "--overwrite", "node", node, "kubernetes.io/os=linux")
    sandbox.begin(spare_replicas=1)
    shipped = yaml.safe_load_all((ROOT / "install.yaml").read_text())
    cluster.apply(*(each for each in shipped if (each["kind"], each["metadata"]["name"]) in _CONTROLLER))
    namespace = f"--namespace={names.DEFAULT_NAMESPACE}"
    kubectl("wait", namespace, "--for=jsonpath={.status.currentHealthy}=2", "pdb/haulout-controller")
    sandbox.create_pool("only")
    sandbox.until_ready("only")
    own, web = pod_uids(names.DEFAULT_NAMESPACE), pod_uids("default")

    digest = sandbox.registry.push("stable")
    eventually(lambda: sandbox.reason("only", "Stalled") == "NoOtherNode")
    assert pod_uids("default") == web

    kubectl("delete", "pdb", "web")
    sandbox.until_ready("only", digest)
    assert pod_uids(names.DEFAULT_NAMESPACE) == own
