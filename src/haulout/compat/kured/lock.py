"""kured's lock, which is an annotation of a DaemonSet."""

import msgspec

from haulout.api.text import is_name
from haulout.compat.kured.installation import Installation, shown
from haulout.compat.kured.settings import Settings


class _Holder(msgspec.Struct):
    node: str = msgspec.field(name="nodeID", default="")


class _Lock(_Holder):
    """Has `locks` instead of `nodeID` if the concurrency is above 1."""

    max_owners: int | None = msgspec.field(name="maxOwners", default=None)
    locks: list[_Holder] | None = None


def pause_if_locked(kured: Installation, settings: Settings, everyone: list[Installation]) -> None:
    key, name, namespace = map(settings.text, ("lock-annotation", "ds-name", "ds-namespace"))
    keeper = next((each for each in everyone if (each.namespace, each.name) == (namespace, name)), None)
    for each in (kured, keeper or kured):
        if key in each.annotations and (problem := _problem(each.annotations[key])):
            kured.pauses.append(problem)
            return
    if kured.live and not (keeper and keeper.live):
        kured.pauses.append(
            f"kured keeps its lock on DaemonSet {shown(f'{namespace}/{name}')}, which is not in the input. "
            "Make sure that nobody holds it"
        )
    elif not kured.live:
        kured.warnings.append(
            f"only the cluster shows kured's lock. If its DaemonSet has the annotation {shown(key)}, a node "
            "may be rebooting, or someone has stopped all reboots: import that DaemonSet instead"
        )


def _problem(annotation: str) -> str | None:
    """A TTL is not compared with this machine's clock: a lock that has expired may still mark a dead node."""
    try:
        lock = msgspec.json.decode(annotation, type=_Lock)
    except (msgspec.DecodeError, RecursionError):
        return "kured's lock is set to something that it cannot read, which stops its reboots. Find out why"
    if lock.max_owners is not None and not lock.locks and not lock.node:
        return None
    holders = [holder.node for holder in lock.locks or [lock]]
    if "manual" in holders or not all(map(is_name, holders)):
        return "someone has taken kured's lock by hand, to stop all reboots. Find out why"
    return (
        f"kured's lock is held by {', '.join(holders)}, which may be cordoned or rebooting. Let kured "
        "finish before you remove it"
    )
