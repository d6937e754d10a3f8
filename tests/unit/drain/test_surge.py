"""Which pods surge, which are refused, and when a detached one may go."""

from dataclasses import replace

import pytest

from haulout.api import names
from haulout.api.external.core import Node
from haulout.api.external.workloads import (
    Deployment,
    PersistentVolume,
    PersistentVolumeClaim,
    Pod,
    ReplicaSet,
    Service,
)
from haulout.operations.surges import survey_surges
from haulout.plan.core.snapshot import LOADING
from haulout.plan.drain import hopeless
from haulout.plan.drain.detaching import reattach
from tests.unit.drain.bench import OVER_BUDGET, codes, evicted, owned_by

HASH = {names.POD_HASH_LABEL: "abc"}
SURGE = {names.DRAIN_LABEL: "surge"}
READY = {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}


def deploy(bench, replicas=1, **spec):
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": "web"}}, **spec}
    bench.put(Deployment, "shop/web", spec, uid="web")
    replica_set(bench, "web-abc", replicas)


def replica_set(bench, name, replicas):
    owner = owned_by("web", "Deployment")
    bench.put(ReplicaSet, f"shop/{name}", {"replicas": replicas}, uid=name, ownerReferences=owner)


def member(bench, name, node="node", labels=SURGE, owner="web-abc", **options):
    labels = {"app": "web", **HASH, **labels}
    bench.pod(name, labels=labels, ownerReferences=owned_by(owner), spec={"nodeName": node}, **options)


def patch(bench, **order):
    """Sends the drain's patches, and lets the ReplicaSet release what it no longer selects."""
    patches = bench.plan(**order).patches
    for each in patches:
        bench.change(Pod, each.object.key, each.patch)
        if bench.objects[Pod, each.object.key].is_detached:
            bench.change(Pod, each.object.key, {"metadata": {"ownerReferences": None}})
    return [each.object.name for each in patches]


def relabel(bench, value):
    bench.change(Pod, "shop/old", {"metadata": {"labels": {names.DRAIN_LABEL: value}}})


@pytest.fixture
def one(bench):
    deploy(bench)
    member(bench, "old")
    bench.put(Node, "other")
    return bench


def test_a_pod_is_detached_and_then_evicted_once_its_replacement_is_ready(one):
    assert (evicted(one.plan()), patch(one)) == ([], ["old"])
    member(one, "new", "other", ready=False)
    waiting = one.plan(protect_unmanaged=True, wait_for_unmanaged=True)
    assert (evicted(waiting), waiting.patches, codes(waiting.reasons)) == ([], (), ["AwaitingReplacement"])
    one.change(Pod, "shop/new", READY)
    [eviction] = one.plan().evictions
    assert eviction.only_version == one.objects[Pod, "shop/old"].metadata.resource_version


def test_giving_a_pod_back_restores_its_labels_and_its_owner(one):
    before = one.objects[Pod, "shop/old"].metadata
    patch(one)
    one.change(Pod, "shop/old", reattach(one.objects[Pod, "shop/old"]).patch)
    after = one.objects[Pod, "shop/old"].metadata
    assert (after.labels, after.annotations, after.owner_references) == (
        before.labels,
        {},
        before.owner_references,
    )


def test_a_pod_with_a_damaged_record_still_gets_its_label_back(one):
    patch(one)
    one.change(Pod, "shop/old", {"metadata": {"annotations": {names.DETACHMENT_ANNOTATION: "{"}}})
    assert patch(one, wait_for_unmanaged=True) == ["old"]
    assert HASH.items() <= one.objects[Pod, "shop/old"].metadata.labels.items()


def claim(*modes, **volume):
    def arrange(bench):
        volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
        bench.change(Pod, "shop/old", {"spec": {"volumes": volumes}})
        bench.put(PersistentVolumeClaim, "shop/data", {"accessModes": modes, "volumeName": "pv"})
        bench.put(PersistentVolume, "pv", volume)

    return arrange


def change(kind, key, **patch):
    return lambda bench: bench.change(kind, key, patch)


def owner(kind, key, *owned):
    return change(kind, key, metadata={"ownerReferences": owned_by(*owned) if owned else None})


