"""`haulout controller` as a process, under the roles that we ship."""

import json
import signal

import httpx2
import pytest

from haulout.api import names
from haulout.manifests import rbac
from tests.support.waiting import eventually

POOL = {
    "apiVersion": names.API_VERSION,
    "kind": "HostPool",
    "metadata": {"name": "others"},
    "spec": {"nodeSelector": {"matchLabels": {"pool": "others"}}, "external": {}},
}


class Replica:
    def __init__(self, cluster, kubeconfig):
        self.address = f"127.0.0.1:{cluster.supervisor.port()}"
        flags = ["--kubeconfig", kubeconfig, "--metrics-address", self.address]
        self.process = cluster.supervisor.start_haulout(f"controller-{self.address}", "controller", *flags)

    def get(self, path):
        try:
            reply = httpx2.get(f"http://{self.address}{path}", trust_env=False, timeout=30)
        except httpx2.ConnectError:
            return ""
        return f"{reply.status_code} {reply.text}"


@pytest.fixture
def start(cluster):
    started = []
    yield lambda kubeconfig: started.append(Replica(cluster, kubeconfig)) or started[-1]
    for replica in started:
        replica.process.stop()


def test_a_standby_is_ready_and_is_handed_the_lease_at_sigterm(cluster, start):
    cluster.apply(*rbac.manifests(names.DEFAULT_NAMESPACE), POOL)
    kubeconfig = cluster.kubeconfig_for(rbac.CONTROLLER)
    leader = start(kubeconfig)
    eventually(lambda: 'haulout_pool_slots{pool="others"} 0' in leader.get("/metrics"))
    standby = start(kubeconfig)
    eventually(lambda: standby.get("/readyz") == "200 ok\n")
    assert "haulout_leader 0" in standby.get("/metrics")

    assert leader.process.stop(signal.SIGTERM) == 0

    eventually(lambda: 'haulout_pool_slots{pool="others"} 0' in standby.get("/metrics"))
    assert "haulout_unreadable_inputs 0" in standby.get("/metrics")
    records = [json.loads(line) for line in leader.process.log.read_text().splitlines()]
    assert records[-1]["event"] == "handed over"


def test_without_an_api_server_it_lives_and_is_not_ready(cluster, start, tmp_path):
    nowhere = tmp_path / "kubeconfig"
    unserved = f"https://127.0.0.1:{cluster.supervisor.port()}"
    nowhere.write_text(cluster.kubeconfig.read_text().replace(cluster.url, unserved))
    replica = start(nowhere)
    eventually(lambda: replica.get("/readyz").startswith(f"503 cannot reach the API server at {unserved}"))
    assert replica.get("/healthz") == "200 ok\n"
    assert replica.process.stop(signal.SIGTERM) == 0


def test_bad_flags_get_one_line(cluster, haulout, tmp_path):
    for flags, message in [
        (["--metrics-address", "8080"], "is not HOST:PORT"),
        (["--metrics-address", cluster.url.removeprefix("https://")], "Address already in use"),
        (["--max-unavailable", "0"], "is not a number of at least 1"),
        (["--registry-ca-file", tmp_path / "gone"], "cannot read the registry CA file"),
        (["--context", "\x1b[2J"], r"no context named '\x1b[2J'"),
    ]:
        done = haulout("controller", *flags, check=False, timeout=60)
        assert done.returncode == 1
        assert done.stderr.startswith("error: ")
        assert done.stderr.count("\n") == 1
        assert message in done.stderr
