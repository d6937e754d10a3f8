"""HTTP with a registry: bounded replies, careful redirects, and errors that are fit for a status."""

import ipaddress
import socket
import ssl
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import NamedTuple

import httpx2

from haulout.api import limits
from haulout.registry.routes import Routes

_REDIRECTS = 5
_LONGEST_WAIT_SECONDS = 24 * 3600


class RegistryError(Exception):
    """One line that stays the same while the cause does. It never quotes a reply, which may echo a login."""

    def __init__(self, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class NoConnection(RegistryError):
    """Nothing that speaks the URL's scheme answered."""


class Reply(NamedTuple):
    url: httpx2.URL
    """Who answered, after any redirects."""
    status: int
    headers: httpx2.Headers
    body: bytes

    def failure(self, who: str) -> RegistryError:
        if self.status == 429:
            return RegistryError(f"{who} is limiting requests (HTTP 429)", self.retry_after)
        return RegistryError(f"{who} answered HTTP {self.status}", self.retry_after)

    @property
    def retry_after(self) -> float:
        text = self.headers.get("Retry-After", "")
        try:
            if text.isdecimal():
                seconds = float(text)
            else:
                date = parsedate_to_datetime(text)
                seconds = (date.replace(tzinfo=date.tzinfo or UTC) - datetime.now(UTC)).total_seconds()
        except (ValueError, OverflowError):
            return 0
        return min(max(seconds, 0), _LONGEST_WAIT_SECONDS)


def is_loopback(url: httpx2.URL) -> bool:
    try:
        return url.host == "localhost" or ipaddress.ip_address(url.host).is_loopback
    except ValueError:
        return False


def same_origin(one: httpx2.URL, other: httpx2.URL) -> bool:
    return (one.scheme, one.host, one.port) == (other.scheme, other.host, other.port)


def permitted(registry: httpx2.URL, url: httpx2.URL, routes: Routes | None = None) -> bool:
    """Plain HTTP stays on this machine, or among the hosts named for it. No other registry can ask for it."""
    if url.scheme != "http":
        return url.scheme == "https"
    both = (registry, url)
    return all(map(is_loopback, both)) or all(
        routes and each.scheme == "http" and routes.is_plain_http(each.netloc.decode()) for each in both
    )


class Transport:
    """Requests on behalf of one registry: to itself, its token service and wherever they redirect."""

    def __init__(self, client: httpx2.AsyncClient, registry: httpx2.URL, routes: Routes) -> None:
        self._client = client
        self.registry = registry
        self._routes = routes

    async def send(
        self, method: str, url: httpx2.URL, headers: Mapping[str, str], form: Mapping[str, str] | None = None
    ) -> Reply:
        origin = url
        for _ in range(_REDIRECTS + 1):
            if not permitted(self.registry, url, self._routes):
                raise RegistryError(f"{_name(self.registry)} points to {_name(url)} without HTTPS")
            if not same_origin(origin, url):
                if form:
                    raise RegistryError(f"{_name(origin)} redirects a login to another host, {_name(url)}")
                headers = {name: value for name, value in headers.items() if name != "Authorization"}
            reply = await self._exchange(method, url, headers, form)
            if reply.status not in (301, 302, 303, 307, 308) or "Location" not in reply.headers:
                return reply
            url = url.join(reply.headers["Location"])
        raise RegistryError(f"{_name(origin)} redirected more than {_REDIRECTS} times")

    async def _exchange(
        self, method: str, url: httpx2.URL, headers: Mapping[str, str], form: Mapping[str, str] | None
    ) -> Reply:
        try:
            async with self._client.stream(method, url, headers=headers, data=form) as response:
                body = bytearray()
                async for chunk in response.aiter_bytes():
                    body += chunk
                    if len(body) > limits.REGISTRY_REPLY_BYTES:
                        mebibytes = limits.REGISTRY_REPLY_BYTES // 2**20
                        raise RegistryError(f"{_name(url)} sent a reply over the limit of {mebibytes} MiB")
                return Reply(url, response.status_code, response.headers, bytes(body))
        except (httpx2.HTTPError, OSError) as error:
            raise _explain(_name(url), error) from None


def _name(url: httpx2.URL) -> str:
    return url.netloc.decode()[:260]


def _explain(who: str, error: Exception) -> RegistryError:
    for cause in _causes(error):
        if isinstance(cause, ssl.SSLCertVerificationError):
            return RegistryError(f"the certificate of {who} is not trusted: {cause.verify_message}")
        if isinstance(cause, socket.gaierror):
            return RegistryError(f"cannot find {who} in DNS")
        if isinstance(cause, ssl.SSLError) and isinstance(error, httpx2.ConnectError):
            return NoConnection(f"the TLS handshake with {who} failed; it may need --plain-http-registry")
    if isinstance(error, httpx2.ConnectError):
        return NoConnection(f"cannot connect to {who}")
    if isinstance(error, httpx2.ProxyError):
        return RegistryError(f"the proxy refused a connection to {who}")
    return RegistryError(f"{who} sent a broken reply")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__
