"""Other projects' objects, valid under their real CRDs too."""

import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

import yaml

from haulout.plan.core.snapshot import Input, Settings

DATA = Path(__file__).parents[2] / "data"
NOW = datetime(2030, 1, 1, 12, tzinfo=UTC)
NAMESPACE = Settings().namespace
OLD, NEW = (f"registry.example/release@sha256:{letter * 64}" for letter in "ab")
DENIED = Input(error="forbidden")
ABSENT = Input(installed=False)


def later(seconds):
    return NOW + timedelta(seconds=seconds)


def stamp(time):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ")


def foreign_crds(*plurals):
    """The cut-down ones, unless HAULOUT_TEST_CRDS names a folder of the real ones."""
    paths = [DATA / "crds.yaml"]
    if folder := os.environ.get("HAULOUT_TEST_CRDS"):
        paths += Path(folder).glob("*.yaml")
    documents = [crd for path in paths for crd in yaml.load_all(path.read_bytes(), yaml.CSafeLoader) if crd]
    by_plural = {crd["spec"]["names"]["plural"]: crd for crd in documents}
    return [by_plural[plural] for plural in plurals]


def manifest(api_version, kind, name, spec=None, status=None, **metadata):
    body = {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, **metadata}}
    return body | {key: value for key, value in (("spec", spec), ("status", status)) if value is not None}


def condition(type_, status, reason="AsExpected", since=NOW, message=""):
    return {
        "type": type_,
        "status": status,
        "reason": reason,
        "message": message,
        "lastTransitionTime": stamp(since),
    }


def node(name, labels=None, ready="True", since=NOW, **machine_config):
    annotations = {f"machineconfiguration.openshift.io/{key}": value for key, value in machine_config.items()}
    status = {"conditions": [condition("Ready", ready, since=since)]}
    return manifest("v1", "Node", name, status=status, labels=labels or {}, annotations=annotations)


def signal(name, state="Active", **spec):
    return manifest("haulout.dev/v1alpha1", "UpgradeSignal", name, {"state": state, **spec})


def lease(name, renewed=NOW, seconds=30):
    spec = {"renewTime": renewed.strftime("%Y-%m-%dT%H:%M:%S.%fZ"), "leaseDurationSeconds": seconds}
    return manifest("coordination.k8s.io/v1", "Lease", name, spec, namespace=NAMESPACE)


def health_check(name="workers", status=None, **spec):
    template = {
        "apiVersion": "fence.example/v1",
        "kind": "FenceTemplate",
        "namespace": "fence",
        "name": "off",
    }
    spec = {"selector": {"matchLabels": {"pool": "workers"}}, "minHealthy": "51%", **spec}
    spec.setdefault("remediationTemplate", template)
    return manifest("remediation.medik8s.io/v1alpha1", "NodeHealthCheck", name, spec, status)


def bootc_pool(image="registry.example/os:1", **spec):
    spec = {"nodeSelector": {"matchLabels": {"pool": "workers"}}, "image": {"ref": image}, **spec}
    return manifest("node.bootc.dev/v1alpha1", "BootcNodePool", "workers", spec)


def history(*states, image=OLD):
    """Newest first. The oldest entry is 4.20.0, and each later one a patch release higher."""
    updates = [
        {
            "state": state,
            "version": f"4.20.{len(states) - 1 - age}",
            "image": image,
            "startedTime": stamp(NOW),
            "completionTime": stamp(NOW),
        }
        for age, state in enumerate(states)
    ]
    return {"desired": {"image": image, "version": f"4.20.{max(len(states) - 1, 0)}"}, "history": updates}


def versions(*states, image=OLD):
    """As the cluster version operator reports them."""
    status = history(*states, image=image) | {"observedGeneration": 1, "availableUpdates": []}
    return status | {"history": [update | {"verified": True} for update in status["history"]]}


def cluster_version(*states, generation=1, conditions=(), **spec):
    status = versions(*states) | {"versionHash": "x", "conditions": list(conditions)}
    spec = {"clusterID": "0a0a0a0a-0a0a-4a0a-8a0a-0a0a0a0a0a0a", **spec}
    return manifest(
        "config.openshift.io/v1", "ClusterVersion", "version", spec, status, generation=generation
    )


def hypershift(kind, name, spec, status, namespace="clusters"):
    return manifest("hypershift.openshift.io/v1beta1", kind, name, spec, status, namespace=namespace)


def hosted_cluster(release=OLD, spec=(), **status):
    services = [
        {"service": service, "servicePublishingStrategy": {"type": "Route"}}
        for service in ("APIServer", "OAuthServer", "Konnectivity", "Ignition")
    ]
    needed = {"platform": {"type": "None"}, "pullSecret": {"name": "pull"}, "services": services}
    spec = {**needed, "release": {"image": release}, **dict(spec)}
    return hypershift("HostedCluster", "blue", spec, {"version": versions("Completed"), **status})


def node_pool(name="workers", *conditions, version="4.20.0", **spec):
    needed = {"management": {"upgradeType": "Replace"}, "platform": {"type": "None"}}
    spec = {**needed, "release": {"image": OLD}, "clusterName": "blue", **spec}
    return hypershift("NodePool", name, spec, {"version": version, "conditions": list(conditions)})


def machines(kind, status=None, version="v1beta2", name="workers", **metadata):
    return manifest(
        f"cluster.x-k8s.io/{version}", kind, name, None, status, namespace="clusters-blue", **metadata
    )
