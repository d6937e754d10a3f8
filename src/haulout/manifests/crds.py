"""The CustomResourceDefinitions, generated from the models."""

from dataclasses import dataclass

from haulout.api import names
from haulout.api.gate import HealthGate
from haulout.api.history import HostWithHistory
from haulout.api.host import ManagedHost
from haulout.api.maintenance import HostMaintenance
from haulout.api.meta import Object
from haulout.api.patch import Json
from haulout.api.policy import DrainRule, PlatformConfig, QuarantinedRelease, UpgradeSignal
from haulout.api.pool import HostPool
from haulout.api.state import HostPoolState, HostRevision
from haulout.manifests import validation as rules
from haulout.manifests.schema import object_schema

USER_KINDS = (
    HostPool,
    HostMaintenance,
    DrainRule,
    HealthGate,
    PlatformConfig,
    UpgradeSignal,
    QuarantinedRelease,
)
OWN_KINDS = (ManagedHost, HostRevision, HostPoolState)
KINDS: tuple[type[Object], ...] = (*USER_KINDS, *OWN_KINDS)


@dataclass(frozen=True)
class _Column:
    name: str
    path: str
    type: str = "string"
    wide: bool = False

    def manifest(self) -> Json:
        column = {"name": self.name, "type": self.type, "jsonPath": self.path}
        return column | ({"priority": 1} if self.wide else {})


def _condition(type_: str, field: str) -> str:
    return f'.status.conditions[?(@.type=="{type_}")].{field}'


_COLUMNS: dict[type[Object], list[_Column]] = {
    HostPool: [
        _Column("Nodes", ".status.nodeCount", "integer"),
        _Column("Updated", ".status.updatedCount", "integer"),
        _Column("Updating", ".status.updatingCount", "integer"),
        _Column("Degraded", ".status.degradedCount", "integer"),
        _Column("Ready", _condition("Ready", "status")),
        _Column("Rollout", _condition("UpToDate", "reason")),
        _Column("Pending", ".status.pending.revision"),
        _Column("Target", ".status.targetRevision", wide=True),
        _Column("Deployed", ".status.deployedRevision", wide=True),
        _Column("Message", _condition("Ready", "message"), wide=True),
    ],
    HostMaintenance: [
        _Column("Node", ".spec.nodeName"),
        _Column("Phase", ".status.phase"),
        _Column("Ready", _condition("Ready", "status")),
        _Column("Overdue", _condition("Overdue", "status")),
        _Column("Reason", ".spec.reason"),
        _Column("Pool", ".status.pool", wide=True),
        _Column("Message", _condition("Ready", "message"), wide=True),
    ],
    DrainRule: [
        _Column("Behavior", ".spec.drain.behavior"),
        _Column("Order", ".spec.drain.order", "integer"),
    ],
    HealthGate: [
        _Column("Passing", _condition("Passing", "status")),
        _Column("Reason", _condition("Passing", "reason")),
        _Column("Judges", ".spec.judgesRelease", "boolean"),
        _Column("Message", _condition("Passing", "message"), wide=True),
    ],
    PlatformConfig: [_Column("Reason", ".spec.reason")],
    UpgradeSignal: [
        _Column("State", ".spec.state"),
        _Column("Reason", ".spec.reason"),
        _Column("Heartbeat", ".spec.heartbeatLease", wide=True),
    ],
    QuarantinedRelease: [
        _Column("Reason", ".spec.reason"),
        _Column("Digest", ".spec.digest", wide=True),
        _Column("Version", ".spec.version", wide=True),
        _Column("Revision", ".spec.revision", wide=True),
    ],
    ManagedHost: [
        _Column("Pool", ".spec.pool"),
        _Column("Step", ".spec.attempt.step"),
        _Column("Cause", ".spec.attempt.cause"),
        _Column("Blocker", ".status.blockers[0].reason"),
        _Column("Image", ".status.agent.booted.image", wide=True),
        _Column("Index", ".spec.bootedIndex.digest", wide=True),
        _Column("Digest", ".status.agent.booted.digest", wide=True),
        _Column("Version", ".status.agent.booted.version", wide=True),
        _Column("Message", ".status.blockers[0].message", wide=True),
    ],
    HostRevision: [
        _Column("Pool", ".spec.pool"),
        _Column("Source", ".spec.owner.source"),
        _Column("Digest", ".spec.owner.release.digest", wide=True),
        _Column("Version", ".spec.owner.release.version", wide=True),
    ],
    HostPoolState: [
        _Column("Target", ".spec.target"),
        _Column("Deployed", ".spec.deployed"),
        _Column("Pending", ".spec.pending"),
    ],
}
_AGE = _Column("Age", ".metadata.creationTimestamp", "date")


def crds() -> list[Json]:
    return [_crd(kind) for kind in KINDS]


def schema_of(kind: type[Object]) -> Json:
    if kind is ManagedHost:
        return object_schema(HostWithHistory, {}, defaults=False)
    if kind in OWN_KINDS:
        # The controller's patches omit defaults, so published ones would read as changes.
        return object_schema(kind, rules.IMMUTABLE_REVISION, defaults=False)
    checks = rules.SPEC if kind is DrainRule else rules.SPEC | rules.LABEL_SYNTAX
    schema = object_schema(kind, checks, defaults=True)
    if kind in (HostPool, HostMaintenance):
        status = schema["properties"]["status"]
        # To kstatus, an object with no status is healthy.
        status["default"] = {"observedGeneration": -1}
        # The controller omits a 0, which `kubectl get` would show as a blank.
        for name, field in status["properties"].items():
            if name.endswith("Count"):
                field["default"] = 0
    return schema


def _crd(kind: type[Object]) -> Json:
    schema = schema_of(kind)
    version = {
        "name": kind.API_VERSION.partition("/")[2],
        "served": True,
        "storage": True,
        **({"subresources": {"status": {}}} if "status" in schema["properties"] else {}),
        "additionalPrinterColumns": [column.manifest() for column in (*_COLUMNS[kind], _AGE)],
        "schema": {"openAPIV3Schema": schema},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.PLURAL}.{names.GROUP}"},
        "spec": {
            "group": names.GROUP,
            "scope": "Cluster",
            "names": {
                "kind": kind.KIND,
                "listKind": f"{kind.KIND}List",
                "plural": kind.PLURAL,
                "singular": kind.KIND.lower(),
                "categories": ["haulout"],
            },
            "versions": [version],
        },
    }
