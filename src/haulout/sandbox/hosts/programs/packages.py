"""The programs of a simulated package host."""

import re

from haulout.agent.drivers.packages.queries import SCRIPT
from haulout.agent.filesystem import Entry
from haulout.agent.ports import NOT_FOUND, Completed
from haulout.sandbox.hosts.distributions import Distribution
from haulout.sandbox.hosts.memory import read_tree
from haulout.sandbox.hosts.packages import PackageMachine
from haulout.sandbox.hosts.programs.manager import Manager


class PackageHost(Manager[PackageMachine]):
    def apt_config(self) -> Completed:
        match self.words:
            case ["shell", variable, key] if key.endswith("/b"):
                parts = read_tree(self.machine.files, "/etc/apt/apt.conf.d").values()
                text = "\n".join(part.data.decode() for part in parts)
                values = re.findall(rf'^{re.escape(key[:-2])} "(\w+)";', text, re.MULTILINE)
                return Completed(out="".join(f"{variable}='{value}'\n" for value in values[-1:]))
        return self.usage()

    def systemd_run(self) -> Completed | None:
        """Only for the agent's script, which keeps a command's output and exit code in a file."""
        machine = self.machine
        options, properties, words = self.transient_unit()
        unit = options["--unit"]
        if self.state_of(unit) != "inactive":
            return Completed(1, err=f"Failed to start transient service unit: Unit {unit} already exists.\n")
        # systemd replaces each variable, and none is set.
        expanded = [re.sub(r"\$(\$)|\$\{\w+\}|^\$\w+$", r"\1", word) for word in words]
        if expanded[:4] != ["sh", "-c", SCRIPT, "sh"]:
            return self.usage()
        output, *command = expanded[4:]
        machine.commands.append(tuple(command))
        if result := self.outcome_of(command):
            machine.files.write(output, Entry(f"{result.out}{result.err}\nexit {result.code}\n".encode()))
            return Completed(err=f"Running as unit: {unit}\n")
        machine.units[unit] = self.process
        self.process.on_exit.append(lambda: machine.units.__delitem__(unit))
        timed_out = Completed(1, err=f"Job for {unit} failed because a timeout was exceeded.\n")
        machine.after(float(properties["TimeoutStartSec"]), lambda: self.process.exit(timed_out))
        return None

    def outcome_of(self, command: list[str]) -> Completed | None:
        machine = self.machine
        match [command[0].rpartition("/")[2], *command[1:]]:
            case [name, *arguments] if name in machine.programs:
                return machine.programs[name](arguments)
            case ["true" | "false" as name]:
                return Completed(int(name == "false"))
            case ["test", "-e" | "-f", path]:
                return Completed(int(not machine.exists(path)))
            case ["dnf", "needs-restarting", "-r"] if machine.has_dnf:
                return self.needs_restarting()
        return Completed(NOT_FOUND, err=f"sh: exec: {command[0]}: not found\n")

    def needs_restarting(self) -> Completed:
        machine = self.machine
        loading = "Updating and loading repositories:\n" * (machine.distribution is Distribution.DNF5)
        if machine.dnf_error:
            return Completed(1, f"{loading}{machine.dnf_error}\n")
        if not machine.asking:
            nothing = "No core libraries or services have been updated since boot-up."
            return Completed(0, f"{loading}{nothing}\nReboot should not be necessary.\n")
        names = "".join(f"  * {name}\n" for name in sorted(set(machine.asking)))
        updated = f"Core libraries or services have been updated since boot-up:\n{names}"
        return Completed(1, f"{loading}{updated}\nReboot is required to fully utilize these updates.\n")
