"""The Eviction API's answers, from a real API server.

It has no controllers, so that a budget or a namespace stays as the test leaves it, and no Haulout CRDs.
"""

import json
import ssl
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread

import pytest

from haulout.api.external.core import Node
from haulout.api.external.workloads import Pod
from haulout.api.meta import ObjectMeta
from haulout.kube.client import connect
from haulout.plan.core.snapshot import EvictionAnswer, Settings
from haulout.plan.drain import DrainOrder, plan_drain
from haulout.plan.drain.answers import meaning
from haulout.runtime.cache import Cache
from haulout.runtime.clock import utc_now
from haulout.runtime.evictions import Evictions
from haulout.runtime.inputs import read_until_settled
from haulout.sandbox.control_plane import control_plane
from tests.e2e.drain import manifests
from tests.support.waiting import eventually
from tests.unit.drain.bench import codes

PODS = "/api/v1/namespaces/shop/pods"
BUDGETS = "/apis/policy/v1/namespaces/shop/poddisruptionbudgets"
ADMISSION = "/apis/admissionregistration.k8s.io/v1"
FLOW_CONTROL = "/apis/flowcontrol.apiserver.k8s.io/v1"
EVICTIONS = {
    "apiGroups": [""],
    "apiVersions": ["v1"],
    "operations": ["CREATE"],
    "resources": ["pods/eviction"],
}
NODE = Node(metadata=ObjectMeta("worker"))


@pytest.fixture(scope="module")
def shared_control_plane():
    with control_plane(controllers=False) as plane:
        yield plane


@pytest.fixture(autouse=True)
def web(cluster):
    cluster.request("POST", "/api/v1/namespaces", manifests.namespace("shop"))
    start_web(cluster)
    # Admission learns late of what the previous test changed.
    eventually(lambda: rehearse(cluster).is_success)


def start_web(cluster, node="worker"):
    eventually(lambda: cluster.http.post(PODS, json=manifests.pod("shop/web", node)).is_success)
    status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    cluster.request("PATCH", f"{PODS}/web/status", {"status": status})


def remove_web(cluster):
    cluster.request("DELETE", f"{PODS}/web?gracePeriodSeconds=0")


def rehearse(cluster, name="web", **options):
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    return cluster.http.post(f"{PODS}/web/eviction?dryRun=All", json=eviction, **options)


def protect(cluster, name="web", **status):
    cluster.request("POST", BUDGETS, manifests.budget(f"shop/{name}", "web", minAvailable=1))
    usual = {"observedGeneration": 1, "currentHealthy": 1, "desiredHealthy": 1, "expectedPods": 1}
    cluster.request("PATCH", f"{BUDGETS}/{name}/status", {"status": {**usual, **status}})


class Drainer:
    """Plans from what it has read before, unless told to look again."""

    def __init__(self, api, sender=None):
        self.api, self.cache, self.order = api, Cache(), DrainOrder("d", utc_now())
        self.evictions = Evictions(sender or api, self.cache, utc_now)

    async def plan(self, *, look_again=False):
        def compute(snapshot):
            snapshot = replace(snapshot, evictions=self.evictions.answers)
            return plan_drain(snapshot, NODE, self.order, self.order.started)

        if look_again:
            self.cache.stores.clear()
        return (await read_until_settled(self.api, compute, Settings(), self.cache))[0]

    async def evict(self):
        """The answer's code, and the one reason that follows from it."""
        (request,) = (await self.plan()).evictions
        self.evictions.begin(request)
        await self.evictions.perform(request)
        drain = await self.plan()
        assert (drain.done, drain.evictions, len(drain.reasons)) == (False, (), 1)
        return self.evictions.answers["d"][request.uid].code, drain.reasons[0]


async def test_an_accepted_eviction_is_not_done_until_the_pod_is_gone(cluster, api):
    drainer = Drainer(api)
    code, reason = await drainer.evict()
    assert (code, reason.code) == (200, "Evicting")
    assert (await api.get(Pod, "web", "shop")).deleting
    assert not (await drainer.plan(look_again=True)).done
    remove_web(cluster)
    assert (await drainer.plan(look_again=True)).done


async def test_a_pod_that_is_already_gone(cluster, api):
    drainer = Drainer(api)
    await drainer.plan()
    remove_web(cluster)
    code, reason = await drainer.evict()
    assert (code, reason.code) == (404, "AlreadyGone")
    assert (await drainer.plan(look_again=True)).done


@pytest.mark.parametrize("node", ["worker", "elsewhere"])
async def test_a_pod_replaced_under_the_same_name_is_evicted_only_if_it_is_here(cluster, api, node):
    drainer = Drainer(api)
    await drainer.plan()
    remove_web(cluster)
    start_web(cluster, node)
    code, reason = await drainer.evict()
    assert (code, reason.code) == (409, "AlreadyGone")
    new = await api.get(Pod, "web", "shop")
    assert not new.deleting
    drain = await drainer.plan(look_again=True)
    assert [request.uid for request in drain.evictions] == ([new.metadata.uid] if node == "worker" else [])


