"""Plays the agent's `safeguards.sh` on a simulated host, from the files that the agent left there.

The script itself is tested apart, in a shell and on real machines.
"""

import re
import shlex
from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec.structs import replace

from haulout.agent.drivers.bootc.safeguards import FOLDER
from haulout.agent.filesystem import Entry
from haulout.sandbox.hosts.machine import Power, Why

if TYPE_CHECKING:
    from haulout.sandbox.hosts.bootc import BootcMachine

TIMER, SERVICE, AT_SHUTDOWN = UNITS = (
    "haulout-revert.timer",
    "haulout-revert.service",
    "haulout-shutdown.service",
)
_UNIT_FILES = [f"/etc/systemd/system/{name}" for name in (f"timers.target.wants/{TIMER}", TIMER, SERVICE)]


def at_shutdown(machine: "BootcMachine") -> bool:
    """Returns whether it lets a soft reboot go ahead."""
    settings = _settings(machine)
    if not settings:
        return True
    new = next((each for each in machine.entries if each.name == settings["new"]), None)
    for path in _lines(machine, "same-as-default"):
        if new and (entry := machine.files.read(path)):
            new.etc[path] = entry
    with suppress(OSError):
        _restore_files(machine)
        _remove_timer(machine)
    return new is not None


def start_timer(machine: "BootcMachine") -> None:
    enabled, timer, service = map(machine.files.read, _UNIT_FILES)
    if enabled and timer and service and (seconds := re.search(rb"OnActiveSec=(\d+)", timer.data)):
        machine.active_units.add(TIMER)
        machine.after(int(seconds[1]), lambda: _revert(machine))


def _revert(machine: "BootcMachine") -> None:
    files, settings = machine.files, _settings(machine)
    if TIMER not in machine.active_units or machine.power is not Power.UP or not settings:
        return
    # The script goes by the age of its settings. The simulated disk keeps no times, but they are as old as
    # the last request for a reboot, unless the boot ended before that.
    age = machine.now - machine.requested_at.get(settings["boot"], machine.now)
    if machine.boot == settings["boot"] or age > int(settings["within"]):
        return
    if machine.is_inhibited:
        machine.after(10, lambda: _revert(machine))
        return
    old = next((each for each in machine.entries if each.name == settings["old"]), None)
    on_new = machine.booted.name == settings["new"] != settings["old"]
    if not (old and (on_new or (old is machine.booted and _lines(machine, "changed")))):
        return
    if not files.read(f"{FOLDER}/armed"):
        return
    files.remove(f"{FOLDER}/armed")
    boot = len(machine.boots) - 1
    log = [line for index, unit, line in machine.journal if (index, unit) == (boot, "kubelet.service")]
    files.write(f"{FOLDER}/kubelet.log", Entry("\n".join(log).encode(), 0o600))
    machine.greenboot_expects, machine.greenboot_pending = "", False
    machine.set_default(old)
    if not on_new:
        _restore_files(machine)
    files.write(f"{FOLDER}/reverted", Entry(mode=0o600))
    _remove_timer(machine)
    machine.active_units.add(SERVICE)
    machine.full_reboot_requested = True
    machine.reboot(Why.REVERT)


def _restore_files(machine: "BootcMachine") -> None:
    for number, line in enumerate(_lines(machine, "changed"), start=1):
        mode, _, path = line.partition(" ")
        if before := machine.files.read(f"{FOLDER}/before.{number}"):
            machine.files.write(path, replace(before, mode=0o777 if mode == "link" else int(mode, 8)))
        else:
            machine.files.remove(path)


def _remove_timer(machine: "BootcMachine") -> None:
    for path in _UNIT_FILES:
        machine.files.remove(path)


def _lines(machine: "BootcMachine", name: str) -> list[str]:
    entry = machine.files.read(f"{FOLDER}/{name}")
    return entry.data.decode().split("\n")[:-1] if entry else []


def _settings(machine: "BootcMachine") -> dict[str, str]:
    return dict(shlex.split(line)[0].split("=", 1) for line in _lines(machine, "settings"))
