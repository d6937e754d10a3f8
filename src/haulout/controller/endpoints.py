"""/metrics, /healthz and /readyz."""

import asyncio
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prometheus_client import CollectorRegistry, generate_latest

_PATIENCE_SECONDS = 10


@contextmanager
def serve(
    host: str, port: int, registry: CollectorRegistry, hung: Callable[[], str], unready: Callable[[], str]
) -> Iterator[int]:
    """Yields the port, or raises OSError. A probe fails while `hung` or `unready` gives a reason.

    Probes are answered in a thread of their own, so that they do not wait for a long pass.
    """
    loop = asyncio.get_running_loop()

    async def collect() -> bytes:
        return generate_latest(registry)

    def answer(path: str) -> tuple[HTTPStatus, bytes]:
        if path == "/metrics":
            collecting = asyncio.run_coroutine_threadsafe(collect(), loop)
            try:
                return HTTPStatus.OK, collecting.result(_PATIENCE_SECONDS)
            except TimeoutError:
                return HTTPStatus.SERVICE_UNAVAILABLE, b"the controller is busy\n"
        if path not in ("/healthz", "/readyz"):
            return HTTPStatus.NOT_FOUND, b"try /metrics, /healthz or /readyz\n"
        if problem := hung() or (path == "/readyz" and unready()):
            return HTTPStatus.SERVICE_UNAVAILABLE, f"{problem}\n".encode()
        return HTTPStatus.OK, b"ok\n"

    class Handler(BaseHTTPRequestHandler):
        timeout = _PATIENCE_SECONDS

        def do_GET(self) -> None:
            status, body = answer(self.path.partition("?")[0])
            with suppress(ConnectionError):
                self.send_response(status)
                self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            """Probes would drown the log."""

    both_families = not host and socket.has_dualstack_ipv6()

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if both_families or ":" in host else socket.AF_INET

    with Server((host, port), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
