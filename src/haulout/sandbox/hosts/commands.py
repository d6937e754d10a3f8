"""Runs a program on a simulated host."""

from collections.abc import Sequence
from typing import Any

from haulout.agent.ports import NOT_FOUND, Completed
from haulout.sandbox.hosts.bootc import BootcMachine
from haulout.sandbox.hosts.programs.bootc import Bootc
from haulout.sandbox.hosts.programs.call import Call
from haulout.sandbox.hosts.programs.ostree import Ostree
from haulout.sandbox.hosts.programs.packages import PackageHost
from haulout.sandbox.hosts.programs.systemd import Systemd
from haulout.sandbox.hosts.systemd import Process, SystemdMachine

Programs = dict[str, type[Call[Any]]]

_BOOTC: Programs = {
    "bootc": Bootc,
    **dict.fromkeys(("ostree", "umount", "restorecon"), Ostree),
    **dict.fromkeys(("systemctl", "systemd-run", "journalctl", "busctl", "env"), Systemd),
}
_PACKAGES: Programs = dict.fromkeys(("systemctl", "systemd-run", "busctl", "env", "apt-config"), PackageHost)


def programs_of(machine: SystemdMachine) -> Programs:
    return _BOOTC if isinstance(machine, BootcMachine) else _PACKAGES


def execute(machine: SystemdMachine, argv: Sequence[str], *, in_container: bool = False) -> Process:
    """`in_container` says that the `container` variable is set."""
    machine.advance()
    machine.commands.append(tuple(argv))
    if not machine.running:
        return Process(Completed(-9))
    programs = programs_of(machine)
    if argv[0] not in programs:
        return Process(Completed(NOT_FOUND, err=f"{argv[0]}: command not found"))
    call = programs[argv[0]](machine, argv)
    call.in_container = in_container
    return call.start()
