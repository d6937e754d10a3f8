"""A management cluster for the relay. HyperShift does not run in it: a test writes what it would."""

from contextlib import contextmanager

from haulout.manifests import rbac
from haulout.sandbox.control_plane import control_plane
from tests.unit.peers.support import foreign_crds, hosted_cluster, manifest, node_pool

_HOSTED = "/apis/hypershift.openshift.io/v1beta1/namespaces/clusters"
BLUE, WORKERS = f"{_HOSTED}/hostedclusters/blue", f"{_HOSTED}/nodepools/workers"


@contextmanager
def management_cluster():
    """It has one HostedCluster and one NodePool, and neither is upgrading."""
    with control_plane(foreign_crds("hostedclusters", "nodepools"), controllers=False) as plane:
        plane.apply(*(manifest("v1", "Namespace", name) for name in ("clusters", "clusters-blue")))
        plane.apply(*rbac.relay_in_management("relay", "clusters", ("clusters", "blue"), "clusters-blue"))
        put(plane, BLUE, hosted_cluster())
        put(plane, WORKERS, node_pool())
        yield plane


def relay_command(management, tenant):
    return (
        "relay",
        "--hosted-cluster=clusters/blue",
        f"--kubeconfig={tenant.kubeconfig_for(rbac.RELAY)}",
        f"--management-kubeconfig={management.kubeconfig_for('relay', 'clusters')}",
    )


def put(plane, path, obj):
    """With its status."""
    if plane.http.get(path).is_success:
        plane.request("PATCH", path, {"spec": obj["spec"]})
    else:
        plane.request("POST", path.rpartition("/")[0], obj)
    plane.request("PATCH", f"{path}/status", {"status": obj["status"]})
