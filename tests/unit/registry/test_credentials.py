import json
import subprocess
import sys

import pytest

from haulout.api.images import parse_image
from haulout.registry.credentials import Credentials, CredentialsError, Login
from tests.unit.registry.loopback import b64, credentials, secret

IMAGE = parse_image("eu.registry.example/team/os:stable")
HOST = IMAGE.registry


def chosen(keys, image=IMAGE):
    login = credentials({key: {"username": "me", "password": key} for key in keys}).login_for(image)
    return login and login.password


def test_the_closest_key_wins():
    keys = [
        f"{HOST}/team/os",
        f"{HOST}/team",
        HOST,
        f"https://{HOST}/v2/",
        f"https://{HOST}/other",
        "*.registry.example",
    ]
    for index, key in enumerate(keys):
        assert chosen(keys[index:]) == chosen(reversed(keys[index:])) == key


@pytest.mark.parametrize(
    "key",
    ["registry.example", "*.example", f"{HOST}:5000", "*.registry.example.org", f"{HOST}/te", f"{HOST}/os"],
)
def test_keys_that_do_not_cover_the_image(key):
    assert chosen([key]) is None


def test_a_wildcard_does_not_cover_a_port():
    image = parse_image("eu.registry.example:5000/os")
    assert chosen(["*.registry.*", "*.*.*.*"], image) is None
    assert chosen(["*.registry.*:5000"], image)


@pytest.mark.parametrize("key", ["https://index.docker.io/v1/", "docker.io", "registry-1.docker.io"])
def test_docker_hub_has_three_names(key):
    assert chosen([key], parse_image("fedora")) == key


@pytest.mark.parametrize(
    "entry",
    [
        {"auth": b64("me:pa:ss1")},
        {"auth": b64("me:pa:ss1\n"), "email": "me@example.org"},
        {"auth": b64("me:pa:ss1\r\n").rstrip("=")},
        {"auth": b64("me:pa:ss1"), "username": "stale", "password": "stale"},
        {"auth": "", "username": "me", "password": "pa:ss1"},
    ],
)
def test_every_spelling_of_a_login(entry):
    assert credentials({HOST: entry}).login_for(IMAGE) == Login("me", "pa:ss1")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_editors_save_it(encoding):
    text = json.dumps({"auths": {HOST: {"auth": b64("me:pw")}}}, indent=2).replace("\n", "\r\n")
    assert Credentials.from_secret(secret(text.encode(encoding))).login_for(IMAGE) == Login("me", "pw")


def test_the_old_dockercfg_format():
    old = secret({HOST: {"auth": b64("me:pw")}}, key=".dockercfg")
    assert Credentials.from_secret(old).login_for(IMAGE) == Login("me", "pw")


def test_bootc_gets_auth_fields_and_no_wildcards_or_urls():
    logins = credentials(
        {
            "*.registry.example": {"username": "me", "password": "pw"},
            "https://index.docker.io/v1/": {"username": "hub", "identitytoken": "t"},
            "empty.example": {},
        }
    )
    assert logins.auths(IMAGE) == {
        IMAGE.name: {"auth": b64("me:pw")},
        "docker.io": {"auth": b64("hub:"), "identitytoken": "t"},
    }


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (secret(b"hunter2", key="password"), "has no .dockerconfigjson key"),
        (secret(b'{"auths": hunter2'), "is not JSON (line 1, column 11)"),
        (secret(b"hunter2 \xff"), "is not JSON text"),
        (secret(b"[" * 100_000), "is not JSON text"),
        (secret({"credsStore": "hunter2"}), "missing required field `auths`"),
        (secret({"auths": {HOST: "hunter2"}}), "Expected `object`, got `str`"),
        (secret({"auths": {HOST: {"auth": b64("hunter2")}}}), f"`auth` for '{HOST}' is not the base64"),
        (secret({"auths": {HOST: {"auth": "me:hunter2"}}}), "is not the base64 of user:password"),
        (secret({"auths": {HOST: {"username": "me", "password": "hunter2\ud800"}}}), "is not JSON text"),
    ],
)
def test_a_bad_secret_is_named_and_not_quoted(bad, message):
    with pytest.raises(CredentialsError, match="Secret ns/pull") as raised:
        Credentials.from_secret(bad)
    assert message in str(raised.value)
    assert "hunter2" not in str(raised.value)


def test_a_login_does_not_print():
    assert "hunter2" not in repr(credentials({HOST: {"password": "hunter2", "identitytoken": "hunter2"}}))


def test_the_agent_can_import_it_without_an_http_client():
    check = "import sys, haulout.registry.credentials; sys.exit('httpx2' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
