"""What each answer to an eviction leads to, and when the next request is sent."""

import pytest

from haulout.api.external.workloads import Pod, PodDisruptionBudget
from haulout.plan.core.snapshot import Input
from haulout.plan.drain.evictions import IN_FLIGHT
from haulout.plan.drain.findings import CAUSES
from tests.unit.drain.bench import OVER_BUDGET, at, codes, evicted, owned_by

WEBHOOK = 'admission webhook "vm.example.com" denied the request: migrating'
OVERLAP = "This pod has more than one PodDisruptionBudget, which the eviction subresource does not support."
TOLERANT = {"tolerations": [{"operator": "Exists"}]}


@pytest.mark.parametrize(
    ("answer", "code", "blocked", "retry"),
    [
        ({"code": 200}, "Evicting", False, 30),
        ({"code": 201}, "Evicting", False, 30),
        ({"code": 404}, "AlreadyGone", False, 30),
        ({"code": 409, "message": "Precondition failed: UID in precondition: a"}, "AlreadyGone", False, 30),
        ({"code": 409, "message": "the object has been modified"}, "EvictionConflict", False, 1),
        (OVER_BUDGET, "BudgetExhausted", True, 5),
        ({**OVER_BUDGET, "retry_after": 10}, "BudgetNotCurrent", False, 10),
        ({"code": 429, "message": "Too many requests", "retry_after": 7}, "EvictionThrottled", False, 7),
        ({"code": 429, "retry_after": 1e18}, "EvictionThrottled", False, 300),
        ({"code": 500, "message": OVERLAP}, "BudgetsOverlap", True, 30),
        *(
            ({"code": c, "message": WEBHOOK}, "WebhookRefused", True, 5)
            for c in (400, 403, 404, 409, 429, 500)
        ),
        (
            {"code": 403, "details": {"causes": [{"reason": "NamespaceTerminating"}]}},
            "NamespaceTerminating",
            False,
            300,
        ),
        ({"code": 403, "details": {"kind": "poddisruptionbudget"}}, "BudgetExhausted", True, 5),
        ({"code": 403, "details": {"kind": "pods"}}, "EvictionForbidden", True, 10),
        ({"code": 401}, "EvictionForbidden", True, 10),
        ({"code": 400}, "EvictionRejected", True, 30),
        ({"code": 422}, "EvictionRejected", True, 30),
        *(({"code": code}, "EvictionUnanswered", True, 2) for code in (0, 500, 503, 504)),
    ],
)
def test_every_answer_is_explained_and_none_counts_as_gone(bench, answer, code, blocked, retry):
    bench.web("a")
    bench.budget()
    bench.send(**answer)
    drain = bench.plan()
    assert (codes(drain.reasons), drain.blocked, drain.done) == ([code], blocked, False)
    assert "shop/a" in drain.reasons[0].text
    assert drain.reasons[0].way_out
    assert (drain.evictions, drain.wake) == ((), at(retry))
    bench.now = at(retry)
    assert evicted(bench.plan()) == ["a"]


def test_requests_in_flight_are_bounded_and_never_repeated(bench):
    names = [f"p{number:03}" for number in range(IN_FLIGHT + 5)]
    bench.web(*names)
    assert bench.send(code=None) == names[:IN_FLIGHT]
    bench.now = at(1000)
    assert bench.send() == []


def test_refused_pods_do_not_starve_the_rest(bench):
    names = [f"p{number:03}" for number in range(IN_FLIGHT + 5)]
    bench.web(*names)
    bench.send(403, message=WEBHOOK)
    bench.now = at(10)
    assert bench.send(403, message=WEBHOOK)[:5] == names[IN_FLIGHT:]
    bench.now = at(20)
    assert bench.send(403, message=WEBHOOK)[:5] == names[IN_FLIGHT - 5 : IN_FLIGHT]


