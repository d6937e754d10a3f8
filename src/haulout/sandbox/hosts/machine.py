"""What all simulated hosts share: power, time, and a record of every boot."""

import heapq
import itertools
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

from haulout.agent.filesystem import Entry, FileSystem
from haulout.agent.ports import Clock
from haulout.sandbox.hosts.memory import MemoryFiles, read_tree, replace_tree

POISON = "# This file makes a simulated host unhealthy.\n"
"""A host that boots with this line in any file under /etc comes up unhealthy."""
KUBELET_POISON = "# This file keeps a simulated host's kubelet from starting.\n"


class Fate(StrEnum):
    """What happens to a host that boots a release. On Bottlerocket, every fallback is the boot loader's."""

    GOOD = "good"
    GREENBOOT = "greenboot"
    """Comes up unhealthy a few times, then is rolled back."""
    BOOT_LOADER = "boot-loader"
    """Does not start, and the previous entry is chosen."""
    FINALIZATION = "finalization"
    """Never becomes a boot entry."""
    HANG = "hang"
    UNHEALTHY = "unhealthy"
    KUBELET = "kubelet"
    """Boots, but its kubelet does not start, and so neither does the agent."""
    CRASH = "crash"
    """Comes up healthy, and soon reboots by itself, once."""


class Power(StrEnum):
    UP = "up"
    STOPPING = "stopping"
    """Shutting down. The agent and the kubelet still run."""
    BOOTING = "booting"
    HUNG = "hung"
    OFF = "off"


class Why(StrEnum):
    INSTALLED = "installed"
    REQUESTED = "requested"
    """Through the host's commands or API, as the agent does it."""
    ADMINISTRATOR = "administrator"
    POWER_CUT = "power cut"
    GREENBOOT = "greenboot"
    TIMER = "update timer"
    REVERT = "revert"
    """The timer that the agent left for the new boot."""
    CRASH = "crash"


@dataclass(frozen=True)
class Boot:
    at: float
    id: str
    """As the agent reports it."""
    why: Why
    release: str
    soft: bool = False


@dataclass(frozen=True)
class Timing:
    download: float = 2
    shutdown: float = 1
    boot: float = 2
    failing: float = 3
    """How long a boot lasts that greenboot or a crash ends."""
    action: float = 0.1
    """A Bottlerocket action other than a download."""
    configure: float = 0.1
    """Until Bottlerocket's configuration files follow a change of settings."""


