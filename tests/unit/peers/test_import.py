import json

import pytest
from typer.testing import CliRunner

from haulout.api.policy import DrainRule
from haulout.api.pool import HostPool, hosts_in
from haulout.cli.main import build
from haulout.compat.manifests import parse_manifests
from haulout.integrations.nhc import PAUSE_REQUEST
from tests.unit.peers.support import DATA, NAMESPACE, bootc_pool, health_check, manifest

SAMPLES = [DATA / "import" / name for name in ("cluster.yaml", "brupop-values.yaml")]
TEMPLATE = health_check()["spec"]["remediationTemplate"]
WORKER = "node-role.kubernetes.io/worker"
FENCING = "fencing can come later"
GPU = {"matchLabels": {"gpu": "y"}}


def run(*documents, files=("-",)):
    stdin = "\n---\n".join(map(json.dumps, documents))
    return CliRunner().invoke(
        build(["import"]), ["import", *map(str, files)], input=stdin, catch_exceptions=False
    )


def objects(result):
    assert result.exit_code == 0, result.stderr
    return parse_manifests(result.stdout_bytes, "output")


def drain_rule(name="rule", namespace="blue", drain=None, **spec):
    spec = {"drain": drain or {"behavior": "Skip"}, **spec}
    return manifest("cluster.x-k8s.io/v1beta2", "MachineDrainRule", name, spec, namespace=namespace)


def check(**spec):
    return health_check(**{"minHealthy": None, "maxUnhealthy": 1, **spec})


def exists(key):
    return {"matchExpressions": [{"key": key, "operator": "Exists"}]}


def symptom(duration="1s", status="True"):
    return [{"type": "KernelDeadlock", "status": status, "duration": duration}]


def steps(count):
    return [{"order": -n, "timeout": f"{n + 1}m", "remediationTemplate": TEMPLATE} for n in range(count)]


def test_min_healthy_never_allows_more_unhealthy_nodes():
    for least in range(1, 100):
        [pool] = parse_manifests(run(health_check(minHealthy=f"{least}%")).stdout_bytes, "out")
        allowed = pool.body["spec"]["health"]["maxUnhealthy"]
        for size in (*range(1, 400), 5000):
            before = size - hosts_in(f"{least}%", size)
            assert 1 <= hosts_in(allowed, size) <= max(before, 1), (least, size)


def test_a_whole_cluster():
    result = run(files=SAMPLES)
    workers, bottlerocket, gpu, storage = objects(result)
    assert result.stdout == (DATA / "import" / "expected.yaml").read_text()
    assert [step.timeout_seconds for step in workers.convert(HostPool).spec.health.repairs] == [300, 3600]
    assert bottlerocket.convert(HostPool).spec.disruption.drain.load_balancer_wait_seconds == 45
    assert (
        not gpu.convert(DrainRule).spec.nodes[0].selector.matches({"cluster.x-k8s.io/deployment-name": "gpu"})
    )
    assert storage.convert(DrainRule).spec.pods[0].selector.match_labels["tier"] == "1e3"
    assert "passed over ConfigMap/unrelated" in result.stderr
    assert result.stderr.count("warning: ") == result.stdout.count("# WARNING: ") == 4


