"""One term of a leader: the real planner, Applier and Stores, with the loop and watches played by hand."""

import itertools
from typing import NamedTuple

from haulout.integrations import INTEGRATIONS
from haulout.kube.interface import ApiError, Listing
from haulout.kube.reflector import load
from haulout.kube.store import Store
from haulout.plan import reconcile
from haulout.plan.core.actions import Evict
from haulout.plan.core.fetches import Fetch
from haulout.plan.model.member import Memo
from haulout.plan.model.timers import no_timer_is_running
from haulout.registry.resolver import RegistryError, Resolved
from haulout.runtime.applier import Applier
from haulout.runtime.cache import selection
from haulout.runtime.inputs import LINGER_SECONDS
from haulout.sandbox.hosts.images import PullError
from tests.simulation.ledger import View
from tests.simulation.link import Link
from tests.simulation.timeline import Alarm, sleep, spawn
from tests.support import memory_api

_PAUSE_SECONDS = 0.02


class Basis(NamedTuple):
    """What a pass was decided on."""

    revision: int
    horizons: dict
    """For each kind whose watch lagged, the revision that it had reached."""
    reads: dict
    """For each object that it had read directly, perhaps ahead of its watch, the revision of that read."""
    seconds: float


class Watch:
    def __init__(self, query):
        self.query = query
        self.store = Store()
        self.selects = memory_api.selection(query.namespace, query.labels, query.fields)
        self.undelivered = []
        self.replayed = []
        """Old events that it is about to hear again. They excuse nothing."""
        self.listed = False
        self.unwanted_since = 0.0

    def deliver(self, events):
        changes = (event.seen_through(self.query.kind, self.selects) for event in events)
        return sum(self.store.apply(change) for change in changes if change) > 0


