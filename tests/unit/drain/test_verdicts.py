"""Which pods stay, leave or are waited for, and in which order."""

import pytest

from haulout.api import limits
from haulout.api.external.core import Namespace
from haulout.api.external.workloads import DaemonSet, Pod, VolumeAttachment
from haulout.api.policy import DrainRule
from haulout.plan.core.snapshot import LOADING, Input
from tests.unit.drain.bench import at, codes, evicted, owned_by

OURS, THEIRS, PROTECTED = "haulout.dev/drain", "cluster.x-k8s.io/drain", "karpenter.sh/do-not-disrupt"
NONSENSE = {"matchExpressions": [{"key": "app", "operator": "In"}]}
CRITICAL = {"priorityClassName": "system-cluster-critical"}
EMPTY_DIR = {"volumes": [{"name": "cache", "emptyDir": {}}]}


def fate(drain):
    if drain.done:
        return "stays"
    return "evicted" if drain.evictions else drain.reasons[0].code


def labels(**wanted):
    return {"matchLabels": wanted}


@pytest.mark.parametrize(
    ("pod", "rule", "expected"),
    [
        ({}, None, "evicted"),
        ({"ownerReferences": [], "spec": EMPTY_DIR}, None, "evicted"),
        ({"phase": "Pending"}, None, "evicted"),
        ({"phase": "Succeeded"}, "Drain", "stays"),
        ({"phase": "Failed"}, "WaitCompleted", "stays"),
        ({"ownerReferences": owned_by("logs", "DaemonSet")}, "Drain", "stays"),
        (
            {"ownerReferences": owned_by("logs", "DaemonSet"), "labels": {OURS: "wait-completed"}},
            None,
            "stays",
        ),
        ({"ownerReferences": owned_by("deleted", "DaemonSet")}, None, "evicted"),
        ({"ownerReferences": owned_by("deleted", "DaemonSet"), "phase": "Failed"}, None, "stays"),
        ({"annotations": {"kubernetes.io/config.mirror": ""}}, "Drain", "stays"),
        ({"labels": {OURS: "skip"}}, "Drain", "stays"),
        ({"labels": {THEIRS: "Skip"}}, "WaitCompleted", "stays"),
        ({"labels": {OURS: "wait-completed"}}, "Skip", "WaitingForCompletion"),
        ({"labels": {THEIRS: "WaitCompleted"}}, None, "WaitingForCompletion"),
        ({"labels": {OURS: "wait-completed", THEIRS: "skip"}}, None, "WaitingForCompletion"),
        ({"labels": {OURS: "drain"}}, "Skip", "stays"),
        ({}, "WaitCompleted", "WaitingForCompletion"),
        ({"annotations": {PROTECTED: "true"}}, "Drain", "DoNotDisrupt"),
        ({"annotations": {PROTECTED: "true"}}, "Skip", "DoNotDisrupt"),
        ({"annotations": {PROTECTED: "true"}}, "WaitCompleted", "WaitingForCompletion"),
        ({"annotations": {PROTECTED: "true"}, "labels": {OURS: "skip"}}, None, "stays"),
        ({"annotations": {PROTECTED: "1h30m"}, "status": {"startTime": at(-5000)}}, None, "DoNotDisrupt"),
        ({"annotations": {PROTECTED: "1h30m"}, "status": {"startTime": at(-5400)}}, None, "evicted"),
        ({"annotations": {PROTECTED: "1h"}}, None, "DoNotDisrupt"),
        *(
            ({"annotations": {PROTECTED: value}}, None, "evicted")
            for value in ("false", "0s", "-1h", "1d", "")
        ),
    ],
)
def test_the_first_verdict_that_applies_wins(bench, pod, rule, expected):
    bench.put(DaemonSet, "shop/logs")
    bench.pod("a", **pod)
    if rule:
        bench.rule("all", rule)
    assert fate(bench.plan()) == expected


