"""When a condition last changed, for every kind that has conditions."""

from datetime import datetime

from haulout.api.meta import Condition, Truth


def transition_time(old: Condition | None, status: Truth, now: datetime) -> datetime:
    """A new reason or message is no transition. Kubernetes keeps such times in whole seconds."""
    return old.last_transition_time if old and old.status == status else now.replace(microsecond=0)
