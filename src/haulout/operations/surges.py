"""For `haulout check`: the PDBs that only a surge gets past, and the surges that cannot work."""

from datetime import datetime
from typing import NamedTuple

from haulout.api import names
from haulout.api.external.core import Node
from haulout.api.external.workloads import Pod, PodDisruptionBudget
from haulout.api.policy import DrainRule
from haulout.plan.core.reasons import Reason, Why
from haulout.plan.core.snapshot import Snapshot
from haulout.plan.drain import DrainOrder, never_allowing
from haulout.plan.drain.budgets import allows_surge, index_budgets, never_allows
from haulout.plan.drain.dead_ends import NOWHERE_TO_SURGE
from haulout.plan.drain.detaching import marked_pods
from haulout.plan.drain.findings import UNREADABLE, Findings, Rank
from haulout.plan.drain.placement import fits
from haulout.plan.drain.surgeable import POSTPONED, REFUSED, surge_would_help
from haulout.plan.drain.verdicts import Survey, Verdict

DETACHED = Why(
    "PodDetached",
    "{pods}: The pod is detached from its ReplicaSet, for a drain of {node}",
    "If no drain is running there, run `haulout uncordon {node}`",
)


class SurgeSurvey(NamedTuple):
    problems: list[Reason]
    warnings: list[Reason]


def survey_surges(snapshot: Snapshot, now: datetime) -> SurgeSurvey:
    order = DrainOrder("", now)
    budgets, nodes = snapshot.read(PodDisruptionBudget), snapshot.read(Node)
    covering = index_budgets(budgets).covering
    held: dict[str, list[Pod]] = {each.key: [] for each in budgets if never_allows(each)}
    for namespace in {budgets.items[key].metadata.namespace for key in held}:
        for pod in snapshot.read(Pod, namespace):
            for budget in covering(pod) if pod.serving else ():
                held.get(budget.key, []).append(pod)

    def can_move(pod: Pod) -> bool:
        return any(node.name != pod.spec.node_name and fits(pod, node) for node in nodes)

    problems, warnings = Findings(), Findings()
    surging = set()
    for verdict in _verdicts(snapshot, order, problems):
        pod, why = verdict.pod, verdict.wait and verdict.wait.why
        if verdict.wait and why is REFUSED:
            problems.add(Rank.NEEDS_PERSON, verdict.wait, pod.key)
        elif verdict.surges or why is POSTPONED:
            surging.add(pod.key)
            if not can_move(pod):
                problems.add(Rank.NEEDS_PERSON, NOWHERE_TO_SURGE(), pod.key)
    for pod in marked_pods(snapshot):
        if not pod.deleting:
            warnings.add(Rank.UNDER_WAY, DETACHED(node=pod.spec.node_name), pod.key)

    blocking, helped = [], set()
    for key, pods in held.items():
        stuck = [pod for pod in pods if not (pod.key in surging and allows_surge(covering(pod)))]
        if stuck or not pods:
            blocking.append(budgets.items[key])
        if stuck and all(surge_would_help(snapshot, p, covering(p), order) and can_move(p) for p in stuck):
            helped.add(key)
    return SurgeSurvey([*never_allowing(blocking, helped), *problems.reasons()], list(warnings.reasons()))


def _verdicts(snapshot: Snapshot, order: DrainOrder, problems: Findings) -> list[Verdict]:
    """For the pods of every node on which one may have asked for a surge."""
    by_rule = any(rule.spec.drain.behavior == "Surge" for rule in snapshot.read(DrainRule))
    asking = {pod.spec.node_name for pod in marked_pods(snapshot)} | {
        pod.spec.node_name
        for pod in snapshot.read(Pod, labels=names.DRAIN_LABEL)
        if pod.metadata.labels[names.DRAIN_LABEL].lower() == "surge"
    }
    verdicts: list[Verdict] = []
    for node in (node for node in snapshot.read(Node) if by_rule or node.name in asking):
        survey = Survey(snapshot, node, order, order.started)
        verdicts += survey.verdicts
        for rank, cause in survey.findings.groups:
            if cause.why is UNREADABLE:
                problems.add(rank, cause)
    return verdicts