# The documents, a path in the last object's spec, its value, and words of a warning, or None for no warning.
SAME = bootc_pool()
CASES = {
    "no drain timeout": ([bootc_pool()], "disruption.drain.timeoutSeconds", 0, None),
    "paused": ([bootc_pool(rollout={"paused": True})], "rollout.paused", True, None),
    "no slots": ([bootc_pool(rollout={"maxUnavailable": 0})], "rollout.paused", True, "is 0"),
    "no share": ([bootc_pool(rollout={"maxUnavailable": "0%"})], "rollout.paused", True, "is 0"),
    "a role, written both ways": (
        [bootc_pool(nodeSelector={"matchLabels": {WORKER: ""}}), check(selector=exists(WORKER))],
        "bootc.image",
        "registry.example/os:1",
        FENCING,
    ),
    "a wider check": ([SAME, check(selector=exists("pool"))], "external", {}, "nodes of HostPool workers"),
    "a narrower check": (
        [SAME, check(selector={"matchLabels": {"pool": "workers", "gpu": "y"}})],
        "external",
        {},
        "nodes of HostPool workers",
    ),
    "secret in place": (
        [bootc_pool(pullSecretRef={"name": "s", "namespace": NAMESPACE})],
        "bootc.pullSecretRef.name",
        "s",
        None,
    ),
    "given twice": ([SAME, SAME], "bootc.image", "registry.example/os:1", None),
    "a later field": ([bootc_pool(sysexts=[])], "bootc.image", "registry.example/os:1", "spec.sysexts"),
    "lone template": ([SAME, check()], "health.repairs.0.timeoutSeconds", 1800, FENCING),
    "default conditions": ([SAME, check()], "health.unhealthyConditions.1.forSeconds", 300, FENCING),
    "no pool": ([check()], "external", {}, "must not overlap"),
    "another selector": ([SAME, check(selector=GPU)], "nodeSelector", GPU, "named workers-2"),
    "long name": ([health_check("a" * 62 + ".b")], "external", {}, "at most 63"),
    "maxUnhealthy": ([SAME, check(maxUnhealthy="05%")], "health.maxUnhealthy", "5%", FENCING),
    "minHealthy share": ([SAME, health_check()], "health.maxUnhealthy", "25%", "rounds up"),
    "minHealthy all": ([SAME, health_check(minHealthy="100%")], "health.maxUnhealthy", "0%", FENCING),
    "minHealthy none": ([SAME, health_check(minHealthy=0)], "health.maxUnhealthy", "100%", FENCING),
    "minHealthy number": ([SAME, health_check(minHealthy=7)], "health.maxUnhealthy", 1, "pool's size"),
    "their pause": ([SAME, check(pauseRequests=["a\nkind: b"])], "health.paused", True, "pauseRequests"),
    "our pause": ([SAME, check(pauseRequests=[PAUSE_REQUEST])], "health.paused", None, FENCING),
    "storms": ([SAME, check(stormCooldownDuration="1.5h")], "health.settleSeconds", 5400, "also the wait"),
    "healthyDelay": ([SAME, check(healthyDelay="-1s")], "health.maxUnhealthy", 1, "healthyDelay"),
    "fraction": (
        [SAME, check(unhealthyConditions=symptom("1500ms"))],
        "health.unhealthyConditions.0.forSeconds",
        2,
        "became 2 seconds",
    ),
    "nothing matches": (
        [SAME, check(unhealthyConditions=symptom(status="true"))],
        "health",
        None,
        "not imported",
    ),
    "two checks": ([SAME, check(), health_check("b")], "health.maxUnhealthy", 1, "only one health"),
    "long escalation": (
        [SAME, check(remediationTemplate=None, escalatingRemediations=steps(9))],
        "health.repairs.0.timeoutSeconds",
        540,
        "[0] is left out",
    ),
    "every machine": ([drain_rule(machines=[{"selector": GPU}, {"selector": {}}])], "nodes", None, None),
    "namespaces": ([drain_rule(pods=[{"namespaceSelector": GPU}])], "pods.0.namespaceSelector", GPU, None),
    "some clusters": (
        [drain_rule(machines=[{"clusterSelector": GPU}])],
        "nodes.0.selector.matchLabels",
        {"drain-rule.haulout.dev/rule": "true"},
        "not Node labels",
    ),
    "long rule name": (
        [drain_rule("a" * 253, machines=[{"selector": GPU}])],
        "pods",
        None,
        "not Node labels",
    ),
    "two namespaces": (
        [drain_rule(), drain_rule(namespace="green")],
        "nodes.0.selector.matchLabels",
        {"haulout.dev/machine-namespace": "green"},
        "numbered",
    ),
    "unlimited": ([{"max_concurrent_updates": "Unlimited"}], "disruption.maxUnavailable", "100%", None),
    "none at once": ([{"max_concurrent_updates": 0}], "rollout.paused", True, "is 0"),
    "helm get values": (
        [{"USER-SUPPLIED VALUES": None, "update_window_stop": "0:0:0"}],
        "rollout",
        None,
        None,
    ),
    "a moment": (
        [{"scheduler_cron_expression": "0 0 3 * * Sun *"}],
        "rollout",
        {"windows": [{"start": "03:00", "end": "07:00", "days": ["Sun"], "timeZone": "UTC"}]},
        "4 hours",
    ),
    "frequent moments": ([{"scheduler_cron_expression": "0 */5 * * * * *"}], "rollout", None, "at any time"),
    "no window": (
        [{"scheduler_cron_expression": "0 0 10 1 * * *"}],
        "rollout",
        {"paused": True},
        "no window",
    ),
    "older window": (
        [{"update_window_start": "21:30:00", "update_window_stop": "5:0:0"}],
        "rollout.windows",
        [{"start": "21:30", "end": "05:00", "timeZone": "UTC"}],
        "whole hours",
    ),
    "older window of one hour": (
        [{"update_window_start": "9:0:0", "update_window_stop": "9:0:0"}],
        "rollout.windows.0.end",
        "10:00",
        "whole hours",
    ),
    "two values files": (
        [{"max_concurrent_updates": 2}, {"max_concurrent_updates": 4}],
        "disruption.maxUnavailable",
        4,
        "merged",
    ),
}


@pytest.mark.parametrize(("documents", "path", "expected", "warning"), CASES.values(), ids=CASES)
def test_it_is_carried_over_or_warned_of_twice(documents, path, expected, warning):
    result = run(*documents)
    value = objects(result)[-1].body["spec"]
    for step in path.split("."):
        value = value[int(step)] if step.isdecimal() else value.get(step)
    assert value == expected
    if warning:
        assert warning in result.stderr
        assert any(warning in line for line in result.stdout.splitlines() if line.startswith("# WARNING"))
    else:
        assert (result.stderr, "WARNING" in result.stdout) == ("", False)