def test_a_budget_wakes_as_many_pods_as_it_has_places(bench):
    bench.web("a", "b", "c", "d")
    bench.budget()
    bench.send(**OVER_BUDGET)

    bench.budget(allowed=0, healthy=1)
    assert bench.send() == []
    bench.budget(allowed=2)
    assert bench.send() == ["a", "b"]
    bench.remove("a", "b")
    assert bench.send() == [], "the cached budget does not show those two yet"
    bench.budget(allowed=1)
    assert bench.send(**OVER_BUDGET) == ["c"]
    assert bench.send() == []


@pytest.mark.parametrize(
    ("ready", "patch", "retried"),
    [
        (True, {"spec": {"selector": {"matchLabels": {"app": "db"}}}}, True),
        (True, {"status": {"disruptionsAllowed": 1}, "metadata": {"generation": 2}}, False),
        (True, {"spec": {"unhealthyPodEvictionPolicy": "AlwaysAllow"}}, False),
        (False, {"spec": {"unhealthyPodEvictionPolicy": "AlwaysAllow"}}, True),
        (False, {"status": {"currentHealthy": 2}}, True),
    ],
)
def test_only_a_change_that_could_help_brings_a_retry(bench, ready, patch, retried):
    bench.web("a", ready=ready)
    bench.budget(healthy=1)
    bench.send(**OVER_BUDGET)
    bench.change(PodDisruptionBudget, "shop/web", patch)
    assert bench.send(**OVER_BUDGET) == (["a"] if retried else [])
    assert bench.send() == []


def test_overlapping_budgets_are_all_named_and_deleting_one_brings_a_retry(bench):
    bench.web("a")
    bench.budget("one", allowed=1)
    bench.budget("every-pod", allowed=1, selector={})
    bench.budget("no-pod", selector=None)
    bench.send(500, message=OVERLAP)
    assert "more than one PDB: shop/every-pod, shop/one:" in str(bench.plan().reasons[0])
    assert bench.send() == []
    del bench.objects[PodDisruptionBudget, "shop/every-pod"]
    assert bench.send() == ["a"]


def test_a_changed_pod_is_retried_soon_but_a_webhook_that_changes_it_cannot_make_us_spin(bench):
    bench.web("a")
    bench.send(500, message=WEBHOOK)
    bench.change(Pod, "shop/a", {})
    assert (bench.plan().evictions, bench.plan().wake) == ((), at(1))


@pytest.mark.parametrize(("budgets", "slowest"), [(None, 60), (Input(error="forbidden"), 5)])
def test_the_timer_slows_down_only_while_budgets_are_watched(bench, budgets, slowest):
    bench.web("a")
    bench.budget()
    if budgets:
        bench.instead[PodDisruptionBudget] = budgets
    for _ in range(30):
        assert bench.send(**OVER_BUDGET) == ["a"]
        before, bench.now = bench.now, bench.plan().wake
    assert (bench.now - before).seconds == slowest
    assert "web needs 2 and has 2" in str(bench.plan().reasons[0])


def test_the_timeout_turns_a_refused_eviction_into_a_deletion_at_once(bench):
    bench.web("a")
    bench.budget()
    bench.send(**OVER_BUDGET)
    assert [request.delete for request in bench.plan(delete_pods=True).evictions] == [True]


@pytest.mark.parametrize(
    ("pod", "budget", "pending", "text"),
    [
        (
            {},
            {"needed": 1, "expected": 1},
            False,
            "PDB shop/web can never allow an eviction: 1 replica, minAvailable 1",
        ),
        (
            {},
            {"needed": 3, "maxUnavailable": "0%"},
            False,
            "never allow an eviction: 3 replicas, maxUnavailable 0%",
        ),
        (
            {"ready": False},
            {"healthy": 0},
            False,
            "The pod is itself unready, so consider unhealthyPodEvictionPolicy: AlwaysAllow",
        ),
        ({}, {}, True, "replacements cannot be scheduled"),
        ({}, {}, False, "PDB shop/web allows no eviction now"),
    ],
)
def test_a_refusal_is_diagnosed_and_quoted(bench, pod, budget, pending, text):
    bench.web("a", **pod)
    bench.budget(**budget)
    unschedulable = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}
    bench.pod("new", labels={"app": "web" if pending else "db"}, spec={"nodeName": ""}, status=unschedulable)
    bench.send(**OVER_BUDGET)
    (reason,) = bench.plan().reasons
    assert text in str(reason)
    assert '"web needs 2 and has 2"' in str(reason)


