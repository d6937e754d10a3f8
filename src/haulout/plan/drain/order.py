"""What a drain is asked to do."""

from dataclasses import dataclass
from datetime import datetime

from haulout.api.meta import Object


@dataclass(frozen=True)
class DrainOrder:
    id: str
    """A drain with a new id forgets the answers to earlier evictions."""
    started: datetime
    """When evictions may begin. `WaitCompleted` timeouts count from here."""
    delete_pods: bool = False
    """Delete instead of evicting, past PodDisruptionBudgets."""
    unreachable: bool = False
    """The kubelet is gone, so wait neither for terminating pods nor for volumes."""
    wait_for_unmanaged: bool = False
    """A pod with no controller is waited for, unless a label or a rule covers it."""
    staying: frozenset[str] = frozenset()
    """The keys of Haulout's own controller pods that have nowhere else to run."""
    only: frozenset[str] | None = None
    """While the drain cannot finish: the keys of the only pods that may be asked to leave."""
    pool: str = ""
    """Recorded on the pods that it detaches."""
    urgent: bool = False
    """The host goes down whether or not the drain ends, so a pod that cannot be surged is evicted."""

    # The rest is for `haulout drain`.
    by_hand: bool = False
    """A pod that cannot be surged fails the drain before it begins, and `delete_pods` waits for surges."""
    surge_all: bool = False
    """Surge every pod that allows it, and evict the others."""
    grace_seconds: int | None = None
    pod_selector: str = ""
    protect_unmanaged: bool = False
    protect_empty_dirs: bool = False
    without: frozenset[type[Object]] = frozenset()
    """Kinds that the user may not list. DaemonSets are then taken to exist, and volumes are not awaited."""
