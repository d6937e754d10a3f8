import pytest

from haulout.api import names
from haulout.api.host import Step
from haulout.kube.interface import ApiError
from haulout.plan.core.snapshot import Settings
from haulout.sandbox.hosts.machine import Fate
from tests.simulation.admin import FIRST_IMAGE, REPOSITORY
from tests.simulation.cli.scenes import block_a_drain, lead, roll, roll_until


def reasons(cli, node):
    return {each["reason"]: each for each in cli.json("explain", node)["reasons"]}


def test_a_host_at_rest(world, cli):
    lead(world)
    shown = cli("explain", "workers-1").stdout
    assert shown.startswith("workers-1  UpToDate\n")
    assert shown.endswith("Nothing holds it.\n")


def test_it_lists_everything_that_holds_a_host_and_writes_nothing(world, cli):
    world.admin.edit("workers", rollout={"windows": [{"days": ["Sun"], "start": "03:00", "end": "04:00"}]})
    world.admin.pause("workers")
    image = roll(world)
    world.run(5)
    lead(world)
    revision = world.ledger.revision

    found = cli.json("explain", "workers-2")

    assert found["runs"]["release"]["digest"] == world.admin.release_of(FIRST_IMAGE)
    assert found["shouldRun"]["release"]["digest"] == world.admin.release_of(image)
    paused, window = found["reasons"]
    assert (paused["wayOut"], paused["needsPerson"]) == ("Run `haulout resume workers` to go on.", True)
    assert window["until"] == "2030-01-13T03:00:00Z"
    assert "→ Run `haulout resume workers`" in cli("explain", "workers-2").stdout
    assert world.ledger.revision == revision


def test_a_draining_host_shows_what_the_controller_was_told(world, cli):
    block_a_drain(world)
    lead(world)
    [stored] = world.host("workers-1").status.blockers
    assert [each["message"] for each in reasons(cli, "workers-1").values()] == [stored.message]
    assert (
        reasons(cli, "workers-2")["WaitingForSlot"]["wayOut"]
        == "A slot becomes free when Haulout has finished with workers-1."
    )
    cli("explain", "workers-1")


def test_it_looks_for_node_leases_where_the_controller_does(world, cli):
    world.settings = Settings(node_lease_namespace="ops")
    world.restart_controller()
    world.admin.take_lease("workers-1", 3600, "ops")
    roll(world)
    world.run(600)
    assert "holds the node's Lease in ops" in reasons(cli, "workers-1")["LeaseHeld"]["message"]


def test_a_tag_that_the_controller_cannot_resolve(world, cli):
    world.admin.move("workers", f"{REPOSITORY}:typo")
    world.run(5)
    assert "does not exist" in reasons(cli, "workers-1")["TagResolutionError"]["message"]


def test_a_missing_controller_comes_first(world, cli):
    lead(world, renewed_ago=60)
    assert list(reasons(cli, "workers-1")) == ["NoLeader"]


@pytest.mark.parametrize(
    ("labels", "reason"),
    [
        ({}, "NoPool"),
        ({"pool": "workers", names.SKIP_LABEL: "true"}, "Skipped"),
        ({"pool": "workers", "gpu": "yes"}, "NodeConflict"),
    ],
)
def test_a_node_in_no_pool(world, cli, labels, reason):
    world.admin.create_pool("gpus", nodeSelector={"matchLabels": {"pool": None, "gpu": "yes"}})
    world.add_node("stray", labels=labels)
    world.run(5)
    assert list(reasons(cli, "stray")) == [reason]


def test_no_such_node(cli):
    assert cli.error("explain", "nowhere") == 'error: no node "nowhere"'


@pytest.mark.parametrize(("kind", "exits"), [("Node", 1), ("PlatformConfig", 0)])
def test_an_input_that_may_not_be_read_is_never_taken_for_empty(world, cli, kind, exits):
    def forbid(verb, kind_name, key):
        if kind_name == kind:
            raise ApiError(403, f"{kind} is forbidden")

    world.api.intercept = forbid
    assert f"{kind} is forbidden" in cli("explain", "workers-1", exits=exits).stderr


AGENT_POD = f"{names.DEFAULT_NAMESPACE}/agent-workers-1"


