import asyncio
import selectors
import time
from datetime import UTC, datetime

import pytest

from haulout.api.external.core import Lease
from haulout.kube import election
from haulout.kube.contact import Contact
from haulout.kube.election import Election, Timing
from haulout.kube.interface import ApiError
from tests.support.memory_api import MemoryApi
from tests.support.running import running
from tests.support.waiting import eventually_async

QUICK = Timing(lease=2, deadline=1.5, renew=0.05, poll=0.05)
UNHURRIED = Timing(lease=600, deadline=400, renew=0.05, poll=0.05)


class Candidate:
    """Reaches `api` through a link that can be cut."""

    def __init__(self, api, timing):
        self.api, self.cut, self.terms, self.working = api, False, 0, False
        pace = Timing().deadline / timing.deadline  # An outage is as much shorter as the deadline is.
        self.contact = Contact(lambda: datetime.now(UTC), lambda: pace * election.monotonic())
        self.election = Election("leader", "default", self.contact, timing)

    def __getattr__(self, verb):
        if self.cut:
            raise ApiError(0, "cut off")
        return getattr(self.api, verb)

    def campaigning(self):
        return running(self.election.run(self, self._lead))

    async def _lead(self):
        self.terms, self.working = self.terms + 1, True
        try:
            await asyncio.Event().wait()
        finally:
            self.working = False


async def test_one_leads_and_hands_over_when_stopped(api):
    first, second = Candidate(api, UNHURRIED), Candidate(api, UNHURRIED)
    async with first.campaigning() as campaign:
        await eventually_async(lambda: first.working)
        async with second.campaigning():
            await eventually_async(lambda: not second.election.problem)
            assert not second.working
            campaign.cancel()
            await eventually_async(lambda: second.working)
            spec = (await api.get(Lease, "leader", "default")).spec
    assert (spec.holder_identity, spec.lease_transitions) == (second.election.identity, 1)


async def test_a_leader_that_cannot_renew_stops_before_another_starts_and_campaigns_again():
    api = MemoryApi()
    first, second, led_together = Candidate(api, QUICK), Candidate(api, QUICK), []

    def on_write(_):
        if api.peek(Lease, "default/leader").spec.holder_identity == second.election.identity:
            led_together.append(first.election.leading)

    api.observers.append(on_write)
    async with first.campaigning():
        await eventually_async(lambda: first.working)
        async with second.campaigning():
            first.cut = True
            await eventually_async(lambda: second.working)
            assert (first.working, first.election.problem) == (False, "cut off")
        first.cut = False
        await eventually_async(lambda: first.terms > 1)
    assert set(led_together) == {False}
    assert first.contact.regained_at is not None
    assert second.contact.regained_at is None


async def test_a_thawed_leader_may_not_write_and_starts_a_new_term(monkeypatch):
    candidate = Candidate(MemoryApi(), UNHURRIED)
    async with candidate.campaigning():
        await eventually_async(lambda: candidate.working)
        candidate.election.fence()
        monkeypatch.setattr(election, "monotonic", lambda: time.monotonic() + UNHURRIED.deadline)
        with pytest.raises(ApiError, match="no longer leads"):
            candidate.election.fence()
        await eventually_async(lambda: candidate.terms == 2)


async def test_deleting_the_lease_does_not_make_two_leaders():
    api = MemoryApi()
    first, second = Candidate(api, UNHURRIED), Candidate(api, UNHURRIED)
    async with first.campaigning(), second.campaigning():
        await eventually_async(lambda: first.working and not second.election.problem)
        first.cut, reads = True, []
        api.remove(Lease, "default/leader")
        api.intercept = lambda *call: reads.append(call)
        await eventually_async(lambda: len(reads) > 2)
        assert not second.working


async def test_a_first_contact_that_fails_counts_as_an_outage():
    candidate = Candidate(MemoryApi(), QUICK)
    candidate.cut = True
    async with candidate.campaigning():
        await eventually_async(lambda: candidate.contact.is_lost)
        candidate.cut, mended = False, datetime.now(UTC)
        await eventually_async(lambda: candidate.working)
    assert candidate.contact.regained_at >= mended


