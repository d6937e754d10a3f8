import itertools
import json
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import apprise
import pytest

from haulout.api.gate import HealthGate
from haulout.api.policy import DrainRule
from haulout.api.pool import HostPool
from haulout.compat.importer import import_manifests
from haulout.compat.kured.flags import FLAGS, Fate, variable_of
from haulout.compat.manifests import ManifestError, parse_manifests
from haulout.plan.model.windows import schedule
from tests.unit.peers.support import DATA, NAMESPACE, bootc_pool, health_check
from tests.unit.peers.test_import import objects, run

SAMPLES = [DATA / "import" / name for name in ("kured-daemonset.yaml", "kured-values.yaml")]
LOCK = "weave.works/kured-node-lock"
CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
TOKEN = "s3cr3tS3CR3Ts3cr3tS3CR3T"
SLACK = f"slack://T0000000A/B0000000B/{TOKEN}"
PROMETHEUS = "--prometheus-url=http://prometheus.monitoring:9090"
FROM_SECRET = {"secretKeyRef": {"name": "s", "key": "k"}}


def kured(*args, env=None, lock=None, container=None, metadata=None, tag="1.23.0", **pod):
    variables = [
        {"name": name, "value" if isinstance(value, str) else "valueFrom": value}
        for name, value in (env or {}).items()
    ]
    main = {
        "name": "main",
        "image": f"registry.example:5000/kured:{tag}",
        "args": args,
        "env": variables,
        "volumeMounts": [{"name": "run", "mountPath": "/var/run"}],
    }
    spec = {
        "containers": [main | (container or {})],
        "volumes": [{"name": "run", "hostPath": {"path": "/run"}}],
        "tolerations": [{"operator": "Exists"}],
    }
    head = {
        "name": "kured",
        "namespace": "kube-system",
        "uid": "1",
        "annotations": {LOCK: lock} if lock else {},
    }
    return {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": head | (metadata or {}),
        "spec": {"template": {"spec": spec | pod}},
    }


def values(**configuration):
    return {"configuration": {"concurrency": 1, **configuration}}


def config_map(**data):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}, "data": data}


def affinity(*terms):
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}


def term(key, operator="Exists", *values):
    return {"key": key, "operator": operator} | ({"values": list(values)} if values else {})


class Result:
    def __init__(self, *documents):
        text = "\n---\n".join(map(json.dumps, documents))
        result = import_manifests(parse_manifests(text.encode(), "input"), NAMESPACE)
        self.yaml, self.notes = result.yaml(), list(result.notes())
        self.warnings = "\n".join(result.warnings())
        self.manifests = parse_manifests(self.yaml.encode(), "output")
        self.bodies = [each.body for each in self.manifests]

    def all(self, model):
        return [each.convert(model) for each in self.manifests if each.is_a(model)]

    def at(self, path):
        kind, *steps = path.split(".")
        if not kind.istitle() and kind not in ("HealthGate", "DrainRule"):
            kind, steps = "HostPool", [kind, *steps]
        value = next((body.get("spec", body) for body in self.bodies if body["kind"] == kind), None)
        for step in steps:
            value = value and (value[int(step)] if step.isdecimal() else value.get(step))
        return value


def test_the_daemon_set_and_its_values_give_the_same_objects():
    from_cluster, from_values = (run(files=[sample]) for sample in SAMPLES)
    assert from_cluster.stdout == (DATA / "import" / "kured-expected.yaml").read_text()
    assert [each.body for each in objects(from_values)] == [each.body for each in objects(from_cluster)]
    assert from_cluster.stderr.count("warning: ") == from_cluster.stdout.count("# WARNING: ")
    assert "only the cluster shows kured's lock" in from_values.stderr


