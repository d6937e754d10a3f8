"""The Helm values of the Bottlerocket update operator, Brupop, as a HostPool."""

import re

import msgspec

from haulout.api.patch import Json
from haulout.api.pool import HostPool, Window
from haulout.compat.cron import (
    HOURS_AFTER_A_MOMENT,
    names_moments,
    time_of_day,
    windows_from_moments,
    windows_of,
)
from haulout.compat.imported import Imported
from haulout.compat.manifests import Manifest

_CONCURRENCY = "max_concurrent_updates"
_WAIT = "exclude_from_lb_wait_time_in_sec"
_CRON = "scheduler_cron_expression"
_START, _STOP = "update_window_start", "update_window_stop"
_CARRIED = (_CONCURRENCY, _WAIT, _CRON, _START, _STOP)
_NODES = {"bottlerocket.aws/updater-interface-version": "2.0.0"}
_CLOCK = re.compile("(2[0-3]|[01]?[0-9]):([0-5]?[0-9]):[0-5]?[0-9]")


def is_brupop_values(manifest: Manifest) -> bool:
    values = manifest.body
    return not manifest.kind and (
        any(key in values for key in (*_CARRIED, "apiserver_internal_port", "apiserver_service_port"))
        or "bottlerocket-update-operator" in str(values.get("image"))
        or "brupop" in str(values.get("namespace"))
    )


def import_brupop(files: list[Manifest]) -> Imported:
    """As with Helm, a later file overrides an earlier one."""
    values = _Values(files)
    warnings = values.warnings
    if len(files) > 1:
        warnings.append("several values files were merged, and the later ones win")
    if others := [key for key in values.origins if key not in _CARRIED]:
        warnings.append(
            f"these values do not describe a rollout, and are not carried over: {', '.join(others)}"
        )

    unlimited = values.text(_CONCURRENCY).lower() == "unlimited"
    concurrency = "100%" if unlimited else values.number(_CONCURRENCY, 1)
    disruption: Json = {"maxUnavailable": concurrency or 1}
    if wait := values.number(_WAIT, 0):
        disruption["drain"] = {"loadBalancerWaitSeconds": wait}
    rollout = _schedule(values)
    if not concurrency:
        rollout["paused"] = True
        warnings.append(f"{_CONCURRENCY} is 0, so the pool is paused")

    spec: Json = {
        "nodeSelector": {"matchLabels": _NODES},
        "bottlerocket": {"version": "latest"},
        "disruption": disruption,
    }
    return Imported(
        HostPool, "bottlerocket", spec | ({"rollout": rollout} if rollout else {}), files, warnings
    )


class _Values:
    def __init__(self, files: list[Manifest]) -> None:
        self.origins = {key: file for file in files for key, value in file.body.items() if value is not None}
        self.warnings: list[str] = []

    def text(self, key: str) -> str:
        """The chart puts every value in quotes, so a number is as good as its digits."""
        return str(self.origins[key].body[key]) if key in self.origins else ""

    def number(self, key: str, default: int) -> int:
        if key in self.origins and not re.fullmatch("[0-9]{1,9}", self.text(key)):
            raise self.origins[key].error(f"{key}: {self.text(key)!r} is not a whole number", key)
        return int(self.text(key) or default)

    def minute(self, key: str) -> int:
        if not (clock := _CLOCK.fullmatch(self.text(key) or "0:0:0")):
            raise self.origins[key].error(f"{key}: {self.text(key)!r} is not a time such as 21:00:00", key)
        return int(clock[1]) * 60 + int(clock[2])


def _windows(expression: str, warnings: list[str]) -> list[Window]:
    if not names_moments(expression):
        return windows_of(expression)
    if windows := windows_from_moments(expression):
        warnings.append(
            f"{_CRON} {expression!r} names moments, from which Brupop went on until every host was updated. "
            f"Each now opens a window of {HOURS_AFTER_A_MOMENT} hours, and hosts that are left wait for the "
            "next one. Change its end if your hosts need longer, or must finish sooner"
        )
    else:
        warnings.append(
            f"{_CRON} {expression!r} fires at least every {HOURS_AFTER_A_MOMENT} hours, so the pool has no "
            "window and updates at any time"
        )
    return windows


def _schedule(values: _Values) -> Json:
    expression, warn = values.text(_CRON), values.warnings.append
    start, stop = values.minute(_START), values.minute(_STOP)
    if expression:
        if start or stop:
            warn(f"{_START} and {_STOP} are not carried over: Brupop ignores them beside {_CRON}")
        try:
            windows = _windows(expression, values.warnings)
        except ValueError as error:
            warn(
                f"{_CRON} {expression!r} is no window: {error}. The pool is paused so that it does not "
                "update at all hours; write rollout.windows, then resume it"
            )
            return {"paused": True}
    elif start or stop:
        if start // 60 == stop // 60 and stop <= start:
            stop = start // 60 * 60 + 60
        windows = [Window(time_of_day(start), time_of_day(stop))]
        warn(f"{_START} and {_STOP} became a window; Brupop widened them to whole hours, or ignored them")
    else:
        windows = []
    return {"windows": [msgspec.to_builtins(w) | {"timeZone": "UTC"} for w in windows]} if windows else {}
