"""The commands go by a gate's stored status, so their user needs no access to what it checks."""

from types import SimpleNamespace

import pytest
import yaml

from haulout.api.gate import RESULTS, HealthGate
from haulout.controller.metrics import Metrics
from haulout.operations.check import Severity, _gates
from tests.simulation.cli.scenes import edited, manifest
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


def new_image(world):
    return edited(world, bootc={"image": world.admin.publish()})


def test_plan_names_a_passing_gate_that_a_rollout_would_wait_for(world, cli):
    world.gates.add("storage", passingSeconds=45)
    world.gates.add("errors", poolSelector={"matchLabels": {"no": "pool"}})
    world.run(60)
    assert "storage" not in cli("plan").stdout

    edit = new_image(world)
    assert cli.plan(edit)["workers"]["gates"] == [
        {"name": "storage", "result": "Passing", "passingSeconds": 45}
    ]
    said = " ".join(cli("plan", "-f", "-", stdin=yaml.safe_dump(edit)).stdout.split())
    assert "Gate storage is passing now. It admits a host once it has passed for 45s." in said


def test_plan_takes_a_new_gate_from_the_file(world, cli):
    new = manifest(
        "HealthGate", "alerts", {"prometheus": {"url": "http://prometheus.example", "query": "ALERTS"}}
    )
    pool = cli.plan(new_image(world), new)["workers"]
    assert pool["gates"] == [{"name": "alerts", "result": "Unknown", "passingSeconds": 30}]
    assert [each["reason"] for each in pool["holds"]] == ["HealthGateChecking"]


def test_plan_keeps_a_gates_result_only_while_the_file_leaves_its_spec_alone(world, cli, gate):
    exported = world.api.peek("HealthGate", gate) | {"apiVersion": HealthGate.API_VERSION}

    def results(**changes):
        pool = cli.plan(exported | {"spec": exported["spec"] | changes})["workers"]
        return [each["result"] for each in pool["gates"]]

    assert results() == ["Failing"]
    assert results(resource=exported["spec"]["resource"] | {"expression": "true"}) == ["Unknown"]
    assert results(poolSelector={"matchLabels": {"no": "pool"}}) == []


def test_check_warns_of_a_failing_gate_and_finds_an_unknown_one_a_problem(world, gate):
    def findings():
        return [(each.reason.code, each.severity) for each in _gates(snapshot(world), None)]

    assert findings() == [("HealthGateFailing", Severity.WARNING)]
    world.admin.delete(KIND, gate)
    world.admin.api.merge("HealthGate", gate, {"spec": {"poolSelector": {"matchLabels": {"no": "pool"}}}})
    world.run(5)
    assert findings() == [("HealthGateUnused", Severity.WARNING), ("HealthGateUnknown", Severity.PROBLEM)]


@pytest.mark.parametrize(("seconds", "severity"), [(10, Severity.WARNING), (200, Severity.PROBLEM)])
def test_check_gives_the_controller_time_to_look_at_a_new_gate(world, gate, seconds, severity):
    world.stop_controller()
    world.admin.put("HealthGate", "new", world.api.objects["HealthGate"][gate].raw["spec"])
    world.run(seconds)
    found = _gates(snapshot(world), SimpleNamespace(now=world.timeline.now()))
    assert [each.severity for each in found if "HealthGate new" in each.reason.text] == [severity]


def test_the_metric_has_the_result(world, gate):
    metrics = Metrics({}, world.timeline.now)
    metrics.passed(world.controller.applier.snapshot(), world.controller.plan, 0)
    labels = ({"gate": gate, "result": result} for result in RESULTS.values())
    assert [metrics.registry.get_sample_value("haulout_health_gate", each) for each in labels] == [0, 1, 0]


def snapshot(world):
    return snapshot_of(*world.api.all("HealthGate"), *world.api.all("HostPool"))