# Every flag that cmd/kured/main.go declares in kured 1.23.0, with a value that is not its default.
EVERY_FLAG = {
    "node-id": "n",
    "force-reboot": "true",
    "metrics-host": "h",
    "metrics-port": "1",
    "drain-grace-period": "5",
    "drain-pod-selector": "a=b",
    "skip-wait-for-delete-timeout": "5",
    "drain-delay": "5s",
    "drain-timeout": "5s",
    "reboot-delay": "5s",
    "reboot-method": "signal",
    "period": "5s",
    "ds-namespace": "other",
    "ds-name": "other",
    "lock-annotation": "other",
    "lock-ttl": "5s",
    "lock-release-delay": "5m",
    "prometheus-url": "http://other.example",
    "alert-filter-regexp": "Other",
    "alert-filter-match-only": "true",
    "alert-firing-only": "true",
    "reboot-sentinel": "/run/other",
    "prefer-no-schedule-taint": "t",
    "reboot-sentinel-command": "check",
    "reboot-command": "halt",
    "concurrency": "2",
    "reboot-signal": "9",
    "slack-hook-url": f"https://hooks.slack.com/services/T0000000A/B0000000B/{TOKEN}",
    "slack-username": "u",
    "slack-channel": "c",
    "notify-url": SLACK,
    "message-template-uncordon": "%s",
    "message-template-drain": "%s",
    "message-template-reboot": "%s",
    "blocking-pod-selector": "a=b",
    "reboot-days": "mo",
    "start-time": "2",
    "end-time": "2",
    "time-zone": "Asia/Tokyo",
    "annotate-nodes": "true",
    "log-format": "json",
    "pre-reboot-node-labels": "a=b",
    "post-reboot-node-labels": "a=b",
}


def test_every_flag_is_in_the_table_and_the_guide():
    assert FLAGS.keys() == EVERY_FLAG.keys()
    assert len(FLAGS) == 43
    guide = (Path(__file__).parents[3] / "docs" / "migration.md").read_text()
    assert [name for name in FLAGS if f"`{name}`" not in guide] == []


@pytest.mark.parametrize(("name", "value"), EVERY_FLAG.items(), ids=EVERY_FLAG)
def test_a_flag_and_its_variable_meet_the_fate_that_the_table_gives(name, value):
    base = (PROMETHEUS, "--alert-filter-regexp=A", "--drain-timeout=1h", "--start-time=1")
    metadata = {"annotations": {"other": '{"nodeID":"manual"}'}}
    without = Result(kured(*base, metadata=metadata))
    by_flag = Result(kured(*base, f"--{name}={value}", metadata=metadata))
    by_variable = Result(kured(*base, env={variable_of(name): value}, metadata=metadata))

    fate = FLAGS[name].fate
    assert (by_flag.bodies != without.bodies) == (fate is Fate.CARRIED)
    if name == "blocking-pod-selector":
        assert by_variable.bodies == without.bodies
        assert "kured ignores it" in by_variable.warnings
    else:
        assert by_variable.bodies == by_flag.bodies
    for result in (by_flag, by_variable):
        if fate is Fate.NOT_NEEDED:
            assert result.yaml == without.yaml
        assert (f"--{name} is not carried over" in result.warnings) == (fate is Fate.WARNED)
    assert "is not carried over" not in without.warnings


