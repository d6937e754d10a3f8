"""What a gateway in front of the API server may answer: a 404 of its own, a redirect, or a wish to wait."""

import json

import pytest

from haulout.api.external.core import Node
from haulout.api.meta import ObjectMeta
from haulout.api.pool import HostPool
from haulout.cli import cluster
from haulout.cli.drain.access import Access
from haulout.cli.drain.run import drain_node
from haulout.cli.output import Format
from haulout.cli.views.drain import progress
from haulout.kube.client import connect
from haulout.kube.interface import ApiError, NotInstalledError
from haulout.plan.drain import DrainOrder
from haulout.runtime.clock import utc_now

# A real API server says exactly this about a group that is not installed.
BARE = (404, b"404 page not found\n")
GROUPS = {"/apis": {"groups": [{"versions": [{"groupVersion": HostPool.API_VERSION}]}]}}
POOLS = {"resources": [{"name": "hostpools", "kind": "HostPool", "namespaced": False}]}
NODES = {"resources": [{"name": name, "kind": "Any", "namespaced": False} for name in ("nodes", "pods")]}
DISCOVERY = GROUPS | {f"/apis/{HostPool.API_VERSION}": POOLS, "/api/v1": NODES}


def not_found(name):
    status = {"kind": "Status", "message": "not found", "reason": "NotFound", "details": {"name": name}}
    return 404, json.dumps(status).encode()


def serve(stub, pages, otherwise):
    stub.reply = lambda request: (
        (200, json.dumps(pages[request.path]).encode()) if request.path in pages else otherwise
    )


@pytest.mark.parametrize(
    ("pages", "reply"),
    [
        ({}, BARE),
        ({}, (404, b'{"message": "no route matched"}')),
        ({}, not_found("the-gateways-cluster")),
        ({"/apis": {}}, BARE),
        (GROUPS, BARE),
        (DISCOVERY, BARE),
    ],
)
async def test_a_gateways_404_says_nothing_about_the_cluster(stub, pages, reply):
    serve(stub, pages, reply)
    async with connect(stub.kubeconfig()) as api:
        for call in (
            lambda: api.get(Node, "a"),
            lambda: api.list(Node),
            lambda: api.list(HostPool),
            lambda: anext(api.watch(HostPool, "1")),
            lambda: api.patch(HostPool, "a", {}),
            lambda: api.delete(HostPool, "a"),
            lambda: api.evict("a", "default", "uid"),
            *([] if pages is DISCOVERY else [lambda: api.serves(HostPool)]),
        ):
            with pytest.raises(ApiError, match="404") as raised:
                await call()
            assert raised.value.unavailable


@pytest.mark.parametrize(
    "pages", [{"/apis": {"groups": []}}, GROUPS | {f"/apis/{HostPool.API_VERSION}": NODES}]
)
async def test_a_kind_is_not_installed_when_discovery_agrees(stub, pages):
    serve(stub, pages, BARE)
    async with connect(stub.kubeconfig()) as api:
        assert (await api.get(HostPool, "a"), await api.serves(HostPool)) == (None, False)
        with pytest.raises(NotInstalledError):
            await api.list(HostPool)


async def test_a_missing_object_takes_one_request(stub):
    serve(stub, {}, not_found("a:b"))
    async with connect(stub.kubeconfig()) as api:
        assert await api.get(Node, "a:b") is None
    assert len(stub.requests) == 1


async def test_a_drain_behind_a_lost_gateway_is_not_drained(stub):
    serve(stub, {}, BARE)
    node = Node(metadata=ObjectMeta("a", uid="1"))
    async with connect(stub.kubeconfig()) as api:
        with progress("a", Format.JSON) as view:
            outcome = await drain_node(Access(api, []), node, {}, DrainOrder("id", utc_now()), 0.5, view)
    assert outcome.result == "TimedOut"


@pytest.mark.parametrize(("method", "code"), [("GET", 301), ("GET", 307), ("PATCH", 307), ("POST", 308)])
async def test_a_redirect_is_followed_with_the_same_request(stub, method, code):
    stub.reply = lambda request: (200, b"1") if request.path == "/new" else (code, b"", ("Location", "/new"))
    async with connect(stub.kubeconfig({"token": "abc"})) as api:
        assert await api.request(method, "/old", {"a": 1}) == 1
    sent = [(request.command, request.body, request.headers["Authorization"]) for request in stub.requests]
    assert sent == [(method, b'{"a":1}', "Bearer abc")] * 2


@pytest.mark.parametrize(
    ("method", "code", "location", "requests"),
    [
        ("POST", 302, "/new", 1),
        ("GET", 307, "http://127.0.0.1:{port}/new", 1),
        ("GET", 307, "https://localhost:{port}/login", 1),
        ("GET", 307, "https://127.0.0.1:port", 1),
        ("GET", 307, "/again", 11),
    ],
)
async def test_other_redirects_are_errors(stub, method, code, location, requests):
    stub.reply = lambda request: (code, b"", ("Location", location.format(port=stub.server_port)))
    async with connect(stub.kubeconfig(certificate_authority="", insecure_skip_tls_verify=True)) as api:
        with pytest.raises(ApiError, match=str(code)):
            await api.request(method, "/old")
    assert len(stub.requests) == requests


def busy(code, seconds="0"):
    return code, b"", ("Retry-After", seconds)


def test_a_command_waits_when_it_is_asked_to(stub):
    replies = [busy(429), busy(503), busy(504), (200, b"1"), busy(429), busy(503), (200, b"2")]
    stub.reply = lambda request: replies.pop(0)

    async def work(api):
        return await api.request("GET", "/version"), await api.request("POST", "/thing")

    assert cluster.on_cluster(stub.kubeconfig(), None, work) == (1, 2)


@pytest.mark.parametrize(
    ("connector", "reply", "call", "requests"),
    [
        (cluster.connect, busy(429), lambda api: api.list(Node), 11),
        (cluster.connect, (503, b""), lambda api: api.list(Node), 1),
        (cluster.connect, busy(429, "3600"), lambda api: api.list(Node), 1),
        (cluster.connect, busy(504), lambda api: api.patch(Node, "a", {}), 1),
        (cluster.connect, busy(429), lambda api: api.evict("a", "default", "uid"), 1),
        (connect, busy(429), lambda api: api.list(Node), 1),
    ],
    ids=["ten retries", "not asked", "too long", "write in doubt", "eviction", "controller"],
)
async def test_waiting_has_bounds(stub, connector, reply, call, requests):
    stub.reply = lambda request: reply
    async with connector(stub.kubeconfig(), None) as api:
        with pytest.raises(ApiError) as raised:
            await call(api)
    assert (raised.value.code, len(stub.requests)) == (reply[0], requests)
