"""What Haulout does when it cannot hear, read or write what it depends on."""

import pytest

from haulout.api import names
from haulout.api.host import Step
from haulout.kube.interface import ApiError
from haulout.plan.pools.unreadable import PoolOutline
from haulout.sandbox.hosts.machine import Fate
from tests.simulation.admin import ADMIN
from tests.simulation.workloads import App

KINDS = ("Node", "HostPool", "HostPoolState", "QuarantinedRelease", "UpgradeSignal")


def slow_drain(world):
    world.settled_pool("w", 2, disruption={"drain": {"timeoutSeconds": 3600}})
    world.workloads.add(
        App(
            "job",
            fate="finishes",
            labels={"haulout.dev/drain": "wait-completed"},
            runs_for=600,
            prefers=("w-1",),
        )
    )
    world.run(5)
    image = world.roll_out("w")
    world.run_to("w-1", Step.DRAINING)
    world.run(10)
    assert world.cordoned() == ["w-1"]
    return image


def silence(world):
    for kind in KINDS:
        world.controller.stall(kind, 3000)


@pytest.mark.parametrize("news", ["quarantine", "pause", "upgrade"])
def test_no_reboot_is_granted_on_what_a_silent_watch_last_said(world, news):
    image = slow_drain(world)
    silence(world)
    {
        "quarantine": lambda: world.admin.quarantine(image),
        "pause": lambda: world.admin.pause("w"),
        "upgrade": lambda: world.admin.signal("Active"),
    }[news]()
    world.run(1500)
    assert (world.nodes["w-1"].reboots, world.cordoned()) == (0, [])


def test_no_slot_is_given_on_what_a_silent_watch_last_said(world):
    nodes = world.settled_pool("w", 3)
    world.roll_out("w")
    world.run_to("w-1", Step.SOAKING)
    world.run(1)
    silence(world)
    nodes[2].kubelet.set_ready(False)
    world.run(1500)
    assert (world.reboots(), world.cordoned()) == ([1, 0, 0], [])


def stalled_reason(world):
    conditions = world.api.peek(PoolOutline, "w").status.conditions
    return next((each.reason for each in conditions if (each.type, each.status) == ("Stalled", "True")), None)


def unknown_enum(world, broken):
    value = "Teleport" if broken else None
    world.ledger.as_(ADMIN).merge("HostPool", "w", {"spec": {"disruption": {"cordonedNodes": value}}})


def unreadable_state(world, broken):
    pin = {"why": "Whim", "owner": ""} if broken else None
    world.ledger.as_(ADMIN).merge("HostPoolState", "w", {"spec": {"pin": pin}})


def missing_crd(world, broken):
    (world.api.missing.add if broken else world.api.missing.discard)("QuarantinedRelease")
    world.controller.relist()


def forbidden_list(world, broken):
    def intercept(verb, kind, key):
        if broken and (verb, kind) == ("list", "HostRevision"):
            raise ApiError(403, "hostrevisions is forbidden")

    world.api.intercept = intercept
    world.controller.relist()


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (unknown_enum, "PoolUnreadable"),
        (unreadable_state, "StateUnreadable"),
        (missing_crd, "CRDMissing"),
        (forbidden_list, "InputUnknown"),
    ],
)
def test_a_drain_is_given_back_and_the_pool_stalls_until_it_can_be_read(unjudged, fault, reason):
    world = unjudged
    slow_drain(world)
    fault(world, broken=True)
    world.run(120)
    assert (world.cordoned(), world.step_of("w-1"), stalled_reason(world)) == ([], None, reason)
    assert (len(world.events("Stalled")), world.controller.plan.standstills) == (1, {"w": True})
    assert "karpenter.sh/do-not-disrupt" not in world.node("w-1").metadata.annotations
    fault(world, broken=False)
    world.settle()
    assert (world.verdict("w"), world.reboots()) == ("Ready", [1, 1])


