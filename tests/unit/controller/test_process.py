"""The election's thread beside a main loop that the test blocks, as a long pass does."""

import asyncio
import time
from collections import Counter
from contextlib import asynccontextmanager, nullcontext

import httpx2
import pytest

from haulout.api import names
from haulout.api.external.core import Lease
from haulout.controller import process, pulse
from haulout.controller.endpoints import serve
from haulout.kube.client import Call
from haulout.kube.election import Timing
from haulout.kube.interface import ApiError
from haulout.plan.core.snapshot import Settings
from tests.support.memory_api import MemoryApi
from tests.support.running import running
from tests.support.waiting import eventually, eventually_async

KEY = f"{names.DEFAULT_NAMESPACE}/{names.LEADER_LEASE}"
UNHURRIED = Timing(lease=600, deadline=400, renew=0.01, poll=0.01)


class Client(MemoryApi):
    server_time = None

    def __init__(self):
        super().__init__()
        self.calls = Counter()

    def fenced(self, _):
        return self


class Rig:
    def __init__(self, monkeypatch):
        self.api, self.terms, self.ahead = Client(), [], 0
        self.pulse = pulse.Pulse()
        self.controller = process.Controller(
            Client(), lambda: nullcontext(self.api), Settings(), None, UNHURRIED, self.pulse
        )
        self.election = self.controller.election
        monkeypatch.setattr(process.Loop, "run", lambda _: self.lead())
        monkeypatch.setattr(pulse, "monotonic", lambda: time.monotonic() + self.ahead)

    async def lead(self):
        self.terms.append("began")
        try:
            await asyncio.Event().wait()
        finally:
            self.terms.append("ended")

    @asynccontextmanager
    async def leading(self):
        registry = self.controller.metrics.registry
        with serve("127.0.0.1", 0, registry, self.pulse.problem, lambda: self.election.problem) as self.port:
            async with running(self.controller.run()):
                await eventually_async(lambda: self.terms)
                yield

    def probes(self):
        urls = (f"http://127.0.0.1:{self.port}/{path}" for path in ("healthz", "readyz"))
        return [httpx2.get(url, trust_env=False, verify=False, timeout=30).status_code for url in urls]

    def holder(self):
        return self.api.peek(Lease, KEY).spec.holder_identity


@pytest.fixture
def rig(monkeypatch):
    return Rig(monkeypatch)


async def test_a_long_pass_costs_neither_the_lease_nor_a_probe_but_a_hang_costs_both(rig):
    async with rig.leading():
        rig.ahead, writes = pulse.HANG_SECONDS / 2, len(rig.api.history)
        eventually(lambda: len(rig.api.history) > writes + 2)
        assert (rig.probes(), rig.election.leading) == ([200, 200], True)

        rig.ahead = pulse.HANG_SECONDS
        eventually(lambda: "has not responded for 600 s" in rig.election.problem)
        writes = len(rig.api.history)
        assert rig.probes() == [503, 503]
        assert len(rig.api.history) == writes
    assert (rig.terms, rig.holder()) == (["began", "ended"], "")


async def test_a_pass_that_outlasts_its_term_cannot_write_in_the_next(rig):
    async with rig.leading():
        requests = []

        def intercept(*request):
            # It runs in the election's thread, so that nothing else touches the Lease meanwhile.
            if not requests:
                rig.api.merge(Lease, KEY, {"spec": {"holderIdentity": "another"}})
            requests.append(request)

        rig.api.intercept = intercept
        eventually(lambda: not rig.election.leading)
        rig.api.merge(Lease, KEY, {"spec": {"holderIdentity": ""}})
        seen = len(requests)
        assert rig.probes() == [200, 200]
        with pytest.raises(ApiError, match="no longer leads"):
            rig.election.fence()
        assert len(requests) == seen

        await eventually_async(lambda: rig.terms == ["began", "ended", "began"])


async def test_a_term_that_crashes_hands_over_and_ends_the_process(rig):
    async def crash():
        raise ZeroDivisionError

    rig.lead = crash
    rig.api.calls[Call("patch", "leases", 200)] = 7
    with pytest.raises(ExceptionGroup) as raised:
        await rig.controller.run()
    assert raised.group_contains(ZeroDivisionError)
    assert rig.holder() == ""
    labels = {"verb": "patch", "resource": "leases", "code": "200"}
    assert rig.controller.metrics.registry.get_sample_value("haulout_api_requests_total", labels) == 7
