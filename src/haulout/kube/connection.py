"""Authenticated HTTP to one API server: TLS, proxies and connection pools."""

import asyncio
import ipaddress
import os
import re
import ssl
import tempfile
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager, suppress
from functools import partial
from importlib.metadata import version
from typing import Any
from urllib.parse import quote

import httpx2

from haulout.kube import credentials
from haulout.kube.config import Cluster, Config, KubeconfigError, User

_CONNECT_SECONDS = 10
_IDLE_CONNECTIONS = 64
_REDIRECTS = 10
_REREAD_AUTHORITY_SECONDS = 60
_KEEP_ALIVE = httpx2.Limits(keepalive_expiry=30)
_HOST_AND_PORT = re.compile(r"(\[.*\]|[^:]*):([0-9]*)")


class Connection:
    def __init__(self, config: Config, program: str = "haulout") -> None:
        self._config = config
        server = config.cluster.server
        try:
            self._url = httpx2.URL(server if "://" in server else f"https://{server}").copy_with(userinfo=b"")
        except httpx2.InvalidURL as error:
            raise KubeconfigError(f"the cluster's server is not a URL: {error}") from None
        if self._url.scheme not in ("http", "https") or not self._url.host:
            raise KubeconfigError(f"the cluster's server {str(self._url)!r} is not an http or https URL")
        self.server = str(self._url).rstrip("/")
        self._headers = [
            ("User-Agent", f"{program}/{version('haulout')}"),
            ("Accept", "application/json"),
            ("Accept-Encoding", "gzip"),
            *_impersonation(config.user),
        ]
        self._credentials: credentials.Credentials | None = None
        self._renewing = asyncio.Lock()
        self._authority = b""
        self._authority_read_at = time.monotonic()
        # A pool for each connection: one pool would look through hundreds of watches for every request.
        self._open: set[httpx2.AsyncHTTPTransport] = set()
        self._idle: dict[bool, list[httpx2.AsyncHTTPTransport]] = defaultdict(list)
        """By whether they are for watches. If those took any, an urgent write would wait for a handshake."""
        self._new_pool: Callable[[], httpx2.AsyncHTTPTransport]

    @asynccontextmanager
    async def exchange(
        self,
        method: str,
        target: str,
        body: bytes | None,
        *,
        content_type: str,
        read_seconds: float,
        is_watch: bool = False,
        fence: Callable[[], None] | None = None,
    ) -> AsyncIterator[httpx2.Response]:
        """`fence` may raise to stop the request as it is about to leave."""
        timeouts = {"connect": _CONNECT_SECONDS, "read": read_seconds, "write": read_seconds}
        extensions: dict[str, Any] = {
            "timeout": timeouts,
            "sni_hostname": self._config.cluster.tls_server_name,
        }
        if fence:

            async def trace(event: str, _: object) -> None:
                if event in ("http11.send_request_headers.started", "http11.send_request_body.started"):
                    fence()

            extensions["trace"] = trace

        def request(using: credentials.Credentials) -> httpx2.Request:
            headers = [*self._headers, ("Content-Type", content_type)]
            if using.authorization:
                headers.append(("Authorization", using.authorization))
            return httpx2.Request(
                method, self.server + target, headers=headers, content=body, extensions=extensions
            )

        used = await self.authenticate()
        await self._reread_authority(used.certificate)
        async with self._follow(request(used), is_watch) as response:
            if response.status_code != 401:
                yield response
                return
            await response.aread()
        # Nothing was done, so it is safe to ask again if the token has been replaced meanwhile.
        renewed = await self.authenticate(rejected=used)
        if (renewed.authorization, renewed.certificate) == (used.authorization, used.certificate):
            yield response
        else:
            async with self._follow(request(renewed), is_watch) as response:
                yield response

    async def authenticate(self, rejected: credentials.Credentials | None = None) -> credentials.Credentials:
        old = self._credentials
        if old and old is not rejected and not old.expired:
            return old
        # A plugin may take longer than the request that needs it will wait.
        return await asyncio.shield(self._renew(old))

    async def _renew(self, old: credentials.Credentials | None) -> credentials.Credentials:
        async with self._renewing:
            if self._credentials and self._credentials is not old:
                return self._credentials
            secure = self._url.scheme == "https"  # kubectl sends no credential in the clear either
            new = await credentials.obtain(self._config) if secure else credentials.Credentials()
            if old is None or new.certificate != old.certificate:
                cluster = self._config.cluster
                authority = b"" if cluster.insecure_skip_tls_verify else credentials.authority(cluster)
                await self._secure(authority, new.certificate)
            self._credentials = new
            return new

    async def close(self) -> None:
        pools, self._open = self._open, set()
        self._idle.clear()
        for pool in pools:
            await pool.aclose()

    async def _reread_authority(self, certificate: bytes) -> None:
        """The kubelet replaces a pod's `ca.crt` when the cluster's authority is rotated."""
        if not self._authority or time.monotonic() - self._authority_read_at < _REREAD_AUTHORITY_SECONDS:
            return
        self._authority_read_at = time.monotonic()
        with suppress(KubeconfigError):  # The last good authority stays while the file is half written.
            authority = credentials.authority(self._config.cluster)
            if authority and authority != self._authority:
                await self._secure(authority, certificate)

    @asynccontextmanager
    async def _follow(self, request: httpx2.Request, is_watch: bool) -> AsyncIterator[httpx2.Response]:
        """Sends the request, and sends it again to wherever it is redirected."""
        for redirects_left in range(_REDIRECTS, -1, -1):
            async with self._send(request, is_watch) as response:
                if not redirects_left or not (url := self._destination(request, response)):
                    yield response
                    return
                await response.aread()
            headers = [(name, value) for name, value in request.headers.multi_items() if name != "host"]
            request = httpx2.Request(
                request.method, url, headers=headers, content=request.content, extensions=request.extensions
            )

    def _destination(self, request: httpx2.Request, response: httpx2.Response) -> httpx2.URL | None:
        # The other codes ask for a GET instead, whose success would pass for that of a write.
        codes = (301, 302, 303, 307, 308) if request.method == "GET" else (307, 308)
        if response.status_code not in codes or "Location" not in response.headers:
            return None
        try:
            url = request.url.join(response.headers["Location"])
        except httpx2.InvalidURL:
            return None
        # The credentials go along, so another host needs a certificate from the cluster's own authority.
        trusted = url.host == self._url.host or (url.scheme == "https" and self._authority)
        return url if trusted and url.scheme == self._url.scheme else None

    @asynccontextmanager
    async def _send(self, request: httpx2.Request, is_watch: bool) -> AsyncIterator[httpx2.Response]:
        idle = self._idle[is_watch]
        pool = idle.pop() if idle else self._new_pool()
        self._open.add(pool)
        try:
            async with aclosing(await pool.handle_async_request(request)) as response:
                yield response
        finally:
            if pool in self._open and len(idle) < _IDLE_CONNECTIONS:
                idle.append(pool)
            else:
                self._open.discard(pool)
                await pool.aclose()

    async def _secure(self, authority: bytes, certificate: bytes) -> None:
        cluster = self._config.cluster
        tls = _tls(cluster, authority, certificate)
        address = cluster.proxy_url or proxy_from_environment(self._url)
        try:
            proxy = httpx2.Proxy(address) if address else None
        except (ValueError, httpx2.InvalidURL):
            raise KubeconfigError("the proxy is not an http, https or socks5 URL") from None
        if proxy and proxy.url.scheme == "https":
            # The proxy's certificate may come from the cluster's authority or from a public one.
            proxy.ssl_context = _tls(cluster, authority, certificate)
            proxy.ssl_context.load_default_certs()
        self._new_pool = partial(httpx2.AsyncHTTPTransport, verify=tls, proxy=proxy, limits=_KEEP_ALIVE)
        self._authority = authority
        await self.close()  # An open connection would go on using the old certificates.