BUDGET, DRAIN, PAUSED = "disruption.maxUnavailable", "disruption.drain", "rollout.paused"
DAYS, SENTINEL, QUERY = "rollout.windows.0.days", "packages.sentinel", "HealthGate.prometheus.query"
EXPRESSIONS = "nodeSelector.matchExpressions"
COMMAND = "--reboot-sentinel-command="
OURS = 'ALERTS{alertname!~"Haulout.*"'
# The documents, a path in the pool or in another kind, its value, and words of a warning.
CASES = {
    "unmanaged pods": ([kured()], DRAIN, {"timeoutSeconds": 0, "unmanagedPods": "Evict"}, "is destroyed"),
    "cordoned nodes": ([kured()], "disruption.cordonedNodes", "Proceed", "has cordoned"),
    "no window, no pause": ([kured()], "rollout", None, ""),
    "value as the next word": ([kured("--concurrency", "3")], BUDGET, 3, ""),
    "the last one wins": ([kured("--concurrency=3", "--concurrency=0x4")], BUDGET, 4, ""),
    "octal flag": ([kured("--concurrency=010")], BUDGET, 8, ""),
    "decimal variable": ([kured(env={"KURED_CONCURRENCY": "010"})], BUDGET, 10, ""),
    "no concurrency": ([kured("--concurrency=0")], BUDGET, 1, ""),
    "flags in command": ([kured(container={"command": ["kured", "--concurrency=3"]})], BUDGET, 3, ""),
    "after two dashes": ([kured("--", "--concurrency=3")], BUDGET, 1, "belong to no flag"),
    "a boolean takes no next word": (
        [kured("--drain-timeout=1.5s", "--force-reboot", "false")],
        DRAIN,
        {"timeoutSeconds": 2, "unmanagedPods": "Evict", "onTimeout": "DeletePods"},
        "belong to no flag",
    ),
    "false": ([kured("--drain-timeout=1m", "--force-reboot=F")], f"{DRAIN}.onTimeout", None, ""),
    "forced, no timeout": ([kured("--force-reboot")], f"{DRAIN}.onTimeout", None, "without --drain-timeout"),
    "unknown flag": ([kured("--later=1")], PAUSED, None, "unknown flag --later is"),
    "unknown variable": ([kured(env={"KURED_LATER": "1"})], PAUSED, None, "unknown variable KURED_LATER"),
    "variable wins": ([kured("--concurrency=3", env={"KURED_CONCURRENCY": "2"})], BUDGET, 2, "overrides"),
    "flag won": (
        [kured("--concurrency=3", env={"KURED_CONCURRENCY": "2"}, tag="1.16.1")],
        BUDGET,
        3,
        "prefers",
    ),
    "variable adds": (
        [kured("--reboot-days=mo", env={"KURED_REBOOT_DAYS": "0"})],
        DAYS,
        ["Mon", "Sun"],
        "adds",
    ),
    "lists": ([kured('--reboot-days=SAT,"2",', "--reboot-days", "monday")], DAYS, ["Mon", "Tue", "Sat"], ""),
    "expansion": ([kured("--concurrency=$(B)", env={"A": "1", "B": "$(A)2"})], BUDGET, 12, ""),
    "no expansion": (
        [kured(COMMAND + "x $$(A) $(B) $A", env={"A": "1"})],
        f"{SENTINEL}.command",
        ["x", "$(A)", "$(B)", "$A"],
        "must exit 0",
    ),
    "from a ConfigMap": (
        [kured(env={"KURED_CONCURRENCY": {"configMapKeyRef": {"name": "c", "key": "n"}}}), config_map(n="5")],
        BUDGET,
        5,
        "",
    ),
    "a whole ConfigMap": (
        [
            kured(container={"envFrom": [{"prefix": "KURED_", "configMapRef": {"name": "c"}}]}),
            config_map(CONCURRENCY="5"),
        ],
        BUDGET,
        5,
        "",
    ),
    "hidden notification": ([kured(env={"KURED_NOTIFY_URL": FROM_SECRET})], PAUSED, None, "Apprise"),
    "delays": (
        [kured("--drain-delay=1m", "--reboot-delay=5s")],
        f"{DRAIN}.loadBalancerWaitSeconds",
        65,
        "plus",
    ),
    "negative delay": ([kured("--drain-delay=-1m")], f"{DRAIN}.loadBalancerWaitSeconds", None, ""),
    "load balancer label": (
        [kured("--pre-reboot-node-labels=a=b,node.kubernetes.io/exclude-from-external-load-balancers=x")],
        f"{DRAIN}.loadBalancerWaitSeconds",
        1,
        "",
    ),
    "short soak": ([kured("--lock-release-delay=5s")], "disruption.minReadySeconds", None, ""),
    "local zone": (
        [kured("--start-time=1", "--time-zone=Local", env={"TZ": "Asia/Tokyo"})],
        "rollout.windows.0.timeZone",
        "Asia/Tokyo",
        "",
    ),
    "noon and midnight": (
        [kured("--start-time=12:15am", "--end-time=12pm")],
        "rollout.windows",
        [{"start": "00:15", "end": "12:00", "timeZone": "UTC"}],
        "window closes",
    ),
    "no toleration": ([kured(tolerations=[])], EXPRESSIONS, [term(CONTROL_PLANE, "DoesNotExist")], "taints"),
    "its toleration": ([kured(tolerations=[{"key": CONTROL_PLANE}])], EXPRESSIONS, None, "taints do not"),
    "only the control plane": (
        [kured(tolerations=[], nodeSelector={CONTROL_PLANE: ""})],
        EXPRESSIONS,
        None,
        "",
    ),
    "either term": (
        [kured(affinity=affinity({"matchExpressions": [term("a")]}, {"matchExpressions": [term("b")]}))],
        EXPRESSIONS,
        [term("a")],
        '"key":"b"',
    ),
    "other affinities": ([kured(affinity={"podAffinity": {}, "podAntiAffinity": {}})], EXPRESSIONS, None, ""),
    "sidecar": ([kured(initContainers=[{"name": "patcher"}])], PAUSED, None, "not carried over: patcher"),
    "the usual file": ([kured()], SENTINEL, {"path": "/run/reboot-required"}, "own signal"),
    "the innermost mount": (
        [
            kured(
                "--reboot-sentinel=/a/b/../c/flag",
                container={
                    "volumeMounts": [
                        {"name": "v", "mountPath": "/a/c/", "subPath": "sub"},
                        {"name": "run", "mountPath": "/a"},
                    ]
                },
                volumes=[{"name": "v", "hostPath": {"path": "/srv"}}],
            )
        ],
        SENTINEL,
        {"path": "/srv/sub/flag"},
        "",
    ),
    "before mounts": ([kured("--reboot-sentinel=/x", tag="v1.14.2@sha256:0")], "rollout", None, ""),
    "dnf": ([kured(COMMAND + 'sh -c "! needs-restarting --reboothint"')], "packages", {}, "by itself"),
    "zypper": (
        [kured(COMMAND + "/bin/sh -c '! zypper needs-rebooting >/dev/null'")],
        "packages",
        {},
        "by itself",
    ),
    "more than the idiom": (
        [kured(COMMAND + "sh -c '! needs-restarting -r && test -e /ok'")],
        f"{SENTINEL}.command",
        ["sh", "-c", "! needs-restarting -r && test -e /ok"],
        "every failure",
    ),
    "quotes": (
        [kured(COMMAND + r"""a#b "c\d"'\e' f\ g '' # h""")],
        f"{SENTINEL}.command",
        ["a#b", "cd\\e", "f g", ""],
        "",
    ),
    "every alert": ([kured(PROMETHEUS, "--alert-filter-match-only")], QUERY, OURS + "}", "prometheusURLs"),
    "only these alerts": (
        [
            kured(
                PROMETHEUS,
                r'--alert-filter-regexp=\d"}|[(]',
                "--alert-filter-match-only",
                "--alert-firing-only",
            )
        ],
        QUERY,
        OURS + r', alertname=~"(?s:.*)(?:\\d\"}|[(])(?s:.*)", alertstate="firing"}',
        "",
    ),
    "quoted to the end": (
        [kured(PROMETHEUS, r"--alert-filter-regexp=\Qa)")],
        QUERY,
        OURS + r', alertname!~"(?s:.*)(?:\\Qa)\\E)(?s:.*)"}',
        "",
    ),
    "short name": (
        [kured("--prometheus-url=http://p:1/")],
        "HealthGate.prometheus.url",
        "http://p:1",
        "may mean",
    ),
    "login": (
        [kured("--prometheus-url=https://u:p@p.example/x?a")],
        "HealthGate.prometheus",
        {"url": "https://p.example/x", "query": OURS + "}", "secretRef": {"name": "kured-prometheus"}},
        "Create the Secret",
    ),
    "a free lock": ([kured(lock='{"maxOwners":2,"locks":null}')], PAUSED, None, ""),
    "a health check": (
        [kured(), health_check(selector={"matchLabels": {"kubernetes.io/os": "linux"}})],
        "health.maxUnhealthy",
        "25%",
        "",
    ),
    "beside a pool": ([bootc_pool(), kured()], "bootc.image", "registry.example/os:1", "must not overlap"),
    "merged values": (
        [values(concurrency=3), {"nodeSelector": {"a": "b"}}, values(concurrency=None)],
        "nodeSelector.matchLabels",
        {"kubernetes.io/os": "linux", "a": "b"},
        "later ones win",
    ),
    "a removed value": ([values(concurrency=3), values(concurrency=None)], BUDGET, 1, ""),
    "extra arguments win": ([values(concurrency=3) | {"extraArgs": {"concurrency": 4}}], BUDGET, 4, ""),
    "a misspelt value": ([values(startime="1")], "rollout", None, "configuration.startime"),
    "a command that the chart drops": (
        [values(rebootSentinelCommand="check")],
        SENTINEL,
        {"path": "/run/reboot-required"},
        "the chart ignores it",
    ),
    "a command that the chart passes": (
        [values(rebootSentinelCommand="check", useRebootSentinelHostPath=False)],
        SENTINEL,
        {"command": ["check"]},
        "",
    ),
    "tolerations replace the chart's": (
        [values() | {"tolerations": [{"key": "gpu", "operator": "Exists"}]}],
        EXPRESSIONS,
        [term(CONTROL_PLANE, "DoesNotExist")],
        "",
    ),
}


