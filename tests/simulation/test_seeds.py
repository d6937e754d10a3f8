"""Random runs. `python -m tests.simulation --seed S` replays one."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from tests.simulation.runner import run_all, workers
from tests.simulation.story import Story
from tests.simulation.themes import THEMES

RUNS = 500
"""As many as fit beside the other tests in 20 minutes on two slow cores. `make soak` runs more."""
MOST_EXCUSED = 10
"""These seeds meet about 3 races. Many more would mean that a change has turned breaches into excuses."""


@pytest.mark.timeout(1100)
@pytest.mark.xdist_group("spare")  # Its workers have a low priority, and use what the other lanes leave.
def test_every_promise_holds():
    with workers() as pool:
        results = list(run_all(pool, map(Story, range(RUNS))))
    assert [result.failure for result in results if result.failure] == []
    assert sum(result.excused for result in results) <= MOST_EXCUSED


@pytest.mark.parametrize("seed", [10, 20])
def test_a_seed_replays_exactly_whatever_the_hash_seed(seed):
    def replay(hash_seed):
        command = [sys.executable, "-m", "tests.simulation", "--seed", str(seed)]
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        root = Path(__file__).parents[2]
        return subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True).stdout

    transcript = replay("1")
    assert "is stopping (requested)" in transcript
    assert replay("2") == transcript


@pytest.mark.parametrize("seed", range(len(THEMES)))
def test_a_story_sent_to_a_worker_is_the_one_that_replays(seed):
    here, sent = Story(seed), pickle.loads(pickle.dumps(Story(seed)))
    here.run()
    sent.run()
    assert [world.transcript() for world in sent.worlds] == [world.transcript() for world in here.worlds]
