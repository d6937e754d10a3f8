"""Runs a program on a simulated bootc host."""

from collections.abc import Sequence

from haulout.agent.ports import NOT_FOUND, Completed
from haulout.sandbox.hosts.bootc import BootcMachine, Process
from haulout.sandbox.hosts.programs.bootc import Bootc
from haulout.sandbox.hosts.programs.call import Call
from haulout.sandbox.hosts.programs.ostree import Ostree
from haulout.sandbox.hosts.programs.systemd import Systemd

PROGRAMS: dict[str, type[Call]] = {
    "bootc": Bootc,
    **dict.fromkeys(("ostree", "umount", "restorecon"), Ostree),
    **dict.fromkeys(("systemctl", "systemd-run", "journalctl", "busctl", "env"), Systemd),
}


def execute(machine: BootcMachine, argv: Sequence[str], *, in_container: bool = False) -> Process:
    """`in_container` says that the `container` variable is set."""
    machine.advance()
    machine.commands.append(tuple(argv))
    if not machine.running:
        return Process(Completed(-9))
    if argv[0] not in PROGRAMS:
        return Process(Completed(NOT_FOUND, err=f"{argv[0]}: command not found"))
    call = PROGRAMS[argv[0]](machine, argv)
    call.in_container = in_container
    return call.start()