def lose_the_node(world):
    world.api.merge("Node", "workers-1", {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}})


def boot_without_the_agent(world):
    world.nodes["workers-1"].stop_agent()
    world.nodes["workers-1"].machine.reboot()
    world.run(300)


def claim_a_reboot(world):
    roll_until(world, Step.REBOOTING)


def ignore_a_release(world):
    world.nodes["workers-1"].stop_agent()
    roll(world)
    world.run(130)


def ignore_a_grant(world):
    roll_until(world, Step.DRAINING)
    world.nodes["workers-1"].stop_agent()
    world.run_to("workers-1", Step.GRANTED)
    world.run(45)


def ignore_leaving(world):
    world.nodes["workers-1"].stop_agent()
    world.admin.label("workers-1", "pool", None)
    world.run(45)


def blind_the_agent(world):
    world.nodes["workers-1"].machine.files.remove("/proc/sys/kernel/random/boot_id")
    world.run_until(lambda: world.host("workers-1").status.agent.error)


def crash_the_pod(world):
    world.admin.api.merge(
        "Pod", AGENT_POD, {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}
    )


def remove_the_pod(world):
    world.admin.api.remove("Pod", AGENT_POD, grace_seconds=0)


@pytest.mark.parametrize(
    ("scene", "reason"),
    [
        (lose_the_node, "NodeNotReady"),
        (boot_without_the_agent, "OtherBoot"),
        (claim_a_reboot, "RebootClaimed"),
        (ignore_a_release, "AgentSilent"),
        (ignore_a_grant, "AgentSilent"),
        (ignore_leaving, "AgentSilent"),
        (blind_the_agent, "HostError"),
        (crash_the_pod, "AgentNotRunning"),
        (remove_the_pod, "AgentNotRunning"),
    ],
)
def test_a_report_that_may_no_longer_hold_is_not_shown_as_the_present(world, cli, scene, reason):
    scene(world)
    shown, found = cli("explain", "workers-1").stdout, cli.json("explain", "workers-1")
    assert ("Last ran" in shown, "Runs" in shown, "as it should" in shown) == (True, False, False)
    assert "stale, of unknown age" in shown
    assert (found["report"]["stale"], found["report"]["reason"]) == (True, reason)
    assert found["runs"]["release"]["digest"] == world.admin.release_of(FIRST_IMAGE)


def note_writes(world, *writes):
    """Each is a manager, a field of the status and how many seconds ago."""
    entries = [
        {"manager": manager, "time": world.api.timestamp(-age), "fieldsV1": {"f:status": {f"f:{field}": {}}}}
        for manager, field, age in writes
    ]
    world.api.merge("ManagedHost", "workers-1", {"metadata": {"managedFields": entries}})


def test_an_old_report_of_a_healthy_agent_is_current(world, cli):
    note_writes(world, ("haulout-agent", "agent", 90 * 86400))
    shown = cli("explain", "workers-1").stdout
    assert ("as it should" in shown, "stale" in shown) == (True, False)
    assert cli.json("explain", "workers-1")["report"]["stale"] is False


@pytest.mark.parametrize(("manager", "exact"), [("haulout-agent", True), ("haulout", False)])
def test_a_host_that_never_returned_shows_the_age_of_its_report(world, cli, manager, exact):
    roll(world, Fate.HANG)
    world.run_to("workers-1", Step.REBOOTING)
    world.run(300)
    note_writes(world, (manager, "agent", 300), ("another", "blockers", 5))

    shown, report = cli("explain", "workers-1").stdout, cli.json("explain", "workers-1")["report"]

    assert f"stale, written {'' if exact else 'at least '}5m ago" in shown
    assert ("Was staged" in shown, "any reboot applies it" in shown) == (True, False)
    assert (report["ageSeconds"], report["ageIsExact"]) == (300, exact)


def test_pods_that_may_not_be_read_do_not_make_a_report_stale(world, cli):
    def forbid(verb, kind_name, key):
        if kind_name == "Pod":
            raise ApiError(403, "Pod is forbidden")

    world.api.intercept = forbid
    assert cli.json("explain", "workers-1")["report"]["stale"] is False
    assert "Pod is forbidden" in cli("explain", "workers-1").stderr
