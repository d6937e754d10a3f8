"""Authenticated HTTP to one API server: TLS, proxies and connection pools."""

import asyncio
import ipaddress
import ssl
import tempfile
import urllib.request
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
_KEEP_ALIVE = httpx2.Limits(keepalive_expiry=30)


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
        # A pool for each connection: one pool would look through hundreds of watches for every request.
        self._open: set[httpx2.AsyncHTTPTransport] = set()
        self._idle: list[httpx2.AsyncHTTPTransport] = []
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
        async with self._send(request(used)) as response:
            if response.status_code != 401:
                yield response
                return
            await response.aread()
        # Nothing was done, so it is safe to ask again if the token has been replaced meanwhile.
        renewed = await self.authenticate(rejected=used)
        if (renewed.authorization, renewed.certificate) == (used.authorization, used.certificate):
            yield response
        else:
            async with self._send(request(renewed)) as response:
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
                await self._present(new.certificate)
            self._credentials = new
            return new

    async def close(self) -> None:
        pools, self._open, self._idle = self._open, set(), []
        for pool in pools:
            await pool.aclose()

    @asynccontextmanager
    async def _send(self, request: httpx2.Request) -> AsyncIterator[httpx2.Response]:
        pool = self._idle.pop() if self._idle else self._new_pool()
        self._open.add(pool)
        try:
            async with aclosing(await pool.handle_async_request(request)) as response:
                yield response
        finally:
            if pool in self._open and len(self._idle) < _IDLE_CONNECTIONS:
                self._idle.append(pool)
            else:
                self._open.discard(pool)
                await pool.aclose()

    async def _present(self, certificate: bytes) -> None:
        cluster = self._config.cluster
        tls, address = _tls(cluster, certificate), cluster.proxy_url or proxy_from_environment(self._url)
        try:
            proxy = httpx2.Proxy(address) if address else None
        except (ValueError, httpx2.InvalidURL):
            raise KubeconfigError("the proxy is not an http, https or socks5 URL") from None
        self._new_pool = partial(httpx2.AsyncHTTPTransport, verify=tls, proxy=proxy, limits=_KEEP_ALIVE)
        await self.close()  # An open connection would go on using the old certificate.


def _impersonation(user: User) -> list[tuple[str, str]]:
    headers = [("Impersonate-User", user.as_user), ("Impersonate-Uid", user.as_uid)]
    headers += [("Impersonate-Group", group) for group in user.as_groups]
    for key, values in user.as_user_extra.items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    return [(name, value) for name, value in headers if value]


def _tls(cluster: Cluster, certificate: bytes) -> ssl.SSLContext:
    # Not create_default_context: since Python 3.13 it refuses the authorities of many clusters.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if cluster.insecure_skip_tls_verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif authority := credentials.authority(cluster):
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
    """As in Go: loopback is never proxied, and NO_PROXY may name networks."""
    proxies = urllib.request.getproxies_environment()
    with suppress(ValueError):
        address = ipaddress.ip_address("127.0.0.1" if server.host == "localhost" else server.host)
        for exception in ("127.0.0.0/8", "::1", *proxies.get("no", "").split(",")):
            with suppress(ValueError):
                if address in ipaddress.ip_network(exception.strip(), strict=False):
                    return ""
    proxy = proxies.get(server.scheme, "")
    if not proxy or urllib.request.proxy_bypass(server.netloc.decode()):
        return ""
    return proxy if "://" in proxy else f"http://{proxy}"
