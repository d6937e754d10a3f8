"""Finds the cluster and the user, by kubectl's rules."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct, field

from haulout.documents.errors import DocumentError
from haulout.documents.reader import documents, take

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
T = TypeVar("T")


class KubeconfigError(Exception):
    """Its message is one line, and never quotes a credential."""


class Cluster(Struct, frozen=True, rename="kebab"):
    server: str
    certificate_authority: str = ""
    certificate_authority_data: bytes = b""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    extensions: tuple[dict[str, Any], ...] = ()


class Variable(Struct, frozen=True):
    name: str
    value: str = ""


class Plugin(Struct, frozen=True, rename="camel"):
    api_version: Literal["client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"]
    command: str
    args: tuple[str, ...] = ()
    env: tuple[Variable, ...] = ()
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: Literal["", "Never", "IfAvailable", "Always"] = "IfAvailable"


class User(Struct, frozen=True, rename="kebab"):
    token: str = ""
    token_file: str = field(name="tokenFile", default="")
    username: str = ""
    password: str = ""
    client_certificate: str = ""
    client_certificate_data: bytes = b""
    client_key: str = ""
    client_key_data: bytes = b""
    plugin: Plugin | None = field(name="exec", default=None)
    auth_provider: dict[str, Any] | None = None
    as_user: str = field(name="as", default="")
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()
    as_user_extra: dict[str, tuple[str, ...]] = {}

    def __repr__(self) -> str:
        return "User(...)"


class _Context(Struct, frozen=True):
    cluster: str
    user: str = ""
    namespace: str = ""


class _Entry(Struct, frozen=True):
    """Its body is checked only when it is used, so one odd entry does not spoil the others."""

    name: str = ""
    cluster: dict[str, Any] = {}
    user: dict[str, Any] = {}
    context: dict[str, Any] = {}


class _File(Struct, frozen=True, rename="kebab"):
    clusters: tuple[_Entry, ...] = ()
    users: tuple[_Entry, ...] = ()
    contexts: tuple[_Entry, ...] = ()
    current_context: str = ""


@dataclass(frozen=True)
class Config:
    """One context, with absolute paths."""

    cluster: Cluster
    user: User
    context: str = ""
    namespace: str = ""


def load(kubeconfig: Path | None = None, context: str | None = None) -> Config:
    """From `kubeconfig`, else the files in `KUBECONFIG`, else `~/.kube/config`, else the pod's account."""
    files = _read_all(kubeconfig)
    if not files:
        # Unlike kubectl, never when another cluster was named: a typo must not choose this one.
        if not (context or os.environ.get("KUBECONFIG")) and "KUBERNETES_SERVICE_HOST" in os.environ:
            return _in_cluster()
        searched = ", ".join(map(str, _search_path()))
        raise KubeconfigError(f"no kubeconfig at {searched}: pass --kubeconfig or set KUBECONFIG")
    name = context or next((file.current_context for file in files.values() if file.current_context), "")
    if not name:
        raise KubeconfigError(f"no current context in {', '.join(map(str, files))}: pass --context")
    chosen = _find(files, "context", name, _Context)
    # Like kubectl, it connects with no credentials if the context's user is not defined.
    defined = chosen.user and any(
        entry.name == chosen.user for file in files.values() for entry in file.users
    )
    user = _find(files, "user", chosen.user, User) if defined else User()
    return Config(_find(files, "cluster", chosen.cluster, Cluster), user, name, chosen.namespace)


def contexts(kubeconfig: Path | None = None) -> list[str]:
    return sorted({entry.name for file in _read_all(kubeconfig).values() for entry in file.contexts} - {""})


def read_file(path: str | Path, what: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise KubeconfigError(f"cannot read {what} {path}: {error.strerror}") from None


def _search_path() -> list[Path]:
    listed = [Path(part) for part in os.environ.get("KUBECONFIG", "").split(os.pathsep) if part]
    return listed or [Path(os.path.expanduser("~/.kube/config"))]  # noqa: PTH111  (a pod may have no home)


def _read_all(kubeconfig: Path | None) -> dict[Path, _File]:
    paths = [kubeconfig] if kubeconfig else filter(os.path.exists, _search_path())
    return {path: _read(path) for path in paths}


def _read(path: Path) -> _File:
    try:
        with path.open("rb") as file:
            # kubectl reads only the first document of a kubeconfig.
            _, document = next(documents(take(file), last_key_wins=True), (1, None))
        return msgspec.convert(_without_nulls(document or {}), _File)
    except OSError as error:
        raise KubeconfigError(f"cannot read kubeconfig {path}: {error.strerror}") from None
    except DocumentError as error:
        where = f" at line {error.line}" if error.line else ""
        detail = f": {error.detail}" if error.detail else ""
        raise KubeconfigError(f"{path} is not a kubeconfig: {error.problem}{where}{detail}") from None
    except msgspec.ValidationError as error:
        raise KubeconfigError(f"{path} is not a kubeconfig: {error}") from None


def _without_nulls(value: Any, key: str = "") -> Any:
    """kubectl writes `env: null` and `clusters: null` for what is unset."""
    if isinstance(value, dict):
        return {name: _without_nulls(item, name) for name, item in value.items() if item is not None}
    if not isinstance(value, list):
        return value
    if key == "args":  # Leaving one out would shift the others.
        return ["" if item is None else item for item in value]
    return [_without_nulls(item) for item in value if item is not None]


def _find(files: dict[Path, _File], section: str, name: str, model: type[T]) -> T:
    """The first file that defines a name wins, whole."""
    for path, file in files.items():
        for entry in getattr(file, f"{section}s"):
            if entry.name == name:
                try:
                    return msgspec.convert(_anchored(getattr(entry, section), path.absolute().parent), model)
                except msgspec.ValidationError as error:
                    raise KubeconfigError(f"{section} {name!r} in {path}: {error}") from None
    raise KubeconfigError(f"no {section} named {name!r} in {', '.join(map(str, files))}")


def _anchored(body: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Paths are relative to the file that names them. A bare command is looked up in PATH."""
    body = dict(body)
    for key, value in body.items():
        if key == "exec" and isinstance(value, dict):
            body[key] = _anchored(value, folder)
        elif not value or not isinstance(value, str):
            continue
        elif key.endswith("-data"):
            body[key] = "".join(value.split())  # base64 wraps its lines
        elif key in _PATHS or (key == "command" and os.sep in value):
            body[key] = str(folder / value)
    return body


_PATHS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


def _in_cluster() -> Config:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    return Config(
        Cluster(server, certificate_authority=str(SERVICE_ACCOUNT / "ca.crt")),
        User(token_file=str(SERVICE_ACCOUNT / "token")),
        namespace=read_file(SERVICE_ACCOUNT / "namespace", "the service account's").decode().strip(),
    )
