"""The controller's process: campaigns for the Lease, and runs the loop for each term that it wins.

A planning pass blocks the event loop, so the election has a thread, a loop and a connection of its own.
It does not campaign again until the last term has ended in the main loop. So a write that was planned in
one term can never pass the fence in a later one.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import NoReturn

from haulout.api import names
from haulout.controller.loop import Loop
from haulout.controller.metrics import Metrics
from haulout.controller.notifier import NotificationSettings, Notifier
from haulout.controller.pulse import Pulse
from haulout.controller.threads import in_loop, in_new_loop
from haulout.controller.timekeeping import Timekeeper
from haulout.integrations import INTEGRATIONS
from haulout.kube.client import Call, Client
from haulout.kube.contact import Contact
from haulout.kube.election import Election, Timing
from haulout.plan.core.snapshot import Settings
from haulout.plan.model.member import Memo
from haulout.plan.reconcile import plan
from haulout.probes.evaluator import Evaluator
from haulout.runtime.applier import Applier
from haulout.runtime.clock import SteadyClock
from haulout.runtime.fetches import Resolves
from haulout.runtime.probes import Probers


class Controller:
    def __init__(
        self,
        client: Client,
        connect: Callable[[], AbstractAsyncContextManager[Client]],
        settings: Settings,
        resolver: Resolves,
        timing: Timing,
        pulse: Pulse,
        notifications: NotificationSettings | None = None,
    ) -> None:
        """`connect` opens the election's connection, to the same server as `client`."""
        self._connect = connect
        self._settings = settings
        self._resolver = resolver
        self._pulse = pulse
        self._clock = SteadyClock()
        self._contact = Contact(self._clock.now, time.monotonic)
        self.election = Election(names.LEADER_LEASE, settings.namespace, self._contact, timing, pulse.problem)
        self._calls = _AllCalls([client.calls])
        self.metrics = Metrics(self._calls, self._clock.now)
        self._notifier = notifications and Notifier(notifications, self.metrics.notifications)
        self._api = client.fenced(self.election.fence)

    async def run(self) -> None:
        """Until cancelled, when it hands the Lease over."""
        lead = partial(in_loop, asyncio.get_running_loop(), self._lead)

        async def campaign() -> NoReturn:
            async with self._connect() as client:
                self._calls.counters.append(client.calls)
                await self.election.run(client, lead)

        async with asyncio.TaskGroup() as group:
            group.create_task(self._pulse.run())
            # It outlives a term, because the next leader will not tell what this one has written.
            if self._notifier:
                group.create_task(self._notifier.run())
            await in_new_loop(campaign)

    async def _lead(self) -> NoReturn:
        """Only the memory of an outage outlives a term: another leader may have written since the last."""
        api, clock = self._api, self._clock
        timekeeper = Timekeeper(api, self._settings.namespace, clock, lambda: api.server_time)
        self._contact.shift(await timekeeper.resume())
        evaluator = Evaluator()
        applier = Applier(
            api,
            self._settings,
            clock=clock.now,
            resolver=self._resolver,
            probers=Probers(evaluator.evaluate),
            contact=self._contact,
        )
        planner = partial(plan, memo=Memo(), integrations=INTEGRATIONS)
        self.metrics.lead(True)
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(timekeeper.run())
                notify = self._notifier.add if self._notifier else None
                await Loop(api, applier, planner, self.metrics, clock, notify).run()
        finally:
            self.metrics.lead(False)
            await evaluator.stop()


class _AllCalls(Mapping[Call, int]):
    """The sum of several clients' counts."""

    def __init__(self, counters: list[Counter[Call]]) -> None:
        self.counters = counters

    def __getitem__(self, call: Call) -> int:
        return sum(counter[call] for counter in self.counters)

    def __iter__(self) -> Iterator[Call]:
        # Each is copied in one step, because another thread may add to it.
        return iter({call: None for counter in self.counters for call in dict(counter)})

    def __len__(self) -> int:
        return sum(1 for _ in self)
