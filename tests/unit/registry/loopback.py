"""A registry and token service on loopback, each of whose habits a test can switch on."""

import base64
import hashlib
import ipaddress
import json
import ssl
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from haulout.api.external.core import Secret
from haulout.api.meta import ObjectMeta
from haulout.registry.credentials import Credentials

OCI_IMAGE = "application/vnd.oci.image.manifest.v1+json"
OCI_INDEX = "application/vnd.oci.image.index.v1+json"
_LOOPBACK = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])


def b64(text):
    return base64.b64encode(text.encode()).decode()


def secret(content, key=".dockerconfigjson"):
    data = content if isinstance(content, bytes) else json.dumps(content).encode()
    return Secret(metadata=ObjectMeta(name="pull", namespace="ns"), data={key: data})


def credentials(auths):
    return Credentials.from_secret(secret({"auths": auths}))


def digest_of(body):
    return f"sha256:{hashlib.sha256(body).hexdigest()}"


class Request(NamedTuple):
    method: str
    path: str
    parameters: dict
    headers: dict


class Registry:
    def __init__(self, tls=None):
        self.manifests = {}
        self.requests = []
        self.scheme = None
        """None, "Basic" or "Bearer"."""
        self.login = None
        """`user:password`, or an identity token. None lets anyone have a token."""
        self.token_reply = {"token": "t0ken"}
        self.override = lambda request: None
        """May answer with (status, headers, body) in the registry's place."""
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.registry = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.host = f"127.0.0.1:{self._server.server_port}"
        self.url = f"{'https' if tls else 'http'}://{self.host}"
        self.image = f"{self.host}/team/os:stable"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def push(self, media_type=OCI_IMAGE, **manifest):
        body = json.dumps({"schemaVersion": 2, "mediaType": media_type, **manifest}, indent=3).encode()
        self.manifests["stable"] = self.manifests[digest_of(body)] = media_type, body
        return digest_of(body)

    def calls(self):
        return [f"{request.method} {request.path.rpartition('/')[2]}" for request in self.requests]

    def answer(self, request):
        if request.path == "/token":
            return self._token(request)
        if self.scheme and request.headers.get("Authorization") != self._expected_authorization():
            return 401, {"WWW-Authenticate": f'{self.scheme} realm="{self.url}/token",service="a, b"'}, b""
        media_type, body = self.manifests.get(request.path.removeprefix("/v2/team/os/manifests/"), ("", b""))
        if not body or media_type not in request.headers["Accept"]:
            return 404, {}, b""
        headers = {"Content-Type": f"{media_type}; charset=utf-8", "Docker-Content-Digest": digest_of(body)}
        return 200, headers, body

    def _expected_authorization(self):
        return f"Basic {b64(self.login)}" if self.scheme == "Basic" else "Bearer t0ken"

    def _token(self, request):
        asked = request.parameters
        if (asked.get("scope"), asked.get("service")) != ("repository:team/os:pull", "a, b"):
            return 500, {}, b""
        if request.method == "POST":
            known = (asked["grant_type"], asked["refresh_token"]) == ("refresh_token", self.login)
        else:
            known = not self.login or request.headers.get("Authorization") == f"Basic {b64(self.login)}"
        # Some servers echo what they were sent.
        return (
            (200, {}, json.dumps(self.token_reply).encode()) if known else (401, {}, repr(request).encode())
        )


class _Handler(BaseHTTPRequestHandler):
    def handle(self):
        try:
            if not isinstance(self.connection, ssl.SSLSocket) and self.rfile.peek(1)[:1] == b"\x16":
                self.wfile.write(b"HTTP/1.1 400 Bad Request\r\n\r\n")
            else:
                super().handle()
        except OSError:
            pass  # The client hung up on a reply that it would not take.

    def do_GET(self):
        registry, url = self.server.registry, urlsplit(self.path)
        form = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        request = Request(self.command, url.path, dict(parse_qsl(form or url.query)), dict(self.headers))
        registry.requests.append(request)
        status, headers, body = registry.override(request) or registry.answer(request)
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_HEAD = do_POST = do_GET

    def log_message(self, *_):
        pass


def self_signed(folder):
    """A server's TLS context for 127.0.0.1, and the file that makes a client trust it."""
    key = ec.generate_private_key(ec.SECP256R1())
    certificate = _certificate("registry", key, _LOOPBACK, "registry", key)
    return _served(folder, key, certificate, certificate)


def signed_by_plain_ca(folder):
    """The same, from an authority with no key usage, as `openssl req -x509` makes it."""
    key, ca_key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    authority = _certificate("ca", ca_key, x509.BasicConstraints(True, None), "ca", ca_key)
    return _served(folder, key, _certificate("registry", key, _LOOPBACK, "ca", ca_key), authority)


def _certificate(subject, key, extension, issuer, issuer_key):
    now = datetime.now(UTC)
    names = (x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)]) for name in (issuer, subject))
    builder = x509.CertificateBuilder(*names, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    return builder.add_extension(extension, False).sign(issuer_key, hashes.SHA256())


def _served(folder, key, certificate, authority):
    pem = serialization.Encoding.PEM
    (folder / "ca.pem").write_bytes(authority.public_bytes(pem))
    (folder / "server.pem").write_bytes(
        certificate.public_bytes(pem)
        + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "server.pem")
    return context, folder / "ca.pem"
