"""What `plan`, `release` and `uncordon` make of surges."""

import pytest

from haulout.api import names
from tests.simulation.workloads import surging


@pytest.fixture
def app(world):
    world.workloads.add(app := surging(prefers=("workers-1",)))
    world.run(10)
    return app


def test_plan_lists_the_surge_and_no_blocker(world, cli, app):
    world.admin.pause("workers")
    world.roll_out("workers")
    world.run(10)
    [pool] = cli.json("plan", "workers")["pools"]
    assert ([each["node"] for each in pool["surges"]], pool["blockers"]) == (["workers-1"], [])
    assert "Would surge" in cli("plan", "workers").stdout
    world.api.merge("Pod", "shop/solo-1", {"metadata": {"labels": {names.DRAIN_LABEL: None}}})
    [pool] = cli.json("plan", "workers")["pools"]
    assert "haulout.dev/drain=surge" in pool["blockers"][0]["wayOut"]


@pytest.mark.parametrize("what", ["workers", "--all"])
def test_release_gives_a_detached_pod_back(world, cli, app, what):
    app.starts = False
    world.admin.request("workers", "reboot", "workers-1")
    world.run_until(world.workloads.detached)
    world.stop_controller()
    assert "shop/solo-1" in cli("release", what, "--dry-run").stdout
    assert world.workloads.detached()
    cli("release", what, "--yes")
    assert (world.workloads.detached(), list(world.api.objects["Pod"]).count("shop/solo-1")) == ([], 1)


def test_the_controller_gives_back_what_a_killed_drain_left_once_the_node_is_uncordoned(world, app):
    app.starts = False
    world.admin.cordon("workers-1")
    labels = {names.POD_HASH_LABEL: None, names.DETACHED_LABEL: "5d8f7"}
    world.api.merge("Pod", "shop/solo-1", {"metadata": {"labels": labels}})
    world.run(60)
    assert world.workloads.detached() == ["shop/solo-1"]
    world.admin.cordon("workers-1", False)
    world.run(5)
    assert world.workloads.detached() == []
