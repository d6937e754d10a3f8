"""The alerts, run by promtool, and the dashboard, against the metrics that the controller really has."""

import json
import re
import shutil
import subprocess
import sys
from datetime import datetime
from pathlib import Path

import pytest
import yaml

from haulout.controller.metrics import Metrics
from tests.e2e.install.project import CHART, ROOT

ALERTS = CHART / "files" / "alerts.yaml"
RULES = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]
DASHBOARD = json.loads((CHART / "files" / "dashboard.json").read_text())
QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]
RUNBOOKS = (ROOT / "docs" / "monitoring.md").read_text()

# The alert, series with a sample a minute, the minute at which it is still quiet, and whether it fires later.
CASES = [
    ("RolloutHalted", {"pool_halted{}": "0x9 1x200"}, 9, True),
    ("PoolStalled", {"pool_stalled{}": "1x200", "pool_halted{}": "0x200"}, 14, True),
    ("PoolStalled", {"pool_stalled{}": "1x200", "pool_halted{}": "1x200"}, 14, False),
    ("PoolStalled", {"pool_stalled{pod='a'}": "1x10 stale", "pool_stalled{pod='b'}": "_x11 1x200"}, 14, True),
    ("RolloutPendingLong", {"pool_pending_rollout_age_seconds{}": "604200+60x200"}, 14, True),
    ("RebootNeededLong", {"pool_reboot_needed_age_seconds{}": "604200+60x200"}, 14, True),
    ("RebootNeededLong", {"pool_reboot_needed_age_seconds{}": "604200+60x12 0x200"}, 14, False),
    ("DrainBlocked", {"pool_longest_drain_seconds{}": "0+60x200"}, 34, True),
    ("DrainBlocked", {"pool_longest_drain_seconds{}": "0x200", "pool_given_back_hosts{}": "1x200"}, 4, True),
    (
        "RepairHeldLong",
        {
            "pool_repair_held{reason='UpgradeInProgress'}": "1x30 stale",
            "pool_repair_held{reason='Settling'}": "_x31 1x200",
            "pool_hosts{state='Unhealthy'}": "2x200",
        },
        59,
        True,
    ),
    ("RepairHeldLong", {"pool_repair_held{}": "1x200", "pool_hosts{state='UpToDate'}": "2x200"}, 59, False),
    ("MaintenanceOverdue", {"maintenance_overdue{}": "0x9 1x200"}, 14, True),
    ("GateNotPassing", {"health_gate{gate='a',result='Passing'}": "1x9 0x200"}, 69, True),
    ("GateNotPassing", {"health_gate{gate='a',result='Passing'}": "0x30 1 0x200"}, 59, False),
    ("DeletionBlocked", {"pool_deletion_blocked{}": "1x200"}, 14, True),
    ("RelaySilent", {"upgrade_signal_silent{signal='a'}": "0x9 1x200"}, 14, True),
    ("NotificationsFailing", {"notifications_total{result='Failed'}": "0x9 0+1x200"}, 10, True),
    ("NotificationsFailing", {"notifications_total{result='Sent'}": "0+1x200"}, 10, False),
    ("NoLeader", {"leader{pod='a'}": "1x9 stale", "leader{pod='b'}": "0x200"}, 14, True),
    ("NoLeader", {"leader{pod='a'}": "1x9 stale", "leader{pod='b'}": "0x11 1x200"}, 14, False),
    ("ControllerImpaired", {"plan_errors{}": "0x200", "unreadable_inputs{}": "1x200"}, 14, True),
]


