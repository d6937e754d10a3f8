"""One process's connection to the API server: slow, breakable, and cut when the process dies."""

from enum import StrEnum

from haulout.kube.interface import ApiError, key_for
from tests.simulation.timeline import Killed, sleep


class Mishap(StrEnum):
    """What can befall one write."""

    CRASH_BEFORE = "crash before"
    CRASH_AFTER = "crash after"
    LOST_REQUEST = "lost request"
    LOST_REPLY = "lost reply"
    LATE = "late write"
    """The writer freezes with the request on its way. It arrives once a successor is at work."""


class Link:
    """Fits `Api`, but for `watch`. Others run between a request, its effect and its reply."""

    def __init__(self, world, author, on_death):
        self.author = author
        self.alive = True
        self.cut_until = 0.0
        self.reads = {}
        """By kind and key: the revision at which it last read that object itself. Replaced, never changed."""
        self._world = world
        self._on_death = on_death

    def die(self):
        if self.alive:
            self.alive = False
            self._on_death()

    def check_alive(self):
        if not self.alive:
            raise Killed

    def remark(self, text):
        self._world.ledger.remark(self.author, text)

    def effect(self, what):
        """Counts a step that leaves a trace, and returns what befalls it."""
        self.check_alive()
        mishap = self._world.mishap_for(self.author, what)
        if mishap:
            self._world.ledger.remark("fault", f"{mishap}: {self.author}, {what}")
        if mishap is Mishap.CRASH_BEFORE:
            self.die()
            raise Killed
        return mishap

    async def get(self, kind, name, namespace=""):
        async def stamped(api):
            return await api.get(kind, name, namespace), self._world.ledger.revision

        found, revision = await self._read(stamped)
        self.reads = self.reads | {(kind.KIND, key_for(name, namespace)): revision}
        return found

    async def list(self, kind, **selection):
        return await self._read(lambda api: api.list(kind, **selection))

    async def create(self, obj):
        return await self._write(f"create {obj.KIND} {obj.key}", lambda api: api.create(obj))

    async def patch(self, kind, name, patch, **options):
        what = f"patch {kind.KIND} {name}"

        def admit(api):
            if self._world.refuses(what, patch):
                raise ApiError(403, "a policy denied the request", reason="Forbidden")
            return api.patch(kind, name, patch, **options)

        return await self._write(what, admit)

    async def delete(self, kind, name, **options):
        return await self._write(f"delete {kind.KIND} {name}", lambda api: api.delete(kind, name, **options))

    async def evict(self, name, namespace, *conditions):
        return await self._write(f"evict {name}", lambda api: api.evict(name, namespace, *conditions))

    async def round_trip(self):
        await self._travel()
        await self._travel()

    async def _travel(self):
        self.check_alive()
        await sleep(self._world.latency())
        self.check_alive()
        if self._world.timeline.seconds < self.cut_until:
            raise ApiError(0, "cannot reach the API server")

    async def _read(self, call):
        await self._travel()
        try:
            return await call(self._world.api)
        finally:
            await self._travel()

    async def _write(self, what, call):
        world = self._world
        await self._travel()
        mishap = self.effect(what)
        if mishap is Mishap.LOST_REQUEST:
            raise ApiError(0, "the API server did not answer in time")
        if mishap is Mishap.LATE:
            self.die()
            await sleep(0 if world.late_write_lands else world.rng.uniform(15, 45))
            while world.late_write_lands and not world.late_write_lands():
                await sleep(0.1)
        try:
            return await call(world.ledger.as_(self.author))
        finally:
            if mishap is Mishap.CRASH_AFTER:
                self.die()
            await self._travel()
            if mishap is Mishap.LOST_REPLY:
                raise ApiError(0, "the API server did not answer in time")