def _impersonation(user: User) -> list[tuple[str, str]]:
    headers = [("Impersonate-User", user.as_user), ("Impersonate-Uid", user.as_uid)]
    headers += [("Impersonate-Group", group) for group in user.as_groups]
    for key, values in user.as_user_extra.items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    return [(name, value) for name, value in headers if value]


def _tls(cluster: Cluster, authority: bytes, certificate: bytes) -> ssl.SSLContext:
    # Not create_default_context: since Python 3.13 it refuses the authorities of many clusters.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if cluster.insecure_skip_tls_verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif authority:
        try:
            context.load_verify_locations(cadata=authority.decode("ascii", "ignore"))
        except (ssl.SSLError, ValueError):
            raise KubeconfigError("the cluster's certificate authority is not a PEM certificate") from None
    else:
        context.load_default_certs()
    if certificate:
        try:
            with tempfile.NamedTemporaryFile(buffering=0) as file:  # ssl reads keys only from files
                file.write(certificate)
                context.load_cert_chain(file.name, password="")
        except OSError as error:
            raise KubeconfigError(f"cannot use the client certificate and key: {error}") from None
    return context


def proxy_from_environment(server: httpx2.URL) -> str:
    """The proxy's URL, or "" for none. The rules are Go's, and so kubectl's. urllib's differ."""
    proxy = _variable(f"{server.scheme}_proxy")
    port = server.port or (443 if server.scheme == "https" else 80)
    exceptions = ["127.0.0.0/8", "::1", *_variable("no_proxy").lower().split(",")]
    if not proxy or server.host == "localhost":
        return ""
    if any(_exempts(exception.strip(), server.host, port) for exception in exceptions):
        return ""
    return proxy if "://" in proxy else f"http://{proxy}"


def _variable(name: str) -> str:
    return os.environ.get(name.upper()) or os.environ.get(name, "")


def _exempts(exception: str, host: str, port: int) -> bool:
    """Whether one entry of NO_PROXY covers the host. An entry that makes no sense covers nothing."""
    if exception == "*":
        return True
    if with_port := _HOST_AND_PORT.fullmatch(exception):
        if with_port[2] not in ("", str(port)):
            return False
        exception = with_port[1].strip("[]")
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        if exception.startswith((".", "*.")):
            return host.endswith(exception.removeprefix("*"))
        return bool(exception) and f".{host}".endswith(f".{exception}")
    with suppress(ValueError):
        return address in ipaddress.ip_network(exception, strict=False)
    return False
