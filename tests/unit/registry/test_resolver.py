import socket
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import httpx2
import pytest

from haulout.api import limits
from haulout.api.images import parse_image
from haulout.registry.auth import parse_challenges
from haulout.registry.resolver import RegistryError, Resolver, registry_url
from haulout.registry.transport import permitted
from tests.unit.registry.loopback import (
    OCI_INDEX,
    b64,
    credentials,
    digest_of,
    self_signed,
    signed_by_plain_ca,
)

AMD, ARM, ATTESTATION = (f"sha256:{digit * 64}" for digit in "123")
CHILDREN = [
    {"digest": AMD, "platform": {"os": "linux", "architecture": "amd64"}},
    {"digest": ARM, "platform": {"os": "linux", "architecture": "arm64", "variant": "v8"}},
    {"digest": ATTESTATION, "platform": {"os": "unknown", "architecture": "unknown"}},
]


async def failure(resolver, image, logins=None):
    with pytest.raises(RegistryError) as raised:
        await resolver.resolve(image, logins)
    return raised.value


async def test_a_tag_is_followed_without_spending_pulls(resolver, registry):
    for layer in ("one", "two"):
        digest = registry.push(layers=[layer])
        assert await resolver.resolve(registry.image) == (digest, ())
    assert registry.calls() == ["HEAD stable"] * 2


@pytest.mark.parametrize(
    "media_type", [OCI_INDEX, "application/vnd.docker.distribution.manifest.list.v2+json"]
)
async def test_an_index_is_fetched_once_by_digest_and_attestations_are_left_out(
    resolver, registry, media_type
):
    digest = registry.push(media_type, manifests=CHILDREN)
    for _ in range(2):
        assert await resolver.resolve(registry.image) == (digest, (AMD, ARM))
    assert registry.calls() == ["HEAD stable", f"GET {digest}", "HEAD stable"]


async def test_a_digest_wins_over_the_tag_beside_it(resolver, registry):
    pinned = registry.push(OCI_INDEX, manifests=CHILDREN)
    registry.push(layers=["newer"])
    assert await resolver.resolve(f"{registry.image}@{pinned}") == (pinned, (AMD, ARM))


@pytest.mark.parametrize("status", [405, 404, 403, 200])
async def test_without_a_usable_head_the_body_is_hashed(resolver, registry, status):
    digest = registry.push(layers=[])
    body = registry.manifests["stable"][1]
    registry.override = lambda request: (status if request.method == "HEAD" else 200, {}, body)
    assert await resolver.resolve(registry.image) == (digest, ())


@pytest.mark.parametrize(
    ("body", "digest", "message"),
    [
        (b'{"schemaVersion": 2}', AMD, "does not match its digest"),
        (b"<html>Sign in to the network</html>", None, "is not an image manifest"),
        (b'{"schemaVersion": 2, "x": ' + b"[" * 100_000, None, "is not an image manifest"),
        (b'{"schemaVersion": 1}', None, "bootc cannot pull"),
        (b'{"schemaVersion": 2, "manifests": []}', None, "lists no image"),
        (b'{"schemaVersion": 2, "manifests": [{"digest": "x"}]}', None, "without a valid digest"),
        (b" " * (limits.REGISTRY_REPLY_BYTES + 1), None, "over the limit of 4 MiB"),
    ],
    ids=["tampered", "html", "deep", "schema-1", "empty-index", "bad-child", "huge"],
)
async def test_a_bad_manifest_is_refused(resolver, registry, body, digest, message):
    registry.override = lambda request: (200, {"Docker-Content-Digest": digest or digest_of(body)}, body)
    assert message in str(await failure(resolver, registry.image))


async def test_the_limit_on_an_index(resolver, registry):
    children = [{"digest": f"sha256:{n:064x}"} for n in range(limits.INDEX_CHILDREN + 1)]
    registry.push(OCI_INDEX, manifests=children[1:])
    assert len((await resolver.resolve(registry.image)).children) == limits.INDEX_CHILDREN
    registry.push(OCI_INDEX, manifests=children)
    assert "over the limit of 64 images" in str(await failure(resolver, registry.image))


