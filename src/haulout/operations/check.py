"""What `haulout check` finds wrong with an installation and its cluster."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from typing import NamedTuple

from haulout.api import names
from haulout.api.agent_report import ErrorReason
from haulout.api.external.core import Lease, Node
from haulout.api.external.installation import (
    VERSION_LABEL,
    AccountPod,
    AdmissionPolicy,
    AdmissionPolicyBinding,
    CustomResourceDefinition,
    DaemonSetWithImages,
)
from haulout.api.external.workloads import Pod, PodDisruptionBudget
from haulout.api.gate import HealthGate
from haulout.api.host import ManagedHost
from haulout.api.maintenance import HostMaintenance
from haulout.api.meta import Object
from haulout.api.patch import Json
from haulout.api.policy import DrainRule
from haulout.api.pool import HostPool
from haulout.manifests import rbac
from haulout.manifests.crds import KINDS, schema_of
from haulout.operations.pod_lists import pods_listed_together
from haulout.operations.surges import survey_surges
from haulout.plan.core.reasons import Reason, Why
from haulout.plan.core.snapshot import Input, Snapshot, T
from haulout.plan.drain import rule_problem
from haulout.plan.drivers import driver_for

OLDEST_KUBERNETES = (1, 30)
_LONG_WAIT = timedelta(days=7)
_START_TIME = timedelta(minutes=2)
"""For a new agent to pull its image and report."""
# By the last part of their images' names.
_RIVALS = {
    "kured": "kured",
    "bottlerocket-update-operator": "Brupop",
    "flatcar-linux-update-operator": "the Flatcar update operator",
}

_REINSTALL = "Install or upgrade the chart"
_LEAVE = "Take it off these nodes, or take the nodes out of the pool"
UNREADABLE = Why("Unreadable", "This cannot be checked: {error}", "Ask for the role haulout-viewer")
OLD_KUBERNETES = Why("KubernetesTooOld", "Kubernetes {found} is older than {oldest}", "Upgrade the cluster")
OTHER_VERSION = Why("VersionSkew", "Version {found} runs on {nodes}, and this command is {ours}")
NO_CRD = Why("CRDMissing", "These kinds are not installed: {kinds}", _REINSTALL)
OLD_CRD = Why("CRDOutdated", "The API server would drop {fields} from a {kind}", _REINSTALL)
NO_LEADER = Why(
    "NoLeader",
    "No controller holds the Lease {lease}",
    "Read the logs of the controller's pods, or pass --namespace",
)
DENIED = Why("PermissionMissing", "{account} may not {actions}", _REINSTALL)
NOT_REVIEWED = Why("PermissionsUnknown", "You may not ask what others may do", "Run this as an administrator")
UNCONFINED = Why("PolicyMissing", "No admission policy confines {account}", _REINSTALL)
UNSIGNED = Why("PolicyMissing", "No admission policy checks the names of requesters", _REINSTALL)
NO_AGENT = Why("AgentMissing", "No agent pod is ready on {nodes}", "Check the agents' DaemonSets")
STARTING_AGENT = Why("AgentStarting", "The agent is still starting on {nodes}", "Check again in two minutes")
SILENT_AGENT = Why("AgentSilent", "The agent has never reported on {nodes}", "Read the agent's log")
REFUSING_AGENT = Why("AgentRefusing", "The agent refuses {nodes}: {message}")
NO_SIGNAL = Why(
    "RebootNeedUnknown",
    "The agent cannot tell whether {nodes} needs a reboot: {signal}",
    "Install the program that it needs, or set the pool's `packages.sentinel`",
)
MANAGER_NOT_IDLE = Why(
    "PackageManagerNotIdle",
    "The package manager's state on {nodes} is {state}, which holds reboots: {detail}",
)
NO_NEXT_KERNEL = Why(
    "NextKernelUnknown",
    "The agent cannot tell which kernel {nodes} would boot, so such hosts reboot one at a time",
)
STILL_ASKING = Why(
    "StillAsking", "{nodes} still asks for a reboot after having one", "`haulout explain {node}` tells more"
)
WAITED_LONG = Why(
    "RebootOverdue", "{nodes} has waited over a week for a reboot", "`haulout explain {node}` tells why"
)
OVERLAP = Why("PoolsOverlap", "The pools {pools} each select {nodes}", "Narrow their selectors")
STALLED_POOL = Why(
    "PoolStalled", "The pool {pool} is stalled: {message}", "`haulout status {pool}` tells more"
)
EMPTY_POOL = Why("PoolEmpty", "The pool {pool} selects no node")
BAD_RULE = Why("InvalidDrainRule", "{problem}", "Correct or delete DrainRule {rule}")
MAINTENANCE_OVERDUE = Why(
    "MaintenanceOverdue", "The maintenance of {nodes} is overdue", "`haulout maintenance list` tells more"
)
MAINTENANCE_STALLED = Why(
    "MaintenanceStalled", "The maintenance of {nodes} cannot go on", "`haulout maintenance list` tells why"
)
GATE_FAILS = Why("HealthGateFailing", "HealthGate {gate} fails: {seen}")
GATE_UNKNOWN = Why(
    "HealthGateUnknown", "HealthGate {gate} is unknown: {seen}", "Fix that, or delete the gate"
)
GATE_NEW = Why(
    "HealthGateNew", "The controller has not yet checked HealthGate {gate}", "Check again in two minutes"
)
GATE_UNUSED = Why("HealthGateUnused", "HealthGate {gate} selects no pool")
RIVAL = Why("RivalRebooter", "{rival} also reboots {nodes}", _LEAVE)


class Severity(StrEnum):
    WARNING = "Warning"
    PROBLEM = "Problem"


class Finding(NamedTuple):
    reason: Reason
    severity: Severity = Severity.PROBLEM


@dataclass(frozen=True)
class Facts:
    """What no list of objects tells."""

    now: datetime
    version: str
    kubernetes: str
    denied: tuple[rbac.Permission, ...] | None
    """None if the user may not ask."""


class _Unknown(Exception):
    pass


def check(snapshot: Snapshot, facts: Facts) -> dict[str, list[Finding]]:
    """The findings of every check, by its name. A check whose input is unknown does not pass."""
    results: dict[str, list[Finding]] = {}
    for name, run in _CHECKS.items():
        findings = results[name] = []
        try:
            findings.extend(run(snapshot, facts))
        except _Unknown as unknown:
            findings.append(Finding(UNREADABLE(error=str(unknown))))
    return results


def count_problems(results: dict[str, list[Finding]]) -> int:
    return sum(found.severity is Severity.PROBLEM for findings in results.values() for found in findings)


def _known(found: Input[T]) -> Input[T]:
    if not found.known:
        raise _Unknown(found.error)
    for key, problem in found.malformed.items():
        raise _Unknown(f"{key} is malformed: {problem}")
    return found


def _own_pods(snapshot: Snapshot, *accounts: str) -> list[AccountPod]:
    pods = _known(snapshot.read(AccountPod, snapshot.settings.namespace))
    return [pod for pod in pods if pod.spec.service_account_name in accounts and pod.spec.node_name]


def _hosts_with_agents(snapshot: Snapshot) -> list[ManagedHost]:
    return [host for host in _known(snapshot.read(ManagedHost)) if driver_for(host.spec.driver).has_agent]


def _versions(snapshot: Snapshot, facts: Facts) -> Iterator[Finding]:
    if tuple(map(int, re.findall(r"\d+", facts.kubernetes)[:2])) < OLDEST_KUBERNETES:
        yield Finding(OLD_KUBERNETES(found=facts.kubernetes, oldest=".".join(map(str, OLDEST_KUBERNETES))))
    running = defaultdict(set)
    for pod in _own_pods(snapshot, rbac.CONTROLLER):
        running[pod.metadata.labels.get(VERSION_LABEL, "")].add(pod.spec.node_name)
    for host in _hosts_with_agents(snapshot):
        running[host.status.agent.version if host.status.agent else ""].add(host.name)
    for version in sorted(running.keys() - {"", facts.version}):
        skew = OTHER_VERSION(found=version, nodes=frozenset(running[version]), ours=facts.version)
        yield Finding(skew, Severity.WARNING)


def _crds(snapshot: Snapshot, facts: Facts) -> Iterator[Finding]:
    wanted = {kind: f"{kind.PLURAL}.{names.GROUP}" for kind in KINDS}
    found = {
        kind: snapshot.read(CustomResourceDefinition, fields=f"metadata.name={name}")
        for kind, name in wanted.items()
    }
    missing = set()
    for kind, name in wanted.items():
        crd = _known(found[kind]).get(name)
        served = {f"{names.GROUP}/{v.name}": v.schema.root for v in crd.spec.versions} if crd else {}
        if kind.API_VERSION not in served:
            missing.add(kind.KIND)
        elif dropped := frozenset(_lacking(served[kind.API_VERSION], schema_of(kind))):
            yield Finding(OLD_CRD(kind=kind.KIND, fields=dropped))
    if missing:
        yield Finding(NO_CRD(kinds=frozenset(missing)))


def _lacking(served: Json, wanted: Json, path: str = "") -> Iterator[str]:
    served, wanted = (schema.get("items", schema).get("properties", {}) for schema in (served, wanted))
    for name in wanted:
        if name in served:
            yield from _lacking(served[name], wanted[name], f"{path}{name}.")
        else:
            yield path + name


def _controller(snapshot: Snapshot, facts: Facts) -> Iterator[Finding]:
    namespace = snapshot.settings.namespace
    key = f"{namespace}/{names.LEADER_LEASE}"
    lease = _known(snapshot.read(Lease, namespace)).get(key)
    if not (lease and lease.spec.is_held(facts.now)):
        yield Finding(NO_LEADER(lease=key))


def _permissions(snapshot: Snapshot, facts: Facts) -> Iterator[Finding]:
    if facts.denied is None:
        yield Finding(NOT_REVIEWED(), Severity.WARNING)
    policies, bindings = snapshot.read(AdmissionPolicy), snapshot.read(AdmissionPolicyBinding)

    def is_enforced(policy: str) -> bool:
        return bool(_known(policies).get(policy) and _known(bindings).get(policy))

    for account in (rbac.CONTROLLER, rbac.AGENT):
        if denied := [need for need in facts.denied or () if need.account == account]:
            actions = frozenset(f"{need.verb} {need.resource}" for need in denied)
            yield Finding(DENIED(account=account, actions=actions))
        if not is_enforced(account):
            yield Finding(UNCONFINED(account=account))
    if not is_enforced(rbac.MAINTENANCE):
        yield Finding(UNCONFINED(account=rbac.MAINTENANCE))
    if not is_enforced(rbac.REQUESTERS):
        yield Finding(UNSIGNED())


def _agents(snapshot: Snapshot, facts: Facts) -> Iterator[Finding]:
    pods = _own_pods(snapshot, rbac.AGENT)
    served = {pod.spec.node_name for pod in pods if pod.ready}
    with_new_pod = {pod.spec.node_name for pod in pods if _is_new(pod, facts.now)}
    starting, missing, silent, refusing = set(), set(), set(), defaultdict(set)
    for host in _hosts_with_agents(snapshot):
        report = host.status.agent
        if (report and report.may_reboot) or (host.spec.attempt and host.spec.attempt.handed_over):
            continue
        is_up = host.name in served and report is not None
        if not is_up and (host.name in with_new_pod or _is_new(host, facts.now)):
            starting.add(host.name)
        elif host.name not in served:
            missing.add(host.name)
        elif report is None:
            silent.add(host.name)
        elif report.error and report.error.reason is ErrorReason.REFUSED:
            refusing[report.error.message].add(host.name)
    for why, nodes in ((NO_AGENT, missing), (SILENT_AGENT, silent)):
        if nodes:
            yield Finding(why(nodes=frozenset(nodes)))
    for message, nodes in sorted(refusing.items()):
        yield Finding(REFUSING_AGENT(nodes=frozenset(nodes), message=message))
    if starting:
        yield Finding(STARTING_AGENT(nodes=frozenset(starting)), Severity.WARNING)


def _is_new(obj: Object, now: datetime) -> bool:
    """Bounded both ways, so that a clock that is far behind the API server's does not make everything new."""
    created = obj.metadata.creation_timestamp
    return created is not None and abs(now - created) <= _START_TIME