class Late:
    """An API server whose every reply takes `seconds`."""

    def __init__(self, seconds):
        self.api, self.seconds = MemoryApi(), seconds

    def __getattr__(self, verb):
        async def call(*arguments, **options):
            reply = await getattr(self.api, verb)(*arguments, **options)
            await asyncio.sleep(self.seconds)
            return reply

        return call


class HurriedLoop(asyncio.SelectorEventLoop):
    """Skips ahead to its next timer instead of waiting for it."""

    def __init__(self):
        self.now = 0.0
        loop = self

        class Selector(selectors.DefaultSelector):
            def select(self, timeout=None):
                loop.now += timeout or 0
                return super().select(0)

        super().__init__(Selector())

    def time(self):
        return self.now


@pytest.fixture
def hurry(monkeypatch):
    with asyncio.Runner(loop_factory=HurriedLoop) as runner:
        monkeypatch.setattr(election, "monotonic", runner.get_loop().time)
        yield runner.run


@pytest.mark.parametrize("seconds", [2.1, 4.9])
def test_it_leads_without_a_break_when_every_reply_is_late(hurry, seconds):
    api = Late(seconds)
    candidate = Candidate(api, Timing())

    async def watch():
        async with candidate.campaigning():
            await asyncio.sleep(600)
            assert (candidate.terms, candidate.working, candidate.contact.lost_at) == (1, True, None)
        assert api.api.peek(Lease, "default/leader").spec.holder_identity == ""

    hurry(watch())


@pytest.mark.parametrize("mishap", ["no reply", "edited", "deleted"])
def test_one_failed_renewal_does_not_end_the_term(hurry, mishap):
    api = Late(0.1)
    candidate = Candidate(api, Timing())

    async def watch():
        async with candidate.campaigning():
            await asyncio.sleep(11)
            if mishap == "edited":
                api.api.merge(Lease, "default/leader", {"metadata": {"labels": {"a": "b"}}})
            elif mishap == "deleted":
                api.api.remove(Lease, "default/leader")
            else:
                api.seconds = 1000
                await asyncio.sleep(2)
                api.seconds = 0.1
            await asyncio.sleep(60)
            assert (candidate.terms, candidate.working) == (1, True)

    hurry(watch())


def test_a_leader_stops_at_its_next_renewal_when_the_lease_names_another(hurry):
    api = MemoryApi()
    candidate = Candidate(api, Timing())

    async def watch():
        async with candidate.campaigning():
            await asyncio.sleep(1)
            api.merge(Lease, "default/leader", {"spec": {"holderIdentity": "another"}})
            await asyncio.sleep(5)
            assert not candidate.election.leading
            assert api.peek(Lease, "default/leader").spec.holder_identity == "another"

    hurry(watch())


def test_a_server_that_reads_but_cannot_write_is_lost(hurry):
    api = MemoryApi()
    candidate = Candidate(api, Timing())

    def refuse_writes(verb, *_):
        if verb != "get":
            raise ApiError(500, "etcd is full")

    async def watch():
        async with candidate.campaigning():
            await asyncio.sleep(1)
            api.intercept = refuse_writes
            await asyncio.sleep(60)
            assert candidate.contact.is_lost

    hurry(watch())


def test_it_waits_longer_for_a_connection_before_it_leads(hurry):
    api = Late(2.1)
    candidate, get = Candidate(api, Timing()), api.get

    async def connect_and_get(*arguments):
        await asyncio.sleep(2 * api.seconds)  # A TLS 1.2 handshake takes two replies.
        return await get(*arguments)

    async def watch():
        api.get = connect_and_get
        async with candidate.campaigning():
            await asyncio.sleep(60)
            assert (candidate.terms, candidate.working) == (1, True)

    hurry(watch())
