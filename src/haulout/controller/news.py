"""What is worth telling people about a write.

News is the difference between an object before a conditional write and after it. Only one controller can
make that write, and only once, so neither a restart nor a new leader tells anything again.
"""

import re
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

import msgspec

from haulout.api.host import Cause, ManagedHost
from haulout.api.meta import Condition, Object
from haulout.api.patch import merged
from haulout.api.pool import HostPool
from haulout.api.state import HostPoolState, HostRevision, StateSpec
from haulout.api.text import printable
from haulout.plan.core.actions import Patch
from haulout.plan.core.reasons import bounded, sentences, short, some
from haulout.plan.pools.unreadable import PoolOutline

FindRevision = Callable[[str], HostRevision | None]

_TITLE_LENGTH = 200
_BODY_LENGTH = 1500
# Each chat service escapes in its own way, if at all, and none gives a meaning to the full-width forms.
_FULL_WIDTH = 0xFEE0
_INERT = {ord(sign): chr(ord(sign) + _FULL_WIDTH) for sign in "@<>[]{}*_~|\\#&$^"} | {ord("`"): "'"}
# The colon that opens an emoji's name or a link. Those in a digest or in a time of day stay.
_ACTIVE_COLON = re.compile(r":(?=//|(?!\d\d:)[\w+-]+:)")


class News(NamedTuple):
    level: Literal["info", "success", "warning", "failure"]
    title: str
    body: str

    def as_text(self, cluster: str) -> "News":
        """One line each, which no receiver reads as markup, a mention, an emoji or a template."""
        title = f"{self.title} ({cluster})" if cluster else self.title
        return News(self.level, _inert(title, _TITLE_LENGTH), _inert(self.body, _BODY_LENGTH))


def _inert(text: str, length: int) -> str:
    plain = bounded(printable(text), length).translate(_INERT)
    return _ACTIVE_COLON.sub(chr(ord(":") + _FULL_WIDTH), plain)


def news_of_patch(write: Patch, revision: FindRevision) -> Iterator[News]:
    """For a patch that has been stored."""
    before = write.object
    if isinstance(before, HostPoolState | HostPool | PoolOutline | ManagedHost):
        after = msgspec.convert(merged(msgspec.to_builtins(before), write.patch), type(before))
        yield from news_of(before, after, revision)


def news_of(before: Object, after: Object, revision: FindRevision) -> Iterator[News]:
    match before, after:
        case HostPoolState() as old, HostPoolState() as new:
            yield from _of_state(new.name, old.spec, new.spec, revision)
            yield from _of_package_round(new.name, old.spec, new.spec)
        case (HostPool() | PoolOutline()) as was, (HostPool() | PoolOutline()) as now:
            yield from _of_conditions(now.name, was.status.conditions, now.status.conditions)
        case ManagedHost() as earlier, ManagedHost() as later if _repair(later) not in ("", _repair(earlier)):
            symptom = f"It has {later.spec.unhealthy.symptom}" if later.spec.unhealthy else ""
            body = sentences(f"Node {later.name} has a slot for its repair", symptom)
            yield News("warning", f"Repair began in pool {later.spec.pool}", body)


def _repair(host: ManagedHost) -> str:
    attempt = host.spec.attempt
    return attempt.id if attempt and attempt.cause is Cause.REPAIR else ""


def _of_state(pool: str, old: StateSpec, new: StateSpec, revision: FindRevision) -> Iterator[News]:
    def named(name: str) -> str:
        found = revision(name)
        return f"{name} ({short(found.goal.release.id)})" if found else name

    if new.history:
        latest = new.history[-1]
        # A target that only changes its name keeps its serial.
        earlier = next((entry for entry in old.history[-1:] if entry.order == latest.order), None)
        if earlier is None:
            body = f"The target is now {named(latest.revision)}. The cause is {latest.cause}."
            yield News("info", f"Rollout started in pool {pool}", body)
        if latest.deployed_at and not (earlier and earlier.deployed_at):
            body = f"Every host runs {named(latest.revision)}."
            yield News("success", f"Rollout finished in pool {pool}", body)
    if new.pending not in ("", old.pending):
        body = f"Revision {named(new.pending)} waits for the pool's owner. See `haulout pending {pool}`."
        yield News("info", f"Rollout pending in pool {pool}", body)


def _of_package_round(pool: str, old: StateSpec, new: StateSpec) -> Iterator[News]:
    began = old.package_round
    if began is None and new.package_round is not None:
        body = f"Haulout is rebooting the hosts that need it. See `haulout status {pool}`."
        yield News("info", f"Package updates started in pool {pool}", body)
    elif began is not None and new.package_round is None:
        latest = {each.host: each for each in new.outcomes if each.order > began}
        failed = [name for name, outcome in latest.items() if not outcome.succeeded]
        trouble = f"The update did not succeed on {some(failed)}. See `haulout history {pool}`"
        body = sentences("No host has a reboot still to come", trouble if failed else "")
        yield News("warning" if failed else "success", f"Package updates finished in pool {pool}", body)


def _of_conditions(pool: str, old: tuple[Condition, ...], new: tuple[Condition, ...]) -> Iterator[News]:
    # A halted pool is stalled too, which is no further news.
    if halt := _halt(new):
        if not _halt(old):
            yield News("failure", f"Rollout halted in pool {pool}", f"Why: {halt.message}")
    elif (stall := _stall(new)) and (_halt(old) or not _stall(old)):
        yield News("warning", f"Pool {pool} is stalled", f"Why: {stall.message}")


def _halt(conditions: tuple[Condition, ...]) -> Condition | None:
    signs = (("Degraded", "RolloutHalted"), ("UpToDate", "Halted"))
    return next((each for each in conditions if (each.type, each.reason) in signs), None)


def _stall(conditions: tuple[Condition, ...]) -> Condition | None:
    return next((each for each in conditions if (each.type, each.status) == ("Stalled", "True")), None)
