"""The demo gives up on a rollout that stands still, and not on a slow machine."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from haulout.sandbox import cluster
from haulout.sandbox.errors import SandboxError


async def wait_through(monkeypatch, counts):
    """Each count of updated hosts comes 100 s after the one before."""
    sandbox = cluster.Sandbox(*(Mock() for _ in range(6)))
    clock, status, rest = SimpleNamespace(now=0), Mock(updated_count=0), list(counts)
    sandbox.pools.items["workers"] = Mock(status=status)
    monkeypatch.setattr(cluster, "time", SimpleNamespace(monotonic=lambda: clock.now))

    def done():
        clock.now += 100
        status.updated_count = rest.pop(0)
        return not rest

    await sandbox.until("the rollout", done)
    return clock.now


async def test_a_slow_rollout_is_waited_for(monkeypatch):
    assert await wait_through(monkeypatch, [1, 2, 3, 4]) == 400


@pytest.mark.parametrize(
    "counts", [[1, 1, 1, 2], [1, 0, 1, 0, 1, 2]], ids=["stands still", "goes in circles"]
)
async def test_a_rollout_that_gets_no_further_is_given_up(monkeypatch, counts):
    with pytest.raises(SandboxError, match="gave up waiting for the rollout"):
        await wait_through(monkeypatch, counts)
