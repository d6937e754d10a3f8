"""A mishap at each write of the main scenarios. `make soak` runs every combination."""

import pytest

from tests.simulation import sweeps
from tests.simulation.link import Mishap
from tests.simulation.world import World

# The workers have a low priority, so in another lane these would hold up the tests behind them.
pytestmark = [pytest.mark.xdist_group("spare"), pytest.mark.timeout(1100)]

# A crash before one write is much like a crash after the one before it, so only the full sweeps have both.
MISHAPS = {
    "bootc rollout": (Mishap.CRASH_AFTER, Mishap.LOST_REPLY),
    "repair by fencing": (Mishap.CRASH_AFTER, Mishap.LOST_REPLY),
}


@pytest.mark.parametrize("scenario", sweeps.SCENARIOS)
def test_a_mishap_at_any_write_changes_nothing(scenario, failures_of):
    trials = sweeps.at_every_write(scenario, MISHAPS.get(scenario, [Mishap.CRASH_AFTER]))
    assert len(trials) > 20
    assert failures_of(trials) == []


def test_a_pool_deleted_at_any_write_leaves_the_nodes_as_it_found_them(failures_of):
    trials = sweeps.deletions_at_every_write(lambda write: [1 + write * 7 % 30])
    assert failures_of(trials) == []
    directions = [trials[len(trials) * share // 100].point.run(World())[1] for share in (50, 90)]
    assert directions == ["RollBack", "RollForward"]