@pytest.mark.parametrize(("documents", "path", "expected", "warning"), CASES.values(), ids=CASES)
def test_it_is_carried_over(documents, path, expected, warning):
    result = Result(*documents)
    assert result.at(path) == expected
    assert warning in result.warnings
    assert not result.at(PAUSED)
    assert not result.notes


OTHER = {"name": "keeper"}
PAUSES = {
    "manual lock": ([kured(lock='{"nodeID":"manual"}')], "by hand"),
    "held lock": ([kured(lock='{"nodeID":"n1","created":"2020-01-01T00:00:00Z","TTL":1}')], "held by n1,"),
    "held locks": ([kured(lock='{"maxOwners":2,"locks":[{"nodeID":"a"},{"nodeID":"b"}]}')], "held by a, b,"),
    "lock of nobody": ([kured(lock="{}")], "by hand"),
    "unreadable lock": ([kured(lock="stop")], "cannot read"),
    "lock in the values": ([{"dsAnnotations": {LOCK: '{"nodeID":"manual"}'}}], "by hand"),
    "lock elsewhere": ([kured("--ds-name=keeper")], "not in the input"),
    "shared lock": ([kured("--ds-name=keeper"), kured(metadata=OTHER, lock='{"nodeID":"n1"}')], "held by n1"),
    "hidden window": ([kured(env={"KURED_START_TIME": FROM_SECRET})], "--start-time is not"),
    "hidden part": (
        [kured("--prometheus-url=http://$(P)", env={"P": FROM_SECRET})],
        "--prometheus-url is not",
    ),
    "hidden argument": ([kured("$(P)", env={"P": FROM_SECRET})], "may be any flag"),
    "hidden variables": ([kured(container={"envFrom": [{"secretRef": {"name": "s"}}]})], "Secret s may set"),
    "missing ConfigMap": ([kured(container={"envFrom": [{"configMapRef": {"name": "c"}}]})], "ConfigMap c"),
    "no days": ([kured("--reboot-days=")], "no day"),
    "one second": ([kured("--start-time=3", "--end-time=3am")], "less than a minute"),
    "unknown local zone": ([kured("--start-time=3", "--time-zone=Local")], "is Local"),
    "no mount": ([kured("--reboot-sentinel=/var/running")], "no hostPath volume"),
    "not the host's": ([kured(volumes=[{"name": "run", "emptyDir": {}}])], "no hostPath volume"),
    "no mount in the chart": ([values(useRebootSentinelHostPath=False)], "no hostPath volume"),
    "no program": ([kured(COMMAND + '""')], "names no program"),
    "every pod blocks": ([kured("--blocking-pod-selector=")], "every pod"),
    "a comparison": ([kured("--blocking-pod-selector=a>1")], "compares numbers"),
    "bad selector": ([kured("--drain-pod-selector=a=b,")], "not a label selector"),
    "bad label": ([kured("--blocking-pod-selector=a={b}")], "no label can have"),
    "no scheme": ([kured("--prometheus-url=prometheus:9090")], "not an http"),
    "by number": ([kured(affinity=affinity({"matchExpressions": [term("a", "Gt", "1")]}))], "cannot say"),
    "by field": (
        [kured(affinity=affinity({"matchFields": [term("metadata.name", "In", "n")]}))],
        "cannot say",
    ),
    "no node": ([kured(affinity=affinity({}))], "matches no node"),
    "one node": ([kured(nodeName="n")], "nodeName"),
}


