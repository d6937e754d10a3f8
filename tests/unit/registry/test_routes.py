"""Mirrors, plain HTTP and proxies. A remote registry is played by a proxy on loopback."""

import os

import httpx2
import pytest

from haulout.api.images import parse_image
from haulout.registry import proxies
from haulout.registry.resolver import Resolver
from haulout.registry.routes import Routes
from haulout.registry.transport import permitted
from tests.unit.registry.loopback import b64, credentials
from tests.unit.registry.test_resolver import failure

REMOTE = "registry.example:5000"
IMAGE = f"{REMOTE}/team/os:stable"
LOGIN = {"auth": b64("me:secret")}


@pytest.fixture
def remote(registry, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    for name in ("HTTP_PROXY", "HTTPS_PROXY"):
        monkeypatch.setenv(name, registry.url)
    registry.url = f"http://{REMOTE}"
    return registry


def authorizations(registry):
    return {request.headers.get("Authorization") for request in registry.requests} - {None}


@pytest.mark.parametrize(
    ("image", "name"),
    [
        ("quay.io/other/os", "m.example/quay/other/os"),
        ("Quay.IO/team/os", "m.example:5000/os"),
        ("quay.io/team-2/os", "m.example/quay/team-2/os"),
        ("quay.io:8443/team/os", "quay.io:8443/team/os"),
        ("quay.io.example/os", "quay.io.example/os"),
        ("fedora", "hub.example/library/fedora"),
    ],
)
def test_the_longest_source_wins_and_matches_whole_parts(image, name):
    routes = Routes.parse(
        ["quay.io=m.example/quay", "quay.io/team=m.example:5000", "index.docker.io=hub.example"]
    )
    assert routes.mirrored(parse_image(f"{image}:v1")) == parse_image(f"{name}:v1")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ({"mirrors": ["quay.io=http://m.example"]}, "leave out the scheme"),
        ({"mirrors": ["quay.io/=m.example"]}, "leave out the last slash"),
        *(
            ({"mirrors": [text]}, "is not SOURCE=MIRROR")
            for text in (
                "quay.io",
                "quay.io=",
                "team=m.example",
                "quay.io=http://m.example",
                "*.io=m.example",
                "quay.io/os:v1=m.example/os",
                "quay.io/=m.example",
                "quay.io=m.example:99999",
            )
        ),
        ({"mirrors": ["quay.io=a.example", "quay.io=b.example"]}, "more than one mirror"),
        ({"plain_http": ["r.example/team"]}, "is not HOST or HOST:PORT"),
        ({"plain_http": ["me:secret@r.example"]}, "is not HOST or HOST:PORT"),
        ({"plain_http_logins": True}, "needs a --plain-http-registry"),
    ],
)
def test_bad_routes_are_refused(words, message):
    with pytest.raises(ValueError, match=message):
        Routes.parse(**words)


async def test_a_mirror_gets_only_its_own_login_and_the_source_is_never_asked(serve):
    source, mirror = serve(), serve()
    source.push(layers=["newer"])
    digest, image = mirror.push(), f"{source.host}/upstream/os:stable"
    mirror.scheme, mirror.login = "Basic", "me:secret"
    resolver = Resolver(routes=Routes.parse([f"{source.host}/upstream={mirror.host}/team"]))

    error = await failure(resolver, image, credentials({source.host: LOGIN}))
    assert str(error).endswith(f"it may need a pull secret (it is the mirror of {source.host}/upstream/os)")
    assert authorizations(mirror) == set()

    logins = credentials({source.host: {"auth": b64("me:other")}, mirror.host: LOGIN})
    assert (await resolver.resolve(image, logins)).digest == digest
    assert source.requests == []


async def test_a_mirror_must_leave_a_repository(registry):
    resolver = Resolver(routes=Routes.parse([f"{registry.host}/team/os={registry.host}"]))
    assert "names no repository" in str(await failure(resolver, registry.image))


async def test_plain_http_is_used_only_for_a_registry_that_is_named(remote):
    digest = remote.push()
    remote.scheme = "Bearer"
    await failure(Resolver(routes=Routes.parse(plain_http=["registry.example"])), IMAGE)
    assert remote.requests == []
    assert (await Resolver(routes=Routes.parse(plain_http=[REMOTE])).resolve(IMAGE)).digest == digest


@pytest.mark.parametrize("scheme", ["Basic", "Bearer"])
async def test_a_login_crosses_plain_http_only_if_that_is_allowed(remote, scheme):
    digest, logins = remote.push(), credentials({REMOTE: LOGIN})
    remote.scheme, remote.login = scheme, "me:secret"
    error = await failure(Resolver(routes=Routes.parse(plain_http=[REMOTE])), IMAGE, logins)
    assert "--plain-http-logins" in str(error)
    assert authorizations(remote) == set()
    allowed = Resolver(routes=Routes.parse(plain_http=[REMOTE], plain_http_logins=True))
    assert (await allowed.resolve(IMAGE, logins)).digest == digest


@pytest.mark.parametrize(
    ("registry", "url", "allowed"),
    [
        ("http://plain.example", "http://auth.example:5001", True),
        ("http://plain.example", "http://auth.example", False),
        ("http://plain.example", "http://127.0.0.1", False),
        ("https://secure.example", "http://plain.example", False),
        ("https://plain.example", "http://plain.example", False),
        ("http://localhost", "http://plain.example", False),
    ],
)
def test_only_a_plain_registry_may_point_to_a_plain_host(registry, url, allowed):
    routes = Routes.parse(plain_http=["Plain.example:80", "auth.example:5001"])
    assert permitted(httpx2.URL(registry), httpx2.URL(url), routes) is allowed


async def test_the_proxy_is_chosen_for_each_request(resolver, serve, monkeypatch):
    registry, proxy = serve(), serve()
    registry.push()
    registry.scheme = "Bearer"
    monkeypatch.setattr(proxies, "proxy_from_environment", lambda url: proxy.url * (url.path == "/token"))
    await resolver.resolve(registry.image)
    assert (registry.calls(), proxy.calls()) == (["HEAD stable"] * 2, ["GET token"])


async def test_a_bad_proxy_is_not_quoted(resolver, remote, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", f"ftp://me:secret@{remote.host}")
    assert str(await failure(resolver, IMAGE)) == "the proxy is not an http, https or socks5 URL"