@pytest.mark.parametrize(
    ("terms", "matches"),
    [
        ({}, True),
        ({"pods": [{"selector": {}}], "nodes": [{"selector": {}}]}, True),
        ({"nodes": [{"selector": labels(pool="db")}]}, False),
        ({"nodes": [{"selector": labels(pool="db")}, {"selector": labels(pool="games")}]}, True),
        ({"nodes": [{"selector": labels(pool="games")}], "pods": [{"selector": labels(app="db")}]}, False),
        ({"pods": [{"selector": labels(app="db")}, {"selector": labels(app="web")}]}, True),
        ({"pods": [{"selector": labels(app="web"), "namespaceSelector": labels(team="retail")}]}, True),
        ({"pods": [{"selector": labels(app="web"), "namespaceSelector": labels(team="other")}]}, False),
        ({"pods": [{"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "shop"}}}]}, True),
        (
            {
                "pods": [
                    {"selector": {"matchExpressions": [{"key": "x", "operator": "NotIn", "values": ["y"]}]}}
                ]
            },
            True,
        ),
    ],
)
def test_entries_are_ored_and_selectors_anded(bench, terms, matches):
    bench.web("a")
    bench.rule("r", "Skip", **terms)
    assert fate(bench.plan()) == ("stays" if matches else "evicted")


def test_rules_are_tried_by_name_as_plain_strings(bench):
    bench.web("a")
    bench.rule("9-specific", "Drain", app="web", order=-5)
    bench.rule("10-general", "Skip")
    assert fate(bench.plan()) == "stays"


def test_each_order_is_gone_before_the_next_and_critical_pods_go_last(bench):
    for app, order in {"early": -(2**31), "storage": 2**31 - 1}.items():
        bench.rule(app, app=app, order=order)
        bench.pod(app, labels={"app": app})
    bench.pod("plain")
    bench.pod("dns", spec=CRITICAL)
    bench.pod("ruled-critical", labels={"app": "early"}, spec=CRITICAL)

    for batch in (["early", "ruled-critical"], ["plain"], ["storage"], ["dns"]):
        assert bench.send() == batch
        for name in batch:
            bench.terminate(name)
        assert bench.send() == []
        bench.remove(*batch)
    assert bench.plan().done


def test_a_waited_for_pod_sits_at_order_zero(bench):
    bench.rule("first", app="first", order=-1)
    bench.rule("last", app="last", order=1)
    for app in ("first", "plain", "last"):
        bench.pod(app, labels={"app": app})
    bench.pod("job", labels={OURS: "wait-completed"})

    for name in ("first", "plain"):
        assert not bench.plan().only_waiting
        assert bench.send() == [name]
        bench.remove(name)
    waiting = bench.plan()
    assert (waiting.only_waiting, waiting.blocked, waiting.evictions) == (True, False, ())
    assert codes(waiting.reasons) == ["WaitingForCompletion", "LeavingLater"]

    bench.change(Pod, "shop/job", {"status": {"phase": "Succeeded"}})
    assert bench.send() == ["last"]


def test_a_wait_times_out_from_the_start_of_the_drain(bench):
    bench.rule("games", "WaitCompleted", timeoutSeconds=600)
    bench.pod("match")
    bench.now = at(599)
    assert (bench.plan().evictions, bench.plan().wake) == ((), at(600))
    assert "2026-03-01T12:10:00Z" in str(bench.plan().reasons[0])
    bench.now = at(600)
    assert evicted(bench.plan()) == ["match"]


def test_do_not_disrupt_outlasts_a_timeout_and_counts_toward_the_pools(bench):
    bench.rule("games", "WaitCompleted", timeoutSeconds=600)
    bench.pod("match", annotations={PROTECTED: "true"})
    assert bench.plan().only_waiting
    bench.now = at(600)
    drain = bench.plan()
    assert (fate(drain), drain.only_waiting, drain.blocked) == ("DoNotDisrupt", False, True)


def test_deleting_keeps_the_order_and_the_grace_period_and_spares_waited_for_pods(bench):
    bench.rule("last", app="last", order=1)
    bench.pod("last", labels={"app": "last"})
    bench.pod("plain")
    bench.pod("job", labels={OURS: "wait-completed"})
    bench.pod("training", annotations={PROTECTED: "true"})
    (request,) = bench.plan(delete_pods=True).evictions
    assert (request.name, request.delete, request.grace_seconds) == ("plain", True, None)


@pytest.mark.parametrize(
    ("terms", "held"),
    [
        ({"pods": [{"selector": NONSENSE}]}, True),
        ({"nodes": [{"selector": NONSENSE}], "pods": [{"selector": labels(app="web")}]}, True),
        ({"pods": [{"namespaceSelector": NONSENSE}]}, True),
        ({"pods": [{"selector": labels(**{"not a key": "x"})}]}, True),
        ({"order": 1, "pods": [{"selector": labels(app="web")}]}, True),
        ({"nodes": [{"selector": labels(pool="db")}], "pods": [{"selector": NONSENSE}]}, False),
        ({"nodes": [{"selector": NONSENSE}], "pods": [{"selector": labels(app="db")}]}, False),
        ({"pods": [{"selector": NONSENSE, "namespaceSelector": labels(team="other")}]}, False),
    ],
)
@pytest.mark.parametrize("delete_pods", [False, True])
def test_a_broken_rule_holds_only_the_drains_that_it_might_cover(bench, terms, held, delete_pods):
    bench.web("a")
    bench.pod("other")
    bench.rule("typo", "Skip", **terms)
    drain = bench.plan(delete_pods=delete_pods)
    assert (evicted(drain), drain.blocked) == (([], True) if held else (["a", "other"], False))
    assert ("DrainRule typo" in str(drain.reasons[0])) == held


def test_a_broken_rule_holds_no_pod_that_is_decided_before_it(bench):
    bench.web("a")
    bench.pod("labelled", labels={OURS: "skip"})
    bench.rule("a-web", app="web")
    bench.rule("typo", "Skip", pods=[{"selector": NONSENSE}])
    assert evicted(bench.plan()) == ["a"]


@pytest.mark.parametrize(
    ("kind", "state", "code", "blocked"),
    [
        *((kind, LOADING, "ReadingWorkloads", False) for kind in (Pod, DrainRule, DaemonSet, Namespace)),
        *((kind, Input(error="no"), "WorkloadsUnreadable", True) for kind in (Pod, DrainRule, DaemonSet)),
        (Namespace, Input(error="no"), "DrainRuleBroken", True),
        (Namespace, Input(), "DrainRuleBroken", True),
        (DrainRule, Input(malformed={"r": "unknown behavior"}), "DrainRuleBroken", True),
        (Pod, Input(malformed={"shop/x": "bad"}), "PodUnreadable", True),
    ],
)
def test_what_is_unknown_is_never_taken_for_absent(bench, kind, state, code, blocked):
    bench.pod("a")
    bench.pod("logs", ownerReferences=owned_by("logs", "DaemonSet"))
    bench.rule("r", "Skip", pods=[{"namespaceSelector": labels(team="other")}])
    bench.instead[kind] = state
    drain = bench.plan()
    assert (fate(drain), drain.blocked, drain.only_waiting) == (code, blocked, False)


def test_too_many_rules_are_refused(bench):
    bench.pod("a")
    for number in range(limits.DRAIN_RULES + 1):
        bench.rule(f"r{number}")
    assert fate(bench.plan()) == "TooManyDrainRules"


def test_inputs_are_read_only_when_needed(bench):
    bench.pod("a")
    bench.rule("r", pods=[{"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "x"}}}])
    bench.budget()
    bench.plan()
    assert {(query.kind, query.fields) for query in bench.asked} == {
        (Pod, "spec.nodeName=node"),
        (DrainRule, ""),
    }
    bench.remove("a")
    bench.plan()
    assert {query.kind for query in bench.asked} == {Pod, VolumeAttachment}


def test_nothing_is_evicted_before_the_start(bench):
    bench.pod("a")
    bench.now = at(-10)
    assert (fate(bench.plan()), bench.plan().wake) == ("DrainNotStarted", at(0))


def test_an_unreachable_node_waits_for_no_terminating_pod_and_does_not_stop_the_clock(bench):
    bench.pod("a")
    (request,) = bench.plan(unreachable=True).evictions
    assert request.grace_seconds is None
    bench.terminate("a")
    bench.instead[VolumeAttachment] = LOADING
    assert bench.plan(unreachable=True).done

    bench.pod("job", labels={OURS: "wait-completed"})
    drain = bench.plan(unreachable=True)
    assert (fate(drain), drain.only_waiting) == ("WaitingForCompletion", False)


def test_a_pod_that_does_not_terminate_is_named_with_its_finalizer(bench):
    bench.pod("a", finalizers=["example.com/backup"])
    bench.terminate("a", grace=30)
    assert (bench.plan().blocked, bench.plan().wake) == (False, at(90))
    bench.now = at(90)
    assert bench.plan().blocked
    assert "held by finalizer example.com/backup" in str(bench.plan().reasons[0])


@pytest.mark.parametrize(
    ("pod", "expected"),
    [
        ({"ownerReferences": []}, "PodUnmanaged"),
        ({"ownerReferences": owned_by("deleted", "DaemonSet")}, "PodUnmanaged"),
        ({"spec": EMPTY_DIR}, "PodHasEmptyDir"),
        ({"ownerReferences": owned_by("other", "DaemonSet", "apps.kruise.io/v1alpha1")}, "evicted"),
        ({"ownerReferences": [], "spec": EMPTY_DIR, "phase": "Succeeded"}, "evicted"),
        ({"ownerReferences": [], "spec": EMPTY_DIR, "labels": {OURS: "skip"}}, "evicted"),
        ({"ownerReferences": [], "labels": {OURS: "wait-completed"}}, "evicted"),
    ],
)
def test_one_protected_pod_stops_every_eviction(bench, pod, expected):
    bench.pod("a", **pod)
    bench.pod("other")
    assert fate(bench.plan(protect_unmanaged=True, protect_empty_dirs=True)) == expected