@pytest.mark.parametrize(("documents", "cause"), PAUSES.values(), ids=PAUSES)
def test_the_pool_is_paused_where_it_could_reboot_what_kured_left_alone(documents, cause):
    result = Result(*documents)
    assert result.at(PAUSED) is True
    assert re.search(f"HostPool/kured: the pool is paused .*{re.escape(cause)}", result.warnings)


DOUBLING = {"V0": "x" * 1000} | {f"V{n + 1}": f"$(V{n})$(V{n})" for n in range(40)}
REFUSED = {
    "day": ([kured("--reboot-days=mo,7")], "--reboot-days: '7' is not a day"),
    "time": ([kured("--start-time=3:30pm")], "not a time that kured takes"),
    "hour": ([kured(env={"KURED_END_TIME": "24:00"})], "'24:00' is not a time"),
    "zone": ([kured("--time-zone=../x")], "not an IANA"),
    "duration": ([kured("--period=1d")], "not a duration"),
    "long duration": ([kured("--drain-timeout=999999h")], "does not fit"),
    "number": ([kured("--concurrency=two")], "not a whole number"),
    "truth": ([kured("--force-reboot=yes")], "not true or false"),
    "no value": ([kured("--start-time")], "has no value"),
    "a space": ([kured("--start-time 3")], "needs '='"),
    "open quote": ([kured(COMMAND + "sh -c 'x")], "inside quotes"),
    "regexp that would escape": ([kured(PROMETHEUS, "--alert-filter-regexp=a)|(b")], "not a regular"),
    "open class": ([kured(PROMETHEUS, "--alert-filter-regexp=[a")], "not a regular"),
    "a shell": ([kured(container={"command": ["sh", "-c", "kured"]})], "through another program"),
    "misspelt field": ([kured(nodeselector={"a": "b"})], "did you mean nodeSelector"),
    "bad node label": ([kured(nodeSelector={"a b": "c"})], "not a label key"),
    "endless variables": ([kured(env=DOUBLING)], "expand to more than"),
    "with and without a lock": ([kured(), kured(lock="{}")], "in another form"),
    "both forms": ([kured(), values()], "import only that"),
    "not a list": ([values(rebootDays="mo")], "configuration.rebootDays: expected a list"),
    "not text": ([values(startTime=["1"])], "configuration.startTime: expected text"),
    "a label with no value": ([values() | {"nodeSelector": {"a": None}}], "a has no value"),
    "not a mapping": ([values() | {"nodeSelector": ["a"]}], "nodeSelector: Expected `object`"),
}


