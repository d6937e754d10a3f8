"""Gives each pod on a node its verdict: it stays, it is waited for, or it leaves in some order."""

from collections.abc import Callable, Container, Hashable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import NamedTuple

from haulout.api import limits, names
from haulout.api.durations import exact_seconds
from haulout.api.external.core import Node
from haulout.api.external.workloads import DaemonSet, Deployment, Pod
from haulout.api.policy import DrainRule
from haulout.plan.core.reasons import Category, Reason, Why
from haulout.plan.core.snapshot import Snapshot
from haulout.plan.drain.findings import READING, Findings, Rank, quoted
from haulout.plan.drain.indexes import once_for_each
from haulout.plan.drain.order import DrainOrder
from haulout.plan.drain.rules import Rulebook
from haulout.plan.drain.surgeable import NOT_SURGED, POSTPONED, REFUSED, Surgeable, judge_surge

LAST = 2**31
"""Above every order that a rule can give."""

_DRAIN_LABELS = (names.DRAIN_LABEL, "cluster.x-k8s.io/drain")
_CRITICAL = ("system-cluster-critical", "system-node-critical")

POD_UNREADABLE = Why("PodUnreadable", "{pods}: The pod cannot be read: {problem}", "Delete the pod")
TOO_MANY_RULES = Why(
    "TooManyDrainRules", "There are {count} DrainRules, and the limit is {limit}", "Merge or delete some"
)
RULE_BROKEN = Why(
    "DrainRuleBroken",
    "{pods}: The pod might be covered by DrainRule {rule}, which cannot be evaluated: {problem}",
    "Correct or delete the rule",
)
UNMANAGED = Why("PodUnmanaged", "{pods}: No controller would replace the pod", "Pass --force to lose it")
UNMANAGED_WAITS = Why(
    "PodUnmanaged",
    "{pods}: No controller would replace the pod, so evicting it would destroy it",
    f"Delete the pod, label it {names.DRAIN_LABEL}=drain, cover it with a DrainRule, or set "
    "`drain.unmanagedPods: Evict`",
    stalls=True,
    category=Category.NODE_DEGRADED,
)
EMPTY_DIR = Why(
    "PodHasEmptyDir", "{pods}: The pod has emptyDir data", "Pass --delete-emptydir-data to lose it"
)
COMPLETING = Why(
    "WaitingForCompletion",
    "{pods}: The drain is waiting for the pod to finish, as {source} asks",
    "Let it finish, or delete it",
)
COMPLETING_UNTIL = Why(
    "WaitingForCompletion",
    "{pods}: The drain is waiting for the pod to finish, as {source} asks",
    "It is evicted at {until} if it is still running",
)
DO_NOT_DISRUPT = Why(
    "DoNotDisrupt",
    f"{{pods}}: The pod is annotated {names.DO_NOT_DISRUPT}",
    "Let it finish, delete it or remove the annotation",
)
DO_NOT_DISRUPT_UNTIL = Why(
    "DoNotDisrupt",
    f"{{pods}}: The pod is annotated {names.DO_NOT_DISRUPT}",
    "Wait until {until}, delete it or remove the annotation",
)


class Verdict(NamedTuple):
    pod: Pod
    order: int = 0
    source: str = ""
    """What decided, in a few words."""
    stays: bool = False
    wait: Reason | None = None
    """Set while the pod must not be evicted."""
    by_rule: bool = False
    unmanaged: bool = False
    """No controller would replace it."""
    surges: bool = False
    """It is evicted only once its replacement is available."""
    surgeable: Surgeable | None = None
    """For a pod that surges, until it is detached."""
    not_surged: Reason | None = None
    """Why it is evicted at once, although a surge would have been better."""

    @property
    def completing(self) -> bool:
        return self.wait is not None and self.wait.why in (COMPLETING, COMPLETING_UNTIL)

    @property
    def evicts(self) -> bool:
        """Whether the drain evicts the pod, now or when its wait is over."""
        return not (self.stays or self.pod.deleting) and (self.wait is None or self.wait.until is not None)


class _Judged(NamedTuple):
    node: Node
    verdicts: tuple[Verdict, ...]
    undecided: tuple[str, ...]
    findings: Findings
    started: datetime | None
    """The start of the drain, if a verdict depends on it."""


_judged: Callable[[Snapshot], dict[Hashable, _Judged]] = once_for_each(lambda _: {})


