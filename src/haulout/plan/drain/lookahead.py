"""What a drain would meet if it started now. Nothing is sent, so a webhook's refusal cannot be foreseen."""

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from datetime import datetime
from hashlib import sha256

from haulout.api.external.core import Node
from haulout.api.external.workloads import Pod, PodDisruptionBudget
from haulout.plan.core.reasons import Reason
from haulout.plan.core.snapshot import Input, Snapshot
from haulout.plan.drain.budgets import (
    Budgets,
    allows_surge,
    diagnose,
    draws_on,
    exempt,
    index_budgets,
    needs_person,
    never_allows,
)
from haulout.plan.drain.findings import Findings, Rank
from haulout.plan.drain.indexes import once_for_each
from haulout.plan.drain.order import DrainOrder
from haulout.plan.drain.planner import note_wait
from haulout.plan.drain.returns import tolerates_cordon
from haulout.plan.drain.surgeable import surge_would_help
from haulout.plan.drain.verdicts import COMPLETING, LAST, RULE_BROKEN, Survey, Verdict


@dataclass(frozen=True)
class Forecast:
    loading: bool
    blockers: tuple[Reason, ...]
    """What would block or hold the drain."""
    budgets: frozenset[str]
    """The PDBs that it would draw on, and that cannot spare two such hosts at once."""
    _fingerprint: Callable[[], str] = field(compare=False)
    verdicts: tuple[Verdict, ...] = ()
    covered: tuple[tuple[Pod, list[PodDisruptionBudget]], ...] = ()
    """The pods to evict that PDBs select, with those PDBs. Those that a surge gets past them are left out."""
    to_surge: tuple[Pod, ...] = ()
    """The pods that are still to be detached. A drain that deletes pods starts no surge."""
    depends_on_start: bool = False
    """A rule has a timeout, which counts from the start of the drain."""
    surge_helps: frozenset[str] = frozenset()
    """The keys of the pods that their PDB never lets go, and that a surge would move."""

    @property
    def fingerprint(self) -> str:
        """Changes with the pods, PDBs and rules in the way. Empty while an input is unknown.

        It is computed on demand, because only a host that was given back needs it.
        """
        return self._fingerprint()


_forecasts: Callable[[Snapshot], dict[Hashable, tuple[Node, Forecast]]] = once_for_each(lambda _: {})


def forecast(
    snapshot: Snapshot,
    node: Node,
    now: datetime,
    since: datetime | None = None,
    order: DrainOrder | None = None,
) -> Forecast:
    """`since` is when the node was given back: pods that landed later do not move the fingerprint."""
    order = order or DrainOrder("", now)
    # The allocator and the drain itself ask for the same one, unless a rule's timeout is running.
    fresh = replace(order, id="", started=now) if order.id or order.started != now else order
    known, key = _forecasts(snapshot), (node.name, fresh, since)
    if key not in known or known[key][0] is not node:
        known[key] = node, _forecast(Survey(snapshot, node, fresh, now), since)
    _, ahead = known[key]
    if ahead.depends_on_start and order.started != now:
        return _forecast(Survey(snapshot, node, order, now), since)
    return ahead


def _forecast(survey: Survey, since: datetime | None) -> Forecast:
    snapshot, now, pods, held, findings = (
        survey.snapshot,
        survey.now,
        survey.pods,
        survey.held,
        survey.findings,
    )
    leaving = [verdict for verdict in survey.verdicts if not verdict.stays]
    evicted = []
    for verdict in leaving:
        if verdict.wait is None and not verdict.pod.deleting:
            if not exempt(verdict.pod):
                evicted.append(verdict.pod)
        elif verdict.completing and not verdict.pod.deleting:
            # Without its deadline, which would move with the present time.
            note_wait(findings, verdict._replace(wait=COMPLETING(source=verdict.source)), now)
        else:
            note_wait(findings, verdict, now)

    budgets = Budgets(Input())
    if evicted and not survey.order.delete_pods and PodDisruptionBudget not in survey.order.without:
        found = snapshot.read(PodDisruptionBudget)
        if findings.require(PodDisruptionBudget, found):
            budgets = index_budgets(found)
    draws: dict[str, int] = {}
    contested, covered, surge_helps = set(), [], set()
    surging = {verdict.pod.key for verdict in leaving if verdict.surges}
    for pod in evicted:
        if not (covering := budgets.covering(pod)) or (pod.key in surging and allows_surge(covering)):
            continue
        covered.append((pod, covering))
        refused = len(covering) > 1
        for budget in covering:
            if draws_on(pod, budget):
                key, allowed = budget.key, budget.status.disruptions_allowed
                draws[key] = count = draws.get(key, 0) + 1
                refused |= allowed < 1
                if allowed < 2 * count:
                    contested.add(key)
        if refused:
            if needs_person(pod, covering) and surge_would_help(snapshot, pod, covering, survey.order):
                surge_helps.add(pod.key)
            findings.add(*diagnose(pod, covering, surge_helps=pod.key in surge_helps), pod.key)

    known = not (findings.loading or findings.unreadable)
    return Forecast(
        loading=findings.loading,
        blockers=findings.reasons(down_to=Rank.AWAITED),
        budgets=frozenset(contested),
        # It must not refer to the snapshot, which would then never be freed.
        _fingerprint=lambda: _fingerprint(pods, findings, held, leaving, budgets, since) if known else "",
        verdicts=tuple(survey.verdicts),
        covered=tuple(covered),
        to_surge=() if survey.order.delete_pods else tuple(v.pod for v in survey.verdicts if v.surgeable),
        depends_on_start=survey.depends_on_start,
        surge_helps=frozenset(surge_helps),
    )


def _fingerprint(
    pods: Input[Pod],
    findings: Findings,
    held: bool,
    leaving: list[Verdict],
    budgets: Budgets,
    since: datetime | None,
) -> str:
    """The pods that a drain could not move are the first batch of those that were there before `since`."""
    facts = {f"unreadable {key}" for key in pods.malformed}
    facts |= {str(cause.facts) for _, cause in findings.groups if cause.why is RULE_BROKEN}
    landed = {verdict.pod.key for verdict in leaving if since and _landed(verdict.pod, since)}
    # Replacements that waited for this very node refill their budget once it is uncordoned. That is no news.
    refills = Counter(budget.key for key in landed for budget in budgets.covering(pods.items[key]))
    survivors = [verdict for verdict in leaving if verdict.pod.key not in landed and not held]
    # A pod that tolerates the cordon may have been left, so the drain may have got past its order.
    reached = min((each.order for each in survivors if not tolerates_cordon(each.pod)), default=LAST)
    for verdict in (each for each in survivors if each.order <= reached):
        pod = verdict.pod
        facts.add(f"{pod.metadata.uid} {verdict.order} {verdict.wait and verdict.wait.code}")
        if verdict.surges:
            facts.add(f"{pod.metadata.uid} surges")
            continue  # The surge itself moves its PDB's figures.
        for budget in budgets.covering(pod) if not (verdict.wait or exempt(pod)) else ():
            passes = not draws_on(pod, budget) or budget.status.disruptions_allowed > refills[budget.key]
            meta = budget.metadata
            facts.add(f"{meta.uid} {meta.generation} {passes} {never_allows(budget)}")
    return sha256("\n".join(sorted(facts)).encode()).hexdigest()[:12]


def _landed(pod: Pod, since: datetime) -> bool:
    at = pod.scheduled_at
    return at is not None and at >= since.replace(microsecond=0)
