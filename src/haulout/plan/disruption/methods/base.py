"""One reason to take a host out of service."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from haulout.api.host import Attempt, Origin, Step
from haulout.plan.core.reasons import Reason
from haulout.plan.disruption.steps.attempts import HostStep
from haulout.plan.model.causes import Need, Traits
from haulout.plan.model.cluster import Pass
from haulout.plan.model.host import Host
from haulout.plan.model.pool import Pool

Handler = Callable[[Pass, Pool, HostStep, Attempt], None]


@dataclass(frozen=True, kw_only=True)
class Method(Traits):
    find: Callable[[Pass, Pool, list[Host]], Iterable[tuple[Host, Need | Reason]]]
    """Which of the hosts need it. A Reason says that a host would need it, and why it cannot have it."""
    origins: Callable[[Pass, Pool, Host, Need], Iterable[Origin]]
    """Why the host needs it and who asked, for its history. It is called once, as the slot is given."""
    steps: Mapping[Step, Handler]
    later_origins: Callable[[Pass, Host], Iterable[Origin]] = lambda run, host: ()
    """More for its history, asked for in every pass of the attempt. Each is noted once."""
