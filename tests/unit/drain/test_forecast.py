"""Looking ahead, and noticing when what blocked a drain has changed."""

import weakref

import pytest

from haulout.api.external.core import Node
from haulout.api.external.workloads import Pod, PodDisruptionBudget
from haulout.api.policy import DrainRule
from haulout.plan.core.snapshot import LOADING, Input
from haulout.plan.drain import DrainOrder, forecast, never_allowing, plan_drain
from tests.unit.drain.bench import START, at, codes


@pytest.mark.parametrize(
    ("pod", "budget", "blockers", "contended"),
    [
        ({}, {"allowed": 2}, [], False),
        ({}, {"allowed": 1}, [], True),
        ({}, {}, ["BudgetExhausted"], True),
        ({}, {"expected": 2}, ["BudgetNeverAllows"], True),
        ({"phase": "Pending", "ready": False}, {"healthy": 0}, [], False),
        ({"ready": False}, {"healthy": 0}, ["PodUnready"], True),
        ({"ready": False}, {"healthy": 2}, [], False),
        ({"ready": False}, {"healthy": 0, "unhealthyPodEvictionPolicy": "AlwaysAllow"}, [], False),
        ({"annotations": {"karpenter.sh/do-not-disrupt": "true"}}, {}, ["DoNotDisrupt"], False),
        ({"deletionTimestamp": at(10)}, {}, [], False),
        ({"deletionTimestamp": at(-100)}, {}, ["PodStuckTerminating"], False),
    ],
)
def test_it_foresees_blockers_and_contended_budgets(bench, pod, budget, blockers, contended):
    bench.web("a", **pod)
    bench.budget(**budget)
    forecast = bench.forecast()
    assert (codes(forecast.blockers), forecast.budgets) == (blockers, {"shop/web"} if contended else set())


def test_a_budget_must_cover_all_the_pods_of_two_hosts(bench):
    bench.web("a", "b")
    bench.budget(allowed=3)
    assert bench.forecast().budgets == {"shop/web"}


def test_overlapping_budgets_block_whatever_they_allow(bench):
    bench.web("a")
    bench.budget("one", allowed=5)
    bench.budget("two", allowed=5)
    assert codes(bench.forecast().blockers) == ["BudgetsOverlap"]


def test_a_wait_is_foreseen_in_words_that_do_not_move_with_the_clock(bench):
    bench.web("a")
    bench.rule("games", "WaitCompleted", timeoutSeconds=60)
    before = bench.forecast()
    bench.now = at(1000)
    assert codes(before.blockers) == ["WaitingForCompletion"]
    assert (bench.forecast().blockers, bench.forecast().fingerprint) == (before.blockers, before.fingerprint)


@pytest.mark.parametrize("kind", [Pod, DrainRule, PodDisruptionBudget])
@pytest.mark.parametrize("state", [LOADING, Input(error="forbidden")])
def test_there_is_no_fingerprint_while_an_input_is_unknown(bench, kind, state):
    bench.web("a")
    bench.instead[kind] = state
    assert (bench.forecast().loading, bench.forecast().fingerprint) == (state.loading, "")


def uncordon(bench):
    bench.change(Node, "node", {"spec": {"unschedulable": False}})
    bound = {"type": "PodScheduled", "status": "True", "lastTransitionTime": START}
    bench.web("waited-for-this-node", status={"conditions": [bound, {"type": "Ready", "status": "True"}]})
    bench.pod("newcomer", creationTimestamp=at(5))
    bench.budget(allowed=1, healthy=3)


@pytest.mark.parametrize(
    ("change", "matters"),
    [
        (uncordon, False),
        (lambda bench: bench.change(Pod, "shop/a", {"status": {"startTime": at(1)}}), False),
        (lambda bench: bench.budget(healthy=1), False),
        (lambda bench: bench.budget("unrelated", selector={"matchLabels": {"app": "db"}}), False),
        (lambda bench: bench.rule("unrelated", "Skip", app="db"), False),
        (lambda bench: bench.remove("dns"), False),
        (lambda bench: bench.remove("a"), True),
        (lambda bench: bench.change(Pod, "shop/a", {"status": {"phase": "Failed"}}), True),
        (lambda bench: bench.budget(allowed=1, healthy=3), True),
        (lambda bench: bench.change(PodDisruptionBudget, "shop/web", {"metadata": {"generation": 2}}), True),
        (lambda bench: bench.objects.pop((PodDisruptionBudget, "shop/web")), True),
        (lambda bench: bench.rule("web", "Skip", app="web"), True),
    ],
)
def test_the_fingerprint_follows_only_what_was_in_the_way(bench, change, matters):
    bench.web("a")
    bench.rule("first", app="first", order=-1)
    bench.pod("came-back", labels={"app": "first"}, spec={"tolerations": [{"operator": "Exists"}]})
    bench.pod("dns", spec={"priorityClassName": "system-cluster-critical"})
    bench.budget()
    before = bench.forecast(since=START).fingerprint
    bench.now = at(60)
    change(bench)
    assert (bench.forecast(since=START).fingerprint != before) == matters


def test_mending_a_rule_changes_the_fingerprint(bench):
    bench.web("a")
    bench.rule("r", "Skip", order=1)
    before = bench.forecast()
    bench.rule("r", "Drain", order=1)
    assert codes(before.blockers) == ["DrainRuleBroken"]
    assert bench.forecast().fingerprint != before.fingerprint


def test_budgets_that_can_never_allow_an_eviction_are_named(bench):
    bench.budget("single", needed=1, expected=1)
    bench.budget("degraded", healthy=1)
    bench.budget("scaled-to-zero", needed=1, expected=0)
    budgets = [obj for (kind, _), obj in bench.objects.items() if kind is PodDisruptionBudget]
    assert [reason.text for reason in never_allowing(budgets)] == [
        "PDB shop/single can never allow an eviction: 1 replica, minAvailable 1."
    ]


def test_a_forecast_does_not_keep_its_snapshot_in_memory(bench):
    bench.web("web-1")
    snapshot = bench.snapshot()
    forecast(snapshot, bench.objects[Node, "node"], START)
    kept = weakref.ref(snapshot)
    del snapshot
    assert kept() is None


def test_drains_that_share_a_snapshot_each_get_their_own_verdicts(bench):
    bench.web("web-1")
    bench.pod("bare", ownerReferences=[])
    bench.rule("patience", "WaitCompleted", app="web", timeoutSeconds=60)
    bench.now = at(90)
    node, shared = bench.objects[Node, "node"], bench.snapshot()
    orders = [
        DrainOrder("d", START),
        DrainOrder("d", at(80)),
        DrainOrder("d", START, wait_for_unmanaged=True),
        DrainOrder("d", START, protect_unmanaged=True),
        DrainOrder("d", START, staying=frozenset({"shop/web-1"})),
        DrainOrder("d", START, delete_pods=True, only=frozenset({"shop/bare"})),
    ]
    for order in orders * 2:
        for now in (at(90), at(90), at(200)):
            for decide, arguments in ((plan_drain, (order, now)), (forecast, (now, None, order))):
                assert decide(shared, node, *arguments) == decide(bench.snapshot(), node, *arguments)
