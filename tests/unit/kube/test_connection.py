"""Credentials, TLS, proxies and odd replies, against a server that shows what it was sent."""

import asyncio
import base64
import json
import ssl
import threading

import httpx2
import pytest

from haulout.api.external.core import Node
from haulout.kube import client as client_module
from haulout.kube import connection
from haulout.kube.client import Call, connect
from haulout.kube.config import KubeconfigError
from haulout.kube.connection import proxy_from_environment
from haulout.kube.interface import ApiError
from haulout.sandbox.certificates import write_self_signed
from tests.support.waiting import eventually_async

V1 = "client.authentication.k8s.io/v1"


async def ask(kubeconfig, times=1):
    async with connect(kubeconfig) as client:
        await asyncio.gather(*(client.request("GET", "/version") for _ in range(times)))


def plugin(stub, status, script="", **settings):
    """A user whose plugin notes each call in `calls`, and prints `status`."""
    (stub.folder / "status").write_text(json.dumps({"kind": "ExecCredential", "status": status}))
    program = stub.folder / "login"
    program.write_text(f'#!/bin/sh\ncd "$HERE"\necho "$KUBERNETES_EXEC_INFO" >> calls\n{script}\ncat "$1"\n')
    program.chmod(0o755)
    environment = [{"name": "HERE", "value": str(stub.folder)}]
    return {
        "exec": {"apiVersion": V1, "command": "./login", "args": ["status"], "env": environment} | settings
    }


def oidc(expires):
    claims = base64.urlsafe_b64encode(json.dumps({"exp": expires, "sub": "ann"}).encode()).decode()
    return {"auth-provider": {"name": "oidc", "config": {"id-token": f"s3cret.{claims.rstrip('=')}.s3cret"}}}


def plugin_calls(stub):
    return [json.loads(line) for line in (stub.folder / "calls").read_text().splitlines()]


async def test_requests_say_who_asks(stub):
    await ask(stub.kubeconfig({"token": "abc", "as": "ann", "as-groups": ["x", "y"]}))
    headers = stub.requests[0].headers
    assert (headers["Authorization"], headers["Impersonate-User"]) == ("Bearer abc", "ann")
    assert headers.get_all("Impersonate-Group") == ["x", "y"]
    assert headers["User-Agent"].startswith("haulout/")


async def test_a_server_may_have_a_path(stub):
    await ask(stub.kubeconfig(server=f"https://127.0.0.1:{stub.server_port}/k8s/clusters/c-1/"))
    assert stub.requests[0].path == "/k8s/clusters/c-1/version"


@pytest.mark.parametrize("version", [V1, f"{V1}beta1"])
async def test_a_plugin_is_run_once_for_many_requests(stub, version):
    await ask(stub.kubeconfig(plugin(stub, {"token": "abc"}, apiVersion=version, provideClusterInfo=True)), 3)
    assert stub.tokens == ["Bearer abc"] * 3
    [call] = plugin_calls(stub)
    assert (call["apiVersion"], call["spec"]["interactive"]) == (version, False)
    assert call["spec"]["cluster"]["server"].endswith(str(stub.server_port))


async def test_a_plugin_is_run_again_when_its_token_expires(stub):
    await ask(stub.kubeconfig(plugin(stub, {"token": "abc", "expirationTimestamp": "2000-01-01T00:00:00Z"})))
    assert len(plugin_calls(stub)) == 2


async def test_a_slow_plugin_outlives_an_impatient_request(stub):
    user = plugin(stub, {"token": "old", "expirationTimestamp": "2000-01-01T00:00:00Z"})
    async with connect(stub.kubeconfig(user)) as client:
        plugin(stub, {"token": "new"}, "while [ ! -e go ]; do sleep 0.05; done")
        impatient = asyncio.create_task(client.request("GET", "/version"))
        await eventually_async(lambda: len(plugin_calls(stub)) == 2)
        impatient.cancel()
        (stub.folder / "go").touch()
        await client.request("GET", "/version")
    assert (stub.tokens, len(plugin_calls(stub))) == (["Bearer new"], 2)


@pytest.mark.parametrize("source", ["files", "data", "plugin"])
async def test_client_certificates(stub, source):
    certificate, key = ((stub.folder / f"client.{end}").read_bytes() for end in ("crt", "key"))
    users = {
        "files": {"client-certificate": "client.crt", "client-key": "client.key"},
        "data": {
            "client-certificate-data": base64.encodebytes(certificate).decode(),
            "client-key-data": base64.b64encode(key).decode(),
        },
        "plugin": plugin(
            stub, {"clientCertificateData": certificate.decode(), "clientKeyData": key.decode()}
        ),
    }
    await ask(stub.kubeconfig(users[source]))
    assert stub.requests[0].certificate