def test_the_api_server_takes_every_output(kubectl):
    outputs = [run(files=SAMPLES).stdout, *(run(*documents).stdout for documents, *_ in CASES.values())]
    everything = "---\n".join(outputs)
    done = kubectl("create", "--dry-run=server", "--validate=strict", "-f", "-", stdin=everything)
    assert done.stdout.count(" created") == everything.count("\nkind: ") > len(CASES)


def test_precedence_survives_renaming():
    names = ["9-a", "10-a", "a", "a-b", *"bcdefg"]
    rules = [
        drain_rule(name, drain={"behavior": "Drain", "order": n}) for n, name in enumerate(sorted(names))
    ]
    imported = sorted(objects(run(*reversed(rules), drain_rule("a", "green"))), key=lambda found: found.name)
    orders = [found.body["spec"]["drain"].get("order") for found in imported]
    assert orders == [0, 1, 2, None, 3, 4, 5, 6, 7, 8, 9]


REFUSED = {
    "misspelt selector": (
        [bootc_pool(nodeSelector={"labels": {"a": "b"}})],
        "unknown field spec.nodeSelector",
    ),
    "no selector": ([check(selector=None)], "would repair every node"),
    "empty selector": ([check(selector={"matchLabels": {}})], "would repair every node"),
    "too many pools": ([health_check(f"c{n}") for n in range(201)], "at most 200 HostPools"),
    "misspelt field": ([check(selector=None, selecter=GPU)], "did you mean selector"),
    "unknown field of a rule": ([drain_rule(workloads=[])], "unknown field spec.workloads"),
    "empty list": ([drain_rule(pods=[])], "spec.pods"),
    "empty entry": ([drain_rule(machines=[{}])], "has no selector"),
    "order of a skip": ([drain_rule(drain={"behavior": "Skip", "order": 0})], "only for behavior Drain"),
    "huge order": ([drain_rule(drain={"behavior": "Drain", "order": 2**31})], "does not fit"),
    "bad label": ([drain_rule(pods=[{"selector": {"matchLabels": {"a b": "c"}}}])], "not a label key"),
    "bad name": ([drain_rule("Rule")], "lower-case"),
    "bad budget": ([bootc_pool(rollout={"maxUnavailable": "101%"})], "maxUnavailable"),
    "two specs": ([bootc_pool(), bootc_pool("a.example/b")], "also at standard input:1"),
    "bad duration": ([check(unhealthyConditions=symptom("1d"))], "not a duration"),
    "both thresholds": ([check(minHealthy=1)], "only one of"),
    "no remediation": ([check(remediationTemplate=None)], "exactly one of"),
    "not a template": ([check(remediationTemplate=TEMPLATE | {"kind": "Fence"})], "end in Template"),
    "bad template": ([check(remediationTemplate=TEMPLATE | {"name": "off "})], "not a Kubernetes name"),
    "bad concurrency": ([{"max_concurrent_updates": "many"}], "not a whole number"),
    "no kind": ([{"apiVersion": "v1", "spec": {}}], "kind is missing"),
}


@pytest.mark.parametrize(("documents", "cause"), REFUSED.values(), ids=REFUSED)
def test_bad_input_prints_one_error_and_no_manifest(documents, cause):
    result = run(*documents)
    assert (result.exit_code, result.stdout) == (1, "")
    assert result.stderr.startswith("error: standard input:")
    assert cause in result.stderr


def test_a_kind_of_another_group_is_passed_over_with_both_groups_named():
    said = " ".join(run(bootc_pool() | {"apiVersion": "bootc.example/v1"}).stderr.split())
    assert "its apiVersion is bootc.example/v1, and only node.bootc.dev/v1alpha1 can be imported" in said


def test_labels_are_not_copied_and_nothing_to_import_is_said():
    labelled = bootc_pool()
    labelled["metadata"]["labels"] = {"app.kubernetes.io/instance": "os"}
    result = run(labelled)
    assert objects(result)[0].body["metadata"] == {"name": "workers"}
    assert "app.kubernetes.io/instance" in result.stderr
    nothing = run({"replicas": 2})
    assert (nothing.exit_code, nothing.stdout) == (1, "")
    assert "error: found no" in nothing.stderr


@pytest.mark.parametrize("documents", [(), (None,), ({},), ({"kind": "List", "items": []},)])
def test_empty_input_fails_alone_and_is_warned_of_beside_other_files(documents):
    result = run(*documents)
    assert (result.exit_code, result.stdout) == (1, "")
    assert result.stderr.startswith("error: there is nothing to import in standard input")
    beside = run(*documents, files=("-", SAMPLES[1]))
    assert len(objects(beside)) == 1
    assert "standard input has no manifest" in beside.stderr