@pytest.fixture(scope="module")
def promtool(tmp_path_factory):
    tools = Path(sys.executable).parent
    if not (path := shutil.which("promtool") or shutil.which("promtool", path=tools)):
        fetched = subprocess.run([ROOT / "tools" / "fetch-promtool.sh", tools]).returncode == 0
        assert fetched, "promtool could not be fetched with apt: put it on PATH"
        path = tools / "promtool"

    def run(*words, document):
        file = tmp_path_factory.mktemp("promtool") / "input.yaml"
        file.write_text(yaml.safe_dump(document))
        done = subprocess.run([path, *words, file], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    return run


@pytest.mark.parametrize(("alert", "series", "quiet", "fires"), CASES)
def test_an_alert_waits_and_then_fires(promtool, alert, series, quiet, fires):
    def firing(minute, expected):
        samples = [{"labels": "{}", "value": 1}] if expected else []
        query = f'count(ALERTS{{alertname="Haulout{alert}", alertstate="firing"}})'
        return {"expr": query, "eval_time": f"{minute}m", "exp_samples": samples}

    test = {
        "interval": "1m",
        "input_series": [{"series": f"haulout_{name}", "values": values} for name, values in series.items()],
        "promql_expr_test": [firing(quiet, False), firing(quiet + 3, fires)],
    }
    promtool("test", "rules", document={"rule_files": [str(ALERTS)], "tests": [test]})


def test_every_alert_has_a_case_and_a_runbook():
    assert {rule["alert"] for rule in RULES} == {f"Haulout{case[0]}" for case in CASES}
    for rule in RULES:
        assert rule["annotations"]["runbook_url"] == f"{{{{ $externalURL }}}}/alerts?search={rule['alert']}"
        section = RUNBOOKS.split(f"\n### {rule['alert']}\n")[1].split("\n#")[0]
        description = rule["annotations"]["description"]
        commands = re.findall(r"`[^`]+`", " ".join(section.split()))
        assert commands
        assert re.findall(r"`[^`]+`", description) == commands
        assert "](" not in description


def test_a_firing_alert_links_to_the_prometheus_that_shows_its_runbook(promtool):
    (rule,) = (each for each in RULES if each["alert"] == "HauloutNoLeader")
    link = "https://prometheus.example/main/alerts?search=HauloutNoLeader"
    alert = {"exp_labels": rule["labels"], "exp_annotations": rule["annotations"] | {"runbook_url": link}}
    test = {
        "interval": "1m",
        "external_url": "https://prometheus.example/main",
        "alert_rule_test": [{"eval_time": "10m", "alertname": rule["alert"], "exp_alerts": [alert]}],
    }
    promtool("test", "rules", document={"rule_files": [str(ALERTS)], "tests": [test]})


def test_the_chart_keeps_those_links_unless_it_knows_where_the_docs_are(render):
    (rules,) = (obj for obj in render("monitoring.alerts=true") if obj["kind"] == "PrometheusRule")
    assert rules["spec"]["groups"][0]["rules"] == RULES


def test_the_dashboards_panels_fill_its_grid_without_overlapping():
    places = [panel["gridPos"] for panel in DASHBOARD["panels"]]
    cells = [(p["y"] + y, p["x"] + x) for p in places for y in range(p["h"]) for x in range(p["w"])]
    assert sorted(cells) == [(y, x) for y in range(max(cells)[0] + 1) for x in range(24)]
    assert len({panel["id"] for panel in DASHBOARD["panels"]}) == len(places)


def test_the_dashboards_queries_parse(promtool):
    rules = [{"record": f"q{n}", "expr": q.replace("$__rate_interval", "5m")} for n, q in enumerate(QUERIES)]
    promtool("check", "rules", document={"groups": [{"name": "dashboard", "rules": rules}]})


def test_the_dashboard_shows_no_leader_when_nothing_is_scraped(promtool):
    (query,) = (each for each in QUERIES if "haulout_leader" in each)
    case = {"expr": query, "eval_time": "0m", "exp_samples": [{"labels": "{}", "value": 0}]}
    promtool("test", "rules", document={"tests": [{"interval": "1m", "promql_expr_test": [case]}]})


def exported():
    suffixes = {"counter": "_total", "histogram": "_bucket"}
    families = Metrics({}, datetime.now).registry.collect()
    return {each.name + suffixes.get(each.type, "") for each in families if each.name.startswith("haulout_")}


def test_every_metric_in_a_query_exists():
    used = set(re.findall(r"haulout_\w+", json.dumps([DASHBOARD, RULES])))
    assert used
    assert used <= exported()


def test_the_docs_list_exactly_the_metrics():
    assert set(re.findall(r"`(haulout_\w+)", RUNBOOKS)) == {
        name.removesuffix("_bucket") for name in exported()
    }


def test_the_chart_carries_the_rules_and_the_dashboard(render):
    values = ["monitoring.alerts=true", "monitoring.podMonitor=true", "monitoring.dashboard=true"]
    objects = {
        obj["kind"]: obj
        for obj in render(*values, "monitoring.labels.team=a", "monitoring.docsURL=https://wiki.example/h/")
    }
    rules = objects["PrometheusRule"]["spec"]["groups"][0]["rules"]
    assert [rule["expr"] for rule in rules] == [rule["expr"] for rule in RULES]
    for rule in rules:
        link = f"https://wiki.example/h/monitoring.md#{rule['alert'].lower()}"
        assert rule["annotations"]["runbook_url"] == link
    assert json.loads(objects["ConfigMap"]["data"]["dashboard.json"]) == DASHBOARD
    monitor, pods = objects["PodMonitor"], objects["Deployment"]["spec"]["template"]
    assert monitor["metadata"]["labels"]["team"] == "a"
    assert monitor["spec"]["selector"]["matchLabels"].items() <= pods["metadata"]["labels"].items()
    assert (
        monitor["spec"]["podMetricsEndpoints"][0]["port"] == pods["spec"]["containers"][0]["ports"][0]["name"]
    )