def _packages(snapshot: Snapshot, facts: Facts) -> Iterator[Finding]:
    found: dict[Reason, set[str]] = defaultdict(set)
    for host in _hosts_with_agents(snapshot):
        report, asking = host.status.agent.packages if host.status.agent else None, host.spec.asking
        if report is None or host.spec.attempt:
            continue
        if report.reboot_needed == "Unknown" and not report.pending:
            found[NO_SIGNAL(signal=report.signal)].add(host.name)
        if report.manager not in ("Idle", "Running"):
            found[MANAGER_NOT_IDLE(state=report.manager, detail=report.manager_detail)].add(host.name)
        if not report.next_kernel:
            found[NO_NEXT_KERNEL()].add(host.name)
        if asking and asking.answered:
            found[STILL_ASKING()].add(host.name)
        elif asking and facts.now - asking.since > _LONG_WAIT:
            found[WAITED_LONG()].add(host.name)
    for reason, nodes in found.items():
        severity = Severity.PROBLEM if reason.why in (NO_SIGNAL, MANAGER_NOT_IDLE) else Severity.WARNING
        yield Finding(
            reason.why(None, **dict(reason.facts), nodes=frozenset(nodes), node=min(nodes)), severity
        )


def _pools(snapshot: Snapshot, facts: Facts) -> Iterator[Finding]:
    pools = _known(snapshot.read(HostPool))
    selected = defaultdict(set)
    for node in _known(snapshot.read(Node)):
        labels = node.metadata.labels
        selecting = tuple(sorted(pool.name for pool in pools if pool.spec.node_selector.matches(labels)))
        selected[selecting].add(node.name)
    for selecting, nodes in sorted(selected.items()):
        if len(selecting) > 1:
            yield Finding(OVERLAP(pools=frozenset(selecting), nodes=frozenset(nodes)))
    for name in sorted(pools.items.keys() - {name for selecting in selected for name in selecting}):
        yield Finding(EMPTY_POOL(pool=name), Severity.WARNING)
    for pool in sorted(pools, key=lambda pool: pool.name):
        if (stalled := pool.status.condition("Stalled")) and stalled.status == "True":
            yield Finding(STALLED_POOL(pool=pool.name, message=stalled.message), Severity.WARNING)


