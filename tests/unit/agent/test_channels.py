"""Real subprocesses and a real socket, with a simulated machine at the other end."""

import asyncio
import json
import socket
import time

import pytest

from haulout.agent.channels import DEAD_SOCKET_SECONDS, DeadSocket, Subprocesses, UnixHttp, invocation
from haulout.agent.drivers.bootc import BootcDriver
from haulout.agent.drivers.bottlerocket import BottlerocketDriver
from haulout.agent.filesystem import HostRoot
from haulout.agent.ports import TIMED_OUT, NoReply
from haulout.sandbox.hosts.bootc import BootcMachine
from haulout.sandbox.hosts.bottlerocket import BottlerocketMachine
from haulout.sandbox.hosts.machine import Timing
from haulout.sandbox.hosts.served import serve
from tests.support.catalog import Catalog
from tests.support.waiting import eventually_async

IMAGE = "registry.example/os:stable"


@pytest.fixture
def root(tmp_path_factory):
    """Short, because the path of a socket is limited."""
    return tmp_path_factory.mktemp("host")


@pytest.fixture
def bootc(root):
    catalog = Catalog()
    catalog.publish(IMAGE)
    timing = Timing(download=3600)
    machine = BootcMachine(
        "node", time.monotonic, catalog.look_up, IMAGE, files=HostRoot(root), timing=timing
    )
    catalog.publish(IMAGE)
    return machine


def test_entering_the_host_passes_on_nothing_of_the_pods_environment():
    line, environment = invocation(("bootc", "status"), {"container": "oci", "TOKEN": "x"}, enter_host=True)
    assert " ".join(line) == "nsenter --target=1 --mount --pid --cgroup --setuid=0 --setgid=0 -- bootc status"
    assert environment.keys() == {"PATH", "LC_ALL"}


async def test_commands_inherit_all_but_the_container_variable(bootc, root):
    assert invocation(("bootc",), {"container": "oci", "A": "b"}, enter_host=False) == (
        ("bootc",),
        {"A": "b"},
    )
    async with serve(bootc, root) as environment:
        commands = Subprocesses(environment | {"container": "oci"}, lambda: None)
        result = await commands.run("bootc", "status", "--format=json")
    assert json.loads(result.out)["status"]["type"] == "bootcHost"


async def test_a_command_that_hangs_times_out_and_a_job_announces_its_end(bootc, root):
    ended = asyncio.Event()
    async with serve(bootc, root) as environment:
        commands = Subprocesses(environment, ended.set)
        job = await commands.start("systemd-run", "--wait", "--unit=pull.service", "bootc", "upgrade")
        await eventually_async(lambda: bootc.units)
        hasty = Subprocesses(environment, ended.set, timeout=0.2)
        assert ((await hasty.run("bootc", "status")).code, job.result) == (TIMED_OUT, None)
        await commands.run("systemctl", "stop", "pull.service")
        await ended.wait()
    assert job.result is not None


async def test_each_driver_refuses_a_host_of_the_other_kind(bootc, root):
    nothing = Subprocesses({"PATH": str(root / "empty")}, lambda: None)
    http = UnixHttp(root / "run/api.sock")
    for driver in BootcDriver(nothing, bootc.files), BottlerocketDriver(http, bootc.files, time.monotonic):
        await driver.observe()
        assert (driver.facts.foreign, driver.facts.boot) == (True, bootc.boot)
        assert driver.facts.refusal.startswith("not a ")


async def test_a_connection_that_closes_is_no_reply(root):
    machine = BottlerocketMachine("node", time.monotonic, {}, "1.0.0", files=HostRoot(root))
    machine.dies_before_reply = True
    async with serve(machine, root):
        with pytest.raises(NoReply):
            await UnixHttp(root / "run/api.sock").request("POST", "/actions/reboot")
    assert len(machine.requests) == 1


async def test_a_socket_is_dead_only_after_minutes_with_no_answer(root):
    machine = BottlerocketMachine("node", time.monotonic, {}, "1.0.0", files=HostRoot(root))
    path, now = root / "run/api.sock", 0
    http = UnixHttp(path, lambda: now)
    for _ in range(2):
        async with serve(machine, root):
            assert (await http.request("GET", "/os")).status == 200
        with socket.socket(socket.AF_UNIX) as abandoned:
            abandoned.bind(str(path))
        for pause in (1000, DEAD_SOCKET_SECONDS - 1):
            now += pause
            with pytest.raises(ConnectionError):
                await http.request("GET", "/os")
    now += 1
    with pytest.raises(DeadSocket):
        await http.request("GET", "/os")
