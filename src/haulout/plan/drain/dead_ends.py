"""Foresees a drain that cannot finish, so that no pod is evicted for nothing."""

from collections import Counter, defaultdict
from collections.abc import Callable
from typing import NamedTuple

from haulout.api import names
from haulout.api.external.workloads import Pod, PodDisruptionBudget
from haulout.plan.core.reasons import Category, Reason, Why
from haulout.plan.drain.budgets import diagnose, draws_on, needs_person, up_to_date
from haulout.plan.drain.findings import Findings, Rank
from haulout.plan.drain.lookahead import Forecast
from haulout.plan.drain.returns import tolerates_cordon
from haulout.plan.drain.surgeable import REFUSED
from haulout.plan.drain.verdicts import UNMANAGED_WAITS

_BUILT_IN_OWNERS = ("v1", "apps/v1", "batch/v1")

NO_OTHER_NODE = Why(
    "NoOtherNode",
    "{pods}: PDB {budget} keeps the pod running, and no other node can take it",
    f"Add or uncordon a node, relax the PDB, label the pod {names.DRAIN_LABEL}=skip so that it goes down "
    "with the host, or set `drain.onTimeout: DeletePods`",
    stalls=True,
    category=Category.NODE_DEGRADED,
)
NOWHERE_TO_SURGE = Why(
    "NoOtherNode",
    "{pods}: The pod must be replaced before it is evicted, and no other node can take the replacement",
    f"Add or uncordon a node, or label the pod {names.DRAIN_LABEL}=drain to have it evicted first",
    stalls=True,
    category=Category.NODE_DEGRADED,
)


class DeadEnd(NamedTuple):
    reasons: tuple[Reason, ...] = ()
    """Empty if the drain may finish."""
    certain: bool = False
    """Neither a cordon nor a request to evict could change it, so the drain need not begin."""
    asked: frozenset[str] = frozenset()
    """The pods that are still asked to leave, because some operators move a pod only then."""


def dead_end(
    ahead: Forecast, can_move: Callable[[Pod], bool], *, is_alone: Callable[[Pod], bool], deletes: bool
) -> DeadEnd:
    """`is_alone` means that no other node is open to the pod, whatever labels it selects.

    A drain that `deletes` gets past PDBs, and past a surge with nowhere to go, in the end.
    """
    findings = Findings()
    for verdict in ahead.verdicts:
        if verdict.wait and verdict.wait.why in (UNMANAGED_WAITS, REFUSED) and not verdict.pod.deleting:
            findings.add(Rank.NEEDS_PERSON, verdict.wait, verdict.pod.key)
    must_stay = bool(findings.groups)
    # The replacement of a detached pod may have found its place before the other nodes closed.
    unplaced = [pod.key for pod in ahead.to_surge if not can_move(pod)]
    for key in unplaced:
        findings.add(Rank.NEEDS_PERSON, NOWHERE_TO_SURGE(), key)
    covered = [each for each in _at_risk(ahead) if not _is_operated(*each) or is_alone(each[0])]
    stranded = _stranded(covered, can_move)
    asked = set()
    for pod, budgets in covered:
        if stranded and pod.key in stranded:
            findings.add(Rank.NEEDS_PERSON, NO_OTHER_NODE(budget=budgets[0].key), pod.key)
        elif needs_person(pod, budgets):
            findings.add(*diagnose(pod, budgets, surge_helps=pod.key in ahead.surge_helps), pod.key)
            asked.add(pod.key)
    certain = must_stay or (bool(stranded or unplaced) and not deletes)
    return DeadEnd(findings.reasons(), certain, frozenset(asked))


def _at_risk(ahead: Forecast) -> list[tuple[Pod, list[PodDisruptionBudget]]]:
    """Leaves out the pods whose only PDB could spare all of those that it has on the node."""
    counts = Counter([id(budgets[0]) for _, budgets in ahead.covered])
    return [
        (pod, budgets)
        for pod, budgets in ahead.covered
        if len(budgets) > 1 or counts[id(budgets[0])] > _spare(budgets[0])
    ]


def _spare(budget: PodDisruptionBudget) -> int:
    """How many pods it allows to be down when all the others are ready."""
    return max(budget.status.expected_pods - budget.status.desired_healthy, 0)


def _is_operated(pod: Pod, budgets: list[PodDisruptionBudget]) -> bool:
    """Operators such as Longhorn and Rook relax their PDBs only once other pods have left the node."""
    owner = pod.controller
    custom = owner is not None and owner.api_version not in _BUILT_IN_OWNERS
    return custom or pod.is_guard or any(budget.metadata.owner_references for budget in budgets)


def _stranded(
    covered: list[tuple[Pod, list[PodDisruptionBudget]]], can_move: Callable[[Pod], bool]
) -> set[str]:
    """The pods with nowhere to go, where they are more than their PDB could ever spare."""
    budgets = {each[0].key: each[0] for _, each in covered if len(each) == 1 and up_to_date(each[0])}
    selected = defaultdict(list)
    for pod, each in covered:
        selected[each[0].key].append(pod)
    stranded = set()
    for key, budget in budgets.items():
        if len(selected[key]) > (spare := _spare(budget)):
            # The replacement of a pod that tolerates the cordon can start on this very node.
            drawing = (pod for pod in selected[key] if draws_on(pod, budget) and not tolerates_cordon(pod))
            if len(stuck := [pod.key for pod in drawing if not can_move(pod)]) > spare:
                stranded.update(stuck)
    return stranded