@pytest.mark.parametrize(("documents", "cause"), REFUSED.values(), ids=REFUSED)
def test_bad_input_is_refused_with_its_line(documents, cause):
    with pytest.raises(ManifestError, match=f"^input:[0-9]+: .*{re.escape(cause)}"):
        Result(*documents)


def test_another_daemon_set_is_passed_over():
    result = Result(kured(container={"image": "registry.example/kured/logger", "args": 5}))
    assert (result.bodies, result.notes) == ([], ["input:1: passed over DaemonSet/kured"])


@pytest.mark.parametrize("days", ["6", "0,1", "0,1,2,3,4,5,6"])
def test_the_windows_are_open_when_kured_was(days):
    times = ("00:00:00", "04:00:00", "21:59:30", "23:59:59")
    sunday = datetime(2030, 1, 6, tzinfo=UTC)
    minutes = (0, 239, 241, 1318, 1320, 1438)
    moments = [sunday + timedelta(days=day, minutes=at, seconds=20) for day in (0, 1, 2, 6) for at in minutes]
    for start, end in itertools.permutations(times, 2):
        arguments = (f"--reboot-days={days}", f"--start-time={start}", f"--end-time={end}")
        rollout = Result(kured(*arguments)).all(HostPool)[0].spec.rollout
        for now in moments:
            clock = f"{now:%H:%M:%S}"
            in_hours = start <= clock <= end if start <= end else not end < clock < start
            is_open = not rollout.paused and (not rollout.windows or schedule(rollout.windows, now).open)
            assert is_open == (in_hours and f"{now:%w}" in days), (start, end, now)