NEVER = {
    "ReadWriteOnce,": claim("ReadWriteOnce"),
    "ReadWriteOncePod": claim("ReadWriteOncePod"),
    "is local to the node": claim("ReadWriteMany", local={"path": "/data"}),
    "strategy Recreate": lambda bench: deploy(bench, strategy={"type": "Recreate"}),
    "maxSurge 0": lambda bench: deploy(bench, strategy={"rollingUpdate": {"maxSurge": "0%"}}),
    "sets nodeName": lambda bench: deploy(bench, template={"spec": {"nodeName": "node"}}),
    "tolerates the cordon": change(Pod, "shop/old", spec={"tolerations": [{"operator": "Exists"}]}),
    "StatefulSet db": owner(Pod, "shop/old", "db", "StatefulSet"),
    "Job backup": owner(Pod, "shop/old", "backup", "Job", "batch/v1"),
    "Cluster pg": owner(Pod, "shop/old", "pg", "Cluster", "postgresql.cnpg.io/v1"),
    "belongs to no controller": owner(Pod, "shop/old"),
    "Rollout web": owner(ReplicaSet, "shop/web-abc", "web", "Rollout", "argoproj.io/v1alpha1"),
    "Service shop/canary selects": lambda bench: bench.put(Service, "shop/canary", {"selector": HASH}),
    "PDB shop/web selects": lambda bench: bench.budget(allowed=1, selector={"matchLabels": HASH}),
}


@pytest.mark.parametrize("words", NEVER)
def test_what_must_not_be_surged_is_refused_with_the_reason(one, words):
    NEVER[words](one)
    drain = one.plan()
    assert (drain.evictions, drain.patches, codes(drain.reasons)) == ((), (), ["SurgeRefused"])
    assert words in drain.reasons[0].text
    assert words in survey_surges(one.snapshot(), one.now).problems[0].text
    # A repair, and `--surge` for a pod that did not ask for it, evict it instead.
    assert evicted(one.plan(urgent=True)) == ["old"]
    relabel(one, None)
    assert evicted(drain := one.plan(surge_all=True)) == ["old"]
    assert words in dict(drain.not_surged[0][1].facts)["because"]


@pytest.mark.parametrize(
    "arrange",
    [
        claim("ReadWriteMany"),
        claim("ReadOnlyMany"),
        change(Pod, "shop/old", spec={"volumes": [{"name": "scratch", "ephemeral": {}}]}),
        lambda bench: bench.put(Service, "shop/other", {"selector": {names.POD_HASH_LABEL: "other"}}),
    ],
)
def test_these_are_no_obstacle(one, arrange):
    arrange(one)
    assert patch(one) == ["old"]


def test_a_drain_by_hand_fails_before_it_evicts_anything(one):
    one.pod("other")
    assert hopeless((drain := one.plan(by_hand=True, without=frozenset([Service]))).reasons)
    assert (drain.evictions, codes(drain.reasons)) == ((), ["SurgeForbidden"])
    NEVER["strategy Recreate"](one)
    assert hopeless((drain := one.plan(by_hand=True)).reasons)
    assert drain.evictions == ()


@pytest.mark.parametrize(
    "arrange",
    [
        change(Deployment, "shop/web", spec={"paused": True}),
        change(Deployment, "shop/web", metadata={"generation": 2}),
        change(Deployment, "shop/web", status={"replicas": 2, "updatedReplicas": 1}),
    ],
)
def test_a_paused_or_rolling_deployment_is_waited_for(one, arrange):
    arrange(one)
    drain = one.plan()
    assert (drain.evictions, drain.patches, codes(drain.reasons)) == ((), (), ["SurgePostponed"])


@pytest.mark.parametrize("kind", [Deployment, ReplicaSet, Service])
def test_nothing_happens_while_an_input_is_unknown(one, kind):
    one.instead[kind] = LOADING
    drain = one.plan()
    assert (drain.evictions, drain.patches, drain.done) == ((), (), False)


def test_a_pod_whose_deployment_is_missing_waits_to_be_collected_except_in_a_repair(one):
    del one.objects[Deployment, "shop/web"]
    drain = one.plan(by_hand=True)
    assert (drain.evictions, codes(drain.reasons), hopeless(drain.reasons)) == ((), ["SurgePostponed"], False)
    assert evicted(one.plan(urgent=True)) == ["old"]


def test_there_is_nothing_to_keep_alive_on_a_dead_node_or_in_an_unready_pod(one):
    assert evicted(one.plan(unreachable=True)) == ["old"]
    member(one, "old", ready=False)
    assert evicted(one.plan()) == ["old"]


def test_a_rule_gives_the_order_and_a_label_opts_out(one):
    relabel(one, None)
    one.rule("web", "Surge", app="web", order=5)
    one.pod("first")
    assert (patch(one), evicted(one.plan())) == ([], ["first"])
    one.remove("first")
    assert patch(one) == ["old"]
    relabel(one, "drain")
    assert evicted(one.plan()) == ["old"]
    relabel(one, "skip")
    assert (patch(one), one.objects[Pod, "shop/old"].is_detached) == (["old"], False)


