"""Everything that happens in the main scenarios, so that a change of behaviour shows in review.

After an intended change, run these with `--update-transcripts` and read the diff.
"""

from importlib.metadata import version
from pathlib import Path

import pytest

from haulout.api.host import Step
from haulout.sandbox.hosts.machine import Fate
from tests.simulation.admin import health
from tests.simulation.workloads import App

FOLDER = Path(__file__).parent / "transcripts"


def rollout(world):
    world.settled_pool("w", 2)
    world.workloads.add(App("web", 2, min_available=1))
    world.roll_out("w")


def deletion_halfway(world):
    world.settled_pool("w", 2, deletion={"thresholdPercent": 100})
    world.roll_out("w")
    world.run_to("w-2", Step.DRAINING)
    world.admin.delete("HostPool", "w")


def approved_platform_change(world):
    world.settled_pool("w", 1)
    world.admin.platform("ca", ca="1")
    world.settle()
    world.admin.approve("w")


def bad_release(world):
    world.settled_pool("w", 3)
    world.roll_out("w", fate=Fate.BOOT_LOADER)


def repair(world):
    (node,) = world.settled_pool("w", 1, health=health("Reboot"))
    node.sicken()


@pytest.mark.parametrize(
    "scenario", [rollout, deletion_halfway, approved_platform_change, bad_release, repair]
)
def test_the_transcript_is_the_recorded_one(world, scenario, pytestconfig):
    scenario(world)
    world.finish()
    recorded = FOLDER / f"{scenario.__name__}.txt"
    transcript = world.transcript().replace(f"version={version('haulout')}", "version=VERSION") + "\n"
    if pytestconfig.getoption("--update-transcripts"):
        recorded.write_text(transcript, "utf-8")
    assert transcript.splitlines() == recorded.read_text("utf-8").splitlines()