async def test_a_budget_of_zero_is_quoted_and_retried_as_soon_as_it_allows(cluster, api):
    protect(cluster)
    drainer = Drainer(api)
    code, reason = await drainer.evict()
    assert (code, reason.text) == (
        429,
        "shop/web: PDB shop/web can never allow an eviction: 1 replica, minAvailable 1: "
        '"The disruption budget web needs 1 healthy pods and has 1 currently".',
    )
    cluster.request("PATCH", f"{BUDGETS}/web/status", {"status": {"disruptionsAllowed": 1}})
    await drainer.plan(look_again=True)
    assert (await drainer.evict())[0] == 200


async def test_a_budget_whose_status_lags_is_no_blockage(cluster, api):
    protect(cluster, observedGeneration=0)
    drainer = Drainer(api)
    code, reason = await drainer.evict()
    assert (code, reason.code, (await drainer.plan()).blocked) == (429, "BudgetNotCurrent", False)


async def test_a_budget_with_too_many_disrupted_pods_is_not_taken_for_a_missing_right(cluster, api):
    disrupted = {f"pod-{number}": "2026-01-01T00:00:00Z" for number in range(2001)}
    protect(cluster, disruptionsAllowed=1, expectedPods=5, disruptedPods=disrupted)
    drainer = Drainer(api)
    (request,) = (await drainer.plan()).evictions
    drainer.evictions.begin(request)
    await drainer.evictions.perform(request)
    answer = drainer.evictions.answers["d"][request.uid]
    assert (answer.code, codes((await drainer.plan()).reasons)) == (403, ["BudgetExhausted"])


async def test_an_unready_pod_is_held_until_the_policy_changes(cluster, api):
    protect(cluster, currentHealthy=0)
    unready = {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}
    cluster.request("PATCH", f"{PODS}/web/status", unready)
    drainer = Drainer(api)
    assert (await drainer.evict())[1].code == "PodUnready"
    cluster.request("PATCH", f"{BUDGETS}/web", {"spec": {"unhealthyPodEvictionPolicy": "AlwaysAllow"}})
    await drainer.plan(look_again=True)
    assert (await drainer.evict())[0] == 200


async def test_overlapping_budgets_are_all_named(cluster, api):
    protect(cluster, "one", disruptionsAllowed=1)
    protect(cluster, "two", disruptionsAllowed=1)
    code, reason = await Drainer(api).evict()
    assert (code, reason.code) == (500, "BudgetsOverlap")
    assert "shop/one, shop/two" in reason.text


@pytest.fixture
def webhook(cluster):
    """Refuses with `server.code`, or breaks if that is None."""

    class Refuser(BaseHTTPRequestHandler):
        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status = {"code": server.code, "message": "the VM is migrating"}
            review["response"] = {"uid": review.pop("request")["uid"], "allowed": False, "status": status}
            self.send_response(200 if server.code else 503)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(review).encode())

        def log_message(self, *_):
            pass

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(cluster.certificate, cluster.key)
    with ThreadingHTTPServer(("127.0.0.1", 0), Refuser) as server:
        server.socket, server.code = tls.wrap_socket(server.socket, server_side=True), 429
        Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            authority = b64encode(cluster.certificate.read_bytes()).decode()
            hook = {
                "name": "vm.example.com",
                "clientConfig": {"url": f"https://127.0.0.1:{server.server_port}", "caBundle": authority},
                "rules": [EVICTIONS],
                "sideEffects": "None",
                "admissionReviewVersions": ["v1"],
            }
            configuration = {"metadata": {"name": "vm"}, "webhooks": [hook]}
            cluster.request("POST", f"{ADMISSION}/validatingwebhookconfigurations", configuration)
            eventually(lambda: rehearse(cluster).is_error)
            yield server
        finally:
            server.shutdown()


async def test_a_webhooks_refusal_is_shown_whatever_its_code(api, webhook):
    for webhook.code in (400, 403, 404, 409, 429, 500):
        code, reason = await Drainer(api).evict()
        assert (code, reason.code) == (webhook.code, "WebhookRefused")
        assert "the VM is migrating" in reason.text


async def test_a_server_error_leaves_the_outcome_unknown(api, webhook):
    webhook.code = None
    code, reason = await Drainer(api).evict()
    assert (code, reason.code) == (500, "EvictionUnanswered")
    assert "failed calling webhook" in reason.text


