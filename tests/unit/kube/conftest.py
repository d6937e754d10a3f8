import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from haulout.sandbox.certificates import write_self_signed


class Stub(ThreadingHTTPServer):
    """A TLS server on loopback, for what the sandbox's API server cannot be made to do or to show."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder = folder
        self.requests = []
        self.reply = lambda request: (200, b"{}")
        for name in ("server", "client"):
            write_self_signed(folder / f"{name}.crt", folder / f"{name}.key")
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(folder / "server.crt", folder / "server.key")
        self.tls.load_verify_locations(folder / "client.crt")
        self.tls.verify_mode = ssl.CERT_OPTIONAL
        self.socket = self.tls.wrap_socket(self.socket, server_side=True)

    def kubeconfig(self, user=None, **cluster):
        usual = {"server": f"https://127.0.0.1:{self.server_port}", "certificate-authority": "server.crt"}
        config = {
            "clusters": [
                {"name": "c", "cluster": usual | {k.replace("_", "-"): v for k, v in cluster.items()}}
            ],
            "users": [{"name": "u", "user": user}],
            "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
            "current-context": "x",
        }
        path = self.folder / "kubeconfig"
        path.write_text(json.dumps(config))
        return path

    @property
    def tokens(self):
        return [request.headers["Authorization"] for request in self.requests]

    def handle_error(self, *_):
        """Some tests hang up on purpose."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.certificate = self.connection.getpeercert()
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(self)
        code, body, *headers = self.server.reply(self)
        self.send_response(code)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        for chunk in [body] if isinstance(body, bytes) else body:
            self.wfile.write(chunk)

    do_POST = do_PATCH = do_DELETE = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def stub(tmp_path):
    with Stub(tmp_path) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
