"""What PodDisruptionBudgets will allow, and why one refuses."""

from collections import defaultdict
from collections.abc import Container, Iterable

from haulout.api import names
from haulout.api.external.workloads import Pod, PodDisruptionBudget
from haulout.api.selectors import Selector
from haulout.plan.core.reasons import Reason, Why
from haulout.plan.core.snapshot import Input, Snapshot
from haulout.plan.drain.findings import Rank
from haulout.plan.drain.indexes import once_per_input
from haulout.plan.drain.matching import SelectorIndex, positions
from haulout.plan.drain.order import DrainOrder

_NEVER = "PDB {budget} can never allow an eviction: {sums}"
_RELAX = "Add a replica, or relax the PDB"

NEVER_ALLOWS = Why("BudgetNeverAllows", _NEVER, _RELAX)
NEVER_ALLOWS_POD = Why("BudgetNeverAllows", "{pods}: " + _NEVER + "{said}", _RELAX)
_OR_SURGE = (
    "Add a replica, relax the PDB, or, if two copies may run at once, label the pods "
    f"{names.DRAIN_LABEL}=surge so that the replacement starts first"
)
NEEDS_SURGE = Why("BudgetNeverAllows", _NEVER, _OR_SURGE)
NEEDS_SURGE_POD = Why("BudgetNeverAllows", NEVER_ALLOWS_POD.text, _OR_SURGE)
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


class Budgets:
    """Finds the PDBs that select a pod, without testing it against each."""

    def __init__(self, budgets: Input[PodDisruptionBudget]) -> None:
        self._in_namespace: dict[str, list[PodDisruptionBudget]] = defaultdict(list)
        self._indexes: dict[str, tuple[list[PodDisruptionBudget], SelectorIndex]] = {}
        self._without_room: dict[str, tuple[Input[Pod], frozenset[str]]] = {}
        for budget in budgets:
            self._in_namespace[budget.metadata.namespace].append(budget)

    def covering(self, pod: Pod) -> list[PodDisruptionBudget]:
        namespace = pod.metadata.namespace
        if namespace not in self._in_namespace:
            return []
        if namespace not in self._indexes:
            valid = [(each, s) for each in self._in_namespace[namespace] if (s := _selector_of(each))]
            self._indexes[namespace] = [each for each, _ in valid], SelectorIndex([s for _, s in valid])
        budgets, index = self._indexes[namespace]
        selecting = index.matching(pod.metadata.labels)
        if selecting.bit_count() == 1:
            return [budgets[selecting.bit_length() - 1]]
        found = [budgets[position] for position in positions(selecting)]
        if found:
            # A dead end is judged by a pod's first PDB. Those that require no label come first.
            labels = [None, *pod.metadata.labels]
            found.sort(key=lambda each: labels.index(min(_labels_of(each), default=None)))
        return found

    def without_room(self, namespace: str, unscheduled: Input[Pod]) -> frozenset[str]:
        """The keys of the budgets that select an unschedulable one of a namespace's pods."""
        kept = self._without_room.get(namespace)
        if kept is None or kept[0] is not unscheduled:
            stuck = (pod for pod in unscheduled if pod.unschedulable)
            keys = frozenset(budget.key for pod in stuck for budget in self.covering(pod))
            kept = self._without_room[namespace] = unscheduled, keys
        return kept[1]


index_budgets = once_per_input(Budgets)


def read_budgets(snapshot: Snapshot, order: DrainOrder) -> Budgets | None:
    """None while they are unknown. The API server enforces them, so a drain is safe without."""
    if PodDisruptionBudget in order.without:
        return None
    budgets = snapshot.read(PodDisruptionBudget)
    return index_budgets(budgets) if budgets.known else None


def _selector_of(budget: PodDisruptionBudget) -> Selector | None:
    """None if it selects no pod, as an invalid one does."""
    selector = budget.spec.selector
    return None if selector is None or (selector.match_expressions and selector.problem()) else selector


def _labels_of(budget: PodDisruptionBudget) -> dict[str, str]:
    return budget.spec.selector.match_labels if budget.spec.selector else {}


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


def never_allowing(budgets: Iterable[PodDisruptionBudget], surge_helps: Container[str] = ()) -> list[Reason]:
    """Names the PDBs that refuse even when all of their pods are ready. `surge_helps` has some keys."""
    hopeless = sorted(filter(never_allows, budgets), key=lambda budget: budget.key)
    return [
        (NEEDS_SURGE if budget.key in surge_helps else NEVER_ALLOWS)(budget=budget.key, sums=_sums(budget))
        for budget in hopeless
    ]


def allows_surge(budgets: list[PodDisruptionBudget]) -> bool:
    """Whether a pod's PDBs would let it go with all of their pods ready, and one more."""
    return len(budgets) < 2 and not any(
        never_allows(each) and each.status.desired_healthy > each.status.expected_pods for each in budgets
    )


def never_allows(budget: PodDisruptionBudget) -> bool:
    return up_to_date(budget) and 0 < budget.status.expected_pods <= budget.status.desired_healthy


def _sums(budget: PodDisruptionBudget) -> str:
    spec, replicas = budget.spec, budget.status.expected_pods
    bound = (
        f"minAvailable {spec.min_available}"
        if spec.max_unavailable is None
        else f"maxUnavailable {spec.max_unavailable}"
    )
    return f"{replicas} replica{'' if replicas == 1 else 's'}, {bound}"


def needs_person(pod: Pod, budgets: list[PodDisruptionBudget]) -> bool:
    """Whether no wait can make these budgets allow the eviction."""
    return len(budgets) > 1 or (never_allows(budgets[0]) and pod.ready)


def diagnose(
    pod: Pod,
    budgets: list[PodDisruptionBudget],
    words: str = "",
    without_room: Container[str] = (),
    *,
    surge_helps: bool = False,
) -> tuple[Rank, Reason]:
    """Why these budgets refuse the pod. `words` are the server's, if it was asked.

    `without_room` has the keys of the budgets that select an unschedulable pod.
    """
    said = f': "{words}"' if words else ""
    if len(budgets) > 1:
        keys = ", ".join(sorted(budget.key for budget in budgets))
        return Rank.NEEDS_PERSON, OVERLAP(budgets=keys, said=said)
    (budget,) = budgets
    if not pod.ready:
        return Rank.REFUSED, POD_UNREADY(budget=budget.key, said=said)
    if never_allows(budget) and not (pod.is_detached and allows_surge(budgets)):
        why = NEEDS_SURGE_POD if surge_helps else NEVER_ALLOWS_POD
        return Rank.NEEDS_PERSON, why(budget=budget.key, sums=_sums(budget), said=said)
    if budget.key in without_room:
        return Rank.REFUSED, NO_ROOM(budget=budget.key, said=said)
    return Rank.REFUSED, EXHAUSTED(budget=budget.key, said=said)
