"""A user's present token or certificate: from the kubeconfig, from files, or from an exec plugin."""

import asyncio
import base64
import os
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

import msgspec

from haulout.kube.config import Cluster, Config, KubeconfigError, Plugin, User, read_file

# The kubelet and cert-manager replace files well before what is in them expires.
_REREAD_FILES = timedelta(minutes=1)


@dataclass(frozen=True)
class Credentials:
    authorization: str = field(default="", repr=False)
    certificate: bytes = field(default=b"", repr=False)
    """The client certificate and its key, as PEM."""
    expires: datetime | None = None

    @property
    def expired(self) -> bool:
        return self.expires is not None and datetime.now(UTC) >= self.expires


async def obtain(config: Config) -> Credentials:
    user = config.user
    certificate = _pem(
        user.client_certificate_data or _optional(user.client_certificate, "client certificate"),
        user.client_key_data or _optional(user.client_key, "client key"),
    )
    authorization = _bearer(_token(user))
    if user.username and not authorization:
        authorization = "Basic " + base64.b64encode(f"{user.username}:{user.password}".encode()).decode()
    if not authorization and not certificate:
        if user.plugin:
            return await _ask(user.plugin, config.cluster)
        if user.auth_provider:
            return _from_provider(user.auth_provider)
    from_files = user.token_file or user.client_certificate
    return Credentials(authorization, certificate, datetime.now(UTC) + _REREAD_FILES if from_files else None)


def authority(cluster: Cluster) -> bytes:
    return cluster.certificate_authority_data or _optional(
        cluster.certificate_authority, "certificate authority"
    )


def _token(user: User) -> bytes:
    """As under kubectl, the file comes first, and `token` stands in while the file cannot be read."""
    try:
        return _optional(user.token_file, "token file").strip() or user.token.encode()
    except KubeconfigError:
        if not user.token:
            raise
        return user.token.encode()


class _Claims(msgspec.Struct):
    exp: float


def _from_provider(provider: dict[str, Any]) -> Credentials:
    """The token is never refreshed here: that can spend the refresh token, which kubectl would then lack."""
    advice = "use an exec plugin, such as kubelogin"
    if provider.get("name") != "oidc":
        raise KubeconfigError(f"only the auth-provider oidc is supported: {advice}")
    advice = f"run a kubectl command to renew it, or {advice}"
    try:
        token = str(provider["config"]["id-token"]).encode()
        _, payload, _ = token.split(b".")
        claims = msgspec.json.decode(base64.urlsafe_b64decode(payload + b"=="), type=_Claims)
        expires = datetime.fromtimestamp(claims.exp, UTC)
    except (KeyError, TypeError, ValueError, OverflowError, OSError):
        raise KubeconfigError(f"the auth-provider has no id-token that can be read: {advice}") from None
    found = Credentials(_bearer(token), expires=expires)
    if found.expired:
        raise KubeconfigError(f"the auth-provider's id-token has expired: {advice}")
    return found


def _optional(path: str, what: str) -> bytes:
    return read_file(path, what) if path else b""


def _pem(certificate: bytes, key: bytes) -> bytes:
    if bool(certificate) != bool(key):
        raise KubeconfigError("a client certificate and its key must be given together")
    return certificate and certificate + b"\n" + key


def _bearer(token: bytes) -> str:
    text = token.strip().decode("latin-1")
    if not (text.isascii() and text.isprintable()):
        # The HTTP library would refuse it too, but would quote it.
        raise KubeconfigError("the token has a line break or another character that a header cannot carry")
    return text and f"Bearer {text}"


class _Status(msgspec.Struct, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: Annotated[datetime, msgspec.Meta(tz=True)] | None = None


class _ExecCredential(msgspec.Struct):
    status: _Status


async def _ask(plugin: Plugin, cluster: Cluster) -> Credentials:
    name = f"credential plugin {plugin.command}"
    interactive = plugin.interactive_mode != "Never" and os.isatty(0)
    if plugin.interactive_mode == "Always" and not interactive:
        raise KubeconfigError(f"{name} needs a terminal")
    spec: dict[str, Any] = {"interactive": interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = _cluster_info(cluster)
    info = msgspec.json.encode({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec})
    variables = {each.name: each.value for each in plugin.env} | {"KUBERNETES_EXEC_INFO": info.decode()}
    try:
        # Its stderr is ours, as under kubectl: that is where it asks the user to log in.
        process = await asyncio.create_subprocess_exec(
            plugin.command,
            *plugin.args,
            env=os.environ | variables,
            stdin=None if interactive else asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
        )
    except OSError as error:
        raise KubeconfigError(f"cannot run {name}: {error.strerror}. {plugin.install_hint}".strip()) from None
    try:
        output, _ = await process.communicate()
    except asyncio.CancelledError:
        with suppress(ProcessLookupError):
            process.kill()
        raise
    if process.returncode:
        raise KubeconfigError(f"{name} failed with exit code {process.returncode}")
    try:
        status = msgspec.json.decode(output, type=_ExecCredential).status
    except ValueError as error:
        raise KubeconfigError(f"{name} printed no ExecCredential: {error}") from None
    certificate = _pem(
        (status.client_certificate_data or "").encode(), (status.client_key_data or "").encode()
    )
    if not status.token and not certificate:
        raise KubeconfigError(f"{name} gave neither a token nor a certificate")
    return Credentials(_bearer((status.token or "").encode()), certificate, status.expiration_timestamp)


def _cluster_info(cluster: Cluster) -> dict[str, Any]:
    extensions = {each.get("name"): each.get("extension") for each in cluster.extensions}
    info = {
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": authority(cluster),
        "proxy-url": cluster.proxy_url,
        "config": extensions.get("client.authentication.k8s.io/exec"),
    }
    return {key: value for key, value in info.items() if value}
