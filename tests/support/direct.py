"""The real agent and drivers on a simulated machine in the same process. Nothing here ever suspends."""

from haulout.agent.agent import Agent, Pace
from haulout.agent.drivers.base import Driver
from haulout.agent.drivers.bootc import BootcDriver
from haulout.agent.drivers.bottlerocket import BottlerocketDriver
from haulout.agent.drivers.packages import PackagesDriver
from haulout.agent.filesystem import FileSystem
from haulout.agent.ports import TIMED_OUT, Completed, Job, Reply
from haulout.api import names
from haulout.kube.interface import Api
from haulout.sandbox.hosts.bootc import BootcMachine
from haulout.sandbox.hosts.bottlerocket import BottlerocketMachine
from haulout.sandbox.hosts.commands import execute
from haulout.sandbox.hosts.machine import Machine
from haulout.sandbox.hosts.packages import PackageMachine
from haulout.sandbox.hosts.systemd import SystemdMachine


class DirectCommands:
    def __init__(self, machine: SystemdMachine) -> None:
        self.machine = machine

    async def run(self, *argv: str) -> Completed:
        process = execute(self.machine, argv)
        timed_out = Completed(TIMED_OUT, err="timed out")
        process.exit(timed_out)
        return process.result or timed_out

    async def start(self, *argv: str) -> Job:
        return execute(self.machine, argv)


class DirectHttp:
    def __init__(self, machine: BottlerocketMachine) -> None:
        self.machine = machine

    async def request(self, method: str, path: str, body: bytes = b"") -> Reply:
        return self.machine.request(method, path, body)


def driver_for(machine: Machine, files: FileSystem | None = None) -> Driver:
    files = files or machine.files
    if isinstance(machine, BootcMachine):
        return BootcDriver(DirectCommands(machine), files)
    if isinstance(machine, PackageMachine):
        return PackagesDriver(DirectCommands(machine), files, machine.clock)
    assert isinstance(machine, BottlerocketMachine)
    return BottlerocketDriver(DirectHttp(machine), files, machine.clock)


def attach(
    machine: Machine, api: Api, namespace: str = names.DEFAULT_NAMESPACE, pace: Pace | None = None
) -> Agent:
    """A newly started agent. To kill one, drop it: it keeps nothing but what is in `machine.files`."""
    return Agent(api, namespace, driver_for(machine), machine.files, machine.clock, pace or Pace())
