"""systemd's commands on a bootc host."""

from collections.abc import Sequence

from haulout.agent.ports import Completed
from haulout.sandbox.hosts import safeguards
from haulout.sandbox.hosts.bootc import GREENBOOT, BootcMachine, Generation
from haulout.sandbox.hosts.programs.bootc import Bootc
from haulout.sandbox.hosts.programs.manager import Manager
from haulout.sandbox.hosts.programs.ostree import Ostree


class Systemd(Manager[BootcMachine]):
    def systemctl(self) -> Completed:
        machine = self.machine
        match self.words:
            case ["show", "SoftRebootsCount"] if "-P" in self.flags:
                counts = machine.generation >= Generation.BOOTC_1_7
                return Completed(out=f"{machine.soft_reboots}\n" if counts else "")
            case ["list-jobs", unit]:
                waiting = unit == GREENBOOT and machine.greenboot_pending
                return Completed(out=f"112 {unit} start waiting\n" * waiting)
        return super().systemctl()

    def stop(self, units: Sequence[str]) -> Completed:
        if safeguards.AT_SHUTDOWN in self.machine.active_units.intersection(units):
            safeguards.at_shutdown(self.machine)
        return super().stop(units)

    def systemd_run(self) -> Completed | None:
        machine = self.machine
        options, properties, command = self.transient_unit()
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
