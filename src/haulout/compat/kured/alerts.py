"""The Prometheus alerts that held kured back, as a HealthGate."""

import json
import re

from haulout.api import names
from haulout.api.gate import HealthGate
from haulout.api.patch import Json
from haulout.compat.imported import Imported
from haulout.compat.kured.installation import Installation
from haulout.compat.kured.settings import Settings

_POOL_LABEL = f"import.{names.GROUP}/pool"
_URL = re.compile(
    r"(?P<scheme>https?://)(?P<login>[^\s/?#]*@)?(?P<host>[^\s/?#@]+)(?P<path>/[^\s?#@]*)?(?P<rest>[?#][^\s@]*)?"
)
# What RE2 reads as one piece: quoted text, an escape, a class, or any other character.
_PIECE = re.compile(r"\\Q.*?(?:\\E|\Z)|\\.|\[\^?\]?(?:\[:\^?[a-z]+:\]|\\.|[^]\\])*+\]|.", re.S)


def alert_gate(kured: Installation, settings: Settings, pool: Imported, namespace: str) -> list[Imported]:
    if not (text := settings.text("prometheus-url")):
        return []
    if not (parts := _URL.fullmatch(text)) or not text.isprintable():
        kured.pauses.append("--prometheus-url is not an http or https URL. Write its HealthGate")
        return []
    url = parts["scheme"] + parts["host"] + (parts["path"] or "").rstrip("/")
    check: Json = {"url": url, "query": _query(settings)}
    warnings = [
        f"add {url} to the chart value controller.prometheusURLs. Until then, and while Prometheus has no "
        "data, the gate holds every reboot. Haulout's own alerts are left out, or they would hold it for ever"
    ]
    if parts["login"]:
        check["secretRef"] = {"name": f"{pool.name}-prometheus"}
        warnings.append(
            f"the login in --prometheus-url is left out. Create the Secret {pool.name}-prometheus in "
            f"namespace {namespace}, with the keys url, username and password"
        )
    if parts["rest"]:
        warnings.append("the query of --prometheus-url is left out, because a gate's URL has none")
    if re.fullmatch(r"([^.:]+|127\.0\.0\.1|\[::1\])(:[0-9]*)?", parts["host"]):
        warnings.append(
            f"the controller asks from its pod in namespace {namespace}, where {parts['host']} may mean "
            "something else. Use an address such as SERVICE.NAMESPACE"
        )
    pool.labels[_POOL_LABEL] = pool.name
    spec = {"poolSelector": {"matchLabels": {_POOL_LABEL: pool.name}}, "prometheus": check}
    return [Imported(HealthGate, f"{pool.name}-alerts", spec, kured.sources, warnings)]


def _query(settings: Settings) -> str:
    matchers = ['alertname!~"Haulout.*"']
    if settings.is_given("alert-filter-regexp"):
        sign = "=~" if settings.is_on("alert-filter-match-only") else "!~"
        matchers.append(f"alertname{sign}{_string(settings.one('alert-filter-regexp', _anywhere))}")
    if settings.is_on("alert-firing-only"):
        matchers.append('alertstate="firing"')
    return f"ALERTS{{{', '.join(matchers)}}}"


def _anywhere(regexp: str) -> str:
    """kured searches a name, and PromQL matches all of it. Both use Go's regexp."""
    depth, piece = 0, ""
    for found in _PIECE.finditer(regexp):
        piece = found[0]
        depth += (piece == "(") - (piece == ")")
        if depth < 0 or piece in ("[", "\\"):
            break
    # Prometheus refuses other mistakes, but our parentheses could make these mean something.
    if depth or piece in ("[", "\\"):
        raise ValueError("is not a regular expression")
    if piece.startswith("\\Q") and not piece[2:].endswith("\\E"):
        regexp += "\\E"
    return f"(?s:.*)(?:{regexp})(?s:.*)"


def _string(text: str) -> str:
    """PromQL reads JSON's escapes. A gate would take `$node` for a node's name."""
    return json.dumps(text, ensure_ascii=False).replace("$node", "\\x24node")
