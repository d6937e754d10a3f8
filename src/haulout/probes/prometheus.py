"""Instant queries, by Prometheus's HTTP API."""

import asyncio
import base64
import re
import ssl
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import httpx2
import msgspec

from haulout.api import limits
from haulout.api.gate import INVALID, Finding, invalid
from haulout.api.text import listed

TIMEOUT_SECONDS = 10
_SERIES_NAMED = 3
_SERIES_LENGTH = 200


class _Data(msgspec.Struct, rename="camel"):
    result_type: str
    result: list[Any]


class _Reply(msgspec.Struct, rename="camel"):
    status: str
    data: _Data | None = None
    error_type: str = ""
    error: str = ""
    warnings: list[str] = []


class _Series(msgspec.Struct):
    metric: dict[str, str]


class _Unknown(Exception):
    def __init__(self, reason: str, message: str) -> None:
        self.finding = Finding("Unknown", reason, message)


async def ask(url: str, query: str, data_query: str, secret: Mapping[str, bytes]) -> Finding:
    """It follows no redirect and uses no proxy, so the Secret's login goes to `url` and nowhere else."""
    try:
        headers = {"Accept-Encoding": "identity", **_authorization(secret)}
        async with (
            asyncio.timeout(TIMEOUT_SECONDS),
            httpx2.AsyncClient(
                verify=_tls(secret.get("ca.crt", b"")), headers=headers, timeout=None, trust_env=False
            ) as client,
        ):
            if series := await _query(client, url, query):
                return Finding("False", "SeriesReturned", f"the query returns {_describe(series)}")
            if not await _query(client, url, data_query):
                return Finding("Unknown", "NoData", "Prometheus has no data: dataQuery returns nothing")
            return Finding("True", "Passing", "the query returns nothing")
    except _Unknown as unknown:
        return unknown.finding
    except httpx2.InvalidURL:
        return invalid("prometheus.url is not a valid URL")
    except TimeoutError:
        return Finding("Unknown", "Unreachable", f"{url} did not answer in {TIMEOUT_SECONDS} s")
    except (httpx2.HTTPError, OSError) as error:
        untrusted = "CERTIFICATE_VERIFY_FAILED" in str(error)
        problem = f"the certificate of {url} is not trusted" if untrusted else f"{url} cannot be reached"
        return Finding("Unknown", "Unreachable", problem)


def _authorization(secret: Mapping[str, bytes]) -> dict[str, str]:
    if token := secret.get("token", b"").strip():
        if not re.fullmatch(rb"[!-~]+", token):
            raise _Unknown("SecretUnusable", "the Secret's token has a character that no token has")
        return {"Authorization": f"Bearer {token.decode()}"}
    if "username" in secret:
        login = secret["username"].strip() + b":" + secret.get("password", b"").rstrip(b"\r\n")
        return {"Authorization": f"Basic {base64.b64encode(login).decode()}"}
    return {}


@lru_cache(maxsize=limits.HEALTH_GATES)
def _tls(authority: bytes) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cadata=authority.decode("ascii") or None)
    except (ssl.SSLError, ValueError):
        raise _Unknown("SecretUnusable", "the Secret's ca.crt holds no PEM certificate") from None
    # Python 3.13 made this the default. It refuses private authorities that other clients accept.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


async def _query(client: httpx2.AsyncClient, url: str, query: str) -> list[_Series]:
    form = {"query": query, "timeout": f"{TIMEOUT_SECONDS}s"}
    async with client.stream("POST", f"{url}/api/v1/query", data=form) as response:
        body = bytearray()
        async for chunk in response.aiter_raw():
            body += chunk
            if len(body) > limits.PROMETHEUS_REPLY_BYTES:
                size = f"{limits.PROMETHEUS_REPLY_BYTES // 2**20} MiB"
                raise _Unknown(
                    "ReplyTooLarge", f"the reply is over {size}; wrap the query in count() or topk()"
                )
    try:
        return _series(msgspec.json.decode(body, type=_Reply), response.is_success)
    except (ValueError, RecursionError):
        # Whatever else answered may echo the login, so its words are not quoted.
        problem = f"{url} answered HTTP {response.status_code}, and not with the result of a query"
        raise _Unknown("BadReply", problem) from None


def _series(reply: _Reply, succeeded: bool) -> list[_Series]:
    if reply.error_type == "bad_data":
        raise _Unknown(INVALID, f"Prometheus refuses the query: {reply.error[:300]}")
    if reply.error_type:
        raise _Unknown("QueryFailed", f"Prometheus could not run the query: {reply.error[:300]}")
    if not succeeded or reply.status != "success" or reply.data is None:
        raise ValueError("not a result")
    if reply.data.result_type not in ("vector", "matrix"):
        raise _Unknown(INVALID, "the query must return series, and not a scalar or a string")
    # Thanos and remote reads warn when part of the data is missing. Remarks on the query begin with PromQL.
    if not reply.data.result and any(not each.startswith("PromQL ") for each in reply.warnings):
        raise _Unknown("NoData", "Prometheus warns that its answer may be incomplete")
    return msgspec.convert(reply.data.result, list[_Series])


def _describe(series: list[_Series]) -> str:
    """Without the values, which would change the gate's status at every query."""
    names = []
    for each in series:
        labels = ",".join(f'{k}="{v}"' for k, v in sorted(each.metric.items()) if k != "__name__")
        names.append(f"{each.metric.get('__name__', '')}{{{labels}}}"[:_SERIES_LENGTH])
    return listed(sorted(names)[:_SERIES_NAMED], len(names) - _SERIES_NAMED)
