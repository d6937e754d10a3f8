"""What PodDisruptionBudgets will allow, and why one refuses."""

from collections import defaultdict
from collections.abc import Iterable

from haulout.api.external.workloads import Pod, PodDisruptionBudget
from haulout.plan.core.reasons import Reason, Why
from haulout.plan.core.snapshot import Input, Snapshot
from haulout.plan.drain.findings import Rank
from haulout.plan.drain.indexes import once_per_input
from haulout.plan.drain.order import DrainOrder

_NEVER = "PDB {budget} can never allow an eviction: {sums}"
_RELAX = "Add a replica, or relax the PDB"

NEVER_ALLOWS = Why("BudgetNeverAllows", _NEVER, _RELAX)
NEVER_ALLOWS_POD = Why("BudgetNeverAllows", "{pods}: " + _NEVER + "{said}", _RELAX)
OVERLAP = Why(
    "BudgetsOverlap",
    "{pods}: The pod is selected by more than one PDB: {budgets}{said}",
    "Change or delete PDBs until one is left",
)
POD_UNREADY = Why(
    "PodUnready",
    "{pods}: PDB {budget} refuses the eviction{said}",
    "The pod is itself unready, so consider unhealthyPodEvictionPolicy: AlwaysAllow",
)
NO_ROOM = Why(
    "ReplacementsUnschedulable",
    "{pods}: PDB {budget} refuses the eviction, and replacements cannot be scheduled{said}",
    "Make room for them on other nodes, or relax the PDB",
)
EXHAUSTED = Why(
    "BudgetExhausted",
    "{pods}: PDB {budget} allows no eviction now{said}",
    "Wait until more of its pods are ready",
)

_Label = tuple[str, str] | None


class Budgets:
    """Filed under a label that they require, so that a pod is tested against few of them."""

    def __init__(self, budgets: Input[PodDisruptionBudget]) -> None:
        self._filed: dict[tuple[str, _Label], list[PodDisruptionBudget]] = defaultdict(list)
        for budget in budgets:
            if (selector := budget.spec.selector) is not None:
                label = min(selector.match_labels.items(), default=None)
                self._filed[budget.metadata.namespace, label].append(budget)

    def covering(self, pod: Pod) -> list[PodDisruptionBudget]:
        labels = pod.metadata.labels
        return [
            budget
            for label in (None, *labels.items())
            for budget in self._filed.get((pod.metadata.namespace, label), ())
            if _selects(budget, pod)
        ]


index_budgets = once_per_input(Budgets)


def read_budgets(snapshot: Snapshot, order: DrainOrder) -> Budgets | None:
    """None while they are unknown. The API server enforces them, so a drain is safe without."""
    if PodDisruptionBudget in order.without:
        return None
    budgets = snapshot.read(PodDisruptionBudget)
    return index_budgets(budgets) if budgets.known else None


def _selects(budget: PodDisruptionBudget, pod: Pod) -> bool:
    selector = budget.spec.selector
    if selector is None or not selector.matches(pod.metadata.labels):
        return False
    return not (selector.match_expressions and selector.problem())  # An invalid one selects no pod.


def exempt(pod: Pod) -> bool:
    """The API server asks no PDB about such a pod."""
    return pod.status.phase == "Pending" or pod.deleting


def draws_on(pod: Pod, budget: PodDisruptionBudget) -> bool:
    """Whether evicting the pod uses one of the allowed disruptions. An unready pod may not."""
    if pod.ready:
        return True
    always = budget.spec.unhealthy_pod_eviction_policy == "AlwaysAllow"
    return not (always or budget.status.current_healthy >= budget.status.desired_healthy > 0)


def up_to_date(budget: PodDisruptionBudget) -> bool:
    return budget.status.observed_generation >= budget.metadata.generation


def never_allowing(budgets: Iterable[PodDisruptionBudget]) -> list[Reason]:
    """Names the PDBs that refuse even when all of their pods are ready."""
    hopeless = sorted(filter(_never_allows, budgets), key=lambda budget: budget.key)
    return [NEVER_ALLOWS(budget=budget.key, sums=_sums(budget)) for budget in hopeless]


def _never_allows(budget: PodDisruptionBudget) -> bool:
    return up_to_date(budget) and 0 < budget.status.expected_pods <= budget.status.desired_healthy


def _sums(budget: PodDisruptionBudget) -> str:
    spec, replicas = budget.spec, budget.status.expected_pods
    bound = (
        f"minAvailable {spec.min_available}"
        if spec.max_unavailable is None
        else f"maxUnavailable {spec.max_unavailable}"
    )
    return f"{replicas} replica{'' if replicas == 1 else 's'}, {bound}"


def diagnose(
    pod: Pod, budgets: list[PodDisruptionBudget], words: str = "", unscheduled: Iterable[Pod] = ()
) -> tuple[Rank, Reason]:
    """Why these budgets refuse the pod. `words` are the server's, if it was asked."""
    said = f': "{words}"' if words else ""
    if len(budgets) > 1:
        keys = ", ".join(sorted(budget.key for budget in budgets))
        return Rank.NEEDS_PERSON, OVERLAP(budgets=keys, said=said)
    (budget,) = budgets
    if not pod.ready:
        return Rank.REFUSED, POD_UNREADY(budget=budget.key, said=said)
    if _never_allows(budget):
        return Rank.NEEDS_PERSON, NEVER_ALLOWS_POD(budget=budget.key, sums=_sums(budget), said=said)
    if any(other.unschedulable and _selects(budget, other) for other in unscheduled):
        return Rank.REFUSED, NO_ROOM(budget=budget.key, said=said)
    return Rank.REFUSED, EXHAUSTED(budget=budget.key, said=said)
