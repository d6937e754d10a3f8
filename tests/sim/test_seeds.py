"""Random runs. `python -m tests.sim --seed S` replays one."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from tests.sim.story import Story
from tests.sim.themes import THEMES

RUNS = 2000
ONCE_FAILED = [
    3792,
    11407,
    11462,
    12332,
    12638,
    13715,
    20891,
    21703,
    24004,
    24281,
    35512,
    45133,
    50941,
    79038,
    80951,
    81057,
    81207,
    92775,
]
"""Later seeds that once found a bug, in the product or in a check."""


@pytest.mark.timeout(900)
@pytest.mark.xdist_group("real")  # Last in the longer lane, where it has every core.
def test_every_promise_holds(failures_of):
    assert failures_of(map(Story, [*range(RUNS), *ONCE_FAILED])) == []


@pytest.mark.parametrize("seed", [7, 20])
def test_a_seed_replays_exactly_whatever_the_hash_seed(seed):
    def replay(hash_seed):
        command = [sys.executable, "-m", "tests.sim", "--seed", str(seed)]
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
