"""Turns an image reference into a digest, by the OCI distribution protocol."""

import asyncio
import ssl
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

import httpx2

from haulout.api import limits
from haulout.api.images import ImageReference, parse_image
from haulout.registry.auth import access_denied, authorize
from haulout.registry.credentials import Credentials, Login
from haulout.registry.manifests import IMAGE_TYPES, INDEX_TYPES, children_of, is_digest, verified_digest
from haulout.registry.proxies import ProxyChooser
from haulout.registry.routes import Routes
from haulout.registry.transport import NoConnection, RegistryError, Reply, Transport, is_loopback, same_origin

__all__ = ["RegistryError", "Resolved", "Resolver"]

_ACCEPT = ", ".join(INDEX_TYPES + IMAGE_TYPES)
_HEAD_REFUSED = (400, 403, 404, 405, 501)
_MAY_HIDE = (401, 403, 404)


class Resolved(NamedTuple):
    digest: str
    children: tuple[str, ...] = ()
    """The per-architecture digests, when `digest` names an index."""


@dataclass
class _Memory:
    """What one look-up of an image leaves for the next."""

    resolved: Resolved | None = None
    authorization: str = ""
    expires: float = 0


class Resolver:
    """It never retries: the caller decides when to ask again. It keeps no connection, so needs no closing."""

    def __init__(
        self,
        ca_file: Path | None = None,
        *,
        routes: Routes | None = None,
        timeout_seconds: float = 30,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """`ca_file` holds PEM certificates to trust besides the system's. May raise RegistryError."""
        self._routes = routes or Routes()
        self._timeout_seconds = timeout_seconds
        self._clock = clock
        self._memory = lru_cache(maxsize=2 * limits.POOLS)(lambda image, login: _Memory())
        if ca_file:
            try:
                self._tls.load_verify_locations(ca_file)
            except OSError as error:
                problem = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
                raise RegistryError(f"cannot read the registry CA file {ca_file}: {problem}") from None

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        context = ssl.create_default_context()
        # Python 3.13 made this the default. It refuses private authorities that the hosts accept.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        return context

    async def resolve(self, image: str, credentials: Credentials | None = None) -> Resolved:
        """Raises RegistryError."""
        try:
            named = parse_image(image)
            # The source is no fallback: it may be ahead of its mirror, and a tag would swing between the two.
            asked = self._routes.mirrored(named)
        except ValueError as error:
            raise RegistryError(str(error)) from None
        notes = [f"it is the mirror of {named.name}"] if asked != named else []
        login = credentials.login_for(asked) if credentials else None
        if login and self._routes.is_plain_http(asked.registry) and not self._routes.plain_http_logins:
            login = None
            notes.append("the pull secret's login is sent over plain HTTP only with --plain-http-logins")
        try:
            return await self._look_up_in_time(asked, login)
        except RegistryError as error:
            if not notes:
                raise
            raise RegistryError(f"{error} ({'; '.join(notes)})", error.retry_after) from None

    async def _look_up_in_time(self, image: ImageReference, login: Login | None) -> Resolved:
        try:
            async with asyncio.timeout(self._timeout_seconds):
                return await self._look_up(image, login)
        except TimeoutError:
            problem = f"did not answer within {self._timeout_seconds:g} s"
        except (httpx2.InvalidURL, UnicodeError, OverflowError):
            problem = "has, or points to, an invalid address"
        raise RegistryError(f"{image.registry} {problem}")

    async def _look_up(self, image: ImageReference, login: Login | None) -> Resolved:
        memory = self._memory(image, login)
        if self._clock() >= memory.expires:
            memory.authorization = ""
        async with httpx2.AsyncClient(
            transport=ProxyChooser(self._tls),
            timeout=None,
            trust_env=False,
            headers={"User-Agent": "haulout"},
        ) as client:

            async def over(scheme: str) -> Resolved:
                transport = Transport(client, registry_url(image, scheme), self._routes)
                return await _LookUp(transport, image, login, memory, self._clock).resolve()

            if not self._routes.is_plain_http(image.registry):
                try:
                    return await over("https")
                except NoConnection:
                    if not is_loopback(registry_url(image)):
                        raise
            return await over("http")


def registry_url(image: ImageReference, scheme: str = "https") -> httpx2.URL:
    host = "registry-1.docker.io" if image.registry == "docker.io" else image.registry
    return httpx2.URL(f"{scheme}://{host}")


@dataclass
class _LookUp:
    transport: Transport
    image: ImageReference
    login: Login | None
    memory: _Memory
    clock: Callable[[], float]
    has_sought_challenge: bool = False

    async def resolve(self) -> Resolved:
        # Docker Hub counts a GET as a pull, and a HEAD not.
        head = await self._request("HEAD", self.image.digest or self.image.tag)
        digest = self.image.digest
        if head.status not in _HEAD_REFUSED:
            self._require_success(head)
            digest = digest or _announced_digest(head)
            if self.memory.resolved and self.memory.resolved.digest == digest:
                return self.memory.resolved
            if digest and head.headers.get("Content-Type", "").partition(";")[0].strip() in IMAGE_TYPES:
                return Resolved(digest)
        reply = await self._request("GET", digest or self.image.tag)
        self._require_success(reply)
        children = children_of(self._what, reply.body)
        digest = verified_digest(self._what, reply.body, digest or _announced_digest(reply))
        self.memory.resolved = Resolved(digest, children)
        return self.memory.resolved

    @property
    def _what(self) -> str:
        image = self.image
        return image.pinned(image.digest) if image.digest else f"{image.name}:{image.tag}"

    async def _request(self, method: str, tag_or_digest: str) -> Reply:
        transport, memory = self.transport, self.memory
        url = transport.registry.join(f"/v2/{self.image.repository}/manifests/{tag_or_digest}")
        reply = await transport.send(method, url, self._headers())
        if (challenge := await self._challenge(reply)) is None:
            return reply
        granted = await authorize(transport, challenge, self.image, self.login)
        memory.authorization, memory.expires = granted.header, self.clock() + granted.lifetime_seconds
        return await transport.send(method, url, self._headers())

    async def _challenge(self, reply: Reply) -> str | None:
        """How to authenticate, if that may get a better reply."""
        registry = self.transport.registry
        # Only the registry itself may ask for the login, not a host that it redirects to.
        if reply.status not in _MAY_HIDE or not same_origin(reply.url, registry):
            return None
        is_first, self.has_sought_challenge = not self.has_sought_challenge, True
        challenge = reply.headers.get("WWW-Authenticate", "") if reply.status == 401 else None
        if self.login and is_first and not challenge:
            # Some registries hide a private repository, and ask for a login only at their root.
            root = await self.transport.send("GET", registry.join("/v2/"), {})
            if root.status == 401 and same_origin(root.url, registry):
                return root.headers.get("WWW-Authenticate") or challenge
        return challenge

    def _headers(self) -> dict[str, str]:
        authorization = self.memory.authorization
        return {"Accept": _ACCEPT} | ({"Authorization": authorization} if authorization else {})

    def _require_success(self, reply: Reply) -> None:
        if reply.status == 404:
            raise RegistryError(f"{self._what} does not exist")
        if reply.status in (401, 403):
            self.memory.authorization = ""
            raise access_denied(self.image, self.login)
        if reply.status != 200:
            raise reply.failure(self.image.registry)


def _announced_digest(reply: Reply) -> str:
    digest = reply.headers.get("Docker-Content-Digest", "")
    return digest if is_digest(digest) else ""
