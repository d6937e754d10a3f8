"""`release`, with the controller stopped at each step of a rollout."""

import asyncio

import pytest

from haulout.api import names
from haulout.api.external.core import Node
from haulout.api.host import Step
from haulout.api.pool import HostPool
from haulout.api.state import HostPoolState, HostRevision
from haulout.integrations.nhc import PAUSE_REQUEST
from haulout.kube.interface import ApiError
from tests.simulation.admin import OWN_KINDS
from tests.simulation.cli.scenes import block_a_drain, lead, roll_until


def traces(world):
    """All that is left of Haulout on Nodes, and its finalizers."""
    on_nodes = [
        (node.name, trace)
        for node in world.api.all(Node)
        for trace in (
            *(key for key in node.metadata.labels if key.startswith(names.GROUP)),
            *node.metadata.annotations,
            *node.spec.taints,
            *["cordon"] * node.spec.unschedulable,
        )
    ]
    objects = (raw["metadata"] for kind in OWN_KINDS for raw in world.api.all(kind))
    return on_nodes + [(meta["name"], "finalizer") for meta in objects if meta.get("finalizers")]


def subjects(rows):
    return [row["subject"] for row in rows]


@pytest.fixture
def stranded(world):
    """A host is cordoned, all have staged, and the controller is gone."""
    block_a_drain(world)
    world.stop_controller()
    assert world.cordoned() == ["workers-1"]


@pytest.mark.usefixtures("stranded")
def test_it_leaves_nothing_and_running_agents_unstage(world, cli):
    assert cli.json("release", "workers", "--yes")["mayRemain"] == []
    assert traces(world) == []
    assert [world.host(name).status.agent.staged for name in world.nodes] == [None] * 3
    assert cli("release", "workers").stdout == "There is nothing to undo.\n"


@pytest.mark.usefixtures("stranded")
def test_it_lists_what_silent_agents_may_have_staged(world, cli):
    cli.api.after_write = lambda: None
    shown = cli("release", "--all", "--yes", "--timeout=0").stdout
    assert shown.count("may still be staged") == 3
    assert traces(world) == []


@pytest.mark.usefixtures("stranded")
def test_a_dry_run_lists_the_same_steps_and_writes_nothing(cli):
    foretold = cli.json("release", "--all", "--dry-run")
    assert "pass --yes" in cli.error("release", "--all")
    assert cli.api.writes == []
    done = cli.json("release", "--all", "--yes")
    assert sorted(map(str, done["steps"])) == sorted(map(str, foretold["steps"]))


def test_a_grant_is_withdrawn_before_the_uncordon(world, cli):
    roll_until(world, Step.GRANTED)
    world.stop_controller()
    cli.api.after_write = lambda: None
    cli("release", "workers", "--yes", "--timeout=0")
    writes = cli.api.writes
    assert writes.index(("ManagedHost", "workers-1")) < writes.index(("Node", "workers-1"))
    world.run(300)
    assert (world.reboots(), world.cordoned()) == ([0, 0, 0], [])


def test_a_claim_that_wins_the_race_keeps_its_cordon_until_it_has_rebooted(world, cli):
    roll_until(world, Step.GRANTED)
    world.stop_controller()
    cli.api.before_write = lambda: world.run_until(lambda: world.host("workers-1").status.agent.claim)
    cli.api.after_write = lambda: None

    assert subjects(cli.json("release", "workers", "-y", "--timeout=0", exits=1)["notUndone"]) == [
        "Node workers-1"
    ]
    assert world.cordoned() == ["workers-1"]
    assert {name for name, _ in traces(world)} == {"workers-1"}

    world.run(120)
    cli("release", "workers", "-y", "--timeout=0")
    assert (world.reboots(), traces(world)) == ([1, 0, 0], [])


@pytest.mark.parametrize("step", [Step.GRANTED, Step.REBOOTING])
def test_a_host_that_may_still_revert_keeps_its_cordon(world, cli, step):
    roll_until(world, step)
    world.stop_controller()
    node = world.nodes["workers-1"]
    world.run_until(lambda: not node.machine.running)
    node.stop_agent()
    world.run_until(lambda: world.node(node.name).status.node_info.boot_id != node.machine.boots[0].id)
    assert "may still undo it" in str(
        cli.json("release", "workers", "-y", "--timeout=0", exits=1)["notUndone"]
    )
    assert world.cordoned() == ["workers-1"]

    world.run(600)
    cli("release", "workers", "-y", "--timeout=0")
    assert traces(world) == []


def test_an_administrators_cordon_and_other_pools_stay(world, cli):
    world.add_pool("other", 1)
    world.admin.edit("workers", disruption={"cordonedNodes": "Proceed"})
    world.admin.cordon("workers-2")
    roll_until(world, Step.SOAKING, "workers-2")
    world.stop_controller()
    others = [trace for trace in traces(world) if trace[0].startswith("other")]
    cli("release", "workers", "--yes")
    assert sorted(traces(world)) == sorted([*others, ("workers-2", "cordon")])


@pytest.mark.usefixtures("stranded")
def test_it_lets_a_deletion_end(world, cli):
    world.admin.delete_all("workers")
    cli("release", "workers", "--yes")
    assert [world.api.all(kind) for kind in OWN_KINDS] == [[]] * 4
    assert traces(world) == []


