"""Sends each request directly or through a proxy, by the same rules as a request to the API server."""

import ssl

import httpx2

from haulout.kube.connection import proxy_from_environment
from haulout.registry.transport import RegistryError


class ProxyChooser(httpx2.AsyncBaseTransport):
    """It chooses anew for each request, because a token service or a redirect may be on another host."""

    def __init__(self, tls: ssl.SSLContext) -> None:
        self._tls = tls
        self._pools: dict[str, httpx2.AsyncHTTPTransport] = {}

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        address = proxy_from_environment(request.url)
        if address not in self._pools:
            self._pools[address] = httpx2.AsyncHTTPTransport(verify=self._tls, proxy=self._proxy(address))
        return await self._pools[address].handle_async_request(request)

    async def aclose(self) -> None:
        for pool in self._pools.values():
            await pool.aclose()

    def _proxy(self, address: str) -> httpx2.Proxy | None:
        if not address:
            return None
        try:
            secure = httpx2.URL(address).scheme == "https"
            return httpx2.Proxy(address, ssl_context=self._tls if secure else None)
        except (ValueError, httpx2.InvalidURL):
            # The library's message would quote the address, which may hold a password.
            raise RegistryError("the proxy is not an http, https or socks5 URL") from None
