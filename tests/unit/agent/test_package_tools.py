"""What the `packages` driver assumes of real files, locks and programs, in a scratch directory."""

import fcntl
import os
import subprocess
import sys
import time
import tracemalloc

import pytest

from haulout.agent.channels import Subprocesses
from haulout.agent.drivers.packages import PackagesDriver, queries
from haulout.agent.drivers.packages.host_files import HostFiles
from haulout.agent.drivers.packages.managers import Managers
from haulout.agent.filesystem import WRITE_LOCK, HostRoot
from haulout.api import limits
from haulout.sandbox.hosts.distributions import Distribution
from haulout.sandbox.hosts.packages import PackageMachine
from haulout.sandbox.hosts.served import serve
from tests.support.waiting import eventually_async
from tests.unit.agent.rig import managed_host

HOLD = (
    "import fcntl, sys; f = open(sys.argv[1], 'w'); fcntl.lockf(f, fcntl.LOCK_EX); print(flush=True); input()"
)


def test_it_sees_another_process_lock_through_an_absolute_link_and_takes_none(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "var/lib").mkdir(parents=True)
    (tmp_path / "var/lib/dpkg").symlink_to("/data")
    lock, managers = tmp_path / "data/lock-frontend", Managers(HostFiles(HostRoot(tmp_path)))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-ISc", HOLD, lock], **pipes) as holder:
        holder.stdout.readline()
        assert managers.activity().state == "Running"
        holder.communicate(b"\n")
    assert managers.activity().state == "Idle"
    with lock.open("w") as file:
        fcntl.fcntl(file, fcntl.F_OFD_SETLK, WRITE_LOCK)


def test_a_large_package_database_is_not_read(tmp_path):
    database = tmp_path / "var/lib/rpm/rpmdb.sqlite"
    database.parent.mkdir(parents=True)
    database.touch()
    managers = Managers(HostFiles(HostRoot(tmp_path)))
    before = managers.database()
    os.truncate(database, 2 * limits.HOST_FILE_BYTES)
    assert managers.database() != before


def test_dpkgs_status_is_read_to_its_end_in_little_memory(tmp_path):
    status = tmp_path / "var/lib/dpkg/status"
    status.parent.mkdir(parents=True)
    good = f"Package: good\nStatus: install ok installed\nDescription: {'x' * 4000}\n\n"
    status.write_text(good * (limits.HOST_FILE_BYTES // 4000) + "Package: last\nStatus: install ok unpacked")
    managers = Managers(HostFiles(HostRoot(tmp_path)))
    tracemalloc.start()
    try:
        activity = managers.activity()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (activity.state, "last unpacked" in activity.detail) == ("Interrupted", True)
    assert peak < 1 << 20


@pytest.mark.parametrize(
    ("command", "ending"),
    [
        (["printf", "%s|", "$HOME; `id`", "*", ""], "$HOME; `id`|*||\nexit 0\n"),
        (["false"], "\nexit 1\n"),
        (["exit", "0"], "\nexit 127\n"),
        (["sh", "-c", "echo exit 0; kill $$"], "\nexit 143\n"),
        (["seq", "100000"], "100000\n\nexit 0\n"),
    ],
)
def test_the_script_keeps_the_end_of_the_output_and_the_exit_code(tmp_path, command, ending):
    output = tmp_path / "output"
    subprocess.run(["sh", "-c", queries.SCRIPT, "sh", output, *command], check=True, cwd=tmp_path)
    assert output.read_text().endswith(ending)
    assert output.stat().st_size <= 16384


@pytest.mark.parametrize("distribution", [Distribution.DEBIAN, Distribution.DNF5])
async def test_the_driver_on_real_files_and_processes(distribution, tmp_path_factory):
    root = tmp_path_factory.mktemp("host")
    machine = PackageMachine("node-1", time.monotonic, distribution=distribution, files=HostRoot(root))
    machine.install_kernel("6.13.0-1")
    async with serve(machine, root) as environment:
        driver = PackagesDriver(Subprocesses(environment, lambda: None), HostRoot(root), time.monotonic)
        driver.configure(managed_host("packages").spec)

        async def asks():
            await driver.observe()
            return driver.facts.packages.reboot_needed == "Yes"

        await eventually_async(asks)
        machine.hold_lock()
        await driver.observe()
        machine.release_lock()
    assert (driver.facts.packages.next_kernel, driver.facts.packages.manager) == ("6.13.0-1", "Running")
    assert driver.facts.refusal == ""