class Machine(ABC):
    def __init__(self, name: str, clock: Clock, files: FileSystem | None, timing: Timing | None) -> None:
        self.name = name
        self.clock = clock
        self.files = files or MemoryFiles()
        self.timing = timing or Timing()
        self.power = Power.BOOTING
        self.healthy = False
        """Whether a kubelet would be Ready. Each boot decides it anew; set it to break a running host."""
        self.kubelet_broken = False
        """The kubelet does not start in this boot, so nothing reports and no pod runs."""
        self.boot_id = ""
        """The kernel's, which a soft reboot keeps."""
        self.soft_reboots = 0
        self.boots: list[Boot] = []
        """The first is the installation. A boot that hangs is here too."""
        self.requests: list[str] = []
        """The boot in which each request for a reboot was made."""
        self.requested_at: dict[str, float] = {}
        """By boot: when the latest of them was made."""
        self.fates: dict[str, Fate] = {}
        """By release: what happens on this machine, whatever happens on others."""
        self.ignores_reboots = False
        """Requests succeed, and nothing follows."""
        self.refuses_reboots = False
        self.stopping_for: Why | None = None
        self.listeners: list[Callable[[Machine], None]] = []
        """Called after each change of `power`."""
        self.on_schedule: Callable[[], None] = lambda: None
        """Called when `next_event` may have come closer."""
        self._events: list[tuple[float, int, Callable[[], None]]] = []
        self._order = itertools.count()
        self._event_time: float | None = None
        self._crashed: set[str] = set()

    @property
    @abstractmethod
    def release(self) -> str:
        """The booted release as a pool names it: the index's digest if there is one, or the version."""

    @property
    @abstractmethod
    def staged_release(self) -> str | None: ...

    @property
    @abstractmethod
    def next_release(self) -> str:
        """What a clean reboot would try now."""

    @property
    def boot(self) -> str:
        return f"{self.boot_id}/{self.soft_reboots}" if self.soft_reboots else self.boot_id

    @property
    def running(self) -> bool:
        return self.power in (Power.UP, Power.STOPPING)

    @property
    def runs_pods(self) -> bool:
        return self.running and not self.kubelet_broken

    @property
    def now(self) -> float:
        return self.clock() if self._event_time is None else self._event_time

    @property
    def next_event(self) -> float | None:
        return self._events[0][0] if self._events else None

    def etc(self) -> dict[str, Entry]:
        return read_tree(self.files, "/etc")

    def advance(self) -> None:
        """Lets everything happen that is due by the clock."""
        while self._event_time is None and self._events and self._events[0][0] <= self.clock():
            self._event_time, _, happen = heapq.heappop(self._events)
            try:
                happen()
            finally:
                self._event_time = None

    def after(self, seconds: float, happen: Callable[[], None]) -> None:
        """Schedules something that the end of this boot cancels."""
        heapq.heappush(self._events, (self.now + seconds, next(self._order), happen))
        self.on_schedule()

    def request_reboot(self) -> bool:
        if self.refuses_reboots:
            return False
        self.requests.append(self.boot)
        self.requested_at[self.boot] = self.now
        if not self.ignores_reboots:
            self.reboot(Why.REQUESTED)
        return True

    def reboot(self, why: Why = Why.ADMINISTRATOR) -> None:
        """A clean shutdown and a boot."""
        if self.power is Power.UP:
            self.stopping_for = why
            self.after(self.timing.shutdown, lambda: self._restart(why, soft=self._shut_down()))
            self._set_power(Power.STOPPING)

    def power_cut(self) -> None:
        """The power goes and returns. This also revives a machine that hangs or is off."""
        self._restart(Why.POWER_CUT)

    def power_off(self) -> None:
        self._halt(Power.OFF)

    def _halt(self, power: Power) -> None:
        self._events.clear()
        self.healthy = False
        self._lose_memory()
        self._set_power(power)

    def _restart(self, why: Why, *, soft: bool = False) -> None:
        self._halt(Power.BOOTING)
        self.after(self.timing.boot, lambda: self._start(why, soft=soft))

    def _start(self, why: Why, *, soft: bool = False) -> None:
        self.stopping_for = None
        self.soft_reboots = self.soft_reboots + 1 if soft else 0
        if not soft:
            self.boot_id = str(uuid.uuid5(uuid.NAMESPACE_DNS, f"{len(self.boots)}.{self.name}"))
            replace_tree(self.files, "/run", {})
            self.files.write("/proc/sys/kernel/random/boot_id", Entry(f"{self.boot_id}\n".encode()))
        fate = self._load()
        self.boots.append(Boot(self.now, self.boot, why, self.release, soft))
        etc = b"".join(entry.data for entry in self.etc().values())
        self.kubelet_broken = fate is Fate.KUBELET or KUBELET_POISON.encode() in etc
        self.healthy = fate in (Fate.GOOD, Fate.CRASH) and not (self.kubelet_broken or POISON.encode() in etc)
        if fate is not Fate.HANG:
            self._start_services()
        if fate is Fate.CRASH and self.release not in self._crashed:
            self._crashed.add(self.release)
            self.after(self.timing.failing, lambda: self._restart(Why.CRASH))
        self._set_power(Power.HUNG if fate is Fate.HANG else Power.UP)

    def _set_power(self, power: Power) -> None:
        self.power = power
        for listener in self.listeners:
            listener(self)

    def _start_services(self) -> None:  # noqa: B027
        """What happens once a boot has reached user space."""

    @abstractmethod
    def _shut_down(self) -> bool:
        """The work of a clean shutdown. Returns whether only user space restarts."""

    @abstractmethod
    def _lose_memory(self) -> None:
        """Drops whatever does not outlive a boot."""

    @abstractmethod
    def _load(self) -> Fate:
        """The boot loader's work. Returns the fate of the release that it ends up on."""