def test_a_drain_that_is_given_back_keeps_no_cordon_for_an_autoscaler_that_may_relent(unjudged):
    world = unjudged
    slow_drain(world)
    unknown_enum(world, broken=True)
    world.admin.taint("w-1", names.AUTOSCALER_TAINTS[0])
    world.run(120)
    assert (world.cordoned(), world.step_of("w-1")) == ([], None)


@pytest.mark.parametrize("second_outage", [False, True])
def test_inputs_that_return_one_by_one_after_an_outage_stall_nothing(world, second_outage):
    slow_drain(world)
    world.controller.lose_api(200)
    world.run(199)
    forbidden_list(world, broken=True)
    world.run(15)
    if second_outage:
        world.controller.lose_api(10)
    world.run(25)
    forbidden_list(world, broken=False)
    world.run(30)
    assert (world.step_of("w-1"), world.events("GivenBack"), world.events("Stalled")) == (
        Step.DRAINING,
        [],
        [],
    )


def test_a_host_that_is_rebooting_is_not_given_back_unverified(unjudged):
    world = unjudged
    world.settled_pool("w", 2)
    world.roll_out("w")
    world.run_to("w-1", Step.REBOOTING)
    unknown_enum(world, broken=True)
    world.run(600)
    assert (world.cordoned(), stalled_reason(world)) == (["w-1"], "PoolUnreadable")


def test_a_moments_failure_gives_nothing_back(unjudged):
    world = unjudged
    slow_drain(world)
    forbidden_list(world, broken=True)
    world.run(20)
    forbidden_list(world, broken=False)
    world.run(60)
    assert (world.step_of("w-1"), world.events("GivenBack"), world.events("Stalled")) == (
        Step.DRAINING,
        [],
        [],
    )


def test_an_agent_that_keeps_failing_stalls_its_pool(world):
    world.settled_pool("w", 1)
    image = world.admin.publish()
    world.admin.move("w", image)
    world.run_until(lambda: world.host("w-1").spec.desired)
    world.catalog.outage = "no space left on device"
    world.run(800)
    assert world.verdict("w") == "Reconciling"
    world.run(200)
    assert (world.verdict("w"), world.reason("w", "Stalled")) == ("Stalled", "HostErrorPersists")
    assert "no space left" in world.message("w", "Stalled")
    world.catalog.outage = ""
    world.finish()
    assert world.running() == [image]


def test_a_pool_is_not_ready_while_its_node_is_still_leaving_another(world):
    world.settled_pool("a", 1)
    world.settled_pool("b", 0)
    world.roll_out("a")
    world.run_to("a-1", Step.REBOOTING)
    world.admin.label("a-1", "pool", "b")
    world.run(5)
    assert world.verdict("b") == "Reconciling"
    assert "a-1, which another pool has yet to release" in world.message("b")
    world.finish()
    assert (world.verdict("b"), world.pool("b").status.node_count) == ("Ready", 1)


def test_pods_that_cannot_be_read_call_for_a_person_only_once_that_has_lasted(world):
    for name in ("w-1", "w-2", "w-3"):
        world.add_node(name, labels={"pool": "w", "node-role.kubernetes.io/control-plane": ""})
    world.admin.create_pool("w")
    world.settle(20)

    def refuse(verb, kind_name, key):
        if kind_name == "Pod":
            raise ApiError(500, "etcd is busy")

    admit, world.api.intercept = world.api.intercept, refuse
    world.restart_controller()
    world.roll_out("w")
    world.run(50)
    assert "cannot be read" in world.message("w")
    assert world.events("Stalled") == []
    world.run(30)
    assert world.reason("w", "Stalled") == "EtcdUnknown"
    world.restart_controller()
    world.run(100)
    assert len(world.events("Stalled")) == 1
    world.api.intercept = admit
    world.finish()
    assert world.reboots() == [1, 1, 1]


def test_a_host_that_hangs_is_not_excused_on_what_a_silent_watch_last_said(world):
    world.settled_pool("w", 3)
    world.roll_out("w", Fate.HANG)
    world.run_to("w-1", Step.REBOOTING)
    world.controller.stall("Node", 300)
    world.finish()
    assert (world.events("Inconclusive"), world.reboots()[2]) == ([], 0)
