"""The commands go by a gate's stored status, so their user needs no access to what it checks."""

import pytest

from haulout.api.gate import RESULTS
from haulout.controller.metrics import Metrics
from haulout.operations.check import Severity, _gates
from tests.simulation.gates import KIND
from tests.support.snapshots import snapshot_of


@pytest.fixture(params=["storage", "errors"])
def gate(request, world):
    """It fails, and holds a requested reboot."""
    world.gates.add(request.param)
    world.gates.raises_errors = lambda release: True
    world.gates.degrade(10_000)
    world.admin.request("workers", "reboot")
    world.run(60)
    return request.param


@pytest.mark.parametrize("words", [("status", "workers"), ("explain", "workers-1"), ("plan",)], ids=str)
def test_a_command_names_the_gate_and_what_it_saw(world, cli, gate, words):
    read = []
    world.api.intercept = lambda verb, kind, key: read.append(kind)
    said = " ".join(cli(*words).stdout.split())
    assert f"HealthGate {gate} fails:" in said
    assert f"the expression is false for Report {gate}" in said
    assert KIND not in read


def test_check_warns_of_a_failing_gate_and_finds_an_unknown_one_a_problem(world, gate):
    def findings():
        return [(each.reason.code, each.severity) for each in _gates(snapshot(world), None)]

    assert findings() == [("HealthGateFailing", Severity.WARNING)]
    world.admin.delete(KIND, gate)
    world.admin.api.merge("HealthGate", gate, {"spec": {"poolSelector": {"matchLabels": {"no": "pool"}}}})
    world.run(5)
    assert findings() == [("HealthGateUnused", Severity.WARNING), ("HealthGateUnknown", Severity.PROBLEM)]


def test_the_metric_has_the_result(world, gate):
    metrics = Metrics({}, world.timeline.now)
    metrics.passed(world.controller.applier.snapshot(), world.controller.plan, 0)
    labels = ({"gate": gate, "result": result} for result in RESULTS.values())
    assert [metrics.registry.get_sample_value("haulout_health_gate", each) for each in labels] == [0, 1, 0]


def snapshot(world):
    return snapshot_of(*world.api.all("HealthGate"), *world.api.all("HostPool"))