SELECTORS = {
    "a=1,b!=2": lambda a, b: a == "1" and b != "2",
    " a == 1 , !b": lambda a, b: a == "1" and b is None,
    "a in (1, 2),b notin (1)": lambda a, b: a in ("1", "2") and b != "1",
    "a,b=": lambda a, b: a is not None and b == "",
    "a=1,a=2": lambda a, b: False,
}


@pytest.mark.parametrize(("text", "matches"), SELECTORS.items(), ids=SELECTORS)
def test_the_rules_wait_for_the_blocking_pods_and_skip_the_undrained(text, matches):
    result = Result(
        kured(f"--drain-pod-selector={text}", f"--blocking-pod-selector={text}", nodeSelector={"p": "q"})
    )
    waits, skips = sorted(result.all(DrainRule), key=lambda rule: rule.name)
    assert (waits.spec.drain.behavior, skips.spec.drain.behavior) == ("WaitCompleted", "Skip")
    assert waits.spec.nodes[0].selector == result.all(HostPool)[0].spec.node_selector
    for a, b in itertools.product((None, "", "1", "2"), repeat=2):
        labels = {key: value for key, value in (("a", a), ("b", b)) if value is not None}
        assert any(each.selector.matches(labels) for each in waits.spec.pods) == matches(a, b)
        assert any(each.selector.matches(labels) for each in skips.spec.pods) != matches(a, b)


def test_a_gate_holds_only_its_own_pool_and_is_applied_before_it():
    result = Result(kured(PROMETHEUS, "--alert-filter-regexp=a$node"), kured(metadata=OTHER))
    [gate] = result.all(HealthGate)
    assert [gate.selects(pool.metadata.labels) for pool in result.all(HostPool)] == [True, False]
    assert result.bodies[0]["kind"] == "HealthGate"
    assert "$node" not in gate.spec.prometheus.query


