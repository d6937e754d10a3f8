"""What the simulated hosts that run programs under systemd share."""

from collections.abc import Callable
from dataclasses import dataclass, field

from haulout.agent.filesystem import FileSystem
from haulout.agent.ports import Clock, Completed
from haulout.sandbox.hosts.machine import Machine, Timing


@dataclass
class Process:
    result: Completed | None = None
    on_exit: list[Callable[[], None]] = field(default_factory=list)

    def exit(self, result: Completed) -> None:
        if self.result is None:
            self.result = result
            for callback in self.on_exit:
                callback()


class SystemdMachine(Machine):
    """`commands.execute` runs its programs."""

    def __init__(self, name: str, clock: Clock, files: FileSystem | None, timing: Timing | None) -> None:
        super().__init__(name, clock, files, timing)
        self.active_units: set[str] = set()
        """Services and timers that are running, such as another updater's."""
        self.inhibitors: list[tuple[str, str, str, str]] = []
        """What each one inhibits, who holds it, why, and its mode. A boot ends them."""
        self.commands: list[tuple[str, ...]] = []
        self.units: dict[str, Process] = {}
        """The transient ones that are at work."""
        self.full_reboot_requested = False

    @property
    def is_inhibited(self) -> bool:
        return any("shutdown" in what and mode == "block" for what, _, _, mode in self.inhibitors)

    def request_reboot(self) -> bool:
        """As since systemd 257, a block inhibitor binds root too."""
        return not self.is_inhibited and super().request_reboot()
