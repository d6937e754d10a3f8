"""The half of `haulout demo workloads` in which a HealthGate catches an image that raises errors."""

import asyncio

from haulout.api import names
from haulout.api.meta import Object
from haulout.api.patch import Json
from haulout.api.policy import QuarantinedRelease
from haulout.plan.core.reasons import short
from haulout.sandbox.cluster import TAG, Sandbox
from haulout.sandbox.findings import Findings, Say
from haulout.sandbox.objects import persistently

_NAME = "web-errors"
_REPORT_SECONDS = 0.2
_RATE_ON_A_BAD_HOST = 30


class _ConfigMap(Object, frozen=True, kw_only=True):
    API_VERSION = "v1"
    KIND = "ConfigMap"
    PLURAL = "configmaps"
    NAMESPACED = True


class _Monitor:
    """Stands in for an app's monitoring. It looks only at the machines, and knows nothing of Haulout."""

    def __init__(self, sandbox: Sandbox, hosts: list[str]) -> None:
        self.bad_release = ""
        self.served_errors: set[str] = set()
        self.not_ready: set[str] = set()
        """Hosts that were running the bad release and were unhealthy, which Kubernetes itself would show."""
        self._sandbox, self._hosts = sandbox, hosts

    def rates(self) -> dict[str, str]:
        machines = [self._sandbox.machines[name] for name in self._hosts]
        bad = {each.name for each in machines if each.runs_pods and each.release == self.bad_release}
        self.served_errors |= bad
        self.not_ready |= {each.name for each in machines if each.name in bad and not each.healthy}
        return {name: str(_RATE_ON_A_BAD_HOST * (name in bad)) for name in self._hosts}

    async def run(self) -> None:
        api, written = self._sandbox.api, None
        while True:
            if (rates := self.rates()) != written:
                await persistently(lambda: api.patch(_ConfigMap, _NAME, {"data": rates}, namespace="default"))
                written = rates
            await asyncio.sleep(_REPORT_SECONDS)


async def gate_part(sandbox: Sandbox, say: Say, pool: str) -> Findings:
    """Moves the tag of a pool that is Ready to a bad image."""
    hosts = sorted(
        name for name, node in sandbox.kubelet.nodes.items() if node.metadata.labels["pool"] == pool
    )
    monitor = _Monitor(sandbox, hosts)
    say(f"Creating the HealthGate {_NAME}: under 5% of a host's requests may fail, or its release is blamed")
    await asyncio.to_thread(sandbox.plane.apply, *_manifests(monitor.rates()))
    sandbox.kubelet.tasks.spawn(monitor.run())
    await sandbox.edit_pool(
        pool,
        bootc={"revertAfterSeconds": 0},
        disruption={"rebootTimeoutSeconds": 15},
        crashTolerance={"onTrip": "Rollback"},
    )
    await sandbox.until_ready(pool)
    good = sandbox.machines[hosts[0]].release

    digest = monitor.bad_release = sandbox.registry.push(TAG)
    say(f"Pushed an image that boots, but fails {_RATE_ON_A_BAD_HOST}% of requests: {short(digest)}")
    await sandbox.until("the rollout to halt", lambda: sandbox.reason(pool, "UpToDate", "False") == "Halted")
    machines = [sandbox.machines[name] for name in hosts]
    await sandbox.until("the rollback", lambda: all(each.release == good for each in machines))

    tried = sorted(monitor.served_errors)
    quarantined = digest in (each.spec.digest for each in (await sandbox.api.list(QuarantinedRelease)).items)
    broken = [f"contained: the bad image reached {len(tried)} hosts"] * (len(tried) > 2)
    broken += ["contained: nothing is quarantined"] * (not quarantined)
    figures = [
        ("Hosts that served errors", f"{len(tried)} of {len(hosts)} ({', '.join(tried)})"),
        ("Of those, unhealthy nodes", str(len(monitor.not_ready))),
        ("Hosts on the good image", f"{sum(each.release == good for each in machines)} of {len(hosts)}"),
    ]
    return Findings(figures, broken)


def _manifests(rates: dict[str, str]) -> list[Json]:
    report = {"apiVersion": "v1", "kind": "ConfigMap"}
    check = {**report, "namespace": "default", "name": _NAME, "expression": "int(object.data[node]) < 5"}
    rule = {
        "apiGroups": [""],
        "resources": ["configmaps"],
        "resourceNames": [_NAME],
        "verbs": ["get", "list", "watch"],
    }
    return [
        {**report, "metadata": {"name": _NAME, "namespace": "default"}, "data": rates},
        {
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "ClusterRole",
            "metadata": {"name": _NAME, "labels": {names.GATES_ROLE_LABEL: "true"}},
            "rules": [rule],
        },
        {
            "apiVersion": names.API_VERSION,
            "kind": "HealthGate",
            "metadata": {"name": _NAME},
            "spec": {"resource": check, "passingSeconds": 1, "judgesRelease": True},
        },
    ]
