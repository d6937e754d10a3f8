"""The URL paths of the Kubernetes API."""

import re
from collections.abc import Mapping
from urllib.parse import quote, urlencode

from haulout.kube.interface import ApiError

RESOURCE = re.compile(
    r"(?P<root>/api/[^/]+|/apis/(?P<group>[^/]+/[^/]+))(?:(?:/namespaces/[^/]+)?/(?P<plural>[^/]+).*)?"
)


def _segment(name: str) -> str:
    # The server unquotes a path before it splits it, so quoting cannot make these safe.
    if name in ("", ".", "..") or "/" in name or "%" in name:
        raise ApiError(400, f"{name!r} is not a valid name", reason="BadRequest")
    return quote(name, safe="", errors="replace")


def group_version(api_version: str) -> str:
    group, slash, version = api_version.partition("/")
    return f"/apis/{_segment(group)}/{_segment(version)}" if slash else f"/api/{_segment(api_version)}"


def resource(api_version: str, plural: str, namespace: str, name: str | None = None) -> str:
    scope = f"/namespaces/{_segment(namespace)}" if namespace else ""
    return f"{group_version(api_version)}{scope}/{plural}" + ("" if name is None else f"/{_segment(name)}")


def with_query(path: str, query: Mapping[str, object]) -> str:
    given = {key: value for key, value in query.items() if value != ""}
    return f"{path}?{urlencode(given, errors='replace')}" if given else path
