"""A real registry with TLS and a login, and the releases in it."""

import json
import secrets
import shutil
from base64 import b64encode
from itertools import count
from typing import NamedTuple

import httpx2

from tests.vm.harness import bootc_system, builds, network
from tests.vm.harness.programs import run

_USER = "tester"


class Release(NamedTuple):
    name: str
    digest: str

    @property
    def image(self):
        return f"{network.REPOSITORY}:{self.name}"


class Registry:
    def __init__(self, plane):
        self._folder = plane.folder / "registry"
        self._folder.mkdir()
        self._numbers = count(1)
        self._base = json.loads((builds.bootc_system() / "base-layer.json").read_text())
        self._layout = self._folder / "image"
        shutil.copytree(builds.bootc_system() / "image", self._layout)
        shutil.copy(plane.certificate, self._folder / "ca.crt")

        password = secrets.token_hex(16)
        login = b64encode(f"{_USER}:{password}".encode()).decode()
        self.logins = json.dumps({"auths": {network.REGISTRY: {"auth": login}}})
        (self._folder / "auth.json").write_text(self.logins)
        run("htpasswd", "-ciB", self._folder / "htpasswd", _USER, stdin=password)
        config = {
            "version": "0.1",
            "log": {"level": "error"},
            "storage": {"filesystem": {"rootdirectory": str(self._folder / "storage")}},
            "auth": {"htpasswd": {"realm": "tests", "path": str(self._folder / "htpasswd")}},
            "http": {
                "addr": network.REGISTRY,
                "tls": {"certificate": str(plane.certificate), "key": str(plane.key)},
            },
        }
        (self._folder / "config.yaml").write_text(json.dumps(config))
        process = plane.supervisor.start(
            "registry", builds.registry_program(), "serve", self._folder / "config.yaml"
        )
        process.wait_until(lambda: _demands_login(plane))
        self._push(bootc_system.FIRST_RELEASE)

    def publish(self, name, files=None, *, tag=None):
        """Pushes a release that no guest has seen, under its own name and also as `tag`."""
        name = f"{name}-{next(self._numbers)}"
        digest = bootc_system.write_release(self._layout, self._base, name, files or {})
        self._push(name)
        if tag:
            self._push(tag)
        return Release(name, digest)

    def _push(self, tag):
        run(
            *("skopeo", "--insecure-policy", "copy", "--preserve-digests"),
            *(f"--dest-cert-dir={self._folder}", f"--dest-authfile={self._folder / 'auth.json'}"),
            *(f"oci:{self._layout}", f"docker://{network.REPOSITORY}:{tag}"),
        )


def _demands_login(plane):
    try:
        return plane.http.get(f"https://{network.REGISTRY}/v2/").status_code == 401
    except httpx2.TransportError:
        return False
