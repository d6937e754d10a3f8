"""What the planner must know about a cause of disruption. Each Method in `disruption/methods/` has these."""

from dataclasses import dataclass
from typing import NamedTuple

from haulout.api.host import Cause
from haulout.api.packages import Kernels
from haulout.api.release import Goal


@dataclass(frozen=True, kw_only=True)
class Traits:
    """None has a default, so a new cause must decide each of them."""

    cause: Cause
    reboots: bool
    """Its attempts may be granted a reboot."""
    planned: bool
    """It drains by the rules and gives way to a repair, which is the one cause that is not planned."""
    lends: bool
    """It hands the drained node to a person who is waiting for it, and who decides when it comes back."""
    changes_release: bool
    """It stages a release or files, and the host must come back on them."""
    judges_release: bool
    """Its outcomes count for or against the release, and slow start applies to it."""
    applies_installed: bool
    """Its reboot applies what the host's own tools have installed. Its needs name the kernels."""
    goes_back: bool
    """It returns hosts to what they ran before, so other pools and other people's upgrades do not hold it."""
    served_by_update: bool
    """An update that is under way does the same job."""

    @property
    def is_rollout(self) -> bool:
        """Haulout reboots the host at a time of its own choosing, so pauses and windows hold it."""
        return self.planned and self.reboots

    @property
    def holds_later_needs(self) -> bool:
        """The host's less urgent needs wait for it, whatever their own gates say.

        A plain reboot would apply installed updates too, past whatever holds them.
        """
        return self.lends or self.applies_installed


class Need(NamedTuple):
    """One cause for which a host should be taken out of service."""

    cause: Cause
    goal: Goal | None = None
    out_of_service: bool = False
    """The host cannot serve, as after a failed update, so it waits neither for a window nor for health."""
    request: int = 0
    """For a one-off request: its serial."""
    kernels: Kernels | None = None

    @property
    def to_stage(self) -> Goal | None:
        """A package host has installed its kernel already."""
        return None if self.kernels else self.goal
