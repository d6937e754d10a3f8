"""The commands of systemd and logind that every host with systemd answers alike."""

import json
from collections.abc import Sequence

from haulout.agent.ports import Completed
from haulout.sandbox.hosts.machine import Power
from haulout.sandbox.hosts.programs.call import Call, M


class Manager(Call[M]):
    def env(self) -> Completed:
        if self.words != ["SYSTEMCTL_SKIP_AUTO_SOFT_REBOOT=1", "systemctl", "reboot"]:
            return self.usage()
        return self.reboot(full=True)

    def systemctl(self) -> Completed:
        match self.words:
            case ["is-system-running"]:
                # For as long as pods still run, the kubelet's delay inhibitor keeps a shutdown from PID 1.
                return Completed(out="running\n")
            case ["is-active", *units]:
                states = [self.state_of(unit) for unit in units]
                return Completed(0 if "active" in states else 3, "".join(f"{each}\n" for each in states))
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

    def transient_unit(self) -> tuple[dict[str, str], dict[str, str], list[str]]:
        """The options, the properties and the command of a `systemd-run`."""
        command = list(self.argv[1:])
        options: dict[str, str] = {}
        properties: dict[str, str] = {}
        while command and command[0].startswith("-"):
            option, _, value = command.pop(0).partition("=")
            if option == "--property":
                option, _, value = value.partition("=")
                properties[option] = value
            else:
                options[option] = value
        return options, properties, command