def _drains(snapshot: Snapshot, facts: Facts) -> Iterator[Finding]:
    _known(snapshot.read(PodDisruptionBudget))
    with pods_listed_together(snapshot) as view:
        surges = survey_surges(view, facts.now)
    yield from map(Finding, surges.problems)
    yield from (Finding(each, Severity.WARNING) for each in surges.warnings)
    for rule in _known(snapshot.read(DrainRule)):
        if problem := rule_problem(rule):
            yield Finding(BAD_RULE(rule=rule.name, problem=problem))


def _maintenance(snapshot: Snapshot, facts: Facts) -> Iterator[Finding]:
    requests = _known(snapshot.read(HostMaintenance))
    for condition, why in (("Overdue", MAINTENANCE_OVERDUE), ("Stalled", MAINTENANCE_STALLED)):
        if nodes := frozenset(each.spec.node_name for each in requests if each.status.has(condition)):
            yield Finding(why(nodes=nodes), Severity.WARNING)


def _gates(snapshot: Snapshot, facts: Facts) -> Iterator[Finding]:
    """A gate that fails is doing its job. One that is unknown holds its pools and protects nothing."""
    for gate in sorted(_known(snapshot.read(HealthGate)), key=lambda gate: gate.name):
        seen = gate.condition.message if gate.condition else "the controller has not checked it"
        if not any(gate.selects(pool.metadata.labels) for pool in _known(snapshot.read(HostPool))):
            yield Finding(GATE_UNUSED(gate=gate.name), Severity.WARNING)
        if gate.passing == "False":
            yield Finding(GATE_FAILS(gate=gate.name, seen=seen), Severity.WARNING)
        elif gate.condition is None and _is_new(gate, facts.now):
            yield Finding(GATE_NEW(gate=gate.name), Severity.WARNING)
        elif gate.passing == "Unknown":
            yield Finding(GATE_UNKNOWN(gate=gate.name, seen=seen))


