"""Pauses a medik8s NodeHealthCheck while an upgrade covers its nodes."""

from datetime import datetime, timedelta

import msgspec

from haulout.api import names
from haulout.api.external.core import Node
from haulout.api.external.medik8s import NodeHealthCheck
from haulout.api.meta import Model
from haulout.api.patch import Json
from haulout.plan.core.actions import Event, Patch, Write
from haulout.plan.core.objects import fingerprint
from haulout.plan.core.reasons import some
from haulout.plan.core.snapshot import Input, Snapshot
from haulout.plan.model.upgrades import Upgrades, machine_config_upgrade

PAUSE_REQUEST = f"{names.GROUP}/upgrade"
PAUSE_ANNOTATION = f"{names.GROUP}/pause"
_STAGES_KEPT = 32


class Pause(Model, frozen=True):
    """The clocks, in an annotation that is written in the same patch as the entry."""

    since: datetime | None = None
    """Set while the check is paused."""
    sources: dict[str, datetime | None] = {}
    """The upgrades that are running or settling, with when each ended."""
    spent: tuple[str, ...] = ()
    """Those of them that outlasted the longest pause, and get no other in the same stage."""
    stages: tuple[str, ...] = ()
    """Fingerprints of the latest stages that they have reached. Returning to one starts no new pause."""


def pause_health_checks(
    snapshot: Snapshot, upgrades: Upgrades, now: datetime
) -> tuple[list[Write], datetime | None]:
    """The writes, and when to look again."""
    checks = snapshot.read(NodeHealthCheck)
    if not checks.items:
        return [], None
    nodes = snapshot.read(Node)
    if nodes.loading or upgrades.loading:
        return [], None
    settle = timedelta(seconds=snapshot.settings.nhc_settle_seconds)
    longest = timedelta(seconds=snapshot.settings.nhc_max_pause_seconds)
    updating = [node for node in nodes if machine_config_upgrade(node)]

    writes: list[Write] = []
    deadlines: list[datetime] = []
    for check in checks:
        before = _recorded(check)
        after = _advance(before, _covering(check, upgrades, nodes, updating), now, settle, longest)
        if after != before or bool(after.since) != (PAUSE_REQUEST in check.spec.pause_requests):
            writes.append(_write(check, after))
        deadlines += [ended + settle for ended in after.sources.values() if ended]
        deadlines += [after.since + longest] if after.since else []
    return writes, min(deadlines, default=None)


def unpause(check: NodeHealthCheck) -> Patch | None:
    """Removes all that Haulout wrote on it."""
    ours = PAUSE_REQUEST in check.spec.pause_requests or PAUSE_ANNOTATION in check.metadata.annotations
    return _write(check, Pause()) if ours else None


def _recorded(check: NodeHealthCheck) -> Pause:
    try:
        pause = msgspec.json.decode(check.metadata.annotations.get(PAUSE_ANNOTATION, "{}"), type=Pause)
    except msgspec.DecodeError:
        return Pause()
    return pause if all(time.tzinfo for time in (pause.since, *pause.sources.values()) if time) else Pause()


def _covering(
    check: NodeHealthCheck, upgrades: Upgrades, nodes: Input[Node], updating: list[Node]
) -> dict[str, str]:
    """The stage of each upgrade over the check's nodes, by its source."""
    selects = check.spec.selector.matches
    # One source for all nodes, so that a rollout from node to node does not keep starting a new clock.
    sources = {"MachineConfig": ""} if any(selects(node.metadata.labels) for node in updating) else {}
    if upgrades.active:
        selected = [node for node in nodes if selects(node.metadata.labels)]
        sources |= {u.source: u.stage for u in upgrades.active if nodes.error or any(map(u.covers, selected))}
    return sources


def _advance(
    pause: Pause, running: dict[str, str], now: datetime, settle: timedelta, longest: timedelta
) -> Pause:
    ended = {source: at or now for source, at in pause.sources.items() if source not in running}
    sources: dict[str, datetime | None] = {source: at for source, at in ended.items() if now < at + settle}
    sources.update(dict.fromkeys(running))
    reached = {source: fingerprint(source, stage) for source, stage in sorted(running.items()) if stage}
    new = {source: stage for source, stage in reached.items() if stage not in pause.stages}
    spent = (sources.keys() & pause.spent) - new.keys()
    since = (now if new else pause.since or now) if sources.keys() - spent else None
    if since and now >= since + longest:
        since, spent = None, set(sources)
    past = [stage for stage in pause.stages if sources and stage not in reached.values()]
    return Pause(since, sources, tuple(sorted(spent)), (*past[-_STAGES_KEPT:], *reached.values()))


def _write(check: NodeHealthCheck, pause: Pause) -> Patch:
    record = msgspec.json.encode(pause, order="sorted").decode() if pause.sources else None
    patch: Json = {"metadata": {"annotations": {PAUSE_ANNOTATION: record}}}
    requests = check.spec.pause_requests
    if bool(pause.since) == (PAUSE_REQUEST in requests):
        return Patch(check, patch)
    # The list is atomic: only the patch's resourceVersion keeps it from dropping another party's new entry.
    others = [request for request in requests if request != PAUSE_REQUEST]
    patch["spec"] = {"pauseRequests": [*others, PAUSE_REQUEST] if pause.since else others or None}
    return Patch(check, patch, events=(_note(check, pause),))


def _note(check: NodeHealthCheck, pause: Pause) -> Event:
    if pause.since:
        return Event(
            check,
            "Paused",
            f"Haulout paused this check because of an upgrade: {some(pause.sources.keys() - pause.spent)}",
        )
    if pause.spent:
        return Event(
            check,
            "PauseExpired",
            f"The pause has reached its time limit, although {some(pause.spent)} is still upgrading",
            True,
        )
    return Event(check, "Resumed", "Haulout removed its pause request")