async def test_a_rejected_token_is_read_again_but_not_sent_again(stub):
    token = stub.folder / "token"
    token.write_text("old\n")
    stub.reply = lambda request: (200 if request.headers["Authorization"] == "Bearer new" else 401, b"{}")
    async with connect(stub.kubeconfig({"tokenFile": "token"})) as client:
        with pytest.raises(ApiError, match="401"):
            await client.request("GET", "/version")
        token.write_text("new\n")
        await client.request("GET", "/version")
    assert stub.tokens == ["Bearer old", "Bearer old", "Bearer new"]


@pytest.mark.parametrize(
    ("user", "message"),
    [
        (lambda stub: plugin(stub, {}, "exit 3"), "failed with exit code 3"),
        (lambda stub: plugin(stub, {}), "neither a token nor a certificate"),
        (lambda stub: plugin(stub, {}, "echo s3cret"), "printed no ExecCredential"),
        (lambda stub: plugin(stub, {}, command="./gone", installHint="Get it."), "No such file.*Get it"),
        (lambda stub: plugin(stub, {}, interactiveMode="Always"), "needs a terminal"),
        (lambda stub: plugin(stub, {}, apiVersion=f"{V1}alpha1"), "v1alpha1"),
        (lambda stub: {"auth-provider": {"name": "oidc"}}, "use an exec plugin"),
        (lambda stub: {"auth-provider": {"name": "gcp"}}, "use an exec plugin"),
        (lambda stub: oidc(1), "has expired"),
        (lambda stub: oidc("never"), "no id-token"),
        (lambda stub: {"tokenFile": "gone"}, "cannot read token file"),
        (lambda stub: {"token": "s3cret\nX-Other: 1"}, "line break"),
        (lambda stub: {"client-certificate": "client.crt"}, "together"),
        (
            lambda stub: {"client-certificate": "client.crt", "client-key": "server.key"},
            "cannot use the client",
        ),
    ],
)
async def test_unusable_credentials_are_explained_and_not_quoted(stub, user, message):
    with pytest.raises(KubeconfigError, match=message) as raised:
        await ask(stub.kubeconfig(user(stub)))
    assert "s3cret" not in str(raised.value).replace(str(stub.folder), "")


async def test_an_oidc_token_is_used_until_it_expires(stub):
    user = oidc(2**33)
    await ask(stub.kubeconfig(user))
    assert stub.tokens == [f"Bearer {user['auth-provider']['config']['id-token']}"]


async def test_a_token_stands_in_for_a_missing_token_file(stub):
    await ask(stub.kubeconfig({"token": "abc", "tokenFile": "gone"}))
    assert stub.tokens == ["Bearer abc"]


async def test_a_replaced_authority_is_trusted_without_a_restart(stub, monkeypatch):
    monkeypatch.setattr(connection, "_REREAD_AUTHORITY_SECONDS", 0, raising=False)
    certificate, key = stub.folder / "server.crt", stub.folder / "server.key"
    async with connect(stub.kubeconfig(plugin(stub, {"token": "abc"}))) as client:
        for half_written in ("", "-----BEGIN"):
            certificate.write_text(half_written)
            await client.request("GET", "/version")
        write_self_signed(certificate, key)
        with pytest.raises(ApiError, match="certificate verify failed"):
            await client.request("GET", "/version")
        stub.tls.load_cert_chain(certificate, key)
        await client.request("GET", "/version")
    assert len(plugin_calls(stub)) == 1


