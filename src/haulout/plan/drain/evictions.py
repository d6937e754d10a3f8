"""Decides which evictions to send now. A refused one waits for a change that could let it pass."""

from collections import Counter
from datetime import datetime, timedelta
from functools import cached_property
from typing import NamedTuple

from haulout.api.external.workloads import Pod, PodDisruptionBudget
from haulout.plan.core.actions import Evict
from haulout.plan.core.snapshot import EvictionAnswer
from haulout.plan.drain.answers import BY_BUDGET, KINDS, LEAVING, meaning, retry_time
from haulout.plan.drain.budgets import (
    Budgets,
    diagnose,
    draws_on,
    exempt,
    needs_person,
    read_budgets,
    up_to_date,
)
from haulout.plan.drain.findings import Rank
from haulout.plan.drain.returns import Returns, owner_of
from haulout.plan.drain.surgeable import surge_would_help
from haulout.plan.drain.verdicts import Survey

IN_FLIGHT = 32
# A webhook may change the pod each time that it refuses.
_AFTER_POD_CHANGE = timedelta(seconds=1)


class _Tried(NamedTuple):
    pod: Pod
    answer: EvictionAnswer
    kind: str
    words: str
    budgets: list[PodDisruptionBudget] | None


class Evictor:
    """One pass over the pods whose turn has come."""

    def __init__(self, survey: Survey, returns: Returns) -> None:
        self._survey = survey
        self._returns = returns
        self._answers = survey.snapshot.evictions.get(survey.order.id, {})
        self._stuck: dict[str, frozenset[str]] = {}

    def evictions(self, pods: list[Pod]) -> tuple[Evict, ...]:
        room = max(0, IN_FLIGHT - sum(answer.code is None for answer in self._answers.values()))
        fresh = [pod for pod in pods if pod.metadata.uid not in self._answers]
        # The least recently tried first, so that pods which are refused for good starve nobody.
        tried = sorted(
            (self._tried(pod) for pod in pods if pod.metadata.uid in self._answers),
            key=lambda each: each.answer.at,
        )
        self._explain(fresh, tried)
        ready = [pod for pod in fresh if not (time := self._returns.not_before(pod)) or self._reached(time)]
        requests = [self._request(pod) for pod in ready[:room]]
        due = [each for each in tried if self._is_due(each)]
        for pod, _, kind, words, budgets in due[: room - len(requests)]:
            requests.append(self._request(pod, _versions(budgets), (kind, words)))
        return tuple(requests)

    def _tried(self, pod: Pod) -> _Tried:
        answer = self._answers[pod.metadata.uid]
        kind, words = meaning(answer)
        return _Tried(pod, answer, kind, words, self._covering(pod, kind))

    def _explain(self, fresh: list[Pod], tried: list[_Tried]) -> None:
        findings = self._survey.findings
        for pod in fresh:
            findings.add(Rank.UNDER_WAY, LEAVING, pod.key)
        latest_words: dict[str, str] = {}
        for pod, _, kind, words, covering in reversed(tried):
            budgets = covering or []
            if kind == "budget" and len(budgets) == 1:
                words = latest_words.setdefault(budgets[0].key, words)
                stuck = self._without_room(pod.metadata.namespace)
                helps = needs_person(pod, budgets) and surge_would_help(
                    self._survey.snapshot, pod, budgets, self._survey.order
                )
                findings.add(*diagnose(pod, budgets, words, stuck, surge_helps=helps), pod.key)
            elif kind == "overlap" and len(budgets) > 1:
                findings.add(*diagnose(pod, budgets, words), pod.key)
            else:
                findings.add(KINDS[kind].rank, KINDS[kind].why(words=words), pod.key)

    def _without_room(self, namespace: str) -> frozenset[str]:
        if self._budgets and namespace not in self._stuck:
            unscheduled = self._survey.snapshot.read(Pod, namespace, fields="spec.nodeName=")
            self._stuck[namespace] = self._budgets.without_room(namespace, unscheduled)
        return self._stuck.get(namespace, frozenset())

    def _is_due(self, tried: _Tried) -> bool:
        pod, answer, kind, _, budgets = tried
        if answer.code is None:
            return False
        request = answer.request
        changed = _versions(budgets) != request.budget_versions
        pod_matters = kind in BY_BUDGET or (kind == "webhook" and not answer.retry_after)
        if pod_matters and pod.metadata.resource_version != request.pod_version:
            due = answer.at + _AFTER_POD_CHANGE
        else:
            # Where a budget's changes cannot be seen, the timer is all there is.
            due = retry_time(answer, kind, patient=kind not in BY_BUDGET or budgets is not None)
        return (
            (self._survey.order.delete_pods and not request.delete and kind not in ("accepted", "gone"))
            or (budgets is not None and changed and self._admit(pod, budgets))
            or self._reached(due)
        )

    def _covering(self, pod: Pod, kind: str) -> list[PodDisruptionBudget] | None:
        """Budgets are read only once one has refused."""
        return self._budgets.covering(pod) if kind in BY_BUDGET and self._budgets else None

    def _admit(self, pod: Pod, budgets: list[PodDisruptionBudget]) -> bool:
        """Whether the server would now agree. A budget that frees one place wakes one pod, not all."""
        if not budgets or exempt(pod):
            return True
        budget = budgets[0]
        if len(budgets) > 1 or not draws_on(pod, budget):
            return len(budgets) == 1
        if not up_to_date(budget) or self._spent[_version(budget)] >= budget.status.disruptions_allowed:
            return False
        self._spent[_version(budget)] += 1
        return True

    @cached_property
    def _budgets(self) -> Budgets | None:
        return read_budgets(self._survey.snapshot, self._survey.order)

    @cached_property
    def _spent(self) -> Counter[tuple[str, str]]:
        """The requests sent under each version of a budget, which that version cannot show yet."""
        return Counter(
            version for answer in self._answers.values() for version in answer.request.budget_versions or ()
        )

    def _reached(self, time: datetime) -> bool:
        if self._survey.now < time:
            self._survey.findings.wake_at(time)
        return self._survey.now >= time

    def _request(
        self,
        pod: Pod,
        budget_versions: frozenset[tuple[str, str]] | None = None,
        after: tuple[str, str] | None = None,
    ) -> Evict:
        order, owner = self._survey.order, owner_of(pod)
        return Evict(
            order.id,
            pod.metadata.namespace,
            pod.name,
            pod.metadata.uid,
            grace_seconds=order.grace_seconds,
            delete=order.delete_pods,
            # Once the pod is given back its replacement may be deleted, so a late request must fail.
            only_version=pod.metadata.resource_version if pod.is_detached else "",
            asked_at=self._survey.now,
            pod_version=pod.metadata.resource_version,
            budget_versions=budget_versions,
            after=after,
            owner=owner,
            siblings=self._returns.siblings[owner],
            came_back=self._returns.came_back(pod),
        )


def _versions(budgets: list[PodDisruptionBudget] | None) -> frozenset[tuple[str, str]] | None:
    return None if budgets is None else frozenset(map(_version, budgets))


def _version(budget: PodDisruptionBudget) -> tuple[str, str]:
    return budget.key, budget.metadata.resource_version