URLS = {
    f"'{SLACK}'": SLACK,
    f"slack://bot@T0000000A/B0000000B/{TOKEN}": SLACK,
    f"slack://hook:T0000000A-B0000000B-{TOKEN}@webhook?color=good": SLACK,
    f"slack://xoxb:123456789-987654321-{TOKEN}@C01": f"slack://xoxb-123456789-987654321-{TOKEN}/%2BC01",
    f"discord://{TOKEN}@6938": f"discord://6938/{TOKEN}",
    f"telegram://12:{TOKEN}@telegram?chats=-100,@news": f"tgram://12:{TOKEN}/-100/%40news",
    f"googlechat://chat.googleapis.com/v1/spaces/S/messages?key=K&token={TOKEN}%3D": f"gchat://S/K/{TOKEN}%3D",
    f"gotify://g.example:8080/push/{TOKEN}?DisableTLS=yes": f"gotify://g.example:8080/push/{TOKEN}",
    f"mattermost://bot@m.example/{TOKEN}/ops": f"mmosts://m.example/{TOKEN}?channel=ops",
}


@pytest.mark.parametrize(("theirs", "ours"), URLS.items(), ids=range(len(URLS)))
def test_a_notification_url_becomes_one_that_apprise_takes_and_is_only_in_the_secret(theirs, ours):
    result = Result(kured(f"--notify-url={theirs}", "--slack-hook-url=https://unused.example"))
    assert result.at("Secret.stringData") == {"urls": ours + "\n"}
    assert result.at("Secret.metadata") == {"name": "kured-notifications", "namespace": NAMESPACE}
    assert apprise.Apprise.instantiate(ours) is not None
    assert result.yaml.count(TOKEN) == 1
    assert TOKEN not in result.warnings
    assert "when a pool's reboots start, finish or halt" in result.warnings


@pytest.mark.parametrize(
    "arguments",
    [
        [f"--notify-url=teams://a@b/c/{TOKEN}"],
        [f"--notify-url={TOKEN}"],
        [f"--notify-url=slack://[{TOKEN}"],
        [f"--notify-url {SLACK}"],
        [f"--notify-uri={SLACK}"],
        ["--notify-uri", SLACK],
        [f"--slack-hook-url=https://chat.example/hooks/{TOKEN}"],
        [f"--start-time=1 --notify-url={SLACK}"],
        [f"--reboot-sentinel=/x --notify-url={SLACK}"],
        [f"--blocking-pod-selector=a=b --notify-url={SLACK}"],
        ["--reboot-sentinel-command", f"--notify-url={SLACK}"],
        [f"--reboot-command=curl {SLACK}"],
        [f"--prometheus-url=https://u:{TOKEN}@p.example"],
        [f"--prometheus-url=https://u:1/{TOKEN}@p.example"],
        [f"--prometheus-url=https://p.example?token={TOKEN}"],
    ],
    ids=itertools.count(),
)
def test_a_token_is_never_repeated(arguments):
    try:
        result = Result(kured(*arguments))
    except ManifestError as error:
        said = str(error)
    else:
        said = result.yaml + result.warnings
        assert re.search("not carried over|left out|not an http", result.warnings)
    assert TOKEN not in said


def test_the_api_server_takes_every_output(kubectl):
    inputs = [documents for documents, *_ in (*CASES.values(), *PAUSES.values())]
    inputs.append([kured(*(f"--{name}={value}" for name, value in EVERY_FLAG.items()))])
    inputs += [[kured(f"--drain-pod-selector={text}")] for text in SELECTORS]
    bodies = [body for documents in inputs for body in Result(*documents).bodies]
    bodies += [each.body for each in objects(run(files=SAMPLES[:1]))]
    distinct = set(map(json.dumps, bodies))
    done = kubectl("create", "--dry-run=server", "--validate=strict", "-f", "-", stdin="\n".join(distinct))
    assert done.stdout.count(" created") == len(distinct) > 40
