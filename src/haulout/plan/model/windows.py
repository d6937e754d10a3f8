"""Maintenance windows, in local time."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, time, timedelta
from typing import NamedTuple, get_args
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from haulout.api.pool import Day, Window

_DAYS = get_args(Day)


class Schedule(NamedTuple):
    open: bool
    until: datetime
    """When it next closes, or opens."""


def zone_problem(name: str) -> str | None:
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return f"{name!r} is not an IANA time zone such as Europe/Berlin"
    return None


def schedule(windows: Iterable[Window], now: datetime) -> Schedule:
    spans = sorted(span for window in windows for span in _spans(window, now) if span[1] > now)
    opens, closes = spans[0]
    if opens > now:
        return Schedule(False, opens)
    for start, end in spans:
        if start <= closes:
            closes = max(closes, end)
    return Schedule(True, closes)


def opening_in_own_zone(windows: Iterable[Window], now: datetime) -> str:
    """The next opening as its window's owner wrote it, such as `Sat 02:00 Europe/Berlin`."""
    opens, zone = min((at, w.time_zone) for w in windows for at, _ in _spans(w, now) if at > now)
    local = opens.astimezone(ZoneInfo(zone))
    return f"{_DAYS[local.weekday()]} {local:%H:%M} {zone}"


def _spans(window: Window, now: datetime) -> Iterator[tuple[datetime, datetime]]:
    zone = ZoneInfo(window.time_zone)
    start, end = time.fromisoformat(window.start), time.fromisoformat(window.end)
    today = now.astimezone(zone).date()
    # Two weeks, because a change of clocks can swallow a short weekly window whole.
    for offset in range(-1, 15):
        day = today + timedelta(days=offset)
        if not window.days or _DAYS[day.weekday()] in window.days:
            opens = _first_instant(datetime.combine(day, start, zone))
            closes = _first_instant(datetime.combine(day + timedelta(days=end <= start), end, zone))
            if opens < closes:
                yield opens, closes


def _first_instant(wall: datetime) -> datetime:
    """When the wall clock first shows this time or, if it skips it, a later one."""
    while wall.astimezone(UTC).astimezone(wall.tzinfo) != wall:
        wall += timedelta(minutes=1)
    return wall.astimezone(UTC)