async def test_an_admission_policys_refusal_is_like_a_webhooks(cluster, api):
    validation = {"expression": "false", "message": "not during the sale"}
    policy = {"matchConstraints": {"resourceRules": [EVICTIONS]}, "validations": [validation]}
    binding = {"policyName": "sale", "validationActions": ["Deny"]}
    for kind, spec in {"policies": policy, "policybindings": binding}.items():
        cluster.request(
            "POST", f"{ADMISSION}/validatingadmission{kind}", {"metadata": {"name": "sale"}, "spec": spec}
        )
    eventually(lambda: rehearse(cluster).is_error)
    code, reason = await Drainer(api).evict()
    assert (code, reason.code) == (422, "WebhookRefused")
    assert "not during the sale" in reason.text


async def test_throttling_is_not_blamed_on_a_budget(cluster, api):
    cluster.apply(*manifests.account("slow", manifests.EVICT))
    no_seats = {
        "nominalConcurrencyShares": 0,
        "borrowingLimitPercent": 0,
        "limitResponse": {"type": "Reject"},
    }
    rule = {
        "subjects": [{"kind": "ServiceAccount", "serviceAccount": {"name": "slow", "namespace": "default"}}],
        "resourceRules": [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"], "namespaces": ["*"]}],
    }
    for kind, spec in {
        "prioritylevelconfigurations": {"type": "Limited", "limited": no_seats},
        "flowschemas": {"priorityLevelConfiguration": {"name": "slow"}, "rules": [rule]},
    }.items():
        made = cluster.request("POST", f"{FLOW_CONTROL}/{kind}", {"metadata": {"name": "slow"}, "spec": spec})
    as_slow = {"Impersonate-User": "system:serviceaccount:default:slow"}
    eventually(lambda: made["metadata"]["uid"] in rehearse(cluster, headers=as_slow).headers.values())

    # Even a level without seats runs one request at a time, so one has to be under way.
    finished = Event()

    def slow_body():
        finished.wait()
        yield b"{}"

    def occupied():
        pool.submit(cluster.http.post, f"{PODS}/web/eviction", content=slow_body(), headers=as_slow)
        return rehearse(cluster, headers=as_slow).status_code == 429

    with ThreadPoolExecutor(20) as pool:
        try:
            eventually(occupied, 20)
            async with connect(cluster.kubeconfig_for("slow", "default"), None) as sender:
                code, reason = await Drainer(api, sender).evict()
        finally:
            finished.set()
    assert (code, reason.code) == (429, "EvictionThrottled")


async def test_a_pod_of_a_terminating_namespace_is_waited_for(cluster, api):
    cluster.request("DELETE", "/api/v1/namespaces/shop")
    eventually(lambda: rehearse(cluster).is_error)
    code, reason = await Drainer(api).evict()
    assert (code, reason.code) == (403, "NamespaceTerminating")


async def test_a_missing_right_or_credential_is_reported(cluster, api):
    cluster.apply(*manifests.account("reader", manifests.READ_PODS))
    users = {
        403: cluster.kubeconfig_for("reader", "default"),
        401: cluster.write_kubeconfig("expired", "expired"),
    }
    for expected, kubeconfig in users.items():
        async with connect(kubeconfig, None) as sender:
            code, reason = await Drainer(api, sender).evict()
        assert (code, reason.code) == (expected, "EvictionForbidden")


def test_a_bad_request_is_told_from_a_refusal(cluster):
    status = rehearse(cluster, name="another").json()
    answer = EvictionAnswer(None, utc_now(), status["code"], status["message"])
    assert (answer.code, meaning(answer)[0]) == (400, "rejected")


def test_the_command_needs_no_haulout_and_no_more_rights_than_kubectl(cluster, haulout):
    node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "worker"}}
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "logs", "uid": "1", "controller": True}
    logs = manifests.pod("shop/logs", ownerReferences=[owner])
    rights = manifests.account("operator", manifests.READ_PODS, manifests.EVICT, manifests.CORDON)
    cluster.apply(node, logs, *rights)
    protect(cluster)
    kubeconfig = cluster.kubeconfig_for("operator", "default")

    late = haulout("drain", "worker", "--force", "--timeout=3s", "--kubeconfig", kubeconfig, check=False)
    assert late.returncode == 4
    assert "you may not list poddisruptionbudgets" in late.stderr
    assert "needs 1 healthy pods and has 1 currently" in late.stdout

    remove_web(cluster)
    done = haulout("drain", "worker", "--kubeconfig", kubeconfig)
    assert "worker is drained" in done.stdout
    assert "you may not list volumeattachments" in done.stderr
    assert "deletionTimestamp" not in cluster.request("GET", f"{PODS}/logs")["metadata"]


async def test_no_reply_is_never_taken_for_success(cluster, api):
    drainer = Drainer(api)
    await drainer.plan()
    cluster.api_server.stop()
    try:
        code, reason = await drainer.evict()
    finally:
        cluster.restart_api_server()
    assert (code, reason.code) == (0, "EvictionUnanswered")