async def test_the_server_must_prove_its_name(stub):
    by_name = f"https://localhost:{stub.server_port}"
    for wrong in ({"server": by_name}, {"certificate_authority": "client.crt"}):
        with pytest.raises(ApiError, match="certificate verify failed"):
            await ask(stub.kubeconfig({"token": "abc"}, **wrong))
    assert not stub.requests
    await ask(stub.kubeconfig(server=by_name, tls_server_name="127.0.0.1"))
    await ask(stub.kubeconfig(server=by_name, certificate_authority="", insecure_skip_tls_verify=True))
    assert len(stub.requests) == 2


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_proxy_url_tunnels(stub, scheme):
    asked = []
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(stub.folder / "server.crt", stub.folder / "server.key")

    async def pipe(reader, writer):
        while data := await reader.read(65536):
            writer.write(data)
        writer.close()

    async def tunnel(reader, writer):
        asked.append((await reader.readuntil(b"\r\n\r\n")).split()[:2])
        upstream_reader, upstream_writer = await asyncio.open_connection("127.0.0.1", stub.server_port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(
            pipe(reader, upstream_writer), pipe(upstream_reader, writer), return_exceptions=True
        )

    async with await asyncio.start_server(
        tunnel, "127.0.0.1", 0, ssl=tls if scheme == "https" else None
    ) as proxy:
        await ask(stub.kubeconfig(proxy_url=f"{scheme}://127.0.0.1:{proxy.sockets[0].getsockname()[1]}"))
    assert asked == [[b"CONNECT", f"127.0.0.1:{stub.server_port}".encode()]]
    assert len(stub.requests) == 1


@pytest.mark.parametrize(
    ("server", "proxied"),
    [
        ("api.example", True),
        ("api.inside.example", False),
        ("192.0.2.9", False),
        ("198.51.100.1", True),
        ("localhost", False),
        ("[::1]", False),
    ],
)
def test_proxy_variables_are_read_as_kubectl_reads_them(monkeypatch, server, proxied):
    monkeypatch.delenv("HTTPS_PROXY", raising=False)
    monkeypatch.delenv("NO_PROXY", raising=False)
    monkeypatch.setenv("https_proxy", "proxy.example:3128")
    monkeypatch.setenv("no_proxy", ".inside.example, 192.0.2.0/24")
    found = proxy_from_environment(httpx2.URL(f"https://{server}:6443"))
    assert found == ("http://proxy.example:3128" if proxied else "")


@pytest.mark.parametrize(
    ("exceptions", "direct", "proxied"),
    [
        ("*.corp", "a.corp", "corp"),
        (".corp", "a.b.corp", "corp"),
        ("Corp", "corp", "acorp"),
        ("a.corp:443", "a.corp", "a.corp:6443"),
        ("192.0.2.9:443", "192.0.2.9", "192.0.2.9:6443"),
        ("[2001:db8::1]:443", "[2001:db8:0::1]", "[2001:db8::1]:6443"),
        ("2001:db8::1,:443,,", "[2001:db8::1]:6443", "a.corp"),
        ("2.9", "127.0.0.2", "192.0.2.9"),
        ("x, *", "a.corp", None),
    ],
)
def test_no_proxy_follows_the_rules_of_go(monkeypatch, exceptions, direct, proxied):
    monkeypatch.setenv("HTTPS_PROXY", "http://proxy.example")
    monkeypatch.setenv("NO_PROXY", exceptions)
    monkeypatch.setenv("https_proxy", "http://second.example")
    monkeypatch.delenv("no_proxy", raising=False)
    assert proxy_from_environment(httpx2.URL(f"https://{direct}")) == ""
    if proxied:
        assert proxy_from_environment(httpx2.URL(f"https://{proxied}")) == "http://proxy.example"


@pytest.mark.parametrize(
    ("reply", "code", "message", "retry_after"),
    [
        ((429, b'{"message": "slow down"}', ("Retry-After", "7")), 429, "slow down", 7),
        ((502, b"<html>"), 502, "502 Bad Gateway", None),
        ((200, b"<html>"), 0, "does not answer like a Kubernetes API server", None),
        ((200, b"{", ("Content-Length", "9")), 0, "cannot reach", None),
    ],
)
async def test_odd_replies_are_api_errors(stub, reply, code, message, retry_after):
    stub.reply = lambda request: reply
    async with connect(stub.kubeconfig()) as client:
        with pytest.raises(ApiError, match=message) as raised:
            await client.list(Node)
    assert (raised.value.code, raised.value.retry_after) == (code, retry_after)


async def test_a_watch_joins_split_events_and_ends_when_it_falls_silent(stub, monkeypatch):
    monkeypatch.setattr(client_module, "WATCH_SILENCE_SECONDS", 1)
    finished = threading.Event()

    def events():
        yield b'{"type": "ADDED", "object": {"metadata": {"name": "a", "resou'
        yield b'rceVersion": "5"}}}\n{"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "9"}}}\n'
        finished.wait()

    stub.reply = lambda request: (200, events())
    async with connect(stub.kubeconfig()) as client:
        seen = [(change.type, change.resource_version) async for change in client.watch(Node, "1")]
    finished.set()
    assert seen == [("ADDED", "5"), ("BOOKMARK", "9")]
    assert client.calls == {Call("watch", "nodes", 200): 1}


async def test_a_watch_does_not_take_the_connection_that_the_next_request_needs(stub, monkeypatch):
    monkeypatch.setattr(stub.RequestHandlerClass, "protocol_version", "HTTP/1.1")
    stub.reply = lambda request: (200, b"\n" if "watch" in request.path else b"1", ("Content-Length", "1"))
    async with connect(stub.kubeconfig()) as client:
        for _ in range(2):
            await client.request("GET", "/version")
            assert [change async for change in client.watch(Node, "1")] == []
    request, watch, *again = (each.client_address for each in stub.requests)
    assert request != watch
    assert again == [request, watch]
