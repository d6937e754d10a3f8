"""Pull Secrets: read as the kubelet reads them, and written as bootc's image stack wants them."""

import base64
import json
import re
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import NamedTuple

import msgspec

from haulout.api.external.core import Secret
from haulout.api.images import ImageReference

_DOCKER_HUB = ("index.docker.io", "registry-1.docker.io")


class CredentialsError(ValueError):
    """A Secret cannot be used. The message never quotes its content."""


@dataclass(frozen=True)
class Login:
    username: str = field(repr=False)
    password: str = field(repr=False)
    identity_token: str = field(default="", repr=False)

    @property
    def basic(self) -> str:
        return base64.b64encode(f"{self.username}:{self.password}".encode()).decode()


class _Scope(NamedTuple):
    """What a key of `auths` covers."""

    host: str
    path: tuple[str, ...]
    is_url: bool

    @classmethod
    def parse(cls, key: str) -> "_Scope":
        _, scheme, rest = key.rpartition("://")
        host, *path = rest.strip("/").split("/")
        if path[:1] in (["v1"], ["v2"]):
            del path[0]
        return cls("docker.io" if host in _DOCKER_HUB else host, tuple(path), bool(scheme))

    @property
    def is_glob(self) -> bool:
        return "*" in self.host or "?" in self.host

    def fit(self, image: ImageReference) -> tuple[bool, int, bool] | None:
        """None if it does not cover the image. Otherwise, the closer the greater."""
        # As for the kubelet, a wildcard stands for one part of a name, and never for the port.
        ours, theirs = (re.split(r"([.:])", host.lower()) for host in (self.host, image.registry))
        if ours != theirs and not (len(ours) == len(theirs) and all(map(fnmatchcase, theirs, ours))):
            return None
        if tuple(image.repository.split("/")[: len(self.path)]) == self.path:
            return not self.is_glob, len(self.path), not self.is_url
        # bootc cuts a key that is written as a URL down to its host.
        return (not self.is_glob, -1, False) if self.is_url else None


class _Entry(msgspec.Struct):
    auth: str | None = None
    username: str | None = None
    password: str | None = None
    identitytoken: str | None = None

    def login(self) -> Login | None:
        username, password = self.username or "", self.password or ""
        if self.auth:
            # `echo user:password | base64` leaves a newline behind, and some tools omit the padding.
            text = base64.b64decode(self.auth + "==").decode().rstrip("\r\n")
            username, password = text.split(":", 1)
        if username or password or self.identitytoken:
            return Login(username, password, self.identitytoken or "")
        return None


class _Config(msgspec.Struct):
    auths: dict[str, _Entry]


@dataclass(frozen=True)
class Credentials:
    """The logins of one pull Secret."""

    logins: tuple[tuple[_Scope, Login], ...] = ()

    @classmethod
    def from_secret(cls, secret: Secret) -> "Credentials":
        """Raises CredentialsError."""
        return cls._from_entries(_entries(secret), f"Secret {secret.key}")

    @classmethod
    def from_auth_file(cls, content: bytes, path: str) -> "Credentials":
        """Raises CredentialsError."""
        return cls._from_entries(_parse(content, path), path)

    @classmethod
    def _from_entries(cls, entries: dict[str, _Entry], source: str) -> "Credentials":
        logins = []
        for key, entry in entries.items():
            scope = _Scope.parse(key)
            try:
                login = entry.login()
            except ValueError:
                host = scope.host.rpartition("@")[2]
                raise CredentialsError(
                    f"{source}: `auth` for {host!r} is not the base64 of user:password"
                ) from None
            if login:
                logins.append((scope, login))
        return cls(tuple(logins))

    def login_for(self, image: ImageReference) -> Login | None:
        fitting = [(fit, login) for scope, login in self.logins if (fit := scope.fit(image))]
        return max(fitting, key=lambda each: each[0])[1] if fitting else None

    def auths(self, image: ImageReference) -> dict[str, dict[str, str]]:
        """The `auths` of an auth.json with which bootc pulls `image`, and the images bound to it.

        bootc knows no wildcards, so the login that fits also stands under the image's own name.
        """
        ordered = sorted(self.logins, key=lambda each: not each[0].is_url)
        logins = {"/".join((scope.host, *scope.path)): login for scope, login in ordered if not scope.is_glob}
        if login := self.login_for(image):
            logins[image.name] = login
        return {
            key: {"auth": login.basic}
            | ({"identitytoken": login.identity_token} if login.identity_token else {})
            for key, login in logins.items()
        }


def _entries(secret: Secret) -> dict[str, _Entry]:
    key = next((key for key in (".dockerconfigjson", ".dockercfg") if key in secret.data), None)
    if key is None:
        raise CredentialsError(
            f"Secret {secret.key} has no .dockerconfigjson key; "
            "make it with `kubectl create secret docker-registry`"
        )
    return _parse(secret.data[key], f"Secret {secret.key}: {key}", only_auths=key == ".dockercfg")


def _parse(content: bytes, source: str, *, only_auths: bool = False) -> dict[str, _Entry]:
    try:
        # The standard library takes any Unicode encoding; msgspec then refuses what is not valid text.
        document = json.loads(content)
        text = msgspec.json.encode({"auths": document} if only_auths else document)
        return msgspec.json.decode(text, type=_Config).auths
    except json.JSONDecodeError as error:
        problem = f"is not JSON (line {error.lineno}, column {error.colno})"
    except msgspec.ValidationError as error:
        problem = f"is not a Docker configuration: {error}"
    except (ValueError, RecursionError):
        problem = "is not JSON text"
    raise CredentialsError(f"{source} {problem}")
