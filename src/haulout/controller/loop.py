"""One term of a leader: take a snapshot, plan, apply, and wait for a reason to plan again."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import nullcontext, suppress
from datetime import datetime
from functools import partial
from typing import Any, NoReturn

import structlog

from haulout.api import names
from haulout.api.external.core import Node
from haulout.api.host import ManagedHost
from haulout.api.pool import HostPool
from haulout.api.state import HostRevision
from haulout.controller.backlog import Backlog
from haulout.controller.metrics import Metrics
from haulout.controller.news import News, news_of_patch
from haulout.controller.priority import Priority
from haulout.kube.events import Events
from haulout.kube.interface import Api
from haulout.plan.core.actions import Action, Evict, Patch, Write
from haulout.plan.core.fetches import Fetch
from haulout.plan.core.reasons import sentences
from haulout.plan.core.result import Plan
from haulout.plan.core.snapshot import Snapshot
from haulout.plan.model.timers import no_timer_is_running
from haulout.runtime.applier import Applier
from haulout.runtime.clock import SteadyClock
from haulout.runtime.collector import collector_paused
from haulout.runtime.inputs import Watches

WRITES_AT_ONCE = 16
EVICTIONS_AT_ONCE = 32
FETCHES_AT_ONCE = 8
PATIENCE_SECONDS = 2.0
"""How long a pass goes on starting writes, and then how long it waits for a slow one."""
PROOF_PATIENCE_SECONDS = 0.1
"""How long the next pass waits for a proof. Planning during one would only delay it."""
_SLOW_WRITES = 128
_QUEUED_EVICTIONS = 256
_PLANNING_SHARE = 0.25  # of a core
# The share of this much quiet time can be saved up. Hosts move in waves, and each needs a burst of passes.
_CREDIT_SECONDS = 10.0
_SHORTEST_PAUSE_SECONDS = 0.002
_LONGEST_PAUSE_SECONDS = 1.0
_LONGEST_SLEEP_SECONDS = 60.0

log = structlog.get_logger()


class Loop:
    def __init__(
        self,
        api: Api,
        applier: Applier,
        planner: Callable[[Snapshot, datetime], Plan],
        metrics: Metrics,
        clock: SteadyClock,
        notify: Callable[[News], None] | None = None,
    ) -> None:
        self._applier = applier
        self._planner = planner
        self._clock = clock
        self._metrics = metrics
        self._notify = notify
        self._due = asyncio.Event()
        self._watches = Watches(api, applier.cache, self._due.set)
        self._events = Events(api, names.LEADER_LEASE)
        self._tasks = asyncio.TaskGroup()
        self._eviction_turns = asyncio.Semaphore(EVICTIONS_AT_ONCE)
        self._fetch_turns: dict[type, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(FETCHES_AT_ONCE)
        )
        """By kind of fetch, so that a slow registry delays no HealthGate."""
        self._earned_at = 0.0
        """When the time that has gone by covers the planning done so far."""
        self._priority = Priority()
        self._backlog = Backlog(self._priority, self._write_batch, self._due.set)
        self._writing = 0
        self._evicting = 0
        self._rereading = False
        self._complaints: set[tuple[str, str]] = set()

    async def run(self) -> NoReturn:
        async with self._tasks, self._watches:
            self._tasks.create_task(self._events.run(self._priority.wait))
            self._tasks.create_task(self._backlog.run())
            while True:
                await self._pass()
        raise AssertionError("unreachable")

    async def _pass(self) -> None:
        self._due.clear()
        began, cpu_before = time.monotonic(), time.thread_time()
        snapshot, now = self._applier.snapshot(self._clock.lag), self._clock.now()
        plan = self._plan(snapshot, now)
        planned, cpu = time.monotonic(), time.thread_time() - cpu_before
        self._metrics.passed(snapshot, plan, planned - began)
        self._complain(snapshot, plan)
        linger = self._watches.follow(snapshot.asked)
        self._clock.correct(lambda: not plan.actions and no_timer_is_running(snapshot, now))
        await self._apply(plan, awaits_input=not snapshot.asked <= snapshot.inputs.keys())

        # Changes that arrive during the pause share the next pass.
        earned_at = max(self._earned_at, began - _CREDIT_SECONDS) + cpu / _PLANNING_SHARE
        self._earned_at = min(earned_at, planned + _LONGEST_PAUSE_SECONDS)
        await asyncio.sleep(max(self._earned_at, planned + _SHORTEST_PAUSE_SECONDS) - time.monotonic())
        # A throttled loop waits for the batch to end, because an earlier pass could not start the next one.
        only_bulk_work = all(isinstance(each, Write) and plan.can_wait(each) for each in plan.actions)
        if self._earned_at > planned and only_bulk_work and not self._applier.proof.awaits_snapshot:
            await self._backlog.between_batches.wait()
        sleeps = [linger or _LONGEST_SLEEP_SECONDS]
        for wake in filter(None, (plan.wake, self._applier.wake)):
            # A wake-up that was already past would make the loop spin.
            sleeps.append(
                (wake - self._clock.now()).total_seconds() if wake > now else _LONGEST_PAUSE_SECONDS
            )
        with suppress(TimeoutError):
            async with asyncio.timeout(min(sleeps)):
                await self._due.wait()

    def _plan(self, snapshot: Snapshot, now: datetime) -> Plan:
        try:
            with collector_paused():
                return self._planner(snapshot, now)
        except Exception as error:
            snapshot.asked.update(snapshot.inputs)
            snapshot.needed_answers.update(snapshot.answers)
            return Plan(errors={"planner": error})

    def _complain(self, snapshot: Snapshot, plan: Plan) -> None:
        """Each trouble is logged once, for as long as it lasts."""
        earlier, self._complaints = self._complaints, set()

        def is_new(subject: str, trouble: str) -> bool:
            self._complaints.add((subject, trouble))
            return (subject, trouble) not in earlier

        for part, error in plan.errors.items():
            if is_new(part, repr(error)):
                log.error("planning failed", part=part, exc_info=error)
        for (kind, key), refusal in snapshot.refused.items():
            if is_new(f"{kind}/{key}", refusal.message):
                log.warning("write refused", kind=kind, name=key, error=refusal.message)
        for request, answer in snapshot.answers.items():
            if answer.error and is_new(request.subject, answer.error):
                log.warning("look-up failed", image=request.subject, error=answer.error)
        for query, objects in snapshot.inputs.items():
            for key, problem in objects.malformed.items():
                if is_new(f"{query.kind.KIND}/{key}", problem):
                    log.warning("malformed object", kind=query.kind.KIND, name=key, error=problem)

    async def _apply(self, plan: Plan, *, awaits_input: bool) -> None:
        """Bulk work also waits while a new input loads, because a slot may need that input."""
        if self._applier.in_doubt and not self._rereading:
            self._rereading = True
            self._tasks.create_task(self._reread())
        urgent: list[Write] = []
        others: list[Write] = []
        for action in plan.actions:
            if isinstance(action, Evict):
                if self._evicting < _QUEUED_EVICTIONS and self._applier.begin(action):
                    self._evicting += 1
                    self._tasks.create_task(self._evict(action))
            elif isinstance(action, Fetch):
                if self._applier.begin(action):
                    self._tasks.create_task(self._fetch(action))
            elif not plan.can_wait(action):
                urgent.append(action)
            elif self._applier.admits(action):
                others.append(action)
        blocked = not all(map(self._applier.admits, urgent))
        self._backlog.replace(in_turns(others), urgent_write_blocked=blocked)
        moves_hosts = any(isinstance(write.object, ManagedHost | Node) for write in urgent)
        with self._priority.urgent_work() if moves_hosts or awaits_input else nullcontext():
            running = await self._start_writes(in_turns(urgent), self._due.set)
            proving = self._start_proof()
            if running:  # A slow write goes on in the background.
                await asyncio.wait(running, timeout=PATIENCE_SECONDS)
                if proving:
                    self._applier.proof.held_up()
                    proving = self._start_proof() or proving
            if proving:
                await asyncio.wait([proving], timeout=PROOF_PATIENCE_SECONDS)

    def _start_proof(self) -> asyncio.Task[None] | None:
        return self._tasks.create_task(self._prove()) if self._applier.proof.begin() else None

    async def _write_batch(self, writes: Iterable[Write]) -> None:
        running = await self._start_writes(writes, self._backlog.written)
        if awaited := [task for task, write in running.items() if not _is_progress_report(write)]:
            await asyncio.wait(awaited, timeout=PATIENCE_SECONDS)

    async def _start_writes(
        self, writes: Iterable[Write], wake: Callable[[], None]
    ) -> dict[asyncio.Task[None], Write]:
        """Returns those that are still running. What is not started in time is left to the next pass."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        running: dict[asyncio.Task[None], Write] = {}
        for write in writes:
            if self._writing < _SLOW_WRITES and self._applier.begin(write):
                self._writing += 1
                running[self._tasks.create_task(self._write(write, wake))] = write
            if len(running) >= WRITES_AT_ONCE:
                left = deadline - time.monotonic()
                await asyncio.wait(running, timeout=left, return_when=asyncio.FIRST_COMPLETED)
                running = {task: each for task, each in running.items() if not task.done()}
            if time.monotonic() >= deadline:
                wake()
                break
        return running

    async def _write(self, write: Write, wake: Callable[[], None]) -> None:
        written = await self._finish(write, wake)
        self._writing -= 1
        if not written:
            return
        for event in write.events:
            self._events.add(event.about, event.reason, sentences(event.message), warning=event.warning)
            record = log.warning if event.warning else log.info
            record(event.reason, kind=event.about.KIND, name=event.about.key, message=event.message)
        before = write.object
        if isinstance(before, ManagedHost) and (after := self._applier.cache.find(ManagedHost, before.key)):
            self._metrics.host_written(before.spec, after.spec)
        if self._notify and isinstance(write, Patch):
            for news in news_of_patch(write, partial(self._applier.cache.find, HostRevision)):
                self._notify(news)

    async def _evict(self, request: Evict) -> None:
        with self._priority.urgent_work():
            async with self._eviction_turns:
                evicted = await self._finish(request, self._due.set)
        self._evicting -= 1
        if evicted:
            log.info(
                "pod deleted" if request.delete else "pod evicted", pod=f"{request.namespace}/{request.name}"
            )

    async def _fetch(self, request: Fetch[Any]) -> None:
        async with self._fetch_turns[type(request)]:
            await self._finish(request, self._due.set)

    async def _prove(self) -> None:
        with self._priority.urgent_work():
            await self._applier.proof.finish(self._watches.catch_up)
        self._due.set()

    async def _reread(self) -> None:
        if await self._applier.reread():
            self._due.set()
        self._rereading = False

    async def _finish(self, action: Action, wake: Callable[[], None]) -> bool:
        try:
            succeeded = await self._applier.finish(action)
        except Exception:
            # A bug in one action must not stop the others, nor be met again at once.
            log.exception("action failed", action=type(action).__name__)
            asyncio.get_running_loop().call_later(_LONGEST_PAUSE_SECONDS, self._due.set)
            return False
        wake()
        return succeeded


def _is_progress_report(write: Write) -> bool:
    """It is among the slowest writes, and no decision reads it."""
    return isinstance(write, Patch) and write.lazy and isinstance(write.object, HostPool)


def in_turns(writes: Iterable[Write]) -> list[Write]:
    """Kinds and pools take turns, so that thousands of writes for one pool hold no other back.

    In each queue the writes that need a proof go first: the next pass may need a new proof for those left.
    """
    places: Counter[tuple[str, str | None]] = Counter()

    def place(write: Write) -> int:
        queue = write.object.KIND, write.object.metadata.labels.get(names.POOL_LABEL)
        places[queue] += 1
        return places[queue]

    proved_first = sorted(writes, key=lambda write: not (isinstance(write, Patch) and write.needs_proof))
    return sorted(proved_first, key=place)
