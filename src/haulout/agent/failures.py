"""What goes wrong on a host, in words fit for a status."""

import re

from haulout.agent.ports import Completed
from haulout.api.agent_report import AgentError, ErrorReason

_LONGEST = 1024
_URL_SECRETS = re.compile(r"(?<=://)[^\s/@]+@|(?<=\S)\?[\w%-]+=[^\s\"']*")
_VARYING = re.compile(r"[0-9a-f]*[0-9][0-9a-f]*")


class HostFailure(Exception):
    def __init__(self, message: str, reason: ErrorReason = ErrorReason.HOST_ERROR) -> None:
        super().__init__(message)
        self.reason = reason


HOST_FAILURES = (HostFailure, OSError)


def command_failure(argv: tuple[str, ...], result: Completed) -> HostFailure:
    return HostFailure(f"`{' '.join(argv)}` failed: {result.err.strip() or f'exit {result.code}'}")


def presentable(text: str) -> str:
    """One bounded line. Registries redirect to signed URLs, so a URL loses its query and its user."""
    line = " ".join(_URL_SECRETS.sub("", text[: 8 * _LONGEST]).split())
    line = "".join(filter(str.isprintable, line))
    return line if len(line) <= _LONGEST else f"{line[: _LONGEST - 1]}…"


def error_from(failure: Exception, desired: str = "") -> AgentError:
    reason = failure.reason if isinstance(failure, HostFailure) else ErrorReason.HOST_ERROR
    if desired and reason is ErrorReason.HOST_ERROR:
        reason = ErrorReason.STAGING_FAILED
    return AgentError(reason, presentable(str(failure)), desired)


def steadied(error: AgentError | None, shown: AgentError | None) -> AgentError | None:
    """Keeps the wording that is shown while only ports, times and the like differ."""
    if error and shown and (error.reason, error.desired) == (shown.reason, shown.desired):
        same = _VARYING.sub("", error.message) == _VARYING.sub("", shown.message)
        return shown if same else error
    return error
