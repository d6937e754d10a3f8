"""Fixtures for tests on a real Kubernetes control plane.

One control plane serves the whole session, with Haulout's CRDs and the namespace `haulout-system`.
What a test creates is erased after it, finalizers or not. Changes to what was there before are not undone.

    def test_something(cluster, kubelet, kubectl, haulout):
        kubelet.add_node("node-1", {"pool": "workers"})       # Ready; its pods start and end
        cluster.apply({"apiVersion": "v1", "kind": "Pod", ...})
        eventually(lambda: kubectl.json("get", "pod", "web")["status"]["phase"] == "Running")
        assert "node-1" in haulout("drain", "node-1").stdout

cluster     a ControlPlane: `.kubeconfig`, `.apply(*objects)`, `.install(crds)`,
            `.request(method, path, body)`, `.kubeconfig_for(account, pod=...)`,
            `.supervisor.start(name, *command)`
api         an `Api` as administrator, for async tests
kubelet     the stand-in Kubelet, in a thread of its own; its methods block, so do not await them
sandbox     a Sandbox with Haulout installed, which blocks likewise: `add_hosts`, `begin`, then `create_pool`.
            The test fails if a promise is broken, a process crashes or the controller logs an error
kubectl     `kubectl(*words, stdin="", check=True)` and `haulout(...)` return the finished process;
haulout     `.json(*words)` adds `-o json` and parses the output

`eventually` and `eventually_async` are in tests.support.waiting. For a control plane of your own use
`haulout.sandbox.control_plane.control_plane`, and for helm `haulout.sandbox.binaries.binary("helm")`.
"""

import inspect
import json
import os
import subprocess
import sys
import threading
from contextlib import asynccontextmanager
from functools import partial

import pytest
from anyio.from_thread import start_blocking_portal

from haulout.api import names
from haulout.kube.client import connect
from haulout.manifests.crds import crds
from haulout.sandbox.binaries import binary
from haulout.sandbox.cluster import sandbox as whole_sandbox
from haulout.sandbox.control_plane import control_plane
from haulout.sandbox.kubelet import kubelet as stand_in_kubelet
from haulout.sandbox.processes import Supervisor


def pytest_addoption(parser):
    parser.addoption(
        "--update-transcripts", action="store_true", help="Record tests/simulation/transcripts anew."
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """`make test` runs in lanes. Tests on a control plane mostly wait, so the rest run beside them."""
    for item in items:
        real = "shared_control_plane" in item.fixturenames or item.get_closest_marker("own_control_plane")
        if not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group("real" if real else "simulated"))


@pytest.fixture(scope="session")
def shared_control_plane():
    with control_plane(crds()) as plane:
        plane.request("POST", "/api/v1/namespaces", {"metadata": {"name": names.DEFAULT_NAMESPACE}})
        yield plane


@pytest.fixture
def cluster(shared_control_plane):
    revision = shared_control_plane.revision()
    yield shared_control_plane
    shared_control_plane.erase_since(revision)


@pytest.fixture
async def api(cluster):
    async with connect(cluster.kubeconfig, None) as client:
        yield client


class Blocking:
    """Runs an object's methods in the event loop that owns it."""

    def __init__(self, portal, target):
        vars(self).update(_portal=portal, _target=target, _thread=portal.call(threading.get_ident))

    def __getattr__(self, name):
        value = getattr(self._target, name)
        if not inspect.ismethod(value) or threading.get_ident() == self._thread:
            return value
        return lambda *arguments, **options: self._portal.call(partial(value, *arguments, **options))

    def __setattr__(self, name, value):
        setattr(self._target, name, value)

    def call(self, function, *arguments):
        """Runs a function in that loop, with the object as its first argument."""
        return self._portal.call(function, self._target, *arguments)


@pytest.fixture
def kubelet(cluster):
    @asynccontextmanager
    async def running():
        async with connect(cluster.kubeconfig, None) as client, stand_in_kubelet(client) as stand_in:
            yield stand_in

    with start_blocking_portal() as portal, portal.wrap_async_context_manager(running()) as stand_in:
        yield Blocking(portal, stand_in)


@pytest.fixture
def sandbox(cluster):
    with Supervisor() as supervisor, start_blocking_portal() as portal:
        with portal.wrap_async_context_manager(whole_sandbox(cluster, supervisor)) as made:
            yield Blocking(portal, made)
        logs = {path.stem: path.read_text().splitlines() for path in sorted(supervisor.logs.iterdir())}
        for name in logs.keys() - {"registry"}:
            print(f"--- {name}", *logs[name][-40:], sep="\n")  # pytest shows this after a failure
        supervisor.check()
    assert made.witness.broken == []
    assert [line for lines in logs.values() for line in lines if '"level": "error"' in line] == []


class Program:
    """A command line that can reach only the given control plane."""

    def __init__(self, plane, *command):
        self.command = command
        self.environment = {
            **os.environ,
            "KUBECONFIG": str(plane.kubeconfig),
            "KUBECACHEDIR": str(plane.folder / ".kube" / "cache"),
            "COLUMNS": "200",
        }

    def __call__(self, *words, stdin="", check=True, timeout=180):
        done = subprocess.run(
            [*self.command, *map(str, words)],
            input=stdin,
            capture_output=True,
            text=True,
            env=self.environment,
            timeout=timeout,
        )
        assert not (check and done.returncode), (
            f"{words} exited {done.returncode}\n{done.stdout}{done.stderr}"
        )
        return done

    def json(self, *words, **options):
        return json.loads(self(*words, "-o", "json", **options).stdout)


@pytest.fixture
def kubectl(cluster):
    return Program(cluster, binary("kubectl"))


@pytest.fixture
def haulout(cluster):
    return Program(cluster, sys.executable, "-m", "haulout")
