"""kured's days and times as windows."""

import re
from typing import get_args

from haulout.api.patch import Json
from haulout.api.pool import Day
from haulout.compat.cron import time_of_day
from haulout.compat.kured.installation import Installation
from haulout.compat.kured.settings import Settings
from haulout.plan.model.windows import zone_problem

_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_WEEK: tuple[Day, ...] = get_args(Day)
_DAY_OF = {name[:length]: day for name, day in zip(_NAMES, _WEEK, strict=True) for length in (2, 3, 9)}
_24_HOURS = re.compile(r"(2[0-3]|[01]?[0-9])(?::([0-5][0-9])(?::([0-5][0-9])(?:[.,][0-9]+)?)?)?")
_12_HOURS = re.compile("(1[0-2]|0?[0-9])(?:(?<=[0-9]{2}):([0-5][0-9]))?([ap])m")
_MIDNIGHT = 24 * 60


def windows(kured: Installation, settings: Settings) -> list[Json]:
    given = settings.each("reboot-days", _day)
    days = [day for day in _WEEK if day in given]
    first, last = settings.one("start-time", _second), settings.one("end-time", _second)
    zone = settings.one("time-zone", _zone)
    # Rounded inward. kured's last second belongs to its window.
    start, end = -(-first // 60), (last + 1) // 60

    if first <= last:
        spans = [(start, end)]
    elif len(days) < len(_WEEK):
        spans = [(0, end), (start, _MIDNIGHT)]
    else:
        spans = [(start, end + _MIDNIGHT)]
    spans = [(opens, closes) for opens, closes in spans if opens < closes]
    if not (days and spans):
        kured.pauses.append("kured's window has no day, or lasts less than a minute. Write rollout.windows")
        return []
    if len(days) == len(_WEEK) and spans[0][1] - spans[0][0] == _MIDNIGHT:
        return []

    if zone == "Local":
        zone = _local_zone(kured)
    if len(spans) > 1:
        kured.warnings.append(
            "the window crosses midnight, and kured went by the day on the clock. So it became two windows: "
            "the early hours and the late hours of each of its days"
        )
    kured.warnings.append(
        "kured looked at its window only before it began on a node. Haulout gives a host back if the window "
        "closes during its drain, so make sure that a drain fits"
    )
    on_days = {"days": days} if len(days) < len(_WEEK) else {}
    return [
        {**on_days, "start": time_of_day(opens), "end": time_of_day(closes), "timeZone": zone}
        for opens, closes in spans
    ]


def _day(text: str) -> Day | None:
    if re.fullmatch(r"\+?0*[0-6]", text):
        return _WEEK[int(text[-1]) - 1]
    if text and text.lower() not in _DAY_OF:
        raise ValueError("is not a day such as mo, mon, monday, or 0 for Sunday")
    return _DAY_OF.get(text.lower())


def _second(text: str) -> int:
    if clock := _24_HOURS.fullmatch(text):
        return int(clock[1]) * 3600 + int(clock[2] or 0) * 60 + int(clock[3] or 0)
    if clock := _12_HOURS.fullmatch(text):
        return (int(clock[1]) % 12 + 12 * (clock[3] == "p")) * 3600 + int(clock[2] or 0) * 60
    raise ValueError("is not a time that kured takes, such as 21:30, 21:30:00, 21, 09:30pm or 9pm")


def _zone(text: str) -> str:
    if text not in ("", "Local") and zone_problem(text):
        raise ValueError("is not an IANA time zone such as Europe/Berlin")
    return text or "UTC"


def _local_zone(kured: Installation) -> str:
    variable = kured.environment.get("TZ")
    if variable and variable.known and not zone_problem(zone := variable.text.removeprefix(":")):
        return zone
    kured.pauses.append("--time-zone is Local, and the input does not say which that is. Set timeZone")
    return "UTC"