class Controller:
    def __init__(self, world, author, on_death):
        self.link = Link(world, author, on_death)
        self.clock = world.clocks.of_new_leader()
        self.applier = Applier(
            self.link,
            world.settings,
            clock=self.clock.now,
            resolver=_Resolver(world),
            probers=world.gates.probers,
        )
        self.plan = None
        self.passes = 0
        self.stalled_until = {}
        """By kind: its watches say nothing until then, and report no error either."""
        self._world = world
        self._memo = Memo()
        self._watches = {}
        self._by_kind = {}
        self._writing = 0
        self._rereading = False
        self._pass_alarm = Alarm(world.timeline, self._pass)
        self._delivery = Alarm(world.timeline, self._deliver)
        self._pass_alarm.set(0)

    def hear(self, event):
        if watches := self._by_kind.get(event.kind):
            for watch in watches:
                watch.undelivered.append(event)
            self._delivery.set(self._world.latency())

    def stall(self, kind_name, seconds):
        self.stalled_until[kind_name] = self._world.timeline.seconds + seconds
        self._world.timeline.after(seconds, self._deliver)

    def relist(self):
        """The watches expire, and whatever they had not delivered is never seen."""
        for watch in self._watches.values():
            self._list(watch)

    def rewind(self, revisions):
        """The watches reconnect to a server that is behind, and hear its past all over again."""
        api = self._world.api
        past = max(0, len(api.history) - revisions)
        view = View(self._world.ledger, past)
        for watch in self._watches.values():
            kind = watch.query.kind
            if watch.listed and watch.store.installed and not watch.undelivered:
                entries = (view.entry(kind.KIND, key) for key in self._world.ledger.by_object[kind.KIND])
                items = [e.new.decode(kind) for e in entries if e and e.new and watch.selects(e.new)]
                if watch.store.replace(Listing(items, str(past))):
                    self._due()
                watch.replayed = [event for event in api.history[past:] if event.kind == kind.KIND]
        self._delivery.set(0)

    def lose_api(self, seconds):
        self.link.cut_until = self._world.timeline.seconds + seconds
        self._world.api_lost_until = max(self._world.api_lost_until, self.link.cut_until)
        self.applier.contact.lost()
        self.relist()

    def _due(self, _=None):
        # As in the real loop, a larger cluster has longer pauses, and so more changes share a pass.
        self._pass_alarm.set(_PAUSE_SECONDS * (1 + len(self._world.nodes) // 8))

    def _pass(self):
        if not self.link.alive or self._writing:
            return
        world, applier = self._world, self.applier
        snapshot, now = applier.snapshot(self.clock.lag), self.clock.now()
        plan = self.plan = reconcile.plan(snapshot, now, self._memo, INTEGRATIONS)
        self.passes += 1
        for error in plan.errors.values():
            raise error
        self._follow(snapshot.asked)
        self.clock.correct(lambda: not plan.actions and no_timer_is_running(snapshot, now))
        basis = Basis(world.ledger.revision, self._horizons(), self.link.reads, world.timeline.seconds)
        if applier.in_doubt and not self._rereading:
            self._rereading = True
            spawn(world.timeline, applier.reread(), self._reread)
        for action in sorted(plan.actions, key=_subject):
            if applier.begin(action):
                self._start(action, basis)
        if applier.proof.begin():
            spawn(world.timeline, applier.proof.finish(self._catch_up), self._due)
        for wake in (plan.wake, applier.wake):
            if wake:
                self._pass_alarm.set((wake - now).total_seconds() + 0.001 if wake > now else 1)
        idle = not (plan.actions or snapshot.refused or applier.in_doubt or applier.proof.errors)
        if idle and all(watch.listed for watch in self._watches.values()):
            world.promises.at_rest(self.link.author, basis)

    def _start(self, action, basis):
        background = isinstance(action, Evict | Fetch)
        self._writing += not background

        def done(succeeded):
            self._writing -= not background
            for note in action.events if succeeded and not background else ():
                self._world.notes.append(note)
                self._world.ledger.remark("event", f"{note.about.name} {note.reason}: {note.message}")
            self._due()

        spawn(self._world.timeline, self.applier.finish(action), done, basis)

    async def _catch_up(self, queries):
        """New requests get through, however silent the open watches are."""
        try:
            await self.link.round_trip()
        except ApiError as error:
            return dict.fromkeys(queries, error.message)
        for query in queries:
            if (watch := self._watches.get(query)) and watch.listed and watch.undelivered:
                events, watch.undelivered = watch.undelivered, []
                watch.deliver(events)
        return {}

    def _reread(self, news):
        self._rereading = False
        if news:
            self._due()

    def _horizons(self):
        horizons = {}
        for watch in self._watches.values():
            if watch.undelivered:
                kind_name, reached = watch.query.kind.KIND, watch.undelivered[0].revision - 1
                horizons[kind_name] = min(reached, horizons.get(kind_name, reached))
        return horizons

    def _follow(self, queries):
        now, watches = self._world.timeline.seconds, self._watches
        if queries == watches.keys():
            return
        for query in sorted(queries - watches.keys(), key=lambda each: (each.kind.KIND, *each[1:])):
            watch = watches[query] = Watch(query)
            self.applier.cache.stores[query] = watch.store
            self._by_kind.setdefault(query.kind.KIND, []).append(watch)
            self._list(watch)
        for query, watch in list(watches.items()):
            if query in queries:
                watch.unwanted_since = 0
            elif not watch.unwanted_since:
                watch.unwanted_since = now
            elif now >= watch.unwanted_since + LINGER_SECONDS:
                del watches[query], self.applier.cache.stores[query]
                self._by_kind[query.kind.KIND].remove(watch)

    def _list(self, watch):
        watch.listed = False
        spawn(self._world.timeline, self._list_until_answered(watch))

    async def _list_until_answered(self, watch):
        for failures in itertools.count():
            try:
                await load(self.link, watch.query.kind, watch.store, **selection(watch.query))
            except ApiError as error:
                if watch.store.fail(error.message):
                    self._due()
                await sleep(min(2**failures, 10))
                continue
            self.applier.contact.reached()
            position = int(watch.store.resource_version or 0)
            watch.undelivered = [event for event in watch.undelivered if event.revision > position]
            watch.listed = True
            self._delivery.set(0)
            self._due()
            return

    def _deliver(self):
        if not self.link.alive:
            return
        now = self._world.timeline.seconds
        for watch in self._watches.values():
            if watch.replayed:
                events, watch.replayed = watch.replayed, []
                # Only half of them, so that a cache which believed them would be left in the past.
                if watch.deliver(events[: len(events) // 2]):
                    self._due()
            if watch.undelivered and watch.listed and now >= self.stalled_until.get(watch.query.kind.KIND, 0):
                events, watch.undelivered = watch.undelivered, []
                if watch.deliver(events):
                    self._due()


def _subject(action):
    """An order that does not depend on hashing. The link's latencies then shuffle it by the seed."""
    if isinstance(action, Evict | Fetch):
        return type(action).__name__, action.uid if isinstance(action, Evict) else action.subject + getattr(
            action, "node", ""
        )
    return action.object.KIND, action.object.key


class _Resolver:
    def __init__(self, world):
        self._world = world

    async def resolve(self, image, credentials=None):
        await sleep(self._world.latency())
        try:
            found = self._world.catalog.look_up(image)
        except PullError as error:
            raise RegistryError(str(error)) from None
        if found is None:
            raise RegistryError(f"{image} does not exist")
        return Resolved(found.digest, tuple(found.children.values()))
