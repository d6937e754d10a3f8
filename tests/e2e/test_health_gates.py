"""The example gates on a real control plane, with the real controller under the roles that we ship.

The other projects' CRDs are cut down to the fields that the examples use. To run this against their own,
name a JSON file with a list of them in HAULOUT_GATE_CRDS.
"""

import json
import os
from pathlib import Path

import pytest
import yaml

from haulout.api import names
from haulout.manifests import rbac
from tests.e2e.install.project import ROOT
from tests.support.foreign import foreign_crd
from tests.support.prometheus import real_prometheus
from tests.support.waiting import eventually

GATES = f"/apis/{names.API_VERSION}/healthgates"
# By example: its object's spec, a status that passes, and a change to that which fails.
CASES = {
    "rook-ceph": ({}, {"ceph": {"health": "HEALTH_OK"}}, {"ceph": {"health": "HEALTH_WARN"}}),
    "longhorn": (
        {},
        {"state": "detached", "robustness": "unknown"},
        {"state": "attached", "robustness": "degraded"},
    ),
    "cloudnative-pg": (
        {"instances": 3},
        {"readyInstances": 3, "currentPrimary": "db-1", "targetPrimary": "db-1"},
        {"readyInstances": None},
    ),
}


def example(name):
    return list(yaml.safe_load_all((ROOT / "examples" / f"gate-{name}.yaml").read_text()))


def schema_of(value):
    if isinstance(value, dict):
        return {"type": "object", "properties": {key: schema_of(each) for key, each in value.items()}}
    return {"type": "integer" if isinstance(value, int) else "string"}


def crds():
    if path := os.environ.get("HAULOUT_GATE_CRDS"):
        return json.loads(Path(path).read_text())
    found = []
    for name, (spec, status, _) in CASES.items():
        check = example(name)[0]["spec"]["resource"]
        crd = foreign_crd(
            check["apiVersion"], check["kind"], schema=schema_of({"spec": spec, "status": status})
        )
        crd["spec"]["versions"][0]["subresources"] = {"status": {}}
        found.append(crd)
    return found


def gate(name, **resource):
    spec = {"resource": {"apiVersion": "v1", "kind": "Node", "name": "a", "expression": "true"} | resource}
    return {"apiVersion": names.API_VERSION, "kind": "HealthGate", "metadata": {"name": name}, "spec": spec}


@pytest.fixture
def prometheus():
    with real_prometheus() as url:
        yield url


@pytest.fixture
def controller(cluster, prometheus):
    cluster.apply(*rbac.manifests(names.DEFAULT_NAMESPACE))
    flags = ["--kubeconfig", cluster.kubeconfig_for(rbac.CONTROLLER), "--prometheus-url", prometheus]
    process = cluster.supervisor.start_haulout("controller-with-gates", "controller", *flags)
    yield process
    process.stop()


async def test_the_examples_follow_their_objects(cluster, controller, prometheus, api):
    def reason(name):
        conditions = cluster.request("GET", f"{GATES}/{name}").get("status", {}).get("conditions", [{}])
        return conditions[0].get("reason")

    def all_say(expected):
        eventually(lambda: {reason(name) for name in CASES} == {expected})

    cluster.install(crds())
    cluster.apply(gate("typo", expression="object.status =="), *(example(name)[0] for name in CASES))
    (alerts,) = example("no-critical-alert")
    alerts["spec"]["prometheus"]["url"] = prometheus
    cluster.apply(alerts)
    all_say("Forbidden")
    eventually(lambda: reason("no-critical-alert") == "SeriesReturned")
    eventually(lambda: reason("typo") == "InvalidSpec")
    cluster.apply(*(example(name)[1] for name in CASES))
    all_say("NoMatch")

    paths = {}
    for name, (spec, _, _) in CASES.items():
        check = example(name)[0]["spec"]["resource"]
        namespace = check.get("namespace", "databases")
        paths[name] = (
            f"/apis/{check['apiVersion']}/namespaces/{namespace}/{check['kind'].lower()}s/main/status"
        )
        cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
        metadata = {"name": "main", "namespace": namespace}
        await api.create_manifest(
            {"apiVersion": check["apiVersion"], "kind": check["kind"], "metadata": metadata, "spec": spec}
        )
    for column, expected in ((1, "Passing"), (2, "ExpressionFalse")):
        for name, case in CASES.items():
            options = {
                "params": {"fieldValidation": "Strict"},
                "content_type": "application/merge-patch+json",
            }
            await api.request("PATCH", paths[name], {"status": case[column]}, **options)
        all_say(expected)
    assert "write refused" not in controller.log.read_text()
