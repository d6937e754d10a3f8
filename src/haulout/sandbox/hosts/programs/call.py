"""One running program."""

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from haulout.agent.ports import Completed
from haulout.sandbox.hosts.bootc import BootcMachine
from haulout.sandbox.hosts.images import PullError
from haulout.sandbox.hosts.systemd import Process, SystemdMachine

M = TypeVar("M", bound=SystemdMachine)

_TAKES_A_VALUE = ("--format", "--format-version", "--unit", "--property")


def _with_values_joined(argv: Sequence[str]) -> list[str]:
    """The real programs take `--unit NAME` as they do `--unit=NAME`."""
    words = iter(argv)
    return [f"{word}={next(words, '')}" if word in _TAKES_A_VALUE else word for word in words]


class Failed(Exception):
    """Exit 1."""


class Call(Generic[M]):
    """A program is a method of its name. It returns its result, or None when it ends later."""

    def __init__(self, machine: M, argv: Sequence[str]) -> None:
        self.machine = machine
        self.process = Process()
        self.argv = argv = _with_values_joined(argv)
        self.in_container = False
        self.unit_properties: dict[str, str] | None = None
        """Set if it runs in a systemd unit."""
        self.words = [word for word in argv[1:] if not word.startswith("-")]
        self.flags = dict(word.partition("=")[::2] for word in argv[1:] if word.startswith("-"))

    def start(self) -> Process:
        self.proceed(getattr(self, self.argv[0].replace("-", "_")))
        return self.process

    def proceed(self, handler: Callable[[], Completed | None]) -> None:
        if self.process.result is not None:
            return
        try:
            result = handler()
        except Failed as failure:
            result = Completed(1, err=f"error: {failure}\n")
        except PullError as failure:
            result = Completed(1, err=f"error: Switching: Preparing import: Fetching manifest: {failure}\n")
        if result is not None:
            self.process.exit(result)

    def usage(self) -> Completed:
        return Completed(2, err=f"error: unexpected arguments: {' '.join(self.argv)}\n")


class SysrootCall(Call[BootcMachine]):
    """A program that takes the lock of ostree's sysroot."""

    def later(self, seconds: float, handler: Callable[[], Completed | None]) -> Completed | None:
        if not seconds:
            return handler()
        self.machine.sysroot_holder = self.process
        self.machine.after(seconds, lambda: self.proceed(handler))
        return None

    def with_sysroot(self, handler: Callable[[], Completed | None]) -> Completed | None:
        holder = self.machine.sysroot_holder
        if holder is None or holder.result is not None:
            return handler()
        holder.on_exit.append(lambda: self.machine.after(0, lambda: self.proceed(handler)))
        return None