@dataclass
class Survey:
    """A node's pods, less the finished ones: those need nothing, and stay in place."""

    snapshot: Snapshot
    node: Node
    order: DrainOrder
    now: datetime
    only: Container[str] | None = None
    """The keys of the pods to judge, if not all."""

    def __post_init__(self) -> None:
        self.pods = self.snapshot.read(Pod, fields=on_node(self.node), labels=self.order.pod_selector)
        judged = self._judge_once() if self.only is None else self._judge_all()
        self.verdicts, self.undecided = judged.verdicts, judged.undecided
        self.findings = judged.findings.copy()
        self.depends_on_start = judged.started is not None
        self.held = bool(self.findings.groups)
        """Some pod's fate is in doubt. It might have to leave first, so no pod may."""

    def _judge_once(self) -> _Judged:
        """A pass looks ahead on a node and then drains it, and both need the same verdicts."""
        # No verdict depends on the fields that are left out here, except that some depend on the start.
        order = replace(self.order, id="", started=self.now, delete_pods=False, only=None)
        known, key = _judged(self.snapshot), (self.node.name, order)
        judged = known.get(key)
        if not (judged and judged.node is self.node and judged.started in (None, self.order.started)):
            judged = known[key] = self._judge_all()
        return judged

    def _judge_all(self) -> _Judged:
        self.findings, self.depends_on_start = Findings(), False
        verdicts, undecided = [], list(self.pods.malformed)
        if self.findings.require(Pod, self.pods):
            for key, problem in self.pods.malformed.items():
                self.findings.add(Rank.NEEDS_PERSON, POD_UNREADABLE(problem=quoted(problem)), key)
            for key, pod in sorted(self.pods.items.items()):
                if (self.only is not None and key not in self.only) or pod.finished:
                    continue
                if verdict := self._judge(pod):
                    verdicts.append(verdict)
                else:
                    undecided.append(key)
        started = self.order.started if self.depends_on_start else None
        return _Judged(self.node, tuple(verdicts), tuple(undecided), self.findings, started)

    def _judge(self, pod: Pod) -> Verdict | None:
        """The first that applies wins. None, with a finding, when that cannot be known."""
        if self.order.unreachable and pod.deleting:
            return Verdict(pod, source="terminating on an unreachable node", stays=True)
        owner = pod.controller
        orphan = False
        if owner is not None and owner.kind == DaemonSet.KIND:
            exists = self._daemon_set_exists(f"{pod.metadata.namespace}/{owner.name}")
            if exists is None:
                return None
            if exists:
                return Verdict(pod, source="DaemonSet", stays=True)
            orphan = owner.api_version == DaemonSet.API_VERSION
        if pod.is_static:
            return Verdict(pod, source="static pod", stays=True)
        if pod.key in self.order.staying:
            return Verdict(pod, source="Haulout's controller", stays=True)
        if verdict := _by_label(pod):
            return verdict
        verdict = self._by_rule(pod)
        if verdict is None:
            return None
        unmanaged = (owner is None or orphan) and not pod.is_guard
        if unmanaged and self.order.wait_for_unmanaged and not (verdict.by_rule or _may_be_lost(pod)):
            verdict = Verdict(pod, source="no controller", wait=UNMANAGED_WAITS())
        elif not verdict.completing and (protection := self._do_not_disrupt(pod)):
            verdict = Verdict(pod, source=names.DO_NOT_DISRUPT, wait=protection)
        verdict = verdict._replace(unmanaged=True) if unmanaged else verdict
        if (self.order.protect_unmanaged or self.order.protect_empty_dirs) and verdict.evicts:
            self._protect(verdict)
        label = pod.metadata.labels.get(names.DRAIN_LABEL, "").lower()
        if verdict.surges or label == "surge" or self.order.surge_all or pod.is_detached:
            return self._with_surge(verdict, label)
        return verdict

    def _with_surge(self, verdict: Verdict, label: str) -> Verdict | None:
        """A surge changes how a pod is evicted, and never whether or when."""
        pod, order, plain = verdict.pod, self.order, verdict._replace(surges=False)
        if verdict.stays or verdict.wait or pod.deleting or label == "drain" or order.unreachable:
            return plain
        if pod.is_detached:
            return verdict._replace(surges=not verdict.unmanaged, source=verdict.source or "already detached")
        if not pod.ready:  # There is nothing to keep alive.
            return plain
        required = (verdict.surges or label == "surge") and not order.urgent
        if label == "surge" and not verdict.surges:
            plain = plain._replace(source=verdict.source or f"label {names.DRAIN_LABEL}")
        doubts = Findings() if order.urgent else self.findings
        found = judge_surge(self.snapshot, pod, order, doubts)
        if found is None:
            if order.urgent and doubts.loading:
                self.findings.add(Rank.UNDER_WAY, READING(kind=Deployment.KIND))
            return plain if order.urgent and not doubts.loading else None
        if isinstance(found, str):
            if not required:
                return plain._replace(not_surged=NOT_SURGED(because=found))
            if order.by_hand:
                self.findings.add(Rank.NEEDS_PERSON, REFUSED(because=found), pod.key)
                return None
            return plain._replace(wait=REFUSED(because=found))
        if state := found.unsettled:
            wait = POSTPONED(deployment=found.deployment.key, state=state)
            return plain if order.urgent else plain._replace(wait=wait)
        return plain._replace(surges=True, surgeable=found)

    def _daemon_set_exists(self, key: str) -> bool | None:
        if DaemonSet in self.order.without:
            return True
        daemon_sets = self.snapshot.read(DaemonSet)
        if not self.findings.require(DaemonSet, daemon_sets):
            return None
        return key in daemon_sets.items or key in daemon_sets.malformed

    @cached_property
    def _rulebook(self) -> Rulebook | None:
        rules = self.snapshot.read(DrainRule)
        if not self.findings.require(DrainRule, rules):
            return None
        if (count := len(rules.items) + len(rules.malformed)) > limits.DRAIN_RULES:
            self.findings.add(Rank.NEEDS_PERSON, TOO_MANY_RULES(count=count, limit=limits.DRAIN_RULES))
            return None
        return Rulebook(self.snapshot, rules, self.node, self.findings)

    def _by_rule(self, pod: Pod) -> Verdict | None:
        if self._rulebook is None:
            return None
        match = self._rulebook.first(pod)
        if match is None:
            critical = pod.spec.priority_class_name in _CRITICAL
            return Verdict(pod, LAST, pod.spec.priority_class_name) if critical else Verdict(pod)
        if match.rule is None or match.problem:
            if not self.findings.loading:
                self.findings.add(
                    Rank.NEEDS_PERSON, RULE_BROKEN(rule=match.name, problem=match.problem), pod.key
                )
            return None
        drain, source = match.rule.spec.drain, f"DrainRule {match.name}"
        if drain.behavior != "WaitCompleted":
            stays, surges = drain.behavior == "Skip", drain.behavior == "Surge"
            return Verdict(pod, drain.order or 0, source, stays=stays, by_rule=True, surges=surges)
        if drain.timeout_seconds is None:
            return Verdict(pod, source=source, wait=COMPLETING(source=source), by_rule=True)
        self.depends_on_start = True
        until = self.order.started + timedelta(seconds=drain.timeout_seconds)
        wait = COMPLETING_UNTIL(until, source=source) if self.now < until else None
        return Verdict(pod, source=source, wait=wait, by_rule=True)

    def _do_not_disrupt(self, pod: Pod) -> Reason | None:
        """`true`, or a duration from the pod's start. Karpenter ignores any other value."""
        value = pod.metadata.annotations.get(names.DO_NOT_DISRUPT)
        if value is None:
            return None
        try:
            duration = timedelta(seconds=float(exact_seconds(value)))
        except ValueError:
            duration = None
        if duration and pod.status.start_time:
            until = pod.status.start_time + duration
            return DO_NOT_DISRUPT_UNTIL(until) if self.now < until else None
        return DO_NOT_DISRUPT() if duration or value == "true" else None

    def _protect(self, verdict: Verdict) -> None:
        pod = verdict.pod
        if self.order.protect_unmanaged and verdict.unmanaged and not _may_be_lost(pod):
            self.findings.add(Rank.NEEDS_PERSON, UNMANAGED(), pod.key)
        if self.order.protect_empty_dirs and pod.has_empty_dir:
            self.findings.add(Rank.NEEDS_PERSON, EMPTY_DIR(), pod.key)


def on_node(node: Node) -> str:
    return f"spec.nodeName={node.name}"


def _may_be_lost(pod: Pod) -> bool:
    return pod.metadata.labels.get(names.DRAIN_LABEL, "").lower() == "drain"


def _by_label(pod: Pod) -> Verdict | None:
    labels = pod.metadata.labels
    for label in _DRAIN_LABELS:
        value = labels[label].lower() if label in labels else ""
        if value == "skip":
            return Verdict(pod, source=f"label {label}", stays=True)
        if value in ("wait-completed", "waitcompleted"):
            return Verdict(pod, source=f"label {label}", wait=COMPLETING(source=f"label {label}"))
    return None
