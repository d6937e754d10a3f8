"""Queries to a real Prometheus on loopback, and to a server that answers as no Prometheus should."""

import json
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import yaml

from haulout.api import limits
from haulout.api.external.core import Secret
from haulout.api.meta import ObjectMeta
from haulout.plan.core.fetches import Asked, AskPrometheus
from haulout.plan.model.health_gates.node_name import with_node
from haulout.probes.prometheus import ask
from haulout.runtime.probes import GateProbes, Probers
from haulout.sandbox.processes import Supervisor
from tests.support.memory_api import MemoryApi
from tests.support.prometheus import real_prometheus

EXAMPLE = yaml.safe_load((Path(__file__).parents[3] / "examples" / "gate-no-critical-alert.yaml").read_text())
NOTHING = {"status": "success", "data": {"resultType": "vector", "result": []}}


@pytest.fixture(scope="module")
def prometheus():
    with real_prometheus() as url:
        yield url


@pytest.mark.parametrize(
    ("query", "reason", "words"),
    [
        ("errors > 5", "Passing", "returns nothing"),
        ("errors > 0", "SeriesReturned", 'errors{instance="a.b:9100",node="a.b"}, errors{'),
        ("errors[1m]", "SeriesReturned", "errors{"),
        ("errors{", "InvalidSpec", "parse error"),
        ("1 + 1", "InvalidSpec", "not a scalar"),
        ('"text"', "InvalidSpec", "or a string"),
        ("errors + on() errors", "QueryFailed", "could not run"),
    ],
)
async def test_results(prometheus, query, reason, words):
    finding = await ask(prometheus, query, "count(up)", {})
    assert (finding.reason, words in finding.message) == (reason, True), finding
    assert finding.passing == {"Passing": "True", "SeriesReturned": "False"}.get(reason, "Unknown")


async def test_no_data_is_unknown(prometheus):
    assert (await ask(prometheus, "never_scraped > 5", "never_scraped", {}))[:2] == ("Unknown", "NoData")


async def test_a_wrong_path_is_unknown(prometheus):
    assert (await ask(f"{prometheus}/wrong", "errors > 5", "up", {}))[:2] == ("Unknown", "BadReply")


async def test_the_example_sees_only_other_peoples_critical_alerts_that_fire(prometheus):
    query = EXAMPLE["spec"]["prometheus"]["query"]
    only = 'the query returns ALERTS{alertname="DiskFull",alertstate="firing",severity="critical"}'
    assert (await ask(prometheus, query, "count(up)", {})).message == only
    assert (
        await ask(prometheus, f'{query} unless ALERTS{{alertname="DiskFull"}}', "up", {})
    ).passing == "True"


@pytest.mark.parametrize(
    "query",
    [
        "errors{node=$node}",
        'errors{node="$node"}',
        "errors{node='$node'} # it's $node",
        "errors{node=`$node`}",
        "errors{node=~$node}",
        'errors{instance =~ "$node:.*"}',
        "errors{instance=~`$node:.*`}",
    ],
)
async def test_the_nodes_name_is_only_a_value(prometheus, query):
    expected = {"a.b": "False", "c.d": "True", '"} or errors{a="': "True", "'} or errors{a='`|.*": "True"}
    found = {node: (await ask(prometheus, with_node(query, node), "up", {})).passing for node in expected}
    assert found == expected


class Impostor(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.logins.append(self.headers.get("Authorization"))
        status, body = self.server.reply
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Impostor) as server:
        server.logins, server.reply, server.url = [], (200, NOTHING), f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ((200, b" " * (limits.PROMETHEUS_REPLY_BYTES + 1)), "ReplyTooLarge"),
        ((200, b"<html>Sign in, s3cret</html>"), "BadReply"),
        ((200, b'{"status":"success","data":{"result":' + b"[" * 100_000), "BadReply"),
        ((200, {"status": "success"}), "BadReply"),
        ((307, b""), "BadReply"),
        ((503, NOTHING), "BadReply"),
        ((200, NOTHING | {"warnings": ["a store is down"]}), "NoData"),
    ],
    ids=["large", "html", "deep", "empty", "redirect", "unavailable", "partial"],
)
async def test_a_strange_reply_is_unknown_and_is_not_followed_or_quoted(server, reply, reason):
    server.reply = reply
    finding = await ask(server.url, "errors", "up", {"token": b"s3cret"})
    assert (finding[:2], "s3cret" in finding.message, len(server.logins)) == (("Unknown", reason), False, 1)


async def test_a_closed_port_is_unknown():
    with Supervisor() as supervisor:
        finding = await ask(f"http://127.0.0.1:{supervisor.port()}", "errors", "up", {})
    assert finding[:2] == ("Unknown", "Unreachable")


@pytest.mark.parametrize(
    ("data", "logins"),
    [
        ({"url": "URL/\n", "token": "abc\n"}, {"Bearer abc"}),
        ({"url": "URL", "username": "a", "password": "b"}, {"Basic YTpi"}),
        ({".dockerconfigjson": "{}"}, set()),
        ({"token": "a service account's"}, set()),
        ({"url": "URL/other", "token": "abc"}, set()),
        ({"url": "URL", "token": "a\r\nHost: b"}, set()),
        ({"url": "URL", "ca.crt": "not a certificate"}, set()),
        (None, set()),
    ],
)
async def test_a_secret_goes_only_where_it_says_itself(server, data, logins):
    api, now = MemoryApi(), datetime.now(UTC)
    if data:
        encoded = {key: value.replace("URL", server.url).encode() for key, value in data.items()}
        api.put(Secret(metadata=ObjectMeta("login", "ours"), data=encoded))
    asked = Asked(now, "", frozenset(), frozenset())
    probe = AskPrometheus(
        "gate",
        node="",
        definition="",
        asked=asked,
        url=server.url,
        query="errors",
        data_query="up",
        secret="login",
    )
    answer = await GateProbes(api, lambda: now, "ours", Probers()).ask_prometheus(probe)
    assert (set(server.logins), answer.finding.reason) == (logins, "NoData" if logins else "SecretUnusable")