def test_the_text_stands_still_through_time_and_retries(bench):
    bench.web("a", "b", "c", "d", "e")
    bench.budget()
    bench.send(**OVER_BUDGET)
    before = bench.plan()
    assert str(before.reasons[0]).startswith("shop/a, shop/b, shop/c and 2 more: PDB shop/web")
    bench.now = at(100)
    assert len(bench.send(code=None)) == 5
    assert (bench.plan().reasons, bench.plan().blocked) == (before.reasons, True)


def test_the_text_is_bounded(bench):
    for number in range(20):
        bench.pod(f"p{number}")
        bench.send(429, message=f"{WEBHOOK} {number}\n{{x}}" + "long " * 10_000)
    reasons = bench.plan().reasons
    assert codes(reasons) == ["WebhookRefused"] * (CAUSES - 1) + ["MoreDrainBlockers"]
    assert all(len(str(reason)) < 500 and "\n" not in str(reason) for reason in reasons)


def replace(bench, old, new, **options):
    bench.remove(old)
    bench.web(new, creationTimestamp=bench.now, **options)


@pytest.mark.parametrize("code", [201, None, 0])
def test_a_replacement_that_tolerates_the_cordon_is_left_and_reported(bench, code):
    bench.web("a", spec=TOLERANT)
    bench.send(code)
    replace(bench, "a", "b", spec=TOLERANT)
    drain = bench.plan()
    assert (drain.done, codes(drain.left)) == (True, ["PodCameBack"])
    assert str(drain.left[0]).startswith("shop/b: The pod came back")
    assert drain.pod_uids == {bench.objects[Pod, "shop/b"].metadata.uid}


@pytest.mark.parametrize("owner", [owned_by("web"), []])
def test_any_other_replacement_is_evicted_once_more_when_the_scheduler_has_caught_up(bench, owner):
    bench.pod("a", ownerReferences=owner)
    bench.send()
    bench.pod("a", ownerReferences=owner, creationTimestamp=bench.now)
    assert (bench.send(), bench.plan().done, bench.plan().wake) == ([], False, at(5))
    bench.now = at(5)
    assert bench.send() == ["a"]
    bench.pod("a", ownerReferences=owner, creationTimestamp=bench.now)
    assert (bench.plan().done, codes(bench.plan().left)) == (True, ["PodCameBack"])


def test_a_late_binding_is_never_left(bench):
    bench.web("a")
    bench.send()
    replace(bench, "a", "bound-by-a-stale-scheduler")
    bench.now = at(5)
    assert bench.send() == ["bound-by-a-stale-scheduler"]
    bench.remove("bound-by-a-stale-scheduler")

    bench.web("old", creationTimestamp=at(-1), spec=TOLERANT)
    bench.web("slow", creationTimestamp=at(1))
    assert bench.send() == ["old", "slow"]


def test_a_sibling_or_a_stranger_is_no_replacement(bench):
    bench.rule("later", app="later", order=1)
    bench.web("a", spec=TOLERANT)
    bench.pod(
        "sibling",
        labels={"app": "later"},
        ownerReferences=owned_by("web"),
        spec=TOLERANT,
        creationTimestamp=at(0),
    )
    bench.send()
    bench.remove("a")
    assert evicted(bench.plan()) == ["sibling"]
    bench.pod("stranger", spec=TOLERANT, creationTimestamp=at(0))
    assert evicted(bench.plan()) == ["stranger"]


@pytest.mark.parametrize("answer", [OVER_BUDGET, {"code": 409, "message": "UID in precondition"}])
def test_a_pod_replaced_by_someone_else_is_evicted_under_its_own_uid(bench, answer):
    bench.web("a", spec=TOLERANT)
    bench.send(**answer)
    replace(bench, "a", "a", spec=TOLERANT)
    assert [request.uid for request in bench.plan().evictions] == [bench.objects[Pod, "shop/a"].metadata.uid]
