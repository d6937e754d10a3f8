"""How GitOps tools read a pool that the real controller reports on. Helm's `--wait` is the real kstatus."""

import json

import yaml
from lupa.lua51 import LuaRuntime

from haulout.api import names
from haulout.manifests import rbac
from haulout.sandbox.binaries import binary
from tests.conftest import Program
from tests.e2e.install.objects import path_of, pool
from tests.e2e.install.project import CHART
from tests.support.waiting import eventually

IMAGE = "127.0.0.1:1/os@sha256:" + "a" * 64
PATCH = yaml.safe_load((CHART / "files" / "argocd-cm.yaml").read_text())
HEALTH_CHECK = PATCH["data"][f"resource.customizations.health.{names.GROUP}_HostPool"]


def argo_health(obj):
    """Argo CD runs Lua 5.1, and by default opens no string or math library."""
    lua = LuaRuntime()
    lua.execute("string, math, os, io = nil")
    lua.globals().obj = lua.table_from(obj, recursive=True)
    return dict(lua.execute(HEALTH_CHECK))


def test_kstatus_and_argo_cd_follow_a_pool(cluster, kubelet, tmp_path):
    helm = Program(cluster, binary("helm"))
    helm.environment["HOME"] = str(tmp_path)
    chart = tmp_path / "chart"
    (chart / "templates").mkdir(parents=True)
    (chart / "Chart.yaml").write_text("{apiVersion: v2, name: pool, version: 1.0.0}")

    def deploy(obj, seconds):
        (chart / "templates" / "pool.yaml").write_text(json.dumps(obj))
        return helm("upgrade", "--install", "pool", chart, "--wait", f"--timeout={seconds}s", check=False)

    def health():
        return argo_health(cluster.request("GET", f"{path_of(pool())}/x"))

    empty = pool(bootc={"image": IMAGE}, nodeSelector={"matchLabels": {"pool": "none"}})
    assert "InProgress" in deploy(empty, 2).stderr, "a pool that no controller has seen is not healthy"
    assert health() == {"status": "Progressing", "message": "Waiting for the controller"}

    cluster.apply(*rbac.manifests(names.DEFAULT_NAMESPACE))
    kubelet.add_node("one")
    kubeconfig = cluster.kubeconfig_for(rbac.CONTROLLER)
    controller = cluster.supervisor.start_haulout("controller", "controller", f"--kubeconfig={kubeconfig}")
    try:
        assert deploy(empty, 60).returncode == 0
        assert health()["status"] == "Healthy"

        # The node has no agent, so its rollout never gets anywhere.
        assert "InProgress" in deploy(pool(bootc={"image": IMAGE}), 2).stderr
        eventually(lambda: health()["message"].startswith("0 of 1 hosts"))
        assert health()["status"] == "Progressing"

        assert "Failed" in deploy(pool(bootc={"image": "Not An Image"}), 60).stderr
        assert health()["status"] == "Degraded"
        assert "spec.bootc.image" in health()["message"]

        cluster.apply(pool(bootc={"image": IMAGE}, rollout={"paused": True}))
        eventually(lambda: health()["status"] == "Suspended")
    finally:
        controller.stop()
