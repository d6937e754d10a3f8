"""The relay's loop: watch both clusters, plan, and write to each."""

import asyncio
from contextlib import suppress
from datetime import datetime
from typing import NoReturn

import structlog

from haulout.api.external.core import Lease
from haulout.api.external.openshift import HostedCluster
from haulout.kube.interface import Api, ApiError
from haulout.plan.core.actions import Write, key_of
from haulout.plan.core.snapshot import Settings
from haulout.relay.plan import HEARTBEAT_SECONDS, ClusterName, plan_relay
from haulout.runtime.applier import Applier
from haulout.runtime.clock import utc_now
from haulout.runtime.inputs import Watches

_COALESCE_SECONDS = 0.1
_RETRY_SECONDS = 2

log = structlog.get_logger()


class _Side:
    """One cluster. Its requests run in the background, so that its outage does not stall the other."""

    def __init__(self, name: str, api: Api, settings: Settings, due: asyncio.Event) -> None:
        self.applier = Applier(api, settings)
        self.watches = Watches(api, self.applier.cache, due.set)
        self._log = log.bind(cluster=name)
        self._due = due
        self._rereading: asyncio.Task[None] | None = None

    def start(self, writes: list[Write], tasks: asyncio.TaskGroup) -> None:
        if self.applier.in_doubt and (self._rereading is None or self._rereading.done()):
            self._rereading = tasks.create_task(self._reread())
        for write in writes:
            if self.applier.begin(write):
                tasks.create_task(self._write(write))

    async def _write(self, write: Write) -> None:
        key = key_of(write.object)
        if await self.applier.finish(write):
            if not isinstance(write.object, Lease):
                self._log.info("written", action=type(write).__name__, kind=key.kind, name=key.key)
        elif refusal := self.applier.snapshot().refused.get(key):
            self._log.warning("write refused", kind=key.kind, name=key.key, error=refusal.message)
        self._due.set()

    async def _reread(self) -> None:
        if await self.applier.reread():
            self._due.set()


class Relay:
    def __init__(self, management: Api, tenant: Api, cluster: ClusterName, namespace: str) -> None:
        self._api = management
        self._cluster = cluster
        self._due = asyncio.Event()
        self._management = _Side("management", management, Settings(), self._due)
        self._tenant = _Side("tenant", tenant, Settings(namespace), self._due)
        self._reached: datetime | None = None

    async def run(self) -> NoReturn:
        async with asyncio.TaskGroup() as tasks, self._management.watches, self._tenant.watches:
            tasks.create_task(self._probe())
            while True:
                self._due.clear()
                seconds = self._pass(tasks)
                with suppress(TimeoutError):
                    async with asyncio.timeout(seconds):
                        await self._due.wait()
                await asyncio.sleep(_COALESCE_SECONDS)
        raise AssertionError("unreachable")

    def _pass(self, tasks: asyncio.TaskGroup) -> float:
        """Returns the seconds until the next one is due."""
        above, below, now = self._management.applier.snapshot(), self._tenant.applier.snapshot(), utc_now()
        plan = plan_relay(self._cluster, above, below, self._reached, now)
        deadlines = list(plan.deadlines)
        for side, snapshot, writes in (
            (self._management, above, plan.management),
            (self._tenant, below, plan.tenant),
        ):
            side.watches.follow(snapshot.asked)
            side.start(writes, tasks)
            deadlines += filter(None, [side.applier.wake])
        return min([HEARTBEAT_SECONDS, *((deadline - now).total_seconds() for deadline in deadlines)])

    async def _probe(self) -> NoReturn:
        """A quiet watch proves nothing: it looks the same when the network has gone."""
        while True:
            asked = utc_now()
            try:
                async with asyncio.timeout(HEARTBEAT_SECONDS):
                    cluster = await self._api.get(HostedCluster, self._cluster.name, self._cluster.namespace)
            except (ApiError, TimeoutError) as error:
                log.warning("no heartbeat", error=str(error) or "the management cluster does not answer")
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            if cluster:
                self._management.applier.cache.put(cluster)
            self._reached = asked
            self._due.set()
            await asyncio.sleep(HEARTBEAT_SECONDS)