@pytest.mark.parametrize("scope", ["--all", "workers"])
@pytest.mark.parametrize("already_gone", [False, True])
def test_state_and_revisions_go_with_their_pool(world, cli, scope, already_gone):
    world.add_pool("other", 1)
    world.run(30)
    world.stop_controller()
    asyncio.run(cli.api.delete(HostPool, "workers"))
    if already_gone:
        asyncio.run(cli.api.patch(HostPool, "workers", {"metadata": {"finalizers": None}}))
    foretold = cli.json("release", scope, "--dry-run")
    done = cli.json("release", scope, "--yes")
    assert sorted(map(str, done["steps"])) == sorted(map(str, foretold["steps"]))
    assert [state.name for state in world.api.all(HostPoolState)] == ["other"]
    assert [revision.spec.pool for revision in world.api.all(HostRevision)] == ["other"]


def test_state_stays_when_the_pools_cannot_be_read(world, cli, monkeypatch):
    world.stop_controller()

    async def list_(kind, **options):
        if kind is HostPool:
            raise ApiError(403, "hostpools is forbidden")
        return await world.api.list(kind, **options)

    monkeypatch.setattr(cli.api, "list", list_, raising=False)
    assert "hostpools is forbidden" in cli("release", "--all", "--yes", exits=1).stdout
    assert world.api.all(HostPoolState)
    assert world.api.all(HostRevision)


@pytest.mark.usefixtures("stranded")
def test_nodes_are_released_after_the_crds_have_gone(world, cli):
    world.api.missing.update(OWN_KINDS)
    cli.api.after_write = lambda: None
    assert len(cli.json("release", "workers", "--yes")["mayRemain"]) == 3
    assert {trace for _, trace in traces(world)} == {"finalizer"}


@pytest.mark.usefixtures("stranded")
def test_it_gives_up_node_leases_in_another_namespace(world, cli):
    world.api.require_namespaces = False
    cli.api.after_write = lambda: None
    world.admin.put("Lease", "node-workers-1", {"holderIdentity": "haulout"}, namespace="ops")
    cli("release", "--all", "--yes", "--timeout=0", "--node-lease-namespace=ops")
    assert "ops/node-workers-1" not in world.api.objects["Lease"]


@pytest.mark.usefixtures("stranded")
def test_it_undoes_its_own_among_other_tools_objects(world, cli):
    api, admin, held = world.api, world.admin, {"finalizers": [names.FINALIZER]}
    api.missing.clear()
    api.require_namespaces = False
    cli.api.after_write = lambda: None
    admin.put("NodeHealthCheck", "all", {"pauseRequests": ["theirs", PAUSE_REQUEST]})
    for node, holder in (("workers-1", "haulout"), ("workers-2", "someone")):
        admin.put("Lease", f"node-{node}", {"holderIdentity": holder}, namespace=names.NODE_LEASE_NAMESPACE)
    lead(world, renewed_ago=60)
    admin.put("QuarantinedRelease", "bad", {"version": "1.0.0"}, **held)
    admin.put("BootcNodePool", "workers", {"nodeSelector": {}, "image": {"ref": "os"}}, **held)
    template = {"apiVersion": "fence.example/v1", "kind": "FenceTemplate", "namespace": "fence", "name": "t"}
    admin.edit("workers", health={"repairs": [{"action": "Template", "templateRef": template}]})
    admin.put("Fence", "ours", {}, namespace="fence", labels={names.POOL_LABEL: "workers"})
    admin.put("Fence", "theirs", {}, namespace="fence")

    cli("release", "--all", "--yes", "--timeout=0")

    assert api.peek("NodeHealthCheck", "all")["spec"] == {"pauseRequests": ["theirs"]}
    assert list(api.objects["Lease"]) == ["medik8s-leases/node-workers-2"]
    assert list(api.objects["Fence"]) == ["fence/theirs"]
    assert "finalizers" not in api.peek("QuarantinedRelease", "bad")["metadata"]
    assert "finalizers" not in api.peek("BootcNodePool", "workers")["metadata"]


@pytest.mark.parametrize("namespace", [names.DEFAULT_NAMESPACE, "elsewhere"])
def test_it_refuses_while_a_controller_holds_the_lease(world, cli, namespace):
    world.api.require_namespaces = False
    lead(world, namespace)
    assert f"controller-1 holds the Lease {namespace}/" in cli.error("release", "--all", "--yes")
    assert cli.api.writes == []


def test_it_refuses_a_controller_whose_clock_is_behind(world, cli):
    lead(world, renewed_ago=600)
    renewals = iter(range(10, 60))

    def renew(verb, kind, key):
        if kind == "Lease":
            renewal = {"spec": {"renewTime": f"2030-01-07T11:00:{next(renewals)}.000000Z"}}
            world.api.merge("Lease", f"{names.DEFAULT_NAMESPACE}/{names.LEADER_LEASE}", renewal)

    world.api.intercept = renew
    assert "holds the Lease" in cli.error("release", "--all", "--yes")
    assert cli.api.writes == []


@pytest.mark.usefixtures("stranded")
def test_a_host_whose_grant_cannot_be_withdrawn_is_not_uncordoned(world, cli):
    def forbid(verb, kind, key):
        if (verb, kind, key) == ("patch", "ManagedHost", "workers-1"):
            raise ApiError(403, "forbidden")

    world.api.intercept = forbid
    assert subjects(cli.json("release", "--all", "--yes", exits=1)["notUndone"]) == ["ManagedHost workers-1"]
    assert world.cordoned() == ["workers-1"]


def test_it_needs_one_pool_or_all(cli):
    cli("release", "--yes", exits=2)
    cli("release", "workers", "--all", "--yes", exits=2)
    assert 'no HostPool "wrokers"' in cli.error("release", "wrokers", "--yes")
