"""Between the planner and the world: gives it snapshots, and performs its actions.

Nothing here needs an event loop, so the simulation drives it by hand with a virtual clock:

    await applier.reread()
    for action in plan(applier.snapshot(), now).actions:
        await applier.perform(action)
    if applier.proof.begin():
        await applier.proof.finish(catch_up)

The next pass is due after a change, or at the earlier of the plan's `wake` and the applier's.
"""

from collections.abc import Callable
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from haulout.kube.contact import OUTAGE_SECONDS, Contact
from haulout.kube.interface import Api
from haulout.plan.core.actions import Action, Evict, ObjectKey, Patch, Write, key_of
from haulout.plan.core.fetches import Fetch
from haulout.plan.core.snapshot import Query, Settings, Snapshot
from haulout.registry.resolver import Resolver
from haulout.runtime.cache import Cache, selects
from haulout.runtime.clock import utc_now
from haulout.runtime.evictions import Evictions
from haulout.runtime.fetches import Fetches, Resolves
from haulout.runtime.probes import Probers
from haulout.runtime.proof import Proof
from haulout.runtime.writes import Writes


class Applier:
    def __init__(
        self,
        api: Api,
        settings: Settings,
        *,
        clock: Callable[[], datetime] = utc_now,
        resolver: Resolves | None = None,
        probers: Probers | None = None,
        contact: Contact | None = None,
    ) -> None:
        self.cache = Cache()
        """The caller keeps a Store in `cache.stores` for each query in `Snapshot.asked`."""
        self.contact = contact or Contact(clock)
        self._settings = settings
        self._unknown_since: dict[Query, datetime] = {}
        self._input_regained_at: datetime | None = None
        self._clock = clock
        self._writes = Writes(api, self.cache, clock, self.contact)
        self.proof = Proof(clock, self._writes.echoes.current_at)
        self._evictions = Evictions(api, self.cache, clock)
        self._fetches = Fetches(api, clock, resolver or Resolver(), settings.namespace, probers)
        self._in_flight: set[ObjectKey | Fetch[Any]] = set()
        self._latest: Snapshot | None = None
        self._started_at = self._snapshot_at = clock()

    def snapshot(self, clock_lag: timedelta = timedelta(0)) -> Snapshot:
        self.proof.snapshot_taken()
        self._snapshot_at = self._clock()
        self._writes.forget_old()
        self._evictions.forget_old()
        if self._latest:
            self._fetches.keep_only(self._latest.needed_answers)
        inputs = self.cache.inputs()
        for key, doubt in self._writes.doubts.items():
            for query, _ in self.cache.of_kind(type(doubt.object)):
                if inputs[query].known and selects(query, doubt.object):
                    error = f"cannot tell the state of {key.kind} {key.key}: {doubt.error}"
                    inputs[query] = replace(inputs[query], error=error)
        for query in self.proof.errors.keys() & inputs.keys():
            inputs[query] = replace(inputs[query], error=self.proof.errors[query])
        self._note_unknown({query for query, each in inputs.items() if each.error})
        self._latest = Snapshot(
            inputs,
            self._settings,
            answers=dict(self._fetches.answers),
            evictions=dict(self._evictions.answers),
            refused=dict(self._writes.refused),
            api_lost_at=self.contact.lost_at,
            api_regained_at=self.contact.regained_at,
            input_regained_at=self._input_regained_at,
            started_at=self._started_at,
            probes_gates=True,
            clock_lag=clock_lag,
            unknown_since=self._unknown_since,
        )
        return self._latest

    def _note_unknown(self, unknown: set[Query]) -> None:
        now, earlier = self._snapshot_at, self._unknown_since
        if any(
            (now - earlier[query]).total_seconds() >= OUTAGE_SECONDS for query in earlier.keys() - unknown
        ):
            self._input_regained_at = now
        self._unknown_since = {query: earlier.get(query, now) for query in unknown}
        if regained := self.contact.regained_at:
            # After an outage the inputs return one by one, so their time counts from its end.
            self._unknown_since = {query: max(at, regained) for query, at in self._unknown_since.items()}

    @property
    def in_doubt(self) -> bool:
        """Some object could not be read again after a write, and the inputs that hold it are unknown."""
        return bool(self._writes.doubts)

    async def reread(self) -> bool:
        """Tries those of the failed reads that are due, and returns whether there were any."""
        return await self._writes.reread_doubts()

    @property
    def wake(self) -> datetime | None:
        """When to plan again for a failed read, a refused write or a lazy patch that was dropped."""
        times = (*self._writes.retry_times(), self.proof.retry_at)
        return min((at for at in times if at and at > self._snapshot_at), default=None)

    async def perform(self, action: Action) -> bool:
        """Whether it is known to have succeeded. Failures show in the next snapshot, and are not raised."""
        return self.begin(action) and await self.finish(action)

    def begin(self, action: Action) -> bool:
        """The first half of `perform`: marks it as in flight, unless it must wait."""
        if isinstance(action, Evict):
            return self._evictions.begin(action)
        vital = self._latest.vital if self._latest else ()
        if isinstance(action, Patch) and action.needs_proof and not self.proof.covers(vital):
            return False
        subject = action if isinstance(action, Fetch) else key_of(action.object)
        if subject in self._in_flight or not (isinstance(action, Fetch) or self.admits(action)):
            return False
        self._in_flight.add(subject)
        return True

    def admits(self, write: Write) -> bool:
        """Whether its object may be written now. If not, `wake` or the end of another write says when."""
        return key_of(write.object) not in self._in_flight and self._writes.admit(write)

    async def finish(self, action: Action) -> bool:
        if isinstance(action, Evict):
            return await self._evictions.perform(action)
        try:
            if isinstance(action, Fetch):
                return await self._fetches.perform(action)
            return await self._writes.perform(action)
        finally:
            self._in_flight.remove(action if isinstance(action, Fetch) else key_of(action.object))
