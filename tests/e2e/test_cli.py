"""The real program against a real API server, for what the in-memory one cannot show."""

import json
import os
import pty
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from haulout.api import names
from haulout.manifests import rbac
from tests.support.waiting import eventually

DIGEST = "sha256:" + "a" * 64
POOLS = f"/apis/{names.API_VERSION}/hostpools"


def pool(name="workers", **metadata):
    return {
        "apiVersion": names.API_VERSION,
        "kind": "HostPool",
        "metadata": {"name": name, **metadata},
        "spec": {
            "nodeSelector": {"matchLabels": {"pool": name}},
            "bottlerocket": {"version": "1.20.3"},
        },
    }


def the_one_line(done):
    assert done.returncode == 1
    [line] = done.stderr.splitlines()
    return line


@pytest.fixture
def dead_server():
    """A port that is ours, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"https://127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture
def fleet(cluster, dead_server, tmp_path):
    """A kubeconfig with the contexts `alive` and `dead`."""
    config = yaml.safe_load(Path(cluster.kubeconfig).read_text())
    alive = config["contexts"][0]["context"]
    config["clusters"].append({"name": "dead", "cluster": {"server": dead_server}})
    config["contexts"] = [
        {"name": "alive", "context": alive},
        {"name": "dead", "context": {**alive, "cluster": "dead"}},
    ]
    config["current-context"] = "alive"
    path = tmp_path / "fleet.yaml"
    path.write_text(yaml.safe_dump(config))
    return path


def test_no_cluster_is_one_line(haulout, fleet, dead_server):
    done = haulout("status", "--kubeconfig", fleet, "--context", "dead", check=False)
    assert f"cannot reach the API server at {dead_server}" in the_one_line(done)


def test_no_such_pool_names_those_that_exist(cluster, haulout):
    cluster.apply(pool())
    line = the_one_line(haulout("wait", "wrokers", check=False))
    assert line == 'error: no HostPool "wrokers"; the cluster has workers'


@pytest.mark.parametrize("command", [["pause", "workers"], ["plan"]])
def test_no_permission_is_one_line(cluster, haulout, command):
    account = {"name": "nobody", "namespace": names.DEFAULT_NAMESPACE}
    cluster.apply(pool(), {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": account})
    done = haulout(*command, "--kubeconfig", cluster.kubeconfig_for("nobody"), check=False)
    assert "is forbidden" in the_one_line(done)


def test_a_fleet_lists_an_unreachable_cluster_as_unknown(cluster, haulout, kubectl, fleet):
    cluster.apply(pool())
    change = {"source": "PlatformConfig/ca", "summary": "adds /etc/ca.pem", "reason": "New CA"}
    pending = {"revision": "workers-2-abcde", "since": "2026-01-01T00:00:00Z", "changes": [change]}
    status = json.dumps({"status": {"observedGeneration": 1, "nodeCount": 7, "pending": pending}})
    kubectl("patch", "hostpool", "workers", "--subresource=status", "--type=merge", "-p", status)

    done = haulout("pending", "--all-contexts", "--kubeconfig", fleet, check=False)

    _, alive, dead = (line.split() for line in done.stdout.splitlines())
    assert alive[:3] == ["alive", "workers", "workers-2-abcde"]
    assert alive[5:] == ["7", "PlatformConfig/ca:", "New", "CA"]
    assert dead[:3] == ["dead", "-", "unknown"]
    assert the_one_line(done) == "error: what is pending in 1 of 2 clusters is unknown"


def test_a_fleet_is_searched_and_a_release_banned_under_the_platforms_role(cluster, haulout, kubectl, fleet):
    index, child = f"sha256:{'a' * 64}", f"sha256:{'b' * 64}"
    spec = {"pool": "workers", "driver": "bootc", "nodeUID": "gone", "servedAt": "2026-01-01T00:00:00Z"}
    spec["bootedIndex"] = {"digest": index, "child": child}
    cluster.apply({**pool("node-1"), "kind": "ManagedHost", "spec": spec})
    status = {"status": {"agent": {"boot": "1", "booted": {"image": "r.example/os:1", "digest": child}}}}
    kubectl(
        "patch", "managedhost", "node-1", "--subresource=status", "--type=merge", "-p", json.dumps(status)
    )
    assert {index, child} <= set(kubectl("get", "managedhosts", "-o", "wide").stdout.split())
    cluster.apply(*rbac.manifests(names.DEFAULT_NAMESPACE))
    kubectl("create", "serviceaccount", "security", "--namespace", names.DEFAULT_NAMESPACE)
    account = f"--serviceaccount={names.DEFAULT_NAMESPACE}:security"
    kubectl("create", "clusterrolebinding", "security", "--clusterrole=haulout-platform", account)
    config = yaml.safe_load(fleet.read_text())
    config["users"][0]["user"] = yaml.safe_load(cluster.kubeconfig_for("security").read_text())["users"][0][
        "user"
    ]
    fleet.write_text(yaml.safe_dump(config))

    def everywhere(*words):
        done = haulout(*words, "--all-contexts", "--kubeconfig", fleet, "-o", "json", check=False)
        assert the_one_line(done).startswith("error: ")
        return json.loads(done.stdout)

    found = everywhere("hosts", "--release", index)
    assert [(each["node"], each["match"]) for each in found["hosts"]] == [("node-1", "Runs")]
    assert [each["context"] for each in found["unknown"] if not each["node"]] == ["dead"]
    alive, dead = everywhere("quarantine", index)["clusters"]
    assert (alive["result"], alive["hostsRunning"], bool(dead["unknown"])) == ("Quarantined", 1, True)
    alive, dead = everywhere("check")["clusters"]
    assert (alive["problems"] > 0, bool(dead["unknown"])) == (True, True)


def test_plan_has_the_server_check_an_edit_and_stores_nothing(cluster, haulout):
    cluster.apply(pool())
    before = cluster.request("GET", POOLS)["items"]
    newer, other_driver = pool(), pool()
    newer["spec"]["bottlerocket"]["version"] = "1.21.0"
    other_driver["spec"] = {"nodeSelector": {}, "external": {}}

    done = haulout("plan", "-f", "-", stdin=yaml.safe_dump_all([newer, pool("canary")]))
    refused = haulout("plan", "-f", "-", stdin=yaml.safe_dump(other_driver), check=False)

    assert ("1.21.0" in done.stdout, "canary:" in done.stdout, done.stderr) == (True, True, "")
    assert "standard input:1: HostPool/workers: " in the_one_line(refused)
    assert "is invalid" in refused.stderr
    assert cluster.request("GET", POOLS)["items"] == before


def test_a_pools_life_with_the_real_controller(cluster, kubelet, haulout, dead_server):
    kubelet.add_node("node-1", {"pool": "workers"})
    workers = pool()
    del workers["spec"]["bottlerocket"]
    workers["spec"]["bootc"] = {"image": f"{dead_server.removeprefix('https://')}/os@{DIGEST}"}
    files = [{"path": "/etc/ca.pem", "content": "trusted\n"}]
    platform = {**workers, "kind": "PlatformConfig", "spec": {"files": files}}

    def status():
        return cluster.request("GET", f"{POOLS}/workers")["status"]

    cluster.apply(workers)
    with subprocess.Popen([*haulout.command, "controller"], env=haulout.environment) as controller:
        try:
            eventually(lambda: status().get("targetRevision") and status().get("nodeCount"))
            cluster.apply(platform)
            eventually(lambda: status().get("pending"))
            assert "+trusted\n" in haulout("approve", "workers", "--yes").stdout
            assert "had no effect" in the_one_line(haulout("expedite", "workers", check=False))
            cluster.apply(
                {
                    "apiVersion": "haulout.dev/v1alpha1",
                    "kind": "UpgradeSignal",
                    "metadata": {"name": "upgrade"},
                    "spec": {"state": "Active"},
                }
            )
            haulout("reboot", "workers", "--yes")
            assert eventually(lambda: status().get("requested")) == [
                {"kind": "reboot", "count": 1, "nodes": ["node-1"]}
            ]
            eventually(lambda: "holds updates" in str(status()["conditions"]))
            assert haulout.json("expedite", "workers")["subject"].startswith("workers-2-")
            assert haulout.json("cancel", "workers")["effect"] == "Withdrew the reboot of node-1."
            assert [each["reason"] for each in haulout.json("explain", "node-1")["reasons"]] == [
                "AwaitingAgent"
            ]
            assert "holds the Lease" in the_one_line(haulout("release", "--all", "--yes", check=False))
        finally:
            controller.terminate()

    cluster.request("DELETE", f"{POOLS}/workers")
    haulout("release", "--all", "--yes")
    assert cluster.request("GET", POOLS)["items"] == []
    assert names.GROUP not in json.dumps(cluster.request("GET", "/api/v1/nodes/node-1")["metadata"]["labels"])


def test_watch_follows_a_deletion_to_its_end(cluster, haulout, kubectl):
    cluster.apply(pool(finalizers=[names.FINALIZER]))
    command = [*haulout.command, "status", "workers", "--watch"]
    with subprocess.Popen(command, env=haulout.environment, stdout=subprocess.PIPE, text=True) as watch:
        try:
            assert "workers: Unknown" in watch.stdout.readline()  # No controller runs here.
            cluster.request("DELETE", f"{POOLS}/workers")
            assert any("workers: Deleting" in line for line in watch.stdout)
            kubectl("patch", "hostpool", "workers", "--type=merge", "-p", '{"metadata":{"finalizers":null}}')
            assert watch.stdout.read().endswith("workers: deleted\n")
            assert watch.wait(60) == 0
        finally:
            watch.kill()


def test_watch_ends_quietly_when_its_reader_has_gone(cluster, haulout):
    reader, writer = os.pipe()
    os.close(reader)
    command = [*haulout.command, "status", "--watch"]
    done = subprocess.run(command, env=haulout.environment, stdout=writer, stderr=subprocess.PIPE, timeout=60)
    os.close(writer)
    assert done.stderr == b""


class Terminal:
    """The program on a pseudo-terminal."""

    def __init__(self, haulout, *words, **environment):
        self.keyboard, screen = pty.openpty()
        inherited = {name: value for name, value in haulout.environment.items() if name != "NO_COLOR"}
        # A test run in the background ignores SIGINT, and so would its children.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        self.process = subprocess.Popen(
            [*haulout.command, *words],
            env={**inherited, "TERM": "xterm", **environment},
            stdin=screen,
            stdout=screen,
            stderr=screen,
        )
        os.close(screen)
        self.shown = b""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.keyboard)

    def expect(self, words):
        while words.encode() not in self.shown:
            self.shown += os.read(self.keyboard, 4096)


@pytest.mark.parametrize(("environment", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_a_live_watch_obeys_no_color_and_ends_quietly(cluster, haulout, environment, coloured):
    cluster.apply(pool())
    with Terminal(haulout, "status", "--watch", **environment) as terminal:
        terminal.expect("latest change")
        cluster.apply(pool("canary"))
        terminal.expect("canary")
        terminal.process.send_signal(signal.SIGINT)
        assert terminal.process.wait(60) == 130
    assert (b"\x1b[33m" in terminal.shown) is coloured


@pytest.mark.parametrize(("answer", "requested"), [("y", True), ("", False)])
def test_reboot_asks_on_a_terminal(cluster, haulout, answer, requested):
    cluster.apply(pool())
    with Terminal(haulout, "reboot", "workers", "--timeout=0") as terminal:
        terminal.expect("Drain and reboot")
        os.write(terminal.keyboard, f"{answer}\n".encode())
        terminal.expect("request stands" if requested else "nothing was changed")
    annotations = cluster.request("GET", f"{POOLS}/workers")["metadata"].get("annotations", {})
    assert ("haulout.dev/reboot" in annotations) is requested


def test_kubectl_runs_the_plugin_and_completes_live_names(cluster, kubectl):
    cluster.apply(pool(), pool("canary"))
    kubectl.environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    assert kubectl("haulout", "--version").stdout.startswith("haulout 0.")
    assert kubectl("__complete", "haulout", "pause", "w").stdout.splitlines() == ["workers", ":4"]


def test_bash_completes_live_names_and_is_silent_about_a_dead_cluster(cluster, haulout, fleet):
    cluster.apply(pool(), pool("canary"))

    def complete(context):
        line = f"haulout status --kubeconfig {fleet} --context {context} "
        asking = {"_HAULOUT_COMPLETE": "complete_bash", "COMP_WORDS": line, "COMP_CWORD": "6"}
        program = Path(sys.executable).with_name("haulout")
        return subprocess.run([program], env=haulout.environment | asking, capture_output=True, text=True)

    assert complete("alive").stdout.split() == ["canary", "workers"]
    dead = complete("dead")
    assert (dead.stdout.strip(), dead.stderr) == ("", "")