def _rivals(snapshot: Snapshot, facts: Facts) -> Iterator[Finding]:
    ours = {host.name for host in _hosts_with_agents(snapshot)}
    reach: dict[str, set[str]] = defaultdict(set)
    for node in _known(snapshot.read(Node)):
        if names.BOOTC_OPERATOR_LABEL in node.metadata.labels:
            reach["bootc-operator"].add(node.name)
        if node.metadata.annotations.get(f"{names.MACHINE_CONFIG_PREFIX}desiredConfig"):
            reach["the Machine Config Operator"].add(node.name)
    for daemons in _known(snapshot.read(DaemonSetWithImages)):
        images = (container.image for container in daemons.spec.template.spec.containers)
        programs = {re.split("[:@]", image.rpartition("/")[2])[0] for image in images}
        for program in programs & _RIVALS.keys():
            reach[f"{_RIVALS[program]} (DaemonSet {daemons.key})"] = {
                pod.spec.node_name
                for pod in _known(snapshot.read(Pod, daemons.metadata.namespace))
                if pod.controller and pod.controller.uid == daemons.metadata.uid
            }
    for rival, nodes in sorted(reach.items()):
        if shared := frozenset(nodes & ours):
            yield Finding(RIVAL(rival=rival, nodes=shared))


_CHECKS: dict[str, Callable[[Snapshot, Facts], Iterator[Finding]]] = {
    "versions": _versions,
    "crds": _crds,
    "controller": _controller,
    "permissions": _permissions,
    "agents": _agents,
    "packages": _packages,
    "pools": _pools,
    "drains": _drains,
    "maintenance": _maintenance,
    "gates": _gates,
    "rivals": _rivals,
}