@pytest.mark.parametrize(("max_surge", "detached"), [("25%", 1), ("50%", 2), (5, 3)])
def test_max_surge_limits_the_extra_pods(bench, max_surge, detached):
    deploy(bench, 3, strategy={"rollingUpdate": {"maxSurge": max_surge}})
    for name in "abc":
        member(bench, name)
    assert (len(patch(bench)), patch(bench), evicted(bench.plan())) == (detached, [], [])


def test_a_replica_that_was_unready_is_neither_waited_for_nor_taken_for_the_replacement(one):
    deploy(one, 2)
    member(one, "broken", "other", ready=False)
    patch(one)
    one.change(Pod, "shop/broken", READY)
    assert evicted(one.plan()) == []
    one.change(Pod, "shop/broken", {"status": {"conditions": []}})
    member(one, "new", "other")
    assert evicted(one.plan()) == ["old"]


def test_a_stale_watch_does_not_make_a_pod_its_own_replacement(one):
    patch(one)
    snapshot = one.snapshot()
    member(one, "old", uid=one.objects[Pod, "shop/old"].metadata.uid)
    stale = one.snapshot().read(Pod, "shop", labels="app=web")
    [query] = one.asked
    snapshot.inputs[query] = stale
    one.snapshot = lambda: replace(snapshot)
    assert codes(one.plan().reasons) == ["AwaitingReplacement"]


def test_the_replacement_must_be_available_and_not_only_ready(one):
    deploy(one, minReadySeconds=30)
    patch(one)
    member(one, "new", "other")
    assert evicted(one.plan()) == []
    one.change(ReplicaSet, "shop/web-abc", {"status": {"availableReplicas": 1}})
    assert evicted(one.plan()) == ["old"]


def test_a_rollout_in_the_middle_of_a_surge_supplies_the_replacement(one):
    patch(one)
    replica_set(one, "web-abc", 0)
    replica_set(one, "web-def", 1)
    member(one, "new", "other", owner="web-def", ready=False)
    member(one, "stranger", "other", owner="another")
    assert evicted(one.plan()) == []
    one.change(Pod, "shop/new", READY)
    assert evicted(one.plan()) == ["old"]


def test_no_replacement_is_awaited_for_a_deployment_that_wants_none(one):
    patch(one)
    deploy(one, 0)
    assert evicted(one.plan()) == ["old"]
    del one.objects[Deployment, "shop/web"], one.objects[ReplicaSet, "shop/web-abc"]
    assert evicted(one.plan()) == ["old"]


def test_a_quota_that_stops_the_replacement_is_quoted(one):
    patch(one)
    failure = {"type": "ReplicaFailure", "status": "True", "message": "exceeded quota: pods"}
    one.change(ReplicaSet, "shop/web-abc", {"status": {"conditions": [failure]}})
    assert one.plan().blocked
    assert "exceeded quota: pods" in one.plan().reasons[0].text


@pytest.mark.parametrize(
    ("needed", "arrange", "suggested"),
    [(1, lambda bench: None, True), (2, lambda bench: None, False), (1, claim("ReadWriteOnce"), False)],
)
def test_a_surge_is_suggested_only_where_it_would_work(one, needed, arrange, suggested):
    relabel(one, None)
    one.budget(healthy=1, needed=needed, expected=1)
    arrange(one)
    one.send(**OVER_BUDGET)
    for [reason] in (
        one.plan().reasons,
        one.forecast().blockers,
        survey_surges(one.snapshot(), one.now).problems,
    ):
        assert (reason.code, "surge" in reason.way_out) == ("BudgetNeverAllows", suggested)


@pytest.mark.parametrize(("needed", "blockers"), [(1, []), (2, ["BudgetNeverAllows"])])
def test_a_budget_is_no_obstacle_if_one_more_pod_satisfies_it(one, needed, blockers):
    one.budget(healthy=1, needed=needed, expected=1)
    assert (
        codes(one.forecast().blockers) == codes(survey_surges(one.snapshot(), one.now).problems) == blockers
    )
    assert patch(one) == ([] if blockers else ["old"])


def test_check_names_a_detached_pod_and_a_surge_with_nowhere_to_go(one):
    patch(one)
    del one.objects[Node, "other"]
    found = survey_surges(one.snapshot(), one.now)
    assert (codes(found.problems), codes(found.warnings)) == (["NoOtherNode"], ["PodDetached"])