@pytest.mark.parametrize(
    ("scheme", "login", "entry", "reply"),
    [
        ("Bearer", None, {}, {"token": "t0ken"}),
        ("Bearer", "me:pa:ss", {"auth": b64("me:pa:ss")}, {"token": "", "access_token": "t0ken"}),
        ("Bearer", "r&fresh", {"auth": b64("me:"), "identitytoken": "r&fresh"}, {"access_token": "t0ken"}),
        ("Basic", "me:päss", {"username": "me", "password": "päss"}, None),
    ],
    ids=["anonymous-token", "token", "identity-token", "basic"],
)
async def test_authentication(resolver, registry, scheme, login, entry, reply):
    digest = registry.push(OCI_INDEX, manifests=CHILDREN)
    registry.scheme, registry.login, registry.token_reply = scheme, login, reply
    assert (await resolver.resolve(registry.image, credentials({registry.host: entry}))).digest == digest


@pytest.mark.parametrize("scheme", ["Basic", "Bearer"])
async def test_a_refusal_says_whether_a_login_was_tried_and_never_shows_it(resolver, registry, scheme):
    registry.push()
    registry.scheme, registry.login = scheme, "me:right"
    await resolver.resolve(registry.image, credentials({registry.host: {"auth": b64("me:right")}}))
    denied = f"{registry.host}/team/os does not exist or cannot be pulled"
    wrong = credentials({registry.host: {"auth": b64("me:wrong")}})
    assert str(await failure(resolver, registry.image, wrong)) == f"{denied} with the pull secret's login"
    assert (
        str(await failure(resolver, registry.image)) == f"{denied} without a login; it may need a pull secret"
    )


@pytest.mark.parametrize("scheme", ["Basic", "Bearer"])
@pytest.mark.parametrize("status", [404, 403, 401])
async def test_a_registry_that_hides_a_private_repository_gets_the_login(resolver, registry, scheme, status):
    digest = registry.push()
    registry.scheme, registry.login = scheme, "me:secret"
    registry.override = lambda request: (
        (status, {}, b"") if "manifests" in request.path and "Authorization" not in request.headers else None
    )
    logins = credentials({registry.host: {"auth": b64("me:secret")}})
    assert (await resolver.resolve(registry.image, logins)).digest == digest

    registry.requests.clear()
    missing = f"{registry.host}/team/os:missing"
    assert str(await failure(resolver, missing, logins)) == f"{missing} does not exist"
    assert registry.calls().count("GET ") == 1


async def test_a_host_that_answers_for_the_registrys_root_gets_no_login(resolver, serve):
    registry, other = serve(), serve()
    other.scheme = "Bearer"
    registry.override = lambda request: (
        (307, {"Location": f"{other.url}/v2/"}, b"") if request.path == "/v2/" else None
    )
    await failure(resolver, registry.image, credentials({registry.host: {"auth": b64("me:secret")}}))
    assert [(request.path, request.headers.get("Authorization")) for request in other.requests] == [
        ("/v2/", None)
    ]


@pytest.mark.parametrize(("reply", "lifetime"), [({}, 60), ({"expires_in": 300}, 300)])
async def test_a_token_is_kept_until_it_expires(registry, reply, lifetime):
    registry.push()
    registry.scheme, registry.token_reply = "Bearer", {"token": "t0ken", **reply}
    now, fetched = 0, []
    resolver = Resolver(clock=lambda: now)
    for now in (0, lifetime - 1, lifetime):  # noqa: B007 - the clock reads it
        await resolver.resolve(registry.image)
        fetched.append(registry.calls().count("GET token"))
    assert fetched == [1, 1, 2]


@pytest.mark.parametrize("reply", [{}, [], {"token": "a\r\nX-Other: b"}, {"token": "tökén"}])
async def test_a_token_must_fit_in_a_header(resolver, registry, reply):
    registry.scheme, registry.token_reply = "Bearer", reply
    assert "sent no usable token" in str(await failure(resolver, registry.image))


def test_challenges():
    header = r'Basic realm="x", BEARER Realm="https://a/t?b=\"c\"",service=reg,scope="a:b:pull,push"'
    assert parse_challenges(header) == {
        "basic": {"realm": "x"},
        "bearer": {"realm": 'https://a/t?b="c"', "service": "reg", "scope": "a:b:pull,push"},
    }


@pytest.mark.parametrize(
    ("header", "seconds"),
    [("120", 120), (timedelta(minutes=10), 600), (timedelta(minutes=-1), 0), ("soon", 0), ("9" * 400, 86400)],
    ids=["seconds", "date", "past", "nonsense", "for-ever"],
)
async def test_a_rate_limit_is_reported_and_not_retried(resolver, registry, header, seconds):
    if isinstance(header, timedelta):
        header = format_datetime(datetime.now(UTC) + header, usegmt=True)
    registry.override = lambda request: (429, {"Retry-After": header}, b"request 81f3")
    error = await failure(resolver, registry.image)
    assert str(error) == f"{registry.host} is limiting requests (HTTP 429)"
    assert error.retry_after == pytest.approx(seconds, rel=0.1)
    assert len(registry.requests) == 1


