"""systemd's commands."""

import json
from collections.abc import Sequence

from haulout.agent.ports import Completed
from haulout.sandbox.hosts import safeguards
from haulout.sandbox.hosts.bootc import GREENBOOT, Generation
from haulout.sandbox.hosts.machine import Power
from haulout.sandbox.hosts.programs.bootc import Bootc
from haulout.sandbox.hosts.programs.call import Call
from haulout.sandbox.hosts.programs.ostree import Ostree


class Systemd(Call):
    def env(self) -> Completed:
        if self.words != ["SYSTEMCTL_SKIP_AUTO_SOFT_REBOOT=1", "systemctl", "reboot"]:
            return self.usage()
        return self.reboot(full=True)

    def systemctl(self) -> Completed:
        machine = self.machine
        match self.words:
            case ["show", "SoftRebootsCount"] if "-P" in self.flags:
                counts = machine.generation >= Generation.BOOTC_1_7
                return Completed(out=f"{machine.soft_reboots}\n" if counts else "")
            case ["is-system-running"]:
                # For as long as pods still run, the kubelet's delay inhibitor keeps a shutdown from PID 1.
                return Completed(out="running\n")
            case ["is-active", *units]:
                states = [self.state_of(unit) for unit in units]
                return Completed(0 if "active" in states else 3, "".join(f"{each}\n" for each in states))
            case ["list-jobs", unit]:
                waiting = unit == GREENBOOT and machine.greenboot_pending
                return Completed(out=f"112 {unit} start waiting\n" * waiting)
            case ["stop", *units]:
                return self.stop(units)
            case ["reboot"]:
                return self.reboot(full=False)
        return self.usage()

    def state_of(self, unit: str) -> str:
        if unit in self.machine.units:
            return "activating"
        return "active" if unit in self.machine.active_units else "inactive"

    def stop(self, units: Sequence[str]) -> Completed:
        machine = self.machine
        missing = [unit for unit in units if self.state_of(unit) == "inactive"]
        for unit in units:
            if unit in machine.units:
                machine.units[unit].exit(Completed(-15))
            elif unit == safeguards.AT_SHUTDOWN and unit in machine.active_units:
                safeguards.at_shutdown(machine)
            machine.active_units.discard(unit)
        errors = "".join(f"Failed to stop {unit}: Unit {unit} not loaded.\n" for unit in missing)
        return Completed(5 if missing else 0, err=errors)

    def reboot(self, *, full: bool) -> Completed:
        if not self.machine.request_reboot():
            return Completed(1, err="Call to Reboot failed: Access denied\n")
        self.machine.full_reboot_requested = full
        return Completed()

    def busctl(self) -> Completed:
        match self.words:
            case ["get-property", *_, "PreparingForShutdown"]:
                return Completed(out=f"b {str(self.machine.power is Power.STOPPING).lower()}\n")
            case ["call", *_, "ListInhibitors"] if self.flags.get("--json") == "short":
                kubelet = ("shutdown", "kubelet", "Kubelet needs time to handle node shutdown", "delay")
                rows = [(*each, 0, 100) for each in (kubelet, *self.machine.inhibitors)]
                return Completed(out=json.dumps({"type": "a(ssssuu)", "data": [rows]}))
        return self.usage()

    def systemd_run(self) -> Completed | None:
        machine, command = self.machine, list(self.argv[1:])
        options: dict[str, str] = {}
        properties: dict[str, str] = {}
        while command and command[0].startswith("-"):
            option, _, value = command.pop(0).partition("=")
            if option == "--property":
                option, _, value = value.partition("=")
                properties[option] = value
            else:
                options[option] = value
        unit = options.get("--unit", "run.service")
        if "--pipe" in options:
            return Completed(1, err="Failed to start transient service unit: Connection reset by peer\n")
        if self.state_of(unit) != "inactive":
            return Completed(1, err=f"Failed to start transient service unit: Unit {unit} already exists.\n")
        if "--remain-after-exit" in options and command == ["true"]:
            machine.active_units.add(unit)
            return Completed(err=f"Running as unit: {unit}\n")
        machine.commands.append(tuple(command))
        child = (Bootc if command[0] == "bootc" else Ostree)(machine, command)
        child.unit_properties = properties

        def collect() -> None:
            result = child.process.result or Completed()
            del machine.units[unit]
            machine.log(unit, result.out + result.err)
            if afterwards := properties.get("ExecStopPost"):
                ended = Ostree(machine, afterwards.removeprefix("-/usr/bin/").split()).start().result
                machine.log(unit, ended.err if ended else "")
            if options.get("--service-type") == "oneshot" and result.code:
                self.process.exit(Completed(1, err=f"Job for {unit} failed.\n"))
            else:  # For any other type, systemd counts death by SIGTERM as a clean exit.
                self.process.exit(Completed(max(result.code, 0), err=f"Running as unit: {unit}\n"))

        machine.units[unit] = child.process
        child.process.on_exit.append(collect)
        child.start()
        return None if "--wait" in options else Completed()

    def journalctl(self) -> Completed:
        machine, flags = self.machine, self.flags
        boot = len(machine.boots) - 1 + int(flags.get("--boot") or 0)
        lines = [
            line for index, unit, line in machine.journal if (index, unit) == (boot, flags.get("--unit"))
        ]
        return Completed(out="".join(f"{line}\n" for line in lines[-int(flags.get("--lines", 1000)) :]))
