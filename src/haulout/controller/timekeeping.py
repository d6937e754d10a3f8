"""Hands the controller's time from one leader to the next, in a Lease of its own."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import NoReturn

import structlog

from haulout.api import names
from haulout.api.external.core import Lease, LeaseSpec, micro_time
from haulout.api.meta import ObjectMeta
from haulout.kube.interface import Api, ApiError, MalformedError
from haulout.runtime.clock import AGREEMENT, Reading, SteadyClock, utc_now

_STORE_SECONDS = 15
_RETRY_SECONDS = 1

log = structlog.get_logger()


class Timekeeper:
    def __init__(
        self, api: Api, namespace: str, clock: SteadyClock, server_time: Callable[[], datetime | None]
    ) -> None:
        """`server_time` tells the API server's time from its latest reply."""
        self._api, self._namespace, self._clock, self._server_time = api, namespace, clock, server_time
        self._lease: Lease | None = None
        self._clocks_agree = True

    async def resume(self) -> timedelta:
        """Waits until the Lease has been read, and returns how far that has moved the clock."""
        while True:
            try:
                await self._read()
            except ApiError as error:
                log.warning("cannot read the last leader's time", error=error.message)
                await asyncio.sleep(_RETRY_SECONDS)
            else:
                before = self._clock.now()
                self._clock.resume(_reading_in(self._lease))
                return self._clock.now() - before

    async def run(self) -> NoReturn:
        while True:
            try:
                await self._store()
            except ApiError as error:
                log.warning("cannot store the time", error=error.message)
            self._compare()
            await asyncio.sleep(_STORE_SECONDS)
            with suppress(ApiError):
                await self._read()

    async def _read(self) -> None:
        try:
            self._lease = await self._api.get(Lease, names.CLOCK_LEASE, self._namespace)
        except MalformedError:
            self._lease = None
        self._clock.hear(self._server_time() or utc_now())

    async def _store(self) -> None:
        own, server = self._clock.reading
        annotations = {names.SERVER_TIME_ANNOTATION: micro_time(server)}
        if self._lease is None:
            meta = ObjectMeta(names.CLOCK_LEASE, self._namespace, annotations=annotations)
            await self._api.create(Lease(metadata=meta, spec=LeaseSpec(renew_time=micro_time(own))))
            return
        metadata = {"resourceVersion": self._lease.metadata.resource_version, "annotations": annotations}
        patch = {"metadata": metadata, "spec": {"renewTime": micro_time(own)}}
        await self._api.patch(Lease, names.CLOCK_LEASE, patch, namespace=self._namespace)

    def _compare(self) -> None:
        (own, server), wall = self._clock.reading, utc_now()
        agree = max(own, server, wall) - min(own, server, wall) < AGREEMENT
        if self._clocks_agree and not agree:
            times = {"controller": own, "api_server": server, "this_machine": wall}
            log.warning("the clocks disagree", **{name: micro_time(time) for name, time in times.items()})
        self._clocks_agree = agree


def _reading_in(lease: Lease | None) -> Reading | None:
    if lease is None or lease.spec.renewed_at is None:
        return None
    try:
        server = datetime.fromisoformat(lease.metadata.annotations.get(names.SERVER_TIME_ANNOTATION, ""))
    except ValueError:
        return None
    return Reading(lease.spec.renewed_at, server) if server.tzinfo else None
