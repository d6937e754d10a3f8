"""`haulout agent` as a process, between a real API server and a simulated machine."""

import asyncio
import socket
import subprocess
import sys
import time
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime

import msgspec
import pytest
from msgspec.structs import replace
from typer.testing import CliRunner

from haulout.agent.filesystem import HostRoot
from haulout.api.host import Desired, Grant, ManagedHost
from haulout.api.meta import ObjectMeta
from haulout.api.release import File, Goal, Release, files_digest
from haulout.api.state import HostRevision, OwnerInputs, RevisionSpec
from haulout.cli.main import build
from haulout.sandbox.hosts.bootc import BootcMachine
from haulout.sandbox.hosts.bottlerocket import BottlerocketMachine, Update
from haulout.sandbox.hosts.machine import Timing
from haulout.sandbox.hosts.served import serve
from tests.support.catalog import Catalog
from tests.support.waiting import eventually_async
from tests.unit.agent.rig import EPOCH, NODE, REPOSITORY, managed_host


def make_machine(driver, root):
    """Returns it with the release and the files to update to."""
    options = {"files": HostRoot(root), "timing": Timing(download=0.2, shutdown=0.2, boot=0.1)}
    if driver == "bottlerocket":
        machine = BottlerocketMachine(NODE, time.monotonic, {"1.2.0": Update()}, "1.1.0", **options)
        return machine, Release(version="1.2.0"), ()
    catalog = Catalog()
    catalog.publish(REPOSITORY)
    machine = BootcMachine(NODE, time.monotonic, catalog.look_up, REPOSITORY, **options)
    return machine, catalog.publish(REPOSITORY).release(REPOSITORY), (File("/etc/motd", "hello\n"),)


@pytest.mark.parametrize("driver", ["bootc", "bottlerocket"])
async def test_an_update_from_end_to_end(driver, cluster, api, tmp_path_factory):
    root = tmp_path_factory.mktemp("host")
    machine, release, files = make_machine(driver, root)
    revision = RevisionSpec("workers", 1, 1, OwnerInputs("os", release), (), files, files_digest(files))
    goal = (await api.create(HostRevision(metadata=ObjectMeta(name="workers-1"), spec=revision))).goal
    uid = (await api.create(managed_host(driver))).metadata.uid

    async def decide(**spec):
        await api.patch(ManagedHost, NODE, {"spec": msgspec.to_builtins(spec)})

    async def report_with(condition):
        async def check():
            report = (await api.get(ManagedHost, NODE)).status.agent
            return report and condition(report) and report

        return await eventually_async(check)

    @asynccontextmanager
    async def agent(environment):
        flags = [f"--kubeconfig={cluster.kubeconfig}", f"--node-name={NODE}", f"--host-root={root}"]
        command = [sys.executable, "-m", "haulout", "agent", f"--driver={driver}", *flags]
        process = await asyncio.create_subprocess_exec(*command, env=environment)
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()

    async with serve(machine, root) as environment:
        async with agent(environment):
            await decide(desired=Desired("first", goal, EPOCH))
            prepared = await report_with(lambda report: report.prepared == "first")
            assert machine.next_release != release.id == machine.staged_release
            await decide(grant=Grant("grant", prepared.boot, uid, "first"))
            await eventually_async(lambda: machine.requests)

        await eventually_async(lambda: len(machine.boots) == 2)
        async with agent(environment) as process:
            report = await report_with(lambda report: report.boot == machine.boot)
            process.terminate()
            assert await process.wait() == 0

    assert Goal(release, report.files_digest, "workers-1") == goal
    assert release.matches(report.booted)
    assert (report.claim.boots_since, report.error, len(machine.requests)) == (1, None, 1)
    assert [(root / file.path[1:]).read_text() for file in files] == [file.content for file in files]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--node-name=node-1"], "--host-root"),
        (["--node-name=node-1", "--host-root={root}/missing"], "--host-root"),
        (["--node-name=a,b=c", "--host-root={root}"], "not the name of a node"),
    ],
)
def test_it_does_not_start_on_a_guess(flags, words, tmp_path):
    arguments = ["agent", f"--kubeconfig={tmp_path}/none", *(flag.format(root=tmp_path) for flag in flags)]
    result = CliRunner().invoke(build(arguments), arguments, env={"COLUMNS": "200", "TERM": "dumb"})
    assert result.exit_code == 2
    assert words in result.output


async def test_it_exits_when_bottlerockets_socket_stays_dead(cluster, api, tmp_path_factory):
    root = tmp_path_factory.mktemp("host")
    make_machine("bottlerocket", root)
    await api.create(managed_host("bottlerocket"))
    (root / "run").mkdir(exist_ok=True)
    with socket.socket(socket.AF_UNIX) as abandoned:
        abandoned.bind(str(root / "run/api.sock"))
    impatient = (
        "import runpy; from haulout.agent import channels; channels.DEAD_SOCKET_SECONDS = 2;"
        "runpy.run_module('haulout', run_name='__main__')"
    )
    flags = [f"--kubeconfig={cluster.kubeconfig}", f"--node-name={NODE}", f"--host-root={root}"]
    command = [sys.executable, "-c", impatient, "agent", "--driver=bottlerocket", *flags]

    done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True, timeout=30)

    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].startswith("error: api.sock has accepted no connection")
    assert "cannot reach" in (await api.get(ManagedHost, NODE)).status.agent.error.message


async def test_the_age_of_a_report_is_not_that_of_the_controllers_write(
    cluster, api, kubelet, haulout, tmp_path_factory
):
    root = tmp_path_factory.mktemp("host")
    machine, _, _ = make_machine("bootc", root)
    kubelet.add_node(NODE, {})
    node_uid = cluster.request("GET", f"/api/v1/nodes/{NODE}")["metadata"]["uid"]
    host = managed_host()
    await api.create(replace(host, spec=replace(host.spec, node_uid=node_uid)))
    flags = [f"--kubeconfig={cluster.kubeconfig}", f"--node-name={NODE}", f"--host-root={root}"]

    async def reported():
        return (await api.get(ManagedHost, NODE)).status.agent

    async with serve(machine, root) as environment:
        command = [sys.executable, "-m", "haulout", "agent", *flags]
        process = await asyncio.create_subprocess_exec(*command, env=environment)
        try:
            await eventually_async(reported)
        finally:
            process.kill()
            await process.wait()
    silent_since = datetime.now(UTC)
    await asyncio.sleep(1.1)  # The API server notes whole seconds.
    blockers = [{"reason": "Rebooting", "message": "waiting for a new boot"}]
    await api.patch(ManagedHost, NODE, {"status": {"blockers": blockers}}, subresource="status")

    report = haulout.json("explain", NODE)["report"]

    assert datetime.fromisoformat(report["writtenAt"]) <= silent_since
    assert (report["stale"], report["ageIsExact"]) == (True, True)