async def test_a_redirect_keeps_the_login_from_another_host(resolver, serve):
    registry, mirror = serve(), serve()
    digest = mirror.push()
    registry.override = lambda request: (
        (307, {"Location": mirror.url + request.path}, b"") if "Authorization" in request.headers else None
    )
    registry.scheme, registry.login = "Basic", "me:secret"
    logins = credentials({registry.host: {"auth": b64("me:secret")}})
    assert (await resolver.resolve(registry.image, logins)).digest == digest

    mirror.scheme = "Bearer"
    await failure(resolver, registry.image, logins)
    assert mirror.calls() == ["HEAD stable"] * 2
    assert not any("Authorization" in request.headers for request in mirror.requests)


async def test_a_redirect_within_the_registry_keeps_the_login(resolver, registry):
    digest = registry.push()
    registry.scheme = "Bearer"
    registry.override = lambda request: (302, {"Location": "stable"}, b"") if "old" in request.path else None
    assert (await resolver.resolve(f"{registry.host}/team/os:old")).digest == digest


async def test_an_identity_token_is_not_redirected(resolver, serve):
    registry, other = serve(), serve()
    registry.scheme = "Bearer"
    registry.override = lambda request: (
        (307, {"Location": other.url}, b"") if request.method == "POST" else None
    )
    error = await failure(resolver, registry.image, credentials({registry.host: {"identitytoken": "secret"}}))
    assert "redirects a login to another host" in str(error)
    assert not other.requests


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ((404, {}, b""), "{host}/team/os:stable does not exist"),
        ((503, {}, b"trace 17\nat x"), "{host} answered HTTP 503"),
        ((302, {"Location": "stable"}, b""), "{host} redirected more than 5 times"),
        (
            (401, {"WWW-Authenticate": "Negotiate"}, b""),
            "{host} asks for neither token nor basic authentication",
        ),
        ((200, {"Content-Length": "10"}, b"{"), "{host} sent a broken reply"),
    ],
)
async def test_errors_are_one_plain_line(resolver, registry, answer, message):
    registry.override = lambda request: answer
    assert str(await failure(resolver, registry.image)) == message.format(host=registry.host)


async def test_a_closed_port_and_a_silent_one(resolver):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{server.getsockname()[1]}"
        assert str(await failure(resolver, f"{host}/os")) == f"cannot connect to {host}"
        server.listen()
        impatient = Resolver(timeout_seconds=0.2)
        assert str(await failure(impatient, f"{host}/os")) == f"{host} did not answer within 0.2 s"


@pytest.mark.parametrize("make", [self_signed, signed_by_plain_ca])
async def test_a_custom_ca(resolver, serve, tmp_path, make):
    tls, ca_file = make(tmp_path)
    registry = serve(tls)
    digest = registry.push()
    assert f"the certificate of {registry.host} is not trusted" in str(
        await failure(resolver, registry.image)
    )
    assert (await Resolver(ca_file).resolve(registry.image)).digest == digest


def test_a_bad_ca_file_is_named(tmp_path):
    with pytest.raises(RegistryError, match=r"ca\.pem: No such file"):
        Resolver(tmp_path / "ca.pem")
    (tmp_path / "ca.pem").write_text("not a certificate")
    with pytest.raises(RegistryError, match=r"ca\.pem: it holds no PEM certificate"):
        Resolver(tmp_path / "ca.pem")


@pytest.mark.parametrize(
    ("registry", "url", "allowed"),
    [
        ("https://r.example", "https://auth.example", True),
        ("https://r.example", "http://r.example", False),
        ("https://r.example", "http://127.0.0.1", False),
        ("http://localhost:5000", "http://[::1]:5001", True),
        ("http://localhost:5000", "http://auth.example", False),
        ("https://localhost.example", "http://localhost.example", False),
        ("http://localhost:5000", "file:///token", False),
    ],
)
def test_plain_http_is_for_loopback_only(registry, url, allowed):
    assert permitted(httpx2.URL(registry), httpx2.URL(url)) is allowed


def test_docker_hub_has_its_own_address():
    assert registry_url(parse_image("fedora")) == "https://registry-1.docker.io"
